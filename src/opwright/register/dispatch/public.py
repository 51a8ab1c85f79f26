"""Sends an Operation's calls through its public operator, so that modes and users' kernels see `library::name`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.declare import lists
from opwright.declare.spec import Spec
from opwright.register import private
from opwright.register.dispatch import overrides, saves
from opwright.register.schema import as_tuple, from_tuple

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class PublicRoute:
    """One for each declaration. In its methods `flat` is the spec of the calling Operation, with lists unrolled."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.op: Any = None  # the public overload, while it stands for this declaration
        self.not_overridden: Callable[[], bool] = lambda: True

    def open(self, op: Any) -> None:
        self.op, self.not_overridden = op, overrides.absence_test(op)

    def close(self) -> None:
        self.op = None

    def call(self, flat: Spec, *args: Any) -> Any:
        """The results, and None for each save."""
        return from_tuple([*self._results(self.op, flat, args), *[None] * len(flat.saves)])

    def serves(self, flat: Spec, args: Sequence[Any]) -> bool:
        """Whether `below_autograd` can have the saves. A graph, a transform or a subclass needs them as outputs."""
        if self.op is None or not flat.saves:
            return self.op is not None
        if private.transforms_active():  # the level below the last transform comes here again
            return False
        tensors = [tensor for tensor in flat.flatten(args) if tensor is not None]
        are_plain = all(type(tensor) in _PLAIN or private.is_fake(tensor) for tensor in tensors)
        return (are_plain and not private.is_recording_graph()) or not self.not_overridden()

    def below_autograd(self, flat: Spec, with_saves: Any, keys: Any, args: Sequence[Any]) -> Any:
        """The results and the saves. `with_saves` is the private operator, which returns both."""

        def redispatch(*values: Any) -> Any:
            return private.redispatch_below_autograd(self.op, keys, values)

        if not flat.saves:
            return from_tuple(self._results(redispatch, flat, args))
        with saves.collecting() as runs:
            results = self._results(redispatch, flat, args)
        found = None if private.is_recording_graph() else saves.find(self.spec, runs, results)
        if found is None and flat.mutated:
            raise RuntimeError(
                f"{flat.qualified_name}: its kernel was replaced, so the backward lacks its saves, and a second run "
                "would mutate the arguments again. Register a backward too, with torch.library.register_autograd."
            )
        if found is None:
            outputs = private.redispatch_below_autograd(with_saves, keys, tuple(args))
            found = as_tuple(outputs)[len(results) :]
        return from_tuple([*results, *found])

    def _results(self, call: Callable[..., Any], flat: Spec, args: Sequence[Any]) -> list[Any]:
        spec = self.spec
        if spec.lists:
            name = spec.parameters[spec.lists[0]].name
            args = lists.roll(spec.parameters, args, sum(each.list_name == name for each in flat.parameters))
        return lists.unroll_returned(spec.results, call(*args))
