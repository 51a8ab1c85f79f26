"""The kernels of by_hand.cpp as differentiable functions, for float32 on one thread."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("by_hand", sources=["by_hand.cpp"])

Grid = Annotated[Tensor, "rows cols"]
Pulse = Annotated[Tensor, "shots steps"]
Source = Annotated[Tensor, "shots 2", torch.int64]
Records = Annotated[Tensor, "shots steps cols"]
Laplacians = Annotated[Tensor, "shots steps rows cols"]
Scores = Annotated[Tensor, "edges heads"]
Offsets = Annotated[Tensor, "nodes", torch.int64]
Points = Annotated[Tensor, "count 3"]
Table = Annotated[Tensor, "levels slots features"]
Resolution = Annotated[Tensor, "levels", torch.int64]
Encoding = Annotated[Tensor, "count levels features"]


def kernel(function):
    return lib.kernel(cpu=function.__name__, dtypes=[torch.float32])(function)


@kernel
def wave_forward(speed: Grid, pulse: Pulse, source: Source) -> tuple[Records, Laplacians]: ...


@kernel
def wave_backward(grad: Records, speed: Grid, source: Source, laplacians: Laplacians) -> tuple[Grid, Pulse]: ...


@kernel
def edge_softmax_forward(scores: Scores, offsets: Offsets) -> Scores: ...


@kernel
def edge_softmax_backward(grad: Scores, result: Scores, offsets: Offsets) -> Scores: ...


@kernel
def hash_grid_forward(points: Points, table: Table, resolution: Resolution) -> Encoding: ...


@kernel
def hash_grid_backward(
    grad: Encoding, points: Points, table: Table, resolution: Resolution
) -> tuple[Points, Table]: ...


class Wave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, speed, pulse, source):
        records, laplacians = wave_forward(speed, pulse, source)
        ctx.save_for_backward(speed, source, laplacians)
        return records

    @staticmethod
    def backward(ctx, grad):
        return *wave_backward(grad, *ctx.saved_tensors), None


@edge_softmax_forward.backward
def _(grad, offsets, out):
    return edge_softmax_backward(grad, out, offsets)


@hash_grid_forward.backward
def _(grad, points, table, resolution):
    return hash_grid_backward(grad, points, table, resolution)


BY_HAND = {"wave": Wave.apply, "edge_softmax": edge_softmax_forward, "hash_grid": hash_grid_forward}
