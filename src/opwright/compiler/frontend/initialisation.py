"""Gives objects their first values: from expressions, lists in braces, default constructors and copies.

libclang shows an initialiser as it is written, so this follows C++'s rules for what is left implicit. Where that would
mean choosing a constructor, clang is asked with a probe.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence

from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, Field, type_of
from opwright.compiler.frontend.values import Memory, Place, Pointer, Refusal, Registers, plain
from opwright.compiler.ir import Value, constant

_RELEASES = ("free", "cudaFree")


def constructor_of(node: Node) -> Node | None:
    """If the expression is a call of one."""
    called = node.referenced if node.kind == "CALL_EXPR" else None
    is_own = called and called.kind == "CONSTRUCTOR" and called.parent is type_of(node).element.declaration
    return called if is_own else None


def _made_in_place(node: Node) -> Node:
    """Without the casts around a constructor's call or a list, as in `Point{1, 2}`."""
    inner = node
    while inner.kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", "CXX_FUNCTIONAL_CAST_EXPR", "COMPOUND_LITERAL_EXPR"):
        if not inner.operands or type_of(inner.operands[-1]).kind != type_of(node).kind:
            break
        inner = inner.operands[-1]
    is_same = type_of(node).kind == "array" or type_of(inner).is_class(type_of(node))
    return inner if is_same and (inner.kind == "INIT_LIST_EXPR" or constructor_of(inner)) else node


def initialise(context: Context, place: Place, node: Node) -> None:
    """The object is all zeros before."""
    type, node = place.type, _made_in_place(node)
    if type.kind == "reference":
        context.objects.store(place, bind(context, node, type).pointer)
    elif node.kind == "INIT_LIST_EXPR":
        _from_list(context, place, node)
    elif constructor := constructor_of(node):
        for_each(context, place, lambda element: context.construct(element, constructor, node.arguments))
    elif type.is_scalar:
        scalar = context.convert(context.scalar(node), type_of(node), type)
        if not (_is_memory(place) and _is_zero(scalar)):
            context.objects.store(place, scalar)
    elif node.kind == "UNEXPOSED_EXPR" and not node.operands:  # as in `new Point[n]()`
        by_default(context, place)
    elif node.kind == "STRING_LITERAL":
        raise Refusal("an array of characters is not supported. Write `const char*`")
    else:
        context.objects.copy(place, context.place(node))


def bind(context: Context, node: Node, reference: CppType) -> Place:
    """What a reference stands for."""
    if not reference.inner.is_const:  # then the expression is an object, whatever clang has wrapped around it
        while node.kind == "UNEXPOSED_EXPR" and node.operands and type_of(node.operands[0]) is type_of(node):
            if (inner := node.operands[0]).kind == "DECL_REF_EXPR":
                break
            node = inner
    place = context.place(node)
    if reference.inner.is_scalar and place.type.layout != reference.inner.layout:  # in a list, which lacks conversions
        scalar = context.convert(context.read(place), place.type, reference.inner)
        return context.temporary(node, reference.inner, scalar)
    return place


def _is_memory(place: Place) -> bool:
    return all(isinstance(each.storage, Memory) for each in place.pointer.targets)


def _is_zero(scalar: object) -> bool:
    return not isinstance(scalar, Pointer) and repr(plain(scalar).number) in ("0", "0.0", "False")  # type: ignore[arg-type]


def count_of(place: Place) -> Value:
    """The size of an array's first axis."""
    if place.type.count is not None:
        return constant(place.type.count)
    target = place.pointer.targets[0]
    if len(place.pointer.targets) > 1 or not isinstance(target.storage, Memory):
        raise Refusal("the size of this array is not known")
    return target.storage.shape[len(target.index)]


def for_each(context: Context, place: Place, action: Callable[[Place], None]) -> None:
    """On the object, or on each element of an array."""
    if place.type.kind != "array":
        return action(place)
    return repeat(
        context, count_of(place), lambda i: for_each(context, context.objects.element(place, i), action), place
    )


def repeat(context: Context, count: Value, action: Callable[[Value], None], place: Place) -> None:
    if count.number is not None and isinstance(place.pointer.targets[0].storage, Registers):
        for i in range(count.number):
            action(constant(i))
    else:
        with context.state.loop(context.state.key("elements"), count) as loop:
            action(loop.index)


