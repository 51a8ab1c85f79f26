"""Splits a loop whose index is taken apart by quotients and remainders, so that conditions.py can remove those.

for i < n * m: f(i / m, i % m)    becomes    for o < n: for j < m: f((o * m + j) / m, (o * m + j) % m)
"""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, For, Procedure, Statement, Value
from opwright.compiler.recover import conditions, nests, polynomials
from opwright.compiler.recover.polynomials import Polynomial, number
from opwright.compiler.recover.proofs import Facts, Prover

_Split = tuple[Polynomial, Polynomial, str]  # the two counts, and a name for the inner index


def split(procedure: Procedure, prover: Prover) -> Procedure:
    facts = conditions.facts_in(procedure, prover)
    found = {loop: _find(loop, prover, facts[loop.body.parent or procedure.body]) for loop in procedure.loops()}
    splits = {loop: each for loop, each in found.items() if each}
    return _Splitter(procedure, splits, prover).run() if splits else procedure


def _find(loop: For, prover: Prover, facts: Facts) -> _Split | None:
    if not nests.is_plain(loop) or not loop.count:
        return None
    divisions = [each for each in ir.walk(loop) if isinstance(each, Value) and each.op in ("mod", "div")]
    for division in sorted(divisions, key=lambda each: each.op != "mod"):
        if division.type is not INT or loop.body.contains(division.args[1]):
            continue
        factor, _ = polynomials.collect(prover.of(division.args[0]), loop.index)
        inner = prover.exact_quotient(prover.of(division.args[1]), factor)
        outer = prover.exact_quotient(prover.of(loop.count), inner or {})
        if inner and outer and number(1) not in (inner, outer) and prover.proves(inner, facts):
            return outer, inner, division.name if division.op == "mod" else ""
    return None


class _Splitter(Copier):
    def __init__(self, source: Procedure, splits: dict[For, _Split], prover: Prover) -> None:
        super().__init__(source)
        self._splits, self._prover = splits, prover

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, For) or statement not in self._splits:
            return super().statement(statement)
        builder, (*counts, name) = self.builder, self._splits[statement]
        builder.place = statement.place
        rows, columns = (self._prover.build(builder, self._prover.mapped(each, self.__getitem__)) for each in counts)
        with builder.loop(rows, statement.index.name) as outer, builder.loop(columns, name or "j") as inner:
            outer.is_parallel = inner.is_parallel = statement.is_parallel
            self.values[statement.index] = builder.emit("add", builder.emit("mul", outer.index, columns), inner.index)
            self.block(statement.body)
        return None
