"""Lets g++ vectorise an `omp simd` loop that reads views which a lambda has captured by reference.

g++ hoists no load through a pointer out of such a loop, and then finds its addresses too irregular. So the captured
variables are read once just ahead of the loop. That changes no result, and makes the loads inside redundant.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from opwright.codegen.rewrite import syntax
from opwright.codegen.rewrite.declarations import declarations, statements, variables
from opwright.codegen.rewrite.syntax import DIRECTIVE, Edit, Token, Tokens, apply, at, mask


def preloaded(text: str) -> str:
    """Every line keeps its number."""
    code, edits = mask(text), list[Edit]()
    pragmas = [line for line in DIRECTIVE.finditer(code) if re.match(r"\s*#\s*pragma\b.*omp\s+simd", line[0])]
    for each in declarations(code) if pragmas else ():
        for pragma in pragmas:
            if each.body and each.parameters and each.body.start < pragma.start() < each.body.end:
                edits += _preload(code, each.parameters, each.body, pragma.start())
    return apply(text, edits)


def _preload(code: str, parameters: Token, block: Token, pragma: int) -> Iterator[Edit]:
    """Goes inwards from a function's body. Each `[&]` lambda on the way captures the variables declared so far."""
    captured, local = set[str](), _names(syntax.split(parameters.inside, ",", skips_angles=True))
    while True:
        row = block.inside
        i = next((i for i, each in enumerate(row) if each.end > pragma), len(row))
        local |= _names(statements(row[:i])[:-1]) if block.text == "{" else set()
        if i == len(row) or row[i].start > pragma:
            break
        block, head = row[i], statements(row[:i])[-1]
        captures = max(
            (k for k, each in enumerate(head) if each.text == "[" and not at(head, k - 1).is_name), default=-1
        )
        if block.text == "{" and captures >= 0:
            captured = captured | local if [each.text for each in head[captures].inside] == ["&"] else set()
            local = _names(syntax.split(at(head, captures + 1).inside, ",", skips_angles=True))
        elif at(row, i - 2).text == "for":
            local |= _names(syntax.split(row[i - 1].inside, ";")[:1])
    end = row[i - 1].end if i else block.start + 1
    if at(row, i).text == "for" and code[end - 1] in "{};" and not code[end:pragma].strip():
        last = next((k for k in range(i, len(row)) if row[k].text in "{;"), len(row))
        if names := sorted(syntax.words(row[i : last + 1]) & (captured - local)):
            yield Edit(end, end, f" ::ow::detail::preload_all({', '.join(names)});")


def _names(clauses: list[Tokens]) -> set[str]:
    return {each.name for clause in clauses for each in variables(clause) if not each.is_array}
