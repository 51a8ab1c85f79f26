"""Settings that hold for the calls of one thread."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple


class Mode(NamedTuple):
    """The fields of runtime::Mode, and what counts emulated launches."""

    emulate: bool = False
    schedule: int = 0
    fill: int = -1
    counter: tuple[Any, int] | None = None  # the fields of abi::Counter


DEFAULT = Mode()
current = contextvars.ContextVar("opwright_mode", default=DEFAULT)
decomposing = contextvars.ContextVar("opwright_decomposing", default=False)  # tracers see references, not operators
open_blocks: list[None] = []  # in any thread; while there are none, a call need not look at `current`
# Has an item once a graph has been traced in forward mode. It may enter a dual level without Python's knowledge.
traced_tangents: set[bool] = set()


@contextlib.contextmanager
def changed(**fields: Any) -> Iterator[None]:
    token = current.set(current.get()._replace(**fields))
    open_blocks.append(None)
    try:
        yield
    finally:
        open_blocks.pop()
        current.reset(token)
