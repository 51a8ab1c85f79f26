"""Prepares a scattered maximum or minimum, such as `out(b(i)) = max(out(b(i)), x(i))`, for differentiation.

The items run three times. The first run finds each element's extreme, and the second counts the terms that equal it.
In the third, each such term adds its share to the result. That sum has the derivatives of the extreme, with a tie
split evenly, as in torch.scatter_reduce.
"""

from __future__ import annotations

import dataclasses
import math

from opwright.compiler import ir
from opwright.compiler.ir import INT, ONE, Buffer, Procedure, Role, Store
from opwright.compiler.items import ItemLoops
from opwright.compiler.reductions import EXTREMES
from opwright.compiler.terms import Term


def as_sums(procedure: Procedure) -> Procedure:
    stores = (each for each in procedure.statements() if isinstance(each, Store) and each.buffer.type.is_float)
    results = list(dict.fromkeys(store.buffer for store in stores if store.combine in EXTREMES))
    return _ThreeRuns(procedure, results).run() if results else procedure


class _ThreeRuns(ItemLoops):
    def __init__(self, source: Procedure, results: list[Buffer]) -> None:
        super().__init__(source)
        allocate = self.builder.allocate
        self._extremes = {each: allocate(f"{each.name}_extreme", each.type, each.shape) for each in results}
        self._ties = {each: allocate(f"{each.name}_ties", INT, each.shape) for each in results}
        self._run = 0

    def run(self) -> Procedure:
        for self._run in (1, 2):
            for tensor in self.source.with_role(Role.OUTPUT):  # the body may read its other results back
                self.buffers[tensor] = dataclasses.replace(tensor, role=Role.ARRAY)
                self.builder.append(ir.Allocate(self.buffers[tensor]))
            super().run()
        self._run, self.buffers = 3, {}
        return super().run()

    def store(self, store: Store) -> None:
        if store.buffer not in self._extremes:
            return super().store(store)
        builder, index, term = self.builder, self.each(store.index), Term(self.builder, self[store.value])
        extremes, ties = self._extremes[store.buffer], self._ties[store.buffer]
        if self._run == 1:
            builder.store(extremes, index, term.detach().value, store.combine)
            return None
        extreme = Term(builder, builder.load(extremes, index))
        if self._run == 2:
            with builder.when(term.equals(extreme).value):
                builder.store(ties, index, ONE, "add")
            return None
        count = Term(builder, builder.convert(builder.load(ties, index), term.value.type))
        # The zero that a result starts at takes a share of a tie, or all of it against a strict comparison.
        at_start = 1 / (count + 1) if store.combine in ("max", "min") else 0
        share = extreme.isnan().select(math.nan, extreme.equals(0).select(at_start, 1 / count))
        with builder.when((term.equals(extreme) | extreme.isnan()).value):
            builder.store(store.buffer, index, (term * share).value, "add")
        return None
