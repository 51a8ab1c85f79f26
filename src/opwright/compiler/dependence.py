"""Which values depend on which, and which accesses can meet at one element."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from opwright.compiler import ir, ranges
from opwright.compiler.ir import Block, Buffer, For, If, Site, Store, Value


def dependents(
    block: Block, sources: Iterable[Value | Buffer], passes: Callable[[Value], bool] = lambda value: True
) -> set[Value | Buffer]:
    """The values and buffers that data flows into from `sources`, through those values that `passes` accepts."""
    edges: dict[Value | Buffer, list[Value | Buffer]] = {}

    def connect(target: Value | Buffer, *origins: Value | Buffer) -> None:
        if isinstance(target, Buffer) or passes(target):
            for origin in origins:
                edges.setdefault(origin, []).append(target)

    for statement in ir.walk(*block.statements):
        match statement:
            case Value():
                connect(statement, *statement.args, *([statement.attribute] if statement.op == "load" else []))
            case Store():
                connect(statement.buffer, statement.value, *statement.index)
            case If():
                for result, a, b in zip(
                    statement.results, statement.then.yields, statement.otherwise.yields, strict=True
                ):
                    connect(result, a, b)
            case For():
                for each in statement.carried:
                    connect(each.value, each.initial, each.next)
                    connect(each.result, each.value)
    found = set(sources)
    waiting = list(found)
    while waiting:
        fresh = set(edges.get(waiting.pop(), ())) - found
        found |= fresh
        waiting += fresh
    return found


def separating_axis(sites: Sequence[Site], index: Value, is_item: bool = False) -> int | None:
    """An axis on which all these accesses agree, and which differs for each value of `index`."""
    for axis, value in enumerate(sites[0].index):
        if all(site.index[axis] is value for site in sites) and ranges.stride(value, index, others_invariant=is_item):
            return axis
    return None


def conflicts(loop: For, adds_commute: bool = True) -> list[Buffer]:
    """The buffers through which one iteration may affect another."""
    own = {each.buffer for each in ir.walk(*loop.body.statements) if isinstance(each, ir.Allocate)}
    return [
        buffer
        for buffer, sites in ir.sites(loop.body).items()
        if buffer not in own
        and any(site.is_store for site in sites)
        and not (adds_commute and all(site.adds for site in sites))
        and separating_axis(sites, loop.index) is None
    ]


def is_injective(*sites: Site) -> bool:
    """Whether one item never reaches the same element twice through these sites."""
    # Each loop needs an axis that no loop inside it moves. Then the indices can be recovered from the outside in.
    repeats = any(separating_axis([site], loop.index) is None for site in sites for loop in site.loops)
    return not repeats and all(_are_disjoint(a, b) for a, b in itertools.combinations(sites, 2))


def _are_disjoint(a: Site, b: Site) -> bool:
    """Whether some axis has a fixed point that one stays below and the other does not, as j and j + half have."""

    def is_below(low: Value, high: Value) -> bool:
        point = {value: factor for value, factor in ranges.linear(high).items() if value.is_invariant}
        above = ranges.combine(ranges.linear(high), point, 1, -1)
        below = ranges.combine(point, ranges.combine(ranges.linear(low), {ir.ONE: 1}), 1, -1)
        return ranges.proves(above) and ranges.proves(below)

    return any(is_below(x, y) or is_below(y, x) for x, y in zip(a.index, b.index, strict=True))


def covers(site: Site, items: Sequence[Value]) -> bool:
    """Whether it reaches every element of its buffer, once."""
    if not all(isinstance(each, For) and each.is_counted for each in site.around):
        return False
    indices = [*items, *(loop.index for loop in site.loops)]
    for value, size in zip(site.index, site.buffer.shape, strict=True):
        forms = ranges.linear(value), ranges.difference(size, value, -1)  # upwards, downwards
        whole = [each for each in indices if {each: 1} in forms and not ranges.difference(each.attribute, size)]
        if not whole:
            return False
        indices.remove(whole[0])
    return not indices
