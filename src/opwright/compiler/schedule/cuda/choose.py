"""Chooses a schedule for CUDA. For each launch it tries several teams, and with each every way to run each loop.

Teams come in two layouts. In *rows*, a team's threads are neighbours, which suits loops along a tensor's last axis.
In *columns*, a warp holds one thread of each of 32 neighbouring tasks, which suits items along the last axis.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.builder import Builder
from opwright.compiler.ir import DOUBLE, Block, For, Procedure, Role, Value
from opwright.compiler.schedule import tasks
from opwright.compiler.schedule.cuda import integers
from opwright.compiler.schedule.cuda.context import Context, Option
from opwright.compiler.schedule.cuda.plans import Layout, Plan
from opwright.compiler.schedule.cuda.steps import Schedule, ShortIntegers
from opwright.compiler.schedule.steps import Reorder, Tasks
from opwright.compiler.sizes import Sizes

_LONG_LOOP = 2**19  # operations, for a loop that is launched again and again
_ITEMS = ((2**4, 4), (2**8, 2**6), (2**12, 2**10), (2**14, 2**12), (2**16, 2**14), (math.inf, 2**18))
_USUAL_ITEMS = 2**14
_MAX_SHARED_ROW = 2**13


def choose(procedure: Procedure, warp: int, run: int, known: Sizes) -> Schedule:
    """`run` elements of the narrowest tensor make 16 bytes."""
    return Chooser(procedure, warp, run, known).schedule()


def has_short_rows(procedure: Procedure, known: Sizes) -> bool:
    """Whether the items add several times to elements of their own, and a few items' worth fit in shared memory."""
    counts = []
    for tensor, sites in ir.sites(procedure.body).items():
        owned = [all(site.index[axis] is item for site in sites) for axis, item in enumerate(sites[0].index)]
        owned = [is_same and value in procedure.items for is_same, value in zip(owned, sites[0].index, strict=True)]
        is_summed = (
            tensor.role is Role.OUTPUT and all(site.adds for site in sites) and sum(owned) == len(procedure.items)
        )
        if is_summed and not dependence.is_injective(*sites):
            counts.append(
                sizes.work(Block(), tuple(size for size, is_own in zip(tensor.shape, owned, strict=True) if not is_own))
            )
    return bool(counts) and all(known.falls_below(count, _MAX_SHARED_ROW + 1) for count in counts)


class Chooser(Context):
    def __init__(self, procedure: Procedure, warp: int, run: int, known: Sizes) -> None:
        super().__init__(warp, run, known)
        self.procedure = procedure
        self.nests = list(self._nests(procedure.body, is_repeated=False))
        if not tasks.can_split_on_cuda(procedure.body, [nest[0] for nest in self.nests]):
            self.nests = []

    def schedule(self) -> Schedule:
        steps = [step for nest in self.nests for step in self._launch(nest)]
        steps += (
            self._between(self.procedure.body) if self.nests else self._alone(self.procedure.body, self._row_teams())
        )
        return (*steps, *self._short_integers())

    def _short_integers(self) -> list[ShortIntegers]:
        largest = functools.partial(functools.reduce, functools.partial(Builder().emit, "max"))
        shapes = [tensor.shape for tensor in self.procedure.tensors]
        elements = largest((sizes.work(Block(), shape) for shape in shapes), ir.constant(0, DOUBLE))
        if not all(map(sizes.is_known, itertools.chain(*shapes))) or not self.sizes.falls_below(
            elements, integers.MAX_ELEMENTS
        ):
            return []
        used = itertools.chain(*shapes, *map(ir.operands, self.procedure.statements()))
        dimensions = dict.fromkeys(each for value in used for each in _dimensions(value))
        return [ShortIntegers(self.sizes.falls_below(largest(dimensions, ir.ZERO), integers.MAX_SIZE + 1))]

    # Launches.

    def _nests(self, block: Block, is_repeated: bool) -> Iterator[list[For]]:
        for statement in block.statements:
            nest = tasks.nest_of(statement) if isinstance(statement, For) else []
            work = sizes.work(Block(statements=[statement]))
            if nest and (not is_repeated or nest[0].is_parallel or self.sizes.exceeds(work, _LONG_LOOP)):
                yield nest
            else:
                for arm in ir.blocks(statement):
                    yield from self._nests(arm, is_repeated or isinstance(statement, For))

    def _row_teams(self) -> list[int]:
        return [max(2, self.warp // 4), *(self.warp * warps for warps in (1, 4, 8, 32) if self.warp > 8 or warps < 8)]

    def _between(self, block: Block) -> Iterator[Any]:
        """What stands outside the nests runs as launches of one task. All get one team, as any may share a launch."""
        launched = {nest[0] for nest in self.nests}
        for statement in (each for each in block.statements if each not in launched):
            if launched.isdisjoint(ir.walk(statement)):
                yield from self._alone(Block(statements=[statement]), self._row_teams()[-2:-1])
            else:
                for arm in ir.blocks(statement):
                    yield from self._between(arm)

    def _alone(self, block: Block, teams: Sequence[int]) -> list[Any]:
        options = [Plan(self, Layout(threads, 1, None), 1, []).whole(block) for threads in (1, *teams)]
        return self.pick([each for each in options if each]).steps

    def _launch(self, nest: list[For]) -> list[Any]:
        count = sizes.work(Block(), tuple(loop.count for loop in nest if loop.count))
        items = self.guess(count, _ITEMS) if self.sizes.is_large else _USUAL_ITEMS
        layouts = [Layout(threads, 1, nest[-1]) for threads in self._row_teams()]
        for fastest in reversed(nest):
            layouts.append(Layout(1, 1, fastest))
            layouts += [Layout(threads, self.warp, fastest) for threads in (1, 4, 8, 16) if threads <= self.warp]
        options = []
        for layout in layouts:
            if option := Plan(self, layout, items, nest).whole(nest[-1].body):
                order = tuple(loop.label for loop in sorted(nest, key=lambda loop: loop is layout.fastest))
                steps = [Reorder(order)] * (layout.fastest is not nest[-1])
                options.append(
                    Option(option.cost, [*steps, Tasks(order, order[-1], 1, tasks.shared(nest)), *option.steps])
                )
        return self.pick(options).steps


def _dimensions(value: Value) -> list[Value]:
    if value.op == "argument":
        return [value] * (value.attribute[0] == "size")
    return [each for arg in value.args for each in _dimensions(arg)] if value.is_invariant else []
