"""Puts the checks of elementwise/guards.h into a body, and into the helpers that it calls.

The text says only where a check may be needed. The types decide whether it is, so it costs nothing where it is not.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from opwright.codegen.rewrite import own_functions, shortcuts, syntax
from opwright.codegen.rewrite.declarations import Declaration, declarations, variables
from opwright.codegen.rewrite.device import reachable
from opwright.codegen.rewrite.polls import polls
from opwright.codegen.rewrite.syntax import DIRECTIVE, Edit, Tokens, apply, at, mask

_CHECKED = " ::ow::guards::Checked()"
_CHECKED_CALL = " ::ow::guards::dividing([&](auto&& ow_a, auto&& ow_b) { return "
# A literal other than an integer zero needs no check, and neither does a fold expression.
_DIVISION = re.compile(r"operator\s*[/%]|(?P<sign>[/%](?:=|(?!\s*(?:[1-9.),]|0\.))))")
_DIVIDING = ("div", "ldiv", "lldiv", "imaxdiv")
# Each with the number of its leading arguments that are addresses.
_BYTE_FUNCTIONS = {"memcpy": 2, "memmove": 2, "memcmp": 2, "memset": 1}


def guarded(texts: Sequence[str]) -> list[str]:
    """The files of an elementwise operator's unit. The first must be where it begins. Every line keeps its number."""
    codes = [mask(text) for text in texts]
    files = [list(declarations(code)) for code in codes]
    every = [each for file in files for each in file]
    reached, own = reachable(every), own_functions.own_names(every, codes)
    results, switches = [], []
    for text, code, file in zip(texts, codes, files, strict=True):
        edits = set(_unions(syntax.tokens(syntax.without_directives(code)))) if "union" in code else set()
        for each in reached.intersection(file):
            source = _source(code, each)
            found = [*_divisions(source), *own_functions.standard_calls(source, own)]
            edits.update(Edit(each.start + start, each.start + end, new) for start, end, new in found)
            edits.update(_expressions(code, each.tokens), polls(code, each.tokens))
            if each.name.startswith("body_of_") and each.body and each.parameters:
                edits.update(angles := list(shortcuts.short_angles(code, each.body, own)))
                switches += ["OW_SHORT_ANGLES"] if angles else []
                switches += ["OW_BLOCKS"] if shortcuts.runs_on_blocks(each.parameters, each.body, own) else []
        results.append(apply(text, edits))
    if definitions := own_functions.definitions(own) + "".join(f"#define {switch}\n" for switch in switches):
        results[0] = f"{definitions}#line 1\n{results[0]}"
    return results


def _source(code: str, each: Declaration) -> str:
    """Its text, with blanks for directives such as #if, which the compiler proper never sees."""
    source = code[each.start : each.end]
    return DIRECTIVE.sub(lambda line: line[0] if "define" in line[0] else " " * len(line[0]), source)


def _insert(position: int, text: str) -> Edit:
    return Edit(position, position, text)


def _divisions(source: str) -> Iterator[Edit]:
    for match in _DIVISION.finditer(source):
        if match["sign"]:
            yield _insert(match.end(), f"{_CHECKED} = " if "=" in match["sign"] else f"{_CHECKED}->* ")


def _expressions(code: str, tokens: Tokens) -> Iterator[Edit]:
    """The checks of calls to std::div and its kin, and of operands that are taken as bytes."""
    for row, i in syntax.walk(tokens):
        if row[i].text in _DIVIDING and len(_arguments(row, i)) == 2:
            first = i - 2 if (at(row, i - 2).text, at(row, i - 1).text) == ("std", "::") else i
            first -= at(row, first - 1).text == "::"
            if not at(row, first - 1).is_name and at(row, first - 1).text not in (".", "->"):
                yield _insert(row[first].start, _CHECKED_CALL)
                yield _insert(row[i + 1].start, "(ow_a, ow_b); })")
        for operand, target in _taken_as_bytes(row, i):
            if operand:
                type = code[target[0].start : target[-1].end] if target else "void"
                yield _insert(operand[0].start, f" ::ow::guards::bytes<{' '.join(type.split())}>(")
                # The comment keeps the brackets of nested operands that end together from counting as one edit.
                yield _insert(operand[-1].end, f")/*{operand[0].start}*/")


def _arguments(row: Tokens, name: int) -> list[Tokens]:
    return syntax.split(row[name + 1].inside, ",", skips_angles=True) if at(row, name + 1).text == "(" else []


def _taken_as_bytes(row: Tokens, i: int) -> list[tuple[Tokens, Tokens]]:
    """The operands whose memory the expression that starts here reads as another type, each with that type."""
    before = at(row, i - 1)
    if syntax.is_pointer_type(row[i]) and not before.is_name and before.text not in ("[", ">"):
        return [(row[i + 1 : syntax.after_operand(row, i + 1)], row[i].inside)]
    if row[i].text in ("reinterpret_cast", "static_cast"):
        end = syntax.after_angles(row, i + 1)
        is_bytes = row[i].text == "reinterpret_cast" or at(row, end - 2).text == "*"
        return [(at(row, end).inside, row[i + 2 : end - 1])] if is_bytes else []
    count = (
        0
        if before.is_name or before.text in (".", "->")
        else _BYTE_FUNCTIONS.get(row[i].text.removeprefix("__builtin_"), 0)
    )
    return [(operand, ()) for operand in _arguments(row, i)[:count]] if count else []


def _unions(tokens: Tokens) -> Iterator[Edit]:
    for row, i in syntax.walk(tokens):
        body = at(row, i + 1 + at(row, i + 1).is_name)
        if row[i].text == "union" and body.text == "{":
            members = (each for member in syntax.split(body.inside, ";") for each in variables(member))
            names = [each.name for each in members if not each.is_pointer]
            checks = (f"static_assert(::ow::guards::NoValue<decltype({name})>::checked); " for name in names)
            yield _insert(body.end - 1, "".join(checks))
