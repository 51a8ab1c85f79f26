"""Non-maximum suppression: an integer result whose size only the kernel knows."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("detect", sources=["nms.cpp"])


@lib.kernel(cpu="nms_cpu", dtypes=(torch.float32, torch.float64))
def nms(
    boxes: Annotated[Tensor, "n 4"], scores: Annotated[Tensor, "n"], threshold: float = 0.5
) -> Annotated[Tensor, "k<=n", torch.int64]:
    """The indices of the boxes (x1, y1, x2, y2) that no better box overlaps by more than `threshold`, best first."""
