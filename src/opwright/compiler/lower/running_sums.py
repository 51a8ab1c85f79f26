"""Holds in doubles a buffer through which a long sum runs, as one does in `out(t) = out(t - 1) + x(t)`.

The additions on the way from a load to a store are done in double too. Sums in variables, and those that nothing reads
until they are complete, have cheaper remedies; see lower/long_sums.py.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Shadowing
from opwright.compiler.ir import DOUBLE, REAL, Buffer, For, Procedure, Role, Site, Store, Value
from opwright.compiler.lower.long_sums import BLOCK
from opwright.compiler.sizes import Sizes, is_known

_PLAIN_TERMS = 4096  # a large call, where speed counts, sums so many in the compute type


def widen(procedure: Procedure, sizes: Sizes) -> Procedure:
    buffers, links = set(), set[Value | Buffer]()
    for buffer, sites in ir.sites(procedure.body).items():
        if buffer.type is not REAL or len({site.is_store for site in sites}) < 2:
            continue
        chain = dependence.dependents(procedure.body, [buffer], _is_link)
        if _is_sum(procedure, sites, chain) and any(_is_long(loop, sizes) for loop in _cycles(sites, chain)):
            buffers.add(buffer)
            links |= chain & dependence.origins(procedure.body, [buffer], _is_link)
    return _Widen(procedure, buffers, links).run() if buffers else procedure


def _is_link(value: Value) -> bool:
    return value.type is REAL and value.op in ("load", "add", "sub", "select", "result", "carried")


def _is_sum(procedure: Procedure, sites: list[Site], chain: set[Value | Buffer]) -> bool:
    """Whether the buffer's values come back to it through additions alone."""
    buffer, body = sites[0].buffer, procedure.body
    cycle = dependence.dependents(body, [buffer], _is_real) & dependence.origins(body, [buffer], _is_real)
    return cycle <= chain and all(site.combine in ("", "add") for site in sites)


def _is_real(value: Value) -> bool:
    return value.type.is_float


def _cycles(sites: list[Site], chain: set[Value | Buffer]) -> list[For]:
    """The loops in which one iteration may read the sum that an earlier one has stored."""
    sites = sites[: dependence.MAX_SITES]
    stores = [
        site for site in sites if isinstance(site.statement, Store) and (site.adds or site.statement.value in chain)
    ]
    return [
        loop
        for store in stores
        for loop in store.loops
        if store.buffer in dependence.outer_sites(loop)
        for load in sites
        if not load.is_store and loop in load.loops
        if not dependence.separates(store, load, loop.index, dependence.uniform_in(loop))
    ]


def _is_long(loop: For, sizes: Sizes) -> bool:
    if loop.count is None:
        return True
    is_short = ranges.proves(ranges.difference(ir.constant(BLOCK), loop.count))
    return not is_short and not (is_known(loop.count) and sizes.falls_below(loop.count, _PLAIN_TERMS + 1))


class _Widen(Shadowing):
    """The shadow of a link is its value in double."""

    def __init__(self, source: Procedure, buffers: set[Buffer], links: set[Value | Buffer]) -> None:
        super().__init__(source)
        self._widened, self._links = buffers, links
        for tensor in buffers.intersection(source.with_role(Role.OUTPUT)):
            self.buffers[tensor] = dataclasses.replace(tensor, type=DOUBLE)

    def has_shadow(self, value: Value) -> bool:
        return value in self._links

    def default(self, value: Value) -> Value:
        return self.builder.convert(self[value], DOUBLE)

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self.buffers[buffer].type = DOUBLE if buffer in self._widened else buffer.type

    def load(self, load: Value) -> Value:
        if load.attribute not in self._widened:
            return super().load(load)
        self.shadows[load] = super().load(load)
        return self.builder.convert(self.shadows[load], REAL)

    def operation(self, value: Value) -> Value:
        if value not in self._links:
            return super().operation(value)
        args = (self.shadow(arg) if arg.type is REAL else self[arg] for arg in value.args)
        self.shadows[value] = self.builder.emit(value.op, *args)
        return self.builder.convert(self.shadows[value], REAL)

    def store(self, store: Store) -> None:
        if store.buffer not in self._widened:
            return super().store(store)
        self.builder.store(self.buffer(store.buffer), self.each(store.index), self.shadow(store.value), store.combine)
        return None
