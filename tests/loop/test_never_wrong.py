"""What the compiler may not change: decisions, updates that items share, long sums, and gradients of finite values."""

import contextlib
import math
import signal
import subprocess
import sys
import textwrap
import time
from typing import Annotated

import pytest
import torch
from loop import random_bodies
from torch import Tensor
from torch.testing import assert_close

import opwright as ow
from opwright.compiler.schedule.choose import Chooser
from opwright.tools.tensors import using_threads

Vector, Matrix, Scalar = Annotated[Tensor, "n"], Annotated[Tensor, "n m"], Annotated[Tensor, ""]
Integers = Annotated[Tensor, "n", torch.int64]


@pytest.fixture(params=["cpu", "emulated"])
def target(request):
    with ow.emulate_cuda(order=3) if request.param == "emulated" else contextlib.nullcontext():
        yield request.param


def gradient(function, x, *rest):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x, *rest).sum(), x)[0]


def tangent(function, x):
    return torch.func.jvp(function, (x,), (torch.ones_like(x),))[1]


# One expression has one value.


@pytest.mark.parametrize("schedule", [None, 1, 2])
def test_a_search_finds_the_sum_that_was_the_maximum(make_library, target, monkeypatch, schedule):
    if schedule:
        monkeypatch.setattr(Chooser, "pick", random_bodies.any_option(schedule))
    code = """
    template <class Q, class C> auto dot(Q& q, C& c, int i, int j) {
      auto s = 0 * q(i, 0);
      for (int e = 0; e < q.size(1); ++e) s += q(i, e) * c(j, e);
      return s;
    }"""
    body = """
    T best = -INFINITY;
    for (int j = 0; j < k; ++j) best = max(best, dot(q, c, i, j));
    out(i) = -1;
    for (int j = 0; j < k; ++j) if (dot(q, c, i, j) == best) { out(i) = j; break; }
    """

    @make_library(code=code).loop(body, over={"i": "n"})
    def op(q: Matrix, c: Annotated[Tensor, "k m"]) -> Integers: ...

    q, c = torch.randn(50, 300), torch.randn(20, 300)
    assert torch.equal(op(q, c), (q.double() @ c.double().T).argmax(1))


@pytest.mark.parametrize(
    "summed",
    [
        "T s = 0; for (int j = 0; j < m; ++j) s += x(i, j);",
        "T part[2]; for (int j = 0; j < m; ++j) part[j % 2] += x(i, j); T s = part[0] + part[1];",
    ],
)
def test_derivatives_take_the_branch_that_the_forward_took(lib, target, summed):
    @lib.loop(summed + "out(i) = s > 0 ? a(i) : -a(i);", over={"i": "n"})
    def op(a: Vector, x: Matrix) -> Vector: ...

    x, ones = torch.randn(200, 1300), torch.ones(200)
    x -= x.mean(1, keepdim=True)
    signs = op(ones, x)
    assert 50 < (signs > 0).sum() < 150
    assert torch.equal(gradient(op, ones, x), signs)
    assert torch.equal(tangent(lambda a: op(a, x), ones), signs)


# No update is lost.


@pytest.mark.parametrize("threads", [1, 2])
def test_items_assign_some_elements_and_add_to_others(lib, target, threads):
    body = "out(i) = x(i); out(n + b(i)) += x(i); if (x(i) > 0) out(n + 3) += x(i);"

    @lib.loop(body, over={"i": "n"})
    def op(x: Vector, b: Integers) -> Annotated[Tensor, "n+4"]: ...

    count = 500_000 if target == "cpu" else 3000
    x, b = torch.randint(-3, 4, (count,)).float(), torch.randint(3, (count,))
    with using_threads(threads):
        assert torch.equal(op(x, b), torch.cat([x, torch.zeros(3).index_add(0, b, x), x.relu().sum()[None]]))
        assert torch.equal(gradient(op, x, b), 2.0 + (x > 0))


