"""Gives back their axes to tensors and arrays that are indexed through a pointer.

x[(i * m + j) * 3 + 1] becomes x(i, j, 1) where 0 <= j < m is proved. Axes that cannot be told apart at every access
stay merged: the last of them takes their whole size, and the others have the size 1.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, ZERO, Buffer, Procedure, Site, Statement, Store, Value
from opwright.compiler.recover import conditions
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Facts, Prover


class FlatView(NamedTuple):
    """What a buffer with one axis stands for."""

    tensor: Buffer | None  # None for a local array
    name: str
    shape: tuple[Value, ...]  # as the code sees it


class _Plan(NamedTuple):
    groups: list[range]  # of axes that stay merged
    indices: dict[Statement, list[Polynomial]]  # of each access: one for each group


def restore(procedure: Procedure, views: Mapping[str, FlatView], prover: Prover) -> Procedure:
    if not views:
        return procedure
    facts, sites = conditions.facts_in(procedure, prover), ir.sites(procedure.body)
    blocks = {statement: block for block in facts for statement in block.statements}
    plans = {
        buffer: _plan(views[buffer.name].shape, own, [facts[blocks[site.statement]] for site in own], prover)
        for buffer, own in sites.items()
        if buffer.name in views
    }
    return _Restore(procedure, views, plans, prover).run()


def _plan(shape: Sequence[Value], sites: Sequence[Site], facts: Sequence[Facts], prover: Prover) -> _Plan:
    """Takes axes off the flat indices, from the last to the first."""
    indices = [[prover.of(site.index[0])] for site in sites]
    groups, end = list[range](), len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        size, parts = prover.product(shape[axis:end]), []
        for index, known in zip(indices, facts, strict=True):
            if not (found := prover.split(index[0], size, known)):
                break
            parts.append(found)
        else:
            indices = [[*found, *index[1:]] for found, index in zip(parts, indices, strict=True)]
            groups, end = [range(axis, end), *groups], axis
    return _Plan([range(end), *groups], {site.statement: index for site, index in zip(sites, indices, strict=True)})


class _Restore(Copier):
    def __init__(
        self, source: Procedure, views: Mapping[str, FlatView], plans: dict[Buffer, _Plan], prover: Prover
    ) -> None:
        super().__init__(source)
        self._views, self._plans, self._prover = views, plans, prover
        self._groups = {buffer: plan.groups for buffer, plan in plans.items()}
        for flat, plan in plans.items():
            if tensor := views[flat.name].tensor:
                tensor = next(each for each in source.tensors if each.name == tensor.name)
                is_merged = len(plan.groups) < len(tensor.shape)
                merged = dataclasses.replace(tensor, shape=self._shape(tensor.shape, plan.groups), is_dense=is_merged)
                self.buffers[flat] = self.buffers[tensor] = merged
                self._groups |= {tensor: plan.groups} if is_merged else {}

    def run(self) -> Procedure:
        self.block(self.source.body)
        return self.procedure(self.buffer(each) for each in self.source.tensors if each.name not in self._views)

    def _shape(self, shape: Sequence[Value], groups: Sequence[range]) -> tuple[Value, ...]:
        merged = list(shape)
        for group in groups:
            for axis in group[:-1]:
                merged[axis], merged[axis + 1] = ONE, self.builder.emit("mul", merged[axis], merged[axis + 1])
        return tuple(merged)

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self._plans:
            return super().allocate(buffer)
        view = self._views[buffer.name]
        for size in view.shape:
            self.builder.check(self.builder.emit("le", ZERO, size), f"a size of {view.name} is negative: ", size, ".")
        self.buffers[buffer] = self.builder.allocate(
            view.name, buffer.type, self._shape(view.shape, self._groups[buffer])
        )
        return None

    def _index(self, statement: Statement, buffer: Buffer, index: Sequence[Value]) -> list[Value]:
        if buffer not in self._groups:
            return list(self.each(index))
        emit, positions = self.builder.emit, [ZERO] * len(self.buffer(buffer).shape)
        for number, group in enumerate(self._groups[buffer]):
            if buffer in self._plans:
                polynomial = self._prover.mapped(self._plans[buffer].indices[statement][number], self.__getitem__)
                positions[group[-1]] = self._prover.build(self.builder, polynomial)
                continue
            for axis in group:  # an access by axes, to a tensor that others reach through a pointer
                at, size = self[index[axis]], buffer.shape[axis]
                message = "index ", at, f" is out of range for axis {axis} of {buffer.name}, whose size is ", size, "."
                self.builder.check(emit("and", emit("le", ZERO, at), emit("lt", at, size)), *message)
                positions[group[-1]] = emit("add", emit("mul", positions[group[-1]], size), at)
        return positions

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), self._index(load, load.attribute, load.args))

    def store(self, store: Store) -> None:
        index = self._index(store, store.buffer, store.index)
        self.builder.store(self.buffer(store.buffer), index, self[store.value], store.combine)
