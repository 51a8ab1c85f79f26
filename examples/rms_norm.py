"""RMSNorm: a value saved for the backward, and float32 weights beside bfloat16 activations."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("rms", sources=["rms_norm.cpp", "rms_norm.cu"])

Rows = Annotated[Tensor, "*b d"]
Weight = Annotated[Tensor, "d", ow.acc]
PerRow = Annotated[Tensor, "*b", ow.acc]


@lib.kernel(cpu="rms_norm_cpu", cuda="rms_norm_cuda", saves={"rstd": PerRow}, batched=True)
def rms_norm(x: Rows, weight: Weight, eps: float = 1e-6) -> Rows:
    x = x.to(weight.dtype)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


# Not batched: the weight's gradient adds up over the rows.
@lib.kernel(cpu="rms_norm_backward_cpu", cuda="rms_norm_backward_cuda")
def rms_norm_backward(grad: Rows, x: Rows, weight: Weight, rstd: PerRow) -> tuple[Rows, Weight]: ...


@rms_norm.backward
def _(grad, x, weight, rstd):
    return rms_norm_backward(grad, x, weight, rstd)
