"""Makes a derivative give up as soon as it writes a number that is not finite.

A derivative comes in two variants. The quick one multiplies plainly, so zero times an infinite slope is NaN there.
That NaN, or an infinity, reaches a result, and the runtime then runs the careful variant instead.
"""

from __future__ import annotations

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Action, Procedure, Role, Store, Value


def watch(procedure: Procedure) -> Procedure:
    def is_product(each: ir.Statement) -> bool:
        if isinstance(each, Value) and each.op in ("mul", "mad") and each.type.is_float:
            return not (each.args[0].number or each.args[1].number)
        return False

    contractions = [each for each in procedure.statements() if isinstance(each, Action) and each.op == "multiply"]
    sources = [*filter(is_product, procedure.statements()), *(each.buffers[0] for each in contractions)]
    return _Watch(procedure, dependence.dependents(procedure.body, sources)).run()  # type: ignore[arg-type]


class _Watch(Copier):
    def __init__(self, source: Procedure, doubtful: set[Value | ir.Buffer]) -> None:
        super().__init__(source)
        self._doubtful = doubtful

    def _check(self, value: Value, mask: Value | None) -> None:
        value = self.builder.emit("select", mask, value, ir.constant(0, value.type)) if mask else value
        self.builder.check(self.builder.emit("all_finite", value))

    def store(self, store: Store) -> None:
        if store.buffer.role is Role.OUTPUT and store.value.type.is_float and store.value in self._doubtful:
            self._check(self[store.value], self.optional(store.mask))
        super().store(store)

    def action(self, action: Action) -> None:
        if action.op in ("transpose_out", "outer_add") and action.buffers[0].role is Role.OUTPUT:
            args, mask = self.each(action.args), self.optional(action.mask)
            for i, array in enumerate(map(self.buffer, action.buffers[1:])):
                *outer, lane = args[-1:] if action.op == "outer_add" else args[1 : len(array.shape)]
                with self.builder.loop(args[i], "k") as loop:
                    self._check(self.builder.load(array, (*outer, loop.index, lane), mask), mask)
        super().action(action)
