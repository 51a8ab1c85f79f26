"""Differentiates max and min reductions without a tape, by visiting only the iterations that were selected.

The loop keeps the extreme, detached, and its position. Afterwards the selected term is computed again, and gives the
result its derivative. So `if (d < best) { best = d; at = j; }` becomes

    for j: position = d(j) < best ? j : position; best = below(best, detach(d(j)))
    best = with_derivative(best, d(position)); at = position

`max` and `min` split a tie, so they keep the first and the last position, and revisit the iterations between those.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.ir import FALSE, ONE, TRUE, ZERO, Carried, For, If, Procedure, Value, constant
from opwright.compiler.terms import Term

_NOWHERE = constant(-1)
Test = tuple[
    str, tuple[Value, ...], bool
]  # a comparison's operation and arguments, or ("", (a bool,)), and its outcome


class _Selection(NamedTuple):
    """Variables that one comparison with the running extreme replaces together."""

    extreme: Carried
    group: list[Carried]  # with the extreme
    op: str  # the reduction that gives its value
    keeps: str  # the "first" or the "last" of equal terms, or "both"
    test: Test | None  # None for a plain reduction


def track(procedure: Procedure) -> Procedure:
    found = {loop: selections for loop in procedure.loops() if (selections := _selections(loop))}
    return _Track(procedure, found).run() if found else procedure


def _selections(loop: For) -> list[_Selection]:
    floats = [each for each in loop.carried if each.value.type.is_float and each.next.op != "add"]
    plain, found = reductions.find(loop) if floats else {}, []
    for each in floats:
        if (op := plain.get(each)) in reductions.EXTREMES:
            selection = _Selection(each, [each], str(op), "both" if op in ("max", "min") else "first", None)
        elif not (selection := _compared(loop, each)):  # type: ignore[assignment]
            continue
        if _can_repeat(loop, selection.group):
            found.append(selection)
    return found


def _compared(loop: For, carried: Carried) -> _Selection | None:
    """Matches an extreme that is written with a comparison, and the variables that are assigned along with it."""
    branches = {result: each for each in ir.walk(loop) if isinstance(each, If) for result in each.results}
    tests, term = _replacement(carried.next, carried.value, branches)
    own = [test for test in tests if test[0] and set(test[1]) == {carried.value, term}]
    if len(own) != 1:
        return None
    op, (_, larger), outcome = own[0]
    is_max = (larger is term) == outcome
    group = [each for each in loop.carried if _replacement(each.next, each.value, branches)[0] == tests]
    if not _is_private(loop, group, own[0]):
        return None
    if outcome:  # a NaN is never selected
        return _Selection(carried, group, "above" if is_max else "below", "first" if op == "lt" else "last", own[0])
    # In `best > x ? best : x`, a NaN is selected, and then replaced by the next term.
    keeps = "last" if op == "lt" else "first"
    return _Selection(carried, group, "max" if is_max else "min", keeps, own[0]) if len(tests) == 1 else None


def _replacement(value: Value, kept: Value, branches: dict[Value, If]) -> tuple[frozenset[Test], Value]:
    """The tests under which a variable gets a new value, and that value. Otherwise it must stay `kept`."""
    choice = None
    if value.op in ("above", "below") and kept in value.args:  # the first, unless the second beats it
        beats = value.args if value.op == "above" else value.args[::-1]
        return frozenset({("lt", beats, value.args[0] is kept)}), value.args[value.args[0] is kept]
    if value.op == "select":
        choice = value.args
    elif branch := branches.get(value):
        choice = branch.condition, *(block.yields[branch.results.index(value)] for block in ir.blocks(branch))
    if choice is None or kept not in choice[1:]:
        return frozenset(), value
    outcome = choice[2] is kept
    tests, term = _replacement(choice[1 if outcome else 2], kept, branches)
    return tests | _tests(choice[0], outcome, branches), term


def _tests(condition: Value, outcome: bool, branches: dict[Value, If]) -> frozenset[Test]:
    if condition.op == "not":
        return _tests(condition.args[0], not outcome, branches)
    parts = condition.args if condition.op == ("and" if outcome else "or") else ()
    if branch := branches.get(condition):  # from && or ||
        then, otherwise = (block.yields[branch.results.index(condition)] for block in ir.blocks(branch))
        if otherwise.number == (not outcome):
            return _tests(branch.condition, True, branches) | _tests(then, outcome, branches)
    if parts:
        return _tests(parts[0], outcome, branches) | _tests(parts[1], outcome, branches)
    is_comparison = condition.op in ("lt", "le")
    return frozenset({(condition.op, condition.args, outcome) if is_comparison else ("", (condition,), outcome)})


def _is_private(loop: For, group: list[Carried], test: Test) -> bool:
    """Whether the running values, and the outcome of the comparison, affect nothing but the group's next values."""
    values, statements = {each.value for each in group}, ir.walk(*loop.body.statements)
    branches = [each for each in statements if isinstance(each, If)]
    affected = dependence.dependents(loop.body, values)
    while decided := [each for each in branches if each.condition in affected and not affected >= {*each.results}]:
        affected = dependence.dependents(loop.body, [*affected, *(r for each in decided for r in each.results)])
    for statement in statements:
        if isinstance(statement, If):
            is_pure = all(isinstance(each, Value | If) for each in ir.walk(statement))
            is_allowed = is_pure or statement.condition not in affected
        elif isinstance(statement, Value):
            is_test = (statement.op, statement.args) == test[:2]
            is_choice = statement.op in ("select", "and", "or", "not") or set(statement.args) == set(test[1])
            is_allowed = statement not in affected or is_test or (is_choice and statement.op != "sub")
        else:
            is_allowed = affected.isdisjoint(ir.operands(statement))
        if not is_allowed:
            return False
    terms = {_replacement(each.next, each.value, {r: b for b in branches for r in b.results})[1] for each in group}
    return affected.isdisjoint((loop.proceed, *terms, *(each.next for each in loop.carried if each not in group)))


