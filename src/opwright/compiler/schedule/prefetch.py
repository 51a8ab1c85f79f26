"""Applies `Prefetch`: a vector loop asks the cache for the part of a large tensor that it will reach next.

That is a little further along the direction in which it walks. A second pass over an item's row leaves memory idle, so
that pass asks for the next item's row instead.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opwright.compiler import ir, ranges, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Procedure, Role, Site
from opwright.compiler.schedule.steps import Prefetch
from opwright.compiler.sizes import Sizes

_LARGE = 2**19  # elements; a smaller tensor stays in the caches
_ALONG_ROW, _ACROSS_ROWS = 512, 8  # how far ahead, in elements and in iterations


def find(procedure: Procedure, vectorised: Collection[str], known: Sizes) -> list[Prefetch]:
    found = []
    for tensor, sites in ir.sites(procedure.body).items():
        if tensor.is_local or not known.exceeds(sizes.volume(tensor.shape), _LARGE):
            continue
        passes = {site.loops[-1]: site for site in reversed(sites) if _is_vector(site, vectorised)}
        first, *later = reversed(passes.values()) if passes else (None,)
        if first is None:
            continue
        if later and tensor.role is Role.INPUT and _is_row_of_item(first) and _is_row_of_item(later[0]):
            found.append(Prefetch(later[0].loops[-1].label, tensor.name, len(tensor.shape) - 2, 1))
        else:
            found += filter(None, (_ahead(site, vectorised) for site in (first, *later)))
    return found


def _is_vector(site: Site, vectorised: Collection[str]) -> bool:
    return any(loop.label in vectorised and ranges.stride(site.index[-1], loop.index) == 1 for loop in site.loops)


def _is_row_of_item(site: Site) -> bool:
    *outer, loop = site.loops
    return bool(outer) and site.index == (*(each.index for each in outer), loop.index)


def _ahead(site: Site, vectorised: Collection[str]) -> Prefetch | None:
    """Along the innermost loop that moves the access."""
    for loop in reversed(site.loops):
        strides = [ranges.stride(value, loop.index) for value in site.index]
        if None in strides:
            return None
        if any(strides):
            axis, stride = next((axis, stride) for axis, stride in enumerate(strides) if stride)
            distance = _ALONG_ROW if loop.label in vectorised else _ACROSS_ROWS
            return Prefetch(site.loops[-1].label, site.buffer.name, axis, distance * stride)
    return None


def apply(procedure: Procedure, steps: Sequence[Prefetch]) -> Procedure:
    loops, chosen = {loop.label: loop for loop in procedure.loops()}, {}
    for step in steps:
        own = (sites for tensor, sites in ir.sites(loops[step.loop].body).items() if tensor.name == step.tensor)
        chosen.update(
            {site.statement: step for sites in own for site in [each for each in sites if not each.loops][:1]}
        )

    class Prefetching(Copier):
        def statement(self, statement: ir.Statement) -> None:
            if (step := chosen.get(statement)) and (accessed := ir.access(statement)):  # type: ignore[arg-type]
                index, self.builder.place = list(self.each(accessed[1])), statement.place
                index[step.axis] = self.builder.emit("add", index[step.axis], ir.constant(step.distance))
                self.builder.act("prefetch", [self.buffer(accessed[0])], index)
            super().statement(statement)

    return Prefetching(procedure).run() if steps else procedure
