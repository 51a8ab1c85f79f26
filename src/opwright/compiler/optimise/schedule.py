"""Chooses what SIMD lanes run along: one of the item indices, or some inner loops. No one choice suits all bodies."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.ir import INT, Block, Buffer, For, If, Procedure, Role, Statement, Value
from opwright.compiler.optimise.lanes import Lanes, is_independent

# Costs are in simple scalar operations.
_USUAL_COUNT = 64  # of a loop whose count is not a constant
_VECTOR = 8  # lanes in a register
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "neg",
    "select",
    "convert",
    "load",
    "product",
    "max",
    "min",
    "abs",
    "above",
    "below",
)
_FUNCTION_COST = 16
_ENTRY_COST, _REDUCTION_COST = 8, 16  # of each run of a SIMD loop
_OUTER_BONUS = 2  # where two nested loops both suit, as in a convolution, the inner one tends to be short
_SPILL_COST = 1.5  # an operation that runs lane by lane also passes its values through memory
_AXIS_COST = 3  # of an access that moves along the last axis but one, and twice that along an earlier one


class Schedule(NamedTuple):
    item: int | None  # the position of the item index that lanes run along
    loops: frozenset[For]  # otherwise, the loops that they run along


def choose(procedure: Procedure, adds_commute: bool = True) -> Schedule:
    """Without `adds_commute`, as for the threads of a warp, an inner loop's lanes share no element and no array."""
    best, loops = _inner(procedure.body, dependence.dependents(procedure.body, procedure.items[-1:]), adds_commute)
    schedule = Schedule(None, frozenset(loops))
    for position, item in enumerate(procedure.items):
        lanes = Lanes(item_loop(procedure, item))
        if lanes.is_possible and (cost := _vector_cost(procedure.body, lanes)) <= best:
            best, schedule = cost, Schedule(position, frozenset())
    return schedule


def rereads(procedure: Procedure, schedule: Schedule) -> dict[For, list[tuple[Buffer, tuple[Value, ...]]]]:
    """The loops that read an item's row of an input for the second time, with the tensor and the index.

    Such a loop leaves memory idle, so it is the place to prefetch the next item's row.
    """
    found: dict[For, list[tuple[Buffer, tuple[Value, ...]]]] = {}
    for tensor, sites in ir.sites(procedure.body).items():
        passes = {
            site.loops[0]: site.index
            for site in sites
            if tensor.role is Role.INPUT and len(site.loops) == 1 and site.loops[0] in schedule.loops
            if site.index[-1:] == (site.loops[0].index,) and set(site.index[:-1]) == set(procedure.items) != set()
        }
        for loop, index in list(passes.items())[1:2]:
            found.setdefault(loop, []).append((tensor, index))
    return found


def inner_lanes(loop: For, adds_commute: bool) -> Lanes | None:
    """None if the loop cannot run in lanes."""
    has_arrays = any(isinstance(each, ir.Allocate) for each in ir.walk(loop))
    if not is_independent(loop, adds_commute) or (has_arrays and not adds_commute):
        return None
    lanes = Lanes(loop)
    return lanes if lanes.is_possible else None


def item_loop(procedure: Procedure, item: Value) -> For:
    return For(item.attribute, item, procedure.body, Value("result", INT))


def work(block: Block) -> list[tuple[float, tuple[Value, ...]]]:
    """An estimate of the operations in one run of the block: a sum of costs, each times some fixed counts."""
    terms: dict[tuple[Value, ...], float] = {(): 1}
    for statement in block.statements:
        count = statement.count if isinstance(statement, For) else None
        counts = (count,) if count and count.is_invariant else ()
        times = _USUAL_COUNT if isinstance(statement, For) and not counts else 1
        terms[()] += _own_cost(statement)
        for cost, factors in (term for inner in ir.blocks(statement) for term in work(inner)):
            terms[counts + factors] = terms.get(counts + factors, 0) + cost * times
    return [(cost, factors) for factors, cost in terms.items()]


def _count(loop: For) -> float:
    return max(1, min(loop.count.number, 4 * _USUAL_COUNT)) if loop.count and loop.count.number else _USUAL_COUNT


def _own_cost(statement: Statement) -> float:
    is_function = isinstance(statement, Value) and statement.type is ir.REAL and statement.op not in _ARITHMETIC
    return _FUNCTION_COST if is_function else 1


def _distance_cost(statement: Statement, moving: Container[Value | Buffer]) -> float:
    """What an access costs in cache misses, by the first of its axes along which it moves."""
    buffer, index = ir.access(statement) or (None, ())
    later_axes = next((len(index) - 1 - axis for axis, value in enumerate(index) if value in moving), 0)
    return _AXIS_COST * min(later_axes, 2) if buffer and not buffer.is_local else 0


def _moving(loop: For) -> set[Value | Buffer]:
    return dependence.dependents(loop.body, [loop.index, *(each.value for each in loop.carried)])


def _scalar_cost(statement: Statement, moving: Container[Value | Buffer]) -> float:
    """`moving` are the values that change from one run of the statement to the next."""
    count, moving = (_count(statement), _moving(statement)) if isinstance(statement, For) else (1, moving)
    inside = sum(_scalar_cost(each, moving) for block in ir.blocks(statement) for each in block.statements)
    return _own_cost(statement) + _distance_cost(statement, moving) + inside * count


def _inner(block: Block, moving: Container[Value | Buffer], adds_commute: bool) -> tuple[float, list[For]]:
    """The cost of the block with its best inner loops in lanes, and those loops."""
    total, chosen = 0.0, []
    for statement in block.statements:
        inside = _moving(statement) if isinstance(statement, For) else moving
        options = [_inner(inner, inside, adds_commute) for inner in ir.blocks(statement)]
        cost, loops = sum(each[0] for each in options), [loop for each in options for loop in each[1]]
        if isinstance(statement, For):
            cost *= _count(statement)
            if lanes := inner_lanes(statement, adds_commute):
                fixed = _ENTRY_COST + _REDUCTION_COST * len(statement.carried)
                in_lanes = fixed + max(_count(statement), _VECTOR) * _vector_cost(statement.body, lanes)
                if in_lanes < cost * (_OUTER_BONUS if loops else 1):
                    cost, loops = min(cost, in_lanes), [statement]
        total += _own_cost(statement) + _distance_cost(statement, moving) + cost
        chosen += loops
    return total, chosen


def _vector_cost(block: Block, lanes: Lanes) -> float:
    """For each lane."""
    total = 0.0
    for statement in block.statements:
        is_convex = isinstance(statement, ir.Check) and lanes.is_convex(statement.condition)
        if isinstance(statement, For | If) and not lanes.diverges(statement):
            inside = sum(_vector_cost(inner, lanes) for inner in ir.blocks(statement))
            total += inside * (_count(statement) if isinstance(statement, For) else 1)
        elif is_convex or (not isinstance(statement, For | If) and lanes.is_uniform(statement)):
            total += _own_cost(statement) / _USUAL_COUNT
        elif lanes.is_vector(statement):
            total += _own_cost(statement) / _VECTOR
        elif isinstance(statement, ir.Store) and statement.adds and lanes.step(statement.buffer, statement.index) == 0:
            total += 2 / _VECTOR + _REDUCTION_COST / _USUAL_COUNT
        else:
            total += _scalar_cost(statement, lanes.strides) + _SPILL_COST
    return total
