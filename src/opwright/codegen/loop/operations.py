"""The C++ for types, constants and operations. The spellings are those of compiler/operations.py."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.compiler.ir import BOOL, DOUBLE, INT, REAL, Type, Value
from opwright.compiler.operations import OPERATIONS

TYPES = {REAL: "T", DOUBLE: "double", INT: "int64_t", BOOL: "bool"}

_TAKE_SCALARS = ("ramp", "lanes_less")


def type_name(type: Type, lanes: int = 0) -> str:
    return f"loop::Vec<{TYPES[type]}, {lanes}>" if lanes else TYPES[type]


def literal(value: Value) -> str:
    number = value.number
    if value.type is BOOL:
        return str(number).lower()
    if value.type is INT:
        return "INT64_MIN" if number == -(2**63) else f"{number}L" if number >= 0 else f"({number}L)"
    text = "math::not_a_number" if math.isnan(number) else repr(number).replace("inf", "math::infinity")
    return f"{TYPES[value.type]}({text})"


def widened(text: str, value: Value, lanes: int) -> str:
    """A scalar becomes a vector of this many lanes, if that is not 0."""
    return f"{type_name(value.type, lanes)}({text})" if lanes and not value.lanes else text


def combiner(op: str) -> str:
    """The type that stands for a reduction's or a store's operation."""
    return f"loop::{op.capitalize() or 'Assign'}"


def expression(value: Value, args: Sequence[str]) -> str:
    """Each of `args` is a name, a call or in brackets."""
    lanes, attribute = value.lanes, value.attribute
    fields = {"type": TYPES[value.type], "lanes": lanes, "attribute": attribute}
    fields["combiner"] = f"{combiner(attribute)}()" if isinstance(attribute, str) else ""
    row = OPERATIONS[value.op]
    spell = row.spelling.format
    if lanes and row.simd != "native":
        vectors = {text: f"x{i}" for i, (text, arg) in enumerate(zip(args, value.args, strict=True)) if arg.lanes}
        body = spell(*(vectors.get(text, text) for text in args), **fields)
        function = f"[&]({', '.join(f'auto {name}' for name in vectors.values())}) {{ return {body}; }}"
        across = "all_lanes" if row.simd == "compiled" else "each_lane"
        return f"loop::{across}<{TYPES[value.type]}, {lanes}>({function}, {', '.join(vectors)})"
    texts = [
        widened(text, arg, lanes * (value.op not in _TAKE_SCALARS)) for text, arg in zip(args, value.args, strict=True)
    ]
    return spell(*([args[0], *texts[1:]] if value.op == "select" else texts), **fields)
