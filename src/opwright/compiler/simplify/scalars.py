"""Replaces a small array by a variable for each element, if all its indices are constants."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, If, Procedure, Store, Value

_MAX_ELEMENTS = 64


class Variables(Copier):
    """Keeps variables that stand for elements of buffers, and takes them through loops and branches."""

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.variables: dict[Hashable, Value] = {}
        self.names: dict[Hashable, str] = {}
        self._before: dict[If, dict[Hashable, Value]] = {}

    def variable(self, store: Store) -> Hashable:
        """The key of the variable that a store changes, if there is one."""
        return store.buffer, store.index

    def store(self, store: Store) -> None:
        if (key := self.variable(store)) not in self.variables:
            return super().store(store)
        value = self[store.value]
        self.variables[key] = self.builder.emit(store.combine, self.variables[key], value) if store.combine else value
        return None

    def _changed(self, statement: For | If) -> list[Hashable]:
        keys = {self.variable(each) for each in ir.walk(statement) if isinstance(each, Store)} if self.variables else ()
        return [key for key in self.variables if key in keys]

    def block(self, block: Block) -> None:
        outer = set(self.variables)
        super().block(block)
        self.variables = {key: value for key, value in self.variables.items() if key in outer}

    def branch(self, source: If) -> None:
        self._before[source] = {key: self.variables[key] for key in self._changed(source)}
        super().branch(source)

    def arm(self, source: If, block: Block) -> list[Value]:
        self.variables.update(self._before[source])
        return super().arm(source, block) + [self.variables[key] for key in self._before[source]]

    def after_branch(self, source: If, results: list[Value]) -> None:
        super().after_branch(source, results)
        self.variables.update(zip(self._before[source], results[len(source.results) :], strict=True))

    def body(self, source: For, loop: For) -> None:
        carried = {key: self.builder.carry(loop, self.variables[key], self.names[key]) for key in self._changed(source)}
        self.variables.update({key: each.value for key, each in carried.items()})
        self.block(source.body)
        for key, each in carried.items():
            each.next, self.variables[key] = self.variables[key], each.result


def replace_arrays(procedure: Procedure) -> Procedure:
    arrays = {buffer for buffer, sites in ir.sites(procedure.body).items() if _is_replaceable(buffer, sites)}
    return _Scalars(procedure, arrays).run() if arrays else procedure


def _is_replaceable(array: Buffer, sites: list[ir.Site]) -> bool:
    shape = [size.number for size in array.shape]
    if not array.is_local or None in shape or math.prod(shape) > _MAX_ELEMENTS:
        return False
    if any(loop.is_over_threads for site in sites for loop in site.loops if _is_outside(array, loop)):
        return False
    pairs = (pair for site in sites for pair in zip(site.index, shape, strict=True))
    return all(index.number is not None and 0 <= index.number < size for index, size in pairs)


def _is_outside(array: Buffer, loop: For) -> bool:
    return not any(isinstance(each, ir.Allocate) and each.buffer is array for each in ir.walk(loop))


class _Scalars(Variables):
    def __init__(self, source: Procedure, arrays: set[Buffer]) -> None:
        super().__init__(source)
        self._arrays = arrays

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self._arrays:
            return super().allocate(buffer)
        for index in itertools.product(*(range(size.number) for size in buffer.shape)):
            key = buffer, tuple(map(ir.constant, index))
            self.variables[key] = ir.constant(0, buffer.type)
            self.names[key] = buffer.name + "".join(map(str, index))
        return None

    def load(self, load: Value) -> Value:
        return self.variables.get((load.attribute, load.args)) or super().load(load)
