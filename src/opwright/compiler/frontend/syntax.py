"""The nodes of clang's syntax tree. This is the only module that calls libclang."""

from __future__ import annotations

import ast
import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clang import cindex  # type: ignore[import-untyped]

from opwright.errors import DeclarationError

# In the order of libclang's enumerations.
_BINARY = "? .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
_UNARY = "? x++ x-- ++ -- & * + - ~ ! __real __imag __extension__ co_await"
_EXPRESSIONS, _STATEMENTS = range(100, 200), range(200, 300)
FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR", "CONVERSION_FUNCTION")
RECORDS = ("STRUCT_DECL", "CLASS_DECL", "UNION_DECL")


class Source(NamedTuple):
    text: str
    file: str
    line: int  # where the text starts


class Position(NamedTuple):
    """For text that comes from a macro, where the macro is used. But `line` is that of a macro's argument itself."""

    file: str
    line: int
    offset: int  # in bytes


class Diagnostic(NamedTuple):
    message: str
    is_fatal: bool  # clang read no further
    positions: list[Position]  # of the error, and then of its notes
    notes: list[str]

    @property
    def previous(self) -> Position | None:
        """Of a redefinition, the first definition. clang leaves it out where that is the same text, read again."""
        notes = zip(self.positions[1:], self.notes, strict=True)
        repeated = self.positions[0] if any("included multiple times" in note for note in self.notes) else None
        return next((position for position, note in notes if note.startswith("previous ")), repeated)


