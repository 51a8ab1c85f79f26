"""Forward mode. The new procedure takes a tangent for each real input, and gives those of the real results."""

from __future__ import annotations

import dataclasses

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.derivatives import rules
from opwright.compiler.derivatives.rules import NOTHING, Seed
from opwright.compiler.ir import REAL, Block, Buffer, For, If, Procedure, Role, Store, Value
from opwright.declare import names


def jvp(procedure: Procedure, order: int) -> Procedure:
    return _Forward(procedure, order).run()


class _Forward(Copier):
    def __init__(self, source: Procedure, order: int) -> None:
        super().__init__(source)
        self.order = order
        self.active = rules.active(source)
        self.tangents: dict[Value, Value] = {}
        self.twins = {each: self._twin(each) for each in source.tensors if each.type is REAL}
        # The results themselves are kept only where the body reads them back.
        self.buffers = {each: dataclasses.replace(each, role=Role.SCRATCH) for each in source.with_role(Role.OUTPUT)}

    def run(self) -> Procedure:
        self.block(self.source.body)
        twins = (twin for twin in self.twins.values() if not twin.is_local)
        return self.procedure([*map(self.buffer, self.source.tensors), *twins])

    def _twin(self, buffer: Buffer) -> Buffer:
        return dataclasses.replace(buffer, name=names.tangent(buffer.name, self.order))

    def tangent(self, value: Value) -> Value:
        return self.tangents[value] if value in self.active else NOTHING

    def operation(self, value: Value) -> Value:
        if value in self.active:
            moving, total = [arg in self.active for arg in value.args], None
            for i in (i for i, moves in enumerate(moving) if moves):
                seed = Seed(self.tangents[value.args[i]])
                part = rules.through(self.builder, value, self.each(value.args), i, seed, moving)
                total = rules.add(self.builder, total, part)
            assert total
            self.tangents[value] = total.value
        return super().operation(value)

    def load(self, load: Value) -> Value:
        if load in self.active:
            self.tangents[load] = self.builder.load(self.twins[load.attribute], self.each(load.args))
        return super().load(load)

    def store(self, store: Store) -> None:
        super().store(store)
        if store.buffer in self.active and store.buffer.type is REAL:
            self.builder.store(
                self.twins[store.buffer], self.each(store.index), self.tangent(store.value), store.combine
            )

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self.twins[buffer] = self._twin(self.buffers[buffer])
        self.builder.append(ir.Allocate(self.twins[buffer]))

    def arm(self, source: If, block: Block) -> list[Value]:
        values = super().arm(source, block)
        pairs = zip(source.results, block.yields, strict=True)
        return values + [self.tangent(value) for result, value in pairs if result in self.active]

    def after_branch(self, source: If, results: list[Value]) -> None:
        super().after_branch(source, results)
        moving = [result for result in source.results if result in self.active]
        self.tangents.update(zip(moving, results[len(source.results) :], strict=True))

    def body(self, source: For, loop: For) -> None:
        moving = [each for each in source.carried if each.value in self.active]
        twins = [self.builder.carry(loop, self.tangent(each.initial), "d" + each.value.name) for each in moving]
        for each, twin in zip(moving, twins, strict=True):
            self.tangents[each.value], self.tangents[each.result] = twin.value, twin.result
        self.block(source.body)
        for each, twin in zip(moving, twins, strict=True):
            twin.next = self.tangent(each.next)
