"""A model with a custom operator, exported for a process that has no opwright.

opwright build model.py    # libmodel.so
python model.py            # model.pt2, compiled.pt2 and sample.pt
python serve.py
"""

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("deploy")


@lib.elementwise("return x + pow(sin(alpha * x), 2) / alpha;")
def snake(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x + torch.sin(alpha * x) ** 2 / alpha


if __name__ == "__main__":
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), snake.module(alpha=2.0), torch.nn.Linear(16, 4)).eval()
    batch = torch.export.Dim("batch")
    program = torch.export.export(model, (torch.randn(3, 8),), dynamic_shapes=({0: batch},))
    torch.export.save(program, "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path="compiled.pt2")

    x = torch.randn(5, 8)
    with torch.no_grad():
        torch.save((x, model[2](snake.reference(model[0](x), 2.0))), "sample.pt")
