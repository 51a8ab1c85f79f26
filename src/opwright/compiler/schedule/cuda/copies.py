"""Finds the shared sums whose copies need no zeros, because the items that have one copy add once to each element."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from opwright.compiler import dependence, ir
from opwright.compiler.ir import For, If, Procedure, Site
from opwright.compiler.schedule.steps import Tasks


def written_once(procedure: Procedure, launches: Sequence[Tasks]) -> set[str]:
    """That holds only where each task has one item along the shared axes, which the runtime decides."""
    sites = {buffer.name: found for buffer, found in ir.sites(procedure.body).items()}
    return {
        shared.buffer
        for launch in launches
        for shared in launch.shared
        if all(_is_in(launch, site) for site in sites[shared.buffer]) and _tile(sites[shared.buffer], shared.loops)
    }


def _is_in(launch: Tasks, site: Site) -> bool:
    """Whether it is an addition of this launch that will not move out of its innermost loop."""
    nest = site.around[: len(launch.loops)]
    if not site.adds or {getattr(each, "label", "") for each in nest} != set(launch.loops):
        return False
    innermost = next(e for e in reversed(site.loops) if e.label == launch.loops[-1] or e not in nest)
    return innermost.index in site.index or (innermost not in nest and any(map(innermost.body.contains, site.index)))


def _tile(sites: Sequence[Site], shared_loops: Sequence[str]) -> bool:
    """Whether together they reach each element once, in one iteration of the shared loops."""
    buffer = sites[0].buffer
    fixed = [axis for axis, value in enumerate(sites[0].index) if value.number is not None]
    counts = [buffer.shape[axis].number or 0 for axis in fixed]
    corners = {tuple(site.index[axis].number for axis in fixed) for site in sites}
    expected = itertools.islice(itertools.product(*map(range, counts)), len(sites) + 1)
    if not buffer.type.is_float or len(corners) != len(sites) or corners != set(expected):
        return False
    others = [axis for axis in range(len(buffer.shape)) if axis not in fixed]
    part = dataclasses.replace(buffer, shape=tuple(buffer.shape[axis] for axis in others))

    def matters(each: For | If, site: Site) -> bool:
        if isinstance(each, For):
            return each.label not in shared_loops
        return each.condition is not buffer.needed or site.statement not in each.then.statements

    def covers(site: Site) -> bool:
        around = tuple(each for each in site.around if matters(each, site))
        return dependence.covers(Site(site.statement, part, tuple(site.index[axis] for axis in others), around), [])

    return all(map(covers, sites))
