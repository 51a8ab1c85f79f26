"""Chooses a schedule for CUDA. For each launch it tries several teams, and with each every way to run each loop.

Teams come in two layouts. In *rows*, a team's threads are neighbours, which suits loops along a tensor's last axis.
In *columns*, a warp holds one thread of each of 32 neighbouring tasks, which suits items along the last axis.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.builder import Builder
from opwright.compiler.ir import DOUBLE, Block, Buffer, For, Procedure, Role, Statement, Value
from opwright.compiler.schedule import tasks
from opwright.compiler.schedule.cuda import checkpoints, conflicts, cost, integers, linear, long_rows, rows, sweeps
from opwright.compiler.schedule.cuda.steps import Checkpoint, Schedule, ShortIntegers, Skew, Sweep, Team
from opwright.compiler.schedule.steps import Reorder, Tasks
from opwright.compiler.sizes import Sizes

_LONG_LOOP = 2**19  # operations, for a loop that is launched again and again
_COUNTS = ((4, 2), (16, 8), (64, 32), (512, 256), (8192, 2048), (math.inf, 32768))  # a limit, and the guess below it
_ITEMS = ((2**4, 4), (2**8, 2**6), (2**12, 2**10), (2**14, 2**12), (2**16, 2**14), (math.inf, 2**18))
_USUAL_ITEMS = 2**14
_MAX_SHARED_ROW = 2**13
_MAX_STATES, _MAX_SCAN_THREADS = 16, 32
_TAPE_REGISTERS = 64
_HALO_RUN = 16
_CACHED_ELEMENTS = 2**14  # of a scan's inputs, in one block
_MAX_RUN_CODE = 600  # statements, times the run


class Option(NamedTuple):
    cost: float
    steps: list[Any]


class Layout(NamedTuple):
    threads: int
    lanes: int
    fastest: For | None  # the item loop along which neighbouring tasks run

    @property
    def is_rows(self) -> bool:
        return self.threads > 1 and self.lanes == 1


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


class Chooser:
    def __init__(self, procedure: Procedure, warp: int, run: int, known: Sizes) -> None:
        self.procedure, self.warp, self.run, self.sizes = procedure, warp, run, known
        self.nests = list(self._nests(procedure.body, is_repeated=False))
        if not tasks.can_split_on_cuda(procedure.body, [nest[0] for nest in self.nests]):
            self.nests = []
        self.facts = functools.cache(_Facts)

    def pick(self, options: list[Option]) -> Option:
        """Every option is legal."""
        return min(options, key=lambda option: option.cost)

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
        options = [_Plan(self, Layout(threads, 1, None), 1, []).whole(block) for threads in (1, *teams)]
        return self.pick([each for each in options if each]).steps

    def _launch(self, nest: list[For]) -> list[Any]:
        count = sizes.work(Block(), tuple(loop.count for loop in nest if loop.count))
        items = self._guess(count, _ITEMS) if self.sizes.is_large else _USUAL_ITEMS
        layouts = [Layout(threads, 1, nest[-1]) for threads in self._row_teams()]
        for fastest in reversed(nest):
            layouts.append(Layout(1, 1, fastest))
            layouts += [Layout(threads, self.warp, fastest) for threads in (1, 4, 8, 16) if threads <= self.warp]
        options = []
        for layout in layouts:
            if option := _Plan(self, layout, items, nest).whole(nest[-1].body):
                order = tuple(loop.label for loop in sorted(nest, key=lambda loop: loop is layout.fastest))
                steps = [Reorder(order)] * (layout.fastest is not nest[-1])
                options.append(
                    Option(option.cost, [*steps, Tasks(order, order[-1], 1, tasks.shared(nest)), *option.steps])
                )
        return self.pick(options).steps

    # Sizes. Each question becomes a guard, so there are few classes.

    def _guess(self, count: Value, classes: Sequence[tuple[float, int]]) -> int:
        return next(guess for limit, guess in classes if limit == math.inf or self.sizes.falls_below(count, limit))

    def estimate(self, count: Value | None) -> int:
        count = count and rows.unclamped(count)
        if count and long_rows.is_tile(count):
            return long_rows.TILE
        if count and count.number is None and self.sizes.is_large and sizes.is_known(count):
            return self._guess(count, _COUNTS)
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


def _dimensions(value: Value) -> list[Value]:
    if value.op == "argument":
        return [value] * (value.attribute[0] == "size")
    return [each for arg in value.args for each in _dimensions(arg)] if value.is_invariant else []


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
    return groups if groups and sum(len(group.states) for group in groups) <= _MAX_STATES else None


class _Plan:
    """The cheapest way to run one launch's items with one layout."""

    def __init__(self, chooser: Chooser, layout: Layout, items: float, nest: Sequence[For]) -> None:
        self.chooser, self.layout, self.nest = chooser, layout, nest
        fastest = layout.fastest
        padding = max(1, layout.lanes / chooser.estimate(fastest.count)) if fastest else 1
        by_item = dependence.dependents(nest[0].body, [loop.index for loop in nest]) if nest else set()
        self.model = cost.Model(items * padding * layout.threads, layout.threads * layout.lanes, by_item)
        self.lane_values = dependence.dependents(nest[0].body, [fastest.index]) if fastest else set()
        self.shared = {
            buffer for each in ir.walk(*nest[:1]) for buffer in ir.buffers(each) if buffer.name in self._shared_names()
        }
        self.held_sums: set[Buffer] = set()  # those of them that threads sum in registers
        self.own_arrays = {each.buffer for each in ir.walk(*nest[:1]) if isinstance(each, ir.Allocate)}

    @functools.cached_property
    def on_chip(self) -> set[Buffer]:
        """The launch's arrays, if all of them fit a block's shared memory."""
        threads, lanes, _ = self.layout
        room = cost.SHARED_ELEMENTS // (lanes if threads * lanes > cost.WARP else cost.BLOCK // threads)
        if threads == 1 or not self.own_arrays or not all(sizes.is_known(n) for a in self.own_arrays for n in a.shape):
            return set()
        counts = [sizes.work(Block(), array.shape) for array in sorted(self.own_arrays, key=lambda each: each.name)]
        total = functools.reduce(functools.partial(Builder().emit, "add"), counts)
        return self.own_arrays if self.chooser.sizes.falls_below(total, room + 1) else set()

    @functools.cache  # noqa: B019 (a plan is short-lived)
    def _shared_names(self) -> dict[str, tuple[str, ...]]:
        return {each.buffer: each.loops for each in tasks.shared(self.nest)} if self.nest else {}

    def is_steady(self, value: Value | None) -> bool:
        """Whether tasks that run side by side agree on it, even those that have no item."""
        indices = [loop.index for loop in self.nest]
        return value not in self.lane_values and conflicts.is_steady(value, lambda each: each in indices)

    def whole(self, body: Block) -> Option | None:
        """None if the layout has no use here, or cannot run this."""
        threads, lanes, fastest = self.layout
        if lanes > 1 and not self._runs_in_lockstep(body):
            return None
        option = self.block(body, can_share=threads > 1)
        sites = ir.sites(self.nest[0].body) if self.nest else {}
        common = [b for b in self.shared if fastest and fastest.label in self._shared_names()[b.name]]
        summed = [b for b in common if lanes > 1 and conflicts.lane_sums(sites[b], self.is_steady, self.nest)]
        has_sum = bool(self.nest and self.nest[0].carried)
        swept = {step.loop: step.threads for step in option.steps if isinstance(step, Sweep) and step.threads > 1}
        if (threads > 1 and not swept) or (lanes > 1 and threads == 1 and not (summed or has_sum)):
            return None
        total = option.cost + self.model.reduction * threads / 32
        for buffer in self.shared - self.held_sums:
            each = self.model.reduction if buffer in summed else self.model.scatter
            total += each * sum(
                math.prod(self._times(loop, swept) for loop in site.loops if loop not in self.nest)
                for site in sites[buffer]
            )
        total += self.model.scatter * has_sum * (lanes == 1)
        name = self.nest[0].label if self.nest else next(iter(swept), "")
        return Option(total, [Team(name, threads, lanes)] * (threads * lanes > 1) + option.steps)

    def _times(self, loop: For, swept: dict[str, int]) -> float:
        return self.chooser.estimate(loop.count) / swept.get(loop.label, 1)

    def _runs_in_lockstep(self, body: Block) -> bool:
        """Whether every barrier that a team may need can be one for the whole block."""
        inside = ir.walk(*body.statements)
        shapes = (size for each in inside if isinstance(each, ir.Allocate) for size in each.buffer.shape)
        loops = (each for each in inside if isinstance(each, For))
        writing = (
            loop for loop in loops if any(b.role is not Role.INPUT for e in ir.walk(loop) for b in ir.buffers(e))
        )
        is_alike = not any(isinstance(each, ir.Grow) for each in inside) and conflicts.runs_alike(
            writing, self.is_steady
        )
        return all(size.is_invariant for size in shapes) and (is_alike or self.layout.threads == 1)

    # Statements that every thread of the team runs.

    def block(self, block: Block, can_share: bool) -> Option:
        pairs = checkpoints.find(block) if any(isinstance(each, ir.Allocate) for each in block.statements) else []
        options = {each: self.statement(each, can_share) for each in block.statements}
        for pair in pairs:
            both = [options[loop] for loop in pair[:2]]
            apart = Option(sum(each.cost for each in both), [step for each in both for step in each.steps])
            options[pair.forward] = Option(0, [])
            options[pair.reverse] = self.chooser.pick([apart, *self._checkpointed(pair, can_share)])
        total = Option(
            sum(each.cost for each in options.values()), [step for each in options.values() for step in each.steps]
        )
        return self._with_rows(block, total) if self.layout.is_rows and can_share else total

    def statement(self, statement: Statement, can_share: bool) -> Option:
        if isinstance(statement, For):
            can_share &= self.layout.lanes == 1 or conflicts.runs_alike([statement], self.is_steady)
            body = self.block(statement.body, can_share)
            serial = self.chooser.estimate(statement.count) * (body.cost + cost.iteration(self.model, statement))
            swept = self._shared_out(statement) if can_share else self._by_runs(statement)
            return self.chooser.pick([Option(serial, body.steps), *swept])
        arms = [self.block(arm, can_share) for arm in ir.blocks(statement)]
        own = self._flat([statement] if not arms else [], None)
        if isinstance(statement, ir.Store) and self.layout.threads > 1:
            own += self.model.barrier
        return Option(own + sum(each.cost for each in arms), [step for each in arms for step in each.steps])

    def _flat(
        self, statements: Sequence[Statement], swept: For | None, run: int = 1, skip: Container[Buffer] = ()
    ) -> float:
        """Of statements that one thread runs as they stand."""
        along = swept if self.layout.is_rows else self.layout.fastest
        across, varying = along.index if along else None, self.lane_values | self.own_arrays
        if self.layout.is_rows:
            varying = dependence.dependents(swept.body, [swept.index]) - self.own_arrays if swept else set()

        def visit(statement: Statement) -> float:
            inside = sum(visit(each) for block in ir.blocks(statement) for each in block.statements)
            if isinstance(statement, For):
                return self.chooser.estimate(statement.count) * (inside + cost.iteration(self.model, statement))
            if self.on_chip.intersection(ir.buffers(statement)):
                return 2 * self.model.instruction
            is_free = any(buffer in skip for buffer in ir.buffers(statement))
            return inside + (0 if is_free else self.model.statement(statement, across, varying, run))

        return sum(map(visit, statements))

    # Sweeps.

    def _swept(self, loop: For, step: Sweep, repeats: float = 1, skip: Container[Buffer] = ()) -> float:
        model, facts = self.model, self.chooser.facts(loop)
        strips = -(-self.chooser.estimate(loop.count) // (step.threads * step.run))
        each = (
            self._flat(loop.body.statements, loop, step.run, skip)
            + cost.iteration(model, loop)
            + self._care(loop, step)
        )
        strip = step.run * each
        if facts.groups and step.threads > 1:
            strip += step.run * facts.size * model.instruction * repeats + 2 * model.barrier
            strip += step.threads * sweeps.map_size(facts.groups) * 2 * model.instruction
        return strips * strip + (model.barrier + model.reduction * len(loop.carried)) * (step.threads > 1)

    def _care(self, loop: For, step: Sweep) -> float:
        names = [each.buffer.name for each in ir.walk(loop) if isinstance(each, ir.Store) and each.combine]
        return sum(
            self.model.barrier * (name in step.in_step) + self.model.scatter * (name in step.scattered)
            for name in names
        )

    def _run_for(self, loop: For, care: conflicts.Care) -> int:
        """Several neighbouring iterations suit a thread only if it can move all of its elements as runs."""
        facts, found = self.chooser.facts(loop), rows.in_loop(loop, self.shared).values()
        if any(care) or not facts.is_leaf or facts.size * self.chooser.run > _MAX_RUN_CODE:
            return 1
        staged = {site.statement for row in found if row.is_contiguous or not self.layout.is_rows for site in row.sites}
        moving = dependence.dependents(loop.body, [loop.index])
        others = (
            s
            for b, sites in ir.sites(loop.body).items()
            if b not in self.shared
            for s in sites
            if s.statement not in staged
        )
        is_clean = not self.layout.is_rows or all(moving.isdisjoint(site.index) for site in others)
        # In columns, each run is another warp's, which reads the neighbours at its ends again.
        is_longer = self.layout.lanes > 1 and rows.has_halo(loop) and facts.size * _HALO_RUN <= 3 * _MAX_RUN_CODE
        return 1 if not (staged and is_clean) else _HALO_RUN if is_longer else self.chooser.run

    def _scan_run(self, states: int) -> int:
        return 8 if states <= 4 else 4

    def _can_scan(self, loop: For) -> bool:
        groups, (threads, lanes, _) = self.chooser.facts(loop).groups, self.layout
        most = 256 if groups and sweeps.map_size(groups) > 8 else 512  # threads in a block, for the sake of registers
        return bool(groups) and threads <= _MAX_SCAN_THREADS and threads * lanes <= most

    def _by_runs(self, loop: For) -> Iterator[Option]:
        """One thread, which loads for several iterations at once."""
        if loop.is_counted and self.layout.threads == 1 and (run := self._run_for(loop, conflicts.Care())) > 1:
            step = Sweep(loop.label, 1, run)
            yield Option(self._swept(loop, step), [step])

    def _shared_out(self, loop: For) -> Iterator[Option]:
        facts, threads, warp = self.chooser.facts(loop), self.layout.threads, self.chooser.warp
        if facts.care and (self.layout.is_rows or not any(facts.care)):
            for run in {1, self._run_for(loop, facts.care)}:
                step = Sweep(loop.label, threads, run, 0, 1, *facts.care)
                yield Option(self._swept(loop, step), [step])
        if self._can_scan(loop):
            # In columns, a thread's part of a contiguous row must fill a sector.
            walks_rows = not self.layout.is_rows and any(row.is_contiguous for row in rows.in_loop(loop).values())
            step = Sweep(loop.label, threads, 8 if walks_rows else self._scan_run(len(loop.carried)))
            yield Option(self._swept(loop, step), [step])
        if not (inner := facts.inner) or not self.layout.is_rows:
            return
        height, width = self.chooser.estimate(loop.count), self.chooser.estimate(inner.count)
        if facts.grid and threads > warp:
            outer, step = (
                Sweep(loop.label, threads // warp, spacing=warp),
                Sweep(inner.label, warp, 1, 0, 1, *facts.grid),
            )
            yield Option(-(-height // outer.threads) * self._swept(inner, step), [outer, step])
        if facts.diagonals:
            step = Sweep(inner.label, threads, 1, 0, 1, *facts.diagonals)
            cell = self._flat(inner.body.statements, inner) + self._care(inner, step) + self.model.barrier
            yield Option(
                (height + width) * -(-min(height, width) // threads) * cell, [Skew(loop.label, inner.label), step]
            )

    def _checkpointed(self, pair: checkpoints.Pair, can_share: bool) -> Iterator[Option]:
        forward, reverse, tapes = pair
        facts, threads = self.chooser.facts(reverse), self.layout.threads
        is_shared = threads > 1
        if len(tapes) > 2 * _MAX_STATES or not (facts.can_share and self.chooser.facts(forward).can_share):
            return
        if is_shared and not (
            can_share and self._can_scan(forward) and (self._can_scan(reverse) or facts.care == ((), ()))
        ):
            return
        if self.layout.lanes > 1 and not conflicts.runs_alike(pair[:2], self.is_steady):
            return
        room = _TAPE_REGISTERS if self.chooser.sizes.is_large else _TAPE_REGISTERS // 2  # beside 64-bit indices
        run = self._scan_run(len(tapes)) if 4 * len(tapes) <= room else 2
        if not facts.is_leaf or facts.size * run > 4 * _MAX_RUN_CODE:
            return
        checkpoint = Checkpoint(forward.label, reverse.label, threads * run)
        steps = [Sweep(label, threads, run, 1) for label in (forward.label, checkpoint.again, reverse.label)]
        total = sum(
            self._swept(loop, step, skip=tapes) for loop, step in zip((forward, forward, reverse), steps, strict=True)
        )
        again = self._swept(forward, steps[0], skip=tapes) - self._swept(forward, steps[0], skip=_Everything())
        chunks = self.chooser.estimate(forward.count) / checkpoint.steps
        total += chunks * len(tapes) * 8 * self.model.sector / threads - again
        yield Option(total, [checkpoint, *steps])
        own = [
            row for row in checkpoints.cacheable(pair).values() if not self.lane_values.isdisjoint(row.sites[0].index)
        ]
        if own and is_shared and self.layout.lanes > 1 and forward.count and sizes.is_known(forward.count):
            room = _CACHED_ELEMENTS // (len(own) * self.layout.lanes)
            if self.chooser.sizes.falls_below(forward.count, room + 1):
                cached = checkpoint._replace(cached=tuple(dict.fromkeys(row.buffer.name for row in own)))
                saved = len(own) * self.chooser.estimate(forward.count) / threads * self.model.sector
                yield Option(total - saved, [cached, Sweep(cached.fill, threads, run), *steps])

    def _with_rows(self, block: Block, option: Option) -> Option:
        """Keeps in registers the rows that several sweeps of this block walk, where they fit."""
        steps = {
            step.loop: step for step in option.steps if isinstance(step, Sweep) and step.threads == self.layout.threads
        }
        groups: dict[Value, list[For]] = {}
        for loop in (each for each in block.statements if isinstance(each, For) and each.label in steps):
            if loop.count and not steps[loop.label].strips and not self.chooser.facts(loop).groups:
                groups.setdefault(rows.unclamped(loop.count), []).append(loop)
        for count, loops in groups.items():
            scope = self.nest[0].body if self.nest else block
            held = [*rows.across(block, loops, self.shared), *rows.whole(scope, loops, self.shared)]
            if held and (capacity := self.chooser.capacity(count)):
                plain, option = option, self.chooser.pick([option, *self._holding(held, loops, capacity, option)])
                self.held_sums.update(row.buffer for row in held if option is not plain)
        return option

    def _holding(self, held: list[rows.Row], loops: list[For], capacity: int, option: Option) -> Iterator[Option]:
        threads, own = self.layout.threads, {step.loop: step for step in option.steps if isinstance(step, Sweep)}
        run = min(*(own[loop.label].run for loop in loops), max(1, capacity // threads))
        strips = max(1, capacity // (threads * run))
        registers = sum(1 + (row.buffer in self.shared) for row in held) * strips * run
        code = sum(self.chooser.facts(loop).size for loop in loops) * strips * run
        if registers > (32 if threads > 512 else 40) or code > 2 * _MAX_RUN_CODE:
            return
        # A shared row is otherwise read and written as doubles, in a copy that is too large for any cache.
        moves = sum(4 * len(row.sites) if row.buffer in self.shared else len(row.sites) - 1 for row in held)
        saved = (
            moves * self.chooser.estimate(loops[0].count) / threads * (4 * self.model.sector + self.model.wait / run)
        )
        labels = {loop.label for loop in loops}
        steps = [
            s._replace(run=run, strips=strips) if isinstance(s, Sweep) and s.loop in labels else s for s in option.steps
        ]
        yield Option(max(option.cost - saved, option.cost / 3), steps)


class _Everything:
    def __contains__(self, buffer: object) -> bool:
        return True
