"""Finds where a function names a declaration that clang rejected.

clang drops such a statement from its tree and reports nothing, since it has reported the declaration. So the
function's text is compared with its tree.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator

from opwright.compiler.frontend.syntax import RECORDS, Node, Position, Tree
from opwright.compiler.frontend.types import type_of

_SCOPES = (
    "NAMESPACE",
    "LINKAGE_SPEC",
    "UNEXPOSED_DECL",
    "CLASS_TEMPLATE",
    "CLASS_TEMPLATE_PARTIAL_SPECIALIZATION",
    *RECORDS,
)
_WORD = re.compile(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|(\w+|##)')
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|.)*)", re.MULTILINE)


def _words(text: str) -> list[str]:
    return list(filter(None, _WORD.findall(text)))


class Rejected:
    def __init__(self, tree: Tree, is_authors: Callable[[Position], bool]) -> None:
        self._is_authors = is_authors
        self._declarations = list(self._find(tree.root))
        self._macros: dict[str, set[str]] = collections.defaultdict(set)
        for text in tree.files.values() if self._declarations else ():
            for name, body in _MACRO.findall(text.decode(errors="replace")):
                self._macros[name].update(_words(body))

    def _find(self, scope: Node) -> Iterator[Node]:
        for node in scope.children:
            if not node.is_statement and not node.kind.endswith(("_REF", "_ATTR")) and self._is_authors(node.position):
                is_invalid = node.is_invalid or (
                    node.kind == "FUNCTION_TEMPLATE" and any(each.is_invalid for each in node.children)
                )
                yield from [node] if is_invalid else self._find(node) if node.kind in _SCOPES else ()

    def named_in(self, function: Node, text: str) -> Node | None:
        if not self._declarations:
            return None
        written = collections.Counter(_words(text))
        expanded, waiting = set[str](), list(written)
        while waiting:
            new = self._macros.get(waiting.pop(), set()) - expanded
            expanded |= new
            waiting += new
        for each in self._declarations:
            name = each.name.partition("<")[0]
            if each.kind == "CONSTRUCTOR" or not name.isidentifier():
                is_used = self._may_call(function, text, each)
            elif name in expanded or ("##" in expanded and _is_pasted(name, {*written, *expanded})):
                is_used = True
            else:  # another overload, or a variable, may have the name
                is_used = name in written and written[name] > sum(
                    node.name == name and node.kind != "CALL_EXPR" for node in function.descendants()
                )
            if is_used:
                return each
        return None

    def _may_call(self, function: Node, text: str, implicit: Node) -> bool:
        """Of an operator or a constructor, which is not called by its name."""
        types = [type_of(each).referent for each in implicit.children if each.kind == "PARM_DECL"]
        classes = {each.declaration for each in types if each.kind == "record"} | {implicit.parent}
        sign = implicit.name.removeprefix("operator").strip()
        if implicit.kind != "CONSTRUCTOR" and not sign[:1].isalpha() and sign[:1] not in text:
            return False
        used = (type_of(node).referent for node in function.descendants())
        return any(
            each.kind == "record" and classes & {each.declaration, each.declaration.pattern} - {None} for each in used
        )


def _is_pasted(name: str, words: set[str]) -> bool:
    return any(name[:i] in words for i in range(1, len(name))) and any(name[i:] in words for i in range(1, len(name)))
