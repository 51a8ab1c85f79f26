import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from adam import adam_step
from ncrelu import ncrelu
from nms import nms
from opencv_ops import box_blur, my_add
from recurrence import recurrence
from rms_norm import rms_norm
from torch.autograd import gradcheck, gradgradcheck

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def with_gradients(function, *args):
    args = [arg.detach().requires_grad_() for arg in args]
    out = function(*args)
    grad = torch.linspace(-1, 1, out.numel()).bfloat16().to(out.dtype).reshape(out.shape)
    return [out, *torch.autograd.grad(out, args, grad)]


def clamp_passes_at_the_bound():
    """It does in torch 2.13, and not from 2.14."""
    return bool(with_gradients(lambda x: x.clamp_min(0), torch.zeros(1))[1])


def test_ncrelu_row():
    out = ncrelu(torch.tensor([[1.4514, -0.8942, 0.9039]]))
    assert torch.equal(out, torch.tensor([[1.4514, 0, 0.9039, 0, -0.8942, 0]]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 5), (4, 3, 5, 7), (0, 3), (2, 0, 3), (1, 3, 70_001)])
def test_ncrelu_with_zeros_and_nan(shape, dtype):
    x = torch.randint(-2, 3, shape[::-1]).to(dtype).permute(*reversed(range(len(shape))))
    x[x == 2] = torch.nan

    def clamps(x):
        if clamp_passes_at_the_bound():
            return torch.cat([x.clamp(min=0), x.clamp(max=0)], 1)
        return torch.cat([torch.where(x == 0, x, clamped) for clamped in (x.clamp(min=0), x.clamp(max=0))], 1)

    expected = with_gradients(clamps, x)
    torch.testing.assert_close(with_gradients(ncrelu, x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(37,), (3, 50, 37), (0, 37)])
def test_rms_norm(shape, dtype):
    x, weight = torch.randn(shape).to(dtype), torch.randn(37).to(dtype)
    found = with_gradients(rms_norm, x, weight)
    expected = with_gradients(lambda x, w: F.rms_norm(x, (37,), w, 1e-6), x.double(), weight.double())
    torch.testing.assert_close(found, [tensor.to(dtype) for tensor in expected])


def test_rms_norm_under_autocast_keeps_float32_weights():
    linear, weight, x = torch.nn.Linear(8, 16), torch.randn(16, requires_grad=True), torch.randn(5, 8)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = linear(x)
        out = rms_norm(hidden, weight)
    out.sum().backward()
    expected = F.rms_norm(hidden.float(), (16,), weight, 1e-6)
    torch.testing.assert_close(out, expected.bfloat16())
    torch.testing.assert_close(weight.grad, torch.autograd.grad(expected.sum(), weight)[0])


def test_recurrence_and_its_second_derivatives():
    a, b = (torch.rand(2, 5, 300, dtype=torch.float64) for _ in range(2))
    products = a.cumprod(1)
    torch.testing.assert_close(recurrence(a, b), products * (b / products).cumsum(1))
    small = [tensor[..., :2].clone().requires_grad_() for tensor in (a, b)]
    assert gradcheck(recurrence, small, check_forward_ad=True)
    assert gradgradcheck(recurrence, small, check_fwd_over_rev=True)


