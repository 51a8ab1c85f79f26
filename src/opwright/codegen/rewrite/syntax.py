"""C++ as tokens nested by their brackets, and edits of it that move no line.

These rewrites see every branch of an #if and the bodies of macros, so they cannot ask a compiler what the text means.
They rely only on what the tokens show for certain, and leave the rest to the types.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
# The keywords that an expression or a statement follows.
LEADING = frozenset("return else do case goto throw new delete and or not if while for switch".split())  # noqa: SIM905

_NUMBER = r"\.?\d(?:[eEpP][-+]|'\w|[\w.])*"
_HIDDEN = re.compile(
    rf"""(?P<kept>^[ \t]*\#[ \t]*include[ \t]*(?:"[^"\n]*"|<[^>\n]*>))
    | (?P<comment>//(?:\\\n|.)*|/\*(?s:.*?)\*/)
    | (?P<literal>(?:u8|[uUL])?(?:R"(?P<tag>[^\s()\\]*)\((?s:.*?)\)(?P=tag)"
        | "(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'))
    | \#\# | {_NUMBER} | \w+""",
    re.MULTILINE | re.VERBOSE,
)
_TOKEN = re.compile(rf'{_NUMBER}|\w+|" *"|::|->|\.\.\.|<<=?|\+\+|--|&&|\|\||[-+*/%&|^<>=!]=|[^\s\\]')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_PREFIXES = ("&", "*", "+", "-", "!", "~", "++", "--", "::")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(eq=False)
class Token:
    """An opening bracket stands for all up to its closing one."""

    text: str
    start: int
    end: int
    inside: list[Token] = field(default_factory=list)

    @property
    def is_word(self) -> bool:
        return self.text.isidentifier()

    @property
    def is_name(self) -> bool:
        return self.is_word and self.text not in LEADING


Tokens = Sequence[Token]
_NONE = Token("", 0, 0)


def mask(text: str) -> str:
    """The text with blanks for comments and for the contents of literals, in macros too. Offsets are unchanged."""

    def hide(match: re.Match[str]) -> str:
        size = len(match[0])
        if match[0] == "##":  # a pasted name reads as one word
            return "__"
        return " " * size if match["comment"] else f'"{" " * (size - 2)}"' if match["literal"] else match[0]

    return _HIDDEN.sub(hide, text)


def without_directives(code: str) -> str:
    return DIRECTIVE.sub(lambda line: " " * len(line[0]), code)


def tokens(code: str, start: int = 0, end: int | None = None) -> list[Token]:
    """Of masked text. A bracket that is never closed runs to the end."""
    end = len(code) if end is None else end
    opened = [Token("", start, end)]
    for match in _TOKEN.finditer(code, start, end):
        if match[0] == _CLOSERS.get(opened[-1].text):
            opened.pop().end = match.end()
        elif match[0] in _CLOSERS:
            opened[-1].inside.append(group := Token(match[0], match.start(), end))
            opened.append(group)
        else:
            opened[-1].inside.append(Token(match[0], *match.span()))
    return opened[0].inside


def at(row: Tokens, position: int) -> Token:
    """An empty token beyond either end."""
    return row[position] if 0 <= position < len(row) else _NONE


def walk(row: Tokens) -> Iterator[tuple[Tokens, int]]:
    """Every token at any depth, in order, as its row and its position in that."""
    pending = [(row, 0)]
    while pending:
        row, position = pending.pop()
        if position < len(row):
            yield row, position
            pending += [(row, position + 1), (row[position].inside, 0)]


def words(row: Tokens) -> set[str]:
    return {each[i].text for each, i in walk(row) if each[i].is_word}


def split(row: Tokens, separators: Container[str], skips_angles: bool = False) -> list[Tokens]:
    parts, first, position = [], 0, 0
    while position < len(row):
        if row[position].text in separators:
            parts.append(row[first:position])
            first = position + 1
        position = after_angles(row, position) if skips_angles and row[position].text == "<" else position + 1
    return [*parts, row[first:]]


def after_angles(row: Tokens, position: int) -> int:
    """The position after the > that closes the < here, or the next position if none does."""
    depth = 0
    for i in range(position, len(row)):
        depth += {"<": 1, ">": -1}.get(row[i].text, 0)
        if depth == 0 or row[i].text == ";":
            return position + 1 if depth else i + 1
    return position + 1


def is_pointer_type(group: Token) -> bool:
    """Whether these parentheses hold a pointer's or a reference's type. No expression ends in * or &."""
    texts = [each.text for each in group.inside if each.text not in ("const", "volatile", "__restrict__", "__restrict")]
    is_nested = any([part.text for part in each.inside] in (["*"], ["&"]) for each in group.inside if each.text == "(")
    return group.text == "(" and len(texts) > 1 and (texts[-1] in ("*", "&", "&&") or is_nested)


def after_operand(row: Tokens, position: int) -> int:
    """The position after the operand of a cast that starts here, or this position if none does."""
    i = position
    while (
        at(row, i).text in _PREFIXES
        or is_pointer_type(at(row, i))
        or (at(row, i).text == "(" and at(row, i + 1).is_name)
    ):
        i += 1
    if not re.match(r'[\w("]', at(row, i).text) or row[i].text in ("const", "noexcept", "override", "mutable"):
        return position
    i += 1
    while True:
        text = at(row, i).text
        if (
            text == "<"
            and row[i - 1].is_word
            and at(row, after := after_angles(row, i)).text in ("(", "::")
            and after > i + 1
        ):
            i = after
        elif text in ("(", "[", "{", "++", "--", ".", "->", "::"):
            i = min(len(row), i + (2 if text in (".", "->", "::") else 1))
        else:
            return i


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Each edit keeps the line breaks of the text that it replaces. An edit inside another is dropped."""
    pieces, position = [], 0
    for edit in sorted(edits):
        if edit.start >= position:
            breaks = "".join(re.findall(r"\\?\n", text[edit.start : edit.end]))
            pieces += [text[position : edit.start], edit.text, breaks]
            position = edit.end
    return "".join([*pieces, text[position:]])
