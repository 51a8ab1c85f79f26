"""Writes out loops of a few iterations, such as those over the corners of a cell.

They then need no tape, and the small arrays that they index can become variables.
"""

from __future__ import annotations

import math
from collections.abc import Container

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure

_ALWAYS, _MAX_COUNT = 4, 9  # iterations
_MAX_STATES = 16  # elements
_MAX_STATEMENTS = 480  # of one loop, once written out
_MAX_GROWTH = 1200  # statements, in all


def unroll(procedure: Procedure) -> Procedure:
    return _Unroll(procedure).run() if any(map(_bound, procedure.loops())) else procedure


def unroll_states(procedure: Procedure) -> Procedure:
    """Writes out the loops over a small array that a scan carries, as a GPU thread has registers for all of it."""
    chosen = set()
    for array, sites in ir.sites(procedure.body).items():
        is_small = array.is_local and 0 < math.prod(size.number or 0 for size in array.shape) <= _MAX_STATES
        loops = {loop for site in sites if is_small for loop in site.loops if loop.index in site.index}
        is_scanned = any(site.is_store and any(not _is_constant(loop) for loop in site.loops) for site in sites)
        sizes = (len(ir.walk(loop)) * (loop.count.number or 0) for loop in loops if loop.count)
        if is_scanned and all(map(_is_constant, loops)) and sum(sizes) <= _MAX_STATEMENTS:
            chosen |= loops
    return _Unroll(procedure, chosen).run() if chosen else procedure


def _is_constant(loop: For) -> bool:
    return loop.is_counted and loop.count is not None and loop.count.number is not None


def _bound(loop: For) -> int | None:
    """The most iterations that it can have, if it is short. Its count may depend on the index of an outer loop."""
    if not loop.count or not loop.is_counted or loop.is_over_threads:
        return None
    if loop.count.number is not None:
        return max(loop.count.number, 1) if loop.count.number <= _MAX_COUNT else None
    form = ranges.linear(loop.count)
    is_triangular = all(value is ir.ONE or value.op == "index" for value in form)
    return _ALWAYS if is_triangular and ranges.proves(ranges.combine({ir.ONE: _ALWAYS}, form, 1, -1)) else None


def _suits_lanes(loop: For) -> bool:
    """Whether it walks along the last axis of a tensor, where SIMD lanes may serve better."""
    sites = (site for buffer, sites in ir.sites(loop.body).items() if not buffer.is_local for site in sites)
    return any(site.index and ranges.stride(site.index[-1], loop.index) == 1 for site in sites)


def _size(statement: ir.Statement) -> float:
    """Its number of statements once written out, or infinity if it holds a loop that stays."""
    inside = sum(_size(each) for block in ir.blocks(statement) for each in block.statements)
    if not isinstance(statement, For):
        return 1 + inside
    count = _bound(statement)
    return count * inside if count and (count <= _ALWAYS or not _suits_lanes(statement)) else float("inf")


class _Unroll(Copier):
    def __init__(self, source: Procedure, forced: Container[For] = ()) -> None:
        super().__init__(source)
        self._forced, self._grown = forced, 0.0

    def statement(self, statement: ir.Statement) -> None:
        count = self[statement.count].number if isinstance(statement, For) and statement.count else None
        if not isinstance(statement, For) or count is None or not statement.is_counted or statement.is_over_threads:
            return super().statement(statement)
        size, before = 0 if statement in self._forced else _size(statement), self._grown
        if count > 1 and (size > _MAX_STATEMENTS or before + size > _MAX_GROWTH):
            return super().statement(statement)
        values = self.each(each.initial for each in statement.carried)
        for index in range(count):
            self.values[statement.index], self._grown = ir.constant(index), before
            self.values.update(zip((each.value for each in statement.carried), values, strict=True))
            self.block(statement.body)
            values = self.each(each.next for each in statement.carried)
        self.values.update(zip((each.result for each in statement.carried), values, strict=True))
        self.values[statement.iterations] = ir.constant(max(count, 0))
        self._grown = before + size if count > 1 else self._grown
        return None