@pytest.mark.parametrize(
    ("body", "reduction"),
    [
        ("out(b(i)) = max(out(b(i)), x(i));", "amax"),
        ("out(b(i)) = std::min(x(i), out(b(i)));", "amin"),
        ("if (x(i) > out(b(i))) out(b(i)) = x(i);", "amax"),
    ],
)
def test_a_scattered_extreme(lib, target, body, reduction):
    @lib.loop(body, over={"i": "n"})
    def op(x: Vector, b: Integers) -> Annotated[Tensor, "40"]: ...

    def reference(x, b):
        return x.new_zeros(40).scatter_reduce(0, b, x, reduction)

    count = 400_000 if target == "cpu" else 3000
    x, b = torch.randint(-900, 900, (count,)).double() + 0.5, torch.randint(39, (count,))  # with ties
    with using_threads(2):
        assert torch.equal(op(x, b), reference(x, b))
        assert_close(gradient(op, x, b), gradient(reference, x, b))
        assert_close(tangent(lambda x: op(x * x, b), x), tangent(lambda x: reference(x * x, b), x))


@pytest.mark.parametrize(
    "body",
    [
        "out(b(i)) = 2 * out(b(i)) + x(i);",
        "out(b(i)) *= x(i);",
        "out(b(i)) = x(i);",
        "out(i) = x(i); out(b(i)) += x(i);",
        "if (i % 2) out(b(i)) = max(out(b(i)), x(i)); else out(b(i)) += x(i);",
    ],
)
def test_any_other_update_of_a_shared_element_raises(lib, target, body):
    @lib.loop(body, over={"i": "n"})
    def op(x: Vector, b: Integers) -> Vector: ...

    x = torch.rand(40)
    op(x, torch.arange(40))
    with pytest.raises(RuntimeError, match="two items assign or read one element of out"):
        op(x, torch.arange(40).clamp_max(38))


def test_segments_that_overlap_still_get_their_gradients(lib):
    body = "for (int e = offsets(s); e < offsets(s + 1); ++e) out(s) += x(e) * x(e);"

    @lib.loop(body, over={"s": "m"})
    def op(x: Vector, offsets: Annotated[Tensor, "m+1", torch.int64]) -> Annotated[Tensor, "m"]: ...

    x = torch.randint(4, (50_000,)).float()
    with using_threads(2):
        assert torch.equal(gradient(op, x, torch.arange(0, 50_001, 100)), 2 * x)
        assert torch.equal(gradient(op, x, torch.tensor([0, 50_000] * 30_000)[:201]), 200 * x)


# Long sums.


def assert_accurate(got, want):
    assert_close(got.double(), want.expand_as(got).double(), rtol=3e-6, atol=0)


def tenths(target, *shape):
    """Enough rows that a plain float32 sum is off by a thousandth or more, and their exact sum."""
    count = 6_000_000 if target == "cpu" else 300_000
    return torch.full((count, *shape), 0.1), torch.tensor(0.1).double() * count


