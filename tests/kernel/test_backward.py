"""The contract of @op.backward. It is the same for kernels and wrapped functions, and these need no compiler."""

from typing import Annotated

import numpy as np
import pytest
import torch
from torch import Tensor

import opwright as ow

Flat = Annotated[Tensor, "*s"]


def variable(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def product(lib):
    @lib.wrap(torch.mul)
    def product(x: Flat, y: Flat) -> Flat: ...

    return product


@pytest.mark.parametrize("opaque", [False, True])
def test_it_gets_what_it_asks_for_and_only_that_is_saved(lib, opaque):
    @lib.wrap(lambda x, index, bias, w, k, pad: (x * k, x.sum(0), x.sign()), saves={"sign": Annotated[Tensor, "n *r"]})
    def op(
        x: Annotated[Tensor, "n *r"],
        index: Annotated[Tensor, "", torch.int64],
        bias: Annotated[Tensor, "m"] | None,
        w: Annotated[Tensor, "", ow.acc],
        k: float,
        pad: tuple[int, int],
    ) -> tuple[Annotated[Tensor, "n *r"], Annotated[Tensor, "*r"]]: ...

    seen, saved = {}, []

    @op.backward(opaque=opaque)
    def _(needs, sign, r, n, m, k, pad, w, bias, grad):
        seen.update(locals())
        return grad[0] * k + grad[1], None, None

    x, w = torch.full((2, 3), -4.0, dtype=torch.bfloat16, requires_grad=True), torch.ones((), dtype=torch.bfloat16)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.tolist()) or t, lambda t: t):
        scaled, _ = op(x, torch.tensor(0), None, w, 5.0, (1, 2))
    scaled.sum().backward()
    assert saved == [1, [[-1] * 3] * 2]
    assert x.grad.tolist() == [[5] * 3] * 2
    assert [seen[name] for name in ("needs", "r", "n", "m", "k", "pad", "bias")] == [
        (True, False, False),
        (3,),
        2,
        None,
        5,
        (1, 2),
        None,
    ]
    assert (seen["needs"].x, seen["w"].dtype, seen["grad"][1].tolist()) == (True, torch.float32, [0] * 3)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda grad: grad, RuntimeError, "one gradient, or None, for each of x, y; it returned 1"),
        (
            lambda grad: (grad, grad[None]),
            RuntimeError,
            r"for y must have its shape, \(1,\); the backward returned \(1, 1\)",
        ),
        (lambda grad: (grad, 1.0), RuntimeError, "for y must be a tensor"),
        (
            lambda grad: (grad, None),
            NotImplementedError,
            "y requires grad, but the backward returned None for it",
        ),
    ],
)
def test_what_it_returns_is_checked(product, backward, error, message):
    product.backward(backward)
    with pytest.raises(error, match=message):
        product(variable(1), variable(2)).backward()


def test_what_it_asks_for_is_checked(lib, product):
    with pytest.raises(ow.DeclarationError, match="asks for z, but can have only grad, out, needs, x, y, s"):
        product.backward(lambda grad, z: None)
    with pytest.raises(ow.DeclarationError, match=r"cannot take \*args"):
        product.backward(lambda *args: None)

    @lib.wrap(torch.neg)
    def confusing(grad: Flat) -> Flat: ...

    with pytest.raises(ow.DeclarationError, match="grad has two meanings"):
        confusing.backward(lambda grad: grad)


def second_derivatives(op):
    x, y = variable(2), variable(3)
    return [
        lambda: torch.autograd.grad(torch.autograd.grad(op(x, y), x, create_graph=True)[0] * y, y)[0],
        lambda: torch.func.jacfwd(lambda y: torch.func.grad(lambda x: op(x, y).sum())(x) * y)(y),
    ]


def test_a_missing_derivative_raises_in_every_mode(product):
    x, y = variable(2), variable(3)
    out = product(x, y)
    for attempt in (out.backward, lambda: torch.func.jvp(product, (x, y), (x, y)), *second_derivatives(product)):
        with pytest.raises(NotImplementedError, match="product has no derivative"):
            attempt()


@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize("hidden_by", ["save", "opaque", "numpy", "operator"])
def test_a_second_derivative_that_torch_cannot_see_uses_the_reference_or_raises(lib, hidden_by, has_reference):
    def bare(x: Flat, y: Flat) -> Flat: ...

    def described(x: Flat, y: Flat) -> Flat:
        return x * y

    op = lib.wrap(lambda x, y: (x * y, y), saves={"copy": Flat})(described if has_reference else bare)

    @lib.wrap(torch.mul)
    def inner(x: Flat, y: Flat) -> Flat: ...

    def numpy(a, b):
        return torch.from_numpy(a.detach().numpy() * b.detach().numpy())

    if hidden_by == "save":
        op.backward(lambda grad, x, y, copy: (grad * copy, grad * x))
    else:
        multiply = {"opaque": torch.mul, "numpy": numpy, "operator": inner}[hidden_by]
        op.backward(opaque=hidden_by == "opaque")(lambda grad, x, y: (multiply(grad, y), multiply(grad, x)))
    for attempt in second_derivatives(op):
        if has_reference:
            assert attempt().item() == 6
        else:
            with pytest.raises(NotImplementedError):
                attempt()


