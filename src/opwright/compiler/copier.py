"""Copies a procedure through a Builder, which simplifies it again. Each pass overrides the steps that it changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from opwright.compiler.builder import Builder
from opwright.compiler.ir import Allocate, Block, Buffer, Check, For, Grow, If, Procedure, Statement, Store, Value


class Copier:
    def __init__(self, source: Procedure) -> None:
        self.source = source
        self.builder = Builder()
        self.items = [self.builder.item(item.name, item.attribute) for item in source.items]
        self.values = dict(zip(source.items, self.items, strict=True))
        self.buffers: dict[Buffer, Buffer] = {}

    def __getitem__(self, value: Value) -> Value:
        """The latest copy of a value of the source."""
        return value if value.is_invariant else self.values[value]

    def each(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self[value] for value in values)

    def buffer(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def run(self) -> Procedure:
        self.block(self.source.body)
        return self.procedure(map(self.buffer, self.source.tensors))

    def procedure(self, tensors: Iterable[Buffer]) -> Procedure:
        return Procedure(self.items, self.builder.root, list(tensors))

    def block(self, block: Block) -> None:
        for statement in block.statements:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        self.builder.place = statement.place
        match statement:
            case Value():
                copy = self.load(statement) if statement.op == "load" else self.operation(statement)
                if not copy.is_invariant:
                    copy.name = copy.name or statement.name
                self.values[statement] = copy
            case Store():
                self.store(statement)
            case Allocate(buffer):
                self.allocate(buffer)
            case Grow(buffer, size):
                self.builder.append(Grow(self.buffer(buffer), self[size]))
            case Check(condition, message):
                self.builder.check(self[condition], *(p if isinstance(p, str) else self[p] for p in message))
            case If():
                self.branch(statement)
            case For():
                self.loop(statement)

    def operation(self, value: Value) -> Value:
        return self.builder.emit(value.op, *self.each(value.args), type=value.type, attribute=value.attribute)

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), self.each(load.args))

    def store(self, store: Store) -> None:
        buffer, index = self.buffer(store.buffer), self.each(store.index)
        self.builder.store(buffer, index, self[store.value], store.combine)

    def allocate(self, buffer: Buffer) -> None:
        self.buffers[buffer] = dataclasses.replace(buffer, shape=self.each(buffer.shape))
        self.builder.append(Allocate(self.buffers[buffer]))

    def branch(self, source: If) -> None:
        condition = self[source.condition]
        if condition.number is not None:
            results = self.arm(source, source.then if condition.number else source.otherwise)
        else:
            with self.builder.branch() as then:
                first = self.arm(source, source.then)
            with self.builder.branch() as otherwise:
                second = self.arm(source, source.otherwise)
            self.builder.place = source.place
            results = self.builder.join(condition, then, otherwise, list(zip(first, second, strict=True)))
        self.after_branch(source, results)

    def arm(self, source: If, block: Block) -> list[Value]:
        self.block(block)
        return list(self.each(block.yields))

    def after_branch(self, source: If, results: list[Value]) -> None:
        self.values.update(zip(source.results, results, strict=False))

    def loop(self, source: For) -> For:
        changed = [each for each in source.carried if each.next is not each.value]
        for each in source.carried:
            self.values[each.value] = self.values[each.result] = self[each.initial]
        with self.builder.loop(source.count and self[source.count], source.index.name) as loop:
            self.values[source.index], loop.is_parallel = loop.index, source.is_parallel
            copies = [self.builder.carry(loop, self[each.initial], each.value.name) for each in changed]
            for each, copy in zip(changed, copies, strict=True):
                self.values[each.value], self.values[each.result], copy.ordered = copy.value, copy.result, each.ordered
            self.body(source, loop)
            for each, copy in zip(changed, copies, strict=True):
                copy.next = self[each.next]
            loop.proceed = source.proceed and self[source.proceed]
        self.values[source.iterations] = self.builder.iterations(loop)
        return loop

    def body(self, source: For, loop: For) -> None:
        self.block(source.body)
