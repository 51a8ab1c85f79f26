"""Finds the bodies for which the CPU has a quicker loop. Whatever is not plainly safe keeps the general one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opwright.codegen.rewrite import syntax
from opwright.codegen.rewrite.declarations import statements, variables
from opwright.codegen.rewrite.syntax import Edit, Token, Tokens, at

# The functions of math/block.h, and those that math/scalar.h makes of them.
_ON_BLOCKS = frozenset(
    """T abs fabs copysign min max clamp fmin fmax fma detach exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos
    atan sqrt rsqrt cbrt sinh cosh tanh asinh acosh atanh sigmoid erf erfc floor ceil trunc round rint""".split()  # noqa: SIM905
)
_PLAIN_TYPE = re.compile(r"(un)?signed|short|long|int|bool|float|double|size_t|u?int\d+_t")
_LOOPS = {"for", "while", "do"}
_KEYWORDS = {*_LOOPS, "if", "else", "return", "break", "continue", "const", "constexpr", "auto", "true", "false"}
_LOGIC = {"<", "<=", ">", ">=", "==", "!=", "!", "&&", "||", "and", "or", "not"}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<="}
_SIGNS = {*_LOGIC, *_ASSIGNMENTS, *"+-*/%&|^~?:;,([{", "++", "--", "<<", "::"}
_NOT_SIMPLE = re.compile(r"switch|goto|try|throw|new|delete|static|using|typedef|struct|class|union|asm|\w+_cast")
_ANGLE = re.compile(r"(?<![\w.:>])(?:(?:std|ow)\s*::\s*)?((?:sin|cos)f?)\b(\s*\()?")


def short_angles(code: str, body: Token, own: set[str]) -> Iterator[Edit]:
    """Directs sin and cos to elementwise/angles.h, if computing the body from a wrong sine can do no harm."""
    calls = list(_ANGLE.finditer(code, body.start, body.end))
    if _LOOPS & syntax.words(body.inside) or "[" in code[body.start : body.end] or not all(call[2] for call in calls):
        return
    if _is_simple(body, own, {"pow", "tan", "atan2", "hypot"}):
        yield from (Edit(*call.span(), f"::ow::angles::{call[1]}(_ow_scalars, ") for call in calls)


def runs_on_blocks(parameters: Token, body: Token, own: set[str]) -> bool:
    """Whether the body has a loop, and takes the same path for every element. See math/block.h."""
    words = syntax.words(body.inside)
    if not _LOOPS & words or not _is_simple(body, own, set()):
        return False
    groups = [
        body,
        *(row[i] for row, i in syntax.walk(body.inside) if row[i].text == "{" or at(row, i - 1).text == "for"),
    ]
    clauses = [*syntax.split(parameters.inside, ","), *(each for group in groups for each in statements(group.inside))]
    declared = [(each, clause) for clause in clauses for each in variables(clause)]
    varying = {"T", *(each.name for each, _ in declared if not _is_plain(each.type))}
    known = {*varying, *(each.name for each, _ in declared), *_ON_BLOCKS, *_KEYWORDS, *_LOGIC, "std"}
    if not all(known & {word, _plain_name(word)} or word[:2] == "M_" or _PLAIN_TYPE.fullmatch(word) for word in words):
        return False
    scalars = [*_scalars([body]), *(clause for each, clause in declared if _is_plain(each.type))]
    return all(varying.isdisjoint(syntax.words(part)) for part in scalars)


def _is_plain(type: Tokens) -> bool:
    words = syntax.words(type) - {"const", "constexpr", "std", "maybe_unused"}
    return bool(words) and all(map(_PLAIN_TYPE.fullmatch, words)) and all(each.text != "(" for each in type)


def _is_type(group: Token) -> bool:
    return _is_plain(group.inside) or [each.text for each in group.inside] == ["T"]


def _is_simple(body: Token, own: set[str], more: set[str]) -> bool:
    """Whether it is made of arithmetic, plain statements and built-in functions alone."""
    for row, i in syntax.walk(body.inside):
        text, before = row[i].text, at(row, i - 1)
        if _NOT_SIMPLE.fullmatch(text) or not (text in _SIGNS or re.match(r"\.?\w", text)):
            return False
        follows_value = before.text in ("(", "[", "++", "--") or (
            re.match(r"\.?\w", before.text) and before.text not in syntax.LEADING
        )
        if text in ("*", "&", "[") and (not follows_value or before.text in ("T", "auto") or _is_plain([before])):
            return False  # a pointer, a reference or a lambda
        if text == "::" and before.text != "std":
            return False
        if text == "<" and (after := syntax.after_angles(row, i)) > i + 1 and at(row, after).text in ("(", "{"):
            return False  # it may be a template
        if (
            text == "("
            and before.text in ("(", "[")
            and not (_is_type(before) or at(row, i - 2).text in syntax.LEADING)
        ):
            return False
        is_call = text in ("(", "{") and before.is_name and not _is_plain([before])
        if is_call and (before.text in own or _plain_name(before.text) not in _ON_BLOCKS | more):
            return False
    return True


def _plain_name(name: str) -> str:
    return name if name in _ON_BLOCKS else name.removesuffix("f")


def _scalars(tokens: Tokens) -> Iterator[Tokens]:
    """The parts that must not depend on an element: conditions, comparisons, indices and conversions."""
    for row, i in syntax.walk(tokens):
        group, before = row[i], at(row, i - 1)
        if group.text == "[" or before.text in ("if", "while") or (group.inside and _is_plain([before])):
            yield group.inside
        elif before.text == "for":
            yield from syntax.split(group.inside, ";")[1:2]
        elif group.text == "(" and _is_plain(group.inside):
            yield row[i + 1 : syntax.after_operand(row, i + 1)]
        for clause in syntax.split(group.inside, {*_ASSIGNMENTS, *",;:"}):
            *conditions, last = syntax.split(clause, "?")
            yield from (*conditions, *([last] if any(each.text in _LOGIC for each in last) else []))
