"""Takes the forward of sample_cuda.cu as it is. Its backward, its binding and its autograd.Function are not needed.

The kernel is written for float32 on a GPU. The operator also runs on the CPU, in every float dtype, to any order.
"""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("extension", sources=["sample_cuda.cu"])


@lib.loop("out = sample_forward(signal, where);")
def sample(
    signal: Annotated[Tensor, "*rows length"], where: Annotated[Tensor, "count"]
) -> Annotated[Tensor, "*rows count"]: ...


if __name__ == "__main__":
    signal = torch.randn(3, 10, dtype=torch.float64, requires_grad=True)
    where = torch.tensor([0.5, 2.25, 8.75], dtype=torch.float64, requires_grad=True)
    print(sample(signal, where))
    print("first derivatives are right:", torch.autograd.gradcheck(sample, (signal, where)))
    print("second derivatives are right:", torch.autograd.gradgradcheck(sample, (signal, where)))
