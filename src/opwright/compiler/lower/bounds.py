"""Checks each index that cannot be proved to be in range. A check that is linear in a loop moves before the loop."""

from __future__ import annotations

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, ONE, ZERO, Block, Buffer, Check, For, If, Procedure, Role, Value


def insert_checks(procedure: Procedure) -> Procedure:
    checked = _Insert(procedure).run()
    return _Hoist(checked).run() if any(isinstance(each, Check) for each in checked.statements()) else checked


class _Insert(Copier):
    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self._holding: list[tuple[Value, bool]] = []  # the conditions that are known here
        self._checked: list[tuple[Value, Value]] = []  # indices, with the sizes that they are below

    def block(self, block: Block) -> None:
        holding, checked = len(self._holding), len(self._checked)
        super().block(block)
        del self._holding[holding:], self._checked[checked:]

    def arm(self, source: If, block: Block) -> list[Value]:
        self._holding.append((self[source.condition], block is source.then))
        values = super().arm(source, block)
        self._holding.pop()
        return values

    def statement(self, statement: ir.Statement) -> None:
        self.builder.place = statement.place
        if accessed := ir.access(statement):
            self._check(self.buffer(accessed[0]), self.each(accessed[1]))
        super().statement(statement)
        if isinstance(statement, Check):
            self._holding.append((self[statement.condition], True))

    def allocate(self, buffer: Buffer) -> None:
        for size in self.each(buffer.shape) if buffer.role is Role.ARRAY else ():
            message = f"the local array {buffer.name} has ", size, " elements along an axis: its size is negative."
            self.builder.check(self.builder.emit("le", ZERO, size), *message)
        super().allocate(buffer)

    def _check(self, buffer: Buffer, indices: tuple[Value, ...]) -> None:
        if buffer.role is Role.TAPE or buffer.role is Role.ROW:
            return
        name, emit = buffer.like or buffer.name, self.builder.emit
        if buffer.given and not any(_implies(*each, buffer.given) for each in self._holding):
            self.builder.check(buffer.given, f"{name} is None, but the body reads it. Test it first: if ({name}) ...")
            self._holding.append((buffer.given, True))
        facts = [fact for each in self._holding for fact in ranges.implied(*each)]
        for axis, (index, size) in enumerate(zip(indices, buffer.shape, strict=True)):
            if (index, size) not in self._checked and not ranges.is_within(index, size, facts):
                self._checked.append((index, size))
                message = "index ", index, f" is out of range for axis {axis} of {name}, whose size is ", size, "."
                if buffer.is_dense and axis and buffer.shape[axis - 1] is ONE:
                    whole = all(each is ONE for each in buffer.shape[:axis]) and axis + 1 == len(indices)
                    part = name if whole else f"axis {axis} of {name}, merged with those before it"
                    message = "index ", index, f" is out of range for {part}, which has ", size, " elements."
                inside = emit("and", emit("le", ZERO, index), emit("lt", index, size))
                self.builder.check(inside, *(() if buffer.is_guessed else message))


def _implies(condition: Value, holds: bool, goal: Value) -> bool:
    if condition.op == "not":
        return _implies(condition.args[0], not holds, goal)
    if condition.op == ("and" if holds else "or"):
        return any(_implies(arg, holds, goal) for arg in condition.args)
    return holds and condition is goal


class _Hoist(Copier):
    """What holds in a loop's first iteration and in its last holds in all, if it compares linear functions."""

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self._moved: set[ir.Statement] = set()

    def statement(self, statement: ir.Statement) -> None:
        if statement not in self._moved:
            super().statement(statement)

    def loop(self, source: For) -> For:
        checks = []
        for check in (each for each in source.body.statements if isinstance(each, Check)):
            values = [part for part in check.message if isinstance(part, Value)]
            if not _is_convex(check.condition, source) or any(ranges.stride(v, source.index) is None for v in values):
                break  # the author's check may be what makes the next ones hold, so they stay behind it
            checks.append(check)
        if checks and source.count and source.is_counted:
            self._moved.update(checks)
            count, emit = self[source.count], self.builder.emit
            with self.builder.when(emit("lt", ZERO, count)):
                for check in checks:
                    self.builder.place = check.place
                    ends = (ZERO, emit("sub", count, ONE)) if source.body.contains(check.condition) else (ZERO,)
                    for index in ends:
                        message = (p if isinstance(p, str) else self._at(p, source, index) for p in check.message)
                        self.builder.check(self._at(check.condition, source, index), *message)
            self.builder.place = source.place
        return super().loop(source)

    def _at(self, value: Value, loop: For, index: Value) -> Value:
        if value is loop.index or not loop.body.contains(value):
            return index if value is loop.index else self[value]
        return self.builder.emit(value.op, *(self._at(arg, loop, index) for arg in value.args), type=value.type)


def _is_convex(condition: Value, loop: For) -> bool:
    if not loop.body.contains(condition):
        return True
    if condition.op == "and":
        return all(_is_convex(arg, loop) for arg in condition.args)
    if condition.op not in ("lt", "le") or condition.args[0].type is not INT:
        return False
    strides = [ranges.stride(arg, loop.index) for arg in condition.args]
    # With a huge count, a longer stride could wrap around into range again.
    return None not in strides and (set(strides) <= {0, 1, -1} or bool(loop.count and ranges.is_bounded(loop.count)))
