"""Operators from the files in extensions/, which are written as shipped extensions are. Each has a reference."""

import itertools
from pathlib import Path
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

import opwright as ow

CASES = {}  # by name: a function that declares the operator, and one that makes its arguments
_numbers = itertools.count()


def case(file, body, arguments, **options):
    def register(function):
        def declare(**flags):
            lib = ow.Library(
                f"extension{next(_numbers)}", sources=[Path(__file__).parent / "extensions" / file], **flags
            )
            return lib.loop(body, **options)(function)

        CASES[function.__name__] = declare, arguments

    return register


def T(shape, *dtype):
    return Annotated[(Tensor, shape, *dtype)]


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64)


def bilinear(planes, y, x):
    """Of planes (c, h, w), at positions of any one shape. Outside is zero."""
    total = 0
    for yy, xx in itertools.product(
        (y.detach().floor(), y.detach().floor() + 1), (x.detach().floor(), x.detach().floor() + 1)
    ):
        inside = (yy >= 0) & (yy < planes.shape[1]) & (xx >= 0) & (xx < planes.shape[2])
        total = (
            total
            + inside * (1 - (y - yy).abs()) * (1 - (x - xx).abs()) * planes[:, yy.long() * inside, xx.long() * inside]
        )
    return total


@case(
    "roi_align.cu",
    "out = boxes::roi_align(image, rois, owner, scale, side);",
    lambda: (randn(2, 3, 6, 7), rand(4, 4) * 4 + torch.tensor([0, 0, 5, 5]), torch.tensor([1, 0, 0, 1]), 0.5, 2),
)
def roi_align(image: T("n c h w"), rois: T("k 4"), owner: T("k", torch.int64), scale: float, side: int) -> T(
    "k c {side} {side}"
):
    steps = (torch.arange(2 * side, dtype=rois.dtype) + 0.5) / (2 * side)
    grids = [
        torch.meshgrid(y0 + (y1 - y0) * steps, x0 + (x1 - x0) * steps, indexing="ij") for x0, y0, x1, y1 in rois * scale
    ]
    return F.avg_pool2d(torch.stack([bilinear(image[i], *grid) for i, grid in zip(owner, grids, strict=True)]), 2)


