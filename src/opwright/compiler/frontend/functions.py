"""The math functions: their names, and the declarations through which clang knows them."""

from __future__ import annotations

import functools

_UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh sigmoid erf erfc lgamma tgamma abs floor ceil trunc round rint detach isnan isinf isfinite signbit"""
_BINARY = "pow hypot atan2 fmod remainder copysign max min fmax fmin fdim ldexp with_derivative"
ARITIES = {**dict.fromkeys(_UNARY.split(), 1), **dict.fromkeys(_BINARY.split(), 2), "fma": 3, "clamp": 3}

TO_INTEGER = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
TESTS = ("isnan", "isinf", "isfinite", "signbit")
ON_INTEGERS = ("min", "max", "abs", "clamp", "detach")
_ALIASES = {"fabs": "abs", "labs": "abs", "llabs": "abs", "nearbyint": "rint", "scalbn": "ldexp"}
# Neither C nor C++ has these in the global namespace, so ow_math.h declares them to lose against any of the author's.
_YIELDING = ("sigmoid", "rsqrt", "detach", "clamp", "with_derivative")
_NO_SUFFIX = (*TESTS, *ON_INTEGERS, "sigmoid", "with_derivative", "labs", "llabs")


def operation(name: str) -> str | None:
    """What a function of this name computes, if it is a math function."""
    spellings = (_ALIASES.get(each, each) for each in (name, name.removesuffix("f")))
    return next((each for each in spellings if each in ARITIES or each in TO_INTEGER), None)


@functools.cache
def declarations() -> str:
    """Each is a variadic template, so that it takes mixed types, and an author's template is the better match."""
    declared, opened = [], []
    for name in (*ARITIES, *TO_INTEGER, *_ALIASES):
        op = operation(name) or name
        results = {name: "bool" if op in TESTS else "long" if op in TO_INTEGER else "Floating<A...>"}
        if op in ON_INTEGERS and name != "fabs":
            results[name] = "Common<A...>"
        if name not in _NO_SUFFIX:
            results[name + "f"] = "long" if op in TO_INTEGER else "float"
        for spelling, result in results.items():
            declared.append(
                f"template <int&..., class... A> Math<{ARITIES.get(op, 1)}, {result}, A...> {spelling}(A...);"
            )
            opened += [] if spelling in _YIELDING else [f"using ow::math::{spelling};"]
    names = " ".join(opened)
    return (
        f"namespace ow::math {{ {' '.join(declared)} }} {names} namespace std {{ {names} }} namespace ow {{ {names} }}"
    )
