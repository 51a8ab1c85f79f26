"""The one table of operations: types, meaning, derivative, cost and C++ spelling.

A row's `signature` has a letter for each argument and one for the result: F is real or double, I is int, B is bool,
N is any number, L is int or bool, and A is any type. Equal letters stand for equal types. `?` is given by the caller.

A slope is a function of the result `y` and the arguments, all of them `terms.Term`s. It returns the factors by which
a derivative is multiplied, in order. A bool among them makes the derivative zero where it is false.
The formulas agree with those in include/opwright/elementwise/rules.h, and a test holds the two together.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.compiler import numbers

Slope = Callable[..., Any]


class Operation(NamedTuple):
    signature: str
    spelling: str  # C++, with {} for each argument
    evaluate: Callable[..., Any] | None  # on Python numbers. None for those that only the interpreter can run
    slopes: tuple[Slope | None, ...] = ()  # for each argument; None or absent where the derivative is zero
    cost: float = 1  # in simple instructions
    simd: str = "native"  # the spelling takes vectors; or "compiled" from the scalar code; or "scalar", lane by lane
    jumps: bool = False  # its value or its slope jumps, so its arguments must round alike wherever they are computed
    is_function: bool = False  # a body calls it by this name
    is_pinned: bool = False  # it is neither moved nor merged with an equal one

    @property
    def arity(self) -> int:
        return self.signature.index(">")


def _function(name: str, signature: str, *slopes: Slope | None, **fields: Any) -> dict[str, Operation]:
    """A math function, which is `ow::math::name` in C++ and, by default, the C library's in Python."""
    spelling = f"math::{name}({', '.join(['{}'] * signature.index('>'))})"
    row = Operation(signature, spelling, numbers.from_libm(name), slopes, 16, "compiled", is_function=True)
    return {name: row._replace(**fields)}


def _one(*_: Any) -> int:
    return 1


def _minus_one(*_: Any) -> int:
    return -1


def _multiplication(spelling: str, evaluate: Callable[..., Any], cost: int = 1) -> Operation:
    return Operation("NN>N", spelling, evaluate, (lambda y, a, b: b, lambda y, a, b: a), cost)


def _choice(spelling: str, evaluate: Callable[..., Any], first_wins: Slope) -> Operation:
    slopes = (lambda y, a, b: first_wins(a, b), lambda y, a, b: ~first_wins(a, b))
    return Operation("FF>F", spelling, evaluate, slopes, 2, jumps=True)


def _share(a: Any, b: Any) -> Any:
    return a.equals(b).select(0.5, 1, like=a)


def _atan2_scale(a: Any, b: Any) -> Any:
    square = a * a + b * b
    return square.equals(0).select(0, 1 / square)


def _hypot_slope(y: Any, a: Any) -> Any:
    return y.equals(0).select(0, a.isinf().select(a.sign(), a / y))


_SQRT_PI = math.sqrt(math.pi)
_CHEAP: dict[str, Any] = {"cost": 2, "simd": "native", "jumps": True}
_STEP: dict[str, Any] = {"cost": 4, "jumps": True}
_SLOW: dict[str, Any] = {"cost": 40, "simd": "scalar"}

