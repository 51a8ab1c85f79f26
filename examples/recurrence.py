"""h[t] = a[t] * h[t-1] + b[t], from h[-1] = 0. In torch this is a Python loop over time."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

lib = ow.Library("scan", sources=["recurrence.cpp", "recurrence.cu"])

Series = Annotated[Tensor, "*batch time width"]


@lib.kernel(cpu="recurrence_cpu", cuda="recurrence_cuda", batched=True)
def recurrence(a: Series, b: Series) -> Series:
    steps, h = [b[..., :0, :]], 0
    for t in range(b.shape[-2]):
        h = a[..., t : t + 1, :] * h + b[..., t : t + 1, :]
        steps.append(h)
    return torch.cat(steps, -2)


@lib.kernel(cpu="recurrence_backward_cpu", cuda="recurrence_backward_cuda", batched=True)
def recurrence_backward(grad_h: Series, a: Series, h: Series) -> tuple[Series, Series]: ...


@recurrence.backward
def _(grad, a, out):
    return recurrence_backward(grad, a, out)


def shift(series, by):
    """series[t - by], with zeros where that does not exist."""
    padded = torch.nn.functional.pad(series, (0, 0, 1, 1))
    return padded.narrow(-2, 1 - by, series.shape[-2])


# The backward runs the same recurrence from the end, so its own backward runs it forwards again.
# With that, derivatives of every order stay on the two kernels.
@recurrence_backward.backward
def _(grad, a, h, out):
    (for_a, for_b), grad_b = grad, out[1]
    carried = recurrence(a, for_a * shift(h, 1) + for_b)
    return carried, shift(carried, 1) * grad_b, shift(for_a * grad_b, -1)
