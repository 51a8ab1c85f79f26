"""What operations mean on Python's numbers, where Python's own operators would raise or differ from C++."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

TOO_MANY = 2**50  # elements; see loop/operations.h
isnan, isinf, isfinite = math.isnan, math.isinf, math.isfinite


def wrap(number: int) -> int:
    """To 64 signed bits."""
    return (number + 2**63) % 2**64 - 2**63


@functools.cache
def _libm(name: str, arity: int) -> Any:
    import ctypes

    return ctypes.CFUNCTYPE(*[ctypes.c_double] * (arity + 1))((name, ctypes.CDLL("libm.so.6")))


def from_libm(name: str) -> Callable[..., float]:
    """Unlike those of `math`, the C library's functions return infinity and NaN, and never raise."""
    return lambda *args: _libm(name, len(args))(*args)


def div(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return b and abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    return a / b if b else a * math.copysign(math.inf, b)


def mod(a: int, b: int) -> int:
    return b and abs(a) % abs(b) * (-1 if a < 0 else 1)


def floor_div(a: int, b: int) -> int:
    return b and a // b


def floor_mod(a: int, b: int) -> int:
    return a % b if b else a


def udiv(a: int, b: int) -> int:
    return b and (a % 2**64) // (b % 2**64)


def umod(a: int, b: int) -> int:
    return b and (a % 2**64) % (b % 2**64)


def ult(a: int, b: int) -> bool:
    return a % 2**64 < b % 2**64


def shl(a: int, b: int) -> int:
    return a << (b & 63)


def shr(a: int, b: int) -> int:
    return a >> (b & 63)


def ushr(a: int, b: int) -> int:
    return a % 2**64 >> (b & 63)


def trip_count(begin: int, end: int, step: int) -> int:
    return min(-((begin - end) // step), 2**63 - 1) if begin < end and step > 0 else 0


def size_product(a: int, b: int) -> int:
    return TOO_MANY if a < 0 or b < 0 else min(a * b, TOO_MANY)


def to_integer(x: float) -> int:
    """NaN and what is out of range give the lowest integer, which no index check lets through."""
    return int(x) if abs(x) < 2**63 else -(2**63)


def to_float(x: float) -> float:
    if abs(x) >= 2.0**128 - 2.0**103:
        return math.copysign(math.inf, x)
    rounded: float = struct.unpack("f", struct.pack("f", x))[0]
    return rounded


def product(a: float, b: float) -> float:
    return 0.0 if isnan(a * b) and not (isnan(a) or isnan(b)) else a * b


def masked_product(a: float, b: float) -> float:
    return product(a, b) if a else 0.0


def tangent_sum(a: float, b: float, value: float) -> float:
    return a if isinf(value) and isinf(a) and isinf(b) else a + b


def maximum(a: Any, b: Any) -> Any:
    return b if a < b or b != b else a


def minimum(a: Any, b: Any) -> Any:
    return b if b < a or b != b else a


def fmax(a: float, b: float) -> float:
    return a if b <= a or isnan(b) else b


def fmin(a: float, b: float) -> float:
    return a if a <= b or isnan(b) else b


def clamp(x: float, low: float, high: float) -> Any:
    return minimum(maximum(x, low), high)


def signbit(x: float) -> bool:
    return math.copysign(1, x) < 0


def sign(x: float) -> float:
    return float((x > 0) - (x < 0))


def rsqrt(x: float) -> Any:
    return div(1.0, from_libm("sqrt")(x))


def sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (small if x < 0 else 1) / (1 + small)


def ldexp(x: float, n: int) -> float:
    try:
        return math.ldexp(x, max(-9999, min(n, 9999)))
    except OverflowError:
        return math.copysign(math.inf, x)


def polygamma(x: float, order: int) -> float:
    """The derivative of lgamma of order `order + 1`."""
    import mpmath  # type: ignore[import-untyped]  # torch depends on it, through sympy

    return float(mpmath.psi(order, x)) if isfinite(x) and (x > 0 or x % 1) else math.nan
