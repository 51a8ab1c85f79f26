"""Writes out loops of a few iterations, such as those over the corners of a cell, which then need no tape."""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure

_MAX_COUNT = 4
_MAX_STATEMENTS = 120  # once written out


def unroll(procedure: Procedure) -> Procedure:
    return _Unroll(procedure).run()


def _size(statement: ir.Statement) -> float:
    """Its number of statements once written out, or infinity if it holds a loop that stays."""
    inside = sum(_size(each) for block in ir.blocks(statement) for each in block.statements)
    if not isinstance(statement, For):
        return 1 + inside
    count = statement.count.number if statement.count and statement.is_counted else None
    return float("inf") if count is None or count > _MAX_COUNT else max(count, 1) * inside


class _Unroll(Copier):
    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, For) or not statement.count or _size(statement) > _MAX_STATEMENTS:
            return super().statement(statement)
        values = self.each(each.initial for each in statement.carried)
        for index in range(statement.count.number):
            self.values[statement.index] = ir.constant(index)
            self.values.update(zip((each.value for each in statement.carried), values, strict=True))
            self.block(statement.body)
            values = self.each(each.next for each in statement.carried)
        self.values.update(zip((each.result for each in statement.carried), values, strict=True))
        return None
