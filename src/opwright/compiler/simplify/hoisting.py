"""Reads an element of a local array once, before the loops that do not change it.

for j: g[j] += h[k] * w(k, j)   ->   v = h[k];  for j: g[j] += v * w(k, j)
"""

from __future__ import annotations

import functools

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure, Value


def hoist_loads(procedure: Procedure) -> Procedure:
    movable, found = functools.cache(dependence.movable), dict[For, list[ir.Statement]]()
    for array, sites in ir.sites(procedure.body).items():
        for site in (each for each in sites if array.is_local and not each.is_store):
            fixed = (loop for loop in site.loops if not (loop.is_parallel or any(map(loop.body.contains, site.index))))
            loop = next((each for each in fixed if site.statement in movable(each)), None)
            if loop and all(map(ranges.is_within, site.index, array.shape)):
                found.setdefault(loop, []).append(site.statement)
    return _Hoist(procedure, found).run() if found else procedure


def hoist_inputs(procedure: Procedure) -> Procedure:
    """Likewise for an input whose index may be out of range. It is read only if the loop has an iteration."""
    return _HoistInputs(procedure).run()


class _HoistInputs(Copier):
    def load(self, load: Value) -> Value:
        return self.values.get(load) or super().load(load)

    def loop(self, source: For) -> For:
        if source.count and not source.is_parallel:
            values = (each for each in source.body.statements if isinstance(each, Value) and each.op == "load")
            loads = [
                load
                for load in values
                if load.attribute.role is ir.Role.INPUT and not any(map(source.body.contains, load.args))
            ]
            with self.builder.branch() as then:
                self.block(ir.Block(statements=list(loads)))
            pairs = [(self[load], ir.constant(0, load.type)) for load in loads]
            runs = self.builder.emit("lt", ir.ZERO, self[source.count])
            self.values.update(zip(loads, self.builder.join(runs, then, None, pairs), strict=True))
            self.builder.place = source.place
        return super().loop(source)


class _Hoist(Copier):
    def __init__(self, source: Procedure, loads: dict[For, list[ir.Statement]]) -> None:
        super().__init__(source)
        self._loads = loads

    def load(self, load: Value) -> Value:
        return self.values.get(load) or super().load(load)

    def loop(self, source: For) -> For:
        self.block(ir.Block(statements=self._loads.get(source, [])))
        self.builder.place = source.place
        return super().loop(source)
