"""Divides a local array's last axis into rows, where its size is a product and the loops step by one of the factors.

a[n * m], a[i * m + j]    becomes    a[n][m], a[i][j]

Outside the deepest loops, an index k that cannot be taken apart becomes [k / m][k % m].
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Buffer, Procedure, Role, Site, Statement, Store, Value
from opwright.compiler.recover import conditions, nests, polynomials
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Facts, Prover


class _Plan(NamedTuple):
    rows: Polynomial
    width: Polynomial
    indices: dict[Statement, tuple[Polynomial, Polynomial] | None]


def divide(procedure: Procedure, prover: Prover) -> Procedure:
    arrays = {
        buffer: (sites, widths)
        for buffer, sites in ir.sites(procedure.body).items()
        if buffer.role is Role.ARRAY and (widths := list(_widths(buffer.shape[-1], sites, prover)))
    }
    facts = conditions.facts_in(procedure, prover) if arrays else {}
    known = {statement: facts[block] for block in facts for statement in block.statements}
    plans = {}
    for buffer, (sites, widths) in arrays.items():
        tried = (_plan(buffer.shape[-1], width, sites, known, prover) for width in widths)
        if plan := next(filter(None, tried), None):
            plans[buffer] = plan
    return _Divide(procedure, plans, prover).run() if plans else procedure


def _widths(size: Value, sites: Sequence[Site], prover: Prover) -> Iterator[Polynomial]:
    """The steps of the loops, from the outermost inwards, that divide the size and are no constants."""
    if not size.is_invariant or size.op != "mul":
        return
    seen = [prover.of(size)]
    for site in sites:
        for loop in site.loops:
            step, _ = polynomials.collect(prover.of(site.index[-1]), loop.index)
            atoms = polynomials.atoms(step)
            if atoms and step not in seen and all(atom.is_invariant for atom in atoms):
                seen.append(step)
                if prover.exact_quotient(seen[0], step):
                    yield step


def _plan(
    size: Value, width: Polynomial, sites: Sequence[Site], known: Mapping[Statement, Facts], prover: Prover
) -> _Plan | None:
    rows = prover.exact_quotient(prover.of(size), width)
    assert rows is not None
    has_elements = polynomials.add(width, polynomials.number(-1))  # or else every access raises
    indices: dict[Statement, tuple[Polynomial, Polynomial] | None] = {}
    deepest = max(len(site.loops) for site in sites)
    for site in sites:
        index = site.index[-1]
        indices[site.statement] = prover.split(prover.of(index), width, [*known[site.statement], has_elements])
        if indices[site.statement]:
            continue
        # digits.py removes the division from a plain loop over all elements. In other long loops it costs too much.
        whole = next((loop for loop in site.loops if loop.count and prover.equal(loop.count, size)), None)
        is_split = whole and index is whole.index and nests.is_plain(whole) and prover.proves(width)
        if not is_split and (whole or len(site.loops) == deepest):
            return None
    return _Plan(rows, width, indices)


class _Divide(Copier):
    def __init__(self, source: Procedure, plans: dict[Buffer, _Plan], prover: Prover) -> None:
        super().__init__(source)
        self._plans, self._prover = plans, prover

    def allocate(self, buffer: Buffer) -> None:
        if not (plan := self._plans.get(buffer)):
            return super().allocate(buffer)
        emit, size = self.builder.emit, buffer.shape[-1]
        if not self._prover.proves(self._prover.of(size)):
            self.builder.check(emit("le", ZERO, size), f"a size of {buffer.name} is negative: ", size, ".")
        sizes = [self._prover.build(self.builder, each) for each in (plan.rows, plan.width)]
        sizes = [each if self._prover.proves(self._prover.of(each)) else emit("max", each, ZERO) for each in sizes]
        self.buffers[buffer] = self.builder.allocate(buffer.name, buffer.type, [*self.each(buffer.shape[:-1]), *sizes])
        return None

    def _index(self, statement: Statement, buffer: Buffer, index: Sequence[Value]) -> list[Value]:
        if not (plan := self._plans.get(buffer)):
            return list(self.each(index))
        prover, (*outer, flat) = self._prover, self.each(index)
        if parts := plan.indices[statement]:
            return [*outer, *(prover.build(self.builder, prover.mapped(each, self.__getitem__)) for each in parts)]
        width = prover.build(self.builder, plan.width)
        return [*outer, self.builder.emit("div", flat, width), self.builder.emit("mod", flat, width)]

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), self._index(load, load.attribute, load.args))

    def store(self, store: Store) -> None:
        index = self._index(store, store.buffer, store.index)
        self.builder.store(self.buffer(store.buffer), index, self[store.value], store.combine)
