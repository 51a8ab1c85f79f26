"""The code of a loop operator and of its derivatives, with the tables that describe it to the runtime."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import torch

from opwright.codegen import signature
from opwright.codegen.flags import ieee_cflags, loop_cflags
from opwright.codegen.loop import reading, variants
from opwright.codegen.loop.cpu import CpuPrinter
from opwright.codegen.loop.cuda import CudaPrinter
from opwright.codegen.request import Generated, Request
from opwright.codegen.text import array, cpp_type, dtype_constant, quote
from opwright.compiler.ir import Procedure, Role
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Spec, Target

analysis = reading.analysis

_CODE = """\
// {title}
{kernels}template <class S>
struct {name} {{
  using T = loop::Compute<S, {has_double}>;

{members}
}};
{tables}template <class S>
constexpr abi::Nest {name}_nest{{{buffers}, {flags}, {name}<S>::accepts, {name}<S>::run}};
"""
# The headers that few operators need, each with the names that call for it.
_HEADERS = {
    "random.h": ("loop::uniform", "loop::normal"),
    "polygamma.h": ("loop::polygamma",),
    "simd/matrices.h": ("loop::transpose_", "loop::multiply", "loop::outer_add"),
}


def generate(request: Request) -> Generated:
    origin, on_cpu = request.specs[0].origin or request.specs[0], request.target == "cpu"
    assert isinstance(origin.form, Loop)
    body, helpers = request.place(origin.form.body), request.helpers()
    groups: dict[variants.Types, list[torch.dtype | None]] = {}
    for dtype in request.dtypes or (None,):
        groups.setdefault(variants.types(origin, dtype), []).append(dtype)
    parts: list[str] = []
    entries: list[str] = []
    for types, dtypes in groups.items():
        procedure = reading.read(origin, body, helpers, types.is_float)
        for variant in variants.compile(
            procedure, request.specs, types, request.level if on_cpu else None, request.demand
        ):
            name = "_".join(variant.spec.path or ("forward",)) + str(len(parts) or "")
            parts.append(_code(variant, name, on_cpu))
            entries += [_entry(variant.spec, name, dtype, request.target) for dtype in dtypes]
    namespace = f"ow::abi::op_{origin.name}"
    code = "\n".join((f"namespace {namespace} {{\n", *parts, f"}}  // namespace {namespace}\n"))
    headers = [
        "cpu.h" if on_cpu else "cuda.h",
        *(file for file, names in _HEADERS.items() if any(map(code.count, names))),
    ]
    head = "".join(f"#include <opwright/loop/{file}>\n" for file in headers)
    cflags = loop_cflags(request.compiler) if on_cpu else ("-O1", "-fwrapv")
    glue = f"{code}\n{signature.section(origin, request.specs, entries)}"
    cflags += ("-g",) if request.debug else ()
    return Generated(head, glue, cflags, None, final_cflags=ieee_cflags(request.compiler))


def built_together(spec: Spec, dtype: torch.dtype, target: Target) -> Sequence[torch.dtype]:
    return (dtype,)


def _entry(spec: Spec, name: str, dtype: torch.dtype | None, target: Target) -> str:
    nest = f"&{name}_nest<{cpp_type(dtype) if dtype else 'float'}>"
    key, table = signature.entry_key(spec), signature.signature_name(spec)
    return f'{{"{key}", &{table}, Target::{target}, {dtype_constant(dtype)}, {"nullptr, " * 4}{nest}}}'


def _flags(type: str, **flags: object) -> str:
    return " | ".join(f"{type}::{flag}" for flag, is_set in flags.items() if is_set) or "0"


def _code(variant: variants.Variant, name: str, on_cpu: bool) -> str:
    spec, procedure = variant.spec, variant.compiled.procedure
    printer = (CpuPrinter if on_cpu else CudaPrinter)(spec, procedure, name)
    printer.run(variant.guards)
    has_double = reading.has_double(spec.origin or spec)
    title = " of the ".join({"vjp": "backward", "jvp": "tangent"}[step] for step in reversed(spec.path)) or "forward"
    return _CODE.format(
        title=f"The {title} of {spec.qualified_name}. Its tensors hold S, and it computes in T.",
        kernels="".join(f"{kernel}\n\n" for kernel in printer.kernels),
        name=name,
        has_double=str(has_double).lower(),
        members=textwrap.indent("\n\n".join(printer.members), "  "),
        tables=_buffers(spec, procedure, name),
        buffers=f"{name}_buffers",
        flags=_flags(
            "Nest", has_double=has_double, is_quick=variant.is_quick, has_short_offsets=procedure.has_short_offsets
        ),
    )


def _buffers(spec: Spec, procedure: Procedure, name: str) -> str:
    """Defines the list of abi::Buffer."""
    origin, tables, buffers = spec.origin or spec, [], []
    positions = {each.name: i for i, each in enumerate((*spec.parameters, *spec.outputs))}
    for i, tensor in enumerate(procedure.tensors):
        if is_scratch := tensor.role is Role.SCRATCH:
            like = next(each for each in (*origin.parameters, *origin.results) if each.name == tensor.like)
            tables += (
                [array(f"Axis {name}_axes{i}", [signature.axis(spec, each) for each in like.axes])] if like.axes else []
            )
            fields = (
                f"Kind::tensor, required, -1, {dtype_constant(like.dtype)}, {f'{name}_axes{i}' if like.axes else '{}'}"
            )
            tables.append(array(f"Parameter {name}_scratch{i}", [f"{{{quote(like.name)}, {fields}}}"]))
        is_seed = tensor.role is Role.INPUT and tensor.name != tensor.like
        optional = next((each for each in procedure.tensors if each.given and each.given is tensor.given), None)
        source = optional if is_seed else tensor.copy_of
        zeroed = is_seed if tensor.role is Role.INPUT else not tensor.is_covered
        flags = _flags("Buffer", zeroed=zeroed, wide=tensor.wide, doubled=tensor.holds_doubles, dense=tensor.is_dense)
        argument = f"-1, {name}_scratch{i}" if is_scratch else f"{positions[tensor.name]}, nullptr"
        buffers.append(f"{{{argument}, {flags}, {procedure.tensors.index(source) if source else -1}}}")
    return "".join((*tables, array(f"Buffer {name}_buffers", buffers)))
