"""Decides where each local array lies. These passes work in place, and come last.

| `Buffer.memory` | |
|---|---|
| stack | a thread's registers; or its local memory, if an index is not known at compile time |
| workspace | a thread's own part of one tensor. Neighbouring threads' elements are neighbours |
| team | a team's part of the block's shared memory, or of the workspace if it does not fit |
| pool | taken from a fixed pool as the kernel runs, since only the GPU knows the size |
| call | outside any launch: a tensor that the host allocates |
"""

from __future__ import annotations

import math

from opwright.compiler import dependence, ir
from opwright.compiler.ir import Buffer, For, Procedure
from opwright.compiler.lower.memory import constant_size

_MAX_ARRAY, _MAX_ARRAYS = 64, 256  # elements of the author's, in one thread
_MAX_UNROLLED = 4096  # statements


def place(procedure: Procedure) -> Procedure:
    grown = {each.buffer for each in procedure.statements() if isinstance(each, ir.Grow)}
    for statement in procedure.statements():
        if isinstance(statement, ir.Allocate) and not statement.buffer.memory:
            statement.buffer.memory = "call"
    for launch in (loop for loop in procedure.loops() if loop.launch):
        room, sites = _MAX_ARRAYS, ir.sites(launch.body)
        for array in (each.buffer for each in ir.walk(launch) if isinstance(each, ir.Allocate)):
            size = constant_size(array) or math.inf
            if array in grown or not all(each.is_invariant for each in array.shape):
                array.memory = "pool"
            elif array.memory == "call" and size <= min(_MAX_ARRAY, room):
                array.memory, room = "stack", room - int(size)
            elif array.memory == "call":
                array.memory = "workspace"
        _unroll(launch, {array: found for array, found in sites.items() if array.memory == "stack"})
    return procedure


def _unroll(launch: For, arrays: dict[Buffer, list[ir.Site]]) -> None:
    """An array stays in registers only if the loops that index it are written out."""
    indices = [value for sites in arrays.values() for site in sites for value in site.index]
    indices += [each.args[0] for each in ir.walk(launch) if isinstance(each, ir.Action) and each.op.endswith("_run")]
    deciding = dependence.origins(launch.body, indices, lambda value: value.op != "load")

    def size(statement: ir.Statement) -> int:
        inside = sum(size(each) for block in ir.blocks(statement) for each in block.statements)
        if isinstance(statement, For) and statement.index in deciding and statement.is_counted:
            count = (statement.count and statement.count.number) or 0
            if 0 < count * inside <= _MAX_UNROLLED:
                statement.is_unrolled = True
                return 1 + inside * count
        if isinstance(statement, For):
            # Writing out a loop around unrolled ones, or one that reads only shared memory, would only take registers.
            within = ir.walk(statement)
            has_unrolled = any(isinstance(each, For) and each.is_unrolled for each in within)
            is_on_chip = {buffer.memory for each in within for buffer in ir.buffers(each)} == {"team"}
            statement.is_unrolled = False if has_unrolled or (is_on_chip and statement.carried) else None
        return 1 + inside

    size(launch)
