"""Lists the ways to run each loop of a launch under one layout of its threads, and costs them."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.builder import Builder
from opwright.compiler.ir import Block, Buffer, For, Role, Statement, Value
from opwright.compiler.schedule import tasks
from opwright.compiler.schedule.cuda import checkpoints, conflicts, cost, rows, sweeps
from opwright.compiler.schedule.cuda.context import MAX_STATES, Context, Option
from opwright.compiler.schedule.cuda.steps import Checkpoint, Skew, Sweep, Team

_MAX_SCAN_THREADS = 32
_TAPE_REGISTERS = 64
_HALO_RUN = 16
_CACHED_ELEMENTS = 2**14  # of a scan's inputs, in one block
_MAX_RUN_CODE = 600  # statements, times the run


class Layout(NamedTuple):
    threads: int
    lanes: int
    fastest: For | None  # the item loop along which neighbouring tasks run

    @property
    def is_rows(self) -> bool:
        return self.threads > 1 and self.lanes == 1


class Plan:
    """The cheapest way to run one launch's items with one layout."""

    def __init__(self, context: Context, layout: Layout, items: float, nest: Sequence[For]) -> None:
        self.context, self.layout, self.nest = context, layout, nest
        fastest = layout.fastest
        padding = max(1, layout.lanes / context.estimate(fastest.count)) if fastest else 1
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
        return self.own_arrays if self.context.sizes.falls_below(total, room + 1) else set()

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
        return self.context.estimate(loop.count) / swept.get(loop.label, 1)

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
            options[pair.reverse] = self.context.pick([apart, *self._checkpointed(pair, can_share)])
        total = Option(
            sum(each.cost for each in options.values()), [step for each in options.values() for step in each.steps]
        )
        return self._with_rows(block, total) if self.layout.is_rows and can_share else total

    def statement(self, statement: Statement, can_share: bool) -> Option:
        if isinstance(statement, For):
            can_share &= self.layout.lanes == 1 or conflicts.runs_alike([statement], self.is_steady)
            body = self.block(statement.body, can_share)
            serial = self.context.estimate(statement.count) * (body.cost + cost.iteration(self.model, statement))
            swept = self._shared_out(statement) if can_share else self._by_runs(statement)
            return self.context.pick([Option(serial, body.steps), *swept])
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
                return self.context.estimate(statement.count) * (inside + cost.iteration(self.model, statement))
            if self.on_chip.intersection(ir.buffers(statement)):
                return 2 * self.model.instruction
            is_free = any(buffer in skip for buffer in ir.buffers(statement))
            return inside + (0 if is_free else self.model.statement(statement, across, varying, run))

        return sum(map(visit, statements))

    # Sweeps.

    def _swept(self, loop: For, step: Sweep, repeats: float = 1, skip: Container[Buffer] = ()) -> float:
        model, facts = self.model, self.context.facts(loop)
        strips = -(-self.context.estimate(loop.count) // (step.threads * step.run))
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
        facts, found = self.context.facts(loop), rows.in_loop(loop, self.shared).values()
        if any(care) or not facts.is_leaf or facts.size * self.context.run > _MAX_RUN_CODE:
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
        return 1 if not (staged and is_clean) else _HALO_RUN if is_longer else self.context.run

    def _scan_run(self, states: int) -> int:
        return 8 if states <= 4 else 4

    def _can_scan(self, loop: For) -> bool:
        groups, (threads, lanes, _) = self.context.facts(loop).groups, self.layout
        most = 256 if groups and sweeps.map_size(groups) > 8 else 512  # threads in a block, for the sake of registers
        return bool(groups) and threads <= _MAX_SCAN_THREADS and threads * lanes <= most

    def _by_runs(self, loop: For) -> Iterator[Option]:
        """One thread, which loads for several iterations at once."""
        if loop.is_counted and self.layout.threads == 1 and (run := self._run_for(loop, conflicts.Care())) > 1:
            step = Sweep(loop.label, 1, run)
            yield Option(self._swept(loop, step), [step])

    def _shared_out(self, loop: For) -> Iterator[Option]:
        facts, threads, warp = self.context.facts(loop), self.layout.threads, self.context.warp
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
        height, width = self.context.estimate(loop.count), self.context.estimate(inner.count)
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
        facts, threads = self.context.facts(reverse), self.layout.threads
        is_shared = threads > 1
        if len(tapes) > 2 * MAX_STATES or not (facts.can_share and self.context.facts(forward).can_share):
            return
        if is_shared and not (
            can_share and self._can_scan(forward) and (self._can_scan(reverse) or facts.care == ((), ()))
        ):
            return
        if self.layout.lanes > 1 and not conflicts.runs_alike(pair[:2], self.is_steady):
            return
        room = _TAPE_REGISTERS if self.context.sizes.is_large else _TAPE_REGISTERS // 2  # beside 64-bit indices
        run = self._scan_run(len(tapes)) if 4 * len(tapes) <= room else 2
        if not facts.is_leaf or facts.size * run > 4 * _MAX_RUN_CODE:
            return
        checkpoint = Checkpoint(forward.label, reverse.label, threads * run)
        steps = [Sweep(label, threads, run, 1) for label in (forward.label, checkpoint.again, reverse.label)]
        total = sum(
            self._swept(loop, step, skip=tapes) for loop, step in zip((forward, forward, reverse), steps, strict=True)
        )
        again = self._swept(forward, steps[0], skip=tapes) - self._swept(forward, steps[0], skip=_Everything())
        chunks = self.context.estimate(forward.count) / checkpoint.steps
        total += chunks * len(tapes) * 8 * self.model.sector / threads - again
        yield Option(total, [checkpoint, *steps])
        own = [
            row for row in checkpoints.cacheable(pair).values() if not self.lane_values.isdisjoint(row.sites[0].index)
        ]
        if own and is_shared and self.layout.lanes > 1 and forward.count and sizes.is_known(forward.count):
            room = _CACHED_ELEMENTS // (len(own) * self.layout.lanes)
            if self.context.sizes.falls_below(forward.count, room + 1):
                cached = checkpoint._replace(cached=tuple(dict.fromkeys(row.buffer.name for row in own)))
                saved = len(own) * self.context.estimate(forward.count) / threads * self.model.sector
                yield Option(total - saved, [cached, Sweep(cached.fill, threads, run), *steps])

    def _with_rows(self, block: Block, option: Option) -> Option:
        """Keeps in registers the rows that several sweeps of this block walk, where they fit."""
        steps = {
            step.loop: step for step in option.steps if isinstance(step, Sweep) and step.threads == self.layout.threads
        }
        groups: dict[Value, list[For]] = {}
        for loop in (each for each in block.statements if isinstance(each, For) and each.label in steps):
            if loop.count and not steps[loop.label].strips and not self.context.facts(loop).groups:
                groups.setdefault(rows.unclamped(loop.count), []).append(loop)
        for count, loops in groups.items():
            scope = self.nest[0].body if self.nest else block
            held = [*rows.across(block, loops, self.shared), *rows.whole(scope, loops, self.shared)]
            if held and (capacity := self.context.capacity(count)):
                plain, option = option, self.context.pick([option, *self._holding(held, loops, capacity, option)])
                self.held_sums.update(row.buffer for row in held if option is not plain)
        return option

    def _holding(self, held: list[rows.Row], loops: list[For], capacity: int, option: Option) -> Iterator[Option]:
        threads, own = self.layout.threads, {step.loop: step for step in option.steps if isinstance(step, Sweep)}
        run = min(*(own[loop.label].run for loop in loops), max(1, capacity // threads))
        strips = max(1, capacity // (threads * run))
        registers = sum(1 + (row.buffer in self.shared) for row in held) * strips * run
        code = sum(self.context.facts(loop).size for loop in loops) * strips * run
        if registers > (32 if threads > 512 else 40) or code > 2 * _MAX_RUN_CODE:
            return
        # A shared row is otherwise read and written as doubles, in a copy that is too large for any cache.
        moves = sum(4 * len(row.sites) if row.buffer in self.shared else len(row.sites) - 1 for row in held)
        saved = (
            moves * self.context.estimate(loops[0].count) / threads * (4 * self.model.sector + self.model.wait / run)
        )
        labels = {loop.label for loop in loops}
        steps = [
            s._replace(run=run, strips=strips) if isinstance(s, Sweep) and s.loop in labels else s for s in option.steps
        ]
        yield Option(max(option.cost - saved, option.cost / 3), steps)


class _Everything:
    def __contains__(self, buffer: object) -> bool:
        return True
