"""Argument checks in Python. The C++ runtime makes the same checks on real tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opwright.declare.kinds import TENSOR
from opwright.declare.spec import Spec, acc, dtype_name


def check_types(spec: Spec, args: Sequence[Any]) -> None:
    for parameter, value in zip(spec.parameters, args, strict=True):
        if expected := parameter.kind.expectation(parameter, value):
            is_tensor = isinstance(value, torch.Tensor)
            remedy = " Declare it as Tensor, or pass .item()." if is_tensor else ""
            if is_tensor and parameter.kind.is_list:
                remedy = " Put it in a list."
            if parameter.kind is TENSOR and isinstance(value, int | float):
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
    """As in torch, a CPU tensor with no dimensions may stand beside those of any device."""
    given = [i for i in spec.tensors if args[i] is not None]
    placed = [i for i in given if args[i].dim() or not args[i].is_cpu or i in spec.mutated]
    first, *others = placed or given
    device: torch.device = args[first].device
    for i in others:
        if args[i].device != device:
            raise RuntimeError(
                f"{spec.qualified_name}: {spec.parameters[i].name} is on {args[i].device}, but "
                f"{spec.parameters[first].name} is on {device}. Move them to one device."
            )
    return device


def leading_tensor(spec: Spec, args: Sequence[Any]) -> torch.Tensor:
    """An argument that lies on the device of the call."""
    device = common_device(spec, args)
    return next(tensor for tensor in spec.flatten(args) if tensor is not None and tensor.device == device)  # type: ignore[no-any-return]


def on_common_device(spec: Spec, args: Sequence[Any]) -> list[Any]:
    device = common_device(spec, args)
    return spec.unflatten(args, (slot if slot is None else _moved(slot, device) for slot in spec.flatten(args)))


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A number goes to a GPU as a kernel's argument. A copy would wait for the GPU, which a graph cannot capture."""
    if tensor.device == device or device.type != "cuda":
        return tensor.to(device)
    if tensor.is_floating_point():  # autograd returns a product's gradient to the CPU
        return torch.ones((), dtype=tensor.dtype, device=device) * tensor
    return tensor.new_empty((), device=device).fill_(tensor)


def dtype_error(spec: Spec, i: int, expected: str, got: torch.dtype) -> RuntimeError:
    return RuntimeError(
        f"{spec.qualified_name}: {spec.parameters[i].name} must {expected}; got {dtype_name(got)}. "
        "Convert it with .to()."
    )


def cast_accumulators(spec: Spec, args: Sequence[Any], generic: torch.dtype | None) -> list[Any]:
    """The arguments as a kernel sees them."""
    return [
        value.to(parameter.resolve_dtype(generic)) if parameter.dtype is acc and value is not None else value
        for parameter, value in zip(spec.parameters, args, strict=True)
    ]
