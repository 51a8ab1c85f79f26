"""What happens around a kernel, whatever its form: failures, devices and the layout of gradients."""

import math
import sys
import warnings
import weakref
from typing import Annotated

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import opwright as ow
from opwright.register import checks

Vector = Annotated[Tensor, "n"]
CODE = """
#include <vector>
void noisy(ow::In<float, 1> x, int64_t mode, ow::Out<float, 1> out) {
  puts("ran");
  fflush(stdout);
  if (mode == 1) ow::scratch<float>(int64_t(1) << 58);
  if (mode == 2) printf("%p", std::vector<char>(size_t(1) << 60).data());
  OW_CHECK(mode != 3, "CUDA out of memory. Tried to allocate 1 byte");
  OW_CHECK(false, "refused: no code is built for this");
}
"""


@pytest.fixture(scope="module")
def noisy():
    @ow.Library("calls", code=CODE).kernel(cpu="noisy", dtypes=[torch.float32])
    def noisy(x: Vector, mode: int = 0) -> Vector: ...

    noisy.backward(lambda grad: grad)
    return noisy


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_kernel_that_raises_runs_once(noisy, capfd, requires_grad):
    for call in (noisy, noisy, noisy.op, torch.compile(noisy, backend="aot_eager")):
        with pytest.raises(RuntimeError, match="calls::noisy: refused"):
            call(torch.ones(1, requires_grad=requires_grad))
        assert capfd.readouterr().out == "ran\n"


def test_running_out_of_memory_reads_as_it_does_in_torch(noisy, lib):
    @lib.elementwise("return x;")
    def same(x: Tensor) -> Tensor: ...

    x, words = torch.ones(1), "DefaultCPUAllocator: can't allocate memory"
    with pytest.raises(RuntimeError, match=words) as in_torch:
        x.expand(2**58).neg()
    for call in (lambda: same(x.expand(2**58)), lambda: noisy(x, 1), lambda: noisy(x, 2)):
        with pytest.raises(RuntimeError, match=f"::(same|noisy): .*{words}") as caught:
            call()
        assert caught.type is in_torch.type
    for call in (noisy, noisy.op):  # the runtime's words for a full GPU
        with pytest.raises(torch.OutOfMemoryError, match=r"calls::noisy: CUDA out of memory\."):
            call(x, 3)


