"""C++'s operators, conversions and math functions, as operations on values."""

from __future__ import annotations

import functools
import math
import re
import struct
from dataclasses import dataclass

from opwright.compiler.builder import Builder
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.ir import BOOL, DOUBLE, INT, REAL, ZERO, Type, Value, constant, invariant


@dataclass(frozen=True)
class CppType:
    type: Type
    name: str = ""
    limits: tuple[int, int] | None = None  # of an integer type whose values would wrap around


_INTEGERS = re.compile(r"(signed ?)?(int|long( long)?( int)?)?|int(32|64)_t|ptrdiff_t|ssize_t")
_LIMITS = {
    "size_t|uint64_t|unsigned long( long)?( int)?": (0, 2**63 - 1),
    "unsigned( int)?|uint32_t": (0, 2**32 - 1),
    "uint16_t|unsigned short": (0, 2**16 - 1),
    "uint8_t|unsigned char": (0, 255),
    "int16_t|short( int)?": (-(2**15), 2**15 - 1),
    "int8_t|signed char": (-128, 127),
}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "<": "lt", "<=": "le", "==": "eq", "!=": "ne"}
_BITWISE = {"%": "mod", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}

_UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh sigmoid erf erfc lgamma tgamma abs floor ceil trunc round rint detach isnan isinf isfinite signbit"""
_BINARY = "pow hypot atan2 fmod remainder copysign max min fmax fmin fdim ldexp"
FUNCTIONS = {**dict.fromkeys(_UNARY.split(), 1), **dict.fromkeys(_BINARY.split(), 2), "fma": 3, "clamp": 3}
_TO_INTEGER = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
FUNCTIONS |= dict.fromkeys(_TO_INTEGER, 1)
_ALIASES = {"fabs": "abs", "labs": "abs", "llabs": "abs", "nearbyint": "rint", "scalbn": "ldexp"}

_BITS = {"INT": 32, "INT32": 32, "INT64": 64, "LONG": 64, "LLONG": 64}
CONSTANTS = {
    **{
        name: constant(number, DOUBLE)
        for name, number in {
            "M_E": math.e,
            "M_LOG2E": math.log2(math.e),
            "M_LOG10E": math.log10(math.e),
            "M_LN2": math.log(2),
            "M_LN10": math.log(10),
            "M_PI": math.pi,
            "M_PI_2": math.pi / 2,
            "M_PI_4": math.pi / 4,
            "M_1_PI": 1 / math.pi,
            "M_2_PI": 2 / math.pi,
            "M_2_SQRTPI": 2 / math.sqrt(math.pi),
            "M_SQRT2": math.sqrt(2),
            "M_SQRT1_2": math.sqrt(0.5),
            "INFINITY": math.inf,
            "HUGE_VAL": math.inf,
            "HUGE_VALF": math.inf,
            "NAN": math.nan,
            "FLT_MAX": (2 - 2**-23) * 2.0**127,
            "FLT_MIN": 2.0**-126,
            "FLT_EPSILON": 2.0**-23,
            "DBL_MAX": (2 - 2**-52) * 2.0**1023,
            "DBL_MIN": 2.0**-1022,
            "DBL_EPSILON": 2.0**-52,
        }.items()
    },
    **{f"{name}_MAX": constant(2 ** (bits - 1) - 1) for name, bits in _BITS.items()},
    **{f"{name}_MIN": constant(-(2 ** (bits - 1))) for name, bits in _BITS.items()},
}


def builtin_type(text: str) -> CppType | None:
    name = " ".join(text.removeprefix("std::").split())
    if name in ("float", "double", "bool"):
        return CppType(BOOL if name == "bool" else DOUBLE, name)
    if _INTEGERS.fullmatch(name):
        return CppType(INT, name)
    return next((CppType(INT, name, limits) for names, limits in _LIMITS.items() if re.fullmatch(names, name)), None)


def builtin_function(name: str) -> str | None:
    name = re.sub(r"^(::)?(std::|ow::)?", "", name)
    spellings = (_ALIASES.get(each, each) for each in (name, name.removesuffix("f")))
    return next((each for each in spellings if each in FUNCTIONS), None)


def literal(node: Node) -> Value:
    text = node.text.lower().replace("'", "")
    try:
        if whole := re.fullmatch(r"([-+]?)(0x[\da-f]+|0b[01]+|\d+)(l{0,2})", text):
            number = int(whole[1] + whole[2], 8 if re.fullmatch(r"0\d+", whole[2]) else 0)
            return constant(number) if abs(number) < 2**63 else node.refuse(f"{node.text} does not fit in 64 bits")
        real = float.fromhex(text.rstrip("fl")) if "p" in text else float(text.rstrip("fl"))
        return constant(struct.unpack("f", struct.pack("f", real))[0] if text.endswith("f") else real, DOUBLE)
    except (ValueError, OverflowError):
        node.refuse(f"{node.text} is not supported. Integers are signed here, so write them without a u")


def limit(node: Node, type: CppType, name: str) -> Value:
    """std::numeric_limits<type>::name()."""
    if type.type is REAL and name in ("infinity", "quiet_NaN"):
        return constant(math.inf if name == "infinity" else math.nan, REAL)
    if type.type is REAL and name in ("max", "min", "lowest", "epsilon", "denorm_min"):
        return invariant("limit", REAL, (), name)
    if type.type is INT and name in ("max", "min", "lowest"):
        half = 2**31 if re.fullmatch(r"signed|(signed )?int|int32_t", type.name) else 2**63
        return constant((type.limits or (-half, half - 1))[name == "max"])
    known = {}
    if type.name in ("float", "double"):
        prefix = "FLT" if type.name == "float" else "DBL"
        known = {each: CONSTANTS[f"{prefix}_{each.upper()}"].number for each in ("max", "min", "epsilon")}
        known |= {"lowest": -known["max"], "infinity": math.inf, "quiet_NaN": math.nan}
    if name not in known:
        node.refuse(
            "this limit is not supported. Write std::numeric_limits<T>::infinity(), max(), lowest() or epsilon()"
        )
    return constant(known[name], DOUBLE)


def common_type(*values: Value) -> Type:
    """As in C++, except that no literal drags float arithmetic into double."""
    return next(type for type in (REAL, DOUBLE, INT, BOOL) if any(value.type is type for value in values))


def cast(builder: Builder, node: Node, value: Value, to: CppType) -> Value:
    if value.type is REAL and to.type is DOUBLE:
        node.refuse(
            f"a value of type T cannot become a {to.name or 'double'}, which has no derivative. Write T in its place, "
            "as in `T sum = 0;` or `template <class T> T helper(T x)`"
        )
    converted = builder.convert(value, to.type)
    if to.name == "float":
        return builder.emit("to_float", converted)
    if to.limits:
        low, high = map(constant, to.limits)
        fits = builder.emit("le", low, converted)
        fits = fits if to.limits[1] > 2**32 else builder.emit("and", fits, builder.emit("le", converted, high))
        builder.check(fits, converted, f" does not fit in {to.name}. Declare the variable as int64_t.")
    return converted


def binary(builder: Builder, node: Node, operator: str, a: Value, b: Value) -> Value:
    if operator in (">", ">="):
        operator, a, b = operator.replace(">", "<"), b, a
    type = common_type(a, b)
    if operator in _BITWISE and type not in (INT, BOOL):
        node.refuse(f"{operator} needs integers" + (". Write fmod(a, b)" if operator == "%" else ""))
    op = _OPERATORS.get(operator) or _BITWISE.get(operator) or node.refuse(f"{operator} is not supported")
    if type is BOOL and op in ("and", "or"):
        return builder.emit(op, a, b)
    a, b = (builder.convert(value, INT if type is BOOL else type) for value in (a, b))
    if a.type is INT and op in ("div", "mod"):
        builder.check(builder.emit("ne", b, ZERO), "an integer was divided by zero.")
    if op in ("shl", "shr"):
        fits = builder.emit("and", builder.emit("le", ZERO, b), builder.emit("lt", b, constant(64)))
        builder.check(fits, "an integer was shifted by ", b, " bits; the range is 0 to 63.")
    return builder.emit(op, a, b)


def unary(builder: Builder, node: Node, operator: str, value: Value) -> Value:
    value = builder.convert(value, INT) if value.type is BOOL else value
    if operator in ("~", "compl"):
        return binary(builder, node, "^", value, constant(-1))
    return builder.emit("neg", value) if operator == "-" else value


def function(builder: Builder, node: Node, name: str, args: list[Value]) -> Value:
    if name in _TO_INTEGER:
        return builder.convert(function(builder, node, _TO_INTEGER[name], args), INT)
    if name in ("min", "max") and len(args) > 2:  # from max({a, b, c})
        return functools.reduce(lambda a, b: function(builder, node, name, [a, b]), args)
    if len(args) != FUNCTIONS[name]:
        node.refuse(f"{name} takes {FUNCTIONS[name]} argument{'s' if FUNCTIONS[name] > 1 else ''}; got {len(args)}")
    type = common_type(*(args[:1] if name == "ldexp" else args))
    if type in (INT, BOOL) and name in ("min", "max", "abs", "clamp", "detach"):
        first, *rest = (builder.convert(arg, INT) for arg in args)
        if name == "clamp":
            return builder.emit("min", builder.emit("max", first, rest[0]), rest[1])
        if name == "abs":
            return builder.emit("max", first, builder.emit("neg", first))
        return first if name == "detach" else builder.emit(name, first, *rest)
    type = type if type is REAL else DOUBLE
    if name == "ldexp":
        return builder.emit(name, builder.convert(args[0], type), builder.convert(args[1], INT), type=type)
    return builder.emit(name, *(builder.convert(arg, type) for arg in args))
