"""Sample values for integer tensors that cut an axis into segments: offsets, as in CSR, and lengths."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from opwright.declare.expressions import Binary
from opwright.declare.spec import Parameter, Spec

_OFFSET_NAMES = re.compile(r"offsets|ptr|cu_seq|splits|crow|ccol", re.IGNORECASE)


def variants(spec: Spec, arguments: Mapping[str, Any], seed: int) -> Iterator[dict[str, Any]]:
    """The arguments with each meaning that their integer tensors may have, the likeliest first."""
    tensors = [each for each in spec.parameters if isinstance(arguments[each.name], Tensor)]
    integers = [each for each in tensors if each.dtype in (torch.int32, torch.int64) and arguments[each.name].dim()]
    if declared := [each for each in integers if _is_offsets(each)]:
        for extent in _extents(spec, tensors, declared, arguments):
            yield {**arguments, **{each.name: _offsets(arguments[each.name], extent, seed) for each in declared}}
    yield dict(arguments)
    for each in integers:
        like = arguments[each.name]
        for extent in _extents(spec, tensors, [each], arguments):
            yield {**arguments, each.name: _offsets(like, extent, seed)}
            fences = _offsets(like.new_empty((*like.shape[:-1], like.shape[-1] + 1)), extent, seed)
            yield {**arguments, each.name: fences.diff()}


def _is_offsets(parameter: Parameter) -> bool:
    size = parameter.axes[-1].size
    is_one_longer = isinstance(size, Binary) and size.operator == "+" and 1 in (size.left, size.right)
    return is_one_longer or bool(_OFFSET_NAMES.search(parameter.name))


def _extents(spec: Spec, tensors: list[Parameter], cutting: list[Parameter], arguments: Mapping[str, Any]) -> list[int]:
    """The sizes of the axes that may be the one that is cut, the likeliest first.

    Such an axis tends to be that of a list of indices, to come first in its tensor, and to be absent from the results.
    """
    kept = {axis.text for result in spec.results for axis in result.axes}
    ranked = []
    for each in tensors:
        tensor = arguments[each.name]
        axes = [axis for axis in each.axes if not axis.group and each not in cutting]
        extra = tensor.dim() - len(each.axes)
        for position, axis in enumerate(axes):
            own = each.axes.index(axis)
            size = tensor.shape[own + extra * any(before.group for before in each.axes[:own])]
            ranked.append((tensor.is_floating_point(), position > 0, axis.text in kept, size))
    return list(dict.fromkeys(entry[-1] for entry in sorted(ranked, key=lambda entry: entry[:-1])))


def _offsets(like: Tensor, extent: int, seed: int) -> Tensor:
    """Rising from 0 to `extent` along the last axis."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(extent + 1, like.shape, generator=generator, device="cpu").sort().values
    values[..., -1:], values[..., :1] = extent, 0
    return values.to(like.dtype)
