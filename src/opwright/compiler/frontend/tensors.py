"""What include/ow_torch.h cannot say in C++: where a tensor's elements are, and which allocation is a result."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler.frontend.context import Adoption, Context
from opwright.compiler.frontend.state import decided
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType
from opwright.compiler.frontend.values import Memory, Place, Pointer, Refusal, Target
from opwright.compiler.ir import BOOL, DOUBLE, INT, REAL, TRUE, ZERO, Buffer, Role, Type, Value, constant

MAX_RANK = 8
_DTYPES = {REAL: 6, INT: 4, BOOL: 11, DOUBLE: 7}  # at::ScalarType
_NARROW = {"uint8": 0, "int8": 1, "int16": 2, "int32": 3}


def bind(context: Context, place: Place, buffer: Buffer, dtype: str) -> None:
    """Makes a parameter of the body stand for a tensor of the signature."""
    memory = context.objects.tensor(context.state.knowledge.number(("tensor", buffer.name)), buffer)
    store = context.objects.store
    store(context.field(place, "data_"), Pointer((Target(memory, when=buffer.given or TRUE),), bool(buffer.given)))
    if any(each.node.name == "rank_" for each in place.type.inherited) and len(buffer.shape) <= MAX_RANK:
        store(context.field(place, "rank_"), constant(len(buffer.shape)))
        store(context.field(place, "dtype_"), constant(_NARROW.get(dtype, _DTYPES[buffer.type])))
        for axis, size in enumerate(buffer.shape):
            for name, value in (("sizes_", size), ("strides_", context.objects.size(buffer.shape[axis + 1 :]))):
                store(context.objects.element(context.field(place, name), constant(axis)), value)


def data(context: Context, tensor: Place) -> Pointer:
    pointer = context.objects.load(context.field(tensor, "data_"))
    assert isinstance(pointer, Pointer)
    return pointer


def indexed(context: Context, pointer: Pointer, indices: Sequence[Value], element: CppType) -> Pointer:
    """Along the next axes of a tensor of the signature."""
    targets = context.objects.viewed(pointer, element).targets
    return pointer._replace(targets=tuple(each._replace(index=(*each.index, *indices)) for each in targets))


def step(context: Context, pointer: Pointer, index: Value, size: Value, stride: Value, element: CppType) -> Pointer:
    """One index of an accessor. It stays an index of its own if the accessor's axis is the next one of the memory."""
    targets: list[Target] = []
    prover = context.state.prover
    for target in pointer.targets:
        memory, axis = target.storage, len(target.index)
        shape = memory.shape[axis:] if isinstance(memory, Memory) and memory.element is None else ()
        if (
            shape
            and target.offset is ZERO
            and prover.equal(size, shape[0])
            and prover.of(stride) == prover.product(shape[1:])
        ):
            targets.append(target._replace(index=(*target.index, index)))
        else:
            offset = context.emit("mul", context.objects.checked(index, size, memory.name, axis), stride)
            targets += context.objects.advance(Pointer((target,)), offset, element.size).targets
    return pointer._replace(targets=tuple(targets))


def _axes(context: Context, tensor: Place, name: str) -> list[Value]:
    rank = context.objects.load(context.field(tensor, "rank_"))
    if not isinstance(rank, Value) or rank.number is None:
        raise Refusal("the number of this tensor's axes must not depend on the call")
    array = context.field(tensor, name)
    return [context.objects.load(context.objects.element(array, constant(axis))) for axis in range(rank.number)]  # type: ignore[misc]


def _type(context: Context, tensor: Place) -> Type:
    dtype = context.objects.load(context.field(tensor, "dtype_"))
    if not isinstance(dtype, Value) or dtype.number is None:
        raise Refusal("the dtype of this tensor must not depend on the call")
    return {5: REAL, 6: REAL, 15: REAL, 7: DOUBLE, 11: BOOL}.get(dtype.number, INT)


def allocate(context: Context, node: Node, tensor: Place) -> Pointer:
    """Zeros for a tensor whose sizes and dtype are set. If it turns out to be returned, they are the result's own."""
    key, shape, type = context.state.key(node), _axes(context, tensor, "sizes_"), _type(context, tensor)
    if not context.state.loops:
        context.allocations[key] = context.state.path
    for adoption in context.state.knowledge["adopted", key]:
        result = context.results[adoption.result]
        if adoption.is_reshaped:
            _check_shape(context, result, [context.objects.size(shape)], [context.objects.size(result.shape)])
        else:
            _check_shape(context, result, shape, result.shape)
        return Pointer.to(context.objects.tensor(key, result, shape, adoption.is_reshaped))
    name = context.naming or "tensor"
    memory = context.objects.on_heap(lambda sizes: context.objects.allocate(key, name, [type], sizes, 4, None), shape)
    memory.shape = tuple(shape)
    return Pointer.to(context.objects.add_views(memory))


