"""An operator registered through TORCH_LIBRARY, with a CPU and a CUDA implementation. It needs nvcc."""

from pathlib import Path

import torch

import opwright as ow

here = Path(__file__).parent
ow.load("classic_add", [here / "add.cpp", here / "add.cu"], is_python_module=False)
add = torch.ops.classic.add