@case(
    "deform_conv.cu",
    "out = deform_conv(image, offset, weight);",
    lambda: (randn(2, 4, 5), randn(18, 4, 5), randn(3, 2, 3, 3)),
)
def deform_conv(image: T("c h w"), offset: T("18 h w"), weight: T("f c 3 3")) -> T("f h w"):
    y, x, k = torch.arange(image.shape[1])[:, None], torch.arange(image.shape[2]), torch.arange(9)[:, None, None]
    columns = bilinear(image, y + k // 3 - 1 + offset[::2], x + k % 3 - 1 + offset[1::2])
    return torch.einsum("fck,ckhw->fhw", weight.flatten(2), columns)


@case(
    "group_points.cu",
    "out = group_points(points, chosen);",
    lambda: (randn(2, 3, 7), torch.randint(7, (2, 5, 4), dtype=torch.int32)),
)
def group_points(points: T("b c n"), chosen: T("b g k", torch.int32)) -> T("b c g k"):
    return torch.stack([cloud[:, index.long()] for cloud, index in zip(points, chosen, strict=True)])


@case(
    "projection.cu",
    """project<<<(n + 255) / 256, 256>>>(
           n, (float3*)means.data_ptr<float>(), (glm::vec3*)scales.data_ptr<float>(),
           (glm::vec4*)turns.data_ptr<float>(), focal, (float3*)out.data_ptr<float>());""",
    lambda: (randn(9, 3) + torch.tensor([0, 0, 1]), rand(9, 3), randn(9, 4), 1.5),
)
def projection(means: T("n 3"), scales: T("n 3"), turns: T("n 4"), focal: float) -> T("n 3"):
    q = F.normalize(turns, dim=1)
    cross = torch.linalg.cross(torch.eye(3, dtype=q.dtype)[None], q[:, None, 1:])
    rotation = torch.eye(3) + 2 * q[:, :1, None] * cross + 2 * cross @ cross
    depth = means[:, 2:, None]
    jacobian = focal / depth * torch.cat([torch.eye(2).expand(len(q), 2, 2), -means[:, :2, None] / depth], 2)
    m = jacobian @ rotation * scales[:, None]
    return ((m @ m.mT).flatten(1)[:, [0, 1, 3]] + torch.tensor([0.25, 0, 0.25])) * (means[:, 2:] > 0.2)


@case(
    "nearest.cu",
    "std::tie(distance, index) = nearest(a, z);",
    lambda: (randn(2, 19, 3), randn(2, 11, 3)),
    results=("distance", "index"),
)
def nearest(a: T("b n 3"), z: T("b m 3")) -> tuple[T("b n"), T("b n", torch.int32)]:
    distance, index = (a[:, :, None] - z[:, None]).square().sum(3).min(2)
    return distance, index.int()


@case("layer_norm.cu", "layer_norm(out, x, gain, 0.125);", lambda: (randn(3, 70), randn(70)))
def layer_norm(x: T("*rows width"), gain: T("width")) -> T("*rows width"):
    return (x - x.mean(-1, True)) * (x.var(-1, False, True) + 0.125).rsqrt() * gain


@case(
    "selective_scan.cu",
    "out = selective_scan(x, delta, decay, gate);",
    lambda: (randn(2, 6, 5), randn(2, 6, 5), -rand(5, 4), randn(2, 6, 4)),
)
def selective_scan(x: T("b t c"), delta: T("b t c"), decay: T("c 4"), gate: T("b t 4")) -> T("b t c"):
    state, outputs = 0, []
    for t, step in enumerate(F.softplus(delta)[..., None].unbind(1)):
        state = (step * decay).exp() * state + step * x[:, t, :, None]
        outputs.append((state * gate[:, t, None]).sum(2))
    return torch.stack(outputs, 1)


@case("iir.cpp", "out = iir(x, poles);", lambda: (randn(3, 9), randn(2) / 3))
def iir(x: T("n t"), poles: T("k")) -> T("n t"):
    outputs = []
    for column in x.unbind(1):
        outputs.append(column - sum(a * y for a, y in zip(poles, outputs[::-1], strict=False)))
    return torch.stack(outputs, 1)


@case(
    "wave.cpp",
    "propagate(speed.data_ptr<float>(), start.data_ptr<float>(), h, w, steps, out.data_ptr<float>());",
    lambda: (rand(5, 6) / 2, randn(5, 6), 4),
)
def wave(speed: T("h w"), start: T("h w"), steps: int) -> T("h w"):
    before = now = start
    for _ in range(steps):
        curve = now.roll(1, 0) + now.roll(-1, 0) + now.roll(1, 1) + now.roll(-1, 1) - 4 * now
        before, now = now, F.pad((2 * now - before + speed * speed * curve)[1:-1, 1:-1], (1, 1, 1, 1))
    return now


@case("diffusion.cu", "out = diffuse(start, rate, steps);", lambda: (randn(7), rand(7), 3))
def diffusion(start: T("n"), rate: T("n"), steps: int) -> T("n"):
    for _ in range(steps):
        start = start + rate * (start.roll(1) + start.roll(-1) - 2 * start).tanh()
    return start


@case(
    "tiled_product.cu",
    """product<4><<<dim3((m + 3) / 4, (n + 3) / 4), dim3(4, 4)>>>(
           a.data_ptr<float>(), b.data_ptr<float>(), out.data_ptr<float>(), n, k, m);""",
    lambda: (randn(5, 9), randn(9, 6)),
)
def tiled_product(a: T("n k"), b: T("k m")) -> T("n m"):
    return a @ b


@case("log_sum_exp.cu", "out = log_sum_exp(x);", lambda: (randn(3, 21),))
def log_sum_exp(x: T("n m")) -> T("n"):
    return x.logsumexp(1)


@case(
    "splat.cu",
    "out = splat(values, bins, count, start);",
    lambda: (randn(9, 3), torch.randint(5, (9,)), 5, randn(5, 3)),
)
def splat(values: T("n f"), bins: T("n", torch.int64), count: int, start: T("{count} f") | None) -> T("{count} f"):
    for k, tap in enumerate((0.25, 0.5, 0.25)):
        start = start.index_add(0, (bins + k) % count, tap * values * values)
    return start


@case(
    "gravity.cu",
    """attract<<<(n + 3) / 4, 4, 4 * sizeof(float4)>>>(reinterpret_cast<const float4*>(bodies.data_ptr<float>()),
                                                       reinterpret_cast<float3*>(out.data_ptr<float>()), n);""",
    lambda: (randn(10, 4),),
)
def gravity(bodies: T("n 4")) -> T("n 3"):
    apart = bodies[:, :3] - bodies[:, None, :3]
    return (apart * bodies[:, 3:] * (apart.square().sum(2, True) + 0.25) ** -1.5).sum(1)


@case("soft_dtw.cpp", "out = soft_dtw(costs);", lambda: (rand(2, 3, 4),))
def soft_dtw(costs: T("b n m")) -> T("b"):
    table, far = {(-1, -1): costs[:, 0, 0] * 0}, torch.full_like(costs[:, 0, 0], 1e4)
    for i, j in itertools.product(*map(range, costs.shape[1:])):
        before = torch.stack([table.get(at, far) for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1))])
        table[i, j] = costs[:, i, j] - (-before).logsumexp(0)
    return table[i, j]