def test_an_allocation_that_fails_for_another_reason_says_so(noisy, monkeypatch):
    def empty(*args, **kwargs):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    x = torch.ones(1)
    monkeypatch.setattr(torch, "empty", empty)
    with pytest.raises(RuntimeError, match=r"noisy: cannot allocate \d+ bytes on cpu .*: CUDA error: an ill") as caught:
        noisy(x, 1)
    assert "out of memory" not in str(caught.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_cpu_number_is_not_copied_to_a_gpu(lib, dtype):
    @lib.wrap(torch.mul)
    def scale(a: Annotated[Tensor, "", dtype], x: Vector) -> Vector: ...

    with torch._subclasses.FakeTensorMode():
        args = torch.ones((), dtype=dtype), torch.empty(3, device="cuda")
        graph = make_fx(lambda *args: checks.on_common_device(scale._spec, args))(*args)
        assert [(each.is_cuda, each.dtype) for each in graph(*args)] == [(True, dtype), (True, torch.float32)]
    assert "copy" not in graph.code


def test_a_cpu_number_may_stand_beside_another_device(lib):
    @lib.elementwise("return a * x;")
    def scale(a: Tensor, x: Tensor) -> Tensor: ...

    @lib.wrap(torch.mul)
    def wrapped(a: Annotated[Tensor, ""], x: Vector) -> Vector: ...

    for op in (scale, wrapped):
        assert op(torch.tensor(2.0), torch.ones(3, device="meta")).is_meta
        with torch._subclasses.FakeTensorMode():
            assert op(torch.tensor(2.0), torch.empty(3, device="cuda")).is_cuda
    with pytest.raises(RuntimeError, match="Move them to one device"):
        scale(torch.ones(1), torch.ones(3, device="meta"))


@pytest.mark.parametrize("body", ["return x * w;", "return x + w;"])
def test_ddp_accepts_the_gradient_of_a_channel_parameter(lib, tmp_path, capfd, body):
    @lib.elementwise(body)
    def op(x: Tensor, w: Tensor) -> Tensor: ...

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    module = op.module(w=torch.nn.Parameter(torch.ones(1, 3, 1, 1)))
    for device in ("cpu", "meta"):
        w = module.w.detach().to(device).requires_grad_()
        given = x.to(device)
        assert torch.autograd.grad(op(given, w), w, given)[0].stride() == w.stride()
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            torch.nn.parallel.DistributedDataParallel(module)(x).backward(x)
    finally:
        torch.distributed.destroy_process_group()
    assert "strides" not in capfd.readouterr().err


def scaling(lib, gradient):
    if gradient == "derived":

        @lib.elementwise("return rate * x * x + shift;")
        def op(x: Tensor, rate: float, shift: float = 0.5) -> Tensor: ...

        return op

    @lib.wrap(lambda x, rate, shift: rate * x * x + shift)
    def op(x: Vector, rate: float, shift: float = 0.5) -> Vector:
        return rate * x * x + shift

    if gradient == "authored":
        op.backward(lambda grad, x, rate: math.sqrt(4 * rate * rate) * grad * x)
    return op


@pytest.mark.parametrize(
    ("gradient", "backend"),
    [
        *((gradient, "aot_eager") for gradient in ("derived", "authored", "reference")),
        ("derived", "eager"),
        pytest.param("derived", "inductor", marks=pytest.mark.slow),
    ],
)
def test_a_scheduled_float_does_not_recompile(lib, gradient, backend):
    op, counter = scaling(lib, gradient), CompileCounterWithBackend(backend)
    torch.compiler.reset()
    step = torch.compile(lambda x, rate: op(x, rate).sin(), backend=counter, fullgraph=True)
    x = torch.randn(5, dtype=torch.float64, requires_grad=True)
    for i in range(1, 13):
        found, expected = step(x, 1 / (i + 0.1)), (x * x / (i + 0.1) + 0.5).sin()
        assert_close(found, expected, rtol=1e-14, atol=1e-14)
        assert_close(*(torch.autograd.grad(each.sum(), x) for each in (found, expected)), rtol=1e-13, atol=1e-13)
    assert counter.frame_count == 2  # as for torch's own operators: a constant at first, and then a symbol


@pytest.fixture(scope="module")
def affine():
    @ow.Library("direct").elementwise("return negate ? -a * x - n : a * x + n;")
    def affine(x: Tensor, a: float = 2.0, n: int = 1, negate: bool = False) -> Tensor: ...

    affine(torch.ones(1))
    return affine


def test_plain_calls_skip_the_dispatcher(affine):
    """It fails if a new torch has moved what register/direct.py looks for. Calls would be right, but slower."""
    direct, x = affine._operation.native.direct, torch.ones(2)
    assert direct(x, 3, 2, True).tolist() == [-5, -5]
    with torch.inference_mode():
        assert direct(x.clone(), 3.0, 2, False).tolist() == [5, 5]
    assert direct(torch.nn.Parameter(x), 3.0, 2, False) is ...
    for odd in (torch._neg_view(x), x.to("meta"), x.to_sparse(), torch._efficientzerotensor(2), x.tolist()):
        assert direct(odd, 3.0, 2, False) is NotImplemented
    for scalars in ((3.0, 2**63, False), (2**70, 2, False), (3.0, 2.0, False), (3.0, 2, 1), (3.0, 2)):
        assert direct(x, *scalars) is NotImplemented


@pytest.mark.parametrize("through_ops", [False, True])
def test_whatever_watches_a_call_still_sees_it(affine, through_ops):
    call, x, seen = affine.op if through_ops else affine, torch.ones(2), []

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Dispatches(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    for mode in (Functions, Dispatches):
        with mode():
            call(x)
    assert seen == [affine.op] * 2
    with torch.profiler.profile() as profile:
        call(x)
    assert any("affine" in event.name for event in profile.events())
    assert call(torch._neg_view(x)).tolist() == [-1, -1]
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(call(forward_ad.make_dual(x, x))).tangent.tolist() == [2, 2]


def test_a_compiled_graph_that_enters_forward_mode_keeps_its_tangents(affine):
    @torch.compile(backend="eager", fullgraph=True)
    def slope(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(affine(forward_ad.make_dual(x, x))).tangent

    assert [slope(torch.ones(1)).item() for _ in range(2)] == [2, 2]


def test_an_overload_follows_a_new_declaration(lib):
    for factor in (2, 3):

        @lib.elementwise(f"return {factor} * x;")
        def op(x: Tensor) -> Tensor: ...

        for call in (op.op, op.op.overloadpacket):
            assert [call(torch.ones(1)).item() for _ in range(3)] == [factor] * 3
        assert op.op(x=torch.ones(1)) == op.op(torch.ones(1).double()) == factor
        assert op.op(torch.ones(1, requires_grad=True)).grad_fn


def test_calls_leak_no_reference(affine):
    x = torch.ones(2)
    before = sys.getrefcount(x), x._use_count()
    result = weakref.ref(affine(x))
    assert result() is None
    assert (sys.getrefcount(x), x._use_count()) == before
