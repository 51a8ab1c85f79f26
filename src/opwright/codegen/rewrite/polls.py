"""Lets Ctrl-C stop an elementwise body, in each loop that does not plainly count.

while (v != 1) ...   ->   switch (uint32_t turns = 0; 0) default: while (poll(turns), v != 1) ...
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from opwright.codegen.rewrite import syntax
from opwright.codegen.rewrite.syntax import Edit, Token, Tokens, at

_COUNTING = re.compile(
    r"\(\s*(?:(?:std::)?size_t|u?int\d*(?:_t)?|long|unsigned)\b[\w\s]*?\b(\w+)\s*=[^;]*;\s*\1\s*[<>][^;]*;"
    r"\s*(?:(?:\+\+|--)\s*\1|\1\s*(?:\+\+|--|[-+]=\s*[1-9]\d*))\s*\)"
)
_AFTER_PRAGMA = re.compile(r"(#\s*pragma\b.*|_Pragma\s*\(.*\))\s*\Z")  # it must stay directly before its loop


def polls(code: str, tokens: Tokens) -> Iterator[Edit]:
    opened: dict[int, list[Token]] = {}  # in each row, the `do`s that wait for their `while`
    for row, i in syntax.walk(tokens):
        keyword, head, waiting = row[i], at(row, i + 1), opened.setdefault(id(row), [])
        if keyword.text == "do":
            waiting.append(keyword)
        if keyword.text not in ("while", "for") or head.text != "(" or _COUNTING.match(code, head.start):
            continue
        ends_do = (
            keyword.text == "while" and waiting and at(row, i + 2).text == ";" and at(row, i - 1).text in (";", "{")
        )
        start, parts = waiting.pop().start if ends_do else keyword.start, syntax.split(head.inside, ";")
        if len(parts) != (3 if keyword.text == "for" else 1) or _AFTER_PRAGMA.search(code, max(0, start - 400), start):
            continue
        condition = parts[len(parts) // 2]
        if not any(each.text == "=" for each in condition):  # which may declare a variable
            position = next((each.end for each in head.inside if each.text == ";"), head.start + 1)
            yield Edit(start, start, f" switch (uint32_t ow_turns{start} = 0; 0) default: ")
            yield Edit(position, position, f"  ::ow::guards::poll(ow_turns{start}), {'' if condition else 'true'}")
