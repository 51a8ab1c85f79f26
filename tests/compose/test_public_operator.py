"""Whatever looks at or extends an operator meets `library::name`, for every form, with and without gradients."""

import functools
import gc
import weakref
from typing import Annotated

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

import opwright as ow

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")

Vector = Annotated[Tensor, "n"]
CODE = """
template <class T> void square(ow::In<T, 1> x, ow::Out<T, 1> out, ow::Out<T, 1> slope) {
  for (int64_t i = 0; i < x.size(0); ++i) out(i) = x(i) * x(i), slope(i) = 2 * x(i);
}
"""
lib = ow.Library("seen", code=CODE)
runs = []  # a weak reference to the memory of each save that a wrapped function made


def square_and_slope(x):
    slope = 2 * x
    runs.append(weakref.ref(slope.untyped_storage()))
    return x * x, slope


@lib.elementwise("return x * x;")
def pointwise(x: Tensor) -> Tensor: ...


@lib.loop("out(i) = x(i) * x(i);", over={"i": "n"})
def loop(x: Vector) -> Vector: ...


@lib.kernel(cpu="square", saves={"slope": Vector}, dtypes=[torch.float32, torch.float64])
def kernel(x: Vector) -> Vector: ...


@lib.wrap(torch.square)
def wrapped(x: Vector) -> Vector:
    return x * x


@lib.wrap(square_and_slope, saves={"slope": Vector})
def saving(x: Vector) -> Vector: ...


@lib.wrap(lambda xs: ([x * x for x in xs], [2 * x for x in xs]), saves={"slopes": list[Vector]})
def listed(xs: list[Vector]) -> list[Vector]: ...


kernel.backward(lambda grad, slope: grad * slope)
saving.backward(lambda grad, slope: grad * slope)
listed.backward(lambda grad, slopes: [g * slope for g, slope in zip(grad, slopes, strict=True)])


@pytest.fixture(params=[pointwise, loop, kernel, wrapped, saving, listed], ids=lambda op: op.name)
def op(request):
    x = vector(True)
    call(request.param, x).sum().backward()  # the shortcuts exist once the code is loaded
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "gradient"])
def x(request):
    return vector(request.param)


def vector(requires_grad):
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=requires_grad)


def call(op, x, through=None):
    return (through or op)([x, x])[1] if op is listed else (through or op)(x)


def assert_gradient(y, x):
    if x.requires_grad:
        assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)


