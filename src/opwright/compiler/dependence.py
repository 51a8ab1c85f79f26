"""Which values depend on which, and which accesses can reach the same element."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from opwright.compiler import ir, ranges
from opwright.compiler.ir import ONE, Block, Buffer, For, If, Site, Store, Value
from opwright.compiler.operations import OPERATIONS

Node = Value | Buffer
MAX_SITES = 48  # of one buffer, among which all pairs are compared
_PERIODIC = ("add", "sub", "mul", "mod", "and", "or", "xor", "select", "eq", "ne", "not", "convert")


def _edges(block: Block) -> Iterator[tuple[Node, Sequence[Node]]]:
    """Each value or buffer, with those that data flows into it from."""
    for statement in ir.walk(*block.statements):
        match statement:
            case Value():
                yield statement, (*statement.args, statement.attribute) if statement.op == "load" else statement.args
            case Store():
                yield statement.buffer, (statement.value, *statement.index)
            case ir.Action() if ir.buffers(statement):
                yield statement.buffers[0], (*statement.buffers[1:], *statement.args)
            case If():
                arms = zip(statement.then.yields, statement.otherwise.yields, strict=True)
                yield from zip(statement.results, arms, strict=True)
            case For():
                for each in statement.carried:
                    yield from ((each.value, (each.initial, each.next)), (each.result, (each.value,)))


def _reached(edges: dict[Node, list[Node]], starts: Iterable[Node], passes: Callable[[Value], bool]) -> set[Node]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        for each in edges.get(waiting.pop(), ()):
            if each not in found and (isinstance(each, Buffer) or passes(each)):
                found.add(each)
                waiting.append(each)
    return found


def dependents(block: Block, sources: Iterable[Node], passes: Callable[[Value], bool] = lambda _: True) -> set[Node]:
    """The values and buffers that data flows into from `sources`, through those values that `passes` accepts."""
    edges: dict[Node, list[Node]] = collections.defaultdict(list)
    for target, origins in _edges(block):
        for origin in origins:
            edges[origin].append(target)
    return _reached(edges, sources, passes)


def origins(block: Block, targets: Iterable[Node], passes: Callable[[Value], bool] = lambda _: True) -> set[Node]:
    """The reverse: the values and buffers that data flows from into `targets`."""
    edges: dict[Node, list[Node]] = collections.defaultdict(list)
    for target, found in _edges(block):
        edges[target] += found
    return _reached(edges, targets, passes)


def use_counts(*statements: ir.Statement) -> collections.Counter[Value]:
    return collections.Counter(value for each in ir.walk(*statements) for value in ir.operands(each))


def slice_of(block: Block, values: Iterable[Value]) -> list[ir.Statement]:
    """The statements of the block itself that these values are computed by."""
    needed, kept = set(values), []
    for statement in reversed(block.statements):
        if not needed.isdisjoint(ir.defined(statement)):
            kept.append(statement)
            needed.update(value for each in ir.walk(statement) for value in ir.operands(each))
    return kept[::-1]


# Pairs of indices. `is_uniform` says of a value whether both accesses see the same number for it.


def uniform_in(loop: For) -> Callable[[Value], bool]:
    """For two iterations of this loop."""
    return lambda value: not loop.body.contains(value)


def differ(a: Value, b: Value) -> bool:
    """Whether they are never equal, as t and t + 1 are, or t % 3 and (t + 1) % 3."""
    if (offset := ranges.offset(a, b)) is not None:
        return offset != 0
    dividends: list[ranges.Linear] = []
    if not (_is_periodic(a, dividends) and _is_periodic(b, dividends)):
        return False
    if len({frozenset(term for term in form.items() if term[0] is not ONE) for form in dividends}) != 1:
        return False
    # The pattern changes only where a dividend changes its sign.
    counters = {step - form.get(ONE, 0) for form in dividends for step in range(-13, 14)}
    return all(_at(a, counter) != _at(b, counter) for counter in counters)


def _remainder_of(value: Value) -> ranges.Linear | None:
    """The dividend, if the value is a short remainder of a counter plus a constant."""
    period = (value.args[-1].number or 0) + (value.op == "and") if value.args else 0
    if not ((value.op == "mod" and period in (2, 3, 4)) or (value.op == "and" and period in (2, 4))):
        return None
    form = ranges.terms(value.args[0])
    return form if not any(each.op in ("mod", "and", "select") for each in form) else None


def _is_periodic(value: Value, dividends: list[ranges.Linear], depth: int = 0) -> bool:
    """Whether it is computed from short remainders, so that it repeats every 12 steps. It lists their dividends."""
    if value.number is not None or depth > 12 or value.op not in _PERIODIC:
        return value.number is not None
    if (form := _remainder_of(value)) is not None:
        dividends.append(form)
        return True
    return not value.type.is_float and all(_is_periodic(arg, dividends, depth + 1) for arg in value.args)


def _at(value: Value, counter: int) -> int:
    """Of a periodic value."""
    if value.number is not None:
        return int(value.number)
    form = _remainder_of(value)
    args = (
        [_at(arg, counter) for arg in value.args]
        if form is None
        else [counter + form.get(ONE, 0), value.args[1].number]
    )
    evaluate = OPERATIONS[value.op].evaluate
    return int(evaluate(*args)) if evaluate else args[0] if value.type is ir.INT else int(bool(args[0]))


def _ranges_apart(a: Value, b: Value, is_uniform: Callable[[Value], bool]) -> bool:
    """Whether one stays below a uniform point and the other does not, as j and j + half do."""

    def is_below(low: Value, high: Value) -> bool:
        point = {value: factor for value, factor in ranges.linear(high).items() if is_uniform(value)}
        above = ranges.combine(ranges.linear(high), point, 1, -1)
        below = ranges.combine(point, ranges.combine(ranges.linear(low), {ONE: 1}), 1, -1)
        return ranges.proves(above) and ranges.proves(below)

    return is_below(a, b) or is_below(b, a)


def are_disjoint(a: Site, b: Site, is_uniform: Callable[[Value], bool]) -> bool:
    """Whether they never reach the same element."""
    pairs = [(x, y) for x, y in zip(a.index, b.index, strict=True) if x is not y]
    if any(is_uniform(x) and is_uniform(y) and differ(x, y) for x, y in pairs):
        return True
    return any(_ranges_apart(x, y, is_uniform) for x, y in pairs)


def _determines(a: ranges.Linear, b: ranges.Linear, index: Value, is_uniform: Callable[[Value], bool]) -> bool:
    """Whether two forms, each at its own value of `index`, can be equal only if those values are.

    That holds for 2 * i + 1 and 2 * i + 1, and for i * m + j and i * m + k where j and k run from 0 to before m.
    """
    common = {value: factor for value, factor in a.items() if value is not ONE and b.get(value) == factor}
    shared = {value: factor for value, factor in common.items() if is_uniform(value)}
    a, b = (ranges.combine(each, shared, 1, -1) for each in (a, b))
    if set(a) - {ONE} == {index} and a == b:
        return True
    for lead, factor in common.items():
        if lead in shared:
            continue
        digit, base = lead, {ONE: abs(factor)}
        if lead.op == "mul" and abs(factor) == 1 and any(map(is_uniform, lead.args)):
            digit, scale = lead.args[:: -1 if is_uniform(lead.args[0]) else 1]
            base = ranges.linear(scale)
        rests = [ranges.combine(each, {lead: factor}, 1, -1) for each in (a, b)]
        highest = ranges.combine(base, {ONE: -1})
        if all(ranges.proves(rest) and ranges.proves(ranges.combine(highest, rest, 1, -1)) for rest in rests):
            upper = ranges.terms(digit)
            if (digit is index or digit is not lead) and _determines(upper, upper, index, is_uniform):
                return True
            if _determines(rests[0], rests[1], index, is_uniform):
                return True
    return False


def separates(a: Site, b: Site, index: Value, is_uniform: Callable[[Value], bool]) -> bool:
    """Whether the two reach different elements wherever `index` differs between them."""
    pairs = list(zip(a.index, b.index, strict=True))
    if any(x is index and y is index for x, y in pairs):
        return True
    forms = ((ranges.terms(x), ranges.terms(y)) for x, y in pairs if not (is_uniform(x) or is_uniform(y)))
    return any(_determines(x, y, index, is_uniform) for x, y in forms) or are_disjoint(a, b, is_uniform)


def clashes(
    sites: Sequence[Site], index: Value, is_uniform: Callable[[Value], bool], commute: bool = False
) -> Iterator[tuple[Site, Site]]:
    """The pairs that may reach one element at different values of `index`, and of which one writes.

    With `commute`, two that combine values in the same way do not count.
    """
    distinct = list({(site.index, site.is_store, site.combine): site for site in sites}.values())
    if commute and len({site.combine for site in distinct}) == 1 and distinct[0].combine:
        return
    if any(all(site.index[axis] is index for site in distinct) for axis in range(len(distinct[0].index))):
        return
    for a, b in itertools.combinations_with_replacement(distinct, 2):
        if not (a.is_store or b.is_store) or (commute and a.combine and a.combine == b.combine):
            continue
        if len(distinct) > MAX_SITES or not separates(a, b, index, is_uniform):
            yield a, b


def outer_sites(loop: For) -> dict[Buffer, list[Site]]:
    """The accesses in a loop to the buffers that it writes and that outlive an iteration."""
    own = {each.buffer for each in ir.walk(loop) if isinstance(each, ir.Allocate)}
    found = ir.sites(loop.body).items()
    return {buffer: sites for buffer, sites in found if buffer not in own and any(site.is_store for site in sites)}


def conflicts(loop: For, commute: bool = True) -> list[tuple[Site, Site]]:
    """For each buffer through which one iteration may affect another, a pair of accesses that shows it."""
    found = (
        next(clashes(sites, loop.index, uniform_in(loop), commute and not buffer.ordered), None)
        for buffer, sites in outer_sites(loop).items()
    )
    return [pair for pair in found if pair]


def movable(loop: For) -> set[ir.Statement]:
    """The loads that can run before the loop, and the additions that can run after it."""
    own = {each.buffer for each in ir.walk(loop) if isinstance(each, ir.Allocate)}

    def commute(a: Site, b: Site) -> bool:
        is_alike = (a.adds and b.adds) or not (a.is_store or b.is_store)
        return is_alike or are_disjoint(a, b, uniform_in(loop))

    return {
        site.statement
        for buffer, sites in ir.sites(loop.body).items()
        for site in (sites if buffer not in own and len(sites) <= MAX_SITES else ())
        if (site.adds or not site.is_store) and all(commute(site, other) for other in sites)
    }


def is_injective(*sites: Site) -> bool:
    """Whether one item never reaches the same element twice through these sites."""
    if len(sites) > MAX_SITES:
        return False
    if not all(separates(site, site, loop.index, uniform_in(loop)) for site in sites for loop in site.loops):
        return False

    def is_uniform(value: Value) -> bool:
        return value.block is None or value.block.parent is None

    return all(are_disjoint(a, b, is_uniform) for a, b in itertools.combinations(sites, 2))


def covers(site: Site, items: Sequence[Value]) -> bool:
    """Whether it reaches every element of its buffer, once."""
    if not all(isinstance(each, For) and each.is_counted for each in site.around):
        return False
    indices = [*items, *(loop.index for loop in site.loops)]
    for value, size in zip(site.index, site.buffer.shape, strict=True):
        if value is ir.ZERO and size is ONE:
            continue
        forms = ranges.linear(value), ranges.difference(size, value, -1)  # upwards, downwards
        whole = [each for each in indices if {each: 1} in forms and _is_count(each.attribute, size)]
        if not whole:
            return False
        indices.remove(whole[0])
    return not indices


def _is_count(count: Value, size: Value) -> bool:
    """The count may be max(size, 0), as that of a reversed loop is."""
    is_clamped = count.op == "max" and count.args[1] is ir.ZERO
    return ranges.offset(count, size) == 0 or (is_clamped and ranges.offset(count.args[0], size) == 0)
