"""Loop operators on CUDA: emulated, on a GPU where there is one, and through nvcc."""

import dataclasses
import re
from typing import Annotated

import loop_inputs
import loops
import pytest
import torch
from loop import random_bodies
from torch import Tensor
from torch.testing import assert_close

import opwright as ow
from opwright.builder import building

QUICK = ("recurrence", "rms_norm", "scatter_add")
names = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in loop_inputs.MAKERS]
)


def step(op, args):
    out = op(*args)
    leaves = [each for each in args if torch.is_tensor(each) and each.requires_grad]
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return out, *torch.autograd.grad(out, leaves, weights)


def assert_matches_reference(op, args, rtol=1e-4):
    wide = [each.detach().double().requires_grad_() if getattr(each, "requires_grad", False) else each for each in args]
    assert_close(step(op, args), step(op.reference, wide), rtol=rtol, atol=2e-4, check_dtype=False)


@names
@pytest.mark.parametrize("order", ["forward", "reverse", 5])
def test_examples_in_the_emulator(name, order):
    with ow.emulate_cuda(order=order):
        assert_matches_reference(getattr(loops, name), loop_inputs.arguments(name, small=True))


@pytest.mark.gpu
@pytest.mark.parametrize("name", loop_inputs.MAKERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_examples_on_a_gpu(name, dtype):
    args = loop_inputs.arguments(name, dtype, small=True, device="cuda")
    assert_matches_reference(getattr(loops, name), args, rtol=1e-4 if dtype is torch.float32 else 2**-8)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_random_bodies_on_a_gpu(make_library, seed):
    body = random_bodies.Body(seed)
    random_bodies.check(body, body.declare(make_library(code=random_bodies.CODE)), seed == 0, device="cuda")


@pytest.mark.gpu
def test_a_step_can_be_captured_in_a_graph():
    args = loop_inputs.arguments("selective_scan", small=True, device="cuda")
    weights, graph = torch.randn_like(args[0]), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        want = torch.autograd.grad(loops.selective_scan(*args), args, weights)
    with torch.cuda.graph(graph, stream=stream):
        got = torch.autograd.grad(loops.selective_scan(*args), args, weights)
    graph.replay()
    assert_close(got, want)


def test_a_block_takes_each_of_a_few_long_rows(cuda_device):
    x, weight = (torch.randn(shape, device=cuda_device, requires_grad=True) for shape in ((2, 9000), 9000))
    assert_matches_reference(loops.rms_norm, (x, weight))


@ow.Library("cuda_loops").loop("out(index(i)) += x(i);", over={"i": "n"})
def histogram(
    x: Annotated[Tensor, "n"], index: Annotated[Tensor, "n", torch.int64], size: int
) -> Annotated[Tensor, "{size}"]: ...


def test_atomics_give_way_to_deterministic_algorithms():
    x, index = torch.randn(4000).double() * torch.rand(4000).mul(10).exp(), torch.randint(3, (4000,))

    def in_two_orders():
        found = []
        for order in ("forward", "reverse"):
            with ow.emulate_cuda(order=order):
                found.append(histogram(x, index, 2**20))
        assert_close(found[0][:3].double(), torch.zeros(3).double().index_add(0, index, x.double()), rtol=1e-3, atol=1)
        return found

    assert not torch.equal(*in_two_orders())
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(*in_two_orders())
    finally:
        torch.use_deterministic_algorithms(False)


def compile_for_two_archs(op, dtype):
    recipe = op._built.recipe(op._spec, "cuda", dtype)
    options = dataclasses.replace(recipe.options, cuda_cflags=(*recipe.options.cuda_cflags, "--resource-usage"))
    log = building.build(dataclasses.replace(recipe, options=options, cuda_archs=("8.0", "9.0"))).log.read_text()
    assert "warning" not in log
    assert set(re.findall(r"Compiling entry function '\w+vjp\d*_kernel\w+' for '(\w+)'", log)) == {"sm_80", "sm_90"}
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "rms_norm")) for n in loop_inputs.MAKERS]
)
def test_examples_compile_with_no_spills(toolkit, name):
    compile_for_two_archs(getattr(loops, name), torch.bfloat16 if name == "rms_norm" else torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30, 32))
def test_random_bodies_compile_with_no_spills(toolkit, make_library, seed):
    compile_for_two_archs(random_bodies.Body(seed).declare(make_library(code=random_bodies.CODE)), torch.float32)
