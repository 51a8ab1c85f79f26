"""Derivatives where the author gave none: from the Python reference, or not at all."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opwright.declare.spec import Spec
from opwright.register import private, python
from opwright.register.operation import Operation
from opwright.register.schema import as_tuple

Function = Callable[[Sequence[Any]], Sequence[Any]]  # from the arguments to the results

# While set, an operator with no derivative raises when it is recorded, not later when it is differentiated.
must_differentiate = contextvars.ContextVar("opwright_must_differentiate", default=False)


def from_reference(spec: Spec) -> Function:
    """The reference, refusing to be differentiated where autograd cannot follow it: that would give zeros."""

    def function(args: Sequence[Any]) -> Sequence[Any]:
        results = python.call_reference(spec, args)
        inputs = [args[i] for i in spec.differentiable if args[i] is not None]
        for moves in (_is_recorded, private.has_tangent):
            if any(map(moves, inputs)) and not any(moves(result) or not result.numel() for result in results):
                raise NotImplementedError(
                    f"{spec.qualified_name}: autograd cannot follow its reference from the inputs to a result, so it "
                    "has no derivative. Write the reference with torch calls, add a backward, or detach the inputs."
                )
        return results

    return function


def _is_recorded(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def pull_back(function: Function, args: Sequence[Any], wanted: Sequence[int], grads: Sequence[Any]) -> list[Any]:
    """The gradient for each argument that is wanted, and None for the others."""
    used = [i for i, grad in enumerate(grads) if grad is not None]
    gradients: list[Any] = [None] * len(args)
    if not used or not wanted:
        return gradients

    def selected(*tensors: Tensor) -> list[Tensor]:
        replaced = dict(zip(wanted, tensors, strict=True))
        results = function([replaced.get(i, value) for i, value in enumerate(args)])
        return [results[i] for i in used]

    tensors, seeds = [args[i] for i in wanted], [grads[i] for i in used]
    if private.transforms_active() and not private.inside_transform():
        found = torch.func.vjp(selected, *tensors)[1](seeds)
    else:
        found = _with_autograd(selected, tensors, seeds)
    for i, gradient in zip(wanted, found, strict=True):
        gradients[i] = gradient
    return gradients


def _with_autograd(
    function: Callable[..., list[Tensor]], tensors: list[Tensor], seeds: list[Tensor]
) -> Sequence[Tensor]:
    keep_graph = torch.is_grad_enabled() or private.transforms_active()
    with torch.enable_grad():
        variables = list(map(_variable, tensors))
        pairs = [pair for pair in zip(function(*variables), seeds, strict=True) if pair[0].requires_grad]
        if not pairs:
            return [torch.zeros_like(tensor) for tensor in tensors]
        results, moving = zip(*pairs, strict=True)
        return torch.autograd.grad(results, variables, moving, create_graph=keep_graph, materialize_grads=True)


def _variable(tensor: Tensor) -> Tensor:
    """An equal tensor that requires grad, apart from any other use of the same tensor."""
    view = tensor.view_as(tensor)
    # requires_grad_() is refused under torch.func, but a factory's argument is not.
    return (
        view if view.requires_grad else view * torch.ones((), dtype=view.dtype, device=view.device, requires_grad=True)
    )


def push_forward(operation: Operation, function: Function, duals: Sequence[Any], primals: Sequence[Any]) -> list[Any]:
    tangents: list[Any] = []
    for result in function(duals):
        if result is None or not is_inexact(result):
            tangents.append(None)
        else:
            primal, tangent = private.unpack_dual(result)
            tangents.append(torch.zeros_like(primal) if tangent is None else tangent)
    # A save needs some tangent, so that a backward which reads it knows to use the reference. The value is never used.
    saves = as_tuple(operation.fake(*primals))[len(tangents) :] if operation.spec.saves else ()
    return tangents + [save.fill_(math.nan) if is_inexact(save) else None for save in saves]


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class FromReference:
    def __init__(self, operation: Operation, function: Function, variables: Sequence[int]) -> None:
        self.operation = operation
        self.function = function
        self.variables = variables  # the arguments that the results depend on

    def child(self, step: str) -> Operation:
        raise KeyError(step)

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in args))
        ctx.scalars = [None if isinstance(value, Tensor) else value for value in args]

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        args = [
            scalar if tensor is None else tensor for tensor, scalar in zip(ctx.saved_tensors, ctx.scalars, strict=True)
        ]
        wanted = [i for i in self.variables if ctx.needs_input_grad[i]]
        return tuple(pull_back(self.function, args, wanted, grads[: len(self.operation.spec.results)]))

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        return push_forward(self.operation, self.function, duals, primals)


class Missing:
    def __init__(self, message: str) -> None:
        self.message = message

    def child(self, step: str) -> Operation:
        raise KeyError(step)

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        if must_differentiate.get():
            raise NotImplementedError(self.message)

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        raise NotImplementedError(self.message)

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError(self.message)
