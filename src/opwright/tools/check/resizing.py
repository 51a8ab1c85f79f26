"""The example at other sizes, with its index tensors kept valid."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opwright.tools.check.cases import Case, Input, is_sorted, is_unique, resample, seeded
from opwright.tools.check.subject import Subject
from opwright.tools.samples import Dimensions
from opwright.tools.tensors import is_inexact


def resize(subject: Subject, dimensions: Dimensions, changes: Mapping[str, int], seed: int) -> Case | None:
    """None if the shapes cannot be, or if an index tensor could not stay what it is."""
    try:
        shapes = dimensions.shapes({**dimensions.sizes, **changes})
    except ArithmeticError:
        return None
    if any(size < 0 for shape in shapes for size in shape):
        return None
    example, inputs = subject.example, list(subject.example.inputs)
    for i in subject.free:
        tensor = example.tensors[i]
        if not is_index(subject, i):
            inputs[i] = resample(tensor, shapes[i], seed + i + 1)
            continue
        others = [(t.shape, shape) for j, (t, shape) in enumerate(zip(example.tensors, shapes, strict=True)) if j != i]
        if (indices := _indices(tensor, shapes[i], others, seed + i + 1)) is None:
            return None
        inputs[i] = indices
    listed = ", ".join(f"{subject.names[i]} of shape {tuple(shapes[i])}" for i in subject.free[:3])
    return Case(listed, tuple(inputs))


def is_index(subject: Subject, position: int) -> bool:
    """Whether an integer tensor may point into another. Bytes, masks, and the first of all-integer inputs are data."""
    tensors = subject.example.tensors
    tensor = tensors[position]
    if is_inexact(tensor) or tensor.dtype in (torch.bool, torch.uint8):
        return False
    if subject.parameters and subject.parameters[subject.owners[position]].dtype is None:
        return False
    return position > 0 or any(is_inexact(t) for t in tensors)


def _indices(
    example: Tensor, shape: Sequence[int], others: Sequence[tuple[Sequence[int], Sequence[int]]], seed: int
) -> Input | None:
    same, count = tuple(shape) == example.shape, math.prod(shape)
    if not count or not example.numel():
        return None if count or is_sorted(example) else Input(example.new_empty(shape))
    low, high = int(example.long().min()), int(example.long().max())
    # Any extent that holds the largest index may be the one it points into; a length may equal its extent.
    extents = [pair for old, new in others for pair in (*zip(old, new, strict=True), (math.prod(old), math.prod(new)))]
    top = min([high, *(new - (old > high) for old, new in extents if old >= high and new < old)])
    if is_sorted(example):  # offsets, perhaps: they fit only the extents that they came with
        return (
            Input(example) if same and all(new == old for old, new in extents if old == high) and top == high else None
        )
    if same and top == high:
        return Input(example)
    if top < low or low < 0:
        return None
    device = "" if example.is_cpu else f", {str(example.device)!r}"
    if not is_unique(example):
        source = f"torch.randint({low}, {top + 1}, {tuple(shape)}, {seeded(seed)})"
    else:
        # Distinct indices may go as far as every extent that they might point into.
        top = min([new - 1 for old, new in extents if old > high] or [top])
        if count > top + 1 - low:
            return None
        source = (
            f"(torch.randperm({min(top + 1 - low, 4 * count)}, {seeded(seed)})[:{count}] + {low}).view({tuple(shape)})"
        )
    return Input.made_by(f"{source}.to({device[2:]}{', ' * bool(device)}{example.dtype})")
