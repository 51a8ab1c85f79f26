"""Applies `Checkpoint`, so that a scan's tape is short enough for registers:

for t: tape[t] = h; h = f(h)           for chunk: kept[chunk] = h; for t: h = f(h)
for t backwards: use(tape[t])    ->    for chunk backwards:
                                         h = kept[chunk]; for t: tape[t] = h; h = f(h)
                                         for t backwards: use(tape[t])
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import ONE, Block, Buffer, For, Procedure, Role, Statement, Store, Value
from opwright.compiler.schedule.cuda import rows
from opwright.compiler.schedule.cuda.rows import unclamped
from opwright.compiler.schedule.cuda.steps import Checkpoint
from opwright.compiler.terms import Term


class Pair(NamedTuple):
    forward: For
    reverse: For
    tapes: list[Buffer]


def find(block: Block) -> list[Pair]:
    """The loops of the block that only fill tapes from inputs, each with the one loop that reads those backwards."""
    pairs, sites = [], ir.sites(block)
    for loop in (each for each in block.statements if isinstance(each, For) and each.is_counted and each.carried):
        touched = dict.fromkeys(buffer for each in ir.walk(loop) for buffer in ir.buffers(each))
        tapes = [buffer for buffer in touched if buffer.role is not Role.INPUT]
        declared = {each.buffer for each in block.statements if isinstance(each, ir.Allocate)}
        if not tapes or not declared.issuperset(tapes) or any(each.follows for each in loop.carried):
            continue
        reverse = next(iter(sites[tapes[0]][-1].around), None)
        if isinstance(reverse, For) and all(_passes(sites[tape], loop, reverse) for tape in tapes):
            pairs.append(Pair(loop, reverse, tapes))
    return [pair for pair in pairs if sum(other.reverse is pair.reverse for other in pairs) == 1]


def _passes(sites: list[ir.Site], forward: For, reverse: For) -> bool:
    """Whether each iteration writes its own element of the tape, and its counterpart reads it."""
    store, *loads = sites
    if not (reverse.count and forward.count and reverse.is_counted) or any(each.follows for each in reverse.carried):
        return False
    mirrored = _mirrored(reverse)
    return (
        ranges.offset(unclamped(reverse.count), unclamped(forward.count)) == 0
        and (store.is_store and not store.combine and store.around == (forward,) and store.index == (forward.index,))
        and all(not s.is_store and s.around[:1] == (reverse,) and ranges.terms(s.index[0]) == mirrored for s in loads)
    )


def cacheable(pair: Pair) -> dict[Hashable, rows.Row]:
    """The rows of inputs that each step of both loops reads, at its place on the tape."""
    is_aligned = not rows.is_backwards(pair.forward) and rows.is_backwards(pair.reverse)
    return {key: row for key, row in rows.in_loop(pair.forward).items() if is_aligned and not row.guards}


def _mirrored(loop: For) -> ranges.Linear:
    assert loop.count
    return ranges.combine(ranges.terms(loop.count), {ONE: 1, loop.index: 1}, 1, -1)


def apply(procedure: Procedure, steps: Sequence[Checkpoint]) -> Procedure:
    return _Checkpoints(procedure, steps).run() if steps else procedure


class _Checkpoints(Copier):
    def __init__(self, source: Procedure, steps: Sequence[Checkpoint]) -> None:
        super().__init__(source)
        by_label = {step.loop: step for step in steps}
        blocks = (source.body, *(block for each in source.statements() for block in ir.blocks(each)))
        pairs = [pair for block in blocks for pair in find(block) if pair.forward.label in by_label]
        assert len(pairs) == len(steps)
        self._pairs = {loop: (pair, by_label[pair.forward.label]) for pair in pairs for loop in pair[:2]}
        self._tapes = {tape for pair in pairs for tape in pair.tapes}
        self._kept: dict[For, list[tuple[Buffer, Value]]] = {}
        self._slot: dict[Buffer, Value | None] = {}  # where this iteration is on each short tape
        self._caches: dict[Statement, Buffer] = {}  # by load
        self._position = ONE  # of this iteration, along the scan

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self._tapes:
            super().allocate(buffer)

    def store(self, store: Store) -> None:
        if store.buffer not in self._tapes:
            super().store(store)
        elif slot := self._slot[store.buffer]:
            self.builder.store(self.buffers[store.buffer], [slot], self[store.value])

    def load(self, load: Value) -> Value:
        if load in self._caches:
            return self.builder.load(self._caches[load], [self._position])
        slot = self._slot.get(load.attribute)
        return self.builder.load(self.buffers[load.attribute], [slot]) if slot else super().load(load)

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, For) or statement not in self._pairs:
            return super().statement(statement)
        pair, step = self._pairs[statement]
        self.builder.place = statement.place
        count = Term(self.builder, self[statement.count or ONE])
        chunks = count.like(0).trip_count(count, step.steps)
        results = (self._forward if statement is pair.forward else self._reverse)(pair, step, count, chunks)
        self.values.update(zip((each.result for each in statement.carried), results, strict=True))
        self.values[statement.iterations] = count.max(0).value
        return None

    def _fill_caches(self, pair: Pair, step: Checkpoint, count: Term) -> None:
        builder, backwards = self.builder, rows.in_loop(pair.reverse)
        found = {key: row for key, row in cacheable(pair).items() if row.buffer.name in step.cached}
        arrays = [
            builder.allocate(f"{row.buffer.name}_row", row.buffer.type, [count.max(0).value], Role.ROW)
            for row in found.values()
        ]
        with builder.loop(count.value, pair.forward.index.name) as loop:
            loop.label, self.values[pair.forward.index] = step.fill, loop.index
            for (key, row), array in zip(found.items(), arrays, strict=True):
                self.block(Block(statements=dependence.slice_of(pair.forward.body, row.sites[0].index)))
                builder.store(array, [loop.index], builder.load(row.buffer, self.each(row.sites[0].index)))
                sites = [*row.sites, *(backwards[key].sites if key in backwards else ())]
                self._caches.update({site.statement: array for site in sites})

    def _forward(self, pair: Pair, step: Checkpoint, count: Term, chunks: Term) -> list[Value]:
        builder, source = self.builder, pair.forward
        if step.cached:
            self._fill_caches(pair, step, count)
        # One array for each type, as each would take registers for its address.
        types = [each.value.type for each in source.carried]
        shapes = {type: [chunks.value, ir.constant(types.count(type))] for type in types}
        arrays = {type: builder.allocate("state_tape", type, shape, Role.TAPE) for type, shape in shapes.items()}
        kept = self._kept[source] = [(arrays[type], ir.constant(types[:i].count(type))) for i, type in enumerate(types)]

        def keep(chunk: Value, states: list[Value]) -> None:
            for (array, column), state in zip(kept, states, strict=True):
                builder.store(array, [chunk, column], state)

        uses = dependence.use_counts(*self.source.body.statements)
        needs_last_chunk = any(uses[each.result] for each in source.carried)
        with builder.loop((chunks if needs_last_chunk else chunks - 1).value, "chunk") as loop:
            loop.label = f"{source.label}.chunk"
            carried = [builder.carry(loop, self[each.initial], each.value.name) for each in source.carried]
            keep(loop.index, [each.value for each in carried])
            first = Term(builder, loop.index) * step.steps
            ends = self._chunk(
                pair, source, source.label, first, (count - first).min(step.steps), [e.value for e in carried]
            )
            for each, end in zip(carried, ends, strict=True):
                each.next = end
        if not needs_last_chunk:
            with builder.when((chunks > 0).value):
                keep((chunks - 1).value, [each.result for each in carried])
        return [each.result for each in carried]

    def _reverse(self, pair: Pair, step: Checkpoint, count: Term, chunks: Term) -> list[Value]:
        builder, source = self.builder, pair.reverse
        found = reductions.find(source)
        is_sum = [found.get(each) == "add" and not each.ordered for each in source.carried]
        with builder.loop(chunks.value, "chunk") as loop:
            loop.label = f"{source.label}.chunk"
            carried = [builder.carry(loop, self[each.initial], each.value.name) for each in source.carried]
            chunk = chunks - 1 - loop.index
            first = chunk * step.steps
            length = (count - first).min(step.steps)
            for tape in pair.tapes:
                self.buffers[tape] = builder.allocate(tape.name, tape.type, [ir.constant(step.steps)], Role.TAPE)
            starts = [builder.load(array, [chunk.value, column]) for array, column in self._kept[pair.forward]]
            results = {each.result: self[each.result] for each in pair.forward.carried}
            self._chunk(pair, pair.forward, step.again, first, length, starts)
            self.values.update(results)
            # Each chunk's sum starts anew, so that a team need combine its threads' parts only after the last.
            starts = [
                identity("add", e.value.type) if sums else e.value for e, sums in zip(carried, is_sum, strict=True)
            ]
            ends = self._chunk(pair, source, source.label, first, length, starts)
            for each, end, sums in zip(carried, ends, is_sum, strict=True):
                each.next = builder.emit("add", each.value, end) if sums else end
        return [each.result for each in carried]

    def _chunk(
        self, pair: Pair, source: For, label: str, first: Term, length: Term, starts: list[Value]
    ) -> list[Value]:
        """The iterations of one of the pair's loops that belong to `length` elements of the tape, from `first`."""
        with self.builder.loop(length.value, source.index.name) as loop:
            loop.label, is_reverse = label, source is pair.reverse
            slot = length - 1 - loop.index if is_reverse else length.like(loop.index)
            index = first.like(self[source.count or ONE]) - 1 - (first + slot) if is_reverse else first + slot
            self.values[source.index], self._position = index.value, (first + slot).value
            self._slot.update(dict.fromkeys(pair.tapes, None if label == pair.forward.label else slot.value))
            copies = self.carry(loop, source.carried, starts)
            self.block(source.body)
            for each, copy in zip(source.carried, copies, strict=True):
                copy.next = self[each.next]
        return [each.result for each in copies]
