"""Gives a vector room, before a loop, for all that the loop may push onto it. Memory cannot move inside a loop."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.values import Pointer, Registers, Target
from opwright.compiler.ir import ONE, ZERO, Value


class _Push(NamedTuple):
    site: int
    owner: Hashable  # the key of the object that holds the vector
    offset: Value
    make_room: Node  # takes the vector and a count
    times: Value  # at most, in each iteration. It is invariant


def note(context: Context, node: Node, vector: Pointer, make_room: Node) -> None:
    """Tells the next pass of a push, if the loops around it have counts."""
    site = context.state.key(node)
    for target in vector.targets:
        if not isinstance(owner := target.storage, Registers) or target.offset.number is None:
            continue
        loops = [each for each in context.state.loops if each.block.depth > owner.depth]
        bounds = [each.loop and each.loop.count and _bound(context, each.loop.count, True) for each in loops[1:]]
        if loops and all(bounds):
            counts = (context.emit("max", each, ZERO) for each in bounds if each)
            times = functools.reduce(functools.partial(context.emit, "mul"), counts, ONE)
            context.state.knowledge.learn(
                ("pushes", loops[0].key), _Push(site, owner.key, target.offset, make_room, times)
            )


def needed(context: Context, loop: Hashable, count: Value) -> Iterator[tuple[Node, Pointer, Value]]:
    """For each vector that the loop pushes onto: the function that makes room, the vector, and the room."""
    totals: dict[tuple[Hashable, Value, Node], Value] = {}
    for push in context.state.knowledge["pushes", loop]:
        vector = push.owner, push.offset, push.make_room
        totals[vector] = context.emit("add", totals.get(vector, ZERO), push.times)
    for (owner, offset, make_room), times in totals.items():
        if storage := context.state.storages.get(owner):
            room = context.emit("mul", context.emit("max", count, ZERO), times)
            yield make_room, Pointer((Target(storage, offset),)), room


def _bound(context: Context, value: Value, is_upper: bool) -> Value | None:
    """An invariant bound of a count."""
    op, args = value.op, value.args
    if value.is_invariant:
        return value
    if op == "index":
        return (value.attribute and _bound(context, value.attribute, True)) if is_upper else ZERO
    if op == "trip_count":
        return _bound(context, context.emit("sub", args[1], args[0]), True) if is_upper else ZERO
    if op not in ("add", "sub", "min", "max"):
        return None
    a, b = _bound(context, args[0], is_upper), _bound(context, args[1], is_upper != (op == "sub"))
    if a and b:
        return context.emit(op, a, b)
    return a or b if op == ("min" if is_upper else "max") else None
