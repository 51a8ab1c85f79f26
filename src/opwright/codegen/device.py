"""Marks ordinary C++ as device code, so that one helper serves the CPU and the GPU.

Only what device code can reach is marked, since the same source may hold code that no GPU can run. Reach is judged by
name. A misjudgement either way is a compile error, given the flags in `cuda.NVCC_FLAGS`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opwright.codegen.outline import Declaration, outline
from opwright.codegen.tokens import Edit, Token, apply, text_at, tokenize

_DEVICE = {"__device__", "__global__", "OW_HOST_DEVICE", "OW_INLINE"}
_BEFORE_A_VALUE = {"return", "else", "case", "do", "const", "constexpr", "static", "inline", "typename", "template"}
_HOST_TYPES = {"In", "Out", "vector", "string", "ostream", "Mat"}


def device_helpers(text: str, callers: str = "") -> str:
    """`text`, with all that `callers` or its own device functions use made fit for the device. Lines stay in place."""
    declarations = outline(text)
    defined = {each.name for each in declarations if each.kind == "function"}
    edits = []
    for each in _reached(declarations, _mentions(tokenize(callers))):
        words = _words(each.head)
        if words & (_DEVICE | {"__host__", "__constant__", "template"}) or not each.head:
            continue
        if each.kind == "function" or (each.kind == "prototype" and each.name in defined):
            edits.append(Edit(each.head[0].start, each.head[0].start, "OW_HOST_DEVICE "))
        elif _is_table(each):
            edits.append(Edit(each.head[0].start, each.head[0].start, "OW_DEVICE_CONSTANT "))
    return apply(text, edits)


def _reached(declarations: list[Declaration], names: set[str]) -> list[Declaration]:
    host_overloads = _host_overloads(declarations)
    types = {each.owner for each in declarations if each.owner}
    waiting = [each for each in declarations if id(each) not in host_overloads]

    def is_used(each: Declaration) -> bool:
        words = _words(each.head)
        if words & _DEVICE:
            return True
        if each.owner and each.owner not in names:
            return False
        if each.name == "operator":  # nothing names it, so it goes with the types that it is for
            return not words & _HOST_TYPES and (not words & types or bool(words & types & names))
        is_member = bool(each.owner or words & types)
        return each.name in names or (is_member and f".{each.name}" in names) or _is_field(each)

    reached: list[Declaration] = []
    while True:
        used = [is_used(each) for each in waiting]
        if not any(used):
            return reached
        for each in itertools.compress(waiting, used):
            reached.append(each)
            names = names | _mentions(each.tokens) | {each.owner}
        waiting = [each for each, taken in zip(waiting, used, strict=True) if not taken]


def _mentions(tokens: Sequence[Token]) -> set[str]:
    """The names that these tokens may refer to outside themselves. A member's comes after a dot."""
    names, local = set(), set()
    for index, token in enumerate(tokens):
        if token.kind != "word":
            continue
        before, after = text_at(tokens, index - 1), text_at(tokens, index + 1)
        if before in (".", "->"):
            names |= {f".{token.text}", token.text} if before == "->" else {f".{token.text}"}
        elif after in ("(", "::") or token.text not in local:
            follows_type = index > 0 and tokens[index - 1].kind == "word" and before not in _BEFORE_A_VALUE
            (local if follows_type and after in ("=", ",", ")", ";") else names).add(token.text)
    return names


def _host_overloads(declarations: list[Declaration]) -> set[int]:
    """Kernels and the like that share their name with a helper."""
    functions = [each for each in declarations if each.kind in ("function", "prototype")]
    helpers = {each.name for each in functions if not _words(each.head) & _HOST_TYPES}
    return {id(each) for each in functions if each.name in helpers and _words(each.head) & _HOST_TYPES}


def _is_field(each: Declaration) -> bool:
    return bool(each.owner) and each.kind == "variable"


def _is_table(each: Declaration) -> bool:
    """Device code can use a constant number as it is, but an array or an object has to be in the device's memory."""
    if each.kind != "variable" or each.owner or each.tokens[0].text == "template":
        return False
    return bool(_words(each.head) & {"const", "constexpr"}) and bool(_words(each.tokens) & {"{", "["})


def _words(tokens: Sequence[Token]) -> set[str]:
    return {token.text for token in tokens}
