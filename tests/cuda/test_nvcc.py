"""What nvcc makes of the examples, and what it and the emulator refuse. Nothing here needs a GPU."""

import ctypes
import dataclasses
import re
import subprocess
from typing import Annotated

import dropout
import multi_adam
import ncrelu
import pointwise
import pytest
import recurrence
import rms_norm
import rotary
import torch
from torch import Tensor

import opwright as ow
from opwright.builder import building, host_calls
from opwright.builder.toolchain import compilers, isa

Vector = Annotated[Tensor, "n", torch.float32]
QUICK = ("pointwise::my_op", "rms::rms_norm_backward")


def example_cases():
    for module in (pointwise, ncrelu, rms_norm, recurrence, dropout, multi_adam, rotary):
        for op in module.lib.operators.values():
            for dtype in (torch.float32, torch.float64) if module is pointwise else (None,):
                slow = op.name not in QUICK or dtype is torch.float64
                yield pytest.param(op, dtype, id=f"{op.name}-{dtype}", marks=[pytest.mark.slow] * slow)


@pytest.fixture
def one_arch(toolkit, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")


@pytest.mark.parametrize("op, dtype", list(example_cases()))
def test_examples_compile_link_and_load(toolkit, op, dtype):
    recipe = op._built.recipe(op._spec, "cuda", dtype)
    flags = (*recipe.options.cuda_cflags, "--resource-usage", "-Xfatbin=-compress=false")
    options = dataclasses.replace(recipe.options, cuda_cflags=flags)
    artifact = building.build(dataclasses.replace(recipe, options=options, cuda_archs=("8.0+PTX", "9.0+PTX")))
    assert not hasattr(ctypes.CDLL(artifact.path), "cudaLaunchKernel")  # its runtime must not replace torch's

    log = artifact.log.read_text()
    assert "warning" not in log
    assert set(re.findall(r"Compiling entry function '\w+' for '(\w+)'", log)) == {"sm_80", "sm_90"}
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}

    # A kernel that only the host's pass instantiates still links, and fails when it is launched.
    binary = artifact.path.read_text("latin-1")
    symbols = re.findall(r"(?<=\0)(_Z(?:N2ow6detail)?)L?(\d+[a-z_]+_kernelI\w+)(?=\0)", binary)  # L: local linkage
    assert set(map("".join, symbols)) == set(re.findall(r"Compiling entry function '(\w+)'", log))

    programs = re.findall(r"\.version \S+\s+\.target sm_[^\0]+", binary)
    assert len(programs) == 2
    for ptx in programs if dtype else ():
        kernels = [part for part in re.split(r"\.(?:entry|func) ", ptx) if re.match(r"\w*vector_kernel", part)]
        assert len(kernels) == (6 if dtype is torch.float32 else 2)  # forward and backward, for each storage type
        for kernel in kernels:
            assert re.search(r"ld\.global(\.nc)?\.(v4\.[buf]32|v2\.[buf]64)", kernel)
            stores = re.findall(r"st\.global\S+", kernel)
            assert stores
            assert all(re.search(r"v4\.[buf]32|v2\.[buf]64", store) for store in stores)
        if dtype is torch.float32:  # a double scalar is converted, but nothing is computed in double
            assert not re.search(r"\b(add|sub|mul|fma|div)(\.rn)?\.f64", ptx)


