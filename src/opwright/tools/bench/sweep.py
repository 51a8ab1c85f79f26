"""One operator beside its reference, eager and compiled, over a range of sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opwright.errors import BuildError, Error, LoadError
from opwright.tools.bench.timing import Thunk, Timing, compare, copy_bandwidth, forward_backward
from opwright.tools.check.cases import Case
from opwright.tools.check.resizing import resize
from opwright.tools.check.subject import Subject
from opwright.tools.tensors import first_line, is_inexact, tensors_in, using_threads

_ROW = 1024  # the size to which dimensions other than the first grow
_SLOW = 2.0  # seconds for one call, past which a rival sits out the larger sizes


@dataclass(frozen=True)
class Point:
    """One pass at one size."""

    operator: str
    mode: str  # "forward" or "forward+backward"
    shape: tuple[int, ...]  # of the largest input
    timings: dict[str, Timing]  # "operator", and where there is a reference, "eager" and "compiled"
    traffic: int  # the fewest bytes that the pass must read and write
    bandwidth: float  # bytes a second, of a copy with as much traffic

    @property
    def ratios(self) -> dict[str, float]:
        """How many times as fast as each rival the operator is."""
        own = self.timings["operator"].median
        return {name: timing.median / own for name, timing in self.timings.items() if name != "operator"}

    @property
    def bandwidth_share(self) -> float:
        return self.traffic / self.timings["operator"].median / self.bandwidth


def sweep(
    subject: Subject,
    sizes: Sequence[int],
    *,
    threads: int,
    seconds: float,
    backend: str | None,
    device: str,
    note: Callable[[str], None],
) -> Iterator[Point]:
    """`sizes` counts the elements of the largest input. `note` is told of what had to be left out."""
    if threads < 1 or not 0 < seconds < math.inf:
        raise Error("The numbers of threads and seconds must be positive.")
    if backend and backend not in torch.compiler.list_backends(()):
        raise Error(f"torch.compile has no backend called {backend!r}. Try inductor, aot_eager or none.")
    if device == "cuda" and not torch.cuda.is_available():
        raise Error("torch sees no GPU here, and the time of emulated CUDA would mean nothing.")
    absent: set[tuple[str, str]] = set()
    seen = set()
    for size in sorted(sizes):
        case = _scaled(subject, size, note)
        tensors = [t.to(device) for t in case.tensors]
        shape = tuple(max(tensors, key=torch.Tensor.numel).shape)
        if shape in seen:
            continue
        seen.add(shape)
        for mode in ("forward", "forward+backward"):
            rivals = {}
            for name, function in _functions(subject, backend).items():
                if (mode, name) in absent or (mode, "operator") in absent:
                    continue
                try:
                    with using_threads(threads):  # compiled code is made for one number of threads
                        rivals[name], returned = _warm(subject, function, tensors, mode)
                except (BuildError, LoadError):
                    raise
                except Exception as error:
                    absent.add((mode, name))
                    note(f"{subject.name}: no {mode} time for {name} from shape {shape} on: {first_line(error)}")
                    continue
                if name == "operator":
                    traffic = _traffic(subject, tensors, returned, mode)
            if "operator" in rivals:
                timings = compare(rivals, threads=threads, seconds=seconds)
                bandwidth = copy_bandwidth(traffic, threads=threads, device=device, seconds=seconds / 2)
                yield Point(subject.name, mode, shape, timings, traffic, bandwidth)
                for name in (name for name, timing in timings.items() if timing.median > _SLOW):
                    absent.add((mode, name))
                    note(f"{subject.name}: {name} is too slow for its {mode} to be timed beyond shape {shape}")


def _functions(subject: Subject, backend: str | None) -> Mapping[str, Callable[..., Any]]:
    functions = {"operator": subject.function}
    if subject.reference is not None:
        functions["eager"] = subject.reference
        if backend:
            torch.compiler.reset()  # or it would fall back to eager mode after a few sizes
            functions["compiled"] = torch.compile(subject.reference, backend=backend, dynamic=False, fullgraph=True)
    return functions


def _warm(subject: Subject, function: Callable[..., Any], tensors: list[torch.Tensor], mode: str) -> tuple[Thunk, Any]:
    """A thunk that has run once, on tensors of its own, with no work of ours inside it."""
    tensors = [t.clone() for t in tensors]
    own = list(tensors[: len(subject.free)])
    args, kwargs = subject.arguments(own)
    if mode == "forward":

        def thunk() -> Any:
            return function(*args, **kwargs), *(own[i] for i in subject.mutated)

        return thunk, thunk()
    wrt = [i for i in subject.differentiable if i in subject.free]
    if subject.mutated or not wrt:
        raise NotImplementedError("it mutates its inputs" if wrt else "no input has a gradient")
    for i in wrt:
        own[i].requires_grad_()
    step = forward_backward(function, *args, **kwargs)
    return step, step()


def _traffic(subject: Subject, tensors: list[torch.Tensor], returned: Any, mode: str) -> int:
    """Each input and result once; with a backward, each gradient once, and an incoming one for each result."""
    values = tensors_in(returned)
    total = sum(t.nbytes for t in (*tensors, *values))
    return total + (mode != "forward") * sum(t.nbytes for t in values if t.requires_grad and is_inexact(t))


def _scaled(subject: Subject, count: int, note: Callable[[str], None]) -> Case:
    """The example with about `count` elements in its largest input. The last dimension grows, and then the first."""
    dimensions = subject.dimensions
    sizes, names = dict(dimensions.sizes), list(dimensions.sizes)

    def largest(trial: Mapping[str, int]) -> int:
        return max(math.prod(shape) for shape in dimensions.shapes(trial))

    for name, limit in (
        [*[(names[-1], _ROW)] * (len(names) > 1), *[(name, count) for name in names[:1]]] if names else ()
    ):
        step = 1  # sizes are powers of two, as in most models
        while step < limit and largest({**sizes, name: 2 * step}) <= count * 2**0.5:
            step *= 2
        sizes[name] = step
    case = resize(subject, dimensions, sizes, 0) if names else None
    if case is None:
        note(f"{subject.name}: the example cannot be scaled to {count} elements, so it is timed as it is")
    return case or subject.example
