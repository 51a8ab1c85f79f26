"""Elementwise and loop bodies follow one set of rules for derivatives, on ordinary and on extreme values."""

import contextlib
import itertools
import math
import random
import zlib
from typing import Annotated

import pytest
import torch
from torch import Tensor, func
from torch.testing import assert_close

import opwright as ow

INF, NAN = math.inf, math.nan
UNARY = """exp exp2 expm1 sigmoid sinh cosh tanh erf erfc log log2 log10 log1p asinh acosh atanh asin acos atan sin cos
    tan sqrt rsqrt cbrt abs fabs floor ceil trunc round rint nearbyint detach""".split()  # noqa: SIM905
BINARY = ["atan2", "hypot", "min", "max", "fmin", "fmax", "fdim", "copysign", "fmod", "remainder"]
CALLS = [
    *(f"{name}({{}})" for name in UNARY),
    *(f"{name}({{}}, {{}})" for name in BINARY),
    *(f"{name}({{}}, {{}}, {{}})" for name in ("fma", "clamp")),
    *(f"{name}({{}}, 3)" for name in ("ldexp", "scalbn")),
    *(f"({name}({{}}) ? {{}} : {{}})" for name in ("isnan", "isinf", "isfinite", "signbit")),
    "pow({}, 3)",
    # These have a finite value and a NaN slope at some negative numbers, which only a loop's zero cancels.
    *("pow(abs({}), {})", "lgamma(abs({}))", "tgamma(abs({}))"),
]
MODES = [contextlib.nullcontext, ow.emulate_cuda]
Vector = Annotated[Tensor, "n"]


def both_forms(formulas):
    """Each takes x, y and the number of a formula."""
    library = ow.Library(f"forms{zlib.crc32(str(formulas).encode())}")
    chosen = "".join(f"if (which == {i}) z = {formula};\n" for i, formula in enumerate(formulas))

    @library.elementwise(f"T z = 0; {chosen} return z;")
    def elementwise(x: Tensor, y: Tensor, which: int) -> Tensor: ...

    @library.loop(f"T x = xs(i), y = ys(i), z = 0; {chosen} out(i) = z;", over={"i": "n"})
    def loop(xs: Vector, ys: Vector, which: int) -> Vector: ...

    return elementwise, loop


def derivatives(op, which, x, y, seed=1.0):
    """The value, and the derivative in x by each mode."""
    seeds = torch.full_like(x, seed)
    value, pull = func.vjp(lambda x: op(x, y, which), x)
    return value, pull(seeds)[0], func.jvp(lambda x: op(x, y, which), (x,), (seeds,))[1]


# A formula, x, y, and the derivative in x.
CASES = [
    ("sqrt((x - y) * (x - y))", 2, 2, 0),
    ("hypot(x, y)", 0, 0, 0),
    ("sqrt(x * y)", 1e-30, 1e-30, 0),
    ("cbrt(x * x) + pow(exp(-1 / x), 0.3)", 1e-30, 0, 0),
    ("atan(1 / x)", 0, 0, 0),
    ("1 / (1 + x * x * x * x)", 1e13, 0, 0),
    ("1 / (1 + pow(x, 20))", 100, 0, 0),
    ("tanh(x * x * x * y - x * x * x)", 1e12, 1e30, 0),
    ("max(x, detach(x))", 1, 0, 0.5),
    ("min(log1p(exp(x)), y) + x", 100, 5, 1),
    ("x * tanh(log1p(exp(x)))", 100, 0, 1),
    ("log1p(exp(2 * x))", 44.2, 0, 2),
    ("log(sigmoid(x))", -100, 0, INF),  # the slope of the logarithm overflows, and must not become zero
    ("sqrt(x)", 0, 0, INF),
    ("1 / (1 + x * x * y)", 1e30, NAN, NAN),
]


@pytest.fixture(scope="module")
def cases():
    return both_forms([formula for formula, *_ in CASES])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", [0, 1], ids=["elementwise", "loop"])
