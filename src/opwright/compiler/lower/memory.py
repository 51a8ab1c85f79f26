"""Decides where each local array lies on the CPU. schedule/cuda/placement.py does so for CUDA.

| `Buffer.memory` | |
|---|---|
| stack | in the function's frame |
| heap | in a block that each thread keeps from one item to the next |
"""

from __future__ import annotations

import math

from opwright.compiler import ir
from opwright.compiler.ir import Buffer, Procedure

_ARRAY, _STACK = 4096, 16384  # elements in one array, and in all


def constant_size(array: Buffer) -> int | None:
    sizes = [size.number for size in array.shape]
    return math.prod(sizes) if all(size and size > 0 for size in sizes) else None


def place(procedure: Procedure) -> Procedure:
    """Works in place."""
    grown, room = {each.buffer for each in procedure.statements() if isinstance(each, ir.Grow)}, _STACK
    for array in (each.buffer for each in procedure.statements() if isinstance(each, ir.Allocate)):
        size = None if array in grown else constant_size(array)
        array.memory, room = ("stack", room - size) if size and size <= min(_ARRAY, room) else ("heap", room)
    return procedure
