"""Chooses a schedule: first the loops that become tasks, and then, by their estimated cost, those that run in lanes."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from opwright.compiler import ir, sizes
from opwright.compiler.ir import Block, Buffer, For, Procedure, Statement, Value
from opwright.compiler.schedule import contractions, cost, lanes, prefetch, tasks
from opwright.compiler.schedule.plans import Option, Planner
from opwright.compiler.schedule.steps import Reorder, Schedule, Step, Tasks, Vectorise
from opwright.compiler.sizes import Sizes

_FEW_ITEMS = 4  # with fewer, threads split an inner loop if that is long
_LONG_LOOP = 2**19  # operations. Fewer make only one task
_PRODUCT_ROWS = 4  # registers' worth of rows, that make it pay to run a nest as a matrix product


class Target(NamedTuple):
    on_cpu: bool
    lanes: int = 8  # values of the compute type in one register


def choose(procedure: Procedure, target: Target, known: Sizes) -> Schedule:
    return Chooser(procedure, target, known).schedule()


class Chooser:
    def __init__(self, procedure: Procedure, target: Target, known: Sizes) -> None:
        self.procedure, self.target, self.sizes = procedure, target, known
        self.nests = list(self._nests(procedure.body, is_repeated=False))
        self._planner = Planner(procedure, self.nests, target.lanes, known)

    def schedule(self) -> Schedule:
        inner = self.block(self.procedure.body, ()).steps
        by_loop = {step.loop: step for step in inner if isinstance(step, Vectorise)}
        outer: list[Step] = []
        for nest in self.nests:
            labels = [loop.label for loop in nest]
            fastest = next((by_loop[label] for label in labels if label in by_loop), None)
            order = tuple(sorted(labels, key=lambda label: label in by_loop))
            outer += [Reorder(order)] if list(order) != labels else []
            outer.append(Tasks(order, *((fastest.loop, fastest.width) if fastest else ("", 1)), tasks.shared(nest)))
            inner += prefetch.find(nest, by_loop)
        return (*outer, *inner)

    # Tasks.

    def _nests(self, block: Block, is_repeated: bool) -> Iterator[list[For]]:
        for statement in block.statements:
            nest = tasks.nest_of(statement) if isinstance(statement, For) else []
            if nest and self._is_worth_launching(nest, is_repeated):
                inner = list(self._nests(nest[-1].body, True)) if self._has_few_items(nest) else []
                yield from inner or [nest[:-1] if self._ends_in_product(nest) else nest]
            else:
                for arm in ir.blocks(statement):
                    yield from self._nests(arm, is_repeated or isinstance(statement, For))

    def _ends_in_product(self, nest: list[For]) -> bool:
        """Whether its last two loops run over the elements of a matrix product. A task then takes whole rows."""
        if len(nest) < 2 or self.sizes.estimate(nest[-2].count) < _PRODUCT_ROWS * self.target.lanes:
            return False
        return self.sizes.is_large and bool(contractions.find_large(nest[-1], lanes.Lanes(nest[-2]), self.sizes))

    def _is_worth_launching(self, nest: list[For], is_repeated: bool) -> bool:
        work = sizes.work(Block(statements=[nest[0]]))
        return self.sizes.exceeds(work, _LONG_LOOP) if is_repeated else not self.sizes.falls_below(work, _LONG_LOOP)

    def _has_few_items(self, nest: list[For]) -> bool:
        has_loops = any(isinstance(each, For) for each in nest[-1].body.statements)
        counts = tuple(loop.count for loop in nest if loop.count)
        return has_loops and self.sizes.falls_below(sizes.work(Block(), counts), _FEW_ITEMS)

    # Lanes.

    def block(self, block: Block, varying: Container[Value | Buffer]) -> Option:
        """The cheapest way to run it. `varying` has the values that change from one run to the next."""
        options = [self.statement(each, varying) for each in block.statements]
        return Option(sum(each.cost for each in options), [step for each in options for step in each.steps])

    def statement(self, statement: Statement, varying: Container[Value | Buffer]) -> Option:
        if isinstance(statement, For) and (width := lanes.stripes(statement)):
            return self._planner.in_stripes(statement, width)
        if isinstance(statement, For):
            return self.pick(statement, [self._serial(statement), *filter(None, [self._planner.in_lanes(statement)])])
        arms = [self.block(arm, varying) for arm in ir.blocks(statement)]
        own = sizes.cost(statement) + cost.distance(statement, varying)
        return Option(own + sum(each.cost for each in arms), [step for each in arms for step in each.steps])

    def pick(self, loop: For, options: list[Option]) -> Option:
        """Every option is legal. The first runs the loop itself one iteration at a time."""
        return min(options, key=lambda option: option.cost)

    def _serial(self, loop: For) -> Option:
        body = self.block(loop.body, cost.varying_in(loop))
        return Option(cost.iterations(loop, self.sizes) * cost.iteration(loop, body.cost), body.steps)
