"""Operators of torch's own, on which the checker must raise no alarm. Many have a reference in other words."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn


class Sound(NamedTuple):
    op: Any
    args: tuple
    reference: Any = None
    kwargs: dict | None = None
    mutates_args: tuple = ()


def operators(seed=0):
    generator = torch.Generator().manual_seed(seed)

    def randn(*shape, dtype=torch.float32):
        return torch.randn(shape, generator=generator, dtype=dtype)

    def randint(top, *shape):
        return torch.randint(top, shape, generator=generator)

    def layer_norm(x, weight, bias):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * weight + bias

    def softmax(x, dim):
        shifted = (x - x.amax(dim, keepdim=True).detach()).exp()
        return shifted / shifted.sum(dim, keepdim=True)

    def attention(q, k, v):
        return (q @ k.mT / math.sqrt(max(q.shape[-1], 1))).softmax(-1) @ v

    x, y, image, square = randn(4, 6), randn(4, 6), randn(2, 3, 5, 6), randn(4, 4)
    positive_definite = square @ square.T + 4 * torch.eye(4)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        modules = {
            "Linear": Sound(nn.Linear(6, 5), (x,)),
            "BatchNorm2d": Sound(nn.BatchNorm2d(3), (image,)),
            "GRU": Sound(nn.GRU(6, 2), (randn(3, 4, 6),)),
        }
    return {
        # Pointwise
        "sin": Sound(torch.ops.aten.sin.default, (x,), lambda x: torch.exp(1j * x.double()).imag.to(x.dtype)),
        "log": Sound(torch.log, (x.abs() + 0.1,)),
        "sqrt": Sound(torch.sqrt, (x.abs() + 0.1,)),
        "relu": Sound(F.relu, (x,), lambda x: x.clamp_min(0)),
        "abs": Sound(torch.abs, (x,), lambda x: torch.where(x < 0, -x, x)),
        "gelu": Sound(F.gelu, (x,)),
        "silu": Sound(F.silu, (x,), lambda x: x * x.sigmoid()),
        "softplus": Sound(F.softplus, (x,)),
        "floor": Sound(torch.floor, (3 * x,), lambda x: -torch.ceil(-x)),
        "clamp": Sound(torch.clamp, (x, -0.5, 0.5)),
        "div": Sound(torch.div, (x, y.abs() + 0.5)),
        "pow": Sound(torch.pow, (x.abs() + 0.5, y)),
        "atan2": Sound(torch.atan2, (x, y)),
        "maximum": Sound(torch.maximum, (x, y), lambda a, b: torch.stack([a, b]).amax(0)),
        "broadcast add": Sound(torch.add, (randn(4, 1), randn(6)), kwargs={"alpha": 2}),
        "where": Sound(torch.where, (x > 0, x, y)),
        "complex mul": Sound(torch.mul, (randn(5, dtype=torch.cfloat), randn(5, dtype=torch.cfloat))),
        "bitwise_xor": Sound(
            torch.bitwise_xor, (randint(100, 4, 6), randint(100, 4, 6)), lambda a, b: (a | b) - (a & b)
        ),
        # Reductions and scans
        "sum": Sound(torch.sum, (x, 1), lambda x, dim: x.flip(dim).sum(dim)),
        "prod": Sound(torch.prod, (x, 1)),
        "var": Sound(torch.var, (x, 1)),
        "amax": Sound(torch.amax, (x, 1), lambda x, dim: x.max(dim).values),
        "argmax": Sound(torch.argmax, (x, 1)),
        "median": Sound(torch.median, (randn(4, 7), 1)),
        "norm": Sound(torch.linalg.vector_norm, (x,)),
        "logsumexp": Sound(torch.logsumexp, (x, 1)),
        "cumsum": Sound(torch.cumsum, (x, 1)),
        "softmax": Sound(torch.softmax, (x, 1), softmax),
        "sort": Sound(torch.sort, (x,)),
        "topk": Sound(torch.topk, (x, 2)),
        # Indexing, views and sizes known only at run time
        "gather": Sound(torch.gather, (x, 1, randint(6, 4, 3))),
        "index_add": Sound(torch.index_add, (x, 0, torch.tensor([2, 0, 3]), randn(3, 6))),
        "embedding": Sound(F.embedding, (randint(4, 7), x), lambda ids, table: table[ids]),
        "cat": Sound(torch.cat, ([x, y], 1)),
        "transpose": Sound(torch.transpose, (x, 0, 1)),
        "nonzero": Sound(torch.nonzero, (x.relu(),)),
        "searchsorted": Sound(torch.searchsorted, (randn(9).sort().values, randn(5))),
        "add_": Sound(torch.ops.aten.add_.Tensor, (x, y)),
        # Linear algebra and layers
        "matmul": Sound(torch.matmul, (x, randn(6, 5)), lambda a, b: (a[:, :, None] * b).sum(1)),
        "solve": Sound(torch.linalg.solve, (square + 4 * torch.eye(4), randn(4, 3))),
        "cholesky": Sound(torch.linalg.cholesky, (positive_definite,)),
        "rfft": Sound(torch.fft.rfft, (x,)),
        "conv2d": Sound(F.conv2d, (image, randn(4, 3, 2, 2))),
        "max_pool2d": Sound(F.max_pool2d, (image, 2)),
        "interpolate": Sound(F.interpolate, (image,), kwargs={"scale_factor": 2, "mode": "bilinear"}),
        "layer_norm": Sound(lambda x, w, b: F.layer_norm(x, w.shape, w, b), (x, randn(6), randn(6)), layer_norm),
        "cross_entropy": Sound(F.cross_entropy, (x, randint(6, 4))),
        "attention": Sound(F.scaled_dot_product_attention, (randn(2, 5, 4), randn(2, 3, 4), randn(2, 3, 4)), attention),
        "dropout": Sound(F.dropout, (x,)),
        **modules,
    }
