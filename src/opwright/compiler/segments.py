"""Recognises tensors of which each item uses one segment, from `offsets(i)` to before `offsets(i + 1)`, as in CSR.

If the offsets never decrease, no two items share an element of such a tensor or of its gradient. A quick variant checks
that once, and then needs neither claims nor a copy for each task. See lower/retries.py.
"""

from __future__ import annotations

import dataclasses

from opwright.compiler import ir, ranges, results
from opwright.compiler.builder import Builder
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, Procedure, Role, Segments, Sharing, Site, Value


def mark(procedure: Procedure) -> Procedure:
    """Works in place. The tangents and gradients of a tensor take over its mark."""
    for tensor, sites in ir.sites(procedure.body).items():
        found = (_segments(procedure, sites, axis) for axis in range(len(tensor.shape)) if not tensor.is_local)
        tensor.segments = next(filter(None, found), None)
    return procedure


def _segments(procedure: Procedure, sites: list[Site], axis: int) -> Segments | None:
    begins = {_begin(site, axis) for site in sites}
    if len(begins) > 1 or (begin := begins.pop()) is None or begin.args[0] not in procedure.items:
        return None
    item, offsets = begin.args[0], begin.attribute
    is_safe = offsets.given is None and ranges.proves(ranges.difference(offsets.shape[0], item.attribute, -1))
    is_apart = not results.clashing(
        [dataclasses.replace(site, statement=ir.Store(site.buffer, site.index, begin)) for site in sites],
        [each for each in procedure.items if each is not item],
        commute=False,
    )
    return Segments(offsets.name, procedure.items.index(item)) if is_safe and is_apart else None


def _begin(site: Site, axis: int) -> Value | None:
    """The load `offsets(i)`, if the index runs from that to before `offsets(i + 1)`."""
    for loop in (each for each in site.loops if each.count and each.count.op == "trip_count"):
        assert loop.count
        begin, end, step = loop.count.args
        is_pair = begin.op == end.op == "load" and begin.attribute is end.attribute and len(begin.args) == 1
        is_next = is_pair and begin.attribute.role is Role.INPUT and ranges.offset(end.args[0], begin.args[0]) == 1
        if is_next and step is ONE and ranges.terms(site.index[axis]) == {begin: 1, loop.index: 1}:
            return begin
    return None


def assume_sorted(procedure: Procedure) -> Procedure:
    """Makes the marked outputs exclusive. `check_sorted` must then come before the items."""
    marked = [each for each in procedure.with_role(Role.OUTPUT) if each.segments and procedure.items]
    copier = Copier(procedure)
    copier.buffers = {tensor: dataclasses.replace(tensor, sharing=Sharing.SEGMENTED) for tensor in marked}
    return copier.run() if marked else procedure


def check_sorted(builder: Builder, procedure: Procedure) -> None:
    assumed = (tensor.segments for tensor in procedure.tensors if tensor.sharing is Sharing.SEGMENTED)
    for name, item in dict.fromkeys(filter(None, assumed)):
        offsets = next(tensor for tensor in procedure.tensors if tensor.name == name)
        with builder.loop(procedure.items[item].attribute, "segment") as loop:
            begin, end = (builder.load(offsets, [each]) for each in (loop.index, builder.emit("add", loop.index, ONE)))
            builder.check(builder.emit("le", begin, end))
