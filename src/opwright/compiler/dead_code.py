"""Removes what no output and no check depends on. On a backward, this decides what is taped."""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Allocate, Block, Buffer, Check, For, Grow, If, Procedure, Role, Statement, Store, Value


def remove(procedure: Procedure) -> Procedure:
    """Prunes `procedure` in place, and returns a simplified copy."""
    for _ in range(2):  # simplifying leaves more that is dead
        procedure = Copier(_pruned(procedure)).run()
    return _pruned(procedure)


def _pruned(procedure: Procedure) -> Procedure:
    live = _live(procedure)

    def prune(block: Block) -> None:
        block.statements = [statement for statement in block.statements if statement in live]
        for statement in block.statements:
            if isinstance(statement, For):
                statement.carried = [each for each in statement.carried if each.value in live]
            elif isinstance(statement, If):
                kept = [result in live for result in statement.results]
                for values in (statement.results, statement.then.yields, statement.otherwise.yields):
                    values[:] = [value for value, keep in zip(values, kept, strict=True) if keep]
            for inner in ir.blocks(statement):
                prune(inner)

    prune(procedure.body)
    procedure.tensors = [each for each in procedure.tensors if each.role is not Role.SCRATCH or each in live]
    return procedure


def _live(procedure: Procedure) -> set[Statement | Buffer]:
    needs: dict[Statement | Buffer, list[Statement | Buffer]] = {}
    waiting: list[Statement | Buffer] = [*procedure.with_role(Role.OUTPUT)]

    def link(user: Statement | Buffer, *used: Statement | Buffer | None) -> None:
        needs.setdefault(user, []).extend(each for each in used if each)

    def visit(block: Block, owner: Statement | None) -> None:
        for statement in block.statements:
            link(statement, owner)
            match statement:
                case If():
                    link(statement, statement.condition)
                    for i, result in enumerate(statement.results):
                        link(result, statement, statement.then.yields[i], statement.otherwise.yields[i])
                case For():
                    link(statement, statement.count, statement.proceed)
                    link(statement.iterations, statement)
                    for each in statement.carried:
                        link(each.result, each.value)
                        link(each.value, statement, each.initial, each.next)
                case Value():
                    link(statement, *statement.args, statement.attribute if statement.op == "load" else None)
                case Store() | Allocate() | Grow():
                    link(statement.buffer, statement)
                    link(statement, *ir.operands(statement))
                case Check():
                    link(statement, *ir.operands(statement))
                    waiting.append(statement)
            for inner in ir.blocks(statement):
                visit(inner, statement)

    visit(procedure.body, None)
    live = set(waiting)
    while waiting:
        fresh = set(needs.get(waiting.pop(), ())) - live
        live |= fresh
        waiting += fresh
    return live
