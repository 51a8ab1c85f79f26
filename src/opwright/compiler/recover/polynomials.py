"""Integer arithmetic as polynomials, in which `(i * m + j) * 3` has the terms `3 * i * m` and `3 * j`.

Whatever is not a sum or a product is an atom. Sums are taken not to overflow, as C++ takes those of signed integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opwright.compiler.builder import Builder
from opwright.compiler.ir import INT, ONE, ZERO, Value, constant

Monomial = tuple[Value, ...]
Polynomial = dict[Monomial, int]  # each term's coefficient

_MAX_TERMS, _MAX_DEGREE, _MAX_COEFFICIENT = 48, 10, 2**40


def number(value: int) -> Polynomial:
    return {(): value} if value else {}


def add(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    """a + times * b."""
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + times * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def atoms(polynomial: Polynomial) -> list[Value]:
    return list(dict.fromkeys(atom for monomial in polynomial for atom in monomial))


def is_arithmetic(value: Value) -> bool:
    return value.type is INT and value.op in ("add", "sub", "neg", "mul")


def depth(value: Value) -> int:
    return value.block.depth if value.block else -1


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The quotient, if there is one."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def collect(polynomial: Polynomial, atom: Value) -> tuple[Polynomial, Polynomial]:
    """The `factor` and `rest` of `atom * factor + rest`."""
    factor = {less: c for monomial, c in polynomial.items() if (less := without(monomial, (atom,))) is not None}
    return factor, {monomial: c for monomial, c in polynomial.items() if atom not in monomial}


class Algebra:
    """Numbers the atoms as it meets them, so that the same program always gives the same order of terms."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._expanded: dict[Value, Polynomial] = {}

    def of(self, value: Value) -> Polynomial:
        if value not in self._expanded:
            self._numbers[value] = len(self._numbers)
            self._expanded[value] = self._expand(value)
        return self._expanded[value]

    def _expand(self, value: Value) -> Polynomial:
        if value.number is not None:
            return number(value.number)
        if not is_arithmetic(value):
            return {(value,): 1}
        a, b = self.of(value.args[0]), self.of(value.args[-1])
        if value.op == "mul":
            result = self.multiply(a, b)
        else:
            result = add({} if value.op == "neg" else a, b, 1 if value.op == "add" else -1)
        is_small = all(len(each) <= _MAX_DEGREE and abs(c) <= _MAX_COEFFICIENT for each, c in result.items())
        return result if is_small and len(result) <= _MAX_TERMS else {(value,): 1}

    def rank(self, atom: Value) -> tuple[int, int]:
        """Atoms of outer blocks come first."""
        return depth(atom), self._numbers[atom]

    def difference(self, a: Value, b: Value, plus: int = 0) -> Polynomial:
        return add(add(self.of(a), self.of(b), -1), number(plus))

    def equal(self, a: Value, b: Value) -> bool:
        return a is b or not self.difference(a, b)

    def multiply(self, a: Polynomial, b: Polynomial) -> Polynomial:
        product: Polynomial = {}
        for first, x in a.items():
            for second, y in b.items():
                monomial = tuple(sorted(first + second, key=self.rank))
                product[monomial] = product.get(monomial, 0) + x * y
        return {monomial: coefficient for monomial, coefficient in product.items() if coefficient}

    def product(self, values: Iterable[Value]) -> Polynomial:
        product = number(1)
        for value in values:
            product = self.multiply(product, self.of(value))
        return product

    def substitute(self, polynomial: Polynomial, atom: Value, replacement: Polynomial) -> Polynomial:
        factor, rest = collect(polynomial, atom)
        return add(rest, self.multiply(self.substitute(factor, atom, replacement), replacement)) if factor else rest

    def mapped(self, polynomial: Polynomial, copy: Callable[[Value], Value]) -> Polynomial:
        """In terms of the copies of its atoms."""
        total: Polynomial = {}
        for monomial, coefficient in polynomial.items():
            total = add(total, self.product(map(copy, monomial)), coefficient)
        return total

    def divide(self, dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """A quotient and a remainder. The remainder has the terms that the divisor's leading term does not divide."""
        if not divisor:
            return {}, dividend

        def order(monomial: Monomial) -> tuple[int, list[tuple[int, int]]]:
            return len(monomial), [self.rank(atom) for atom in reversed(monomial)]

        leading = max(divisor, key=order)
        quotient: Polynomial = {}
        remainder: Polynomial = {}
        while dividend:
            monomial = max(dividend, key=order)
            coefficient, rest = dividend[monomial], without(monomial, leading)
            times = coefficient // divisor[leading]
            if rest is not None and times and (not monomial or coefficient % divisor[leading] == 0):
                quotient = add(quotient, {rest: times})
                dividend = add(dividend, self.multiply({rest: times}, divisor), -1)
            else:
                remainder[monomial] = coefficient
                dividend = {each: c for each, c in dividend.items() if each != monomial}
        return quotient, remainder

    def exact_quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
        quotient, remainder = self.divide(dividend, divisor)
        return None if remainder or not divisor else quotient

    def build(self, builder: Builder, polynomial: Polynomial) -> Value:
        """Sums the terms from the outermost block inwards, so that the builder can move the first ones out of loops."""
        total, last = ZERO, polynomial.get((), 0)
        monomials = sorted(filter(None, polynomial), key=lambda each: [self.rank(atom) for atom in reversed(each)])
        for monomial in sorted(monomials, key=lambda each: (depth(each[-1]), polynomial[each] < 0)):
            coefficient = polynomial[monomial]
            term = ONE if abs(coefficient) == 1 else constant(abs(coefficient))
            for atom in monomial:
                term = builder.emit("mul", term, atom)
            total = builder.emit("add" if coefficient > 0 else "sub", total, term)
        return builder.emit("add" if last >= 0 else "sub", total, constant(abs(last)))
