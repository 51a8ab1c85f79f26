"""Applies `Team`: several threads run one task, and share out the loops that have a `Sweep`.

Between sweeps they all compute the same values. Each keeps its own copy of a small array. The first thread writes
what all of them see, and they wait for each other where barriers.py says.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Sequence

from opwright.compiler import dead_code, dependence, ir, reductions
from opwright.compiler.folding import identity
from opwright.compiler.ir import (
    ONE,
    REAL,
    Block,
    Buffer,
    Carried,
    For,
    If,
    Launch,
    Procedure,
    Role,
    Statement,
    Store,
    Value,
)
from opwright.compiler.lower.memory import constant_size
from opwright.compiler.schedule import lanes
from opwright.compiler.schedule.cuda import barriers, conflicts, linear, lockstep, registers, rows, sweeps
from opwright.compiler.schedule.cuda.barriers import Touched
from opwright.compiler.schedule.cuda.rows import Row
from opwright.compiler.schedule.cuda.steps import Sweep, Team

_MAX_COPIED = 64  # elements of an array of which each thread has a copy


def apply(procedure: Procedure, steps: Sequence[Team | Sweep], written_once: Container[str] = ()) -> Procedure:
    """The reductions must be marked."""
    return lockstep.converge(dead_code.remove(_Teams(procedure, steps, written_once).run())) if steps else procedure


def _item_loops(launch: For) -> list[For]:
    """The loops over one task's items."""
    return [each for each in ir.walk(launch) if isinstance(each, For) and each.count and each.count.op == "task_size"]


