"""Writes an integer or a pointer that grows by the same amount in each iteration in terms of the loop's index.

for t < n, p = first: { f(p); next p = p + m }    becomes    for t < n: f(first + t * m)
"""

from __future__ import annotations

from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, Carried, For, Procedure, Statement, Value
from opwright.compiler.recover import conditions, polynomials
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Prover


def replace(procedure: Procedure, prover: Prover) -> Procedure:
    steps: dict[Carried, Polynomial] = {}
    for loop in procedure.loops():
        for each in (each for each in loop.carried if each.value.type is INT):
            step = prover.difference(each.next, each.value)
            if not any(map(loop.body.contains, polynomials.atoms(step))):
                steps[each] = step
    return _Replace(procedure, steps, prover).run() if steps else procedure


class _Replace(Copier):
    """The variables stay, unused, for dead_code.py to remove."""

    def __init__(self, source: Procedure, steps: dict[Carried, Polynomial], prover: Prover) -> None:
        super().__init__(source)
        self._steps, self._prover = steps, prover
        self._facts = conditions.facts_in(source, prover)

    def _after(self, carried: Carried, iterations: Value) -> Value:
        step = self._prover.build(self.builder, self._prover.mapped(self._steps[carried], self.__getitem__))
        return self.builder.emit("add", self[carried.initial], self.builder.emit("mul", iterations, step))

    def body(self, source: For, loop: For) -> None:
        self.values |= {each.value: self._after(each, loop.index) for each in source.carried if each in self._steps}
        super().body(source, loop)

    def statement(self, statement: Statement) -> None:
        super().statement(statement)
        if isinstance(statement, For):
            count, facts = statement.count, self._facts[statement.body.parent or self.source.body]
            is_exact = count and statement.is_counted and self._prover.proves(self._prover.of(count), facts)
            ran = self[count if count and is_exact else statement.iterations]
            self.values |= {each.result: self._after(each, ran) for each in statement.carried if each in self._steps}
