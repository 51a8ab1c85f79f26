"""Prints a scheduled procedure as C++. The printers for the CPU and for CUDA add launches, arrays and actions."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from opwright.codegen.loop import operations
from opwright.codegen.loop.function import Function
from opwright.codegen.loop.operations import TYPES, type_name
from opwright.codegen.text import cpp_type, quote
from opwright.compiler import ir
from opwright.compiler.folding import identity
from opwright.compiler.ir import BOOL, INT, Action, Allocate, Block, Buffer, Check, For, Grow, If, Role, Store, Value
from opwright.compiler.operations import OPERATIONS
from opwright.declare.spec import Spec

_INLINED = ("ramp", "splat")  # most serve only as addresses


class Printer:
    """`name` starts the names of the functions that it prints."""

    def __init__(self, spec: Spec, procedure: ir.Procedure, name: str) -> None:
        self.spec, self.procedure, self.title = spec, procedure, name
        self.function = Function()
        self.members: list[str] = []  # finished functions of the variant's class
        self.kernels: list[str] = []  # those that go before it
        self._numbers = itertools.count()

    def run(self, guards: Mapping[Value, bool]) -> None:
        """Prints the functions `run` and `accepts`; see abi::Nest."""
        self.block(self.procedure.body)
        self.members.append(self.function.text("static void run", "const abi::Work& work"))
        self.function = Function()
        tests = (f"{'' if holds else '!'}{self[guard]}" for guard, holds in guards.items())
        self.line(f"return {' && '.join(tests) or 'true'};")
        self.members.append(self.function.text("static bool accepts", "const abi::Work& work"))

    def line(self, text: str) -> None:
        self.function.line(text)

    @contextlib.contextmanager
    def inside(self, function: Function) -> Iterator[Function]:
        outer, self.function = self.function, function
        yield function
        self.function = outer

    # Names and values.

    def fresh(self, hint: str) -> str:
        """The number keeps the author's names apart from each other, from ours and from macros."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint.replace("_ow_", "")).strip("_")
        return f"{stem}_{next(self._numbers)}" if stem[:1].isalpha() else f"v{next(self._numbers)}"

    def name(self, thing: Value | Buffer) -> str:
        self.function.names[thing] = self.fresh(thing.name)
        return self.function.names[thing]

    def from_call(self, key: Hashable, type: str, hint: str, read: Callable[[], str]) -> str:
        """The name of something that the outermost function has, or that it reads from `work`."""
        function = self.function
        if key not in function.names:
            if function.caller:
                with self.inside(function.caller):
                    name = self.from_call(key, type, hint, read)
                function.parameters[f"{type} {name}"] = name
            else:
                name = self.fresh(hint)
                function.prologue.append(f"{type} {name} = {read()};")
            function.names[key] = name
        return function.names[key]

    def __getitem__(self, value: Value) -> str:
        if value.op == "constant":
            return operations.literal(value)
        if value.op in _INLINED:
            return self.expression(value)
        if value.is_invariant and value.op != "argument" and value not in self.function.names:
            text = self.expression(value)
            self.function.prologue.append(f"const {TYPES[value.type]} {self.name(value)} = {text};")
        hint = str(value.attribute[1]) if value.op == "argument" else ""
        return self.from_call(value, f"const {TYPES[value.type]}", hint, lambda: self._argument(value))

    def vector(self, value: Value, lanes: int) -> str:
        return operations.widened(self[value], value, lanes)

    def _argument(self, value: Value) -> str:
        kind, name, *rest = value.attribute
        if kind == "size":
            return f"work.sizes[{self.spec.symbols.index(name)}]"
        if kind == "dense":
            tensor = next(each for each in self.procedure.tensors if each.name == name)
            return f"{self.stride(tensor, len(tensor.shape) - 2)} == {self[tensor.shape[-1]]}"
        names = [parameter.name for parameter in self.spec.parameters]
        if kind == "needed":
            bit = [each.name for each in self.spec.results].index(name)
            return f"work.arguments[{len(names) - 1}].scalar.integer >> {bit} & 1"
        given = f"work.arguments[{names.index(name)}]"
        return {
            "scalar": f"{given}.scalar.{'real' if value.type.is_float else 'integer'}",
            "item": f"{given}.sizes[{rest and rest[0]}]",
            "is": f"loop::is_text({given}, {quote(str(rest and rest[0]))})",
            "given": f"{given}.given",
        }[kind]

    def expression(self, value: Value) -> str:
        if value.op != "load":
            row = OPERATIONS[value.op]
            is_of_task = row.spelling.startswith(("task.", "plan.")) and not row.is_pinned
            return operations.expression(value, ["" if is_of_task else self[arg] for arg in value.args])
        type = TYPES[value.type]
        if value.lanes:
            address = self.address(value.attribute, value.args)
            return f"loop::load<{type}, {value.lanes}>({address}{self.masked(value.mask, value.lanes)})"
        return f"{type}({self.element(value.attribute, value.args)})"

    def masked(self, mask: Value | None, lanes: int) -> str:
        """The last argument of an access."""
        return f", {self.vector(mask, lanes)}" if mask else ""

    # Memory.

    def storage(self, buffer: Buffer) -> str:
        """The C++ type of its elements."""
        if buffer.holds_doubles or buffer.is_local:
            return "double" if buffer.holds_doubles else "uint8_t" if buffer.type is BOOL else TYPES[buffer.type]
        if buffer.wide:
            return TYPES[buffer.type if buffer.type.is_float else INT]
        origin = self.spec.origin or self.spec
        declared = next(each for each in (*origin.parameters, *origin.outputs) if each.name == buffer.like)
        return "uint8_t" if buffer.type is BOOL else re.sub(r"\bT\b", "S", cpp_type(declared.dtype))

    def pointer(self, buffer: Buffer) -> str:
        type = f"{'const ' * (buffer.role is Role.INPUT)}{self.storage(buffer)}*"
        return self.from_call(
            buffer,
            type + " __restrict__" * self.is_restricted(buffer),
            buffer.name,
            lambda: f"static_cast<{type}>({self._view(buffer)}.data)",
        )

    def is_restricted(self, buffer: Buffer) -> bool:
        return True

    def _view(self, tensor: Buffer) -> str:
        return f"work.views[{self.procedure.tensors.index(tensor)}]"

    def stride(self, buffer: Buffer, axis: int) -> str:
        """Only an input may have gaps."""
        if buffer.role is Role.INPUT and not buffer.is_dense and axis + 1 < len(buffer.shape):
            return self.from_call(
                (buffer, axis),
                "const int64_t",
                f"{buffer.name}_stride",
                lambda: f"{self._view(buffer)}.strides[{axis}]",
            )
        return " * ".join(self[size] for size in buffer.shape[axis + 1 :]) or "1L"

    def offset(self, buffer: Buffer, index: Sequence[Value]) -> str:
        """Of scalars, which may be for the first axes only."""
        terms = [(self[value], self.stride(buffer, axis)) for axis, value in enumerate(index) if value is not ir.ZERO]
        return " + ".join(text if stride == "1L" else f"{text} * {stride}" for text, stride in terms) or "0L"

    def element(self, buffer: Buffer, index: Sequence[Value]) -> str:
        return f"{self.pointer(buffer)}[{self.offset(buffer, index)}]"

    def first(self, buffer: Buffer, index: Sequence[Value]) -> str:
        """The address for lane 0, apart from those vectors that are no ramps."""
        bases = [value.args[0] if value.op == "ramp" else ir.ZERO if value.lanes else value for value in index]
        return f"{self.pointer(buffer)} + ({self.offset(buffer, bases)})"

    def step(self, buffer: Buffer, index: Sequence[Value]) -> str:
        """What its ramps add to the address from one lane to the next."""
        return self.offset(buffer, [value.args[1] if value.op == "ramp" else ir.ZERO for value in index])

    def address(self, buffer: Buffer, index: Sequence[Value]) -> str:
        """See include/opwright/loop/simd/access.h."""
        first, step, lanes = (
            self.first(buffer, index),
            self.step(buffer, index),
            max((i.lanes for i in index), default=0),
        )
        listed = [(self[i], self.stride(buffer, axis)) for axis, i in enumerate(index) if i.lanes and i.op != "ramp"]
        if listed:
            terms = [
                text if stride == "1L" else f"{text} * {type_name(INT, lanes)}({stride})" for text, stride in listed
            ]
            terms += [] if step == "0L" else [f"loop::ramp<{lanes}>(0, {step})"]
            return f"loop::indexed({first}, {' + '.join(terms)})"
        return {"0L": first, "1L": first, "(-1L)": f"loop::reversed({first})"}.get(
            step, f"loop::strided({first}, {step})"
        )

    def size(self, buffer: Buffer, rows: Value | None = None) -> str:
        """Its number of elements, or loop::too_many if a size is negative or their product is huge."""
        text = "1L"
        for size in (rows, *buffer.shape[1:]) if rows else buffer.shape:
            text = f"loop::size_product({text}, {self[size]})"
        return text

    def out_of_memory(self, array: Buffer) -> str:
        return quote(f"out of memory for the local array {array.name}, or its size is negative.".replace("%", ""))

    def describe_tasks(self, loop: For, *cuda_fields: str) -> None:
        """Declares `tasks`, and `shares` if there are any."""
        launch, tasks = loop.launch, loop.count
        assert launch and launch.work and tasks
        for i, (buffer, axes, combine, *_) in enumerate(launch.shares):
            start = ir.constant(0, buffer.type) if combine == "add" else identity(combine, buffer.type)
            fields = f"{self.size(buffer)}, {sum(1 << axis for axis in axes)}, {self.storage(buffer)}({self[start]})"
            share = f"loop::share<{operations.combiner(combine)}>({self.pointer(buffer)}, {fields})"
            self.line(
                f"{'    ' if i else 'abi::Share shares[] = {'}{share}{'};' if i + 1 == len(launch.shares) else ','}"
            )
        counts, shares = ", ".join(map(self.__getitem__, tasks.args)), "shares" if launch.shares else "nullptr"
        fields = f"{launch.fastest}, {launch.unit}, {self[launch.work]}, {shares}, {len(launch.shares)}"
        self.line(f"abi::Tasks tasks{{{', '.join((str(len(tasks.args)), f'{{{counts}}}', fields, *cuda_fields))}}};")

    # Statements.

    def block(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Value() if statement.op not in (*_INLINED, "tasks"):
                    text = self.expression(statement)
                    self.line(f"const {type_name(statement.type, statement.lanes)} {self.name(statement)} = {text};")
                case Store():
                    self.store(statement)
                case Allocate():
                    self.allocate(statement.buffer)
                case Grow():
                    self.grow(statement.buffer, statement.size)
                case Check():
                    self._check(statement)
                case Action():
                    self.action(statement)
                case If():
                    self._branch(statement)
                case For():
                    (self.launch if statement.launch else self._loop)(statement)

    def allocate(self, array: Buffer) -> None:
        raise NotImplementedError

    def grow(self, array: Buffer, rows: Value) -> None:
        raise NotImplementedError

    def launch(self, loop: For) -> None:
        raise NotImplementedError

    def action(self, action: Action) -> None:
        """Those that all targets spell alike."""
        assert action.op == "claim"
        (item, *index), (only_adds, message) = action.args, action.attribute
        lanes = max(each.lanes for each in action.args)
        address = self.address(action.buffers[0], index)
        address = f"loop::strided({address}, 0)" if lanes and not any(each.lanes for each in index) else address
        fields = f"{self.vector(item, lanes)}, {str(only_adds).lower()}, {quote(message.replace('%', '%%'))}"
        self.line(f"loop::claim({address}, {fields}{self.masked(action.mask, lanes)});")

    def store(self, store: Store) -> None:
        lanes, how = max((each.lanes for each in store.index), default=0), operations.combiner(store.combine)
        operands = f"{self.address(store.buffer, store.index)}, {self.vector(store.value, lanes)}"
        if lanes:
            self.line(f"loop::store<{how}>({operands}{self.masked(store.mask, lanes)});")
        elif store.combine:
            self.line(f"loop::update<{how}>({operands});")
        else:
            self.line(f"{self.element(store.buffer, store.index)} = {self[store.value]};")

    def _check(self, check: Check) -> None:
        text = "".join(part.replace("%", "%%") if isinstance(part, str) else "%lld" for part in check.message)
        values = "".join(f", {self[part]}" for part in check.message if isinstance(part, Value))
        self.line(f"if (!{self[check.condition]}) {f'loop::fail({quote(text)}{values})' if text else 'loop::retry()'};")

    def _declare(self, value: Value, initial: Value | None = None) -> None:
        text = f" = {self.vector(initial, value.lanes)}" if initial else ""
        self.line(f"{type_name(value.type, value.lanes)} {self.name(value)}{text};")

    def _assign(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Assigns all at once, since a source may read another target."""
        texts = {target: self.vector(source, target.lanes) for target, source in pairs if target is not source}
        for target, source in pairs:
            if target in texts and not texts.keys().isdisjoint((source, *source.args[: 2 * (source.op in _INLINED)])):
                self.line(f"const auto {(copy := self.fresh(source.name))} = {texts[target]};")
                texts[target] = copy
        for target, text in texts.items():
            self.line(f"{self[target]} = {text};")

    def _branch(self, statement: If) -> None:
        for result in statement.results:
            self._declare(result)
        for head, block in ((f"if ({self[statement.condition]})", statement.then), ("else", statement.otherwise)):
            if head != "else" or block.statements or statement.results:
                with self.function.braces(head):
                    self.block(block)
                    self._assign(list(zip(statement.results, block.yields, strict=True)))

    def loop_head(self, loop: For, head: str) -> str:
        return head

    def _loop(self, loop: For) -> None:
        for each in loop.carried:
            self._declare(each.value, each.initial)
            self.function.names[each.result] = self[each.value]
        if not loop.is_counted:
            self._declare(loop.iterations, ir.ZERO)
        index = self.name(loop.index)
        test = f" {index} < {self[loop.count]}" if loop.count else ""
        with self.function.braces(self.loop_head(loop, f"for (int64_t {index} = 0;{test}; ++{index})")):
            self.block(loop.body)
            if loop.proceed:
                self.line(f"const bool {(proceeds := self.fresh('proceeds'))} = {self[loop.proceed]};")
            self._assign([(each.value, each.next) for each in loop.carried])
            if not loop.is_counted:
                self.line(f"++{self[loop.iterations]};")
            if loop.proceed:
                self.line(f"if (!{proceeds}) break;")
