"""The code of a loop operator and of its derivatives, with the tables that describe it to the runtime."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import torch

from opwright.codegen import signature
from opwright.codegen.flags import ieee_cflags, loop_cflags
from opwright.codegen.loop import reading
from opwright.codegen.loop.cpu import CpuPrinter
from opwright.codegen.loop.cuda import CudaPrinter
from opwright.codegen.loop.operations import TYPES
from opwright.codegen.loop.printer import Printer
from opwright.codegen.request import Generated, Request
from opwright.codegen.text import array, cpp_type, dtype_constant, quote
from opwright.compiler import ir, pipeline
from opwright.compiler.ir import Procedure, Role
from opwright.compiler.optimise import accumulation, schedule
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Spec, Target

analysis = reading.analysis

_CODE = """\
// {title}
template <class S>
struct {name} {{
  using T = typename loop::Compute<S, {has_double}>::type;
  using Flag = math::Mask<T>;

{functions}
}};
{tables}template <class S>
constexpr abi::Nest {name}_nest{{{fields}, {name}<S>::cost, {name}<S>::run}};
"""
_CHOICE = """\
// Testing which gradients are wanted splits the loops over lanes, so the usual call has code of its own.
static void run(const abi::Work& work, int64_t first, int64_t end) {{
  (work.arguments[{needs}].scalar.integer == {bits} ? run_for_all : run_for_some)(work, first, end);
}}"""


def generate(request: Request) -> Generated:
    origin, on_cpu = request.specs[0].origin or request.specs[0], request.target == "cpu"
    assert isinstance(origin.form, Loop)
    body, helpers = request.place(origin.form.body), request.helpers()
    dtypes: Sequence[torch.dtype | None] = request.dtypes or (None,)
    variants: dict[tuple[bool, frozenset[str]], list[torch.dtype | None]] = {}  # the dtypes that share one procedure
    for dtype in dtypes:
        variants.setdefault((dtype is None or dtype.is_floating_point, _narrow(origin, dtype)), []).append(dtype)
    parts, entries = [], []
    for number, ((is_float, narrow), own) in enumerate(variants.items()):
        procedure = reading.read(origin, body, helpers, is_float)
        for spec in request.specs:
            name = "_".join(spec.path or ("forward",)) + str(number or "")
            derived = pipeline.derive(procedure, spec.path, list(origin.form.saved), on_cpu)
            parts.append(_code(spec, name, derived, accumulation.Options(narrow, prefers_rows=on_cpu), on_cpu))
            entries += [_entry(spec, name, dtype, request.target) for dtype in own]
    head = f"#include <opwright/loop/{'cpu' if on_cpu else 'cuda'}.h>\n"
    if any(parameter.kind.name == "seed" for parameter in origin.parameters):
        head += "#include <opwright/loop/random.h>\n"
    namespace = f"ow::abi::op_{origin.name}"
    code = "\n".join((f"namespace {namespace} {{\n", *parts, f"}}  // namespace {namespace}\n"))
    cflags = loop_cflags(request.compiler) if on_cpu else ("-O1", "-fwrapv")
    glue = f"{code}\n{signature.section(origin, request.specs, entries)}"
    cflags += ("-g",) if request.debug else ()
    return Generated(head, glue, cflags, None, final_cflags=ieee_cflags(request.compiler))


def built_together(spec: Spec, dtype: torch.dtype, target: Target) -> Sequence[torch.dtype]:
    return (dtype,)


def _narrow(spec: Spec, generic: torch.dtype | None) -> frozenset[str]:
    wide = (torch.int64, torch.float64 if generic is torch.float64 or reading.has_double(spec) else torch.float32)
    tensors = (*(spec.parameters[i] for i in spec.tensors), *spec.outputs)
    return frozenset(each.name for each in tensors if each.resolve_dtype(generic) not in wide)


def _entry(spec: Spec, name: str, dtype: torch.dtype | None, target: Target) -> str:
    nest = f"&{name}_nest<{cpp_type(dtype) if dtype else 'float'}>"
    key, table = signature.entry_key(spec), signature.signature_name(spec)
    return f'{{"{key}", &{table}, Target::{target}, {dtype_constant(dtype)}, {"nullptr, " * 4}{nest}}}'


def _code(spec: Spec, name: str, derived: Procedure, options: accumulation.Options, on_cpu: bool) -> str:
    assert isinstance(spec.form, Loop)
    procedure = pipeline.lower(derived, options)
    printer = CpuPrinter(spec, procedure) if on_cpu else CudaPrinter(spec, procedure, name)
    if isinstance(printer, CpuPrinter) and any(tensor.needed for tensor in procedure.tensors):
        usual = CpuPrinter(spec, pipeline.lower(derived, options._replace(all_needed=True)))
        bits = sum(1 << i for i, each in enumerate(spec.results) if any(t.name == each.name for t in procedure.tensors))
        choice = _CHOICE.format(needs=len(spec.parameters) - 1, bits=bin(bits))
        functions = f"{usual.function('run_for_all')}\n\n{printer.function('run_for_some')}\n\n{choice}"
        printer = usual
    else:
        functions = printer.function()
    functions += f"\n\n{_cost(spec, procedure, printer.workspace)}"
    tables: list[str] = []

    def table(type: str, label: str, items: list[str]) -> str:
        tables.extend([array(f"{type} {name}_{label}", items)] if items else [])
        return f"{name}_{label}" if items else "{}"

    origin, uses = spec.origin or spec, accumulation.uses(procedure)
    positions = {each.name: i for i, each in enumerate((*spec.parameters, *spec.outputs))}
    buffers = []
    for i, tensor in enumerate(procedure.tensors):
        shape, use = "nullptr", uses.get(tensor, accumulation.Use((), False))
        if tensor.role is Role.SCRATCH:
            like = next(each for each in origin.results if each.name == tensor.like)
            axes = table("Axis", f"axes{i}", [signature.axis(spec, axis) for axis in like.axes])
            described = f"{{{quote(like.name)}, Kind::tensor, required, -1, {dtype_constant(like.dtype)}, {axes}}}"
            shape = table("Parameter", f"scratch{i}", [described])
        is_seed = tensor.role is Role.INPUT and tensor.name != tensor.like
        optional = next((each for each in procedure.tensors if each.given and each.given is tensor.given), None)
        source = optional if is_seed else tensor.copy_of
        flags = {"zeroed": use.starts_at_zero or is_seed, "wide": tensor.wide}
        fields = (
            -1 if tensor.role is Role.SCRATCH else positions[tensor.name],
            shape,
            " | ".join(f"Buffer::{flag}" for flag, is_set in flags.items() if is_set) or 0,
            bin(sum(1 << item for item, owns in enumerate(use.owners) if not owns)),
            procedure.tensors.index(source) if source else -1,
        )
        buffers.append(f"{{{', '.join(map(str, fields))}}}")
    counts = table("Axis", "counts", [signature.axis(spec, axis) for _, axis in spec.form.over])
    has_double = reading.has_double(origin)
    traits = (
        " | ".join(f"Nest::{each}" for each in (*sorted(printer.traits), *(["has_double"] if has_double else []))) or 0
    )
    described = f"{counts}, {table('Buffer', 'buffers', buffers)}, {traits}, {printer.lane_item}, {printer.item_lanes}"
    title = " of the ".join({"vjp": "backward", "jvp": "tangent"}[step] for step in reversed(spec.path)) or "forward"
    return printer.preamble + _CODE.format(
        title=f"The {title} of {spec.qualified_name}. Its tensors hold S, and it computes in T.",
        name=name,
        has_double=str(has_double).lower(),
        functions=textwrap.indent(functions, "  "),
        tables="".join(tables),
        fields=described,
    )


def _cost(spec: Spec, procedure: Procedure, workspace: Sequence[ir.Buffer]) -> str:
    printer = Printer(spec)
    terms = [
        " * ".join((f"{cost:.1f}", *(f"loop::max({printer[n]}, 0)" for n in counts)))
        for cost, counts in schedule.work(procedure.body)
    ]
    sizes = " + ".join(f"loop::bytes<{TYPES[each.type]}>({printer.size(each)})" for each in workspace) or "0"
    lines = "\n".join((*printer.prologue, f"  return {{{' + '.join(terms)}, {sizes}}};"))
    return f"static abi::Cost cost(const abi::Work& work) {{\n{lines}\n}}"
