"""The chain rule. Forward and reverse mode share it, since each slope in the table of operations is a number."""

from __future__ import annotations

import math
from typing import NamedTuple

from opwright.compiler import dependence
from opwright.compiler.builder import Builder
from opwright.compiler.ir import BOOL, Buffer, Procedure, Role, Type, Value, constant
from opwright.compiler.operations import OPERATIONS
from opwright.compiler.terms import Term


class Derivative(NamedTuple):
    """A tangent or an adjoint.

    After a branch, a loop or an array, a zero may stand for "does not depend on it". Such a zero must stay zero even
    under a NaN slope, or a value that nothing uses would spoil the gradient.
    """

    value: Value
    may_be_unused: bool = True


def zero(type: Type) -> Value:
    """The derivative of a constant. Adding -0.0 changes no number, so that folds away."""
    return constant(-0.0, type)


def active(procedure: Procedure) -> set[Value | Buffer]:
    """The values and buffers that have a derivative."""

    def has_slopes(value: Value) -> bool:
        return value.type.is_float and (value.op not in OPERATIONS or bool(OPERATIONS[value.op].slopes))

    inputs = [tensor for tensor in procedure.with_role(Role.INPUT) if tensor.type.is_float]
    return dependence.dependents(procedure.body, inputs, has_slopes)


def through(
    builder: Builder, op: str, result: Value, args: tuple[Value, ...], i: int, given: Derivative, careful: bool
) -> Derivative | None:
    """`given` times the slope of the operation in its argument `i`, or None where that is zero.

    A careful product takes zero times infinity for zero. A plain one gives NaN there; see lower/retries.py.
    """
    slopes = OPERATIONS[op].slopes
    if i >= len(slopes) or (slope := slopes[i]) is None:
        return None
    found = slope(*(Term(builder, value) for value in (result, *args)))
    factors = [each if isinstance(each, int) else each.value for each in (found if type(found) is tuple else (found,))]
    gates = [each for each in factors if isinstance(each, Value) and each.type is BOOL]
    value, may_be_unused = given
    for factor in (each for each in factors if each not in gates):
        if isinstance(factor, int):
            value = builder.emit("neg", value) if factor < 0 else value
        elif not careful or (factor.number and math.isfinite(factor.number)):
            value = builder.emit("mul", value, builder.convert(factor, value.type))
        else:
            is_masked = may_be_unused or op == "masked_product"
            value = builder.emit(
                "masked_product" if is_masked else "product", value, builder.convert(factor, value.type)
            )
    gates += [builder.emit("ne", args[0], constant(0, args[0].type))] if (op, i) == ("masked_product", 1) else []
    for gate in gates:
        value = builder.emit("select", gate, value, zero(value.type))
    return Derivative(value, may_be_unused or bool(gates))
