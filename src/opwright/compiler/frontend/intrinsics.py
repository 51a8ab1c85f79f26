"""The functions that the stand-in headers declare and do not define."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.frontend import functions, growth, launches, operators, reals, tensors
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, result_of, type_of
from opwright.compiler.frontend.values import (
    Memory,
    Opaque,
    Operand,
    Place,
    Pointer,
    Refusal,
    Registers,
    Single,
)
from opwright.compiler.ir import BOOL, FALSE, INT, REAL, TRUE, Value, constant
from opwright.compiler.recover import polynomials

_FLOAT_LIMITS = {"max": (2 - 2**-23) * 2.0**127, "min": 2.0**-126, "epsilon": 2.0**-23, "denorm_min": 2.0**-149}
_SMALL_VECTOR = 16  # integers that are kept as values, so that they can be a tensor's sizes


class Choice(NamedTuple):
    """A parameter that is one of some strings."""

    name: str
    choices: tuple[str, ...]


class Call(NamedTuple):
    node: Node
    function: Node
    arguments: Sequence[Node]  # not evaluated yet
    this: Place | None
    is_discarded: bool


Intrinsic = Callable[[Context, Call], Operand]
_INTRINSICS: dict[str, Intrinsic] = {}


def _intrinsic(function: Intrinsic) -> Intrinsic:
    """`_name` here is `__ow_name` in the headers."""
    _INTRINSICS[f"__ow{function.__name__}"] = function
    return function


def run(context: Context, call: Call) -> Operand:
    name = call.function.qualified_name
    if name.startswith("ow::math::") and (op := functions.operation(call.function.name)):
        return operators.function(
            context, op, [operators.term(context, each) for each in call.arguments], type_of(call.node)
        )
    if found := _INTRINSICS.get(next(iter(call.function.annotations), call.function.name)):
        return found(context, call)
    if name.startswith(("at::", "c10::")):
        raise Refusal(
            f"{name} is one of ATen's own operators, which cannot be differentiated here. Call it from Python, or "
            "declare the function with lib.wrap"
        )
    raise Refusal(f"{name} is not supported in a loop body")


def _payload(context: Context, node: Node) -> object:
    """The text of a string, or the Choice."""
    operand = context.evaluate(node)
    if isinstance(operand, Place) and operand.type.kind == "record":
        operand = context.field(operand, "text_")
    scalar = context.read(operand)
    targets = scalar.targets if isinstance(scalar, Pointer) else ()
    return targets[0].storage.payload if len(targets) == 1 and isinstance(targets[0].storage, Opaque) else None


@_intrinsic
def _check(context: Context, call: Call) -> None:
    """Takes a condition, the text to fall back on, and the parts of a message."""
    if (condition := _required(context, call.arguments[0])) is TRUE:
        return
    message: list[str | Value] = []
    for node in call.arguments[2:] or call.arguments[1:2]:
        type = type_of(node.unwrapped())
        is_text = type.name.endswith("std::string") or (type.kind in ("array", "pointer") and type.inner.size == 1)
        is_shown = type.kind == "int" and sum(isinstance(each, Value) for each in message) < 2
        text = _payload(context, node) if is_text else None
        message.append(context.integer(node) if is_shown else text if isinstance(text, str) else "...")
    fail(context, condition, *message)


def _required(context: Context, node: Node) -> Value:
    """The condition of a check, without the parts that fail for a device or a dtype."""
    inner = node.unwrapped()
    if inner.kind == "CXX_FUNCTIONAL_CAST_EXPR" and type_of(inner).kind == "bool":
        return _required(context, inner.operands[-1])
    if inner.kind == "BINARY_OPERATOR" and inner.operator == "&&":
        left, right = inner.operands
        both = context.state.branch(_required(context, left), lambda: _required(context, right), lambda: FALSE)
        assert isinstance(both, Value)
        return both
    outer, context.asked_device = context.asked_device, False
    condition = context.condition(node)
    passes, context.asked_device = context.asked_device and condition is FALSE, outer
    return TRUE if passes else condition


def fail(context: Context, condition: Value, *message: str | Value) -> None:
    if condition is FALSE and not context.state.regions:
        said = "".join(
            each if isinstance(each, str) else str("..." if each.number is None else each.number) for each in message
        )
        raise Refusal(f"this fails in every call, for the declared shapes: {said.rstrip('.')}")
    context.builder.check(condition, *message)


@_intrinsic
def _device(context: Context, call: Call) -> Operand:
    """An answer about a device or a dtype. A check that it would fail passes."""
    context.asked_device = True
    return context.scalar(call.arguments[0])


@_intrinsic
def _has_cuda(context: Context, call: Call) -> Value:
    return constant(context.unit.has_cuda, BOOL)


@_intrinsic
def _refuse(context: Context, call: Call) -> None:
    raise Refusal(str(_payload(context, call.arguments[0])))


@_intrinsic
def _is_known(context: Context, call: Call) -> Value:
    """Whether a condition holds in every call."""
    return constant(context.condition(call.arguments[0]) is TRUE, BOOL)


@_intrinsic
def _same_text(context: Context, call: Call) -> Value:
    a, b = sorted((_payload(context, each) for each in call.arguments), key=lambda each: not isinstance(each, Choice))
    if not isinstance(b, str) or a is None:
        raise Refusal("a string can only be compared with a literal, and must not depend on the call")
    if not isinstance(a, Choice):
        return constant(a == b, BOOL)
    if b not in a.choices and sum(not context.is_stand_in(each.function) for each in context.frames) == 0:
        raise Refusal(f'"{b}" is not a choice of the Literal parameter {a.name}')
    return ir.argument(BOOL, "is", a.name, b) if b in a.choices else FALSE


@_intrinsic
def _limit(context: Context, call: Call) -> Operand:
    """Of std::numeric_limits<T>. clang sees T as float, so the author's text tells the two apart."""
    name = str(_payload(context, call.arguments[0]))
    if context.node and re.search(r"<\s*float\s*>", context.node.text):
        return Single(constant(-_FLOAT_LIMITS["max"] if name == "lowest" else _FLOAT_LIMITS[name], REAL))
    return ir.invariant("limit", REAL, (), name)


