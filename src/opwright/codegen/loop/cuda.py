"""Prints a procedure for CUDA.

Where the schedule has inner loops in lanes, a team of threads takes each item and splits those loops. All its threads
run the rest of the body alike, and the first does the writing. Otherwise each item has one thread.
"""

from __future__ import annotations

import contextlib

from opwright.codegen.loop import operations
from opwright.codegen.loop.operations import TYPES
from opwright.codegen.loop.printer import Printer, constant_size
from opwright.compiler import ir, reductions
from opwright.compiler.folding import identity
from opwright.compiler.ir import ZERO, Buffer, For, Procedure, Role, Store, Value
from opwright.compiler.optimise import accumulation, schedule
from opwright.declare.spec import Spec

_MAX_LOCAL_ELEMENTS = 64  # of an array in a thread's own registers

# With no second bound, ptxas spills registers to fit more blocks on a multiprocessor.
_KERNEL = """\
template <class S, class T, class Flag>
struct {name}_arguments {{
  loop::Plan<{items}> plan;
{fields}
}};

template <class S, class T, class Flag>
__global__ void __launch_bounds__(loop::block_threads, 1) {name}_kernel(const {name}_arguments<S, T, Flag> call) {{
  const loop::Task<{items}, {has_team}> task(call.plan, {fastest});
  if (task.number >= call.plan.tasks) return;
  [[maybe_unused]] char* workspace = call.plan.workspace;
{body}
}}

"""
_RUN = """\
static void run(const abi::Work& work, int64_t, int64_t) {{
  loop::launch({name}_kernel<S, T, Flag>, work, {name}_arguments<S, T, Flag>{{
{values}
  }});{sums}
}}"""


class CudaPrinter(Printer):
    def __init__(self, spec: Spec, procedure: Procedure, name: str) -> None:
        super().__init__(spec)
        self.procedure, self.title = procedure, name
        self.schedule = schedule.choose(procedure, adds_commute=False)
        self.lane_item = len(procedure.items) - 1 if self.schedule.item is None else self.schedule.item
        self.has_team = bool(self.schedule.loops)
        self.traits = {"has_teams"} if self.has_team else set()
        self._shared = {each for each, use in accumulation.uses(procedure).items() if not all(use.owners)}
        self._fields: list[
            tuple[str, str]
        ] = []  # of the kernel's argument: each declaration, and its value on the host
        self._is_split = False  # inside a loop that the team splits

    def function(self) -> str:
        items, sums = len(self.procedure.items), ""
        for i, tensor in enumerate(self.procedure.tensors):
            type, name = f"{self.storage(tensor)}, {len(tensor.shape)}", self.name(tensor)
            type = f"loop::Sums<{type}, {items}>" if tensor in self._shared else f"loop::Tensor<{type}>"
            self._fields.append((f"{type} {name}", f"{type}(work.views[{i}])"))
            self.prologue.append(
                f"  const auto {name} = call.{name}{'.share(task)' if tensor in self._shared else ''};"
            )
            sums += f"\n  loop::sum_shares<{self.storage(tensor)}>(work.views[{i}]);" if tensor in self._shared else ""
        with contextlib.ExitStack() as loops:
            for i, index in enumerate(map(self.name, self.procedure.items)):
                steps = f"{index} < call.plan.counts[{i}]; {index} += call.plan.chunks[{i}]"
                loops.enter_context(self.braces(f"for (int64_t {index} = task.chunk[{i}]; {steps})"))
            self.block(self.procedure.body)
        self.preamble = _KERNEL.format(
            name=self.title,
            items=items,
            fields="\n".join(f"  {field};" for field, _ in self._fields),
            has_team=str(self.has_team).lower(),
            fastest=self.lane_item,
            body="\n".join((*self.prologue, *self.lines)),
        )
        values = (f"loop::Plan<{items}>(work)", *(value for _, value in self._fields))
        return _RUN.format(name=self.title, values="\n".join(f"      {value}," for value in values), sums=sums)

    def argument(self, value: Value) -> str:
        name = f"number{len(self._fields)}"
        self._fields.append((f"{TYPES[value.type]} {name}", super().argument(value)))
        return f"call.{name}"

    def allocate(self, array: Buffer) -> None:
        name, type, size = self.name(array), TYPES[array.type], self.size(array)
        if not self.has_team and 0 < (known := constant_size(array) or 0) <= _MAX_LOCAL_ELEMENTS:
            self.line(f"{type} {name}[{known}];")
        elif all(each.is_invariant for each in array.shape) and not (
            array.role is Role.TAPE and array.shape == (ZERO,)
        ):
            self.workspace.append(array)
            self.prologue.append(f"  const auto {name} = loop::take<{type}>(workspace, {size}, call.plan, task);")
        else:
            self.traits.add("has_pool")
            self.prologue.append(f"  loop::Pooled<{type}> {name}{{}};")
            self.grow(array, size)
        if array.role is Role.ARRAY:
            self.line(f"loop::clear({name}, {size}, task);")

    def grow(self, array: Buffer, size: str) -> None:
        self.line(f"{self.names[array]}.reserve({size}, call.plan, task);")

    def store(self, store: Store) -> None:
        with contextlib.ExitStack() as first_thread:
            if self.has_team and not self._is_split:
                self.line("task.sync();")
                first_thread.callback(self.line, "task.sync();")
                first_thread.enter_context(self.braces("if (task.rank == 0)"))
            if store.buffer in self._shared:
                self.line(
                    f"{self.names[store.buffer]}.add({self.element(store.buffer, store.index)}, {self[store.value]});"
                )
            else:
                super().store(store)

    def loop(self, loop: For) -> None:
        if loop not in self.schedule.loops:
            return super().loop(loop)
        assert loop.count
        steps = [(each, str(reductions.operation(loop, each))) for each in loop.carried]
        for each, op in steps:
            self.declare(each.value, self[identity(op, each.value.type)])
        index, writes = self.name(loop.index), any(isinstance(each, Store) for each in ir.walk(loop))
        if writes:
            self.line("task.sync();")
        with self.braces(f"for (int64_t {index} = task.rank; {index} < {self[loop.count]}; {index} += task.team)"):
            self._is_split = True
            self.finish(loop.body, [(each.value, each.next) for each in loop.carried])
            self._is_split = False
        if writes:
            self.line("task.sync();")
        for each, op in steps:
            total = f"task.reduce({self[each.value]}, {operations.combiner(op, each.value.type)})"
            result = operations.operation(op, each.value.type, (self[each.initial], total))
            self.line(f"const {TYPES[each.value.type]} {self.name(each.result)} = {result};")
        return None
