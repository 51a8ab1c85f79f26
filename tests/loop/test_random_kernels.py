"""Random grids and flat indices reach the elements that Python reaches, whatever recover/ has proved about them."""

import random

import pytest

from opwright.compiler import interpreter, ir, pipeline, verify
from opwright.compiler.frontend import reader
from opwright.compiler.frontend.syntax import Source
from opwright.compiler.lower import bounds

SHAPES = [(2, 3, 4), (3, 1, 5), (1, 4, 1), (0, 2, 2), (2, 2, 0)]
FIRST = "int k = blockIdx.x * blockDim.x + threadIdx.x"
# Each runs BODY for every k below a count: a launch, the kernel around the body, and that count.
GRIDS = [
    ("(n * c * w + 6) / 7, 7", f"{FIRST}; if (k < n * c * w) {{ BODY }}", "n * c * w"),
    ("n * c * w / 4, 4", f"{FIRST}; if (k >= n * c * w) return; BODY", "n * c * w // 4 * 4"),
    ("2, 3", f"for ({FIRST}; k < n * c * w; k += 6) {{ BODY }}", "n * c * w"),
    ("min(n, 2), 2", f"for ({FIRST}; k < n * w; k += blockDim.x * gridDim.x) {{ BODY }}", "n * w"),
    ("c, w", f"{FIRST}; BODY", "c * w"),
    ("n, 2", "for (int j = threadIdx.x; j < w; j += 2) { int k = blockIdx.x * w + j; __syncthreads(); BODY }", "n * w"),
    ("1, 1", "for (int i = 0, k = 0; i < c; ++i) for (int j = 0; j < w; ++j, ++k) { BODY }", "c * w"),
]


def index(generator):
    """In a spelling that C++ and Python share. Only what is not negative is divided."""
    digits = ["k % w", "k / w", "k / w % c", "k / w / c", "k / (c * w)", "k % (c * w)", "k % 2", "k", "0", "w - 1"]

    def digit(usual):
        chosen = generator.choice([usual] * 12 + digits)
        return generator.choice([f"({chosen})"] * 6 + [f"({chosen} + 1)", f"({chosen} - 1)", f"(w - 1 - ({chosen}))"])

    return f"({digit('k / w / c')} * c + {digit('k / w % c')}) * w + {digit('k % w')}"


@pytest.mark.parametrize("seed", [*range(14), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(14, 100))])
def test_a_random_kernel(seed):
    generator = random.Random(seed)
    (grid, kernel, count), to, source = GRIDS[seed % len(GRIDS)], index(generator), index(generator)
    guard = generator.choice(["0 <= k", "k % w > 0", "k % w + 1 < w", "k / w < c", "k < 5", "k != w"])
    inside = f"0 <= {to} and {to} < n * c * w and 0 <= {source} and {source} < n * c * w"
    test = f"n * c * w > 0 and {guard} and {inside}"
    body = kernel.replace("BODY", f"if ({test}) atomicAdd(out + ({to}), (k + 1) * x[{source}]);")
    code = f"__global__ void f(const float* x, float* out, int n, int c, int w) {{ {body} }}"
    sizes = {name: ir.argument(ir.INT, "size", name) for name in "ncw"}
    roles = {"x": ir.Role.INPUT, "out": ir.Role.OUTPUT}
    tensors = {name: ir.Buffer(name, ir.REAL, tuple(sizes.values()), role, name) for name, role in roles.items()}
    call = Source(f"f<<<{grid}>>>(x.data_ptr<float>(), out.data_ptr<float>(), n, c, w);", "body", 1)
    procedure = pipeline.read(reader.Declaration(call, [Source(code, "code", 1)], {}, sizes | tensors, ir.REAL))
    verify.verify(procedure := bounds.insert_checks(procedure))

    for n, c, w in SHAPES:
        x, want = [float(i * i + 1) for i in range(n * c * w)], [0.0] * (n * c * w)
        for k in range(eval(count)):
            if eval(test.replace("/", "//")):
                want[eval(to.replace("/", "//"))] += (k + 1) * x[eval(source.replace("/", "//"))]
        arguments = {("size", "n"): n, ("size", "c"): c, ("size", "w"): w}
        assert interpreter.run(procedure, arguments, {"x": x})["out"] == want, code
