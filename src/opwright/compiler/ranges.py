"""What is known of integers: linear forms, proofs that they are not negative, and strides along a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opwright.compiler.ir import INT, ONE, Value

# A sum of values times coefficients. The constant term is the coefficient of ONE.
Linear = dict[Value, int]

_SMALL = 2**20
_PROOF_STEPS = 200


def combine(a: Linear, b: Linear, a_times: int = 1, b_times: int = 1) -> Linear:
    sums = {value: factor * a_times for value, factor in a.items()}
    for value, factor in b.items():
        sums[value] = sums.get(value, 0) + factor * b_times
    return {value: factor for value, factor in sums.items() if factor}


def is_bounded(value: Value, depth: int = 0) -> bool:
    """Whether it is so far from 2^63 that sums of such values cannot wrap around. Data and scalars are not."""
    if value.op == "constant":
        return bool(abs(value.attribute) <= _SMALL)
    if value.op == "argument":
        return bool(value.attribute[0] == "size")
    if depth > 8:
        return False
    if value.op == "index":
        return value.attribute is not None and is_bounded(value.attribute, depth + 1)
    scaled = value.op == "mul" and any(abs(arg.number or _SMALL) <= 16 for arg in value.args)
    return (scaled or value.op in ("add", "sub", "neg", "min", "max", "div", "mod")) and all(
        is_bounded(arg, depth + 1) for arg in value.args
    )


def linear(value: Value) -> Linear:
    """The value as a linear form. Arithmetic that could wrap around is not looked into. Do not change the result."""
    if value.linear is None:
        value.linear = _linear(value)
    return value.linear


def _linear(value: Value) -> Linear:
    if value.number is not None:
        return combine({ONE: value.number}, {})
    if value.op not in ("add", "sub", "neg", "mul") or not is_bounded(value):
        return {value: 1}
    a, b = linear(value.args[0]), linear(value.args[-1])
    if value.op == "mul":
        return combine(a, b, 0, a.get(ONE, 0)) if value.args[0].number is not None else combine(a, b, b.get(ONE, 0), 0)
    return combine(a, b, 0, -1) if value.op == "neg" else combine(a, b, 1, 1 if value.op == "add" else -1)


def terms(value: Value, depth: int = 0) -> Linear:
    """Like `linear`, but only equal to the value modulo 2^64. That is enough to tell two indices apart."""
    if value.op not in ("add", "sub", "neg", "mul") or depth > 12:
        return linear(value)
    a, b = terms(value.args[0], depth + 1), terms(value.args[-1], depth + 1)
    if value.op != "mul":
        return combine(a, b, 0, -1) if value.op == "neg" else combine(a, b, 1, 1 if value.op == "add" else -1)
    factor = value.args[0].number or value.args[1].number
    if not factor or abs(factor) > _SMALL:
        return {value: 1}
    return combine(b if value.args[0].number else a, {}, factor)


def offset(a: Value, b: Value) -> int | None:
    """a - b, if that is a constant."""
    form = combine(terms(a), terms(b), 1, -1)
    return form.get(ONE, 0) if set(form) <= {ONE} else None


def difference(a: Value, b: Value, plus: int = 0) -> Linear:
    return combine(combine(linear(a), linear(b), 1, -1), {ONE: plus})


def implied(condition: Value, holds: bool = True) -> Iterator[Linear]:
    """The forms that are at least zero where the condition holds, or where it does not."""
    op, args = condition.op, condition.args
    if op == "not":
        yield from implied(args[0], not holds)
    elif op == ("and" if holds else "or"):
        for arg in args:
            yield from implied(arg, holds)
    elif op in ("lt", "le") and args[0].type is INT:
        low, high = args if holds else reversed(args)
        yield difference(high, low, -1 if (op == "lt") == holds else 0)
    elif op in ("eq", "ne") and args[0].type is INT:
        if (op == "eq") == holds:
            yield from (difference(args[0], args[1]), difference(args[1], args[0]))
        elif args[1].number == 0 and args[0].op == "index":
            yield difference(args[0], ONE)


def _own_facts(value: Value) -> Iterator[Linear]:
    """What holds wherever the value is in scope."""
    if value.op == "index" or (value.op == "argument" and value.attribute[0] == "size"):
        yield {value: 1}
    if value.op == "index" and value.attribute is not None:
        yield difference(value.attribute, value, -1)
    if value.op == "and" and (bits := value.args[1].number or -1) >= 0:
        yield from ({value: 1}, {ONE: bits, value: -1})
    if value.op == "select" and None not in (choices := [arg.number for arg in value.args[1:]]):
        yield from (combine({value: 1}, {ONE: -min(choices)}), combine({value: -1}, {ONE: max(choices)}))
    if value.op in ("min", "max"):
        yield from (difference(arg, value) if value.op == "min" else difference(value, arg) for arg in value.args)
    if value.op in ("div", "mod") and (divisor := value.args[1].number or 0) > 0 and proves(linear(value.args[0])):
        yield {value: 1}
        most = linear(value.args[0]) if value.op == "div" else {ONE: divisor - 1}
        yield combine(most, {value: divisor if value.op == "div" else 1}, 1, -1)


def proves(goal: Linear, facts: Sequence[Linear] = ()) -> bool:
    """Whether `goal` is at least zero, given that the facts are. False means only that no proof was found."""
    steps = iter(range(_PROOF_STEPS))

    def search(goal: Linear, depth: int) -> bool:
        unknowns = [value for value in goal if value is not ONE]
        if not unknowns:
            return goal.get(ONE, 0) >= 0
        if depth > 8 or next(steps, None) is None:
            return False
        # The bounds of the innermost value are in terms of outer ones.
        value = max(unknowns, key=lambda each: (each.block.depth if each.block else -1, bool(each.args)))
        factor = goal[value]
        if value.op in ("min", "max"):  # it is one of its arguments
            cases = (combine(goal, difference(arg, value), 1, factor) for arg in value.args)
            if all(search(case, depth + 1) for case in cases):
                return True
        return any(
            search(combine(goal, fact, abs(fact[value]), -abs(factor)), depth + 1)
            for fact in (*_own_facts(value), *reversed(facts))
            if fact.get(value, 0) * factor > 0
        )

    return search(goal, 0)


def is_within(index: Value, size: Value, facts: Sequence[Linear] = ()) -> bool:
    return proves(linear(index), facts) and proves(difference(size, index, -1), facts)


def stride(value: Value, index: Value, others_invariant: bool = False, depth: int = 0) -> int | None:
    """How much the value grows from one iteration of a loop to the next, if that is a constant.

    The other terms must be defined outside the loop. For an item's index, ask for them to be invariant.
    """
    assert index.block
    if value is index:
        return 1
    if value.is_invariant or not (others_invariant or index.block.contains(value)):
        return 0
    if value.op not in ("add", "sub", "neg", "mul") or depth > 8:
        return None
    return stride_of(value, [stride(arg, index, others_invariant, depth + 1) for arg in value.args])


def stride_of(value: Value, strides: Sequence[int | None]) -> int | None:
    """The stride of an operation, from those of its arguments."""
    known = [each for each in strides if each is not None]
    if len(known) < len(strides) or not any(known):
        return None if len(known) < len(strides) else 0
    found = None
    if value.op in ("add", "sub", "neg"):
        found = {"add": known[0] + known[-1], "sub": known[0] - known[-1], "neg": -known[0]}[value.op]
    elif value.op == "mul" and any(arg.number is not None for arg in value.args):
        found = known[0] * (value.args[1].number or 0) + known[1] * (value.args[0].number or 0)
    return found if found is not None and abs(found) <= _SMALL else None
