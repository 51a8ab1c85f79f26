"""Makes items of the outermost loops, where a body is one nest. Elsewhere it decides which promises to keep.

A launch or a pragma promises that iterations are independent. Real kernels break that in harmless ways, as when all
threads of a block store one value. The backward of such a loop would count that value's gradient many times.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, Check, For, Procedure, Statement, Value
from opwright.compiler.recover import conditions, nests, polynomials
from opwright.compiler.recover.proofs import Prover

MAX_ITEMS = 8


def find(procedure: Procedure, prover: Prover) -> Procedure:
    nest = [] if procedure.items else _outer_nest(procedure)
    for loop in procedure.loops():
        loop.is_parallel = loop.is_parallel and (loop.is_over_threads or _spreads(loop, prover))
    return _Items(procedure, nest).run() if nest else procedure


def _outer_nest(procedure: Procedure) -> list[For]:
    nest: list[For] = []
    block = procedure.body
    while isinstance(loop := nests.sole(block), For) and len(nest) < MAX_ITEMS:
        is_cheap = all(each is loop or isinstance(each, Value | Check) for each in block.statements)
        if not (is_cheap and loop.count and loop.count.is_invariant):
            break
        # An inner loop that adds to one element is a sum, which is best left to one item.
        conflicts = dependence.conflicts(loop, commute=loop.is_parallel or not nest)
        if conflicts and not (loop.is_parallel and _can_be_claimed(loop)):
            break
        nest.append(loop)
        block = loop.body
    while nest and nest[-1].count is ONE:
        nest.pop()
    return nest


def _can_be_claimed(loop: For) -> bool:
    """Items are checked for clashes as they run. That suits a loop in which each iteration has its own indices."""
    varying = dependence.dependents(loop.body, [loop.index])
    for sites in dependence.outer_sites(loop).values():
        if len({site.combine for site in sites} - {""}) > 1:
            return False
        if not all(site.combine for site in sites) and not all(varying.intersection(site.index) for site in sites):
            return False
    return True


def _spreads(loop: For, prover: Prover) -> bool:
    """Whether each assignment's index moves with the loop's, and does not depend on data."""
    for sites in dependence.outer_sites(loop).values():
        for site in (each for each in sites if each.is_store and not each.combine):
            atoms = [atom for index in site.index for atom in polynomials.atoms(prover.of(index))]
            if loop.index not in atoms or not all(
                conditions.is_index(atom) or not loop.body.contains(atom) for atom in atoms
            ):
                return False
    return True


class _Items(Copier):
    def __init__(self, source: Procedure, nest: list[For]) -> None:
        super().__init__(source)
        self._nest = nest
        self.items = [self.builder.item(loop.index.name or "i", loop.count) for loop in nest if loop.count]
        self.values.update(zip((loop.index for loop in nest), self.items, strict=True))

    def _is_precondition(self, check: Check) -> bool:
        return check in self.source.body.statements and all(each.is_invariant for each in ir.operands(check))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, For) and statement in self._nest:
            self.block(statement.body)
        elif isinstance(statement, Check) and self._is_precondition(statement):
            self.builder.append(dataclasses.replace(statement, is_precondition=True))
        else:
            super().statement(statement)
