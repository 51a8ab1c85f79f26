"""Applies `Vectorise`: a loop's index becomes a ramp, and whatever depends on it becomes a vector.

A branch or a loop that lanes take differently runs under a mask. An array that is declared inside gets a last axis
with an element for each lane. Scalar code that touches memory runs only where at least one lane is on.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Action,
    Block,
    Buffer,
    Carried,
    For,
    If,
    Procedure,
    Store,
    Value,
)
from opwright.compiler.lower.memory import constant_size
from opwright.compiler.schedule import borders
from opwright.compiler.schedule import lanes as analysis
from opwright.compiler.schedule.steps import Vectorise
from opwright.compiler.terms import Term

_UNGUARDED_COST = 12  # of a branch that runs even if no lane takes it
_FULL_WIDTH_ELEMENTS = 4096  # a larger array has only as many lanes as are in use


def apply(procedure: Procedure, steps: Sequence[Vectorise]) -> Procedure:
    """The reductions must be marked."""
    return _Vectorise(procedure, {step.loop: step for step in steps}).run() if steps else procedure


def transposed(loop: For, lanes: analysis.Lanes) -> tuple[Value, Store] | None:
    """The load and the store, if the loop only copies between each lane's row of a tensor and a local array."""
    match loop.body.statements:
        case [Value(op="load") as load, Store() as store] if store.value is load and store.combine in ("", "add"):
            pair = [(load.attribute, load.args), (store.buffer, store.index)]
        case _:
            return None
    (array, inside), (tensor, outside) = pair if load.attribute.is_local else reversed(pair)
    if not array.is_local or tensor.is_local or array.doubled or tensor.doubled or not array.type.is_float:
        return None
    if array not in lanes.arrays:  # all lanes share it, so its last axis must be theirs
        if not inside or lanes.stride(inside[-1]) != 1:
            return None
        inside = inside[:-1]
    is_copy = loop.is_counted and not (
        loop.carried or lanes.diverges(loop) or (store.combine and store.buffer is array)
    )
    is_row = inside[-1:] == outside[-1:] == (loop.index,) and loop.index not in (*inside[:-1], *outside[:-1])
    strides = [lanes.stride(value) for value in outside]
    is_linear = not lanes.varies(*inside) and None not in strides and any(strides)
    return (load, store) if is_copy and is_row and is_linear else None


def _transposed_block(loop: For, lanes: analysis.Lanes) -> tuple[For, Value, Store] | None:
    """Likewise for two loops that copy the whole of the last two axes. It also gives the inner loop."""
    match loop.body.statements:
        case [For() as inner] if loop.is_counted and not loop.carried and (copy := transposed(inner, lanes)):
            sides = [(copy[0].attribute, copy[0].args), (copy[1].buffer, copy[1].index)]
            is_whole = all(
                (index[-2:], buffer.shape[-2:]) == ((loop.index, inner.index), (loop.count, inner.count))
                and loop.index not in index[:-2]
                for buffer, index in sides
            )
            return (inner, *copy) if is_whole else None
    return None


def is_harmless(block: Block, lanes: analysis.Lanes) -> bool:
    """Whether a branch is short, and does nothing under an empty mask."""
    inside = ir.walk(*block.statements)
    accesses = filter(None, map(ir.access, inside))
    is_masked = all(lanes.step(*each) in (1, -1) and each[0] not in lanes.arrays for each in accesses)
    is_plain = all(isinstance(each, Value | Store | If) for each in inside)
    return is_plain and is_masked and sum(map(sizes.cost, inside)) <= _UNGUARDED_COST