def test_a_library_with_cuda_code_needs_no_toolkit_on_the_cpu(make_library, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    lib = make_library(
        code="void cpu(ow::In<float, 1>, ow::Out<float, 1> out) { out.fill(1); }",
        cuda_code="""
        #include <cuda_runtime.h>
        __global__ void kernel(float* out) { out[threadIdx.x] = 2; }
        void cuda(ow::In<float, 1>, ow::Out<float, 1> out) { ow::launch(kernel, {1, out.numel()}, out.data()); }""",
    )

    @lib.kernel(cpu="cpu", cuda="cuda")
    def where(x: Vector) -> Vector: ...

    @where.backward
    def _(grad):
        return where(grad)

    x = torch.zeros(1, requires_grad=True)
    result = where(x)
    assert result.item() == 1
    with ow.emulate_cuda():
        assert where(x).item() == 2
        result.backward()
    assert x.grad.item() == 2
    with pytest.raises(ow.BuildError, match="CUDA_HOME is"):
        lib.build(device="cuda")


@pytest.mark.slow
def test_all_the_math_compiles_for_values_and_for_plain_numbers(lib, one_arch):
    unary = (
        "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sqrt rsqrt "
        "cbrt sigmoid erf erfc lgamma tgamma abs fabs detach floor ceil trunc round rint nearbyint"
    )
    binary = "pow hypot atan2 fmod remainder copysign min max fmin fmax fdim"
    numbers = ("2", "n", "0.5", "0.5f")
    calls = [f"{name}({a})" for name in unary.split() for a in ("x", *numbers)]
    calls += [f"{name}({a}, {b})" for name in binary.split() for a in ("x", *numbers) for b in numbers]

    @lib.elementwise("".join(f"(void){call};\n" for call in calls) + "return x;")
    def op(x: Tensor, n: int) -> Tensor: ...

    op._built.build(op._spec, "cuda", torch.float64)


# Left to itself, nvcc compiles each of these into a kernel that lacks the statement.
@pytest.mark.parametrize(
    "code, message",
    [
        ("float table(int); template <class T> T f(T x) { return x * table(1); }", "__host__ function"),
        ("float table(int); template <class T> constexpr T f(T x) { return x * table(1); }", "__host__ function"),
        ("float gain = 2; template <class T> T f(T x) { return x * gain; }", 'host variable "gain"'),
        ("#include <numeric>\ntemplate <class T> T f(T x) { return x * std::gcd(int(x), 6); }", "constexpr __host__"),
        ("template <class T> T f(T x) { if (x > 0) return x; }", "missing return"),
    ],
)
@pytest.mark.slow
def test_a_helper_that_a_gpu_cannot_run_is_an_error(make_library, one_arch, code, message):
    @make_library(code=code).elementwise("return f(x);")
    def op(x: Tensor) -> Tensor: ...

    with pytest.raises(ow.BuildError, match=message):
        op._built.build(op._spec, "cuda", torch.float32)


KERNEL = """
%s
__global__ void kernel(const float* x, float* out) {
  *out = %s;
}
void run(ow::In<float, 1> x, ow::Out<float, 1> out) { ow::launch(kernel, {1, 1}, x.data(), out.data()); }
"""


@pytest.mark.parametrize(
    "code",
    [
        "float table(float); template <class T> constexpr T f(T x) { return x > 0 ? x : table(x); }",
        pytest.param(
            "constexpr float f(float x) { _Complex float z = x; return __real__(z * z); }", marks=pytest.mark.slow
        ),
    ],
)
def test_a_host_call_in_a_kernel_is_never_dropped(make_library, one_arch, tmp_path, code):
    (tmp_path / "op.cu").write_text(KERNEL % (code, "f(*x)"))
    declare(lib := make_library(sources=[tmp_path / "op.cu"]))
    with pytest.raises(ow.BuildError, match=r"op\.cu:2: error: .*(host function|_Complex)"):
        lib.build(device="cuda")


HOST_USES = """#include <algorithm>
#include <array>
float gain = 3, twice(float);
constexpr float table[] = {1, 2, 3}, grid[2][2] = {{1, 2}, {3, 4}}, limit = 2;
constexpr std::array<float, 2> pair = {1, 2};
template <class F> constexpr float call(F f, float x) { return f(x); }
constexpr float bad0(float x) { return x > 0 ? x * gain : table[1]; }
constexpr float bad1(int i) { return table[i]; }
constexpr float bad2(int64_t i) { return grid[i][1 - i]; }
constexpr float bad3(int i) { return pair[i]; }
constexpr float bad4(float x) { return std::min(x, limit); }
constexpr float bad5(float x) { return x > 0 ? call(twice, x) : 0; }
__device__ float maybe(const float* p, float (*f)(float), int64_t n) { return f ? f(n) : p ? *p : 0; }
constexpr float local(int i) { const float own[] = {1, 2}; return own[i] * limit; }
__global__ void kernel(const float* x, float* out) {
  const float* none = nullptr;
  out[0] = bad0(*x) + bad1(*x) + bad2(*x) + bad3(*x) + bad4(*x) + bad5(*x);
  out[1] = maybe(nullptr, nullptr, 0) + local(*x) + (none ? *none : 0) + *(float*)((size_t(x) + 15) / 16 * 16);
}
"""


def test_what_constexpr_functions_take_from_the_host(toolkit, tmp_path):
    (source := tmp_path / "uses.cu").write_text(HOST_USES)
    compiler = toolkit.compile_command(("8.0",), compilers.host_compiler())
    command = [*compiler, "-std=c++17", "--expt-relaxed-constexpr", "-c", str(source), "-o", "unused.o"]
    subprocess.run(host_calls.command(command, str(tmp_path / "uses.ptx")), check=True)
    log = host_calls.errors((tmp_path / "uses.ptx").read_text(), lambda file: file != str(source))
    found = re.findall(r":(\d+): error: device code reaches a (\w+)", log)
    assert sorted((int(line), what) for line, what in found) == [*((n, "variable") for n in range(7, 12)), (12, "call")]


def ptx_of(op, dtype=None):
    recipe = op._built.recipe(op._spec, "cuda", dtype)
    options = dataclasses.replace(recipe.options, cuda_cflags=(*recipe.options.cuda_cflags, "-Xfatbin=-compress=false"))
    artifact = building.build(dataclasses.replace(recipe, options=options, cuda_archs=("8.0+PTX",)))
    return re.search(r"\.version \S+\s+\.target sm_[^\0]+", artifact.path.read_text("latin-1"))[0]


@pytest.mark.parametrize("flags", [[], ["--fmad=true"]])
def test_products_are_fused_only_on_request_and_then_in_the_emulator_too(make_library, toolkit, flags):
    code = KERNEL % (
        "#include <algorithm>",
        "x[0] * x[0] - std::min(x[1], std::array<float, 2>{9, 9}.at(x[0] > 0)) * x[1]",
    )
    op = declare(make_library(cuda_code=code, cuda_cflags=flags))
    # ptxas may fuse a multiplication, unless it names its rounding.
    assert bool(re.search(r"\b(fma\.rn|mul)\.f32", ptx_of(op))) == bool(flags)
    with ow.emulate_cuda():
        assert (op(torch.tensor([0.1, 0.1]))[0] != 0) == (bool(flags) and isa.host() != "baseline")


@pytest.mark.slow
def test_a_body_is_not_fused(lib, toolkit):
    @lib.elementwise("return x * x - y * y;")
    def op(x: Tensor, y: Tensor) -> Tensor: ...

    for kernel in ptx_of(op, torch.float32).split(".entry"):
        # A derivative finds out whether it is finite by adding its product with zero.
        zeros = {"0f00000000", *re.findall(r"mov\.f32\s+(%f\d+), 0f00000000", kernel)}
        assert all(zeros & set(factors) for factors in re.findall(r"fma\.rn\.f32\s+\S+ (\S+), (\S+),", kernel))
        assert not re.search(r"\bmul\.f32", kernel)


@pytest.mark.slow
def test_nvcc_proves_a_unit_slope(lib, one_arch):
    @lib.elementwise("return x + y * y;")
    def op(x: Tensor, y: Tensor) -> Tensor: ...

    assert op._built.load(op._spec, "cuda", torch.float32).passes[torch.bfloat16]() == 0b01


BEYOND_EMULATION = """\
#include <cub/block/block_reduce.cuh>
__global__ void kernel(float* out) {
  using Reduce = cub::BlockReduce<float, 32>;
  __shared__ Reduce::TempStorage storage;
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;"
               : "=r"(lane));
  const float sum = Reduce(storage).Sum(float(lane));
  if (lane == 0) *out = sum;
}
void run(ow::In<float, 1>, ow::Out<float, 1> out) { kernel<<<1, 32, 0, ow::stream()>>>(out.data()); }
"""


def declare(lib):
    @lib.kernel(cuda="run")
    def op(x: Vector) -> Vector: ...

    return op


@pytest.mark.parametrize(
    "line, message",
    [
        ("#include <cub/device/device_reduce.cuh>", "this part of CUB"),
        ("void f() { cub::DeviceScan::InclusiveSum(); }", "cub::DeviceScan"),
        ('__device__ int f() { int x; asm volatile("mov.u32 %0, %%laneid;" : "=r"(x)); return x; }', "inline PTX"),
    ],
)
def test_what_cannot_be_emulated_is_named(make_library, tmp_path, line, message):
    (tmp_path / "inner.cuh").write_text(f"// first line\n{line}\n")
    (tmp_path / "op.cu").write_text('#include "inner.cuh"\nvoid run(ow::In<float, 1>, ow::Out<float, 1>) {}')
    op = declare(make_library(sources=[tmp_path / "op.cu"]))
    with ow.emulate_cuda(), pytest.raises(ow.BuildError, match=rf"inner.cuh:2: .*cannot run {message}"):
        op(torch.zeros(1))


def test_a_guard_hides_it_from_the_emulator(make_library, cuda_device):
    plain = "void run(ow::In<float, 1>, ow::Out<float, 1> out) { out.fill(31 * 16); }"
    op = declare(make_library(cuda_code=f"#ifndef OW_EMULATE\n{BEYOND_EMULATION}#else\n{plain}\n#endif"))
    assert op(torch.zeros(1, device=cuda_device)).item() == sum(range(32))


@pytest.mark.slow
def test_nvcc_takes_what_the_emulator_cannot(make_library, one_arch):
    lib = make_library(cuda_code=BEYOND_EMULATION)
    declare(lib)
    lib.build(device="cuda")
