"""Makes a derivative give up as soon as it writes a number that is not finite.

A derivative comes in two variants. The quick one multiplies plainly, so zero times an infinite slope is NaN there.
That NaN, or an infinity, reaches a result, and the runtime then runs the careful variant instead.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Action, Procedure, Role, Store, Value


def may_retry(procedure: Procedure) -> bool:
    return any(
        (isinstance(each, ir.Check) and not each.message)
        or (isinstance(each, Action) and (each.is_watched or each.op == "retry_unless_finite"))
        for each in procedure.statements()
    )


def watch(procedure: Procedure) -> Procedure:
    def is_product(each: ir.Statement) -> bool:
        if isinstance(each, Value) and each.op in ("mul", "mad") and each.type.is_float:
            return not (each.args[0].number or each.args[1].number)
        return False

    contractions = [
        each for each in procedure.statements() if isinstance(each, Action) and each.op in ("multiply", "outer_add")
    ]
    sources = [*filter(is_product, procedure.statements()), *(each.buffers[0] for each in contractions)]
    return _Watch(procedure, dependence.dependents(procedure.body, sources)).run()  # type: ignore[arg-type]


class _Watch(Copier):
    def __init__(self, source: Procedure, doubtful: set[Value | ir.Buffer]) -> None:
        super().__init__(source)
        self._doubtful = doubtful
        # These are looked at once, at the end: a sum keeps a NaN, and an outer product's stores are out of reach.
        shared = [share.buffer for loop in source.loops() if loop.launch for share in loop.launch.shares]
        shared += [
            each.buffers[0] for each in source.statements() if isinstance(each, Action) and each.op == "outer_add"
        ]
        outputs = (each for each in dict.fromkeys(shared) if each.role is Role.OUTPUT and each.type.is_float)
        self._sums = [each for each in outputs if each in doubtful]

    def run(self) -> Procedure:
        procedure = super().run()
        for tensor in self._sums:
            with self.builder.when(tensor.needed or ir.TRUE):
                self.builder.act("retry_unless_finite", [tensor])
        return procedure

    def _is_watched(self, buffer: ir.Buffer) -> bool:
        return buffer.role is Role.OUTPUT and buffer not in self._sums

    def _check(self, value: Value, mask: Value | None) -> None:
        value = self.builder.emit("select", mask, value, ir.constant(0, value.type)) if mask else value
        self.builder.check(self.builder.emit("all_finite", value))

    def action(self, action: Action) -> None:
        is_doubtful = action.op == "transpose_out" and action.buffers[1] in self._doubtful
        super().action(dataclasses.replace(action, is_watched=is_doubtful and self._is_watched(action.buffers[0])))

    def store(self, store: Store) -> None:
        if self._is_watched(store.buffer) and store.value.type.is_float and store.value in self._doubtful:
            self._check(self[store.value], self.optional(store.mask))
        super().store(store)
