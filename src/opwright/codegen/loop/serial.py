"""A loop body as a kernel that the C++ compiler reads as it stands. See include/opwright/loop/serial.h."""

from __future__ import annotations

import re
from collections.abc import Sequence

import torch

from opwright.codegen.loop import reading
from opwright.codegen.rewrite.declarations import declarations
from opwright.codegen.rewrite.syntax import mask
from opwright.codegen.text import cpp_type
from opwright.compiler.frontend import functions
from opwright.compiler.frontend.headers import INCLUDE, WITH_CUDA
from opwright.declare import shapes
from opwright.declare.forms.loop import Loop
from opwright.declare.kinds import FLOAT, TENSOR
from opwright.declare.spec import Parameter, Spec, Text

FUNCTION = "opwright_serial"

_TEMPLATE = """
{template}void {function}(ow::In<int64_t, 1> _ow_sizes, {parameters}) {{
  {alias}using _ow_real = std::conditional_t<std::is_same_v<_ow_S, double> || {has_double}, double, float>;
  using T [[maybe_unused]] = std::conditional_t<std::is_integral_v<_ow_S>, int64_t, _ow_real>;
  ow::serial::Item _ow_item{{{{_ow_sizes.data(), _ow_sizes.data() + {items}}}}};
  {bindings}
  for (; _ow_item.number < _ow_item.total(); ++_ow_item.number) {{
    {indices}
    [&] {{
{body}
    }}();
  }}
}}
"""
_MIXED = re.compile(r"(?:::)?\b(?:std|ow)::(max|min|clamp|rsqrt|sigmoid|detach)(?=\s*\()")


def dimensions(spec: Spec) -> list[str]:
    """The function's first argument holds the counts of the items, and then these sizes."""
    return [name for name in spec.symbols if not shapes.is_anonymous(name)]


def code(spec: Spec, helpers: Sequence[Text]) -> str:
    """The helpers and the function. As in a body, std::max and its kin take arguments of mixed types."""
    assert isinstance(spec.form, Loop)
    library, body = _joined(helpers), spec.form.body.text
    own = {each.name for each in declarations(mask(library)) if each.parameters and not each.owner}
    text = _MIXED.sub(r"ow::serial::functions::\1", f"{library}\n{_function(spec, body)}")
    for name in filter(functions.operation, own):  # or the C library's could win
        text = re.sub(rf"(?<![\w.])(?<!std::)(?<!ow::)(?<!serial::functions::){name}(?=\s*[(<;])", f"own_{name}", text)
    return text


def names_float(spec: Spec, helpers: Sequence[Text]) -> bool:
    """Then plain C++ may round to float what the operator holds in double."""
    assert isinstance(spec.form, Loop)
    return any(re.search(r"\bfloat\b", mask(each.text)) for each in (spec.form.body, *helpers))


def _joined(helpers: Sequence[Text]) -> str:
    """The library's C++, with each of its files in the place where it is first included."""
    first, *files, last = helpers
    waiting = {each.file: each.text for each in files}
    known = set(waiting)

    def expanded(text: str) -> str:
        return INCLUDE.sub(lambda line: expanded(waiting.pop(line[2], "")) if line[2] in known else line[0], text)

    return expanded(re.sub(rf"(?s)#ifdef {WITH_CUDA}.*#else", "#if 1", first.text) + last.text)


def _function(spec: Spec, body: str) -> str:
    assert isinstance(spec.form, Loop)
    items = len(spec.form.over)
    bindings = [f"const int64_t {name} = _ow_sizes({items + i});" for i, name in enumerate(dimensions(spec))]
    for each in spec.parameters:
        given = f"_ow_given_{each.name}"
        if each.kind is TENSOR:
            bindings.append(f"const ow::serial::Input<{_seen(each)}, decltype({given})> {each.name}{{{given}}};")
        else:
            bindings.append(f"const {'_ow_real' if each.kind is FLOAT else 'auto'} {each.name} = {given};")
    for each in spec.results:
        given = f"_ow_given_{each.name}"
        bindings.append(f"ow::serial::Result<{_seen(each)}, decltype({given})> {each.name}({given});")
    return _TEMPLATE.format(
        template="template <class _ow_S>\n" if spec.generic else "",
        alias="" if spec.generic else "using _ow_S = float;\n  ",
        function=FUNCTION,
        parameters=", ".join(_declared(each, each in spec.results) for each in (*spec.parameters, *spec.results)),
        has_double=int(reading.has_double(spec)),
        items=items,
        bindings="\n  ".join(bindings),
        indices=" ".join(
            f"const int64_t {name} = _ow_item.index({i}, _ow_item.number);"
            for i, (name, _) in enumerate(spec.form.over)
        ),
        body=body,
    )


def _declared(item: Parameter, written: bool) -> str:
    element = re.sub(r"\bT\b", "_ow_S", cpp_type(item.dtype))
    return f"{item.kind.cpp_type(item, element, written)} _ow_given_{item.name}"


def _seen(tensor: Parameter) -> str:
    dtype = tensor.dtype
    if not isinstance(dtype, torch.dtype):
        return "T"
    return "_ow_real" if dtype.is_floating_point else "bool" if dtype is torch.bool else "int64_t"
