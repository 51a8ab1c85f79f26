"""Applies `CacheRows`. Where each lane walks along a row of its own, every access to it would be a gather.

So the rows are copied to a local array first, and back afterwards if they are written. Vectorising turns those copies
into transposes, and the accesses to the array into contiguous ones.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import TRUE, Block, Buffer, Procedure, Role, Site, Store, Value
from opwright.compiler.schedule import vectorise
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import CacheRows


class Row(NamedTuple):
    tensor: Buffer
    prefix: tuple[Value, ...]  # the index on every axis but the last
    sites: list[Site]
    home: Block  # the copy is made here, around the statements that use the row


def find(lanes: Lanes, parallel: Collection[Value]) -> list[Row]:
    """The rows that can be cached. `parallel` has the indices of the loops that are cut into tasks."""
    found = []
    for tensor, sites in ir.sites(lanes.loop.body).items():
        if tensor.is_local or tensor.given or tensor.doubled or not tensor.type.is_float or len(tensor.shape) < 2:
            continue
        groups: dict[tuple[Value, ...], list[Site]] = {}
        for site in sites:
            groups.setdefault(site.index[:-1], []).append(site)
        for prefix, own in groups.items():
            strides = [lanes.stride(value) for value in prefix]
            if None in strides or not any(strides) or not all(map(ranges.is_within, prefix, tensor.shape)):
                continue
            blocks = [lanes.loop.body, *(value.block for value in prefix if value.block)]
            row = Row(tensor, prefix, own, max(blocks, key=lambda block: block.depth))
            if _is_worthwhile(row, lanes) and _is_private(row, sites, lanes, parallel):
                found.append(row)
    return found


def _is_worthwhile(row: Row, lanes: Lanes) -> bool:
    """Whether some loop runs along about the whole row, and does more than copy it."""
    for site in row.sites:
        for loop in (loop for loop in site.loops if loop.body.depth > row.home.depth and loop.count):
            count = loop.count.args[0] if loop.count.op == "max" else loop.count  # type: ignore[union-attr]
            is_whole = count is not None and ranges.offset(count, row.tensor.shape[-1]) is not None
            if is_whole and not loop.is_item and loop.index in ranges.terms(site.index[-1]):
                return not vectorise.transposed(loop, lanes)
    return False


def _is_private(row: Row, sites: list[Site], lanes: Lanes, parallel: Collection[Value]) -> bool:
    """Whether nothing else uses the row while it is cached."""
    if row.tensor.role is Role.INPUT:
        return not lanes.varies(*(site.index[-1] for site in row.sites))
    columns = dependence.origins(lanes.loop.body, [site.index[-1] for site in row.sites])
    if not columns.isdisjoint(parallel):
        return False
    if all(site.adds for site in sites):
        return True
    others = (site for site in sites if site not in row.sites)
    is_apart = all(dependence.are_disjoint(row.sites[0], each, lambda v: v.is_invariant) for each in others)
    return (
        is_apart and set(row.prefix).issuperset(parallel) and not any(site.combine not in ("", "add") for site in sites)
    )


def apply(procedure: Procedure, steps: Sequence[CacheRows], parallel: Collection[str]) -> Procedure:
    loops = {loop.label: loop for loop in procedure.loops()}
    indices = [loops[label].index for label in parallel]
    rows = [
        row
        for label in dict.fromkeys(step.loop for step in steps)
        for row in find(Lanes(loops[label]), indices)
        if CacheRows(label, row.tensor.name) in steps
    ]
    return _Cache(procedure, rows).run() if rows else procedure


class _Cache(Copier):
    def __init__(self, source: Procedure, rows: list[Row]) -> None:
        super().__init__(source)
        self._before: dict[ir.Statement, list[Row]] = {}
        self._after: dict[ir.Statement, list[Row]] = {}
        self._arrays: dict[ir.Statement, Buffer] = {}  # by access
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
        only_adds = all(site.adds for site in row.sites)
        array = builder.allocate(
            f"{tensor.name}_row", tensor.type, tensor.shape[-1:], Role.ARRAY if only_adds else Role.ROW
        )
        self._arrays.update({site.statement: array for site in row.sites})
        if not only_adds and not _is_assigned_first(row):
            with builder.when(tensor.needed or TRUE), builder.nest(array.shape, "k") as column:
                builder.store(array, column, builder.load(tensor, (*self.each(row.prefix), *column)))

    def _copy_out(self, row: Row) -> None:
        builder, tensor, array = self.builder, self.buffer(row.tensor), self._arrays[row.sites[0].statement]
        with builder.when(tensor.needed or TRUE), builder.nest(array.shape, "k") as column:
            combine = "add" if array.role is Role.ARRAY else ""
            builder.store(tensor, (*self.each(row.prefix), *column), builder.load(array, column), combine)

    def load(self, load: Value) -> Value:
        array = self._arrays.get(load)
        return self.builder.load(array, self.each(load.args[-1:])) if array else super().load(load)

    def store(self, store: Store) -> None:
        if store not in self._arrays:
            return super().store(store)
        self.builder.store(self._arrays[store], self.each(store.index[-1:]), self[store.value], store.combine)
        return None


def _is_assigned_first(row: Row) -> bool:
    """Whether the first access assigns the whole row, and none reads it."""
    first = row.sites[0]
    inside = tuple(each for each in first.around if ir.blocks(each)[0].depth > row.home.depth)
    alone = Site(
        first.statement, Buffer("", row.tensor.type, row.tensor.shape[-1:], Role.ROW), first.index[-1:], inside
    )
    return all(site.is_store for site in row.sites) and not first.combine and dependence.covers(alone, ())
