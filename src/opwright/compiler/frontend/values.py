"""What an expression gives: a number, a pointer, or the place of an object."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.compiler.frontend.types import CppType
from opwright.compiler.ir import TRUE, ZERO, Block, Buffer, Value


class Refusal(Exception):
    """Code that is not supported. The reader adds the line and the chain of calls."""


class Single(NamedTuple):
    """A `float` that holds no tensor's value. It has 32 bits even where the compute type has 64."""

    value: Value


@dataclass(eq=False)
class Storage:
    """One object, which pointers may point into."""

    key: Hashable  # the same in each pass over the body
    name: str
    read_only: str = field(default="", kw_only=True)  # why it cannot be written

    @property
    def identity(self) -> Hashable:
        """The same for all the widths at which a tensor is viewed."""
        return self.key[0] if isinstance(self.key, tuple) else self.key


@dataclass(eq=False)
class Cell:
    """One number or pointer that is kept as SSA values."""

    key: Hashable
    name: str
    type: CppType | None  # None for the reader's own flags
    depth: int  # how many loops and branches were open when it was made
    content: Scalar | None = None


@dataclass(eq=False)
class Registers(Storage):
    """A variable or a small struct. Offsets into it are in bytes."""

    size: int
    depth: int
    cells: dict[int, Cell] = field(default_factory=dict)


@dataclass(eq=False)
class Memory(Storage):
    """A tensor or an array. Offsets into it count elements of `width` bytes.

    An array of structs has one more axis for the members, and a buffer for each type of number among them.
    """

    shape: tuple[Value, ...]
    width: int
    buffers: dict[Hashable, Buffer]
    element: CppType | None = None  # None for a tensor, which may be read at any width
    block: Block | None = None  # where it was allocated
    is_flat: bool = False  # its buffers have one axis
    layer: Value | None = None  # its index on an extra first axis of its buffers; see stacks.py
    is_shared: bool = False
    is_raw: bool = False  # dynamic shared memory, which has a buffer for each type that it is used as


@dataclass(eq=False)
class Opaque(Storage):
    """What can be pointed to but holds no numbers: a function, a string, or a parameter that is one of some strings."""

    payload: object


class Target(NamedTuple):
    """The address is that of `index`, which has the first axes of a Memory, plus `offset`."""

    storage: Storage
    offset: Value = ZERO
    index: tuple[Value, ...] = ()  # type: ignore[assignment]
    when: Value = TRUE


class Pointer(NamedTuple):
    """The objects that it may point into. At run time the `when` of one holds, or of none if it is null."""

    targets: tuple[Target, ...]
    may_be_null: bool = False

    @classmethod
    def to(cls, storage: Storage) -> Pointer:
        return cls((Target(storage),))


class Place(NamedTuple):
    """An object, which has not been read yet."""

    pointer: Pointer
    type: CppType


NULL = Pointer((), may_be_null=True)
EXPIRED = Opaque("expired", "an object of an earlier iteration", None)

Number = Value | Single
Scalar = Number | Pointer
Operand = Scalar | Place | None


def plain(number: Number) -> Value:
    return number.value if isinstance(number, Single) else number
