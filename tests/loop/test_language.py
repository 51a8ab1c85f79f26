"""Each construct that a body may use means what it does in C++."""

import contextlib
import math
from typing import Annotated, Literal

import pytest
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.testing import assert_close

import opwright as ow
from opwright.program.serial import serial_twin

Vector = Annotated[Tensor, "n"]
Matrix = Annotated[Tensor, "n m"]
Integers = Annotated[Tensor, "n", torch.int64]

HELPERS = """
#pragma once
#define HALF 0.5f
#define BELOW -HALF
using index_t = int64_t;
typedef index_t position_t;
namespace tools {
constexpr int K = 3;
constexpr float taps[] = {0.25f, 0.5f, 0.25f};
template <int N, class U> OW_INLINE U power(const U& x) { U y = 1; for (int i = 0; i < N; ++i) y *= x; return y; }
inline int wrap(int i, int n) { return (i % n + n) % n; }
template <class U> auto sign_of(U x, U zero = 0) { if (x > zero) return 1; else if (x < zero) return -1; return 0; }
template <class U> void scale(U* values, int count, U by) { while (count--) values[count] *= by; }
template <class U, std::size_t N, int M, int By = 2> U corner(const U (&a)[N][M]) { return a[N - 1][M - 2] * By; }
template <class U> U less_one(U x) { return (U)-1 + (x) - x / 4; }
template <class View> auto first(const View& x) { return x(0, 0); }
}
template <class U> U remainder(U a, U b) { return a - b * floor(a / b); }
"""
# Each is assigned to an element of the result, after the statements before it.
CASES = [
    ("", "-7 / 2 + -7 % 3 * 10 + (i << 2 >> 1) + (~i & 6 | 1 ^ 4) + 010 + 0x1F + 1'000"),
    ("", "(T)(i) / 2 + (T)i + static_cast<T>(i) + T{2} + int(a * 3) + (int)(-a * 3) + (float)i / 4"),
    ("", "i < 2 && m > (i) ? a : not (a > 0 or b > 0) ? -b : HALF"),
    ("auto c = a; auto k = i; T d(2), e{3}; c += k++ + d; c *= ++k; c -= e; c /= 4;", "(k--, c + k)"),
    ("T c = 0; int j = 0; do { c += x(i, j); if (c > 1) break; } while (++j < m);", "c * j"),
    ("T c = 0; int j; for (j = m - 1; 0 < j; j -= 2) c = c * a + x(i, j);", "c + j"),
    ("T c = 1; for (int j = 0, k = 9; j < m; j += i + 1, --k) c *= x(i, j) + k;", "c"),
    ("T c = 0; for (size_t j = 0; j != m; j = j + 1) { if (j % 2) continue; c += x(i, j); }", "c"),
    ("T c = 0; for (int j = 0; j < m * 0.5; ++j) for (;;) { c += x(i, j); if (c < 99) break; }", "c"),
    ("T t[2][2] = {{a, b}, {b * b, 1}}; T& r = t[1][0]; r += a; std::swap(r, t[0][1]);", "t[a > 0][0] * t[0][1]"),
    ("int order[3] = {2, 0, 1}; bool seen[3] = {}; seen[order[i % 3]] = true;", "x(i, order[1]) + seen[2]"),
    ("T c = 0; for (int k = 0; k < tools::K; ++k) c += tools::taps[k] * x(i, tools::wrap(k - i, m));", "c"),
    ("T v[] = {a, b}; tools::scale(v, 2, a);", "tools::power<3>(v[1]) * tools::sign_of(b) + tools::first(x)"),
    ("", "remainder(a * 5, T(3)) + std::exp(a) + fabs(b) + powf(2, 2) + pow(a * a + 1, b) + sqrt(m) * M_PI"),
    ("", "max({a, b, T(0.1)}) + clamp(a, -0.5, 0.5) + min(i, 2) + abs(2 - i)"),
    ("", "ldexp(a, i) + atan2(a, b) + fma(a, b, a)"),
    ("T low = std::numeric_limits<T>::max(); for (int j = 0; j < m; ++j) low = fmin(low, x(i, j));", "low"),
    ("T top = x(i, 0); int at = 0; for (int j = 1; j < x.size(-1); ++j) if (x(i, j) > top) top = x(i, at = j);",
     "top * at"),
    ("T f = a, f0 = b; T t[2] = {f}, u[1][1] = {{f0}};", "t[0] + t[1] + 2 * u[0][0]"),
    ("T t[][2] = {a, b, 0, a * b, 5}, u[2][2][2] = {T(1)};", "t[0][1] - t[1][i % 2] + t[2][i % 2] + u[0][0][i % 2]"),
    ("const uint8_t t[] = {7, 255}; size_t u[2]; u[0] = t[i % 2]; float w[1] = {}; w[0] = 0.1;", "a * u[0] * w[0]"),
    ("T c(a), d(x(i, i % m)), e(a * b); (void)e;", "(c) - d * 2 + (T)-1 * (e) * e + tools::less_one(a)"),
    ("typedef T real; real t[2][3] = {{}, {1, a, b}}; position_t k = 7;", "tools::corner(t) - BELOW + index_t(k) / 2"),
    ("using namespace ow;", "lround(a * 3) / 2 + std::llrint(b * 3) + INT32_MAX % 5 + LLONG_MIN % 7 + DBL_EPSILON"),
    ("", "std::numeric_limits<float>::lowest() / FLT_MAX + std::numeric_limits<double>::max() / DBL_MAX"),
    ("", "std::numeric_limits<uint8_t>::max() + std::numeric_limits<long long>::max() % 10"),
    ("long big = 2000000000; big = big * 4 + i;", "big / 1000000000 + big % 7 + isnan(a) + erf(a) + lgamma(b * b + 1)"),
]  # fmt: skip


