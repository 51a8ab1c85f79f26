"""Values and derivatives against torch's autograd."""

import math
import re

import pytest
import torch
from torch.testing import assert_close

INF, NAN = math.inf, math.nan
SAME_NAME = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh sigmoid erf erfc lgamma abs floor ceil trunc""".split()  # noqa: SIM905
P = 0.5

# These match torch at every point, singular or not.
TWINS = {
    **{f"return {name}(x);": getattr(torch, name) for name in SAME_NAME},
    **{f"return {name}(x, y);": getattr(torch, name) for name in ("pow", "atan2", "fmin", "fmax")},
    **{f"return pow(x, {k});": lambda x, k=k: x**k for k in (0, 1, 2, 3, 5, -1, 0.5, 1.5)},
    "return pow(0, x);": lambda x: 0**x,
    "return pow(2, x);": lambda x: 2**x,
    "return rint(x);": torch.round,
    "return x / y - x * y;": lambda x, y: x / y - x * y,
    "return max(x, y);": lambda x, y: torch.maximum(x, y),
    "return min(x, y);": lambda x, y: torch.minimum(x, y),
    "return max(x, detach(y));": lambda x, y: torch.maximum(x, y.detach()),
    "return max(0, x);": lambda x: x.clamp_min(0),
    "return min(x, p);": lambda x: x.clamp_max(P),
    "return clamp(x, -1, p);": lambda x: x.clamp(-1, P),
    "return clamp(x, y, z);": lambda x, y, z: x.clamp(y, z),
    "return fma(x, y, z);": lambda x, y, z: x * y + z,
    "return sqrt(x) + y;": lambda x, y: x.sqrt() + y,
    "return sqrt(max(x, 0));": lambda x: x.clamp_min(0).sqrt(),
    "return sqrt(x > 0 ? x : 0) + y;": lambda x, y: torch.where(x > 0, x, 0).sqrt() + y,
    "return x + detach(rint(x) - x);": lambda x: x + (x.round() - x).detach(),
}

# torch has these only as formulas, or with other conventions at singular points.
FORMULAS = {
    "return hypot(x, y);": torch.hypot,
    "return cbrt(x);": lambda x: x.sign() * x.abs() ** (1 / 3),
    "return tgamma(abs(x));": lambda x: x.abs().lgamma().exp(),
    "return ldexp(x, 3) + round(x);": lambda x: 8 * x + x.round(),
    "return fmod(x, y);": lambda x, y: torch.fmod(x, y),
    "return remainder(x, y);": lambda x, y: x - (x / y).round() * y,
    "return copysign(x, y);": lambda x, y: torch.copysign(x, y),
    "return fdim(x, y);": lambda x, y: (x - y).relu(),
}
ALL = TWINS | FORMULAS

MIXED = "T a = x > p ? x * y : tanh(x * z); return {a * exp(y), a / (1 + z * z)};"
LOOPING = "T r = x; for (int i = 0; i < n; ++i) r = tanh(r) * y + 1; return r;"
ROOTS = "return {sqrt(x) + y, x * y};"


def mixed(x, y, z):
    a = torch.where(x > P, x * y, (x * z).tanh())
    return a * y.exp(), a / (1 + z * z)


def arity(body):
    return 3 if re.search(r"\bz\b", body) else 2 if re.search(r"\by\b", body) else 1


def derive(function, inputs, orders):
    """torch's version of Vjp and Jvp: the function, and how many inputs it takes."""

    def current(*arguments):
        results = function(*arguments)
        return results if isinstance(results, tuple) else (results,)

    def vjp(f, k):
        def derivative(*arguments):
            results = f(*arguments[:k])
            used = [(r * seed).sum() for r, seed in zip(results, arguments[k:], strict=True)]
            total = sum(used) + sum(a[:0].sum() for a in arguments[:k])
            return torch.autograd.grad(total, arguments[:k], create_graph=True)

        return derivative

    def jvp(f, k, m):
        def derivative(*arguments):
            seeds = [torch.ones_like(arguments[0], requires_grad=True) for _ in range(m)]
            return vjp(lambda *s: vjp(f, k)(*arguments[:k], *s), m)(*seeds, *arguments[k:])

        return derivative

    outputs = len(current(*[torch.ones(1)] * inputs))
    result = current
    for order in orders:
        if order == "v":
            result, inputs, outputs = vjp(result, inputs), inputs + outputs, inputs
        else:
            result, inputs = jvp(result, inputs, outputs), 2 * inputs
    return lambda *arguments: [r.detach() for r in result(*[a.clone().requires_grad_() for a in arguments])], inputs


