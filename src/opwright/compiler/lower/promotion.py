"""Sums in a variable what a loop adds to one element, and adds that once, after the loop.

for t: dw[c] += g(t)   ->   for t: sum = sum + g(t);  dw[c] += sum
"""

from __future__ import annotations

from collections.abc import Hashable

from opwright.compiler import ir, ranges, reductions
from opwright.compiler.ir import TRUE, For, Procedure, Sharing, Site, Store, Value
from opwright.compiler.simplify.scalars import Variables

_MAX_VARIABLES = 32  # for one loop; more would not stay in registers


def promote_in_arrays(procedure: Procedure) -> Procedure:
    """Only where that can be differentiated: in local arrays, and with no test of the sum."""
    return promote(procedure, is_early=True)


def promote(procedure: Procedure, is_early: bool = False) -> Procedure:
    found: dict[For, dict[Hashable, list[Site]]] = {}
    for buffer, sites in ir.sites(procedure.body).items():
        for site in sites if not buffer.ordered else ():
            if site.adds and (loop := _outermost(site, sites)) and (not is_early or _is_plain(site, loop)):
                found.setdefault(loop, {}).setdefault((loop, buffer, site.index), []).append(site)
    found = {loop: groups for loop, groups in found.items() if len(groups) <= _MAX_VARIABLES}
    return reductions.isolate(_Promote(procedure, found).run()) if found else procedure


def _is_plain(site: Site, loop: For) -> bool:
    """Whether it adds to a local array in each iteration."""
    return site.buffer.is_local and site.around[-1] is loop and loop.is_counted and not loop.is_parallel


def _outermost(site: Site, sites: list[Site]) -> For | None:
    """The outermost loop in which the element is the same, and the buffer is only added to."""
    for loop in site.loops:
        if loop.launch or any(map(loop.body.contains, site.index)):
            continue
        inside = ir.walk(loop)
        others = (each for each in inside if not isinstance(each, Store | Value | For) or getattr(each, "launch", None))
        if any(isinstance(each, For) or site.buffer in ir.buffers(each) for each in others):
            continue
        if all(other.adds for other in sites if loop in other.around):
            return loop
    return None


class _Promote(Variables):
    def __init__(self, source: Procedure, found: dict[For, dict[Hashable, list[Site]]]) -> None:
        super().__init__(source)
        self._found = found
        groups = (group for each in found.values() for group in each.items())
        self._keys: dict[ir.Statement, Hashable] = {site.statement: key for key, sites in groups for site in sites}

    def variable(self, store: Store) -> Hashable:
        return self._keys.get(store)

    def loop(self, source: For) -> For:
        groups, emit = self._found.get(source, {}), self.builder.emit
        for key, (site, *_) in groups.items():
            self.variables[key], self.names[key] = ir.constant(-0.0, site.buffer.type), f"{site.buffer.name}_sum"
        loop = super().loop(source)
        for key, (site, *others) in groups.items():
            total, buffer = self.variables.pop(key), self.buffer(site.buffer)
            # If the loop added nothing, the element may not exist, or may be another item's.
            is_safe = buffer.sharing is Sharing.COMBINED and all(map(ranges.is_within, site.index, site.buffer.shape))
            is_certain = site.around[-1] is source and (source.is_item or (is_safe and source.count is not None))
            self.builder.place, has_added = site.statement.place, TRUE
            if not ((is_safe and not buffer.needed) or is_certain):
                is_plain = all(_is_plain(each, source) for each in (site, *others))
                has_added = (
                    emit("lt", ir.ZERO, loop.count or ir.ZERO)
                    if is_plain
                    else emit("ne", total, ir.constant(0, total.type))
                )
            with self.builder.when(has_added):
                self.builder.store(buffer, self.each(site.index), total, "add")
        return loop
