"""The derivatives of an elementwise body. Each is an elementwise operation in turn, so there are all orders."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from opwright.register import private
from opwright.register.native import Native
from opwright.register.operation import Operation, lock
from opwright.register.schema import as_tuple


class Derived:
    def __init__(self, operation: Operation) -> None:
        assert isinstance(operation.execute, Native)
        self.operation = operation
        self._native = operation.execute
        self._children: dict[str, Operation] = {}
        spec = operation.spec
        self._tensors = spec.tensors
        self._count = len(spec.parameters) - bool(spec.path)  # without the mask of needed results
        self._needs = functools.cache(self._mask)
        self._only_tensors = len(spec.tensors) == len(spec.parameters)

    def child(self, step: str) -> Operation:
        if step not in self._children:
            if step not in ("vjp", "jvp"):
                raise KeyError(step)
            with lock:
                spec, name = self.operation.spec.derivative(step), f"{self.operation.name}__{step}"
                child = Operation(spec, name, Native(spec, name, self._native.program))
                child.gradient = Derived(child)
                self._children.setdefault(step, child)
        return self._children[step]

    @functools.cached_property
    def _vjp(self) -> Callable[..., Any]:
        return self.child("vjp").call

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        passes = self._native.passes and self._native.passes.get(outputs.dtype)
        # A trace may outlive this body, so it calls the derivative.
        if passes and not self._needs(ctx.needs_input_grad) & ~passes and not private.dispatch_modes():
            ctx.passes_all = True  # every gradient is the incoming one, which autograd itself sums and casts
        elif self._only_tensors:
            ctx.save_for_backward(*args)
        else:
            ctx.save_for_backward(*[args[i] for i in self._tensors])
            ctx.scalars = [None if isinstance(value, Tensor) else value for value in args[: self._count]]

    def backward(self, ctx: Any, *grads: Tensor | None) -> Sequence[Tensor | None]:
        if len(grads) == 1 and grads[0] is None:  # the compiled code counts on a sole cotangent
            return [None] * len(self.operation.spec.parameters)
        if self._native.passes and hasattr(ctx, "passes_all"):
            return (
                grads * self._count
                if self._only_tensors
                else self._spread([None] * self._count, grads * len(self._tensors))
            )
        tensors, needs = ctx.saved_tensors, self._needs(ctx.needs_input_grad)
        passed = self._passed(tensors, grads[0], needs) if self._native.passes else None
        for bit in passed or ():
            needs ^= 1 << bit
        args = tensors if self._only_tensors else self._spread(ctx.scalars, tensors)
        found = self._vjp(*args, *grads, needs) if needs else (None,) * len(tensors)
        found = found if type(found) is tuple else (found,)
        if passed:
            found = list(map(passed.get, range(len(found)), found))
        return found if self._only_tensors else self._spread([None] * len(self.operation.spec.parameters), found)

    def _mask(self, wanted: tuple[bool, ...]) -> int:
        """The bits of the tensors that want a gradient."""
        return sum(wanted[i] << bit for bit, i in enumerate(self._tensors))

    def _passed(self, tensors: Sequence[Tensor], grad: Any, needs: int) -> dict[int, Tensor]:
        """By input, the gradients that equal the incoming one, in shape and dtype too."""
        passes = needs & self._native.passes.get(grad.dtype, 0)
        if not passes or private.dispatch_modes():
            return {}
        shape = grad.shape
        return {
            bit: grad
            for bit, tensor in enumerate(tensors)
            if passes >> bit & 1 and tensor.dtype is grad.dtype and tensor.shape == shape
        }

    def _spread(self, others: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        """`others`, with these values in the places of the tensor parameters."""
        spread = list(others)
        for i, value in zip(self._tensors, values, strict=True):
            spread[i] = value
        return spread

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        spec = self.operation.spec
        needs = primals[-1] if spec.path else (1 << len(spec.results)) - 1
        return as_tuple(self.child("jvp").op(*primals[: self._count], *(tangents[i] for i in self._tensors), needs))
