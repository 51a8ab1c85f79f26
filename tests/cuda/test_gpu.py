"""What only a GPU can show: streams, graphs, devices and size."""

from typing import Annotated

import ncrelu
import pointwise
import pytest
import recurrence
import rms_norm
import torch
from torch import Tensor

import opwright as ow

pytestmark = pytest.mark.gpu


def training_step(x, weight):
    """Every kind of launch: vectors and their tail, strides, a summed gradient, scratch memory, fill and copies."""
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = rms_norm.rms_norm(pointwise.my_op(pointwise.square(x), weight), weight)
    y = ncrelu.ncrelu(recurrence.recurrence(x / 4, y).transpose(0, 1))
    return y.detach(), *torch.autograd.grad(y.sum(), (x, weight))


def inputs(device="cuda"):
    return torch.randn(3, 5, 67, device=device), torch.randn(67, device=device)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def test_a_side_stream():
    x, weight = inputs()
    expected, late = training_step(x, weight), torch.zeros_like(x)
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        training_step(x, weight)  # so that the allocator holds memory for this stream
        torch.cuda._sleep(2 * 10**9)  # a kernel on any other stream would meet the zeros
        late.copy_(x)
        actual = training_step(late, weight)
        assert not side.query(), "something waited for the GPU"
    side.synchronize()
    assert_same(actual, expected)


def test_graph_capture():
    x, weight = inputs()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        training_step(x, weight)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = training_step(x, weight)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(captured, training_step(x, weight))


@pytest.fixture
def noise(lib):
    @lib.loop("out(i) = scale() * x(i) * seed.uniform(i);", over={"i": "n"})
    def noise(x: Annotated[Tensor, "n"], scale: Annotated[Tensor, ""], seed: ow.Seed) -> Annotated[Tensor, "n"]: ...

    return noise


def test_cpu_numbers_do_not_wait_and_are_exact(noise):
    x, scale, seed = torch.ones(64, device="cuda"), torch.tensor(2.0), torch.tensor(2**62 + 1)
    expected = noise(x, scale.cuda(), seed.cuda())
    torch.cuda._sleep(2 * 10**9)
    actual, _ = noise(x, scale, seed), noise(x, scale, ow.seed())
    assert not torch.cuda.current_stream().query(), "something waited for the GPU"
    assert_same(actual, expected)


def test_a_captured_seed_draws_anew(noise):
    x, scale, graph = torch.ones(64, device="cuda"), torch.tensor(2.0), torch.cuda.CUDAGraph()
    noise(x, scale, ow.seed())
    with torch.cuda.graph(graph):
        captured = noise(x, scale, ow.seed())
    graph.replay()
    first = captured.clone()
    graph.replay()
    assert not torch.equal(first, captured)
    assert 1 < captured.max() < 2


def test_a_full_gpu():
    with pytest.raises(torch.OutOfMemoryError, match="pointwise::square: CUDA out of memory"):
        pointwise.square(torch.ones(1, device="cuda").expand(2**44))


def test_torch_compile():
    x, weight = inputs()
    model = lambda x: rms_norm.rms_norm(pointwise.mish(x), weight) * 2  # noqa: E731
    x.requires_grad_()
    results = [function(x) for function in (torch.compile(model, fullgraph=True), model)]
    assert_same(*results)
    assert_same(*(torch.autograd.grad(result.sum(), x) for result in results))


def test_the_tensors_device_need_not_be_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, weight = inputs("cuda:0")
    with torch.cuda.device(0):
        actual = training_step(x.to("cuda:1"), weight.to("cuda:1"))
        assert torch.cuda.current_device() == 0
    assert {tensor.device.index for tensor in actual} == {1}
    torch.testing.assert_close(actual, training_step(x, weight), check_device=False)
    with pytest.raises(RuntimeError, match=r"pointwise::my_op: y is on cuda:1, but x is on cuda:0"):
        pointwise.my_op(x, weight.to("cuda:1"))


def test_a_cpu_tensor_beside_a_cuda_tensor():
    with pytest.raises(RuntimeError, match=r"pointwise::my_op: y is on cpu, but x is on cuda"):
        pointwise.my_op(torch.ones(2, device="cuda"), torch.ones(2))


def test_an_error_in_the_authors_own_launch(make_library):
    code = "__global__ void k() {} void run(ow::In<float, 1>, ow::Out<float, 1>) { k<<<1, 2048, 0, ow::stream()>>>(); }"

    @make_library(cuda_code=code).kernel(cuda="run")
    def oversized(x: Annotated[Tensor, "n", torch.float32]) -> Annotated[Tensor, "n", torch.float32]: ...

    with pytest.raises(RuntimeError, match="oversized: CUDA error"):
        oversized(torch.ones(1, device="cuda"))
    torch.cuda.synchronize()


@pytest.mark.parametrize("skip", [0, 1], ids=["vectors", "strided"])
def test_more_than_2_31_elements(skip):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    x = torch.empty(2**31 + 1027 + skip, dtype=torch.float16, device="cuda").random_(40)[skip:]
    result = pointwise.square(x)
    assert all(torch.equal(part, own * own) for part, own in zip(result.split(2**28), x.split(2**28), strict=True))
    del result
    both = ncrelu.ncrelu(x.sub_(20).view(1, 1, -1))[0]
    for positive, negative, own in zip(both[0].split(2**28), both[1].split(2**28), x.split(2**28), strict=True):
        assert torch.equal(positive, own.clamp_min(0))
        assert torch.equal(negative, own.clamp_max(0))


def test_check_finds_nothing_wrong():
    assert ow.check(rms_norm.rms_norm, *inputs()).ok
