"""Removes what no output and no check depends on. On a backward, this decides what is taped."""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Action, Block, Buffer, For, If, Procedure, Role, Statement, Value


def remove(procedure: Procedure) -> Procedure:
    """Prunes `procedure` in place. If anything was dead, it returns a simplified copy."""
    for _ in range(3):  # simplifying may leave more that is dead
        if not prune(procedure):
            break
        procedure = Copier(procedure).run()
    prune(procedure)
    return procedure


def prune(procedure: Procedure) -> bool:
    """Works in place, and returns whether it changed the shape of a loop or a branch."""
    live, reshaped = _live(procedure), False

    def visit(block: Block) -> None:
        nonlocal reshaped
        kept = [statement for statement in block.statements if statement in live]
        reshaped |= any(not isinstance(each, Value) or not kept for each in block.statements if each not in live)
        block.statements = kept
        for statement in kept:
            if isinstance(statement, For):
                statement.carried = [each for each in statement.carried if each.value in live]
                reshaped |= any(each.next is each.value for each in statement.carried)
                if launch := statement.launch:
                    statement.launch = launch._replace(shares=tuple(s for s in launch.shares if s.buffer in live))
            elif isinstance(statement, If):
                used = [result in live for result in statement.results]
                for values in (statement.results, statement.then.yields, statement.otherwise.yields):
                    values[:] = [value for value, keep in zip(values, used, strict=True) if keep]
            for inner in ir.blocks(statement):
                visit(inner)

    visit(procedure.body)
    procedure.tensors = [each for each in procedure.tensors if each.role is not Role.SCRATCH or each in live]
    return reshaped


def _live(procedure: Procedure) -> set[Statement | Buffer]:
    needs: dict[Statement | Buffer, list[Statement | Buffer | None]] = {}
    waiting: list[Statement | Buffer] = [*procedure.with_role(Role.OUTPUT)]

    def visit(block: Block, owner: Statement | None) -> None:
        for statement in block.statements:
            if isinstance(statement, Value):
                buffer = statement.attribute if statement.op == "load" else None
                needs[statement] = [owner, *statement.args, statement.mask, buffer]
            elif isinstance(statement, If):
                needs[statement] = [owner, statement.condition]
                for i, result in enumerate(statement.results):
                    needs[result] = [statement, statement.then.yields[i], statement.otherwise.yields[i]]
                visit(statement.then, statement)
                visit(statement.otherwise, statement)
            elif isinstance(statement, For):
                needs[statement] = [owner, statement.count, statement.proceed]
                needs[statement.iterations] = [statement]
                for each in statement.carried:
                    needs[each.result], needs[each.value] = [each.value], [statement, each.initial, each.next]
                visit(statement.body, statement)
            else:
                buffers = ir.buffers(statement)
                needs[statement] = [owner, *ir.operands(statement), *buffers]
                if not buffers or (isinstance(statement, Action) and statement.op == "claim"):
                    waiting.append(statement)
                else:
                    needs.setdefault(buffers[0], []).append(statement)

    visit(procedure.body, None)
    live = set(waiting)
    while waiting:
        for each in needs.get(waiting.pop(), ()):
            if each is not None and each not in live:
                live.add(each)
                waiting.append(each)
    return live
