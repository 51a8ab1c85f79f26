"""The emulator's counts, and the schedules that the examples get at the shapes of benchmarks/gpu.py."""

from typing import Annotated

import loop_inputs
import loops
import pytest
import torch
import workload_inputs
from torch import Tensor

import opwright as ow
from opwright.tools import traffic

Square = Annotated[Tensor, "n n"]


@pytest.mark.parametrize(("index", "sectors_read"), [("i, j", 1), ("(i * 7 + j * 3) % n, j * 8 % n", 8)])
def test_a_warp_moves_whole_sectors(lib, index, sectors_read):
    @lib.loop(f"out(i, j) = x({index}) * w(j);", over={"i": "n", "j": "n"})
    def op(x: Square, w: Annotated[Tensor, "n"]) -> Square: ...

    x, w = torch.randn(256, 256), torch.randn(256)
    counts = traffic.count(op, x, w)["forward"]
    assert counts.least == 2 * x.nbytes + w.nbytes
    assert counts.moved == (1 + sectors_read) * x.nbytes + w.nbytes
    assert (counts.threads, counts.atomics, counts.steps, counts.launches) == (256 * 256, 0, 1, 1)


def test_atomics_and_the_runtimes_own_passes_are_counted():
    x, index = torch.rand(4096, 32) + 1, torch.randperm(2**16)[:4096]
    counts = traffic.count(loops.scatter_add, x, index, 2**16)["forward"]
    assert counts.atomics == x.numel()
    assert counts.launches == 3  # the sums are doubles, which are zeroed and then converted
    assert counts.moved > (8 + 8 + 4) * 2**16 * 32


def test_explain_gives_the_counts():
    text = loops.scatter_add.explain(torch.rand(4096, 32) + 1, torch.randperm(2**16)[:4096], 2**16, device="cuda")
    forward, backward = text.split("Backward")
    assert "Atomics: 131,072." in forward and "Atomics: 0." in backward
    assert "It moves 1.08 MB, where 1.08 MB is the least possible." in backward
    assert "the call fails" in loops.scatter_add.explain(torch.ones(1, 32), torch.tensor([9]), 2, device="cuda")


SCANS = "run n on teams of 8, 32 side by side"
SCHEDULES = {
    "recurrence": ([SCANS, "sweep t with 8, 8 at a time"], [SCANS, "checkpoint t every 64 for t.2"]),
    "selective_scan": (
        [SCANS, "sweep t with 8, 4 at a time"],
        [SCANS, "checkpoint t every 32 for t.2, caching dt and x"],
    ),
    "rms_norm": (["sweep j with 32, 4 at a time, in 8 strips"], ["sweep j with 128, 4 at a time, in 2 strips"]),
    "cross_entropy": (["sweep j with 1024, 4 at a time, in 8 strips"], ["sweep j with 128, 4 at a time"]),
    "causal_conv": (["sweep t with 32"], ["sweep t with 8"]),
    "soft_dtw": (["skew i.2, j.2"], ["skew i.2, j.2", "skew i.3, j.3"]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_examples_schedules(name):
    op = getattr(loops, name)
    with torch.device("meta"):
        args = traffic.with_defaults(op, *loop_inputs.MAKERS[name](16, False))
    for compiled, expected in zip(traffic.compiled(op, *args), SCHEDULES[name], strict=True):
        assert set(map(str, compiled.schedule)) >= {*expected, "use 32-bit offsets and indices"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["recurrence", "selective_scan", "rms_norm", "cross_entropy", "causal_conv"])
def test_the_examples_come_close_to_the_least_traffic(toolkit, name):
    op = getattr(loops, name)
    args = traffic.with_defaults(op, *loop_inputs.arguments(name, scale=16))
    for counts in traffic.count(op, *args).values():
        assert counts.moved <= 1.5 * counts.least and counts.threads >= 65536 and counts.atomics < counts.elements / 100
    assert [(each.spills, each.local) for each in traffic.resources(op, *args).values()] == [(0, 0)] * 2


@pytest.mark.slow
def test_cross_entropy_moves_each_long_row_once_in_bfloat16(lib):
    body = """
    if (target(i) < 0) return;
    T top = -INFINITY, total = 0;
    for (int j = 0; j < m; ++j) top = max(top, x(i, j));
    for (int j = 0; j < m; ++j) total += exp(x(i, j) - top);
    out(i) = log(total) + top - x(i, target(i));"""

    @lib.loop(body, over={"i": "n"})
    def op(x: Annotated[Tensor, "n m"], target: Annotated[Tensor, "n", torch.int64]) -> Annotated[Tensor, "n"]: ...

    x, target = torch.randn(8, 40_000).bfloat16(), torch.tensor([-100, 39_999, 20_000, 0, 1, 2, 3, 4])
    x[1, :9000] = x[2, 30_000:] = x[3] = -torch.inf
    with ow.emulate_cuda():
        found = op(x.requires_grad_(), target)
        found = found, *torch.autograd.grad(found.sum(), x)
    exact = torch.nn.functional.cross_entropy(x.float(), target, reduction="none")
    torch.testing.assert_close(found, (exact.bfloat16(), *torch.autograd.grad(exact.sum(), x)), equal_nan=True)
    assert all(each.moved < 1.1 * each.least for each in traffic.count(op, x, target).values())


@pytest.mark.slow
def test_dynamic_programs_take_steps_in_proportion_to_the_side():
    import workloads

    steps = [traffic.count(loops.soft_dtw, torch.rand(256, n, n, requires_grad=True), 1.0) for n in (32, 64)]
    assert all(steps[1][each].steps < 2.5 * steps[0][each].steps < 2.5 * 12 * 32 for each in ("forward", "backward"))
    assert all(
        each.steps < 8 * 400 for each in traffic.count(workloads.ctc, *workload_inputs.arguments("ctc")).values()
    )
