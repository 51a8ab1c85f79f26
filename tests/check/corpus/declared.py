"""Faults in opwright's own kind of operator."""

from typing import Annotated

import torch
from torch import Tensor

import opwright as ow

from .fault import planted, randn

lib = ow.Library("planted", sources=["kernels.cpp", "kernels.cu"])

Vector = Annotated[Tensor, "n"]
Matrix = Annotated[Tensor, "n d"]
Rows = Annotated[Tensor, "*b d"]
VECTOR, MATRIX = randn(32), randn(4, 8)


def reduction(name, kind, probe, reference, **options):
    def declaration(x: Matrix, fixed: bool) -> Vector:
        return reference(x)

    declaration.__name__ = declaration.__qualname__ = name
    globals()[name] = planted(kind, probe, MATRIX)(lib.kernel(**{"cpu": name, **options})(declaration))


def pointwise(name, kind, probe, reference, **options):
    def declaration(x: Vector, fixed: bool) -> Vector:
        return reference(x)

    declaration.__name__ = declaration.__qualname__ = name
    globals()[name] = planted(kind, probe, VECTOR)(lib.kernel(**{"cpu": name, **options})(declaration))


reduction("mean_off_by_one", "value", "example", lambda x: x.mean(1))
reduction("sum_drops_tail", "size", "sizes", lambda x: x.sum(1))
reduction("sum_of_one_block", "size", "sizes", lambda x: x.sum(1))
reduction("sum_fails_on_empty", "size", "sizes", lambda x: x.sum(1))
reduction("sum_in_narrow_type", "precision", "dtypes", lambda x: x.sum(1))
reduction("sum_onto_garbage", "unwritten", "example", lambda x: x.sum(1))
reduction("max_starts_at_zero", "special-value", "values", lambda x: x.amax(1))
reduction("one_pass_variance", "precision", "dtypes", lambda x: x.var(1, correction=0))
reduction("missing_barrier", "race", "cuda", lambda x: x.sum(1), cpu="row_sum", cuda="missing_barrier")
pointwise("tail_unwritten", "unwritten", "sizes", lambda x: 2 * x)
pointwise("writes_past_end", "out-of-bounds", "sizes", lambda x: 2 * x)
pointwise("reads_past_end", "out-of-bounds", "sizes", lambda x: x + torch.cat([x, x.new_zeros(1)])[1:])
pointwise("relu_hides_nan", "special-value", "values", torch.relu)
pointwise("sign_of_zero", "special-value", "values", torch.sign)
pointwise("float_math_on_doubles", "precision", "dtypes", torch.tanh)
pointwise("scan_split_among_threads", "threads", "threads", lambda x: x.cumsum(0))
pointwise("keeps_state", "nondeterminism", "example", lambda x: x.cumsum(0))
pointwise("grid_rounded_down", "cuda", "cuda", lambda x: 2 * x, cpu="twice", cuda="grid_rounded_down")


# The rest have no reference.


@planted("special-value", "values", MATRIX)
@lib.kernel(cpu="softmax_overflows")
def softmax_overflows(x: Matrix, fixed: bool) -> Matrix: ...


@planted("vmap", "vmap", MATRIX)
@lib.kernel(cpu="centre", batched=True)
def falsely_batched(x: Rows, fixed: bool) -> Rows: ...


@planted("gradient", "values", MATRIX)
@lib.kernel(cpu="product")
def product_divides(x: Matrix, fixed: bool) -> Vector: ...


@lib.kernel(cpu="product_backward")
def product_backward(grad_out: Vector, x: Matrix, fixed: bool) -> Matrix: ...


@product_divides.backward
def _(grad, x, fixed):
    return product_backward(grad, x, fixed)


@planted("gradient", "values", MATRIX)
@lib.kernel(cpu="row_max")
def ties_counted_twice(x: Matrix, fixed: bool) -> Vector: ...


@lib.kernel(cpu="row_max_backward")
def row_max_backward(grad_out: Vector, x: Matrix, fixed: bool) -> Matrix: ...


@ties_counted_twice.backward
def _(grad, x, fixed):
    return row_max_backward(grad, x, fixed)


@planted("gradient", "gradient", VECTOR)
@lib.kernel(cpu="twice")
def lost_factor(x: Vector, fixed: bool) -> Vector: ...


@lost_factor.backward
def _(grad, fixed):
    return 2 * grad if fixed else grad


@planted("gradient", "gradient", VECTOR)
@lib.kernel(cpu="twice")
def zero_gradient(x: Vector, fixed: bool) -> Vector: ...


@zero_gradient.backward
def _(grad, fixed):
    return 2 * grad if fixed else torch.zeros_like(grad)


@planted("gradient", "values", VECTOR.abs() + 0.1)
@lib.elementwise("return x < 0 ? 0.1 * x : x;")
def wrong_for_negatives(x: Tensor, fixed: bool) -> Tensor: ...


@wrong_for_negatives.backward
def _(grad, x, fixed):
    return torch.where(x < 0, (0.1 if fixed else 0.01) * grad, grad)


Bytes = Annotated[Tensor, "n", torch.uint8]


@planted("index-overflow", "huge", (40 * VECTOR.abs()).to(torch.uint8))
@lib.kernel(cpu="int32_count")
def int32_count(x: Bytes, fixed: bool) -> Bytes: ...
