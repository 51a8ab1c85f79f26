"""Marks ordinary C++ as device code, so that one helper serves the CPU and the GPU.

Only what device code can reach is marked, since the same source may hold code that no GPU can run. Reachability is
decided by name. A wrong decision either way is a compile error, given the flags in program/targets.py.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from opwright.codegen.rewrite.declarations import Declaration, declarations
from opwright.codegen.rewrite.syntax import Edit, apply, mask

_DEVICE = {"__device__", "__global__", "OW_HOST_DEVICE", "OW_INLINE"}
_SPECIFIERS = _DEVICE | {"__host__", "__constant__"}
_HOST_TYPES = {"In", "Out", "vector", "string", "ostream", "Mat"}

# The standard library is host code. These parts of it have device versions, in this namespace and header.
_STANDARD = {
    **dict.fromkeys(("min", "max", "clamp"), ("ow::detail::standard", "opwright/cuda/standard.h")),
    **dict.fromkeys(("pair", "make_pair", "swap"), ("cuda::std", "cuda/std/utility")),
    "array": ("cuda::std", "cuda/std/array"),
    "numeric_limits": ("cuda::std", "cuda/std/limits"),
}
_STANDARD_USE = re.compile(rf"(?<!cuda::)\bstd(?=\s*::\s*({'|'.join(_STANDARD)})\b)")


def device_helpers(texts: Sequence[str]) -> list[str]:
    """The files of one unit, with everything that their device functions use marked for the device.

    The first text must be where the unit begins. Every line keeps its number.
    """
    codes = [mask(text) for text in texts]
    files = [list(declarations(code)) for code in codes]
    every = [each for file in files for each in file]
    reached, defined = reachable(every), {each.name for each in every if each.kind == "function"}
    results, headers = [], set()
    for text, code, file in zip(texts, codes, files, strict=True):
        edits = set()
        for each in reached.intersection(file):
            is_function = each.kind == "function" or (each.kind == "prototype" and each.name in defined)
            if (is_function or each.kind == "table") and not each.head & _SPECIFIERS:
                edits.add(Edit(each.start, each.start, "OW_HOST_DEVICE " if is_function else "OW_DEVICE_CONSTANT "))
            for match in _STANDARD_USE.finditer(code, each.start, each.end):
                namespace, header = _STANDARD[match[1]]
                edits.add(Edit(*match.span(), namespace))
                headers.add(header)
        results.append(apply(text, edits))
    if headers:
        results[0] = "".join(f"#include <{header}>\n" for header in sorted(headers)) + "#line 1\n" + results[0]
    return results


def reachable(every: list[Declaration]) -> set[Declaration]:
    """The device functions, and all that they may use."""
    functions = [each for each in every if each.kind in ("function", "prototype")]
    helpers = {each.name for each in functions if not each.head & _HOST_TYPES}
    host_overloads = {each for each in functions if each.name in helpers and each.head & _HOST_TYPES}
    classes = {each.owner for each in every if each.owner}
    names: set[str] = set()

    def is_used(each: Declaration) -> bool:
        if each.head & _DEVICE:
            return True
        if each.owner and each.owner not in names:
            return False
        if each.name == "operator":  # it is never called by name, so it is used if its operands' types are
            is_generic = not each.head & {*classes, "::"}
            return not each.head & _HOST_TYPES and bool(each.owner or each.head & classes & names or is_generic)
        is_member = bool(each.owner or each.head & classes)
        return each.name in names or (is_member and f".{each.name}" in names) or each.kind == "field"

    reached: set[Declaration] = set()
    while found := set(filter(is_used, set(every) - host_overloads - reached)):
        reached |= found
        names.update(name for each in found for name in (each.owner, *each.uses) if name)
    return reached
