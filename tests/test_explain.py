"""`op.explain` names what is slow, and says no more of it once its advice is followed."""

from typing import Annotated

import pytest
import torch
from torch import Tensor

from opwright import cli
from opwright.tools.explain.report import size

Matrix, Column = Annotated[Tensor, "n m"], Annotated[Tensor, "n"]
X, INDEX = torch.empty(4096, 1024, device="meta"), torch.empty(4096, dtype=torch.int64, device="meta")


def explained(lib, body, over=None, x=X, **options):
    @lib.loop(body, over={"i": "n"} if over is None else over, results=("out", "row"))
    def op(x: Matrix, index: Annotated[Tensor, "n", torch.int64]) -> tuple[Matrix, Column]: ...

    return " ".join(op.explain(x, INDEX, **options).split())


SOFTMAX = """
T top = -INFINITY, total = 0;
for (int j = 0; j < m; ++j) top = max(top, x(i, j));
for (int j = 0; j < m; ++j) total += out(i, j) = exp(x(i, j) - top);
for (int j = 0; j < m; ++j) out(i, j) /= total;
"""
EACH = "for (int j = 0; j < m; ++j) "


@pytest.mark.parametrize(
    ("slow", "advice", "quick"),
    [
        (
            EACH + "out(index((i + j) % n), j) = x(i, j);",
            "write += instead",
            EACH + "out(index((i + j) % n), j) += x(i, j);",
        ),
        (
            EACH + "{ double v = x(i, j); out(i, j) = sin(v); }",
            "computes in double",
            EACH + "out(i, j) = sin(x(i, j));",
        ),
        (EACH + "out(i, j) = fmod(x(i, j), 2);", "fmod at", EACH + "out(i, j) = x(i, j) - 2 * floor(x(i, j) / 2);"),
        (
            "T h = 0;" + EACH + "out(i, j) = h = h * x(i, j) + 1;",
            "lay it out with the axis of i last",
            "T h = 0; if (i < m) for (int j = 0; j < n; ++j) out(j, i) = h = h * x(j, i) + 1;",
        ),
    ],
)
def test_advice(lib, slow, advice, quick):
    assert advice in explained(lib, slow).partition("What you could change")[2]
    assert advice not in explained(lib, quick)


def test_one_thread_and_no_simd_have_their_reasons(lib):
    text = explained(lib, "T h = 0; for (int i = 0; i < n; ++i)" + EACH + "out(i, j) = h = sin(h + x(i, j));", {})
    assert "One thread runs it all" in text
    assert "no SIMD, since each step needs h from the step before" in text
    text = explained(lib, EACH + "{ if (x(0, j) < 0) break; row(0) += x(0, j); }", {})
    assert "no SIMD, since it may end early" in text


def test_lines_tapes_memory_and_checks(lib):
    @lib.loop(
        """
        T h = 0;
        for (int t = 0; t < n; ++t)
          out(t, c) = h = tanh(h + x(index(t), c));
        """,
        over={"c": "m"},
    )
    def op(x: Matrix, index: Annotated[Tensor, "n", torch.int64]) -> Matrix: ...

    line = test_lines_tapes_memory_and_checks.__code__.co_firstlineno + 4
    forward, backward = " ".join(op.explain(X, index=INDEX).split()).split("Backward")
    lanes = int(backward.partition("index c: SIMD, ")[2].split()[0])
    assert f"test_explain.py:{line}, the loop over t: step by step" in forward
    assert f"test_explain.py:{line + 1}: the index on axis 0 of x" in forward
    assert "No scratch memory" in forward
    assert f"test_explain.py:{line}, the loop over t runs again" in backward
    assert f"{size(4096 * lanes * 4)} for each thread: a tape of h" in backward


def test_an_input_that_is_copied(lib):
    x = torch.empty(1024, 4096, device="meta").T
    assert "x is copied in each call" in explained(lib, "row(i) = x(i, 0);", x=x)
    assert "x is copied in each call" not in explained(lib, "row(i) = x(i, 0);", x=x.contiguous())


def test_cuda_needs_no_gpu(lib):
    text = explained(lib, SOFTMAX, device="cuda")
    assert "on CUDA" in text
    assert "threads for each i" in text
    with pytest.raises(ValueError, match='device must be "cpu" or "cuda"'):
        explained(lib, "row(i) = 1;", device="mps")


@pytest.mark.parametrize(
    ("body", "verdict"),
    [("return x * tanh(x);", "Vectorised"), ("while (x > 1) x *= 0.5; return x;", "Not vectorised")],
)
def test_elementwise(lib, body, verdict):
    @lib.elementwise(body)
    def op(x: Tensor) -> Tensor: ...

    assert op.explain(torch.ones(3)).count(f"Loop      {verdict}") == 2


def test_the_command(root, capsys):
    assert cli.main(["explain", f"{root}/examples/loops.py:rms_norm"]) == 0
    printed = capsys.readouterr().out
    assert "loops::rms_norm on the CPU" in printed
    assert "define example_rms_norm()" in printed
