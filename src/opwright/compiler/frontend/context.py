"""What all parts of the reader share: the open calls, their variables, and the ways to reach the other parts."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.compiler.frontend import addresses, reals
from opwright.compiler.frontend.integers import Integers
from opwright.compiler.frontend.memory import Objects
from opwright.compiler.frontend.state import State
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, Field, type_of
from opwright.compiler.frontend.unit import Unit
from opwright.compiler.frontend.values import (
    Cell,
    Number,
    Opaque,
    Operand,
    Place,
    Pointer,
    Refusal,
    Scalar,
    Storage,
    plain,
)
from opwright.compiler.ir import BOOL, DOUBLE, FALSE, INT, ONE, TRUE, ZERO, Block, Buffer, For, Value, constant

MAX_CALL_DEPTH = 64
MAX_CALLS = 20_000


class Exit(NamedTuple):
    """`return`, `break` and `continue` set a flag, which the statements after them test."""

    kind: str  # "function", "loop", "iteration" or "switch"
    flag: Cell


@dataclass(eq=False)
class Frame:
    """The body, or one call."""

    function: Node
    site: Node | None  # the author's line from which it was called
    depth: int  # how many loops and branches were open then
    this: Pointer | None = None
    is_discarded: bool = False  # nothing uses the result
    variables: dict[Node, Place] = field(default_factory=dict)
    exits: list[Exit] = field(default_factory=list)  # outermost first
    result: Operand = None  # from a `return` that is certain
    merged: Place | None = None  # holds the result if there are several


@dataclass(eq=False)
class Launch:
    """The kernel that is being read."""

    key: Hashable
    indices: Mapping[str, Sequence[Value]]  # threadIdx and its kin
    block: Block  # runs once for each block of threads
    shared_bytes: Value
    thread: Value | None  # its number in the block, if one loop runs over all threads
    shared: dict[Hashable, Place] = field(default_factory=dict)


class Adoption(NamedTuple):
    """A tensor that the code allocates is a result of the operator."""

    result: str
    is_reshaped: bool


class Context(abc.ABC):
    def __init__(self, unit: Unit, state: State, shape_arguments: set[Value]) -> None:
        self.unit, self.state, self.builder, self.emit = unit, state, state.builder, state.builder.emit
        self.objects, self.integers = Objects(state), Integers(state, shape_arguments)
        self.frames: list[Frame] = []
        self.node: Node | None = None  # the author's code that is being read, for errors
        self.naming = ""  # the variable that is being initialised, after which new arrays are named
        self.globals: dict[Node, Place] = {}
        self.captures: dict[Node, dict[Node | None, Field]] = {}  # of each closure's class; None is `this`
        self.launch: Launch | None = None
        self.barriers: set[For] = set()
        self.thread_loops: set[For] = set()  # of the kernels that have barriers
        self.exchanges: set[Buffer] = set()  # through which shuffles pass
        self.results: dict[str, Buffer] = {}
        self.allocations: dict[Hashable, list[tuple[Value, bool]]] = {}  # of tensors: the branches that they are in
        self.adoptions: dict[Hashable, Adoption] = {}  # that the next pass may make
        self.asked_device = False
        self._opaque: dict[object, Storage] = {}
        self._calls = 0

    @abc.abstractmethod
    def evaluate(self, node: Node, is_discarded: bool = False) -> Operand:
        """Runs an expression. An object is not read yet, so that it can be assigned."""

    @abc.abstractmethod
    def execute(self, node: Node) -> None:
        """Runs a statement."""

    @abc.abstractmethod
    def construct(self, place: Place, constructor: Node, arguments: Sequence[Node | Place]) -> None:
        """Runs a constructor on an object that is all zeros."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def locate(self, node: Node) -> None:
        """Statements and errors are attributed to the author's line, even inside a stand-in header."""
        if "place" not in node.memo:
            node.memo["place"] = self.unit.place(node.position) if self.unit.is_authors(node.position) else ""
        if node.memo["place"]:
            self.node, self.builder.place = node, node.memo["place"]

    def is_stand_in(self, declaration: Node) -> bool:
        return not self.unit.is_authors(declaration.position)

    @contextlib.contextmanager
    def call(self, function: Node, this: Pointer | None = None, key: Hashable = None) -> Iterator[Frame]:
        self._calls += 1
        if len(self.frames) > MAX_CALL_DEPTH or self._calls > MAX_CALLS:
            raise Refusal(
                f"a body may make {MAX_CALLS} calls, {MAX_CALL_DEPTH} deep, since each is written out in place. "
                "Replace recursion by a loop"
            )
        self.unit.check(function)
        scope, site = self.state.scope, self.node
        self.state.scope = key or self.state.key(function)
        self.frames.append(Frame(function, site, len(self.state.regions), this))
        yield self.frame
        self.frames.pop()
        self.state.scope = scope
        if site:
            self.locate(site)

    @contextlib.contextmanager
    def exit(self, kind: str) -> Iterator[Cell]:
        self.frame.exits.append(Exit(kind, flag := self.state.flag(kind)))
        yield flag
        self.frame.exits.pop()

    def leave(self, *kinds: str) -> None:
        """Sets the flags up to that of the innermost statement of these kinds."""
        for each in reversed(self.frame.exits):
            self.state.write(each.flag, TRUE)
            if each.kind in kinds:
                return

    def unless_left(self, run: Callable[[], None]) -> None:
        """Reads statements that run where no early exit has been taken."""
        left = self.frame.exits[-1].flag.content
        assert isinstance(left, Value)

        def cleared() -> None:
            for each in self.frame.exits:  # each is set only together with those inside it
                self.state.write(each.flag, FALSE)
            run()

        run() if left is FALSE else self.state.branch(self.emit("not", left), cleared)

    def opaque(self, payload: object, name: str) -> Pointer:
        """Equal payloads give equal pointers."""
        if payload not in self._opaque:
            key = self.state.knowledge.number(("opaque", payload))
            self._opaque[payload] = self.state.storages[key] = Opaque(key, name, payload)
        return Pointer.to(self._opaque[payload])

    def read(self, operand: Operand) -> Scalar:
        if operand is None:
            raise Refusal("this has no value")
        if not isinstance(operand, Place):
            return operand
        if operand.type.kind in ("array", "function"):
            return operand.pointer
        if not operand.type.is_scalar:
            raise Refusal(f"the type {operand.type.name} is not supported here")
        return self.objects.load(operand)

    def scalar(self, node: Node) -> Scalar:
        return self.read(self.evaluate(node))

    def number(self, node: Node) -> Number:
        if isinstance(scalar := self.scalar(node), Pointer):
            raise Refusal("a pointer cannot be used as a number")
        return scalar

    def integer(self, node: Node) -> Value:
        return self.builder.convert(plain(self.number(node)), INT)

    def condition(self, node: Node) -> Value:
        return self.truth(self.scalar(node))

    def pointer(self, node: Node) -> Pointer:
        scalar = self.scalar(node)
        assert isinstance(scalar, Pointer)
        return scalar

    def place(self, node: Node) -> Place:
        """The object, or a temporary that holds the value."""
        operand = self.evaluate(node)
        return operand if isinstance(operand, Place) else self.temporary(node, type_of(node), self.read(operand))

    def temporary(self, origin: Hashable, type: CppType, scalar: Scalar | None = None, name: str = "") -> Place:
        place = self.objects.variable(self.state.key(origin), name, type, [constant(n) for n in type.counts])
        if scalar is not None:
            self.objects.store(place, scalar)
        return place

    def field(self, place: Place, name: str) -> Place:
        found = place.type.field(name)
        return self.objects.member(place, found.offset, found.type)

    def truth(self, scalar: Scalar) -> Value:
        if isinstance(scalar, Pointer):
            return self.objects.is_set(scalar)
        value = plain(scalar)
        return self.builder.convert(value, BOOL) if value.number is None else constant(value.number != 0, BOOL)

    def convert(self, scalar: Scalar, source: CppType, to: CppType) -> Scalar:
        """A conversion to a floating-point type is left to whatever uses the number; see reals.py."""
        if to.kind == "bool":
            return self.truth(scalar)
        if to.kind == "pointer":
            if isinstance(scalar, Pointer):
                return self.objects.viewed(scalar, to.inner) if source.inner.kind == "void" else scalar
            if plain(scalar).number == 0:
                return Pointer((), may_be_null=True)
        if isinstance(scalar, Pointer) and to.kind == "int":
            return self.integers.wrap(addresses.address(self.state, scalar), to)
        if isinstance(scalar, Pointer) or to.number is None:
            raise Refusal(f"a conversion from {source.name} to {to.name} is not supported")
        value, emit = plain(scalar), self.emit
        if to.is_floating:
            if source.layout == ("int", 8, True) and not self.integers.is_natural(value):
                half = self.builder.convert(emit("or", emit("ushr", value, ONE), emit("and", value, ONE)), DOUBLE)
                return emit(
                    "select", emit("lt", value, ZERO), emit("add", half, half), self.builder.convert(value, DOUBLE)
                )
            return scalar
        if source.is_floating and value.type not in (INT, BOOL):
            whole = reals.to_integer(self.builder, scalar)
            if to.layout != ("int", 8, True) or self.integers.is_natural(whole):
                return whole
            top = constant(2**63, value.type)
            beyond = emit("xor", self.builder.convert(emit("sub", value, top), INT), constant(-(2**63)))
            return emit("select", emit("le", top, value), beyond, whole)
        value = self.builder.convert(value, INT)
        widens = source.size < to.size and (source.is_unsigned or not to.is_unsigned)
        return value if source.layout == to.layout or source.kind == "bool" or widens else self.integers.wrap(value, to)
