"""Applies `MergeShifted`. The gradient of a stencil adds to neighbouring elements, so its vectors overlap in memory.

Each would wait for the one before to be stored. So the terms are shifted across lanes, and are added as one vector:

    dx[j] += a(j); dx[j + 1] += b(j)   ->   dx[j] += a(j) + b(j - 1)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.ir import ONE, ZERO, Buffer, Carried, For, Procedure, Site, Store, Value
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import MergeShifted
from opwright.compiler.simplify.scalars import Variables
from opwright.compiler.terms import Term

_MAX_SHIFT = 7  # lanes
_NOTHING = ir.constant(-0.0, ir.REAL)


class _Row(NamedTuple):
    """Additions whose indices differ only by a constant on the last axis."""

    buffer: Buffer
    prefix: tuple[Value, ...]
    first: ranges.Linear  # the last index of the one that leads
    direction: int
    shifts: dict[ir.Statement, int]


def _rows(loop: For, last_index: Callable[[Site], Value | None]) -> Iterator[_Row]:
    groups: dict[tuple[Buffer, tuple[Value, ...], Hashable], dict[ir.Statement, ranges.Linear]] = {}
    for buffer, sites in dependence.outer_sites(loop).items():
        for site in sites if buffer.type is ir.REAL and buffer.shape and not (buffer.ordered or buffer.doubled) else ():
            if site.adds and not site.loops and (last := last_index(site)):
                form = {ONE: 0, **ranges.terms(last)}
                groups.setdefault((buffer, site.index[:-1], frozenset({**form, ONE: 0}.items())), {})[
                    site.statement
                ] = form
    for (buffer, prefix, _), forms in groups.items():
        form = next(iter(forms.values()))
        if loop.index in form and [value for value in (*prefix, *form) if loop.body.contains(value)] == [loop.index]:
            direction = 1 if form[loop.index] > 0 else -1
            lead = direction * min(direction * each[ONE] for each in forms.values())
            shifts = {store: abs(each[ONE] - lead) for store, each in forms.items()}
            if 0 < max(shifts.values()) <= _MAX_SHIFT:
                yield _Row(buffer, prefix, {**form, ONE: lead}, direction, shifts)


def find(lanes: Lanes) -> list[MergeShifted]:
    loop = lanes.loop
    rows = list(_rows(loop, lambda site: site.index[-1] if lanes.step(site.buffer, site.index) in (1, -1) else None))
    movable = dependence.movable(loop) if rows else set()
    fixed = {row.buffer for row in rows if not movable.issuperset(row.shifts)}
    return [
        MergeShifted(loop.label, each.name) for each in dict.fromkeys(row.buffer for row in rows) if each not in fixed
    ]


def apply(procedure: Procedure, steps: Sequence[MergeShifted]) -> Procedure:
    """For a vectorised procedure."""

    def first_lane(site: Site) -> Value | None:
        *prefix, last = site.index
        is_contiguous = last.op == "ramp" and last.args[1].number in (1, -1) and not any(each.lanes for each in prefix)
        return last.args[0] if is_contiguous and last.lanes > _MAX_SHIFT else None

    labels = {step.loop for step in steps}
    found = {
        loop: [row for row in _rows(loop, first_lane) if MergeShifted(loop.label, row.buffer.name) in steps]
        for loop in procedure.loops()
        if loop.label in labels
    }
    return _Merge(procedure, found).run() if any(found.values()) else procedure


class _Merge(Variables):
    """A variable holds the terms of each shift, and is carried to the next iteration for the lanes that it spills."""

    def __init__(self, source: Procedure, rows: dict[For, list[_Row]]) -> None:
        super().__init__(source)
        self._rows = rows
        every = [row for each in rows.values() for row in each]
        self._keys = {store: (id(row), shift) for row in every for store, shift in row.shifts.items()}
        self._previous: dict[Hashable, Carried] = {}

    def variable(self, store: Store) -> Hashable:
        return self._keys.get(store)

    def store(self, store: Store) -> None:
        if store not in self._keys:
            return super().store(store)
        term = Term(self.builder, self.optional(store.mask) or ir.TRUE).select(self[store.value], _NOTHING)
        self.variables[self._keys[store]] = (term + self.variables[self._keys[store]]).value
        return None

    def body(self, source: For, loop: For) -> None:
        rows = self._rows.get(source, ())
        self.variables.update({self._keys[store]: _NOTHING for row in rows for store in row.shifts})
        self.block(source.body)
        for row in rows:
            total, width = Term(self.builder, _NOTHING), _width(row)
            for shift in sorted(set(row.shifts.values())):
                terms = self.builder.emit("splat", self.variables.pop((id(row), shift)), lanes=width)
                if shift:
                    previous = self._previous[id(row), shift] = self.builder.carry(loop, _NOTHING, "previous", width)
                    previous.next, terms = terms, self.builder.emit("slide", previous.value, terms, attribute=shift)
                total += terms
            self._add(row, source, loop.index, total)

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for row in self._rows.get(source, ()):
            with self.builder.when(self.builder.emit("lt", ZERO, loop.count or ZERO)):
                total = Term(self.builder, _NOTHING)
                for shift in sorted(set(row.shifts.values()) - {0}):
                    total += self.builder.emit(
                        "slide", self._previous[id(row), shift].result, _NOTHING, attribute=shift
                    )
                self._add(row, source, loop.count or ZERO, total)
        return loop

    def _add(self, row: _Row, source: For, iteration: Value, total: Term) -> None:
        first = Term(self.builder, ZERO)
        for value, factor in row.first.items():
            first += first.like(iteration if value is source.index else self[value]) * factor
        last = self.builder.emit("ramp", first.value, ir.constant(row.direction), lanes=_width(row))
        # If nothing was added, the element may not exist, or may be another item's.
        mask = self.builder.emit("ne", total.value, total.like(0).value)
        self.builder.store(self.buffer(row.buffer), (*self.each(row.prefix), last), total.value, "add", mask)


def _width(row: _Row) -> int:
    return max(value.lanes for store in row.shifts for value in ir.operands(store))
