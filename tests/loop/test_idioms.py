"""Idioms of host code and kernels, run by the interpreter, and the arrays that swapped buffers become."""

from typing import Annotated

import pytest
import torch
from loop.test_launches import program, value_and_gradient
from torch import Tensor
from torch.testing import assert_close

from opwright.compiler import interpreter, ir, verify
from opwright.compiler.lower import bounds
from opwright.compiler.recover import shuffles

Matrix = Annotated[Tensor, "n m"]

FILE = """
#include <torch/extension.h>
__global__ void square(const float* x, float* y, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] * x[i];
}
__global__ void row(const float* x, float* y, int m) {
  const int t = threadIdx.x;
  x += blockIdx.x * m, y += blockIdx.x * m;
  KERNEL
}
torch::Tensor f(torch::Tensor x) {
  auto y = torch::zeros_like(x);
  int n = x.size(0), m = x.size(1), count = x.numel();
  float *p = x.data_ptr<float>(), *q = y.data_ptr<float>();
  HOST
  return y;
}"""

SQUARES = {
    "spaced launch": "square << <n, m >> > (p, q, count);",
    "launch by address": "void* all[] = {&p, &q, &count}; cudaLaunchKernel((void*)square, n, m, all, 0, nullptr);",
    "alignment": "if (uintptr_t(p) % 16 == 0 && uintptr_t(p + 1) % 16 == 4) square<<<n, m>>>(p, q, count);",
    "device's attributes": """int units, each; cudaEvent_t done; cudaEventCreate(&done);
        cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, 0);
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, square, 1024, 0);
        square<<<units, each>>>(p, q, count); cudaEventRecord(done);""",
    "untyped memory": """float* t; cudaMalloc((void**)&t, count * sizeof(float)); square<<<n, m>>>(p, t, count);
        cudaMemset(y.data_ptr(), 0, y.nbytes()); cudaMemcpy(y.data_ptr(), (void*)t, y.nbytes(), cudaMemcpyDefault);""",
    "bfloat16": """const at::BFloat16* a = x.data_ptr<at::BFloat16>(); auto* b = (__nv_bfloat16*)y.data_ptr();
        for (int i = 0; i < count; ++i) b[i] = __float2bfloat16_rn(float(a[i]) * __bfloat162float(a[i]));""",
    "half2": """auto *a = (half2*)x.data_ptr<at::Half>(), *b = (half2*)y.data_ptr<at::Half>();
        for (int i = 0; i < count / 2; ++i) b[i] = __hmul2(a[i], __float22half2_rn(__half22float2(a[i])));""",
    "floats moved as int4": """for (int i = 0; i < count / 4; ++i) {
        float v[4]; *(int4*)v = ((const int4*)p)[i]; for (float& e : v) e *= e; ((uint4*)q)[i] = *(uint4*)v; }""",
    "bits of infinity": "for (int i = 0; i < count; ++i) q[i] = p[i] * fmaxf(p[i], __int_as_float(0xff800000));",
    "indices and scalars": """const at::Scalar power = 2; for (int i = 0; i < n; ++i) for (int j = 0; j < m; ++j)
        y.index_put_({i, j}, powf(x.index({i, j}).item<float>(), power.to<float>()));""",
}
ROWS = {
    "block reduce": (
        """using Reduce = cub::BlockReduce<float, 4>; __shared__ typename Reduce::TempStorage room;
        float own[2] = {x[2 * t], x[2 * t + 1]}; const float sum = Reduce(room).Sum(own);
        const float most = Reduce(room).Reduce(x[t], cub::Max(), 3); if (t == 0) y[0] = sum, y[1] = most;""",
        lambda x: torch.cat([x.sum(1, True), x[:, :3].amax(1, True), 0 * x[:, 2:]], 1),
    ),
    "block scan": (
        """float own[3]; cub::BlockLoad<float, 4, 3>().Load(x, own, m, 0);
        cub::BlockScan<float, 4>().InclusiveSum(own, own); cub::BlockStore<float, 4, 3>().Store(y, own, m);""",
        lambda x: x.cumsum(1),
    ),
    "exclusive scan": (
        "float total; cub::BlockScan<float, 4>().ExclusiveSum(x[t], y[t], total); y[4 + t] = total;",
        lambda x: torch.cat([x[:, :4].cumsum(1) - x[:, :4], x[:, :4].sum(1, True).expand(-1, 4)], 1),
    ),
    "swapped shared arrays": (
        """__shared__ float a[80], b[80]; float *from = a, *to = b; from[t] = x[t]; __syncthreads();
        for (int by = 1; by < m; by *= 2) {
          to[t] = from[t] + (t >= by ? from[t - by] : 0); __syncthreads(); std::swap(from, to); }
        y[t] = from[t], y[4 + t] = x[4 + t];""",
        lambda x: torch.cat([x[:, :4].cumsum(1), x[:, 4:]], 1),
    ),
}
XOR, DOWN = (f"for (int by = 2; by; by /= 2) v += __shfl_{name}_sync(~0u, v, by, 4);" for name in ("xor", "down"))
# Each has what a thread does with its v, the lanes that it then sums, and whether that becomes a plain reduction.
SHUFFLES = {
    "xor": (f"{XOR} y[t] = v;", [[0, 1, 2, 3]] * 4, True),
    "down, for the first lane": (f"{DOWN} if ((t & 3) == 0) y[t] = v;", [[0, 1, 2, 3], [], [], []], True),
    "down, then a broadcast": (f"{DOWN} y[t] = __shfl_sync(~0u, v, 0, 4);", [[0, 1, 2, 3]] * 4, True),
    "down, for two lanes": (f"{DOWN} if (t % 4 < 2) y[t] = v;", [[0, 1, 2, 3], [1, 3, 2, 2], [], []], False),
    "xor, with one step twice": (
        f"{XOR.replace('v, by', 'v, 1')} y[t] = v;",
        [[0, 1] * 2] * 2 + [[2, 3] * 2] * 2,
        False,
    ),
}


