"""Estimates the cycles of a launch on a large GPU, such as an H100. Only the order of the estimates matters.

A launch takes the time in which the multiprocessors issue its warps' instructions and fetch their sectors, plus the
time that one thread waits for its own results, once for each time that the card is filled.
"""

from __future__ import annotations

from collections.abc import Container

from opwright.compiler import ir, ranges, sizes
from opwright.compiler.ir import Buffer, For, Statement, Value
from opwright.compiler.lower.memory import constant_size

WARP, BLOCK = 32, 128  # threads; a block has so many if its teams are no larger than a warp
SHARED_ELEMENTS = 16000  # floats, in a block
_PROCESSORS, _RESIDENT_THREADS = 132, 132 * 1024
# Cycles of a multiprocessor, for a warp's instruction and for 32 bytes. Half of the instructions hide behind memory.
_ISSUE, _SECTOR = 0.125, 2
_LATENCY, _LOAD_LATENCY = 1.5, 150  # cycles that a thread waits, as some of its instructions and loads overlap
_CACHED = 0.25  # of a sector's cost, where the next iteration uses the same one
_ATOMIC = 4  # sectors


class Model:
    """The cycles that each part of one thread's work adds to a launch of this many threads."""

    def __init__(self, threads: float, team: int, items: Container[Value | Buffer]) -> None:
        self._by_item = items  # the values that change from one item to the next
        warps, waves = max(threads / WARP / _PROCESSORS, team / WARP, 1), max(1, threads / _RESIDENT_THREADS)
        self.instruction = warps * _ISSUE + waves * _LATENCY
        self.sector = warps * _SECTOR
        self.wait = waves * _LOAD_LATENCY
        self.barrier = self.instruction * (1 if team <= WARP else 4)
        self.reduction = self.instruction * 10 + 3 * self.barrier * (team > WARP)
        self.scatter = self.sector * _ATOMIC * 8

    def statement(
        self, statement: Statement, across: Value | None, varying: Container[Value | Buffer], run: int
    ) -> float:
        """`across` is the index along which a warp's threads run, and `varying` has what depends on it.

        A thread waits once for the loads of `run` iterations.
        """
        if not (accessed := ir.access(statement)):
            return self.instruction * sizes.cost(statement)
        buffer, index = accessed
        if buffer.is_local and (constant_size(buffer) or 65) <= 64:
            return self.instruction
        is_read = isinstance(statement, Value) or bool(getattr(statement, "combine", ""))
        sectors = _sectors(buffer, index, across, varying, self._by_item)
        return 2 * self.instruction + sectors * self.sector + self.wait * is_read * min(1, sectors / 4) / run


def _sectors(
    buffer: Buffer,
    index: tuple[Value, ...],
    across: Value | None,
    varying: Container[Value | Buffer],
    by_item: Container[Value | Buffer],
) -> float:
    if buffer.is_local and buffer in varying:  # each thread has its own, and they are interleaved
        return 4
    moving = [axis for axis, value in enumerate(index) if value in varying]
    if not moving or across is None:
        return _CACHED
    stride = ranges.stride(index[-1], across) if moving == [len(index) - 1] else None
    if stride is not None:
        return min(WARP, 4 * max(1, abs(stride)))
    return WARP if index[-1] in varying or index[-1] in by_item else 4 + WARP * _CACHED


def iteration(model: Model, loop: For) -> float:
    return model.instruction * (2 + len(loop.carried))
