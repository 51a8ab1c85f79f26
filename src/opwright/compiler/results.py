"""The rule for results: an element is assigned by one item, or added to by any number."""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, Buffer, Procedure, Role, Site, Store, Value
from opwright.errors import DeclarationError


def enforce(procedure: Procedure) -> Procedure:
    """Refuses what provably breaks the rule. Afterwards each result has only `+=`, or only loads and `=`."""
    return _Enforce(procedure).run()


class _Enforce(Copier):
    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self._owners: dict[Buffer, list[tuple[int, Value]]] = {}  # of an assigned result: axes, and the item on each
        for buffer, sites in ir.sites(source.body).items():
            if buffer.role is not Role.OUTPUT:
                continue
            self.buffers[buffer] = dataclasses.replace(buffer, wide=any(site.adds for site in sites))
            stores = [site for site in sites if site.is_store]
            if stores and not all(site.adds for site in sites):
                self._refuse_sharing(sites)
                self._owners[buffer] = [
                    (axis, item)
                    for axis, item in enumerate(stores[0].index)
                    if item in source.items and all(site.index[axis] is item for site in stores)
                ]

    def _refuse_sharing(self, sites: list[Site]) -> None:
        name = sites[0].buffer.name
        for item in self.source.items:
            if item.attribute is ONE:
                continue
            varying = dependence.dependents(self.source.body, [item])
            for site in sites:
                if not isinstance(store := site.statement, Store) or not _is_certain(site, self.source, varying):
                    continue
                if not varying.intersection(site.index):
                    problem = "adds to an element that is also assigned or read" if site.adds else "assigns one element"
                    raise DeclarationError(
                        f"{store.place}: every {item.name} {problem} of {name}. Index {name} by {item.name}, or use "
                        "only += on it; results start at zero."
                    )
                for other in sites:
                    if _is_neighbour(site, other, item) and (not other.is_store or not other.around):
                        raise DeclarationError(
                            f"{store.place}: one {item.name} assigns the element of {name} that another "
                            f"{'assigns' if other.is_store else 'reads'}, but items run in any order. Take {item.name} "
                            "out of `over` and loop over it in the body."
                        )

    def load(self, load: Value) -> Value:
        buffer = load.attribute
        for axis, item in self._owners.get(buffer, ()):
            if load.args[axis] is not item:
                index = self[load.args[axis]]
                self.builder.check(
                    self.builder.emit("eq", index, self[item]),
                    *(f"the item with {item.name} = ", self[item], " reads index ", index),
                    f" on axis {axis} of {buffer.name}, which another item assigns. Items run in any order.",
                )
        return super().load(load)

    def store(self, store: Store) -> None:
        if not (store.adds and store.buffer in self._owners):
            return super().store(store)
        buffer, index = self.buffer(store.buffer), self.each(store.index)
        total = self.builder.emit("add", self.builder.load(buffer, index), self[store.value])
        return self.builder.store(buffer, index, total)


def _is_certain(site: Site, procedure: Procedure, varying: set[Value | Buffer]) -> bool:
    """Whether all items do the same here, as far as control flow goes."""
    merged = {
        value
        for statement in ir.walk(*procedure.body.statements)
        if isinstance(statement, ir.For | ir.If)
        for value in (*ir.defined(statement), *(each.value for each in getattr(statement, "carried", ())))
    }
    unknown = varying | dependence.dependents(procedure.body, merged)
    controls = [(each.count, each.proceed) if isinstance(each, ir.For) else (each.condition,) for each in site.around]
    is_plain = all(value is None or value not in unknown for control in controls for value in control)
    return is_plain and not (unknown - varying).intersection(site.index) and not _reads_arrays(site.index)


def _reads_arrays(values: tuple[Value, ...], depth: int = 0) -> bool:
    """What an array holds may depend on the item through a branch."""
    return depth > 8 or any(
        (value.op == "load" and value.attribute.role is not Role.INPUT) or _reads_arrays(value.args, depth + 1)
        for value in values
    )


def _is_neighbour(site: Site, other: Site, item: Value) -> bool:
    """Whether `other` is the element that `site` is for the next item or the one before."""
    offsets = [(a, ranges.difference(a, b)) for a, b in zip(site.index, other.index, strict=True)]
    moved = [(value, offset) for value, offset in offsets if offset]
    if len(moved) != 1 or moved[0][1] not in ({ONE: 1}, {ONE: -1}):
        return False
    strides = [ranges.stride(value, item, others_invariant=True) for value in site.index]
    return ranges.stride(moved[0][0], item, others_invariant=True) in (1, -1) and sum(map(bool, strides)) == 1
