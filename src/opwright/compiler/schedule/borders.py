"""Finds the indices that are contiguous but at a border, such as `min(j + 1, m - 1)` or `(j + 1) % m`.

`vectorise` gives a block that has such indices a second version, for the vectors that lie away from the borders.
"""

from __future__ import annotations

from collections.abc import Callable

from opwright.compiler import ir
from opwright.compiler.builder import Builder
from opwright.compiler.ir import INT, TRUE, Block, Value
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.terms import Term

_MAX_STATEMENTS = 400  # of a block that is printed twice
_BENT = ("min", "max", "mod", "floor_mod")  # none rises by more than 1 when its varying argument does


def find(lanes: Lanes) -> dict[Block, list[Value]]:
    """The last indices of accesses, by the block that computes them. None of these blocks holds another."""
    found: dict[Block, dict[Value, None]] = {}
    for buffer, sites in ir.sites(lanes.loop.body).items():
        for *prefix, last in (site.index for site in sites if site.index and buffer not in lanes.arrays):
            if (
                last.block
                and lanes.stride(last) is None
                and not lanes.varies(*prefix)
                and _rises(last, last.block, lanes)
            ):
                found.setdefault(last.block, {})[last] = None
    return {
        block: list(indices)
        for block, indices in found.items()
        if len(ir.walk(*block.statements)) <= _MAX_STATEMENTS
        if not any(other is not block and block.encloses(other) for other in found)
    }


def _rises(value: Value, block: Block, lanes: Lanes) -> bool:
    """Whether it is such an index, and can be computed at the start of the block."""
    if lanes.stride(value) is not None:
        return lanes.stride(value) == 1 and _is_early(value, block)
    varying = [arg for arg in value.args if lanes.varies(arg)]
    if value.type is not INT or value.op not in ("add", "sub", *_BENT) or len(varying) != 1:
        return False
    is_in_place = varying[0] is value.args[0] or value.op in ("add", "min", "max")
    others = (arg for arg in value.args if arg is not varying[0])
    return is_in_place and all(_is_early(arg, block) for arg in others) and _rises(varying[0], block, lanes)


def _is_early(value: Value, block: Block) -> bool:
    if value.block is not block or value.op == "index":
        return True
    return value.op not in ("load", "result", "carried") and all(_is_early(arg, block) for arg in value.args)


def first_lane(
    builder: Builder, value: Value, lanes: Lanes, width: int, copy: Callable[[Value], Value]
) -> tuple[Term, Term]:
    """The index in the first lane, and whether each further lane has the next one."""
    if lanes.stride(value) == 1:
        return Term(builder, copy(value).args[0]), Term(builder, TRUE)
    varying = next(arg for arg in value.args if lanes.varies(arg))
    start, is_contiguous = first_lane(builder, varying, lanes, width, copy)
    first, last = (
        Term(builder, builder.emit(value.op, *(end.value if arg is varying else copy(arg) for arg in value.args)))
        for end in (start, start + (width - 1))
    )
    return first, is_contiguous & (last - first).equals(width - 1) if value.op in _BENT else is_contiguous
