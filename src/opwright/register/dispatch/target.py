"""What the dispatcher's kernels and the fast path need of an Operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from opwright.declare.spec import Spec
from opwright.register.dispatch.public import PublicRoute
from opwright.register.native import Native


class Kernels(Protocol):
    spec: Spec
    autocasts: bool

    @property
    def fake(self) -> Callable[..., Any]: ...

    def run(self, *args: Any) -> Any: ...

    def autograd(self, keys: Any, args: tuple[Any, ...]) -> Any: ...

    def below_autograd(self, keys: Any, args: tuple[Any, ...]) -> Any: ...

    def batch(self, public: bool, size: int, axes: Sequence[Any], args: Sequence[Any]) -> Sequence[Any]: ...


class Dispatchable(Kernels, Protocol):
    name: str
    execute: Callable[..., Any]
    native: Native | None  # its code, if a call needs nothing else of it
    route: PublicRoute | None

    @property
    def op(self) -> Any: ...
