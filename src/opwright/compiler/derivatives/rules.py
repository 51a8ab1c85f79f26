"""The derivative of each operation. Forward and reverse mode share these, since each partial derivative is a number.

Only arithmetic is ruled here. A math function becomes a `chain` operation, which generated code computes with the
rules of elementwise bodies, in include/opwright/elementwise/rules.h.
"""

from __future__ import annotations

from typing import NamedTuple

from opwright.compiler import dependence
from opwright.compiler.builder import Builder
from opwright.compiler.ir import REAL, Buffer, Procedure, Role, Value, constant

NOTHING = constant(-0.0, REAL)  # the derivative of a constant. Adding it changes no number, so that folds away
_FLAT = ("floor", "ceil", "trunc", "round", "rint", "detach", "convert", "uniform", "normal")


class Seed(NamedTuple):
    """A tangent or a cotangent.

    Where it is a zero that stands for "does not depend on it", it must stay zero under an infinite or NaN slope. One
    that `may_vanish` is therefore multiplied by `product`, for which zero times anything is zero.
    """

    value: Value
    may_vanish: bool = True


class Chain(NamedTuple):
    """Of a `chain` operation, whose arguments are those of the function and then one seed for each of `path`."""

    function: str
    from_tensor: tuple[bool, ...]  # for each argument of the function; it decides who gets the gradient of a tie
    path: tuple[int, ...] = ()  # the arguments by which it is differentiated
    may_vanish: bool = True


def active(procedure: Procedure) -> set[Value | Buffer]:
    """The values and buffers that have a derivative."""
    inputs = [tensor for tensor in procedure.with_role(Role.INPUT) if tensor.type is REAL]
    return dependence.dependents(procedure.body, inputs, lambda value: value.type is REAL and value.op not in _FLAT)


def through(
    builder: Builder, source: Value, args: tuple[Value, ...], i: int, seed: Seed, from_tensor: list[bool]
) -> Seed:
    """The seed times the derivative of the operation `source`, at `args`, by its argument `i`."""
    emit, op, (value, may_vanish) = builder.emit, source.op, seed
    times = "product" if may_vanish or op == "product" else "mul"
    if op in ("add", "sub", "neg"):
        return Seed(value if op == "add" or (op, i) == ("sub", 0) else emit("neg", value), may_vanish)
    if op in ("mul", "product"):
        return Seed(emit(times, value, args[1 - i]), may_vanish)
    if op == "div":
        numerator = value if i == 0 else emit(times, value, emit("neg", emit("div", *args)))
        return Seed(emit(times, numerator, emit("div", constant(1, REAL), args[1])), may_vanish)
    if op in ("select", "above", "below"):
        condition = args[0] if op == "select" else emit("lt", *(args if op == "above" else reversed(args)))
        return Seed(emit("select", condition, *((value, NOTHING) if i == 1 else (NOTHING, value))))
    chain = source.attribute if op == "chain" else Chain(op, tuple(from_tensor))
    if i >= len(chain.from_tensor):  # it is linear in each seed
        changed = (*args[:i], value, *args[i + 1 :])
        return Seed(emit("chain", *changed, attribute=chain._replace(may_vanish=True)))
    chain = chain._replace(path=(*chain.path, i), may_vanish=may_vanish or op == "chain")
    has_flat_parts = chain.function in ("max", "min", "fmax", "fmin", "clamp", "fdim", "copysign", "pow", "abs")
    return Seed(emit("chain", *args, value, attribute=chain), chain.may_vanish or has_flat_parts)


def add(builder: Builder, a: Seed | None, b: Seed) -> Seed:
    return Seed(builder.emit("add", a.value, b.value), a.may_vanish and b.may_vanish) if a else b
