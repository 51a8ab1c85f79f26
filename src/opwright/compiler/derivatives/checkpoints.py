"""Shortens the tape of a long loop that keeps overwriting arrays, at the price of running it once more.

The loop is cut into chunks, and each chunk works on copies of the arrays:

    for t: step(state)   ->   for chunk: { own = state; for t in chunk: step(own); state = own }

The usual rules then tape `state` once for each chunk, and `own` only while the backward is in that chunk.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir, ranges, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, Procedure, Role
from opwright.compiler.sizes import Sizes
from opwright.compiler.terms import Term

_SMALL_STATE = 256  # elements. Where sizes are not known, a larger state is checkpointed
_LONG_TAPE, _HUGE_TAPE = 2**18, 2**23  # elements, for one item
_LENGTHS = (16, 64, 256)  # of a chunk; the best is the square root of the count
_CHEAP_STEP = 64  # operations for each element of the state. A dearer step is repeated only to avoid a huge tape


def insert(procedure: Procedure, known: Sizes) -> Procedure:
    loops = (each for each in procedure.body.statements if isinstance(each, For) and each.is_counted)
    found = {loop: arrays for loop in loops if (arrays := _state(loop)) and _is_worthwhile(loop, arrays, known)}
    return _Chunks(procedure, found, known).run() if found else procedure


def _state(loop: For) -> list[Buffer]:
    """The arrays that each iteration reads and overwrites about whole."""
    inner = [each.count for each in ir.walk(loop)[1:] if isinstance(each, For) and each.count]

    def is_swept(size: ir.Value) -> bool:
        return size.number is not None or any(ranges.offset(count, size) is not None for count in inner)

    return [
        array
        for array, sites in dependence.outer_sites(loop).items()
        if array.role is Role.ARRAY and all(map(is_swept, array.shape)) and not all(site.is_store for site in sites)
        if not any(loop.index in ranges.terms(value) for site in sites for value in site.index)
    ]


def _is_worthwhile(loop: For, arrays: list[Buffer], known: Sizes) -> bool:
    state = Term(known.builder, sizes.total(sizes.volume(array.shape) for array in arrays))
    if known.example is None:
        is_cheap = _depth(loop) <= 1 + max(len(array.shape) for array in arrays)
        return is_cheap and not known.falls_below(state.value, _SMALL_STATE)
    tape, step = (state * sizes.volume([loop.count])).value, (state.like(sizes.work(loop.body)) / state).value
    if not known.exceeds(tape, _LONG_TAPE) or not known.exceeds(step, 1):
        return False
    return known.exceeds(tape, _HUGE_TAPE) or known.falls_below(step, _CHEAP_STEP)


def _depth(statement: ir.Statement) -> int:
    inside = (_depth(each) for block in ir.blocks(statement) for each in block.statements)
    return isinstance(statement, For) + max(inside, default=0)


class _Chunks(Copier):
    def __init__(self, source: Procedure, arrays: dict[For, list[Buffer]], known: Sizes) -> None:
        super().__init__(source)
        self._arrays, self._sizes = arrays, known

    def _copy(self, target: Buffer, source: Buffer) -> None:
        with self.builder.nest(source.shape) as index:
            self.builder.store(target, index, self.builder.load(source, index))

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, For) or statement not in self._arrays:
            return super().statement(statement)
        assert statement.count
        builder, builder.place = self.builder, statement.place
        count, outer = (
            Term(builder, self[statement.count]),
            {each: self.buffer(each) for each in self._arrays[statement]},
        )
        length = next(
            (n for n in _LENGTHS if self._sizes.falls_below(sizes.volume([statement.count]), 4 * n * n)), _LENGTHS[1]
        )
        with builder.loop(((count + (length - 1)) / length).value, "chunk") as chunks:
            chunks.origin = "made"
            between = self.carry(chunks, statement.carried, self.each(each.initial for each in statement.carried))
            for array, kept in outer.items():
                self.buffers[array] = dataclasses.replace(kept, name=f"{kept.name}_chunk")
                builder.append(ir.Allocate(self.buffers[array]))
                self._copy(self.buffers[array], kept)
            first = Term(builder, chunks.index) * length
            with builder.loop((count - first).min(length).value, statement.index.name) as loop:
                within = self.carry(loop, statement.carried, [each.value for each in between])
                self.values[statement.index] = (first + loop.index).value
                self.block(Block(statements=statement.body.statements))
                for each, copy in zip(statement.carried, within, strict=True):
                    copy.next = self[each.next]
            builder.place = statement.place
            for array, kept in outer.items():
                self._copy(kept, self.buffers[array])
        for each, whole, part in zip(statement.carried, between, within, strict=True):
            whole.next, self.values[each.result] = part.result, whole.result
        self.buffers.update(outer)
        self.values[statement.iterations] = count.max(0).value
        return None
