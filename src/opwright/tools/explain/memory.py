"""The memory that one pass takes beside its arguments and results."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import Any

from opwright.compiler import interpreter, ir
from opwright.compiler.ir import Buffer, For, Procedure, Role, Value
from opwright.tools.explain.report import Report, buffer_name, line, size

_LARGE_TAPE = 2**24  # bytes
_WORTH_NAMING = 1024  # bytes
# What the compiler's arrays are for, by the end of their names.
_PURPOSES = {
    "_chunk_tape": "a tape of {}, between two checkpoints",
    "_tape": "a tape of {}, whose earlier values the gradient needs",
    "_chunk": "a working copy of {}",
    "_row": "a row of {}",
    "_packed": "a copy of {} with its axes in another order",
    "_table": "a table of {}, which all items share",
    "_owners": "which item uses each element of {}",
}


class Memory:
    def __init__(self, numbers: Mapping[tuple[Any, ...], Any], real_bytes: int, narrow: frozenset[str]) -> None:
        self._numbers, self._real_bytes, self._narrow = collections.defaultdict(int, numbers), real_bytes, narrow

    def most(self, value: Value) -> float:
        """An upper bound on an integer; or infinity, if it depends on data."""
        if value.is_invariant:
            return float(interpreter.evaluate(value, self._numbers))
        bounds = [self.most(arg) for arg in value.args] if value.op in ("min", "max", "add") else [math.inf]
        return sum(bounds) if value.op == "add" else min(bounds) if value.op == "min" else max(bounds)

    def bytes(self, buffer: Buffer, rows: Value | None = None) -> float:
        item = 8 if buffer.holds_doubles else {ir.REAL: self._real_bytes, ir.BOOL: 1}.get(buffer.type, 8)
        sizes = [self.most(each) for each in ((rows, *buffer.shape[1:]) if rows else buffer.shape)]
        return math.prod(sizes) * item if min(sizes, default=1) > 0 else 0

    def describe(self, report: Report, procedure: Procedure, worker: str) -> None:
        statements, total = procedure.statements(), 0.0
        rows = {each.buffer: each.size for each in statements if isinstance(each, ir.Grow)}
        private = {each for loop in statements if isinstance(loop, For) and loop.launch for each in ir.walk(loop)}
        for statement in (each for each in statements if isinstance(each, ir.Allocate)):
            array = statement.buffer
            count, each = self.bytes(array, rows.get(array)), f" for each {worker}" * (statement in private)
            if count >= _WORTH_NAMING or (array.role is Role.TAPE and count):
                amount = f"{size(count)}{each}" if count < math.inf else "Memory that grows with the data"
                report.say(
                    "Memory",
                    f"{amount}: {_purpose(array)}" + (f" ({line(statement.place)})." if statement.place else "."),
                )
                total += count
            if array.role is Role.TAPE and _LARGE_TAPE < count < math.inf:
                report.advise(
                    f"The backward writes and reads {size(count)}{each}: {_purpose(array)}. A variable that a loop "
                    "only adds to, or an array whose elements are each written once, needs no tape."
                )
        for tensor in procedure.tensors:
            is_widened = tensor.doubled or (tensor.wide and tensor.like in self._narrow)
            if tensor.role is Role.SCRATCH or (tensor.role is Role.OUTPUT and is_widened):
                what = "a copy of" if tensor.role is Role.SCRATCH else "a wider type in which to sum"
                report.say("Memory", f"{size(self.bytes(tensor))}: {what} {buffer_name(tensor)}.")
                total += self.bytes(tensor)
        if not total:
            report.say("Memory", "No scratch memory to speak of.")


def _purpose(array: Buffer) -> str:
    name = buffer_name(array, keeps_ending=True)
    ending = next((each for each in _PURPOSES if name.endswith(each)), None)
    return _PURPOSES[ending].format(name.removesuffix(ending) or "a value") if ending else f"the array {name}"
