"""Prints a procedure for CUDA. A launch becomes a kernel, and what stands around launches runs on the host."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.codegen.loop.function import Function
from opwright.codegen.loop.operations import TYPES, combiner
from opwright.codegen.loop.printer import Printer
from opwright.codegen.text import quote
from opwright.compiler import ir
from opwright.compiler.ir import Action, Buffer, For, Role, Store, Value
from opwright.compiler.lower.memory import constant_size

# With no second bound, ptxas spills registers to fit more blocks on a multiprocessor.
_KERNEL = "template <class S, class T>\n__global__ void __launch_bounds__(({team}::block), 1) {name}"


class CudaPrinter(Printer):
    _launch: ir.Launch | None = None
    _slots: list[str]  # the host's lines that lay out the arrays of this launch

    def launch(self, loop: For) -> None:
        launch, name = loop.launch, self.fresh(f"{self.title}_kernel")
        assert launch and loop.count
        axes, team = len(loop.count.args), f"loop::Team<{launch.team}, {launch.lanes}>"
        self._launch, self._slots = launch, []
        with self.inside(Function(self.function)) as kernel:
            kernel.prologue += [
                f"const loop::Task<{axes}, {team}> task(plan, {max(launch.fastest, 0)});",
                "if (task.number >= plan.tasks) return;",
            ]
            for i, share in enumerate(launch.shares):
                type, own = f"loop::Shared<{self.storage(share.buffer)}, {axes}>", self.name(share.buffer)
                kernel.names[share.buffer, "shared"] = f"{own}_shared"
                kernel.parameters[f"const {type} {own}_shared"] = f"{type}(shares[{i}])"
                summed_axis = launch.fastest if share.across_lanes else -1
                kernel.prologue.append(f"auto* const {own} = {own}_shared.copy(task, {summed_axis});")
            self.block(loop.body)
        self._launch = None
        self.kernels.append(kernel.text(_KERNEL.format(team=team, name=name), f"const loop::Plan<{axes}> plan"))

        inside = ir.walk(loop)
        has_pool = any(isinstance(each, ir.Allocate) and each.buffer.memory == "pool" for each in inside)
        takes_turns = any(isinstance(each, Value) and each.op == "team_turns" for each in inside)
        with self.function.braces(""):
            for line in (f"loop::Layout<{team}> layout;", *self._slots):
                self.line(line)
            fields = launch.team, launch.lanes, takes_turns, has_pool, "layout.workspace_bytes"
            self.describe_tasks(loop, *(str(each).lower() for each in fields))
            for i, share in enumerate(launch.shares):
                for flag in (each for each in ("across_lanes", "is_written_once") if getattr(share, each)):
                    self.line(f"shares[{i}].{flag} = true;")
            with self.function.braces("loop::launch(work, tasks, [&]", end=");"):
                arguments = ", ".join((f"loop::Plan<{axes}>(tasks)", *kernel.parameters.values()))
                self.line(f"loop::start({name}<S, T>, tasks, layout, {arguments});")
                for i, share in enumerate(launch.shares):
                    self.line(f"loop::sum_copies<{self.storage(share.buffer)}>(shares[{i}]);")

    def loop_head(self, loop: For, head: str) -> str:
        if loop.is_unrolled is not None:
            self.line("#pragma unroll" if loop.is_unrolled else "#pragma unroll 1")
        is_innermost = not any(isinstance(each, For) for each in ir.walk(*loop.body.statements))
        return f"{head.removesuffix(')')}, loop::count_step())" if is_innermost and self._launch else head

    def __getitem__(self, value: Value) -> str:
        text = super().__getitem__(value)
        return f"loop::narrow({text})" if self._launch and value in self.procedure.short else text

    # Memory.

    def is_restricted(self, buffer: Buffer) -> bool:
        """What another thread of the team may write has to be read anew after a barrier."""
        return buffer.role is Role.INPUT or not self._launch or self._launch.team == 1

    def offset(self, buffer: Buffer, index: Sequence[Value]) -> str:
        text = super().offset(buffer, index)
        return f"uint32_t({text})" if self.procedure.has_short_offsets and not buffer.is_local else text

    def _operands(self, buffer: Buffer, index: Sequence[Value]) -> str:
        return f"{quote(buffer.name)}, {self.first(buffer, index)}"

    def expression(self, value: Value) -> str:
        if value.op != "load" or value.attribute.memory == "stack":
            return super().expression(value)
        return f"{TYPES[value.type]}(loop::read({self._operands(value.attribute, value.args)}))"

    def store(self, store: Store) -> None:
        buffer, how = store.buffer, combiner(store.combine)
        if buffer.memory == "stack":
            return super().store(store)
        assert self._launch
        shared = self.function.names.get((buffer, "shared")) if store.combine else None
        if any(share.across_lanes for share in self._launch.shares if share.buffer is buffer):
            function = f"{shared}.add_across_lanes"
        elif store.combine and buffer.is_atomic:
            function = f"loop::write_atomically<{how}>"
        else:
            function = f"{shared}.template update<{how}>" if shared else f"loop::write<{how}>"
        return self.line(f"{function}({self._operands(buffer, store.index)}, {self[store.value]});")

    def allocate(self, array: Buffer) -> None:
        name, type, is_zeroed = self.name(array), self.storage(array), array.role is Role.ARRAY
        if array.memory == "stack":
            # Without a value, ptxas takes an element that only a branch assigns for live from the kernel's start.
            return self.line(f"{type} {name}[{constant_size(array)}] = {{}};")
        if array.memory == "call":
            self.line(f"loop::Memory {name}_memory;")
            arguments = f"{self.size(array)}, {str(is_zeroed).lower()}, {self.out_of_memory(array)}"
            return self.line(f"{type}* const {name} = {name}_memory.reserve<{type}>({arguments});")
        assert self._launch and self.function.caller
        owner = "thread" if array.memory == "workspace" else "team"
        if array.memory == "pool":
            self.function.prologue.append(f"loop::Pooled<{type}> {name}{{}};")
            self.grow(array, None)
        else:
            with self.inside(self.function.caller):
                self._slots.append(f"const loop::Slot {name} = layout.for_{owner}<{type}>({self.size(array)});")
            self.function.parameters[f"const loop::Slot {name}_slot"] = name
            self.function.prologue.append(f"const auto {name} = loop::of_{owner}<{type}>({name}_slot, plan, task);")
        if is_zeroed:
            part = "0, 1" if owner == "thread" else f"task.rank, {self._launch.team}"
            self.line(f"loop::clear({quote(array.name)}, {name}, {self.size(array)}, {part});")
        return None

    def grow(self, array: Buffer, rows: Value | None) -> None:
        self.line(f"{self.pointer(array)}.reserve({self.size(array, rows)}, plan, task);")

    def action(self, action: Action) -> None:
        if action.op in ("barrier", "poll"):
            self.line("task.sync();" if action.op == "barrier" else "loop::poll();")
        elif action.op in ("read_run", "write_run"):
            array, tensor = action.buffers if action.op == "read_run" else reversed(action.buffers)
            slot, count, *index = action.args
            (run, axis), name = action.attribute, quote(tensor.name)
            operands = f"{name}, {self.first(array, [slot])}, {self.first(tensor, index)}, {self[count]}"
            if axis + 1 == len(tensor.shape):
                self.line(f"loop::{action.op}<{run}>({operands});")
            else:
                self.line(
                    f"loop::{action.op.replace('run', 'column')}<{run}>({operands}, {self.stride(tensor, axis)});"
                )
        else:
            super().action(action)
