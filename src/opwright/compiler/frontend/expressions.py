"""Reads expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opwright.compiler.frontend import calls, initialisation, intrinsics, operators, reals, variables
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.operators import Term
from opwright.compiler.frontend.syntax import FUNCTIONS, Node
from opwright.compiler.frontend.types import CppType, Field, type_of
from opwright.compiler.frontend.values import NULL, Operand, Place, Pointer, Refusal, Registers, Scalar, Single
from opwright.compiler.ir import FALSE, ONE, REAL, TRUE, Value, constant

_CASTS = ("CSTYLE", "CXX_FUNCTIONAL", "CXX_STATIC", "CXX_REINTERPRET", "CXX_CONST")
_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR", "SIZE_OF_PACK_EXPR")


def evaluate(context: Context, node: Node, is_discarded: bool) -> Operand:
    if node.kind == "CALL_EXPR":
        return calls.call(context, node, is_discarded)
    if is_discarded and node.kind in ("UNEXPOSED_EXPR", "PAREN_EXPR") and len(node.operands) == 1:
        return context.evaluate(node.operands[0], is_discarded)
    if node.kind == "UNARY_OPERATOR":
        return _unary(context, node, is_discarded)
    if node.kind not in _READERS:
        what = node.kind.lower().removeprefix("cxx_").removesuffix("_expr").replace("_", " ")
        raise Refusal(f"this {what} is not supported in a loop body")
    return _READERS[node.kind](context, node)


def _constant(context: Context, node: Node) -> Scalar:
    type = type_of(node)
    if node.number is None or type.number is None:
        raise Refusal(f"this {type.name} is not a constant of a supported type")
    value = constant(node.number, type.number)
    return Single(value) if type.number is REAL else value


def _size(context: Context, node: Node) -> Scalar:
    """sizeof, also of an array whose size is not a constant."""
    if node.number is not None or not node.operands or type_of(node.operands[0]).kind != "array":
        return _constant(context, node)
    array, size = context.place(node.operands[0]), ONE
    while array.type.kind == "array":
        size = context.emit("mul", size, initialisation.count_of(array))
        array = context.objects.element(array, constant(0))
    return context.emit("mul", size, constant(array.type.size))


def _name(context: Context, node: Node) -> Operand:
    declaration = node.referenced
    if declaration is None or declaration.kind in ("NON_TYPE_TEMPLATE_PARAMETER", "TEMPLATE_NON_TYPE_PARAMETER"):
        return context.evaluate(node.operands[-1])  # a template's argument
    if declaration.kind == "ENUM_CONSTANT_DECL":
        return _constant(context, node)
    if declaration.kind in FUNCTIONS:
        return Place(context.opaque(declaration, declaration.name), type_of(node))
    if not node.name and declaration.kind != "PARM_DECL" and node.operands:
        return context.evaluate(node.operands[-1])
    return variables.find(context, declaration, node)


def _member(context: Context, node: Node) -> Operand:
    declaration = node.referenced
    assert declaration
    if declaration.kind != "FIELD_DECL":
        return _name(context, node)
    if "field" not in node.memo:
        if declaration.cursor.is_bitfield():
            raise Refusal(f"the bit-field {declaration.name} is not supported. Use a whole integer")
        offset, owner = declaration.cursor.get_field_offsetof() // 8, declaration.parent
        while owner and owner.is_anonymous and owner.parent:
            offset += next(
                f.offset
                for f in type_of(owner.parent).fields
                if f.type.kind == "record" and f.type.declaration is owner
            )
            owner = owner.parent
        node.memo["field"] = Field(declaration, offset, type_of(declaration))
    return variables.member(context, calls.owner(context, node), node.memo["field"])


def _subscript(context: Context, node: Node) -> Place:
    base, index = node.operands if type_of(node.operands[0]).number is None else node.operands[::-1]
    decays = base.kind == "UNEXPOSED_EXPR" and type_of(base.operands[0]).kind == "array"
    array = context.evaluate(base.operands[0] if decays else base)
    if isinstance(array, Place) and array.type.kind == "array":
        return context.objects.element(array, context.integer(index))
    pointer = context.read(array)
    assert isinstance(pointer, Pointer)
    return Place(context.objects.advance(pointer, context.integer(index), type_of(node).size), type_of(node))


def _implicit(context: Context, node: Node) -> Operand:
    """A conversion, or something else that libclang has no kind for."""
    type = type_of(node)
    if not node.operands:
        if type.kind == "array":  # __func__
            return Place(context.opaque(context.frame.function.name, "a string"), type)
        if type.is_scalar:
            return _constant(context, node) if node.number and type.number else context.objects.zero(type)
        return _list(context, node)
    if type.number and type_of(node.operands[-1]).kind in ("void", "other") and node.number is not None:
        return _constant(context, node)
    if len(node.operands) > 1:
        if node.operands[0].kind == "STRING_LITERAL":
            return context.evaluate(node.operands[0])
        return _constant(context, node)
    child = node.operands[0]
    source = type_of(child)
    if (
        type.is_scalar
        and not type.is_const
        and child.unwrapped().kind == "CONDITIONAL_OPERATOR"
        and source.layout == type.layout
    ):
        inner = child
        while inner.kind == "PAREN_EXPR":
            inner = inner.operands[0]
        if inner.kind == "CONDITIONAL_OPERATOR":
            return _conditional(context, inner, is_read=True)
    operand = context.evaluate(child)
    if type.kind == "record" and source.kind == "array" and isinstance(operand, Place):  # a std::initializer_list
        made = context.temporary(node, type)
        context.objects.store(context.field(made, "data_"), operand.pointer)
        context.objects.store(context.field(made, "size_"), constant(source.count))
        return made
    # Reading an object drops its `const`, so where that is there, this only qualifies it.
    if isinstance(operand, Place) and (
        not type.is_scalar or ((type.is_const or type.is_volatile) and operand.type.layout == type.layout)
    ):
        return _as(operand, type)
    if type.kind == "void":
        return None
    if type.layout == ("int", 4, False) and source.layout == ("int", 8, False) and _is_index_arithmetic(context, child):
        return context.read(operand)
    return _converted(context, context.read(operand), source, type)


def _converted(context: Context, scalar: Scalar, source: CppType, to: CppType) -> Scalar:
    if source.kind == to.kind == "pointer":
        _check_bases(source.inner, to.inner)
    return context.convert(scalar, source, to)


def _as(place: Place, type: CppType) -> Place:
    _check_bases(place.type, type)
    return place if place.type.kind == type.kind == "array" else Place(place.pointer, type)


def _check_bases(source: CppType, to: CppType) -> None:
    if source.kind == to.kind == "record" and not source.is_class(to):
        for part in (*source.parts, *to.parts):
            if part.kind == "record" and (
                len(part.bases) > 1
                or any(m.kind == "CXX_METHOD" and m.cursor.is_virtual_method() for m in part.members)
            ):
                raise Refusal(f"{part.name} has virtual functions or several base classes, which is not supported")


def _is_index_arithmetic(context: Context, node: Node) -> bool:
    """Whether it would be arithmetic on `int`, which stays 64-bit, if the body's own indices and sizes were `int`."""
    if node.kind == "PAREN_EXPR" or (node.kind == "BINARY_OPERATOR" and node.operator in ("+", "-", "*")):
        return all(_is_index_arithmetic(context, each) for each in node.operands)
    inner = node.operands[0] if node.kind == "UNEXPOSED_EXPR" and node.operands else None
    if inner and type_of(inner).layout == ("int", 4, False):
        return abs(inner.number or 0) <= 2**16
    return bool(inner and inner.kind == "DECL_REF_EXPR" and inner.referenced and "size" in inner.referenced.annotations)


