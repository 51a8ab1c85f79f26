"""Prints a procedure as plain, serial C++. The printers for SIMD and for CUDA build on this one."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

from opwright.codegen.loop import operations
from opwright.codegen.loop.operations import TYPES
from opwright.codegen.text import cpp_type, quote
from opwright.compiler import ir
from opwright.compiler.ir import BOOL, Allocate, Block, Buffer, Check, For, Grow, If, Role, Statement, Store, Value
from opwright.declare.spec import Spec

MAX_STACK_ELEMENTS = 4096


class Printer:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.lines: list[str] = []
        self.prologue: list[str] = []  # computes the values that are fixed for the call
        self.names: dict[Value | Buffer, str] = {}
        # What the runtime is told of the printed code; see abi::Nest.
        self.lane_item, self.item_lanes = -1, 1
        self.traits: set[str] = set()
        self.workspace: list[Buffer] = []  # the arrays that it must allocate for each task
        self.preamble = ""  # code that goes before the function, outside any class
        self._depth = 1
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def braces(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def fresh(self, hint: str) -> str:
        """The number keeps the author's names apart from each other, from ours and from macros."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint.replace("_ow_", "")).strip("_")
        return f"{stem}_{next(self._numbers)}" if stem[:1].isalpha() else f"v{next(self._numbers)}"

    def name(self, value: Value | Buffer) -> str:
        self.names[value] = self.fresh(value.name)
        return self.names[value]

    def __getitem__(self, value: Value) -> str:
        if value.op == "constant":
            return operations.literal(value)
        if value.is_invariant and value not in self.names:
            is_argument = value.op == "argument"
            text = self.argument(value) if is_argument else self.expression(value)
            self.names[value] = self.fresh(f"{value.attribute[1]}" if is_argument else "")
            self.prologue.append(f"  const {TYPES[value.type]} {self.names[value]} = {text};")
        return self.names[value]

    def argument(self, value: Value) -> str:
        """Reads a number of the call from `work`."""
        kind, name, *rest = value.attribute
        if kind == "size":
            return f"work.sizes[{self.spec.symbols.index(name)}]"
        names = [parameter.name for parameter in self.spec.parameters]
        given = f"work.arguments[{len(names) - 1 if kind == 'needed' else names.index(name)}]"
        text = {
            "scalar": f"T({given}.scalar.real)" if value.type is ir.REAL else f"{given}.scalar.integer",
            "item": f"{given}.sizes[{rest and rest[0]}]",
            "is": f"loop::is_text({given}, {quote(str(rest and rest[0]))})",
            "given": f"{given}.given",
            "needed": f"{given}.scalar.integer >> {self._bit(name) if kind == 'needed' else 0} & 1",
        }[kind]
        return f"math::mask<T>({text})" if value.type is BOOL else text

    def _bit(self, result: str) -> int:
        return [each.name for each in self.spec.results].index(result)

    def storage(self, tensor: Buffer) -> str:
        """The C++ type of a tensor's elements."""
        origin = self.spec.origin or self.spec
        declared = next(each for each in (*origin.parameters, *origin.outputs) if each.name == tensor.like)
        type = "uint8_t" if tensor.type is BOOL else re.sub(r"\bT\b", "S", cpp_type(declared.dtype))
        return TYPES[tensor.type] if tensor.wide else f"const {type}" if tensor.role is Role.INPUT else type

    def expression(self, value: Value) -> str:
        if value.op != "load":
            return operations.expression(value, [self[arg] for arg in value.args])
        element = self.element(value.attribute, value.args)
        if value.attribute.is_local:
            return element
        return f"math::mask<T>({element} != 0)" if value.type is BOOL else f"{TYPES[value.type]}({element})"

    def element(self, buffer: Buffer, index: Sequence[Value]) -> str:
        if not buffer.is_local:
            return f"{self.names[buffer]}({', '.join(self[value] for value in index)})"
        return f"{self.names[buffer]}[{self.offset(buffer, index)}]"

    def offset(self, array: Buffer, index: Sequence[Value]) -> str:
        text = self[index[0]] if index else "0"
        for axis, (value, size) in enumerate(zip(index[1:], array.shape[1:], strict=True)):
            text = f"{f'({text})' if axis else text} * {self[size]} + {self[value]}"
        return text

    def block(self, block: Block) -> None:
        for statement in block.statements:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Value():
                text = self.expression(statement)
                self.line(f"const {TYPES[statement.type]} {self.name(statement)} = {text};")
            case Store():
                self.store(statement)
            case Allocate():
                self.allocate(statement.buffer)
            case Grow():
                self.grow(statement.buffer, self[statement.size])
            case Check():
                self.check(statement)
            case If():
                self.branch(statement)
            case For():
                self.loop(statement)

    def store(self, store: Store) -> None:
        value = self[store.value] + (" != 0" if store.buffer.type is BOOL and not store.buffer.is_local else "")
        self.line(f"{self.element(store.buffer, store.index)} {'+=' if store.adds else '='} {value};")

    def size(self, array: Buffer) -> str:
        """Its number of elements, or loop::too_many if a size is negative or their product is huge."""
        text = "1"
        for size in array.shape:
            text = f"loop::size_product({text}, {self[size]})"
        return text

    def allocate(self, array: Buffer) -> None:
        raise NotImplementedError

    def grow(self, array: Buffer, size: str) -> None:
        raise NotImplementedError

    def check(self, check: Check) -> None:
        text = "".join(part.replace("%", "%%") if isinstance(part, str) else "%lld" for part in check.message)
        values = "".join(f", {self[part]}" for part in check.message if isinstance(part, Value))
        self.line(f"if (!{self[check.condition]}) loop::fail({quote(text)}{values});")

    def declare(self, value: Value, initial: str = "") -> None:
        self.line(f"{TYPES[value.type]} {self.name(value)}{initial and ' = '}{initial};")

    def assign(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Assigns all at once, since a source may be another target."""
        pairs = [(target, source) for target, source in pairs if target is not source]
        targets, texts = {target for target, _ in pairs}, []
        for _, source in pairs:
            texts.append(self.fresh(source.name) if source in targets else self[source])
            if source in targets:
                self.line(f"const {TYPES[source.type]} {texts[-1]} = {self[source]};")
        for (target, _), text in zip(pairs, texts, strict=True):
            self.line(f"{self[target]} = {text};")

    def finish(self, block: Block, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Prints a block, and then hands its values on."""
        self.block(block)
        self.assign(pairs)

    def branch(self, statement: If) -> None:
        for result in statement.results:
            self.declare(result)
        for head, block in ((f"if ({self[statement.condition]})", statement.then), ("else", statement.otherwise)):
            if head != "else" or block.statements or statement.results:
                with self.braces(head):
                    self.finish(block, list(zip(statement.results, block.yields, strict=True)))

    def loop(self, loop: For) -> None:
        self.start_carried(loop)
        index = self.name(loop.index)
        if not loop.is_counted:
            self.declare(loop.iterations, "0")
        test = f" {index} < {self[loop.count]}" if loop.count else ""
        with self.braces(f"for (int64_t {index} = 0;{test}; ++{index})"):
            pairs = [(each.value, each.next) for each in loop.carried]
            proceeds = Value("result", BOOL, block=loop.body, name="proceeds")
            if loop.proceed:
                self.declare(proceeds)
                pairs.append((proceeds, loop.proceed))
            self.finish(loop.body, pairs)
            if not loop.is_counted:
                self.line(f"++{self[loop.iterations]};")
            if loop.proceed:
                self.line(f"if (!{self[proceeds]}) break;")

    def start_carried(self, loop: For) -> None:
        for each in loop.carried:
            self.declare(each.value, self[each.initial])
            self.names[each.result] = self.names[each.value]


def constant_size(array: Buffer) -> int | None:
    """Its number of elements, if that is a constant and fits on the stack. A tape of size 0 grows."""
    size = 1
    for each in array.shape:
        size *= max(0, each.number or 0)
    return size if 0 < size <= MAX_STACK_ELEMENTS else None