# fmt: off
OPERATIONS: dict[str, Operation] = {
    # Arithmetic.
    "add": Operation("NN>N", "{} + {}", operator.add, (_one, _one)),
    "sub": Operation("NN>N", "{} - {}", operator.sub, (_one, _minus_one)),
    "neg": Operation("N>N", "-{}", operator.neg, (_minus_one,)),
    "mul": _multiplication("{} * {}", operator.mul),
    "rounded_mul": _multiplication("{} * {}", operator.mul),  # never fused with the addition that follows
    "mad": Operation("FFF>F", "loop::mad({}, {}, {})", lambda a, b, c: a * b + c,
                     (lambda y, a, b, c: b, lambda y, a, b, c: a, _one)),
    "div": Operation("NN>N", "loop::div({}, {})", numbers.div,
                     (lambda y, a, b: 1 / b, lambda y, a, b: (-y, 1 / b)), 4),  # y / b would underflow sooner
    # A derivative times a slope. Zero times infinity is zero; in "masked_product", so is a zero derivative times NaN.
    "product": _multiplication("loop::product({}, {})", numbers.product, 4),
    "masked_product": _multiplication("loop::masked_product({}, {})", numbers.masked_product, 5),
    # The sum of two tangents of the third argument. Where that has overflowed, opposite infinities give no NaN.
    "tangent_sum": Operation("FF?>F", "loop::tangent_sum({}, {}, {})", numbers.tangent_sum, (_one, _one), 5),

    # Integers. None of these traps: where C++ gives no value, a check has raised already.
    **{name: Operation("II>I", f"loop::{name}({{}}, {{}})", getattr(numbers, name), cost=8)
       for name in ("mod", "floor_div", "floor_mod", "udiv", "umod")},
    "size_product": Operation("II>I", "loop::size_product({}, {})", numbers.size_product, cost=4, simd="scalar"),
    **{name: Operation("II>I", f"loop::{name}({{}}, {{}})", getattr(numbers, name)) for name in ("shl", "shr", "ushr")},
    "trip_count": Operation("III>I", "loop::trip_count({}, {}, {})", numbers.trip_count, cost=4, simd="scalar"),

    # Conditions.
    "and": Operation("LL>L", "{} & {}", operator.and_),
    "or": Operation("LL>L", "{} | {}", operator.or_),
    "xor": Operation("LL>L", "{} ^ {}", operator.xor),
    "not": Operation("B>B", "!{}", operator.not_),
    "lt": Operation("NN>B", "{} < {}", operator.lt, jumps=True),
    "le": Operation("NN>B", "{} <= {}", operator.le, jumps=True),
    "eq": Operation("AA>B", "{} == {}", operator.eq, jumps=True),
    "ne": Operation("AA>B", "{} != {}", operator.ne, jumps=True),
    "ult": Operation("II>B", "loop::ult({}, {})", numbers.ult),
    "select": Operation("BAA>A", "loop::select({}, {}, {})", lambda c, a, b: a if c else b,
                        (None, lambda y, c, a, b: c, lambda y, c, a, b: ~c)),
    **{name: Operation("F>B", f"loop::{name}({{}})", getattr(numbers, name), cost=2, jumps=True, is_function=True)
       for name in ("isnan", "isinf", "isfinite", "signbit")},

    # Maxima and minima. "max" and "min" split the derivative of a tie; derivatives/flags.py picks the others.
    **_function("max", "NN>N", lambda y, a, b: (~(a < b), _share(a, b)), lambda y, a, b: (~(b < a), _share(a, b)),
                spelling="loop::max({}, {})", evaluate=numbers.maximum, **_CHEAP),
    **_function("min", "NN>N", lambda y, a, b: (~(b < a), _share(a, b)), lambda y, a, b: (~(a < b), _share(a, b)),
                spelling="loop::min({}, {})", evaluate=numbers.minimum, **_CHEAP),
    "clamp_min": Operation("FF>F", "loop::max({}, {})", numbers.maximum,
                           (lambda y, a, b: b <= a, lambda y, a, b: a <= b), 2, jumps=True),
    "clamp_max": Operation("FF>F", "loop::min({}, {})", numbers.minimum,
                           (lambda y, a, b: a <= b, lambda y, a, b: b <= a), 2, jumps=True),
    "above": _choice("loop::above({}, {})", lambda a, b: b if a < b else a, lambda a, b: ~(a < b)),
    "below": _choice("loop::below({}, {})", lambda a, b: b if b < a else a, lambda a, b: ~(b < a)),
    "fmax": _choice("loop::fmax({}, {})", numbers.fmax, lambda a, b: (b <= a) | b.isnan())._replace(is_function=True),
    "fmin": _choice("loop::fmin({}, {})", numbers.fmin, lambda a, b: (a <= b) | b.isnan())._replace(is_function=True),
    **_function("clamp", "FFF>F", lambda y, x, low, high: (low <= x) & (x <= high),
                lambda y, x, low, high: (x < low) & (low < high), lambda y, x, low, high: (high < x) | (high < low),
                spelling="loop::min(loop::max({}, {}), {})", evaluate=numbers.clamp, **_CHEAP),

    # Math functions.
    **_function("exp", "F>F", lambda y, x: y),
    **_function("exp2", "F>F", lambda y, x: y * math.log(2)),
    **_function("expm1", "F>F", lambda y, x: x.exp()),
    **_function("log", "F>F", lambda y, x: 1 / x),
    **_function("log2", "F>F", lambda y, x: math.log2(math.e) / x),
    **_function("log10", "F>F", lambda y, x: math.log10(math.e) / x),
    **_function("log1p", "F>F", lambda y, x: 1 / (1 + x)),
    **_function("sqrt", "F>F", lambda y, x: 0.5 / y, cost=6),
    **_function("rsqrt", "F>F", lambda y, x: -0.5 * y * y * y, evaluate=numbers.rsqrt, cost=10),
    **_function("cbrt", "F>F", lambda y, x: (1 / 3) / (y * y), cost=40),
    **_function("sin", "F>F", lambda y, x: x.cos(), cost=40),
    **_function("cos", "F>F", lambda y, x: -x.sin(), cost=40),
    **_function("tan", "F>F", lambda y, x: 1 + y * y, cost=40),
    **_function("asin", "F>F", lambda y, x: ((1 - x) * (1 + x)).rsqrt()),
    **_function("acos", "F>F", lambda y, x: -((1 - x) * (1 + x)).rsqrt()),
    **_function("atan", "F>F", lambda y, x: 1 / (1 + x * x)),
    **_function("sinh", "F>F", lambda y, x: x.cosh()),
    **_function("cosh", "F>F", lambda y, x: x.sinh()),
    **_function("tanh", "F>F", lambda y, x: 1 - y * y),
    **_function("asinh", "F>F", lambda y, x: (x * x + 1).rsqrt()),
    **_function("acosh", "F>F", lambda y, x: ((x - 1) * (x + 1) + 0).rsqrt()),
    **_function("atanh", "F>F", lambda y, x: 1 / ((1 - x) * (1 + x))),
    **_function("sigmoid", "F>F", lambda y, x: y * (1 - y), evaluate=numbers.sigmoid),
    **_function("erf", "F>F", lambda y, x: 2 / _SQRT_PI * (-(x * x)).exp()),
    **_function("erfc", "F>F", lambda y, x: -2 / _SQRT_PI * (-(x * x)).exp()),
    **_function("lgamma", "F>F", lambda y, x: x.polygamma(0), **_SLOW),
    **_function("tgamma", "F>F", lambda y, x: y * x.polygamma(0), **_SLOW),
    "polygamma": Operation("FI>F", "loop::polygamma({}, {})", numbers.polygamma,
                           (lambda y, x, order: x.polygamma(order + 1),), **_SLOW),
    **_function("pow", "FF>F", lambda y, x, p: (~p.equals(0), p.product(x.pow(p - 1))),
                lambda y, x, p: (~(x.equals(0) & (p >= 0)), y.product(x.log())),
                spelling="math::general_pow({}, {})", cost=40),
    **_function("hypot", "FF>F", lambda y, a, b: _hypot_slope(y, a), lambda y, a, b: _hypot_slope(y, b)),
    **_function("atan2", "FF>F", lambda y, a, b: b.product(_atan2_scale(a, b)),
                lambda y, a, b: (-a).product(_atan2_scale(a, b))),
    **_function("fma", "FFF>F", lambda y, a, b, c: b, lambda y, a, b, c: a, _one, cost=1),
    **_function("ldexp", "FI>F", lambda y, x, n: x.like(1).ldexp(n), spelling="loop::ldexp({}, {})",
                evaluate=numbers.ldexp, **_SLOW),
    **_function("fmod", "FF>F", _one, lambda y, a, b: ((y - a) / b).rint(), jumps=True, **_SLOW),
    **_function("remainder", "FF>F", _one, lambda y, a, b: ((y - a) / b).rint(), jumps=True, **_SLOW),
    **_function("fdim", "FF>F", lambda y, a, b: ~(a <= b), lambda y, a, b: (~(a <= b), -1), **_STEP),
    **_function("abs", "F>F", lambda y, x: x.sign(), spelling="loop::abs({})", evaluate=abs, **_CHEAP),
    **_function("copysign", "FF>F", lambda y, a, b: (~a.equals(0), a.like(1).copysign(a) * a.like(1).copysign(b)),
                **_STEP),
    "sign": Operation("F>F", "loop::sign({})", numbers.sign, cost=3),
    **_function("floor", "F>F", **_STEP),
    **_function("ceil", "F>F", **_STEP),
    **_function("trunc", "F>F", **_STEP),
    **_function("round", "F>F", **_STEP),
    **_function("rint", "F>F", **_STEP),

    # Values that differ from their first argument only in their derivatives, or in where they come from.
    **_function("detach", "F>F", spelling="{}", evaluate=lambda x: x, cost=0, simd="native"),
    **_function("with_derivative", "FF>F", None, _one, spelling="{}", evaluate=lambda x, _: x, cost=0, simd="native"),
    "saved": Operation("A>A", "{}", lambda x: x, (_one,), 0, is_pinned=True),  # see derivatives/saves.py

    # Conversions, and numbers from elsewhere.
    "convert": Operation("A>?", "loop::convert<{type}>({})", None, (_one,)),
    "to_float": Operation("F>F", "double(float({}))", numbers.to_float, (_one,), simd="compiled"),
    "limit": Operation(">?", "loop::Limits<T>::{attribute}", None),
    "uniform": Operation("II>?", "T(loop::uniform({}, {}))", None, cost=40, simd="scalar"),
    "normal": Operation("II>?", "T(loop::normal({}, {}))", None, cost=80, simd="scalar"),

    # Vectors.
    "ramp": Operation("II>I", "loop::ramp<{lanes}>({}, {})", None, cost=0),  # base, base + step, base + 2 step, ...
    "splat": Operation("A>A", "{}", lambda x: x, cost=0),
    "all_finite": Operation("F>B", "loop::all_finite({})", None, cost=2),  # may also be false for huge lanes
    "lanes_less": Operation("II>B", "loop::lanes_less<{lanes}>({}, {})", None),  # ramp(a, 1) < b
    "any": Operation("B>B", "loop::any({})", None),
    "reduce": Operation("A>A", "loop::reduce({}, {combiner})", None, cost=8),  # by the operation in its attribute
    "fold": Operation("F>F", "loop::fold<{lanes}>({})", None),  # adds its halves until that many lanes are left
    "slide": Operation("FF>F", "loop::slide<{attribute}>({}, {})", None),  # the last k lanes of one, then the other
    "first_lane": Operation("BA>A", "loop::first_lane({}, {})", None),  # the value in the first lane that is true

    # Launches. "tasks" takes the count of each axis. The others take the task's number and it, and name an axis.
    "tasks": Operation("*>I", "", None, is_pinned=True),
    "task_first": Operation("II>I", "task.first[{attribute}]", None),
    "task_size": Operation("II>I", "task.size[{attribute}]", None),
    "task_step": Operation("II>I", "task.step[{attribute}]", None),
    # The threads of a team, on CUDA. All of them must reach a reduction, and all get the same result.
    "team_rank": Operation("I>I", "task.rank", None),
    "team_turns": Operation("I>I", "plan.turns", None),  # the team's size if results must not depend on timing, or 1
    # The value that the thread of this rank has. All of a team take part, and each names one of its own warp.
    "team_shuffle": Operation("AI>A", "task.shuffle({}, {})", None, cost=2, is_pinned=True),
    "team_reduce": Operation("A>A", "task.reduce({}, {combiner})", None, cost=8, is_pinned=True),
}
# fmt: on

# What each `ir.Action` does. In those on matrices, each array has one more axis once it is vectorised.
ACTIONS = {
    "barrier": "waits for the other threads of the team",
    "read_run": "array[slot + k] = tensor(index + k) for k below count and run; the attribute is (run, the axis of k)",
    "write_run": "the reverse. The args of both are slot, count and the index",
    "poll": "now and then, raises if the user has pressed Ctrl-C",
    "claim": "records in its buffer, at args[1:], that item args[0] uses an element; raises if that clashes",
    "retry_unless_finite": "asks for the careful variant if an element of its buffer is not finite",
    "drain": "moves aside the large sums that spilling stores have noted in its buffer",
    "settle": "adds to its buffer what has been moved aside",
    "transpose_in": "array[*a, k, lane] = tensor(*b, k) for k < count, even past a row; args: count, a, lane, b",
    "transpose_out": "the reverse, with the attribute as the store's `combine`",
    "prefetch": "asks the cache for the vector at the index `args` of its buffer, which need not exist",
    "multiply": "c[j] = the sum over k of w(j, k) * b[k]; buffers are c, w and b",
    "outer_add": "w(j, k) += a[j] * b[k], summed over the lanes; buffers are w, a and b",
}
