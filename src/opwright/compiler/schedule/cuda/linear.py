"""Finds scans whose state is linear, as in `h = a * h + b`.

Any number of such steps make one map `h -> A h + B`. So threads can work out the maps of their own steps at once,
before any of them knows its `h`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.builder import Builder
from opwright.compiler.folding import PRODUCTS, identity
from opwright.compiler.ir import REAL, Carried, For, Value

_MAX_GROUP = 4  # states that depend on each other


class Group(NamedTuple):
    states: list[Carried]
    is_sum: bool  # one state, to which each step only adds
    is_careful: bool  # zero times infinity is zero in its steps


def groups(loop: For) -> list[Group] | None:
    """All that the loop carries, but for its reductions. None if they are not all linear."""
    found = reductions.find(loop)
    states = [each for each in loop.carried if each not in found and not each.reduction]
    if any(each.ordered or each.value.type is not REAL for each in states):
        return None
    reached = {each: dependence.dependents(loop.body, [each.value]) for each in states}
    varying = set().union(*reached.values())
    if any(isinstance(each, Value) and not each.type.is_float for each in varying):
        return None
    path = varying & dependence.origins(loop.body, [each.next for each in states])
    own = {each.value for each in states}
    if not all(each in own or (isinstance(each, Value) and _is_linear(each, loop, varying)) for each in path):
        return None
    joined: list[list[Carried]] = []
    for state in states:
        linked = [g for g in joined if any(e.next in reached[state] or state.next in reached[e] for e in g)]
        joined = [*(g for g in joined if g not in linked), [*(each for g in linked for each in g), state]]
    is_careful = any(isinstance(each, Value) and each.op.endswith("product") for each in path)
    if any(len(group) > _MAX_GROUP for group in joined):
        return None
    return [Group(g, len(g) == 1 and _is_sum(g[0].next, g[0].value, varying), is_careful) for g in joined]


def _is_linear(value: Value, loop: For, varying: set[Value | ir.Buffer]) -> bool:
    moves = [arg in varying for arg in value.args]
    if value.block is not loop.body:
        return False
    if value.op in (*PRODUCTS, "mad", "fma"):
        return not (moves[0] and moves[1])
    return value.op in ("add", "sub", "neg", "select", "detach") or (value.op == "div" and not moves[1])


def _is_sum(value: Value, state: Value, varying: set[Value | ir.Buffer]) -> bool:
    if value.op == "select":
        return all(_is_sum(arg, state, varying) for arg in value.args[1:])
    moving = [i for i, arg in enumerate(value.args) if arg in varying]
    allowed = {"add": (0, 1), "sub": (0,), "mad": (2,), "fma": (2,)}.get(value.op, ())
    return value is state or (
        len(moving) == 1 and moving[0] in allowed and _is_sum(value.args[moving[0]], state, varying)
    )


def push(
    builder: Builder, copy: Callable[[Value], Value], loop: For, given: Mapping[Value, Value]
) -> dict[Value, Value]:
    """The linear part of one step, applied to `given` for each state. `copy` gives this step's other values."""
    found, zero = dict(given), identity("add", REAL)
    for value in loop.body.statements:
        if not isinstance(value, Value) or not any(arg in found for arg in value.args):
            continue
        parts = [found.get(arg, zero) for arg in value.args]
        scaled = [found.get(arg) or copy(arg) for arg in value.args[:2]]
        if value.op in ("mad", "fma"):
            is_scaled = any(arg in found for arg in value.args[:2])
            found[value] = builder.emit("add", builder.emit("mul", *scaled), parts[2]) if is_scaled else parts[2]
        elif value.op in (*PRODUCTS, "div"):
            found[value] = builder.emit(value.op, *scaled)
        elif value.op == "select":
            found[value] = builder.emit("select", scaled[0], *parts[1:])
        elif value.op in ("add", "sub", "neg", "detach"):
            found[value] = builder.emit(value.op, *parts)
    return found
