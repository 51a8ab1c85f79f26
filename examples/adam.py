"""One fused step of Adam: an operator that mutates its arguments."""

from typing import Annotated

from torch import Tensor

import opwright as ow

lib = ow.Library("optim", sources=["adam.cpp"])

Weights = Annotated[Tensor, "*shape"]
Moments = Annotated[Tensor, "*shape", ow.acc]


@lib.kernel(cpu="adam_cpu", mutates_args=("param", "mean", "variance"), batched=True)
def adam_step(
    param: Weights,
    grad: Weights,
    mean: Moments,
    variance: Moments,
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
) -> None: ...
