"""Makes `+=` on an output cheap where one item owns the element, and skips the gradients that a call does not want.

An output is written once where that is possible, so that it need not be zeroed first, nor held in the compute type:

    for j: dx[i, j] += a(j)        for j: row[j] = a(j)
    for j: dx[i, j] += b(j)   ->   for j: row[j] += b(j); dx[i, j] = row[j]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Buffer, Procedure, Role, Site, Store, Value


def _unguarded(site: Site) -> Site:
    around = (each for each in site.around if not (isinstance(each, ir.If) and each.condition is site.buffer.needed))
    return dataclasses.replace(site, around=tuple(around))


def _owning_axis(sites: Sequence[Site], item: Value) -> int | None:
    """An axis on which all these accesses agree, and which differs for each value of the item's index."""
    for axis, value in enumerate(sites[0].index):
        if all(site.index[axis] is value for site in sites) and ranges.stride(value, item, others_invariant=True):
            return axis
    return None


class _Plan(NamedTuple):
    """For one output that is only added to."""

    assigning: list[Site]  # these are the first to reach their elements, so they assign
    delayed: list[Site]  # these come before an assigning loop, and wait until after it
    owners: dict[int, Value]  # the item index on each axis that has one
    has_row: bool = False  # the item sums in a local array, which has the other axes
    written_through: Sequence[Site] = ()  # these also write the output. With none, a last loop copies the row


def localise(procedure: Procedure, narrow: frozenset[str], prefers_rows: bool) -> Procedure:
    """`narrow` names the tensors whose dtype is too narrow to sum in. A CPU prefers rows to zeroing a whole output."""
    plans = {}
    for tensor, sites in ir.sites(procedure.body).items():
        owners = {_owning_axis(sites, item): item for item in procedure.items if item.attribute is not ir.ONE}
        if tensor.role is Role.OUTPUT and all(site.adds for site in sites) and None not in owners:
            owned = {axis: item for axis, item in owners.items() if axis is not None}
            plans[tensor] = _plan(procedure, sites, owned, tensor.like in narrow, prefers_rows)
    local = _Localise(procedure, plans).run()
    for tensor, sites in ir.sites(local.body).items():
        reads_follow = all(site.is_store or _follows(site, sites[0]) for site in sites)
        is_assigned_first = sites[0].is_store and not sites[0].combine and reads_follow
        if tensor.role is Role.OUTPUT and tensor.sharing is not ir.Sharing.MIXED and is_assigned_first:
            tensor.is_covered = dependence.covers(
                _unguarded(sites[0]), [i for i in local.items if i.attribute is not ir.ONE]
            )
    return local


def _follows(load: Site, store: Site) -> bool:
    """Whether a later load reads what this item has assigned, given that the store covers the item's part."""
    if not store.loops or store.loops[0] in load.around:
        return load.index == store.index
    return all(a is b for a, b in zip(load.index, store.index, strict=True) if not store.loops[0].body.contains(b))


def _plan(
    procedure: Procedure, sites: list[Site], owners: dict[int, Value], is_narrow: bool, prefers_rows: bool
) -> _Plan:
    if dependence.is_injective(*sites):
        return _Plan(sites, [], owners)
    sweeps = [site for site in sites if _sweeps(site, sites, list(owners.values()))]
    first = next((site for site in sites if site.around), sites[0])
    plan = _Plan([first], sites[: sites.index(first)], owners) if first in sweeps else _Plan([], [], owners)
    shape = first.buffer.shape
    owns_rows = bool(owners) and all(
        first.index[i] is item and shape[i] is item.attribute for i, item in owners.items()
    )
    if not owns_rows or not (is_narrow or (prefers_rows and not plan.assigning)):
        return plan
    # From the last sweep on, each addition can pass its total to the output as it goes.
    last = [] if not sweeps else sites if sweeps[-1] is first else sites[sites.index(sweeps[-1]) :]
    return plan._replace(has_row=True, written_through=last if all(map(dependence.is_injective, last)) else ())


def _sweeps(site: Site, sites: list[Site], items: list[Value]) -> bool:
    """Whether it reaches every element, in a loop where no other site reaches a different one."""
    beside = [other for other in sites if site.around and other.around[:1] == site.around[:1]]
    return dependence.covers(site, items) and all(other.index == site.index for other in beside)


class _Localise(Copier):
    def __init__(self, source: Procedure, plans: dict[Buffer, _Plan]) -> None:
        super().__init__(source)
        self._plans = plans
        self._assigning = {site.statement for plan in plans.values() for site in plan.assigning}
        self._written_through = {site.statement for plan in plans.values() for site in plan.written_through}
        self._delayed = {
            site.statement: plan.assigning[0].around[0] for plan in plans.values() for site in plan.delayed
        }
        self._rows: dict[Buffer, Buffer] = {}
        sites = ir.sites(source.body)
        for tensor in source.with_role(Role.OUTPUT):
            plan = plans.get(tensor)
            is_written_once = plan is not None and (plan.has_row or len(plan.assigning) == len(sites[tensor]))
            self.buffers[tensor] = dataclasses.replace(tensor, wide=tensor.wide and not is_written_once)
            if plan and plan.has_row:
                shape = [size for axis, size in enumerate(tensor.shape) if axis not in plan.owners]
                role = Role.ROW if plan.assigning else Role.ARRAY
                self._rows[tensor] = self.builder.allocate(f"{tensor.like}_row", tensor.type, shape, role)

    def run(self) -> Procedure:
        procedure = super().run()
        for tensor, row in self._rows.items():
            if not self._plans[tensor].written_through:
                self._copy_out(tensor, row)
        return procedure

    def statement(self, statement: ir.Statement) -> None:
        if statement not in self._delayed:
            super().statement(statement)
        for store in (each for each, loop in self._delayed.items() if loop is statement):
            super().statement(store)

    def store(self, store: Store) -> None:
        builder, tensor, index, value = (
            self.builder,
            self.buffer(store.buffer),
            self.each(store.index),
            self[store.value],
        )
        combine = "" if store in self._assigning else store.combine
        with builder.when(tensor.needed or ir.TRUE):
            if not (row := self._rows.get(store.buffer)):
                builder.store(tensor, index, value, combine)
                return
            inner = [each for axis, each in enumerate(index) if axis not in self._plans[store.buffer].owners]
            if store not in self._written_through:
                builder.store(row, inner, value, combine)
                return
            total = builder.emit("add", builder.load(row, inner), value) if combine else value
            builder.store(row, inner, total)
            builder.store(tensor, index, total)

    def _copy_out(self, tensor: Buffer, row: Buffer) -> None:
        owners = self._plans[tensor].owners
        with self.builder.when(tensor.needed or ir.TRUE), self.builder.nest(row.shape) as inner:
            rest = iter(inner)
            index = [self[owners[axis]] if axis in owners else next(rest) for axis in range(len(tensor.shape))]
            self.builder.store(self.buffer(tensor), index, self.builder.load(row, inner))
