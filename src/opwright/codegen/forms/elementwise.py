"""The glue around an elementwise body."""

from __future__ import annotations

import re
from collections.abc import Sequence

import torch

from opwright.codegen import signature
from opwright.codegen.flags import elementwise_cflags, ieee_cflags
from opwright.codegen.request import Generated, Request
from opwright.codegen.text import cpp_type, dtype_constant, located
from opwright.declare.forms.elementwise import Elementwise
from opwright.declare.kinds import BOOL, FLOAT, INT, TENSOR
from opwright.declare.spec import Kind, Spec, Target, Text, accumulator

_PARAMETER_TYPES = {TENSOR: "T", FLOAT: "T", INT: "int64_t", BOOL: "bool"}
_SCALARS: dict[Kind, str] = {FLOAT: "T(scalars[{}].real)", INT: "scalars[{}].integer", BOOL: "scalars[{}].integer != 0"}
_OTHER_SPELLING = r"::|#|\busing\b|\b(?!if\b)[a-z]\w*f\b"  # as in std::exp and expf
_CALL = r"(\b(?!(if|else|return|T)\b)\w+|>)\s*[({]"


def generate(request: Request) -> Generated:
    form, on_cpu = request.specs[0].form, request.target == "cpu"
    assert isinstance(form, Elementwise)
    helpers = [helper.text for helper in request.helpers() if helper.text]
    head = f"#include <opwright/{'elementwise.h' if on_cpu else 'cuda/elementwise.h'}>\n#include <opwright/module.h>\n"
    if not helpers and not re.search(_OTHER_SPELLING, form.body.text):
        head = f"#define OW_PLAIN_NAMES\n{head}"
    if any("ow::" in text for text in (*helpers, form.body.text)):
        head += "#include <opwright/kernel.h>\n"  # the library's kernels may count on it
    memory_bound = torch.bfloat16 not in request.dtypes and _is_cheap(form.body.text)
    cflags = elementwise_cflags(request.compiler, memory_bound) if on_cpu else ("-O1",)
    # The careful code is built when it is first needed. But by then a helper's file may have been edited.
    mends = (
        request.demand is None
        or request.demand.careful
        or any("include" in text for text in helpers)
        or len(request.helpers()) > 1
    )
    glue = _glue(request.specs, request.place(form.body), request.dtypes, request.target, bool(helpers), mends)
    cflags += ("-g",) if request.debug else ()
    return Generated(head, glue, cflags, "c++", True, ieee_cflags(request.compiler), "guards")


def _is_cheap(body: str) -> bool:
    """Whether the body is at most four additions and multiplications."""
    is_plain = re.fullmatch(r"[\w\s.,;=+*()-]*", body) and not re.search(_CALL, body)
    return bool(is_plain) and len(re.findall(r"[-+*]", body)) <= 4


def built_together(spec: Spec, dtype: torch.dtype, target: Target) -> tuple[torch.dtype, ...]:
    """The dtypes whose code is the same as that of `dtype`."""
    same = target == "cpu" and dtype is not torch.float64 and not _has_pair_loop(spec)
    return (torch.float32, torch.bfloat16) if same else (dtype,)


def _has_pair_loop(spec: Spec) -> bool:
    """Other derivatives would gain too little for their build time."""
    return spec.path in ((), ("vjp",))


def _glue(
    specs: Sequence[Spec], body: Text, dtypes: Sequence[torch.dtype], target: Target, helpers: bool, mends: bool
) -> str:
    """`specs` are an operator or its derivatives. `helpers` says whether the library has C++ that a body could call."""
    spec = specs[0].origin or specs[0]
    namespace = f"opwright_{spec.name}"  # outside ow, whose names would hide the author's
    entries = [_entry(each, dtype, target, mends) for each in specs for dtype in dtypes]
    function = f"namespace {namespace} {{\n\n{_function(spec, body)}\n}}  // namespace {namespace}\n"
    if not specs[0].path and _may_pass_gradient(spec, body.text, helpers):
        for dtype in dict.fromkeys(map(accumulator, dtypes)):
            passes = f"ow::passes_gradient<{namespace}::Function, {cpp_type(dtype)}>()"
            function += f"\nOW_EXPORT int {signature.passes_symbol(spec, dtype)}() {{ return {passes}; }}\n"
    return f"{function}\n{signature.section(spec, specs, entries)}"


def _may_pass_gradient(spec: Spec, body: str, helpers: bool) -> bool:
    """Whether to ask the compiler, which takes time. Only a sum can.

    Asking runs on the host whatever the optimiser cannot remove, on made-up values. So nothing may loop, throw, assert
    or need a GPU.
    """
    if re.search(r"\b(for|while|goto|throw|__\w+|(thread|block|grid)(Idx|Dim))\b|[#\[]", body) or (
        helpers and re.search(_CALL, body)
    ):
        return False
    return bool(re.search("[+-]", body)) and len(spec.tensors) > 1 and len(spec.results) == 1


def _function(spec: Spec, body: Text) -> str:
    parameters, arguments, tensors = [], [], 0
    for i, parameter in enumerate(spec.parameters):
        parameters.append(f"[[maybe_unused]] {_PARAMETER_TYPES[parameter.kind]} {parameter.name}")
        arguments.append(f"in[{tensors}]" if parameter.kind is TENSOR else _SCALARS[parameter.kind].format(i - tensors))
        tensors += parameter.kind is TENSOR
    result = f"ow::Results<T, {len(spec.results)}>" if spec.returns_tuple else "T"
    parameters.append("[[maybe_unused]] _ow_Scalars _ow_scalars")
    arguments.append("scalars")
    kinds = [parameter.kind for parameter in spec.parameters if parameter.kind is not TENSOR]
    mask = sum(1 << i for i, kind in enumerate(kinds) if kind is INT)
    integers = f"\n  static constexpr uint64_t integers = {mask:#b};  // which scalars are ints" if mask else ""
    # The closing brace is inside the marked text, since a missing return is reported there.
    body = body._replace(text=f"{body.text.rstrip(' ')}{_line_end(body.text)}}}")
    return f"""\
template <class T, class _ow_Scalars>
OW_INLINE {result} body_of_{spec.name}({", ".join(parameters)}) {{
{located(body)}

// T is a number, or a number with derivatives.
struct Function {{
  static constexpr int inputs = {tensors}, outputs = {len(spec.results)};{integers}

  template <class T, class Scalars>
  static OW_INLINE void apply(const T* in, T* out, Scalars scalars, uint64_t) {{
    ow::store(out, body_of_{spec.name}<T>({", ".join(arguments)}));
  }}
}};
"""


def _line_end(body: str) -> str:
    last = body.rpartition("\n")[2]
    return "\n" if "//" in last or "#" in last else " " if last.strip() else ""


def _entry(spec: Spec, dtype: torch.dtype, target: Target, mends: bool) -> str:
    function = f"::opwright_{spec.name}::Function"
    for step in spec.path:
        function = f"{step.capitalize()}<{function}>"
    arguments = f"<{function}, {cpp_type(accumulator(dtype))}>"
    code = f"loop{arguments}" if target == "cpu" else f"nullptr, launch_elementwise{arguments}"
    pairs = f"pair_loop<{function}>()" if dtype is torch.bfloat16 and _has_pair_loop(spec) else "nullptr"
    if target == "cpu":
        code += f", nullptr, nullptr, {pairs}, nullptr" + (f", mend_element{arguments}" if spec.path and mends else "")
    key, table = signature.entry_key(spec), signature.signature_name(spec)
    return f'{{"{key}", &{table}, Target::{target}, {dtype_constant(dtype)}, {code}}}'
