"""What names mean at one point of a body, and how the values of variables merge after a branch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from opwright.compiler.builder import Builder
from opwright.compiler.frontend.arithmetic import CppType, common_type
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.ir import BOOL, FALSE, Block, Buffer, Type, Value

MAX_DEPTH = 48  # of loops and branches together
MAX_LOOP_DEPTH = 8
MAX_OPERATIONS = 4000


@dataclass(eq=False)
class Variable:
    name: str
    type: CppType
    value: Value
    is_const: bool = False

    def assign(self, value: Value) -> None:
        if not value.is_invariant:
            value.name = value.name or self.name
        self.value = value


@dataclass(frozen=True)
class Element:
    """A tensor or an array, or with indices a row or an element of it."""

    buffer: Buffer
    index: tuple[Value, ...] = ()
    is_number: bool = False  # it has all its indices
    type: CppType | None = None  # as an array was declared


@dataclass(frozen=True)
class Choice:
    """A parameter that is one of some strings."""

    name: str
    choices: tuple[str, ...]


@dataclass(frozen=True)
class Seed:
    tensor: Buffer


Meaning = Variable | Element | CppType | Choice | Seed | tuple[Value, ...]
Arm = Callable[[], Value | None]


@dataclass
class Frame:
    """The body, or one call of a helper. `break`, `continue` and `return` set flags that later statements test."""

    namespace: tuple[str, ...]
    skipping: Variable  # the rest of this iteration, or of the function
    returned: Variable
    result_type: CppType | None = None  # of an `auto` function, not known before its first `return`
    results: dict[Type, Variable] = field(default_factory=dict)  # so there is a variable for each type
    broken: Variable | None = None  # of the innermost loop
    scopes: list[dict[str, Meaning]] = field(default_factory=list)


class Scopes:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.variables: list[Variable] = []  # all that are alive, in every frame
        self.frames: list[Frame] = []

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def find(self, name: str) -> Meaning | None:
        return next((scope[name] for scope in reversed(self.frame.scopes) if name in scope), None)

    def bind(self, node: Node, name: str, meaning: Meaning) -> None:
        if name in self.frame.scopes[-1]:
            node.refuse(f"{name} is already a name here. Choose another")
        self.frame.scopes[-1][name] = meaning

    def variable(self, name: str, type: CppType, value: Value, is_const: bool = False) -> Variable:
        self.variables.append(variable := Variable(name, type, value, is_const))
        variable.assign(value)
        return variable

    def flag(self, name: str) -> Variable:
        return self.variable(name, CppType(BOOL), FALSE)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        alive = len(self.variables)
        self.frame.scopes.append({})
        yield
        self.frame.scopes.pop()
        del self.variables[alive:]

    @contextlib.contextmanager
    def call(self, namespace: tuple[str, ...]) -> Iterator[Frame]:
        alive = len(self.variables)
        self.frames.append(Frame(namespace, self.flag("skipping"), self.flag("returned"), scopes=[{}]))
        yield self.frame
        self.frames.pop()
        del self.variables[alive:]

    def branch(self, node: Node, condition: Value, then: Arm, otherwise: Arm = lambda: None) -> Value | None:
        """Reads both arms, and gives each variable its value after either. Merges what the arms return likewise."""
        self.check_limits(node)
        variables = list(self.variables)
        before = [variable.value for variable in variables]
        blocks, after, returned = [], [], []
        for arm in (then, otherwise):
            with self.builder.branch() as block, self.scope():
                returned.append(arm())
            blocks.append(block)
            after.append([variable.value for variable in variables])
            for variable, value in zip(variables, before, strict=True):
                variable.value = value
        values = [value for value in returned if value]
        for block, own, value in zip(blocks, after, values, strict=False):
            with self.builder.branch(block):
                own.append(self.builder.convert(value, common_type(*values)))
        merged = self.builder.join(condition, blocks[0], blocks[1], list(zip(*after, strict=True)))
        for variable, value in zip(variables, merged, strict=False):
            variable.assign(value)
        return merged[-1] if values else None

    def check_limits(self, node: Node) -> None:
        block: Block | None = self.builder.block
        depth, loops = self.builder.block.depth, 0
        while block:
            loops, block = loops + block.is_loop, block.parent
        if loops > MAX_LOOP_DEPTH or depth > MAX_DEPTH:
            node.refuse(
                f"a body may nest {MAX_LOOP_DEPTH} loops, and {MAX_DEPTH} loops, branches and early exits in all. "
                "Split the operator"
            )
        if self.builder.size > MAX_OPERATIONS:
            node.refuse(
                f"a body may have {MAX_OPERATIONS} operations, with its helpers written out. Split the operator"
            )
