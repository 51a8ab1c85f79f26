"""The derivatives of an operator whose author wrote a backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opwright.declare.backward import Backward
from opwright.register import private
from opwright.register.autograd.backward_call import BackwardCall, Saved
from opwright.register.autograd.opaque import Opaque
from opwright.register.autograd.reference import (
    NO_MEMORY,
    from_reference,
    is_inexact,
    must_differentiate,
    push_forward,
    reads_memory,
)
from opwright.register.operation import Operation, lock
from opwright.register.schema import as_tuple


class Authored:
    authored = True

    def __init__(self, operation: Operation, backward: Backward) -> None:
        self.operation = operation
        self.spec = operation.spec
        self.call = BackwardCall(self.spec, backward)
        self.always_opaque = backward.opaque
        self.transparent = not backward.opaque and not backward.asks("save")  # until differentiating it fails
        self._opaque: Opaque | None = None
        self._tried: set[tuple[bool, ...]] = set()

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
        ctx.save_for_backward(*self.spec.flatten(saved.args), *saved.outputs)
        ctx.rest = saved._replace(args=self.spec.without_tensors(args), outputs=())

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        count, rest = len(self.spec.parameters), ctx.rest
        given = next((grad for grad in grads[: len(rest.results)] if grad is not None), None)
        if given is None:
            return (None,) * count
        filled = [
            given.new_zeros(shape, dtype=dtype) if grad is None else grad
            for grad, (shape, dtype) in zip(grads, rest.results, strict=False)
        ]
        tensors, needs = iter(ctx.saved_tensors), ctx.needs_input_grad
        saved = Saved(self.spec.unflatten(rest.args, tensors), tuple(tensors), *rest[2:])
        if torch.is_grad_enabled() or private.in_dual_level() or private.transforms_active():
            return tuple(self._differentiably(saved, filled, needs))
        return tuple((self.opaque if self.always_opaque else self.call)(saved, filled, needs))

    def _differentiably(self, saved: Saved, grads: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
        if self.transparent and not self._reads_memory(saved, grads, needs):
            # Make a backward kernel with no derivative raise at once, so that the reference can be used.
            token = must_differentiate.set(self.spec.reference is not None)
            try:
                return self.call(saved, grads, needs)
            except RuntimeError as error:
                lacks_derivative = isinstance(error, NotImplementedError) and self.spec.reference is not None
                if not lacks_derivative and not NO_MEMORY.search(str(error)):
                    raise
            finally:
                must_differentiate.reset(token)
        gradients = self.opaque(saved, grads, needs)
        self.transparent = False
        return gradients

    def _reads_memory(self, saved: Saved, grads: Sequence[Tensor], needs: Sequence[bool]) -> bool:
        if tuple(needs) in self._tried:
            return False
        found = reads_memory(
            lambda wrap: self.call(
                saved._replace(args=wrap(saved.args), outputs=wrap(saved.outputs)), wrap(grads), needs
            )
        )
        if found is False:
            self._tried.add(tuple(needs))
        return bool(found)

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        spec, reason = self.spec, "the operator has saves or mutates its arguments"
        if (not spec.saves or spec.form.is_analysed) and not spec.mutated:  # the author asks for none of those
            try:
                return self._transpose(primals, tangents)
            except NotImplementedError as error:
                reason = str(error).removeprefix(f"{spec.qualified_name}: ").rstrip(".")
        if spec.reference and not spec.mutated:
            return push_forward(self.operation, from_reference(spec), duals, primals)
        raise NotImplementedError(
            f"{spec.qualified_name}: forward mode cannot be derived from the backward ({reason}). "
            "Give the declaration a Python reference."
        )

    def _transpose(self, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Tensor | None]:
        """The backward is linear in the gradient, so its own gradient is the forward derivative."""
        if not self.transparent:
            raise NotImplementedError("torch cannot differentiate it")
        outputs = as_tuple(self.operation.op(*primals))
        saved, needs = self.call.collect(primals, outputs), [tangent is not None for tangent in tangents]
        with torch.enable_grad():
            # At zero, a backward that clips its gradient is linear too.
            seeds = [torch.zeros(o.shape, dtype=o.dtype, device=o.device, requires_grad=is_inexact(o)) for o in outputs]
            if self._reads_memory(saved, seeds, needs):
                raise NotImplementedError("torch cannot differentiate it")
            token = must_differentiate.set(True)
            try:
                found = self.call(saved, seeds, needs)
            except RuntimeError as error:
                if NO_MEMORY.search(str(error)):
                    raise NotImplementedError("torch cannot differentiate it") from error
                raise
            finally:
                must_differentiate.reset(token)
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
