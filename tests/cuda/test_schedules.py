"""Every schedule that is legal on CUDA gives the CPU's results, whatever it costs."""

import itertools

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
from opwright.tools.bench import forward_backward

QUICK = ("rows", "scan", "table")


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=[pytest.mark.slow] * (not is_quick))


@pytest.mark.parametrize("name", schedule_bodies.BODIES)
@pytest.mark.parametrize("seed", [slow_unless(seed < 1, seed) for seed in range(6)])
def test_each_pass_in_the_interpreter(lib, monkeypatch, name, seed):
    shape = (2, 3, 37) if schedule_bodies.BODIES[name][1] != schedule_bodies.COLUMNS else (1, 37, 3)
    op, args = schedule_bodies.declare(lib, name), schedule_bodies.arguments(shape)
    test_every_pass.check(op, args, monkeypatch, seed, [(), ("vjp",)], on_cpu=False)


@pytest.mark.parametrize(
    ("name", "seed"),
    [slow_unless(name in QUICK and seed == 0, name, seed) for name in schedule_bodies.BODIES for seed in range(2)],
)
def test_in_the_emulator(lib, monkeypatch, name, seed):
    op = schedule_bodies.declare(lib, name)
    shapes = [(2, 70, 45), (3, 1, 64), (1, 9, 33), (2, 5, 1), (0, 3, 40), (2, 0, 40), (2, 3, 0)]
    cases = [schedule_bodies.arguments(shape, offset=i % 3 == 1) for i, shape in enumerate(shapes)]
    expected = [forward_backward(op, *args)() for args in cases]
    monkeypatch.setattr(choose.Chooser, "pick", random_bodies.any_cuda_option(seed))
    # One variant for all shapes, and one that knows how long the rows are.
    with monkeypatch.context() as known:
        known.setattr(sizes, "_LARGE_CALL", 20000 if seed else 2**60)
        for (args, results), order in itertools.product(zip(cases, expected, strict=True), ("forward", "reverse", 3)):
            with ow.emulate_cuda(order=order):
                assert_close(forward_backward(op, *args)(), results)


@pytest.mark.slow
@pytest.mark.parametrize("name", workload_inputs.MAKERS)
def test_workloads(cuda_device, name):
    import workloads

    op = getattr(workloads, name)
    args = workload_inputs.arguments(name, torch.float64, small=True, device=cuda_device)
    assert_close(forward_backward(op, *args)(), forward_backward(op.reference, *args)())