def _own_constructors(type: CppType) -> list[Node]:
    """Those that the author wrote out, with templates."""
    found = [each for each in type.members if each.kind == "CONSTRUCTOR" or each.kind == "FUNCTION_TEMPLATE"]
    return [each for each in found if each.name.partition("<")[0] == type.declaration.name and not each.is_defaulted]


def _is_aggregate(type: CppType) -> bool:
    return type.kind == "array" or (type.kind == "record" and not _own_constructors(type))


def _default_constructor(type: CppType) -> Node | None:
    """One that the author wrote, and that does something."""
    for each in _own_constructors(type):
        parameters = [child for child in each.children if child.kind == "PARM_DECL"]
        if each.kind == "CONSTRUCTOR" and all(parameter.initialiser for parameter in parameters):
            definition = each.definition
            is_empty = definition and definition.body and not definition.body.children and not definition.operands
            return None if is_empty else each
    return None


def member_initialiser(field: Field) -> Node | None:
    """The value in its class, as in `float x = 1;`."""
    last = field.node.operands[-1] if field.node.operands else None
    if last is None or last.extent[0].offset < field.node.position.offset:
        return None
    return last if (type_of(last).kind == "array") == (field.type.kind == "array") else None


def needs_default(type: CppType) -> bool:
    """Whether its default is more than zeros."""
    return any(
        _default_constructor(part)
        or any(map(member_initialiser, part.fields))
        or any(b.kind != "record" for b in part.bases)
        for part in type.parts
        if part.kind == "record"
    )


def by_default(context: Context, place: Place) -> None:
    type = place.type
    if not needs_default(type):
        return
    if type.kind == "array":
        for_each(context, place, lambda element: by_default(context, element))
    elif (constructor := _default_constructor(type)) and not type.declaration.pattern:
        context.construct(place, constructor, [])
    elif constructor:
        _by_probe(context, place, [])
    else:
        members(context, place, {})


def members(context: Context, place: Place, written: dict[Node, Node]) -> None:
    """Initialises bases and members in their order. `written` has the initialisers of a constructor, by declaration."""
    type = place.type
    if len(type.bases) > 1:
        raise Refusal(f"{type.name} has several base classes with members, which is not supported")
    bases = [each for declaration, each in written.items() if declaration.kind != "FIELD_DECL"]
    for each in bases:
        initialise(context, Place(place.pointer, type_of(each)), each)
    if type.bases and all(type_of(each).is_empty for each in bases):
        if type.bases[0].kind != "record":
            raise Refusal(f"the base class of {type.name} depends on a template. Name it in the constructor's list")
        by_default(context, Place(place.pointer, type.bases[0]))
    for field in type.fields:
        member = context.objects.member(place, field.offset, field.type)
        if field.node.cursor.is_bitfield():
            raise Refusal(f"the bit-field {field.node.name} is not supported. Use a whole integer")
        if field.type.kind == "record" and field.type.declaration.is_anonymous:
            members(context, member, {key: each for key, each in written.items() if key.kind == "FIELD_DECL"})
        elif field.node in written:
            initialise(context, member, written[field.node])
        else:
            _omitted(context, place, field)


def _omitted(context: Context, owner: Place, field: Field) -> None:
    member = context.objects.member(owner, field.offset, field.type)
    if initialiser := member_initialiser(field):
        with context.call(field.node, owner.pointer):
            initialise(context, member, initialiser)
    else:
        by_default(context, member)


def _copy_constructor(type: CppType) -> Node | None:
    found = (
        each for each in _own_constructors(type) if each.kind == "CONSTRUCTOR" and each.cursor.is_copy_constructor()
    )
    return next(found, None)


def copy(context: Context, place: Place, source: Place, is_forced: bool = False) -> None:
    """As the copy constructor does, or with `is_forced` as the implicit one would."""
    type = place.type
    if not any(_copy_constructor(part) for part in type.parts if part.kind == "record"):
        context.objects.copy(place, source)
    elif type.kind == "array":
        element = context.objects.element
        repeat(context, count_of(place), lambda i: copy(context, element(place, i), element(source, i)), place)
    elif not is_forced and (constructor := _copy_constructor(type)):
        _by_probe(context, place, [source], "(", ")") if type.declaration.pattern else context.construct(
            place, constructor, [source]
        )
    else:
        for field in (*type.inherited, *type.fields):
            to, original = (context.objects.member(each, field.offset, field.type) for each in (place, source))
            copy(context, to, original)


