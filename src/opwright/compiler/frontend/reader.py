"""Reads a whole body, with all that it calls written out in place."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opwright.compiler import dead_code, ir
from opwright.compiler.frontend import calls, expressions, launches, statements, tensors, unit
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.headers import WITH_CUDA
from opwright.compiler.frontend.intrinsics import Choice
from opwright.compiler.frontend.state import Knowledge, State
from opwright.compiler.frontend.syntax import Node, Source
from opwright.compiler.frontend.types import type_of
from opwright.compiler.frontend.values import Memory, Operand, Place, Refusal
from opwright.compiler.ir import BOOL, INT, REAL, Buffer, Procedure, Role, Type, Value
from opwright.compiler.recover import barriers, recovery, shuffles
from opwright.compiler.recover.proofs import Prover
from opwright.errors import DeclarationError

MAX_CHARACTERS = 30_000  # of the body itself
MAX_OPERATIONS = 8_000  # that are not dead
MAX_STEPS = 300_000  # expressions and statements in one pass, with calls written out
MAX_NESTING = 1000  # of those
MAX_PASSES = 64

_CPP = {REAL: "float", INT: "long", BOOL: "bool"}
_lock = threading.Lock()  # a parsed unit is shared, and builds run in threads


class Seed(NamedTuple):
    tensor: Buffer


Name = Value | Buffer | Choice | Seed | tuple[Value, ...]


class Declaration(NamedTuple):
    body: Source
    helpers: Sequence[Source]
    over: Mapping[str, Value]  # each index, and its count
    names: Mapping[str, Name]  # dimensions, parameters and results
    t: Type  # what `T` means
    dtypes: Mapping[str, str] = {}  # of the tensors that have a fixed one, such as "int32"


def read(declaration: Declaration) -> Procedure:
    body = declaration.body
    if len(body.text) > MAX_CHARACTERS:
        raise DeclarationError(
            f"{body.file}:{body.line}: a body may have {MAX_CHARACTERS} characters. Move its code to `code`."
        )
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 12 * MAX_NESTING)
        try:
            reader, procedure = _read_with_any_files(declaration)
            marks = shuffles.Cooperation(reader.thread_loops, reader.barriers, reader.exchanges)
            procedure = recovery.recover(procedure, reader.objects.views, marks, reader.state.prover)
        except barriers.UnevenArray as error:
            problem = f"the array {error} lives across a barrier, so all threads must give it one size"
            raise DeclarationError(f"{body.file}:{body.line}: {problem}.") from None
        finally:
            sys.setrecursionlimit(limit)
    dead_code.prune(procedure)
    if len(procedure.statements()) > MAX_OPERATIONS:
        raise DeclarationError(f"{body.file}:{body.line}: {_too_large()}.")
    return procedure


def _too_large() -> str:
    return f"a body may have {MAX_OPERATIONS} operations, with its calls written out. Split the operator"


def _read_with_any_files(declaration: Declaration) -> tuple[_Reader, Procedure]:
    """A library's CUDA files may define again what its C++ files do. Then the C++ files alone may serve."""
    try:
        return _read(declaration, with_cuda=True)
    except DeclarationError as error:
        if any(WITH_CUDA in each.text for each in declaration.helpers):
            with contextlib.suppress(DeclarationError):
                return _read(declaration, with_cuda=False)
        raise error from None


def _read(declaration: Declaration, with_cuda: bool) -> tuple[_Reader, Procedure]:
    """Reads until a pass learns nothing; see state.py."""
    probes: tuple[str, ...] = ()
    knowledge, helpers = Knowledge(), tuple(declaration.helpers)
    for _ in range(MAX_PASSES):
        parsed = unit.parse(declaration.body, helpers, with_cuda, _head(declaration), probes)
        reader, knowledge.has_grown = _Reader(parsed, knowledge, declaration), False
        try:
            procedure = reader.body()
        except unit.NeedsProbe as needed:
            probes, knowledge = (*probes, str(needed)), Knowledge()
            continue
        except Refusal as refusal:
            if not knowledge.has_grown or reader.is_exhausted:
                reader.refuse(str(refusal))
            continue
        for key, adoption in reader.adoptions.items() if not knowledge.has_grown else ():
            knowledge.learn(("adopted", key), adoption)
        if not knowledge.has_grown:
            return reader, procedure
    raise DeclarationError(f"{declaration.body.file}:{declaration.body.line}: {_too_large()}.")