def test_finite_values_have_no_nan_derivative(cases, form, mode):
    for which, (formula, x, y, slope) in enumerate(CASES):
        x, y = (torch.full((70,), float(each)) for each in (x, y))
        with mode():
            _, *found = derivatives(cases[form], which, x, y)
            _, *under_nan = derivatives(cases[form], which, x, y, NAN)
        if form and mode is ow.emulate_cuda and "2 * x" in formula:
            del found[1]  # a loop's tangent has room to spare only on the CPU
        assert_close(found, [torch.full_like(x, slope)] * len(found), equal_nan=True, msg=f"{formula}: {found}")
        assert "sqrt(x * y)" in formula or "cbrt" in formula or all(each.isnan().all() for each in under_nan), formula


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_the_elements_that_need_it_are_mended(lib, dtype, mode):
    @lib.elementwise("return sqrt(x * x + y * y);")
    def norm(x: Tensor, y: Tensor) -> Tensor: ...

    x = (torch.randn(5, 2100) * (torch.rand(5, 2100) < 0.9)).to(dtype).requires_grad_()
    for y in (torch.zeros_like(x), x.new_zeros(5, 1), x.new_zeros(2100, 5).T):
        with mode():
            found = torch.autograd.grad(norm(x, y.requires_grad_()), (x, y), torch.ones_like(x))
        assert_close(found, (x.sign(), torch.zeros_like(y)))


@pytest.mark.parametrize("mode", [MODES[0], pytest.param(MODES[1], marks=pytest.mark.slow)])
def test_second_derivatives(mode):
    x, y = torch.tensor([1e13, 0, -200]), torch.zeros(3)
    for op in both_forms(["1 / (1 + x * x * x * x) + hypot(x, y) + x / (1 + exp(-x))"]):
        for outer in (func.jacrev, func.jacfwd):
            with mode():
                found = outer(func.grad(lambda x, op=op: op(x, y, 0).sum()))(x)
            assert_close(found, torch.tensor([0, 0.5, 0]).diag())


def random_formulas(seed):
    """Three seeds in a row use every function."""
    chance, calls = random.Random(seed), CALLS.copy()
    random.Random(seed // 3).shuffle(calls)
    waiting = calls[seed % 3 :: 3]

    def term(depth):
        if not depth or not waiting:
            return chance.choice(["x", "x", "y", "(x * y)", "(x / y)", "(x * x)", "(x - 1)", "(x / 4)"])
        call = waiting.pop()
        return call.format(term(depth - 1), *(term(0) for _ in range(call.count("{}") - 1)))

    while waiting:
        yield f"{term(2)} {chance.choice('+-*/')} {term(chance.randrange(2))}"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_random_formulas(seed):
    formulas = list(random_formulas(seed))
    forms = both_forms(formulas)
    sizes = [0, 1e-30, 1e-13, 0.5, 1, 2, 100, 1e13, 1e30, INF]
    extreme = torch.tensor([*itertools.product([*sizes, *(-each for each in sizes), NAN], repeat=2)]).T
    ordinary = torch.rand(2, 200) * 4 - 1.5
    for which, formula in enumerate(formulas):
        for x, y in (ordinary, extreme):
            (value, *ours), (same, *theirs) = (derivatives(op, which, x, y) for op in forms)
            is_sound = value.isfinite() & torch.isclose(value, same, rtol=1e-5, atol=1e-6)
            assert (is_sound | ~value.isfinite()).float().mean() > 0.97, formula
            for mode, a, b in zip(("reverse", "forward"), ours, theirs, strict=True):
                differs = is_sound & ~torch.isclose(
                    a / (1 + value.abs()), b / (1 + value.abs()), 1e-3, 1e-4, equal_nan=True
                )
                # The forms multiply in different orders, so only one may overflow or cancel beside a vast number.
                is_vast = sum((each.abs().log10().abs() > 10) & each.isfinite() & (each != 0) for each in (x, y)) > 0
                is_vast |= (x * y).isnan() & a.isnan()  # a loop's zero also cancels a NaN, as of pow(0 * inf, 0)
                shown = f"{formula}, in {mode} mode: {torch.stack([x, y, a, b], 1)[differs][:9]}"
                assert not (differs & ~is_vast).any() and differs.float().mean() < 0.2, shown
