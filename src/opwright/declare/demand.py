"""What a call tells the compiler, so that a loop operator's code can be made for calls like it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.declare import names
from opwright.declare.binding import Binding
from opwright.declare.spec import Spec

Number = tuple[tuple[Any, ...], int]  # a key of compiler.ir.argument, and its value


class Demand(NamedTuple):
    numbers: tuple[Number, ...] | None = ()  # those left out are zero. None asks for code that serves every call
    wanted: frozenset[str] | None = None  # the gradients that the backward is asked for, if that is known
    careful: bool = False  # see compiler/lower/retries.py
    has_saves: bool = True  # false beside shipped code, whose saves another compiler may have chosen


SMALL = Demand()  # for any small call, and for every call of the other forms


def of_call(spec: Spec, args: Sequence[Any]) -> Demand:
    sizes = Binding(spec, args).sizes.items()
    numbers: list[Number] = [(("size", name), math.prod(n) if isinstance(n, tuple) else int(n)) for name, n in sizes]
    for parameter, value in zip((spec.origin or spec).parameters, args, strict=False):
        if parameter.kind.is_tensor:
            numbers.append((("given", parameter.name), value is not None))
        elif isinstance(value, str):
            numbers.append((("is", parameter.name, value), True))
        elif isinstance(value, tuple | list):
            numbers += [(("item", parameter.name, i), item) for i, item in enumerate(value)]
        elif parameter.kind.name != "float":
            numbers.append((("scalar", parameter.name), int(value)))
    if spec.path[-1:] == ("vjp",):
        return Demand(
            tuple(numbers), frozenset(each.name for bit, each in enumerate(spec.results) if args[-1] >> bit & 1)
        )
    inputs = [i for i in spec.differentiable if args[i] is not None]
    wanted = [i for i in inputs if args[i].requires_grad] or inputs
    return Demand(tuple(numbers), frozenset(names.gradient(spec.parameters[i].name) for i in wanted))
