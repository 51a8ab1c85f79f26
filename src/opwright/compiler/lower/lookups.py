"""Looks up once, before a scan, the integers that each of its steps would gather again.

for t: for s: use(labels[s / 2])   ->   for s: found[s] = labels[s / 2];  for t: for s: use(found[s])
"""

from __future__ import annotations

from opwright.compiler import dependence, ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Block, Buffer, For, If, Procedure, Role, Value
from opwright.compiler.sizes import Sizes

_REPEATS = 16  # steps


def precompute(procedure: Procedure, known: Sizes) -> Procedure:
    scans = (each for each in procedure.loops() if known.is_large and each.is_counted and not each.is_parallel)
    found = {
        scan: inner
        for scan in scans
        if (
            inner := {
                row: values for row in scan.body.statements if isinstance(row, For) and (values := _fixed(scan, row))
            }
        )
        if known.estimate(scan.count) >= _REPEATS
    }
    return _Precompute(procedure, found).run() if found else procedure


def _fixed(scan: For, row: For) -> list[Value]:
    """The gathered integers and bools of the inner loop that no step changes, and that something else uses."""
    if not row.count or not row.is_counted or scan.body.contains(row.count):
        return []
    fixed, gathered, others = {row.index}, set[Value](), list[ir.Statement]()
    for statement in row.body.statements:
        inside = ir.walk(statement)
        own = {value for each in inside for value in ir.defined(each)}
        used = {value for each in inside for value in ir.operands(each)} - own
        is_pure = all(isinstance(each, Value | If) for each in inside) and not any(each.type.is_float for each in own)
        loads = [each for each in own if each.op == "load"]
        if (
            not is_pure
            or any(each.attribute.role is not Role.INPUT for each in loads)
            or any(map(scan.body.contains, used - fixed))
        ):
            others.append(statement)
            continue
        fixed.update(ir.defined(statement))
        if not gathered.isdisjoint(used) or any(
            each.args and ranges.stride(each.args[-1], row.index) is None for each in loads
        ):
            gathered.update(ir.defined(statement))
    return [value for value in dependence.use_counts(*others) if value in gathered]


class _Precompute(Copier):
    """What it has computed ahead is left dead in the scan."""

    def __init__(self, source: Procedure, rows: dict[For, dict[For, list[Value]]]) -> None:
        super().__init__(source)
        self._rows = rows
        self._arrays: dict[Value, tuple[Buffer, For]] = {}

    def statement(self, statement: ir.Statement) -> None:
        super().statement(statement)
        for value in filter(self._arrays.get, ir.defined(statement)):
            array, row = self._arrays[value]
            self.values[value] = self.builder.load(array, [self[row.index]])

    def loop(self, source: For) -> For:
        builder = self.builder
        for row, values in self._rows.get(source, {}).items():
            count = builder.emit("max", self[row.count or ZERO], ZERO)
            arrays = {each: builder.allocate(each.name or "found", each.type, [count], Role.ROW) for each in values}
            with builder.when(builder.emit("lt", ZERO, self[source.count or ZERO])), builder.nest([count]) as index:
                self.values[row.index] = index[0]
                self.block(Block(statements=dependence.slice_of(row.body, values)))
                for value, array in arrays.items():
                    builder.store(array, index, self[value])
            self._arrays.update({value: (array, row) for value, array in arrays.items()})
        builder.place = source.place
        return super().loop(source)
