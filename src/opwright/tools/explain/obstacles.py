"""Says why the iterations of a loop have to run one after another."""

from __future__ import annotations

from opwright.compiler import ir, reductions
from opwright.compiler.ir import For
from opwright.compiler.schedule import lanes
from opwright.tools.explain.report import buffer_name, line, loop_name, variable


def find(loop: For) -> tuple[str, str] | None:
    """The reason, and advice if there is any."""
    match lanes.obstacle(loop):
        case None:
            return None
        case For():
            return "it may end early, so its count is not known beforehand", (
                f"{loop_name(loop)} ends at a break or a changing condition, which rules out SIMD along it. If that "
                "only saves work, run the whole loop and skip terms with `if`. Or put an index in `over` that lies "
                "on the tensors' last axis, so that several items run at once."
            )
        case ir.Carried() as carried if carried in reductions.find(loop):
            name = variable(carried.value.name)
            return f"a comparison or an index depends on the sum {name}, so its terms are added in the order written", (
                f"The sum {name} at {line(loop.place)} is added one term at a time, so that the comparison which "
                "depends on it comes out alike everywhere. SIMD can run across items instead: give `over` an index "
                "with many values. Or drop the comparison: sqrt(s + eps) has none, and max(s, eps) has one."
            )
        case ir.Carried() as carried:
            return f"each step needs {variable(carried.value.name) or 'a value'} from the step before", ""
        case ir.Grow():
            return "it fills a tape in order", ""
        case first, second:
            name, places = (
                buffer_name(first.buffer),
                dict.fromkeys(line(each.statement.place) for each in (first, second)),
            )
            return f"one step may write an element of {name} that another uses ({' and '.join(places)})", (
                f"If the steps of {loop_name(loop)} never share an element of {name}, say so: put its index in "
                "`over`, or write `#pragma omp parallel for` before it."
            ) * (not first.buffer.is_local)
    return None
