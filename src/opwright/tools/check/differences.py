"""Finite differences that know their own uncertainty, and give no verdict where it is large, as at a kink."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from opwright.tools.check.cases import Case, Input, direction, wide
from opwright.tools.tensors import is_inexact

Function = Callable[[Case], Sequence[Tensor] | None]  # None where it raises


class Slope(NamedTuple):
    value: float
    uncertainty: float
    scale: float  # how large the terms of the value are
    step: float


class Disagreement(NamedTuple):
    claimed: float
    measured: Slope
    allowed: float
    along: Tensor


def jittered(case: Case, indices: Sequence[int], seed: int) -> Case:
    """A point close by, off any zeros and ties."""

    def move(i: int, item: Input) -> Input:
        step = direction(item.tensor, seed + 50 + i)
        step = step + step.sgn() * direction(item.tensor, seed + 90 + i).abs()  # seldom near zero
        return Input((item.tensor + 1e-3 * step).to(item.tensor.dtype))

    return case.changed((i for i in indices if is_inexact(case.tensors[i])), move)


def verify(
    function: Function, case: Case, index: int, weights: Mapping[int, Tensor], gradient: Tensor, seed: int
) -> Disagreement | bool:
    """Holds `gradient` to the slope of the weighted sum of results. True if it fits, False if nothing can be said."""
    point = case.tensors[index]
    sharp = case.eps < 1e-10
    negligible = 1e-30 if sharp else 1e-19  # where products underflow
    failures = []
    for attempt in range(4):
        along = direction(point, seed + 10 * attempt + index)
        terms = (gradient.to(wide(point.dtype)).conj() * along).real
        claimed, size = float(terms.sum()), float(terms.nan_to_num(0, 0, 0).norm())
        slopes = []
        for step in (1e-6, 1e-4, 1e-2) if sharp else (2e-3, 2e-2):
            if slope := _slope(function, case, index, along, weights, step):
                allowed = 4 * slope.uncertainty + (1e-5 if sharp else 2e-3) * (size + slope.scale) + negligible
                if slope.uncertainty < 1e-4 * slope.scale and abs(claimed - slope.value) <= allowed:
                    return True
                slopes.append((slope, allowed))
        if not slopes:
            return False
        # A small step can vanish in the rounding inside the operator, so a flat result counts only if all are flat.
        sloped = [pair for pair in slopes if pair[0].scale]
        slope, allowed = min(sloped, key=lambda pair: pair[0].uncertainty / pair[0].scale) if sloped else slopes[-1]
        if sloped and slope.uncertainty > 0.02 * slope.scale:
            continue
        if abs(claimed - slope.value) <= allowed:
            return True
        failures.append(Disagreement(claimed, slope, allowed, along))
        if len(failures) == 2:  # one could be chance
            return max(failures, key=lambda f: abs(f.claimed - f.measured.value) / (f.allowed or 1))
    return False


def _slope(
    function: Function, case: Case, index: int, along: Tensor, weights: Mapping[int, Tensor], step: float
) -> Slope | None:
    point, samples, eps = case.tensors[index], [], case.eps
    for multiple in (-2, -1, 0, 1, 2):
        moved = Input((point + multiple * step * along).to(point.dtype))
        results = function(replace(case, inputs=(*case.inputs[:index], moved, *case.inputs[index + 1 :])))
        if results is None or any(k >= len(results) or results[k].shape != w.shape for k, w in weights.items()):
            return None
        eps = max(eps, *(torch.finfo(results[k].dtype).eps for k in weights))
        samples.append(
            torch.cat([(w.conj() * results[k].to(wide(w.dtype))).real.flatten() for k, w in weights.items()])
        )
    values = torch.stack(samples)
    if not values.isfinite().all():
        return None
    far_left, left, centre, right, far_right = values
    near, far = (right - left) / (2 * step), (far_right - far_left) / (4 * step)
    bend = ((far_left - centre) + (far_right - centre) - 4 * ((left - centre) + (right - centre))) / (2 * step)
    rounding = eps * float(centre.norm()) / step
    # `bend` is the gap between the one-sided slopes. Norms keep the kinks of different elements from cancelling.
    uncertainty = float(bend.norm() + (near - far).norm()) + rounding
    return Slope(float((near + (near - far) / 3).sum()), uncertainty, float(near.norm()), step)