def test_forward_mode_is_derived_from_the_backward(product):
    product.backward(lambda grad, x, y: (grad * y, grad * x))
    args = variable(2, 5), variable(3, 7)
    assert torch.autograd.gradcheck(product, args, check_forward_ad=True)
    assert [attempt().item() for attempt in second_derivatives(product)] == [6, 6]
    assert torch.func.jacfwd(torch.func.jacfwd(lambda x: product(x, x).sum()))(args[0]).tolist() == [[2, 0], [0, 2]]
    with torch.no_grad():
        assert torch.func.jacfwd(product)(*args).tolist() == [[3, 0], [0, 7]]


def test_complex_gradients(lib):
    @lib.wrap(torch.square, dtypes=[torch.complex128])
    def squared(z: Flat) -> Flat: ...

    squared.backward(lambda grad, z: 2 * grad * z.conj())
    z = torch.randn(2, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(squared, z, check_forward_ad=True)


def test_mutated_state_beside_a_gradient(lib):
    @lib.wrap(lambda x, seen: x * 2 + 0 * seen.add_(x), mutates_args=["seen"])
    def tracked(x: Flat, seen: Flat) -> Flat: ...

    tracked.backward(lambda grad: (2 * grad, None))
    x, seen = variable(3), torch.zeros(1, dtype=torch.float64)
    for function in (tracked, torch.compile(lambda x, seen: tracked(x, seen), fullgraph=True, backend="aot_eager")):
        assert torch.autograd.grad(function(x, seen), x)[0].item() == 2
    assert (seen.item(), seen.requires_grad) == (6, False)


def test_a_backward_that_torch_sees_only_in_part(lib):
    @lib.wrap(torch.sin)
    def sine(x: Flat) -> Flat:
        return x.sin()

    sine.backward(lambda grad, x: grad * torch.from_numpy(np.cos(x.detach().numpy())))
    assert torch.autograd.gradgradcheck(sine, variable(0.3, 2), check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(sine, variable(0.3, 2), check_forward_ad=True)


def test_a_reference_that_autograd_cannot_follow_gives_no_zeros(lib):
    @lib.wrap(torch.square)
    def squared(x: Flat) -> Flat:
        return x.detach() ** 2

    x = variable(3)
    for attempt in (
        lambda: squared(x).backward(),
        lambda: torch.func.jacrev(squared)(x),
        lambda: torch.func.jacfwd(squared)(x),
    ):
        with pytest.raises(NotImplementedError, match="cannot follow its reference"):
            attempt()


def test_a_reference_that_leaves_torch_in_part_gives_no_zeros(lib):
    @lib.wrap(lambda x: (x * x, 3 * x))
    def two(x: Flat) -> tuple[Flat, Flat]:
        return x * x, torch.from_numpy(3 * x.detach().numpy())

    @lib.wrap(torch.mul)
    def product(x: Flat, y: Flat) -> Flat:
        return x * x.new_tensor(y.tolist())

    x, y = variable(3), variable(3)
    for result in (two(x)[1], product(x, y)):
        with pytest.raises(NotImplementedError, match="cannot follow its reference"):
            result.sum().backward()
    assert torch.equal(torch.autograd.grad(product(x, y.detach()).sum(), x)[0], y)


def test_a_reference_may_have_a_constant_result_and_an_unused_input(lib):
    def formula(x, limit):
        return x * (x > limit), (x > limit).to(x.dtype)

    @lib.wrap(formula)
    def gated(x: Flat, limit: Flat) -> tuple[Flat, Flat]:
        return formula(x, limit)

    x, limit = variable(5), variable(5)
    found = torch.autograd.grad(sum(gated(x, limit)).sum(), (x, limit))
    torch.testing.assert_close(found, ((x > limit).to(x.dtype), torch.zeros_like(limit)))


def test_a_reference_gives_gradients_under_saved_tensor_hooks(lib):
    @lib.wrap(torch.mul)
    def product(x: Flat, y: Flat) -> Flat:
        return x * y

    x = variable(3)
    with torch.autograd.graph.save_on_cpu():
        assert torch.autograd.grad(product(x, x), x)[0].item() == 6


def test_forward_mode_through_a_backward_that_clips(lib):
    @lib.wrap(torch.clone)
    def clipped(x: Flat) -> Flat: ...

    clipped.backward(lambda grad: grad.clamp(-0.5, 0.5))
    assert torch.func.jvp(clipped, (variable(3),), (variable(2),))[1].item() == 2