class _Vectorise(Copier):
    def __init__(self, source: Procedure, steps: Mapping[str, Vectorise]) -> None:
        super().__init__(source)
        self._steps = steps
        self._lanes: analysis.Lanes | None = None  # inside a vectorised loop
        self._width, self._is_full = 0, False
        self._used = ZERO  # how many lanes hold iterations
        self._mask = self._in_use = TRUE  # the lanes that run this statement; those that hold iterations
        self._bordered: dict[Block, list[Value]] = {}
        self._given: dict[Value, Value] = {}  # copies that are made ahead of their turn
        contractions = (each for each in source.statements() if isinstance(each, Action))
        self._operands = {b for each in contractions if each.op in ("multiply", "outer_add") for b in each.buffers}

    @contextlib.contextmanager
    def _masked(self, mask: Value) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    def _term(self, value: Value) -> Term:
        return Term(self.builder, value)

    def _across(self, op: str, value: Value, neutral: Value) -> Value:
        """Combines the lanes that are on."""
        chosen = self.builder.emit("splat", self._term(self._mask).select(value, neutral).value, lanes=self._width)
        return self.builder.emit("reduce", chosen, attribute=op)

    def _largest(self, value: Value) -> Value:
        return self._across("max", value, ZERO) if value.lanes else value

    # Loops.

    def lanes(self, carried: Carried) -> int:
        return self._width if self._lanes and self._lanes.varies(carried.value) else 0

    def statement(self, statement: ir.Statement) -> None:
        self.builder.place = statement.place
        if not isinstance(statement, For):
            super().statement(statement)
        elif self._lanes is None and statement.label in self._steps:
            self._vectorise(statement, self._steps[statement.label])
        elif self._lanes and (copy := transposed(statement, self._lanes)):
            self._transpose(statement, *copy)
        elif self._lanes and (block := _transposed_block(statement, self._lanes)):
            self._transpose_block(statement, *block)
        elif self._lanes and self._lanes.diverges(statement):
            self._divergent_loop(statement)
        else:
            self.loop(statement)

    def _vectorise(self, source: For, step: Vectorise) -> None:
        assert source.count
        count, done = self._term(self[source.count]).max(0), self._term(ZERO)
        state = list(self.each(each.initial for each in source.carried))
        self._lanes = analysis.Lanes(source)
        self._is_full, self._bordered = step.is_full, borders.find(self._lanes) if step.splits_borders else {}
        if step.tail or step.is_exact:
            strips = count.shr(step.width.bit_length() - 1)
            state, done = self._strips(source, done, strips.value, step.width, None, state), strips * step.width
        if not step.is_exact:
            width = step.tail or step.width
            strips = (count - done + (width - 1)).shr(width.bit_length() - 1)
            state = self._strips(source, done, strips.value, width, count.value, state)
        self._lanes, self._bordered = None, {}
        self.values.update(zip((each.result for each in source.carried), state, strict=True))
        self.values[source.iterations] = count.value

    def _strips(
        self, source: For, first: Term, count: Value, width: int, end: Value | None, state: list[Value]
    ) -> list[Value]:
        """Runs `count` vectors of iterations from `first`, masked from `end` on. Returns the reductions' results."""
        builder, self._width = self.builder, width
        if count is ZERO:
            return state
        with builder.branch() if state else contextlib.nullcontext() as entered:
            with builder.loop(count, source.index.name) as loop:
                loop.label = source.label
                base = first + self._term(loop.index) * width
                index = self.values[source.index] = builder.emit("ramp", base.value, ONE, lanes=width)
                self._in_use = (self._term(index) < end).value if end else TRUE
                self._used = ir.constant(width) if self._in_use is TRUE else (base.like(end) - base).min(width).value
                copies = self.carry(loop, source.carried, list(map(analysis.start, source.carried, state)))
                with self._masked(self._in_use):
                    self._iterate(source, copies)
            parts = [each.result for each in copies]
            results = analysis.finish(builder, source.carried, state, parts, "reduce")
        if not entered:
            return []
        return builder.join(builder.emit("lt", ZERO, count), entered, None, list(zip(results, state, strict=True)))

    def _iterate(self, source: For, copies: Sequence[Carried]) -> None:
        self.block(source.body)
        for each, copy in zip(source.carried, copies, strict=True):
            copy.next = self.builder.emit("select", self._mask, self[each.next], copy.value)

    def _divergent_loop(self, source: For) -> None:
        """It runs until the last lane is done."""
        builder, count = self.builder, self.optional(source.count)
        initials = self.each(each.initial for each in source.carried)
        with builder.loop(count and self._largest(count), source.index.name) as loop:
            loop.label, self.values[source.index], index = source.label, loop.index, self._term(loop.index)
            copies, running = self.carry(loop, source.carried, initials), self._term(self._mask)
            if source.proceed:
                alive = builder.carry(loop, self._mask, "alive", self._width)
                iterations = builder.carry(loop, ZERO, "iterations", self._width)
                running = self._term(alive.value)
            if down := analysis.countdown(source):
                index = self._term(loop.count or ZERO) - 1 - index
                self._given[down] = index.value
            running = running & (index < count) if count and count.lanes else running
            with self._masked(running.value):
                self._iterate(source, copies)
            if source.proceed:
                goes_on = running & self[source.proceed]
                alive.next = (goes_on & (index + 1 < count) if count and count.lanes else goes_on).value
                iterations.next, loop.proceed = (
                    running.select(index + 1, iterations.value).value,
                    builder.emit("any", alive.next),
                )
        self.values[source.iterations] = (
            iterations.result if source.proceed else builder.emit("max", count or ZERO, ZERO)
        )

    # Branches.

    def block(self, block: Block) -> None:
        if not (self._lanes and block in self._bordered):
            return super().block(block)

        def early(value: Value) -> Value:
            self.block(Block(statements=dependence.slice_of(block, [value])))
            return self[value]

        builder, is_inside, ramps = self.builder, self._term(TRUE), {}
        for index in self._bordered[block]:
            first, is_contiguous = borders.first_lane(builder, index, self._lanes, self._width, early)
            ramps[index], is_inside = (
                builder.emit("ramp", first.value, ONE, lanes=self._width),
                is_inside & is_contiguous,
            )
        owner = next(each for each in ir.walk(self._lanes.loop) if block in ir.blocks(each))
        results, arms, copies = [value for value in dict.fromkeys(ir.operands(owner)) if value.block is block], [], []
        for given in (ramps, {}):
            self._given |= given
            with builder.branch() as arm:
                super().block(block)
            self._given = {value: copy for value, copy in self._given.items() if value not in given}
            arms.append(arm)
            copies.append(self.each(results))
        joined = builder.join(is_inside.value, arms[0], arms[1], list(zip(*copies, strict=True)))
        return self.values.update(zip(results, joined, strict=True))

    def operation(self, value: Value) -> Value:
        return self._given.get(value) or super().operation(value)

    def branch(self, source: If) -> None:
        condition = self._term(self[source.condition])
        if not condition.value.lanes:
            return super().branch(source)
        first = self._masked_arm(source, source.then, (condition & self._mask).value)
        second = self._masked_arm(source, source.otherwise, (~condition & self._mask).value)
        return self.after_branch(source, [condition.select(a, b).value for a, b in zip(first, second, strict=True)])

    def _masked_arm(self, source: If, block: Block, mask: Value) -> list[Value]:
        with self._masked(mask):
            if self._lanes and is_harmless(block, self._lanes):
                return self.arm(source, block)
            with self.builder.branch() as taken:
                values = self.arm(source, block)
        pairs = [(value, ir.constant(0, value.type) if taken.contains(value) else value) for value in values]
        self.builder.place = source.place
        return self.builder.join(self.builder.emit("any", mask), taken, None, pairs)

    def check(self, check: ir.Check) -> None:
        emit, condition = self.builder.emit, self[check.condition]
        if not any(self[value].lanes for value in ir.operands(check)):
            return super().check(check)
        fails = emit("splat", emit("and", self._mask, emit("not", condition)), lanes=self._width)
        with self.builder.when(emit("any", fails)):
            self.builder.check(
                FALSE, *(p if isinstance(p, str) else emit("first_lane", fails, self[p]) for p in check.message)
            )
        return None

    # Memory.

    def allocate(self, buffer: Buffer) -> None:
        if self._lanes is None:
            return super().allocate(buffer)
        is_small = (constant_size(buffer) or _FULL_WIDTH_ELEMENTS) < _FULL_WIDTH_ELEMENTS
        lanes = ir.constant(self._width) if is_small or self._is_full or buffer in self._operands else self._used
        self.buffers[buffer] = dataclasses.replace(buffer, shape=(*map(self._largest, self.each(buffer.shape)), lanes))
        return self.builder.append(ir.Allocate(self.buffers[buffer]))

    def grow(self, grow: ir.Grow) -> None:
        self.builder.append(ir.Grow(self.buffer(grow.buffer), self._largest(self[grow.size])))

    @property
    def _lane(self) -> Value:
        return self.builder.emit("ramp", ZERO, ONE, lanes=self._width)

    def _address(self, buffer: Buffer, source: Sequence[Value], writes: bool) -> tuple[tuple[Value, ...], Value | None]:
        """The index and the mask of an access."""
        index, mask = self.each(source), None if self._mask is TRUE else self._mask
        if self._lanes is None or buffer not in self._lanes.arrays:
            return index, mask
        has_all_lanes = self.buffer(buffer).shape[-1].number == self._width and not any(i.lanes for i in index)
        needs_no_mask = has_all_lanes and (not writes or self._mask is self._in_use)
        return (*index, self._lane), None if needs_no_mask else mask

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), *self._address(load.attribute, load.args, writes=False))

    def store(self, store: Store) -> None:
        (index, mask), value = self._address(store.buffer, store.index, writes=True), self[store.value]
        if self._lanes and not any(each.lanes for each in index):  # all lanes reach one element
            if store.combine:
                value = self._across(store.combine, value, identity(store.combine, value.type))
            else:
                on = self.builder.emit("splat", self._mask, lanes=self._width)
                value = self.builder.emit("first_lane", on, value)
            mask = None
        self.builder.store(self.buffer(store.buffer), index, value, store.combine, mask)

    def action(self, action: Action) -> None:
        if self._lanes is None:
            return super().action(action)
        args = (*self.each(action.args), *([self._lane] if action.op in ("multiply", "outer_add") else []))
        is_masked = self._mask is not TRUE and any(each.lanes for each in args) and action.op != "prefetch"
        buffers = [self.buffer(each) for each in action.buffers]
        self.builder.act(action.op, buffers, args, action.attribute, self._mask if is_masked else None)
        return None

    def _transpose_block(self, source: For, inner: For, load: Value, store: Store) -> None:
        """Where the tensor has no gaps between its rows, the two axes are copied as one."""
        assert source.count and inner.count
        builder = self.builder
        is_dense = ir.argument(ir.BOOL, "dense", load.attribute.name) if load.attribute.role is ir.Role.INPUT else TRUE
        with builder.when(is_dense):
            self.values[source.index] = ZERO
            self._transpose(inner, load, store, builder.emit("mul", self[source.count], self[inner.count]))
        if is_dense is not TRUE:
            with builder.when(builder.emit("not", is_dense)):
                self.loop(source)

    def _transpose(self, source: For, load: Value, store: Store, count: Value | None = None) -> None:
        assert source.count
        is_inward, self.values[source.index] = store.buffer.is_local, ZERO
        inside, outside = (store.index, load.args) if is_inward else (load.args, store.index)
        *outer, _, lane = self._address(store.buffer if is_inward else load.attribute, inside, writes=False)[0]
        args = count or self[source.count], *outer, lane, *self.each(outside[:-1])
        op, buffers = "transpose_in" if is_inward else "transpose_out", (store.buffer, load.attribute)
        self.builder.act(
            op, list(map(self.buffer, buffers)), args, store.combine, None if self._mask is TRUE else self._mask
        )
        self.values[source.iterations] = self.builder.emit("max", self[source.count], ZERO)
