"""Shapes, strides and dtypes, against torch's own elementwise operators."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pointwise import add, my_op, square, swiglu
from torch import Tensor

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@st.composite
def strided(draw, shape, dtypes):
    """Small whole numbers, which every dtype holds exactly, in any order of axes and with gaps or repeats."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, 3, 0])) for _ in shape]
    padded = [shape[axis] * max(steps[axis], 1) + draw(st.integers(0, 1)) for axis in order]
    whole = torch.randint(0, 4, padded).to(draw(st.sampled_from(dtypes)))
    strides = [whole.stride(order.index(axis)) * steps[axis] for axis in range(len(shape))]
    return whole.as_strided(shape, strides)


@st.composite
def pairs(draw, dtypes):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 0, 2, 3]), max_size=3))
    shape.insert(draw(st.integers(0, len(shape))), draw(st.sampled_from([1, 7, 32, 130, 400, 1100])))

    def operand():
        own = [1 if draw(st.integers(0, 3)) == 0 else size for size in shape]
        return draw(strided(own[draw(st.sampled_from([0, 0, 0, 1, 4])) :], dtypes))

    return operand(), operand()


def significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()]


@settings(max_examples=400)
@given(pairs(FLOATS))
def test_values_and_gradients(pair):
    x, y = (tensor.requires_grad_() for tensor in pair)
    out = my_op(x, y)
    assert out.dtype == (x + y).dtype
    assert torch.equal(out.double(), 3 * x.double() - y.double())
    grad = torch.randint(-2, 3, out.shape[::-1]).to(out.dtype).permute(list(reversed(range(out.dim()))))
    for found, tensor, factor in zip(torch.autograd.grad(out, (x, y), grad), (x, y), (3, -1), strict=True):
        assert torch.equal(found, (factor * grad.double()).sum_to_size(tensor.shape).to(tensor.dtype))


@settings(max_examples=300)
@given(pairs([torch.float32]))
def test_layout_is_torchs_and_the_fake_kernels(pair):
    out = add(*pair)
    assert significant_strides(out) == significant_strides(torch.add(*pair))
    meta = add(*(torch.empty_strided(tensor.shape, tensor.stride(), device="meta") for tensor in pair))
    assert (meta.shape, meta.stride()) == (out.shape, out.stride())


@settings(max_examples=150)
@given(pairs([*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]))
def test_integers_promote_as_in_true_division(pair):
    out = my_op(*pair)
    assert out.dtype == torch.div(*pair).dtype == my_op(*(tensor.to("meta") for tensor in pair)).dtype
    assert torch.equal(out.double(), 3 * pair[0].double() - pair[1].double())


def test_integers_follow_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert square(torch.tensor([2**26 + 1])).item() == (2**26 + 1) ** 2
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(8, 16), (9, 19), (64, 40), (70, 333), (3, 200, 17)])
def test_a_transposed_input(dtype, shape):
    x = torch.randint(-20, 20, shape).to(dtype)
    y = torch.randint(-20, 20, x.mT.shape).to(dtype).mT
    assert torch.equal(my_op(x, y), 3 * x - y)
    assert torch.equal(my_op(y, x), 3 * y - x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [512, 544, 1056, 1057])
def test_long_rows_with_gaps_or_one_value_for_each(dtype, length):
    x, whole = (torch.randint(-20, 20, (3, 37, size)).to(dtype) for size in (length, length + 5))
    for y in (whole[..., 5:], whole[..., :1], whole[0, :, :1], whole[0, 0, 5:]):
        assert torch.equal(my_op(x, y), 3 * x - y)
        assert torch.equal(my_op(y, x), 3 * y - x)
        assert torch.equal(my_op(y.expand_as(x), whole[..., 1:2]), (3 * y - whole[..., 1:2]).expand_as(x))


def test_a_sum_saves_nothing_and_its_gradients_have_their_inputs_shapes_and_dtypes():
    x, y = torch.randn(4, 3, requires_grad=True), torch.randn(3).bfloat16().requires_grad_()
    grad, saved = torch.randn(4, 3), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        out = add(x, y)
    assert not saved
    torch.testing.assert_close(torch.autograd.grad(out, (x, y), grad), (grad, grad.sum(0).bfloat16()))


def test_channels_last_stays_so():
    x = torch.randn(2, 5, 4, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
    out = swiglu(x, torch.randn(5, 1, 1))
    assert out.stride() == torch.autograd.grad(out.sum(), x)[0].stride() == x.stride()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_convert_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(add(every, torch.zeros(1)), every.float() + 0, **exact)
    torch.testing.assert_close(square(every), every.float().square().to(dtype), **exact)
    other = every[torch.randperm(len(every))]
    torch.testing.assert_close(add(every, other), (every.float() + other.float()).to(dtype), **exact)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("rows", "length", "gap"), [(1, 64, 0), (1, 70_001, 0), (3, 96, 1), (5, 160, 3), (300, 449, 2), (2, 2112, 64)]
)
@pytest.mark.parametrize("needs", [(True, True), (False, True)])
def test_half_types_give_the_float32_result_rounded_once(dtype, rows, length, gap, needs):
    def tensor():  # at an odd offset, and with every kind of value
        whole = torch.randn(rows * (length + gap) + 1).to(dtype)
        whole[::7] = torch.randint(-(2**15), 2**15, whole[::7].shape, dtype=torch.int16).view(dtype)
        return whole[1:].view(rows, -1)[:, :length]

    def results(x, y, grad):
        args = [arg.detach().requires_grad_(need) for arg, need in zip((x, y), needs, strict=True)]
        out = swiglu(*args)
        return out, *torch.autograd.grad(out, [arg for arg in args if arg.requires_grad], grad)

    tensors = tensor(), tensor(), tensor()
    expected = [result.to(dtype) for result in results(*(each.float() for each in tensors))]
    torch.testing.assert_close(list(results(*tensors)), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(16, 65), (17, 64), (50, 130), (3, 40, 1100), (333, 257)])
