"""Chooses the author's own mapping for a kernel with barriers: a team for each block, and a thread for each of its."""

from __future__ import annotations

from typing import Any

from opwright.compiler import dependence, ir, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure, Statement, Value
from opwright.compiler.schedule import tasks
from opwright.compiler.schedule.cuda.choose import Chooser
from opwright.compiler.schedule.cuda.steps import Schedule, Sweep, Team
from opwright.compiler.schedule.steps import Tasks
from opwright.compiler.sizes import Sizes

_TEAMS = [2**power for power in range(1, 11)]
_MAX_HOST_STEPS = 64


def choose(procedure: Procedure, warp: int, run: int, known: Sizes) -> Schedule | None:
    """None unless every loop over threads can be dealt out, one iteration to each thread."""
    chooser = _BlockChooser(procedure, warp, run, known)
    inside = [loop for nest in chooser.nests for loop in _thread_loops(nest)]
    if not inside or len(inside) < sum(loop.is_over_threads for loop in procedure.loops()):
        return None
    return chooser.schedule() if all(chooser.facts(loop).care and chooser.team(loop) for loop in inside) else None


def _thread_loops(nest: list[For]) -> list[For]:
    return [each for each in ir.walk(*nest[-1].body.statements) if isinstance(each, For) and each.is_over_threads]


class _BlockChooser(Chooser):
    def team(self, loop: For) -> int:
        """The least that has a thread for each iteration, or 0 if that is not known."""
        if not (loop.count and sizes.is_known(loop.count) and self.sizes.exceeds(loop.count, 0)):
            return 0
        return next((team for team in _TEAMS if self.sizes.falls_below(loop.count, team + 1)), 0)

    def _launch(self, nest: list[For]) -> list[Any]:
        if not (loops := _thread_loops(nest)):
            return super()._launch(nest)
        team, order = max(map(self.team, loops)), tuple(loop.label for loop in nest)
        sweeps = [Sweep(loop.label, team, 1, 1, 1, *self.facts(loop).care or ()) for loop in loops]
        return [Tasks(order, order[-1], 1, tasks.shared(nest)), Team(order[0], team), *sweeps]


def decide_sizes(procedure: Procedure, known: Sizes) -> Procedure:
    """In a large call, runs the host's loops that give a block's size, as `while (size < m) size *= 2` does."""
    deciding = dependence.origins(
        procedure.body, [loop.count for loop in procedure.loops() if loop.is_over_threads and loop.count]
    )
    loops = {
        loop
        for loop in procedure.loops()
        if loop.count is None and any(each.result in deciding for each in loop.carried) and _is_on_shapes(loop)
    }
    return _Decide(procedure, loops, known).run() if loops and known.is_large else procedure


def _is_on_shapes(loop: For) -> bool:
    """Whether it is nothing but arithmetic on the call's integers."""
    used = (value for each in ir.walk(loop) for value in ir.operands(each))
    return all(isinstance(each, Value) and each.op != "load" for each in loop.body.statements) and all(
        not value.type.is_float and (loop.body.contains(value) or sizes.is_known(value)) for value in used
    )


class _Decide(Copier):
    def __init__(self, source: Procedure, loops: set[For], known: Sizes) -> None:
        super().__init__(source)
        self._loops, self._known = loops, known
        self._is_running = False

    def operation(self, value: Value) -> Value:
        if self._is_running and value.op == "select":
            return self[value.args[1 if self._known.holds(self[value.args[0]]) else 2]]
        return super().operation(value)

    def statement(self, statement: Statement) -> None:
        if not (isinstance(statement, For) and statement in self._loops and self._ends(statement)):
            super().statement(statement)

    def _ends(self, loop: For) -> bool:
        values = self.each(each.initial for each in loop.carried)
        for step in range(_MAX_HOST_STEPS):
            self.values[loop.index], self.values[loop.iterations] = ir.constant(step), ir.constant(step + 1)
            self.values.update(zip((each.value for each in loop.carried), values, strict=True))
            self._is_running = True
            self.block(loop.body)
            self._is_running = False
            values = self.each(each.next for each in loop.carried)
            if not self._known.holds(self[loop.proceed or ir.TRUE]):
                self.values.update(zip((each.result for each in loop.carried), values, strict=True))
                return True
        return False
