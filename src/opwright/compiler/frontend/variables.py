"""Declares variables, and finds what a name stands for: a local, a capture, a constant or shared memory."""

from __future__ import annotations

from opwright.compiler.frontend import initialisation, launches, operators, reals
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, Field, type_of
from opwright.compiler.frontend.values import Operand, Place, Pointer, Refusal, Registers, Single, plain
from opwright.compiler.ir import REAL, Value, constant


def declare(context: Context, node: Node) -> None:
    if node.kind == "UNEXPOSED_DECL":
        _bindings(context, node)
    elif node.kind == "VAR_DECL" and not node.is_static and "shared" not in node.annotations:
        context.frame.variables[node] = create(context, node)


def create(context: Context, node: Node) -> Place:
    type, initialiser = type_of(node), node.initialiser
    outer, context.naming = context.naming, context.naming if context.is_stand_in(node) else node.name
    if type.kind == "reference" and initialiser:
        place = _chosen(context, initialiser, type.inner) or initialisation.bind(context, initialiser, type)
    elif initialiser and type.kind == "record" and not initialisation.constructor_of(initialiser):
        place = named(context.place(initialiser), node.name)  # a temporary becomes the variable, as in C++17
    elif initialiser and type.is_deduced and type.is_floating:
        number = context.number(initialiser)
        place = context.temporary(node, type, name=node.name)
        storage = place.pointer.targets[0].storage
        assert isinstance(storage, Registers)
        is_settled = isinstance(number, Single) or plain(number).type is REAL
        context.state.write(
            storage.cells[0], number if is_settled else reals.for_variable(context.builder, number, type)
        )
    else:
        place = context.objects.variable(context.state.key(node), node.name, type, shape_of(context, node))
        context.frame.variables[node] = place
        if initialiser:
            initialisation.initialise(context, place, initialiser)
    context.naming = outer
    return place


def _chosen(context: Context, node: Node, type: CppType) -> Place | None:
    """std::max and its kin return one of their arguments, and a reference follows that. Elsewhere they are values."""
    call = node.unwrapped()
    function = call.referenced if call.kind == "CALL_EXPR" else None
    if not function or not context.is_stand_in(function) or not type.is_scalar:
        return None
    steps = {("max", 2): [">"], ("min", 2): ["<"], ("clamp", 3): [">", "<"]}.get((function.name, len(call.arguments)))
    if not steps or any(type_of(each.unwrapped()).layout != type.layout for each in call.arguments):
        return None
    best, *others = (context.place(each.unwrapped()) for each in call.arguments)
    for relation, other in zip(steps, others, strict=True):
        wins = operators.binary(
            context, relation, *(operators.Term(context.read(each), type) for each in (other, best))
        )
        pointer = context.state.choose(context.truth(wins), other.pointer, best.pointer)
        assert isinstance(pointer, Pointer)
        best = Place(pointer, type)
    return best


def named(place: Place, name: str) -> Place:
    for target in place.pointer.targets:
        target.storage.name = target.storage.name or name
    return place


def shape_of(context: Context, node: Node) -> list[Value]:
    counts = type_of(node).counts
    if None not in counts:
        return [constant(count) for count in counts]
    sizes = [each for each in node.operands if each is not node.initialiser][::-1]  # libclang has the last axis first
    written = sizes[: len(counts) - next(i for i, count in enumerate(counts[::-1]) if count is None)]
    if any(count is None for count in counts[len(written) :]) or any(type_of(each).number is None for each in written):
        raise Refusal(f"the sizes of {node.name} must be written in its declaration")
    return [context.integer(written[axis]) if count is None else constant(count) for axis, count in enumerate(counts)]


def _bindings(context: Context, node: Node) -> None:
    """`auto [a, b] = pair;`"""
    names, type = [each for each in node.children if each.kind == "UNEXPOSED_DECL"], type_of(node)
    if not names:
        return
    source = node.operands[-1]
    if type.kind == "array":
        whole = context.temporary(node, type)
        initialisation.copy(
            context, whole, context.place(next(e for e in source.descendants() if e.kind != "UNEXPOSED_EXPR"))
        )
    else:
        whole = initialisation.bind(context, source, type) if type.kind == "reference" else context.place(source)
    if (
        whole.type.kind == "record"
        and not context.is_stand_in(whole.type.declaration)
        and "tuple_element" in names[0].cursor.type.spelling
    ):
        raise Refusal(f"a structured binding of {whole.type.name}, through get<>, is not supported. Call get")
    context.frame.variables.update(zip(names, _parts(context, whole), strict=False))


