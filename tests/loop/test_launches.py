"""Flat indices, launches and barriers: what is recovered of them, and that the rest is still right."""

import contextlib
from typing import Annotated

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

import opwright as ow
from opwright.codegen.loop import reading
from opwright.compiler import text
from opwright.program.declared import DECLARED

Vector = Annotated[Tensor, "n"]
Matrix = Annotated[Tensor, "n m"]
Integers = Annotated[Tensor, "n", torch.int64]

SIGNATURE = "(const float* x, float* out, int n, int m)"
ARGUMENTS = "(x.data_ptr<float>(), out.data_ptr<float>(), n, m);"
FLAT = "blockIdx.x * blockDim.x + threadIdx.x"


def kernel(make_library, body, grid):
    """A kernel, or with no grid a function."""
    lib = make_library(code=f"{'__global__' * bool(grid)} void f{SIGNATURE} {{\n{body}\n}}")

    @lib.loop(f"f{f'<<<{grid}>>>' * bool(grid)}{ARGUMENTS}")
    def op(x: Matrix) -> Matrix: ...

    return op


def program(op):
    return reading.read(op._spec, op._spec.form.body, DECLARED[op.name].sources.gathered)


def value_and_gradient(function, x, *others):
    x = x.clone().requires_grad_()
    out = function(x, *others)
    return out, torch.autograd.grad(out, x, torch.arange(out.numel(), dtype=x.dtype).cos().view_as(out))


@pytest.mark.parametrize(
    "grid, body",
    [
        ("(n * m + 255) / 256, 256", f"int k = {FLAT}; if (k < n * m) out[k] = x[k / m * m] * x[k];"),
        ("ceil(n * m / 64.0), 64", f"size_t k = {FLAT}; if (k >= n * m) return; out[k] = x[k - k % m] * x[k];"),
        ("7, 32", f"for (int k = {FLAT}; k < n * m; k += gridDim.x * blockDim.x) out[k] = x[k / m * m] * x[k];"),
        (
            "n, 128",
            "x += blockIdx.x * m; for (int j = threadIdx.x; j < m; j += 128) out[blockIdx.x * m + j] = *x * x[j];",
        ),
        (
            "dim3((m + 7) / 8, (n + 3) / 4), dim3(8, 4)",
            f"int j = {FLAT}, i = {FLAT.replace('.x', '.y')};"
            "if (i < n && j < m) out[i * m + j] = x[i * m] * x[i * m + j];",
        ),
        ("", "for (int i = 0; i < n; ++i, x += m) for (int j = 0; j < m; ++j) *out++ = x[0] * x[j];"),
        ("", "\n#pragma omp parallel for\nfor (long k = 0; k < n * m; ++k) out[k] = x[k / m * m] * x[k];"),
        (
            "",
            "at::parallel_for(0, n * m, 9, [&](long a, long b) { for (; a < b; ++a) out[a] = x[a / m * m] * x[a]; });",
        ),
    ],
)
def test_each_spelling_becomes_the_same_items_and_axes(make_library, grid, body):
    procedure = program(kernel(make_library, body, grid))
    for item, name in zip(procedure.items, "ij", strict=True):
        item.name = name
    lines = [line for line in text.show(procedure).splitlines() if not line.strip().startswith("check")]
    assert lines == ["for each item i < n, j < m:", "  out[i, j] = x[i, 0] * x[i, j]"]


