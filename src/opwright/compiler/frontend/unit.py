"""Puts a body and its library's files together for clang, and says which of clang's errors concern the body."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NoReturn

from opwright.compiler.frontend import dialects, functions, invalid, linkage
from opwright.compiler.frontend.headers import FOLDER, INCLUDE, PROVIDED, SYSTEM, WITH_CUDA
from opwright.compiler.frontend.syntax import Diagnostic, Node, Position, Source, Tree
from opwright.errors import DeclarationError

_MAIN, _BODY = f"{FOLDER}/unit.cu", f"{FOLDER}/unit.body"  # neither is on disk
_FLAGS = (
    *("-x", "cuda", "--cuda-host-only", "-nocudainc", "-nocudalib", "--cuda-path=/nonexistent", "-nostdinc"),
    *("-std=c++17", "-w", "-Wno-c++11-narrowing", "-Wno-register", "-fno-spell-checking", "-fno-builtin"),
    *("-ferror-limit=0", "-ftemplate-depth=256", f"-I{FOLDER}"),
)
# Parsing all the stand-ins takes several times as long as parsing a body, so a body is first tried without them.
_NEEDS_LIBRARIES = re.compile(r"#\s*include\s*<|<<\s*<|\b(std|at|torch|cub)::|\.(size|data_ptr)\b")
_CUB = re.compile(r"\bcub::|using namespace cub\b")
_LOCAL_ERROR = re.compile(r"no member named|use of undeclared identifier|no matching|no viable|invalid operands")
_REMEDIES = {
    r"in (namespace )?'(at|torch)\b|'(const )?(at|torch)::Tensor'|ow::Tensor<.* (and|to) .*Tensor": (
        "ATen's own operators cannot be differentiated here. Call them from Python, or declare the function with "
        "lib.wrap"
    ),
    r"ow::Tensor<": "A tensor needs one index for each axis, as in x(i, j). A *group is one axis",
    r"invalid operands to binary expression \('(T|float|double)'": "For the remainder, write fmod(a, b)",
    r"with const-qualified type": "Copy it into a variable of your own",
    r"'__ow_body' should not return": "A body returns no value. Assign it, as in `out(i) = y;`",
    r"statement not in loop": "To end the item, write `return;`",
    r"'(Strided)?(In|Out)' in namespace 'ow'": "A tensor is no kernel's view. Make its type a template parameter",
    r"'atomic_add' in namespace 'ow'": "Write `out(j) += value;`",
    r"function definition is not allowed here": "Put functions in the library's `code`, or write a lambda",
    r"in namespace '(std|thrust|cub|cooperative_groups)'": "That part of the library is not supported in a loop body",
    r"(instantiation|nesting level) exceeded": "Replace the recursion by a loop, or name the parts with variables",
}


class NeedsProbe(Exception):
    """libclang hides some implicit calls. To see one, the unit is parsed again with a function that spells it out."""


class Unit:
    def __init__(
        self, body: Source, helpers: Sequence[Source], with_cuda: bool, head: str, probes: Sequence[str]
    ) -> None:
        """`head` opens the function that holds the body. Each of `probes` is a function's parameters and body.

        Of the helpers, a file is read where another text includes it.
        """
        self._sources, self.start, roots = {_BODY: body}, Position(_BODY, 1, 0), []
        for i, each in enumerate(helpers):
            is_file = any(f'#include "{each.file}"' in other.text for other in helpers)
            roots += [] if is_file else [f"{FOLDER}/unit.code{i}"]
            self._sources[each.file if is_file else roots[-1]] = each
        texts = {
            name: dialects.with_plain_launches(dialects.without_hints(each.text))
            for name, each in self._sources.items()
        }
        read = " ".join(text for name, text in texts.items() if with_cuda or not name.endswith((".cu", ".cuh")))
        self.has_cuda = "__global__" in read
        roots = ["ow_cub.h", *roots] if _CUB.search(read) else roots
        lines = [*map('#include "{}"'.format, roots), f'{head}\n#include "{_BODY}"\n}}}} }}']
        lines += [f"void __ow_probe{i}{each}" for i, each in enumerate(probes)]
        self._probes = list(probes)
        for has_libraries in (True,) if _NEEDS_LIBRARIES.search(read) or "ow::Integers" in head else (False, True):
            self._main = "\n".join((*_prelude(has_libraries, with_cuda, self.has_cuda), *lines, ""))
            self.tree = self._parse({**texts, _MAIN: self._main})
            if not self.tree.errors:
                break
        self._checked: set[Node] = set()
        self._deferred: dict[Node, Diagnostic] = {}

    def _parse(self, texts: dict[str, str]) -> Tree:
        names = {match[2] for text in texts.values() for match in INCLUDE.finditer(text)}
        texts |= {f"{FOLDER}/{name}": "" for name in names if PROVIDED.fullmatch(name)}
        flags = (*_FLAGS, *(f"-idirafter{folder}" for folder in SYSTEM))
        while True:
            self.tree = tree = Tree(_MAIN, texts, flags)
            fatal = next((each for each in tree.errors if each.is_fatal), None)
            if fatal and (missing := re.fullmatch(r"'(.*)' file not found", fatal.message)):
                is_foreign = fatal.positions[0].file.startswith(SYSTEM)
                if not (is_foreign or PROVIDED.fullmatch(missing[1])) or f"{FOLDER}/{missing[1]}" in texts:
                    self.refuse(fatal.positions[0], f"there is no header {missing[1]}. Add its folder to include_dirs")
                texts[f"{FOLDER}/{missing[1]}"] = ""
            elif fatal:
                self._report(fatal)
            elif not (self._mend_initialisers(texts) or linkage.separate(texts, tree.errors, _MAIN)):
                return tree

    def _mend_initialisers(self, texts: dict[str, str]) -> bool:
        """Returns whether it changed a text."""
        errors = (each for each in self.tree.errors if each.message == "variable-sized object may not be initialized")
        changed = False
        for file, _, offset in sorted({each.positions[0] for each in errors}, reverse=True):
            data = texts.get(file, "").encode()
            text, size = data.decode(), len(data[:offset].decode())
            if mended := dialects.without_initialiser(text, size):
                texts[file], changed = mended, True
        return changed

    def entry(self, names: Sequence[str]) -> Node:
        """The function that holds the body."""
        function = self.tree.definition_at(_MAIN, self._main.encode().index(b"__ow_body"))
        end = self._main.encode().index(f'{_BODY}"\n}}}}'.encode()) + len(_BODY.encode()) + 4
        for error in self.tree.errors:
            file, _, offset = error.positions[0]
            if file == _BODY or (file == _MAIN and offset <= end):
                error = self._cause(error)
                known = f"A body has {', '.join(names)}, and its own variables"
                self._report(error, known if "undeclared identifier" in error.message else "")
        if not function or function.extent[1][::2] != (_MAIN, end):
            self.refuse(self.start, "a brace closes the body too early. Remove it")
        self.check(function)
        return function

    def probe(self, text: str) -> Node | None:
        """The function with these parameters and this body, or None if it is not valid."""
        if text not in self._probes:
            raise NeedsProbe(text)
        start = self._main.encode().index(f"__ow_probe{self._probes.index(text)}".encode())
        function = self.tree.definition_at(_MAIN, start)
        return function if function and not self._errors_in(function) else None

    def check(self, declaration: Node) -> None:
        """Refuses a function or a variable if clang found an error in it, or in a type or a constant that it names."""
        if not self.tree.errors or declaration in self._checked:
            return
        self._checked.add(declaration)
        try:
            self._check(declaration)
        except DeclarationError:
            self._checked.remove(declaration)  # the unit is kept, and may be asked again
            raise

    def _check(self, declaration: Node) -> None:
        for error in self._errors_in(declaration):
            if arm := self._arm_around(error, declaration):
                self._deferred.setdefault(arm, error)
            else:
                self._report(self._cause(error))
        is_authors = self.is_authors(declaration.position) or declaration.name == "__ow_body"
        if is_authors and (rejected := self._rejected.named_in(declaration, self._text_of(declaration))):
            errors = self._errors_in(rejected) or [
                each for each in self.tree.errors if each.positions[0][:2] == rejected.position[:2]
            ]
            self._report((errors or self.tree.errors)[0])
        for node in declaration.descendants():
            used = node.referenced if node.kind in ("TYPE_REF", "DECL_REF_EXPR", "MEMBER_REF_EXPR") else None
            if used and used.kind == "ENUM_CONSTANT_DECL":  # its value follows from those before it
                used = used.parent
            if used and (used.kind.startswith(("TYPE", "VAR_", "FIELD", "ENUM")) or used.is_invalid):
                self.check(used)

    @functools.cached_property
    def _rejected(self) -> invalid.Rejected:
        return invalid.Rejected(self.tree, self.is_authors)

    def _text_of(self, declaration: Node) -> str:
        """Of one that a macro makes, the line on which the macro is used."""
        if declaration.name == "__ow_body":
            return self._sources[_BODY].text
        return declaration.text or self.tree.line(declaration.position)

    def _arm_around(self, error: Diagnostic, function: Node) -> Node | None:
        """The innermost block of an `if` that holds the error, if its kind leaves the code around the block intact."""
        (file, _, offset), found = error.positions[0], None
        for node in function.descendants() if _LOCAL_ERROR.match(error.message) else ():
            for arm in node.children[1:] if node.kind == "IF_STMT" and node.text.startswith("if") else ():
                start, end = arm.extent
                if arm.kind == "COMPOUND_STMT" and start.file == file and start.offset < offset < end.offset:
                    found = arm
        return found

    def enter(self, statement: Node) -> None:
        """An error in a branch counts only if the branch may be taken."""
        if statement in self._deferred:
            self._report(self._cause(self._deferred[statement]))

    def _errors_in(self, declaration: Node) -> list[Diagnostic]:
        start, end = declaration.extent
        found = []
        for error in self.tree.errors:
            positions = error.positions[:1]
            if error.message.startswith("'global' and '"):  # ow_core.h's pragma adds the other attribute
                continue
            if error.message.startswith("redefinition of") and error.previous:
                positions.append(error.previous)
            if any(each.file == start.file and start.offset <= each.offset <= end.offset for each in positions):
                found.append(error)
        return found

    def _cause(self, error: Diagnostic) -> Diagnostic:
        """A call may fail only because the declaration of what it calls did. That error is the one to show."""
        name = re.search(r"(?:identifier|call to|variable template|member named) '(\w+)'", error.message)
        for earlier in self.tree.errors[: self.tree.errors.index(error)] if name else ():
            file, line, _ = earlier.positions[0]
            if name and self.is_authors(earlier.positions[0]) and file != _BODY:
                lines = self.tree.contents(file).decode(errors="replace").split("\n")
                if re.search(rf"[\w>*&]\s+{name[1]}\s*\(", " ".join(lines[max(0, line - 3) : line + 1])):
                    return earlier
        return error

    def _report(self, error: Diagnostic, remedy: str = "") -> NoReturn:
        said = " ".join((error.message, *error.notes[:1]))
        remedy = remedy or next((text for pattern, text in _REMEDIES.items() if re.search(pattern, said)), "")
        position = next((each for each in error.positions if self.is_authors(each)), self.start)
        callers = [
            each for each, note in zip(error.positions[1:], error.notes, strict=True) if "requested here" in note
        ]
        chain = [f"used at {self.place(each)}" for each in callers if self.is_authors(each) and each != position]
        self.refuse(position, f"this is not valid C++ here: {error.message[:300]}{remedy and '. '}{remedy}", chain[:8])

    def is_authors(self, position: Position) -> bool:
        return position.file in self._sources or (position.file != "" and not position.file.startswith(str(FOLDER)))

    def place(self, position: Position) -> str:
        source = self._sources.get(position.file, Source("", position.file, 1))
        return f"{source.file}:{max(source.line, 1) + position.line - 1}"

    def refuse(self, position: Position, problem: str, chain: Sequence[str] = ()) -> NoReturn:
        line = self.tree.line(position)
        raise DeclarationError("\n  ".join((f"{self.place(position)}: {problem}.", f"  {line[:200]}", *chain)))


def _prelude(has_libraries: bool, with_cuda: bool, has_cuda: bool) -> list[str]:
    lines = [f"#define {WITH_CUDA}"] if with_cuda else []
    lines += ["#define __CUDACC__ 1", "#define __CUDA_ARCH__ 800"] if has_cuda else []
    lines += ['#include "ow_core.h"', functions.declarations(), '#include "ow_math.h"']
    return [*lines, *(['#include "ow_libraries.h"'] if has_libraries else []), '#include "ow_body.h"']


@functools.lru_cache(maxsize=4)
def parse(body: Source, helpers: tuple[Source, ...], with_cuda: bool, head: str, probes: tuple[str, ...]) -> Unit:
    """A body is read several times; see state.py."""
    return Unit(body, helpers, with_cuda, head, probes)
