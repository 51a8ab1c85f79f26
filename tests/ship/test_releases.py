"""Other releases of opwright and of torch."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opwright as ow


def test_a_torch_that_is_too_old_is_named(run, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1+cpu'")
    printed = run(sys.executable, "-c", "import opwright; opwright.Library", cwd=tmp_path, status=1).stderr
    assert "LoadError: opwright needs torch 2.10 or later" in printed
    assert "2.9.1+cpu" in printed


RELEASED = Path(__file__).parent / "released"

OPEN_RELEASED = """
import sys, torch, opwright as ow
from torch.testing import assert_close

saved = torch.load("results.pt")
model = torch.load("model.pt", weights_only=False)  # this imports the wheel's package
x = saved["x"].requires_grad_()
assert_close(model(x), saved["out"])
assert_close(torch.autograd.grad(model(x).square().sum(), [x, *model.parameters()]), saved["gradients"])
assert_close(torch.export.load("model.pt2").module()(x), saved["out"])

older = sys.modules["older"]
assert_close(older.running_sum(x), x.cumsum(1))
assert_close(older.swish(x, 1.5), x * torch.sigmoid(1.5 * x))
assert torch.autograd.gradgradcheck(model, x)
assert torch.autograd.gradcheck(older.swish, x, check_forward_ad=True)
"""

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the released wheel is for x86-64")


@pytest.fixture
def older_site(unpack, tmp_path):
    return unpack(next(RELEASED.glob("*.whl")), tmp_path / "older-site")


@needs_x86
def test_wheel_pickle_and_export_of_the_first_release_open_with_no_compiler(run, older_site, nothing_to_build_with):
    run(sys.executable, "-c", OPEN_RELEASED, cwd=RELEASED, path=[older_site], **nothing_to_build_with)


@needs_x86
@pytest.mark.slow
def test_a_wheel_of_another_release_runs_beside_this_one(site, older_site, declare):
    older, current = declare(older_site / "older/__init__.py"), declare(site / "shipped_ops/__init__.py")
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: older.swish(current.running_sum(older.running_sum(x))), x)
    for _ in range(2):
        torch.testing.assert_close(older.running_sum(x), x.cumsum(1))
        with ow.emulate_cuda():
            torch.testing.assert_close(older.running_sum(x), x.cumsum(1))
    assert Path(older.running_sum._operation.execute._runtime._name).is_relative_to(older_site)
    third = torch.func.grad(torch.func.grad(torch.func.grad(older.swish)))(torch.tensor(1.0))
    expected = torch.func.grad(torch.func.grad(torch.func.grad(older.swish.reference)))(torch.tensor(1.0))
    torch.testing.assert_close(third, expected)


FIRST_WITH_LOOPS = "f85347b"
LOOPS = '''
from typing import Annotated
from torch import Tensor
import opwright as ow, torch

lib = ow.Library("older_loops")
Rows = Annotated[Tensor, "*rows width"]

@lib.loop(
    """
    T top = -INFINITY, total = 0, squares = 0;
    for (int j = 0; j < width; ++j) squares += x(i, j) * x(i, j);
    for (int j = 0; j < width; ++j) top = max(top, x(i, j));
    for (int j = 0; j < width; ++j) total += exp(x(i, j) - top);
    for (int j = 0; j < width; ++j) out(i, j) = exp(x(i, j) - top) / total * rsqrt(squares) + top;
    """,
    over={"i": "rows"},
    dtypes=[torch.float64],
)
def mixed(x: Rows) -> Rows:
    return x.softmax(-1) * x.square().sum(-1, keepdim=True).rsqrt() + x.amax(-1, keepdim=True)
'''
USE_LOOPS = """
import sys, torch, opwright as ow
from older_loops import mixed
from torch.func import grad
from torch.testing import assert_close

x = torch.randn(3, 20, dtype=torch.float64, requires_grad=True)
assert len(mixed._spec.saves) == 3
assert_close(mixed(x), mixed.reference(x))
assert torch.autograd.gradcheck(mixed, x, check_forward_ad=True) and torch.autograd.gradgradcheck(mixed, x)
if sys.argv[1:]:  # these are built now, and must neither read the wheel's saves nor feed it their own
    def third(f):
        return grad(lambda a: grad(lambda b: grad(lambda c: f(c).sin().sum())(b).sin().sum())(a).sin().sum())(x)

    assert_close(third(mixed), third(mixed.reference))
    want = torch.autograd.grad(mixed.reference(x).square().sum(), x)
    shipped = mixed(x).square().sum()
    with ow.emulate_cuda():
        emulated = mixed(x).square().sum()
        assert_close(torch.autograd.grad(shipped, x), want)
    assert_close(torch.autograd.grad(emulated, x), want)
"""


@pytest.mark.slow
def test_a_wheel_with_loop_operators_from_their_first_release(run, unpack, root, tmp_path, nothing_to_build_with):
    if subprocess.run(["git", "cat-file", "-e", FIRST_WITH_LOOPS], cwd=root, check=False).returncode:
        pytest.skip("needs the project's git history")
    run("git", "archive", "--output", tmp_path / "release.zip", FIRST_WITH_LOOPS, cwd=root)
    release, site, project = (
        unpack(tmp_path / "release.zip", tmp_path / "release"),
        tmp_path / "site",
        tmp_path / "older-loops",
    )
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        site,
        release,
        "tree-sitter",
        "tree-sitter-cpp",
        "chardet",
    )
    run(sys.executable, "-m", "opwright", "new", project, path=[site])
    (project / "src/older_loops/__init__.py").write_text(LOOPS)
    with (project / "pyproject.toml").open() as file:
        settings = file.read().replace(
            "[tool.hatch.build.hooks.opwright]", '[tool.hatch.build.hooks.opwright]\nisa = "baseline"'
        )
    (project / "pyproject.toml").write_text(settings)
    run(sys.executable, "-m", "opwright", "build", project, path=[site])
    installed = unpack(next((project / "dist").glob("*.whl")), tmp_path / "installed")
    run(sys.executable, "-c", USE_LOOPS, path=[installed], **nothing_to_build_with)
    run(sys.executable, "-c", USE_LOOPS, "with a compiler", path=[installed])
