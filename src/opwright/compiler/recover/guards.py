"""Turns the tests around and inside a nest of loops into its counts."""

from __future__ import annotations

from opwright.compiler.copier import Copier
from opwright.compiler.ir import Check, For, If, Procedure, Statement, Value
from opwright.compiler.recover import conditions, nests, polynomials
from opwright.compiler.recover.polynomials import Polynomial, number
from opwright.compiler.recover.proofs import Prover


def narrow(procedure: Procedure, prover: Prover) -> Procedure:
    """
    for i < (n + 255) / 256 * 256: if (i < n): f(i)    becomes    for i < n: if (i < n): f(i)
    """
    bounds: dict[For, tuple[Polynomial, bool]] = {}
    facts = conditions.facts_in(procedure, prover)
    for loop in filter(nests.is_plain, procedure.loops()):
        assert loop.count
        tests = (each.condition for each in nests.chain(loop.body) if isinstance(each, If))
        for fact in (fact for test in tests for fact in prover.implied(test)):
            factor, rest = polynomials.collect(fact, loop.index)
            if factor == number(-1) and not any(map(loop.body.contains, polynomials.atoms(rest))):
                bound = polynomials.add(rest, number(1))
                excess = polynomials.add(prover.of(loop.count), bound, -1)
                around = facts[loop.body.parent or procedure.body]
                if not prover.proves(polynomials.add({}, excess, -1), around):
                    bounds[loop] = bound, prover.proves(excess, [*around, rest])
                    break
    return _Narrowed(procedure, bounds, prover).run() if bounds else procedure


class _Narrowed(Copier):
    def __init__(self, source: Procedure, bounds: dict[For, tuple[Polynomial, bool]], prover: Prover) -> None:
        super().__init__(source)
        self._bounds, self._prover = bounds, prover

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, For) or statement not in self._bounds:
            return super().statement(statement)
        assert statement.count
        bound, is_covered = self._bounds[statement]
        self.builder.place = statement.place
        count = self._prover.build(self.builder, self._prover.mapped(bound, self.__getitem__))
        count = count if is_covered else self.builder.emit("min", self[statement.count], count)
        with self.builder.loop(count, statement.index.name) as loop:
            loop.is_parallel, self.values[statement.index] = statement.is_parallel, loop.index
            self.block(statement.body)
        return None


def lift(procedure: Procedure, prover: Prover) -> Procedure:
    """Takes a nest out of a branch that is taken whenever the nest runs at all. Checks stay in the branch.

    if (n * m != 0): for i < n: for j < m: f(i, j)    becomes    for i < n: for j < m: f(i, j)
    """
    lifted = set()
    facts = conditions.facts_in(procedure, prover)
    for block in facts:
        for statement in block.statements:
            if isinstance(statement, If) and _is_implied(statement, facts[block], prover):
                lifted.add(statement)
    return _Lifted(procedure, lifted).run() if lifted else procedure


def _is_implied(branch: If, facts: list[Polynomial], prover: Prover) -> bool:
    if branch.results or branch.otherwise.statements or not (inner := nests.sole(branch.then)):
        return False
    others = [each for each in branch.then.statements if each is not inner]
    if not all(isinstance(each, Check) or (isinstance(each, Value) and each.op != "load") for each in others):
        return False
    counts = [each.count for each in nests.chain(branch.then) if isinstance(each, For) and each.count]
    running = [
        fact for count in counts if not branch.then.contains(count) for fact in conditions.running(count, prover)
    ]
    return bool(running) and conditions.decide(branch.condition, prover, [*facts, *running]) is True


class _Lifted(Copier):
    def __init__(self, source: Procedure, lifted: set[If]) -> None:
        super().__init__(source)
        self._lifted = lifted
        self._skipped: list[Value] = []  # the conditions under which the checks would not have run

    def branch(self, source: If) -> None:
        if source not in self._lifted:
            return super().branch(source)
        self._skipped.append(self.builder.emit("not", self[source.condition]))
        self.block(source.then)
        self._skipped.pop()
        return None

    def check(self, check: Check) -> None:
        condition = self[check.condition]
        for each in self._skipped:
            condition = self.builder.emit("or", each, condition)
        self.builder.check(condition, *(part if isinstance(part, str) else self[part] for part in check.message))

    def body(self, source: For, loop: For) -> None:
        """Inside the innermost loop the conditions hold."""
        skipped = self._skipped
        self._skipped = skipped if any(isinstance(each, For) for each in nests.chain(source.body)) else []
        super().body(source, loop)
        self._skipped = skipped
