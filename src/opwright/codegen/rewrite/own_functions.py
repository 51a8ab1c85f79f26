"""Finds the author's functions that have the name of a built-in one, so that the built-in can stand aside.

C++ would overload the two, and silently take the built-in wherever a call fits the author's function less than exactly.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from opwright.codegen.rewrite.declarations import Declaration
from opwright.codegen.rewrite.syntax import Edit, at, split, walk

_FROM_C = {
    1: "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sqrt rsqrt "
    "cbrt erf erfc lgamma tgamma fabs floor ceil trunc round rint nearbyint",
    2: "pow hypot atan2 fmod remainder copysign fmin fmax fdim ldexp scalbn",
    3: "fma",
}
_OTHERS = {1: "abs sigmoid detach isnan isinf isfinite signbit", 2: "min max with_derivative", 3: "clamp"}
ARITIES = {
    **{name + suffix: arity for arity, names in _FROM_C.items() for name in names.split() for suffix in ("", "f")},
    **{name: arity for arity, names in _OTHERS.items() for name in names.split()},
}
# No T can be passed for one of these, so a function that takes one is a kernel or the like, and no helper.
_NOT_NUMBERS = {"In", "Out", "StridedIn", "StridedOut", "List", "vector", "array", "complex", "*", "["}


def own_names(every: Sequence[Declaration], codes: Sequence[str]) -> set[str]:
    """The built-in names for which an unqualified call could mean a function of the author's."""
    others = _NOT_NUMBERS | {each.owner for each in every}
    return {each.name for each in every if _takes_numbers(each, others) and _is_visible(each, every, codes)}


def definitions(names: set[str]) -> str:
    """The lines that tell elementwise/constants.h of these names."""
    return "".join(f"#define OW_OWN_{ARITIES[name]}_{name} ~,\n" for name in sorted(names))


def standard_calls(source: str, names: set[str]) -> Iterator[Edit]:
    """Keeps std::exp(x) the built-in, which namespace std does not hold once the author has an exp."""
    for match in re.finditer(r"\bstd(?=\s*::\s*(\w+)\s*\()", source):
        if (name := match[1]) in names:
            is_suffixed = name.endswith("f") and name[:-1] in ARITIES
            yield Edit(*match.span(), "ow::spellings::suffixed" if is_suffixed else "ow::spellings")


def _takes_numbers(each: Declaration, others: set[str]) -> bool:
    """Whether it is a free function that a call of the built-in of its name could fit."""
    if not each.parameters or each.owner or each.is_qualified or each.name not in ARITIES:
        return False
    listed = [[row[i].text for row, i in walk(part)] for part in split(each.parameters.inside, ",", skips_angles=True)]
    required, arity = [part for part in listed if part and "=" not in part and "..." not in part], ARITIES[each.name]
    fits = len(required) <= arity and (any("..." in part for part in listed) or arity <= sum(map(bool, listed)))
    return fits and all(map(others.isdisjoint, required))


def _is_visible(each: Declaration, every: Sequence[Declaration], codes: Sequence[str]) -> bool:
    """Whether code that computes with T can name the function without its namespace."""
    if not each.namespaces:
        return True
    inner = each.namespaces[-1]
    using = rf"\busing\s+(namespace\b[^;]*\b{inner}|[^;]*\b{inner}\s*::\s*{each.name})\s*[;,]"
    if any(re.search(using, code) for code in codes):
        return True
    return any(inner in user.namespaces and _calls_from_template(user, each.name) for user in every)


def _calls_from_template(each: Declaration, name: str) -> bool:
    if not each.body or not (each.owner or each.tokens[0].text == "template"):
        return False
    calls = ((row, i) for row, i in walk(each.body.inside) if row[i].text == name and at(row, i + 1).text == "(")
    return any(at(row, i - 1).text not in ("::", ".", "->") for row, i in calls)
