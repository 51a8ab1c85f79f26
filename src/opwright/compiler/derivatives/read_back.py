"""Gives an item a local array for the part of a result that it reads back, and copies that to the result at its end.

The backward would otherwise need two tensors of the result's size: one for its values and one for its adjoints.
The copy may assign elements that the item never touched, so this is only for a procedure that `vjp` takes next.
"""

from __future__ import annotations

from typing import NamedTuple

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Buffer, Procedure, Role, Site, Store, Value
from opwright.compiler.terms import Term


class _Span(NamedTuple):
    """The indices that an item uses on one axis."""

    first: Value
    length: Value | None  # None for just the first


def localise(procedure: Procedure) -> Procedure:
    parts = {}
    for tensor, sites in ir.sites(procedure.body).items():
        if tensor.role is not Role.OUTPUT or all(site.is_store for site in sites) or not procedure.items:
            continue
        spans = [_span(sites, axis) for axis in range(len(tensor.shape))]
        owns_rows = {span.first for span in spans if span and not span.length}.issuperset(procedure.items)
        if tensor.type.is_float and (owns_rows or None not in spans):
            parts[tensor] = [span or _Span(ZERO, size) for span, size in zip(spans, tensor.shape, strict=True)]
    return _Localise(procedure, parts).run() if parts else procedure


def _is_of_item(value: Value) -> bool:
    return value.block is None or value.block.parent is None


def _sweeps(site: Site, axis: int) -> bool:
    """Whether a loop takes it along the whole axis."""
    own = (loop for loop in site.loops if loop.index is site.index[axis] and site.index.count(loop.index) == 1)
    return any(loop.is_counted and loop.count is site.buffer.shape[axis] for loop in own)


def _span(sites: list[Site], axis: int) -> _Span | None:
    """None unless all accesses have one index, or all are `first + i` in loops of one count."""
    if all(_sweeps(site, axis) for site in sites):
        return _Span(ZERO, sites[0].buffer.shape[axis])
    if len({site.index[axis] for site in sites}) == 1 and _is_of_item(sites[0].index[axis]):
        return _Span(sites[0].index[axis], None)
    found = set()
    for site in sites:
        index = site.index[axis]
        loop = next((each for each in site.loops if index.op == "add" and index.args[1] is each.index), None)
        if not (loop and loop.count and loop.is_counted and _is_of_item(index.args[0]) and _is_of_item(loop.count)):
            return None
        found.add(_Span(index.args[0], loop.count))
    sweeping = (sum(_sweeps(site, each) for each in range(len(site.index))) for site in sites)
    is_in_range = any(
        len(site.around) == 1 + count for site, count in zip(sites, sweeping, strict=True)
    )  # it reaches all
    return found.pop() if len(found) == 1 and is_in_range else None


class _Localise(Copier):
    def __init__(self, source: Procedure, parts: dict[Buffer, list[_Span]]) -> None:
        super().__init__(source)
        self._parts = parts
        self._arrays: dict[Buffer, Buffer] = {}

    def run(self) -> Procedure:
        for statement in self.source.body.statements:
            used = {buffer for each in ir.walk(statement) for buffer in ir.buffers(each)}
            for tensor in (each for each in self._parts if each in used and each not in self._arrays):
                counts = [self[span.length] for span in self._parts[tensor] if span.length]
                self.builder.place = statement.place
                array = self.builder.allocate(
                    tensor.name, tensor.type, [self.builder.emit("max", n, ZERO) for n in counts]
                )
                self._arrays[tensor], array.doubled, array.ordered = array, tensor.doubled, tensor.ordered
            self.statement(statement)
        for tensor in self._arrays:
            self._copy_out(tensor)
        return self.procedure(self.source.tensors)

    def _copy_out(self, tensor: Buffer) -> None:
        builder, spans, exists = self.builder, self._parts[tensor], Term(self.builder, ir.TRUE)
        for span, size in zip(spans, tensor.shape, strict=True):
            if not span.length and not ranges.is_within(span.first, size):
                exists &= (Term(builder, self[span.first]) >= 0) & (Term(builder, self[span.first]) < size)
        with builder.when(exists.value), builder.nest([self[span.length] for span in spans if span.length]) as inner:
            steps = iter(inner)
            index = [builder.emit("add", self[span.first], next(steps) if span.length else ZERO) for span in spans]
            builder.store(tensor, index, builder.load(self._arrays[tensor], inner))

    def _index(self, tensor: Buffer, index: tuple[Value, ...]) -> list[Value]:
        spans = zip(index, self._parts[tensor], strict=True)
        return [self[value if span.first is ZERO else value.args[1]] for value, span in spans if span.length]

    def load(self, load: Value) -> Value:
        if load.attribute not in self._parts:
            return super().load(load)
        return self.builder.load(self._arrays[load.attribute], self._index(load.attribute, load.args))

    def store(self, store: Store) -> None:
        if store.buffer not in self._parts:
            return super().store(store)
        self.builder.store(
            self._arrays[store.buffer], self._index(store.buffer, store.index), self[store.value], store.combine
        )
        return None
