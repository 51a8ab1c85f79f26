"""The layout of an explanation, and the words for the compiler's things."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

from opwright.compiler.ir import Buffer, For

_WIDTH = 110


class Report:
    def __init__(self, title: str) -> None:
        self._lines = [title]
        self._advice: dict[str, None] = {}
        self._said: set[tuple[str, str]] = set()
        self._topic = ""

    def section(self, heading: str) -> None:
        self._lines += ["", heading]
        self._said, self._topic = set(), ""

    def say(self, topic: str, text: str) -> None:
        """Adds a line, unless the section has it already."""
        if (topic, text) not in self._said:
            lead = f"  {topic if topic != self._topic else '':<10}"
            self._lines += textwrap.wrap(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * (len(lead) + 2))
            self._said.add((topic, text))
            self._topic = topic

    def advise(self, text: str) -> None:
        self._advice[text] = None

    def text(self) -> str:
        advice = (textwrap.fill(each, _WIDTH, initial_indent="  - ", subsequent_indent="    ") for each in self._advice)
        ending = ["", "What you could change", *(list(advice) or ["  Nothing stands out."])]
        return "\n".join((*self._lines, *ending, ""))


def line(place: str) -> str:
    """As in "ops.py:12"."""
    return Path(place).name if place else "the body"


def variable(name: str) -> str:
    """The author's name for a value, a loop's index or a buffer."""
    return name.partition(".")[0]


def loop_name(loop: For) -> str:
    index = variable(loop.index.name)
    if loop.is_item:
        return f"index {index}"
    return f"{line(loop.place)}, the loop" + (f" over {index}" if index not in ("", "loop") else "")


def buffer_name(buffer: Buffer | str, keeps_ending: bool = False) -> str:
    name = variable(buffer if isinstance(buffer, str) else buffer.name)
    name = name if keeps_ending else re.sub(r"_(packed|row|chunk)$", "", name)
    return re.sub(r"^_ow_(d|grad)_", "the gradient of ", name).replace("_ow_", "")


def size(count: float) -> str:
    """Of so many bytes."""
    unit, scale = next(each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 0)) if count >= each[1])
    return f"{count / scale:.3g} {unit}" if scale else f"{count:.0f} {unit}"


def listed(words: list[str]) -> str:
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last
