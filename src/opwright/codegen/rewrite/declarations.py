"""Finds the functions, classes, variables and macros that a file declares, and the names that each uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opwright.codegen.rewrite import syntax
from opwright.codegen.rewrite.syntax import DIRECTIVE, Token, Tokens, after_angles, at

_CLASSES = ("struct", "class", "union")
_ATTRIBUTES = ("__attribute__", "__declspec", "__launch_bounds__", "__align__", "alignas", "decltype", "noexcept")
_BEFORE_TYPES = (
    *_CLASSES,
    "enum",
    "const",
    "constexpr",
    "volatile",
    "static",
    "inline",
    "typename",
    "mutable",
    "friend",
)
_BEFORE_USES = (*_BEFORE_TYPES, "template", "sizeof", "operator", "using", "namespace", "typedef", "public", "private")


@dataclass(eq=False)
class Declaration:
    kind: str  # "function", "prototype", "field", "table" (a constant array or object) or "other"
    name: str  # "operator" for every operator; the class's name for a constructor or destructor
    owner: str  # the class that it is declared in, if any
    head: set[str]  # the words before its body or initialiser
    uses: set[str]  # the names that it refers to; ".name" for a member
    start: int  # where a specifier can go
    end: int
    tokens: Tokens
    namespaces: tuple[str, ...] = ()  # around it, outermost first. An inline one does not count
    parameters: Token | None = None
    body: Token | None = None
    is_qualified: bool = False  # as in `void Point::move()`


class Variable(NamedTuple):
    name: str
    type: Tokens
    is_pointer: bool
    is_array: bool


def declarations(code: str) -> Iterator[Declaration]:
    """Of masked text."""
    for match in DIRECTIVE.finditer(code):
        if macro := re.compile(r"\s*#\s*define\s+(\w+)(\([^)]*\))?(.*)", re.DOTALL).match(code, *match.span()):
            uses = set(re.findall(r"(?<![\w.])(?<!std::)(?<!ow::)\w+|\.\w+", macro[3]))
            yield Declaration("other", macro[1], "", set(), uses, *match.span(), syntax.tokens(code, *macro.span(3)))
    yield from _members(syntax.tokens(syntax.without_directives(code)), "", ())


def statements(row: Tokens) -> list[Tokens]:
    """A block's tokens, cut at each semicolon and after each inner block. The last may be unfinished."""
    found: list[list[Token]] = [[]]
    for i, token in enumerate(row):
        found[-1] += [] if token.text == ";" else [token]
        if token.text == ";" or (
            token.text == "{" and at(row, i + 1).text not in (";", ",", "(", ".") and at(row, i - 1).text != "="
        ):
            found.append([])
    return list(found)


def variables(statement: Tokens) -> list[Variable]:
    """Those that a statement or a parameter declares: it starts with a type, and then a name."""
    i, has_type = 0, False
    while True:
        token = at(statement, i)
        if token.text == "::" or token.text in _BEFORE_TYPES or (token.text == "[" and not has_type):
            has_type, i = has_type and token.text != "::", i + 1
        elif token.text == "<" and has_type and after_angles(statement, i) > i + 1:
            i = after_angles(statement, i)
        elif (
            token.is_name
            and token.text not in _BEFORE_USES
            and (not has_type or at(statement, i + 1).is_name or at(statement, i + 1).text in ("*", "&", "::", "<"))
        ):
            has_type, i = True, i + 1
        else:
            break
    found = []
    for part in syntax.split(statement[i:], ",", skips_angles=True) if has_type else ():
        at_name = next(
            (k for k, each in enumerate(part) if each.text not in ("*", "&", "&&", "const", "__restrict__")), 0
        )
        following = at(part, at_name + 1).text
        if not at(part, at_name).is_name or following not in ("", "=", "(", "{", "[", ":"):
            break
        found.append(Variable(part[at_name].text, statement[:i], at_name > 0, following == "["))
    return found


def _members(row: Tokens, owner: str, namespaces: tuple[str, ...]) -> Iterator[Declaration]:
    first = 0
    while first < len(row):
        token, following, after = row[first], at(row, first + 1), at(row, first + 2)
        is_macro = token.is_name and following.text == "(" and token.text not in (*_ATTRIBUTES, owner, "operator")
        if (token.is_name and following.text == ":") or (is_macro and after.is_word):  # `public:`, or MACRO(...)
            first += 2
            continue
        found = _Reader(row, first, owner, namespaces)
        yield from found.read()
        first = max(found.last, first) + 1


