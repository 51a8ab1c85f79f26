"""Hands a loop operator's declaration to the compiler, in the compiler's terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from opwright.compiler import batching, copier, ir, pipeline
from opwright.compiler.builder import Builder
from opwright.compiler.frontend import reader
from opwright.compiler.frontend.intrinsics import Choice
from opwright.compiler.frontend.reader import Declaration, Name, Seed
from opwright.compiler.frontend.syntax import Source
from opwright.compiler.ir import BOOL, INT, REAL, Buffer, Procedure, Role, Value
from opwright.declare import expressions, shapes
from opwright.declare.forms import shaped
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Parameter, Spec, Text
from opwright.errors import DeclarationError

_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "//": "floor_div", "%": "floor_mod", "min": "min", "max": "max"}
_SCALARS = {"float": REAL, "int": INT, "bool": BOOL}
_kept: dict[Hashable, Procedure] = {}


def read(spec: Spec, body: Text, helpers: Sequence[Text], t_is_float: bool = True) -> Procedure:
    """Each derivative and each variant asks again, so what the front end gave is kept."""
    assert isinstance(spec.form, Loop)
    signature = [
        (each.name, each.kind.name, each.shape, each.dtype, each.optional, each.choices, each.length)
        for each in (*spec.parameters, *spec.results)
    ]
    key = (
        spec.qualified_name,
        spec.form.body,
        spec.form.over,
        t_is_float,
        *signature,
        *(each.text for each in helpers),
    )
    try:
        procedure = _kept.get(key) or reader.read(_declaration(spec, body, helpers, t_is_float))
        _kept[key] = procedure
        normal = pipeline.normalise(copier.duplicate(procedure))
        return dataclasses.replace(normal, as_launched=procedure.as_launched)
    except DeclarationError as error:
        raise DeclarationError(f"{spec.qualified_name}: {error}") from None


def _declaration(spec: Spec, body: Text, helpers: Sequence[Text], t_is_float: bool) -> Declaration:
    assert isinstance(spec.form, Loop)
    names: dict[str, Name] = {name: _symbol(name) for name in spec.symbols if not shapes.is_anonymous(name)}
    for each in spec.parameters:
        names[each.name] = _parameter(each, t_is_float)
    for each in spec.results:
        names[each.name] = _tensor(each, Role.OUTPUT, t_is_float)
    over = {name: _size(axis) for name, axis in spec.form.over}
    sources = [Source(each.text, each.file or "<code>", each.line) for each in helpers]
    source = Source(body.text, body.file or "<body>", body.line)
    fixed = (each for each in (*spec.parameters, *spec.results) if isinstance(each.dtype, torch.dtype))
    dtypes = {each.name: str(each.dtype).removeprefix("torch.") for each in fixed}
    return Declaration(source, sources, over, names, REAL if t_is_float else INT, dtypes)


def analysis(spec: Spec, place: Callable[[Text], Text], read_helpers: Callable[[], Sequence[Text]]) -> dict[str, Any]:
    """What the body decides about the operator's spec. This also finds the body's mistakes."""
    assert isinstance(spec.form, Loop)
    *files, code = read_helpers()
    body, helpers = place(spec.form.body), [*files, place(code)]
    kinds = {dtype.is_floating_point for dtype in spec.form.dtypes} if spec.generic else {True}
    procedures = [read(spec, body, helpers, t_is_float) for t_is_float in kinds]
    has_one_precision = kinds == {True} and bool(spec.generic) and not has_double(spec)
    room = shaped.MAX_ARGUMENTS - 1 - len(spec.parameters) - len(spec.results) - len(spec.differentiable)
    sizes = _item_sizes(spec, procedures[0])
    can_save = has_one_precision and spec.has_float_result and room > 0 and sizes is not None
    saved = dict(list(pipeline.choose_saves(procedures[0]).items())[:room]) if can_save else {}
    found: dict[str, Any] = {
        "saved": list(saved),
        "integers": [number for number, type in saved.items() if type is INT],
    }
    found |= {"items": sizes} if saved and not spec.form.over else {}
    return {**found, "batched": all(_is_batched(spec, procedure, found) for procedure in procedures)}


def has_double(spec: Spec) -> bool:
    return any(each.dtype is torch.float64 for each in (*spec.parameters, *spec.results))


def _item_sizes(spec: Spec, procedure: Procedure) -> list[str] | None:
    """The dimensions that count the items, if each is one. Arithmetic could come to a negative size for the saves."""
    shown = [each.shape for each in spec.parameters if each.shape and not each.optional]
    names = {_symbol(name): name for name in shapes.symbols(shown) if not shapes.is_anonymous(name)}
    counts = [item.attribute for item in procedure.items]
    return [names[count] for count in counts] if all(count in names for count in counts) else None


def _is_batched(spec: Spec, procedure: Procedure, saves: dict[str, Any]) -> bool:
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
