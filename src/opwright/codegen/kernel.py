"""The glue around a general kernel."""

from __future__ import annotations

from opwright.codegen import signature
from opwright.codegen.text import cpp_type, dtype_constant, quote
from opwright.declare.kernel import shape_of
from opwright.declare.spec import Parameter, Spec, Target

_SCALAR_TYPES = {"float": "double", "int": "int64_t", "bool": "bool", "str": "std::string_view"}


def includes(spec: Spec) -> str:
    dtypes = (*spec.dtypes, *(item.dtype for item in spec.parameters + spec.outputs))
    is_complex = any(getattr(dtype, "is_complex", False) for dtype in dtypes)
    return "#include <complex>\n" * is_complex + "#include <opwright/call.h>\n"


def glue(spec: Spec, target: Target) -> str:
    function = spec.cpu if target == "cpu" else spec.cuda
    items = [(_type(item, item.mutated), item.name) for item in spec.parameters]
    items += [(_type(item, True), item.name) for item in spec.outputs]
    expected = f"{'template <class T> ' * bool(spec.generic)}void {function}({', '.join(map(' '.join, items))})"
    complaint = (
        f"opwright: no C++ function fits the declaration of {spec.qualified_name}. "
        f"One called {function} must exist, and be: {expected}"
    )
    entries = [
        f'{{"", &signature, Target::{target}, {dtype_constant(dtype)}, nullptr, nullptr, '
        f"::opwright_{spec.name}::_ow_call<{cpp_type(dtype) if dtype else 'void'}>}}"
        for dtype in (spec.dtypes if spec.generic else [None])
    ]
    namespace = f"opwright_{spec.name}"
    after = "" if target == "cpu" else "\n  ow::detail::check_launch();"
    return f"""\
namespace {namespace} {{

template <class T>
void _ow_call(const ow::abi::Argument* arguments) {{
  using Call = ow::detail::Call<{", ".join(item[0] for item in items)}>;
  auto _ow_kernel = [](auto... _ow_args) -> decltype({function}(_ow_args...)) {{ return {function}(_ow_args...); }};
  static_assert(Call::template fits<decltype(_ow_kernel), T>,
                {quote(complaint)});
  Call::with(_ow_kernel, arguments);{after}
}}

}}  // namespace {namespace}

{signature.section(spec, [spec], entries)}"""


def _type(item: Parameter, written: bool) -> str:
    if item.kind == "tensor":
        return f"ow::{'Out' if written else 'In'}<{cpp_type(item.dtype)}, {len(shape_of(item).axes)}>"
    return f"std::array<int64_t, {item.length}>" if item.kind == "tuple" else _SCALAR_TYPES[item.kind]
