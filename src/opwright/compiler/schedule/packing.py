"""Applies `Pack`. Where lanes run along an early axis of a tensor, every access would be a gather or a scatter.

If the call reaches each element several times, it pays to work on a copy that has this axis last. An input is copied
before it is used, and a sum is copied back afterwards.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from opwright.compiler import sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Buffer, Procedure, Role, Site, Store, Value
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import Pack
from opwright.compiler.sizes import Sizes
from opwright.compiler.terms import Term

_REUSE = 3  # accesses to each element


def find(lanes: Lanes, everywhere: dict[Buffer, list[Site]], known: Sizes) -> Iterator[tuple[Pack, list[Site]]]:
    """Each with the accesses that it makes contiguous."""
    for tensor, every in everywhere.items():
        is_plain = not (tensor.is_local or tensor.given or tensor.needed or tensor.holds_doubles)
        is_sum = tensor.role is Role.OUTPUT and all(site.adds for site in every)
        if not (tensor.type.is_float and is_plain and (is_sum or tensor.role is Role.INPUT)):
            continue
        elsewhere = (loop for site in every if lanes.loop not in site.loops for loop in site.loops)
        sites = [site for site in every if lanes.varies(*site.index)]
        strides = {tuple(map(lanes.stride, site.index)) for site in sites}
        if len(strides) != 1 or not all(loop.body.encloses(lanes.loop.body) for loop in elsewhere):
            continue
        along = strides.pop()
        accesses = sizes.total(sizes.volume(loop.count for loop in site.loops) for site in sites)
        if (
            along.count(1) == 1
            and along.count(0) == len(along) - 1
            and not along[-1]
            and is_reused(sizes.volume(tensor.shape), accesses, known)
        ):
            yield Pack(tensor.name, along.index(1)), sites


def is_reused(elements: Value, accesses: Value, known: Sizes) -> bool:
    total = Term(known.builder, accesses)
    return known.exceeds((total - total.like(_REUSE) * elements).value, 0)


def apply(procedure: Procedure, steps: Sequence[Pack]) -> Procedure:
    axes = {tensor: step.axis for step in steps for tensor in procedure.tensors if tensor.name == step.tensor}
    return _Pack(procedure, axes).run()


def _moved(index: Sequence[Value], axis: int) -> tuple[Value, ...]:
    return *index[:axis], *index[axis + 1 :], index[axis]


class _Pack(Copier):
    def __init__(self, source: Procedure, axes: dict[Buffer, int]) -> None:
        super().__init__(source)
        self._axes = axes
        self._packed: dict[Buffer, Buffer] = {}

    def run(self) -> Procedure:
        for tensor, axis in self._axes.items():
            role = Role.ROW if tensor.role is Role.INPUT else Role.ARRAY
            self._packed[tensor] = self.builder.allocate(
                f"{tensor.name}_packed", tensor.type, _moved(tensor.shape, axis), role
            )
            if tensor.role is Role.INPUT:
                self._copy(tensor)
            else:
                self.buffers[tensor] = dataclasses.replace(tensor, wide=False, is_covered=True)
        procedure = super().run()
        for tensor in (each for each in self._axes if each.role is not Role.INPUT):
            self._copy(tensor)
        return procedure

    def _copy(self, tensor: Buffer) -> None:
        """Vectorising turns the innermost loop into a transpose."""
        builder, axis, builder.place = self.builder, self._axes[tensor], ""
        with (
            builder.nest(_moved(tensor.shape[:-1], axis), "pack", are_items=True) as (*outer, lane),
            builder.nest(tensor.shape[-1:], "k") as column,
        ):
            index = (*outer[:axis], lane, *outer[axis:], *column)
            places = [(self._packed[tensor], _moved(index, axis)), (self.buffer(tensor), index)]
            target, source = places if tensor.role is Role.INPUT else reversed(places)
            builder.store(*target, builder.load(*source))

    def load(self, load: Value) -> Value:
        if load.attribute not in self._packed:
            return super().load(load)
        return self.builder.load(self._packed[load.attribute], _moved(self.each(load.args), self._axes[load.attribute]))

    def store(self, store: Store) -> None:
        if store.buffer not in self._packed:
            return super().store(store)
        index = _moved(self.each(store.index), self._axes[store.buffer])
        self.builder.store(self._packed[store.buffer], index, self[store.value], store.combine)
        return None
