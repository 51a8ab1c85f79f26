"""What the sections of the benchmark share."""

import statistics
from collections.abc import Callable, Iterable, Sequence

import torch

SIZES = {"16": (1, 4, 2, 2), "1M": (16, 64, 32, 32), "16M": (64, 64, 64, 64)}


def compiled(function: Callable) -> Callable:
    """torch.compile at its best: for one shape and thread count, with nothing else in Dynamo's cache."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def lead(timings: dict, rivals: Iterable[str]) -> float:
    """How many times as fast opwright is as the fastest of these rivals."""
    return min(timings[name].median for name in rivals if name in timings) / timings["opwright"].median


def median_and_range(samples: Sequence[float], scale: float = 1) -> str:
    return f"{statistics.median(samples) * scale:.3g} ({min(samples) * scale:.3g} to {max(samples) * scale:.3g})"