class _Reader:
    """Reads one declaration, from `first` up to `last`."""

    def __init__(self, row: Tokens, first: int, owner: str, namespaces: tuple[str, ...]) -> None:
        self.row, self.first, self.owner, self.namespaces = row, first, owner, namespaces
        self.start = first  # after `template <...>` and [[attributes]]
        while at(row, self.start).text in ("template", "["):
            is_header = row[self.start].text == "template" and at(row, self.start + 1).text == "<"
            self.start = after_angles(row, self.start + 1) if is_header else self.start + 1
        self.start += 2 if at(row, self.start).text == "extern" and at(row, self.start + 1).text[:1] == '"' else 0
        self.last = self._find(self.start, ";")

    def _find(self, first: int, *texts: str) -> int:
        return next((i for i in range(first, len(self.row)) if self.row[i].text in texts), len(self.row) - 1)

    def read(self) -> Iterator[Declaration]:
        row, i, name = self.row, self.start, -1
        while i < self.last or (i == self.last and row[i].text != ";"):
            text = row[i].text
            if text == "{" and (
                i == self.start or {"namespace", *_CLASSES} & {each.text for each in row[self.start : i]}
            ):
                return self._scope(i)
            if text in ("=", "{") or (text == "[" and name >= 0):
                break
            if text == "operator":
                return self._function(i, self._find(i + 2, "("))
            is_call = text == "(" and name >= 0 and row[name].text not in _ATTRIBUTES
            if is_call and row[self.start].text not in ("typedef", "using", "static_assert"):
                if re.match(r'[-\d."*&]', at(row[i].inside, 0).text.replace("...", "")):  # k(2), or (*pointer)
                    break
                return self._function(name, i)
            name = i if row[i].is_word else name if text == "<" else -1
            i = after_angles(row, i) if text == "<" else i + 1
        return self._objects(self.start, _uses(row[self.first : self.last + 1]))

    def _made(self, kind: str, name: str, head_end: int, uses: set[str]) -> Declaration:
        head, row = self.row[self.start : head_end], self.row
        words = syntax.words(head) | {each[i].text for each, i in syntax.walk(head) if each[i].text == "::"}
        span = row[self.start].start, row[self.last].end
        return Declaration(kind, name, self.owner, words, uses, *span, row[self.first : self.last + 1], self.namespaces)

    def _scope(self, body: int) -> Iterator[Declaration]:
        row, head = self.row, self.row[self.start : body]
        if not any(each.text in _CLASSES for each in head):
            self.last, words = body, [each.text for each in head if each.is_word]
            names = () if "inline" in words or not words else words[words.index("namespace") + 1 :]
            yield from _members(row[body].inside, "", (*self.namespaces, *names))
            return
        own = syntax.split(head, (":", "<"))[0]
        named = [each.text for each in own if each.is_word and each.text not in (*_BEFORE_USES, *_ATTRIBUTES, "final")]
        name = named[-1] if named else at(row, body + 1).text
        yield Declaration("other", name, self.owner, set(), _uses(head), head[0].start, row[body].start, head)
        yield from (
            () if any(each.text == "enum" for each in head) else _members(row[body].inside, name, self.namespaces)
        )
        yield from self._objects(body + 1, {name})

    def _function(self, name: int, parameters: int) -> Iterator[Declaration]:
        row, body = self.row, self._find(parameters, "{", ";")
        has_initialisers = any(each.text == ":" for each in row[parameters:body])
        while (
            has_initialisers
            and row[body].text == "{"
            and (row[body - 1].is_word or row[body - 1].text == ">")
            and body + 1 < len(row)
        ):
            body = self._find(body + 1, "{", ";")
        self.last, is_defined = body, row[body].text == "{"
        if row[body - 1].text not in ("default", "delete"):
            named = {
                part[-1].text
                for each in syntax.split(row[parameters].inside, ",", True)
                if len(part := syntax.split(each, "=")[0]) > 1 and part[-2].text not in ("::", *_BEFORE_TYPES)
            }
            uses = _uses(row[self.first : body + 1]) - named
            made = self._made("function" if is_defined else "prototype", row[name].text, body, uses)
            made.parameters, made.body = row[parameters], row[body] if is_defined else None
            made.is_qualified = at(row, name - 1).text == "::"
            yield made

    def _objects(self, first: int, uses: set[str]) -> Iterator[Declaration]:
        """Variables, fields and aliases."""
        whole, position = self.row[self.start : self.last], first
        for part in syntax.split(self.row[first : self.last], ",", skips_angles=True):
            value = next((k for k, each in enumerate(part) if each.text in ("=", "{")), len(part))
            is_pointer = [each for each in part[:value] if each.text == "(" and at(each.inside, 0).text == "*"]
            declarator = is_pointer[0].inside if is_pointer else part[:value]
            if names := [each.text for each in declarator if each.is_word and each.text not in _ATTRIBUTES]:
                made = self._made("field" if self.owner else "other", names[-1], position + value, uses)
                # Device code can use a constant number as it is, but an array or an object must be in device memory.
                is_table = made.head & {"const", "constexpr"} and any(
                    each[k].text in "{[" for each, k in syntax.walk(whole)
                )
                if whole[0].text in ("using", "typedef"):
                    made.kind = "other"
                elif is_table and not self.owner and self.row[self.first].text != "template":
                    made.kind = "table"
                yield from () if whole[0].text == "using" and value == len(part) else [made]
            position += len(part) + 1


def _uses(tokens: Tokens) -> set[str]:
    """The names that refer to something outside these tokens, other than in std or ow."""
    names, local = set(), set()
    for row, i in syntax.walk(tokens):
        name, before = row[i].text, at(row, i - 1)
        if not row[i].is_word:
            continue
        if before.text in (".", "->"):
            names |= {f".{name}", name} if before.text == "->" else {f".{name}"}
        elif before.text == "::":
            names |= set() if at(row, i - 2).text in ("std", "ow", "abi") else {name}
        elif at(row, i + 1).text in ("::", "<") or at(row, i + 1).is_word:
            names |= set() if name in local and at(row, i + 1).text != "::" else {name}
        elif (before.is_name and before.text not in _BEFORE_USES and at(row, i + 1).text not in ("*", "&")) or (
            before.text in ("*", "&", ">") and at(row, i + 1).text == "=" and at(row, i - 2).is_name
        ):
            local.add(name)  # as in `float x` and `float* p = `
        elif name not in local:
            names.add(name)
    return names
