"""Whether several iterations of a loop can run at once, and how each value then differs between them."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler import dependence, ir, ranges, reductions
from opwright.compiler.builder import Builder
from opwright.compiler.folding import identity
from opwright.compiler.ir import INT, Allocate, Block, Buffer, Carried, For, Grow, If, Site, Value
from opwright.compiler.terms import Term

Obstacle = For | Carried | Grow | tuple[Site, Site]


def obstacle(loop: For) -> Obstacle | None:
    """What keeps its iterations from running in any order: its own exit, a variable, a tape or two accesses."""
    if not loop.is_counted:
        return loop
    found = reductions.find(loop)
    for each in loop.carried:
        if each not in found or (each.ordered and found[each] == "add"):
            return each
    inside = ir.walk(loop)
    own = {each.buffer for each in inside if isinstance(each, Allocate)}
    if grow := next((each for each in inside if isinstance(each, Grow) and each.buffer not in own), None):
        return grow
    return None if loop.is_parallel else next(iter(dependence.conflicts(loop)), None)


def stripes(statement: ir.Statement) -> int:
    """The lanes that a loop must run in, for its sums to round as `rounding.stripe` has fixed; or 0."""
    return max((each.stripes for each in statement.carried), default=0) if isinstance(statement, For) else 0


def start(carried: Carried, initial: Value) -> Value:
    """What each lane's part of a marked reduction starts as."""
    return identity("add", initial.type) if carried.reduction == "add" else initial


def finish(
    builder: Builder, carried: Sequence[Carried], initials: Sequence[Value], parts: Sequence[Value], reduce: str
) -> list[Value]:
    """The results of marked reductions, from each lane's parts. `reduce` is the operation that combines lanes."""

    def across(op: str, part: Value) -> Value:
        return builder.emit(reduce, part, attribute=op)

    own = dict(zip(carried, parts, strict=True))
    totals = {each: across(each.reduction, own[each]) for each in carried if not each.follows}
    for each, initial in zip(carried, initials, strict=True):
        if each.follows:  # the position counts only in the lanes that hold the extreme
            op, extreme = "min" if each.reduction == "first" else "max", Term(builder, totals[each.follows])
            holds = extreme.equals(own[each.follows]) | extreme.isnan()
            totals[each] = across(op, holds.select(own[each], identity(op, INT)).value)
        elif each.reduction == "add":
            totals[each] = builder.emit("add", initial, totals[each])
    return [totals[each] for each in carried]


def countdown(loop: For) -> Value | None:
    """`count - 1 - index`, if a reversed loop uses its index for nothing else.

    Lanes with different counts can then all finish together, so that this is the same for all of them.
    """
    if loop.origin != "reversed" or not loop.count or loop.proceed or dependence.use_counts(loop)[loop.index] != 1:
        return None
    values = (each for each in loop.body.statements if isinstance(each, Value) and each.op == "sub")
    return next((v for v in values if v.args[1] is loop.index and ranges.offset(loop.count, v.args[0]) == 1), None)


class Lanes:
    """How each value in a loop differs from lane to lane."""

    def __init__(self, loop: For) -> None:
        self.loop = loop
        self.strides: dict[Value, int | None] = {loop.index: 1}  # None if it is not linear. Absent means uniform
        self.strides.update(dict.fromkeys(each.value for each in loop.carried))
        self.arrays = [each.buffer for each in ir.walk(loop) if isinstance(each, Allocate)]  # each lane has its own
        self._countdowns = {countdown(each) for each in ir.walk(loop)[1:] if isinstance(each, For)}
        self._is_stale = True
        while self._is_stale:  # a carried value may turn out to vary only at its loop's end
            self._is_stale = False
            self._visit(loop.body)

    def stride(self, value: Value) -> int | None:
        return self.strides.get(value, 0)

    def varies(self, *values: Value | None) -> bool:
        return any(self.strides.get(value, 0) != 0 for value in values if value)

    def diverges(self, statement: For | If) -> bool:
        """Whether lanes may take different paths through it."""
        if isinstance(statement, For):
            return self.varies(statement.count, statement.proceed)
        return self.varies(statement.condition)

    def step(self, buffer: Buffer, index: tuple[Value, ...]) -> int | None:
        """The distance in elements between the addresses of neighbouring lanes, if it is a constant."""
        if buffer in self.arrays:
            return None if self.varies(*index) else 1
        return None if self.varies(*index[:-1]) else self.stride(index[-1]) if index else 0

    def _visit(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Value(op="load"):
                    if self.varies(*statement.args) or statement.attribute in self.arrays:
                        self.strides[statement] = None
                case Value() if self.varies(*statement.args) and statement not in self._countdowns:
                    is_linear = statement.type is INT and statement.op in ("add", "sub", "neg", "mul")
                    strides = [self.stride(arg) for arg in statement.args]
                    self.strides[statement] = ranges.stride_of(statement, strides) if is_linear else None
                case If():
                    self._visit(statement.then)
                    self._visit(statement.otherwise)
                    arms = zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True)
                    self.strides.update(
                        {result: None for result, *both in arms if self.varies(statement.condition, *both)}
                    )
                case For():
                    self._mark_carried(statement)
                    self._visit(statement.body)
                    self._is_stale |= self._mark_carried(statement)

    def _mark_carried(self, loop: For) -> bool:
        """Returns whether it found another that varies."""
        diverges = self.diverges(loop)
        varying = [each for each in loop.carried if diverges or self.varies(each.initial, each.next)]
        is_new = not all(self.varies(each.value) for each in varying)
        self.strides.update(dict.fromkeys(value for each in varying for value in (each.value, each.result)))
        self.strides.update({loop.iterations: None} if diverges else {})
        return is_new