def test_transposed_operands_in_whole_and_partial_tiles(dtype, shape):
    def small(*sizes):
        return torch.randint(-2, 3, sizes).to(dtype)

    x, y, z = small(*shape), small(*shape).mT.contiguous().mT, small(shape[-1]).requires_grad_()
    assert torch.equal(my_op(x, y), 3 * x - y)
    assert torch.equal(my_op(y, x), 3 * y - x)
    found = torch.autograd.grad(my_op(x.requires_grad_(), z), (x, z), y)
    torch.testing.assert_close(found, (3 * y, -y.double().sum_to_size(z.shape).to(dtype)), rtol=0, atol=0)


def test_rows_longer_than_the_buffers_of_many_operands(lib):
    X = Tensor

    @lib.elementwise("return a * b * c * d * e * f * g * h * i * j * k;")
    def product(a: X, b: X, c: X, d: X, e: X, f: X, g: X, h: X, i: X, j: X, k: X) -> X: ...

    for length in range(350, 390, 3):
        factors = torch.randn(11, length, dtype=torch.float64, requires_grad=True)
        grad = torch.randn(length, dtype=torch.float64)
        found, expected = (torch.autograd.grad(out, factors, grad) for out in (product(*factors), factors.prod(0)))
        torch.testing.assert_close(found, expected)


def test_autocast_leaves_dtypes_alone():
    x, y = torch.randn(3, requires_grad=True), torch.randn(3).bfloat16()
    with torch.autocast("cpu"):
        results = swiglu(x, y), swiglu(y, y), swiglu.op(x, y)
    torch.testing.assert_close(results, (swiglu(x, y), swiglu(y, y), swiglu(x, y)), rtol=0, atol=0)


def test_a_missing_incoming_gradient_is_not_multiplied_by_an_infinite_slope():
    class Cut(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    x = torch.tensor([torch.inf], requires_grad=True)
    (Cut.apply(square(x)) + x).backward()
    assert x.grad == 1


@pytest.mark.parametrize(
    "shapes",
    [
        ((700, 300), (300,)),
        ((700, 300), (700, 1)),
        ((70_000, 3), (3,)),
        ((700, 1), (300,)),
        ((2, 90_000), (90_000,)),
        ((9, 40, 700), (40, 1)),
        ((200_000,), ()),
    ],
)
def test_summed_gradients_are_accurate_and_the_same_for_any_number_of_threads(shapes):
    args = [torch.rand(shape, requires_grad=True) for shape in shapes]
    exact = [arg.detach().double().requires_grad_() for arg in args]
    expected = torch.autograd.grad(swiglu.reference(*exact).sum(), exact)
    before, runs = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            runs.append(torch.autograd.grad(swiglu(*args).sum(), args))
    finally:
        torch.set_num_threads(before)
    for one, three, wanted in zip(*runs, expected, strict=True):
        assert torch.equal(one, three)
        torch.testing.assert_close(one.double(), wanted, rtol=1e-6, atol=0)


def test_lazy_views_are_resolved():
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert x.is_neg()
    assert add(x, x).tolist() == [-4, 8]


def allocated_bytes(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_results_and_needed_gradients_are_allocated(dtype):
    x, y = torch.randn(256, 512, dtype=dtype).t().requires_grad_(), torch.randn(512, 512, dtype=dtype)[:, ::2]
    grad = torch.ones((), dtype=dtype).expand(512, 256)
    swiglu(x, y)
    assert allocated_bytes(lambda: torch.autograd.grad(swiglu(x, y), x, grad)) == 2 * x.nbytes


def test_only_inputs_are_saved():
    x, y, saved = torch.randn(3, requires_grad=True), torch.randn(3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        swiglu(x, y)
    assert [tensor.data_ptr() for tensor in saved] == [x.data_ptr(), y.data_ptr()]


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    x = torch.ones(2**31 + 77, dtype=torch.bfloat16)
    x[-3:] = torch.tensor([2, 3, 4])
    y = torch.zeros((), dtype=torch.float64, requires_grad=True)
    out = my_op(x, y)
    assert out[-4:].tolist() == [3, 6, 9, 12]
    assert out[:-3].amin() == out[:-3].amax() == 3
    out.backward(x)
    assert y.grad.item() == -(2**31 + 77 + 6)
