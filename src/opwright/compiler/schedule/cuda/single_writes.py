"""Lets one loop write a whole row of a gradient, which then needs no zeros first and no copy in the compute type."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, If, Procedure, Role, Site, Statement, Store, Value
from opwright.compiler.terms import Term


class _Row(NamedTuple):
    loop: For
    sweep: Site
    points: list[Site]
    last: Statement  # of these, in their block


def merge_points(procedure: Procedure) -> Procedure:
    """dx[k] += p; for j: dx[j] += f(j)   ->   for j: dx[j] += f(j) + (j == k ? p : 0)"""
    rows = [row for sites in ir.sites(procedure.body).values() if (row := _row(procedure, sites))]
    return _Merge(procedure, rows).run() if rows else procedure


def _covers(procedure: Procedure, site: Site) -> bool:
    """Whether it would reach every element once, but for the branches around its loops."""
    loops = site.around[len(site.around) - len(site.loops) :]
    items = [each for each in procedure.items if each.attribute is not ir.ONE]
    return loops == tuple(site.loops) and dependence.covers(dataclasses.replace(site, around=loops), items)


def _row(procedure: Procedure, sites: list[Site]) -> _Row | None:
    sweeps, points = [site for site in sites if site.loops], [site for site in sites if not site.loops]
    if sites[0].buffer.role is not Role.OUTPUT or len(sweeps) != 1 or not points or not all(s.adds for s in sites):
        return None
    sweep, loop = sweeps[0], sweeps[0].loops[0]
    if sweep.buffer.ordered or not _covers(procedure, sweep) or not loop.body.parent:
        return None
    for point in points:
        owners = [a is b for a, b in zip(point.index, sweep.index, strict=True) if not loop.body.contains(b)]
        if point.statement not in loop.body.parent.statements or not all(owners):
            return None
    if sites[-1] is sweep:
        return _Row(loop, sweep, points, loop)
    # The loop has to wait for the last point.
    touched = {buffer for each in ir.walk(loop) for buffer in ir.buffers(each) if buffer.role is not Role.INPUT}
    return _Row(loop, sweep, points, sites[-1].statement) if touched == {sweep.buffer} and not loop.carried else None


class _Merge(Copier):
    def __init__(self, source: Procedure, rows: list[_Row]) -> None:
        super().__init__(source)
        self._rows = {row.sweep.buffer: row for row in rows}
        self._loops = {row.last: row.loop for row in rows}

    def statement(self, statement: Statement) -> None:
        if statement in self._loops:
            super().statement(self._loops[statement])
        elif statement not in self._loops.values():
            super().statement(statement)

    def store(self, store: Store) -> None:
        if not (row := self._rows.get(store.buffer)):
            super().store(store)
        elif store is row.sweep.statement:
            total = Term(self.builder, self[store.value])
            for point in row.points:
                assert isinstance(point.statement, Store)
                is_here = Term(self.builder, ir.TRUE)
                for a, b in zip(point.index, store.index, strict=True):
                    is_here &= a is b or Term(self.builder, self[a]).equals(self[b])
                total += is_here.select(self[point.statement.value], -0.0)
            self.builder.store(store.buffer, self.each(store.index), total.value, "add")


def fill_skipped(procedure: Procedure) -> Procedure:
    """if c: for j: dx[j] = f(j)   ->   if c: for j: dx[j] = f(j); else: for j: dx[j] = 0"""
    guarded = []
    for tensor, (site, *others) in ir.sites(procedure.body).items():
        is_assigned = tensor.role is Role.OUTPUT and site.is_store and not (site.combine or others or tensor.is_covered)
        inner = site.around[:-1] if _is_wanted(site) else site.around
        site = dataclasses.replace(site, around=inner)
        is_row = site.loops and all(each in procedure.items or site.loops[0].body.contains(each) for each in site.index)
        if is_assigned and is_row and _covers(procedure, site):
            guarded.append(site)
    return _Fill(procedure, guarded).run() if guarded else procedure


def _is_wanted(site: Site) -> bool:
    return any(isinstance(each, If) and each.condition is site.buffer.needed for each in site.around[-1:])


class _Fill(Copier):
    def __init__(self, source: Procedure, sites: list[Site]) -> None:
        super().__init__(source)
        self._sites = sites
        self.buffers = {site.buffer: dataclasses.replace(site.buffer, is_covered=True) for site in sites}

    def arm(self, source: If, block: Block) -> list[Value]:
        values = super().arm(source, block)
        for site in self._sites:
            if source in site.around and not block.encloses(site.loops[0].body):
                self._zero(self.buffer(site.buffer), site.index)
        return values

    def _zero(self, tensor: Buffer, index: tuple[Value, ...]) -> None:
        counts = [size for value, size in zip(index, tensor.shape, strict=True) if value not in self.source.items]
        with self.builder.when(tensor.needed or ir.TRUE), self.builder.nest(counts) as inner:
            rest = iter(inner)
            element = [self[value] if value in self.source.items else next(rest) for value in index]
            self.builder.store(tensor, element, ir.constant(0, tensor.type))
