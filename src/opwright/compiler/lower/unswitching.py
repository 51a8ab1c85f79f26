"""Moves a branch out of a loop that does not change its condition, so that the loops inside it form a plain nest.

for j: { a; if (t > 0) for k: b }   ->   if (t > 0) for j: { a; for k: b } else for j: a
"""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, If, Procedure, Value
from opwright.compiler.sizes import Sizes

_MAX_STATEMENTS = 120  # of a loop that is printed twice


def unswitch(procedure: Procedure, known: Sizes) -> Procedure:
    found = {loop: condition for loop in procedure.loops() if known.is_large and (condition := _condition(loop))}
    return _Unswitch(procedure, found).run() if found else procedure


def _condition(loop: For) -> Value | None:
    if loop.is_parallel or len(ir.walk(loop)) > _MAX_STATEMENTS:
        return None
    branches = (each for each in loop.body.statements if isinstance(each, If))
    fixed = (each for each in branches if not loop.body.contains(each.condition))
    return next((each.condition for each in fixed if any(isinstance(inner, For) for inner in ir.walk(each))), None)


class _Unswitch(Copier):
    def __init__(self, source: Procedure, conditions: dict[For, Value]) -> None:
        super().__init__(source)
        self._conditions = conditions
        self._outcomes: dict[Value, bool] = {}

    def branch(self, source: If) -> None:
        if source.condition not in self._outcomes:
            return super().branch(source)
        taken = source.then if self._outcomes[source.condition] else source.otherwise
        return self.after_branch(source, self.arm(source, taken))

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, For) or statement not in self._conditions or self._outcomes:
            return super().statement(statement)
        condition, arms, results = self._conditions[statement], [], []
        for self._outcomes[condition] in (True, False):
            with self.builder.branch() as arm:
                super().statement(statement)
            arms.append(arm)
            results.append(self.each(ir.defined(statement)))
        self._outcomes.clear()
        merged = self.builder.join(self[condition], arms[0], arms[1], list(zip(*results, strict=True)))
        return self.values.update(zip(ir.defined(statement), merged, strict=True))
