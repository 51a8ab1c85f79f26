"""Concatenated ReLU: shape arithmetic, and a backward that is a kernel too."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("ncrelu", sources=["ncrelu.cpp", "ncrelu.cu"])


@lib.kernel(cpu="ncrelu_cpu", cuda="ncrelu_cuda")
def ncrelu(x: Annotated[Tensor, "n c *rest"]) -> Annotated[Tensor, "n 2*c *rest"]:
    return torch.cat([x.clamp_min(0), x.clamp_max(0)], 1)


@lib.kernel(cpu="ncrelu_backward_cpu", cuda="ncrelu_backward_cuda")
def ncrelu_backward(
    grad: Annotated[Tensor, "n 2*c *rest"], x: Annotated[Tensor, "n c *rest"]
) -> Annotated[Tensor, "n c *rest"]:
    positive, negative = grad.split([x.shape[1]] * 2, 1)
    return torch.where(x >= 0, positive, 0) + torch.where(x <= 0, negative, 0)


@ncrelu.backward
def _(grad, x):
    return ncrelu_backward(grad, x)
