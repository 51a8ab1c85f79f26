"""C++ types, and where the numbers and pointers of an object lie in it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from opwright.compiler.frontend.syntax import Node, Tree
from opwright.compiler.ir import BOOL, DOUBLE, INT, REAL, Type

# By libclang's numbers. The half types are 31, 32 and 39.
_KINDS = {
    2: "void",
    3: "bool",
    **dict.fromkeys((*range(4, 12), *range(13, 20), 106), "int"),
    **dict.fromkeys((21, 31, 32, 39), "float"),
    22: "double",
    **dict.fromkeys((24, 101), "pointer"),
    **dict.fromkeys((103, 104), "reference"),
    105: "record",
    111: "function",
    **dict.fromkeys((112, 114, 115), "array"),
}
_FLOAT, _NULLPTR, _POINTER, _ENUM, _TYPEDEF, _FIXED_ARRAY, _AUTO, _ELABORATED = 21, 24, 101, 106, 107, 112, 118, 119
_UNEXPOSED = 1
_NUMBERS = {"bool": BOOL, "int": INT, "float": REAL, "double": DOUBLE}


class Field(NamedTuple):
    node: Node
    offset: int  # in bytes
    type: CppType


class CppType:
    """`kind` is one of those above, or "other". An enumeration is an "int"."""

    def __init__(self, tree: Tree, written: Any) -> None:
        self._tree, self._written, self._canonical = tree, written, written.get_canonical()
        self._id = self._canonical._kind_id
        is_bfloat16 = self._id == _UNEXPOSED and self._canonical.spelling.endswith("__bf16")  # libclang has no kind
        self.kind = "float" if is_bfloat16 else _KINDS.get(self._id, "other")
        self.number: Type | None = _NUMBERS.get(self.kind)
        self.is_floating = self.kind in ("float", "double")
        self.is_scalar = self.kind in (*_NUMBERS, "pointer")
        self.is_const = bool(self._canonical.is_const_qualified())

    def _type(self, type: Any) -> CppType:
        return _interned(self._tree, type)

    @functools.cached_property
    def name(self) -> str:
        return str(self._canonical.spelling)

    @functools.cached_property
    def size(self) -> int:
        """In bytes. Negative for an array whose size is not a constant."""
        return 8 if self.kind == "reference" else 1 if self.kind == "void" else int(self._canonical.get_size())

    @functools.cached_property
    def is_unsigned(self) -> bool:
        if self._id == _ENUM:
            return self._type(self.declaration.cursor.enum_type).is_unsigned
        return bool(4 <= self._id < 12)

    @functools.cached_property
    def is_volatile(self) -> bool:
        return bool(self._canonical.is_volatile_qualified())

    @functools.cached_property
    def _sugarless(self) -> Any:
        """The type behind its aliases, but not behind `T`, `auto` or a template's parameter."""
        type = self._written
        while type._kind_id in (_ELABORATED, _TYPEDEF):
            if type._kind_id == _ELABORATED:
                type = type.get_named_type()
            elif (alias := type.get_declaration()).spelling in ("T", "__ow_real"):
                break
            else:
                type = alias.underlying_typedef_type
        return type

    @functools.cached_property
    def is_single(self) -> bool:
        """Whether the author wrote `float`. Then it has 32 bits, until it holds a value of the compute type."""
        return bool(self._sugarless._kind_id == _FLOAT)

    @functools.cached_property
    def is_deduced(self) -> bool:
        return bool(self._sugarless._kind_id == _AUTO)

    @functools.cached_property
    def inner(self) -> CppType:
        """What a pointer or a reference refers to, or an array's element."""
        type = self._sugarless if self._sugarless._kind_id == self._id else self._canonical
        if self._id == _NULLPTR:
            return self
        return self._type(type.get_array_element_type() if self.kind == "array" else type.get_pointee())

    @functools.cached_property
    def decayed(self) -> CppType:
        """The pointer that an array or a function becomes."""
        pointer = CppType(self._tree, self._written)
        pointer.kind, pointer._id, pointer.is_scalar, pointer.is_const = "pointer", _POINTER, True, False
        pointer.size, pointer.inner = 8, self.inner if self.kind == "array" else self
        return pointer

    @property
    def referent(self) -> CppType:
        return self.inner if self.kind == "reference" else self

    @functools.cached_property
    def count(self) -> int | None:
        """Of an array, if it is a constant."""
        return int(self._canonical.get_array_size()) if self._id == _FIXED_ARRAY else None

    @functools.cached_property
    def counts(self) -> tuple[int | None, ...]:
        return (self.count, *self.inner.counts) if self.kind == "array" else ()

    @property
    def element(self) -> CppType:
        """Behind all the axes of an array."""
        return self.inner.element if self.kind == "array" else self

    @functools.cached_property
    def declaration(self) -> Node:
        node = self._tree.node(self._canonical.get_declaration())
        assert node
        return node

    @functools.cached_property
    def members(self) -> list[Node]:
        """Of a class. libclang does not show those of a template's instance, so these are then the template's."""
        node = self.declaration
        is_explicit = any(
            not each.kind.endswith(("_REF", "_ATTR")) and not each.is_expression for each in node.children
        )
        return node.pattern.children if node.pattern and not is_explicit else node.children

    @functools.cached_property
    def fields(self) -> list[Field]:
        nodes = [node for node in map(self._tree.node, self._canonical.get_fields()) if node]
        return [Field(node, node.cursor.get_field_offsetof() // 8, type_of(node)) for node in nodes]

    def field(self, name: str) -> Field:
        return next(each for each in (*self.fields, *self.inherited) if each.node.name == name)

    @functools.cached_property
    def bases(self) -> list[CppType]:
        """Those that hold data. One that depends on a template's parameter has the kind "other"."""
        found = [type_of(each) for each in self.members if each.kind == "CXX_BASE_SPECIFIER"]
        is_room = self.fields[0].offset > 0 if self.fields else self.size > 1
        return [each for each in found if (not each.is_empty if each.kind == "record" else is_room)]

    @property
    def inherited(self) -> list[Field]:
        return [each for base in self.bases if base.kind == "record" for each in (*base.inherited, *base.fields)]

    @property
    def is_empty(self) -> bool:
        return self.kind == "record" and not self.fields and not self.bases

    @functools.cached_property
    def leaves(self) -> list[tuple[int, CppType]]:
        """Each number, pointer and reference in the object, with its offset. Of a union, those of its first member."""
        if self.kind == "array":
            starts = range(0, self.size, max(self.inner.size, 1))
            return [(start + offset, leaf) for start in starts for offset, leaf in self.inner.leaves]
        if self.kind != "record":
            return [(0, self)]
        fields = self.fields[:1] if self.declaration.kind == "UNION_DECL" else (*self.inherited, *self.fields)
        return [(each.offset + offset, leaf) for each in fields for offset, leaf in each.type.leaves]

    @functools.cached_property
    def parts(self) -> list[CppType]:
        """This type, and those of all the objects inside it."""
        inner = [self.inner] if self.kind == "array" else []
        inner += [*self.bases, *(each.type for each in self.fields)] if self.kind == "record" else []
        return list(dict.fromkeys((self, *(part for each in inner for part in each.parts))))

    @functools.cached_property
    def layout(self) -> tuple[str, int, bool]:
        """Two scalars may be read as each other only if they agree in this."""
        return "pointer" if self.kind == "reference" else self.kind, self.size, self.is_unsigned

    def is_class(self, other: CppType) -> bool:
        return self.kind == other.kind == "record" and self.declaration is other.declaration


def _interned(tree: Tree, type: Any) -> CppType:
    key = type.data[0]
    if key not in tree.types:
        tree.types[key] = CppType(tree, type)
    return tree.types[key]  # type: ignore[no-any-return]


def type_of(node: Node) -> CppType:
    if "type" not in node.memo:
        type = _interned(node.tree, node.cursor.type)
        node.memo["type"] = type.decayed if type.kind in ("array", "function") and _is_pointer(node) else type
    return node.memo["type"]  # type: ignore[no-any-return]


def _is_pointer(node: Node) -> bool:
    """To a parameter `float a[3]`, and to expressions of its type, libclang gives the type as it is written."""
    if node.kind == "DECL_REF_EXPR":
        return bool(node.referenced and type_of(node.referenced).kind == "pointer")
    if node.kind == "UNARY_OPERATOR":
        return node.operator != "*"
    if node.kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", "CONDITIONAL_OPERATOR") and node.operands:
        return type_of(node.operands[-1]).kind == "pointer"
    return node.kind in ("PARM_DECL", "BINARY_OPERATOR", "COMPOUND_ASSIGNMENT_OPERATOR")


def result_of(function: Node) -> CppType:
    if "result" not in function.memo:
        function.memo["result"] = _interned(function.tree, function.cursor.result_type)
    return function.memo["result"]  # type: ignore[no-any-return]
