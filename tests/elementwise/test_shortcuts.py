"""The CPU's quicker loops for some bodies give what the general loop gives."""

import math
import shutil

import pytest
import torch
from torch import Tensor
from torch.func import grad, grad_and_value, jvp, vmap
from torch.testing import assert_close

from opwright.codegen.rewrite.guards import guarded
from opwright.codegen.rewrite.shortcuts import _ON_BLOCKS


def switches(library, body, code=""):
    @library(code=code).elementwise(body)
    def op(x: Tensor, y: Tensor, p: float, n: int, flag: bool) -> Tensor: ...

    head = guarded([op.source()])[0].partition("#line 1")[0]
    return {name for name in ("OW_BLOCKS", "OW_SHORT_ANGLES") if name in head}


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; ++i) if (x > 0) x -= 1; return x;",
        "for (int i = 0; i < n; ++i) x = y ? x : 1; return x;",
        "for (int i = 0; i < p; ++i) x *= n; return x;",
        "for (int i = 0; i < n; ++i) x += int(y); return x;",
        "for (int i = 0; i < n; ++i) x += (long)y + static_cast<int>(y); return x;",
        "for (int i = 0; i < n; ++i) { const int k(y); x += k; } return x;",
        "for (int i = 0; i < n; ++i) { auto k = y; x *= k < 1; } return x;",
        "for (int i = 0; i < n; ++i) x += !y + isnan(y); return x;",
        "for (int i = 0; i < n; ++i) x = pow(x, 2); return x;",
        "for (int i = 0; i < n; ++i) x = twice(x); return x;",
        "for (int i = 0; i < n; ++i) x = exp(x); return x;",
        "while (sin(x) < 0.5) x += 1; return x;",
        "T table[] = {x, y}; return table[sin(x) > 0];",
        "T sin = y; return cos(x) * sin;",
        'if (sin(x) > 2) printf("%d", 1); return x;',
    ],
)
def test_a_body_that_is_not_plainly_safe_takes_no_shortcut(make_library, body):
    code = "template <class T> T twice(T x) { return x > 0 ? 2 * x : x; }\ntemplate <class T> T exp(T x) { return x; }"
    assert not switches(make_library, body, code)


LOOPS = [
    "T r = 0; for (int k = n; k > 0; --k) r = r * x + y / k + 1.0 / k; return r;",
    """T r = x;
    for (int64_t i = 0; i < n; ++i) {
      if (flag && i % 2) continue;
      r = max(tanh(r * p), -0.3) + std::sin(y) * abs(r) / (2 + expf(r)) + clamp(r, 0, 1) * M_PI / 8;
    }
    return fmin(r, 9) + sqrt(fma(y, y, 1)) + floor(x) + copysign(r, y);""",
    "T t[8] = {1, x}; for (int k = 2; k <= n; ++k) t[k] = 2 * x * t[k - 1] - t[k - 2]; return t[n] * y;",
]