def random_inputs(count, size=48):
    return list(torch.rand(count, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 5 - 2.5)


def compare(run, body, function, inputs, orders, **parameters):
    reference, count = derive(function, inputs, orders)
    arguments = random_inputs(count)
    defined = derive(function, inputs, "")[0](*arguments[:inputs])[0].isfinite()
    assert defined.sum() >= 10
    arguments = [argument[defined] for argument in arguments]
    # torch's own trigamma has only about 8 digits.
    rtol = 1e-6 if "gamma" in body and len(orders) > 1 else 1e-10
    assert_close(run(body, orders, *arguments, p=P, **parameters), reference(*arguments), rtol=rtol, atol=1e-11)


@pytest.fixture(scope="module")
def first_order(compiler):
    loops = [(body, orders, "double") for body in ALL for orders in ("", "v")]
    return compiler().program(loops + [(body, "v", "float") for body in TWINS])


@pytest.fixture(scope="module")
def third_order(compiler):
    return compiler().program([(body, "jjj", "double") for body in ALL], flags=["-O1"])


@pytest.mark.parametrize("body", ALL)
def test_value_and_gradient(first_order, body):
    for orders in ("", "v"):
        compare(first_order, body, ALL[body], arity(body), orders)


# Three nested tangents that are all given take in every derivative up to the third.
# torch's higher derivatives are NaN wherever a root or a power of zero is masked out, so those bodies are left out.
@pytest.mark.parametrize("body", [body for body in ALL if not re.search(r"pow\(0|sqrt\((max|x >)", body)])
def test_third_order(third_order, body):
    compare(third_order, body, ALL[body], arity(body), "jjj")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("body", TWINS)
def test_singular_points(first_order, body, dtype):
    if torch.__version__ >= "2.14" and re.search(r"fmin|fmax|clamp|max\(0|max\(x, 0|min\(x, p", body):
        pytest.skip("at a bound or a tie, opwright keeps the subgradients of torch 2.13, which later releases changed")
    points = torch.tensor([-INF, -1000, -2, -1, -P, -0.0, 0, P, 1, 2, 1000, INF, NAN], dtype=dtype)
    grid = [axis.flatten() for axis in torch.meshgrid(*[points] * arity(body), indexing="ij")]
    seed = torch.full_like(grid[0], 3)
    expected = derive(TWINS[body], arity(body), "v")[0](*grid, seed)
    assert_close(first_order(body, "v", *grid, seed, p=P), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("target", "orders"),
    [
        ("gcc-native", ["j", "vv", "vj", "jv", "vvv"]),
        ("gcc-sse2", ["v"]),
        ("gcc-neon", ["v", "vj"]),
        ("clang-native", ["v", "vj"]),
        pytest.param("gcc-native", ["vvj", "vjv", "jvv", "vvvv"], marks=pytest.mark.slow),
    ],
)
def test_modes_nest(compiler, target, orders):
    run = compiler(target).program((MIXED, order, "double") for order in orders)
    for order in orders:
        compare(run, MIXED, mixed, 3, order)


def test_loop_over_a_parameter(compiler):
    run = compiler().program((LOOPING, order, "double") for order in ("", "v", "j"))
    for n in (-1, 0, 1, 2, 7):

        def looping(x, y, n=n):
            for _ in range(n):
                x = x.tanh() * y + 1
            return x

        for order in ("", "v", "j"):
            compare(run, LOOPING, looping, 2, order, n=n)


def test_absent_seed_adds_nothing_beside_an_infinite_slope(compiler):
    run = compiler().program((ROOTS, order, "float") for order in ("v", "j", "vv"))
    x, y, one = torch.zeros(1), torch.full((1,), 2.0), torch.ones(1)

    def at_zero(orders, *seeds):
        return [result.item() for result in run(ROOTS, orders, x, y, *seeds)]

    assert at_zero("v", one, None) == [INF, 1]
    assert at_zero("v", None, one) == [2, 0]
    assert at_zero("v", None, None) == [0, 0]
    assert at_zero("j", None, one) == [1, 0]
    assert at_zero("j", one, None) == [INF, 2]
    assert at_zero("vv", None, one, one, None) == [0, 1, 0, 2]
