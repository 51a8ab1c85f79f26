"""Small helpers on tensors that the checker and the benchmark share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dicts, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [t for item in value for t in tensors_in(item)] if isinstance(value, tuple | list) else []


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor, in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return function(value)
    if not tensors_in(value):
        return value
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    items = [map_tensors(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_make") else type(value)(items)


def is_inexact(tensor: Tensor) -> bool:
    """Whether the tensor can have a gradient."""
    return tensor.is_floating_point() or tensor.is_complex()


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Equality under which NaN equals itself."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    a, b = (t.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format) for t in (a, b))
    return not a.numel() or torch.equal(a.view(-1).view(torch.uint8), b.view(-1).view(torch.uint8))


def first_line(error: BaseException) -> str:
    """An exception in one line of bounded length."""
    line = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {line[:197] + '...' if len(line) > 200 else line}".removesuffix(": ")


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
