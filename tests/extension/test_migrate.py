"""The examples of the classic routes. Each includes torch's large headers, so each is built once."""

import importlib
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opwright as ow

ROOT = Path(__file__).parents[2]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def example(name):
    return importlib.import_module(f"migrate.{name}")


def test_pybind_pair():
    ext = example("my_op").ext
    assert ext.__name__ == "my_op_api"
    assert ext.forward(torch.tensor([1.0, 2.0]), torch.tensor([5.0, 1.0])).tolist() == [-2, 5]
    assert [grad.tolist() for grad in ext.backward(torch.ones(1))] == [[3], [-1]]
    assert ow.load("my_op_api", str(ROOT / "examples/migrate/my_op.cpp")) is ext


def test_wrapped_pair_differentiates_and_compiles():
    my_op = example("my_op").my_op
    x, y = (torch.randn(2, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(my_op, (x, y))
    out = torch.compile(my_op, fullgraph=True, backend="aot_eager")(x, y)
    assert_close(out, 3 * x - y)
    assert_close(torch.autograd.grad(out.sum(), (x, y)), (torch.full_like(x, 3), torch.full_like(y, -1)))


@pytest.mark.slow
def test_aten_calls_under_a_literal_module_name():
    x = torch.tensor([[1.0, -2.0]], requires_grad=True)
    out = example("ncrelu").ncrelu(x)
    assert out.tolist() == [[1, 0, 0, -2]]
    assert torch.autograd.grad(out, x, torch.tensor([[1.0, 2, 3, 4]]))[0].tolist() == [[1, 4]]


@needs_nvcc
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def test_torch_library_with_two_implementations(device, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)  # with no GPU, the default list
    add = example("add").add
    a, b = torch.randn(2, 300, 400, device=device)
    assert_close(add(a.t(), b.t()), (a + b).t())
    assert add.default.has_kernel_for_dispatch_key(torch.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match="same shape"):
        add(a, b[0])


@needs_nvcc
@pytest.mark.slow
def test_cuda_square_builds_and_loads(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    with pytest.raises(RuntimeError, match="must be a CUDA tensor"):
        example("square").square(torch.ones(1))


@pytest.mark.gpu
@needs_gpu
def test_cuda_square_runs():
    assert example("square").square(torch.tensor([1.0, 2, -3, 4], device="cuda")).tolist() == [1, 4, 9, 16]


def test_docs_quote_the_examples():
    """The page's classic blocks are too slow to build again, so each of their lines must come from a tested file."""
    files = [path for path in (ROOT / "examples/migrate").iterdir() if path.is_file()]
    known = {line.strip() for path in files for line in path.read_text().splitlines()}
    page = (ROOT / "docs/migrating.md").read_text().partition("## The classic routes")[2]
    blocks = re.findall(r"<!-- sketch -->\n```\w+\n(.*?)```", page, re.DOTALL)
    assert len(blocks) >= 4
    assert {line.strip() for block in blocks for line in block.splitlines()} - known <= {"// ..."}