def suppress(boxes, scores, threshold):
    corner, far = torch.maximum(boxes[:, None, :2], boxes[:, :2]), torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared, areas = (far - corner).clamp_min(0).prod(-1), (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    overlaps, left, kept = shared / (areas[:, None] + areas - shared), scores.argsort(descending=True, stable=True), []
    while len(left):
        kept.append(left[0].item())
        left = left[1:][overlaps[left[0], left[1:]] <= threshold]
    return kept


def random_boxes(count):
    corners = torch.rand(count, 2) * 3
    return torch.cat([corners, corners + 0.5 + torch.rand(count, 2)], 1), torch.rand(count)


class Detector(torch.nn.Module):
    def forward(self, boxes, scores):
        kept = nms(boxes, scores, 0.3)
        return kept, boxes[kept].sum(0)


def test_nms_eager_compiled_and_exported(tmp_path):
    count = torch.export.Dim("count")
    torch.export.save(
        torch.export.export(Detector(), random_boxes(9), dynamic_shapes=[{0: count}] * 2), tmp_path / "d.pt2"
    )
    compiled = torch.compile(Detector(), fullgraph=True, dynamic=True, backend="aot_eager")
    for detector in (Detector(), compiled, torch.export.load(tmp_path / "d.pt2").module()):
        for size in (200, 31, 1, 0):
            boxes, scores = random_boxes(size)
            kept = detector(boxes, scores)[0]
            assert (kept.dtype, kept.tolist()) == (torch.int64, suppress(boxes, scores, 0.3))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_adam_on_strided_parameters(backend):
    whole = torch.randn(70, 300)
    param, untouched = whole[:, ::2].t(), whole[:, 1::2].clone()
    twin = param.clone().requires_grad_()
    optimizer, (mean, variance) = torch.optim.Adam([twin], lr=0.1), torch.zeros(150, 70, 2).unbind(-1)

    def step(param, grad, mean, variance, number):
        adam_step(param, grad, mean, variance, number, lr=0.1)

    if backend:
        step, variance = torch.compile(step, fullgraph=True, backend=backend), variance.clone()
    for number in (1, 2, 3):
        twin.grad, version = torch.randn(150, 70), param._version
        optimizer.step()
        step(param, twin.grad, mean, variance, number)
        assert param._version > version
    torch.testing.assert_close(param, twin.detach())
    assert torch.equal(whole[:, 1::2], untouched)


@pytest.mark.slow
def test_under_inductor():
    def step(x, weight, boxes, scores):
        from pointwise import swiglu

        hidden = swiglu(recurrence(x.sigmoid(), rms_norm(x, weight)).transpose(0, 1), weight)
        return ncrelu(hidden).square().sum() + boxes[nms(boxes, scores)].sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for size in (5, 9):
        x, weight, boxes = torch.randn(3, size, 4), torch.randn(4), random_boxes(size + 10)
        found, expected = (with_gradients(lambda *a, f=f, b=boxes: f(*a, *b), x, weight) for f in (compiled, step))
        torch.testing.assert_close(found, expected)

    params = [[torch.ones(6, 4)[::2].t(), torch.full((4, 3), 2.0), torch.zeros(4, 3), torch.zeros(4, 3)] for _ in "ab"]
    adam_step(*params[0], 1)
    torch.compile(lambda *a: adam_step(*a, 1), fullgraph=True)(*params[1])
    torch.testing.assert_close(*params, rtol=0, atol=0)


@pytest.fixture(scope="module")
def opencv():
    if not shutil.which("pkg-config") or subprocess.run(["pkg-config", "--exists", "opencv4"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenCV is not installed (libopencv-dev)")


def test_opencv_add(opencv):
    a, b = torch.randn(3, 5, 7).permute(1, 2, 0), torch.randn(5, 14, 3)[:, ::2]
    torch.testing.assert_close(with_gradients(my_add, a, b), with_gradients(torch.add, a, b))
    assert torch.equal(torch.func.jvp(my_add, (a, b), (a, a))[1], 2 * a)
    assert my_add(a[:0], b[:0]).shape == (0, 7, 3)
    with pytest.raises(RuntimeError, match=r"my_add: b must have shape \(h, w, 3\) with h=5, w=7; got \(5, 7, 4\)"):
        my_add(a, torch.ones(5, 7, 4))
    with pytest.raises(RuntimeError, match="my_add: a must have dtype float32; got float64"):
        my_add(a.double(), b)


@pytest.mark.parametrize(("border", "mode"), [("replicate", "edge"), ("zeros", "constant")])
def test_opencv_filter(opencv, border, mode):
    image = torch.randint(0, 256, (9, 11, 2), dtype=torch.uint8)
    padded = np.pad(image.numpy().astype(float), [(1, 1), (2, 2), (0, 0)], mode)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), (0, 1)).mean((-1, -2))
    assert np.array_equal(box_blur(image, (3, 5), border).numpy(), expected.round())
    with pytest.raises(RuntimeError, match="border must be one of 'replicate', 'zeros'; got 'wrap'"):
        box_blur(image, border="wrap")