def _cast(context: Context, node: Node) -> Operand:
    type, child = type_of(node), node.operands[-1]
    if type.kind == "void":
        context.evaluate(child, is_discarded=True)
        return None
    if child.kind == "UNEXPOSED_EXPR" and len(child.operands) == 1 and type.is_scalar:
        inner = type_of(child.operands[0])
        child = child.operands[0] if inner.number and inner.layout != type.layout else child  # clang's own conversion
    operand = context.evaluate(child)
    if isinstance(operand, Place) and not (type.kind == "pointer" and operand.type.kind in ("array", "function")):
        return _as(operand, type)  # to a reference, or a class
    scalar = _converted(context, context.read(operand), type_of(child), type)
    return (
        reals.for_variable(context.builder, scalar, type)
        if type.is_floating and not isinstance(scalar, Pointer)
        else scalar
    )


def _list(context: Context, node: Node) -> Operand:
    type = type_of(node)
    if type.kind == "void":
        raise Refusal("a list in braces cannot stand here. Write its type before it")
    if (
        type.kind == "record"
        and len(node.operands) == 1
        and type_of(node.operands[0]).is_class(type)
        and initialisation.constructor_of(node.operands[0])
    ):
        return context.evaluate(node.operands[0])
    place = (
        context.objects.registers(context.state.key(node), "", type)
        if type.kind == "array" and len(type.leaves) <= 64
        else context.temporary(node, type)
    )
    initialisation.initialise(context, place, node)
    return context.read(place) if type.is_scalar else place