@pytest.mark.parametrize(
    ("body", "over"),
    [
        ("for (int k = 0; k < m; ++k) out(k) += x(i, k);", {"i": "n"}),
        ("out(k) += x(i, k);", {"i": "n", "k": "m"}),
        ("for (int i = 0; i < n; ++i) for (int k = 0; k < m; ++k) out(k) += x(i, k);", {}),
        ("for (int k = 0; k < m; ++k) out(int(x(i, k)) + k) += x(i, k);", {"i": "n"}),
        ("T s = 0; for (int i = 0; i < n; ++i) s += x(i, k); out(k) = s;", {"k": "m"}),
        ("T s = 0; for (int i = 0; i < n; ++i) s = fma(x(i, k), T(m - 1), s); out(k) = s;", {"k": "m"}),
        ("out(k) = fma(x(i, k), T(m - 1), out(k));", {"i": "n", "k": "m"}),
        ("T s = 0; for (int i = 0; i < n; ++i) { s += x(i, k); if (s < 0) break; } out(k) = s;", {"k": "m"}),
        (
            "T s[m]; for (int i = 0; i < n; ++i) for (int k = 0; k < m; ++k) s[k] += x(i, k);"
            "for (int k = 0; k < m; ++k) out(k) = s[k];",
            {},
        ),
        ("T s[m]; for (int i = 0; i < n; ++i) for (int k = 0; k < m; ++k) out(k) = s[k] += x(i, k);", {}),
        ("for (int i = 0; i < n; ++i) for (int k = 0; k < m; ++k) if (out(0) >= 0) out(k) += x(i, k);", {}),
    ],
)
def test_a_long_sum_does_not_stall(lib, target, body, over):
    @lib.loop(body, over=over)
    def op(x: Matrix) -> Annotated[Tensor, "m"]: ...

    x, total = tenths(target, 2)
    assert_accurate(op(x), total)


def test_the_gradient_of_a_scalar_that_a_scan_reads_does_not_stall(lib, target):
    @lib.loop("T h = 0; for (int t = 0; t < n; ++t) out(t) = h = h * x(t) * 0 + a() * x(t);", over={})
    def op(a: Scalar, x: Vector) -> Vector: ...

    x, total = tenths(target)
    assert_accurate(gradient(op, torch.ones(()), x), total)


@pytest.mark.parametrize(
    "body",
    [
        "out(0) = x(0); for (int t = 1; t < n; ++t) out(t) = out(t - 1) + x(t);",
        "for (int t = 0; t < n; ++t) out(t) = (t ? out(t - 1) : 0) + x(t);",
        "T s = 0; for (int t = 0; t < n; ++t) out(t) = s += x(t);",
    ],
)
def test_a_cumulative_sum_keeps_its_precision(lib, target, body):
    @lib.loop(body, over={})
    def op(x: Vector) -> Vector: ...

    ones = torch.ones(1000, dtype=torch.bfloat16)
    assert torch.equal(op(ones), ones.float().cumsum(0).bfloat16())
    x, _ = tenths(target)
    assert_accurate(op(x), x.double().cumsum(0))
    assert_accurate(gradient(lambda x: op(x) * 0.1, x), x.double().cumsum(0).flip(0))


@pytest.mark.parametrize(
    "step",
    [
        "T k = max(top, v), old = exp(top - k), now = exp(v - k); s = s * old + now; a = old * a + now * u; top = k;",
        "if (v > top) s = s * exp(top - v) + 1, a = a * exp(top - v) + u, top = v; "
        "else s += exp(v - top), a += u * exp(v - top);",
    ],
)
def test_an_online_sum_of_exponentials(lib, target, step):
    body = f"T top = -INFINITY, s = 0, a = 0; for (int j = 0; j < m; ++j) {{ T v = x(i, j), u = w(j); {step} }}"

    @lib.loop(body + "out(i) = top + log(s) + a / s;", over={"i": "n"})
    def op(x: Matrix, w: Annotated[Tensor, "m"]) -> Vector: ...

    def reference(x, w):
        return x.logsumexp(1) + x.softmax(1) @ w

    x, w = torch.randn(3, 100).round(), torch.randn(100)  # with ties
    assert_close((op(x, w), gradient(op, x, w)), (reference(x, w), gradient(reference, x, w)))
    x, _ = tenths(target)
    x[0] = 1
    assert_accurate(op(x[None], x), reference(x[None].double(), x.double()))
    found = op(torch.tensor([[0, math.inf, 1], [math.nan, math.inf, 1]]), w[:3])
    assert found[1].isnan() and (found[0].isinf() or not step.startswith("if"))


# Gradients of finite values.


