"""The overlap check of kernels and of wrapped functions, against the addresses themselves."""

import itertools
import random
from typing import Annotated

import pytest
import torch
from torch import Tensor

import opwright as ow
from opwright.register.overlap import overlap, overlaps_itself


def addresses(tensor):
    steps = [[i * stride for i in range(size)] for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    starts = [tensor.data_ptr() + sum(offsets) * tensor.element_size() for offsets in itertools.product(*steps)]
    return [start + byte for start in starts for byte in range(tensor.element_size())]


DTYPES = [torch.uint8, torch.int16, torch.float32]
Any, Words = Annotated[Tensor, "*p"], Annotated[Tensor, "*q", torch.int16]
lib = ow.Library("overlaps", code="template <class T> void nothing(ow::Out<T, 1>, ow::In<int16_t, 1>) {}")


@lib.kernel(cpu="nothing", mutates_args=["a"], dtypes=DTYPES)
def kernel(a: Any, b: Words) -> None: ...


@lib.wrap(lambda a, b: None, mutates_args=["a"], dtypes=DTYPES)
def wrapped(a: Any, b: Words) -> None: ...


def refusal(op, a, b):
    try:
        op(a, b)
    except RuntimeError as error:
        return str(error).partition("a is mutated, but ")[2].removesuffix(" in memory. Pass a .clone().") or error
    return None


@pytest.mark.parametrize("op", [kernel, wrapped], ids=["kernel", "wrap"])
def test_random_views(op):
    rng, memory, outcomes = random.Random(0), bytearray(4096), set()

    def view(dtype):
        rank = rng.randrange(4)
        flat = torch.frombuffer(memory, dtype=dtype, offset=rng.randrange(40), count=512)
        return flat.as_strided(rng.choices(range(6), k=rank), rng.choices(range(20), k=rank))

    for _ in range(6000):
        a, b = view(rng.choice(DTYPES)), view(torch.int16)
        own = addresses(a)
        expected = len(set(own)) < len(own), not set(own).isdisjoint(addresses(b))
        assert (overlaps_itself(a), overlap(a, b)) == expected
        assert refusal(op, a, b) == ("its elements overlap" if expected[0] else "overlaps b" if expected[1] else None)
        outcomes.add(expected)
    assert len(outcomes) == 4


@pytest.mark.parametrize("op", [kernel, wrapped], ids=["kernel", "wrap"])
def test_windows_beside_a_strided_view(op):
    m = torch.zeros(12, dtype=torch.int16)
    assert refusal(op, m[1::3], m[0:10:2].unfold(0, 2, 1)) == "overlaps b"
    assert refusal(op, m[1::4], m[0:10:2].unfold(0, 2, 1)) is None


def test_the_cost_does_not_grow_with_the_tensors():
    matrix = torch.empty(2**30, 2**20, device="meta")
    base = matrix.data_ptr()
    assert matrix[:, 1].data_ptr() == base + 4
    assert not overlap(matrix[:, 0], matrix[:, 1])
    assert not overlap(matrix[:, ::2], matrix[:, 1::2].T)
    assert overlap(matrix[:, 5], matrix[-1])
    assert not overlaps_itself(matrix[::3, 1:])
