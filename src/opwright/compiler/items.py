"""Turns the items of a procedure into ordinary loops, which are marked as parallel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from opwright.compiler.copier import Copier
from opwright.compiler.ir import Check, Procedure


class ItemLoops(Copier):
    """The copy has no items. Its body may hold the source's several times."""

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.items = []

    @contextlib.contextmanager
    def each_item(self) -> Iterator[None]:
        for each in self.source.body.statements:
            if isinstance(each, Check) and each.is_precondition:
                self.builder.append(Check(each.condition, each.message, each.place))
        with contextlib.ExitStack() as loops:
            for item in self.source.items:
                self.builder.place = ""
                loop = loops.enter_context(self.builder.loop(item.attribute, item.name))
                self.values[item], loop.is_parallel, loop.is_item = loop.index, True, True
            yield

    def check(self, check: Check) -> None:
        if not check.is_precondition:
            super().check(check)

    def run(self) -> Procedure:
        with self.each_item():
            self.block(self.source.body)
        return self.procedure(map(self.buffer, self.source.tensors))
