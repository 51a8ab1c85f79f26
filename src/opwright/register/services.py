"""Private operators through which the runtime asks what torch's C interface does not tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opwright.register import private, schema


@private.untraced
def _allocation_error(size: int, cuda_index: int) -> str:
    """Why `size` bytes cannot be had, on the CPU if the index is negative. Empty if the memory is full."""
    try:
        torch.empty(size, dtype=torch.uint8, device="cpu" if cuda_index < 0 else f"cuda:{cuda_index}")
    except RuntimeError as error:
        is_full = isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
        return "" if is_full else str(error)
    return ""  # memory was freed in the meantime


def _define(name: str, signature: str, function: Callable[..., Any]) -> None:
    schema.define(schema.PRIVATE, name, signature)
    schema.fragment(schema.PRIVATE).impl(name, function, "CompositeExplicitAutograd")


def define() -> None:
    _define("_allocation_error", "(int size, int cuda_index) -> str", _allocation_error)
    _define(
        "_is_deterministic", "() -> bool", torch.are_deterministic_algorithms_enabled
    )  # CUDA's atomics depend on it