def test_constructs_against_the_cpp_compiler(make_library, tmp_path):
    (tmp_path / "helpers.h").write_text(HELPERS)
    lib = make_library(sources=[tmp_path / "helpers.h"])
    cases = "\n".join(f"{{ {before} out(i, {k}) = {value}; }}" for k, (before, value) in enumerate(CASES))

    @lib.loop(f"const T a = x(i, 0), b = x(i, 1);  // a comment\n#pragma unroll\n{cases}", over={"i": "n"})
    def op(x: Matrix) -> Annotated[Tensor, f"n {len(CASES)}"]: ...

    x = torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
    serial = serial_twin(op._spec)
    assert_close(op(x), serial(x), rtol=1e-12, atol=1e-12)
    direction, weights = torch.randn_like(x), torch.randn(12, len(CASES), dtype=torch.float64)
    slope = ((serial(x + 1e-6 * direction) - serial(x - 1e-6 * direction)) * weights).sum() / 2e-6
    assert_close((torch.autograd.grad(op(x), x, weights)[0] * direction).sum(), slope, rtol=1e-7, atol=1e-6)


def test_helpers_are_read_once_with_their_headers_and_flags(make_library, tmp_path):
    (tmp_path / "factor.h").write_text("#ifndef FACTOR_H\n#define FACTOR_H\n#define FACTOR 3\n#endif\n")
    (tmp_path / "a.cpp").write_text('#include "factor.h"\ntemplate <class T> T f(T x) { return FACTOR * x + SHIFT; }')

    @make_library(sources=[tmp_path / "a.cpp"], cflags=["-DSHIFT=4"]).loop("out(i) = f(x(i));", over={"i": "n"})
    def op(x: Vector) -> Vector: ...

    (tmp_path / "factor.h").write_text("#define FACTOR 100")
    assert [each.item() for each in torch.func.jvp(op, (torch.ones(1),), (torch.ones(1),))] == [7, 3]
    assert serial_twin(op._spec)(torch.ones(1)) == 7


def test_lists_for_arrays_of_any_size_and_int_arithmetic_in_64_bits(lib):
    @lib.loop("""
        T h[n] = {x(0), max(x(0), x(1))}, g[2][n] = {{}, {1, x(1)}}, z[n] = {0};
        int big = 2000000000;
        out() = h[0] * h[1] + g[1][1] + g[0][0] + z[1] + big * 4 / 1000000000;
        """)
    def op(x: Vector) -> Annotated[Tensor, ""]: ...

    assert op(torch.tensor([2.0, 3.0])) == 17


def test_forward_mode_through_a_local_array(lib):
    @lib.loop(
        "T squares[n]; for (int j = 0; j < n; ++j) squares[j] = x(j) * x(j); out() = squares[0] * squares[n - 1];",
        over={},
    )
    def op(x: Vector) -> Annotated[Tensor, ""]: ...

    assert [each.item() for each in torch.func.jvp(op, (torch.tensor([2.0, 3.0]),), (torch.ones(2),))] == [36, 60]
    assert torch.func.jvp(op, (torch.tensor([2.0, 3.0]),), (torch.ones(2, dtype=torch.float64),))[1] == 60


