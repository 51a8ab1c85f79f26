"""Every kind of operator under every part of torch, against its reference under the same."""

from typing import Annotated

import pytest
import torch
from ncrelu import ncrelu
from pointwise import mish, swiglu
from recurrence import recurrence
from rms_norm import rms_norm
from torch import Tensor, func
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import opwright as ow

lib = ow.Library("composed")
Any = Annotated[Tensor, "*s"]


def through_numpy(function):
    return lambda *tensors: torch.from_numpy(function(*(tensor.detach().numpy() for tensor in tensors)))


@lib.wrap(through_numpy(lambda x, y: x * x * y))
def wrapped(x: Any, y: Any) -> Any:
    return x * x * y


@wrapped.backward(opaque=True)
def _(grad, x, y):
    return through_numpy(lambda g, x, y: 2 * g * x * y)(grad, x, y), through_numpy(lambda g, x: g * x * x)(grad, x)


@lib.wrap(through_numpy(lambda x: x**3))
def by_reference(x: Any) -> Any:
    return x**3


CASES = {
    mish: [(2, 3)],
    swiglu: [(2, 3), (3,)],
    ncrelu: [(2, 3)],
    rms_norm: [(2, 3), (3,)],
    recurrence: [(3, 2), (3, 2)],
    wrapped: [(2, 3), (2, 3)],
    by_reference: [(2, 3)],
}
pytestmark = pytest.mark.parametrize("op", CASES, ids=lambda op: op.__name__)


def inputs(op, *batch, **options):
    return [torch.randn(*batch, *shape, dtype=torch.float64, **options) for shape in CASES[op]]


def scalar(function):
    return lambda *args: function(*args).sin().sum()


def gradients(function, args):
    args = [arg.detach().requires_grad_() for arg in args]
    out = function(*args)
    return out, torch.autograd.grad(out.sin().sum(), args)


def every(args):
    return tuple(range(len(args)))


def dual_over_reverse(function, args):
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(arg.detach().requires_grad_(), arg.cos()) for arg in args]
        return [forward_ad.unpack_dual(g).tangent for g in torch.autograd.grad(scalar(function)(*duals), duals)]


def vjp_then_backward(function, args):
    """The second argument is a constant to torch.func, and a variable to autograd outside it."""
    args = [arg.detach().requires_grad_() for arg in args]
    out, pull = func.vjp(lambda first: function(first, *args[1:]), args[0])
    return torch.autograd.grad(pull(out)[0].sum(), args)


TRANSFORMS = {
    "grad": lambda f, args: func.grad(scalar(f), every(args))(*args),
    "jvp": lambda f, args: func.jvp(f, tuple(args), tuple(arg.cos() for arg in args)),
    "jacfwd": lambda f, args: func.jacfwd(f, every(args))(*args),
    "jacrev": lambda f, args: func.jacrev(f, every(args))(*args),
    "hessian": lambda f, args: func.hessian(scalar(f), every(args))(*args),
    "jacfwd twice": lambda f, args: func.jacfwd(func.jacfwd(scalar(f)))(*args),
    "jacrev twice": lambda f, args: func.jacrev(func.jacrev(scalar(f)), every(args))(*args),
    "jacrev of jacfwd": lambda f, args: func.jacrev(func.jacfwd(scalar(f)))(*args),
    "dual over reverse": dual_over_reverse,
    "vjp then backward": vjp_then_backward,
    "functionalize": lambda f, args: func.functionalize(f)(*args),
    "checkpoint": lambda f, args: gradients(lambda *a: checkpoint(f, *a, use_reentrant=False), args),
    "inference": lambda f, args: torch.inference_mode()(lambda: f(*(arg.clone() for arg in args)))(),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(op, name):
    args = inputs(op)
    torch.testing.assert_close(TRANSFORMS[name](op, args), TRANSFORMS[name](op.reference, args))


def test_through_torch_ops(op):
    args = inputs(op)
    for name in ("hessian", "inference"):
        torch.testing.assert_close(TRANSFORMS[name](op.op, args), TRANSFORMS[name](op.reference, args))


@pytest.mark.parametrize("mapped", [0, -1])
def test_vmap_and_per_sample_gradients(op, mapped):
    args = inputs(op)
    axes = [None] * len(args)
    args[mapped], axes[mapped] = inputs(op, 4)[mapped].movedim(0, 1), 1

    def mapped_values(f):
        return gradients(func.vmap(f, tuple(axes)), args)

    def per_sample(f):
        each = func.vmap(func.grad(scalar(f), every(args)), tuple(axes))
        return gradients(lambda *a: torch.cat([grad.flatten() for grad in each(*a)]), args)

    for transform in (mapped_values, per_sample):
        torch.testing.assert_close(transform(op), transform(op.reference))


def test_vmap_over_nothing(op):
    assert func.vmap(op)(*inputs(op, 0)).shape == (0, *op(*inputs(op)).shape)


def test_a_dispatch_mode_that_stays_on_inside_the_kernel(op):
    class Inside(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "aten":
                return func(*args, **(kwargs or {}))
            seen.append(func)
            with self:
                return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **(kwargs or {}))

    args, seen = inputs(op), []
    with Inside():
        out = op(*args)
    assert seen == [op.op]
    torch.testing.assert_close(out, op.reference(*args))


def test_a_sparse_incoming_gradient(op):
    def looked_up(f):
        return gradients(lambda *a: torch.nn.functional.embedding(torch.tensor([1, 1]), f(*a), sparse=f is op), args)

    args = inputs(op)
    torch.testing.assert_close(looked_up(op), looked_up(op.reference))


def test_meta(op):
    out, grads = gradients(op, inputs(op, device="meta"))
    assert out.is_meta
    assert [tensor.shape for tensor in (out, *grads)] == [op(*inputs(op)).shape, *CASES[op]]


def test_opcheck(op):
    assert set(torch.library.opcheck(op.op, inputs(op, requires_grad=True)).values()) == {"SUCCESS"}


def test_compile_with_dynamic_shapes(op):
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: op(*args), fullgraph=True, dynamic=True, backend="aot_eager")
    for growth, stance in ((2, "default"), (5, "fail_on_recompile")):
        args = [torch.randn([size + growth for size in shape], dtype=torch.float64) for shape in CASES[op]]
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(gradients(compiled, args), gradients(op.reference, args))


def test_export_records_the_public_name(op):
    args = inputs(op)
    shapes = [[torch.export.Dim.AUTO] * arg.dim() for arg in args]
    program = torch.export.export(op.module(), tuple(args), dynamic_shapes={"args": tuple(shapes)})
    for each in (program, program.run_decompositions()):
        assert [node.target for node in each.graph.nodes if isinstance(node.target, type(op.op))] == [op.op]
    args = [torch.randn([size + 2 for size in shape], dtype=torch.float64) for shape in CASES[op]]
    torch.testing.assert_close(gradients(program.module(), args), gradients(op.reference, args))


@pytest.mark.filterwarnings("ignore")
def test_tracers_see_the_public_operator(op):
    args, others = inputs(op), inputs(op)
    if hasattr(torch.jit, "trace"):  # 2.16 has none
        traced = torch.jit.trace(lambda *a: op(*a), tuple(args))
        assert op.name in str(traced.graph)
        torch.testing.assert_close(traced(*others), op.reference(*others))
    graph = torch.fx.symbolic_trace((lambda x: op(x)) if len(args) == 1 else (lambda x, y: op(x, y)))
    torch.testing.assert_close(graph(*others), op.reference(*others))
