"""The text of one C++ function, as it is being written."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator


class Function:
    """The body of a launch is a function of its own. What it needs from its caller becomes a parameter."""

    def __init__(self, caller: Function | None = None) -> None:
        self.caller = caller
        self.parameters: dict[str, str] = {}  # each declaration, and what the caller passes for it
        self.prologue: list[str] = []  # computes what is invariant, and declares what outlives an iteration
        self.names: dict[Hashable, str] = {}  # of values, buffers and strides
        self._lines: list[str] = []
        self._depth = 1
        self._task_start = 0, 1  # a line and its depth

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def start_task(self) -> None:
        self._task_start = len(self._lines), self._depth

    def for_each_task(self, text: str) -> None:
        """Puts a line where `start_task` was called, or else first."""
        position, depth = self._task_start
        self._lines.insert(position, "  " * depth + text)

    @contextlib.contextmanager
    def braces(self, head: str, end: str = "") -> Iterator[None]:
        if head == "else":
            self._lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + end)

    def text(self, head: str, *own_parameters: str) -> str:
        parameters = ", ".join((*own_parameters, *self.parameters))
        return "\n".join((f"{head}({parameters}) {{", *(f"  {each}" for each in self.prologue), *self._lines, "}"))
