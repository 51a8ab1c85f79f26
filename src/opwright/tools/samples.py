"""Arguments made from an operator's declaration, and the sizes that are free to change in a call."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opwright.declare import lists
from opwright.declare.binding import Binding
from opwright.declare.expressions import evaluate
from opwright.declare.spec import REQUIRED, Parameter, Spec
from opwright.errors import Error
from opwright.program import hooks
from opwright.tools import ragged
from opwright.tools.tensors import map_tensors, tensors_in

Shapes = list[tuple[int, ...]]

_LIST_LENGTH = 2


@dataclass(frozen=True)
class Dimensions:
    """The named sizes of one call, and the shapes that its tensors have at other sizes."""

    sizes: dict[str, int]
    shapes: Callable[[Mapping[str, int]], Shapes]


def spec_of(function: Any) -> Spec | None:
    spec = getattr(function, "_spec", None)
    return spec if isinstance(spec, Spec) else None


def guess_dimensions(tensors: Sequence[Tensor], fixed: Sequence[Tensor] = ()) -> Dimensions:
    """Takes axes of equal size to be one dimension. Axes of 1 broadcast, and sizes that occur in `fixed` stay."""
    frozen = {size for tensor in fixed for size in tensor.shape}
    names: dict[int, str] = {}
    for tensor in tensors:
        for size in tensor.shape:
            if size > 1 and size not in frozen:
                names.setdefault(size, f"size {size}")

    def shapes(sizes: Mapping[str, int]) -> Shapes:
        return [tuple(sizes[names[s]] if s in names else s for s in t.shape) for t in (*tensors, *fixed)]

    return Dimensions({name: size for size, name in names.items()}, shapes)


def declared_dimensions(spec: Spec, values: Sequence[Any]) -> Dimensions:
    """`values` has one item for each parameter. Shapes come in that order, without the tensors that are None."""
    if not spec.form.has_shapes:
        return guess_dimensions([values[i] for i in spec.tensors if isinstance(values[i], Tensor)])
    spec, values = lists.unroll_call(spec, values)
    binding = Binding(spec, values)
    given = [spec.parameters[i] for i in spec.tensors if values[i] is not None]
    flat: dict[str, int] = {}
    for name, size in binding.sizes.items():
        flat |= {f"{name}[{i}]": s for i, s in enumerate(size)} if isinstance(size, tuple) else {name: size}

    def shapes(sizes: Mapping[str, int]) -> Shapes:
        bound = {
            name: tuple(sizes[f"{name}[{i}]"] for i in range(len(size))) if isinstance(size, tuple) else sizes[name]
            for name, size in binding.sizes.items()
        }
        return [_shape(parameter, bound, binding.arguments) for parameter in given]

    return Dimensions(flat, shapes)


def declared_arguments(spec: Spec, *, seed: int, positive: bool, given: Mapping[str, Any]) -> dict[str, Any]:
    """A small, ordinary call. Sizes differ from one another, so that axes cannot be confused unseen."""
    if unknown := given.keys() - {p.name for p in spec.parameters}:
        raise Error(f"{spec.qualified_name} has no parameter called {min(unknown)!r}.")
    if spec.lists:
        items = declared_arguments(lists.unrolled(spec, _LIST_LENGTH), seed=seed, positive=positive, given=given)
        values = lists.roll(spec.parameters, list(items.values()), _LIST_LENGTH)
        return {parameter.name: value for parameter, value in zip(spec.parameters, values, strict=True)}
    tensors = [spec.parameters[i] for i in spec.tensors]
    generic = torch.float32 if torch.float32 in spec.form.dtypes else next(iter(spec.form.dtypes), None)
    generator = torch.Generator().manual_seed(seed)

    def make_tensor(parameter: Parameter) -> Tensor:
        shape = shapes[parameter.name]
        tensor = torch.empty(shape, dtype=parameter.resolve_dtype(generic), device="cpu")
        if tensor.is_floating_point() or tensor.is_complex():
            return tensor.uniform_(0.1, 0.9, generator=generator) if positive else tensor.normal_(generator=generator)
        # An integer tensor may be an index into any axis.
        smallest = min((size for each in shapes.values() for size in each if size > 1), default=1)
        is_data = parameter.dtype is None or tensor.dtype == torch.uint8
        top = 2 if tensor.dtype == torch.bool else 100 if is_data else smallest
        return tensor.copy_(torch.randint(top, shape, generator=generator))

    def argument(parameter: Parameter) -> Any:
        use_default = parameter.default is not REQUIRED and not parameter.kind.is_tensor
        sample = parameter.default if use_default else parameter.kind.sample(parameter, make_tensor)
        return given.get(parameter.name, sample)

    scalars = {p.name: argument(p) for p in spec.parameters if not p.kind.is_tensor}
    groups = {axis.group for parameter in tensors for axis in parameter.axes}
    choices = itertools.cycle((4, 6, 5, 8, 7, 3, 9))
    names = dict.fromkeys(step.name for step in spec.form.steps if step.name)
    sizes = {name: (2, next(choices)) if name in groups else next(choices) for name in names}
    shapes = {p.name: tuple(max(size, 0) for size in _shape(p, sizes, scalars)) if p.shape else (4, 6) for p in tensors}
    return {parameter.name: argument(parameter) for parameter in spec.parameters}


def example_for(
    op: Any, seed: int, given: Mapping[str, Any], reference: Callable[..., Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments for an opwright operator: of both signs if it gives finite results for those, else from (0, 1).

    Its integer tensors have the first of their possible meanings that it accepts.
    """
    spec = spec_of(op)
    assert spec is not None

    def is_finite(arguments: Mapping[str, Any]) -> bool | None:
        """None if the call is refused."""
        args, kwargs = map_tensors(torch.clone, split_arguments(spec, arguments))
        with contextlib.suppress(RuntimeError, ValueError, IndexError, AssertionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with hooks.guarded(0):
                results = (reference or spec.reference or op)(*args, **kwargs)
            return all(t.isfinite().all() for t in tensors_in((results, args, kwargs)))
        return None

    signed, positive = (
        list(ragged.variants(spec, declared_arguments(spec, seed=seed, positive=is_positive, given=given), seed))
        for is_positive in (False, True)
    )
    for with_signs, without in zip(signed, positive, strict=True):
        if outcome := is_finite(with_signs):
            return split_arguments(spec, with_signs)
        if outcome is not None or is_finite(without) is not None:
            return split_arguments(spec, without)
    return split_arguments(spec, positive[0])


def split_arguments(spec: Spec, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Positional and keyword arguments."""
    args = tuple(arguments[p.name] for p in spec.parameters if not p.keyword_only)
    return args, {p.name: arguments[p.name] for p in spec.parameters if p.keyword_only}


def name_arguments(spec: Spec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `split_arguments`, with defaults filled in. Raises TypeError if the call does not fit."""
    positional = [p.name for p in spec.parameters if not p.keyword_only]
    given = dict(zip(positional, args, strict=False))
    named = {p.name: given.get(p.name, kwargs.get(p.name, p.default)) for p in spec.parameters}
    unused = len(args) > len(positional) or any(name in given or name not in named for name in kwargs)
    if unused or any(value is REQUIRED for value in named.values()):
        raise TypeError(f"{spec.qualified_name} takes ({', '.join(named)}), and the example does not fit that.")
    return named


def _shape(parameter: Parameter, sizes: dict[str, Any], arguments: dict[str, Any]) -> tuple[int, ...]:
    shape: list[int] = []
    for axis in parameter.axes:
        shape += sizes[axis.group] if axis.group else [evaluate(axis.size, sizes, arguments)]
    return tuple(shape)
