"""Operators that call OpenCV. `packages` finds its headers and libraries; on Debian, install libopencv-dev."""

from typing import Annotated, Literal

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("vision", sources=["opencv_ops.cpp"], packages=["opencv4"])

Image = Annotated[Tensor, "h w 3", torch.float32]
Pixels = Annotated[Tensor, "h w c", torch.uint8]


@lib.kernel(cpu="my_add")
def my_add(a: Image, b: Image) -> Image:
    return a + b


@my_add.backward
def _(grad):
    return grad, grad


@lib.kernel(cpu="box_blur")
def box_blur(
    image: Pixels, size: tuple[int, int] = (3, 3), border: Literal["replicate", "zeros"] = "replicate"
) -> Pixels:
    """The mean over a window of `size`, which is (height, width)."""
