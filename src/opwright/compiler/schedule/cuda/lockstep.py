"""Takes what threads must do together out of the branches that only some of them take.

    if mine: a[i] += v; barrier   ->   if mine: a[i] += v
                                       barrier

Arithmetic then runs on every thread, since it cannot trap, and each other statement gets the condition for itself.
A loop around a barrier stays a loop: the schedule has made sure that all threads agree on its count.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import TRUE, Action, Block, For, If, Procedure, Statement, Store, Value
from opwright.compiler.operations import OPERATIONS


def converge(procedure: Procedure) -> Procedure:
    has_teams = any(loop.launch and loop.launch.team * loop.launch.lanes > 1 for loop in procedure.loops())
    return _Converge(procedure).run() if has_teams else procedure


class _Converge(Copier):
    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self._mask = TRUE
        self._summed: dict[ir.Buffer, ir.Share] = {}  # in this launch, across the lanes
        self._has_lanes = False
        self._own: set[Value | ir.Buffer] = set()  # the integers by which a thread knows its own part of a sweep

    def body(self, source: For, loop: For) -> None:
        if launch := source.launch:
            self._summed = {share.buffer: share for share in launch.shares if share.across_lanes}
            self._has_lanes = launch.lanes > 1
            ranks = [each for each in ir.walk(source) if isinstance(each, Value) and each.op == "team_rank"]
            self._own = dependence.dependents(source.body, ranks, _is_arithmetic)
        super().body(source, loop)
        self._summed = {} if launch else self._summed

    def _is_collective(self, statement: Statement) -> bool:
        if isinstance(statement, Store):
            return statement.buffer in self._summed
        return isinstance(statement, Value | Action) and statement.op in ("barrier", "team_reduce", "team_shuffle")

    def statement(self, statement: Statement) -> None:
        builder, builder.place = self.builder, statement.place
        is_together = any(map(self._is_collective, ir.walk(statement)))
        if isinstance(statement, If) and is_together and not self._is_uniform(statement.condition):
            self._predicate(statement)
        elif isinstance(statement, Store) and is_together:
            value, type = self[statement.value], statement.value.type
            if self._summed[statement.buffer].is_written_once:  # only a thread with no work may give -0.0
                value = builder.emit("add", value, ir.constant(0, type))
            value = builder.emit("select", self._mask, value, ir.constant(-0.0, type))
            builder.store(self.buffer(statement.buffer), self.each(statement.index), value, "add")
        elif self._mask is TRUE or is_together or isinstance(statement, ir.Allocate) or _is_pure(statement):
            super().statement(statement)
        else:
            self._guarded(statement, functools.partial(super().statement, statement))

    def _is_uniform(self, condition: Value) -> bool:
        return condition.is_invariant or (self._mask is TRUE and not self._has_lanes and condition not in self._own)

    def _guarded(self, statement: Statement, copy: Callable[[], None]) -> None:
        mask, self._mask = self._mask, TRUE
        with self.builder.branch() as then:
            copy()
        defined = ir.defined(statement)
        pairs = [(self[value], ir.constant(0, value.type)) for value in defined]
        self.values.update(zip(defined, self.builder.join(mask, then, None, pairs), strict=True))
        self._mask = mask

    def _predicate(self, source: If) -> None:
        emit, outer, condition = self.builder.emit, self._mask, self[source.condition]

        def arm(block: Block, holds: Value) -> list[Value]:
            self._mask = emit("and", outer, holds)
            return self.arm(source, Block(statements=_just_in_time(block.statements), yields=block.yields))

        pairs = zip(arm(source.then, condition), arm(source.otherwise, emit("not", condition)), strict=True)
        self._mask = outer
        self.after_branch(source, [emit("select", condition, a, b) for a, b in pairs])


def _just_in_time(statements: list[Statement]) -> list[Statement]:
    """Moves each math function down to the first statement that needs it, which frees registers.

    ptxas cannot do so, since it moves nothing across the guards of the statements between.
    """
    ordered: list[Statement] = []
    waiting: dict[Value, None] = {}

    def can_wait(value: Value) -> bool:
        row = OPERATIONS.get(value.op)
        return bool(row and not row.is_pinned and (row.simd != "native" or waiting.keys() & value.args))

    def place(statement: Statement) -> None:
        for value in (value for each in ir.walk(statement) for value in ir.operands(each) if value in waiting):
            del waiting[value]
            place(value)
        ordered.append(statement)

    for statement in statements:
        if isinstance(statement, Value) and can_wait(statement):
            waiting[statement] = None
        else:
            place(statement)
    return [*ordered, *waiting]


def _is_arithmetic(value: Value) -> bool:
    return bool(value.args) and not value.type.is_float and value.op not in ("load", "team_reduce")


def _is_pure(statement: Statement) -> bool:
    """A row in registers has an element for every thread, even one with no work."""
    return isinstance(statement, Value) and (statement.op != "load" or statement.attribute.memory == "stack")