class Log(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace not in ("aten", "prim"):
            self.seen.append(func)
        return func(*args, **(kwargs or {}))


def test_a_mode_sees_the_public_overload(op, x):
    for through in (op, op.op, op.op.overloadpacket):
        with Log() as log:
            y = call(op, x, through)
        assert log.seen == [op.op]
        assert_close(y, x * x)
        assert_gradient(y, x)


def test_a_mode_sees_it_below_transforms_and_on_fake_tensors(op, x):
    function = functools.partial(call, op)
    with Log() as log:
        assert_close(torch.vmap(function)(x[None]), (x * x)[None])
        assert_close(torch.func.vjp(function, x)[0], x * x)
        function(x.to("meta"))
    with FakeTensorMode() as fake, log:
        function(fake.from_tensor(x))
    assert log.seen == [op.op] * 4


def test_a_flop_formula(op, x):
    with FlopCounterMode(display=False, custom_mapping={op.op.overloadpacket: lambda *_, **__: 7}) as counter:
        call(op, x)
    assert counter.get_total_flops() == 7


def checkpointed(op, x, saved):
    contexts = functools.partial(create_selective_checkpoint_contexts, saved)
    return checkpoint(lambda x: call(op, x + 0).sin(), x, use_reentrant=False, context_fn=contexts)


@pytest.mark.parametrize("is_saved", [False, True])
def test_selective_checkpointing(op, is_saved):
    x = vector(True)
    with Log() as log:
        gradient = torch.autograd.grad(checkpointed(op, x, [op.op] * is_saved).sum(), x)[0]
    assert_close(gradient, (x * x).cos() * 2 * x)
    assert log.seen.count(op.op) == (1 if is_saved else 2)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_checkpoint_holds_the_saves_only_with_the_result(is_saved):
    runs.clear()
    y = checkpointed(saving, vector(True), [saving.op] * is_saved)
    assert (runs[0]() is not None) == is_saved
    y.sum().backward()
    assert len(runs) == (1 if is_saved else 2)
    del y
    gc.collect()
    assert not any(run() for run in runs)


def negated(x):
    return [-each for each in x] if isinstance(x, list) else -x


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd"])
def test_a_kernel_of_the_users_runs_while_it_is_registered(op, x, key):
    with torch.library._scoped_library("seen", "IMPL") as library:
        library.impl(op.op, negated, key)
        for through in (op, op.op, op.op.overloadpacket):
            assert_close(y := call(op, x, through), -x)
            assert_gradient(y, x)
        assert_close(torch.vmap(functools.partial(call, op))(x[None]), -x[None])
        assert_close(torch.func.vjp(functools.partial(call, op), x)[0], -x)
        with torch.inference_mode():
            assert_close(call(op, x), -x)
    assert_close(call(op, x), x * x)


@pytest.mark.parametrize("op", [pointwise, kernel], indirect=True)
def test_a_kernel_of_the_users_in_a_compiled_graph(op, x):
    with torch.library._scoped_library("seen", "IMPL") as library:
        library.impl(op.op, negated, "CPU")
        torch.compiler.reset()
        y = torch.compile(op, backend="aot_eager", fullgraph=True)(x)
        assert_close(y, -x)
        assert_gradient(y, x)


def test_a_kernel_of_the_users_with_a_float_that_varies(lib):
    @lib.wrap(torch.mul)
    def scale(x: Vector, k: float) -> Vector: ...

    with torch.library._scoped_library(lib.name, "IMPL") as library:
        library.impl("scale", torch.add, "CPU")
        compiled = torch.compile(lambda x, k: scale(x, k), backend="aot_eager", fullgraph=True)
        assert [compiled(torch.ones(1), k).item() for k in (2.0, 3.0, 4.0)] == [3, 4, 5]


def test_a_backward_of_the_users(op):
    x = vector(True)
    with torch.library._scoped_library("seen", "FRAGMENT") as library:
        torch.library.register_autograd(op.op, lambda ctx, grad: negated(grad), lib=library)
        assert torch.autograd.grad(call(op, x).sum(), x)[0].tolist() == [-1] * 3


def test_register_autocast(op, x):
    with torch.library._scoped_library("seen", "FRAGMENT") as library:
        torch.library.register_autocast(op.op, "cpu", torch.float64, lib=library)
        with torch.autocast("cpu"):
            y = call(op, x)
        assert (y.dtype, call(op, x).dtype) == (torch.float64, torch.float32)
    assert_gradient(y, x)


def test_the_profiler(op, x):
    with torch.profiler.profile(record_shapes=True) as profile:
        assert_gradient(call(op, x), x)
    names = [event.name for event in profile.events() if event.name.startswith(("seen::", "opwright"))]
    has_own_backward = x.requires_grad and op in (pointwise, loop)
    assert names == [op.name] + [f"{op.name}_backward"] * has_own_backward


def test_tables_keep_an_operator_that_is_called_and_declared_again(lib):
    @lib.elementwise("return 2 * x;")
    def f(x: Tensor) -> Tensor: ...

    overload, packet, x = f.op, f.op.overloadpacket, torch.ones(1)
    table = {overload, packet}
    register_flop_formula(packet)(lambda *_, **__: 7)
    assert [overload(x).item() for _ in range(3)] == [2] * 3
    assert overload in table

    @lib.wrap(torch.neg)
    def f(x: Vector) -> Vector: ...

    assert (overload(x).item(), overload in table) == (-1, True)

    @lib.wrap(torch.add)
    def f(x: Vector, y: Vector) -> Vector: ...

    with FlopCounterMode(display=False) as counter:
        f(x, x)
    assert (counter.get_total_flops(), overload in table, packet in table) == (7, True, True)
