"""On CUDA, the forward of a kernel with barriers keeps its author's blocks and threads."""

import functools
import math
import random
from pathlib import Path
from typing import Annotated

import pytest
import torch
from loop import test_idioms
from loop.extension_cases import CASES
from torch import Tensor
from torch.testing import assert_close

import opwright as ow
from opwright.compiler import interpreter
from opwright.tools import traffic

Matrix = Annotated[Tensor, "n m"]
POINTERS = "x.data_ptr<float>(), out.data_ptr<float>()"
lib = ow.Library("test_blocks", sources=[Path(__file__).with_name("blocks.cu")], cflags=["-O0"])


@lib.loop(f"gram<<<dim3((n + 15) / 16, (n + 15) / 16), dim3(16, 16)>>>({POINTERS}, n, m);")
def gram(x: Matrix) -> Annotated[Tensor, "n n"]:
    return x @ x.T


@lib.loop(f"squares<<<n, 128, 128 * sizeof(float)>>>({POINTERS}, m);")
def squares(x: Matrix) -> Annotated[Tensor, "n"]:
    return x.square().sum(1)


# The inputs' shapes, and what the source gives for them: threads, steps, and the sectors that its warps ask for.
KERNELS = {
    "layer_norm": ([(64, 1024), (1024,)], 64 * 64, 3 * 16 + 4 * 5, 64 * 5 * 128),
    "squares": ([(64, 1024)], 64 * 128, 8 + 7, 64 * (128 + 1)),
    "gram": ([(64, 256)], 64 * 64, 256, 128 * (2 * 16 + 1) * 4),
    "nearest": ([(2, 256, 3), (2, 512, 3)], 2 * 256, 64 * (2 + 8), 32 * (64 * (3 + 3 * 6) + 4)),
    "log_sum_exp": ([(1024, 1024)], 1024 * 16, 2 * (64 + 4), 1024 * (2 * 128 + 1)),
    "tiled_product": ([(64, 64), (64, 64)], 64 * 64, 64, 256 * (2 * 16 + 1) * 4),
}
QUICK = ("layer_norm", "gram")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in KERNELS]
)
def test_the_counts_are_the_authors(name):
    op, (shapes, threads, steps, sectors) = globals().get(name) or CASES[name][0](cflags=["-O0"]), KERNELS[name]
    args = [torch.randn(shape) for shape in shapes]
    with ow.emulate_cuda():
        counts = traffic.count(op, *args)["forward"]
    assert (counts.launches, counts.atomics, counts.threads) == (1, 0, threads)
    assert counts.steps <= 1.2 * steps and counts.requested <= 1.2 * sectors * traffic.SECTOR
    for order in ("forward", "reverse", 3):
        with ow.emulate_cuda(order=order):
            found = op(*args)
        assert_close(found, op.reference(*args), rtol=1e-4, atol=1e-4)


def interpreted(op, x):
    """Whether the forward for CUDA has the author's threads, and its result."""
    compiled = traffic.compiled(op, x)[0]
    sizes = {("size", name): size for name, size in zip("nm", x.shape, strict=True)}
    out = interpreter.run(compiled.procedure, sizes, {"x": x.flatten().tolist()})["out"]
    return any(loop.is_over_threads for loop in compiled.unscheduled.loops()), x.new_tensor(out).view_as(x)


def row_kernel(make_library, kernel, launch="n, 4"):
    code = test_idioms.FILE.replace("KERNEL", kernel).replace("HOST", f"row<<<{launch}>>>(p, q, m);")

    @make_library(code=code).loop("out = f(x);")
    def op(x: Matrix) -> Matrix: ...

    return op


@pytest.mark.parametrize("name", test_idioms.ROWS)
def test_an_idiom(make_library, name):
    (kernel, reference), x = test_idioms.ROWS[name], torch.randn(3, 8)
    assert_close(interpreted(row_kernel(make_library, kernel), x)[1], reference(x))


SHARED = "__shared__ float s[8]; s[t] = x[t]; __syncthreads();"
SUM = "float v = x[t]; for (int by = 2; by; by /= 2) v += __shfl_xor_sync(~0u, v, by, 4);"