def test_every_kind_of_argument(lib):
    @lib.loop(
        """
        T y = x(i * stride[0] + 1) * gain() * scale;
        if (bias) y += bias(i);
        if (mode == "square" && !flip) y *= y;
        out(i) = keep(i) ? y : 0;
        positive(i) = y > 0;
        count() += y > 0;
        """,
        over={"i": "(n-1)//{stride[0]}"},
        results=("out", "positive", "count"),
    )
    def op(
        x: Vector,
        gain: Annotated[Tensor, "", ow.acc],
        keep: Annotated[Tensor, "n", torch.bool],
        bias: Vector | None,
        stride: tuple[int, int],
        scale: float = 2.0,
        flip: bool = False,
        mode: Literal["plain", "square"] = "square",
    ) -> tuple[Vector, Annotated[Tensor, "n", torch.bool], Annotated[Tensor, "", torch.int32]]: ...

    x, gain, bias = (torch.randn(shape, requires_grad=True) for shape in (9, (), 9))
    keep = torch.arange(9) != 2
    for given, mode in ((bias, "plain"), (None, "square")):
        y = x[1::2] * gain * 2 + bias[:4] if given is not None else (x[1::2] * gain * 2) ** 2
        want, leaves = torch.cat([y * keep[:4], torch.zeros(5)]), [x, gain, *[bias] * (given is not None)]
        out, positive, count = op(x, gain, keep, given, (2, 0), mode=mode)
        assert_close(out, want)
        assert positive.tolist() == (y > 0).tolist() + [False] * 5
        assert count == (y > 0).sum()
        assert_close(torch.autograd.grad(out.sum(), leaves), torch.autograd.grad(want.sum(), leaves))


@pytest.mark.parametrize("given", [True, False])
def test_an_optional_tensor_that_has_no_tangent(lib, given):
    @lib.loop("out(i) = x(i) * x(i) * (w ? w(0) : 3);", over={"i": "n"})
    def op(x: Vector, w: Annotated[Tensor, "k+1"] | None) -> Vector: ...

    x, w = torch.tensor([5.0], requires_grad=True), torch.tensor([3.0]) if given else None
    (slope,) = torch.autograd.grad(op(x, w), x, create_graph=True)
    assert (slope, *torch.autograd.grad(slope, x)) == (30, 6)
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(op(forward_ad.make_dual(x, torch.ones(1)), w)).tangent == 30
    assert torch.func.jacfwd(torch.func.jacfwd(op))(x, w) == 6


def test_integer_dtypes_and_one_item(lib):
    @lib.loop(
        "T sum = 0; for (int i = 0; i < n; ++i) out(i) = (sum += x(i)) / 2;",
        over={},
        dtypes=[torch.int8, torch.float32],
    )
    def half_sums(x: Vector) -> Vector: ...

    assert half_sums(torch.tensor([99, 100, 2], dtype=torch.int8)).tolist() == [49, 99, 100]
    assert half_sums(torch.tensor([99.0, 100, 2])).tolist() == [49.5, 99.5, 100.5]


def test_half_types_sum_and_read_back_in_float(lib):
    @lib.loop(
        "total() += x(i); out(i) = x(i) + 0.001; out(i) = (out(i) - x(i)) * 100;",
        over={"i": "n"},
        results=("total", "out"),
    )
    def op(x: Vector) -> tuple[Annotated[Tensor, ""], Vector]: ...

    total, out = op(torch.ones(4096, dtype=torch.bfloat16))
    assert total == 4096
    assert_close(out, torch.full_like(out, 0.1))


@pytest.mark.parametrize("values", [[1, 3, 3, 2, 3], [2, 2], [5], [-math.inf, 1, 1], [*range(70), 69, 3, 69]])
def test_a_running_maximum_splits_ties_as_torch_maximum_does(values):
    x = torch.tensor([values, values[::-1]], dtype=torch.float32, requires_grad=True)
    start = torch.full((2,), float(values[0]), requires_grad=True)
    want = start
    for column in x.unbind(1):
        want = torch.maximum(want, column)
    assert_close(torch.autograd.grad(row_max(x, start).sum(), (x, start)), torch.autograd.grad(want.sum(), (x, start)))


def test_a_running_maximum_passes_a_nan_on():
    x = torch.randn(100, 100)
    x.fill_diagonal_(math.nan)
    assert row_max(x, torch.zeros(100)).isnan().all()