def _unary(context: Context, node: Node, is_discarded: bool) -> Operand:
    operator, child = node.operator, node.operands[0]
    if operator == "*":
        return Place(context.pointer(child), type_of(node))
    if operator == "&":
        return context.place(child).pointer
    if operator == "!":
        return context.emit("not", context.condition(child))
    if operator in ("+", "-", "~"):
        return operators.unary(context, operator, operators.term(context, child))
    if operator[-1] not in "+-":
        raise Refusal(f"the operator {operator} is not supported")
    place = context.place(child)
    before = context.read(place) if operator[0] == "x" and not is_discarded else None
    operators.update(context, place, operator[-1], Term(ONE, place.type))
    return place if before is None else before


def _binary(context: Context, node: Node) -> Operand:
    operator, (left, right) = node.operator, node.operands
    if operator == ",":
        context.evaluate(left, is_discarded=True)
        return context.evaluate(right)
    if operator == "&&":
        return context.state.branch(context.condition(left), lambda: context.condition(right), lambda: FALSE)
    if operator == "||":
        return context.state.branch(context.condition(left), lambda: TRUE, lambda: context.condition(right))
    if operator == "=":
        scalar, place = context.scalar(right), context.place(left)
        context.objects.store(place, scalar)
        return place
    if node.kind == "COMPOUND_ASSIGNMENT_OPERATOR":
        term, place = operators.term(context, right), context.place(left)
        operators.update(context, place, operator[:-1], term)
        return place
    return operators.binary(context, operator, operators.term(context, left), operators.term(context, right))


def _conditional(context: Context, node: Node, is_read: bool = False) -> Operand:
    """Only the chosen arm runs. Between two objects it gives an object, unless that is read at once."""
    test, *arms = node.operands
    type, condition, depth = type_of(node), context.condition(test), len(context.state.regions)
    if condition.number is not None and not type.is_floating:
        operand = context.evaluate(arms[not condition.number])
        return context.read(operand) if is_read else operand
    are_objects: list[bool] = []
    spare = context.temporary(node, type) if type.kind == "record" else None

    def run(arm: Node) -> Scalar | None:
        operand = context.evaluate(arm)
        if not isinstance(operand, Place) or is_read:
            return operand and context.read(operand)
        are_objects.append(True)
        storages = [each.storage for each in operand.pointer.targets]
        if spare and any(isinstance(each, Registers) and each.depth > depth for each in storages):
            context.objects.copy(spare, operand)
            return spare.pointer
        return operand.pointer

    def unify(own: Any, both: Sequence[Any]) -> Any:
        if not type.is_floating or own is None or are_objects:
            return own
        terms = [Term(each, type, operators.is_declared_double(node)) for each in both if each is not None]
        return reals.convert(context.builder, own, operators.precision(terms, type))

    result = context.state.branch(condition, lambda: run(arms[0]), lambda: run(arms[1]), unify)
    return Place(result, type) if are_objects and isinstance(result, Pointer) else result