def _head(declaration: Declaration) -> str:
    """Opens the function whose parameters are the names that a body has."""
    names = {**declaration.over, **declaration.names}
    parameters = []
    for name, meaning in names.items():
        if isinstance(meaning, Buffer):
            element = (
                "T" if meaning.type is declaration.t else "__ow_real" if meaning.type is REAL else _CPP[meaning.type]
            )
            type = f"ow::Tensor<{element}, {len(meaning.shape)}>"
        elif isinstance(meaning, Value):
            is_size = name in declaration.over or (meaning.op == "argument" and meaning.attribute[0] == "size")
            type = f"{'OW_SIZE ' if is_size else ''}const {'__ow_real' if meaning.type is REAL else _CPP[meaning.type]}"
        elif isinstance(meaning, Choice | Seed):
            type = "const std::string" if isinstance(meaning, Choice) else "const ow::Seed"
        else:
            type = f"const ow::Integers<{len(meaning)}>"
        parameters.append(f"{type} {name}")
    undefined = "".join(f"#undef {name}\n" for name in ("T", *names))
    alias = f"using T = {'__ow_real' if declaration.t is REAL else 'long'};"
    return f"{undefined}namespace __ow {{ {alias}\nvoid __ow_body({', '.join(parameters)}) {{{{"


class _Reader(Context):
    def __init__(self, parsed: unit.Unit, knowledge: Knowledge, declaration: Declaration) -> None:
        self._declaration = declaration
        named = declaration.names.values()
        self._tensors = [
            each.tensor if isinstance(each, Seed) else each for each in named if isinstance(each, Buffer | Seed)
        ]
        sizes = [size for tensor in self._tensors if not tensor.given for size in tensor.shape]
        super().__init__(parsed, State(knowledge, Prover(sizes)), _arguments([*sizes, *declaration.over.values()]))
        self.results = {each.name: each for each in self._tensors if each.role is Role.OUTPUT}
        self.objects.barrier = lambda: launches.barrier(self)
        self._steps = self._nesting = 0

    @property
    def is_exhausted(self) -> bool:
        return self._steps > MAX_STEPS // 4

    def body(self) -> Procedure:
        declaration = self._declaration
        items = [self.builder.item(name, count) for name, count in declaration.over.items()]
        meanings = {**{item.name: item for item in items}, **declaration.names}
        function = self.unit.entry(["T", *meanings])
        places = [self._parameter(*pair) for pair in zip(function.arguments, meanings.values(), strict=True)]
        calls.invoke(self, function, places)
        for variable, place in self.globals.items():
            memory = place.pointer.targets[0].storage
            if isinstance(memory, Memory) and not variable.initialiser and memory.key not in self.objects.written:
                self.locate(variable)
                raise Refusal(
                    f"nothing that the body runs gives {variable.name} a value. Call cudaMemcpyToSymbol in it"
                )
        return Procedure(items, self.builder.root, [*self._tensors, *self.objects.aliases.values()])

    def _parameter(self, node: Node, meaning: Name) -> Place:
        place = self.temporary(node, type_of(node), name=node.name)
        if isinstance(meaning, Value):
            self.objects.store(place, meaning)
        elif isinstance(meaning, Buffer | Seed):
            tensor = meaning if isinstance(meaning, Buffer) else meaning.tensor
            tensors.bind(self, place, tensor, self._declaration.dtypes.get(tensor.name, ""))
        elif isinstance(meaning, Choice):
            self.objects.store(self.field(place, "text_"), self.opaque(meaning, meaning.name))
        else:
            for i, value in enumerate(meaning):
                self.objects.store(self.objects.element(self.field(place, "elements_"), ir.constant(i)), value)
        return place

    def _enter(self, node: Node) -> None:
        if node.kind not in ("UNEXPOSED_EXPR", "PAREN_EXPR"):  # asking where a node is takes time
            self.locate(node)
        self._steps += 1
        self._nesting += 1
        if self._steps > MAX_STEPS or self.builder.size > 6 * MAX_OPERATIONS:
            self._steps = MAX_STEPS
            raise Refusal(_too_large())
        if self._nesting > MAX_NESTING:
            raise Refusal("this is nested too deeply. Name its parts with variables, or replace recursion by a loop")

    def evaluate(self, node: Node, is_discarded: bool = False) -> Operand:
        outer = self.node
        self._enter(node)
        operand = expressions.evaluate(self, node, is_discarded)
        self._nesting -= 1
        if outer and outer is not self.node:
            self.locate(outer)
        return operand

    def execute(self, node: Node) -> None:
        self._enter(node)
        self.unit.enter(node)
        statements.execute(self, node)
        self._nesting -= 1

    def construct(self, place: Place, constructor: Node, arguments: Sequence[Node | Place]) -> None:
        calls.construct(self, place, constructor, arguments)

    def refuse(self, problem: str) -> None:
        frames = [each for each in reversed(self.frames) if each.site and not self.is_stand_in(each.function)]
        chain = [
            f"in {each.function.name}, called at {self.unit.place(each.site.position)}" for each in frames if each.site
        ]
        position = self.node.position if self.node else self.unit.start
        self.unit.refuse(position, problem, chain if len(chain) <= 12 else [*chain[:8], "...", *chain[-3:]])


def _arguments(sizes: Sequence[Value]) -> set[Value]:
    """The integer parameters that the sizes are made of."""
    return {found for size in sizes for found in ({size} if size.op == "argument" else _arguments(size.args))}
