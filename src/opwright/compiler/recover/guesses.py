"""Separates the merged axes of inputs in a quick backward, on the guess that an index stays within its axis.

x[i * m + target(i)] may reach into another row, so axes.py leaves it flat, and no item owns a part of x's gradient.
Here it becomes x(i, target(i)). If a bounds check then fails, the runtime runs the careful variant, which is flat.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Buffer, Procedure, Role, Site, Statement, Value
from opwright.compiler.recover import axes, conditions, polynomials
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Prover


def separate_axes(procedure: Procedure) -> Procedure:
    prover, plans = Prover(), dict[Buffer, axes.Plan]()
    for tensor, sites in ir.sites(procedure.body).items():
        if tensor.role is Role.INPUT and tensor.type.is_float and tensor.is_dense:
            plan = _guess(tensor, sites, prover)
            plans |= {tensor: plan} if axes.merged(tensor.unmerged, plan.groups) != tensor.shape else {}
    return _Separate(procedure, plans, prover).run() if plans else procedure


def _guess(tensor: Buffer, sites: list[Site], prover: Prover) -> axes.Plan:
    def flat(site: Site) -> Polynomial:
        total: Polynomial = {}
        for index, size in zip(site.index, tensor.shape, strict=True):
            total = polynomials.add(prover.multiply(total, prover.of(size)), prover.of(index))
        return total

    def split(position: int, index: Polynomial, size: Polynomial, axis: int) -> tuple[Polynomial, Polynomial] | None:
        """The code must name an index for the axis before, and what is left must be in range but for its data."""
        quotient, remainder = prover.divide(index, size)
        named = prover.divide(quotient, prover.of(tensor.unmerged[axis - 1]))[1] if axis > 1 else quotient
        has_data = not all(map(conditions.is_index, polynomials.atoms(remainder)))
        return (quotient, remainder) if named and (has_data or prover.is_within(remainder, size)) else None

    return axes.plan(tensor.unmerged, sites, list(map(flat, sites)), split, prover)


class _Separate(Copier):
    def __init__(self, source: Procedure, plans: dict[Buffer, axes.Plan], prover: Prover) -> None:
        super().__init__(source)
        self._prover = prover
        self._indices: dict[Statement, list[tuple[range, Polynomial]]] = {}
        for tensor, plan in plans.items():
            shape = axes.merged(tensor.unmerged, plan.groups)
            self.buffers[tensor] = dataclasses.replace(tensor, shape=shape, is_guessed=True)
            self._indices |= {load: list(zip(plan.groups, index, strict=True)) for load, index in plan.indices.items()}

    def load(self, load: Value) -> Value:
        if load not in self._indices:
            return super().load(load)
        index = [ZERO] * len(load.args)
        for group, polynomial in self._indices[load]:
            index[group[-1]] = self._prover.build(self.builder, self._prover.mapped(polynomial, self.__getitem__))
        return self.builder.load(self.buffer(load.attribute), index)
