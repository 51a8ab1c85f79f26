"""Bodies in which plain C++ would give a wrong result and say nothing. Each is right, or refused with its cause."""

import contextlib
import math
import shutil
import subprocess
import sys

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

import opwright as ow

FLOATS = [torch.float32, torch.float64]


@pytest.fixture(params=["g++", "clang++"])
def each_compiler(request, monkeypatch):
    monkeypatch.setenv("CXX", shutil.which(request.param) or pytest.skip(f"{request.param} is not installed"))


def unary(library, body):
    @library.elementwise(body)
    def op(x: Tensor, n: int = 1, m: int = 1) -> Tensor: ...

    return op


def cases(library, bodies):
    """One operator, whose parameter n picks the body."""
    return unary(library, "\n".join(f"if (n == {i}) {{ {body} }}" for i, body in enumerate(bodies)) + " return 0;")


def value_and_slope(function, x):
    x = x.clone().requires_grad_()
    value = function(x)
    return value.detach(), torch.autograd.grad(value.sum(), x)[0]


def test_elements_do_not_share_a_local_array(lib, each_compiler):
    @lib.elementwise("T c[2] = {x * 0.5, x}; return c[x > 0];")
    def pick(x: Tensor) -> Tensor: ...

    @lib.elementwise("T p[8] = {1, x}; for (int k = 2; k < 8; ++k) p[k] = 2 * x * p[k - 1] - p[k - 2]; return p[n];")
    def chebyshev(x: Tensor, n: int) -> Tensor: ...

    assert pick(torch.tensor([-2.0, -1, 1, 2])).tolist() == [-1, -0.5, 1, 2]
    x = torch.linspace(-0.9, 0.9, 100)
    expected = value_and_slope(lambda x: torch.cos(5 * x.acos()), x.double())
    assert_close(value_and_slope(lambda x: chebyshev(x, 5), x), [each.float() for each in expected])


REMAINDER = "template <class T> T remainder(T a, T b) { return a - b * floor(a / b); }"


@pytest.mark.parametrize(
    ("code", "body"),
    [
        (REMAINDER, "return remainder(x, 3);"),
        (f"#include <math.h>\nusing namespace std;\n{REMAINDER}", "return remainder(x, 3);"),
        (f"namespace mine {{ {REMAINDER} }} using namespace mine;", "return remainder(x, 3);"),
        (f"namespace a {{ {REMAINDER} template <class T> T f(T x) {{ return remainder(x, 3); }} }}", "return a::f(x);"),
        ("float sigmoid(float x) { return x; }", "return sigmoid(x);"),
        ("template <class T> T clamp(T x, T low, T high) { return x; }", "return clamp(x, 0, 1);"),
        ("static inline bool isnan(double x, int = 0) { return true; }", "return isnan(x);"),
    ],
)
def test_a_builtin_does_not_replace_a_helper_that_does_not_fit(make_library, code, body):
    with pytest.raises(ow.BuildError, match=r"\.py:\d+: this call of \w+ does not fit your own function"):
        unary(make_library(code=code), body)(torch.ones(1))


def test_a_helper_in_a_header_counts(make_library, tmp_path):
    (tmp_path / "mine.h").write_text(REMAINDER)
    with pytest.raises(ow.BuildError, match="does not fit your own function"):
        unary(make_library(code='#include "mine.h"', include_dirs=[tmp_path]), "return remainder(x, 3);")(torch.ones(1))


def test_a_helper_that_fits_wins(make_library, each_compiler):
    code = f"""{REMAINDER}
        using namespace std;
        float sigmoid(float x) {{ return x + 100; }}
        template <class T> T clamp(T x) {{ return clamp(x, 0, 1); }}
        template <class T> T exp(T x) {{ return std::exp(min(x, 1)); }}
        template <class T> T max(T a, T b) {{ return a + b; }}
        namespace elsewhere {{ float tanh(float) {{ return 7; }} }}
        struct Point {{ float x; float abs() const {{ return 7; }} }};
        float log(Point) {{ return 7; }}
    """
    expected = {
        "return remainder(x, T(3));": 2,
        "return remainder(2.0, 3.0);": 2,
        "return sigmoid(0.5);": 100.5,
        "return clamp(x);": 1,
        "return exp(x);": math.e,
        "return max(x, x) + std::max(x, x);": 6,
        "return tanh(x) + abs(x) + log(x);": math.tanh(2) + 2 + math.log(2),
    }
    op = cases(make_library(code=code), expected)
    assert [op(torch.tensor(2.0), i).item() for i in range(len(expected))] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize("order", [FLOATS, FLOATS[::-1]])
