"""One immutable version of an operator, or of one of its derivatives, with its dispatcher kernels."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from opwright.declare.spec import Spec
from opwright.register import checks, modes, private, python, schema
from opwright.register.direct import DECLINED
from opwright.register.dispatch import batching, bypass, calling, kernels, rolling
from opwright.register.dispatch.public import PublicRoute
from opwright.register.forms import fake
from opwright.register.native import Native
from opwright.register.schema import as_tuple, from_tuple

lock = threading.RLock()  # held while anything is registered


class Gradient(Protocol):
    """How an operation is differentiated. Gradients and tangents go by the position of the parameter."""

    def save(self, ctx: Any, args: Sequence[Any], outputs: Any) -> None: ...

    def backward(self, ctx: Any, *grads: Tensor | None) -> Sequence[Tensor | None]: ...

    def tangents(self, duals: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]: ...

    def child(self, step: str) -> Operation:
        """An operation that the derivatives call."""


class _Dispatched(NamedTuple):
    """What the Autograd kernel hands to the Function, after the arguments."""

    below: Callable[[], Any]
    tangents: Sequence[Any]


class Operation:
    """`op` is a private dispatcher operator that returns the saves too; `call` is a quicker way to the same."""

    gradient: Gradient
    shortcut: Callable[..., Any] | None = None  # takes the place of the Autograd kernel while nothing traces
    autocasts = False  # whether `op` casts its arguments under autocast, as a public operator does
    route: PublicRoute | None = None  # a derivative has none

    def __init__(
        self, spec: Spec, name: str, execute: Callable[..., Any], describe: Callable[..., Any] | None = None
    ) -> None:
        self.spec = spec
        self.name = name
        self.execute = execute
        self.fake = describe or functools.partial(fake, spec)
        self.native = execute if isinstance(execute, Native) and not spec.mutated and not spec.lists else None
        self._op: Any = None

    @property
    def op(self) -> Any:
        if self._op is None:
            with lock:
                if self._op is None and self._is_unrolled:
                    self._op = rolling.Overload(self)
                elif self._op is None:
                    signature = schema.schema(self.spec.parameters, self.spec.outputs)
                    self._op = kernels.register(schema.PRIVATE, self.name, signature, lambda: self)
                    bypass.install(self._op, self.native, lambda: True)
        return self._op

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        return self.op if self._is_unrolled else calling.caller(self)

    @property
    def _is_unrolled(self) -> bool:
        return any(parameter.list_name for parameter in self.spec.parameters)

    def child(self, step: str) -> Operation:
        return self.gradient.child(step)

    @private.untraced
    def run(self, *args: Any) -> Any:
        """The results for real tensors, with no regard to autograd."""
        if not self.spec.mutated:
            return self.execute(*args)
        mutated: list[Tensor] = []
        for i in self.spec.mutated:
            mutated += (slots := () if args[i] is None else self.spec.parameters[i].kind.slots(args[i]))
            if any(map(Tensor.is_conj, slots)) or any(map(Tensor.is_neg, slots)):
                raise RuntimeError(
                    f"{self.spec.qualified_name}: {self.spec.parameters[i].name} is mutated, but is a conjugate or "
                    "negative view. Pass .resolve_conj().resolve_neg()."
                )
        try:
            return self.execute(*args)
        finally:  # a kernel that fails may have written already
            torch.autograd.graph.increment_version(mutated)

    def batch(self, public: bool, size: int, axes: Sequence[Any], args: Sequence[Any]) -> batching.Outputs:
        """For the public operator, the saves are None."""
        if not (public and self.route):
            return batching.batch(self.spec, self.call, self.fake, size, axes, args)
        return batching.batch(self.spec, functools.partial(self.route.call, self.spec), self.fake, size, axes, args)

    def below_autograd(self, keys: Any, args: tuple[Any, ...]) -> Any:
        if self.route and self.route.serves(self.spec, args):
            return self.route.below_autograd(self.spec, self.op, keys, args)
        return private.redispatch_below_autograd(self.op, keys, args)

    @functools.cached_property
    def apply(self) -> Callable[..., Any]:
        count, execute, save = len(self.spec.parameters), self.execute, self.gradient.save
        gradients, strided = self.gradient.backward, torch.strided
        native = self.native

        def forward(ctx: Any, *args: Any) -> Any:
            if len(args) != count:
                outputs, ctx.tangents = args[count].below(), args[count].tangents
            elif not native or (outputs := native.direct(*args)) is DECLINED:  # grad mode is off, so it never records
                outputs = execute(*args)
            ctx.set_materialize_grads(False)
            save(ctx, args[:count], outputs)
            return outputs

        def jvp(ctx: Any, *_: Any) -> Any:
            tangents, ctx.tangents = ctx.tangents, None
            return from_tuple(tangents)

        def backward(ctx: Any, *grads: Any) -> Any:
            for grad in grads:
                if grad is not None and grad.layout is not strided:
                    return backward(ctx, *(each if each is None else each.to_dense() for each in grads))
            return (*gradients(ctx, *grads), None)  # the last is for _Dispatched

        name = "".join(word.capitalize() for word in (*self.spec.name.split("_"), *self.spec.path))
        return private.autograd_function(name, forward=forward, backward=backward, jvp=jvp)

    def autograd(self, keys: Any, args: tuple[Any, ...]) -> Any:
        """The Autograd kernel. NotImplemented if there is nothing to differentiate."""
        if private.dispatch_modes():
            if private.in_dual_level():
                modes.traced_tangents.add(True)
        elif self.shortcut:
            return self.shortcut(*args)
        return self.differentiate(keys, args)

    def differentiate(self, keys: Any, args: tuple[Any, ...]) -> Any:
        spec = self.spec
        tensors = [i for i in spec.differentiable if args[i] is not None]
        grad_mode, forward_mode = torch.is_grad_enabled(), private.forward_grad_enabled()
        moving = [i for i in tensors if grad_mode and args[i].requires_grad]
        primals = list(args)
        tangents: list[Tensor | None] = [None] * len(args)
        dual = [i for i in tensors if forward_mode and private.has_tangent(args[i])]
        for i in dual:
            primals[i], tangents[i] = private.unpack_dual(args[i])
        if spec.mutated:
            self._check_mutation([*moving, *dual])
            # `run` sees only what lies inside a subclass or a transform's wrapper, which has a counter of its own.
            torch.autograd.graph.increment_version([args[i] for i in spec.mutated if args[i] is not None])
        if not (moving or dual) or not spec.has_float_result:
            return NotImplemented
        device = checks.common_device(spec, args)
        if spec.saves and spec.reference and device.type != "meta" and python.target_of(spec, device) is None:
            python.warn_of_reference(spec, device)
            saves = as_tuple(self.fake(*args))[len(spec.results) :]
            return (*python.call_reference(spec, args), *saves)

        def below() -> Any:
            # A Function turns both modes off, but the levels of torch.func beneath this one need them.
            with torch.set_grad_enabled(grad_mode), private.set_forward_grad(forward_mode):
                return self.below_autograd(keys, args)

        # Computed out here for the same reason: inside jvp, an outer jvp would see a constant.
        pushed = self.gradient.tangents(args, primals, tangents) if dual else ()
        with private.single_level():
            return self.apply(*args, _Dispatched(below, pushed))

    def _check_mutation(self, moving: Sequence[int]) -> None:
        spec = self.spec
        for i in moving:
            name = spec.parameters[i].name
            if i in spec.mutated:
                raise RuntimeError(
                    f"{spec.qualified_name}: {name} is mutated, but requires grad. "
                    "Call the operator under torch.no_grad(), or pass a detached tensor."
                )
            # A mutated tensor is treated as state with no gradient only if the author wrote a backward.
            if not getattr(self.gradient, "authored", False) and set(spec.mutated) & set(spec.differentiable):
                raise RuntimeError(
                    f"{spec.qualified_name}: {name} requires grad, but no gradient can flow through the mutated "
                    "arguments. Call the operator under torch.no_grad(), or pass a detached tensor."
                )
