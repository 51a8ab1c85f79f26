"""The wider language means what it does to the C++ compiler: each case of cpp_cases.h, with its slopes."""

import re
import subprocess
from pathlib import Path
from typing import Annotated

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

HEADER = Path(__file__).with_name("cpp_cases.h")
NAMES = re.findall(r"^CASE\((\w+)", HEADER.read_text(), re.MULTILINE)
POINTS = [(a, b, k) for a, b in ((0.75, -1.5), (-0.375, 0.625)) for k in (-2, 0, 1, 2, 5)]
STEP = 1e-6

Vector = Annotated[Tensor, "n"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """For each case and point: the value, and its slopes in a and b."""
    folder = tmp_path_factory.mktemp("cases")
    points = ", ".join(f"{{{a}, {b}, {k}}}" for a, b, k in POINTS)
    (folder / "main.cpp").write_text(f"""
        using real = double;
        #include "{HEADER}"
        int main() {{
          const struct {{ real a, b; int64_t k; }} points[] = {{{points}}};
          for (auto f : {{{", ".join(f"case_{name}" for name in NAMES)}}})
            for (auto [a, b, k] : points)
              printf("%.17g %.17g %.17g ", f(a, b, k), (f(a + {STEP}, b, k) - f(a - {STEP}, b, k)) / {2 * STEP},
                     (f(a, b + {STEP}, k) - f(a, b - {STEP}, k)) / {2 * STEP});
        }}""")
    subprocess.run(["g++", "-std=c++17", "-w", "main.cpp", "-o", "main"], cwd=folder, check=True)
    numbers = subprocess.run([folder / "main"], capture_output=True, check=True).stdout.split()
    return dict(
        zip(NAMES, torch.tensor([*map(float, numbers)], dtype=torch.float64).view(len(NAMES), -1, 3), strict=True)
    )


def test_each_case_against_the_cpp_compiler(make_library, compiled):
    body = "\n".join(f"if (which == {i}) out(i) = case_{name}(a(i), b(i), k(i));" for i, name in enumerate(NAMES))

    @make_library(code=f'using real = float;\n#include "{HEADER}"').loop(body, over={"i": "n"})
    def op(a: Vector, b: Vector, k: Annotated[Tensor, "n", torch.int64], which: int) -> Vector: ...

    a, b, k = torch.tensor(POINTS, dtype=torch.float64).T
    leaves = a.clone().requires_grad_(), b.clone().requires_grad_()
    for which, name in enumerate(NAMES):
        out = op(*leaves, k.long(), which)
        slopes = torch.stack(torch.autograd.grad(out.sum(), leaves), 1)
        assert_close({name: out}, {name: compiled[name][:, 0]}, rtol=1e-13, atol=1e-13)
        assert_close({name: slopes}, {name: compiled[name][:, 1:]}, rtol=1e-5, atol=1e-5)
