"""Makes `+=` on an output cheap where one item owns the element, and skips the gradients that a call does not want."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Buffer, Procedure, Role, Site, Store, Value


class Use(NamedTuple):
    """What the runtime has to know of a tensor that a procedure writes."""

    owners: tuple[bool, ...]  # for each item index, whether different values of it never reach one element
    starts_at_zero: bool  # false if every element is assigned anyway


def uses(procedure: Procedure) -> dict[Buffer, Use]:
    found, sites = {}, ir.sites(procedure.body)
    for tensor in (each for each in procedure.tensors if each.role is not Role.INPUT):
        own = [_unguarded(site) for site in sites.get(tensor, [])]
        adds = bool(own) and all(site.adds for site in own)
        owners = tuple(not adds or _owning_axis(own, item) is not None for item in procedure.items)
        is_covered = bool(own) and own[0].is_store and not own[0].adds and dependence.covers(own[0], procedure.items)
        found[tensor] = Use(owners, not is_covered or not all(site.is_store for site in own))
    return found


def _unguarded(site: Site) -> Site:
    around = (each for each in site.around if not (isinstance(each, ir.If) and each.condition is site.buffer.needed))
    return dataclasses.replace(site, around=tuple(around))


def _owning_axis(sites: Sequence[Site], item: Value) -> int | None:
    return dependence.separating_axis(sites, item, is_item=True)


class Options(NamedTuple):
    narrow: frozenset[str]  # the declared tensors whose dtype is too narrow to sum in
    prefers_rows: bool  # to zeroing a whole output first, as caches do
    all_needed: bool = False  # the procedure will run only for calls that want every gradient


def localise(procedure: Procedure, options: Options) -> Procedure:
    """Where one item owns an element, a first += becomes =, or the item sums its row in a local array."""
    return _Localise(procedure, options).run()


class _Localise(Copier):
    def __init__(self, source: Procedure, options: Options) -> None:
        super().__init__(source)
        self._assigning: set[ir.Statement] = set()
        self._rows: dict[Buffer, tuple[Buffer, dict[int, Value]]] = {}  # the array, and the item on each other axis
        self._delayed: dict[ir.Statement, ir.Statement] = {}  # each += that waits, and the loop that it waits for
        # A row reaches its output in a last loop, or with each += from the last one that sweeps it.
        self._copied_out: list[Buffer] = []
        self._written_through: set[ir.Statement] = set()
        for tensor in source.with_role(Role.OUTPUT) if options.all_needed else ():
            self.buffers[tensor] = dataclasses.replace(tensor, needed=None)
        for tensor, sites in ir.sites(source.body).items():
            axes = {_owning_axis(sites, item): item for item in source.items}
            if tensor.role is Role.OUTPUT and all(site.adds for site in sites) and None not in axes:
                self._plan(tensor, sites, {axis: item for axis, item in axes.items() if axis is not None}, options)

    def _plan(self, tensor: Buffer, sites: list[Site], owned: dict[int, Value], options: Options) -> None:
        exact = dataclasses.replace(self.buffer(tensor), wide=False)
        if len(sites) <= 16 and dependence.is_injective(*sites):
            self._assigning.update(site.statement for site in sites)
            self.buffers[tensor] = exact
            return
        first = next((site for site in sites if site.around), sites[0])
        if is_covered := self._sweeps(first, sites):
            self._assigning.add(first.statement)
            self._delayed.update({site.statement: first.around[0] for site in sites[: sites.index(first)]})
        is_whole = all(sites[0].index[i] is item and tensor.shape[i] is item.attribute for i, item in owned.items())
        if is_whole and (tensor.like in options.narrow or (options.prefers_rows and not is_covered)):
            shape = [size for axis, size in enumerate(tensor.shape) if axis not in owned]
            row = self.builder.allocate(
                f"{tensor.like}_row", tensor.type, shape, Role.ROW if is_covered else Role.ARRAY
            )
            row.needed, self.buffers[tensor] = exact.needed, exact
            self._rows[tensor] = row, {axis: self[item] for axis, item in owned.items()}
            last = next((site for site in reversed(sites) if self._sweeps(site, sites)), None)
            through = sites if last is first else sites[sites.index(last) :] if last else []
            if through and all(len(site.loops) <= 1 for site in through if site is not last):
                self._written_through.update(site.statement for site in through)
            else:
                self._copied_out.append(tensor)

    def _sweeps(self, site: Site, sites: list[Site]) -> bool:
        """Whether it reaches every element, in a loop where no other site reaches a different one."""
        beside = [other for other in sites if site.around and other.around[:1] == site.around[:1]]
        return dependence.covers(site, self.source.items) and all(other.index == site.index for other in beside)

    def run(self) -> Procedure:
        procedure = super().run()
        for tensor in self._copied_out:
            self._copy_out(self.buffers[tensor], *self._rows[tensor], ())
        return procedure

    def statement(self, statement: ir.Statement) -> None:
        if statement not in self._delayed:
            super().statement(statement)
        for store in (each for each, loop in self._delayed.items() if loop is statement):
            super().statement(store)

    def store(self, store: Store) -> None:
        buffer, index = self.buffer(store.buffer), self.each(store.index)
        value, adds = self[store.value], store.adds and store not in self._assigning
        if store.buffer not in self._rows:
            return self._store(buffer, index, value, adds)
        row, owned = self._rows[store.buffer]
        inner = tuple(each for axis, each in enumerate(index) if axis not in owned)
        if store not in self._written_through:
            return self._store(row, inner, value, adds)
        with self._where_needed(buffer):
            total = self.builder.emit("add", self.builder.load(row, inner), value) if adds else value
            self.builder.store(row, inner, total)
            return self.builder.store(buffer, index, total)

    def _store(self, buffer: Buffer, index: tuple[Value, ...], value: Value, adds: bool) -> None:
        with self._where_needed(buffer):
            self.builder.store(buffer, index, value, "add" if adds else "")

    @contextlib.contextmanager
    def _where_needed(self, buffer: Buffer) -> Iterator[None]:
        if buffer.needed is None:
            yield
            return
        with self.builder.branch() as block:
            yield
        self.builder.join(buffer.needed, block)

    def _copy_out(self, tensor: Buffer, row: Buffer, owned: dict[int, Value], inner: tuple[Value, ...]) -> None:
        if len(inner) < len(row.shape):
            with self.builder.loop(row.shape[len(inner)], "i") as loop:
                return self._copy_out(tensor, row, owned, (*inner, loop.index))
        rest = iter(inner)
        index = tuple(owned.get(axis) or next(rest) for axis in range(len(tensor.shape)))
        return self._store(tensor, index, self.builder.load(row, inner), adds=False)
