"""Maps each public operator name to its current Operation."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch

from opwright.declare.backward import Backward
from opwright.declare.fingerprint import fingerprint
from opwright.declare.lists import unrolled, unrolled_backward
from opwright.declare.spec import Spec
from opwright.errors import DeclarationError
from opwright.register import lists, private, python, schema, services
from opwright.register.autograd.authored import Authored
from opwright.register.autograd.derived import Derived
from opwright.register.autograd.loop import OfFunction
from opwright.register.autograd.reference import FromReference, Missing, from_reference
from opwright.register.dispatch import bypass, caches, kernels, overrides
from opwright.register.dispatch.public import PublicRoute
from opwright.register.native import Native, Program
from opwright.register.operation import Gradient, Operation, lock
from opwright.register.varying import varying

_operations: dict[str, Operation] = {}  # by private name
_versions: collections.Counter[str] = collections.Counter()
_public: dict[str, Public] = {}


class Public:
    """torch.ops.<library>.<name>, with one schema. It outlives the declarations that it forwards to."""

    def __init__(self, operation: Operation, signature: str, overload: int) -> None:
        spec = operation.spec
        self.signature = signature
        self.overload = overload
        self.operation: Operation | None = operation
        self._name = spec.qualified_name
        name = f"{spec.name}.v{overload + 1}" if overload else spec.name
        self.op = kernels.register(spec.library, name, signature, self._current, self._bind)

    def stand_for(self, operation: Operation | None) -> None:
        if self.operation and self.operation.route:
            self.operation.route.close()
        self.operation = operation
        if operation and operation.route:
            operation.route.open(self.op)
        bypass.install(self.op, operation.native if operation else None, overrides.absence_test(self.op), self._bind)

    def _current(self) -> Operation:
        if self.operation is None:
            raise RuntimeError(
                f"{self._name} was declared again with another signature. Look it up in torch.ops again."
            )
        return self.operation

    def _bind(self, *args: Any) -> tuple[Any, ...]:
        """Fills in the defaults, which the dispatcher leaves out when it calls Python."""
        return (*args, *(parameter.default for parameter in self._current().spec.parameters[len(args) :]))


def publish(spec: Spec, backward: Backward | None, program: Program) -> tuple[Operation, Any]:
    """Makes this the operator's current version. Returns it, and the public overload."""
    with lock:
        operation = _operation(spec, backward, program)
        signature = schema.schema(spec.parameters, spec.results, defaults=True)
        public = _public.get(spec.qualified_name)
        if public is None:
            _check_free(spec)
            public = Public(operation, signature, 0)
        elif public.signature != signature:
            # A definition cannot be destroyed safely, so a new overload takes its place.
            public.stand_for(None)
            private.keep_hash(public.op.overloadpacket)
            public = Public(operation, signature, public.overload + 1)
            private.make_default(public.op.overloadpacket, public.op)
        _operations[operation.name] = operation
        public.stand_for(operation)
        _public[spec.qualified_name] = public
        not_overridden = overrides.absence_test(public.op)
        caches.note_declaration(
            spec.qualified_name, lambda: f"{operation.name}:{fingerprint(spec, backward)}:{not_overridden()}"
        )
        return operation, public.op


def _check_free(spec: Spec) -> None:
    if hasattr(getattr(torch.ops, spec.library), spec.name):
        raise DeclarationError(
            f"{spec.qualified_name}: torch.ops.{spec.library}.{spec.name} exists already, and was not declared with "
            "opwright in this process. Rename the operator or the library."
        )


def _operation(spec: Spec, backward: Backward | None, program: Program) -> Operation:
    stem = f"{spec.library}_{spec.name}"
    _versions[stem] += 1
    name = f"{stem}_v{_versions[stem]}"
    execute = Native(spec, name, program) if spec.form.compiled else functools.partial(python.run_wrapped, spec)
    return _with_gradient(spec, name, execute, backward, PublicRoute(spec))


def _with_gradient(
    spec: Spec, name: str, execute: Callable[..., Any], backward: Backward | None, route: PublicRoute
) -> Operation:
    def on_items(length: int) -> Operation:
        own, run = backward and unrolled_backward(spec, backward, length), lists.on_items(spec, length, execute)
        return _with_gradient(unrolled(spec, length), f"{name}__n{length}", run, own, route)

    operation = lists.ListOperation(spec, name, execute, on_items) if spec.lists else Operation(spec, name, execute)
    operation.route = route
    if not spec.lists:
        operation.gradient = _gradient(operation, backward)
    return operation


def _gradient(operation: Operation, backward: Backward | None) -> Gradient:
    spec = operation.spec
    if backward:
        return Authored(operation, backward)
    if spec.form.derives:
        return OfFunction(operation) if spec.form.has_shapes else Derived(operation)
    if spec.reference and not spec.mutated:
        return FromReference(operation, from_reference(spec), spec.differentiable)
    return Missing(
        f"{spec.qualified_name} has no derivative. Add one with @{spec.name}.backward, give the declaration a Python "
        "reference, or detach its inputs."
    )


def _resolve(name: str) -> Any:
    """Private operators are defined on first use, which may be by a graph that torch.compile had cached."""
    stem, steps = name, []
    while stem and stem not in _operations:
        stem, _, step = stem.rpartition("__")
        steps.append(step)
    try:
        operation = _operations[stem]
        for step in reversed(steps):
            operation = varying(operation) if step == "varying" else operation.child(step)
    except KeyError:
        raise AttributeError(name) from None
    if f"{schema.PRIVATE}::{name}" in schema.defined:  # torch finds it by itself
        raise AttributeError(name)
    return operation.op.overloadpacket


getattr(torch.ops, schema.PRIVATE).__getattr__ = _resolve
services.define()
