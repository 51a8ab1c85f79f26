"""Whether strided tensors share memory, decided from their sizes and strides alone.

runtime/overlap.cpp has the same algorithm, for programs with no Python. This one is for wrapped functions, which need
no compiler.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence

import torch

_Term = tuple[int, int]  # a step, and the most times that it may be taken


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """By address, since two storages can hold the same memory, as after a trip through NumPy."""
    if not a.numel() or not b.numel():
        return False
    # Counted from a's first unit forward and from b's last unit backward, a shared one lies at distances that add up
    # to the distance between those two.
    unit = math.gcd(a.element_size(), b.element_size(), a.data_ptr() - b.data_ptr())
    forward, backward = _steps(a, unit), _steps(b, unit)
    return _is_sum((b.data_ptr() - a.data_ptr()) // unit + _reach(backward), [*forward, *backward])


def overlaps_itself(tensor: torch.Tensor) -> bool:
    if tensor.is_contiguous():
        return False
    axes = sorted(
        ((stride, size - 1) for stride, size in zip(tensor.stride(), tensor.shape, strict=True)), reverse=True
    )
    # Two elements meet if steps along the first axis in which they differ are undone by steps along the rest.
    for i, (stride, most) in enumerate(axes):
        rest = axes[i + 1 :]
        if most and _is_sum(_reach(rest) - stride, [(stride, most - 1), *((step, 2 * count) for step, count in rest)]):
            return True
    return False


def _steps(tensor: torch.Tensor, unit: int) -> list[_Term]:
    width = tensor.element_size() // unit
    return [(1, width - 1), *((stride * width, n - 1) for stride, n in zip(tensor.stride(), tensor.shape, strict=True))]


def _reach(terms: Iterable[_Term]) -> int:
    return sum(step * most for step, most in terms)


def _is_sum(total: int, terms: Iterable[_Term]) -> bool:
    """Whether the steps can add up to the total."""
    merged: collections.Counter[int] = collections.Counter()
    for step, most in terms:
        if step and most:
            merged[step] += most
    return _search(total, sorted(merged.items(), reverse=True))


def _search(total: int, terms: Sequence[_Term]) -> bool:
    """Tries each count of the longest step that leaves the others a total within their reach and on their grid.

    For views of one dense tensor that is a few counts for each axis.
    """
    if not terms:
        return total == 0
    (step, most), rest = terms[0], terms[1:]
    grid = math.gcd(*(each for each, _ in rest)) or step
    common = math.gcd(step, grid)
    if total % common:
        return False
    period = grid // common
    least = max(0, -((_reach(rest) - total) // step))
    first = least + (total // common * pow(step // common, -1, period) - least) % period
    return any(_search(total - step * count, rest) for count in range(first, min(most, total // step) + 1, period))
