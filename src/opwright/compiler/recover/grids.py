"""Merges two loops that only make up one index: those over a grid's blocks and threads, or a grid and its stride.

for b < blocks: for t < 256: f(b * 256 + t)                    becomes    for i < blocks * 256: f(i)
for g < size: for k < trip_count(g, n, size): f(g + k * size)  becomes    for i < n: f(i)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, ZERO, For, Procedure, Statement, Value
from opwright.compiler.recover import nests, polynomials
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Prover


class _Merge(NamedTuple):
    outer: For
    inner: For
    is_stride: bool


def merge(procedure: Procedure, prover: Prover) -> Procedure:
    merges: list[_Merge] = []
    for outer in procedure.loops():
        if outer.is_parallel and nests.is_plain(outer) and not any(outer is each.inner for each in merges):
            taken = [each.inner for each in merges]
            inner = (each for each in nests.chain(outer.body) if isinstance(each, For) and each not in taken)
            found = next(filter(None, (_match(outer, each, prover) for each in inner)), None)
            merges += [found] if found else []
    return _Merged(procedure, merges).run() if merges else procedure


def _match(outer: For, inner: For, prover: Prover) -> _Merge | None:
    assert outer.count and inner.count
    if inner.count.op == "trip_count":
        low, high, step = inner.count.args
        start = prover.difference(low, outer.index)
        is_uniform = not any(_depends(each, outer.index) for each in (high, *polynomials.atoms(start)))
        if (
            is_uniform
            and prover.equal(step, outer.count)
            and _is_one_index(outer, inner.index, outer.index, step, prover, inner.count)
        ):
            return _Merge(outer, inner, True)
        return None
    is_fixed = inner.is_parallel and not outer.body.contains(inner.count) and prover.proves(prover.of(inner.count))
    is_one = is_fixed and _is_one_index(outer, outer.index, inner.index, inner.count, prover)
    return _Merge(outer, inner, False) if is_one else None


def _depends(value: Value, index: Value) -> bool:
    assert index.block
    if value is index or not index.block.contains(value):
        return value is index
    return value.op in ("result", "carried") or any(_depends(arg, index) for arg in value.args)


def _is_one_index(loop: For, high: Value, low: Value, base: Value, prover: Prover, exempt: Value | None = None) -> bool:
    """Whether the loop uses the two indices only as high * base + low."""
    shifted = polynomials.add(prover.of(low), prover.product((high, base)), -1)
    uses = list(_integers(ir.walk(*loop.body.statements), prover, exempt))
    return all(high not in polynomials.atoms(prover.substitute(each, low, shifted)) for each in uses)


def _integers(statements: list[Statement], prover: Prover, exempt: Value | None) -> Iterator[Polynomial]:
    """The integers that anything but sums and products uses."""
    for statement in statements:
        is_expanded = (
            isinstance(statement, Value)
            and polynomials.is_arithmetic(statement)
            and (statement,) not in prover.of(statement)
        )
        if statement is not exempt and not is_expanded:
            yield from (prover.of(value) for value in ir.operands(statement) if value.type is INT)


class _Merged(Copier):
    """The outer loop goes, and the inner one takes the whole count. One index is zero, and the other is the sum."""

    def __init__(self, source: Procedure, merges: list[_Merge]) -> None:
        super().__init__(source)
        self._outer = {each.outer: each for each in merges}
        self._inner = {each.inner: each for each in merges}

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, For) or not (statement in self._outer or statement in self._inner):
            return super().statement(statement)
        assert statement.count
        self.builder.place, emit = statement.place, self.builder.emit
        if statement in self._outer:
            self.values[statement.index] = ZERO
            with self.builder.when(emit("lt", ZERO, self[statement.count])):
                return self.block(statement.body)
        outer, _, is_stride = self._inner[statement]
        assert outer.count
        if is_stride:
            count = emit("sub", self[statement.count.args[1]], self[statement.count.args[0]])
        else:
            count = emit("mul", self[outer.count], self[statement.count])
        with self.builder.loop(count, statement.index.name if is_stride else "i") as loop:
            loop.is_parallel = not (is_stride and _reads_other_elements(statement))
            self.values[statement.index] = loop.index
            if is_stride:
                self._restart(outer, statement, loop.index)
            self.block(statement.body)
        return None

    def _restart(self, outer: For, inner: For, index: Value) -> None:
        """Computes again, for this index, the sums and products that were hoisted out of the inner loop."""
        self.values[outer.index], self.values[inner.index] = index, ZERO
        statements = ir.walk(outer)
        for each in statements[: statements.index(inner)]:
            if isinstance(each, Value) and polynomials.is_arithmetic(each) and _depends(each, outer.index):
                self.statement(each)


def _reads_other_elements(loop: For) -> bool:
    """One thread's iterations run in order, so one may read what an earlier one wrote."""
    return any(
        len({site.index for site in sites}) > 1 and not all(site.is_store for site in sites)
        for sites in dependence.outer_sites(loop).values()
    )
