"""Writes out the first iteration of a search that tests `j == 0 || d < best`, so that the rest is a plain minimum."""

from __future__ import annotations

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import FALSE, ONE, ZERO, For, If, Procedure, Value

_MAX_STATEMENTS = 100


def peel(procedure: Procedure) -> Procedure:
    found = {loop: test for loop in procedure.loops() if (test := _first_test(loop))}
    return _Peel(procedure, found).run() if found else procedure


def _first_test(loop: For) -> Value | None:
    inside = ir.walk(*loop.body.statements)
    if not loop.is_counted or len(inside) > _MAX_STATEMENTS or any(isinstance(each, ir.Store) for each in inside):
        return None
    values, carried = [each for each in inside if isinstance(each, Value)], {each.value for each in loop.carried}
    if not any(each.op in ("lt", "le") and each.args[0].type.is_float and carried & {*each.args} for each in values):
        return None
    conditions = [each.condition for each in inside if isinstance(each, If)]
    conditions += [arg for each in values if each.op == "or" for arg in each.args]
    return next((each for each in conditions if each.op == "eq" and {*each.args} == {loop.index, ZERO}), None)


class _Peel(Copier):
    def __init__(self, source: Procedure, tests: dict[For, Value]) -> None:
        super().__init__(source)
        self._tests = tests
        self._false: set[Value] = set()

    def operation(self, value: Value) -> Value:
        return FALSE if value in self._false else super().operation(value)

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, For) or statement not in self._tests:
            return super().statement(statement)
        builder, builder.place, count = self.builder, statement.place, self[statement.count or ZERO]
        initials = self.each(each.initial for each in statement.carried)
        self.values.update(zip((each.value for each in statement.carried), initials, strict=True))
        self.values[statement.index] = ZERO
        with builder.branch() as first:
            self.block(statement.body)
        pairs = zip(self.each(each.next for each in statement.carried), initials, strict=True)
        after_first = builder.join(builder.emit("lt", ZERO, count), first, None, list(pairs))
        builder.place = statement.place
        self._false.add(self._tests[statement])
        with builder.loop(
            builder.emit("sub", count if ranges.is_bounded(count) else builder.emit("max", count, ZERO), ONE),
            statement.index.name,
        ) as loop:
            self.values[statement.index] = builder.emit("add", loop.index, ONE)
            copies = self.carry(loop, statement.carried, after_first)
            self.block(statement.body)
            for each, copy in zip(statement.carried, copies, strict=True):
                copy.next = self[each.next]
        self._false.remove(self._tests[statement])
        self.values[statement.iterations] = builder.emit("max", count, ZERO)
        return None
