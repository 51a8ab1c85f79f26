"""Describes a schedule for the CPU: threads, SIMD lanes, and how they reach memory."""

from __future__ import annotations

from typing import TypeVar

from opwright.compiler import ir, sizes
from opwright.compiler.ir import Block, For, Value
from opwright.compiler.operations import OPERATIONS
from opwright.compiler.pipeline import Compiled
from opwright.compiler.schedule import steps
from opwright.compiler.schedule.lanes import Lanes
from opwright.tools.explain import obstacles
from opwright.tools.explain.memory import Memory
from opwright.tools.explain.report import Report, buffer_name, line, listed, loop_name, size, variable

_Step = TypeVar("_Step")
_MEBIBYTE = 2**20  # see plan_for_cpu
_WORTH_THREADS = 2**20  # operations


def describe(report: Report, compiled: Compiled, memory: Memory) -> None:
    _Description(report, compiled, memory).run()


class _Description:
    def __init__(self, report: Report, compiled: Compiled, memory: Memory) -> None:
        self.report, self.compiled, self.memory = report, compiled, memory
        self.procedure = compiled.unscheduled
        self.loops = {loop.label: loop for loop in self.procedure.loops()}
        self.vectorised = {self.loops[step.loop]: step for step in self.chosen(steps.Vectorise)}
        self.is_backward = any(loop.origin == "reversed" for loop in self.loops.values())

    def chosen(self, kind: type[_Step]) -> list[_Step]:
        return [step for step in self.compiled.schedule if isinstance(step, kind)]

    def run(self) -> None:
        self.threads()
        self.lanes(self.procedure.body, None)
        for step in self.chosen(steps.Contract):
            self.report.say("Loops", f"{loop_name(self.loops[step.rows])}: its products run as matrix products.")
        for sums in self.chosen(steps.SumByLane):
            self.report.say(
                "Access", f"Each SIMD lane keeps its own sums for {buffer_name(sums.buffer)} until the end."
            )
        for merged in self.chosen(steps.MergeShifted):
            self.report.say("Access", f"Additions to neighbouring elements of {buffer_name(merged.buffer)} are merged.")
        self.layouts()
        for loop in (each for each in self.vectorised if each.origin != "made"):
            self.accesses(loop)
        if names := [buffer_name(step.tensor) for step in self.chosen(steps.Prefetch)]:
            self.report.say("Access", f"Fetched ahead of use: {listed(names)}.")

    def threads(self) -> None:
        launches = [step for step in self.chosen(steps.Tasks) if self.loops[step.loops[0]].origin != "made"]
        tensors = {buffer.name: buffer for buffer in ir.sites(self.procedure.body)}
        budget = max(_MEBIBYTE, sum(map(self.memory.bytes, self.procedure.tensors)) / 8)
        is_large = self.memory.most(sizes.work(self.procedure.body)) > _WORTH_THREADS
        for step in launches:
            loops = [self.loops[label] for label in step.loops]
            self.report.say("Threads", f"They share out {listed([self.counted(loop) for loop in loops])}.")
            uncut = set()
            for shared in step.shared:
                name, count = buffer_name(shared.buffer), self.memory.bytes(tensors[shared.buffer])
                along = listed([variable(label) for label in shared.loops])
                how = (
                    "so each group of them gets a copy"
                    if count <= budget
                    else "which is too large to copy for each thread"
                )
                self.report.say(
                    "Threads", f"Several values of {along} update one element of {name} ({size(count)}), {how}."
                )
                uncut |= set(shared.loops) if count > budget else set()
            pieces = (
                self.memory.most(loop.count or ir.ONE) / (step.unit if loop.label == step.fastest else 1)
                for loop in loops
                if loop.label not in uncut
            )
            if is_large and all(count <= 1 for count in pieces):
                self.report.say("Threads", "So only one thread runs.")
                self.report.advise(
                    "Only one thread runs. Put another index in `over`: one whose values reach different elements of "
                    "each result and of each large input, such as a channel."
                )
        if not launches:
            self.report.say("Threads", "One thread runs it all.")
        if not launches and is_large:
            self.report.advise(
                "Only one thread runs. Name in `over` an index whose values do not depend on each other."
            )

    def counted(self, loop: For) -> str:
        count = self.memory.most(loop.count) if loop.count else float("inf")
        return variable(loop.label) + (f" ({count:.0f} values)" if count < float("inf") else "")

    def lanes(self, block: Block, vectorised: For | None) -> None:
        for statement in block.statements:
            if isinstance(statement, For) and statement.origin != "made":
                self.loop(statement, vectorised)
            for inner in ir.blocks(statement):
                self.lanes(
                    inner, statement if isinstance(statement, For) and statement in self.vectorised else vectorised
                )

    def loop(self, loop: For, vectorised: For | None) -> None:
        name = loop_name(loop) + (" (its gradient)" if loop.origin == "reversed" else "")
        inner = [each for each in ir.walk(loop)[1:] if isinstance(each, For)]
        if step := self.vectorised.get(loop):
            self.report.say("Loops", f"{name}: SIMD, {step.width} values at a time.")
            if step.splits_borders:
                self.report.say("Access", f"{name}: an index that is clamped or wrapped is slow only at the borders.")
        elif vectorised and not loop.is_item:
            self.report.say(
                "Loops", f"{name}: step by step, for all those values of {variable(vectorised.label)} at once."
            )
        elif not vectorised and not any(each in self.vectorised for each in inner) and not (loop.is_item and inner):
            reason, advice = obstacles.find(loop) or ("SIMD would spend more on scattered accesses than it saves", "")
            self.report.say("Loops", f"{name}: no SIMD, since {reason}.")
            if advice and not self.is_backward:
                self.report.advise(advice)
            if not obstacles.find(loop):
                self.accesses(loop)

    def layouts(self) -> None:
        for pack in self.chosen(steps.Pack):
            name = buffer_name(pack.tensor)
            self.report.say("Access", f"Axis {pack.axis} of {name} is made the last in a copy, for SIMD along it.")
            self.advise_layout(pack.tensor, f"axis {pack.axis}", "is copied in each call")
        for rows in self.chosen(steps.CacheRows):
            name, index = buffer_name(rows.tensor), variable(rows.loop)
            self.report.say(
                "Access", f"Rows of {name} are transposed on the way, since {index} is not on its last axis."
            )
            self.advise_layout(rows.tensor, f"the axis of {index}", "is transposed on the way")

    def advise_layout(self, name: str, axis: str, problem: str) -> None:
        """Only for a large tensor of the author's."""
        largest = max(map(self.memory.bytes, self.procedure.tensors))
        tensor = next((each for each in self.procedure.tensors if each.name == name == each.like), None)
        if tensor and self.memory.bytes(tensor) >= largest / 4:
            self.report.advise(f"{name} {problem}. If you are free to, lay it out with {axis} last.")

    def accesses(self, loop: For) -> None:
        analysis, index = Lanes(loop), variable(loop.label)
        cached = {step.tensor for step in self.chosen(steps.CacheRows) if step.loop == loop.label}
        for buffer, sites in ir.sites(loop.body).items():
            for site in (each for each in sites if buffer.name not in cached):
                if analysis.step(buffer, site.index) in (0, 1, -1):
                    continue
                strides, verb = [analysis.stride(value) for value in site.index], "written" if site.is_store else "read"
                cause = (
                    "its index is computed from data"
                    if None in strides
                    else f"neighbouring values of {index} lie apart"
                )
                self.report.say(
                    "Access",
                    f"{line(site.statement.place)}: {buffer_name(buffer)} is {verb} one element at a time, since "
                    f"{cause}.",
                )
                if None not in strides and any(strides[:-1]):
                    self.advise_layout(buffer.name, f"the axis of {index}", f"is {verb} one element at a time")
        for value in (each for each in ir.walk(loop) if isinstance(each, Value) and each.op in OPERATIONS):
            if (
                OPERATIONS[value.op].simd == "scalar"
                and value.type.is_float
                and analysis.varies(value)
                and not self.is_backward
            ):
                self.report.say(
                    "Loops", f"{line(value.place)}: {value.op} has no SIMD code, so it takes one value at a time."
                )
                self.report.advise(
                    f"{value.op} at {line(value.place)} is slow. If plain arithmetic will do, such as x - y * floor(x "
                    "/ y) for fmod, use that."
                )
