"""The derivatives of an operator whose author wrote a backward."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opwright.declare.backward import Backward
from opwright.register import private, python
from opwright.register.backward_call import BackwardCall, Saved
from opwright.register.opaque import Opaque
from opwright.register.operation import Operation, lock
from opwright.register.reference import must_differentiate, push_forward
from opwright.register.schema import as_tuple


class Authored:
    authored = True

    def __init__(self, operation: Operation, backward: Backward) -> None:
        self.operation = operation
        self.spec = operation.spec
        self.call = BackwardCall(self.spec, backward)
        self.always_opaque = backward.opaque
        self.transparent = not backward.opaque and not backward.asks("save")  # torch can differentiate it, so far
        self._opaque: Opaque | None = None

    @property
    def opaque(self) -> Opaque:
        with lock:
            self._opaque = self._opaque or Opaque(self.operation, self.call)
        return self._opaque

    def child(self, step: str) -> Operation:
        if step != "backward":
            raise KeyError(step)
        return self.opaque.operation

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        saved = self.call.collect(args, as_tuple(outputs))
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in saved.args), *saved.outputs)
        ctx.rest = saved._replace(args=[None if isinstance(value, Tensor) else value for value in args], outputs=())

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        count, rest = len(self.spec.parameters), ctx.rest
        given = next((grad for grad in grads[: len(rest.results)] if grad is not None), None)
        if given is None:
            return (None,) * count
        filled = [
            given.new_zeros(shape, dtype=dtype) if grad is None else grad
            for grad, (shape, dtype) in zip(grads, rest.results, strict=False)
        ]
        tensors = ctx.saved_tensors
        args = [scalar if tensor is None else tensor for tensor, scalar in zip(tensors, rest.args, strict=False)]
        saved, needs = Saved(args, tensors[count:], *rest[2:]), ctx.needs_input_grad
        if torch.is_grad_enabled() or private.in_dual_level() or private.transforms_active():
            return tuple(self._differentiably(saved, filled, needs))
        return tuple((self.opaque if self.always_opaque else self.call)(saved, filled, needs))

    def _differentiably(self, saved: Saved, grads: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
        if self.transparent:
            # With a reference to turn to, a backward kernel that has no derivative should say so now.
            token = must_differentiate.set(self.spec.reference is not None)
            try:
                gradients = self.call(saved, grads, needs)
                if not self._loses_graph(saved, grads, needs, gradients):
                    return gradients
            except NotImplementedError:
                if self.spec.reference is None:
                    raise
            finally:
                must_differentiate.reset(token)
        gradients = self.opaque(saved, grads, needs)
        self.transparent = False
        return gradients

    def _loses_graph(self, saved: Saved, grads: Sequence[Tensor], needs: Sequence[bool], found: Sequence[Any]) -> bool:
        """Whether the backward ran code that autograd cannot see, such as a pybind function or NumPy."""
        if private.transforms_active() or private.dispatch_modes():  # there, such code fails by itself
            return False
        if all(gradient is None or gradient.requires_grad for gradient in found):
            return False
        with torch.enable_grad():
            return any(map(_is_cut_off, self.call(saved, [_seed(grad.shape, grad) for grad in grads], needs)))

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        spec, reason = self.spec, "the operator has saves or mutates its arguments"
        if not spec.saves and not spec.mutated:
            try:
                return self._transpose(primals, tangents)
            except NotImplementedError as error:
                reason = str(error).removeprefix(f"{spec.qualified_name}: ").rstrip(".")
        if spec.reference and not spec.mutated:
            return push_forward(self.operation, functools.partial(python.call_reference, spec), duals, primals)
        raise NotImplementedError(
            f"{spec.qualified_name}: forward mode cannot be derived from the backward ({reason}). "
            "Give the declaration a Python reference."
        )

    def _transpose(self, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Tensor | None]:
        """The backward is linear in the gradient, so its own gradient is the forward derivative."""
        if not self.transparent:
            raise NotImplementedError("torch cannot differentiate it")
        outputs = as_tuple(self.operation.op(*primals))
        token = must_differentiate.set(True)
        try:
            with torch.enable_grad():
                seeds = [_seed(output.shape, output) for output in outputs]
                found = self.call(self.call.collect(primals, outputs), seeds, [t is not None for t in tangents])
        finally:
            must_differentiate.reset(token)
        if any(map(_is_cut_off, found)):
            raise NotImplementedError("torch cannot differentiate it")
        pairs = [(g, t) for g, t in zip(found, tangents, strict=True) if g is not None and g.requires_grad]
        moving = [seed for seed in seeds if seed.requires_grad]
        if not pairs:
            return [torch.zeros_like(seed) if seed.requires_grad else None for seed in seeds]
        # torch.func's outer levels need the graph whatever the mode is here.
        inputs = [value for value in (*primals, *tangents) if isinstance(value, Tensor)]
        create = private.transforms_active() or (torch.is_grad_enabled() and any(t.requires_grad for t in inputs))
        pushed = iter(
            torch.autograd.grad(
                [g for g, _ in pairs], moving, [t for _, t in pairs], create_graph=create, materialize_grads=True
            )
        )
        return [next(pushed) if seed.requires_grad else None for seed in seeds]


def _seed(shape: torch.Size, like: Tensor) -> Tensor:
    floats = like.is_floating_point() or like.is_complex()
    return torch.ones(shape, dtype=like.dtype, device=like.device, requires_grad=floats)


def _is_cut_off(gradient: Tensor | None) -> bool:
    """A gradient that does not depend on its seed must be zero."""
    return gradient is not None and not gradient.requires_grad and bool(gradient.any())
