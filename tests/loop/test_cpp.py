"""The wider language means what it does to C++ compilers: the cases of cpp_cases.h, and random programs."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import pytest
import torch
from loop import random_programs
from torch import Tensor
from torch.testing import assert_close

HEADER = Path(__file__).with_name("cpp_cases.h")
NAMES = re.findall(r"^CASE\((\w+)", HEADER.read_text(), re.MULTILINE)
POINTS = [(a, b, k) for a, b in ((0.75, -1.5), (-0.375, 0.625)) for k in (-2, 0, 1, 2, 5)]
STEP = 1e-6

Vector = Annotated[Tensor, "n"]


def compiled(header, names, compiler, folder):
    """For each case and point: the value, and its slopes in a and b."""
    points = ", ".join(f"{{{a}, {b}, {k}}}" for a, b, k in POINTS)
    (folder / "main.cpp").write_text(f"""
        using real = double;
        #include "{header}"
        int main() {{
          const struct {{ real a, b; int64_t k; }} points[] = {{{points}}};
          for (auto f : {{{", ".join(f"case_{name}" for name in names)}}})
            for (auto [a, b, k] : points)
              printf("%.17g %.17g %.17g ", f(a, b, k), (f(a + {STEP}, b, k) - f(a - {STEP}, b, k)) / {2 * STEP},
                     (f(a, b + {STEP}, k) - f(a, b - {STEP}, k)) / {2 * STEP});
        }}""")
    subprocess.run([compiler, "-std=c++17", "-w", "main.cpp", "-o", "main"], cwd=folder, check=True)
    numbers = subprocess.run([folder / "main"], capture_output=True, check=True).stdout.split()
    return dict(
        zip(names, torch.tensor([*map(float, numbers)], dtype=torch.float64).view(len(names), -1, 3), strict=True)
    )


def check(make_library, header, names, real, folder):
    compilers = [each for each in ("g++", "clang++") if shutil.which(each)]
    wanted = [compiled(header, names, compiler, folder) for compiler in compilers]
    body = "\n".join(f"if (which == {i}) out(i) = case_{name}(a(i), b(i), k(i));" for i, name in enumerate(names))

    @make_library(code=f'using real = {real};\n#include "{header}"').loop(body, over={"i": "n"})
    def op(a: Vector, b: Vector, k: Annotated[Tensor, "n", torch.int64], which: int) -> Vector: ...

    a, b, k = torch.tensor(POINTS, dtype=torch.float64).T
    leaves = a.clone().requires_grad_(), b.clone().requires_grad_()
    for which, name in enumerate(names):
        out = op(*leaves, k.long(), which)
        slopes = torch.stack(torch.autograd.grad(out.sum(), leaves), 1)
        for want in wanted:
            assert_close({name: out}, {name: want[name][:, 0]}, rtol=1e-12, atol=1e-12)
            assert_close({name: slopes}, {name: want[name][:, 1:]}, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in (1, 2, 3))])
def test_written_cases(make_library, tmp_path, part):
    check(make_library, HEADER, NAMES[part * 20 :][: 20 if part < 3 else None], "float", tmp_path)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_random_programs(make_library, tmp_path, seed):
    names = [str(3 * seed + i) for i in range(3)]
    functions = (random_programs.Program(int(name)).function(name) for name in names)
    (tmp_path / "programs.h").write_text(random_programs.PRELUDE + "".join(functions))
    check(make_library, tmp_path / "programs.h", names, "double", tmp_path)


@pytest.mark.parametrize("form", ["loop", "elementwise"])
def test_a_surrogate_gives_its_derivatives_and_not_its_value(lib, form):
    formula = "3 * with_derivative(x > 0 ? 1 + x * 1e-9 : 0, sigmoid(4 * x)) * x"
    if form == "loop":

        @lib.loop(f"const T x = given(i); out(i) = {formula};", over={"i": "n"})
        def op(given: Vector) -> Vector: ...
    else:

        @lib.elementwise(f"return {formula};")
        def op(x: Tensor) -> Tensor: ...

    def reference(x):
        smooth = torch.sigmoid(4 * x)
        return 3 * (torch.where(x > 0, 1 + x * 1e-9, 0).detach() + (smooth - smooth.detach())) * x

    x = torch.tensor([-0.5, 0.25, 2], dtype=torch.float64)
    assert torch.equal(op(x), reference(x))
    for transform in (torch.func.jacrev, torch.func.jacfwd, torch.func.hessian):
        assert_close(transform(op)(x), transform(reference)(x))
