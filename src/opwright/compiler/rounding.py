"""Fixes the rounding of whatever a comparison, an index or a jump in a derivative depends on.

Elsewhere, sums may be reordered and products fused. Here they may not, so one expression on equal values has equal
bits at two places in a body, and in the forward and each derivative. This runs once, before differentiation, and
every later pass keeps its marks.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Buffer, For, Procedure, Role, Store, Value
from opwright.compiler.lower import long_sums
from opwright.compiler.operations import OPERATIONS


def fix(procedure: Procedure) -> Procedure:
    decisive = [value for each in procedure.statements() for value in _decisive(each) if value.type.is_float]
    exact = dependence.origins(procedure.body, decisive, lambda value: value.type.is_float)
    return long_sums.compensate_running(_Fix(procedure, exact).run(), only_ordered=True) if exact else procedure


def _decisive(statement: ir.Statement) -> tuple[Value, ...]:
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
