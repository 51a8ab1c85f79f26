"""Splits an online sum of exponentials into a maximum and a plain sum. Both can then run in any order, with no tape.

for j: k = max(m, v); s = s * exp(m - k) + exp(v - k); m = k   ->   for j: m = max(m, v)
                                                                    for j: s += exp(v - m)
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Carried, For, If, Procedure, Value
from opwright.compiler.terms import Term

_MAXIMA = ("max", "fmax", "above")
_MAX_DEPTH = 8
Product = list[Value | None]  # its factors. None stands for exp(smaller - larger)


class _Sum(NamedTuple):
    total: Carried
    maximum: Carried
    exponent: Value
    weights: list[Value]
    has_branch: bool  # a new maximum adds 1, not exp(v - v)


def split(procedure: Procedure) -> Procedure:
    found = {loop: sums for loop in procedure.loops() if (sums := _sums(loop))}
    return _Split(procedure, found).run() if found else procedure


def _sums(loop: For) -> list[_Sum]:
    maxima = [each for each in loop.carried if each.next.op in _MAXIMA and each.next.args.count(each.value) == 1]
    if not maxima or not loop.is_counted or not all(isinstance(e, Value | If | For) for e in ir.walk(loop)):
        return []
    found = (_match(loop, total, maximum) for maximum in maxima for total in loop.carried if total.initial.number == 0)
    return [each for each in found if each and _is_separable(loop, each)]


def _match(loop: For, total: Carried, maximum: Carried) -> _Sum | None:
    """The step must be s * exp(m - v) + w where v is the larger, and s + w * exp(v - m) where m is."""
    exponent = maximum.next.args[maximum.next.args[0] is maximum.value]
    cases = _Case(loop, maximum.value, exponent), _Case(loop, exponent, maximum.value)
    rising, steady = (sorted(case.products(total.next), key=lambda each: total.value not in each) for case in cases)
    if len(rising) != 2 or len(steady) != 2 or None in rising[1]:
        return None
    expected: list[Product] = [[total.value, None], [total.value], [*rising[1], None]]
    if list(map(collections.Counter, (rising[0], *steady))) != list(map(collections.Counter, expected)):
        return None
    return _Sum(total, maximum, exponent, list(filter(None, rising[1])), cases[0].has_branch)


def _is_separable(loop: For, found: _Sum) -> bool:
    """Whether the terms need nothing that the loop carries, and nothing else needs the partial sums."""

    def needed(values: list[Value]) -> set[Value]:
        statements = ir.walk(*dependence.slice_of(loop.body, values))
        return {*values, *(value for each in statements for value in ir.operands(each))}

    parts = [found.exponent, *found.weights]
    if any(each.block is not loop.body and loop.body.contains(each) for each in parts):
        return False
    others = [each.next for each in loop.carried if each is not found.total]
    is_read = not dependence.dependents(loop.body, [found.total.value]).isdisjoint(others)
    return not is_read and needed(parts).isdisjoint(each.value for each in loop.carried)


class _Case:
    """An iteration in which it is known which of two values is the larger."""

    def __init__(self, loop: For, smaller: Value, larger: Value) -> None:
        self._smaller, self._larger = smaller, larger
        self._branches = {result: each for each in ir.walk(loop) if isinstance(each, If) for result in each.results}
        self.has_branch = False

    def _resolved(self, value: Value) -> Value:
        both = {self._smaller, self._larger}
        if value.op in _MAXIMA and set(value.args) == both:
            return self._larger
        if branch := self._branches.get(value):
            test, *arms = branch.condition, *(arm.yields[branch.results.index(value)] for arm in ir.blocks(branch))
        elif value.op == "select":
            test, *arms = value.args
        else:
            return value
        if test.op not in ("lt", "le") or set(test.args) != both:
            return value
        self.has_branch = True
        return self._resolved(arms[test.args[0] is self._larger])

    def products(self, value: Value, depth: int = 0) -> list[Product]:
        """The value is their sum."""
        value = self._resolved(value)
        if value.op in ("add", "mul") and depth < _MAX_DEPTH:
            a, b = (self.products(arg, depth + 1) for arg in value.args)
            if len(a) + len(b) <= 3:
                return a + b if value.op == "add" else [x + y for x in a for y in b]
        if value.op == "exp" and value.args[0].op == "sub":
            first, second = map(self._resolved, value.args[0].args)
            if second is self._larger and first in (self._smaller, self._larger):
                return [[None] if first is self._smaller else []]
        return [[] if value.number == 1 else [value]]


class _Split(Copier):
    """The first loop is the author's, whose own sums are then dead."""

    def __init__(self, source: Procedure, sums: dict[For, list[_Sum]]) -> None:
        super().__init__(source)
        self._sums = sums

    def loop(self, source: For) -> For:
        first, sums = super().loop(source), self._sums.get(source)
        if not sums:
            return first
        with self.builder.loop(self.optional(source.count), source.index.name) as second:
            self.values[source.index] = second.index
            parts = [value for each in sums for value in (each.exponent, *each.weights)]
            self.block(ir.Block(statements=dependence.slice_of(source.body, parts)))
            for each in sums:
                total = self.builder.carry(second, self[each.total.initial], each.total.value.name)
                total.next = (Term(self.builder, total.value) + self._term(each)).value
                self.values[each.total.result] = total.result
        return first

    def _term(self, found: _Sum) -> Term:
        exponent, maximum = (Term(self.builder, self[each]) for each in (found.exponent, found.maximum.result))
        difference = exponent - maximum
        if found.has_branch:
            at_infinity = exponent.equals(math.inf).select(0, exponent - math.inf)
            difference = maximum.equals(math.inf).select(at_infinity, difference)
        return functools.reduce(operator.mul, self.each(found.weights), difference.exp())