@_intrinsic
def _new(context: Context, call: Call) -> Pointer:
    return new(context, call.node, type_of(call.node).inner, *map(context.integer, call.arguments))


def new(context: Context, node: Node, element: CppType, count: Value, *row: Value) -> Pointer:
    """Zeros on the heap. With `row`, `count` rows of that size."""
    key, name, objects = context.state.key(node), context.naming, context.objects
    kinds = {leaf.number for _, leaf in element.leaves}
    if (
        not row
        and count.number is not None
        and (None in kinds or (kinds == {INT} and 0 <= count.number <= _SMALL_VECTOR))
    ):
        pointer = objects.registers(key, name, element, count.number, context.state.loop_depth).pointer
        storage = pointer.targets[0].storage
        assert isinstance(storage, Registers)
        for cell in storage.cells.values():  # outside the branch that makes it, it has no value
            zero, cell.content = cell.content, None
            context.state.write(cell, zero)
        return pointer
    shape = [count, *row, *map(constant, element.counts)]
    return Pointer.to(objects.on_heap(lambda sizes: objects.array(key, name, element.element, sizes), shape))


@_intrinsic
def _copy_bits(context: Context, call: Call) -> None:
    context.objects.copy(*(Place(context.pointer(each), type_of(each).inner) for each in call.arguments))


@_intrinsic
def _can_grow(context: Context, call: Call) -> Value:
    """Whether memory that is allocated now lives as long as this object: it was made in the innermost open loop."""
    storages = [each.storage for each in context.pointer(call.arguments[0]).targets]
    can = all(isinstance(each, Registers) and each.depth >= context.state.loop_depth for each in storages)
    if not can and context.condition(call.arguments[1]) is TRUE:
        context.objects.unroll_loops()
    return constant(can, BOOL)


