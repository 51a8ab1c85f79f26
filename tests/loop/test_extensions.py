"""Whole files in the idioms of shipped extensions give the values and the derivatives of their references."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Annotated

import pytest
import torch
from extension import sample as example
from loop.extension_cases import CASES
from torch import Tensor
from torch.testing import assert_close

import opwright as ow
from opwright.builder import building
from opwright.builder.toolchain import nvcc

QUICK = ("roi_align", "nearest", "iir", "gated_cell", "splat")


def is_missing(name):
    return name == "projection" and not Path("/usr/include/glm").is_dir()


def declared(name, **flags):
    if is_missing(name):
        pytest.skip("glm is not installed")
    declare, make_arguments = CASES[name]
    return declare(**flags), make_arguments()


def derivatives(function, arguments, order):
    """The results, and then the gradients of a weighted sum of the previous ones."""
    arguments = [
        each.detach().requires_grad_(each.is_floating_point()) if torch.is_tensor(each) else each for each in arguments
    ]
    leaves = [each for each in arguments if torch.is_tensor(each) and each.requires_grad]
    results = function(*arguments)
    found = [results if isinstance(results, tuple) else (results,)]
    for step in range(order):
        total = sum(
            (each * each * torch.arange(each.numel()).cos().view_as(each)).sum()
            for each in found[-1]
            if each.requires_grad
        )
        found.append(torch.autograd.grad(total, leaves, create_graph=step + 1 < order, materialize_grads=True))
    return found


@pytest.mark.parametrize("name", QUICK)
def test_values_and_gradients(name):
    op, arguments = declared(name)
    assert_close(derivatives(op, arguments, 1), derivatives(op.reference, arguments, 1), rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_on_the_cpu_and_in_the_emulator(name):
    op, arguments = declared(name, cflags=["-O0"])  # optimising would take most of the time
    want = derivatives(op.reference, arguments, 2)
    for device in (contextlib.nullcontext, ow.emulate_cuda):
        with device():
            assert_close(derivatives(op, arguments, 2), want, rtol=1e-9, atol=1e-9)


def test_the_example_against_the_backward_that_it_replaces():
    Rows, Row = Annotated[Tensor, "rows length"], Annotated[Tensor, "count"]

    @example.lib.loop("std::tie(a, b) = sample_backward(grad, signal, where);", results=("a", "b"))
    def backward(grad: Annotated[Tensor, "rows count"], signal: Rows, where: Row) -> tuple[Rows, Row]: ...

    signal, where = torch.randn(10, 3).T.requires_grad_(), torch.rand(40).mul(9).requires_grad_()
    out, grad = example.sample(signal, where), torch.randn(3, 40)
    left = where.long()
    assert_close(out, torch.lerp(signal[:, left], signal[:, left + 1], where - left))
    assert_close(torch.autograd.grad(out, (signal, where), grad), backward(grad, signal, where))
    assert example.sample(signal, where[:0]).shape == (3, 0)
    with pytest.raises(RuntimeError, match="a signal needs two samples, and has 1"):
        example.sample(signal[:, :1], where[:0])


@pytest.mark.slow
def test_nvcc_compiles_every_forward_and_backward():
    """As one file, so that nvcc reads its headers once."""
    try:
        flags = ["-Ofc=max"] if nvcc.find().version >= (12, 9) else []  # optimises less, and takes half the time
    except ow.BuildError as error:
        pytest.skip(str(error))
    ops = {name: declared(name, cuda_cflags=flags)[0] for name in CASES if not is_missing(name)}
    recipes = [op._built.recipe(op._spec, "cuda", torch.float32) for op in ops.values()]
    unit = dataclasses.replace(recipes[0].units[0], parts=tuple(p for each in recipes for p in each.units[0].parts))
    library = building.build(dataclasses.replace(recipes[0], units=(unit,), cuda_archs=("9.0",))).path.read_bytes()
    for name in ops:
        for step in ("forward", r"vjp\d*"):
            assert re.search(rf"op_{name}\w*{step}_kernel".encode(), library), (name, step)
