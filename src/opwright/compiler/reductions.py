"""Finds sums, maxima and their kin, and rewrites each to the one form `next = op(value, term)`.

A reduction can be split over SIMD lanes, and its derivative needs no tape.
"""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import Block, Carried, For, If, Procedure, Value

EXTREMES = ("max", "min", "fmax", "fmin", "above", "below")
_OPERATIONS = ("add", "and", "or", *EXTREMES)
_COMMUTATIVE = ("add", "and", "or", "max", "min")  # the others prefer their first argument at a tie


def operation(loop: For, carried: Carried) -> str | None:
    """The operation, if this is a reduction in the one form."""
    step, value = carried.next, carried.value
    if step.op not in _OPERATIONS or step.block is not loop.body or value not in step.args:
        return None
    used = [each for statement in ir.walk(loop) for each in ir.operands(statement)]
    is_alone = used.count(value) == 1 and used.count(step) == 1
    return step.op if is_alone and (step.args[0] is value or step.op in _COMMUTATIVE) else None


def term(carried: Carried) -> Value:
    return carried.next.args[carried.next.args[0] is carried.value]


def isolate(procedure: Procedure) -> Procedure:
    return _Isolate(procedure).run()


class _Isolate(Copier):
    """Runs each iteration from the operation's identity, and combines that with the running value at its end."""

    def body(self, source: For, loop: For) -> None:
        found = [(each, op) for each in source.carried if not operation(source, each) and (op := _chain(source, each))]
        running = [self[each.value] for each, _ in found]
        for each, op in found:
            self.values[each.value] = identity(op, each.value.type)
        self.block(source.body)
        for (each, op), value in zip(found, running, strict=True):
            self.values[each.next] = self.builder.emit(op, value, self[each.next])


def _chain(loop: For, carried: Carried) -> str | None:
    """The operation, if the value passes through nothing else on its way to the next iteration."""
    chain = {carried.value}
    steps: list[str] = []

    def follows(block: Block) -> bool:
        return all(map(follow, block.statements))

    def follow(statement: ir.Statement) -> bool:
        if isinstance(statement, If):
            if statement.condition in chain or not (follows(statement.then) and follows(statement.otherwise)):
                return False
            arms = zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True)
            return all(merge(*each) for each in arms)
        if isinstance(statement, For):
            before = len(steps)
            chain.update(each.value for each in statement.carried if each.initial in chain)
            if not follows(statement.body) or {statement.count, statement.proceed} & chain:
                return False
            steps.extend(steps[before:])  # they run more than once
            return all(merge(each.result, each.initial, each.next) for each in statement.carried)
        used = [i for i, value in enumerate(ir.operands(statement)) if value in chain]
        if not used or not isinstance(statement, Value):
            return not used
        chain.add(statement)
        if statement.op == "select":
            return used == [1, 2]
        steps.append("add" if statement.op == "sub" else statement.op)
        return used == [0] or (used == [1] and statement.op in _COMMUTATIVE)

    def merge(result: Value, a: Value, b: Value) -> bool:
        if a in chain:
            chain.add(result)
        return (a in chain) == (b in chain)

    if not follows(loop.body) or carried.next not in chain or loop.proceed in chain:
        return None
    if any(each.next in chain for each in loop.carried if each is not carried):
        return None
    if len(set(steps)) != 1 or steps[0] not in _OPERATIONS:
        return None
    # Regrouping several maxima would change who gets the gradient of a tie.
    return None if steps[0] in EXTREMES and carried.value.type is ir.REAL and len(steps) > 1 else steps[0]