@_intrinsic
def _push(context: Context, call: Call) -> None:
    """Takes a vector that is about to get an element, and the function that makes room in it."""
    make_room = _payload(context, call.arguments[1])
    assert isinstance(make_room, Node) and make_room.definition
    growth.note(context, call.node, context.pointer(call.arguments[0]), make_room.definition)


@_intrinsic
def _live_alike(context: Context, call: Call) -> Value:
    """Whether two objects were made inside the same loops."""
    storages = [each.storage for node in call.arguments for each in context.pointer(node).targets]
    depths = [each.depth if isinstance(each, Registers) else len(context.state.regions) for each in storages]
    return constant(not any(min(depths) < each.block.depth <= max(depths) for each in context.state.loops), BOOL)


@_intrinsic
def _allocate_into(context: Context, call: Call) -> None:
    """cudaMalloc((void**)&p, bytes). The variable still knows its type."""
    place = Place(context.pointer(call.arguments[0]), type_of(call.arguments[0]).inner)
    target = place.pointer.targets[0]
    cell = target.storage.cells.get(target.offset.number) if isinstance(target.storage, Registers) else None
    if not cell or not cell.type or cell.type.kind != "pointer" or cell.type.inner.kind == "void":
        raise Refusal("cudaMalloc needs a pointer to the type of the elements. Declare it with that type")
    element, prover, size = cell.type.inner, context.state.prover, context.integer(call.arguments[1])
    exact = prover.exact_quotient(prover.of(size), polynomials.number(element.size))
    count = context.emit("div", size, constant(element.size)) if exact is None else prover.build(context.builder, exact)
    context.objects.store(place, new(context, call.node, element, count))


@_intrinsic
def _width_of_whole(context: Context, call: Call) -> Value:
    """Takes a void pointer and a number of bytes, which must be all of a tensor or an array: with fewer, the code may
    count elements of another width. Gives the width of an element, which is negative for an integer."""
    targets, prover = context.pointer(call.arguments[0]).targets, context.state.prover
    memory = targets[0].storage if len(targets) == 1 else None
    if isinstance(memory, Memory) and len(memory.buffers) == 1 and not memory.is_raw:
        whole = prover.product([*memory.shape, constant(memory.width)])
        if prover.of(context.integer(call.arguments[1])) == whole and memory.width in (4, 8):
            return constant(memory.width if next(iter(memory.buffers.values())).type.is_float else -memory.width)
    raise Refusal("this needs a pointer to the type of the elements. Cast it")


@_intrinsic
def _atomic(context: Context, call: Call) -> Operand:
    """Takes a pointer, a value, and how they combine. Gives the old value."""
    type = type_of(call.arguments[0]).inner
    place, value = Place(context.pointer(call.arguments[0]), type), operators.term(context, call.arguments[1])
    combine, old = str(_payload(context, call.arguments[2])), None
    is_memory = all(isinstance(each.storage, Memory) for each in place.pointer.targets)
    if not call.is_discarded or not is_memory or not combine:
        old = context.objects.load(place)
        _run_in_order(context, call)  # the order of the threads now shows
    if not combine or is_memory:
        context.objects.store(place, value.scalar, combine)
    else:
        assert old is not None
        terms = [operators.Term(old, type, type.kind == "double"), value]
        is_sum = combine == "add"
        context.objects.store(
            place,
            operators.binary(context, "+", *terms) if is_sum else operators.function(context, combine, terms, type),
        )
    return context.objects.zero(type) if old is None else old


@_intrinsic
def _run_in_order(context: Context, call: Call) -> None:
    for region in context.state.loops:
        assert region.loop
        region.loop.is_parallel = False


@_intrinsic
def _thread(context: Context, call: Call) -> Value:
    return launches.thread(context)


@_intrinsic
def _barrier(context: Context, call: Call) -> None:
    launches.barrier(context)


@_intrinsic
def _exchange(context: Context, call: Call) -> Pointer:
    return launches.exchange(context, call.node, type_of(call.node).inner)


