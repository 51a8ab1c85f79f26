"""Every schedule that is legal on CUDA gives the CPU's results, whatever it costs."""

import contextlib
import functools
import itertools
from typing import Annotated

import loops
import pytest
import torch
import workload_inputs
from compiler import test_every_pass
from cuda import schedule_bodies
from loop import random_bodies
from torch.testing import assert_close

import opwright as ow
from opwright.compiler import sizes
from opwright.compiler.schedule.cuda import choose
from opwright.tools import traffic
from opwright.tools.bench import forward_backward

Series = Annotated[torch.Tensor, "time"]
QUICK = ("rows", "scan", "table")


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=[pytest.mark.slow] * (not is_quick))


@pytest.mark.parametrize("name", schedule_bodies.BODIES)
@pytest.mark.parametrize("seed", [slow_unless(seed < 1, seed) for seed in range(3)])
def test_each_pass_in_the_interpreter(lib, monkeypatch, name, seed):
    shape = (2, 3, 37) if schedule_bodies.BODIES[name][1] != schedule_bodies.COLUMNS else (1, 37, 3)
    op, args = schedule_bodies.declare(lib, name), schedule_bodies.arguments(shape)
    test_every_pass.check(op, args, monkeypatch, seed, [(), ("vjp",)], on_cpu=False)


SHAPES = [(2, 70, 45), (3, 1, 64), (1, 9, 33), (2, 5, 1), (0, 3, 40), (2, 0, 40), (2, 3, 0)]


def agrees_with_the_cpu(op, monkeypatch, seed, device, modes):
    """An even seed has one variant for all shapes. With an odd one, the largest has a variant that knows its rows."""
    cases = [schedule_bodies.arguments(shape, offset=i % 3 == 1) for i, shape in enumerate(SHAPES)]
    cases.append(schedule_bodies.arguments(SHAPES[0], offset=1))
    expected = [forward_backward(op, *args)() for args in cases]
    monkeypatch.setattr(choose.Chooser, "pick", random_bodies.any_cuda_option(seed))
    monkeypatch.setattr(sizes, "_LARGE_CALL", 30000 if seed % 2 else 2**60)
    for (args, results), mode in itertools.product(zip(cases, expected, strict=True), modes):
        with mode():
            assert_close(forward_backward(op, *(each.to(device) for each in args))(), results, check_device=False)


@pytest.mark.parametrize(
    ("name", "seed"),
    [*((name, 0) for name in QUICK), *(slow_unless(False, name, 1) for name in schedule_bodies.BODIES)],
)
def test_in_the_emulator(lib, monkeypatch, name, seed):
    modes = [functools.partial(ow.emulate_cuda, order=order) for order in ("forward", "reverse", 3)]
    agrees_with_the_cpu(schedule_bodies.declare(lib, name), monkeypatch, seed, "cpu", modes)


@pytest.mark.gpu
@pytest.mark.parametrize("name", schedule_bodies.BODIES)
@pytest.mark.parametrize("seed", range(2))
def test_on_a_gpu(lib, monkeypatch, name, seed):
    agrees_with_the_cpu(schedule_bodies.declare(lib, name), monkeypatch, seed, "cuda", [contextlib.nullcontext])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["row array", "coupled scan", "stencil"])
def test_any_schedule_compiles(toolkit, lib, monkeypatch, name):
    monkeypatch.setattr(choose.Chooser, "pick", random_bodies.any_cuda_option(1))
    args = schedule_bodies.arguments((8, 300, 300), torch.bfloat16)
    assert set(traffic.resources(schedule_bodies.declare(lib, name), *args)) == {"forward", "backward"}


@pytest.mark.parametrize(
    "name", [slow_unless(name == "scatter", name) for name in ("scatter", "shared scalars", "rows")]
)
def test_no_bit_depends_on_timing_in_deterministic_mode(lib, name):
    step = forward_backward(schedule_bodies.declare(lib, name), *schedule_bodies.arguments((3, 20, 150)))
    found = []
    torch.use_deterministic_algorithms(True)
    try:
        for order in ("forward", "reverse", 1):
            with ow.emulate_cuda(order=order):
                found.append(step())
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)
    assert_close(found[0], step())


@pytest.mark.parametrize("name", [slow_unless(name == "rows", name) for name in ("rows", "scan of rows", "filter")])
def test_bfloat16_moves_in_packets_and_is_rounded_once(lib, cuda_device, monkeypatch, name):
    monkeypatch.setattr(sizes, "_LARGE_CALL", 0)
    op = schedule_bodies.declare(lib, name)
    for offset in (0, 1):
        args = schedule_bodies.arguments((2, 9, 1000), torch.bfloat16, offset, cuda_device)
        wide = [each.detach().double().requires_grad_() for each in args]
        found, exact = ((op(*each), *torch.autograd.grad(op(*each), each, each[1].detach())) for each in (args, wide))
        assert_close(found, exact, rtol=2**-7, atol=0.02, check_dtype=False)


@pytest.mark.slow
def test_a_scan_with_cached_rows_and_assigned_copies(cuda_device):
    shapes = [(6, 70, 60)] * 2 + [(60, 16)] + [(6, 70, 16)] * 2
    x, dt, a, b, c = (torch.rand(shape, device=cuda_device) for shape in shapes)
    x[:, :3] = 0  # so some sums are zero
    args = [each.requires_grad_() for each in (x, dt, -a, b, c)]
    assert "caching dt and x" in str([*map(str, traffic.compiled(loops.selective_scan, *args)[1].schedule)])
    found, exact = (forward_backward(op, *args)() for op in (loops.selective_scan, loops.selective_scan.reference))
    assert_close(found, exact, rtol=1e-4, atol=1e-3)


def test_a_parallel_scan_is_as_accurate_as_a_serial_one(lib, cuda_device):
    @lib.loop(
        "T s = 0, h = 0; for (int t = 0; t < time; ++t) sums(t) = s += x(t), states(t) = h = a(t) * h + x(t);",
        results=("sums", "states"),
    )
    def scans(x: Series, a: Series) -> tuple[Series, Series]: ...

    x, a = torch.full((1_000_000,), 0.1, device=cuda_device), torch.full((1_000_000,), 0.5, device=cuda_device)
    x[:50], a[:50] = 0, 1e30  # the product of these factors overflows, while the state is zero
    sums, states = scans(x, a)
    assert_close(sums, x.double().cumsum(0).float(), rtol=1e-6, atol=0)
    assert_close(states[[49, 50, -1]].cpu(), torch.tensor([0, 0.1, 0.2]))


@pytest.mark.slow
@pytest.mark.parametrize("name", workload_inputs.MAKERS)
def test_workloads(cuda_device, name):
    import workloads

    op = getattr(workloads, name)
    args = workload_inputs.arguments(name, torch.float64, small=True, device=cuda_device)
    assert_close(forward_backward(op, *args)(), forward_backward(op.reference, *args)())
