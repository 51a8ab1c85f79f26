"""Estimates what a loop costs, one iteration at a time and in SIMD lanes. Costs are in simple scalar instructions."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.ir import INT, Block, Buffer, For, If, Statement, Store, Value
from opwright.compiler.operations import OPERATIONS
from opwright.compiler.schedule import vectorise
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.sizes import Sizes, cost, is_known

LATENCY = 8  # the least for an iteration that waits for a floating-point value from the one before
ENTRY, REDUCTION = 6, 16  # of starting a vector loop, and of combining the lanes of one vector
TRANSPOSE = 12  # of moving one register between rows and lanes
_VECTOR = 1.5  # a processor runs fewer vector instructions at once than scalar ones
_GATHER, _SCATTER = 2.5, 3.5  # for each lane
_AXIS = 3  # of an access that moves along the last axis but one, and twice that along an earlier one
_DIVERGENCE = 1.5  # lanes wait for the one with the longest loop


def varying_in(loop: For) -> set[Value | Buffer]:
    return dependence.dependents(loop.body, [loop.index, *(each.value for each in loop.carried)])


def distance(statement: Statement, varying: Container[Value | Buffer]) -> float:
    """What an access costs in cache misses, by the first axis along which it moves from one run to the next."""
    buffer, index = ir.access(statement) or (None, ())
    later_axes = next((len(index) - 1 - axis for axis, value in enumerate(index) if value in varying), 0)
    return _AXIS * min(later_axes, 2) if buffer and not buffer.is_local else 0


def iterations(loop: For, sizes: Sizes) -> int:
    """A count that depends on data is likely to come near the size of an axis that the loop's index runs along."""
    if loop.count and is_known(loop.count):
        return sizes.estimate(loop.count)
    axes = (
        pair
        for sites in ir.sites(loop.body).values()
        for site in sites
        for pair in zip(site.index, site.buffer.shape, strict=True)
    )
    along = (
        size
        for value, size in axes
        if is_known(size) and loop.index in (terms := ranges.terms(value)) and _is_from_edge(terms, loop)
    )
    return sizes.estimate(next(along, loop.count))


def _is_from_edge(terms: ranges.Linear, loop: For) -> bool:
    """Whether an index counts up from about zero, or down to it."""
    start = ranges.combine(terms, ranges.terms(loop.count), 1, -1) if loop.count and terms[loop.index] < 0 else terms
    return set(start) <= {loop.index, ir.ONE}


def iteration(loop: For, body: float) -> float:
    return max(body + 1, LATENCY if any(each.value.type.is_float for each in loop.carried) else 0)


class VectorCost(NamedTuple):
    """Of one vector of iterations."""

    sizes: Sizes
    lanes: Lanes
    width: int
    registers: int  # that hold one vector
    in_rows: Container[Statement] = ()  # accesses that `CacheRows` or `SumByLane` makes contiguous
    packed: Container[Statement] = ()  # and those that `Pack` does
    free: Container[Statement] = ()  # statements that another step takes over
    array_factor: float = 1  # of an access to the lanes' own arrays, which may not fit the nearest caches

    def block(self, block: Block, varying: Container[Value | Buffer] = ()) -> float:
        return sum(self.statement(each, varying) for each in block.statements if each not in self.free)

    def statement(self, statement: Statement, varying: Container[Value | Buffer]) -> float:
        lanes, one = self.lanes, self.registers * _VECTOR
        if isinstance(statement, For):
            count = iterations(statement, self.sizes)
            if vectorise.transposed(statement, lanes):
                return count * TRANSPOSE * self.registers
            body = self.block(statement.body, varying_in(statement))
            if lanes.diverges(statement):
                return REDUCTION + count * _DIVERGENCE * (body + one * (3 + len(statement.carried)))
            return count * iteration(statement, body)
        if isinstance(statement, If):
            arms = ir.blocks(statement)
            is_unguarded = all(vectorise.is_harmless(arm, lanes) for arm in arms)
            own = one * (1 if is_unguarded else 3) if lanes.diverges(statement) else 1
            return own + sum(self.block(arm, varying) for arm in arms)
        if statement in self.in_rows:
            return one
        if accessed := ir.access(statement):
            return (one if statement in self.packed else self._access(statement, *accessed)) + distance(
                statement, varying
            )
        if not isinstance(statement, Value) or lanes.stride(statement) is not None:
            return (
                one if lanes.varies(*ir.operands(statement)) and not isinstance(statement, Value) else cost(statement)
            )
        row = OPERATIONS[statement.op]
        if row.simd == "scalar":
            return (row.cost + 2) * self.width
        is_wide = any(
            each.type in (INT, ir.DOUBLE) and lanes.stride(each) is None for each in (statement, *statement.args)
        )
        return row.cost * one * (2 if is_wide else 1)

    def _access(self, statement: Statement, buffer: Buffer, index: tuple[Value, ...]) -> float:
        step, writes = self.lanes.step(buffer, index), isinstance(statement, Store)
        if step == 0:
            return 1 if not writes else self.registers + REDUCTION / (1 if self._moves(index) else 8)
        if step in (1, -1):
            return self.registers * _VECTOR * (1 + writes) * (self.array_factor if buffer in self.lanes.arrays else 1)
        return self.width * ((_SCATTER if writes else _GATHER) + distance(statement, self.lanes.strides) / 2)

    def _moves(self, index: tuple[Value, ...]) -> bool:
        """If not, what the lanes add to the element is summed in a register first."""
        return any(map(self.lanes.loop.body.contains, index))