@functools.cache
def library() -> Any:
    """libclang, with the functions that its Python package does not declare."""
    lib = cindex.conf.lib
    for name, argument, result in (
        ("getCursorBinaryOperatorKind", cindex.Cursor, ctypes.c_int),
        ("getCursorUnaryOperatorKind", cindex.Cursor, ctypes.c_int),
        ("Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor),
        ("Cursor_isAnonymousRecordDecl", cindex.Cursor, ctypes.c_uint),
        ("Cursor_hasVarDeclGlobalStorage", cindex.Cursor, ctypes.c_int),
        ("isInvalidDeclaration", cindex.Cursor, ctypes.c_uint),
        ("Cursor_Evaluate", cindex.Cursor, ctypes.c_void_p),
        ("EvalResult_getKind", ctypes.c_void_p, ctypes.c_int),
        ("EvalResult_getAsLongLong", ctypes.c_void_p, ctypes.c_longlong),
        ("EvalResult_getAsDouble", ctypes.c_void_p, ctypes.c_double),
        ("EvalResult_dispose", ctypes.c_void_p, None),
        ("toggleCrashRecovery", ctypes.c_uint, None),
    ):
        function = getattr(lib, f"clang_{name}")
        function.argtypes, function.restype = [argument], result
    for function in (lib.clang_getFileLocation, lib.clang_getExpansionLocation):
        function.argtypes = [cindex.SourceLocation, *[ctypes.c_void_p] * 4]
    return lib


@functools.cache
def _index() -> Any:
    index = cindex.Index.create()
    library().clang_toggleCrashRecovery(0)  # it would keep the process's signal handlers for itself
    return index


def _collect(child: Any, parent: Any, found: list[Any]) -> int:
    found.append(child)
    return 1  # go on to its sibling


_COLLECT = cindex.callbacks["cursor_visit"](_collect)  # the package makes one for each call, which is slow


class Tree:
    """One translation unit. `files` stand in for those on disk."""

    def __init__(self, main: str, files: Mapping[str, str], flags: Sequence[str]) -> None:
        self.files = {name: text.encode(errors="replace") for name, text in files.items()}
        try:
            self.unit = _index().parse(main, list(flags), list(self.files.items()))
        except cindex.TranslationUnitLoadError:
            raise DeclarationError(f"clang does not accept the flags {' '.join(flags)}.") from None
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._names: dict[int | None, str] = {None: ""}  # of the files, by their handles
        self.types: dict[int, Any] = {}  # for types.py
        self.errors = [
            Diagnostic(
                each.spelling,
                each.severity == each.Fatal,
                [self.position(part.location) for part in (each, *each.children)],
                [note.spelling for note in each.children],
            )
            for each in self.unit.diagnostics
            if each.severity >= each.Error
        ]

    @property
    def root(self) -> Node:
        return Node(self, self.unit.cursor)

    def node(self, cursor: Any) -> Node | None:
        """One object for each node, so that nodes can be keys."""
        if cursor is None or 70 <= cursor._kind_id < 100:  # the kinds for "no such node"
            return None
        kind, data = cursor._kind_id, cursor.data
        cursor._tu = self.unit
        is_declaration = library().clang_isDeclaration(cindex.CursorKind.from_id(kind)) if kind > 300 else kind < 40
        key = (kind, data[0]) if is_declaration else (kind, data[1]) if 100 <= kind < 300 else (kind, *data)
        return self._nodes.get(key) or self._nodes.setdefault(key, Node(self, cursor))

    def position(self, location: Any) -> Position:
        file, line, offset = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_uint()
        library().clang_getFileLocation(location, None, ctypes.byref(line), None, None)
        library().clang_getExpansionLocation(location, ctypes.byref(file), None, None, ctypes.byref(offset))
        if file.value not in self._names:
            self._names[file.value] = location.file.name
        return Position(self._names[file.value], line.value, offset.value)

    def definition_at(self, file: str, offset: int) -> Node | None:
        location = cindex.SourceLocation.from_offset(self.unit, self.unit.get_file(file), offset)
        return self.node(cindex.Cursor.from_location(self.unit, location))

    def line(self, position: Position) -> str:
        lines = self.contents(position.file).decode(errors="replace").split("\n")
        return lines[min(position.line, len(lines)) - 1].strip()

    def contents(self, file: str) -> bytes:
        if file not in self.files:
            with open(file, "rb") as opened:  # noqa: PTH123
                self.files[file] = opened.read()
        return self.files[file]


class Node:
    """A declaration, a statement or an expression. `kind` is libclang's name for it."""

    def __init__(self, tree: Tree, cursor: Any) -> None:
        self.tree, self.cursor = tree, cursor
        try:
            self.kind: str = cursor.kind.name
        except ValueError:  # newer than the Python package's list
            self.kind = "CONSTRUCT"
        self.is_expression = cursor._kind_id in _EXPRESSIONS
        self.is_statement = self.is_expression or cursor._kind_id in _STATEMENTS
        self.memo: dict[str, Any] = {}  # what other modules have worked out about the node

    def _nodes(self, cursors: Any) -> list[Node]:
        return [node for node in map(self.tree.node, cursors) if node]

    @functools.cached_property
    def name(self) -> str:
        return str(self.cursor.spelling)

    @functools.cached_property
    def children(self) -> list[Node]:
        found: list[Any] = []
        library().clang_visitChildren(self.cursor, _COLLECT, found)
        return self._nodes(found)

    @functools.cached_property
    def operands(self) -> list[Node]:
        """The children that are expressions."""
        return [child for child in self.children if child.is_expression]

    @functools.cached_property
    def arguments(self) -> list[Node]:
        """Of a call its arguments, and of a function its parameters."""
        return self._nodes(self.cursor.get_arguments())

    @functools.cached_property
    def referenced(self) -> Node | None:
        return self.tree.node(self.cursor.referenced)

    @functools.cached_property
    def definition(self) -> Node | None:
        return self.tree.node(self.cursor.get_definition())

    @functools.cached_property
    def parent(self) -> Node | None:
        """The class or namespace that a declaration belongs to."""
        return self.tree.node(self.cursor.semantic_parent)

    @functools.cached_property
    def pattern(self) -> Node | None:
        """The template of which this is an instance."""
        found = self.tree.node(library().clang_getSpecializedCursorTemplate(self.cursor))
        return found and (found.definition or found)

    @functools.cached_property
    def initialiser(self) -> Node | None:
        return self.tree.node(library().clang_Cursor_getVarDeclInitializer(self.cursor))

    @functools.cached_property
    def body(self) -> Node | None:
        return next((each for each in reversed(self.children) if each.kind in ("COMPOUND_STMT", "CXX_TRY_STMT")), None)

    @functools.cached_property
    def operator(self) -> str:
        if self.kind == "UNARY_OPERATOR":
            return _UNARY.split()[library().clang_getCursorUnaryOperatorKind(self.cursor)]  # type: ignore[no-any-return]
        return _BINARY.split()[library().clang_getCursorBinaryOperatorKind(self.cursor)]  # type: ignore[no-any-return]

    @functools.cached_property
    def number(self) -> int | float | None:
        """The value, if it is a constant expression. Integers come as 64 signed bits."""
        lib = library()
        if not (result := lib.clang_Cursor_Evaluate(self.cursor)):
            return None
        read = {1: lib.clang_EvalResult_getAsLongLong, 2: lib.clang_EvalResult_getAsDouble}
        number = read.get(lib.clang_EvalResult_getKind(result), lambda _: None)(result)
        lib.clang_EvalResult_dispose(result)
        return number  # type: ignore[no-any-return]

    @functools.cached_property
    def string(self) -> str:
        """The value of a string literal."""
        return str(ast.literal_eval("b" + self.name[self.name.index('"') :]).decode(errors="replace"))

    @functools.cached_property
    def annotations(self) -> set[str]:
        return {child.name for child in self.children if child.kind == "ANNOTATE_ATTR"}

    @functools.cached_property
    def position(self) -> Position:
        return self.tree.position(self.cursor.location)

    @functools.cached_property
    def extent(self) -> tuple[Position, Position]:
        extent = self.cursor.extent
        return self.tree.position(extent.start), self.tree.position(extent.end)

    @property
    def token(self) -> int:
        """Identifies the node's own token, even inside a macro."""
        return int(self.cursor.location.int_data)

    @property
    def text(self) -> str:
        return self.text_between(*self.extent)

    def text_between(self, start: Position, end: Position) -> str:
        is_written = start.file and start.file == end.file
        return self.tree.contents(start.file)[start.offset : end.offset].decode(errors="replace") if is_written else ""

    @functools.cached_property
    def is_static(self) -> bool:
        """Of a variable: whether it outlives its function. Of a method: whether it has no `this`."""
        if self.kind == "VAR_DECL":
            return bool(library().clang_Cursor_hasVarDeclGlobalStorage(self.cursor) == 1)
        return self.kind == "FUNCTION_DECL" or bool(self.cursor.is_static_method())

    @functools.cached_property
    def is_defaulted(self) -> bool:
        return bool(self.cursor.is_default_method())

    @property
    def is_invalid(self) -> bool:
        return bool(library().clang_isInvalidDeclaration(self.cursor))

    @property
    def is_anonymous(self) -> bool:
        """Whether it is a union or a struct whose members belong to the class around it."""
        return bool(library().clang_Cursor_isAnonymousRecordDecl(self.cursor))

    @functools.cached_property
    def qualified_name(self) -> str:
        outer = self.parent
        is_nested = outer and outer.kind in ("NAMESPACE", *RECORDS) and outer.name.isidentifier()
        return f"{outer.qualified_name}::{self.name}" if outer and is_nested else self.name

    def descendants(self) -> Iterator[Node]:
        """This node and all below it."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)

    def unwrapped(self) -> Node:
        """Without parentheses and implicit conversions."""
        node = self
        while node.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR") and len(node.operands) == 1:
            node = node.operands[0]
        return node
