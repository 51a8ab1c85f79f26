"""Computes once, into a table, a costly value that an outer loop would compute again in each iteration.

for i: for k: use(exp(w[k]))   ->   for k: table[k] = exp(w[k]);  for i: for k: use(table[k])
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from opwright.compiler import ir, ranges, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, Procedure, Role, Value
from opwright.compiler.operations import OPERATIONS
from opwright.compiler.sizes import Sizes

_COSTLY, _REPEATS = 4, 16  # the cost of a division; how often the value must be computed again
_MAX_ELEMENTS = 2**17


def tabulate(procedure: Procedure, known: Sizes) -> Procedure:
    axes: dict[Value, Value] = {}  # the indices that a table may have, with their counts
    inputs: dict[Value, tuple[Value, ...]] = {}  # for each function of those and of inputs alone, its indices
    costly: set[Value] = set()

    def visit(block: Block, around: list[For]) -> None:
        for statement in block.statements:
            if (
                isinstance(statement, For)
                and statement.count
                and statement.is_counted
                and sizes.is_known(statement.count)
            ):
                for index in (
                    statement.index,
                    *(each for each in statement.body.statements if _counts_down(each, statement)),
                ):
                    axes[index], inputs[index] = statement.count, (index,)  # type: ignore[index, assignment]
            for inner in ir.blocks(statement):
                visit(inner, [*around, statement] if isinstance(statement, For) else around)
            if not isinstance(statement, Value) or statement in axes or not _can_move(statement):
                continue
            if all(arg.is_invariant or arg in inputs for arg in statement.args):
                own = dict.fromkeys(index for arg in statement.args for index in inputs.get(arg, ()))
                inputs[statement] = tuple(sorted(own, key=lambda index: index.block.depth if index.block else 0))
                is_costly = sizes.cost(statement) >= _COSTLY or not costly.isdisjoint(statement.args)
                is_costly &= len(inputs[statement]) == len({index.block for index in own})
                if (
                    is_costly
                    and own
                    and statement.type.is_float
                    and _pays({each: axes[each] for each in own}, around, known)
                ):
                    costly.add(statement)

    visit(procedure.body, [])
    used = dict.fromkeys(value for each in procedure.statements() if each not in costly for value in ir.operands(each))
    tabled = {value: {index: axes[index] for index in inputs[value]} for value in used if value in costly}
    return _Tabulate(procedure, tabled).run() if tabled else procedure


def _counts_down(statement: ir.Statement, loop: For) -> bool:
    """Whether it is the index of a reversed loop."""
    if not (isinstance(statement, Value) and statement.op == "sub" and statement.args[1] is loop.index and loop.count):
        return False
    return ranges.offset(loop.count, statement.args[0]) == 1


def _can_move(value: Value) -> bool:
    if value.op != "load":
        return not OPERATIONS[value.op].is_pinned
    tensor = value.attribute
    return tensor.role is Role.INPUT and tensor.given is None and all(map(ranges.is_within, value.args, tensor.shape))


def _pays(axes: dict[Value, Value], around: list[For], known: Sizes) -> bool:
    others = [loop for loop in around if not any(index.block is loop.body for index in axes)]
    if not others or math.prod(known.estimate(loop.count) for loop in others) < _REPEATS:
        return False
    return known.falls_below(sizes.volume(axes.values()), _MAX_ELEMENTS)


def _formula(value: Value, axes: dict[Value, Value]) -> Hashable:
    """Equal for two values that can share a table."""
    if value in axes or value.is_invariant:
        return (list(axes).index(value), axes[value]) if value in axes else value
    return value.op, value.type, value.attribute, *(_formula(arg, axes) for arg in value.args)


class _Tabulate(Copier):
    def __init__(self, source: Procedure, tabled: dict[Value, dict[Value, Value]]) -> None:
        super().__init__(source)
        self._tabled = tabled
        self._tables: dict[Value, Buffer] = {}

    def run(self) -> Procedure:
        made: dict[Hashable, Buffer] = {}
        for value, axes in self._tabled.items():
            if (formula := _formula(value, axes)) not in made:
                made[formula] = self._fill(value, axes)
            self._tables[value] = made[formula]
        return super().run()

    def _fill(self, value: Value, axes: dict[Value, Value]) -> Buffer:
        self.builder.place = value.place
        shape = [self.builder.emit("max", count, ir.ZERO) for count in axes.values()]
        table = self.builder.allocate(f"{value.name or value.op}_table", value.type, shape, Role.ROW)
        with self.builder.nest(list(axes.values()), "entry") as index:
            self.builder.store(table, index, self._compute(value, dict(zip(axes, index, strict=True))))
        return table

    def _compute(self, value: Value, known: dict[Value, Value]) -> Value:
        if not value.is_invariant and value not in known:
            args = [self._compute(arg, known) for arg in value.args]
            if value.op == "load":
                known[value] = self.builder.load(value.attribute, args)
            else:
                known[value] = self.builder.emit(value.op, *args, type=value.type, attribute=value.attribute)
        return known.get(value, value)

    def operation(self, value: Value) -> Value:
        if value not in self._tables:
            return super().operation(value)
        return self.builder.load(self._tables[value], self.each(self._tabled[value]))
