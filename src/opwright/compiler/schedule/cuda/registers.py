"""Finds the arrays of a block of which each thread writes only its own part, so that it can hold that itself.

A thread reads another's part by a shuffle, if the two are in one warp.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from opwright.compiler import folding, ir
from opwright.compiler.ir import Buffer, For, Site, Value
from opwright.compiler.schedule.cuda.cost import WARP


class Parts(NamedTuple):
    arrays: set[Buffer]  # their first axis is the thread's
    shuffles: dict[For, list[Value]]  # the loads, in each loop over threads, that read another's part


def find(launch: For, loops: Collection[For], team: int) -> Parts:
    """Each of `loops` has an iteration for each thread of the team, at most."""
    parts, inside = Parts(set(), {}), ir.walk(launch)
    made = {each.buffer for each in inside if isinstance(each, ir.Allocate)}
    made -= {each.buffer for each in ir.walk(*loops) if isinstance(each, ir.Allocate)}
    made -= {buffer for each in inside if isinstance(each, ir.Grow | ir.Action) for buffer in ir.buffers(each)}
    for array, sites in ir.sites(launch.body).items():
        if array not in made or not array.shape or not all(size.is_invariant for size in array.shape):
            continue
        placed = [(site, loop) for site in sites for loop in site.loops if loop in loops]
        foreign = [(site, loop) for site, loop in placed if site.index[0] is not loop.index]
        writing = {loop for site, loop in placed if site.is_store}
        if len(placed) == len(sites) and all(
            loop not in writing and _stays_in_warp(site, loop, team) for site, loop in foreign
        ):
            parts.arrays.add(array)
            for site, loop in foreign:
                assert isinstance(site.statement, Value)
                parts.shuffles.setdefault(loop, []).append(site.statement)
    return parts


def _stays_in_warp(site: Site, loop: For, team: int) -> bool:
    width = min(team, WARP)
    sources = ((thread, folding.number_given(site.index[0], {loop.index: thread})) for thread in range(team))
    return len(site.index) == 1 and all(
        source is not None and source // width == thread // width for thread, source in sources
    )
