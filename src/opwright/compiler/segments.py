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
from opwright.compiler.terms import Term

_LIMIT = 2**31


def mark(procedure: Procedure) -> Procedure:
    """Works in place. The tangents and gradients of a tensor take over its mark."""
    for tensor, sites in ir.sites(procedure.body).items():
        found = (_segments(procedure, sites, axis) for axis in range(len(tensor.shape)) if not tensor.is_local)
        tensor.segments = next(filter(None, found), None)
    return procedure


def _segments(procedure: Procedure, sites: list[Site], axis: int) -> Segments | None:
    begins = {_begin(site, axis) for site in sites}
    if len(begins) > 1 or (begin := begins.pop()) is None or _unwrapped(begin).args[0] not in procedure.items:
        return None
    (item,), offsets = _unwrapped(begin).args, _unwrapped(begin).attribute
    is_safe = offsets.given is None and ranges.proves(ranges.difference(offsets.shape[0], item.attribute, -1))
    as_stores = [dataclasses.replace(site, statement=ir.Store(site.buffer, site.index, begin)) for site in sites]
    is_apart = not results.clashing(as_stores, [each for each in procedure.items if each is not item], commute=False)
    return Segments(offsets.name, procedure.items.index(item)) if is_safe and is_apart else None


def _unwrapped(value: Value) -> Value:
    """Looks through a conversion to a 32-bit integer, which changes no offset that `check_sorted` lets pass."""
    masked = value.args[0] if value.op == "add" and value.args[1].number == -_LIMIT else value
    if masked.op != "and" or masked.args[1].number != 2 * _LIMIT - 1:
        return value
    if masked is value:
        return masked.args[0]
    shifted = masked.args[0]
    return shifted.args[0] if shifted.op == "sub" and shifted.args[1].number == -_LIMIT else value


def _begin(site: Site, axis: int) -> Value | None:
    """The value of `offsets(i)`, if the index runs from that to before `offsets(i + 1)`."""
    for loop in site.loops:
        if not loop.count or loop.count.op != "trip_count" or loop.count.args[2] is not ONE:
            continue
        begin, end = map(_unwrapped, loop.count.args[:2])
        is_pair = begin.op == end.op == "load" and begin.attribute is end.attribute and len(begin.args) == 1
        is_next = is_pair and begin.attribute.role is Role.INPUT and ranges.offset(end.args[0], begin.args[0]) == 1
        if is_next and ranges.terms(site.index[axis]) == ranges.combine(
            ranges.terms(loop.count.args[0]), {loop.index: 1}
        ):
            return loop.count.args[0]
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
            loop.origin = "made"
            begin, end = (builder.load(offsets, [each]) for each in (loop.index, builder.emit("add", loop.index, ONE)))
            builder.check(
                ((Term(builder, begin) >= 0) & (Term(builder, begin) <= end) & (Term(builder, end) < _LIMIT)).value
            )
