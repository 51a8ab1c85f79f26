"""The benchmark's operators from real models, against their torch references."""

import runpy

import pytest
import torch
import workload_inputs
from loop import random_bodies
from torch.testing import assert_close

from opwright.compiler.schedule.choose import Chooser
from opwright.tools.bench import forward_backward

QUICK = ("edge_softmax", "nearest", "iir")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in workload_inputs.MAKERS]
)
def test_values_and_gradients(name):
    import workloads

    op, args = getattr(workloads, name), workload_inputs.arguments(name, torch.float64, small=True)
    assert_close(forward_backward(op, *args)(), forward_backward(op.reference, *args)())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wave", "edge_softmax", "hash_grid"])
def test_the_hand_written_rivals(name):
    import by_hand
    import workloads

    args = workload_inputs.arguments(name, small=True)
    found = [forward_backward(f, *args)() for f in (by_hand.BY_HAND[name], getattr(workloads, name).reference)]
    assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [None, 1])
@pytest.mark.parametrize("name", workload_inputs.MAKERS)
def test_the_code_for_large_calls(root, monkeypatch, name, schedule):
    random_bodies.as_large_calls(monkeypatch)
    if schedule:
        monkeypatch.setattr(Chooser, "pick", random_bodies.any_option(schedule))
    op = runpy.run_path(root / "benchmarks/workloads.py")[name]  # declared again, so that it has no code yet
    args = workload_inputs.arguments(name, torch.float64, small=True)
    assert_close(forward_backward(op, *args)(), forward_backward(op.reference, *args)())
