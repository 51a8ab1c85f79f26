"""Offsets and sizes past 2^31, where a 32-bit index wraps round."""

from __future__ import annotations

import math
import re
from pathlib import Path

import torch
from torch import Tensor

from opwright.tools.check.cases import Case, Input
from opwright.tools.check.probes.dtypes import candidates, cast
from opwright.tools.check.probes.layouts import with_layout
from opwright.tools.check.running import Run
from opwright.tools.check.session import Session
from opwright.tools.tensors import first_line

LIMIT = 2**31
_NORESERVE = "0x4000"  # the mmap module names this flag only from Python 3.13 on


def probe(session: Session) -> None:
    if not session.options.huge or session.random:
        session.row.untried.append(
            "it is random" if session.options.huge else "beyond 2^31 elements; ask with huge=True or --huge"
        )
        return
    _check_far_rows(session)
    if not session.failed("index-overflow"):
        _check_many_elements(session)


def _check_far_rows(session: Session) -> None:
    """A few rows, far apart. Untouched pages cost nothing, and those in front catch an offset that went negative."""
    case = session.bases[0]
    want = session.execute(Run(case))
    for index in session.subject.free if not session.failed("layout") else ():
        tensor = case.tensors[index]
        if not tensor.is_cpu or not tensor.dim() or len(tensor) < 2:
            continue
        strides = (-(-(LIMIT + 64) // (len(tensor) - 1)) + tensor[0].numel(), *tensor.contiguous().stride()[1:])
        size = (2 * LIMIT + 64 + 2 * len(tensor) + 2 * tensor.numel()) * tensor.itemsize
        memory = f"torch.frombuffer(mmap.mmap(-1, {size}, flags=mmap.MAP_PRIVATE | {_NORESERVE}), dtype={tensor.dtype})"
        template = f"{memory}.as_strided({tuple(tensor.shape)}, {strides}, {LIMIT}).copy_({{0}})"
        labelled = case.named(
            f"{case.label}, with the rows of {session.subject.names[index]} spread over 2^31 elements"
        )
        got = session.execute(Run(labelled, with_layout(session, template, [index])))
        if got.error:
            session.note(session.row.unsupported, f"rows far apart: {first_line(got.error)}")
        else:
            session.row.cases += 1
            session.expect_same(got, want, "index-overflow", "a contiguous copy")


def _check_many_elements(session: Session) -> None:
    """Repeats a small case along a dimension whose items are independent, so every repeat has a known result."""
    base = session.bases[0]
    narrow = sorted(candidates(session), key=lambda dtype: dtype.itemsize) if not session.failed("dtype") else []
    case = next((c for c in (cast(session, base, dtype) for dtype in narrow) if session.accepts(c)), base)
    want = session.execute(Run(case)).results
    found = next(filter(None, (_repeatable(session, case, want, name) for name in session.dimensions.sizes)), None)
    if found is None:
        session.row.untried.append("2^31 elements: it has no dimension whose items are independent")
        return
    axes, result_axes = found
    repeats = LIMIT // max(t.numel() for t, axis in zip(case.tensors, axes, strict=True) if axis is not None) + 1024
    pairs = zip([*case.tensors, *want], [*axes, *result_axes], strict=True)
    needed = repeats * sum(t.nbytes for t, axis in pairs if axis is not None)
    if needed * 1.25 > _free_memory(case.tensors[0].device):
        session.row.untried.append(f"2^31 elements: that needs {needed / 2**30:.0f} GiB, which is not free")
        return
    big = _repeat(case, axes, repeats)
    shape = tuple(max(big.tensors, key=Tensor.numel).shape)
    session.announce(f"an input of shape {shape}")
    try:
        results = session.namespace["op"](*big.tensors)
    except Exception as error:
        session.row.unsupported.append(f"2^31 elements: {first_line(error)}")
        return
    session.row.cases += 1
    session.row.remarks.append(f"{math.prod(shape):,} elements, forward only")
    for position, (result, small, axis) in enumerate(zip(results, want, result_axes, strict=True)):
        if not _repeats(result, small, axis, repeats):
            message = f"On an input of shape {shape} that repeats a small one, result {position} does not repeat too."
            session.find("index-overflow", message, lambda: session.writer.recheck(base, "huge=True, only=['huge']"))


def _repeatable(
    session: Session, case: Case, want: list[Tensor], name: str
) -> tuple[list[int | None], list[int]] | None:
    sizes = session.dimensions.sizes
    shapes = zip(
        session.dimensions.shapes(sizes), session.dimensions.shapes({**sizes, name: 2 * sizes[name]}), strict=True
    )
    axes = [_grown_axis(old, new) for old, new in shapes]
    thrice = _repeat(case, axes, 3)
    if all(axis is None for axis in axes) or not session.accepts(thrice):
        return None
    results = session.execute(Run(thrice)).results
    result_axes = [_grown_axis(a.shape, b.shape) for a, b in zip(want, results, strict=False)]
    known = [axis for axis in result_axes if axis is not None]
    if len(known) != len(want) or not all(
        _repeats(r, w, axis, 3) for r, w, axis in zip(results, want, known, strict=True)
    ):
        return None
    return axes, known


def _grown_axis(old: tuple[int, ...], new: tuple[int, ...]) -> int | None:
    return next((axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)


def _repeat(case: Case, axes: list[int | None], count: int) -> Case:
    def change(i: int, item: Input) -> Input:
        return Input(item.tensor.repeat([count if axis == axes[i] else 1 for axis in range(item.tensor.dim())]))

    return case.changed(range(len(axes)), change)


def _repeats(result: Tensor, small: Tensor, axis: int, count: int) -> bool:
    """Looks at the first repeats and the last, which lie past the limit."""
    length = small.shape[axis]
    if result.shape[axis] != count * length:
        return False
    tolerance = 8 * torch.finfo(small.dtype).eps + 3e-4 if small.is_floating_point() else 0
    scale = float(small.double().abs().nan_to_num(0, 0, 0).max())
    return all(
        torch.allclose(result.narrow(axis, k * length, length).double(), small.double(), 0, tolerance * scale, True)
        for k in (0, count // 2, count - 2, count - 1)
    )


def _free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    match = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    free = int(match[1]) * 1024 if match else 0
    limit = Path("/sys/fs/cgroup/memory.max")  # a container may allow less than the machine has
    return min(free, int(text)) if limit.exists() and (text := limit.read_text().strip()).isdigit() else free
