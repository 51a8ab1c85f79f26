"""Fuses a product with the addition that uses it, and writes out the powers that torch.pow writes out.
A division by a power of two becomes a shift.

`rounding.fix` has turned the products that must stay apart into "rounded_mul".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opwright.compiler import dependence, ranges, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, Procedure, Value, constant
from opwright.compiler.lower import long_sums
from opwright.compiler.terms import Term

_POWERS: dict[float, Callable[[Any], Term]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x.rounded_mul(x),
    3: lambda x: x.rounded_mul(x).rounded_mul(x),
    4: lambda x: x.rounded_mul(x).rounded_mul(x.rounded_mul(x)),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: x.rsqrt(),
}


def fuse(procedure: Procedure) -> Procedure:
    return _Fuse(reductions.mark(procedure)).run()


def _is_shift(dividend: Value, divisor: Value) -> bool:
    return (divisor.number or 0) > 0 and divisor.number.bit_count() == 1 and ranges.proves(ranges.linear(dividend))


class _Fuse(Copier):
    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self._uses = dependence.use_counts(*source.body.statements)
        self._sums = {each.next: each for loop in source.loops() for each in loop.carried if each.reduction == "add"}

    def operation(self, value: Value) -> Value:
        emit, args = self.builder.emit, self.each(value.args)
        if value.op == "pow" and args[1].number in _POWERS:
            return _POWERS[args[1].number](Term(self.builder, args[0])).value
        if value.op in ("div", "mod") and value.type is INT and _is_shift(*value.args):
            divisor = args[1].number
            return (
                emit("shr", args[0], constant(divisor.bit_length() - 1))
                if value.op == "div"
                else emit("and", args[0], constant(divisor - 1))
            )
        if value.op in ("detach", "with_derivative", "saved"):
            return args[0]
        if carried := self._sums.get(value):
            term = reductions.term(carried)
            if term.op in ("mul", "rounded_mul"):
                return long_sums.add_term(self.builder, self[carried.value], self[term])
        elif value.op in ("add", "sub") and value.type.is_float:
            products = [arg.op == copy.op == "mul" for arg, copy in zip(value.args, args, strict=True)]
            # x * x - y * y stays zero where x equals y.
            for i in () if value.op == "sub" and all(products) else (1, 0):
                if products[i] and self._uses[value.args[i]] == 1 and value.args[i].block is value.block:
                    (a, b), c = args[i].args, args[1 - i]
                    if value.op == "sub":
                        a, c = (emit("neg", a), c) if i else (a, emit("neg", c))
                    return emit("mad", a, b, c)
        return super().operation(value)
