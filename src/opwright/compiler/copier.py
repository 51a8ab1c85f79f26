"""Copies a procedure through a Builder, which simplifies it again. Each pass overrides the steps that it changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from opwright.compiler import ir
from opwright.compiler.builder import Builder
from opwright.compiler.ir import Action, Allocate, Block, Buffer, Carried, Check, For, Grow, If, Procedure, Store, Value


class Copier:
    def __init__(self, source: Procedure) -> None:
        self.source = source
        self.builder = Builder()
        self.items = [self.builder.item(item.name, item.attribute) for item in source.items]
        self.values = dict(zip(source.items, self.items, strict=True))
        self.buffers: dict[Buffer, Buffer] = {}

    def __getitem__(self, value: Value) -> Value:
        """The latest copy of a value of the source."""
        return value if value.block is None else self.values[value]

    def each(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self[value] for value in values])

    def optional(self, value: Value | None) -> Value | None:
        return value and self[value]

    def passed(self, value: Value, target: Value) -> Value:
        """The copy of a value that a branch or a loop hands on to `target`."""
        return self[value]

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

    def statement(self, statement: ir.Statement) -> None:
        self.builder.place = statement.place
        match statement:
            case Value():
                copy = self.load(statement) if statement.op == "load" else self.operation(statement)
                if copy.block and not copy.name:
                    copy.name = statement.name
                self.values[statement] = copy
            case Store():
                self.store(statement)
            case Allocate():
                self.allocate(statement.buffer)
            case Grow():
                self.grow(statement)
            case Check():
                self.check(statement)
            case Action():
                self.action(statement)
            case If():
                self.branch(statement)
            case For():
                self.loop(statement)

    def operation(self, value: Value) -> Value:
        lanes = value.lanes if value.op in ("ramp", "lanes_less", "splat", "fold") else 0
        args = self.each(value.args)
        return self.builder.emit(value.op, *args, type=value.type, attribute=value.attribute, lanes=lanes)

    def load(self, load: Value) -> Value:
        return self.builder.load(self.buffer(load.attribute), self.each(load.args), self.optional(load.mask))

    def store(self, store: Store) -> None:
        buffer, index, mask = self.buffer(store.buffer), self.each(store.index), self.optional(store.mask)
        copy = self.builder.store(buffer, index, self[store.value], store.combine, mask)
        copy.spills = store.spills and copy.adds

    def allocate(self, buffer: Buffer) -> None:
        self.buffers[buffer] = dataclasses.replace(buffer, shape=self.each(buffer.shape))
        self.builder.append(Allocate(self.buffers[buffer]))

    def grow(self, grow: Grow) -> None:
        self.builder.append(Grow(self.buffer(grow.buffer), self[grow.size]))

    def check(self, check: Check) -> None:
        if (condition := self[check.condition]) is not ir.TRUE:
            message = tuple(part if isinstance(part, str) else self[part] for part in check.message)
            self.builder.append(Check(condition, message, is_precondition=check.is_precondition))

    def action(self, action: Action) -> None:
        buffers = [self.buffer(each) for each in action.buffers]
        copy = self.builder.act(
            action.op, buffers, self.each(action.args), action.attribute, self.optional(action.mask)
        )
        copy.spills, copy.is_watched = action.spills, action.is_watched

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
        return list(map(self.passed, block.yields, source.results))

    def after_branch(self, source: If, results: list[Value]) -> None:
        self.values.update(zip(source.results, results, strict=False))

    def loop(self, source: For) -> For:
        changed = [each for each in source.carried if each.next is not each.value]
        for each in source.carried:
            self.values[each.value] = self.values[each.result] = self.passed(each.initial, each.value)
        with self.builder.loop(self.optional(source.count), source.index.name, self.launch(source)) as loop:
            self.values[source.index] = loop.index
            loop.is_parallel, loop.is_item, loop.label = source.is_parallel, source.is_item, source.label
            loop.origin = source.origin
            copies = self.carry(loop, changed, [self.values[each.value] for each in changed])
            self.body(source, loop)
            for each, copy in zip(changed, copies, strict=True):
                copy.next = self.passed(each.next, each.value)
            loop.proceed = self.optional(source.proceed)
        self.values[source.iterations] = self.builder.iterations(loop)
        return loop

    def launch(self, source: For) -> ir.Launch | None:
        if source.launch is None:
            return None
        shares = tuple(share._replace(buffer=self.buffer(share.buffer)) for share in source.launch.shares)
        return source.launch._replace(shares=shares)

    def carry(self, loop: For, sources: Sequence[Carried], initials: Sequence[Value]) -> list[Carried]:
        """Gives the new loop a copy of each carried value."""
        copies = {}
        for each, initial in zip(sources, initials, strict=True):
            copies[each] = copy = self.builder.carry(loop, initial, each.value.name, self.lanes(each))
            self.values[each.value], self.values[each.result] = copy.value, copy.result
        for each, copy in copies.items():
            copy.ordered, copy.follows = each.ordered, copies.get(each.follows) if each.follows else None
            copy.stripes = each.stripes
            copy.reduction = each.reduction if copy.follows or not each.follows else ""
        return list(copies.values())

    def lanes(self, carried: Carried) -> int:
        return carried.value.lanes

    def body(self, source: For, loop: For) -> None:
        self.block(source.body)


def duplicate(procedure: Procedure) -> Procedure:
    """A copy that has its own tensors, since passes mark those in place."""
    copier = Copier(procedure)
    copier.buffers = {tensor: dataclasses.replace(tensor) for tensor in procedure.tensors}
    return copier.run()


class Shadowing(Copier):
    """Computes a second value beside some of the source's, such as a tangent, and takes it through loops and branches.

    A subclass says which values have one, and what it is for the others, and fills `shadows` as it copies operations.
    """

    prefix = ""  # of the shadows' names

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.shadows: dict[Value, Value] = {}

    def has_shadow(self, value: Value) -> bool:
        raise NotImplementedError

    def default(self, value: Value) -> Value:
        raise NotImplementedError

    def shadow(self, value: Value) -> Value:
        return self.shadows.get(value) or self.default(value)

    def arm(self, source: If, block: Block) -> list[Value]:
        values = super().arm(source, block)
        pairs = zip(source.results, block.yields, strict=True)
        return values + [self.shadow(value) for result, value in pairs if self.has_shadow(result)]

    def after_branch(self, source: If, results: list[Value]) -> None:
        super().after_branch(source, results)
        self.shadows.update(zip(filter(self.has_shadow, source.results), results[len(source.results) :], strict=True))

    def body(self, source: For, loop: For) -> None:
        shadowed = [each for each in source.carried if self.has_shadow(each.value)]
        twins = [
            self.builder.carry(loop, self.shadow(each.initial), self.prefix + each.value.name) for each in shadowed
        ]
        for each, twin in zip(shadowed, twins, strict=True):
            self.shadows[each.value], self.shadows[each.result] = twin.value, twin.result
        self.block(source.body)
        for each, twin in zip(shadowed, twins, strict=True):
            twin.next = self.shadow(each.next)