@_intrinsic
def _random(context: Context, call: Call) -> Value:
    assert call.this
    memory = tensors.data(context, call.this).targets[0].storage
    assert isinstance(memory, Memory)
    seed = context.builder.load(memory.buffers[INT], ())
    return context.emit(call.function.name, seed, context.integer(call.arguments[0]), type=REAL)


@_intrinsic
def _element(context: Context, call: Call) -> Place:
    """x(i, j)."""
    assert call.this
    if any(type_of(each).is_floating for each in call.arguments):
        raise Refusal("an index must be an integer. Convert it, as in int(floor(x))")
    type, indices = result_of(call.function).inner, [context.integer(each) for each in call.arguments]
    pointer = tensors.data(context, call.this)
    for memory in (each.storage for each in pointer.targets):
        if isinstance(memory, Memory) and len(memory.shape) != len(indices):
            raise Refusal(
                f"{memory.name} takes one index for each of its {len(memory.shape)} axes; got {len(indices)}. "
                "A *group is one axis"
            )
    return Place(tensors.indexed(context, pointer, indices, type), type)


@_intrinsic
def _is_given(context: Context, call: Call) -> Value:
    assert call.this
    pointer = tensors.data(context, call.this)
    if not pointer.may_be_null and len(context.frames) == 1:
        name = pointer.targets[0].storage.name
        raise Refusal(f"{name} is not optional, so this always holds. To test an element, write {name}(i)")
    return context.truth(pointer)


@_intrinsic
def _axis(context: Context, call: Call) -> Pointer:
    """x[i]."""
    pointer, index = context.pointer(call.arguments[0]), context.integer(call.arguments[1])
    return tensors.indexed(context, pointer, [index], type_of(call.node).inner)


@_intrinsic
def _step(context: Context, call: Call) -> Pointer:
    pointer = context.pointer(call.arguments[0])
    index, size, stride = map(context.integer, call.arguments[1:])
    return tensors.step(context, pointer, index, size, stride, type_of(call.node).inner)


@_intrinsic
def _skip(context: Context, call: Call) -> Pointer:
    """A void pointer into a tensor, some elements further on."""
    pointer, count = context.pointer(call.arguments[0]), context.integer(call.arguments[1])
    return pointer._replace(
        targets=tuple(t._replace(offset=context.emit("add", t.offset, count)) for t in pointer.targets)
    )


@_intrinsic
def _allocate(context: Context, call: Call) -> Pointer:
    return tensors.allocate(context, call.node, context.place(call.arguments[0]))


@_intrinsic
def _assign(context: Context, call: Call) -> Value:
    return tensors.assign(context, *map(context.place, call.arguments))


@_intrinsic
def _is_untouched(context: Context, call: Call) -> Value:
    return constant(tensors.is_untouched(context, context.pointer(call.arguments[0])), BOOL)


def builtin(context: Context, name: str, arguments: Sequence[Node], type: CppType) -> Operand:
    """One of the compiler's own functions."""
    if name in ("__builtin_expect", "__builtin_assume_aligned"):
        return context.scalar(arguments[0])
    if special := re.fullmatch(r"__builtin_(inf|huge_val|nan)f?", name):
        return reals.for_variable(
            context.builder, constant(math.nan if special[1] == "nan" else math.inf, ir.DOUBLE), type
        )
    if op := functions.operation(name.removeprefix("__builtin_")):
        return operators.function(context, op, [operators.term(context, each) for each in arguments], type)
    if name == "__builtin_is_constant_evaluated":
        return FALSE
    if name in ("__builtin_assume", "__builtin_prefetch", "__builtin_unreachable"):
        return None
    if name == "__builtin_memcpy" and (source := arguments[1].unwrapped()).kind == "UNARY_OPERATOR":
        # An implicit assignment copies an array in this way.
        destination, array = context.pointer(arguments[0]), context.place(source.operands[0])
        if arguments[2].number == array.type.size:
            context.objects.copy(Place(destination, array.type), array)
            return destination
    raise Refusal(f"{name} is not supported in a loop body")
