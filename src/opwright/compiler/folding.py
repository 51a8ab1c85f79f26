"""Constant folding, and identities that hold for every input, NaN and infinity included."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from opwright.compiler import numbers, ranges
from opwright.compiler.ir import BOOL, DOUBLE, FALSE, INT, ONE, REAL, TRUE, ZERO, Type, Value, constant
from opwright.compiler.operations import OPERATIONS

Emit = Callable[..., Value]

PRODUCTS = ("mul", "rounded_mul", "product", "masked_product")
_ROUNDED_ONCE = ("add", "sub", "mul", "div", "neg", "lt", "le", "eq", "ne")  # Python's doubles give C++'s bits


def identity(op: str, type: Type) -> Value:
    """The value that leaves the other argument of a reduction as it is."""
    if type is INT:
        return constant({"max": -(2**63), "min": 2**63 - 1, "and": -1}.get(op, 0))
    if type is BOOL:
        return TRUE if op == "and" else FALSE
    reals = {"add": -0.0, "max": -math.inf, "above": -math.inf, "min": math.inf, "below": math.inf}
    return constant(reals.get(op, math.nan), type)


def fold(emit: Emit, op: str, type: Type, args: tuple[Value, ...], lanes: int = 0) -> Value | None:
    """A simpler equal of the operation, if there is one."""
    if op == "select":
        return _select(emit, *args)
    if op == "convert":
        return _convert(args[0], type)
    if op in ("any", "first_lane"):
        return None if args[-1].lanes else args[-1]
    if lanes and (found := _vectors(emit, op, args, lanes)):
        return found
    if all(arg.op == "constant" for arg in args) and not lanes and (found := _constants(op, type, args)):
        return found
    if op in ("not", "neg") and args[0].op == op:
        return args[0].args[0]
    if op == "not" and args[0].op in ("lt", "le") and args[0].args[0].type is INT:
        return emit("le" if args[0].op == "lt" else "lt", *reversed(args[0].args))
    if op == "not" and args[0].op == "or":
        return emit("and", *(emit("not", arg) for arg in args[0].args))
    if len(args) != 2:
        return None
    a, b = args
    if op in ("add", "min", "max", "fmin", "fmax", "and", "or") and (neutral := identity(op, type)) in args:
        return b if a is neutral else a
    if op in PRODUCTS and (a.number == 1 or (b.number == 1 and op != "masked_product")):
        return b if a.number == 1 else a
    if type is BOOL and op in ("and", "or"):
        absorbing = FALSE if op == "and" else TRUE
        return absorbing if absorbing in args else a if a is b else None
    return _integers(op, a, b) if a.type is INT and not lanes else None


def _constants(op: str, type: Type, args: tuple[Value, ...]) -> Value | None:
    evaluate, values = OPERATIONS[op].evaluate, [arg.number for arg in args]
    if evaluate is None or (args[0].type.is_float and op not in _ROUNDED_ONCE):
        return None
    number = evaluate(*values)
    # The precision of REAL is not known here, so only what is exact in float folds.
    if args[0].type is REAL and op != "neg" and any(numbers.to_float(each) != each for each in (*values, number)):
        return None
    return constant(numbers.wrap(number) if type is INT else number, type)


def _integers(op: str, a: Value, b: Value) -> Value | None:
    if (op in ("sub", "shl", "shr", "ushr", "xor") and b.number == 0) or (op == "div" and b.number == 1):
        return a
    if op in ("mul", "and") and 0 in (a.number, b.number):
        return ZERO
    if op in ("add", "sub"):
        form = ranges.combine(ranges.linear(a), ranges.linear(b), 1, 1 if op == "add" else -1)
        if set(form) <= {ONE}:
            return constant(numbers.wrap(form.get(ONE, 0)))
        if list(form.values()) == [1]:
            return next(iter(form))
    if op in ("lt", "le") and ranges.proves(ranges.difference(b, a, -(op == "lt"))):
        return TRUE
    if op in ("min", "max") and ranges.proves(ranges.difference(a, b)):
        return a if op == "max" else b
    if op in ("min", "max") and ranges.proves(ranges.difference(b, a)):
        return b if op == "max" else a
    return None


def _vectors(emit: Emit, op: str, args: tuple[Value, ...], lanes: int) -> Value | None:
    """Keeps a linear function of a ramp a ramp, so that an access by it is seen to be contiguous."""
    if op == "ramp":
        return args[0] if args[1] is ZERO else None
    if op == "splat":
        return args[0] if args[0].lanes else None
    if op == "lanes_less":
        return TRUE if ranges.proves(ranges.difference(args[1], args[0], -lanes)) else None
    if args[0].type is not INT or any(arg.lanes and arg.op != "ramp" for arg in args):
        return None
    bases, steps = zip(*(arg.args if arg.lanes else (arg, ZERO) for arg in args), strict=True)
    if op in ("add", "sub", "neg"):
        return emit("ramp", emit(op, *bases), emit(op, *steps), lanes=lanes)
    if op == "mul" and ZERO in steps:
        scaled = steps[0] is ZERO
        return emit("ramp", emit(op, *bases), emit(op, steps[scaled], bases[not scaled]), lanes=lanes)
    if op == "lt" and steps == (ONE, ZERO):
        return emit("lanes_less", *bases, lanes=lanes)
    if op == "le" and steps == (ZERO, ONE):
        return emit("not", emit("lanes_less", *reversed(bases), lanes=lanes))
    if op == "le" and steps == (ONE, ZERO) and ranges.is_bounded(bases[1]):
        return emit("lt", args[0], emit("add", bases[1], ONE))
    if op == "lt" and steps == (ZERO, ONE) and ranges.is_bounded(bases[0]):
        return emit("le", emit("add", bases[0], ONE), args[1])
    return None


def _select(emit: Emit, condition: Value, a: Value, b: Value) -> Value | None:
    if condition.number is not None or a is b:
        return a if condition.number else b
    if condition.op == "not":
        return emit("select", condition.args[0], b, a)
    if a.type is BOOL:
        if b.number is not None:
            return emit("or", emit("not", condition), a) if b.number else emit("and", condition, a)
        if a.number is not None:
            return emit("or", condition, b) if a.number else emit("and", emit("not", condition), b)
    # above(m, x) is x > m ? x : m, and below(m, x) is x < m ? x : m. As operations they can be reductions.
    is_comparison = condition.op == "lt" or (condition.op == "le" and a.type is INT)
    if is_comparison and condition.args in ((b, a), (a, b)):
        larger = condition.args == (b, a)
        return emit(("max" if larger else "min") if a.type is INT else "above" if larger else "below", b, a)
    return None


def _convert(value: Value, type: Type) -> Value | None:
    if value.type is type:
        return value
    if value.op == "convert" and (value.args[0].type, value.type, type) == (REAL, DOUBLE, REAL):
        return value.args[0]
    if value.number is None or (value.type is REAL and numbers.to_float(value.number) != value.number):
        return None
    return constant(numbers.to_integer(value.number) if type is INT else value.number, type)


def number_given(
    value: Value, known: Mapping[Value, int | None], depth: float = math.inf, short_circuits: bool = False
) -> int | None:
    """What an integer or a bool comes to, or None if it depends on more than `known`, or is over `depth` levels deep.

    With `short_circuits`, `0 & x` is 0 whatever x depends on.
    """
    if value in known or value.number is not None:
        return known.get(value, value.number)
    evaluate = OPERATIONS[value.op].evaluate if value.op in OPERATIONS else None
    if evaluate is None or value.type.is_float or depth <= 0:
        return None
    args = [number_given(arg, known, depth - 1, short_circuits) for arg in value.args]
    if short_circuits and value.op == "and" and 0 in args:
        return 0
    return None if None in args else evaluate(*args)