def test_a_slope_of_one_in_float32_is_not_assumed_in_float64(lib, order):
    @lib.elementwise("return x - 1e-8 * x + y;")
    def nearly(x: Tensor, y: Tensor) -> Tensor: ...

    @lib.elementwise("if (abs(x) < 1e-100) return y; return x + y;")
    def mostly(x: Tensor, y: Tensor) -> Tensor: ...

    for dtype in order:
        nearly(*torch.zeros(2, 1, dtype=dtype)), mostly(*torch.zeros(2, 1, dtype=dtype))
    zero = torch.zeros(1, dtype=torch.float64)
    assert value_and_slope(lambda x: nearly(x, zero), zero)[1].item() == 1 - 1e-8
    assert value_and_slope(lambda x: mostly(x, zero), zero)[1].item() == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return (long double)x;", "would lose its derivative"),
        ("return (_Float16)x;", "would lose its derivative|_Float16"),
        ("int32_t i; memcpy(&i, &x, 4); return i;", "bytes of a T"),
        ("T y; int32_t i = 1; std::memcpy(&y, &i, sizeof i); return y;", "bytes of a T"),
        ("T a[] = {x}; int32_t i; __builtin_memcpy(&i, a, 4); return i;", "bytes of a T"),
        ("return *(const int32_t*)&x;", "bytes of a T"),
        ("return (float&)x;", "bytes of a T"),
        ("return *reinterpret_cast<float*>(&x);", "bytes of a T"),
        ("int32_t i = 1; return *(T*)&i;", "bytes of a T"),
        ("union { T real; int32_t bits; } u = {x}; return u.bits;", "bytes of a T"),
        ("return bits_of(x);", "bytes of a T"),
        ("\n#define BITS(v) (*(int*)&v)\nreturn BITS(x);", "bytes of a T"),
        ("return *(int*)(void*)&x;", "bytes of a T"),
    ],
)
def test_a_conversion_that_drops_something_does_not_build(make_library, body, message):
    code = "#include <cstring>\ntemplate <class T> int bits_of(T x) { int i; memcpy(&i, &x, 4); return i; }"
    with pytest.raises(ow.BuildError, match=message):
        unary(make_library(code=code), body)(torch.ones(1))


def test_conversions_that_drop_nothing(make_library):
    expected = {
        "return ldexp(x, m);": math.inf,
        "return scalbn(x, -m);": 0,
        "return std::ldexp(x, uint64_t(m));": math.inf,
        "return x * ldexp(1.0, m);": math.inf,
        "float f = 1; int32_t i; memcpy(&i, &f, 4); return i == 0x3f800000;": 1,
        "union { float f; int32_t i; } u = {1}; return u.i == 0x3f800000;": 1,
        "float f = 1; return *(char*)(void*)&f;": 0,
        "T a[] = {x, 5}; const T* p = (const T*)a; return p[1];": 5,
    }
    op = cases(make_library(code="#include <cstring>"), expected)
    assert [op(torch.tensor(3.0), i, 2**32).item() for i in range(len(expected))] == list(expected.values())


FAST_MATH = """
import sys, torch, opwright as ow
from torch import Tensor
lib = ow.Library("fast", cflags=sys.argv[1:])
@lib.elementwise("return {floor(x), rint(x), ceil(x), trunc(x), exp(x), isnan(x)};")
def op(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]: ...
for dtype in (torch.float32, torch.bfloat16):
    x = torch.tensor([2.7, -2.7, 0.5, -95, torch.inf, torch.nan], dtype=dtype).repeat(64)
    expected = x.floor(), x.round(), x.ceil(), x.trunc(), x.exp(), x.isnan().to(dtype)
    torch.testing.assert_close(op(x), expected, equal_nan=True)
assert sys.float_info.min / 2 > 0, "the process now flushes subnormal numbers to zero"
"""


