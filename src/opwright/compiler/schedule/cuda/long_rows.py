"""Reads a row that is too long for registers once, not twice, for its maximum and its sum of exponentials.

for j: m = max(m, x[j])          for tile: for j in tile: k = max(k, x[j])
for j: s += exp(x[j] - m)   ->             for j in tile: part += exp(x[j] - k)
                                           s = s * exp(m - k) + part; m = k
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from opwright.compiler import dependence, ir, reductions, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import Block, Carried, For, Procedure, Role, Statement, Value
from opwright.compiler.sizes import Sizes
from opwright.compiler.terms import Term

MAX_ROW = 2**15  # elements that a block can hold in registers
TILE = 2**13


class _Pair(NamedTuple):
    first: For
    second: For
    shift: Value  # the maximum, as the second loop has it
    scaled: list[Carried]  # the sums of exponentials


def tile(procedure: Procedure, known: Sizes) -> Procedure:
    blocks = (procedure.body, *(block for each in procedure.statements() for block in ir.blocks(each)))
    pairs = [pair for block in blocks for pair in _pairs(block) if known.exceeds(pair.first.count or ir.ONE, MAX_ROW)]
    return _Tile(procedure, pairs).run() if pairs else procedure


def is_tile(count: Value) -> bool:
    return count.op == "min" and any(arg.number == TILE for arg in count.args)


def _pairs(block: Block) -> Iterator[_Pair]:
    for first, second in itertools.pairwise(each for each in block.statements if isinstance(each, For)):
        if not (first.count is second.count and _only_reduces(first) and _only_reduces(second)):
            continue
        maximum, *others = first.carried
        if others or maximum.next.op not in ("max", "fmax", "above") or {e.next.op for e in second.carried} != {"add"}:
            continue
        between = block.statements[block.statements.index(first) : block.statements.index(second)]
        made = {value for each in between for value in ir.defined(each)}
        needed = [value for value in dependence.use_counts(second) if value in made]
        if len(needed) != 1 or _undetached(needed[0]) is not maximum.result:
            continue
        if not all(isinstance(each, Value | ir.Store) for each in between[1:]):
            continue
        if any(each.ordered for each in second.carried):
            continue
        moving = dependence.dependents(second.body, needed)
        scaled = [each for each in second.carried if each.next in moving]
        if scaled and all(_is_exponential(each, needed[0], first, second) for each in scaled):
            yield _Pair(first, second, needed[0], scaled)


def _only_reduces(loop: For) -> bool:
    inside, found = loop.body.statements, reductions.find(loop)
    is_pure = all(isinstance(e, Value) and (e.op != "load" or e.attribute.role is Role.INPUT) for e in inside)
    is_free = all(each in found and each.value.type.is_float for each in loop.carried)
    return bool(loop.carried and loop.count and sizes.is_known(loop.count)) and loop.is_counted and is_pure and is_free


def _undetached(value: Value) -> Value:
    return _undetached(value.args[0]) if value.op in ("detach", "saved") else value


def _is_exponential(total: Carried, shift: Value, first: For, second: For) -> bool:
    """Whether it sums exp(v - shift) from zero, for the same v as the first loop compares."""

    def is_same(a: Value, b: Value, depth: int = 0) -> bool:
        a, b = _undetached(a), _undetached(b)
        if a is b or not a.args or depth > 8:
            return a is b or (a, b) == (first.index, second.index)
        is_alike = (a.op, a.type, a.attribute, len(a.args)) == (b.op, b.type, b.attribute, len(b.args))
        return is_alike and all(is_same(x, y, depth + 1) for x, y in zip(a.args, b.args, strict=True))

    term = reductions.term(total)
    if total.initial.number != 0 or term.op != "exp" or term.args[0].op != "sub":
        return False
    return term.args[0].args[1] is shift and is_same(reductions.term(first.carried[0]), term.args[0].args[0])


class _Tile(Copier):
    def __init__(self, source: Procedure, pairs: list[_Pair]) -> None:
        super().__init__(source)
        self._pairs = {loop: pair for pair in pairs for loop in pair[:2]}

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, For) or statement not in self._pairs:
            super().statement(statement)
        elif statement is self._pairs[statement].first:
            self.builder.place = statement.place
            self._both(self._pairs[statement])

    def _both(self, pair: _Pair) -> None:
        builder, count = self.builder, Term(self.builder, self[pair.first.count or ir.ONE])
        sources = [*pair.first.carried, *pair.second.carried]
        with builder.loop(count.like(0).trip_count(count, TILE).value, "tile") as tiles:
            tiles.origin = "made"
            maximum, *sums = (builder.carry(tiles, self[each.initial], each.value.name) for each in sources)
            start = Term(builder, tiles.index) * TILE
            length = (count - start).min(TILE)
            (maximum.next,) = self._part(pair.first, start, length, [maximum.value])
            so_far = Term(builder, maximum.next)
            shift = so_far.equals(-math.inf).select(0, so_far)
            self.values[pair.shift] = shift.value
            parts = self._part(pair.second, start, length, [identity("add", each.value.type) for each in sums])
            for source, total, part in zip(pair.second.carried, sums, parts, strict=True):
                factor = (Term(builder, maximum.value) - shift).exp() if source in pair.scaled else 1
                total.next = (Term(builder, total.value) * factor + part).value
        self.values.update({source.result: each.result for source, each in zip(sources, tiles.carried, strict=True)})
        for each in (each.result for each in pair.scaled):  # every term of such a row is exp(-inf + inf)
            is_all_infinite = Term(builder, maximum.result).equals(-math.inf)
            self.values[each] = is_all_infinite.select(math.nan, self[each]).value

    def _part(self, source: For, start: Term, length: Term, initials: list[Value]) -> list[Value]:
        with self.builder.loop(length.value, source.index.name) as loop:
            self.values[source.index] = (start + loop.index).value
            copies = self.carry(loop, source.carried, initials)
            self.block(source.body)
            for each, copy in zip(source.carried, copies, strict=True):
                copy.next = self[each.next]
        return [each.result for each in copies]