class _Teams(sweeps.Sweeper):
    def __init__(self, source: Procedure, steps: Sequence[Team | Sweep], written_once: Container[str]) -> None:
        super().__init__(source)
        self._written_once = written_once
        self._teams = {step.loop: step for step in steps if isinstance(step, Team)}
        self._sweeps = {
            loop: s for s in steps if isinstance(s, Sweep) for loop in source.loops() if loop.label == s.loop
        }
        self._scattered = {name for step in self._sweeps.values() for name in step.scattered}
        for tensor in (each for each in source.tensors if each.name in self._scattered):
            self.buffers[tensor] = dataclasses.replace(tensor, is_atomic=True)
        self._launch: For | None = None
        self._lanes = 1
        self._own_lane: set[Value | Buffer] = set()  # what differs between the tasks that run side by side
        self._private: set[Buffer] = set()  # arrays of which each thread has its own
        self._distributed: dict[Buffer, Row] = {}  # arrays of which each thread has a part
        self._parts = registers.Parts(set(), {})
        self._shuffled: dict[Value, Value] = {}  # what the loads among those parts gave
        self._pending = Touched()  # since the last barrier
        # A sweep's sum that goes on from that of the loop around it. The threads' parts are combined after that loop.
        self._continued: dict[Carried, Carried] = {}

    # Launches.

    def _team_of(self, launch: For) -> Team:
        found = (self._teams.get(each.label) for each in ir.walk(launch) if isinstance(each, For))
        return next(filter(None, found), Team(""))

    def launch(self, source: For) -> Launch | None:
        if not (launch := super().launch(source)):
            return None
        assert source.launch
        team, sites, items = self._team_of(source), ir.sites(source.body), _item_loops(source)
        own = self._lane_values(source)

        def is_steady(value: Value | None) -> bool:
            return value not in own and conflicts.is_steady(value, lambda each: each.op.startswith("task_"))

        shares = [
            copy._replace(across_lanes=conflicts.lane_sums(sites.get(share.buffer, ()), is_steady, items))
            if team.lanes > 1 and launch.fastest in share.axes and share.buffer.name not in self._scattered
            else copy
            for share, copy in zip(source.launch.shares, launch.shares, strict=True)
        ]
        shares = [share._replace(is_written_once=share.buffer.name in self._written_once) for share in shares]
        return launch._replace(team=team.threads, lanes=team.lanes, shares=tuple(shares))

    def _lane_values(self, launch: For) -> set[Value | Buffer]:
        assert launch.launch
        key = "task_first", launch.launch.fastest
        firsts = [each for each in ir.walk(launch) if isinstance(each, Value) and (each.op, each.attribute) == key]
        return dependence.dependents(launch.body, firsts)

    def _run_launch(self, source: For, loop: For) -> None:
        assert source.launch and loop.launch
        self._launch, self.team, self._lanes, self._pending = source, loop.launch.team, loop.launch.lanes, Touched()
        self.shared, self._own_lane = {share.buffer for share in source.launch.shares}, self._lane_values(source)
        self.rank = self.term(self.builder.emit("team_rank", loop.index))
        inside = ir.walk(source)
        swept = [each for each in inside if isinstance(each, For) and each in self._sweeps]
        whole = [row for loops in self._alike(swept) for row in rows.whole(source.body, loops, self.shared)]
        self._parts = registers.find(source, [each for each in swept if each.is_over_threads], self.team)
        whole = [row for row in whole if row.buffer not in self._parts.arrays]
        self._distributed = {row.buffer: row for row in whole if row.buffer not in self.shared}
        arrays = [each.buffer for each in inside if isinstance(each, ir.Allocate)]
        in_sweeps = barriers.touched(swept, ()).written
        made_in_sweeps = {each.buffer for each in ir.walk(*swept) if isinstance(each, ir.Allocate)}
        grown = {each.buffer for each in inside if isinstance(each, ir.Grow)}
        small = {a for a in arrays if (constant_size(a) or _MAX_COPIED + 1) <= _MAX_COPIED} - in_sweeps - grown
        self._private = {*small, *made_in_sweeps, *self._parts.arrays, *(row.buffer for row in whole)}
        if size := max((sweeps.map_size(self._groups(each)) for each in swept), default=0):
            self.maps = self.builder.allocate("maps", REAL, [ir.constant(size), ir.constant(self.team)], Role.ROW)
            self.maps.memory = "team"
        sums = [row for row in whole if row.buffer in self.shared]
        for row in sums:
            self._hold(row, Role.ARRAY)
        self.block(source.body)
        for row in sums:
            self._move_all(row, row.loops[0], "add")
        self._launch, self.team, self._lanes, self.held = None, 1, 1, {}

    def _alike(self, loops: Sequence[For]) -> list[list[For]]:
        """The groups of these sweeps that have few strips, and in which each thread has the same positions."""
        groups: dict[tuple[object, ...], list[For]] = {}
        for loop in loops:
            if (step := self._sweeps[loop]).strips and loop.count:
                groups.setdefault((rows.unclamped(loop.count), *step[1:5]), []).append(loop)
        return list(groups.values())

    def _groups(self, loop: For) -> list[linear.Group]:
        if self._sweeps[loop].threads == 1 or all(each.reduction for each in loop.carried):
            return []
        groups = linear.groups(loop)
        assert groups is not None
        return groups

    def body(self, source: For, loop: For) -> None:
        if source.launch:
            return self._run_launch(source, loop)
        if self.in_progress or not self._launch:
            return super().body(source, loop)
        assert self._launch.launch and self._launch.count
        items, fastest = _item_loops(self._launch), self._launch.launch.fastest
        if self._lanes > 1 and source in items and source.count and source.count.attribute == fastest:
            self._skip_padding(source, self._launch, fastest)
        else:
            super().body(source, loop)
        # Items have no element in common but those of arrays and of shared buffers.
        carried_over = {b for each in ir.walk(source) for b in ir.buffers(each) if b.is_local or b in self.shared}
        if source not in items:
            made = {each.buffer for each in ir.walk(source) if isinstance(each, ir.Allocate)}
            carried_over = made | {site.buffer for site, _ in dependence.conflicts(source, commute=False)}
        self._before(barriers.touched([source], self._private).among(carried_over))
        return None

    def _skip_padding(self, source: For, launch: For, axis: int) -> None:
        """Tasks that run side by side take as many items as the first of them, though some may have fewer."""
        assert launch.count
        task = self[launch.index], self[launch.count]
        first, step = (self.term(self.builder.emit(f"task_{end}", *task, attribute=axis)) for end in ("first", "step"))
        is_item = first + self.term(self[source.index]) * step < self[launch.count.args[axis]]
        with self.builder.branch() as then:
            self.block(source.body)
        pairs = [(self[each.next], self[each.value]) for each in source.carried]
        self.values.update(
            zip((e.next for e in source.carried), self.builder.join(is_item.value, then, None, pairs), strict=True)
        )

    # Between sweeps.

    def _before(self, touched: Touched) -> None:
        if self.team > 1 and self._pending.clashes(touched):
            self.builder.act("barrier")
            self._pending = Touched()

    def _access(self, touched: Touched) -> None:
        self._before(touched)
        self._pending |= touched

    def block(self, block: Block) -> None:
        swept = [each for each in block.statements if isinstance(each, For) and each in self._sweeps]
        kept = [row for loops in self._alike(swept) for row in rows.across(block, loops, self.shared)]
        kept = list(filter(self.is_worth_staging, kept))
        for statement in block.statements:
            self.builder.place = statement.place
            for row in (each for each in kept if each.loops[0] is statement):
                self._access(barriers.touched([site.statement for site in row.sites], self._private))
                self._hold(row)
                if not row.starts_unread:
                    self._move_all(row, row.loops[0], "read")
                self._private.add(row.buffer) if row.is_written else None
            self.statement(statement)
            for row in (each for each in kept if each.loops[-1] is statement):
                if row.is_written:
                    self._private.remove(row.buffer)
                    self._access(Touched(written=frozenset([row.buffer])))
                    self._move_all(row, row.loops[-1], "write")
                del self.held[row]

    def _hold(self, row: Row, role: Role = Role.ROW) -> None:
        step = self._sweeps[row.loops[0]]
        self.held[row] = self.registers(row, step.strips * step.run, role)

    def _move_all(self, row: Row, loop: For, how: str) -> None:
        def move(strip: sweeps.Strip, values: list[Value]) -> list[Value]:
            self.move(row, self.held[row], strip, how)
            return values

        self.each_strip(loop, self._sweeps[loop], [], move)

    def is_worth_staging(self, row: Row) -> bool:
        """What all the tasks of a warp read alike comes from the cache."""
        assert self._launch and self._launch.launch
        if (self.team > 1 and self._lanes == 1) or self._launch.launch.fastest < 0:
            return True
        return not self._own_lane.isdisjoint(row.sites[0].index)

    def allocate(self, buffer: Buffer) -> None:
        if row := self._distributed.get(buffer):
            return self._hold(row, Role.ARRAY if buffer.role is Role.ARRAY else Role.ROW)
        if buffer in self._parts.arrays:
            self.buffers[buffer] = dataclasses.replace(buffer, shape=(ONE, *buffer.shape[1:]))
            return self.builder.append(ir.Allocate(self.buffers[buffer]))
        is_common = self.team > 1 and buffer not in self._private
        if is_common:
            self._access(Touched(written=frozenset([buffer])))
        super().allocate(buffer)
        self.buffers[buffer].memory = "team" * is_common
        self.buffers[buffer].is_atomic = buffer.name in self._scattered
        return None

    def load(self, load: Value) -> Value:
        if load.attribute not in self._parts.arrays:
            return super().load(load)
        index = ir.ZERO, *self.each(load.args[1:])
        return self._shuffled.get(load) or self.builder.load(self.buffer(load.attribute), index)

    def store(self, store: Store) -> None:
        if store.buffer in self._parts.arrays:
            index = ir.ZERO, *self.each(store.index[1:])
            self.builder.store(self.buffer(store.buffer), index, self[store.value], store.combine)
            return None
        if self.in_progress or self.team == 1 or store.buffer in self._private:
            return super().store(store)
        self._access(Touched(by_first=frozenset([store.buffer])))
        with self.builder.when(self.rank.equals(0).value):
            return super().store(store)

    def statement(self, statement: Statement) -> None:
        self.builder.place = statement.place
        if isinstance(statement, For) and statement in self._sweeps:
            return self._sweep(statement)
        if self.in_progress or self.team == 1 or isinstance(statement, Store | ir.Allocate):
            return super().statement(statement)
        touched = barriers.touched([statement], self._private)
        if not isinstance(statement, For | If):
            self._access(touched)
            return super().statement(statement)
        self._before(touched)
        before = self._pending
        super().statement(statement)
        self._pending |= before  # it may not have run
        return None

    def arm(self, source: If, block: Block) -> list[Value]:
        before = self._pending
        values = super().arm(source, block)
        self._pending |= before  # for the other arm, and for what follows
        return values

    # Sweeps, and the sums that pass through them.

    def _sweep(self, source: For) -> None:
        step, groups = self._sweeps[source], self._groups(source)
        if not self.in_progress:
            self._access(barriers.touched([source], self._private))
        self._shuffle(source)
        initials = dict(zip(source.carried, self.each(each.initial for each in source.carried), strict=True))
        reduced = [each for each in source.carried if each.reduction and step.threads > 1]
        starts = [lanes.start(each, value) if each in reduced else value for each, value in initials.items()]
        starts = [
            self[self._continued[e].value] if e in self._continued else start
            for e, start in zip(initials, starts, strict=True)
        ]
        results = dict(zip(source.carried, self.sweep(source, step, starts, groups), strict=True))
        final = [each for each in reduced if each not in self._continued]
        totals = lanes.finish(
            self.builder, final, [initials[e] for e in final], [results[e] for e in final], "team_reduce"
        )
        results.update(zip(final, totals, strict=True))
        self.values.update({each.result: value for each, value in results.items()})
        self.values[source.iterations] = self.term(self[source.count or ONE]).max(0).value

    def _shuffle(self, loop: For) -> None:
        """Comes before the loop, where all threads take part."""

        def own(value: Value) -> Value:
            if value is loop.index or value.is_invariant:
                return self.rank.value if value is loop.index else value
            return self.builder.emit(value.op, *map(own, value.args), type=value.type, attribute=value.attribute)

        for load in self._parts.shuffles.get(loop, ()):
            part = self.builder.load(self.buffer(load.attribute), [ir.ZERO])
            self._shuffled[load] = self.builder.emit("team_shuffle", part, own(load.args[0]))

    def _feeding(self, loop: For, carried: Carried) -> list[Carried]:
        """The sum of a sweep inside the loop, if each iteration adds that and nothing else to this one."""
        if carried.next.op != "add" or carried.reduction != "add":
            return []
        uses, term = dependence.use_counts(loop), reductions.term(carried)
        inner = (each for each in loop.body.statements if isinstance(each, For) and each in self._sweeps)
        found = (
            each for swept in inner if self._sweeps[swept].threads > 1 for each in swept.carried if each.result is term
        )
        return [
            e for e in found if e.reduction == "add" and e.initial is identity("add", term.type) and uses[term] == 1
        ]

    def loop(self, source: For) -> For:
        feeding = {each: self._feeding(source, each) for each in source.carried if not self.in_progress}
        deferred = [each for each, inner in feeding.items() if inner]
        self._continued.update({inner: each for each in deferred for inner in feeding[each]})
        loop = super().loop(source)
        changed = (each for each in source.carried if each.next is not each.value)
        for each, copy in zip(changed, loop.carried, strict=True):
            if each in deferred:
                initial, copy.initial = copy.initial, identity("add", copy.initial.type)
                copy.next = self[feeding[each][0].result]
                total = self.builder.emit("team_reduce", copy.result, attribute="add")
                self.values[each.result] = self.builder.emit("add", initial, total)
        return loop
