"""Applies `Prefetch`. A loop that reads an item's row a second time leaves memory idle, so it fetches the next."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, For, Procedure, Role, Value
from opwright.compiler.schedule.steps import Prefetch


def find(nest: Sequence[For], vectorised: Collection[str]) -> list[Prefetch]:
    found, items = [], tuple(loop.index for loop in nest)
    for tensor, sites in ir.sites(nest[-1].body).items():
        reading = (site for site in sites if len(site.around) == 1 and site.loops and site.loops[0].label in vectorised)
        passes = [site.loops[0] for site in reading if site.index == (*items, site.loops[0].index)]
        if tensor.role is Role.INPUT:
            found += [Prefetch(loop.label, tensor.name) for loop in list(dict.fromkeys(passes))[1:2]]
    return found


def apply(procedure: Procedure, steps: Sequence[Prefetch]) -> Procedure:
    loops = {loop.label: loop for loop in procedure.loops()}
    sites = ((step, ir.sites(loops[step.loop].body).items()) for step in steps)
    loads = {own[0].statement for step, found in sites for tensor, own in found if tensor.name == step.tensor}

    class Prefetching(Copier):
        def load(self, load: Value) -> Value:
            if load in loads:
                *outer, row, column = self.each(load.args)
                self.builder.act("prefetch", [load.attribute], (*outer, self.builder.emit("add", row, ONE), column))
            return super().load(load)

    return Prefetching(procedure).run() if steps else procedure
