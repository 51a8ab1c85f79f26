"""Shapes branches for SIMD: one that differs between items becomes a select, and a fixed one takes in its work."""

from __future__ import annotations

import collections

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, For, If, Procedure, Role, Statement, Value

_MAX_FLATTENED = 60  # operations in both arms


def flatten(procedure: Procedure) -> Procedure:
    return _Flatten(procedure).run()


class _Flatten(Copier):
    def branch(self, source: If) -> None:
        inside = list(ir.walk(*source.then.statements, *source.otherwise.statements))
        is_pure = all(isinstance(each, If) or (isinstance(each, Value) and each.op != "load") for each in inside)
        if not is_pure or len(inside) > _MAX_FLATTENED or (source.condition.is_invariant and len(inside) > 4):
            return super().branch(source)
        pairs = zip(self.arm(source, source.then), self.arm(source, source.otherwise), strict=True)
        return self.after_branch(source, [self.builder.emit("select", self[source.condition], a, b) for a, b in pairs])


def sink(procedure: Procedure) -> None:
    """Moves each value that only one arm of a fixed branch uses into that arm. Changes the procedure in place."""
    users: dict[Value, list[Statement]] = collections.defaultdict(list)
    homes: dict[Statement, Block] = {}

    def note(block: Block) -> None:
        for statement in block.statements:
            homes[statement] = block
            for value in ir.operands(statement):
                users[value].append(statement)
            for inner in ir.blocks(statement):
                note(inner)

    def arm_of(user: Statement, block: Block) -> Block | None:
        inner = homes[user]
        while inner.parent and inner.parent is not block:
            inner = inner.parent
        return inner if inner.parent else None

    def visit(block: Block) -> None:
        fixed = [each for each in block.statements if isinstance(each, If) and each.condition.is_invariant]
        arms = {arm for each in fixed for arm in ir.blocks(each)}
        for value in reversed(list(block.statements)):
            if not isinstance(value, Value) or not _is_movable(value, block):
                continue
            found = {arm_of(user, block) for user in users[value]}
            if len(found) == 1 and (arm := found.pop()) and arm in arms:
                block.statements.remove(value)
                arm.statements.insert(0, value)
                value.block = homes[value] = arm
        for position, statement in enumerate(block.statements):
            for inner in ir.blocks(statement):
                visit(inner)
            if isinstance(statement, For):
                block.statements[position] = _unswitched(statement, block)

    note(procedure.body)
    visit(procedure.body)


def _is_movable(value: Value, block: Block) -> bool:
    if value.op != "load" or value.attribute.role is Role.INPUT:
        return True
    later = ir.walk(*block.statements[block.statements.index(value) :])
    return not any(isinstance(each, ir.Store) and each.buffer is value.attribute for each in later)


def _unswitched(loop: For, block: Block) -> Statement:
    """A loop whose whole body is under one fixed condition goes inside that branch."""
    only = loop.body.statements[0] if len(loop.body.statements) == 1 else None
    if not isinstance(only, If) or not only.condition.is_invariant or only.otherwise.statements or only.results:
        return loop
    if loop.carried or not loop.is_counted:
        return loop
    only.then.parent, loop.body.parent = block, only.then
    loop.body.statements, only.then.statements = only.then.statements, [loop]
    for statement in loop.body.statements:
        for value in ir.defined(statement):
            value.block = loop.body
        for inner in ir.blocks(statement):
            inner.parent = loop.body
    return only
