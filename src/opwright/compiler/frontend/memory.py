"""Makes objects, and turns the reads and writes through pointers into values, loads and stores."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence

from opwright.compiler.frontend import addresses, reals, stacks
from opwright.compiler.frontend.state import State
from opwright.compiler.frontend.types import CppType
from opwright.compiler.frontend.values import (
    EXPIRED,
    NULL,
    Cell,
    Memory,
    Opaque,
    Place,
    Pointer,
    Refusal,
    Registers,
    Scalar,
    Single,
    Target,
    plain,
)
from opwright.compiler.ir import BOOL, DOUBLE, FALSE, INT, ONE, REAL, TRUE, ZERO, Buffer, Role, Type, Value, constant
from opwright.compiler.recover import polynomials
from opwright.compiler.recover.axes import FlatView
from opwright.compiler.recover.proofs import interval

MAX_REGISTERS = 64  # numbers in a struct that is kept as SSA values
MAX_CELLS = 1024  # in any object that must be kept so, because it holds pointers
MAX_UNROLLED = 16  # iterations

_PUNNING = "Reading the bytes of one type as another is not supported. Convert the value instead"


class Objects:
    def __init__(self, state: State) -> None:
        self.state, self.builder, self.emit = state, state.builder, state.builder.emit
        self.views: dict[str, FlatView] = {}  # by the name of the flat buffer
        self.aliases: dict[Buffer, Buffer] = {}  # of a tensor of the signature, with one axis
        self._stacks: dict[Hashable, dict[Hashable, Buffer]] = {}
        self.written: set[Hashable] = set()
        self.accessed: set[Hashable] = set()
        self.barrier: Callable[[], None] = lambda: None

    # Making objects

    def zero(self, type: CppType) -> Scalar:
        if type.number is None:
            return NULL
        return Single(constant(0, REAL)) if type.is_single else constant(0, type.number)

    def registers(self, key: Hashable, name: str, type: CppType, count: int = 1, depth: int | None = None) -> Place:
        if len(type.leaves) * count > MAX_CELLS:
            raise Refusal(f"an object that holds pointers may have {MAX_CELLS} members and elements. Keep indices")
        storage = Registers(key, name, type.size * count, len(self.state.regions) if depth is None else depth)
        self.state.storages[key] = storage
        for start in range(count):
            for offset, leaf in type.leaves:
                self.cell(storage, start * type.size + offset, leaf)
        return Place(Pointer.to(storage), type)

    def cell(self, storage: Registers, offset: int, type: CppType) -> Cell:
        if offset not in storage.cells:
            if not (type.is_scalar or type.kind == "reference"):
                raise Refusal(f"the type {type.name} is not supported")
            if not 0 <= offset <= storage.size - type.size or any(
                offset - k in storage.cells and (storage.cells[offset - k].type or type).size > k for k in range(1, 8)
            ):
                raise Refusal(f"this reaches outside {storage.name or 'an object'}, or into the middle of a number")
            cell = Cell((storage.key, offset), storage.name, type, storage.depth, self.zero(type))
            storage.cells[offset] = self.state.add(cell)
        return storage.cells[offset]

    def variable(self, key: Hashable, name: str, type: CppType, shape: Sequence[Value] = ()) -> Place:
        """Everything starts at zero. `shape` is that of an array."""
        element, counts = type.element, [size.number for size in shape]
        has_pointers = any(leaf.number is None for _, leaf in element.leaves)
        if (not shape and len(type.leaves) <= MAX_REGISTERS) or (has_pointers and None not in counts):
            return self.registers(key, name, type)
        return Place(Pointer.to(self.array(key, name, element, shape)), type)

    def array(self, key: Hashable, name: str, element: CppType, shape: Sequence[Value]) -> Memory:
        leaves = element.leaves
        if any(leaf.number is None and leaf.layout[0] != "pointer" for _, leaf in leaves):
            raise Refusal(f"an array of {element.name} is not supported")
        if any(base.kind != "record" for part in element.parts if part.kind == "record" for base in part.bases):
            raise Refusal(f"an array of {element.name}, whose base class depends on a template, is not supported")
        width = math.gcd(element.size, *(offset for offset, _ in leaves), *(leaf.size for _, leaf in leaves))
        shape = (*shape, constant(element.size // width)) if element.kind == "record" else tuple(shape) or (ONE,)
        return self.allocate(key, name, [leaf.number or INT for _, leaf in leaves], shape, width, element)

    def allocate(
        self,
        key: Hashable,
        name: str,
        types: Sequence[Type],
        shape: Sequence[Value],
        width: int,
        element: CppType | None,
    ) -> Memory:
        group, name = stacks.group(self.state.knowledge, key), name or "array"
        is_flat = len(shape) != 1 and any(self.state.knowledge["flat", each] for each in group)
        stack = tuple(group), self.builder.block, stacks.sizes(self.state, shape), tuple(types)
        if stack not in self._stacks:
            label = " or ".join(dict.fromkeys(group.values())) if len(group) > 1 else name
            layers = [constant(len(group))] if len(group) > 1 else []
            if is_flat and all(size.is_invariant for size in shape):
                self.views[f"{label}#{key}"] = FlatView(None, label, tuple(shape))
                label = f"{label}#{key}"
            own = [*layers, self.size(shape)] if is_flat else [*layers, *shape]
            self._stacks[stack] = {type: self.builder.allocate(label, type, own) for type in dict.fromkeys(types)}
        memory = Memory(key, name, tuple(shape), width, self._stacks[stack], element, self.builder.block, is_flat)
        memory.layer = constant(list(group).index(key)) if len(group) > 1 else None
        self.state.storages[key] = memory
        return memory

    def on_heap(self, allocate: Callable[[Sequence[Value]], Memory], shape: Sequence[Value]) -> Memory:
        """Allocates before the branches that are open, if it can, since such an object may outlive them."""
        depth = max([self.state.loop_depth, *(size.block.depth for size in shape if size.block)])
        if depth < len(self.state.regions):
            for size in shape:
                if not self.state.prover.proves(self.state.prover.of(size)):
                    self.builder.check(self.emit("le", ZERO, size), "a size is negative: ", size, ".")
            shape = [
                size if self.state.prover.proves(self.state.prover.of(size)) else self.emit("max", size, ZERO)
                for size in shape
            ]
        with self.state.at_depth(depth):
            return allocate(shape)

    def size(self, shape: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self.emit, "mul"), shape, ONE)

    def tensor(
        self, key: Hashable, buffer: Buffer, shape: Sequence[Value] | None = None, is_reshaped: bool = False
    ) -> Memory:
        """A tensor of the signature. The code sees `shape`, which is equal at run time unless it is reshaped."""
        memory = Memory(key, buffer.name, tuple(buffer.shape if shape is None else shape), 4, {buffer.type: buffer})
        is_mixed = buffer.role is Role.OUTPUT and len(buffer.shape) != 1 and self.state.knowledge["flat", key]
        if is_mixed or is_reshaped:
            alias = self._alias(buffer, buffer.shape if is_reshaped else memory.shape)
            memory.is_flat, memory.buffers = True, {buffer.type: alias}
        self.state.storages[key] = memory
        return self.add_views(memory)

    def _alias(self, buffer: Buffer, shape: Sequence[Value]) -> Buffer:
        if len(buffer.shape) == 1:
            return buffer
        if buffer not in self.aliases:
            name = f"{buffer.name}#flat"
            self.aliases[buffer] = dataclasses.replace(buffer, name=name, shape=(self.size(buffer.shape),))
            self.views[name] = FlatView(buffer, buffer.name, tuple(shape))
        return self.aliases[buffer]

    # Addresses

    def _units(self, target: Target, count: Value, size: int) -> Value:
        """`count` times `size` bytes, as an offset."""
        width = target.storage.width if isinstance(target.storage, Memory) else 1
        if size % width == 0:
            return self.emit("mul", count, constant(size // width))
        prover = self.state.prover
        units = prover.exact_quotient(polynomials.add({}, prover.of(count), size), polynomials.number(width))
        if units is None:
            raise Refusal(f"this may point into the middle of an element of {target.storage.name}. Count in elements")
        return prover.build(self.builder, units)

    def advance(self, pointer: Pointer, count: Value, size: int) -> Pointer:
        """By `count` objects of `size` bytes."""
        if size < 0:
            raise Refusal("a pointer to a row of run-time size cannot be moved. Index the array")
        if count is ZERO or size == 0:
            return pointer
        targets = [t._replace(offset=self.emit("add", t.offset, self._units(t, count, size))) for t in pointer.targets]
        return pointer._replace(targets=tuple(targets))

    def member(self, place: Place, offset: int, type: CppType) -> Place:
        return Place(self.advance(place.pointer, constant(offset), 1), type)

    def element(self, array: Place, index: Value) -> Place:
        """Keeps the index apart from the others where the array's axes are those of the memory that it is in."""
        type, targets = array.type, []
        for target in array.pointer.targets:
            memory = target.storage
            if isinstance(memory, Memory) and self._has_axes(memory, target, type):
                targets.append(target._replace(index=(*target.index, index)))
            else:
                within = (
                    self.checked(index, constant(type.count), memory.name)
                    if type.count and isinstance(memory, Registers)
                    else index
                )
                targets += self.advance(Pointer((target,)), within, type.inner.size).targets
        return Place(array.pointer._replace(targets=tuple(targets)), type.inner)

    def _has_axes(self, memory: Memory, target: Target, type: CppType) -> bool:
        if (
            memory.element is None
            or memory.is_raw
            or target.offset is not ZERO
            or memory.element.size != type.element.size
        ):
            return False
        sizes = memory.shape[len(target.index) : -1 if memory.element.kind == "record" else None]
        pairs = zip(type.counts[1:], sizes[1:], strict=False)
        return len(sizes) == len(type.counts) and all(count in (None, size.number) for count, size in pairs)

    def checked(self, index: Value, size: Value, name: str, axis: int = 0) -> Value:
        """The index, which raises outside of 0 up to `size`."""
        inside = self.emit("and", self.emit("le", ZERO, index), self.emit("lt", index, size))
        message = (
            "index ",
            index,
            f" is out of range for axis {axis} of {name or 'an array'}, whose size is ",
            size,
            ".",
        )
        self.builder.check(inside, *message)
        if size.number is None or inside is TRUE:
            return index
        return self.emit("min", self.emit("max", index, ZERO), constant(size.number - 1))

    def add_views(self, tensor: Memory) -> Memory:
        """A tensor's elements have the width of the type that the code first reads them as. Each width has a view."""
        for width in (1, 2, 4, 8):
            self.state.storages[tensor.key, width] = dataclasses.replace(tensor, key=(tensor.key, width), width=width)
        return tensor

    def viewed(self, pointer: Pointer, pointee: CppType) -> Pointer:
        """A void pointer, as a pointer to this type. A pointer to bytes counts a floating-point tensor as float."""
        leaves = [leaf for _, leaf in pointee.leaves if leaf.number]
        targets = []
        for target in pointer.targets:
            memory = target.storage
            if isinstance(memory, Memory) and leaves and (memory.key, 4) in self.state.storages:
                is_bytes = not leaves[0].is_floating and next(iter(memory.buffers.values())).type.is_float
                width = 4 if is_bytes else min(leaf.size for leaf in leaves)
                target = target._replace(storage=self.state.storages[memory.key, width])
            targets.append(target)
        return pointer._replace(targets=tuple(targets))

    def is_set(self, pointer: Pointer) -> Value:
        whens = [target.when for target in pointer.targets]
        return functools.reduce(functools.partial(self.emit, "or"), whens, FALSE) if pointer.may_be_null else TRUE

    def compare(self, op: str, a: Pointer, b: Pointer) -> Value:
        """`op` is "eq", "lt" or "le"."""
        result = FALSE
        if op != "lt":
            result = self.emit("and", self.emit("not", self.is_set(a)), self.emit("not", self.is_set(b)))
        for when, x, y, _ in self._meetings(a, b):
            x, y = (ZERO, ZERO) if self.state.prover.equal(x, y) else (x, y)
            holds = (FALSE if op == "lt" else TRUE) if x is y else self.emit(op, x, y)
            result = self.emit("or", result, self.emit("and", when, holds))
        return result

    def distance(self, a: Pointer, b: Pointer, size: int) -> Value:
        """a - b, in objects of `size` bytes."""
        meetings, prover, result = self._meetings(a, b), self.state.prover, None
        if not meetings and a.targets and b.targets:
            raise Refusal("these pointers are into different objects, so they have no difference")
        for when, x, y, width in meetings:
            apart = polynomials.add({}, prover.difference(x, y), width)
            exact = prover.exact_quotient(apart, polynomials.number(size))
            count = prover.build(self.builder, apart if exact is None else exact)
            count = self.emit("div", count, constant(size)) if exact is None else count
            result = self.emit("select", when, count, result) if result else count
        return result or ZERO

    def _meetings(self, a: Pointer, b: Pointer) -> list[tuple[Value, Value, Value, int]]:
        """For each object that both may point into: when they do, their offsets, and the bytes that those count."""
        flat = self.state.flat
        return [
            (self.emit("and", x.when, y.when), flat(x).offset, flat(y).offset, getattr(x.storage, "width", 1))
            for x in a.targets
            for y in b.targets
            if x.storage is y.storage
        ]

    # Reading and writing

    def each(self, pointer: Pointer, action: Callable[[Target], Scalar | None]) -> Scalar | None:
        """Runs the action on the object that the pointer is into at run time."""
        targets = pointer.targets
        is_optional = len(targets) == 1 and any(
            targets[0].when is each.given for each in getattr(targets[0].storage, "buffers", {}).values()
        )
        if pointer.may_be_null and not is_optional:  # the back end checks an optional tensor
            self.builder.check(self.is_set(pointer), "a null pointer was used.")

        if stacked := stacks.as_one(self.state, targets):
            return action(stacked)

        def chain(first: Target, *rest: Target) -> Scalar | None:
            return self.state.branch(first.when, lambda: action(first), lambda: chain(*rest)) if rest else action(first)

        return chain(*targets) if targets else None

    def load(self, place: Place) -> Scalar:
        loaded = self.each(place.pointer, lambda target: self._load(target, place.type))
        return self.zero(place.type) if loaded is None else loaded

    def store(self, place: Place, scalar: Scalar, combine: str = "") -> None:
        """With `combine`, as in `Builder.store`. Only memory can be combined with."""
        self.each(place.pointer, lambda target: self._store(target, place.type, scalar, combine))

    def _load(self, target: Target, type: CppType) -> Scalar | None:
        if isinstance(target.storage, Registers):
            result = None
            for when, cell in self._cells(target, type):
                self.state.note("read", cell.key)
                content = self.zero(type) if cell.content is None else cell.content
                result = content if result is None else self.state.choose(when, content, result)
            return result
        buffer, index = self._access(target, type)
        for key in self._keys(target):
            self.state.note("read", key)
        value = self.builder.load(buffer, index)
        if type.number is None:
            return addresses.decode(self.state, target.storage.identity, value)
        if buffer.role is Role.INPUT and buffer.type is INT and type.is_unsigned and type.size < 8:
            value = self.emit("and", value, constant(2 ** (8 * type.size) - 1))  # the tensor's dtype may be signed
        return self.builder.convert(value, type.number or value.type)

    def _store(self, target: Target, type: CppType, scalar: Scalar, combine: str) -> None:
        if target.storage.read_only:
            raise Refusal(target.storage.read_only)
        if isinstance(target.storage, Registers):
            for when, cell in self._cells(target, type):
                self.state.note("written", cell.key)
                self.state.write(cell, self.state.choose(when, self._fitted(scalar, cell), cell.content))
            return
        buffer, index = self._access(target, type)
        memory = target.storage
        assert isinstance(memory, Memory)
        if isinstance(scalar, Pointer):
            scalar = addresses.encode(self.state, memory, target.storage.identity, scalar)
        if buffer.role is Role.INPUT:
            raise Refusal(f"{memory.name} is an input, so it cannot be changed. Write to a result or a local array")
        if memory.element and memory.element.is_single:
            scalar = reals.for_variable(self.builder, scalar, memory.element)
        value = plain(reals.convert(self.builder, scalar, buffer.type))
        for key in self._keys(target):
            self.written.add(key)
            self.state.note("written", key)
        # A warp runs in step, which code without barriers relies on through volatile shared memory.
        synchronise = self.barrier if type.is_volatile and memory.is_shared else lambda: None
        synchronise()
        self.builder.store(buffer, index, value, combine)
        synchronise()

    def _keys(self, target: Target) -> list[Hashable]:
        """Of the objects that an access may reach."""
        layer = target.storage.layer if isinstance(target.storage, Memory) else None
        is_chosen = layer is not None and layer.number is None
        return (
            list(stacks.group(self.state.knowledge, target.storage.identity))
            if is_chosen
            else [target.storage.identity]
        )

    def _fitted(self, scalar: Scalar, cell: Cell) -> Scalar:
        """A reference or a pointer may have lost the way in which the variable's type was written."""
        if isinstance(scalar, Pointer) or not cell.type or not cell.type.is_floating:
            return scalar
        if cell.type.is_deduced and cell.content is not None:  # `auto` keeps the precision of its first value
            assert not isinstance(cell.content, Pointer)
            return reals.convert(
                self.builder, scalar, reals.SINGLE if isinstance(cell.content, Single) else cell.content.type
            )
        return reals.for_variable(self.builder, scalar, cell.type)

    def _cells(self, target: Target, type: CppType) -> list[tuple[Value, Cell]]:
        """The cells that the address may be that of, and when it is."""
        storage, offset = target.storage, target.offset
        assert isinstance(storage, Registers)
        polynomial = self.state.prover.of(offset) if offset.number is None else polynomials.number(offset.number)
        start = polynomial.get((), 0)
        outside = f"a pointer into {storage.name or 'an object'} reaches outside it."
        if polynomial.keys() <= {()}:
            if not 0 <= start <= storage.size - type.size:
                self.builder.check(FALSE, outside)
                return []
            if start not in storage.cells and storage.depth < self.state.loop_depth:
                raise Refusal(f"this member of {storage.name} is first used inside a loop. Give it a value before")
            cell = self.cell(storage, start, type)
            if cell.type and cell.type.layout != type.layout:
                raise Refusal(f"{storage.name or 'this'} holds {cell.type.name}, not {type.name}. {_PUNNING}")
            return [(TRUE, cell)]
        self.unroll_loops(offset)
        step, (low, high) = math.gcd(*(c for monomial, c in polynomial.items() if monomial)), interval(offset)
        found = [
            (self.emit("eq", offset, constant(position)), cell)
            for position, cell in sorted(storage.cells.items())
            if low <= position <= high
            and (position - start) % step == 0
            and cell.type
            and cell.type.layout == type.layout
        ]
        if len(found) <= (high - low) // step:
            self.builder.check(
                functools.reduce(functools.partial(self.emit, "or"), (w for w, _ in found), FALSE), outside
            )
        return found

    def unroll_loops(self, value: Value | None = None) -> None:
        """Asks the next pass to write out the short loops on which the value depends, or all that are open."""
        for region in self.state.loops:
            count = region.loop.count.number if region.loop and region.loop.count else None
            if count is not None and count <= MAX_UNROLLED and (value is None or region.block.contains(value)):
                self.state.knowledge.learn(("unroll", region.key))

    def _access(self, target: Target, type: CppType) -> tuple[Buffer, tuple[Value, ...]]:
        memory = target.storage
        if isinstance(memory, Opaque) and memory is not EXPIRED:
            raise Refusal(f"{memory.name} cannot be read as memory. Use an array of numbers")
        if not isinstance(memory, Memory):
            raise Refusal(f"{memory.name} cannot be read or written here. Declare it outside the loop or the branch")
        if not self.state.is_open(memory.block):
            raise Refusal(
                f"{memory.name} was made in a branch, with a size from that branch. Make it before the branch"
            )
        self.accessed.update(self._keys(target))
        if memory.is_raw:
            return self._raw_access(memory, self.state.flat(target).offset, type)
        buffer, index = self._indexed(memory, target, type)
        return buffer, (memory.layer, *index) if memory.layer else index

    def _indexed(self, memory: Memory, target: Target, type: CppType) -> tuple[Buffer, tuple[Value, ...]]:
        buffer, shape = self._buffer(memory, type), memory.shape
        index = target.index
        if len(index) == len(shape) - 1 and (
            len(shape) == 1
            or 0 <= (-1 if target.offset.number is None else target.offset.number) < (shape[-1].number or 0)
        ):
            index = (*index, target.offset)
        elif target.offset is not ZERO or len(index) < len(shape):
            index = (self.state.flat(target).offset,) if len(shape) == 1 else None  # type: ignore[assignment]
        if index is not None and not memory.is_flat:
            return buffer, index
        for axis, position in enumerate(index or ()):
            self.checked(position, shape[axis], memory.name, axis)
        position = self.state.flat(target).offset
        if memory.is_flat:
            return buffer, (position,)
        if buffer.role is Role.INPUT:
            return self._alias(buffer, shape), (position,)
        # The builder tracks what a buffer holds by its indices, so all accesses to one that changes must be flat.
        self.state.knowledge.learn(("flat", target.storage.identity))
        return buffer, (position,) * len(shape)

    def _buffer(self, memory: Memory, type: CppType) -> Buffer:
        if memory.element is None:
            buffer = next(iter(memory.buffers.values()))
            if type.number and (buffer.type in (REAL, DOUBLE)) == type.is_floating and type.size == memory.width:
                return buffer
            held = {REAL: "floating-point numbers", DOUBLE: "doubles", INT: "integers", BOOL: "bools"}[buffer.type]
        elif any(leaf.layout == type.layout for _, leaf in memory.element.leaves):
            return memory.buffers[type.number or INT]
        else:
            held = memory.element.name
        raise Refusal(f"{memory.name} holds {held}, but is used as {type.name} here. {_PUNNING}")

    def _raw_access(self, memory: Memory, offset: Value, type: CppType) -> tuple[Buffer, tuple[Value, ...]]:
        if type.number is None or memory.block is None:
            raise Refusal("shared memory cannot hold pointers. Keep indices")

        def elements(bytes: Value) -> Value:
            exact = self.state.prover.exact_quotient(self.state.prover.of(bytes), polynomials.number(type.size))
            return (
                self.emit("div", bytes, constant(type.size))
                if exact is None
                else self.state.prover.build(self.builder, exact)
            )

        key = type.number, type.size
        if key not in memory.buffers:
            with self.state.at_depth(memory.block.depth):
                memory.buffers[key] = self.builder.allocate(memory.name, type.number, (elements(memory.shape[0]),))
        return memory.buffers[key], (elements(offset),)

    def copy(self, destination: Place, source: Place) -> None:
        """Bit for bit."""
        type, leaves = destination.type, destination.type.leaves
        target = source.pointer.targets[0] if source.pointer.targets else None
        if target and isinstance(target.storage, Registers) and (start := target.offset.number) is not None:
            # These include the members of base classes that libclang does not show.
            held = {at - start: cell.type for at, cell in target.storage.cells.items() if 0 <= at - start < type.size}
            leaves = [(at, leaf) for at, leaf in held.items() if leaf] if len(held) > len(leaves) else leaves
        if held_type := _floats_behind(destination, source):
            leaves = [(at, held_type) for at in range(0, type.size, held_type.size)]
        scalars = [self.load(self.member(source, offset, leaf)) for offset, leaf in leaves]
        for (offset, leaf), scalar in zip(leaves, scalars, strict=True):
            self.store(self.member(destination, offset, leaf), scalar)


def _floats_behind(*places: Place) -> CppType | None:
    """Kernels move several floats at once as an `int4`. This is their type, if one of the places is in their array."""
    for place in (each for each in places if all(leaf.kind == "int" for _, leaf in each.type.leaves)):
        for target in place.pointer.targets[:1]:
            element = target.storage.element if isinstance(target.storage, Memory) else None
            if element and element.is_floating and place.type.size % element.size == 0:
                return None if getattr(target.storage, "is_raw", False) else element
    return None
