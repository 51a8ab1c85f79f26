"""The rule for results: one item has an element to itself, or any number combine values into it.

What provably breaks the rule is refused here. What can be proved neither way is checked as the forward runs; see
lower/claims.py.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, Buffer, Procedure, Role, Sharing, Site, Store, Value
from opwright.errors import DeclarationError


def enforce(procedure: Procedure) -> Procedure:
    """Also records how items share each result, and which results are held in the compute type."""
    checked = _CheckReads(procedure).run()
    for buffer, sites in ir.sites(checked.body).items():
        if buffer.role is Role.OUTPUT:
            buffer.wide = not all(site.is_store and not site.combine for site in sites)
            buffer.sharing = _sharing(sites, checked.items)
    return checked


def clashing(sites: Sequence[Site], items: Sequence[Value], commute: bool) -> list[Site]:
    """The accesses that may reach an element which another item reaches too."""
    varying = (item for item in items if item.attribute is not ONE)
    pairs = (dependence.clashes(sites, item, lambda value: value.is_invariant, commute) for item in varying)
    return [site for each in pairs for pair in each for site in pair]


def _sharing(sites: list[Site], items: Sequence[Value]) -> Sharing:
    if all(site.combine for site in sites):
        return Sharing.COMBINED

    def is_assigned_too(site: Site) -> bool:
        others = (other for other in sites if not other.combine and other.index == site.index)
        return any(other.around == site.around[: len(other.around)] for other in others)

    free = [site for site in sites if site.combine and not is_assigned_too(site)]
    return Sharing.MIXED if free and clashing(free, items, commute=False) else Sharing.EXCLUSIVE


class _CheckReads(Copier):
    """Where every store has an item's index on some axis, a load must have it there too."""

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.buffers = {tensor: dataclasses.replace(tensor) for tensor in source.with_role(Role.OUTPUT)}
        self._owners: dict[Buffer, list[tuple[int, Value]]] = {}  # axes, and the item on each
        for buffer, sites in ir.sites(source.body).items():
            stores = [site for site in sites if site.is_store]
            if buffer.role is Role.OUTPUT and stores and not all(site.combine for site in sites):
                _refuse_sharing(source, sites)
                self._owners[buffer] = [
                    (axis, item)
                    for axis, item in enumerate(stores[0].index)
                    if item in source.items and all(site.index[axis] is item for site in stores)
                ]

    def load(self, load: Value) -> Value:
        buffer, index = load.attribute, list(self.each(load.args))
        for axis, item in self._owners.get(buffer, ()):
            if load.args[axis] is not item:
                self.builder.check(
                    self.builder.emit("eq", index[axis], self[item]),
                    *(f"the item with {item.name} = ", self[item], " reads index ", index[axis]),
                    f" on axis {axis} of {buffer.name}, which another item assigns. Items run in any order.",
                )
                index[axis] = self[item]
        return self.builder.load(self.buffer(buffer), index)


def _refuse_sharing(procedure: Procedure, sites: list[Site]) -> None:
    name = sites[0].buffer.name
    for item in (each for each in procedure.items if each.attribute is not ONE):
        varying = dependence.dependents(procedure.body, [item])
        for site in sites:
            if not isinstance(store := site.statement, Store):
                continue
            is_exclusive = any(not other.combine and other.index == site.index for other in sites)
            if is_exclusive and not varying.intersection(site.index) and _is_certain(site, procedure, varying):
                problem = "adds to an element that is also assigned or read" if site.adds else "assigns one element"
                raise DeclarationError(
                    f"{store.place}: every {item.name} {problem} of {name}. Index {name} by {item.name}, or use "
                    "only += on it; results start at zero."
                )
            for other in sites[: dependence.MAX_SITES]:
                if (site.combine and other.combine) or (other.is_store and other.around):
                    continue
                if _is_neighbour(site, other, item) and _is_certain(site, procedure, varying):
                    raise DeclarationError(
                        f"{store.place}: one {item.name} assigns the element of {name} that another "
                        f"{'assigns' if other.is_store else 'reads'}, but items run in any order. Take {item.name} "
                        "out of `over` and loop over it in the body."
                    )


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