@pytest.mark.parametrize(
    ("kernel", "launch", "is_kept"),
    [
        (f"{SUM} y[t] = v;", "n, 4", True),
        (f"{SUM} y[t] = v > 0 ? v : x[t];", "n, 4", False),
        (f"{SHARED} y[t] = s[5 - t] > 0 ? s[t] : 1;", "n, 6", True),
        (f"{SHARED} y[t] = s[t + 1];", "n, 4", True),
        (f"{SHARED} if (t % 2) y[t] = s[7 - t];", "n, 8", True),
        (f"{SHARED} if (s[0] > 0) y[t] = s[7 - t];", "n, 8", True),
        (f"if (t > 2) return; {SHARED} y[t] = s[2 - t];", "n, 8", True),
        (f"{SHARED} y[t] = s[7 - t];", "n - 1, 8", True),
        (f"{SHARED} atomicAdd(y + t / 2, s[7 - t]);", "n, 8", True),
        (f"{SHARED} y[t] = s[m - 1 - t];", "n, m", False),
    ],
)
def test_it_agrees_with_the_recovered_form(make_library, kernel, launch, is_kept):
    op, x = row_kernel(make_library, kernel, launch), torch.randn(5, 8)
    has_threads, found = interpreted(op, x)
    assert has_threads == is_kept
    assert_close(found, test_idioms.interpreted(op, x))


def test_threads_add_atomically_to_what_their_block_has_assigned(make_library):
    op = row_kernel(make_library, "if (t == 0) y[0] = 1; __syncthreads(); atomicAdd(y + (x[t] > 0), x[t]);")
    x = torch.randn(5, 8)
    assert any(getattr(step, "scattered", ()) == ("out",) for step in traffic.compiled(op, x)[0].schedule)
    assert_close(interpreted(op, x)[1], test_idioms.interpreted(op, x))


def random_steps(generator, threads, depth=0):
    """Statements of a kernel, each with what it does to `v` and `s`, which have a row for each block."""
    t, k, width = torch.arange(threads), generator.randint(1, 3), generator.choice([4, 4, math.gcd(threads, 32)])
    lane = t % width
    sources = {
        f"s[(t + {k}) % {threads}]": (t + k) % threads,
        f"s[{threads - 1} - t]": threads - 1 - t,
        "s[t ^ 1]": t ^ 1,
        "s[t]": t,
        f"s[{k}]": 0 * t + k,
        f"__shfl_xor_sync(~0u, v, {k}, {width})": t ^ k,
        f"__shfl_down_sync(~0u, v, {k}, {width})": t.add(k).where(lane + k < width, t),
        f"__shfl_up_sync(~0u, v, {k}, {width})": t.sub(k).where(lane >= k, t),
        f"__shfl_sync(~0u, v, {k}, {width})": t - lane + k,
    }
    test, mask = generator.choice([("true", t >= 0), (f"t < {k}", t < k), ("t % 3", t % 3 > 0)])
    kind = generator.choice(["read", "read", "write", "add", *["loop", "branch"] * (depth < 2)])
    if kind == "read":
        read, source = generator.choice(list(sources.items()))
        code = f"{{ const float w = {read}; if ({test}) v = 0.5f * v + sinf(w); }}"
        return code, lambda v, s: ((0.5 * v + (s if read[0] == "s" else v)[:, source].sin()).where(mask, v), s)
    if kind == "write":
        return f"__syncthreads(); if ({test}) s[t] = v; __syncthreads();", lambda v, s: (v, v.where(mask, s))
    if kind == "add":
        code = f"__syncthreads(); if ({test}) atomicAdd(s + t / 4, v); __syncthreads();"
        return code, lambda v, s: (v, s.index_add(1, t // 4, v * mask))
    codes, steps = zip(*(random_steps(generator, threads, depth + 1) for _ in range(3)), strict=True)

    def run(v, s):
        counts = torch.arange(len(v))[:, None] % 2 + (kind == "loop")
        for turn in range(2):
            after = functools.reduce(lambda state, step: step(*state), steps, (v, s))
            v, s = (new.where(turn < counts, old) for new, old in zip(after, (v, s), strict=True))
        return v, s

    head = "for (int r = 0; r <= blockIdx.x % 2; ++r)" if kind == "loop" else "if (blockIdx.x % 2)"
    return f"{head} {{ {' '.join(codes)} }}", run


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 3)) for seed in range(16)])
def test_a_random_kernel_with_barriers_and_shuffles(make_library, seed):
    generator = random.Random(seed)
    threads = generator.choice([4, 12, 32, 64])
    codes, steps = zip(*(random_steps(generator, threads) for _ in range(4)), strict=True)
    start = f"__shared__ float s[{threads}]; float v = s[t] = x[t]; __syncthreads();"
    op = row_kernel(make_library, f"{start} {' '.join(codes)} y[t] = v + s[t];", f"n, {threads}")
    x = torch.randn(3, threads, dtype=torch.float64)
    want = sum(functools.reduce(lambda state, step: step(*state), steps, (x, x)))
    assert_close(test_idioms.interpreted(op, x), want, rtol=1e-5, atol=1e-5)
    assert_close(interpreted(op, x.float())[1], want.float(), rtol=1e-5, atol=1e-5)
