"""Whether the threads of a team can run the iterations of a loop at once, and what they must then take care over."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges, reductions
from opwright.compiler.ir import ONE, Buffer, For, Site, Value
from opwright.compiler.operations import OPERATIONS


class Care(NamedTuple):
    """As in `Sweep`."""

    in_step: tuple[str, ...] = ()
    scattered: tuple[str, ...] = ()


def is_steady(value: Value | None, is_given: Callable[[Value], bool], depth: int = 0) -> bool:
    """Whether arithmetic gives it from values that `is_given` accepts. A thread with no work can compute it too."""
    if value is None or value.is_invariant or is_given(value):
        return value is not None
    if value.op == "index":
        return not value.block.is_task and is_steady(value.attribute, is_given, depth + 1)  # type: ignore[union-attr]
    is_pure = value.op in OPERATIONS and not OPERATIONS[value.op].is_pinned and depth < 24
    return is_pure and all(is_steady(arg, is_given, depth + 1) for arg in value.args)


def steady_in(nest: Sequence[For]) -> Callable[[Value | None], bool]:
    """For the threads that share out these nested loops."""
    moving = dependence.dependents(nest[0].body, [loop.index for loop in nest])
    return lambda value: value not in moving and is_steady(value, dependence.uniform_in(nest[0]))


def runs_alike(loops: Iterable[For], steady: Callable[[Value | None], bool]) -> bool:
    return all(loop.is_counted and steady(loop.count) for loop in loops)


def has_plain_arrays(loop: For) -> bool:
    """Whether the host knows the size of every array that an iteration makes, so that each thread can have its own."""
    inside = ir.walk(loop)
    shapes = (size for each in inside if isinstance(each, ir.Allocate) for size in each.buffer.shape)
    return not any(isinstance(each, ir.Grow) for each in inside) and all(size.is_invariant for size in shapes)


def only_reduces(loop: For) -> bool:
    found = reductions.find(loop)
    return all(each in found and not (each.ordered and found[each] == "add") for each in loop.carried)


def of_nest(nest: Sequence[For]) -> Care | None:
    """For one loop, or two nested ones. None if one iteration needs what another has written."""
    is_uniform, found = dependence.uniform_in(nest[0]), {}
    for buffer, sites in dependence.outer_sites(nest[0]).items():
        inner = [site for site in sites if nest[-1] in site.around]
        pairs = list(dependence.clashes(sites, nest[0].index, is_uniform))
        pairs += dependence.clashes(inner, nest[-1].index, dependence.uniform_in(nest[-1])) if inner else ()
        if all(loop.is_parallel for loop in nest):  # the author promises that nothing else clashes
            # What is exclusive to a block is still shared by its threads.
            is_shared = buffer.sharing is not ir.Sharing.EXCLUSIVE or nest[0].is_over_threads
            pairs = [(a, b) for a, b in pairs if a.combine and b.combine and is_shared]
        found[buffer] = pairs
    return _care(nest, found)


def _care(nest: Sequence[For], clashing: dict[Buffer, list[tuple[Site, Site]]]) -> Care | None:
    steady, in_step, scattered = steady_in(nest), list[str](), list[str]()
    every = dependence.outer_sites(nest[0])
    for buffer, pairs in clashing.items():
        if not pairs:
            continue
        updates = [site for site in every[buffer] if site.combine]
        if buffer.ordered or any(not a.combine or a.combine != b.combine for a, b in pairs):
            return None
        if not runs_alike((loop for site in updates for loop in site.loops if loop not in nest), steady):
            return None
        is_apart = all(dependence.separates(site, site, loop.index, steady) for site in updates for loop in nest)
        (in_step if is_apart else scattered).append(buffer.name)
    return Care(tuple(in_step), tuple(scattered))


def inner_of(outer: For) -> For | None:
    """The loop directly inside, if nothing else there has an effect, and if its count does not depend on `outer`."""
    loops = [each for each in outer.body.statements if isinstance(each, For)]
    if len(loops) != 1 or not (outer.is_counted and loops[0].is_counted) or outer.body.contains(loops[0].count or ONE):
        return None
    others = ir.walk(*(each for each in outer.body.statements if each is not loops[0]))
    is_pure = all(isinstance(each, Value | ir.Check | ir.If) for each in others)
    written = dependence.outer_sites(outer)
    return loops[0] if is_pure and not any(b in written for each in others for b in ir.buffers(each)) else None


def of_diagonals(outer: For, inner: For) -> Care | None:
    """For the cells of one anti-diagonal. None unless taking these in order keeps every dependence."""
    if outer.carried or inner.carried or inner is not outer.body.statements[-1]:
        return None
    found: dict[Buffer, list[tuple[Site, Site]]] = {}
    for buffer, sites in dependence.outer_sites(outer).items():
        found[buffer] = []
        for a, b in itertools.combinations_with_replacement(sites[: dependence.MAX_SITES + 1], 2):
            distance = _distance(a, b, outer, inner) if a.is_store or b.is_store else (0, 0)
            if len(sites) <= dependence.MAX_SITES and distance and _keeps_order(*distance):
                continue
            found[buffer].append((a, b))
    return _care([outer, inner], found)


def _keeps_order(down: int, across: int) -> bool:
    """Whether two cells this far apart come in the same order by diagonals as by rows."""
    return down == 0 or (down + across) * down > 0


def _distance(a: Site, b: Site, outer: For, inner: For) -> tuple[int, int] | None:
    """How far apart two iterations are in which these reach one element. None if that is not one constant."""
    found = {}
    for x, y in zip(a.index, b.index, strict=True):
        form, gap = ranges.terms(x), ranges.offset(x, y)
        moving = [value for value in form if outer.body.contains(value)]
        if gap is not None and len(moving) == 1 and abs(form[moving[0]]) == 1:
            found[moving[0]] = gap * form[moving[0]]
    return (found[outer.index], found[inner.index]) if {outer.index, inner.index} <= found.keys() else None


def lane_sums(sites: Sequence[Site], steady: Callable[[Value | None], bool], items: Sequence[For] = ()) -> bool:
    """Whether neighbouring tasks add to the same elements at the same time, so that they can add up first."""
    loops = (loop for site in sites for loop in site.loops if loop not in items)
    is_plain = all(site.adds and site.buffer.type.is_float and not site.buffer.ordered for site in sites)
    return is_plain and all(steady(value) for site in sites for value in site.index) and runs_alike(loops, steady)
