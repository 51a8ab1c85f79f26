"""Applies `Team`: the threads of a warp or a block run one task together, and split some of its loops.

Outside those loops they all compute the same values, and the first thread does the writing, between two barriers.
"""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, For, Procedure, Store
from opwright.compiler.schedule import lanes
from opwright.compiler.schedule.steps import Team
from opwright.compiler.terms import Term


def apply(procedure: Procedure, steps: Sequence[Team]) -> Procedure:
    """The reductions must be marked."""
    return _Teams(procedure, {step.loop for step in steps}).run() if steps else procedure


class _Teams(Copier):
    def __init__(self, source: Procedure, labels: set[str]) -> None:
        super().__init__(source)
        self._labels = labels
        self._team: tuple[Term, Term] | None = None  # the rank and the size, where all threads run the same code

    def launch(self, source: For) -> ir.Launch | None:
        launch = super().launch(source)
        return launch and launch._replace(
            team=any(getattr(each, "label", "") in self._labels for each in ir.walk(source))
        )

    def body(self, source: For, loop: For) -> None:
        if loop.launch and loop.launch.team:
            rank, size = (Term(self.builder, self.builder.emit(op, loop.index)) for op in ("team_rank", "team_size"))
            self._team = rank, size
        super().body(source, loop)
        self._team = None if loop.launch else self._team

    def store(self, store: Store) -> None:
        if self._team is None:
            return super().store(store)
        self.builder.act("barrier")
        with self.builder.when(self._team[0].equals(0).value):
            super().store(store)
        self.builder.act("barrier")
        return None

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, For) or statement.label not in self._labels or self._team is None:
            return super().statement(statement)
        assert statement.count
        builder, team, self._team, builder.place = self.builder, self._team, None, statement.place
        (rank, size), count = team, self[statement.count]
        writes = any(isinstance(each, Store) for each in ir.walk(statement))
        initials = self.each(each.initial for each in statement.carried)
        if writes:
            builder.act("barrier")
        with builder.loop(rank.trip_count(count, size).value, statement.index.name) as loop:
            loop.label, self.values[statement.index] = statement.label, (rank + Term(builder, loop.index) * size).value
            copies = self.carry(loop, statement.carried, list(map(lanes.start, statement.carried, initials)))
            self.block(statement.body)
            for each, copy in zip(statement.carried, copies, strict=True):
                copy.next = self[each.next]
        if writes:
            builder.act("barrier")
        results = lanes.finish(builder, statement.carried, initials, [each.result for each in copies], "team_reduce")
        self.values.update(zip((each.result for each in statement.carried), results, strict=True))
        self.values[statement.iterations], self._team = builder.emit("max", count, ZERO), team
        return None
