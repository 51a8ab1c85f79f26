"""Applies `CacheRows`. Where each lane walks along a row of its own, every access to it would be a gather.

So the rows are copied to a local array first, and back afterwards if they are written. Vectorising turns those copies
into transposes, and the accesses to the array into contiguous ones.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import TRUE, Block, Buffer, Procedure, Role, Site, Store, Value
from opwright.compiler.lower.memory import constant_size
from opwright.compiler.schedule import vectorise
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import CacheRows
from opwright.compiler.sizes import Sizes, bound

_SHORT_AXIS = 12  # if the last axis is no longer, a row has the last two


class Row(NamedTuple):
    tensor: Buffer
    prefix: tuple[Value, ...]  # the index on the axes before those of the row
    sites: list[Site]
    home: Block  # the copy is made here, around the statements that use the row

    @property
    def shape(self) -> tuple[Value, ...]:
        return self.tensor.shape[len(self.prefix) :]

    def columns(self, index: tuple[Value, ...]) -> tuple[Value, ...]:
        return index[len(self.prefix) :]


def find(lanes: Lanes, parallel: Collection[Value], known: Sizes) -> list[Row]:
    """The rows that can be cached. `parallel` has the indices of the loops that are cut into tasks."""
    found: list[Row] = []
    for tensor, sites in ir.sites(lanes.loop.body).items():
        if tensor.is_local or tensor.given or tensor.doubled or not tensor.type.is_float or len(tensor.shape) < 2:
            continue
        for axes in (2, 1) if len(tensor.shape) > 2 and known.estimate(tensor.shape[-1]) <= _SHORT_AXIS else (1,):
            rows = [row for row in _rows(tensor, sites, axes, lanes) if _is_worthwhile(row, lanes, parallel)]
            if rows := [row for row in rows if _is_private(row, sites, lanes, parallel)]:
                found += rows
                break
    return found


def _rows(tensor: Buffer, sites: list[Site], axes: int, lanes: Lanes) -> Iterator[Row]:
    groups: dict[tuple[Value, ...], list[Site]] = {}
    for site in sites:
        groups.setdefault(site.index[:-axes], []).append(site)
    for prefix, own in groups.items():
        strides = [lanes.stride(value) for value in prefix]
        if None not in strides and any(strides) and all(map(ranges.is_within, prefix, tensor.shape)):
            blocks = [lanes.loop.body, *(value.block for value in prefix if value.block)]
            yield Row(tensor, prefix, own, max(blocks, key=lambda block: block.depth))


def _is_worthwhile(row: Row, lanes: Lanes, parallel: Collection[Value]) -> bool:
    """Whether about the whole row is used, and by more than a copy."""

    def is_used_whole(axis: int) -> bool:
        size = row.tensor.shape[axis]
        if size.number and 2 * len({site.index[axis].number for site in row.sites} - {None}) > size.number:
            return math.prod(each.number or 4 for each in row.shape) >= 3
        for site in row.sites:
            for loop in (
                each for each in site.loops if each.body.depth > row.home.depth and each.index not in parallel
            ):
                if (
                    loop.count
                    and ranges.offset(bound(loop.count), size) is not None
                    and loop.index in ranges.terms(site.index[axis])
                ):
                    return not vectorise.transposed(loop, lanes)
        return False

    return all(map(is_used_whole, range(len(row.prefix), len(row.tensor.shape))))


def _is_private(row: Row, sites: list[Site], lanes: Lanes, parallel: Collection[Value]) -> bool:
    """Whether nothing else uses the row while it is cached."""
    if row.tensor.role is Role.INPUT:
        return not lanes.varies(*(value for site in row.sites for value in row.columns(site.index)))
    parallel = [
        index
        for index in parallel
        if (index.block and index.block.encloses(lanes.loop.body)) or lanes.loop.body.contains(index)
    ]
    columns = dependence.origins(lanes.loop.body, [value for site in row.sites for value in row.columns(site.index)])
    if not columns.isdisjoint(parallel):
        return False
    if all(site.adds for site in sites):
        return True
    whole = dataclasses.replace(row.sites[0], index=row.prefix)
    others = (dataclasses.replace(site, index=site.index[: len(row.prefix)]) for site in sites if site not in row.sites)
    is_apart = all(dependence.are_disjoint(whole, each, lambda value: value.is_invariant) for each in others)
    return (
        is_apart and set(row.prefix).issuperset(parallel) and not any(site.combine not in ("", "add") for site in sites)
    )


def apply(procedure: Procedure, steps: Sequence[CacheRows], parallel: Collection[str], known: Sizes) -> Procedure:
    loops = {loop.label: loop for loop in procedure.loops()}
    indices = [loops[label].index for label in parallel]
    rows = [
        row
        for label in dict.fromkeys(step.loop for step in steps)
        for row in find(Lanes(loops[label]), indices, known)
        if CacheRows(label, row.tensor.name) in steps
    ]
    return _Cache(procedure, rows).run() if rows else procedure


class _Cache(Copier):
    def __init__(self, source: Procedure, rows: list[Row]) -> None:
        super().__init__(source)
        self._before: dict[ir.Statement, list[Row]] = {}
        self._after: dict[ir.Statement, list[Row]] = {}
        self._arrays: dict[ir.Statement, Buffer] = {}  # by access
        everywhere = ir.sites(source.body)
        for tensor in (row.tensor for row in rows if _is_whole_result(row, everywhere[row.tensor])):
            self.buffers[tensor] = dataclasses.replace(tensor, is_covered=True)
        for row in rows:
            accesses = {site.statement for site in row.sites}
            users = [each for each in row.home.statements if not accesses.isdisjoint(ir.walk(each))]
            self._before.setdefault(users[0], []).append(row)
            self._after.setdefault(users[-1], []).append(row)

    def statement(self, statement: ir.Statement) -> None:
        for row in self._before.get(statement, ()):
            self._copy_in(row, statement.place)
        super().statement(statement)
        for row in self._after.get(statement, ()):
            if any(site.is_store for site in row.sites):
                self._copy_out(row)

    def _copy_in(self, row: Row, place: str) -> None:
        builder, tensor, builder.place = self.builder, self.buffer(row.tensor), place
        is_assigned = _is_assigned_first(row)
        is_zeroed = not is_assigned and (row.tensor in self.buffers or all(site.adds for site in row.sites))
        array = builder.allocate(f"{tensor.name}_row", tensor.type, row.shape, Role.ARRAY if is_zeroed else Role.ROW)
        self._arrays.update({site.statement: array for site in row.sites})
        if not (is_zeroed or is_assigned):
            with builder.when(tensor.needed or TRUE), builder.nest(array.shape, "k") as column:
                builder.store(array, column, builder.load(tensor, (*self.each(row.prefix), *column)))

    def _copy_out(self, row: Row) -> None:
        builder, tensor, array = self.builder, self.buffer(row.tensor), self._arrays[row.sites[0].statement]
        with builder.when(tensor.needed or TRUE), builder.nest(array.shape, "k") as column:
            combine = "add" if array.role is Role.ARRAY and row.tensor not in self.buffers else ""
            builder.store(tensor, (*self.each(row.prefix), *column), builder.load(array, column), combine)

    def load(self, load: Value) -> Value:
        array = self._arrays.get(load)
        return self.builder.load(array, self.each(load.args[-len(array.shape) :])) if array else super().load(load)

    def store(self, store: Store) -> None:
        if store not in self._arrays:
            return super().store(store)
        array = self._arrays[store]
        self.builder.store(array, self.each(store.index[-len(array.shape) :]), self[store.value], store.combine)
        return None


def _is_whole_result(row: Row, everywhere: list[Site]) -> bool:
    """Whether each row of a result is cached once, and not used otherwise. It then need not be zeroed, nor read."""
    if row.tensor.role is not Role.OUTPUT or len(everywhere) > len(row.sites):
        return False
    around = tuple(each for each in everywhere[0].around if any(arm.encloses(row.home) for arm in ir.blocks(each)))
    leading = dataclasses.replace(row.tensor, shape=row.tensor.shape[: len(row.prefix)])
    return dependence.covers(Site(everywhere[0].statement, leading, row.prefix, around), ())


def _is_assigned_first(row: Row) -> bool:
    """Whether all of the row is assigned, and none of it read."""
    if not all(site.is_store and not site.combine for site in row.sites):
        return False
    array = Buffer("", row.tensor.type, row.shape, Role.ROW)
    own = [
        Site(
            site.statement,
            array,
            row.columns(site.index),
            tuple(a for a in site.around if ir.blocks(a)[0].depth > row.home.depth),
        )
        for site in row.sites
    ]
    constants = {site.index for site in own if not site.around and all(i.number is not None for i in site.index)}
    return dependence.covers(own[0], ()) or len(constants) == constant_size(array)
