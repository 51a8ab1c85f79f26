"""The derivatives of a loop operator.

Code exists for F, which is the operator or its tangent of some order, and for the backward G of each F. G's own
derivatives follow from those, since with J for F's tangent, the dot product of u and G(x, g) is that of g and J(x, u).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from opwright.register import modes
from opwright.register.native import Native
from opwright.register.operation import Operation, lock
from opwright.register.schema import as_tuple

Tensors = Sequence[Tensor | None]


def _like(tangent: Tensor | None, primal: Any) -> Tensor | None:
    """Torch lets a tangent have another dtype than its tensor."""
    return tangent if tangent is None or tangent.dtype == primal.dtype else tangent.to(primal.dtype)


class OfFunction:
    """The derivatives of an F."""

    def __init__(self, operation: Operation) -> None:
        assert isinstance(operation.execute, Native)
        self.operation, self._program = operation, operation.execute.program
        self._children: dict[str, Operation] = {}
        spec = self.spec = operation.spec
        self.count = len(spec.parameters) - bool(spec.path)  # without the mask of needed results
        self.floats = [i for i, result in enumerate(spec.results) if spec.may_be_float(result)]

    def child(self, step: str) -> Operation:
        if step not in self._children:
            if step not in ("vjp", "jvp"):
                raise KeyError(step)
            with lock:
                spec, name = self.spec.derivative(step), f"{self.operation.name}__{step}"
                child = Operation(spec, name, Native(spec, name, self._program))
                child.gradient = OfBackward(child, self) if step == "vjp" else OfFunction(child)
                self._children.setdefault(step, child)
        return self._children[step]

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        saves = outputs[len(self.spec.results) :] if self.spec.saves else ()
        ctx.mark_non_differentiable(*saves)
        ctx.save_for_backward(*self.spec.flatten(args), *saves)
        ctx.rest = self.spec.without_tensors(args)
        ctx.is_emulated = bool(modes.open_blocks) and modes.current.get().emulate

    def backward(self, ctx: Any, *grads: Tensor | None) -> Tensors:
        if ctx.is_emulated and not modes.current.get().emulate:  # a wheel's code for the CPU cannot use these saves
            with modes.changed(emulate=True):
                return self.backward(ctx, *grads)
        tensors, wanted = iter(ctx.saved_tensors), ctx.needs_input_grad
        args = self.spec.unflatten(ctx.rest, tensors)[: self.count]
        return self.pull([*args, *tensors], [grads[i] for i in self.floats], wanted)

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Tensors:
        pushed = dict(zip(self.floats, self.push(primals, tangents), strict=True))
        found = (pushed.get(i) for i in range(len(self.spec.outputs)))
        return [each if each is None or each.is_floating_point() else None for each in found]

    def pull(self, args: Sequence[Any], grads: Tensors, wanted: Sequence[bool]) -> list[Tensor | None]:
        """G, by the position of each parameter. `args` end with the saves."""
        gradients: list[Tensor | None] = [None] * len(self.spec.parameters)
        needs = sum(1 << bit for bit, i in enumerate(self.spec.differentiable) if wanted[i] and args[i] is not None)
        if needs and any(grad is not None for grad in grads):
            found = as_tuple(self.child("vjp").call(*args, *grads, needs))
            for i, gradient in zip(self.spec.differentiable, found, strict=True):
                gradients[i] = gradient
        return gradients

    def push(self, args: Sequence[Any], tangents: Tensors) -> Tensors:
        """J, for each result that may be a float. `tangents` go by the position of the parameter."""
        seeds = (_like(tangents[i], args[i]) for i in self.spec.differentiable)
        return as_tuple(self.child("jvp").op(*args[: self.count], *seeds, (1 << len(self.floats)) - 1))

    def curvature(self, args: Sequence[Any], along: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Tensors:
        """The derivative of G(x, grads) in x, along a direction. As a Hessian it is its own transpose."""
        tangent = self.child("jvp").gradient
        assert isinstance(tangent, OfFunction)
        seeds = [_like(along[i], args[i]) for i in self.spec.differentiable]
        if all(seed is None for seed in seeds):
            return [None] * self.count
        wanted = [*wanted[: self.count], *(False for _ in seeds)]
        return tangent.pull([*args[: self.count], *seeds], grads, wanted)[: self.count]


class OfBackward:
    """The derivatives of a G. Its parameters are F's, F's saves, the cotangents and the mask."""

    def __init__(self, operation: Operation, function: OfFunction) -> None:
        self.spec, self.function = operation.spec, function
        self._grads = slice(function.count + len(function.spec.saves), len(self.spec.parameters) - 1)

    def child(self, step: str) -> Operation:
        raise KeyError(step)

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None:
        ctx.save_for_backward(*self.spec.flatten(args))
        ctx.rest = self.spec.without_tensors(args)

    def backward(self, ctx: Any, *seeds: Tensor | None) -> Tensors:
        function, wanted = self.function, ctx.needs_input_grad
        args = self.spec.unflatten(ctx.rest, ctx.saved_tensors)
        along: list[Tensor | None] = [None] * function.count
        for i, seed in zip(function.spec.differentiable, seeds, strict=True):
            along[i] = seed
        gradients: list[Tensor | None] = [None] * len(args)
        gradients[: function.count] = function.curvature(args, along, args[self._grads], wanted)
        if any(wanted[self._grads]) and any(seed is not None for seed in seeds):
            pairs = zip(function.push(args, along), wanted[self._grads], strict=True)
            gradients[self._grads] = [pushed if is_wanted else None for pushed, is_wanted in pairs]
        return gradients

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Tensors:
        function, inputs = self.function, self.function.spec.differentiable
        wanted = [i in inputs and bool(primals[-1] >> inputs.index(i) & 1) for i in range(function.count)]
        by_inputs = function.curvature(primals, tangents, primals[self._grads], wanted)
        by_grads = function.pull(primals[: self._grads.start], tangents[self._grads], wanted)
        parts = [[part for part in (by_inputs[i], by_grads[i]) if part is not None] for i in inputs]
        return [sum(each[1:], each[0]) if each else None for each in parts]