@pytest.mark.parametrize(
    ("compiler", "body"),
    [
        *(("g++", body) for body in LOOPS),
        *(pytest.param("clang++", body, marks=pytest.mark.slow) for body in LOOPS),
    ],
)
def test_blocks_give_the_bits_of_the_general_loop(make_library, monkeypatch, compiler, body):
    monkeypatch.setenv("CXX", shutil.which(compiler) or pytest.skip(f"{compiler} is not installed"))
    general = f"if (isnan(p)) return 0; {body}"
    assert (switches(make_library, body), switches(make_library, general)) == ({"OW_BLOCKS"}, set())
    results = []
    for text in (body, general):

        @make_library().elementwise(text)
        def op(x: Tensor, y: Tensor, p: float, n: int, flag: bool) -> Tensor: ...

        special = torch.tensor([0, -0.0, 1, math.inf, math.nan])
        x, y = torch.cat([torch.linspace(-2, 2, 75), special]), torch.linspace(3, -1, 80)
        results.append(found := [])
        for n, flag in ((0, False), (1, True), (6, True), (5, False)):

            def f(x, y, op=op, n=n, flag=flag):
                return op(x, y, 0.7, n, flag)

            found += [f(x, y), *vmap(grad(f, (0, 1)))(x, y), jvp(f, (x, y), (y, x))[1]]
        found += [*vmap(grad(f, (0, 1)))(x.double(), y.double())] if body is LOOPS[0] else []
        found += [vmap(grad(grad(f)))(x, y)] if body is LOOPS[2] else []
    assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_each_function_runs_on_blocks(make_library):
    unary = sorted(_ON_BLOCKS - {"T", "copysign", "min", "max", "clamp", "fmin", "fmax", "fma", "detach", "acosh"})
    terms = " + ".join(f"{name}(x)" for name in unary)
    body = (
        f"T r = 0; for (int i = 0; i < n; ++i) r += {terms} + acosh(1 + x) + fmax(min(x, 1), detach(x / 2)); return r;"
    )
    assert switches(make_library, body) == {"OW_BLOCKS"}

    @make_library().elementwise(body)
    def op(x: Tensor, n: int) -> Tensor: ...

    def reference(x):
        own = {"fabs": torch.abs, "cbrt": lambda x: x ** (1 / 3), "rint": torch.round}
        return 2 * (sum((own.get(name) or getattr(torch, name))(x) for name in unary) + (1 + x).acosh() + x)

    x = torch.linspace(0.1, 0.9, 40, dtype=torch.float64)
    assert_close(*(vmap(grad_and_value(f))(x) for f in (lambda x: op(x, 2), reference)))


@pytest.mark.parametrize("step", ["r = r * x + y / k;", "r = r > 1 ? x : r * x + y / k;"], ids=["blocks", "branch"])
def test_bfloat16_with_an_int_parameter_is_float32_rounded_once(lib, step):
    @lib.elementwise(f"T r = 0; for (int k = n; k > 0; --k) {step} return r;")
    def op(x: Tensor, y: Tensor, n: int) -> Tensor: ...

    def run(x, y, grad):
        return (out := op(x.requires_grad_(), y.requires_grad_(), 4)), *torch.autograd.grad(out, (x, y), grad)

    tensors = [torch.randn(1002).bfloat16()[1:] for _ in range(3)]
    tensors[0][:3] = torch.tensor([math.nan, math.inf, -0.0])
    expected = [each.bfloat16() for each in run(*(each.float() for each in tensors))]
    assert_close(run(*tensors), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_huge_angle_is_right_and_leaves_its_neighbours_alone(make_library, dtype):
    body = "return sin(x) > 2 ? y : std::sin(x) + y * cos(x);"
    assert switches(make_library, body) == {"OW_SHORT_ANGLES"}

    @make_library().elementwise(body)
    def op(x: Tensor, y: Tensor) -> Tensor: ...

    def run(function, x):
        x = x.clone().requires_grad_()
        return (value := function(x, torch.full_like(x, 0.5))).detach(), *torch.autograd.grad(value.sum(), x)

    plain = torch.randn(5000).mul(100).to(dtype)
    mixed = plain.index_put((torch.tensor([3, 2000, 4999]),), torch.tensor([2e6, -3e30, math.inf], dtype=dtype))
    expected = run(lambda x, y: x.sin() + y * x.cos(), mixed.double())
    assert_close(run(op, mixed), [each.to(dtype) for each in expected], equal_nan=True)
    for before, after in zip(run(op, plain), run(op, mixed), strict=True):
        assert torch.equal(before[plain == mixed], after[plain == mixed])


def test_a_wrong_sine_raises_nothing(lib):
    @lib.elementwise("return 6 / int(abs(sin(x)) <= 1);")
    def op(x: Tensor) -> Tensor: ...

    assert op(torch.logspace(0, 38, 200)).eq(6).all()
    with pytest.raises(RuntimeError, match="division by zero"):
        op(torch.tensor(math.nan))
