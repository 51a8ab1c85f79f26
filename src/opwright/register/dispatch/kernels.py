"""Defines a dispatcher operator whose kernels hand each call to an Operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opwright.register import modes, private, python, schema
from opwright.register.dispatch import caches, overrides, saves, sharding
from opwright.register.dispatch.target import Kernels
from opwright.register.forms import autocast
from opwright.register.schema import as_tuple, from_tuple

_OWN_KEYS = ("CompositeExplicitAutograd", "Autograd", "FuncTorchBatched", "AutocastCPU", "AutocastCUDA")


def register(
    namespace: str,
    name: str,
    signature: str,
    current: Callable[[], Kernels],
    bind: Callable[..., tuple[Any, ...]] | None = None,
) -> Any:
    """`bind` is given for a public operator, which has defaults and shows no saves."""
    op = schema.define(namespace, name, signature, [torch.Tag.pt2_compliant_tag])
    library, not_overridden = schema.fragment(namespace), overrides.absence_test(op)

    def complete(args: tuple[Any, ...]) -> tuple[Any, ...]:
        return bind(*args) if bind else args

    def without_saves(outputs: Any) -> Any:
        spec = current().spec
        return from_tuple(as_tuple(outputs)[: len(spec.results)]) if bind and spec.saves else outputs

    def hand_over_saves(outputs: Any) -> Any:
        if bind and current().spec.saves:
            saves.offer(current().spec, outputs if len(current().spec.outputs) > 1 else (outputs,))
        return without_saves(outputs)

    @private.untraced
    def run(*args: Any) -> Any:
        return hand_over_saves(current().run(*complete(args)))

    @private.untraced
    def fake(*args: Any) -> Any:
        caches.note_tracing()
        return hand_over_saves(current().fake(*complete(args)))

    @private.untraced
    def autograd(keys: Any, *args: Any) -> Any:
        operation, args = current(), complete(args)
        if bind and modes.decomposing.get():
            return python.decomposed(operation.spec, *args)
        if bind and sharding.is_sharded(args):
            return sharding.run_sharded(operation.spec, op, args)
        outputs = operation.autograd(keys, args)
        if outputs is not NotImplemented:
            return without_saves(outputs)
        if not bind:
            return operation.below_autograd(keys, args)
        if private.only_backend_follows(keys) and not_overridden():  # this avoids a second call into Python
            with private.below_autograd():
                return without_saves(operation.run(*args))
        return private.redispatch_below_autograd(op, keys, args)

    @private.untraced
    def batch(info: Any, axes: Any, *args: Any) -> Any:
        args = complete(args)
        batched = current().batch(bool(bind), info.batch_size, [*axes, *[None] * len(args)], args)
        outputs = without_saves(from_tuple(batched))
        return outputs, _first_axes(outputs)

    def autocasting(key: str) -> Callable[..., Any]:
        @private.untraced
        def kernel(*args: Any) -> Any:
            with private.without_autocast(key):
                return op(*autocast(current().spec, complete(args)))

        return kernel

    library.impl(name, run, "CompositeExplicitAutograd")
    library.impl(name, autograd, "Autograd", with_keyset=True)
    private.register_fake(library, name, fake)
    torch.library.register_vmap(op, batch, lib=library)
    for key in ("AutocastCPU", "AutocastCUDA") if bind or current().autocasts else ():
        library.impl(name, autocasting(key), key)
    if current().spec.mutated:  # torch's fallbacks for these expect the mutated tensor to be returned
        for key in ("Conjugate", "Negative"):
            library.impl(name, torch.library.fallthrough_kernel, key)
    for key in _OWN_KEYS if bind else ():
        private.allow_override(op, key)
    return op


def _first_axes(outputs: Any) -> Any:
    if isinstance(outputs, tuple | list):
        return type(outputs)(map(_first_axes, outputs))
    return None if outputs is None else 0