def _new(context: Context, node: Node) -> Pointer:
    element, operands = type_of(node).inner, list(node.operands)
    if node.text.replace(" ", "").startswith("new("):
        raise Refusal("a placement `new` is not supported. Assign to the object")
    is_array = "[" in node.text.partition("(")[0].partition("{")[0] or bool(
        operands and type_of(operands[-1]).kind == "array"
    )
    if not node.text.startswith("new") and not is_array:  # in a macro
        is_array = bool(operands) and type_of(operands[-1]).layout == ("int", 8, True) != element.layout
    initialiser = operands.pop() if operands and (type_of(operands[-1]).kind == "array" or not is_array) else None
    count: Value = context.integer(operands[-1]) if is_array else ONE
    first = Place(intrinsics.new(context, node, element, count), element)

    def at(index: Value) -> Place:
        return Place(context.objects.advance(first.pointer, index, element.size), element)

    if initialiser and not is_array:
        initialisation.initialise(context, first, initialiser)
    elif initialiser and initialiser.kind == "INIT_LIST_EXPR" and initialiser.operands:
        if not element.is_scalar:
            raise Refusal("a list cannot start a new array of structs. Assign its elements")
        for i, item in enumerate(initialiser.operands):
            initialisation.initialise(context, at(constant(i)), item)
    elif initialisation.needs_default(element):
        initialisation.repeat(context, count, lambda index: initialisation.by_default(context, at(index)), first)
    return first.pointer


def _statements(context: Context, node: Node) -> Operand:
    """GNU's ({ ...; value; }), which macros use."""
    block = node.children[0]
    if any(each.kind in ("RETURN_STMT", "BREAK_STMT", "CONTINUE_STMT") for each in block.descendants()):
        raise Refusal("`return`, `break` and `continue` are not supported inside an expression. Write a function")
    has_value = type_of(node).kind != "void"
    for each in block.children[: -1 if has_value else None]:
        context.execute(each)
    return context.evaluate(block.children[-1]) if has_value else None


def _throw(context: Context, node: Node) -> None:
    texts = [each.string for each in node.descendants() if each.kind == "STRING_LITERAL"]
    intrinsics.fail(context, FALSE, "...".join(texts) or "the code threw an exception.")


_READERS: dict[str, Callable[[Context, Node], Operand]] = {
    **dict.fromkeys(_LITERALS, _constant),
    **{f"{name}_CAST_EXPR": _cast for name in _CASTS},
    "CXX_UNARY_EXPR": _size,
    "STRING_LITERAL": lambda context, node: Place(context.opaque(node.string, "a string"), type_of(node)),
    "CXX_NULL_PTR_LITERAL_EXPR": lambda context, node: NULL,
    "GNU_NULL_EXPR": lambda context, node: constant(0),
    "CXX_THIS_EXPR": lambda context, node: context.frame.this,
    "PAREN_EXPR": lambda context, node: context.evaluate(node.operands[0]),
    "DECL_REF_EXPR": _name,
    "MEMBER_REF_EXPR": _member,
    "ARRAY_SUBSCRIPT_EXPR": _subscript,
    "UNEXPOSED_EXPR": _implicit,
    "INIT_LIST_EXPR": _list,
    "COMPOUND_LITERAL_EXPR": lambda context, node: context.evaluate(node.operands[-1]),
    "BINARY_OPERATOR": _binary,
    "COMPOUND_ASSIGNMENT_OPERATOR": _binary,
    "CONDITIONAL_OPERATOR": _conditional,
    "StmtExpr": _statements,
    "LAMBDA_EXPR": variables.closure,
    "CXX_NEW_EXPR": _new,
    "CXX_DELETE_EXPR": lambda context, node: None,
    "CXX_THROW_EXPR": _throw,
}
