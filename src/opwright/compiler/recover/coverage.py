"""Finds the results that launches with barriers assign in full, so that they need not start as zeros.

A launch that is reduced to its stores into one result has no barriers left, and so is recovered as any other is.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Set

from opwright.compiler import dead_code, dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Buffer, Check, For, Procedure, Role, Site, Statement, Store, Value


def assigned(procedure: Procedure, kernels: Set[For], recover: Callable[[Procedure], Procedure]) -> frozenset[str]:
    """Their names. Each of `kernels` is a loop over threads, and must have an iteration."""
    names = set()
    for result in (each for each in ir.sites(procedure.body) if each.role is Role.OUTPUT):
        stores = _Stores(procedure, kernels, result).run()
        dead_code.prune(stores)
        loaded = (each.attribute for each in stores.statements() if isinstance(each, Value) and each.op == "load")
        if all(buffer.role is Role.INPUT for buffer in loaded):
            nest = recover(stores)
            written = ((buffer, sites) for buffer, sites in ir.sites(nest.body).items() if buffer.role is Role.OUTPUT)
            names |= {
                buffer.name
                for buffer, sites in written
                if any(dependence.covers(_unguarded(site), nest.items) for site in (*sites, *_whole_structs(sites)))
            }
    return frozenset(names)


def _unguarded(site: Site) -> Site:
    """Without the branches that skip it only if its tensor is empty."""
    tests = [ir.invariant("lt", ir.BOOL, (ZERO, size)) for size in site.buffer.unmerged or site.buffer.shape]
    around = (
        each
        for each in site.around
        if not (isinstance(each, ir.If) and each.condition in tests and not each.otherwise.statements)
    )
    return dataclasses.replace(site, around=tuple(around))


def _whole_structs(sites: list[Site]) -> Iterator[Site]:
    """Stores to each element of a short last axis, such as those of a float3, as one store without that axis."""
    buffer = sites[0].buffer
    size = buffer.shape[-1].number if buffer.shape else None
    for site in sites if size and size <= len(sites) else ():
        fields = {
            each.index[-1].number for each in sites if (each.around, each.index[:-1]) == (site.around, site.index[:-1])
        }
        if fields == set(range(size or 0)):
            yield dataclasses.replace(
                site, buffer=dataclasses.replace(buffer, shape=buffer.shape[:-1]), index=site.index[:-1]
            )


class _Stores(Copier):
    """Assigns zero wherever the source assigns to `result`. Where threads assign alike, the first stands for all."""

    def __init__(self, source: Procedure, kernels: Set[For], result: Buffer) -> None:
        super().__init__(source)
        self._kernels, self._result = kernels, result

    def store(self, store: Store) -> None:
        if store.buffer.role is not Role.OUTPUT:
            super().store(store)
        elif store.buffer is self._result and not store.combine:
            self.builder.store(store.buffer, self.each(store.index), ir.constant(0, store.buffer.type))

    def check(self, check: Check) -> None:
        if all(each.is_invariant for each in ir.operands(check)):
            super().check(check)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, For) and statement in self._kernels and self._is_alike(statement):
            self.values[statement.index] = ZERO
            return self.block(statement.body)
        return super().statement(statement)

    def _is_alike(self, kernel: For) -> bool:
        varying = dependence.dependents(kernel.body, [kernel.index])
        return all(varying.isdisjoint(site.index) for site in ir.sites(kernel.body).get(self._result, ()))
