"""Gives back their axes to tensors and arrays that are indexed through a pointer.

x[(i * m + j) * 3 + 1] becomes x(i, j, 1) where 0 <= j < m is proved. Axes that cannot be told apart at every access
stay merged: the last of them takes their whole size, and the others have the size 1.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opwright.compiler import ir
from opwright.compiler.builder import Builder
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, ZERO, Buffer, Procedure, Site, Statement, Store, Value
from opwright.compiler.recover import conditions
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Prover


class FlatView(NamedTuple):
    """What a buffer's last axis stands for. Only a stack of arrays has another."""

    tensor: Buffer | None  # None for a local array
    name: str
    shape: tuple[Value, ...]  # as the code sees it


class Plan(NamedTuple):
    groups: list[range]  # of axes that stay merged
    indices: dict[Statement, list[Polynomial]]  # of each access: one for each group


# Divides an access's index by the size of the axes from one on. It takes the access's number, those two, and that axis.
Split = Callable[[int, Polynomial, Polynomial, int], tuple[Polynomial, Polynomial] | None]


def restore(procedure: Procedure, views: Mapping[str, FlatView], prover: Prover) -> Procedure:
    if not views:
        return procedure
    facts = conditions.facts_in(procedure, prover)
    known = {statement: facts[block] for block in facts for statement in block.statements}

    def proved(shape: Sequence[Value], sites: list[Site]) -> Plan:
        def split(number: int, index: Polynomial, size: Polynomial, axis: int) -> tuple[Polynomial, Polynomial] | None:
            return prover.split(index, size, known[sites[number].statement])

        return plan(shape, sites, [prover.of(site.index[-1]) for site in sites], split, prover)

    flat = ((buffer, sites) for buffer, sites in ir.sites(procedure.body).items() if buffer.name in views)
    plans = {buffer: proved(views[buffer.name].shape, sites) for buffer, sites in flat}
    return _Restore(procedure, views, plans, prover).run()


def plan(
    shape: Sequence[Value], sites: Sequence[Site], flat: Sequence[Polynomial], split: Split, prover: Prover
) -> Plan:
    """Takes axes off the flat indices, from the last to the first."""
    indices = [[each] for each in flat]
    groups, end = list[range](), len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        size, parts = prover.product(shape[axis:end]), []
        for number, index in enumerate(indices):
            if not (found := split(number, index[0], size, axis)):
                break
            parts.append(found)
        else:
            indices = [[*found, *index[1:]] for found, index in zip(parts, indices, strict=True)]
            groups, end = [range(axis, end), *groups], axis
    return Plan([range(end), *groups], {site.statement: index for site, index in zip(sites, indices, strict=True)})


def merged(shape: Sequence[Value], groups: Sequence[range]) -> tuple[Value, ...]:
    """Of invariant sizes."""
    sizes = list(shape)
    for axis in (axis for group in groups for axis in group[:-1]):
        sizes[axis], sizes[axis + 1] = ONE, Builder().emit("mul", sizes[axis], sizes[axis + 1])
    return tuple(sizes)


class _Restore(Copier):
    def __init__(
        self, source: Procedure, views: Mapping[str, FlatView], plans: dict[Buffer, Plan], prover: Prover
    ) -> None:
        super().__init__(source)
        self._views, self._plans, self._prover = views, plans, prover
        self._groups = {buffer: plan.groups for buffer, plan in plans.items()}
        for flat, own in plans.items():
            if tensor := views[flat.name].tensor:
                tensor = next(each for each in source.tensors if each.name == tensor.name)
                is_merged = len(own.groups) < len(tensor.shape)
                changes: dict[str, Any] = {
                    "shape": merged(tensor.shape, own.groups),
                    "unmerged": tensor.shape if is_merged else (),
                }
                self.buffers[flat] = self.buffers[tensor] = dataclasses.replace(tensor, **changes)
                self._groups |= {tensor: own.groups} if is_merged else {}

    def run(self) -> Procedure:
        self.block(self.source.body)
        return self.procedure(self.buffer(each) for each in self.source.tensors if each.name not in self._views)

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self._plans:
            return super().allocate(buffer)
        view = self._views[buffer.name]
        for size in view.shape:
            self.builder.check(self.builder.emit("le", ZERO, size), f"a size of {view.name} is negative: ", size, ".")
        shape = *buffer.shape[:-1], *merged(view.shape, self._groups[buffer])
        self.buffers[buffer] = self.builder.allocate(view.name, buffer.type, shape)
        return None

    def _index(self, statement: Statement, buffer: Buffer, index: Sequence[Value]) -> list[Value]:
        if buffer not in self._groups:
            return list(self.each(index))
        layer = self.each(index[:-1]) if buffer in self._plans else ()
        emit, positions = self.builder.emit, [ZERO] * (len(self.buffer(buffer).shape) - len(layer))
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
        return [*layer, *positions]

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), self._index(load, load.attribute, load.args))

    def store(self, store: Store) -> None:
        index = self._index(store, store.buffer, store.index)
        self.builder.store(self.buffer(store.buffer), index, self[store.value], store.combine)
