"""An operator that takes lists. A kernel gets them whole; all else is done by an operation on their items."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from opwright.declare import lists
from opwright.declare.kinds import LIST
from opwright.declare.spec import Spec
from opwright.register import checks
from opwright.register.dispatch.rolling import Rolled
from opwright.register.operation import Operation, lock
from opwright.register.schema import from_tuple


class ListOperation(Operation):
    def __init__(self, spec: Spec, name: str, execute: Callable[..., Any], make: Callable[[int], Operation]) -> None:
        super().__init__(spec, name, execute, self._fake)
        self._make, self._made = make, dict[int, Operation]()
        self._rolled = Rolled(spec, self.items)
        self.apply = lambda *args: self._rolled.call("apply", args)

    def items(self, length: int) -> Operation:
        with lock:
            if length not in self._made:
                self._made[length] = self._make(length)
            return self._made[length]

    def child(self, step: str) -> Operation:
        if not (step.startswith("n") and step[1:].isdigit()):
            raise KeyError(step)
        return self.items(int(step[1:]))

    def run(self, *args: Any) -> Any:
        return self._nothing() if self._is_idle(args) else super().run(*args)

    def _fake(self, *args: Any) -> Any:
        checks.check_types(self.spec, args)
        return self._nothing() if self._is_idle(args) else self._rolled.fake(*args)

    def differentiate(self, keys: Any, args: tuple[Any, ...]) -> Any:
        return NotImplemented if self._is_idle(args) else self._rolled.autograd(keys, args)

    def batch(self, public: bool, size: int, axes: Sequence[Any], args: Sequence[Any]) -> Any:
        return self._rolled.batch(public, size, axes, args)

    def below_autograd(self, keys: Any, args: tuple[Any, ...]) -> Any:
        return self._rolled.below_autograd(keys, args) if self.route else super().below_autograd(keys, args)

    def _nothing(self) -> Any:
        return lists.roll_returned(self.spec.outputs, (), 0)

    def _is_idle(self, args: Sequence[Any]) -> bool:
        """Whether the lists are empty, and the operator writes nothing but lists."""
        spec = self.spec
        if lists.length_of(spec, args):
            return False
        if all(each.kind is LIST for each in (*spec.outputs, *(spec.parameters[i] for i in spec.mutated))):
            return True
        others = {i for i in spec.tensors if i not in spec.lists and args[i] is not None}
        if not others or (spec.generic and not others.intersection(spec.generic)):
            raise RuntimeError(
                f"{spec.qualified_name}: {spec.parameters[spec.lists[0]].name} is empty, so there is no tensor to "
                "take the result's device and dtype from. Skip the call."
            )
        return False


def on_items(spec: Spec, length: int, execute: Callable[..., Any]) -> Callable[..., Any]:
    """`execute` for the unrolled spec."""
    return functools.partial(_execute_on_items, spec, length, execute)


def _execute_on_items(spec: Spec, length: int, execute: Callable[..., Any], *items: Any) -> Any:
    return from_tuple(lists.unroll_returned(spec.outputs, execute(*lists.roll(spec.parameters, items, length))))
