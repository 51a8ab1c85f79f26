"""Elementwise operators. The C++ gives the value and every derivative; the Python body is only a reference."""

import torch
import torch.nn.functional as F
from torch import Tensor

import opwright as ow

lib = ow.Library("pointwise")


@lib.elementwise("return x * x;")
def square(x: Tensor) -> Tensor:
    return x * x


@lib.elementwise("return x + y;")
def add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


@lib.elementwise("return 3 * x - y;")
def my_op(x: Tensor, y: Tensor) -> Tensor:
    return 3 * x - y


@lib.elementwise("return 0.5 * x * (1 + erf(x * M_SQRT1_2));")
def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


@lib.elementwise("return gate * sigmoid(gate) * value;")
def swiglu(gate: Tensor, value: Tensor) -> Tensor:
    return gate * torch.sigmoid(gate) * value


@lib.elementwise("""
    if (x > threshold) return x;
    return x * tanh(log1p(exp(x)));
""")
def mish(x: Tensor, threshold: float = 20.0) -> Tensor:
    return torch.where(x > threshold, x, x * torch.tanh(F.softplus(x)))


if __name__ == "__main__":
    x = torch.tensor([1.0, 2.0, -3.0, 4.0], requires_grad=True)
    y = square(x)
    y.sum().backward()
    print("square:  ", y.tolist())
    print("gradient:", x.grad.tolist())
