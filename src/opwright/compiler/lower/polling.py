"""Lets Ctrl-C stop a loop that may never end."""

from __future__ import annotations

from collections.abc import Container

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import For, Procedure, Role, Value
from opwright.compiler.terms import Term

_INNER_PERIOD, _OUTER_PERIOD = 2**16, 2**6  # iterations


def endless(procedure: Procedure) -> set[str]:
    """The labels of the loops that no tensor's shape bounds."""
    return {
        loop.label
        for loop in procedure.loops()
        if not (loop.is_item or _is_shaped(loop.count) or _walks_a_buffer(loop))
    }


def _is_shaped(count: Value | None, depth: int = 0) -> bool:
    if count is None or depth > 8 or count.op == "index":
        return count is not None and depth <= 8
    if not count.args:
        return (count.op == "constant" and abs(count.number) < 2**32) or (
            count.op == "argument" and count.attribute[0] == "size"
        )
    return count.op != "load" and (any if count.op == "min" else all)(_is_shaped(arg, depth + 1) for arg in count.args)


def _walks_a_buffer(loop: For) -> bool:
    """A check then ends it, at the latest."""
    sites = (site for sites in ir.sites(loop.body).values() for site in sites if len(site.loops) == len(site.around))
    return any(
        ranges.stride(value, loop.index) for site in sites if site.buffer.role is not Role.TAPE for value in site.index
    )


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
