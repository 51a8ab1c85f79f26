"""Shows the dispatcher an operation on the items of lists as one on the lists, since a schema has at most 64 names."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.declare import lists
from opwright.declare.forms.shaped import with_form
from opwright.declare.spec import Spec
from opwright.register import schema
from opwright.register.dispatch import kernels
from opwright.register.dispatch.target import Dispatchable
from opwright.register.schema import as_tuple, from_tuple


class Rolled:
    """Takes lists, and hands their items to the operation that `items` gives for their length."""

    autocasts = False

    def __init__(self, spec: Spec, items: Callable[[int], Dispatchable]) -> None:
        self.spec, self._items = spec, items

    def call(self, method: str, args: Sequence[Any], *first: Any) -> Any:
        """With `first`, the method takes the arguments as one tuple after those."""
        length, items = lists.length_of(self.spec, args), lists.unroll(self.spec.parameters, args)
        function = getattr(self._items(length), method)
        outputs = function(*first, tuple(items)) if first else function(*items)
        if outputs is NotImplemented:
            return outputs
        return lists.roll_returned(self.spec.outputs, self._filled(length, items, as_tuple(outputs)), length)

    def _filled(self, length: int, items: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """A list cannot hold None, so an empty tensor stands for a gradient that is not needed."""
        declared = zip(self._items(length).spec.outputs, outputs, strict=False)
        tensors = (item for item in items if isinstance(item, torch.Tensor))
        like: Any = next(tensors, None)
        return [like.new_empty(0) if output is None and each.list_name else output for each, output in declared]

    def run(self, *args: Any) -> Any:
        return self.call("run", args)

    def fake(self, *args: Any) -> Any:
        return self.call("fake", args)

    def autograd(self, keys: Any, args: tuple[Any, ...]) -> Any:
        return self.call("autograd", args, keys)

    def below_autograd(self, keys: Any, args: tuple[Any, ...]) -> Any:
        return self.call("below_autograd", args, keys)

    def batch(self, public: bool, size: int, axes: Sequence[Any], args: Sequence[Any]) -> Sequence[Any]:
        outputs = self.call("batch", args, public, size, lists.unroll(self.spec.parameters, axes))
        return outputs if len(self.spec.outputs) > 1 else [outputs] * len(self.spec.outputs)


class Overload:
    """Defines the operator with lists, and is called like an overload that takes their items."""

    def __init__(self, operation: Dispatchable) -> None:
        flat = operation.spec
        spec = dataclasses.replace(flat, parameters=lists.rolled(flat.parameters), results=lists.rolled(flat.results))
        self._spec = with_form(spec, saves=lists.rolled(flat.saves))
        first = self._spec.parameters[self._spec.lists[0]].name
        self._length = sum(parameter.list_name == first for parameter in flat.parameters)
        rolled, signature = Rolled(self._spec, lambda _: operation), schema.schema(spec.parameters, self._spec.outputs)
        self._op = kernels.register(schema.PRIVATE, operation.name, signature, lambda: rolled)
        self.overloadpacket = self._op.overloadpacket

    def __call__(self, *items: Any) -> Any:
        return self._unrolled(self._op(*lists.roll(self._spec.parameters, items, self._length)))

    def redispatch(self, keys: Any, *items: Any) -> Any:
        return self._unrolled(self._op.redispatch(keys, *lists.roll(self._spec.parameters, items, self._length)))

    def _unrolled(self, returned: Any) -> Any:
        return from_tuple(lists.unroll_returned(self._spec.outputs, returned))
