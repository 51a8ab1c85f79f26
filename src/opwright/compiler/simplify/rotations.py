"""Computes integers that cycle, such as the numbers of three rotating buffers, from the loop's index.

`dependence.differ` can then tell that they are never equal, and the backward need not tape them.
"""

from __future__ import annotations

from opwright.compiler import dependence, folding, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Carried, For, Procedure, Value

_MAX_PERIOD = 4
Cycles = dict[Carried, list[Value]]  # the constants that each takes, in order


def replace(procedure: Procedure) -> Procedure:
    cycles = {each: cycle for loop in procedure.loops() for each, cycle in _cycles(loop).items()}
    return _Replace(procedure, cycles).run() if cycles else procedure


def _cycles(loop: For) -> Cycles:
    candidates = {each.value: each for each in loop.carried if each.initial.number is not None}
    found: Cycles = {}
    for carried in (each for each in candidates.values() if not each.value.type.is_float):
        origins = dependence.origins(ir.Block(statements=[loop]), [carried.value])
        group = [each for value, each in candidates.items() if value in origins]
        states = [{each.value: each.initial.number for each in group}]
        while len(states) <= _MAX_PERIOD:
            states.append({each.value: folding.number_given(each.next, states[-1], depth=9) for each in group})
            if None in states[-1].values() or states[-1] == states[0]:
                break
        if states[-1] == states[0] and len(states) > 2:
            found[carried] = [ir.constant(state[carried.value], carried.value.type) for state in states[:-1]]
    return found


class _Replace(Copier):
    def __init__(self, source: Procedure, cycles: Cycles) -> None:
        super().__init__(source)
        self._cycles = cycles

    def _after(self, steps: Value, cycle: list[Value]) -> Value:
        emit, found = self.builder.emit, cycle[0]
        phase = emit("mod", steps, ir.constant(len(cycle)))
        for position, number in enumerate(cycle[1:], 1):
            found = emit("select", emit("eq", phase, ir.constant(position)), number, found)
        return found

    def body(self, source: For, loop: For) -> None:
        for each in filter(self._cycles.get, source.carried):
            self.values[each.value] = self._after(loop.index, self._cycles[each])
        super().body(source, loop)

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for each in filter(self._cycles.get, source.carried):
            self.values[each.result] = self._after(self[source.iterations], self._cycles[each])
        return loop
