"""Applies `Sweep`: each thread runs its own part of a loop, with its part of each row in registers.

    for strip: first = (strip * threads + rank) * run
               read this strip's rows
               for a scan: work out the map of these steps, pass it to the team, and so learn the state at `first`
               for k < run: if first + k < count: the body
               write this strip's rows

teams.py subclasses this, and adds what stands between sweeps.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import DOUBLE, ONE, REAL, TRUE, Buffer, For, Procedure, Role, Statement, Store, Value
from opwright.compiler.schedule.cuda import linear, rows
from opwright.compiler.schedule.cuda.rows import Row
from opwright.compiler.schedule.cuda.steps import Sweep
from opwright.compiler.terms import Term

Values = list[Value]


@dataclasses.dataclass
class Strip:
    """One thread's part of one strip."""

    loop: For
    step: Sweep
    count: Term
    rank: Term
    is_backwards: bool
    number: Term

    @property
    def first(self) -> Term:
        return (self.number * self.step.threads + self.rank) * self.step.run

    def ordered(self, index: Term, count: int) -> Term:
        return count - 1 - index if self.is_backwards else index


def map_size(groups: Sequence[linear.Group]) -> int:
    """How many numbers make up A and B."""
    return sum(1 if group.is_sum else len(group.states) * (len(group.states) + 1) for group in groups)


