"""Carries in variables what a loop reads back from its last few steps, so that it may run as a parallel scan.

for t: out[t] = a[t] * (t ? out[t - 1] : 0) + b[t]   ->   for t, h: out[t] = h = a[t] * (t ? h : 0) + b[t]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, For, If, Procedure, Site, Statement, Store, Value

_MAX_LAG = 4


class _Recurrence(NamedTuple):
    store: Store
    lags: dict[Statement, int]  # for each load, how many iterations earlier its element was stored
    start: Value | None  # what the first iteration reads, if it reads anything


def carry(procedure: Procedure) -> Procedure:
    found = {
        loop: recurrences
        for loop in procedure.loops()
        if loop.is_counted and not loop.is_parallel
        if (recurrences := [*filter(None, (_match(loop, sites) for sites in dependence.outer_sites(loop).values()))])
    }
    return _Carry(procedure, found).run() if found else procedure


def _match(loop: For, sites: list[Site]) -> _Recurrence | None:
    (stored, *others), buffer = [site for site in sites if site.is_store], sites[0].buffer
    moving = [axis for axis, value in enumerate(stored.index) if loop.body.contains(value)]
    if others or stored.around or stored.combine or len(moving) != 1 or len(sites) == 1:
        return None
    axis, step = moving[0], ranges.stride(stored.index[moving[0]], loop.index)
    if step not in (1, -1) or buffer.doubled or buffer.ordered or not buffer.type.is_float:
        return None
    lags, start = dict[Statement, int](), None
    for site in (each for each in sites if each is not stored):
        lag = (ranges.offset(stored.index[axis], site.index[axis]) or 0) * step
        if not 0 < lag <= _MAX_LAG or any(a is not b for a, b in _other_axes(site.index, stored.index, axis)):
            return None
        waits = ranges.proves({loop.index: 1, ONE: -lag}, list(_facts(site)))
        if not waits and not (lag == 1 and (start := _stored_before(loop, site, axis))):
            return None
        lags[site.statement] = lag
    assert isinstance(stored.statement, Store)
    return _Recurrence(stored.statement, lags, start)


def _other_axes(a: tuple[Value, ...], b: tuple[Value, ...], axis: int) -> Iterator[tuple[Value, Value]]:
    return (pair for i, pair in enumerate(zip(a, b, strict=True)) if i != axis)


def _facts(site: Site) -> Iterator[ranges.Linear]:
    for branch in (each for each in site.around if isinstance(each, If)):
        test, holds = branch.condition, site.statement in ir.walk(*branch.then.statements)
        if holds and test.op == "convert" and test.args[0].op == "index":
            yield ranges.difference(test.args[0], ONE)
        yield from ranges.implied(test, holds)


def _stored_before(loop: For, load: Site, axis: int) -> Value | None:
    """The value that the last use of the buffer before the loop gives to the element that the loop reads first."""
    assert loop.body.parent
    earlier = loop.body.parent.statements[: loop.body.parent.statements.index(loop)]
    last = next((each for each in reversed(ir.walk(*earlier)) if load.buffer in ir.buffers(each)), None)
    if not isinstance(last, Store) or last.combine or last not in earlier:
        return None
    first = {value: factor for value, factor in ranges.terms(load.index[axis]).items() if value is not loop.index}
    is_same = all(a is b for a, b in _other_axes(load.index, last.index, axis))
    return last.value if is_same and first == ranges.terms(last.index[axis]) else None


class _Carry(Copier):
    def __init__(self, source: Procedure, found: dict[For, list[_Recurrence]]) -> None:
        super().__init__(source)
        self._found = found
        self._carried: dict[Statement, Value] = {}

    def load(self, load: Value) -> Value:
        return self._carried.get(load) or super().load(load)

    def body(self, source: For, loop: For) -> None:
        histories = []
        for store, lags, start in self._found.get(source, ()):
            initial = self[start] if start else ir.constant(0, store.value.type)
            history = [self.builder.carry(loop, initial, "earlier") for _ in range(max(lags.values()))]
            self._carried.update({load: history[lag - 1].value for load, lag in lags.items()})
            histories.append((store, history))
        self.block(source.body)
        for store, history in histories:
            for each, newer in zip(history, (self[store.value], *(e.value for e in history)), strict=False):
                each.next = newer
