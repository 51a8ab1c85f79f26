"""Finds whether a kernel compares or truncates a sum, whose last bits depend on the order of its terms."""

from __future__ import annotations

from opwright.compiler import dependence, ir, rounding
from opwright.compiler.ir import Block, Buffer, Procedure, Statement, Store, Value
from opwright.compiler.recover.shuffles import Cooperation


def depend_on_sums(procedure: Procedure, marks: Cooperation) -> bool:
    """Kernels often use one shared array for a maximum and then for a sum, so only what ran earlier counts."""
    steps = _in_order(procedure.body, marks)
    for position, statement in enumerate(steps):
        decisive = [value for each in ir.walk(statement) for value in rounding.decisive(each) if value.type.is_float]
        earlier = Block(statements=steps[: position + 1])
        if decisive and _has_sum(earlier, dependence.origins(earlier, decisive, _is_float), marks):
            return True
    return False


def _is_float(value: Value) -> bool:
    return value.type.is_float


def _in_order(block: Block, marks: Cooperation) -> list[Statement]:
    """Its statements, with those of a launch's loops and of the branches around them in their place."""
    found: list[Statement] = []
    for statement in block.statements:
        holds_launch = any(each in marks.thread_loops for each in ir.walk(statement))
        is_repeated = isinstance(statement, ir.For) and not statement.is_parallel
        if holds_launch and not is_repeated:
            found += [each for inner in ir.blocks(statement) for each in _in_order(inner, marks)]
        else:
            found.append(statement)
    return found


def _has_sum(block: Block, nodes: set[Value | Buffer], marks: Cooperation) -> bool:
    """A sum is an addition that takes its own result again, or what a shuffle gave."""
    if any(isinstance(each, Store) and each.adds and each.buffer in nodes for each in ir.walk(*block.statements)):
        return True
    additions = {each for each in nodes if isinstance(each, Value) and each.op in ("add", "sub")}
    if any(arg.op == "load" and arg.attribute in marks.exchanges for each in additions for arg in each.args):
        return True
    states = (each for each in nodes if isinstance(each, Buffer) or each.op == "carried")
    return any(
        additions & dependence.origins(block, [each], _is_float) & dependence.dependents(block, [each], _is_float)
        for each in states
    )
