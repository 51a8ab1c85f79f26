"""Reads one annotation. Faults are ValueErrors, to which the caller adds the operator and parameter."""

from __future__ import annotations

import types
import typing
from typing import Annotated, Any, Literal

import torch

from opwright.declare.shapes import MAX_AXES, parse_shape
from opwright.declare.spec import DTYPES, Parameter, acc

_SCALARS: dict[Any, Literal["float", "int", "bool"]] = {float: "float", int: "int", bool: "bool"}


def read(name: str, annotation: Any) -> Parameter:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is torch.Tensor:
        return Parameter(name)
    if origin is Annotated:
        return _annotate(read(name, arguments[0]), arguments[1:])
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        inner = read(name, next(item for item in arguments if item is not type(None)))
        if inner.kind != "tensor":
            raise ValueError("only a tensor can be optional; give the parameter a default value instead")
        return inner._replace(optional=True)
    if origin is tuple:
        if not 0 < len(arguments) <= MAX_AXES or any(item is not int for item in arguments):
            raise ValueError(f"a tuple holds a fixed number of ints, at most {MAX_AXES}: write tuple[int, int]")
        return Parameter(name, "tuple", length=len(arguments))
    if origin is Literal:
        if all(type(item) is int for item in arguments):
            return Parameter(name, "int", choices=arguments)
        if all(type(item) is str and item.isprintable() for item in arguments):
            return Parameter(name, "str", choices=arguments)
        raise ValueError("the choices of a Literal are all printable strings or all ints")
    if isinstance(annotation, type) and annotation in _SCALARS:
        return Parameter(name, _SCALARS[annotation])
    raise ValueError(
        f"{annotation!r} is not supported; use Tensor, float, int, bool, a tuple of ints, or Literal[...] for strings"
    )


def _annotate(parameter: Parameter, notes: tuple[Any, ...]) -> Parameter:
    if parameter.kind != "tensor":
        return parameter
    for note in notes:
        if isinstance(note, str) and parameter.shape is None:
            try:
                parameter = parameter._replace(shape=parse_shape(note, parameter.name))
            except ValueError as error:
                raise ValueError(f"bad shape {note[:80]!r}: {error}") from None
        elif (note is acc or note in DTYPES) and parameter.dtype is None:
            parameter = parameter._replace(dtype=note)
        else:
            raise ValueError(f"{note!r} does not belong here: Annotated takes one shape and one supported dtype")
    return parameter


def expectation(parameter: Parameter, value: Any) -> str | None:
    """What a value for this parameter has to be, or None if `value` is that."""
    integers = (int, torch.SymInt)
    if parameter.choices:
        fits = isinstance(value, (str, *integers)) and value in parameter.choices
        return None if fits else "one of " + ", ".join(map(repr, parameter.choices))
    if parameter.kind == "tensor":
        return None if isinstance(value, torch.Tensor) or (value is None and parameter.optional) else "a Tensor"
    if parameter.kind == "tuple":
        fits = isinstance(value, tuple | list) and parameter.length in (0, len(value)) and all(map(_is_int, value))
        return None if fits else f"a tuple of {parameter.length} ints"
    if parameter.kind == "bool":
        return None if isinstance(value, bool | torch.SymBool) else "a bool"
    if parameter.kind == "int":
        return None if _is_int(value) else "an int that fits in 64 bits"
    # A tensor would convert, and lose its gradient on the way.
    return None if hasattr(value, "__float__") and not isinstance(value, torch.Tensor) else "a float"


def _is_int(value: Any) -> bool:
    if isinstance(value, torch.SymInt):
        return True
    return hasattr(value, "__index__") and not isinstance(value, torch.Tensor) and -(2**63) <= value < 2**63
