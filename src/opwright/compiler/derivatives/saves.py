"""Chooses which forward values to save for the backward, which then skips the loops that computed them.

A candidate is the result of an outermost loop, so it is one number for each item. Each is wrapped in a "saved"
operation whose attribute is its number. Later passes may then change the loops, and the numbers still hold.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import INT, REAL, Block, Buffer, Carried, For, If, Procedure, Role, Type, Value
from opwright.declare import names

_SHORT = 16  # iterations; such a loop is cheaper to run again


def mark(procedure: Procedure, numbers: Collection[int] | None = None) -> Procedure:
    """Marks the candidates with these numbers, or all."""
    candidates = enumerate(_candidates(procedure.body) if procedure.items else ())
    chosen = {each: number for number, each in candidates if numbers is None or number in numbers}
    return _Mark(procedure, chosen).run() if chosen else procedure


def _candidates(block: Block) -> Iterator[Carried]:
    for statement in block.statements:
        if isinstance(statement, If):
            yield from (each for inner in ir.blocks(statement) for each in _candidates(inner))
        elif isinstance(statement, For) and not (statement.count and 0 < (statement.count.number or 0) <= _SHORT):
            is_pure = not any(isinstance(each, ir.Store) for each in ir.walk(statement))
            yield from (each for each in statement.carried if is_pure and each.value.type in (REAL, INT))


class _Mark(Copier):
    def __init__(self, source: Procedure, numbers: dict[Carried, int]) -> None:
        super().__init__(source)
        self._numbers = numbers

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for each in (each for each in source.carried if each in self._numbers):
            self.values[each.result] = self.builder.emit("saved", self[each.result], attribute=self._numbers[each])
        return loop


def marked(procedure: Procedure) -> dict[int, Type]:
    values = (each for each in procedure.statements() if isinstance(each, Value) and each.op == "saved")
    return {value.attribute: value.type for value in values}


def tensors(procedure: Procedure, types: dict[int, Type], role: Role) -> dict[int, Buffer]:
    shape = tuple(item.attribute for item in procedure.items)
    return {each: Buffer(names.save(each), type, shape, role, like=names.save(each)) for each, type in types.items()}


def write_zeros(procedure: Procedure, saves: Sequence[Buffer]) -> Procedure:
    """For saves that nothing will read. The runtime would fill each in a launch of its own."""
    copier = Copier(procedure)
    copier.block(procedure.body)
    own = [each for each in saves if each.shape == tuple(item.attribute for item in procedure.items)]
    for save in own:
        copier.builder.store(save, copier.items, ir.constant(0, save.type))
    return copier.procedure([*procedure.tensors, *own])


def write(procedure: Procedure) -> Procedure:
    """The forward: it fills a tensor for each mark, and has nothing left that only derivatives need."""
    saves = tensors(procedure, marked(procedure), Role.OUTPUT)

    class Save(Copier):
        def operation(self, value: Value) -> Value:
            if value.op == "saved":
                self.builder.store(saves[value.attribute], self.items, self[value.args[0]])
            return self[value.args[0]] if value.op in ("saved", "with_derivative") else super().operation(value)

    copy = Save(procedure).run()
    return dataclasses.replace(copy, tensors=[*copy.tensors, *saves.values()])