def _check_shape(context: Context, result: Buffer, got: Sequence[Value], wanted: Sequence[Value]) -> None:
    if len(got) != len(wanted):
        raise Refusal(
            f"{result.name} is declared with {len(wanted)} axes, but this has {len(got)}. A *group is one axis"
        )
    for axis, (a, b) in enumerate(zip(got, wanted, strict=True)):
        if not context.state.prover.equal(a, b):
            where = f"size {axis}" if len(wanted) == len(result.shape) else "the number of elements"
            context.builder.check(
                context.emit("eq", a, b),
                f"{where} of {result.name} is declared as ",
                b,
                ", but the code makes it ",
                a,
                ".",
            )


def _choices(rank: Value, wanted: int) -> list[tuple[Value, bool]] | None:
    """The conditions under which a choice between constants gives this one."""
    if rank.op != "select":
        return [] if rank.number == wanted else None
    for holds, arm in zip((True, False), rank.args[1:], strict=True):
        if (path := _choices(arm, wanted)) is not None:
            return [(rank.args[0], holds), *path]
    return None


def _skip_placeholders(context: Context, result: Buffer, source: Place) -> None:
    """For empty input, many functions return early with a tensor of any rank. Then the result must be empty too."""
    objects, emit = context.objects, context.emit
    places = [context.field(source, "rank_")]
    rank = objects.load(places[0])
    if not isinstance(rank, Value) or not (path := _choices(rank, len(result.shape))):
        return
    is_empty = emit("eq", objects.size(result.shape), ZERO)
    for condition, holds in path:
        message = f"the code returns another number of axes than {result.name} is declared with."
        context.builder.check(emit("or", is_empty, condition if holds else emit("not", condition)), message)
    for name in ("sizes_", "strides_"):
        places += [objects.element(context.field(source, name), constant(axis)) for axis in range(len(result.shape))]
    for place in places:
        value = objects.load(place)
        assert isinstance(value, Value)
        objects.store(place, decided(value, path))


def assign(context: Context, result: Place, source: Place) -> Value:
    """`result = source`. True if the source was allocated as the result, so that nothing needs to be copied."""
    own = data(context, result).targets[0]
    assert isinstance(own.storage, Memory)
    if own.storage.name not in context.results:
        raise Refusal(f"{own.storage.name} is an input, so it cannot be changed. Write to a result or a local array")
    _skip_placeholders(context, context.results[own.storage.name], source)
    buffer, sizes, strides = (
        context.results[own.storage.name],
        _axes(context, source, "sizes_"),
        _axes(context, source, "strides_"),
    )
    _check_shape(context, buffer, sizes, buffer.shape)
    pointer = data(context, source)
    written = [each for each in pointer.targets if each.storage.identity in context.objects.written]
    is_fresh = (
        own.storage.identity not in context.objects.accessed and not context.state.regions and not pointer.may_be_null
    )
    context.objects.accessed.add(own.storage.identity)
    if not is_fresh or any(each.storage.identity not in context.allocations for each in pointer.targets):
        return constant(
            all(each.storage is own.storage for each in pointer.targets)
            and _is_whole(context, pointer.targets[0], sizes, strides),
            BOOL,
        )
    adoptions = {}
    for target in written:
        memory, path = target.storage, context.allocations[target.storage.identity]
        assert isinstance(memory, Memory)
        shape = [decided(size, path) for size in sizes]
        known = context.adoptions.get(target.storage.identity)
        is_whole = _is_whole(context, target, shape, [decided(stride, path) for stride in strides])
        if known or decided(target.when, path) is not TRUE or buffer.type not in memory.buffers or not is_whole:
            return constant(False, BOOL)
        is_same = len(shape) == len(memory.shape) and all(map(context.state.prover.equal, shape, memory.shape))
        adoptions[target.storage.identity] = Adoption(buffer.name, not is_same)
    context.adoptions |= adoptions
    return constant(True, BOOL)


def _is_whole(context: Context, target: Target, sizes: Sequence[Value], strides: Sequence[Value]) -> bool:
    """Whether a view has all the elements of its memory, in their order."""
    prover, memory = context.state.prover, target.storage
    assert isinstance(memory, Memory)
    is_dense = all(
        size.number == 1 or prover.of(strides[axis]) == prover.product(sizes[axis + 1 :])
        for axis, size in enumerate(sizes)
    )
    return (
        is_dense
        and target.offset is ZERO
        and not target.index
        and prover.product(sizes) == prover.product(memory.shape)
    )


def is_untouched(context: Context, pointer: Pointer) -> bool:
    """Whether it is into memory that still holds the zeros that it started with."""
    return bool(pointer.targets) and all(
        isinstance(each.storage, Memory)
        and (each.storage.block.depth if each.storage.block else 0) >= context.state.loop_depth
        and not each.storage.is_shared
        and each.storage.identity not in context.objects.written
        and all(buffer.role is not Role.INPUT for buffer in each.storage.buffers.values())
        for each in pointer.targets
    )
