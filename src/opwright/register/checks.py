"""Says what is wrong with a call. The runtime makes the same checks of the tensors that reach it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opwright.declare.annotations import expectation
from opwright.declare.spec import DTYPES, FLOATS, Spec, acc, dtype_name


def check_types(spec: Spec, args: Sequence[Any]) -> None:
    for parameter, value in zip(spec.parameters, args, strict=True):
        if expected := expectation(parameter, value):
            is_tensor = isinstance(value, torch.Tensor)
            remedy = " Declare it as Tensor, or pass .item()." if is_tensor else ""
            if parameter.kind == "tensor" and isinstance(value, int | float):
                remedy = " Pass a tensor on the same device, or declare it as float."
            got = "a Tensor" if is_tensor else f"{value!r:.60}"
            message = f"{spec.qualified_name}: {parameter.name} must be {expected}; got {got}.{remedy}"
            raise RuntimeError(message) from None
        if isinstance(value, torch.Tensor) and (value.layout != torch.strided or value.is_nested):
            layout = "nested" if value.is_nested else str(value.layout)
            raise RuntimeError(
                f"{spec.qualified_name}: {parameter.name} must be a dense tensor; got a {layout} one. "
                f"Convert it with {'.to_padded_tensor()' if value.is_nested else '.to_dense()'}."
            ) from None


def common_device(spec: Spec, args: Sequence[Any]) -> torch.device:
    first, *others = (i for i in spec.tensors if args[i] is not None)
    device: torch.device = args[first].device
    for i in others:
        if args[i].device != device:
            raise RuntimeError(
                f"{spec.qualified_name}: {spec.parameters[i].name} is on {args[i].device}, but "
                f"{spec.parameters[first].name} is on {device}. Move them to one device."
            )
    return device


def _refuse_dtype(spec: Spec, i: int, expected: str, got: torch.dtype) -> RuntimeError:
    return RuntimeError(
        f"{spec.qualified_name}: {spec.parameters[i].name} must {expected}; got {dtype_name(got)}. "
        "Convert it with .to()."
    )


def promoted_dtype(spec: Spec, args: Sequence[Any]) -> torch.dtype:
    """The dtype of an elementwise result. A derivative's seeds, which are the optional tensors, do not count."""
    found: dict[bool, torch.dtype] = {}
    for i in spec.tensors:
        if args[i] is None:
            continue
        dtype = args[i].dtype
        if dtype not in DTYPES or dtype.is_complex:
            raise _refuse_dtype(spec, i, "be float16, bfloat16, float32, float64, an integer or bool", dtype)
        if dtype in FLOATS and not spec.parameters[i].optional:
            has_dims = args[i].dim() > 0
            found[has_dims] = torch.promote_types(found.get(has_dims, dtype), dtype)
    return found.get(True) or found.get(False) or torch.get_default_dtype()


def generic_dtype(spec: Spec, args: Sequence[Any]) -> torch.dtype | None:
    """Checks the dtypes of a call with declared shapes, and returns T."""
    given = [i for i in spec.generic if args[i] is not None]
    generic: torch.dtype | None = args[given[0]].dtype if given else None
    if generic and generic not in spec.dtypes:
        raise _refuse_dtype(spec, given[0], f"have dtype {' or '.join(map(dtype_name, spec.dtypes))}", generic)
    for i in spec.tensors:
        parameter = spec.parameters[i]
        if args[i] is None or (dtype := args[i].dtype) == (expected := parameter.resolve_dtype(generic)):
            continue
        if parameter.dtype is None:
            raise _refuse_dtype(
                spec, i, f"have the dtype of {spec.parameters[given[0]].name}, {dtype_name(expected)}", dtype
            )
        if parameter.dtype is not acc or parameter.mutated or dtype not in FLOATS or expected not in FLOATS:
            raise _refuse_dtype(spec, i, f"have dtype {dtype_name(expected)}", dtype)
    return generic


def cast_accumulators(spec: Spec, args: Sequence[Any], generic: torch.dtype | None) -> list[Any]:
    """The arguments as a kernel sees them."""
    return [
        value.to(parameter.resolve_dtype(generic)) if parameter.dtype is acc and value is not None else value
        for parameter, value in zip(spec.parameters, args, strict=True)
    ]
