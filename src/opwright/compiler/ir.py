"""The structured SSA form. Values are assigned once; loops and branches are statements that hold blocks."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


class Type(enum.Enum):
    REAL = "real"  # the compute type, and the only one with derivatives
    DOUBLE = "double"  # arithmetic on literals and integers, such as n * 0.5
    INT = "int"  # 64 bits
    BOOL = "bool"


REAL, DOUBLE, INT, BOOL = Type


@dataclass(eq=False, repr=False)
class Value:
    """The result of an operation. Inside a block it is also the statement that computes it.

    A value with no block is fixed for the whole call: a constant, an argument, or arithmetic on those.
    """

    op: str
    type: Type
    args: tuple[Value, ...] = ()
    attribute: Any = None  # a constant's number, an argument's key, a load's buffer, an index's count
    block: Block | None = None
    name: str = ""  # for readable code only
    place: str = ""  # the author's "file:line"; statements of every kind have one

    @property
    def is_invariant(self) -> bool:
        return self.block is None

    @property
    def number(self) -> Any:
        """None unless it is a constant."""
        return self.attribute if self.op == "constant" else None


class Role(enum.Enum):
    INPUT = "input"
    OUTPUT = "output"
    SCRATCH = "scratch"  # has the shape of a result, but is not returned
    ARRAY = "array"  # declared in the body
    TAPE = "tape"  # an array that the compiler made: neither zeroed nor checked
    ROW = "row"  # likewise, for an item's part of an output


@dataclass(eq=False, repr=False)
class Buffer:
    """A tensor or a local array."""

    name: str
    type: Type
    shape: tuple[Value, ...]
    role: Role
    like: str = ""  # the declared tensor whose shape and dtype it has
    given: Value | None = None  # of an optional input
    needed: Value | None = None  # of a gradient: whether this call asks for it
    wide: bool = False  # held in the compute type even if its dtype is a half type
    copy_of: Buffer | None = None  # a scratch buffer starts as this input, or else as zeros

    @property
    def is_local(self) -> bool:
        return self.role in (Role.ARRAY, Role.TAPE, Role.ROW)


@dataclass(eq=False, repr=False)
class Block:
    parent: Block | None = None
    is_loop: bool = False
    statements: list[Statement] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)  # of a branch: one for each result of its If

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    def contains(self, value: Value) -> bool:
        """Whether the value is defined in this block or below it."""
        block = value.block
        while block and block is not self:
            block = block.parent
        return block is self


@dataclass(eq=False, repr=False)
class Store:
    buffer: Buffer
    index: tuple[Value, ...]
    value: Value
    combine: str = ""  # "add", "max", "min", "fmax" or "fmin" combines the value with the element; "" replaces it
    place: str = ""

    @property
    def adds(self) -> bool:
        return self.combine == "add"


@dataclass(eq=False, repr=False)
class Allocate:
    buffer: Buffer
    place: str = ""


@dataclass(eq=False, repr=False)
class Grow:
    """Makes a tape hold at least `size` elements, and keeps those that it has."""

    buffer: Buffer
    size: Value
    place: str = ""


@dataclass(eq=False, repr=False)
class Check:
    condition: Value
    message: tuple[str | Value, ...]
    place: str = ""


@dataclass(eq=False, repr=False)
class If:
    condition: Value
    then: Block
    otherwise: Block
    results: list[Value]
    place: str = ""


@dataclass(eq=False, repr=False)
class Carried:
    """A variable that a loop changes."""

    initial: Value
    value: Value  # at the start of an iteration
    next: Value  # at its end
    result: Value  # after the loop
    ordered: bool = False  # a sum whose terms must be added in order


@dataclass(eq=False, repr=False)
class For:
    """`index` runs from 0 up to `count`, or without bound. An iteration whose `proceed` is false is the last."""

    count: Value | None
    index: Value
    body: Block
    iterations: Value  # how many ran
    carried: list[Carried] = field(default_factory=list)
    proceed: Value | None = None
    is_parallel: bool = False  # the author promises that its iterations are items
    place: str = ""

    @property
    def is_counted(self) -> bool:
        return self.count is not None and self.proceed is None


Statement = Value | Store | Allocate | Grow | Check | If | For


@dataclass(eq=False, repr=False)
class Procedure:
    """`body` runs once for each combination of the indices in `items`."""

    items: list[Value]
    body: Block
    tensors: list[Buffer]  # inputs, outputs and scratch, in the order of the signature

    def with_role(self, role: Role) -> list[Buffer]:
        return [tensor for tensor in self.tensors if tensor.role is role]


_invariants: dict[tuple[Any, ...], Value] = {}


def invariant(op: str, type: Type, args: tuple[Value, ...] = (), attribute: Any = None) -> Value:
    """Equal fixed values are one object, so `is` compares them."""
    return _invariants.setdefault((op, type, args, repr(attribute)), Value(op, type, args, attribute))


def constant(number: Any, type: Type = INT) -> Value:
    convert = {INT: int, BOOL: bool}.get(type, float)
    return invariant("constant", type, (), convert(number))


def argument(type: Type, *key: str | int) -> Value:
    """A number that the call supplies. The key is one of:

    ("size", dimension), ("scalar", parameter), ("item", tuple parameter, position), ("is", parameter, string),
    ("given", optional tensor), ("needed", result of a derivative).
    """
    return invariant("argument", type, (), key)


ZERO, ONE, TRUE, FALSE = constant(0), constant(1), constant(True, BOOL), constant(False, BOOL)


def blocks(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For) else ()


def walk(*statements: Statement) -> Iterator[Statement]:
    """These statements and all inside them, in program order."""
    for statement in statements:
        yield statement
        for block in blocks(statement):
            yield from walk(*block.statements)


def operands(statement: Statement) -> list[Value]:
    """The values that the statement itself uses, with those that its blocks hand to it."""
    match statement:
        case Value():
            return list(statement.args)
        case Store():
            return [*statement.index, statement.value]
        case Allocate():
            return list(statement.buffer.shape)
        case Grow():
            return [statement.size]
        case Check():
            return [statement.condition, *(part for part in statement.message if isinstance(part, Value))]
        case If():
            return [statement.condition, *statement.then.yields, *statement.otherwise.yields]
        case For():
            carried = [value for each in statement.carried for value in (each.initial, each.next)]
            return [value for value in (statement.count, statement.proceed, *carried) if value]


def defined(statement: Statement) -> list[Value]:
    """The values that later statements of the same block may use."""
    if isinstance(statement, For):
        return [statement.iterations, *(each.result for each in statement.carried)]
    if isinstance(statement, If):
        return statement.results
    return [statement] if isinstance(statement, Value) else []


def access(statement: Statement) -> tuple[Buffer, tuple[Value, ...]] | None:
    """The buffer and the index of a load or a store."""
    if isinstance(statement, Store):
        return statement.buffer, statement.index
    if isinstance(statement, Value) and statement.op == "load":
        return statement.attribute, statement.args
    return None


@dataclass(frozen=True)
class Site:
    """A load or a store, and the loops and branches around it, outermost first."""

    statement: Statement
    buffer: Buffer
    index: tuple[Value, ...]
    around: tuple[For | If, ...]

    @property
    def loops(self) -> list[For]:
        return [each for each in self.around if isinstance(each, For)]

    @property
    def is_store(self) -> bool:
        return isinstance(self.statement, Store)

    @property
    def adds(self) -> bool:
        return isinstance(self.statement, Store) and self.statement.adds


def sites(block: Block) -> dict[Buffer, list[Site]]:
    """Every access in the block, by buffer and in program order."""
    found: dict[Buffer, list[Site]] = {}

    def visit(block: Block, around: tuple[For | If, ...]) -> None:
        for statement in block.statements:
            if accessed := access(statement):
                found.setdefault(accessed[0], []).append(Site(statement, *accessed, around))
            elif isinstance(statement, For | If):
                for inner in blocks(statement):
                    visit(inner, (*around, statement))

    visit(block, ())
    return found
