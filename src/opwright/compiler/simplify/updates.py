"""Recognises a load and a store that together update one element, as `a[k] = a[k] + x` does.

Many items may then update it, in any order. A maximum or a minimum stays such an update only in a result that is
written in no other way. Elsewhere it is a load, an operation and a store, whose derivative the usual rules give.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, If, Procedure, Role, Site, Store, Value
from opwright.compiler.reductions import EXTREMES


class _Update(NamedTuple):
    store: Store
    load: Value
    combine: str
    value: Value | None  # None for a sum, which is the stored value with zero in the place of the load


def recognise(procedure: Procedure) -> Procedure:
    uses, updates = dependence.use_counts(*procedure.body.statements), {}
    for block in (procedure.body, *(block for each in procedure.statements() for block in ir.blocks(each))):
        for position, statement in enumerate(block.statements):
            found = _match(statement, uses)
            if found and _is_adjacent(block, found.load, position):
                updates[statement] = found
    scattered, expanded = set(), False
    for buffer, sites in ir.sites(procedure.body).items():
        if _is_scattered(procedure, sites, [each for each in updates.values() if each.store.buffer is buffer]):
            scattered.add(buffer)
        else:
            expanded |= any(site.combine in EXTREMES for site in sites)
    kept = {key: each for key, each in updates.items() if each.combine == "add" or each.store.buffer in scattered}
    return _Rewrite(procedure, kept, scattered).run() if kept or expanded else procedure


def _match(statement: ir.Statement, uses: collections.Counter[Value]) -> _Update | None:
    store = statement.then.statements[0] if isinstance(statement, If) and statement.then.statements else statement
    if not isinstance(store, Store) or store.combine or store.buffer.type is ir.BOOL:
        return None

    def is_element(value: Value) -> bool:
        return ir.access(value) == (store.buffer, store.index) and uses[value] == 1

    if isinstance(statement, If):  # if (x > a[k]) a[k] = x;
        test = statement.condition
        is_alone = len(ir.walk(statement)) == 2 and not statement.results and uses[test] == 1
        if is_alone and test.op in ("lt", "le") and store.value in test.args:
            is_max = test.args[1] is store.value
            names = ("min", "max") if store.buffer.type is ir.INT else ("below", "above")
            load = test.args[not is_max]
            return _Update(store, load, names[is_max], store.value) if is_element(load) else None
        return None
    value = store.value
    if value.op in EXTREMES and uses[value] == 1 and any(map(is_element, value.args)):
        is_second = is_element(value.args[1])
        combine = {"above": "max", "below": "min"}.get(value.op, value.op) if is_second else value.op
        return _Update(store, value.args[is_second], combine, value.args[not is_second])
    while value.op in ("add", "sub", "fma") and uses[value] == 1:
        value = value.args[2 if value.op == "fma" else value.op == "add" and is_element(value.args[1])]
    return _Update(store, value, "add", None) if value is not store.value and is_element(value) else None


def _is_adjacent(block: Block, load: Value, position: int) -> bool:
    """Whether nothing writes the buffer between the load and the statement at this position."""
    if load.block is not block:
        return False
    between = ir.walk(*block.statements[block.statements.index(load) : position])
    return not any(isinstance(each, Store) and each.buffer is load.attribute for each in between)


def _is_scattered(procedure: Procedure, sites: list[Site], updates: list[_Update]) -> bool:
    """Whether items may take the maximum, or the minimum, of one element of a result, and do nothing else to it."""
    parts = {part: each.combine for each in updates for part in (each.load, each.store)}
    combines = {parts.get(site.statement, site.combine) for site in sites}
    if sites[0].buffer.role is not Role.OUTPUT or len(combines) > 1 or combines.pop() not in EXTREMES:
        return False
    is_shared = any(any(dependence.clashes(sites, item, lambda each: each.is_invariant)) for item in procedure.items)
    return is_shared or any(loop.is_parallel for site in sites for loop in site.loops)


class _Rewrite(Copier):
    def __init__(self, source: Procedure, updates: dict[ir.Statement, _Update], scattered: set[Buffer]) -> None:
        super().__init__(source)
        self._updates, self._scattered = updates, scattered
        self._loads = {each.load for each in updates.values()}

    def load(self, load: Value) -> Value:
        return ir.constant(-0.0, load.type) if load in self._loads else super().load(load)

    def statement(self, statement: ir.Statement) -> None:
        if update := self._updates.get(statement):
            self.builder.place, store = update.store.place, update.store
            value = self[update.value or store.value]
            self.builder.store(self.buffer(store.buffer), self.each(store.index), value, update.combine)
        else:
            super().statement(statement)

    def _is_expanded(self, statement: ir.Statement) -> bool:
        is_extreme = isinstance(statement, Store) and statement.combine in EXTREMES
        return is_extreme and statement.buffer not in self._scattered  # type: ignore[union-attr]

    def store(self, store: Store) -> None:
        if not self._is_expanded(store):
            return super().store(store)
        buffer, index = self.buffer(store.buffer), self.each(store.index)
        combined = self.builder.emit(store.combine, self.builder.load(buffer, index), self[store.value])
        self.builder.store(buffer, index, combined)
        return None

    def body(self, source: For, loop: For) -> None:
        loop.is_parallel &= not any(map(self._is_expanded, ir.walk(source)))  # the update is no longer atomic
        super().body(source, loop)
