"""Describes a schedule for CUDA: what each thread does, and what that would cost."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from opwright.compiler import ir
from opwright.compiler.ir import For
from opwright.compiler.pipeline import Compiled
from opwright.compiler.schedule import lanes
from opwright.compiler.schedule.cuda import steps
from opwright.compiler.schedule.steps import Tasks
from opwright.errors import BuildError
from opwright.tools import traffic
from opwright.tools.explain import obstacles
from opwright.tools.explain.report import Report, buffer_name, listed, loop_name, size, variable
from opwright.tools.tensors import map_tensors, tensors_in

if TYPE_CHECKING:
    from opwright.operator import Operator

_BUSY_THREADS = 65536


def describe(report: Report, compiled: Compiled) -> None:
    loops = {loop.label: loop for loop in compiled.unscheduled.loops()}
    launches = [step for step in compiled.schedule if isinstance(step, Tasks)]
    teams = {step.loop: step for step in compiled.schedule if isinstance(step, steps.Team)}
    for launch in launches:
        inside = [each.label for label in launch.loops for each in ir.walk(loops[label]) if isinstance(each, For)]
        threads = max((teams[label].threads for label in inside if label in teams), default=1)
        indices = listed([variable(label) for label in launch.loops])
        report.say("Threads", f"{'One thread' if threads == 1 else f'{threads} threads'} for each {indices}.")
        for shared in launch.shared:
            report.say("Threads", f"Several of them update one element of {buffer_name(shared.buffer)}.")
    if not launches:
        report.say("Threads", "Nothing here is known to be independent, so one block runs it all.")
        report.advise("Name in `over` the indices whose values do not depend on each other. A GPU needs thousands.")
    handled = {label for launch in launches for label in launch.loops}
    for step in compiled.schedule:
        if isinstance(step, steps.Skew):
            handled |= {step.outer, step.inner}
            report.say("Loops", f"{_name(loops[step.outer])}: the threads sweep the table one anti-diagonal at a time.")
        elif isinstance(step, steps.Checkpoint):
            report.say(
                "Loops",
                f"{_name(loops[step.loop])}: its state is kept every {step.steps} steps, and recomputed between.",
            )
        elif isinstance(step, steps.Sweep) and step.threads > 1 and step.loop in loops and step.loop not in handled:
            handled.add(step.loop)
            how = "a parallel scan" if isinstance(lanes.obstacle(loops[step.loop]), ir.Carried) else "split"
            report.say(
                "Loops", f"{_name(loops[step.loop])}: {how} over {step.threads} threads, {step.run} at a time each."
            )
    for loop in loops.values():
        if loop.origin != "made" and handled.isdisjoint(each.label for each in ir.walk(loop) if isinstance(each, For)):
            reason = (obstacles.find(loop) or ("there are enough threads without splitting it",))[0]
            report.say("Loops", f"{_name(loop)}: step by step in each thread, since {reason}.")


def _name(loop: For) -> str:
    return loop_name(loop) + (" (its gradient)" if loop.origin == "reversed" else "")


class Costs:
    """The emulator's counts for a call, and what ptxas says of its kernels if nvcc is installed."""

    def __init__(self, op: Operator, args: Sequence[Any]) -> None:
        self._counts: dict[str, traffic.Counts] = {}
        self._resources: dict[str, traffic.Resources] = {}
        self._problem = "the inputs have no data"
        if any(each.is_meta for each in tensors_in(args)):
            return
        is_marked = any(each.requires_grad for each in tensors_in(args))
        args = map_tensors(
            lambda t: t.detach().cpu().requires_grad_(t.requires_grad if is_marked else t.is_floating_point()), args
        )
        with contextlib.suppress(BuildError):
            self._resources = traffic.resources(op, *args, archs=("9.0",))
        try:
            with torch.enable_grad():
                self._counts = traffic.count(op, *args)
        except RuntimeError as error:
            self._problem = f"the call fails: {str(error).rstrip('.')}"

    def describe(self, report: Report, step: str) -> None:
        if not (counts := self._counts.get(step)):
            report.say(
                "Cost", f"Not counted, since {self._problem if not self._counts else 'no result has a gradient'}."
            )
            return
        report.say("Cost", f"It moves {size(counts.moved)}, where {size(counts.least)} is the least possible.")
        report.say(
            "Cost", f"Threads: {counts.threads:,}. Steps of the longest: {counts.steps:,}. Atomics: {counts.atomics:,}."
        )
        if used := self._resources.get(step):
            local = f"{size(used.local)} of local memory" if used.local else "no local memory"
            report.say("Cost", f"A thread has {used.registers} registers, and {local}.")
        else:
            report.say("Cost", "Its registers are not known, since nvcc did not compile it.")
        report.say(
            "Cost",
            f"An estimate from these counts, without arithmetic: {counts.share:.0%} of an H100's memory limit. "
            "docs/cuda.md has the model.",
        )
        if counts.threads < _BUSY_THREADS / 8 and counts.steps > 1000:
            report.advise(
                f"Only {counts.threads:,} threads run, where a large GPU needs {_BUSY_THREADS:,}. Put more indices in "
                "`over`, or use larger batches. A recurrence runs in parallel over time if it keeps its state in "
                "variables, and is linear in them."
            )
