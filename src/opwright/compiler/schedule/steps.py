"""A schedule is a sequence of these steps. They name loops by their labels, and buffers by their names."""

from __future__ import annotations

import collections
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.ir import Procedure


class Pack(NamedTuple):
    """Works on a copy of the tensor that has this axis last. The other steps are for the procedure after this one."""

    tensor: str
    axis: int

    def __str__(self) -> str:
        return f"pack {self.tensor} along axis {self.axis}"


class Reorder(NamedTuple):
    """Nests these loops, which lie directly inside each other, in this order."""

    loops: tuple[str, ...]

    def __str__(self) -> str:
        return f"reorder {', '.join(self.loops)}"


class Shared(NamedTuple):
    buffer: str
    loops: tuple[str, ...]  # different iterations of these may reach one element
    combine: str


class Tasks(NamedTuple):
    """Cuts a nest of loops into tasks, for CPU threads or as one CUDA launch."""

    loops: tuple[str, ...]
    fastest: str = ""  # the loop that SIMD lanes or neighbouring GPU threads run along
    unit: int = 1  # it is cut at multiples of this
    shared: tuple[Shared, ...] = ()

    def __str__(self) -> str:
        shared = "".join(f", sharing {each.buffer} along {' and '.join(each.loops)}" for each in self.shared)
        return f"tasks over {', '.join(self.loops)}{shared}"


class Vectorise(NamedTuple):
    """Runs `width` iterations at once. What is left over runs `tail` at once under a mask; with 0, all is masked."""

    loop: str
    width: int
    tail: int = 0
    is_exact: bool = False  # nothing is left over, so nothing is masked
    is_full: bool = False  # most lanes are in use, so arrays get room for all
    splits_borders: bool = False  # see borders.py

    def __str__(self) -> str:
        rest = " exactly" if self.is_exact else f", then by {self.tail}" if self.tail else ""
        return f"vectorise {self.loop} by {self.width}{rest}{', borders apart' * self.splits_borders}"


class CacheRows(NamedTuple):
    """Keeps the rows of a tensor that the lanes of a loop use in a local array, where they lie side by side."""

    loop: str
    tensor: str

    def __str__(self) -> str:
        return f"cache rows of {self.tensor} for {self.loop}"


class Contract(NamedTuple):
    """Takes the matrix products out of the loop `rows`, to run them in blocks for all lanes of `loop`."""

    loop: str
    rows: str

    def __str__(self) -> str:
        return f"contract {self.rows} for {self.loop}"


class SumByLane(NamedTuple):
    """What the lanes of the loop add to one element of the buffer is summed in each lane, and combined afterwards."""

    loop: str
    buffer: str

    def __str__(self) -> str:
        return f"sum {self.buffer} by lane in {self.loop}"


class MergeShifted(NamedTuple):
    """What one iteration of the loop adds to neighbouring elements of the buffer is added as one vector."""

    loop: str
    buffer: str

    def __str__(self) -> str:
        return f"merge shifted additions to {self.buffer} in {self.loop}"


class Prefetch(NamedTuple):
    """While the loop reads a row of the tensor, asks the cache for the next row."""

    loop: str
    tensor: str

    def __str__(self) -> str:
        return f"prefetch {self.tensor} in {self.loop}"


Step = Pack | Reorder | Tasks | Vectorise | CacheRows | Contract | SumByLane | MergeShifted | Prefetch
Schedule = tuple[Step, ...]


def label(procedure: Procedure) -> Procedure:
    """Gives each loop a label, and each local array a name, of its own. Works in place."""
    loops, buffers = collections.Counter[str](), collections.Counter(tensor.name for tensor in procedure.tensors)

    def unique(name: str, taken: collections.Counter[str]) -> str:
        taken[name] += 1
        return name if taken[name] == 1 else f"{name}.{taken[name]}"

    for statement in procedure.statements():
        if isinstance(statement, ir.For):
            statement.label = statement.index.name = unique(statement.index.name.partition(".")[0] or "loop", loops)
        elif isinstance(statement, ir.Allocate):
            statement.buffer.name = unique(statement.buffer.name.partition(".")[0], buffers)
    return procedure
