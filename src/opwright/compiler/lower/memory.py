"""Decides where each local array lies.

| `Buffer.memory` | |
|---|---|
| stack | in the function's frame; on CUDA, a thread's registers or its local memory |
| heap | on the CPU, in a block that each thread keeps from one item to the next |
| workspace | on CUDA, in a part of one block that the host sizes for all tasks |
| pool | on CUDA, taken from a fixed pool as the kernel runs, since only the GPU knows the size |
| call | on CUDA, outside any launch: a tensor that the host allocates |
"""

from __future__ import annotations

import math

from opwright.compiler import ir
from opwright.compiler.ir import Block, Buffer, For, Procedure

_CPU_ARRAY, _CPU_STACK = 4096, 16384  # elements in one array, and in all
_CUDA_ARRAY, _CUDA_STACK = 64, 256


def constant_size(array: Buffer) -> int | None:
    sizes = [size.number for size in array.shape]
    return math.prod(sizes) if all(size and size > 0 for size in sizes) else None


def place(procedure: Procedure, on_cpu: bool) -> Procedure:
    """Works in place."""
    grown = {each.buffer for each in procedure.statements() if isinstance(each, ir.Grow)}
    largest, room = (_CPU_ARRAY, _CPU_STACK) if on_cpu else (_CUDA_ARRAY, _CUDA_STACK)

    def visit(block: Block, launch: ir.Launch | None) -> None:
        nonlocal room
        for statement in block.statements:
            for inner in ir.blocks(statement):
                visit(inner, launch or (statement.launch if isinstance(statement, For) else None))
            if not isinstance(statement, ir.Allocate):
                continue
            array, is_private = statement.buffer, on_cpu or (launch is not None and not launch.team)
            size = None if array in grown else constant_size(array)
            if is_private and size and size <= min(largest, room):
                array.memory, room = "stack", room - size
            elif on_cpu or launch is None:
                array.memory = "heap" if on_cpu else "call"
            else:
                is_known = array not in grown and all(each.is_invariant for each in array.shape)
                array.memory = "workspace" if is_known else "pool"

    visit(procedure.body, None)
    return procedure
