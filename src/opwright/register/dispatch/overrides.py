"""Tells whether a user has registered a kernel for a public operator. If so, no call may skip the dispatcher."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opwright.register import private

# The dispatch keys whose kernels a call with plain tensors can reach.
_KEYS = (
    *("CPU", "CUDA", "CompositeExplicitAutograd", "ADInplaceOrView"),
    *("Autograd", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA"),
)


def absence_test(op: Any) -> Callable[[], bool]:
    """A function that is true while torch.library holds no such kernel. It has no Python frame, since all calls ask."""
    if private.python_kernels is None:
        return lambda: False
    keys = frozenset(private.registration_key(op, key) for key in _KEYS)
    return functools.partial(keys.isdisjoint, private.python_kernels)