def interpreted(op, x):
    verify.verify(procedure := bounds.insert_checks(program(op)))
    sizes = {("size", name): size for name, size in zip("nm", x.shape, strict=True)}
    return x.new_tensor(interpreter.run(procedure, sizes, {"x": x.flatten().tolist()})["out"]).view_as(x)


@pytest.mark.parametrize("name", [*SQUARES, *ROWS])
def test_an_idiom(make_library, name):
    kernel, reference = ROWS.get(name, ("", torch.square))
    code = FILE.replace("KERNEL", kernel).replace("HOST", SQUARES.get(name, "row<<<n, 4>>>(p, q, m);"))

    @make_library(code=code).loop("out = f(x);")
    def op(x: Matrix) -> Matrix: ...

    x = torch.randn(3, 8)
    assert_close(interpreted(op, x), reference(x))


@pytest.mark.parametrize("name", SHUFFLES)
def test_shuffles_become_a_reduction_only_where_they_are_one(make_library, monkeypatch, name):
    changes, combine = [], shuffles.combine

    def watched(procedure, marks):
        result = combine(procedure, marks)
        changes.append(result[0] is not procedure)
        return result

    monkeypatch.setattr(shuffles, "combine", watched)
    kernel, sums, is_reduction = SHUFFLES[name]
    code = FILE.replace("KERNEL", f"float v = x[t]; {kernel}").replace("HOST", "row<<<n, 8>>>(p, q, m);")

    @make_library(code=code).loop("out = f(x);")
    def op(x: Matrix) -> Matrix: ...

    x = torch.randn(3, 8)
    want = torch.stack([x.view(3, 2, 4)[..., lanes].sum(2) for lanes in sums], 2)
    assert_close(interpreted(op, x), want.view_as(x))
    assert all(changes) == is_reduction


STEPS = """for (int t = 0; t < m; ++t) {
  for (int i = 1; i < n; ++i) for (int j = 0; j < m; ++j) AT(c, i, j) = AT(b, i - 1, j) * x(i, j) - AT(a, i, j);
  AT(c, 0, m / 2) += x(0, t);
  ROTATE
}
for (int i = 0; i < n; ++i) for (int j = 0; j < m; ++j) out(i, j) = AT(b, i, j);"""
FLAT, NESTED = "#define AT(u, i, j) u[(i) * m + j]", "#define AT(u, i, j) u[i][j]"
SWAPS = "std::swap(a, b); std::swap(b, c);"
ROTATIONS = {
    "pointers": (FLAT, "T *a = new T[n * m], *b = new T[m * n], *c = new T[n * m];", SWAPS),
    "vectors": (FLAT, "std::vector<T> a(n * m), b(n * m, 0), c = a;", "a.swap(b); b.swap(c);"),
    "tables": (NESTED, "std::vector<std::vector<T>> a(n, std::vector<T>(m)), b = a, c = a;", SWAPS),
    "tensors": (
        "#define AT(u, i, j) u.data_ptr<float>()[(i) * m + j]",
        "at::Tensor a = at::zeros_like(x), b = at::zeros_like(x), c = at::zeros_like(x);",
        SWAPS,
    ),
}


def rotated(x):
    a = b = c = torch.zeros_like(x)
    for pulse in x[0]:
        first = c[:1] + pulse * (torch.arange(x.shape[1]) == x.shape[1] // 2)
        a, b, c = b, torch.cat([first, b[:-1] * x[1:] - a[1:]]), a
    return b


@pytest.mark.parametrize("name", ROTATIONS)
def test_swapped_buffers_become_one_array_with_axes(make_library, name):
    macro, buffers, rotate = ROTATIONS[name]

    @make_library(code=macro).loop(buffers + STEPS.replace("ROTATE", rotate))
    def op(x: Matrix) -> Matrix: ...

    (array,) = (each.buffer for each in program(op).statements() if isinstance(each, ir.Allocate))
    assert [size.number or size.attribute[1] for size in array.shape] == [3, "n", "m"]
    x = torch.randn(4, 5, dtype=torch.float64)
    assert_close(interpreted(op, x.float()), rotated(x.float()))
    if name == "vectors":
        assert_close(value_and_gradient(op, x), value_and_gradient(rotated, x))


def test_a_stacked_array_keeps_its_own_bounds(lib):
    @lib.loop("""std::vector<T> a(n * m), b(n * m);
                 for (int t = 0; t < m; ++t) {
                   for (int i = 0; i < n; ++i) for (int j = 0; j < m; ++j) a[i * m + j] = b[i * m + j] + x(i, j);
                   a.swap(b);
                 }
                 out(0, 0) = b[k];""")
    def op(x: Matrix, k: int) -> Matrix: ...

    x = torch.arange(6.0).view(2, 3)
    assert op(x, 4)[0, 0] == 12
    for k in (-1, -3, 6):
        with pytest.raises(RuntimeError, match=r"out of range for axis \d of a or b"):
            op(x, k)


def test_the_macros_of_the_flags_reach_only_the_authors_code(make_library):
    @make_library(cflags=["-DN=2", "-D", "V=3"]).loop("out(0, 0) = N * V * x(0, 0);")
    def op(x: Matrix) -> Matrix: ...

    assert op(torch.ones(1, 1)) == 6
