"""Proves that a polynomial is not negative, by replacing its atoms with their bounds, from the innermost outwards."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from opwright.compiler.ir import BOOL, INT, ONE, Value
from opwright.compiler.recover import polynomials
from opwright.compiler.recover.polynomials import Algebra, Polynomial, add, collect, number

_STEPS, _DEPTH = 600, 14

Facts = Sequence[Polynomial]  # each is at least zero


class Prover(Algebra):
    def __init__(self, sizes: Iterable[Value] = ()) -> None:
        """`sizes` are the axes of tensors, which are never negative."""
        super().__init__()
        self.sizes = list(dict.fromkeys(each for each in sizes if each.number is None))
        self._own: dict[Value, list[Polynomial]] = {}
        self._steps = 0

    def implied(self, condition: Value, holds: bool = True) -> Iterator[Polynomial]:
        """The facts that follow where the condition holds, or where it does not."""
        op, args = condition.op, condition.args
        if op == "not":
            yield from self.implied(args[0], not holds)
        elif op == ("and" if holds else "or"):
            for arg in args:
                yield from self.implied(arg, holds)
        elif op in ("lt", "le") and args[0].type is INT:
            low, high = args if holds else reversed(args)
            yield self.difference(high, low, -1 if (op == "lt") == holds else 0)
        elif op in ("eq", "ne") and args[0].type is INT:
            if (op == "eq") == holds:
                yield from (self.difference(args[0], args[1]), self.difference(args[1], args[0]))
            elif self.proves(self.difference(args[0], args[1])):
                yield self.difference(args[0], args[1], -1)

    def proves(self, goal: Polynomial, facts: Facts = ()) -> bool:
        """False means only that no proof was found."""
        outer, self._steps = self._steps, _STEPS
        try:
            return self._search(goal, [*map(self.of, self.sizes), *facts], 0)
        finally:
            self._steps = outer

    def is_within(self, index: Polynomial, size: Polynomial, facts: Facts = ()) -> bool:
        return self.proves(index, facts) and self.proves(add(add(size, index, -1), number(-1)), facts)

    def split(self, flat: Polynomial, size: Polynomial, facts: Facts = ()) -> tuple[Polynomial, Polynomial] | None:
        """`flat` as `quotient * size + remainder`, if the remainder is provably from 0 up to `size`."""
        quotient, remainder = self.divide(flat, size)
        for carry in (0, -1, 1):  # as in `i * m + (m - 1 - j)`
            if self.is_within(shifted := add(remainder, size, -carry), size, facts):
                return add(quotient, number(carry)), shifted
        return None

    def _search(self, goal: Polynomial, facts: Facts, depth: int) -> bool:
        unknowns = polynomials.atoms(goal)
        if not unknowns:
            return goal.get((), 0) >= 0
        self._steps -= 1
        if depth > _DEPTH or self._steps < 0:
            return False
        if any(add(goal, fact, -1).keys() <= {()} and goal.get((), 0) >= fact.get((), 0) for fact in facts):
            return True
        atom = max(unknowns, key=lambda each: (polynomials.depth(each), _height(each), self.rank(each)))
        factor, _ = collect(goal, atom)
        for sign in (1, -1):
            size = add({}, factor, sign)
            if self._search(size, facts, depth + 1):
                for fact in (*reversed(facts), *self._own_facts(atom)):
                    weaker = self._eliminate(goal, size, fact, add({}, collect(fact, atom)[0], sign), atom)
                    if weaker is not None and self._search(weaker, [f for f in facts if f is not fact], depth + 1):
                        return True
                break
        return self._by_cases(goal, atom, facts, depth)

    def _eliminate(
        self, goal: Polynomial, size: Polynomial, fact: Polynomial, scale: Polynomial, atom: Value
    ) -> Polynomial | None:
        """A goal without the atom that implies this one. It has `size` times the atom, and the fact `scale` times."""
        is_divisor = atom.op in ("div", "floor_div") and scale == self.of(atom.args[1])
        if not (is_divisor or (scale.keys() == {()} and scale[()] > 0)):
            return None
        if not is_divisor or (times := self.exact_quotient(size, scale)) is None:
            # Between integers, goal >= 0 is goal + 1 > 0, which may be scaled.
            goal, times = add(self.multiply(add(goal, number(1)), scale), number(-1)), size
        return add(goal, self.multiply(times, fact), -1)

    def _by_cases(self, goal: Polynomial, atom: Value, facts: Facts, depth: int) -> bool:
        if atom.op == "select":
            cases = [
                (atom.args[1], [*self.implied(atom.args[0])]),
                (atom.args[2], [*self.implied(atom.args[0], False)]),
            ]
        elif atom.op in ("min", "max"):
            pairs = (atom.args, atom.args[::-1])
            cases = [(a, [self.difference(a, b) if atom.op == "max" else self.difference(b, a)]) for a, b in pairs]
        else:
            return False
        return all(
            self._search(
                self.substitute(goal, atom, self.of(value)),
                [*(self.substitute(fact, atom, self.of(value)) for fact in facts), *known],
                depth + 1,
            )
            for value, known in cases
        )

    def _own_facts(self, atom: Value) -> list[Polynomial]:
        """What holds wherever the atom is in scope."""
        if atom not in self._own:
            self._own[atom] = []  # in case a proof below comes back to it
            self._own[atom] = list(self._derive(atom))
        return self._own[atom]

    def _derive(self, atom: Value) -> Iterator[Polynomial]:
        op, args, itself = atom.op, atom.args, self.of(atom)
        if op in ("index", "trip_count") or (op == "argument" and atom.attribute[0] == "size"):
            yield itself
        if op == "index" and (count := atom.attribute) is not None:
            yield self.difference(count, atom, -1)
        elif op in ("min", "max"):
            yield from (self.difference(arg, atom) if op == "min" else self.difference(atom, arg) for arg in args)
        elif op in ("div", "floor_div", "mod", "floor_mod") and self.proves(self.of(args[1])):  # zero has raised
            is_floor = op.startswith("floor") or self.proves(self.of(args[0]))
            remainder = itself if op.endswith("mod") else add(self.of(args[0]), self.product((atom, args[1])), -1)
            yield add(self.difference(args[1], ONE), remainder, -1)
            yield remainder if is_floor else add(self.difference(args[1], ONE), remainder)
            if self.proves(self.of(args[0])):
                yield from (itself, self.difference(args[0], atom))
        else:
            low, high = interval(atom)
            yield from [add(itself, number(int(low)), -1)] if low > -(2**62) else []
            yield from [add(number(int(high)), itself, -1)] if high < 2**62 else []


def _height(value: Value, limit: int = 6) -> int:
    """An atom must be replaced before those that it is made of."""
    return 1 + max((_height(arg, limit - 1) for arg in value.args), default=0) if limit else 0


def interval(value: Value, depth: int = 12) -> tuple[float, float]:
    """Constant bounds of an integer. They hold even where sums wrap around."""
    whole = -(2**63), 2**63 - 1
    if value.number is not None:
        return value.number, value.number
    if not depth:
        return whole
    op = value.op
    if op == "convert":
        source = value.args[0]
        return (0, 1) if source.type is BOOL else (0, whole[1]) if _is_not_negative(source) else whole
    if op == "index":
        return 0, max(0, interval(value.attribute, depth - 1)[1] - 1) if value.attribute else whole[1]
    if op == "argument":
        return (0, whole[1]) if value.attribute[0] == "size" else whole
    if op not in ("add", "sub", "mul", "select", "min", "max", "and", "or", "xor", "shr", "ushr", "div", "mod"):
        return whole
    (a, b), (c, d) = (interval(arg, depth - 1 - (depth > 6)) for arg in value.args[-2:])
    low, high = -math.inf, math.inf
    if op in ("add", "sub"):
        low, high = (a + c, b + d) if op == "add" else (a - d, b - c)
    elif op == "mul":
        low, high = min(products := (a * c, a * d, b * c, b * d)), max(products)
    elif op in ("select", "min", "max"):
        low, high = (max if op == "max" else min)(a, c), (min if op == "min" else max)(b, d)
    elif op == "and" and max(a, c) >= 0:
        low, high = 0, min(b if a >= 0 else math.inf, d if c >= 0 else math.inf)
    elif op in ("or", "xor") and min(a, c) >= 0:
        low, high = 0, 2 ** int(max(b, d)).bit_length() - 1
    elif op in ("shr", "ushr") and c == d and 0 <= c < 64 and (a >= 0 or op == "shr"):
        low, high = int(a) >> int(c), int(b) >> int(c)
    elif op == "ushr" and c == d and 0 < c < 64:
        low, high = 0, (2**64 - 1) >> int(c)
    elif op in ("shr", "div") and min(a, c) >= 0:
        low, high = 0, b // max(c, 1) if op == "div" else b
    elif op == "mod" and c >= 0:
        low, high = 0 if a >= 0 else min(0, 1 - d), max(0, d - 1)
    return (low, high) if whole[0] <= low and high <= whole[1] else whole


def _is_not_negative(real: Value) -> bool:
    """As after `if (x <= 0) x = 0;`. C++ gives no meaning to the integer of a NaN."""
    op, args = real.op, real.args
    if op in ("max", "fmax", "above"):
        return any(map(_is_not_negative, args))
    if op == "select" and args[0].op in ("lt", "le") and args[0].args[0] is args[2]:
        return _is_not_negative(args[0].args[1]) and _is_not_negative(args[1])
    if op in ("floor", "ceil", "round", "min", "fmin", "below"):
        return all(map(_is_not_negative, args))
    return op == "abs" or (real.number is not None and real.number >= 0)
