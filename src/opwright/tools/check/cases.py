"""The tensors of one call.

Whatever the checker does to a tensor or a function, it states as a Python expression and evaluates. The reproducer
prints the same expression, so the two cannot drift apart.
"""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opwright.tools.tensors import is_inexact

LITERAL_LIMIT = 200  # the most elements that a reproducer spells out


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<opwright check>", "eval")


def evaluate(source: str, **names: Any) -> Any:
    """Evaluates one of the checker's own expressions. Text from the user never gets here."""
    return eval(_compiled(source), {"torch": torch, "nan": math.nan, "inf": math.inf, "mmap": mmap, **names})


class Input(NamedTuple):
    tensor: Tensor
    source: str | None = None  # a short expression that makes it, if there is one

    @classmethod
    def made_by(cls, source: str) -> Input:
        return cls(evaluate(source), source)

    def then(self, template: str) -> Input:
        """Applies an expression in which {0} is the tensor."""
        source = template.format(self.source) if self.source and template.count("{0}") == 1 else None
        return Input(evaluate(template.format("t"), t=self.tensor), source)

    def to(self, dtype: torch.dtype) -> Input:
        return self if self.tensor.dtype == dtype else self.then(f"{{0}}.to({dtype})")


@dataclass(frozen=True, eq=False)
class Case:
    label: str
    inputs: tuple[Input, ...]

    @property
    def tensors(self) -> list[Tensor]:
        return [item.tensor for item in self.inputs]

    @property
    def numel(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors)

    @property
    def eps(self) -> float:
        """The rounding step of the coarsest input."""
        return max((torch.finfo(t.dtype).eps for t in self.tensors if is_inexact(t)), default=0.0)

    def named(self, label: str) -> Case:
        return replace(self, label=label)

    def changed(self, indices: Iterable[int], change: Callable[[int, Input], Input]) -> Case:
        chosen = set(indices)
        return replace(
            self, inputs=tuple(change(i, item) if i in chosen else item for i, item in enumerate(self.inputs))
        )

    def widened(self) -> Case:
        """The same values in float64."""
        return self.changed(range(len(self.inputs)), lambda _, item: item.to(wide(item.tensor.dtype)))


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def seeded(seed: int | str) -> str:
    return f"generator=torch.Generator().manual_seed({seed})"


def noise_like(tensor: Tensor, seed: int) -> Tensor:
    dtype = torch.complex64 if tensor.is_complex() else torch.float32
    values = torch.randn(tensor.shape, dtype=dtype, generator=torch.Generator().manual_seed(seed), device="cpu")
    return values.to(tensor.device, wide(tensor.dtype))


def direction(tensor: Tensor, seed: int) -> Tensor:
    """A random step in float64, in proportion to each element, that moves zeros too and keeps symmetry."""
    size = tensor.abs().double().nan_to_num(0, 0, 0)
    step = noise_like(tensor, seed) * torch.where(size > 0, size, float(size.mean().nan_to_num(0)) / 10 or 0.1)
    return (step + step.mH) / 2 if _is_symmetric(tensor) else step


def resample(example: Tensor, shape: Sequence[int], seed: int) -> Input:
    """Random values within the range of the example's, which is the best guess at the operator's domain."""
    values = torch.view_as_real(example.resolve_conj()) if example.is_complex() else example
    values = values.double()[values.double().isfinite()]
    low, high = (values.min().item(), values.max().item()) if values.numel() else (-1.0, 1.0)
    if is_inexact(example):
        if low < 0 < high:  # keep the variance too, or long products would overflow
            mean, reach = values.mean().item(), 3**0.5 * values.std().item()
            low, high = max(low, mean - reach), min(high, mean + reach)
        low, high = (float(f"{bound:.4g}") for bound in (low, high))
        kind = "" if example.dtype == torch.float32 else f", dtype={example.dtype}"
        source = f"torch.empty({tuple(shape)}{kind}).uniform_({low}, {high}, {seeded(seed)})"
    else:
        source = f"torch.randint({int(low)}, {min(int(high) + 1, 2**63 - 1)}, {tuple(shape)}, {seeded(seed)})"
    made = Input.made_by(source).to(example.dtype)
    return keep_structure(example, made if example.is_cpu else made.then(f"{{0}}.to({str(example.device)!r})"))


def keep_structure(example: Tensor, new: Input) -> Input:
    """An example that is symmetric or sorted may have to be, so what replaces it is too."""
    shape = new.tensor.shape
    if is_inexact(example) and _is_symmetric(example) and shape[-1] == shape[-2]:
        return new.then("(lambda m: m.tril(-1) + m.tril(-1).mH + m.diagonal(0, -2, -1).real.diag_embed())({0})")
    return new.then("{0}.sort().values") if example.is_floating_point() and is_sorted(example) else new


def is_sorted(tensor: Tensor) -> bool:
    if tensor.dim() == 0 or tensor.shape[-1] < 3 or tensor.dtype == torch.bool:
        return False
    steps = tensor.double().diff()
    return bool((steps >= 0).all() and (steps > 0).any())


def is_unique(tensor: Tensor) -> bool:
    """Whether no index repeats along some axis, as the indices of a scatter must not."""
    values = tensor.long()
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    return any(bool((values.sort(axis).values.diff(dim=axis) != 0).all()) for axis in axes)


def _is_symmetric(tensor: Tensor) -> bool:
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2] or tensor.shape[-1] < 2 or not tensor.numel():
        return False
    return torch.allclose(tensor, tensor.mH) and not bool((tensor == tensor.flatten()[0]).all())
