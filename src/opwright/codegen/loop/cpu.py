"""Prints a procedure for the CPU. A loop that runs in SIMD lanes advances by strips.

Within a strip, what is the same for all lanes is scalar code, and the rest is short loops over the lanes that the C++
compiler vectorises. A value that crosses from one such loop to the next is held in an array on the stack.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from opwright.codegen.loop import operations, runs
from opwright.codegen.loop.operations import TYPES
from opwright.codegen.loop.printer import MAX_STACK_ELEMENTS, Printer, constant_size
from opwright.codegen.loop.runs import Copy, Kind, Run
from opwright.codegen.text import quote
from opwright.compiler import ir, reductions
from opwright.compiler.folding import identity
from opwright.compiler.ir import Block, Buffer, Check, For, If, Procedure, Role, Store, Value
from opwright.compiler.optimise import schedule
from opwright.compiler.optimise.lanes import Lanes
from opwright.declare.spec import Spec

_WIDE, _NARROW = 256, 16  # lanes in a strip


class CpuPrinter(Printer):
    """`lane` is None outside a strip and in code that runs once for it."""

    def __init__(self, spec: Spec, procedure: Procedure) -> None:
        super().__init__(spec)
        self.procedure, self.schedule = procedure, schedule.choose(procedure)
        self.lanes: Lanes | None = None
        self.lane: str | None = None
        self._width, self._span = 1, ("", "")  # of the strip, and its lanes that are running
        self._prefetched = schedule.rereads(procedure, self.schedule)
        self._in_arrays: set[Value] = set()
        self._is_serial = False  # inside a loop over lanes

    def function(self, name: str = "run") -> str:
        items, item = self.procedure.items, self.schedule.item
        lanes = None if item is None else Lanes(schedule.item_loop(self.procedure, items[item]))
        if lanes and item is not None:
            self.lane_item, self.item_lanes = item, max(_NARROW, _strip_width(lanes, self.procedure))
        with self.braces("for (int64_t number = first; number < end; ++number)"), contextlib.ExitStack() as loops:
            self.line(f"const loop::Task<{len(items)}> task(work, number, {self.lane_item});")
            for i, tensor in enumerate(self.procedure.tensors):
                share = "" if tensor.role is Role.INPUT else f", task.share(work.views[{i}])"
                type = f"loop::Tensor<{self.storage(tensor)}, {len(tensor.shape)}>"
                self.line(f"const {type} {self.name(tensor)}(work.views[{i}]{share});")
            for i, index in ((i, self.name(each)) for i, each in enumerate(items) if i != item):
                loops.enter_context(
                    self.braces(f"for (int64_t {index} = task.begin[{i}]; {index} < task.end[{i}]; ++{index})")
                )
            if lanes:
                self._strips(lanes, _strip_width(lanes, self.procedure), f"task.begin[{item}]", f"task.end[{item}]")
            else:
                self.block(self.procedure.body)
        body = "\n".join((*self.prologue, *self.lines))
        return f"static void {name}(const abi::Work& work, int64_t first, int64_t end) {{\n{body}\n}}"

    def __getitem__(self, value: Value) -> str:
        lanes = self.lanes
        if lanes and runs.is_inlined(value, lanes):
            return f"({self.expression(value)})"
        text = super().__getitem__(value)
        if lanes and self.lane and value in self._in_arrays:
            return f"{text}[{self.lane}]"
        if lanes and self.lane and (stride := lanes.stride(value)):
            return f"({text} + {self.lane})" if stride == 1 else f"({text} + {self.lane} * {stride})"
        return text

    # Arrays.

    def offset(self, array: Buffer, index: Sequence[Value]) -> str:
        text = super().offset(array, index)
        return f"({text}) * {self._width} + {self.lane}" if self._copies(array) > 1 else text

    def _copies(self, array: Buffer) -> int:
        return self._width if self.lanes and array in self.lanes.arrays else 1

    def allocate(self, array: Buffer) -> None:
        name, type, copies = self.name(array), TYPES[array.type], self._copies(array)
        if (known := constant_size(array)) and known * copies <= MAX_STACK_ELEMENTS:
            size = str(known * copies)
            self.line(f"alignas(64) {type} {name}[{size}];")
        else:
            size = self.size(array) + (f" * {copies}" if copies > 1 else "")
            self.prologue.append(f"  loop::Memory {name}_memory;")
            self.line(f"{type}* {name};")
            self.grow(array, self.size(array))
        if array.role is Role.ARRAY:
            self.line(f"{f'if ({self[array.needed]}) ' if array.needed else ''}loop::clear({name}, {size});")

    def grow(self, array: Buffer, size: str) -> None:
        name, copies = self.names[array], self._copies(array)
        failure = quote(f"out of memory for the local array {array.name}, or its size is negative.".replace("%", ""))
        size = f"loop::size_product({size}, {copies})" if copies > 1 else size
        self.line(f"{name} = {name}_memory.reserve<{TYPES[array.type]}>({size}, {failure});")

    # Strips.

    def loop(self, loop: For) -> None:
        if loop not in self.schedule.loops:
            return super().loop(loop)
        assert loop.count
        lanes = Lanes(loop)
        width = self._width = _strip_width(lanes, self.procedure)
        steps = [(each, str(reductions.operation(loop, each))) for each in loop.carried]
        for each, op in steps:  # each lane reduces its own terms
            self._declare_array(each.value)
            start = f"{TYPES[each.value.type]}({self[identity(op, each.value.type)]})"
            self.line(f"loop::start_reduction({self[each.value]}, {self[loop.count]}, {start});")
        self._strips(lanes, width, "0", self[loop.count])
        for each, op in steps:
            total = f"loop::reduce({self[each.value]}, {self[loop.count]}, {operations.combiner(op, each.value.type)})"
            result = operations.operation(op, each.value.type, (self[each.initial], total))
            self.line(f"const {TYPES[each.value.type]} {self.name(each.result)} = {result};")
        return None

    def _strips(self, lanes: Lanes, width: int, begin: str, end: str) -> None:
        loop, count = lanes.loop, self.fresh("lanes")
        index = self.name(loop.index)
        with self.braces(f"for (int64_t {index} = {begin}; {index} < {end}; {index} += {width})"):
            self.line(f"const int64_t {count} = loop::min({width}, {end} - {index});")
            for tensor, row in self._prefetched.get(loop, ()):
                following = (f"{self[each]} + 1" if each is self.procedure.items[-1] else self[each] for each in row)
                self.line(f"loop::prefetch(&{self.names[tensor]}({', '.join(following)}), {count});")
            self.lanes, self._width, self._span = lanes, width, ("0", count)
            self.finish(loop.body, [(each.value, each.next) for each in loop.carried])
            self.lanes = None

    @property
    def _is_in_strip(self) -> bool:
        """Whether a statement printed here stands for all lanes."""
        return self.lanes is not None and not self._is_serial

    def _declare_array(self, value: Value) -> None:
        self._in_arrays.add(value)
        self.line(f"alignas(64) {TYPES[value.type]} {self.name(value)}[{self._width}];")

    def declare(self, value: Value, initial: str = "") -> None:
        if self._is_in_strip and self.lanes and self.lanes.varies(value):
            return self._declare_array(value)
        return super().declare(value, initial)

    def start_carried(self, loop: For) -> None:
        if not self._is_in_strip:
            return super().start_carried(loop)
        for each in loop.carried:
            self.declare(each.value)
            self.names[each.result] = self.names[each.value]
            self._in_arrays |= {each.result} if each.value in self._in_arrays else set()
        return self.finish(Block(), [(each.value, each.initial) for each in loop.carried])

    def finish(self, block: Block, pairs: Sequence[tuple[Value, Value]]) -> None:
        if not (self.lanes and self._is_in_strip):
            return super().finish(block, pairs)
        varying = [pair for pair in pairs if pair[0] in self._in_arrays]
        grouped = runs.group([*block.statements, *([Copy(varying)] if varying else [])], self.lanes)
        for position, run in enumerate(grouped):
            self._run(run, {value for later in grouped[position + 1 :] for value in later.used})
        return self.assign([pair for pair in pairs if pair not in varying])

    def _run(self, run: Run, used_later: set[Value]) -> None:
        statements = [step for step in run.steps if not isinstance(step, Copy)]
        if run.kind in (Kind.ONCE, Kind.CONTROL):
            for statement in statements:
                self.statement(statement)
            return
        kept = [value for statement in statements for value in ir.defined(statement) if value in used_later]
        arrays = {value: self.fresh(value.name) for value in kept}
        for value, name in arrays.items():
            self.line(f"alignas(64) {TYPES[value.type]} {name}[{self._width}];")
        first, end = self._span
        with self.braces(f"{'OW_LANES' if run.kind is Kind.VECTOR else 'for'} (int64_t l = {first}; l < {end}; ++l)"):
            self.lane, self._is_serial = "l", True
            for statement in statements:
                self.statement(statement)
            for value, name in arrays.items():
                self.line(f"{name}[l] = {self[value]};")
            for copy in (step for step in run.steps if isinstance(step, Copy)):
                self.assign(copy.pairs)
            self.lane, self._is_serial = None, False
        for value, name in arrays.items():
            self.names[value] = name
        self._in_arrays.update(kept)

    @contextlib.contextmanager
    def _at_lane(self, lane: str) -> Iterator[None]:
        self.lane = lane
        yield
        self.lane = None

    def store(self, store: Store) -> None:
        if not self._is_in_strip:
            return super().store(store)
        return self.line(
            f"{self.element(store.buffer, store.index)} += loop::sum({self[store.value]}, {', '.join(self._span)});"
        )

    def check(self, check: Check) -> None:
        if not (self._is_in_strip and self.lanes and self.lanes.varies(*ir.operands(check))):
            return super().check(check)
        for lane in (self._span[0], f"({self._span[1]} - 1)"):
            with self._at_lane(lane):
                super().check(check)
        return None

    def branch(self, statement: If) -> None:
        if not (self._is_in_strip and self.lanes and self.lanes.narrows(statement)):
            return super().branch(statement)
        for result in statement.results:
            self.declare(result)
        outer, first, end = self._span, self.fresh("first"), self.fresh("end")
        self.line(f"int64_t {first} = {outer[0]}, {end} = {outer[1]};")
        for lane, step in ((first, f"++{first}"), (f"({end} - 1)", f"--{end}")):
            with self._at_lane(lane):
                self.line(f"while ({first} < {end} && !{self[statement.condition]}) {step};")
        if statement.results:
            with self.braces(f"if ({first} != {outer[0]} || {end} != {outer[1]})"):
                self.finish(Block(), list(zip(statement.results, statement.otherwise.yields, strict=True)))
        with self.braces(f"if ({first} < {end})"):
            self._span = first, end
            self.finish(statement.then, list(zip(statement.results, statement.then.yields, strict=True)))
            self._span = outer
        return None


def _strip_width(lanes: Lanes, procedure: Procedure) -> int:
    """Wide strips spread the scalar work. But each lane has its own arrays."""
    count = lanes.loop.count
    large = [array for array in lanes.arrays if not constant_size(array)]
    has_tables = any(array.role is Role.ARRAY or len(array.shape) > 1 for array in large)
    width = _NARROW if has_tables or lanes.walks_rows(procedure.items) else _WIDE
    return min(width, 1 << max(1, count.number - 1).bit_length()) if count and count.number else width
