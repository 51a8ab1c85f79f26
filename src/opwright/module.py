"""An operator as a layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


class OperatorModule(torch.nn.Module):
    """Its fixed arguments are attributes: a Parameter trains, and another tensor is a buffer.

    Saved models name this class and its attributes, so they stay as they are.
    """

    def __init__(self, operator: Callable[..., Any], parameters: Sequence[str], arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._operator = operator
        self._fixed = tuple(arguments)
        self._free = tuple(name for name in parameters if name not in arguments)
        for name, value in arguments.items():
            if name not in parameters:
                raise TypeError(f"{self._get_name()} has no parameter {name}; it has {', '.join(parameters)}.")
            if hasattr(self, name):
                raise TypeError(
                    f"{self._get_name()}: nn.Module uses the name {name}. Pass it in each call, or rename it."
                )
            if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(self._free):
            raise TypeError(f"{self._get_name()} takes {', '.join(self._free)}; got {len(args)} arguments.")
        given = {self._free[i]: value for i, value in enumerate(args)}
        return self._operator(**given, **{name: getattr(self, name) for name in self._fixed}, **kwargs)

    def _get_name(self) -> str:
        return str(getattr(self._operator, "name", "operator"))

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._fixed}
        return ", ".join(f"{name}={value!r}" for name, value in values.items() if not isinstance(value, torch.Tensor))