def _can_repeat(loop: For, group: list[Carried]) -> bool:
    """Whether one iteration's terms can be computed again after the loop."""
    others = {each.value for each in loop.carried if each not in group}
    written = {each.buffer for each in ir.walk(loop) if isinstance(each, ir.Store | ir.Allocate)}
    return others.isdisjoint(each.next for each in group) and all(
        isinstance(each, Value | If | For | ir.Check)
        and others.isdisjoint(ir.operands(each))
        and written.isdisjoint(ir.buffers(each))
        for each in ir.walk(*dependence.slice_of(loop.body, [each.next for each in group]))
    )


def _nothing(carried: Carried) -> Value:
    """Stands for a variable's running value. A NaN that comes through an iteration is never selected."""
    return constant(math.nan if carried.value.type.is_float else 0, carried.value.type)


class _Track(Copier):
    def __init__(self, source: Procedure, selections: dict[For, list[_Selection]]) -> None:
        super().__init__(source)
        self._selections = selections
        self._tracked: dict[Carried, tuple[Carried, Carried, Carried]] = {}  # the extreme, its first and last position
        self._assumed: dict[tuple[str, tuple[Value, ...]], bool] = {}  # outcomes of comparisons

    def operation(self, value: Value) -> Value:
        if value.op in ("above", "below"):
            outcome = self._assumed.get(("lt", value.args if value.op == "above" else value.args[::-1]))
            return super().operation(value) if outcome is None else self[value.args[outcome]]
        outcome = self._assumed.get((value.op, value.args))
        return super().operation(value) if outcome is None else TRUE if outcome else FALSE

    def _select(self, source: For, selection: _Selection, index: Value, start: list[Value]) -> list[Value]:
        """Copies one iteration as if its term won. Returns the group's values after it."""
        self.values[source.index] = index
        self.values.update(zip((each.value for each in selection.group), start, strict=True))
        wanted = [each.next if selection.test else reductions.term(each) for each in selection.group]
        outer, self._assumed = self._assumed, dict(self._assumed)
        if selection.test:
            self._assumed[selection.test[:2]] = selection.test[2]
        self.block(ir.Block(statements=dependence.slice_of(source.body, wanted)))
        self._assumed = outer
        return list(self.each(wanted))

    def _term(self, source: For, selection: _Selection, index: Value) -> Term:
        """An iteration's term, or NaN if it has none."""
        selected = self._select(source, selection, index, list(map(_nothing, selection.group)))
        return Term(self.builder, selected[selection.group.index(selection.extreme)])

    def body(self, source: For, loop: For) -> None:
        builder, selections = self.builder, self._selections.get(source, ())
        for selection in selections:  # the old variables are dead from here on
            self.values.update({each.value: _nothing(each) for each in selection.group})
            if selection.test:
                self._assumed[selection.test[:2]] = selection.test[2]
        self.block(source.body)
        for selection in selections:
            name, initial = selection.extreme.value.name, Term(builder, self[selection.extreme.initial]).detach()
            term = Term(builder, self[selection.extreme.next if selection.test else reductions.term(selection.extreme)])
            term = term.detach()
            extreme = builder.carry(loop, initial.value, name)
            running = Term(builder, extreme.value)
            extreme.next = builder.emit(selection.op, extreme.value, term.value)
            low, high = (running, term) if selection.op in ("max", "fmax", "above") else (term, running)
            beats = (low < high) | running.isnan() if selection.op in ("fmax", "fmin") else low < high
            first, last = (builder.carry(loop, _NOWHERE, f"{name}_{end}") for end in ("first", "last"))
            for position, end, wins in ((first, "first", beats), (last, "last", low <= high)):
                position.next = wins.select(loop.index, position.value).value
                position.reduction, position.follows = end, extreme
            self._tracked[selection.extreme] = extreme, first, last
            self._assumed.pop(selection.test[:2] if selection.test else ("", ()), None)

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for selection in self._selections.get(source, ()):
            self.builder.place = source.place
            value, first, last = (each.result for each in self._tracked[selection.extreme])
            if selection.keeps == "both":
                surrogate = self._split_ties(source, selection, Term(self.builder, value), first, last)
            else:
                position = first if selection.keeps == "first" else last
                if selection.op in ("max", "min"):
                    value, position = self._after_nan(source, selection, value, position)
                surrogate = self._revisit(source, selection, position)
            self.values[selection.extreme.result] = self.builder.emit("with_derivative", value, surrogate)
        return loop

    def _revisit(self, source: For, selection: _Selection, position: Value) -> Value:
        """Gives the group its results. Returns that of the extreme."""
        builder, initial = self.builder, list(self.each(each.initial for each in selection.group))
        with builder.branch() as found:
            selected = self._select(source, selection, position, initial)
        results = builder.join(
            builder.emit("le", ZERO, position), found, None, list(zip(selected, initial, strict=True))
        )
        self.values.update(zip((each.result for each in selection.group), results, strict=True))
        return self[selection.extreme.result]

    def _after_nan(self, source: For, selection: _Selection, value: Value, position: Value) -> list[Value]:
        """Runs the loop again, one term after another, if it met a NaN."""
        builder, test = self.builder, selection.test
        assert test
        with builder.branch() as serial, builder.loop(self[source.iterations], source.index.name) as loop:
            loop.origin = "made"
            best = builder.carry(loop, builder.emit("detach", self[selection.extreme.initial]), value.name)
            at, term = builder.carry(loop, _NOWHERE, position.name), self._term(source, selection, loop.index).detach()
            args = (best.value if arg is selection.extreme.value else term.value for arg in test[1])
            loses = Term(builder, builder.emit(test[0], *args))
            best.next, at.next = loses.select(best.value, term).value, loses.select(at.value, loop.index).value
        return builder.join(builder.emit("isnan", value), serial, None, [(best.result, value), (at.result, position)])

    def _split_ties(self, source: For, selection: _Selection, result: Term, first: Value, last: Value) -> Value:
        """Folds the terms that equal the result as `max` would, each taking half. This is linear, so needs no tape."""
        builder, is_nan = self.builder, result.isnan()
        first = is_nan.select(_NOWHERE, first).value
        start, end = builder.emit("max", first, ZERO), is_nan.select(self[source.iterations], Term(builder, last) + 1)
        with builder.loop(builder.emit("trip_count", start, end.value, ONE), source.index.name) as loop:
            index, loop.origin = Term(builder, start) + loop.index, "made"
            carried = builder.carry(loop, self[selection.extreme.initial], selection.extreme.value.name)
            running, term = Term(builder, carried.value), self._term(source, selection, index.value)
            tied = index.equals(first).select(term, (running + term) * 0.5)
            carried.next = is_nan.select(running + term, term.equals(result).select(tied, running)).value
        return carried.result