@pytest.mark.parametrize(
    "grid, body, reference",
    [
        # An index that crosses rows; a grid that does not cover the tensor; one value from all threads.
        ("1, 64", "for (int k = threadIdx.x; k + 1 < n * m; k += 64) out[k] = x[k + 1];", lambda x: x.flatten()[1:]),
        ("2, 4", f"int k = {FLAT}; if (k < n * m) out[k] = x[k] * x[k];", lambda x: x.flatten()[:8] ** 2),
        ("1, 32", "out[0] = x[0] * x[1];", lambda x: x[0, :1] * x[0, 1]),
        # A thread reads what it wrote a stride earlier.
        (
            "1, 2",
            "for (int k = threadIdx.x; k < n * m; k += 2) out[k] = x[k] + (k > 1 ? out[k - 2] : 0);",
            lambda x: x.reshape(-1, 2).cumsum(0).flatten(),
        ),
        # A warp in step, with no barrier; a thread that has returned; a vote; the old value of an atomic.
        (
            "1, 4",
            "__shared__ volatile float s[8]; int t = threadIdx.x; s[t] = x[t];"
            "s[t] *= s[t + 1]; s[t] += s[t + 2]; out[t] = s[t];",
            lambda x: torch.stack([x[0, 0] * x[0, 1] + x[0, 2] * x[0, 3], x[0, 1] * x[0, 2], x[0, 2] * x[0, 3]]),
        ),
        (
            "1, 32",
            "__shared__ float s[32]; int t = threadIdx.x; if (t >= m) return; s[t] = x[t];"
            "__syncthreads(); out[t] = s[m - 1 - t];",
            lambda x: x[0].flip(0),
        ),
        (
            "1, 32",
            "int t = threadIdx.x; unsigned up = __ballot_sync(~0u, t < m && x[t] > 0);"
            "if (t < m) out[t] = x[t] * __popc(up);",
            lambda x: x[0] * (x[0] > 0).sum(),
        ),
        (
            "1, m",
            "__shared__ int next; if (x[threadIdx.x] > 0) out[atomicAdd(&next, 1)] = x[threadIdx.x];",
            lambda x: x[0][x[0] > 0],
        ),
        ("n, m", "atomicMax(out + threadIdx.x, 9 + x[blockIdx.x * m + threadIdx.x]);", lambda x: 9 + x.amax(0)),
        # A scratch array that OpenMP makes private.
        (
            "",
            """float row[2];
            #pragma omp parallel for private(row)
            for (int i = 0; i < n; ++i) { row[i % 2] = x[i * m]; out[i] = row[i % 2] * row[i % 2]; }""",
            lambda x: x[:, 0] ** 2,
        ),
    ],
)
@pytest.mark.parametrize("device", [contextlib.nullcontext, pytest.param(ow.emulate_cuda, marks=pytest.mark.slow)])
def test_what_cannot_be_recovered_is_still_right(make_library, grid, body, reference, device):
    def padded(x):
        return torch.cat([found := reference(x), x.new_zeros(x.numel() - len(found))]).view_as(x)

    x = torch.randn(6, 20, dtype=torch.float64).T
    with device():
        assert_close(value_and_gradient(kernel(make_library, body, grid), x), value_and_gradient(padded, x))


@pytest.mark.parametrize("shift", [0, 5], ids=["within rows", "across rows"])
def test_an_index_from_data_may_leave_its_row(lib, shift):
    @lib.loop("const float* p = x.data_ptr<float>(); out(i) = p[i * m] * p[i * m + k(i)];", over={"i": "n"})
    def op(x: Matrix, k: Integers) -> Vector: ...

    def reference(x, k):
        return x[:, 0] * x.flatten()[torch.arange(3) * 4 + k]

    x, k = torch.randn(3, 4), torch.tensor([1 + shift, 3, 2 - shift])
    assert_close(value_and_gradient(op, x, k), value_and_gradient(reference, x, k))


def test_threads_that_assign_one_element_by_their_data_are_an_error(make_library):
    lib = make_library(
        code="__global__ void put(float* x, long* k, float* out) { out[k[blockIdx.x]] = x[blockIdx.x]; }"
    )

    @lib.loop("put<<<n, 1>>>(x.data_ptr<float>(), k.data_ptr<long>(), out.data_ptr<float>());")
    def op(x: Vector, k: Integers) -> Vector: ...

    assert op(torch.tensor([1.0, 2]), torch.tensor([1, 0])).tolist() == [2, 1]
    with pytest.raises(RuntimeError, match="two items assign or read one element of out"):
        op(torch.ones(2), torch.tensor([1, 1]))


def test_a_returned_tensor_is_written_in_place_and_has_the_declared_shape(make_library):
    code = """at::Tensor halve(at::Tensor x, int n) {
      auto out = at::empty({n}, x.options());
      for (int i = 0; i < n; ++i) out.data_ptr<float>()[i] = x.data_ptr<float>()[i] / 2;
      return out;
    }"""

    @make_library(code=code).loop("out = halve(x, count);")
    def op(x: Vector, count: int) -> Vector: ...

    assert "array" not in text.show(program(op))
    for dtype in (torch.bfloat16, torch.float64):
        assert_close(op(torch.ones(3, dtype=dtype), 3), torch.full((3,), 0.5, dtype=dtype))
    for count in (0, 2):
        with pytest.raises(RuntimeError, match=f"size 0 of out is declared as 3, but the code makes it {count}"):
            op(torch.ones(3), count)


