"""Chooses the precision of floating-point arithmetic. clang sees `T` as float, so the values themselves tell:

| Operands                                        | Computed in      |
|-------------------------------------------------|------------------|
| one has the compute type, and none is a double  | the compute type |
| that the author declared or cast to             |                  |
| otherwise, if C++ computes in double            | double           |
| otherwise                                       | 32 bits (Single) |

So no literal drags a tensor's value into double, and `int(0.7f * 10)` is 7 in every dtype.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence

from opwright.compiler.builder import Builder
from opwright.compiler.frontend.types import CppType
from opwright.compiler.frontend.values import Number, Single, plain
from opwright.compiler.ir import DOUBLE, INT, ONE, REAL, Type, Value, constant

SINGLE = "single"
Precision = Type | str

_FOLDED = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne")},
    "div": operator.truediv,
}


def is_computed(number: Number) -> bool:
    return isinstance(number, Value) and number.type is REAL


def precision(operands: Sequence[Number], type: CppType, declared_doubles: Sequence[bool] = ()) -> Precision:
    """`type` is that of the operation in C++."""
    is_double = any(flag and plain(each).type is DOUBLE for each, flag in zip(operands, declared_doubles, strict=False))
    if any(map(is_computed, operands)) and not is_double:
        return REAL
    return DOUBLE if type.kind == "double" else SINGLE


def _has_computed_part(value: Value, depth: int = 8) -> bool:
    """Whether a double may come from a value of the compute type."""
    if value.type is REAL:
        return value.op not in ("to_float", "constant")
    if value.type is not DOUBLE or value.op == "constant":
        return False
    return (
        not depth or not value.args or value.op == "load" or any(_has_computed_part(a, depth - 1) for a in value.args)
    )


def convert(builder: Builder, number: Number, to: Precision) -> Number:
    value = plain(number)
    if to is REAL and value.op == "convert" and value.args[0].type is REAL and value.type is DOUBLE:
        return value.args[0]
    if to is DOUBLE and isinstance(number, Single) and value.number is not None:
        return constant(value.number, DOUBLE)
    if isinstance(to, Type):
        return builder.convert(value, to)
    if isinstance(number, Single) or value.type is REAL:
        return number
    if _has_computed_part(value):
        return convert(builder, value, REAL)
    return rounded(builder, builder.convert(value, REAL))


def rounded(builder: Builder, value: Value) -> Single:
    if value.number is not None:
        return Single(constant(ctypes.c_float(value.number).value, REAL))
    return Single(builder.emit("to_float", value))


def for_variable(builder: Builder, number: Number, type: CppType) -> Number:
    """The number as a variable of this floating-point type holds it."""
    is_single = type.is_single or (type.is_deduced and isinstance(number, Single))
    return convert(builder, number, DOUBLE if type.kind == "double" else SINGLE if is_single else REAL)


def operate(builder: Builder, op: str, operands: Sequence[Number], within: Precision) -> Number:
    values = [plain(convert(builder, each, within)) for each in operands]
    numbers = [value.number for value in values]
    if within is not REAL and op in _FOLDED and None not in numbers and not (op == "div" and numbers[1] == 0):
        number = _FOLDED[op](*numbers)
        result = (
            builder.emit(op, *(constant(each, DOUBLE) for each in numbers))
            if op in ("lt", "le", "eq", "ne")
            else constant(number, values[0].type)
        )
    else:
        result = builder.emit(op, *values)
    return rounded(builder, result) if within == SINGLE and result.type is REAL else result


def to_integer(builder: Builder, number: Number) -> Value:
    value = plain(number)
    if value.number is not None and (isinstance(number, Single) or value.number % 1 == 0):
        value = constant(value.number, DOUBLE)
    return _blocks(builder, value) or builder.convert(value, INT)


def _blocks(builder: Builder, value: Value) -> Value | None:
    """`ceil(n / 256.0)` of a size, in integers, so that later passes know that the blocks cover n."""

    def exact(real: Value) -> Value:
        while real.op == "to_float" or (real.op == "convert" and real.args[0].type in (REAL, DOUBLE)):
            real = real.args[0]
        return real

    if not value.is_invariant or (value := exact(value)).op != "ceil" or (value := exact(value.args[0])).op != "div":
        return None
    size, divisor = map(exact, value.args)
    is_power_of_two = (divisor.number or 0) in [2**k for k in range(12)]
    if size.op != "convert" or not is_power_of_two or not _is_size(size.args[0]):
        return None
    step = constant(divisor.number)
    return builder.emit("div", builder.emit("add", size.args[0], builder.emit("sub", step, ONE)), step)


def _is_size(value: Value) -> bool:
    if value.op == "mul":
        return all(map(_is_size, value.args))
    return (value.number or 0) > 0 or (value.op == "argument" and value.attribute[0] == "size")
