"""Random bodies against Taylor series in Python, and against the same C++ run serially."""

import shutil
from typing import Annotated

import pytest
import torch
from loop import random_bodies

import opwright as ow
from opwright.compiler.schedule.choose import Chooser
from opwright.compiler.schedule.cuda import choose as cuda
from opwright.program.serial import serial_twin


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    monkeypatch.setenv("CXX", request.param)
    return request.param


def seeds(quick, slow):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]


@pytest.mark.parametrize("seed", seeds(range(4), range(4, 14)))
def test_values_and_derivatives(make_library, compiler, monkeypatch, seed):
    if seed % 4:  # any schedule must be right, not only the one that looks cheapest
        monkeypatch.setattr(Chooser, "pick", random_bodies.any_option(seed))
    if seed % 3 == 1:
        random_bodies.as_large_calls(monkeypatch)
    body = random_bodies.Body(seed + 100 * (compiler == "clang++"))
    random_bodies.check(body, body.declare(make_library(code=random_bodies.CODE)), second_order=seed % 2 == 0)


@pytest.mark.parametrize("seed", seeds([20], range(21, 25)))
def test_float32_matches_serial_cpp(make_library, compiler, seed):
    body = random_bodies.Body(seed, sizes=(3, 9, 70))
    op = body.declare(make_library(code=random_bodies.CODE))
    inputs, others = body.inputs()
    inputs = [each.float() for each in inputs]
    torch.testing.assert_close(op(*inputs, *others), serial_twin(op._spec)(*inputs, *others), rtol=1e-4, atol=1e-4)


def test_serial_cpp_has_the_zeros_and_the_mixed_types_of_a_body(make_library, compiler):
    code = """
    constexpr int primes[] = {1000003, 7};
    inline int mix(long a, const int* by) { return a * by[0] * by[0] % by[1]; }
    template <class T> void keep_best(T v, int j, T& best, int& at) {
      if (v > best) best = v, at = std::max(j, 0);
    }
    inline int unused(double x) { int exponent; std::frexp(x, &exponent); return exponent; }
    """

    @make_library(code=code).loop(
        """
        T sums[m], best, row{i};
        int at;
        auto large = 100000L;
        for (int j = 0; j < m; ++j) keep_best(sums[j] += x(i, std::min(j, 2)), j, best, at);
        out(i) = std::max(best, 1e-1) + 10 * at + 100 * mix(i + 5, primes) + large * large % 7 + row;
        """,
        over={"i": "n"},
    )
    def op(x: Annotated[torch.Tensor, "n m"]) -> Annotated[torch.Tensor, "n"]: ...

    x = torch.tensor([[1.0, 3, 2], [1, 2, 4]])
    want = [best + 10 * (i + 1) + 100 * ((i + 5) * 1000003**2 % 7) + 10**10 % 7 + i for i, best in enumerate((3, 4))]
    assert op(x).tolist() == serial_twin(op._spec)(x).tolist() == want


@pytest.mark.parametrize("seed", seeds(range(30, 32), range(32, 36)))
def test_emulated_cuda(make_library, monkeypatch, seed):
    if seed % 4:
        monkeypatch.setattr(cuda.Chooser, "pick", random_bodies.any_cuda_option(seed))
    body = random_bodies.Body(seed)
    op = body.declare(make_library(code=random_bodies.CODE))
    for order in ("forward", "reverse", 7):
        with ow.emulate_cuda(order=order):
            random_bodies.check(body, op, second_order=seed % 3 == 0)
