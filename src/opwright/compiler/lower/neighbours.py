"""Joins the items that add to neighbouring elements, as those of a filter's backward do, into one that owns the row.

item n, item t: dx[n, t] += a; dx[n, t - 1] += b   ->   item n: for t: dx[n, t] += a; dx[n, t - 1] += b
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Check, Procedure, Role, Site, Value
from opwright.compiler.sizes import Sizes

_MIN_ITEMS = 64  # that are left for the threads
_MAX_ROW = 1 << 16  # elements, so that the row stays in the cache


def join(procedure: Procedure, known: Sizes) -> Procedure:
    def product(sizes: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(known.builder.emit, "mul"), sizes, ir.ONE)

    items = procedure.items
    for tensor, sites in ir.sites(procedure.body).items():
        if tensor.role is Role.OUTPUT and (kept := _owners(sites, items)):
            are_many = known.exceeds(product(item.attribute for item in items[:kept]), _MIN_ITEMS - 1)
            if are_many and known.falls_below(product(tensor.shape[kept:]), _MAX_ROW + 1):
                return _Join(procedure, kept).run()
    return procedure


def _owners(sites: Sequence[Site], items: Sequence[Value]) -> int:
    """The number of leading items that own a row, if the others add along it at several offsets. Otherwise 0."""
    indices = {site.index for site in sites}
    if len(indices) < 2 or len(sites[0].index) != len(items) or not all(site.adds for site in sites):
        return 0
    if not all(ranges.stride(value, item) for index in indices for value, item in zip(index, items, strict=True)):
        return 0
    return next(axis for axis, item in enumerate(items) if any(index[axis] is not item for index in indices))


class _Join(Copier):
    def __init__(self, source: Procedure, kept: int) -> None:
        super().__init__(source)
        self.items = self.items[:kept]

    def run(self) -> Procedure:
        statements = self.source.body.statements
        first: list[ir.Statement] = [each for each in statements if isinstance(each, Check) and each.is_precondition]
        self.block(ir.Block(statements=first))
        with contextlib.ExitStack() as loops:
            for item in self.source.items[len(self.items) :]:
                self.builder.place = ""
                self.values[item] = loops.enter_context(self.builder.loop(item.attribute, item.name)).index
            self.block(ir.Block(statements=[each for each in statements if each not in first]))
        return self.procedure(map(self.buffer, self.source.tensors))
