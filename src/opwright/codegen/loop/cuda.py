"""Prints a procedure for CUDA. A launch becomes a kernel, and what stands around launches runs on the host."""

from __future__ import annotations

from opwright.codegen.loop.function import Function
from opwright.codegen.loop.operations import combiner
from opwright.codegen.loop.printer import Printer
from opwright.compiler import ir
from opwright.compiler.ir import Action, Buffer, For, Role, Store, Value
from opwright.compiler.lower.memory import constant_size

# With no second bound, ptxas spills registers to fit more blocks on a multiprocessor.
_KERNEL = "template <class S, class T>\n__global__ void __launch_bounds__(loop::block_threads, 1) "


class CudaPrinter(Printer):
    def launch(self, loop: For) -> None:
        launch, name = loop.launch, self.fresh(f"{self.title}_kernel")
        assert launch and loop.count
        axes, has_team = len(loop.count.args), str(launch.team).lower()
        with self.inside(Function(self.function)) as kernel:
            kernel.prologue += [
                f"const loop::Task<{axes}, {has_team}> task(plan, {max(launch.fastest, 0)});",
                "if (task.number >= plan.tasks) return;",
                "[[maybe_unused]] char* workspace = plan.workspace;",
            ]
            for i, buffer in enumerate(share.buffer for share in launch.shares):
                type, own = f"loop::Shared<{self.storage(buffer)}, {axes}>", self.name(buffer)
                kernel.names[buffer, "shared"] = f"{own}_shared"
                kernel.parameters[f"const {type} {own}_shared"] = f"{type}(shares[{i}])"
                kernel.prologue.append(f"auto* const {own} = {own}_shared.copy(task);")
            self.block(loop.body)
        self.kernels.append(kernel.text(_KERNEL + name, f"const loop::Plan<{axes}> plan"))

        arrays = [each.buffer for each in ir.walk(loop) if isinstance(each, ir.Allocate)]
        sizes = (f"loop::bytes<{self.storage(a)}>({self.size(a)})" for a in arrays if a.memory == "workspace")
        has_pool = any(array.memory == "pool" for array in arrays)
        with self.function.braces(""):
            self.describe_tasks(loop, has_team, str(has_pool).lower(), " + ".join(sizes) or "0")
            with self.function.braces("loop::launch(work, tasks, [&]", end=");"):
                arguments = ", ".join((f"loop::Plan<{axes}>(tasks)", *kernel.parameters.values()))
                self.line(f"loop::start({name}<S, T>, tasks, {arguments});")
                for i, share in enumerate(launch.shares):
                    self.line(f"loop::sum_copies<{self.storage(share.buffer)}>(shares[{i}]);")

    def allocate(self, array: Buffer) -> None:
        name, type, size, is_zeroed = self.name(array), self.storage(array), self.size(array), array.role is Role.ARRAY
        if array.memory == "call":
            self.line(f"loop::Memory {name}_memory;")
            arguments = f"{size}, {str(is_zeroed).lower()}, {self.out_of_memory(array)}"
            self.line(f"{type}* const {name} = {name}_memory.reserve<{type}>({arguments});")
            return
        if array.memory == "stack":
            self.line(f"{type} {name}[{constant_size(array)}];")
        elif array.memory == "workspace":
            self.function.prologue.append(f"const auto {name} = loop::take<{type}>(workspace, {size}, plan, task);")
        else:
            self.function.prologue.append(f"loop::Pooled<{type}> {name}{{}};")
            self.grow(array, None)
        if is_zeroed:
            self.line(f"loop::clear({name}, {constant_size(array) or size}, task);")

    def grow(self, array: Buffer, rows: Value | None) -> None:
        self.line(f"{self.pointer(array)}.reserve({self.size(array, rows)}, plan, task);")

    def store(self, store: Store) -> None:
        if store.combine and (shared := self.function.names.get((store.buffer, "shared"))):
            operands = f"{self.address(store.buffer, store.index)}, {self[store.value]}"
            self.line(f"{shared}.template update<{combiner(store.combine)}>({operands});")
        else:
            super().store(store)

    def action(self, action: Action) -> None:
        if action.op in ("barrier", "poll"):
            self.line("task.sync();" if action.op == "barrier" else "loop::poll();")
        else:
            super().action(action)