@ow.Library("loop_language").loop(
    "T top = start(i); for (int j = 0; j < m; ++j) top = max(top, x(i, j)); out(i) = top;", over={"i": "n"}
)
def row_max(x: Matrix, start: Vector) -> Vector: ...


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_that_several_loops_add_to(lib, dtype):
    @lib.loop(
        """
        T sum = x(i, 0) * y(i, 1) * z(i, 2);
        for (int j = 0; j < m; ++j) sum += x(i, j) * x(i, (j + 1) % m) + y(i, j) * y(i, j) + z(i, m - 1 - j);
        for (int j = 0; j < m; ++j) sum += x(i, m - 1 - j) * x(i, j) + z(i, j) * 3;
        out(i) = sum + x(i, 3) + y(i, 3) * z(i, 3);
        """,
        over={"i": "n"},
    )
    def op(x: Matrix, y: Matrix, z: Matrix) -> Vector:
        sums = (x * x.roll(-1, 1) + y * y + x * x.flip(1) + 4 * z).sum(1)
        return x[:, 0] * y[:, 1] * z[:, 2] + sums + x[:, 3] + y[:, 3] * z[:, 3]

    leaves = [torch.randint(-4, 5, (3, 40)).to(dtype).requires_grad_() for _ in range(3)]
    want = torch.autograd.grad(op.reference(*leaves).sum(), leaves)
    for context in (contextlib.nullcontext, ow.emulate_cuda):
        with context():
            assert_close(torch.autograd.grad(op(*leaves).sum(), leaves), want, rtol=0, atol=0)
            assert torch.equal(
                torch.autograd.grad(op(*(each.detach() for each in leaves[:2]), leaves[2]).sum(), leaves[2])[0], want[2]
            )


def test_a_branch_on_a_carried_value_that_starts_alike_in_all_lanes(lib):
    @lib.loop(
        """
        T h = 1;
        for (int t = 0; t < n; ++t) {
          if (h > 0) for (int k = 0; k < 5; ++k) h -= x(t, c + k);
          for (int k = 0; k < 9; ++k) h = tanh(sin(h) + x(t, c));
        }
        out(c) = h;
        """,
        over={"c": "m-n"},
    )
    def op(x: Matrix) -> Annotated[Tensor, "m"]: ...

    x = torch.randn(6, 50, dtype=torch.float64)
    assert "loop::Vec" in op.source()
    assert_close(op(x), serial_twin(op._spec)(x))


def test_writes_that_never_meet_need_no_copy_of_the_gradient(lib):
    def declare(shift):
        body = f"for (int j = 0; j < m; ++j) {{ out(i, j) = x(i, j) * x(i, j + m); out(i, j + {shift}) = x(i, j); }}"

        @lib.loop(body, over={"i": "n"})
        def op(x: Annotated[Tensor, "n 2*m"]) -> Annotated[Tensor, "n 2*m"]: ...

        assert torch.autograd.gradcheck(op, torch.randn(2, 6, dtype=torch.float64, requires_grad=True))
        return op.source()

    assert "dout" not in declare("m")
    assert "dout" in declare("m - 1")


def test_what_does_not_depend_on_an_input_gives_it_no_nan(lib):
    @lib.loop(
        """
        T root = sqrt(x(i)), unused = log(x(i));
        a(i) = x(i) > 0 ? root : x(i);
        b(i) = unused;
        b(i) = sqrt(max(x(i), 0) * 1) + sqrt(y(i));
        c(i) = x(i) / (1 + exp(-x(i)));
        """,
        over={"i": "n"},
        results=("a", "b", "c"),
    )
    def op(x: Vector, y: Vector) -> tuple[Vector, Vector, Vector]: ...

    x, y = torch.tensor([-100.0, 4.0], requires_grad=True), torch.zeros(2)
    slopes = [[1, 0.25], [0, 0.25], [0, 1.052665]]
    assert_close(
        [torch.autograd.grad(op(x, y)[k].sum(), x)[0].tolist() for k in range(3)],
        slopes,
        rtol=1e-5,
        atol=1e-30,
        check_dtype=False,
    )
    assert_close(torch.stack(torch.func.jvp(lambda x: op(x, y), (x,), (torch.ones(2),))[1]), torch.tensor(slopes))


