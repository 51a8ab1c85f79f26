"""Turns a short branch with no effects into a select, which cannot be mispredicted and needs no mask.

Where both arms call the same costly function, it is called once: `c ? exp(a) : 1 + exp(b)` needs only `exp(c ? a : b)`.
"""

from __future__ import annotations

import difflib

from opwright.compiler import ir, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, If, Procedure, Value

_MAX_COST, _MAX_INVARIANT_COST = 24, 4  # of both arms. A branch on an invariant condition is always predicted
_COSTLY = 4


def flatten(procedure: Procedure) -> Procedure:
    for _ in range(3):  # from the inside out
        if not any(map(_is_short, procedure.statements())):
            break
        procedure = _Flatten(procedure).run()
    return procedure


def _twins(branch: If) -> list[tuple[Value, Value]]:
    """Pairs of costly operations of one kind, in the order of both arms."""
    a, b = (
        [
            each
            for each in block.statements
            if isinstance(each, Value) and each.type.is_float and sizes.cost(each) >= _COSTLY
        ]
        for block in ir.blocks(branch)
    )
    kinds = ([(each.op, each.attribute, *(arg.type for arg in each.args)) for each in arm] for arm in (a, b))
    matches = difflib.SequenceMatcher(None, next(kinds), next(kinds), autojunk=False).get_matching_blocks()
    # A constant exponent is written out later, which rounds in another way.
    return [(a[i + k], b[j + k]) for i, j, size in matches for k in range(size) if a[i + k].op != "pow"]


def _is_short(statement: ir.Statement) -> bool:
    if not isinstance(statement, If):
        return False
    inside = ir.walk(statement)[1:]
    if not all(isinstance(each, If) or (isinstance(each, Value) and each.op != "load") for each in inside):
        return False
    if statement.condition.is_invariant:
        return sum(map(sizes.cost, inside)) <= _MAX_INVARIANT_COST
    return sum(map(sizes.cost, inside)) - sum(2 * sizes.cost(a) for a, _ in _twins(statement)) <= _MAX_COST


class _Flatten(Copier):
    def branch(self, source: If) -> None:
        if not _is_short(source):
            return super().branch(source)
        emit, condition = self.builder.emit, self[source.condition]
        waiting = [list(block.statements) for block in ir.blocks(source)]
        for a, b in _twins(source):
            for arm, twin in zip(waiting, (a, b), strict=True):
                position = arm.index(twin)
                self.block(Block(statements=arm[:position]))
                del arm[: position + 1]
            args = (emit("select", condition, self[x], self[y]) for x, y in zip(a.args, b.args, strict=True))
            self.values[a] = self.values[b] = emit(a.op, *args, type=a.type, attribute=a.attribute)
        self.block(Block(statements=[*waiting[0], *waiting[1]]))
        pairs = zip(self.each(source.then.yields), self.each(source.otherwise.yields), strict=True)
        return self.after_branch(source, [emit("select", condition, a, b) for a, b in pairs])
