"""Applies `ShortIntegers`. A GPU takes two registers and several instructions for a 64-bit integer."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from opwright.compiler import ir
from opwright.compiler.ir import INT, Procedure, Value
from opwright.compiler.schedule.cuda.steps import ShortIntegers

MAX_ELEMENTS = 2**31  # of a tensor
MAX_SIZE = 2**24  # of a dimension, which leaves room for sums and small multiples
_MAX_TASKS, _MAX_TEAM = 2**22, 1024  # see runtime/plan_cuda.cpp
Interval = tuple[float, float]
_ANY = -math.inf, math.inf


def shorten(procedure: Procedure, steps: Sequence[ShortIntegers]) -> Procedure:
    """Works in place, and comes last."""
    procedure.has_short_offsets = bool(steps)
    if steps and steps[0].has_short_sizes:
        interval: Callable[[Value], Interval] = functools.cache(lambda value: _interval(value, interval))
        values = {value for each in procedure.statements() for value in ir.operands(each)}
        procedure.short = {
            v for v in values if v.type is INT and v.number is None and max(map(abs, interval(v))) < 2**31
        }
    return procedure


def _interval(value: Value, of: Callable[[Value], Interval]) -> Interval:
    """The least and the most that it can be."""
    if value.type is not INT or value.op == "load":
        return _ANY
    match value.op, value.args:
        case "constant", _:
            return value.number, value.number
        case "argument", _ if value.attribute[0] == "size":
            return 0, MAX_SIZE
        case "index", _ if value.attribute:
            return 0, max(0, of(value.attribute)[1] - 1)
        case (("team_rank" | "team_turns"), _):
            return 0, _MAX_TEAM
        case (("task_first" | "task_step"), _):
            return 0, _MAX_TASKS
        case "task_size", (_, tasks):
            return 0, max(1, of(tasks.args[value.attribute])[1])
        case "mul", (index, step) if (
            step.op == "task_step" and index.op == "index" and index.attribute.op == "task_size"
        ):
            return of(index.attribute)  # a task's items are within the axis
        case "select", (_, a, b):
            return min(of(a)[0], of(b)[0]), max(of(a)[1], of(b)[1])
        case "trip_count", (begin, end, step) if (step.number or 0) > 0:
            return 0, max(0, (of(end)[1] - of(begin)[0]) / step.number + 1)
        case (("and" | "mod"), (_, limit)) if (limit.number or 0) > 0:
            return -limit.number * (value.op == "mod"), limit.number
        case "div", (a, divisor) if (divisor.number or 0) > 0:
            return min(0, of(a)[0] / divisor.number), max(0, of(a)[1] / divisor.number)
        case (("add" | "sub" | "mul" | "min" | "max"), (a, b)) if math.isfinite(sum(map(abs, (*of(a), *of(b))))):
            ends = [
                {"add": x + y, "sub": x - y, "mul": x * y, "min": min(x, y), "max": max(x, y)}[value.op]
                for x, y in itertools.product(of(a), of(b))
            ]
            return (min(ends), max(ends)) if max(map(abs, ends)) < 2**62 else _ANY
    return _ANY
