"""Applies `Skew`. The cells of an anti-diagonal do not depend on each other, so a team can then sweep them.

for i < m: for j < n: cell(i, j)   ->   for d < m + n - 1: for each i with 0 <= d - i < n: cell(i, d - i)
"""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, For, Procedure, Statement
from opwright.compiler.schedule.cuda.steps import Skew
from opwright.compiler.terms import Term


def apply(procedure: Procedure, steps: Sequence[Skew]) -> Procedure:
    labels = {step.outer for step in steps}

    class Skewing(Copier):
        def statement(self, outer: Statement) -> None:
            if not isinstance(outer, For) or outer.label not in labels:
                return super().statement(outer)
            builder, (*before, inner) = self.builder, outer.body.statements
            assert isinstance(inner, For) and outer.count and inner.count
            builder.place = outer.place
            rows, columns = (Term(builder, self[count]).max(0) for count in (outer.count, inner.count))
            with builder.loop((rows + columns - 1).value, "diagonal") as diagonals:
                diagonals.label, diagonal = outer.label, Term(builder, diagonals.index)
                top = (diagonal - columns + 1).max(0)
                with builder.loop(((diagonal + 1).min(rows) - top).value, outer.index.name) as cells:
                    cells.label, row = inner.label, top + cells.index
                    self.values[outer.index], self.values[inner.index] = row.value, (diagonal - row).value
                    self.block(Block(statements=before))
                    self.block(inner.body)
            self.values[outer.iterations] = rows.value
            return None

    return Skewing(procedure).run() if steps else procedure
