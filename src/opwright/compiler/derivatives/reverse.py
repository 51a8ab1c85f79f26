"""Reverse mode. The new procedure takes a cotangent for each real result, and gives the gradient of each real input.

To differentiate a block, run it again and then visit its statements backwards. A loop tapes only the values that it
carries; all else in an iteration is computed again from those. Removing dead code then leaves the tapes that are read.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.derivatives import recording, rules, saves
from opwright.compiler.derivatives.rules import Derivative, zero
from opwright.compiler.ir import (
    BOOL,
    ONE,
    ZERO,
    Block,
    Buffer,
    Carried,
    For,
    If,
    Procedure,
    Role,
    Sharing,
    Store,
    Value,
)
from opwright.declare import names

Adjoints = dict[Value, Derivative]  # by value of the source


def vjp(procedure: Procedure, careful: bool = False, reads_saves: bool = True) -> Procedure:
    saved = saves.tensors(procedure, saves.marked(procedure) if reads_saves else {}, Role.INPUT)
    return _Reverse(*recording.record(procedure), saved, careful).run()


class _Reverse(Copier):
    def __init__(self, source: Procedure, tapes: recording.Tapes, saved: dict[int, Buffer], careful: bool) -> None:
        super().__init__(source)
        self.recorded, self.saved, self.careful = tapes, saved, careful
        self.active = rules.active(source)
        self.writable: set[Buffer] = set()  # those whose stores are run again; the others hold their last values
        self.tapes: dict[Carried, Buffer] = {}
        self._taping: For | None = None  # the loop whose carried values go to `tapes` as it runs
        self.shadows: dict[Buffer, Buffer] = {}  # where each buffer's adjoints are
        self.has_several_results = sum(tensor.type.is_float for tensor in source.with_role(Role.OUTPUT)) > 1
        self.tensors = [*source.with_role(Role.INPUT), *saved.values()]
        self._declare_tensors()

    def _declare_tensors(self) -> None:
        sites = ir.sites(self.source.body)
        inputs = [tensor for tensor in self.source.with_role(Role.INPUT) if tensor.type.is_float]
        for tensor in inputs:
            name = names.gradient(tensor.name)
            needed = ir.argument(BOOL, "needed", name) if len(inputs) > 1 else None
            self.shadows[tensor] = self._add(tensor, name, Role.OUTPUT, needed=needed, given=None, wide=True)
        for tensor in (each for each in self.source.tensors if each.role is not Role.INPUT):
            self.buffers[tensor] = self._add(tensor, tensor.name, Role.SCRATCH)
            if not tensor.type.is_float:
                continue
            plain = dataclasses.replace(tensor, wide=False, doubled=False, ordered=False, sharing=Sharing.EXCLUSIVE)
            is_result, own = tensor.role is Role.OUTPUT, sites.get(tensor, [])
            cotangent = self._add(plain, names.cotangent(tensor.name), Role.INPUT) if is_result else None
            is_final = all(site.is_store for site in own) and (
                all(s.adds for s in own) or dependence.is_injective(*own)
            )
            if cotangent and is_final:
                self.shadows[tensor] = cotangent
            else:  # a store clears the element's adjoint, and a load adds to it
                self.shadows[tensor] = self._add(plain, "d" + tensor.name, Role.SCRATCH, wide=True, copy_of=cotangent)

    def _add(self, tensor: Buffer, name: str, role: Role, **changes: Any) -> Buffer:
        self.tensors.append(dataclasses.replace(tensor, name=name, role=role, **changes))
        return self.tensors[-1]

    def run(self) -> Procedure:
        self.writable = set(self.buffers)
        self.differentiate(self.source.body, {})
        return self.procedure(self.tensors)

    # Running a block again.

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Check):  # the forward has passed it
            return
        if not isinstance(statement, Store | ir.Grow) or statement.buffer in self.writable:
            super().statement(statement)

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self.writable.add(buffer)

    def operation(self, value: Value) -> Value:
        if value.op == "saved" and value.attribute in self.saved:
            return self.builder.load(self.saved[value.attribute], self.items)
        return self[value.args[0]] if value.op in ("saved", "with_derivative") else super().operation(value)

    def _from_tape(self, value: Value) -> Value | None:
        if value not in self.recorded or self.recorded[value][0] in self.writable:
            return None
        tape, index = self.recorded[value]
        return self.builder.load(self.buffers[tape], self.each(index))

    def load(self, load: Value) -> Value:
        return self._from_tape(load) or super().load(load)

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        self.values.update({each.result: taped for each in source.carried if (taped := self._from_tape(each.result))})
        return loop

    def _declare_tapes(self, source: For) -> None:
        size = self.builder.emit("max", self[source.count], ZERO) if source.count and source.is_counted else ZERO
        for each in source.carried:
            self.tapes[each] = self.builder.allocate(f"{each.value.name}_tape", each.value.type, [size], Role.TAPE)
        self._taping = source

    def body(self, source: For, loop: For) -> None:
        for each in source.carried if source is self._taping else ():
            if not source.is_counted:
                self.builder.append(ir.Grow(self.tapes[each], self.builder.emit("add", loop.index, ONE)))
            self.builder.store(self.tapes[each], [loop.index], self[each.value])
        super().body(source, loop)

    # Visiting it backwards.

    def differentiate(self, block: Block, adjoints: Adjoints) -> None:
        """Turns the adjoints of the block's results into those of the values that it uses from outside."""
        for statement in block.statements:
            if isinstance(statement, For):
                self.builder.place = statement.place
                self._declare_tapes(statement)
            self.statement(statement)
            self._taping = None
        self.writable = set()
        for statement in block.statements:
            if isinstance(statement, ir.Allocate) and (array := statement.buffer) in self.active:
                self.builder.place = statement.place
                self.shadows[array] = self.builder.allocate("d" + array.name, array.type, self.each(array.shape))
        for statement in reversed(block.statements):
            self.builder.place = statement.place
            if isinstance(statement, Value) and statement in adjoints:
                self._reverse_value(statement, adjoints.pop(statement), adjoints)
            elif isinstance(statement, Store):
                self._reverse_store(statement, adjoints)
            elif isinstance(statement, If):
                self._reverse_branch(statement, adjoints)
            elif isinstance(statement, For):
                self._reverse_loop(statement, adjoints)

    def give(self, adjoints: Adjoints, value: Value, part: Derivative | None) -> None:
        if part is None or value not in self.active:
            return
        total = adjoints.get(value, Derivative(zero(value.type)))
        added = self.builder.emit("add", total.value, self.builder.convert(part.value, value.type))
        adjoints[value] = Derivative(added, total.may_be_unused and part.may_be_unused)

    def _reverse_value(self, value: Value, adjoint: Derivative, adjoints: Adjoints) -> None:
        args = self.each(value.args)
        if not adjoint.value.is_invariant and value.name:
            adjoint.value.name = adjoint.value.name or "d" + value.name
        if value.op == "load":
            self.builder.store(self.shadows[value.attribute], args, adjoint.value, "add")
            return
        for i, arg in enumerate(value.args):
            if arg in self.active:
                part = rules.through(self.builder, value.op, self[value], args, i, adjoint, self.careful)
                self.give(adjoints, arg, part)

    def _reverse_store(self, store: Store, adjoints: Adjoints) -> None:
        if store.buffer not in self.active or store.buffer.role is Role.TAPE or not store.buffer.type.is_float:
            return
        shadow, index = self.shadows[store.buffer], self.each(store.index)
        is_cotangent = shadow.role is Role.INPUT
        adjoint = Derivative(self.builder.load(shadow, index), self.has_several_results or not is_cotangent)
        self.give(adjoints, store.value, adjoint)
        if not (is_cotangent or store.adds):
            self.builder.store(shadow, index, zero(shadow.type))

    def _reverse_branch(self, source: If, adjoints: Adjoints) -> None:
        given = [adjoints.pop(result, None) for result in source.results]
        if not any(given) and not self._writes(source):
            return
        arms = []
        for block in (source.then, source.otherwise):
            inner: Adjoints = {}
            with self.builder.branch() as arm:
                for value, adjoint in zip(block.yields, given, strict=True):
                    self.give(inner, value, adjoint)
                self.differentiate(block, inner)
            arms.append((arm, inner))
        (then, first), (otherwise, second) = arms
        outer = {value: Derivative(zero(value.type)) for value in (*first, *second)}
        pairs = [(first.get(value, none), second.get(value, none)) for value, none in outer.items()]
        self.builder.place = source.place
        merged = self.builder.join(self[source.condition], then, otherwise, [(a.value, b.value) for a, b in pairs])
        for value, (a, b), total in zip(outer, pairs, merged, strict=True):
            self.give(adjoints, value, Derivative(total, a.may_be_unused or b.may_be_unused))

    def _writes(self, statement: For | If) -> bool:
        stores = (each for each in ir.walk(statement) if isinstance(each, Store))
        return any(store.buffer in self.active and store.buffer.role is not Role.TAPE for store in stores)

    def _reverse_loop(self, source: For, adjoints: Adjoints) -> None:
        if not any(each.result in adjoints for each in source.carried) and not self._writes(source):
            return
        inner: Adjoints = {}  # each term of a sum has the sum's adjoint
        chained: dict[Carried, Derivative] = {}  # the others pass theirs from one iteration to the one before
        sums = reductions.find(source)
        for each in (each for each in source.carried if each.value in self.active):
            adjoint = adjoints.pop(each.result, None)
            if sums.get(each) == "add":
                self.give(inner, reductions.term(each), adjoint)
                self.give(adjoints, each.initial, adjoint)
            else:
                chained[each] = adjoint or Derivative(zero(each.value.type))
        count, builder = self[source.count if source.count and source.is_counted else source.iterations], self.builder
        in_any_order = not chained and (source.is_item or not dependence.conflicts(source))
        with builder.loop(count, source.index.name) as loop:
            loop.is_parallel, loop.is_item = source.is_parallel and not chained, source.is_item
            loop.origin = source.origin or "reversed"
            index = loop.index if in_any_order else builder.emit("sub", builder.emit("sub", count, ONE), loop.index)
            self.values[source.index] = index
            self.values.update({each.value: builder.load(self.tapes[each], [index]) for each in source.carried})
            results = self._reverse_iteration(source.body, loop, inner, chained)
        for value, total in results:
            self.give(adjoints, value, Derivative(total))

    def _reverse_iteration(
        self, body: Block, loop: For, inner: Adjoints, chained: dict[Carried, Derivative]
    ) -> list[tuple[Value, Value]]:
        """Fills the reversed loop. Returns values from before the source's loop, each with the adjoint it gains."""
        twins = {each: self.builder.carry(loop, last.value, "d" + each.value.name) for each, last in chained.items()}
        for each, twin in twins.items():
            self.give(inner, each.next, Derivative(twin.value))
        self.differentiate(body, inner)
        results = []
        for each, twin in twins.items():
            twin.next = inner.pop(each.value).value if each.value in inner else zero(each.value.type)
            results.append((each.initial, twin.result))
        for value, adjoint in inner.items():
            total = self.builder.carry(loop, zero(value.type), "d" + value.name)
            total.next = self.builder.emit("add", total.value, adjoint.value)
            results.append((value, total.result))
        return results