@pytest.mark.parametrize(
    ("compiler", "cflags"),
    [
        ("g++ -Ofast", []),
        ("g++", ["-ffast-math"]),
        pytest.param("g++ -ffast-math", ["-Ofast"], marks=pytest.mark.slow),
        pytest.param("clang++ -ffast-math", ["-Ofast"], marks=pytest.mark.slow),
    ],
)
def test_fast_math_changes_nothing(compiler, cflags, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", compiler)
    (tmp_path / "fast.py").write_text(FAST_MATH)
    done = subprocess.run([sys.executable, tmp_path / "fast.py", *cflags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_integer_division_that_would_trap_raises(make_library, each_compiler):
    code = "#define PART(a, b) ((a) / (b))\ninline int64_t wrap(int64_t a, int64_t b) { return a % b; }"
    bodies = [
        "return x + 12 / m;",
        "return x + wrap(17, m);",
        "int64_t k = 12; k /= m; return x + k;",
        "int k = 17; k %= m * 1; return x + k;",
        "return x + PART(12, m);",
        "return x + 24 / int(x * m) * 2 / -(-2);",
    ]
    op = cases(make_library(code=code), [*bodies, "return x / m + 1.0 / m;", "return (INT64_MIN + int(x > 9)) / m;"])
    x = torch.full((100_000,), 2.0)
    for i, expected in enumerate([4, 4, 4, 4, 4, 4]):
        with pytest.raises(RuntimeError, match="op: integer division by zero"):
            op(x, i, 0)
        assert op(x, i, 5).unique().tolist() == [expected]
    assert op(x, len(bodies), 0).isposinf().all()
    with pytest.raises(RuntimeError, match="op: integer overflow"):
        op(x, len(bodies) + 1, -1)


def test_the_division_functions_raise_too(make_library, each_compiler):
    code = "#include <cstdlib>\n#define REST(a, b) lldiv(a, b).rem\n"
    bodies = [
        "return x + std::div(12, int(m)).quot;",
        "return x + std::ldiv(std::div(25, 2).quot, m).quot;",
        "return x + REST(17, m);",
    ]
    own = "auto div = [&](int64_t a, int64_t b) { return b ? a / b : 0; }; return x + div(12, m);"
    op = cases(make_library(code=code), [*bodies, own])
    x = torch.full((3,), 2.0)
    for i in range(len(bodies)):
        with pytest.raises(RuntimeError, match="op: integer division by zero"):
            op(x, i, 0)
        assert op(x, i, 5).tolist() == [4, 4, 4]
    assert op(x, len(bodies), 0).tolist() == [2, 2, 2]


def test_looking_for_unit_slopes_survives_a_division(lib):
    @lib.elementwise("return x + y * (6 / n);")
    def op(x: Tensor, y: Tensor, n: int) -> Tensor: ...

    assert op(torch.ones(1), torch.ones(1), 2) == 4


# Each with a form that does not overflow.
OVERFLOWING = {
    "return x / (1 + exp(-x));": lambda x: x * x.sigmoid(),
    "return 1 / (1 + exp(-x));": torch.sigmoid,
    "return x / (1 + exp(-1.702 * x));": lambda x: x * (1.702 * x).sigmoid(),
    "return 1 / (1 + 1 / exp(x));": torch.sigmoid,
    "return 1 - 2 / (expm1(2 * x) + 2);": torch.tanh,
    "return pow(1 + exp(-x), -1);": torch.sigmoid,
    "return 1 / (1 + pow(2, -x));": lambda x: (x * math.log(2)).sigmoid(),
    "return rsqrt(1 + exp2(x));": lambda x: (0.5 * torch.nn.functional.logsigmoid(-x * math.log(2))).exp(),
    "return x * tanh(log1p(exp(x)));": torch.nn.functional.mish,
    "return exp(-exp(-x));": lambda x: (-(-x.clamp_min(-30)).exp()).exp(),
    "return log1p(exp(2 * x)) / 2;": lambda x: torch.logaddexp(2 * x, 0 * x) / 2,
    "return (exp(2 * x) - 1) / (exp(2 * x) + 1);": torch.tanh,
    "return 1 / cosh(x);": lambda x: 1 / x.clamp(-300, 300).cosh(),
    "return atan(sinh(x)) + erf(exp(x));": lambda x: 2 * (x / 2).tanh().atan() + x.clamp_max(30).exp().erf(),
    "return 1 / (1 + exp(x) / (1 + x * x));": lambda x: ((x * x).log1p() - x).sigmoid(),
}


@pytest.fixture(scope="module")
def overflowing():
    return cases(ow.Library("overflowing"), OVERFLOWING)


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_overflow_on_the_way_leaves_the_gradient_right(overflowing, dtype):
    x = torch.cat([torch.linspace(-140, 140, 5601), torch.linspace(-1100, 1100, 22001), torch.tensor([-1e9, 1e9])])
    for i, (body, stable) in enumerate(OVERFLOWING.items()):
        value, slope = value_and_slope(lambda x, i=i: overflowing(x, i), x.to(dtype))
        expected, finite = value_and_slope(stable, x.double())[1].to(dtype), value.isfinite()
        assert finite.sum() > len(x) / 2
        assert_close(slope[finite], expected[finite], msg=lambda text, body=body: f"{body}\n{text}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, ow.emulate_cuda])
def test_a_tangent_that_overflows_before_its_value(lib, dtype, mode):
    @lib.elementwise("return log1p(exp(64 * x)) / 64;")
    def softplus(x: Tensor) -> Tensor: ...

    x = torch.linspace(1, 1.38, 256, dtype=dtype)
    with mode():
        assert_close(value_and_slope(softplus, x), (x, torch.ones_like(x)))
        if dtype is torch.float32:
            assert_close(torch.func.jvp(softplus, (x,), (x,))[1], x)


def test_a_tiny_slope_is_right_too(overflowing):
    x = torch.linspace(-120, -20, 1001)
    expected = value_and_slope(lambda x: x * x.sigmoid(), x.double())[1].float()
    assert_close(value_and_slope(lambda x: overflowing(x, 0), x)[1], expected, rtol=1e-5, atol=1e-36)


def test_an_overflow_hides_no_nan(lib):
    silu = unary(lib, "return x / (1 + exp(-x));")
    x, nan = torch.tensor([-90.0]), torch.tensor([math.nan])
    assert value_and_slope(silu, nan)[1].isnan()
    assert value_and_slope(lambda x: silu(x) * nan, x)[1].isnan()
    assert torch.func.jvp(silu, (x,), (nan,))[1].isnan()
    assert torch.func.jvp(silu, (x,), (torch.ones(1),))[1].abs() < 1e-36
    assert torch.func.grad(torch.func.grad(silu))(x[0]).abs() < 1e-36


SPELLINGS = {
    "return std::exp(x) + expf(x) + std::expf(x);": lambda x: 3 * x.exp(),
    "return std::pow(x, 2) + powf(2, x) + std::fma(x, 2, 1.0f);": lambda x: x**2 + 2**x + 2 * x + 1,
    "return std::tanh(std::sqrt(2 / M_PI) * x) * sqrtf(4) * std::log(2);": lambda x: (
        (math.sqrt(2 / math.pi) * x).tanh() * 2 * math.log(2)
    ),
    "return std::max(x, 0) + std::min(x, T(1)) + std::clamp(x, 0.0, 1);": lambda x: (
        x.relu() + x.clamp_max(1) + x.clamp(0, 1)
    ),
    "return std::abs(x) + fabsf(x) + fmaxf(x, 0.f) + rsqrtf(x * x);": lambda x: 2 * x.abs() + x.relu() + 1 / x.abs(),
    "return std::isnan(x) ? x : std::ldexp(x, 2) * (std::max(m, 3) / std::abs(-2));": lambda x: 4 * x,
    "using std::erf; return erf(x) + ::std::atan2(x, 2);": lambda x: x.erf() + (x / 2).atan(),
}


@pytest.mark.parametrize("code", ["", "#include <algorithm>\n#include <cmath>\n#include <math.h>"], ids=["bare", "std"])
def test_standard_and_suffixed_names(make_library, each_compiler, code):
    op, x = cases(make_library(code=code), SPELLINGS), torch.linspace(-2, 2, 10, dtype=torch.float64)
    for i, reference in enumerate(SPELLINGS.values()):
        assert_close(value_and_slope(lambda x, i=i: op(x, i), x), value_and_slope(reference, x), rtol=1e-12, atol=1e-12)


def test_brackets_that_look_like_casts_or_templates(lib):
    op = cases(lib, ["T y = x; return (x * (y)) - x;", "return (x * (x)) * x;", "return n < m >> 1 && m > 0 ? x : -x;"])
    assert [op(torch.tensor(3.0), n, 8).item() for n in range(3)] == [6, 27, 3]
