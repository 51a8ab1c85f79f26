"""The structured SSA form. Values are assigned once; loops and branches are statements that hold blocks.

docs/compiler.md shows it as text. Vectors, masks and launches appear only once a schedule has been applied.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Type(enum.Enum):
    REAL = "real"  # the compute type
    DOUBLE = "double"
    INT = "int"  # 64 bits
    BOOL = "bool"

    __hash__ = object.__hash__  # Enum's own runs in Python, and types are hashed for every value

    @property
    def is_float(self) -> bool:
        return self is REAL or self is DOUBLE


REAL, DOUBLE, INT, BOOL = Type


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """The result of an operation. Inside a block it is also the statement that computes it.

    A value with no block is invariant for the whole call: a constant, an argument, or arithmetic on those.
    """

    op: str
    type: Type
    args: tuple[Value, ...] = ()
    attribute: Any = None  # a constant's number, an argument's key, a load's buffer, or the count of its loop
    block: Block | None = None
    name: str = ""  # for readable code only
    place: str = ""  # the author's "file:line"; statements of every kind have one
    lanes: int = 0  # of a vector. A scalar operand of a vector operation stands for all lanes
    mask: Value | None = None  # the lanes that a vector load reads
    linear: dict[Value, int] | None = None  # cached by ranges.linear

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
    ARRAY = "array"  # local, and starts as zeros
    TAPE = "tape"  # local, made by the compiler: neither zeroed nor checked
    ROW = "row"  # local, and not zeroed: it holds an item's part of a tensor


class Sharing(enum.Enum):
    """What items may do to one element of a tensor that they write."""

    COMBINED = "combined"  # any number may add to it, or take a maximum or minimum with it
    EXCLUSIVE = "exclusive"  # one item has it to itself
    MIXED = "mixed"  # either of those, element by element
    SEGMENTED = "segmented"  # exclusive, on the strength of a check that its `segments` are in order


class Segments(NamedTuple):
    """See segments.py."""

    offsets: str  # an input
    item: int  # the position of the item's index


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
    doubled: bool = False  # held as doubles, so that long sums in it stay accurate
    ordered: bool = False  # additions to it must happen in the order written
    sharing: Sharing = Sharing.COMBINED
    segments: Segments | None = None
    is_covered: bool = False  # every element is assigned before any is read, so it need not start as zeros
    unmerged: tuple[Value, ...] = ()  # the declared shape, if `shape` merges axes of it; see recover/axes.py
    is_guessed: bool = False  # an index out of range asks for the careful variant; see recover/guesses.py
    copy_of: Buffer | None = None  # a scratch buffer starts as this input, or else as zeros
    memory: str = ""  # where a local array lies; see lower/memory.py and schedule/cuda/placement.py
    is_atomic: bool = False  # on CUDA, threads of one team may combine values into one element at once

    @property
    def holds_doubles(self) -> bool:
        return self.doubled or (self.type is DOUBLE and (self.wide or self.is_local))

    @property
    def is_dense(self) -> bool:
        """Whether the tensor must be contiguous."""
        return bool(self.unmerged)

    @property
    def is_local(self) -> bool:
        return self.role is Role.ARRAY or self.role is Role.TAPE or self.role is Role.ROW


@dataclass(eq=False, repr=False)
class Block:
    parent: Block | None = None
    is_loop: bool = False
    statements: list[Statement] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)  # of a branch: one for each result of its If
    is_task: bool = False  # the body of a launch. Nothing is hoisted out of it

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    def contains(self, value: Value) -> bool:
        """Whether the value is defined in this block or below it."""
        return self.encloses(value.block)

    def encloses(self, block: Block | None) -> bool:
        while block and block is not self:
            block = block.parent
        return block is self


@dataclass(eq=False, repr=False)
class Store:
    buffer: Buffer
    index: tuple[Value, ...]
    value: Value
    combine: str = ""  # an operation, such as "add" or "max", that combines it with the element; "" replaces that
    place: str = ""
    mask: Value | None = None  # the lanes that a vector store writes
    spills: bool = False  # an addition that now and then moves a large sum aside, until a "settle" action

    @property
    def adds(self) -> bool:
        return self.combine == "add"


@dataclass(eq=False, repr=False)
class Allocate:
    buffer: Buffer
    place: str = ""


@dataclass(eq=False, repr=False)
class Grow:
    """Makes the first axis of a tape at least `size` long, and keeps the elements that it has."""

    buffer: Buffer
    size: Value
    place: str = ""


@dataclass(eq=False, repr=False)
class Check:
    """Raises if the condition is false. With no message, it asks for the careful variant of a derivative instead."""

    condition: Value
    message: tuple[str | Value, ...]
    place: str = ""
    is_precondition: bool = False  # it is invariant, and is made once before the items, even if there are none


@dataclass(eq=False, repr=False)
class Action:
    """A statement that the target's headers implement. `operations.ACTIONS` says what each does."""

    op: str
    buffers: tuple[Buffer, ...] = ()  # it writes the first, and reads the others
    args: tuple[Value, ...] = ()
    attribute: Any = None
    mask: Value | None = None
    place: str = ""
    spills: bool = False  # as of a Store
    is_watched: bool = False  # it asks for the careful variant if it writes a number that is not finite


class Contraction(NamedTuple):
    """Of a "multiply" or an "outer_add": how far the matrix's index moves on each axis, for a step of j and of k."""

    row_steps: tuple[int, ...]
    column_steps: tuple[int, ...]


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
    ordered: bool = False  # if it is a sum, its terms must be added in the order written
    stripes: int = 0  # or else in this many SIMD lanes, which is a fixed order too; see rounding.stripe
    reduction: str = ""  # an operation such as "add", once reductions.mark has run; or "first" or "last"
    follows: Carried | None = None  # with "first" and "last": the extreme whose position this is


