"""Describes a schedule for CUDA: what each thread does."""

from __future__ import annotations

from opwright.compiler import ir
from opwright.compiler.ir import For
from opwright.compiler.pipeline import Compiled
from opwright.compiler.schedule import lanes
from opwright.compiler.schedule.cuda import steps
from opwright.compiler.schedule.steps import Tasks
from opwright.tools.explain import obstacles
from opwright.tools.explain.report import Report, buffer_name, listed, loop_name, variable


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
