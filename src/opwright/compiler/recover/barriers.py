"""Splits a kernel at its barriers into loops over the threads of a block.

    for t: { v = f(t); a[t] = v; barrier; g(v, a[t + 1]) }
    becomes
    for t: { v = f(t); a[t] = v; kept[t] = v }; for t: g(kept[t], a[t + 1])

A loop or a branch around a barrier moves outside the loops over threads. Where threads differ in its course, all go
through it in step, and each stretch runs for those that would be there. So shuffles work in code that only some warps
reach, and a thread that has returned holds up no other.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence, Set

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import BOOL, FALSE, ONE, TRUE, ZERO, Buffer, For, If, Procedure, Role, Statement, Store, Value

Mask = Sequence[Callable[[], Value]]  # a thread takes part if all hold. Each may be computed where those before it do
Writes = Sequence[tuple[Buffer, Callable[[], Value]]]  # to the thread's element of each array, at the end of a stretch


class UnevenArray(Exception):
    """An array that lives across a barrier has a size that differs between threads."""


def split(procedure: Procedure, thread_loops: Set[For], barriers: Set[For], origin: str = "") -> Procedure:
    """The new loops over threads get this `origin`."""
    return _Split(procedure, thread_loops, barriers, origin).run()


class _Split(Copier):
    def __init__(self, source: Procedure, thread_loops: Set[For], barriers: Set[For], origin: str) -> None:
        super().__init__(source)
        self._thread_loops, self._barriers, self._origin = thread_loops, barriers, origin
        self._uses = dependence.use_counts(*source.body.statements)
        self._sites = ir.sites(source.body)
        self._kept: dict[Value, Buffer] = {}  # the values that live across a barrier, for each thread
        self._widened: set[Buffer] = set()  # the arrays that do
        self._steps: set[Value] = set()  # the indices of loops that all threads go through together
        self._is_recomputed = functools.cache(self._can_recompute)
        self._kernel: For
        self._thread = ZERO
        self._known: set[Value] = set()  # in the present stretch

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, For) and statement in self._thread_loops and self._waits(statement):
            self._kernel = statement
            self._region(statement.body.statements, (), ())
        else:
            super().statement(statement)

    def _waits(self, statement: Statement) -> bool:
        return any(each in self._barriers for each in ir.walk(statement))

    # Values.

    def _is_outer(self, value: Value) -> bool:
        return value in self._steps or not self._kernel.body.contains(value)

    def _can_recompute(self, value: Value) -> bool:
        """Index arithmetic is computed again in each stretch, so that it can still be analysed."""
        if self._is_outer(value) or value is self._kernel.index:
            return True
        is_pure = value.op not in ("result", "carried", "index") and (
            value.op != "load" or value.attribute.role is Role.INPUT
        )
        return is_pure and not value.type.is_float and all(map(self._is_recomputed, value.args))

    def _is_uniform(self, value: Value, mask: Mask) -> bool:
        """Whether it can be computed once for all threads. Under a mask a load might be out of range."""
        if self._is_outer(value) or value is self._kernel.index or not self._is_recomputed(value):
            return self._is_outer(value)
        return not (mask and value.op == "load") and all(self._is_uniform(arg, mask) for arg in value.args)

    def _fetch(self, value: Value) -> Value:
        """Makes a value of an earlier stretch known in this one."""
        if not self._is_outer(value) and value not in self._known:
            self._known.add(value)
            if value in self._kept:
                self.values[value] = self.builder.load(self._kept[value], [self._thread])
            else:
                for arg in value.args:
                    self._fetch(arg)
                super().statement(value)
        return self[value]

    def _uniform(self, value: Value) -> Value:
        self._known = set()
        return self._fetch(value)

    def _array(self, name: str, type: ir.Type) -> Buffer:
        assert self._kernel.count
        return self.builder.allocate(name or "kept", type, [self[self._kernel.count]])

    def load(self, load: Value) -> Value:
        thread = [self._thread] if load.attribute in self._widened else []
        return self.builder.load(self.buffer(load.attribute), [*thread, *self.each(load.args)])

    def store(self, store: Store) -> None:
        thread = [self._thread] if store.buffer in self._widened else []
        self.builder.store(
            self.buffer(store.buffer), [*thread, *self.each(store.index)], self[store.value], store.combine
        )

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self._widened:
            super().allocate(buffer)

    # Stretches.

    def _region(self, statements: Sequence[Statement], mask: Mask, writes: Writes) -> None:
        stretch: list[Statement] = []
        while statements and statements[-1] in self._barriers:  # a region's end is one anyway
            statements = statements[:-1]
        for statement in statements:
            if not self._waits(statement):
                stretch.append(statement)
                continue
            self._stretch(stretch, mask, ())
            stretch, self.builder.place = [], statement.place
            if isinstance(statement, If):
                self._branch(statement, mask)
            elif isinstance(statement, For) and statement not in self._barriers:
                self._loop(statement, mask)
        self._stretch(stretch, mask, writes)

    def _stretch(self, statements: Sequence[Statement], mask: Mask, writes: Writes) -> None:
        if not statements and not writes:
            return
        inside, uses = ir.walk(*statements), dependence.use_counts(*statements)
        defined = [value for each in statements for value in ir.defined(each)]
        kept = [value for value in defined if self._uses[value] > uses[value] and not self._is_recomputed(value)]
        self._kept |= {value: self._array(value.name, value.type) for value in kept}
        self._widen([each.buffer for each in statements if isinstance(each, ir.Allocate)], set(inside), mask)
        blocks = {block for each in inside for block in ir.blocks(each)}
        with self._each_thread(mask):
            own = set(defined)
            for value in (each for each in uses if each.block not in blocks and each not in own):
                self._fetch(value)
            for statement in statements:
                super().statement(statement)
            self._known |= own
            values = [(self._kept[value], self[value]) for value in kept] + [(array, get()) for array, get in writes]
            for array, value in values:
                self.builder.store(array, [self._thread], value)

    def _widen(self, arrays: Sequence[Buffer], stretch: Set[Statement], mask: Mask) -> None:
        assert self._kernel.count
        for array in arrays:
            if any(site.statement not in stretch for site in self._sites.get(array, ())):
                if not all(self._is_uniform(size, mask) for size in array.shape):
                    raise UnevenArray(array.name)
                shape = (self[self._kernel.count], *map(self._uniform, array.shape))
                self.buffers[array] = dataclasses.replace(array, shape=shape)
                self.builder.append(ir.Allocate(self.buffers[array]))
                self._widened.add(array)

    @contextlib.contextmanager
    def _each_thread(self, mask: Mask) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            loop = stack.enter_context(self.builder.loop(self.optional(self._kernel.count), "thread"))
            loop.is_parallel, loop.origin = self._kernel.is_parallel, self._origin
            self._thread = self.values[self._kernel.index] = loop.index
            self._known = {self._kernel.index}
            for condition in mask:
                stack.enter_context(self.builder.when(condition()))
            yield

    def _copies(self, targets: Sequence[Value], sources: Sequence[Value]) -> Writes:
        return [
            (self._kept[to], functools.partial(self._fetch, value)) for to, value in zip(targets, sources, strict=True)
        ]

    # Branches and loops around barriers.

    def _branch(self, source: If, mask: Mask) -> None:
        self._kept |= {result: self._array(result.name, result.type) for result in source.results}
        if not self._is_uniform(source.condition, mask):
            holds = functools.partial(self._fetch, source.condition)
            for arm, test in ((source.then, holds), (source.otherwise, lambda: self.builder.emit("not", holds()))):
                self._region(arm.statements, [*mask, test], self._copies(source.results, arm.yields))
            return
        condition, arms = self._uniform(source.condition), []
        for arm in ir.blocks(source):
            with self.builder.branch() as block:
                self._region(arm.statements, mask, self._copies(source.results, arm.yields))
            arms.append(block)
        self.builder.join(condition, arms[0], arms[1])

    def _loop(self, source: For, mask: Mask) -> None:
        builder, values = self.builder, [each.value for each in source.carried]
        for each in source.carried:
            self._kept[each.value] = self._kept[each.result] = self._array(each.value.name, each.value.type)
        first = self._copies(values, [each.initial for each in source.carried])
        last = self._copies(values, [each.next for each in source.carried])
        self._steps.add(source.index)
        if source.count and source.is_counted and self._is_uniform(source.count, mask):
            self._stretch((), mask, first)
            with builder.loop(self._uniform(source.count), source.index.name) as loop:
                self.values[source.index] = loop.index
                self._region(source.body.statements, mask, last)
            return

        def has_iteration(index: Value) -> Value:
            return builder.emit("lt", index, self._fetch(source.count)) if source.count else TRUE

        def proceeds() -> Value:
            following = has_iteration(builder.emit("add", self[source.index], ONE))
            return builder.emit("and", following, self._fetch(source.proceed or TRUE))

        running = self._array("running", BOOL)
        self._stretch((), mask, [*first, (running, lambda: has_iteration(ZERO))])
        with builder.loop(None, source.index.name) as loop:
            self.values[source.index] = loop.index
            inner = [*mask, lambda: builder.load(running, [self._thread])]
            self._region(source.body.statements, inner, [*last, (running, proceeds)])
            with builder.loop(running.shape[0], "thread") as threads:
                threads.origin = self._origin
                found = builder.carry(threads, FALSE, "any_running")
                found.next = builder.emit("or", found.value, builder.load(running, [threads.index]))
            loop.proceed = found.result