class Share(NamedTuple):
    """A buffer that several tasks of a launch combine values into."""

    buffer: Buffer
    axes: tuple[int, ...]  # of the launch: tasks that differ along these may reach one element
    combine: str
    across_lanes: bool = False  # on CUDA, tasks that run side by side add up their terms, and one of them stores that
    is_written_once: bool = False  # on CUDA; see schedule/cuda/copies.py


class Launch(NamedTuple):
    """Marks a loop whose iterations are tasks, which run at once. Its count is a "tasks" value."""

    fastest: int  # the axis along which SIMD lanes, or neighbouring GPU threads, run; or -1
    unit: int = 1  # that axis is cut at multiples of this
    team: int = 1  # on CUDA, the threads that run each task together
    shares: tuple[Share, ...] = ()
    work: Value | None = None  # an estimate of the operations of one item
    lanes: int = 1  # on CUDA, the neighbouring tasks that take every step together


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
    is_item: bool = False  # it stands for an index of `over`, so `Buffer.sharing` holds among its iterations
    place: str = ""
    label: str = ""  # by which a schedule names it
    launch: Launch | None = None
    origin: str = ""  # "reversed" in a backward; "made" if it is none of the author's, as a copy is; or "threads"
    is_unrolled: bool | None = None  # whether the C++ compiler is to write it out; None leaves that to it

    @property
    def is_counted(self) -> bool:
        return self.count is not None and self.proceed is None

    @property
    def is_over_threads(self) -> bool:
        """Whether it stands for the threads of a block, in the form that `Launched` has."""
        return self.origin == "threads"


Statement = Value | Store | Allocate | Grow | Check | Action | If | For


@dataclass(eq=False, repr=False)
class Procedure:
    """`body` runs once for each combination of the indices in `items`."""

    items: list[Value]
    body: Block
    tensors: list[Buffer]  # inputs, outputs and scratch, in the order of the signature
    has_short_offsets: bool = False  # within each tensor, they fit 32 bits
    short: Container[Value] = ()  # the integers that do
    as_launched: Callable[[], Launched] | None = None  # of a body that launches a kernel with barriers, as it is read

    def with_role(self, role: Role) -> list[Buffer]:
        return [tensor for tensor in self.tensors if tensor.role is role]

    def statements(self) -> list[Statement]:
        """All of them, in program order."""
        return walk(*self.body.statements)

    def loops(self) -> list[For]:
        return [each for each in self.statements() if isinstance(each, For)]


class Launched(NamedTuple):
    """A second form of a body, in which kernels with barriers keep their blocks and threads."""

    procedure: Procedure
    assigned: frozenset[str]  # the results of which it assigns every element
    decides_by_sums: bool  # see recover/decisions.py


_invariants: dict[tuple[Any, ...], Value] = {}


def invariant(op: str, type: Type, args: tuple[Value, ...] = (), attribute: Any = None) -> Value:
    """Equal invariant values are one object, so `is` compares them."""
    key = op, type, args, repr(attribute)
    return _invariants.get(key) or _invariants.setdefault(key, Value(op, type, args, attribute))


def constant(number: Any, type: Type = INT) -> Value:
    return invariant("constant", type, (), (int if type is INT else bool if type is BOOL else float)(number))


def argument(type: Type, *key: str | int) -> Value:
    """A number that the call supplies. The key is one of:

    ("size", dimension), ("scalar", parameter), ("item", tuple parameter, position), ("is", parameter, string),
    ("given", optional tensor), ("needed", result of a derivative), ("dense", input with no gaps between its rows).
    """
    return invariant("argument", type, (), key)


ZERO, ONE, TRUE, FALSE = constant(0), constant(1), constant(True, BOOL), constant(False, BOOL)


def blocks(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For) else ()


def walk(*statements: Statement) -> list[Statement]:
    """These statements and all inside them, in program order."""
    found: list[Statement] = []
    for statement in statements:
        found.append(statement)
        if isinstance(statement, For):
            found += walk(*statement.body.statements)
        elif isinstance(statement, If):
            found += walk(*statement.then.statements, *statement.otherwise.statements)
    return found


def operands(statement: Statement) -> list[Value]:
    """The values that the statement itself uses, with those that its blocks hand to it."""
    match statement:
        case Value() | Action():
            return [*statement.args, statement.mask] if statement.mask else list(statement.args)
        case Store():
            return [*statement.index, statement.value, *([statement.mask] if statement.mask else [])]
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


def buffers(statement: Statement) -> tuple[Buffer, ...]:
    """Those that the statement itself touches. A prefetch touches none."""
    if isinstance(statement, Value):
        return (statement.attribute,) if statement.op == "load" else ()
    if isinstance(statement, Action):
        return () if statement.op == "prefetch" else statement.buffers
    return (statement.buffer,) if isinstance(statement, Store | Allocate | Grow) else ()


@dataclass(frozen=True)
class Site:
    """A load or a store, and the loops and branches around it, outermost first."""

    statement: Value | Store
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
    def combine(self) -> str:
        return self.statement.combine if isinstance(self.statement, Store) else ""

    @property
    def adds(self) -> bool:
        return self.combine == "add"


def sites(block: Block) -> dict[Buffer, list[Site]]:
    """Every access in the block, by buffer and in program order."""
    found: dict[Buffer, list[Site]] = {}

    def visit(block: Block, around: tuple[For | If, ...]) -> None:
        for statement in block.statements:
            if isinstance(statement, For | If):
                for inner in blocks(statement):
                    visit(inner, (*around, statement))
            elif isinstance(statement, Value | Store) and (accessed := access(statement)):
                found.setdefault(accessed[0], []).append(Site(statement, *accessed, around))

    visit(block, ())
    return found
