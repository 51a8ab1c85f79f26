"""Build and load times. Each sample is a new process, timed from just after it has imported torch."""

import compileall
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from report import heading, median_and_range, row

import opwright

HARNESS = """
import gc, os, sys, time, torch
from torch import Tensor
from typing import Annotated
def resident():  # not getrusage's peak, which starts at that of the parent process
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024
k = int(sys.argv[1])
x = torch.ones(2, 2, requires_grad=True)
torch.autograd.grad((x * x).sum(), x)
{before}
gc.collect()  # importing torch leaves a full collection due, which would fall on some routes and not on others
memory, start = resident(), time.perf_counter()
{timed}
print(time.perf_counter() - start, resident() - memory)
"""
CHECK = "assert torch.autograd.grad(f(x).sum(), x)[0][0, 0] == 2 * k"
# The rivals' own import is not timed, nor is ours: it has a row of its own.
ELEMENTWISE = (
    "from opwright import Library",
    f"""
@Library("fresh").elementwise(f"return {{k}} * x * x;")
def f(x: Tensor) -> Tensor: ...
{CHECK}""",
)
TRANSCENDENTAL = (
    "from opwright import Library",
    """
@Library("fresh").elementwise(f"if (x > {k}) return x; return x * tanh(log1p(exp(x)));")
def f(x: Tensor) -> Tensor: ...
torch.autograd.grad(f(x).sum(), x)""",
)
LOOP = (
    "from opwright import Library",
    """
Rows = Annotated[Tensor, "rows width"]
@Library("fresh").loop('''
    T top = -INFINITY, total = 0;
    for (int j = 0; j < width; ++j) top = max(top, x(i, j));
    for (int j = 0; j < width; ++j) total += exp(x(i, j) - top);
    for (int j = 0; j < width; ++j) out(i, j) = %d * exp(x(i, j) - top) / total;''' % k, over={"i": "rows"})
def f(x: Rows) -> Rows: ...
torch.autograd.grad(f(x).sum(), x)""",
)
LAUNCH = (
    "from opwright import Library",
    """
code = '''#include <torch/extension.h>
#include <cmath>
#include <vector>
__global__ void kernel(const float* x, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = %d * x[i] * std::exp(x[i]);
}
std::vector<at::Tensor> forward(at::Tensor x) {
  auto out = at::empty_like(x);
  kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return {out};
}''' % k
@Library("fresh", code=code).loop("out = forward(x)[0];")
def f(x: Annotated[Tensor, "*s"]) -> Annotated[Tensor, "*s"]: ...
torch.autograd.grad(f(x).sum(), x)""",
)
KERNEL = (
    "from opwright import Library",
    """
code = '''template <class T> void scale(ow::In<T, 1> x, ow::Out<T, 1> out) {
  ow::parallel_for(x.size(0), [&](int64_t i) { out(i) = %d * x(i) * x(i); }); }''' % k
@Library("fresh", code=code).kernel(cpu="scale")
def f(x: Annotated[Tensor, "*s"]) -> Annotated[Tensor, "*s"]: ...
assert f(x)[0, 0] == k""",
)
BY_HAND = f"""
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return run(module.forward, x, x)
    @staticmethod
    def backward(ctx, grad):
        return run(module.backward, *ctx.saved_tensors, grad.contiguous())
f = Square.apply
{CHECK}"""
LOOPS = """
def run(function, a, b):
    out = torch.empty_like(a)
    function(a.detach(), b.detach(), out)
    return out
source = "".join('''void %s(TENSOR a, TENSOR b, TENSOR out) {
  float *x = (float*)a.data_ptr(), *y = (float*)b.data_ptr(), *z = (float*)out.data_ptr();
  for (int64_t i = 0; i < a.numel(); ++i) z[i] = %d * x[i] * y[i];
}''' % pair for pair in (("forward", k), ("backward", 2 * k)))
"""
LOAD = """
functions = ["forward", "backward"]
module = load_inline(f"square{{k}}", cpp_sources=source.replace("TENSOR", "{}"), functions=functions)"""
LOAD_INLINE = ("from torch.utils.cpp_extension import load_inline" + LOOPS, LOAD.format("torch::Tensor") + BY_HAND)
TVM_FFI = ("from tvm_ffi.cpp import load_inline" + LOOPS, LOAD.format("tvm::ffi::TensorView") + BY_HAND)
IMPORT = ("", "import opwright")
IMPORT_LIBRARY = ("", "from opwright import Library")
MANY = (
    "from opwright import Library",
    """
lib = Library("many")
for i in range(k):
    def f(x: Tensor) -> Tensor: ...
    f.__name__ = f"op{i}"
    assert lib.elementwise(f"return x + {i};")(f)(x.detach())[0, 0] == i + 1""",
)


def sample(program: tuple[str, str], k: int, cache: str) -> tuple[float, int]:
    """Seconds, and KiB by which resident memory rose."""
    caches = dict.fromkeys(["OPWRIGHT_CACHE", "TORCH_EXTENSIONS_DIR", "TVM_FFI_CACHE_DIR"], cache)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # the rivals need ninja
    command = [sys.executable, "-c", HARNESS.format(before=program[0], timed=program[1]), str(k)]
    seconds, memory = subprocess.check_output(command, env={**os.environ, **caches, "PATH": path}).split()[-2:]
    return float(seconds), int(memory)


def builds(options) -> dict[str, float]:
    programs = {
        "load_inline": LOAD_INLINE,
        "tvm-ffi": TVM_FFI,
        "opwright, empty cache": ELEMENTWISE,
        "opwright": ELEMENTWISE,
        "opwright, mish": TRANSCENDENTAL,
        "opwright, softmax as a loop operator": LOOP,
        "opwright, an extension's CUDA file": LAUNCH,
        "opwright, a kernel for four dtypes (first result)": KERNEL,
    }
    if not importlib.util.find_spec("tvm_ffi"):
        print("\napache-tvm-ffi is not installed, so it is left out.")
        del programs["tvm-ffi"]
    times = {name: [] for name in programs}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for k, (name, program) in enumerate(programs.items(), 2):
                times[name].append(sample(program, k, cache)[0])
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    rivals = [name for name in programs if not name.startswith("opwright")]
    heading("A new operator, to its first gradient", "Route", "Seconds", *(f"Lead over {name}" for name in rivals))
    for name, samples in times.items():
        row(name, median_and_range(samples), *(medians[rival] / medians[name] for rival in rivals))
    return medians


def loads(options) -> None:
    compileall.compile_dir(Path(opwright.__file__).parent, quiet=2)  # as pip does when it installs
    heading("Starting with a warm cache", "Step", "Milliseconds", "KiB")
    steps = [("`import opwright`", IMPORT, 0), ("The same, and all that `Library` needs", IMPORT_LIBRARY, 0)]
    steps += [(f"Declare, load and call {count} operators", MANY, count) for count in (20, 200)]
    with tempfile.TemporaryDirectory() as cache:
        for name, program, count in steps:
            times, memory = zip(*[sample(program, count, cache) for _ in range(2 * options.rounds)][1:], strict=True)
            row(name, median_and_range(times, 1000), int(statistics.median(memory)))
