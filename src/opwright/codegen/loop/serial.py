"""A loop body as a kernel that the C++ compiler reads as it stands. See include/opwright/loop/serial.h."""

from __future__ import annotations

import re
from collections.abc import Sequence

import torch

from opwright.codegen.loop import reading
from opwright.codegen.text import cpp_type
from opwright.compiler.frontend.arithmetic import builtin_function
from opwright.compiler.frontend.definitions import Definitions
from opwright.compiler.frontend.syntax import Source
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
_TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\\n])*" | \b(?:unsigned|signed|long|short)\s+int\b
    | (?P<function>(?:::)?\b(?:std|ow)::(?P<name>max|min|clamp|rsqrt|sigmoid|detach)(?=\s*\())
    | \.?\d(?:[eEpP][-+]|[\w.'])* | \w+
    """,
    re.VERBOSE,
)


def dimensions(spec: Spec) -> list[str]:
    """The function's first argument holds the counts of the items, and then these sizes."""
    return [name for name in spec.symbols if not shapes.is_anonymous(name)]


def code(spec: Spec, helpers: Sequence[Text]) -> str:
    """The helpers and the function. A helper with a math function's name is renamed, or the C library's could win."""
    assert isinstance(spec.form, Loop)
    definitions = Definitions(Source(each.text, str(i), 0) for i, each in enumerate(helpers))
    used = {
        (int(each.node.source.file), each.node.line + offset)
        for each in definitions.reached_from(spec.form.body.text)
        for offset in range(each.node.text.rstrip().count("\n") + 1)
    }
    lines = [
        _widened(line) if (i, number) in used else line
        for i, each in enumerate(helpers)
        for number, line in enumerate(each.text.split("\n"))
    ]
    text = "\n".join((*lines, _function(spec)))
    for name in filter(builtin_function, definitions.names):
        text = re.sub(rf"(?<![\w.])(?<!std::)(?<!ow::)(?<!serial::functions::){name}(?=\s*[(<])", f"own_{name}", text)
    return text


def _widened(text: str) -> str:
    """As in a body, `int` and whole numbers have 64 bits, and std::max and its kin take arguments of mixed types."""

    def replace(token: re.Match[str]) -> str:
        if token["function"]:
            return f"ow::serial::functions::{token['name']}"
        if re.fullmatch(r"\d[\d']*|0[xb][\da-f']+", token[0].lower()):
            return token[0] + "L"
        return "int64_t" if token[0] == "int" else token[0]

    return _TOKEN.sub(replace, text)


def _function(spec: Spec) -> str:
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
        body=_widened(spec.form.body.text),
    )


def _declared(item: Parameter, written: bool) -> str:
    element = re.sub(r"\bT\b", "_ow_S", cpp_type(item.dtype))
    return f"{item.kind.cpp_type(item, element, written)} _ow_given_{item.name}"


def _seen(tensor: Parameter) -> str:
    dtype = tensor.dtype
    if not isinstance(dtype, torch.dtype):
        return "T"
    return "_ow_real" if dtype.is_floating_point else "bool" if dtype is torch.bool else "int64_t"
