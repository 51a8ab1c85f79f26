"""The derivatives of an elementwise body. Each is an elementwise operation in turn, so there are all orders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from opwright.declare.elementwise import derivative
from opwright.register.native import Loader, Native
from opwright.register.operation import Operation, lock
from opwright.register.schema import as_tuple


class Derived:
    def __init__(self, operation: Operation, loader: Loader) -> None:
        self.operation = operation
        self.loader = loader
        self._children: dict[str, Operation] = {}
        spec = operation.spec
        self._tensors = spec.tensors
        self._count = len(spec.parameters) - bool(spec.path)  # without the mask of needed results
        self._only_tensors = len(spec.tensors) == len(spec.parameters)

    def child(self, step: str) -> Operation:
        if step not in self._children:
            if step not in ("vjp", "jvp"):
                raise KeyError(step)
            with lock:
                spec, name = derivative(self.operation.spec, step), f"{self.operation.name}__{step}"
                child = Operation(spec, name, Native(spec, name, self.loader))
                child.gradient = Derived(child, self.loader)
                self._children.setdefault(step, child)
        return self._children[step]

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        if self._only_tensors:
            ctx.save_for_backward(*args)
        else:
            ctx.save_for_backward(*[args[i] for i in self._tensors])
            ctx.scalars = [None if isinstance(value, Tensor) else value for value in args[: self._count]]

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        args, wanted, needs = ctx.saved_tensors, ctx.needs_input_grad, 0
        for bit, i in enumerate(self._tensors):
            needs |= wanted[i] << bit
        vjp = self.child("vjp").call
        if self._only_tensors:
            found = vjp(*args, *grads, needs)
            return found if type(found) is tuple else (found,)
        full = list(ctx.scalars)
        for i, tensor in zip(self._tensors, args, strict=True):
            full[i] = tensor
        gradients: list[Tensor | None] = [None] * len(self.operation.spec.parameters)
        for i, gradient in zip(self._tensors, as_tuple(vjp(*full, *grads, needs)), strict=True):
            gradients[i] = gradient
        return tuple(gradients)

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        spec = self.operation.spec
        needs = primals[-1] if spec.path else (1 << len(spec.results)) - 1
        return as_tuple(self.child("jvp").op(*primals[: self._count], *(tangents[i] for i in self._tensors), needs))
