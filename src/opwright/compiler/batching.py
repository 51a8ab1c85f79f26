"""Decides whether the items along a leading *group are independent, so that vmap and sharding may resize the group."""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.ir import Procedure, Value


def is_independent(procedure: Procedure, size: Value, grouped: set[str]) -> bool:
    """True if one index runs over the group, and nothing sees it or the group's size but those tensors' first axes."""
    indices = [item for item in procedure.items if item.attribute is size]
    if len(indices) != 1:
        return False
    used = [item.attribute for item in procedure.items if item is not indices[0]]
    for tensor in procedure.tensors:
        used += tensor.shape[tensor.name in grouped :]
    for statement in ir.walk(*procedure.body.statements):
        operands = ir.operands(statement)
        accessed = ir.access(statement)
        is_grouped = accessed and not accessed[0].is_local and accessed[0].name in grouped
        if is_grouped and operands.pop(0) is not indices[0]:
            return False
        used += operands
    seen: set[Value] = set()
    while used:
        value = used.pop()
        if value.is_invariant and value not in seen:
            used += value.args
        seen.add(value)
    return seen.isdisjoint((size, indices[0]))
