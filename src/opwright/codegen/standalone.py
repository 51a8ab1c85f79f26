"""The start of a standalone library: it picks a runtime and modules, and has the operators registered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opwright.codegen.text import quote
from opwright.declare.spec import Spec, Target


class Part(NamedTuple):
    """A sealed object, which defines <prefix>_entry, and <prefix>_begin and <prefix>_end around its constructors."""

    prefix: str
    level: str
    target: Target


class Row(NamedTuple):
    spec: Spec
    schema: str
    plain_schema: str  # with no defaults
    modules: Sequence[Part]


def source(rows: Sequence[Row], runtimes: Sequence[Part]) -> str:
    externs = [_extern(part, "Register") for part in runtimes]
    externs += [_extern(part, "abi::Open") for row in rows for part in row.modules]
    return f"""\
#include "standalone_start.h"

namespace ow::standalone {{

#pragma GCC visibility push(hidden)
{"".join(externs)}#pragma GCC visibility pop

__attribute__((constructor)) static void start() {{
  const Declaration declarations[] = {{
{"".join(_declaration(row, index) for index, row in enumerate(rows))}  }};
  {_choice(runtimes, "Register")}(declarations, {len(rows)}, &enter);
}}

}}  // namespace ow::standalone
"""


def _extern(part: Part, kind: str) -> str:
    name = part.prefix
    return f'extern "C" {kind} {name}_entry;\nextern "C" const Constructor {name}_begin[], {name}_end[];\n'


def _choice(parts: Sequence[Part], kind: str) -> str:
    items = [f"{{{part.level}, {part.prefix}_entry, {part.prefix}_begin, {part.prefix}_end}}" for part in parts]
    return f"choose<{kind}>({{{', '.join(items)}}})" if items else "nullptr"


def _declaration(row: Row, index: int) -> str:
    spec = row.spec
    fields = [
        *map(quote, (spec.library, spec.name, row.schema, f"(int _ow_handle, {row.plain_schema[1:]}")),
        "true" if spec.mutated or spec.has_float_result else "false",
        f"kernel<{index}>",
        *(_choice([part for part in row.modules if part.target == target], "abi::Open") for target in ("cpu", "cuda")),
    ]
    return f"      {{{', '.join(fields)}}},\n"