@case(
    "hash_grid.cu",
    """encode<float, 3, 2><<<dim3((n + 63) / 64, levels), 64>>>(
           points.data_ptr<float>(), table.data_ptr<float>(), out.data_ptr<float>(), n, entries);""",
    lambda: (rand(6, 3), randn(2, 11, 2)),
)
def hash_grid(points: T("n 3"), table: T("levels entries 2")) -> T("n levels 2"):
    def level(scaled, entries):
        for corner in map(torch.tensor, itertools.product((0, 1), repeat=3)):
            cell = scaled.detach().floor().long() + corner
            x, y, z = (cell * torch.tensor([1, 2654435761, 805459861]) % 2**32).unbind(1)
            a, b, c = (1 - (scaled - cell).abs()).unbind(1)
            yield (a * b * c)[:, None] * entries[(x ^ y ^ z) % len(entries)]

    return torch.stack([sum(level(points * (4 << i), entries)) for i, entries in enumerate(table)], 1)


@case(
    "max_pool.cpp",
    "std::tie(values, places) = max_pool(image);",
    lambda: (randn(2, 5, 6),),
    results=("values", "places"),
)
def max_pool(image: T("c h w")) -> tuple[T("c h//2 w//2"), T("c h//2 w//2", torch.int64)]:
    values, places = F.max_pool2d(image, 2, return_indices=True)
    return values * values, places


@case(
    "kinematics.cpp",
    "auto [x, y, z] = geometry::tip(&angles(i, 0), joints); out[i][0] = x, out[i][1] = y, out[i][2] = z;",
    lambda: (randn(5, 3),),
    over={"i": "n"},
)
def kinematics(angles: T("n joints")) -> T("n 3"):
    eye = torch.eye(3, dtype=angles.dtype)
    frame, end = eye, 0
    for j, angle in enumerate(angles[..., None, None].unbind(1)):
        cross = torch.linalg.cross(eye, eye[None, 2 - j % 2])
        frame = frame @ (eye + angle.sin() * cross + (1 - angle.cos()) * cross @ cross)
        end = end + frame[:, :, 0]
    return end


@case(
    "mixture.cpp",
    """likelihood(n, k, d, x.data_ptr<double>(), means.data_ptr<double>(), weights.data_ptr<double>(),
                  out.data_ptr<double>());""",
    lambda: (randn(6, 3), randn(4, 3), randn(4)),
)
def mixture(x: T("n d"), means: T("k d"), weights: T("k")) -> T(""):
    return (weights.log_softmax(0) - (x[:, None] - means).square().sum(2) / 2).logsumexp(1).sum()


@case(
    "prefix_product.cu",
    "running_product<<<(n + 1) / 2, 64>>>(x.data_ptr<float>(), out.data_ptr<float>(), n, m);",
    lambda: (1 + randn(3, 37) / 9,),
)
def prefix_product(x: T("n m")) -> T("n m"):
    return x.cumprod(1)


@case(
    "gated_cell.cu",
    "auto both = gated_cell(gates, old); hidden = both[0]; cell = both[1];",
    lambda: (randn(2, 3, 5), randn(2, 5)),
    results=("hidden", "cell"),
)
def gated_cell(gates: T("b 3 s"), old: T("b s")) -> tuple[T("b s"), T("b s")]:
    cell = old * gates[:, 0].sigmoid() + gates[:, 1].tanh()
    return cell.tanh() * gates[:, 2].sigmoid(), cell


@case(
    "segments.cpp", "out = reduce_segments(x, starts, how);", lambda: (randn(7, 3), torch.tensor([0, 2, 3, 7]), "max")
)
def segments(x: T("n f"), starts: T("s", torch.int64), how: Literal["sum", "mean", "max"]) -> T("s-1 f"):
    reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[how]
    return torch.stack([reduce(part * part, 0) for part in x.split(starts.diff().tolist())])