class Sweeper(Copier):
    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.rank: Term  # in the team, in this launch
        self.team = 1
        self.shared: set[Buffer] = set()  # among the launch's tasks
        self.maps: Buffer  # through which the threads of a scan pass their maps
        self.held: dict[Row, Buffer] = {}  # the rows that outlast a strip, and their registers
        self.in_progress: list[Sweep] = []
        self._element: dict[Statement, tuple[Buffer, Value]] = {}  # for a site of a row, where it is now
        self._muted: set[Buffer] = set()

    def term(self, number: Value | int) -> Term:
        return Term(self.builder, number if isinstance(number, Value) else ir.constant(number))

    def repeat(
        self,
        count: Value | int,
        name: str,
        values: Values,
        body: Callable[[Term, Values], Values],
        sums: Sequence[bool] = (),
    ) -> Values:
        """A loop that carries `values` through `body`. Those marked in `sums` are kept accurate if it is long."""
        if self.term(count).value is ONE:
            return body(self.term(0), values)
        with self.builder.loop(self.term(count).value, name) as loop:
            carried = [self.builder.carry(loop, value, value.name) for value in values]
            for each, last in zip(carried, body(self.term(loop.index), [each.value for each in carried]), strict=True):
                each.next = last
            for each in itertools.compress(carried, sums):
                each.reduction = "add"
        return [each.result for each in carried]

    @contextlib.contextmanager
    def under(self, conditions: Sequence[Value]) -> Iterator[None]:
        with self.builder.when(functools.reduce(functools.partial(self.builder.emit, "and"), conditions, TRUE)):
            yield

    def each_strip(
        self, loop: For, step: Sweep, values: Values, body: Callable[[Strip, Values], Values], sums: Sequence[bool] = ()
    ) -> Values:
        count, backwards = self.term(self[loop.count or ONE]), rows.is_backwards(loop)
        rank = self.rank / step.spacing if step.threads > 1 else self.term(0)
        rank = rank & step.threads - 1 if 1 < step.threads < self.team // step.spacing else rank
        strips = self.term(step.strips) if step.strips else self.term(0).trip_count(count, step.threads * step.run)

        def strip(index: Term, values: Values) -> Values:
            return body(Strip(loop, step, count, rank, backwards, strips - 1 - index if backwards else index), values)

        return self.repeat(strips.value, "strip", values, strip, sums)

    # Rows.

    def _index(self, row: Row, strip: Strip, position: Term) -> tuple[Value, ...]:
        site = next(site for site in row.sites if site.statement in ir.walk(strip.loop))
        index = strip.count - 1 - position if strip.is_backwards else position
        form = {**ranges.terms(site.index[row.axis])}
        moving = index * form.pop(strip.loop.index)
        moving = functools.reduce(lambda total, each: total + self.term(self[each]) * form[each], form, moving)
        return tuple(moving.value if axis == row.axis else self[value] for axis, value in enumerate(site.index))

    def move(self, row: Row, array: Buffer, strip: Strip, how: str) -> None:
        """Moves this strip's part of a row: `how` is "read", "write" or "add"."""
        builder, run, tensor = self.builder, strip.step.run, self.buffer(row.buffer)
        slot = strip.number * run if row in self.held else self.term(0)

        def move_one(k: Term, _: Values) -> Values:
            with builder.when((strip.first + k < strip.count).value):
                own, index = [(slot + k).value], self._index(row, strip, strip.first + k)
                if how == "read":
                    builder.store(array, own, builder.load(tensor, index))
                else:
                    builder.store(tensor, index, builder.load(array, own), "add" * (how == "add"))
            return []

        with self.under(row.guards):
            if run > 1 and how != "add":
                args = slot.value, (strip.count - strip.first).value, *self._index(row, strip, strip.first)
                builder.act(f"{how}_run", (array, tensor) if how == "read" else (tensor, array), args, (run, row.axis))
            else:
                self.repeat(run, "k", [], move_one)

    def registers(self, row: Row, count: int, role: Role = Role.ROW) -> Buffer:
        name = row.buffer.name if row.buffer.is_local else f"{row.buffer.name}_part"
        array = self.builder.allocate(name, row.buffer.type, [ir.constant(count)], role)
        array.memory, array.doubled, array.ordered = "stack", row.buffer.doubled, row.buffer.ordered
        return array

    def load(self, load: Value) -> Value:
        if load not in self._element:
            return super().load(load)
        array, slot = self._element[load]
        return self.builder.load(array, [slot])

    def store(self, store: Store) -> None:
        builder, name = self.builder, store.buffer.name
        if store.buffer in self._muted:
            return
        if store in self._element:
            array, slot = self._element[store]
            builder.store(array, [slot], self[store.value], store.combine)
        elif store.combine and any(name in step.scattered for step in self.in_progress):
            # Where the result must not depend on timing, the threads take turns.
            turns = self.term(builder.emit("team_turns", self.rank.value.args[0]))
            with builder.loop(turns.value, "turn") as loop:
                with builder.when((turns.equals(1) | self.rank.equals(loop.index)).value):
                    super().store(store)
                builder.act("barrier")
        else:
            super().store(store)
            if store.combine and any(name in step.in_step for step in self.in_progress):
                builder.act("barrier")

    # The loop itself.

    def sweep(self, loop: For, step: Sweep, starts: Values, groups: Sequence[linear.Group]) -> Values:
        """Returns what it carries. `groups` has the states of a scan on several threads."""
        taken = {site.statement for row in self.held for site in row.sites}
        staged = [row for row in rows.in_loop(loop, self.shared).values() if row.sites[0].statement not in taken]
        staged = [row for row in staged if step.run > 1 and self.is_worth_staging(row)]
        held = {row: array for row, array in self.held.items() if loop in row.loops}
        # What a strip adds to a running sum goes to a double, so that the error does not grow with the length.
        wide = [any(group.is_sum and each in group.states for group in groups) for each in loop.carried]
        starts = [
            self.builder.convert(value, DOUBLE) if is_wide else value
            for value, is_wide in zip(starts, wide, strict=True)
        ]

        def run_strip(strip: Strip, values: Values) -> Values:
            arrays = {row: self.registers(row, step.run) for row in staged}
            for row in (each for each in staged if not each.starts_unread):
                self.move(row, arrays[row], strip, "read")
            own, after = self._pass_states(strip, arrays | held, groups, dict(zip(loop.carried, values, strict=True)))
            ends = self._run(strip, arrays | held, [own[each] for each in loop.carried], list)
            for row in (each for each in staged if each.is_written):
                self.move(row, arrays[row], strip, "write")
            return [after.get(each, end) for each, end in zip(loop.carried, ends, strict=True)]

        self.in_progress.append(step)
        results = self.each_strip(loop, step, starts, run_strip, [each.reduction == "add" for each in loop.carried])
        self.in_progress.pop()
        return [self.builder.convert(value, each.value.type) for each, value in zip(loop.carried, results, strict=True)]

    def is_worth_staging(self, row: Row) -> bool:
        raise NotImplementedError

    def _run(
        self, strip: Strip, arrays: dict[Row, Buffer], values: Values, update: Callable[[Values], Values]
    ) -> Values:
        """This thread's iterations. `values` has one for each that the loop carries, and `update` steps any others."""
        loop, run, carried = strip.loop, strip.step.run, len(strip.loop.carried)

        def iterate(turn: Term, values: Values) -> Values:
            k = strip.ordered(turn, run)
            position = strip.first + k
            for row, array in arrays.items():
                slot = strip.number * run + k if row in self.held else k
                self._element.update({site.statement: (array, slot.value) for site in row.sites})
            self.values[loop.index] = (strip.count - 1 - position if strip.is_backwards else position).value
            self.values.update(zip((each.value for each in loop.carried), values, strict=False))
            with self.builder.branch() as then:
                self.block(loop.body)
                after = [*self.each(each.next for each in loop.carried), *update(values[carried:])]
            return self.builder.join((position < strip.count).value, then, None, list(zip(after, values, strict=True)))

        return self.repeat(run, "k", values, iterate)

    # Scans.

    def _pass_states(
        self, strip: Strip, arrays: dict[Row, Buffer], groups: Sequence[linear.Group], values: dict[ir.Carried, Value]
    ) -> tuple[dict[ir.Carried, Value], dict[ir.Carried, Value]]:
        """From the values before a strip: those before this thread's steps, and the states after the strip."""
        if not groups:
            return values, {}
        builder, states = self.builder, [state for group in groups for state in group.states]
        numbers = self._own_map(strip, arrays, groups)
        builder.act("barrier")
        for i, number in enumerate(numbers):
            builder.store(self.maps, [ir.constant(i), strip.rank.value], number)
        builder.act("barrier")

        def through(turn: Term, both: Values) -> Values:
            thread, now = strip.ordered(turn, strip.step.threads), dict(zip(states, both, strict=False))
            is_own = thread.equals(strip.rank)
            own = [
                is_own.select(now[state], earlier).value
                for state, earlier in zip(states, both[len(states) :], strict=True)
            ]
            entries = (builder.load(self.maps, [ir.constant(i), thread.value]) for i in itertools.count())
            return [*(value for group in groups for value in self._applied(group, entries, now)), *own]

        ends = self.repeat(strip.step.threads, "thread", [values[state] for state in states] * 2, through)
        own = {state: builder.convert(value, REAL) for state, value in zip(states, ends[len(states) :], strict=True)}
        return values | own, dict(zip(states, ends, strict=False))

    def _own_map(self, strip: Strip, arrays: dict[Row, Buffer], groups: Sequence[linear.Group]) -> Values:
        """For each state, B and then its row of A. B is what the steps make of a zero state."""
        loop, zero = strip.loop, identity("add", REAL)
        entries = [(row, column) for g in groups if not g.is_sum for row in g.states for column in g.states]

        def update(matrix: Values) -> Values:
            now, pushed = dict(zip(entries, matrix, strict=True)), {}
            for column in dict.fromkeys(column for _, column in entries):
                given = {row.value: value for (row, own), value in now.items() if own is column}
                pushed[column] = linear.push(self.builder, self.__getitem__, loop, given)
            return [pushed[column].get(row.next, zero) for row, column in entries]

        starts = [identity("add", each.value.type) for each in loop.carried]
        self._muted = set(dependence.outer_sites(loop))
        found = self._run(strip, arrays, [*starts, *(ir.constant(a is b, REAL) for a, b in entries)], update)
        self._muted = set()
        constants, matrix = (
            dict(zip(loop.carried, found, strict=False)),
            dict(zip(entries, found[len(starts) :], strict=True)),
        )
        return [
            number
            for group in groups
            for row in group.states
            for number in (constants[row], *(matrix[row, column] for column in group.states if not group.is_sum))
        ]

    def _applied(
        self, group: linear.Group, entries: Iterator[Value], states: dict[ir.Carried, Value]
    ) -> Iterator[Value]:
        for row in group.states:
            total = self.term(next(entries))
            if group.is_sum:
                total = self.term(states[row]) + self.builder.convert(total.value, DOUBLE)
            for column in () if group.is_sum else group.states:
                # A zero state stays out of it, even if the product of the steps' factors has overflowed.
                state, factor = self.term(states[column]), next(entries)
                is_careful = group.is_careful or len(group.states) > 1
                total += state.masked_product(factor) if is_careful else state.equals(0).select(0, state * factor)
            yield total.value