def test_an_early_return_for_empty_input_may_have_any_rank(make_library):
    code = """at::Tensor twice(at::Tensor x, bool early) {
      if (x.numel() == 0 || early) return at::empty({0}, x.options());
      auto out = at::empty_like(x);
      for (int i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i];
      return out;
    }"""

    @make_library(code=code).loop("out = twice(x, early);")
    def op(x: Matrix, early: bool = False) -> Matrix: ...

    for x in (torch.randn(2, 3), torch.randn(0, 3)):
        assert_close(op(x), 2 * x)
    with pytest.raises(RuntimeError, match="returns another number of axes than out"):
        op(torch.ones(2, 3), True)


def test_untyped_pointers_count_bytes(lib):
    Words = Annotated[Tensor, "n", torch.int32]

    @lib.loop("""const void* next = (char*)x.data_ptr() + x.element_size();
                 out(0) = *(const float*)next + (((const uint32_t*)k.data_ptr())[1] >> 28);""")
    def op(x: Vector, k: Words) -> Vector: ...

    assert op(torch.tensor([1, 2, 3], dtype=torch.float64), torch.tensor([0, -1, 0]).int()).tolist() == [17, 0, 0]
    with pytest.raises(ow.DeclarationError, match="into the middle of an element of k"):

        @lib.loop("out(0) = ((const uint8_t*)k.data_ptr())[1];")
        def packed(x: Vector, k: Words) -> Vector: ...


def test_files_keep_their_own_helpers(make_library, tmp_path):
    (tmp_path / "shared.h").write_text("inline float plus_one(float x) { return x + 1; }")
    for name, factor in (("a.cpp", 2), ("b.cu", 3)):
        (tmp_path / name).write_text(f"""#include "shared.h"
            const int FACTOR = {factor};
            static float scaled(float x) {{ return FACTOR * plus_one(x); }}
            float by_{factor}(float x) {{ return scaled(x); }}""")

    @make_library(sources=[tmp_path / "a.cpp", tmp_path / "b.cu"]).loop("out(0) = by_2(x(0)); out(1) = by_3(x(1));")
    def op(x: Vector) -> Vector: ...

    assert op(torch.ones(2)).tolist() == [4, 6]


@pytest.mark.parametrize(
    "code",
    [
        "Unknown g(float);\nfloat f(float x) { x += g(x); return x; }",
        "float g(float x) { return 1; }\nfloat g(float x) { return 2; }\nfloat f(float x) { int y = g(x); return y; }",
        "Unknown g(float);\n#define STEP(x) x += g(x)\nfloat f(float x) { STEP(x); return x; }",
        "Unknown g_2(float);\n#define STEP(n) x += g_##n(x)\nfloat f(float x) { STEP(2); return x; }",
        "struct P { float v; void grow(Unknown by); };\nfloat f(float x) { P p{x}; p.grow(1); return p.v; }",
        "struct P { float v; };\nvoid operator*=(P&, Unknown);\nfloat f(float x) { P p{x}; p *= 2; return p.v; }",
        "template <class U> Unknown g(U);\nfloat f(float x) { x += g(x); return x; }",
        "Unknown table[2];\nfloat f(float x) { x += table[0]; return x; }",
        "enum { A = unknown, B };\nfloat f(float x) { x += B; return x; }",
        "struct B { Unknown u; };\nstruct D : B { float v = 2; };\nfloat f(float x) { x += D().v; return x; }",
        "float f(float x) { if (x > 0) { x += unknown(x); } return x; }",
    ],
)
def test_code_that_names_a_broken_declaration_is_refused(make_library, code):
    """clang drops such statements without a word."""
    with pytest.raises(ow.DeclarationError, match=r"(?i)unknown|redefinition"):

        @make_library(code=code).loop("out(0) = f(x(0));")
        def op(x: Vector) -> Vector: ...


def test_a_branch_that_is_never_taken_may_hold_anything(make_library):
    code = "float f(float x, bool fused) { if (fused) { x = at::fused_thing(x); } return 2 * x; }"

    @make_library(code=code).loop("out(0) = f(x(0), false);")
    def op(x: Vector) -> Vector: ...

    assert op(torch.ones(1)) == 2
