"""Turns a short branch with no effects into a select, which cannot be mispredicted and needs no mask."""

from __future__ import annotations

from opwright.compiler import ir, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import If, Procedure, Value

_MAX_COST, _MAX_INVARIANT_COST = 24, 4  # of both arms. A branch on an invariant condition is always predicted


def flatten(procedure: Procedure) -> Procedure:
    return _Flatten(procedure).run() if any(map(_is_short, procedure.statements())) else procedure


def _is_short(statement: ir.Statement) -> bool:
    if not isinstance(statement, If):
        return False
    inside = ir.walk(statement)[1:]
    is_pure = all(isinstance(each, If) or (isinstance(each, Value) and each.op != "load") for each in inside)
    limit = _MAX_INVARIANT_COST if statement.condition.is_invariant else _MAX_COST
    return is_pure and sum(map(sizes.cost, inside)) <= limit


class _Flatten(Copier):
    def branch(self, source: If) -> None:
        if not _is_short(source):
            return super().branch(source)
        pairs = zip(self.arm(source, source.then), self.arm(source, source.otherwise), strict=True)
        return self.after_branch(source, [self.builder.emit("select", self[source.condition], a, b) for a, b in pairs])
