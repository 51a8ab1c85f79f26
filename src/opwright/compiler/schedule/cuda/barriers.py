"""Decides where a team waits, in the code between its sweeps: only where one thread may need what another has done."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.ir import Buffer, Statement, Store


class Touched(NamedTuple):
    """Buffers that all of a team see."""

    read: frozenset[Buffer] = frozenset()
    written: frozenset[Buffer] = frozenset()
    by_first: frozenset[Buffer] = frozenset()  # written by the first thread alone

    def __or__(self, other: Touched) -> Touched:
        return Touched(self.read | other.read, self.written | other.written, self.by_first | other.by_first)

    def among(self, buffers: Collection[Buffer]) -> Touched:
        return Touched(*(each.intersection(buffers) for each in self))

    def clashes(self, other: Touched) -> bool:
        """Whether a barrier must stand between the two."""
        return any(
            a.written & (b.read | b.written | b.by_first) or a.by_first & b.read
            for a, b in ((self, other), (other, self))
        )


def touched(statements: Iterable[Statement], private: Collection[Buffer]) -> Touched:
    """As if any thread might run these statements."""
    read, written = set[Buffer](), set[Buffer]()
    for each in ir.walk(*statements):
        buffers = (b for b in ir.buffers(each) if b.role is not ir.Role.INPUT and b not in private)
        (written if isinstance(each, Store | ir.Allocate | ir.Grow) else read).update(buffers)
    return Touched(frozenset(read), frozenset(written))
