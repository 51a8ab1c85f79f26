"""Lets Ctrl-C stop a loop that may never end."""

from __future__ import annotations

from collections.abc import Container

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure
from opwright.compiler.terms import Term

_INNER_PERIOD, _OUTER_PERIOD = 2**16, 2**6  # iterations


def endless(procedure: Procedure) -> set[str]:
    """The labels of the loops whose count no tensor's shape bounds."""
    return {
        loop.label for loop in procedure.loops() if not (loop.is_item or (loop.count and ranges.is_bounded(loop.count)))
    }


def insert(procedure: Procedure, labels: Container[str]) -> Procedure:
    class Poll(Copier):
        def body(self, source: For, loop: For) -> None:
            if source.label in labels:
                is_outer = any(isinstance(each, For) for each in ir.walk(*source.body.statements))
                last = (_OUTER_PERIOD if is_outer else _INNER_PERIOD) - 1
                with self.builder.when((Term(self.builder, loop.index) & last).equals(last).value):
                    self.builder.act("poll")
            super().body(source, loop)

    return Poll(procedure).run() if labels else procedure
