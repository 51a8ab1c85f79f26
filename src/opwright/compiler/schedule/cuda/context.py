"""What the plans for all layouts have in common: guesses at the sizes, and the ways in which each loop may run."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.ir import For, Value
from opwright.compiler.schedule.cuda import checkpoints, conflicts, linear, long_rows, rows
from opwright.compiler.sizes import Sizes

_COUNTS = ((4, 2), (16, 8), (64, 32), (512, 256), (8192, 2048), (math.inf, 32768))  # a limit, and the guess below it
MAX_STATES = 16


class Option(NamedTuple):
    cost: float
    steps: list[Any]


class Context:
    def __init__(self, warp: int, run: int, known: Sizes) -> None:
        self.warp, self.run, self.sizes = warp, run, known
        self.facts = functools.cache(_Facts)

    def pick(self, options: list[Option]) -> Option:
        """Every option is legal."""
        return min(options, key=lambda option: option.cost)

    # Sizes. Each question becomes a guard, so there are few classes.

    def guess(self, count: Value, classes: Sequence[tuple[float, int]]) -> int:
        return next(guess for limit, guess in classes if limit == math.inf or self.sizes.falls_below(count, limit))

    def estimate(self, count: Value | None) -> int:
        count = count and rows.unclamped(count)
        if count and long_rows.is_tile(count):
            return long_rows.TILE
        if count and count.number is None and self.sizes.is_large and sizes.is_known(count):
            return self.guess(count, _COUNTS)
        return self.sizes.estimate(count) if count is None or count.is_invariant else sizes.USUAL

    def capacity(self, count: Value) -> int | None:
        """A power of two that the count does not exceed, if a block can hold that many elements."""
        if long_rows.is_tile(count):
            return long_rows.TILE
        limits = (2**power for power in range(5, long_rows.MAX_ROW.bit_length()))
        if count.number is not None:
            return next((limit for limit in limits if count.number <= limit), None)
        is_short = sizes.is_known(count) and self.sizes.falls_below(count, long_rows.MAX_ROW + 1)
        return next(limit for limit in limits if self.sizes.falls_below(count, limit + 1)) if is_short else None


class _Facts:
    """The ways in which a loop may run, whatever the team."""

    def __init__(self, loop: For) -> None:
        self.size = len(ir.walk(loop))
        self.is_leaf = not any(isinstance(each, For) for each in ir.walk(loop)[1:])
        self.can_share = loop.is_counted and conflicts.has_plain_arrays(loop)
        is_parallel = self.can_share and conflicts.only_reduces(loop)
        self.care = conflicts.of_nest([loop]) if is_parallel else None
        self.groups = _linear_groups(loop) if self.can_share and not is_parallel else None
        inner = self.inner = conflicts.inner_of(loop) if is_parallel else None
        is_grid = inner and self.care and not (loop.carried or inner.carried)
        self.grid = conflicts.of_nest([loop, inner]) if inner and is_grid else None
        self.diagonals = conflicts.of_diagonals(loop, inner) if inner and not self.care else None
        self.pairs = checkpoints.find(loop.body)


def _linear_groups(loop: For) -> list[linear.Group] | None:
    """A scan runs its steps twice, so they may read nothing that they write."""
    written = dependence.outer_sites(loop).values()
    if any(not site.is_store for sites in written for site in sites) or dependence.conflicts(loop, commute=False):
        return None
    is_plain = not any(isinstance(each, ir.Action) for each in ir.walk(loop)) and not any(
        e.ordered for e in loop.carried
    )
    groups = linear.groups(loop) if is_plain else None
    return groups if groups and sum(len(group.states) for group in groups) <= MAX_STATES else None
