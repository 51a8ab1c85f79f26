"""Finds the rows that swept loops walk along, one element for each iteration, so that threads can hold their parts.

A loop's *position* is its index, or that counted from the end if the loop walks its rows backwards. A thread always
has the same positions, so what one sweep leaves in its registers, the next finds there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from opwright.compiler import ir, ranges
from opwright.compiler.ir import ONE, ZERO, Block, Buffer, For, If, Site, Value


@dataclasses.dataclass(eq=False)
class Row:
    """Accesses of one buffer at the position, plus an offset that is the same for all of them."""

    buffer: Buffer
    axis: int
    guards: tuple[Value, ...]  # invariant conditions around every site
    sites: list[Site]
    loops: list[For]

    @property
    def is_written(self) -> bool:
        return any(site.is_store for site in self.sites)

    @property
    def starts_unread(self) -> bool:
        """Whether each element is assigned before anything else."""
        return self.sites[0].is_store and not self.sites[0].combine

    @property
    def is_contiguous(self) -> bool:
        return self.axis + 1 == len(self.buffer.shape) and not self.buffer.is_local


def unclamped(count: Value) -> Value:
    """A reversed loop's count is max(count, 0)."""
    return count.args[0] if count.op == "max" and count.args[1] is ZERO else count


def _step(index: Value, loop: For) -> int | None:
    form = ranges.terms(index)
    return (
        None if any(each is not loop.index and loop.body.contains(each) for each in form) else form.get(loop.index, 0)
    )


def is_backwards(loop: For) -> bool:
    if loop.is_over_threads:  # the index is the thread's rank
        return False
    indices = (value for sites in ir.sites(loop.body).values() for site in sites for value in site.index)
    return next((step for value in indices if (step := _step(value, loop))), 1) < 0


class _Place(NamedTuple):
    axis: int  # along which a site moves with the position
    offset: frozenset[tuple[Value, int]]  # from the position, as a linear form
    others: tuple[Value, ...]  # the rest of its index


def _place(site: Site, loop: For, backwards: bool) -> _Place | None:
    moving = [axis for axis, value in enumerate(site.index) if loop.body.contains(value)]
    if len(moving) != 1 or _step(site.index[moving[0]], loop) != (-1 if backwards else 1):
        return None
    assert loop.count
    position = (
        ranges.combine(ranges.terms(loop.count), {ONE: 1, loop.index: 1}, 1, -1) if backwards else {loop.index: 1}
    )
    axis, offset = moving[0], ranges.combine(ranges.terms(site.index[moving[0]]), position, 1, -1)
    return _Place(axis, frozenset(offset.items()), (*site.index[:axis], *site.index[axis + 1 :]))


def _guards(site: Site, loop: For) -> tuple[Value, ...] | None:
    """The invariant conditions under which every iteration reaches it, with no check on the way. Otherwise None."""
    guards, block = list[Value](), loop.body
    for statement in (*site.around, site.statement):
        if statement not in block.statements:
            return None
        if any(isinstance(each, ir.Check) for each in ir.walk(*block.statements[: block.statements.index(statement)])):
            return None
        if isinstance(statement, If) and statement.condition.is_invariant:
            guards, block = [*guards, statement.condition], statement.then
        elif statement is not site.statement:
            return None
    return tuple(guards)


def _placed(loop: For) -> dict[Buffer, list[tuple[Site, _Place | None]]]:
    backwards = is_backwards(loop)
    own = {each.buffer for each in ir.walk(loop) if isinstance(each, ir.Allocate)}
    found = ((buffer, sites) for buffer, sites in ir.sites(loop.body).items() if buffer not in own)
    return {buffer: [(site, _place(site, loop, backwards)) for site in sites] for buffer, sites in found}


def has_halo(loop: For) -> bool:
    """Whether it reads a row at several offsets from its position, as a filter does."""
    places = ({place for _, place in placed if place} for placed in _placed(loop).values())
    return any(len(each) > len({place.others for place in each}) for each in places)


def in_loop(loop: For, shared: Collection[Buffer] = ()) -> dict[Hashable, Row]:
    """The rows of tensors that can be read before a run of its iterations, and written after it."""
    rows: dict[Hashable, Row] = {}
    for buffer, placed in _placed(loop).items():
        if buffer.is_local or buffer.doubled or buffer.ordered or buffer in shared:
            continue
        places = dict.fromkeys(place for _, place in placed)
        for place in filter(None, places):
            sites = [site for site, own in placed if own == place]
            stores = [site for site in sites if site.is_store]
            if (guards := _guards(sites[0], loop)) is None or any(not _is_under(site, guards) for site in sites):
                continue
            if not any(site.is_store for site, _ in placed) or (
                len(places) == 1 and _guards(stores[0], loop) == guards
            ):
                rows[buffer, place, guards] = Row(buffer, place.axis, guards, sites, [loop])
    return rows


def _is_under(site: Site, guards: tuple[Value, ...]) -> bool:
    inside = (each for each in site.around if isinstance(each, If) and site.statement in ir.walk(*each.then.statements))
    return {each.condition for each in inside}.issuperset(guards)


def across(block: Block, loops: Sequence[For], shared: Collection[Buffer] = ()) -> list[Row]:
    """The rows of tensors that several of these loops walk. They stand in this block, and have the same count."""
    merged: dict[Hashable, Row] = {}
    for loop in loops:
        for key, row in in_loop(loop, shared).items():
            if merged.setdefault(key, row) is not row:
                merged[key].sites += row.sites
                merged[key].loops.append(loop)

    def is_alone(row: Row) -> bool:
        first, last = (block.statements.index(row.loops[end]) for end in (0, -1))
        between = ir.sites(Block(statements=block.statements[first : last + 1]))[row.buffer]
        return len(between) == len(row.sites) or not any(site.is_store for site in between)

    return [row for row in merged.values() if len(row.loops) > 1 and is_alone(row)]


def whole(scope: Block, loops: Sequence[For], shared: Collection[Buffer] = ()) -> list[Row]:
    """The buffers that nothing in `scope` touches but these loops, and those only along one row.

    They are the arrays that it declares, and the `shared` buffers to which each item adds a row.
    """
    every, inside = ir.sites(scope), ir.walk(*scope.statements)
    declared = {each.buffer for each in inside if isinstance(each, ir.Allocate)}
    special = {buffer for each in inside if isinstance(each, ir.Grow | ir.Action) for buffer in ir.buffers(each)}
    placed, rows = {loop: _placed(loop) for loop in loops}, []
    for buffer in dict.fromkeys(buffer for each in placed.values() for buffer in each if buffer not in special):
        users = [loop for loop in loops if buffer in placed[loop]]
        sites = [site for loop in users for site, _ in placed[loop][buffer]]
        place, *others = dict.fromkeys(place for loop in users for _, place in placed[loop][buffer])
        if others or place is None or place.offset or len(sites) != len(every[buffer]):
            continue
        if buffer in declared and not place.others:
            rows.append(Row(buffer, 0, (), sites, users))
        guards, count = _guards(sites[0], users[0]), users[0].count or ONE
        is_sum = buffer in shared and not buffer.ordered and all(each.is_invariant for each in (count, *place.others))
        if is_sum and guards is not None and all(site.adds and _is_under(site, guards) for site in sites):
            rows.append(Row(buffer, place.axis, guards, sites, users))
    return rows
