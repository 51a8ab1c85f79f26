"""Turns additions at neighbouring places into one sum for each element, so that no two threads meet on one.

for t: dx[t] += f(t); dx[t - 1] += g(t)   ->   for t: dx[t] += f(t) + (t + 1 < n ? g(t + 1) : 0)

Each term is computed again from the inputs, as the iteration that it comes from would compute it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opwright.compiler import dead_code, ir, ranges, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Block, Buffer, Check, For, If, Procedure, Role, Site, Statement, Store, Value
from opwright.compiler.schedule.cuda.rows import unclamped
from opwright.compiler.simplify import scalars
from opwright.compiler.terms import Term

_MAX_COST = 1000  # of all the terms of one element


class _Stencil(NamedTuple):
    tensor: Buffer
    indices: list[Value]  # the item or the loop along each axis
    blocks: list[Block]  # the procedure's body, and those of the loops around every site
    terms: dict[tuple[int, ...], list[Statement]]  # the stores at each offset from the indices


def gather(procedure: Procedure) -> Procedure:
    """For a backward. The forward has checked the indices that this drops."""
    found = [each for sites in ir.sites(procedure.body).values() if (each := _stencil(procedure, sites))]
    return scalars.replace_arrays(dead_code.remove(_Gather(procedure, found).run())) if found else procedure


def _stencil(procedure: Procedure, sites: list[Site]) -> _Stencil | None:
    tensor, loops = sites[0].buffer, sites[0].loops
    if tensor.role is not Role.OUTPUT or tensor.ordered or not all(s.adds and s.loops == loops for s in sites):
        return None
    if not all(loop.is_counted and loop is each for loop, each in zip(loops, sites[0].around, strict=False)):
        return None
    every = [*procedure.items, *(loop.index for loop in loops)]
    indices = [next((i for i in every if ranges.offset(value, i) is not None), ZERO) for value in sites[0].index]
    if len(indices) != len(every) or set(indices) != set(every):
        return None
    if any(unclamped(index.attribute) is not size for index, size in zip(indices, tensor.shape, strict=True)):
        return None
    terms: dict[tuple[int, ...], list[Site]] = {}
    for site in sites:
        offsets = tuple(each for each in map(ranges.offset, site.index, indices) if each is not None)
        if len(offsets) < len(indices):
            return None
        terms.setdefault(offsets, []).append(site)
    if len(terms) < 2 or sum(_cost(procedure, each) for each in terms.values()) > _MAX_COST:
        return None
    stores = {offsets: [site.statement for site in each] for offsets, each in terms.items()}
    return _Stencil(tensor, indices, [procedure.body, *(loop.body for loop in loops)], stores)  # type: ignore[arg-type]


def _cost(procedure: Procedure, sites: Sequence[Site]) -> float:
    """Of computing what these add. It is infinite unless that needs only inputs and indices."""
    branches = {result: each for each in procedure.statements() if isinstance(each, If) for result in each.results}
    waiting = [value for site in sites for value in ir.operands(site.statement)]
    waiting += [each.condition for site in sites for each in site.around if isinstance(each, If)]
    seen: set[Value] = set()
    while waiting:
        value = waiting.pop()
        if value in seen or value.is_invariant or value.op == "index":
            continue
        if branch := branches.get(value):
            waiting += [branch.condition, *(arm.yields[branch.results.index(value)] for arm in ir.blocks(branch))]
        elif value.op in ("carried", "result") or (value.op == "load" and value.attribute.role is not Role.INPUT):
            return float("inf")
        seen.add(value)
        waiting += value.args
    return sum(sizes.cost(value) for value in seen if value not in branches)


class _Gather(Copier):
    def __init__(self, source: Procedure, stencils: list[_Stencil]) -> None:
        super().__init__(source)
        self._stencils = stencils

    def store(self, store: Store) -> None:
        if all(store.buffer is not each.tensor for each in self._stencils):
            super().store(store)

    def block(self, block: Block) -> None:
        super().block(block)
        for stencil in (each for each in self._stencils if each.blocks[-1] is block):
            total = self.builder.allocate(f"{stencil.tensor.like}_sum", stencil.tensor.type, [ir.ONE])
            for offsets, stores in stencil.terms.items():
                self._add_term(stencil, offsets, stores, total)
            self.builder.store(stencil.tensor, self.each(stencil.indices), self.builder.load(total, [ZERO]), "add")

    def _add_term(self, stencil: _Stencil, offsets: Sequence[int], stores: list[Statement], total: Buffer) -> None:
        replay, exists = _Replay(self, stores, total), Term(self.builder, ir.TRUE)
        for index, offset, size in zip(stencil.indices, offsets, stencil.tensor.shape, strict=True):
            if offset:
                source = Term(self.builder, self[index]) - offset
                exists &= source >= 0 if offset > 0 else source < size
                replay.values[index] = source.value
        with self.builder.when(exists.value):
            for block in stencil.blocks:
                for statement in block.statements:
                    if isinstance(statement, For) and statement.body in stencil.blocks:
                        break
                    replay.statement(statement)


class _Replay(Copier):
    """Runs statements again, with no effect but that `stores` add to `total`. All that those do not need is dead."""

    def __init__(self, owner: Copier, stores: list[Statement], total: Buffer) -> None:
        super().__init__(owner.source)
        self.builder, self.values, self.buffers = owner.builder, dict(owner.values), dict(owner.buffers)
        self._stores, self._total = stores, total

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Store) and statement in self._stores:
            self.builder.store(self._total, [ZERO], self[statement.value], "add")
        elif not isinstance(statement, Store | Check | ir.Grow | ir.Action):
            super().statement(statement)
