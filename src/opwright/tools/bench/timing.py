"""Time rival callables fairly: the same results, the same threads, and turn about."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.benchmark import Measurement, Timer

from opwright.errors import Error
from opwright.tools.tensors import is_inexact, map_tensors, tensors_in, using_threads

Thunk = Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    """Seconds for one call, over all rounds."""

    median: float
    iqr: float
    samples: tuple[float, ...]

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median."""
        return self.iqr / self.median

    def __str__(self) -> str:
        scale, unit = next((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (0, "ns")) if self.median >= s)
        value = self.median / (scale or 1e-9)
        return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit} ±{self.spread / 2:.0%}"


def compare(
    rivals: Mapping[str, Thunk],
    *,
    threads: int = 1,
    seconds: float = 0.5,
    rounds: int = 9,
    tolerance: float | None = None,
) -> dict[str, Timing]:
    """Time each rival for about `seconds`, after checking that all return what the first does.

    Rounds are interleaved and their order rotates, so that a drifting clock or a noisy neighbour hurts all alike.
    `tolerance` is a share of the largest element of each result; by default it follows the dtype.
    """
    if not rivals or threads < 1 or rounds < 1 or not seconds > 0:
        raise Error("A comparison needs a rival, and a positive number of threads, rounds and seconds.")
    with using_threads(threads):
        _require_agreement(rivals, tolerance)
    timers = {name: Timer("call()", globals={"call": call}, num_threads=threads) for name, call in rivals.items()}
    calls = {name: _calls_per_round(timer, seconds / rounds) for name, timer in timers.items()}
    measured: dict[str, list[Measurement]] = {name: [] for name in rivals}
    names = list(rivals)
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            measured[name].append(timers[name].timeit(calls[name]))
    merged = {name: Measurement.merge(parts)[0] for name, parts in measured.items()}
    return {name: Timing(whole.median, whole.iqr, tuple(whole.times)) for name, whole in merged.items()}


def forward_backward(
    function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Callable[[], tuple[Tensor | None, ...]]:
    """One training step: it returns the results, then the gradient of each floating-point tensor argument.

    If some arguments require grad, only those get one. The incoming gradients are made once, dense and the same for
    every rival, so that only `function` is timed.
    """
    marked = any(t.requires_grad for t in tensors_in((args, kwargs)))
    args, kwargs = map_tensors(
        lambda t: t.detach().requires_grad_(t.requires_grad if marked else is_inexact(t)), (args, kwargs)
    )
    leaves = [t for t in tensors_in((args, kwargs)) if t.requires_grad]
    incoming: list[Tensor] = []

    def step() -> tuple[Tensor | None, ...]:
        result = function(*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else [r for r in tensors_in(result) if r.requires_grad]
        if not incoming:
            if not any(r.requires_grad for r in results):
                raise NotImplementedError("no result has a gradient")
            generator = torch.Generator().manual_seed(0)
            incoming.extend(torch.randn(r.shape, generator=generator).to(r) for r in results)
        return (*results, *torch.autograd.grad(results, leaves, incoming, allow_unused=True))

    return step


def copy_bandwidth(nbytes: int = 1 << 28, *, threads: int = 1, device: str = "cpu", seconds: float = 0.5) -> float:
    """Bytes read plus bytes written each second, by a copy that moves `nbytes` in all between existing buffers.

    Give the traffic of the kernel under study, and the copy runs from the same level of cache.
    """
    source = torch.ones(max(nbytes // 8, 1), dtype=torch.float32, device=device)
    target = torch.zeros_like(source)
    timing = compare({"copy": lambda: target.copy_(source)}, threads=threads, seconds=seconds)["copy"]
    return 2 * source.nbytes / timing.median


def _calls_per_round(timer: Timer, seconds: float) -> int:
    calls = 1
    while (each := timer.timeit(calls).median) * calls < seconds / 10:
        calls *= 10
    return max(1, round(seconds / each))


def _require_agreement(rivals: Mapping[str, Thunk], tolerance: float | None) -> None:
    (first, call), *others = rivals.items()
    result = call()  # even a lone rival runs once here, so that building is not timed
    expected = [t.detach().clone() for t in tensors_in(result)] if others else []
    for name, call in others:
        actual = tensors_in(call())
        if [t.shape for t in actual] != [t.shape for t in expected]:
            raise Error(f"{name} and {first} return different shapes, so their times cannot be compared.")
        for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
            allowed = 0.0
            if want.is_floating_point() or want.is_complex():
                share = torch.finfo(want.dtype).eps ** 0.5 if tolerance is None else tolerance
                allowed = share * float(want.abs().nan_to_num(0, 0, 0).max()) if want.numel() else 0.0
            if not torch.allclose(got.detach().to(want), want, rtol=0, atol=allowed, equal_nan=True):
                raise Error(
                    f"{name} and {first} disagree on result {index}, so their times cannot be compared. "
                    "`opwright check` finds out why."
                )