def test_random_numbers_are_drawn_again_in_the_backward(lib):
    @lib.loop(
        "out(i) = seed.uniform(i) < p ? 0 : x(i) / (1 - p); noise(i) = seed.normal(i);",
        over={"i": "n"},
        results=("out", "noise"),
    )
    def dropout(x: Vector, seed: ow.Seed, p: float) -> tuple[Vector, Vector]: ...

    x, seed = torch.ones(100_000, requires_grad=True), ow.seed()
    out, noise = dropout(x, seed, 0.25)
    assert_close((out, noise), serial_twin(dropout._spec)(x, seed, 0.25))
    assert abs((out == 0).float().mean() - 0.25) < 0.01
    assert abs(noise.std() - 1) < 0.02
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


def test_an_authored_backward_takes_the_place_of_the_derived_one(lib):
    @lib.loop("T sum = 0; for (int j = 0; j < m; ++j) sum += x(i, j); out(i) = sum * sum;", over={"i": "n"})
    def op(x: Matrix) -> Vector: ...

    @op.backward
    def _(grad, x):
        return grad[:, None] * torch.ones_like(x) * 7

    x = torch.ones(2, 3, requires_grad=True)
    assert op._spec.saves
    assert torch.autograd.grad(op(x).sum(), x)[0].unique().tolist() == [7]
    assert torch.func.jvp(op, (x,), (torch.ones(2, 3),))[1].tolist() == [21, 21]


@pytest.fixture(scope="module")
def checked():
    @ow.Library("loop_checks").loop(
        """
        OW_CHECK(k(i) != 77, "77 is 100% wrong");
        if (what == 0) out(i) = x(i, k(i));
        if (what == 1) for (int j = 0; j <= m; ++j) out(i) += x(i, j);
        if (what == 2) { T table[2][m]; table[1][k(i)] = 1; out(i) = table[1][0]; }
        if (what == 3) out(i) = 6 / k(i);
        if (what == 4) out(i) = extra(i);
        if (what == 5) out(i) = x(int(x(i, 0) / 0 * 0), 0);
        if (what == 6) { T table[k(i)]; table[0] = 1; out(i) = table[i]; }
        if (what == 7) out(i) = out(k(i));
        if (what == 8) for (int j = 0; j < m; j += k(i)) out(i) += 1;
        if (what == 9) { const T* p = &x(i, 0); out(i) = p[k(i)]; }
        if (what == 10) { std::vector<T> v(m); v.resize(1); out(i) = v[k(i)]; }
        if (what == 11) { T a = 1, *p = k(i) ? &a : nullptr; out(i) = *p; }
        """,
        over={"i": "n"},
    )
    def op(x: Matrix, k: Integers, what: int, extra: Vector | None = None) -> Vector: ...

    return op


@pytest.mark.parametrize(
    "what, k, message",
    [
        (0, 3, "index 3 is out of range for axis 1 of x, whose size is 3"),
        (0, -1, "index -1 is out of range for axis 1 of x"),
        (0, 77, "77 is 100% wrong"),
        (1, 0, "index 3 is out of range for axis 1 of x"),
        (2, 2**40, f"index {2**40} is out of range for axis 1 of table"),
        (3, 0, "divided by zero"),
        (4, 0, "extra is None, but the body reads it"),
        (5, 0, "out of range for axis 0 of x"),
        (6, -5, "size is negative"),
        (6, 2**60, "memory|need more"),
        (7, 0, "the item with i = 1 reads index 0 on axis 0 of out, which another item assigns"),
        (8, 0, "step of 0, so it would never end"),
        (9, 3, "index 6 is out of range for x, which has 6 elements"),
        (10, 1, "index 1 is out of range for a vector, whose size is 1"),
        (11, 0, "a null pointer was used"),
    ],
)
def test_faults_at_run_time(checked, what, k, message):
    arguments = torch.ones(2, 3), torch.full((2,), k), what
    with pytest.raises(RuntimeError, match=f"loop_checks::op: .*({message})"):
        checked(*arguments)
    with ow.emulate_cuda(), pytest.raises(RuntimeError, match=message):
        checked(*arguments)


def test_ow_check_finds_two_items_that_assign_one_element(lib):
    @lib.loop("out(index(i)) = x(i);", over={"i": "n"})
    def scatter(x: Vector, index: Integers) -> Vector: ...

    (finding,) = ow.check(scatter, torch.ones(4), torch.tensor([0, 2, 1, 2]), only=["serial"]).findings
    assert "two items assign or read one element of out" in finding.message
