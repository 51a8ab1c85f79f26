"""Fixes the rounding of whatever a comparison, an index or a jump in a derivative depends on.

Elsewhere, sums may be reordered and products fused. Here they may not, so one expression on equal values has equal
bits at two places in a body, and in the forward and each derivative. This runs once, before differentiation, and
every later pass keeps its marks.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir, ranges, reductions, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Buffer, Carried, For, Procedure, Role, Store, Value
from opwright.compiler.lower import long_sums
from opwright.compiler.operations import OPERATIONS
from opwright.compiler.sizes import Sizes

_STRIPES, _LONG_STRIPES, _LONG = 16, 64, 256  # lanes of a sum; lanes of a sum with so many terms


def fix(procedure: Procedure) -> Procedure:
    values = [value for each in procedure.statements() for value in decisive(each) if value.type.is_float]
    exact = dependence.origins(procedure.body, values, lambda value: value.type.is_float)
    return long_sums.compensate_running(_Fix(procedure, exact).run(), only_ordered=True) if exact else procedure


def decisive(statement: ir.Statement) -> tuple[Value, ...]:
    """The values at which a small change makes a large one."""
    if isinstance(statement, Store):
        return (statement.value,) if statement.combine in reductions.EXTREMES else ()
    if not isinstance(statement, Value) or statement.op == "load":
        return ()
    is_truncated = statement.op == "convert" and not statement.type.is_float
    return statement.args if is_truncated or OPERATIONS[statement.op].jumps else ()


class _Fix(Copier):
    def __init__(self, source: Procedure, exact: set[Value | Buffer]) -> None:
        super().__init__(source)
        self._exact = exact
        self._summed = {
            buffer
            for buffer, sites in ir.sites(source.body).items()
            if buffer in exact and buffer.type.is_float and any(site.adds for site in sites)
        }
        for tensor in self._summed.intersection(source.with_role(Role.OUTPUT)):
            self.buffers[tensor] = dataclasses.replace(tensor, ordered=True, doubled=True)

    def operation(self, value: Value) -> Value:
        if value.op == "mul" and value in self._exact:
            return self.builder.emit("rounded_mul", *self.each(value.args))
        return super().operation(value)

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        if buffer in self._summed:
            self.buffers[buffer].ordered = self.buffers[buffer].doubled = True

    def body(self, source: For, loop: For) -> None:
        changed = (each for each in source.carried if each.next is not each.value)
        for each, copy in zip(changed, loop.carried, strict=True):
            copy.ordered = each.value in self._exact
        super().body(source, loop)


def stripe(procedure: Procedure, known: Sizes) -> Procedure:
    """Gives ordered dot products another fixed order, that of SIMD lanes, where lanes across items would not serve.

    It takes all long ordered sums or none, since any two may be one expression.
    """
    if not known.is_large or not (sums := _long_sums(procedure, known)):
        return procedure
    sites = [site for each in ir.sites(procedure.body).values() for site in each]
    for loop in dict.fromkeys(sums.values()):
        loads = [site for site in sites if site.around[-1:] == (loop,)]
        if not _is_dot_product(loop, loads) or _shares_an_operand(procedure, loop, loads, known):
            return procedure

    class Stripe(Copier):
        def body(self, source: For, loop: For) -> None:
            for each, copy in zip(source.carried, loop.carried, strict=False):
                if each in sums and source.count:
                    copy.stripes = _STRIPES if known.falls_below(source.count, _LONG) else _LONG_STRIPES
            super().body(source, loop)

    return Stripe(procedure).run()


def _long_sums(procedure: Procedure, known: Sizes) -> dict[Carried, For]:
    """The ordered variables that could be a sum whose terms hold no loop."""
    return {
        each: loop
        for loop in procedure.loops()
        for each in loop.carried
        if each.ordered and each.next.op not in reductions.EXTREMES
        if not (loop.count and sizes.is_known(loop.count) and known.falls_below(loop.count, _STRIPES))
        if not any(isinstance(inner, For) for inner in ir.walk(*dependence.slice_of(loop.body, [each.next])))
    }


def _is_dot_product(loop: For, loads: list[ir.Site]) -> bool:
    """Whether it only sums, along the last axis of all that it reads."""
    found, moving = reductions.find(loop), dependence.dependents(loop.body, [loop.index])
    is_sum = all(found.get(each) == "add" for each in loop.carried) and bool(loop.count and sizes.is_known(loop.count))
    is_along = all(
        moving.isdisjoint(site.index[:-1]) and ranges.stride(site.index[-1], loop.index) in (0, 1)
        for site in loads
        if site.index
    )
    is_plain = loop.is_counted and all(isinstance(each, Value) for each in loop.body.statements)
    return is_sum and is_along and is_plain and bool(loads)


def _shares_an_operand(procedure: Procedure, loop: For, loads: list[ir.Site], known: Sizes) -> bool:
    """Whether many items multiply one matrix by a row of their own, as in a linear layer."""
    origins = [dependence.origins(procedure.body, [site.buffer, *site.index]) for site in loads]
    others = [*procedure.items, *(each.index for each in loads[0].loops if each is not loop)]
    for item in (each for each in procedure.items if known.estimate(each.attribute) >= _STRIPES):
        own = [site for site, used in zip(loads, origins, strict=True) if item in used]
        moved = dependence.origins(procedure.body, [value for site in own for value in site.index])
        if len(own) < len(loads) and not moved.issuperset(others):
            return True
    return False
