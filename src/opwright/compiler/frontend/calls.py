"""Writes out calls in place: functions, methods, constructors, lambdas and kernels."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler.frontend import initialisation, intrinsics, launches, reals, variables
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import FUNCTIONS, Node
from opwright.compiler.frontend.types import CppType, result_of, type_of
from opwright.compiler.frontend.values import Opaque, Operand, Place, Pointer, Refusal, Registers, Scalar, Target
from opwright.compiler.ir import Value

Argument = Node | Place


def call(context: Context, node: Node, is_discarded: bool) -> Operand:
    if constructor := initialisation.constructor_of(node):
        place = context.temporary(node, type_of(node), name=context.naming)
        initialisation.for_each(context, place, lambda each: construct(context, each, constructor, node.arguments))
        return place
    arguments = node.arguments
    callee = next(each for each in node.operands if each not in arguments).unwrapped()
    function = callee.referenced if callee.kind in ("DECL_REF_EXPR", "MEMBER_REF_EXPR") else None
    if not function or function.kind not in FUNCTIONS:
        return _indirect(context, node, callee, is_discarded)
    if function.name.startswith("__builtin_"):
        return intrinsics.builtin(context, function.name, arguments, type_of(node))
    if function.name == "__ow_launch":
        _launch_by_address(context, node)
        return None
    if function.is_static:
        return _run(context, node, function, arguments, None, is_discarded)
    if function.cursor.is_virtual_method():
        raise Refusal(f"the virtual function {function.name} is not supported. Make the class a template parameter")
    if callee.kind == "MEMBER_REF_EXPR":
        return _run(context, node, function, arguments, owner(context, callee), is_discarded)
    given: Sequence[Argument] = arguments[1:]
    if function.name == "operator=":  # its right side runs first
        given = _passed(context, function, arguments[1:])
    return _run(context, node, function, given, context.place(arguments[0]), is_discarded)


def owner(context: Context, member: Node) -> Place:
    """The object before the `.` or the `->`, which may be an implicit `this`."""
    base = member.operands[0] if member.operands else None
    if base and type_of(base).kind == "record":
        return context.place(base)
    if base and type_of(base).kind == "pointer":
        return Place(context.pointer(base), type_of(base).inner)
    assert context.frame.this and member.referenced and member.referenced.parent
    return Place(context.frame.this, type_of(member.referenced.parent))


def _indirect(context: Context, node: Node, callee: Node, is_discarded: bool) -> Operand:
    pointer = context.pointer(callee)

    def run(target: Target) -> Operand:
        assert isinstance(target.storage, Opaque) and isinstance(target.storage.payload, Node)
        return _run(context, node, target.storage.payload, node.arguments, None, is_discarded)

    if len(pointer.targets) == 1 and not pointer.may_be_null:
        return run(pointer.targets[0])
    if not type_of(node).is_scalar and type_of(node).kind != "void":
        raise Refusal("a function that is chosen at run time may return only a number or a pointer. Write an `if`")
    return context.objects.each(pointer, lambda target: (result := run(target)) and context.read(result))


def _run(
    context: Context, node: Node, function: Node, arguments: Sequence[Argument], this: Place | None, is_discarded: bool
) -> Operand:
    if function.kind == "CONVERSION_FUNCTION" and this and function.parent in context.captures:
        raise Refusal("a lambda cannot become a function pointer here. Keep it as `auto`, or in a template parameter")
    definition = function.definition
    if function.is_defaulted and this and isinstance(source := arguments[0], Place) and _is_copied_as_bits(this.type):
        context.objects.copy(Place(this.pointer, source.type), source)
        return this
    if not definition or not definition.body:
        if context.is_stand_in(function):
            nodes = [each for each in arguments if isinstance(each, Node)]
            return intrinsics.run(context, intrinsics.Call(node, function, nodes, this, is_discarded))
        context.unit.check(function.pattern or function)
        raise Refusal(f"{function.qualified_name} has no body. Add the file that defines it to the library's `sources`")
    places = _passed(context, function, arguments)
    if settings := launches.configuration(node):
        _launch(context, node, settings.arguments, definition, places)
        return None
    return invoke(context, definition, places, this and this.pointer, is_discarded)


def _launch(context: Context, node: Node, settings: Sequence[Node], kernel: Node, places: Sequence[Place]) -> None:
    def thread() -> None:
        copies = [context.temporary(each, type_of(each), name=each.name) for each in kernel.arguments]
        for copy, place in zip(copies, places, strict=True):
            context.objects.copy(copy, place)
        invoke(context, kernel, copies)

    launches.launch(context, node, settings, thread)


def _launch_by_address(context: Context, node: Node) -> None:
    """cudaLaunchKernel, which takes the kernel and an array of the addresses of its arguments."""
    address, addresses, *settings = node.arguments
    slots = Place(context.pointer(addresses), type_of(addresses).inner)

    def run(target: Target) -> None:
        function = target.storage.payload if isinstance(target.storage, Opaque) else None
        if not isinstance(function, Node) or not (kernel := function.definition):
            raise Refusal("this kernel has no body. Add the file that defines it to the library's `sources`")
        places = []
        for i, parameter in enumerate(kernel.arguments):
            pointer = context.objects.load(context.objects.member(slots, i * slots.type.size, slots.type))
            assert isinstance(pointer, Pointer)
            places.append(Place(pointer, type_of(parameter)))
        _launch(context, node, settings, kernel, places)

    context.objects.each(context.pointer(address), run)


def _is_copied_as_bits(type: CppType) -> bool:
    """By its implicit assignment. Otherwise clang has written that out, member by member."""
    parts = [] if type.declaration.kind == "UNION_DECL" else [part for part in type.parts[1:] if part.kind == "record"]
    members = (each for part in parts for each in part.members)
    return not any(each.kind == "CXX_METHOD" and each.name == "operator=" and not each.is_defaulted for each in members)


def _passed(context: Context, function: Node, arguments: Sequence[Argument]) -> list[Place]:
    """The object that each parameter stands for."""
    places = []
    declared = function.arguments
    for i, parameter in enumerate((function.definition or function).arguments):
        given, type = arguments[i] if i < len(arguments) else None, type_of(parameter)
        if isinstance(given, Place):
            places.append(given)
            continue
        if given is None or (given.kind == "UNEXPOSED_EXPR" and not given.children and not given.extent[0].file):
            given = declared[i].initialiser or parameter.initialiser
            assert given
        if type.kind == "reference":
            places.append(initialisation.bind(context, given, type))
        elif type.kind == "record":
            places.append(variables.named(context.place(given), parameter.name))
        else:
            places.append(context.temporary(parameter, type, context.scalar(given), parameter.name))
    return places


def invoke(
    context: Context, function: Node, places: Sequence[Place], this: Pointer | None = None, is_discarded: bool = False
) -> Operand:
    assert function.body
    with context.call(function, this) as frame, context.exit("function") as returned:
        frame.is_discarded = is_discarded
        frame.variables.update(zip(function.arguments, places, strict=True))
        if function.parent in context.captures:
            variables.enter_closure(context, function.parent)
        context.execute(function.body)
        type = result_of(function)
        if type.kind == "void":
            return None
        assert isinstance(returned.content, Value)
        last = function.body.children[-1:]
        if not is_discarded and not (last and last[0].kind == "RETURN_STMT"):
            context.builder.check(returned.content, f"{function.name} reached its end without returning a value.")
        result = frame.result
        if result is None:
            result = frame.merged or context.temporary(function, type)
            result = result if type.kind == "record" else context.objects.load(result)
        return Place(result, type.inner) if type.kind == "reference" and isinstance(result, Pointer) else result


def give_back(context: Context, node: Node) -> None:
    """`return node;`"""
    frame, type = context.frame, result_of(context.frame.function)
    result: Scalar | Place
    if type.kind == "void":
        context.evaluate(node, is_discarded=True)
        return
    if type.kind == "reference":
        result = initialisation.bind(context, node, type).pointer
    elif type.kind == "record":
        result = context.place(node)
    else:
        result = context.read(context.evaluate(node, frame.is_discarded))
    is_certain = len(context.state.regions) == frame.depth
    if type.is_floating and not isinstance(result, Pointer | Place):
        is_kept = type.is_deduced and (frame.merged is None and reals.is_computed(result)) and is_certain
        result = result if is_kept else reals.for_variable(context.builder, result, type)
    if is_certain:
        frame.result = result
        return
    if not frame.merged:
        frame.merged = context.objects.registers(context.state.key("result"), "", type, depth=frame.depth)
        storage = frame.merged.pointer.targets[0].storage
        assert isinstance(storage, Registers)
        for cell in storage.cells.values():
            cell.content = None  # so that it takes whatever is returned, without a choice
    if isinstance(result, Place):
        context.objects.copy(frame.merged, result)
    else:
        context.objects.store(frame.merged, result)


def construct(context: Context, place: Place, constructor: Node, arguments: Sequence[Argument]) -> None:
    definition, type = constructor.definition, place.type
    initialisation.check_destructor(context, type)
    places = _passed(context, constructor, arguments)
    if constructor.is_defaulted or (definition and definition.is_defaulted):
        if places:
            initialisation.copy(context, place, Place(places[0].pointer, type), is_forced=True)
        else:
            initialisation.members(context, place, {})
        return
    if not definition or not definition.body:
        raise Refusal(f"this constructor of {type.name} has no body. Add the file that defines it to `sources`")
    with context.call(definition, place.pointer) as frame, context.exit("function"):
        frame.variables.update(zip(definition.arguments, places, strict=True))
        written = _initialisers(definition)
        if type.declaration in written:  # it delegates
            initialisation.initialise(context, place, written[type.declaration])
        else:
            initialisation.members(context, place, written)
        context.execute(definition.body)


def _initialisers(constructor: Node) -> dict[Node, Node]:
    """By the declaration of the member or of the base class."""
    written, member = {}, None
    for child in constructor.children:
        if child.kind == "MEMBER_REF":
            member = child.referenced
        elif child.is_expression and (member or type_of(child).kind == "record"):
            written[member or type_of(child).declaration], member = child, None
    return written
