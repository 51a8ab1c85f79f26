"""Pointers as integers: where the code asks for an address, and in an array whose size is no constant."""

from __future__ import annotations

from collections.abc import Hashable

from opwright.compiler.frontend.state import State
from opwright.compiler.frontend.values import Memory, Pointer, Refusal, Registers, Storage, Target
from opwright.compiler.ir import ZERO, Value, constant

_OBJECT_BYTES = 2**40
_MAX_OBJECTS = 63  # that the pointers in one array may be into
_BITS = constant(_MAX_OBJECTS.bit_length())


def address(state: State, pointer: Pointer) -> Value:
    """Each object starts at a multiple of a large power of two, so it passes every test of its alignment."""
    emit, result = state.builder.emit, ZERO
    for target in map(state.flat, pointer.targets):
        width = target.storage.width if isinstance(target.storage, Memory) else 1
        start = constant((1 + state.knowledge.number(("address", target.storage.identity))) * _OBJECT_BYTES)
        result = emit("select", target.when, emit("add", start, emit("mul", target.offset, constant(width))), result)
    return result


def encode(state: State, array: Memory, key: Hashable, pointer: Pointer) -> Value:
    """The offset, above the number of the object among those that `key` has learned. Zero is null."""
    emit, result = state.builder.emit, ZERO
    for target in map(state.flat, pointer.targets):
        if any(_depth(array) < loop.block.depth <= _depth(target.storage) for loop in state.loops):
            raise Refusal(
                f"{array.name} would keep pointers to memory that each iteration makes. Make one array before the loop"
            )
        state.knowledge.learn(("points", key), target.storage.key)
        number = 1 + list(state.knowledge["points", key]).index(target.storage.key)
        if number > _MAX_OBJECTS:
            raise Refusal(f"the pointers in {array.name} may be into {_MAX_OBJECTS} objects. Keep indices")
        code = emit("or", emit("shl", target.offset, _BITS), constant(number))
        result = emit("select", target.when, code, result)
    return result


def decode(state: State, key: Hashable, code: Value) -> Pointer:
    emit = state.builder.emit
    offset, which = emit("shr", code, _BITS), emit("and", code, constant(_MAX_OBJECTS))
    storages = enumerate(map(state.storages.get, state.knowledge["points", key]), 1)
    targets = [Target(each, offset, when=emit("eq", which, constant(number))) for number, each in storages if each]
    return Pointer(tuple(targets), may_be_null=True)


def _depth(storage: Storage) -> int:
    if isinstance(storage, Memory):
        return storage.block.depth if storage.block else 0
    return storage.depth if isinstance(storage, Registers) else 0
