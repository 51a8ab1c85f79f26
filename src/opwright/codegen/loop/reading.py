"""Hands a loop operator's declaration to the compiler, in the compiler's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.compiler import batching, ir, pipeline
from opwright.compiler.builder import Builder
from opwright.compiler.frontend.reader import Declaration, Name
from opwright.compiler.frontend.scopes import Choice, Seed
from opwright.compiler.frontend.syntax import Source
from opwright.compiler.ir import BOOL, INT, REAL, Buffer, Procedure, Role, Value
from opwright.declare import expressions, shapes
from opwright.declare.forms import shaped
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Parameter, Spec, Text
from opwright.errors import DeclarationError

_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "//": "floor_div", "%": "floor_mod", "min": "min", "max": "max"}
_SCALARS = {"float": REAL, "int": INT, "bool": BOOL}


def read(spec: Spec, body: Text, helpers: Sequence[Text], t_is_float: bool = True) -> Procedure:
    assert isinstance(spec.form, Loop)
    names: dict[str, Name] = {name: _symbol(name) for name in spec.symbols if not shapes.is_anonymous(name)}
    for each in spec.parameters:
        names[each.name] = _parameter(each, t_is_float)
    for each in spec.results:
        names[each.name] = _tensor(each, Role.OUTPUT, t_is_float)
    over = {name: _size(axis) for name, axis in spec.form.over}
    sources = [Source(each.text, each.file or "<code>", each.line) for each in helpers]
    source = Source(body.text, body.file or "<body>", body.line)
    try:
        return pipeline.read(Declaration(source, sources, over, names, REAL if t_is_float else INT))
    except DeclarationError as error:
        raise DeclarationError(f"{spec.qualified_name}: {error}") from None


def analysis(spec: Spec, place: Callable[[Text], Text], read_helpers: Callable[[], Sequence[Text]]) -> dict[str, Any]:
    """What the body decides about the operator's spec. This also finds the body's mistakes."""
    assert isinstance(spec.form, Loop)
    *files, code = read_helpers()
    body, helpers = place(spec.form.body), [*files, place(code)]
    kinds = {dtype.is_floating_point for dtype in spec.form.dtypes} if spec.generic else {True}
    procedures = [read(spec, body, helpers, t_is_float) for t_is_float in kinds]
    has_one_precision = kinds == {True} and bool(spec.generic) and not has_double(spec)
    room = shaped.MAX_ARGUMENTS - 1 - len(spec.parameters) - len(spec.results) - len(spec.differentiable)
    can_save = has_one_precision and spec.has_float_result and room > 0 and _counts_are_sizes(spec)
    saved = dict(list(pipeline.choose_saves(procedures[0]).items())[:room]) if can_save else {}
    found = {"saved": list(saved), "integers": [number for number, type in saved.items() if type is INT]}
    return {**found, "batched": all(_is_batched(spec, procedure, found) for procedure in procedures)}


def has_double(spec: Spec) -> bool:
    return any(each.dtype is torch.float64 for each in (*spec.parameters, *spec.results))


def _counts_are_sizes(spec: Spec) -> bool:
    """Arithmetic could come to a negative size for the saves."""
    assert isinstance(spec.form, Loop)
    return all(axis.group or isinstance(axis.size, expressions.Name) for _, axis in spec.form.over)


def _is_batched(spec: Spec, procedure: Procedure, saves: dict[str, list[int]]) -> bool:
    assert isinstance(spec.form, Loop)
    try:
        group = shaped.batch_group(spec.form.with_analysis(spec, {**saves, "batched": False}))
    except ValueError:
        return False
    grouped = {each.name for each in (*spec.parameters, *spec.results) if each.leading_group == group}
    return batching.is_independent(procedure, _symbol(str(group)), grouped)


def _parameter(parameter: Parameter, t_is_float: bool) -> Name:
    name, kind = parameter.name, parameter.kind.name
    if parameter.kind.is_tensor:
        tensor = _tensor(parameter, Role.INPUT, t_is_float)
        return Seed(tensor) if kind == "seed" else tensor
    if kind == "str":
        return Choice(name, tuple(map(str, parameter.choices)))
    if kind == "tuple":
        return tuple(ir.argument(INT, "item", name, i) for i in range(parameter.length))
    return ir.argument(_SCALARS[kind], "scalar", name)


def _tensor(tensor: Parameter, role: Role, t_is_float: bool) -> Buffer:
    dtype = tensor.dtype
    is_float = dtype.is_floating_point if isinstance(dtype, torch.dtype) else t_is_float
    type = REAL if is_float else BOOL if dtype is torch.bool else INT
    given = ir.argument(BOOL, "given", tensor.name) if tensor.optional else None
    return Buffer(tensor.name, type, tuple(map(_size, tensor.axes)), role, like=tensor.name, given=given)


def _symbol(name: str) -> Value:
    return ir.argument(INT, "size", name)


def _size(axis: shapes.Axis) -> Value:
    return _symbol(axis.group) if axis.group else _expression(axis.size)


def _expression(size: expressions.Expression) -> Value:
    if isinstance(size, int):
        return ir.constant(size)
    if isinstance(size, expressions.Name):
        return _symbol(size.name)
    if isinstance(size, expressions.Argument):
        return ir.argument(INT, *(("scalar", size.name) if size.item is None else ("item", size.name, size.item)))
    return Builder().emit(_OPERATIONS[size.operator], _expression(size.left), _expression(size.right))