def test_a_distance_of_zero_has_the_gradient_zero(lib, target):
    body = "T s = 0; for (int d = 0; d < m; ++d) s += (x(i, d) - x(j, d)) * (x(i, d) - x(j, d)); out(i, j) = sqrt(s);"

    @lib.loop(body, over={"i": "n", "j": "n"})
    def op(x: Matrix) -> Annotated[Tensor, "n n"]: ...

    x, along = torch.randn(20, 3), torch.randn(20, 3)
    want = gradient(lambda x: torch.cdist(x, x), x)
    assert_close(gradient(op, x), want)
    assert_close(torch.func.jvp(op, (x,), (along,))[1].sum(), (want * along).sum(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "at", "want"),
    [
        ("hypot(v, v)", 0, 0),
        ("sqrt(v * v)", 1e-30, 0),
        ("1 / (1 + v * v * v * v)", 1e13, 0),
        ("1 / (1 + pow(v, 20))", 100, 0),
        ("1 / (1 + exp(v))", 200, 0),
        ("tanh(log1p(exp(v)))", 200, 0),
        ("max(v, detach(v))", 1, 0.5),
    ],
)
def test_overflow_and_underflow_give_no_nan(lib, target, formula, at, want):
    @lib.loop(f"T v = x(i); out(i) = {formula};", over={"i": "n"})
    def op(x: Vector) -> Vector: ...

    x = torch.tensor([float(at), math.nan])
    for found in (gradient(op, x), tangent(op, x)):
        assert found[0] == want
        assert found[1].isnan() or formula.startswith("max")


# Limits.


def test_many_local_arrays_do_not_overflow_the_stack(make_library):
    code = """
    template <class T> T step(T x, int k) {
      T h[4096];
      for (int j = 0; j < 4096; ++j) h[j] = x * j;
      return sin(h[k] / 4096 + x);
    }"""

    @make_library(code=code).loop(f"T v = x(i); {'v = step(v, k(i)); ' * 20} out(i) = v;", over={"i": "n"})
    def op(x: Vector, k: Integers) -> Vector: ...

    declared = [line for line in op.source().splitlines() if "alignas" in line]
    assert 0 < len(declared) <= 8


def run_python(script, **options):
    head = "import torch, opwright as ow\nfrom typing import Annotated\nlib = ow.Library('child')\n"
    return subprocess.Popen([sys.executable, "-c", head + textwrap.dedent(script)], text=True, **options)


def test_a_tape_has_only_the_lanes_that_are_in_use():
    script = """
    import resource

    @lib.loop("T h = 0; for (int t = 0; t < n; ++t) out(t, c) = h = tanh(h + x(t, c));", over={"c": "m"})
    def op(x: Annotated[torch.Tensor, "n m"]) -> Annotated[torch.Tensor, "n m"]: ...

    for steps in (8, 4_000_000):
        op(torch.rand(steps, 1, requires_grad=True)).sum().backward()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    before, after = map(int, run_python(script, stdout=subprocess.PIPE).communicate()[0].split())
    assert (after - before) * 1024 < 8 * 4 * 4_000_000  # the input, the result, two gradients and the tape are five


def test_ctrl_c_stops_a_body_that_never_ends():
    script = """
    import signal

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

    @lib.loop("T v = x(i); while (v != 1) v *= 0.5; out(i) = v;", over={"i": "n"})
    def op(x: Annotated[torch.Tensor, "n"]) -> Annotated[torch.Tensor, "n"]: ...

    for mode in (torch.no_grad, ow.emulate_cuda):
        with mode():
            op(torch.full((100,), 4.0))
            try:
                print("running", flush=True)
                op(torch.full((100,), 3.0))
            except KeyboardInterrupt:
                print("stopped", op(torch.full((1,), 4.0)).item(), flush=True)
    """
    with run_python(script, stdout=subprocess.PIPE) as child:
        try:
            for _ in range(2):
                assert child.stdout.readline() == "running\n"
                time.sleep(1)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "stopped 1.0\n"
        finally:
            child.kill()
