"""Explains a loop operator, from the procedures and the schedules that the compiler makes for a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from opwright.builder.toolchain import isa
from opwright.codegen.loop import reading, variants
from opwright.compiler import dependence, ir
from opwright.compiler.ir import DOUBLE, Action, Check, For, Procedure, Role, Value
from opwright.declare import demand, shapes
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Spec, dtype_name
from opwright.program.sources import find_position
from opwright.register.forms import rules
from opwright.tools.explain import cpu, cuda
from opwright.tools.explain.memory import Memory
from opwright.tools.explain.report import Report, buffer_name, line, loop_name

if TYPE_CHECKING:
    from opwright.operator import Operator

_EXACT = ("load", "convert", "add", "sub", "neg", "select")


def explain(op: Operator, args: Sequence[Any], on_cpu: bool) -> str:
    spec, call = op._spec, demand.of_call(op._spec, args)
    assert isinstance(spec.form, Loop)
    dtype = rules(spec).generic_dtype(spec, args)
    types, numbers = variants.types(spec, dtype), dict(call.numbers or ())
    *files, code = op._built.sources.frozen().gathered
    procedure = reading.read(spec, find_position(spec.form.body), [*files, find_position(code)], types.is_float)
    specs = [spec, *([spec.derivative("vjp")] if spec.differentiable and spec.has_float_result else [])]

    sizes = [f"{name} = {numbers.get(('size', name), 0)}" for name in spec.symbols if not shapes.is_anonymous(name)]
    where = f"on the CPU ({isa.host()})" if on_cpu else "on CUDA"
    report = Report(", ".join((f"{op.name} {where}", *([f"in {dtype_name(dtype)}"] if dtype else []), *sizes)))
    memory = Memory(numbers, 8 if types.is_double else 4, types.narrow)
    costs = None if on_cpu else cuda.Costs(op, args)
    for variant in variants.compile(procedure, specs, types, isa.host() if on_cpu else None, call):
        lowered = variant.compiled.unscheduled
        report.section("Backward" if variant.spec.path else "Forward")
        if on_cpu:
            cpu.describe(report, variant.compiled, memory)
        else:
            cuda.describe(report, variant.compiled)
        if variant.spec.path:
            _recomputation(report, spec, lowered)
        memory.describe(report, variant.compiled.procedure, "thread" if on_cpu else "task")
        _checks(report, lowered)
        _habits(report, lowered, types.is_double)
        if costs:
            costs.describe(report, "backward" if variant.spec.path else "forward")
    _layouts(report, spec, args)
    return report.text()


def _recomputation(report: Report, spec: Spec, backward: Procedure) -> None:
    if saves := len(spec.saves):
        report.say("Saved", f"The forward hands over {saves} number{'s' * (saves > 1)} for each item.")
    report.say("Saved", "The inputs are kept, and no other tensor." if not saves else "The inputs are kept.")
    repeated = [loop for loop in backward.loops() if not loop.origin and not loop.is_item]
    for loop in repeated:
        report.say("Repeats", f"{loop_name(loop)} runs again, for the values that its gradient needs.")
    if not repeated:
        report.say("Repeats", "No loop of the forward runs again.")


def _checks(report: Report, procedure: Procedure) -> None:
    """Those in innermost loops. The others cost next to nothing."""
    found = False
    innermost = [loop for loop in procedure.loops() if not any(isinstance(each, For) for each in ir.walk(loop)[1:])]
    for loop in innermost:
        for each in ir.walk(loop):
            if isinstance(each, Check) and each.message:
                text, found = "".join(part if isinstance(part, str) else "…" for part in each.message), True
                subject = text.partition(" is out of range for ")[2].partition(", whose")[0]
                report.say("Checks", f"{line(each.place)}: " + (f"the index on {subject}." if subject else f'"{text}"'))
    for claim in (each for each in procedure.statements() if isinstance(each, Action) and each.op == "claim"):
        name, found = buffer_name(claim.buffers[0]).removesuffix("_owners"), True
        report.say("Checks", f"{line(claim.place)}: that no other item uses this element of {name}.")
        if not any(claim in ir.walk(loop) for loop in innermost):
            continue
        report.advise(
            f"Each access to {name} is checked against those of other items, since its index depends on data. If the "
            f"body assigns each element once and never reads it, write += instead: {name} starts at zero, and needs "
            "no check then."
        )
    if not found:
        report.say("Checks", "None inside the innermost loops.")


def _habits(report: Report, procedure: Procedure, is_double: bool) -> None:
    """Ways of writing that cost time on any device."""
    statements = procedure.statements()
    inputs = [tensor for tensor in procedure.with_role(Role.INPUT) if tensor.type.is_float]
    from_tensors = dependence.dependents(procedure.body, inputs)
    doubles = (each for each in statements if isinstance(each, Value) and each.type is DOUBLE and each in from_tensors)
    # Sums and conversions may be the compiler's own.
    if not is_double and (first := next((each for each in doubles if each.op not in _EXACT), None)):
        report.advise(
            f"{line(first.place)} computes in double, which is at least twice as slow as float. Declare its variables "
            "as T: long sums stay accurate without double."
        )


def _layouts(report: Report, spec: Spec, args: Sequence[Any]) -> None:
    for parameter, value in zip(spec.parameters, args, strict=True):
        if isinstance(value, Tensor) and value.dim() and value.shape[-1] > 1 and value.stride(-1) != 1:
            report.advise(
                f"{parameter.name} is copied in each call, since its last axis has the stride {value.stride(-1)}. "
                "Keep it contiguous, or declare its axes in the order in which they lie in memory."
            )
