"""Seeds for operators that draw random numbers."""

from __future__ import annotations

import torch


def seed(device: torch.device | str | int | None = None, generator: torch.Generator | None = None) -> torch.Tensor:
    """Draws the argument for an `ow.Seed` parameter from torch's generator for `device`, or from `generator`."""
    limits = -(2**63), 2**63 - 1
    is_capturing = _is_capturing()
    if generator is None:  # torch.compile has no decomposition for the overload that takes one
        # A CUDA graph would replay a number from the CPU unchanged.
        return torch.randint(
            *limits, (), dtype=torch.int64, device="cuda" if device is None and is_capturing else device
        )
    if is_capturing and generator.device.type == "cpu":
        raise RuntimeError(
            "ow.seed: a CUDA graph cannot draw from a CPU generator, and would repeat one seed. Pass a CUDA generator."
        )
    drawn = torch.randint(*limits, (), dtype=torch.int64, device=generator.device, generator=generator)
    if device is None:
        return drawn
    return drawn.new_empty((), device=device).fill_(drawn) if drawn.is_cpu else drawn.to(device)  # a copy would wait


def _is_capturing() -> bool:
    return (
        not torch.compiler.is_compiling() and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )
