"""Prints a procedure for the CPU. A launch becomes a function that runs a range of tasks."""

from __future__ import annotations

from opwright.codegen.loop.function import Function
from opwright.codegen.loop.operations import combiner
from opwright.codegen.loop.printer import Printer
from opwright.compiler.ir import ZERO, Action, Buffer, For, Role, Store, Value
from opwright.compiler.lower.memory import constant_size


class CpuPrinter(Printer):
    def launch(self, loop: For) -> None:
        assert loop.launch and loop.count
        name = self.fresh("tasks")
        function = Function(self.function)
        with self.inside(function), function.braces("for (int64_t number = first; number < end; ++number)"):
            self.line(f"const loop::Task<{len(loop.count.args)}> task(tasks, number);")
            for i, buffer in enumerate(share.buffer for share in loop.launch.shares):
                type = self.storage(buffer)
                self.line(f"{type}* const {self.name(buffer)} = task.template copy<{type}>(tasks.shares[{i}]);")
            function.start_task()
            self.block(loop.body)
        head = f"__attribute__((noinline)) static void {name}"
        self.members.append(function.text(head, "const abi::Tasks& tasks", "int64_t first", "int64_t end"))
        with self.function.braces(""):
            self.describe_tasks(loop)
            arguments = ", ".join(("tasks", "first", "end", *function.parameters.values()))
            self.line(f"loop::launch(work, tasks, [&](int64_t first, int64_t end) {{ {name}({arguments}); }});")

    def allocate(self, array: Buffer) -> None:
        name, type = self.name(array), self.storage(array)
        if array.memory == "stack":
            self.line(f"alignas(64) {type} {name}[{constant_size(array)}];")
        else:
            self.function.prologue.append(f"loop::Memory {name}_memory;")
            self.line(f"{type}* {name};")
            self.grow(array, None)
        if array.role is Role.ARRAY:
            self.line(f"loop::clear({name}, {constant_size(array) or self.size(array)});")

    def grow(self, array: Buffer, rows: Value | None) -> None:
        name, arguments = self.pointer(array), f"{self.size(array, rows)}, {self.out_of_memory(array)}"
        self.line(f"{name} = {name}_memory.reserve<{self.storage(array)}>({arguments});")

    def _spills(self, buffer: Buffer) -> str:
        names = self.function.names
        if (buffer, "spills") not in names:
            names[buffer, "spills"] = self.fresh(f"{buffer.name}_spills")
            self.function.for_each_task(
                f"loop::Spills<{self.storage(buffer)}> {names[buffer, 'spills']};"
            )  # so threads change no bit
        return names[buffer, "spills"]

    def store(self, store: Store) -> None:
        super().store(store)
        if store.spills:
            spills, lanes = self._spills(store.buffer), max((each.lanes for each in store.index), default=0)
            operands = f"{self.address(store.buffer, store.index)}, {self.vector(store.value, lanes)}"
            self.line(f"loop::offer({spills}, {operands}{self.masked(store.mask, lanes)});")

    def action(self, action: Action) -> None:
        match action.op:
            case "poll":
                self.line("abi::host->poll();")
            case "drain" | "settle":
                self.line(f"{self._spills(action.buffers[0])}.{action.op}();")
            case "retry_unless_finite":
                self.line(
                    f"loop::retry_unless_finite({self.pointer(action.buffers[0])}, {self.size(action.buffers[0])});"
                )
            case "prefetch":
                lanes = max(each.lanes for each in action.args)
                self.line(f"loop::prefetch<{lanes}>({self.first(action.buffers[0], action.args)});")
            case "transpose_in" | "transpose_out":
                self._transpose(action)
            case "multiply" | "outer_add":
                self._contract(action)
            case _:
                super().action(action)

    def _lanes_on(self, action: Action, lanes: int) -> str:
        """The last arguments of a function of simd/matrices.h."""
        on = f"loop::bits({self.vector(action.mask, lanes)})" if action.mask else f"loop::first_bits({lanes})"
        return on + (f", &{self._spills(action.buffers[0])}" if action.spills else "")

    def _transpose(self, action: Action) -> None:
        array, tensor = action.buffers[:: 1 if action.op == "transpose_in" else -1]
        count, *inside, lane = action.args[: len(array.shape)]
        outside, how = (
            action.args[len(array.shape) :],
            f"{combiner(action.attribute)}, " * (action.op == "transpose_out"),
        )
        arguments = (
            self.first(array, (*inside, ZERO, lane)),
            self[array.shape[-1]],
            self.first(tensor, outside),
            self.step(tensor, outside),
        )
        extent = f"{self[count]}, {self._lanes_on(action, lane.lanes)}"
        call = f"loop::{action.op}<{how}{lane.lanes}>({', '.join(arguments)}, {extent})"
        self.line(f"if (!{call}) loop::retry();" if action.is_watched else f"{call};")

    def _contract(self, action: Action) -> None:
        rows, columns, *origin, lane = action.args
        matrix = action.buffers[action.op == "multiply"]
        down, across = (
            " + ".join(f"{step} * {self.stride(matrix, axis)}" for axis, step in enumerate(steps) if step)
            for steps in action.attribute
        )
        a, b = (self.pointer(each) for each in action.buffers if each is not matrix)
        w, counts = self.first(matrix, origin), f"{self[rows]}, {self[columns]}"
        if action.op == "multiply":
            self.line(f"loop::multiply<{lane.lanes}>({a}, {w}, {down}, {across}, {b}, {counts});")
        else:
            self.line(
                f"loop::outer_add<{lane.lanes}>({w}, {down}, {a}, {b}, {counts}, {self._lanes_on(action, lane.lanes)});"
            )
