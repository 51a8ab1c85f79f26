"""C++'s operators and math functions, on operands that have been evaluated."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from opwright.compiler.frontend import functions, reals
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.integers import OPERATORS
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, type_of
from opwright.compiler.frontend.values import Memory, Number, Place, Pointer, Refusal, Scalar, plain
from opwright.compiler.ir import BOOL, DOUBLE, INT, REAL, ZERO, Role, Value, constant


class Term(NamedTuple):
    """An operand."""

    scalar: Scalar
    type: CppType
    is_declared_double: bool = False


def term(context: Context, node: Node) -> Term:
    return Term(context.scalar(node), type_of(node), is_declared_double(node))


def is_declared_double(node: Node) -> bool:
    """Whether an expression is a double for another reason than a literal in it."""
    if "double" not in node.memo:
        is_math = node.kind == "CALL_EXPR" and node.referenced and node.referenced.qualified_name.startswith("ow::math")
        is_arithmetic = node.kind.endswith("_OPERATOR") and (
            node.kind == "CONDITIONAL_OPERATOR"
            or node.operator in "+-/"
            or (node.operator == "*" and len(node.operands) == 2)
        )
        if type_of(node).kind != "double" or node.kind == "FLOATING_LITERAL":
            node.memo["double"] = False
        elif is_math:  # ow_math.h wraps some arguments in a struct
            inner = (each.unwrapped() for each in node.operands)
            given = [part for each in inner for part in (each.operands if type_of(each).kind == "record" else [each])]
            node.memo["double"] = any(map(is_declared_double, given))
        elif is_arithmetic or node.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR"):
            node.memo["double"] = any(map(is_declared_double, node.operands))
        else:
            node.memo["double"] = True
    return bool(node.memo["double"])


def precision(terms: Sequence[Term], type: CppType) -> reals.Precision:
    return reals.precision(_numbers(terms), type, [each.is_declared_double for each in terms])


def _numbers(terms: Sequence[Term]) -> list[Number]:
    return [each.scalar for each in terms if not isinstance(each.scalar, Pointer)]


def binary(context: Context, operator: str, a: Term, b: Term) -> Scalar:
    """clang has converted both to one type, unless one is a pointer or this is a shift."""
    if operator in (">", ">="):
        operator, a, b = operator.replace(">", "<"), b, a
    if isinstance(a.scalar, Pointer) or isinstance(b.scalar, Pointer):
        return _on_pointers(context, operator, *((a, b) if isinstance(a.scalar, Pointer) else (b, a)))
    if operator not in OPERATORS:
        raise Refusal(f"the operator {operator} is not supported")
    if a.type.is_floating:
        return reals.operate(context.builder, OPERATORS[operator], [a.scalar, b.scalar], precision([a, b], a.type))
    x, y = plain(a.scalar), plain(b.scalar)
    flags = [each.args[0] for each in (x, y) if each.op == "convert" and each.args[0].type is BOOL]
    if len(flags) == 2 and operator in "&|":
        return context.builder.convert(context.emit(OPERATORS[operator], *flags), INT)
    return context.integers.binary(operator, context.builder.convert(x, INT), context.builder.convert(y, INT), a.type)


def _on_pointers(context: Context, operator: str, a: Term, b: Term) -> Scalar:
    assert isinstance(a.scalar, Pointer)
    if not isinstance(b.scalar, Pointer):
        count = context.builder.convert(plain(b.scalar), INT)
        return context.objects.advance(
            a.scalar, count if operator == "+" else context.emit("neg", count), a.type.inner.size
        )
    if operator == "-":
        return context.objects.distance(a.scalar, b.scalar, a.type.inner.size)
    holds = context.objects.compare("eq" if operator == "!=" else OPERATORS[operator], a.scalar, b.scalar)
    return context.emit("not", holds) if operator == "!=" else holds


def unary(context: Context, operator: str, a: Term) -> Scalar:
    if operator == "+":
        return a.scalar
    assert not isinstance(a.scalar, Pointer)
    if a.type.is_floating:
        return reals.operate(context.builder, "neg", [a.scalar], precision([a], a.type))
    value = context.builder.convert(plain(a.scalar), INT)
    result = context.emit("neg", value) if operator == "-" else context.emit("xor", value, constant(-1))
    return context.integers.wrap(result, a.type) if a.type.is_unsigned else result


def update(context: Context, place: Place, operator: str, b: Term) -> None:
    """`place += b` and its kin. An addition to a tensor does not read it, so any number of items may make one."""
    type = place.type
    is_exact = type.is_floating or (
        type.kind == b.type.kind == "int"
        and type.size >= 4
        and type.size >= b.type.size
        and not (type.is_unsigned and type.size == 4)
    )
    if operator in "+-" and is_exact and all(_is_tensor(each.storage) for each in place.pointer.targets):
        context.objects.store(place, b.scalar if operator == "+" else unary(context, "-", b._replace(type=type)), "add")
        return
    old = context.objects.load(place)
    within = b.type if b.type.is_floating and not type.is_floating else type
    if type.kind in ("int", "bool") and b.type.kind == "int" and operator not in ("<<", ">>"):
        within = b.type
    within = b.type if b.type.kind == "double" else within
    a = Term(context.convert(old, type, within), within, type.kind == "double")
    new = context.convert(binary(context, operator, a, b), within, type)
    if type.kind == "int" and type.size < 4 and isinstance(new, Value):  # C++ computes in `int`, and converts back
        new = context.integers.wrap(new, type)
    context.objects.store(place, new)


def _is_tensor(storage: object) -> bool:
    if not isinstance(storage, Memory) or storage.element is not None:
        return False
    return all(each.type is not BOOL and each.role is not Role.INPUT for each in storage.buffers.values())


def function(context: Context, name: str, terms: Sequence[Term], type: CppType) -> Number:
    """A math function, whose result has `type` in C++."""
    builder, emit = context.builder, context.emit
    if type.kind in ("int", "bool") and name in functions.ON_INTEGERS:
        first, *rest = (builder.convert(plain(context.convert(t.scalar, t.type, type)), INT) for t in terms)  # type: ignore[arg-type]
        extreme = functools.partial(context.integers.extreme, type=type)
        if name == "abs":
            return first if type.is_unsigned else emit("max", first, emit("sub", ZERO, first))
        result = extreme("min", extreme("max", first, rest[0]), rest[1]) if name == "clamp" else first
        return builder.convert(extreme(name, first, rest[0]) if name in ("min", "max") else result, type.number or INT)
    terms = [
        each._replace(scalar=context.convert(each.scalar, each.type, type)) if type.is_floating else each
        for each in terms
    ]
    numbers = _numbers(terms)
    if not type.is_floating:  # a test, or a rounding to an integer
        within = REAL if plain(numbers[0]).type is REAL else DOUBLE
        result = emit(functions.TO_INTEGER.get(name, name), builder.convert(plain(numbers[0]), within))
        return builder.convert(result, type.number or INT)
    if type.kind == "float":  # as expf(double) does
        numbers = [
            reals.convert(builder, n, reals.SINGLE) if t.type.kind == "double" else n
            for n, t in zip(numbers, terms, strict=True)
        ]
    chosen = reals.precision(numbers, type, [each.is_declared_double for each in terms])
    if name != "ldexp":
        return reals.operate(builder, name, numbers, chosen)
    scaled = plain(reals.convert(builder, numbers[0], chosen))
    result = emit(name, scaled, builder.convert(plain(numbers[1]), INT), type=scaled.type)
    return reals.rounded(builder, result) if chosen == reals.SINGLE else result
