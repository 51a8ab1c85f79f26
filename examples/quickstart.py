import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("demo")


@lib.elementwise("""
    if (x > threshold) return x;
    return x * tanh(log1p(exp(x)));
""")
def mish(x: Tensor, threshold: float = 20.0) -> Tensor: ...


x = (torch.arange(-500_000, 500_001) / 125_000).requires_grad_()
y = mish(x)  # builds on first use
y.sum().backward()  # the gradient is derived from the C++

print("x:       ", x.detach()[::250_000])
print("mish(x): ", y.detach()[::250_000])
print("gradient:", x.grad[::250_000])
torch.testing.assert_close(y, torch.nn.functional.mish(x))