def check_destructor(context: Context, type: CppType) -> None:
    """Destructors are not run, which is right for those that only release memory."""
    for each in (member for member in type.members if member.kind == "DESTRUCTOR"):
        for node in each.definition.body.descendants() if each.definition and each.definition.body else ():
            changes = node.kind == "COMPOUND_ASSIGNMENT_OPERATOR" or (
                node.kind.endswith("OPERATOR") and node.operator in ("=", "++", "--", "x++", "x--")
            )
            if changes or (node.kind == "CALL_EXPR" and node.name not in _RELEASES):
                raise Refusal(f"the destructor of {type.name} does more than release memory, which is not supported")


def spelled(type: CppType) -> str:
    return type.name.replace("(anonymous namespace)::", "")


def _by_probe(
    context: Context, place: Place, arguments: Sequence[Place], opening: str = "{", closing: str = "}"
) -> None:
    parameters = ", ".join(f"ow::Same<{spelled(each.type)}>& a{i}" for i, each in enumerate(arguments))
    names = ", ".join(f"a{i}" for i in range(len(arguments)))
    probe = context.unit.probe(f"({parameters}) {{ {spelled(place.type)} made{opening}{names}{closing}; }}")
    made = probe and probe.body and probe.body.children[0].children[0].initialiser
    if not probe or not made:
        raise Refusal(f"{place.type.name} is made implicitly here. Write its constructor out, as in Type(a, b)")
    with context.call(probe) as frame:
        frame.variables.update(zip(probe.arguments, arguments, strict=True))
        initialise(context, place, made)


def _from_list(context: Context, place: Place, braces: Node) -> None:
    items, type = collections.deque(braces.operands), place.type
    if type.is_scalar:
        if items:
            _item(context, place, items)
    elif len(items) == 1 and type_of(items[0]).is_class(type):
        copy(context, place, context.place(items[0]))
    elif not _is_aggregate(type):
        _by_probe(context, place, [context.place(each) for each in items])
    else:
        _aggregate(context, place, items)


def _aggregate(context: Context, place: Place, items: collections.deque[Node]) -> None:
    """Takes as many items as the object has members."""
    type = place.type
    if type.kind == "array":
        count, done = count_of(place).number, 0
        while items and done != count:
            _item(context, context.objects.element(place, constant(done)), items)
            done += 1
        for i in range(done, count or 0) if needs_default(type.inner) else ():
            by_default(context, context.objects.element(place, constant(i)))
        return
    check_destructor(context, type)
    for base in (type_of(each) for each in type.members if each.kind == "CXX_BASE_SPECIFIER"):
        if base.kind != "record" or len(type.bases) > 1:
            raise Refusal(f"a list cannot initialise the base classes of {type.name}. Give it a constructor")
        _item(context, Place(place.pointer, base), items) if items else by_default(context, Place(place.pointer, base))
    for field in type.fields:
        if field.node.cursor.is_bitfield():
            raise Refusal(f"the bit-field {field.node.name} is not supported. Use a whole integer")
        designated = [each for each in items[0].children if each.kind == "MEMBER_REF"] if items else []
        if len(designated) > 1:
            raise Refusal("a nested designator is not supported. Use a list for each struct")
        if not items or (designated and designated[0].name != field.node.name):
            _omitted(context, place, field)
            continue
        if designated:
            items[0] = items[0].operands[-1]
        _item(context, context.objects.member(place, field.offset, field.type), items)
        if type.declaration.kind == "UNION_DECL":
            return
    if items and any(each.kind == "MEMBER_REF" for each in items[0].children):
        raise Refusal("designators must be in the order of the members")


def _item(context: Context, place: Place, items: collections.deque[Node]) -> None:
    type, given = place.type, type_of(items[0])
    if items[0].kind == "INIT_LIST_EXPR":
        _from_list(context, place, items.popleft())
    elif type.kind == "reference" or (type.is_scalar and given.kind != "record"):
        initialise(context, place, items.popleft())
    elif given.is_class(type):
        copy(context, place, context.place(items.popleft()))
    elif _is_aggregate(type):  # its braces are left out
        _aggregate(context, place, items)
    else:
        _by_probe(context, place, [context.place(items.popleft())], " = ", "")
