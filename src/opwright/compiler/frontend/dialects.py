"""Rewrites what g++ and nvcc take and clang does not. Every line keeps its number."""

from __future__ import annotations

import re

_HINT = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(no)?unroll\b.*(?<!\\)$", re.MULTILINE)
_LAUNCH = re.compile(r"(?<!operator)(?<!operator )(<[ \t]*<[ \t]*<)([^;{}]*?)(>[ \t]*>[ \t]*>)(?=\s*\()")
_NAME = re.compile(r"\b\w+\s*(\[[^][]*\]\s*)*\[[^][]*\Z")
_ARRAY = re.compile(r"(\w+)\s*\[[^;{=]*\](\s*=?\s*)\{")


def without_hints(text: str) -> str:
    """`#pragma unroll` changes no result, and clang is strict about where it stands."""
    return _HINT.sub("", text)


def with_plain_launches(text: str) -> str:
    """Some editors write `kernel << <blocks, threads >> > (x)`."""
    return _LAUNCH.sub(lambda match: "<<<".ljust(len(match[1])) + match[2] + ">>>".ljust(len(match[3])), text)


def without_initialiser(text: str, position: int) -> str | None:
    """Of the array that has a size at this position which is no constant. Arrays start at zero anyway.

    a[n] = {1, 2}    becomes    a[n], *spare = (a[0] = (1), a[1] = (2), nullptr)
    """
    name = _NAME.search(text, max(0, position - 200), position)
    if not (array := name and _ARRAY.match(text, name.start())):
        return None
    index, assignments, depth, start = [0], "", 0, array.end()
    for sign in re.compile(r"[][(){},]").finditer(text, start):
        item = text[start : sign.start()].strip()
        if depth or sign[0] in "([" or (sign[0] == "{" and item):
            depth += 1 if sign[0] in "([{" else -1 if sign[0] in ")]}" else 0
            continue
        if item and not re.fullmatch(r"0\.?0*f?", item):
            assignments += f"{array[1]}{''.join(f'[{i}]' for i in index)} = ({' '.join(item.split())}), "
        index = [*index, 0] if sign[0] == "{" else index[:-1] if sign[0] == "}" else [*index[:-1], index[-1] + 1]
        start = sign.end()
        if not index:
            breaks = "\n" * text.count("\n", array.start(2), start)
            added = f", *__ow_{position} = ({assignments}nullptr)" if assignments else ""
            return text[: array.start(2)] + added + breaks + text[start:]
    return None