def _parts(context: Context, whole: Place) -> list[Place]:
    type = whole.type
    if type.kind == "array":
        return [context.objects.element(whole, constant(i)) for i in range(type.count or 0)]
    parts = []
    for field in (*type.inherited, *type.fields):
        is_nested = field.node.name in ("elements_", "tail_") and context.is_stand_in(field.node)  # array and tuple
        parts += _parts(context, member(context, whole, field)) if is_nested else [member(context, whole, field)]
    return parts


def member(context: Context, owner: Place, field: Field) -> Place:
    """Of a reference, what it stands for."""
    place = context.objects.member(owner, field.offset, field.type)
    if field.type.kind != "reference":
        return place
    pointer = context.objects.load(place)
    assert isinstance(pointer, Pointer)
    return Place(pointer, field.type.inner)


def find(context: Context, node: Node, use: Node) -> Operand:
    if node in context.frame.variables:
        return context.frame.variables[node]
    if node.kind != "VAR_DECL":
        raise Refusal(f"{node.name} cannot be used here. Pass it in, or capture it")
    type = type_of(node)
    if "shared" in node.annotations:
        return launches.shared(context, node, [constant(count) for count in type.counts if count is not None])
    if node.name in launches.INDICES and context.is_stand_in(node):
        return launches.index(context, node.name, type)
    if type.is_const and type.kind in ("int", "bool") and use.number is not None:
        return constant(use.number, type.number)  # type: ignore[arg-type]
    node = node.definition or node
    if node not in context.globals:
        with context.state.at_depth(0), context.call(node, key=node):
            context.globals[node] = _global(context, node, type_of(node))
    return context.globals[node]


def _global(context: Context, node: Node, type: CppType) -> Place:
    """Or a local constant that a lambda uses without capturing it."""
    if "constant" in node.annotations and not type.element.is_const:  # the host may copy to it
        memory = context.objects.array(context.state.key(node), node.name, type.element, shape_of(context, node))
        place = Place(Pointer.to(memory), type)
        if node.initialiser:
            initialisation.initialise(context, place, node.initialiser)
        return place
    if not node.initialiser and not type.is_empty:
        raise Refusal(f"the variable {node.name} has no value here. Give it one, or pass it as an argument")
    place = create(context, node)
    for target in place.pointer.targets:
        target.storage.read_only = f"{node.name} would be shared by all items and calls. Make it a local variable"
    return place


def closure(context: Context, node: Node) -> Place:
    """A lambda's object. libclang does not list implicit captures, but each member is located at its first use."""
    type = type_of(node)
    if "captures" not in node.memo:
        uses = [each for each in node.descendants() if each.kind in ("VARIABLE_REF", "DECL_REF_EXPR")]
        at = {each.token: each.referenced for each in reversed(uses)}
        node.memo["captures"] = [(at.get(field.node.token), field) for field in type.fields]
    place, captures = context.objects.registers(context.state.key(node), "", type), {}
    for variable, field in node.memo["captures"]:
        slot = context.objects.member(place, field.offset, field.type)
        is_this = field.type.kind == "pointer" and (
            variable is None or variable.kind not in ("VAR_DECL", "PARM_DECL", "UNEXPOSED_DECL")
        )
        if is_this and context.frame.this:
            context.objects.store(slot, context.frame.this)
            variable = None
        elif field.type.kind == "int" and (variable is None or type_of(variable).referent.kind == "array"):
            continue  # the size of an array, which the array itself knows
        elif variable is None:
            raise Refusal("this capture is not supported. Capture `this`, or the members one by one")
        elif variable.token == field.node.token and variable.initialiser:  # as in [k = n + 1]
            initialisation.initialise(context, slot, variable.initialiser)
        else:
            source = find(context, variable, node)
            source = source if isinstance(source, Place) else context.temporary(node, field.type.referent, source)
            if field.type.kind == "reference":
                context.objects.store(slot, source.pointer)
            else:
                initialisation.copy(context, slot, source)
        captures[variable] = field
    context.captures[type.declaration] = captures
    return place


def enter_closure(context: Context, owner: Node) -> None:
    """In a lambda's call, the captured names stand for the closure's members."""
    frame, this = context.frame, context.frame.this
    for variable, field in context.captures[owner].items() if this else ():
        assert this
        place = member(context, Place(this, field.type), field)
        if variable is None:
            frame.this = context.objects.load(place)  # type: ignore[assignment]
        else:
            frame.variables[variable] = place
