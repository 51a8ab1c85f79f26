"""Loop operators: one C++ body runs for each item, and its derivatives follow from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from opwright.declare import expressions, names, shapes
from opwright.declare.forms import shaped
from opwright.declare.forms.shaped import Shaped, with_form
from opwright.declare.kinds import BOOL, FLOAT, INT, SEED, STR, TENSOR, TUPLE
from opwright.declare.shapes import Axis, Shape, Step
from opwright.declare.signature import blame, check_cpp_name, check_name
from opwright.declare.spec import REQUIRED, Parameter, Spec, Target, Text, acc

MAX_ITEMS = 8  # within abi::max_rank


@dataclass(frozen=True)
class Loop(Shaped):
    name = "loop"
    derives = True
    is_analysed = True

    body: Text
    over: tuple[tuple[str, Axis], ...] = ()
    saved: tuple[int, ...] = ()  # which results of the body's loops the forward hands to the backward
    saved_integers: tuple[int, ...] = ()  # those among them that are integers
    items: tuple[str, ...] = ()  # with no `over`: the dimensions that count the body's own outer loops, and the saves

    def code_dtypes(self, spec: Spec, target: Target) -> tuple[torch.dtype, ...]:
        return self.dtypes if spec.generic else ()

    def code_dtype(self, generic: torch.dtype | None, target: Target) -> torch.dtype | None:
        return generic

    def derivative(self, spec: Spec, step: str) -> Spec:
        return _derivative(spec, step)

    def definition(self, spec: Spec) -> dict[str, Any]:
        over = [[name, axis.text] for name, axis in self.over]
        results = [result.name for result in spec.results]
        return {**super().definition(spec), "loop": self.body.text, "over": over, "names": results}

    def traced_facts(self) -> Any:
        return super().traced_facts(), self.saved, self.saved_integers, self.items

    def analysis(self) -> dict[str, Any]:
        return {
            "saved": list(self.saved),
            "integers": list(self.saved_integers),
            "batched": self.batch_group is not None,
            **({"items": list(self.items)} if self.items else {}),
        }

    def with_analysis(self, spec: Spec, analysis: Mapping[str, Any]) -> Spec:
        items = tuple(analysis.get("items", ()))
        axes = tuple(axis for _, axis in self.over or _over(spec, {f"i{i}": name for i, name in enumerate(items)}))
        saved, integers = tuple(analysis["saved"]), tuple(analysis["integers"])
        saves = tuple(
            Parameter(names.save(i), TENSOR, shape=Shape(axes), dtype=torch.int64 if i in integers else acc)
            for i in saved
        )
        spec = with_form(spec, saved=saved, saved_integers=integers, items=items, saves=saves)
        return with_form(spec, batch_group=shaped.batch_group(spec)) if analysis["batched"] else spec


def complete(spec: Spec, over: Any, results: Any, dtypes: Iterable[torch.dtype] | None) -> Spec:
    name = spec.qualified_name
    with blame(name, "results"):
        spec = _name_results(spec, results)
    spec = shaped.complete(spec, dtypes=dtypes)
    for item in (*spec.parameters, *spec.results):
        with blame(name, item.name):
            _check_parameter(spec, item)
    with blame(name, "over"):
        spec = with_form(spec, over=_over(spec, over))
    assert isinstance(spec.form, Loop)
    taken = [*(each for each, _ in spec.form.over), *(item.name for item in (*spec.parameters, *spec.results))]
    taken += [symbol for symbol in spec.symbols if not shapes.is_anonymous(symbol)]
    for each in taken:
        with blame(name, each):
            check_cpp_name(each)
            if taken.count(each) > 1:
                raise ValueError("indices, parameters, results and dimensions are all names in the body; rename one")
    return spec


def _name_results(spec: Spec, given: Any) -> Spec:
    given = (given,) if isinstance(given, str) else given
    if not spec.results:
        raise ValueError("a loop operator returns Tensor or a tuple of tensors; to mutate arguments, use lib.kernel")
    if not isinstance(given, tuple | list) or len(given) != len(spec.results):
        example = tuple(f"out{i}" for i in range(len(spec.results))) if spec.returns_tuple else ("out",)
        raise ValueError(f"it needs a name for each result, as in results={example}")
    for name in given:
        check_name(name, f"a result of {spec.qualified_name}")
    named = (result._replace(name=name) for result, name in zip(spec.results, given, strict=True))
    return replace(spec, results=tuple(named))


def _check_parameter(spec: Spec, item: Parameter) -> None:
    if item.kind not in (TENSOR, SEED, FLOAT, INT, BOOL, STR, TUPLE):
        raise ValueError("a loop operator cannot take this kind of argument; use lib.kernel")
    dtypes = (item.dtype,) if isinstance(item.dtype, torch.dtype) else spec.form.dtypes
    if item.kind.is_tensor and any(dtype.is_complex for dtype in dtypes):
        raise ValueError("a loop body has no complex numbers; pass torch.view_as_real(x), or use lib.kernel")
    if any(axis.bounded for axis in item.axes):
        raise ValueError("items run in any order, so they cannot fill a result of bounded size; use lib.kernel")


def _over(spec: Spec, over: Any) -> tuple[tuple[str, Axis], ...]:
    if not isinstance(over, Mapping) or not all(type(count) in (str, int) for count in over.values()):
        raise ValueError('it maps each index to its count, as in over={"n": "batch", "c": "width"}')
    if len(over) > MAX_ITEMS:
        raise ValueError(f"it has at most {MAX_ITEMS} indices; loop over the others in the body")
    required = [spec.parameters[i] for i in spec.tensors if not spec.parameters[i].optional]
    known = set(shapes.symbols([parameter.shape for parameter in required if parameter.shape]))
    groups = {axis.group for parameter in required for axis in parameter.axes}
    items: list[tuple[str, Axis]] = []
    for name, count in over.items():
        check_name(name, f"an index of {spec.qualified_name}")
        text = "".join(str(count).split()).removeprefix("*")
        if len(text) > shapes.MAX_LENGTH:
            raise ValueError(f"a count has at most {shapes.MAX_LENGTH} characters")
        size = expressions.parse(text)
        shaped.check_arguments(spec, size)
        if unknown := sorted(expressions.names(size) - known):
            raise ValueError(f"no required input has a dimension {unknown[0]}; an int parameter is written {{name}}")
        is_group = text in groups and not any(axis.group for _, axis in items)  # a shape has at most one
        items.append((name, Axis(f"*{text}", group=text) if is_group else Axis(text, size)))
    return tuple(items)


def _derivative(spec: Spec, step: str) -> Spec:
    """Takes the same arguments, then optional seeds, and last a mask of the results that are needed.

    The derivatives of a vjp need no code of their own; register/autograd/loop.py composes them from these.
    """
    if spec.path[-1:] == ("vjp",) or not (spec.differentiable and spec.has_float_result):
        raise NotImplementedError(f"{spec.qualified_name} has no such derivative.")
    order = len(spec.path) + 1
    kept = [
        each._replace(default=REQUIRED, keyword_only=False) for each in spec.parameters[: -1 if spec.path else None]
    ]
    inputs = [spec.parameters[i] for i in spec.differentiable]
    outputs = [result for result in spec.results if spec.may_be_float(result)]
    if step == "vjp":
        added = [*spec.saves, *(_like(each, names.cotangent(each.name), True) for each in outputs)]
        results = [_like(each, names.gradient(each.name), False) for each in inputs]
    else:
        added = [_like(each, names.tangent(each.name, order), True) for each in inputs]
        results = [_like(each, names.tangent(each.name, order), False) for each in outputs]
    parameters = (*kept, *added, Parameter("_ow_needs", INT))
    if len(parameters) + len(results) > shaped.MAX_ARGUMENTS:
        raise NotImplementedError(
            f"{spec.qualified_name}: this derivative of order {order} needs more than {shaped.MAX_ARGUMENTS} "
            "arguments and results. Split the operator into smaller ones."
        )
    steps = [Step(each.name, i, axis.group) for each in added for i, axis in enumerate(each.axes)]
    path, origin = (*spec.path, step), spec.origin or spec
    spec = replace(spec, parameters=parameters, results=tuple(results), reference=None, path=path, origin=origin)
    return with_form(spec, saves=(), steps=(*spec.form.steps, *steps))


def _like(tensor: Parameter, name: str, optional: bool) -> Parameter:
    return Parameter(name, TENSOR, shape=tensor.shape, dtype=tensor.dtype, optional=optional)
