"""Reverse mode. The new procedure takes a cotangent for each real result, and gives the gradient of each real input.

To differentiate a block, run it again and then visit its statements backwards. A loop tapes only the values that it
carries; all else in an iteration is computed again from those. Removing dead code then leaves the tapes that are read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.derivatives import extremes, recording, rules
from opwright.compiler.derivatives.rules import NOTHING, Seed
from opwright.compiler.ir import BOOL, ONE, REAL, ZERO, Block, Buffer, Carried, For, If, Procedure, Role, Store, Value
from opwright.declare import names

Adjoints = dict[Value, Seed]  # by value of the source


def vjp(procedure: Procedure, saves: Mapping[int, Buffer], for_simd: bool = False) -> Procedure:
    """`saves` has tensors that hold the results of some loops, by their positions in `loop_results`."""
    recorded, tapes = recording.record(procedure)
    results = loop_results(recorded)
    return _Reverse(recorded, tapes, {results[i]: save for i, save in saves.items()}, for_simd).run()


def loop_results(procedure: Procedure) -> list[Value]:
    """The real results of the outermost loops, in order."""

    def find(block: Block) -> list[Value]:
        found = []
        for statement in block.statements:
            if isinstance(statement, For):
                found += [each.result for each in statement.carried if each.result.type is REAL]
            elif isinstance(statement, If):
                found += find(statement.then) + find(statement.otherwise)
        return found

    return find(procedure.body)


class _Reverse(Copier):
    def __init__(self, source: Procedure, tapes: recording.Tapes, saves: dict[Value, Buffer], for_simd: bool) -> None:
        super().__init__(source)
        self.recorded, self.saves, self.for_simd = tapes, saves, for_simd
        self.active = rules.active(source)
        self.writable: set[Buffer] = set()  # those whose stores are run again; the others hold their last values
        self.tapes: dict[Carried, Buffer] = {}
        self._taping: For | None = None  # the loop whose carried values go to `tapes` as it runs
        self.shadows: dict[Buffer, Buffer] = {}  # where each buffer's adjoints are
        self.may_vanish = sum(tensor.type is REAL for tensor in source.with_role(Role.OUTPUT)) > 1
        self.tensors = [*source.with_role(Role.INPUT), *saves.values()]
        self._declare_tensors()

    def _declare_tensors(self) -> None:
        sites = ir.sites(self.source.body)
        inputs = [tensor for tensor in self.source.with_role(Role.INPUT) if tensor.type is REAL]
        for tensor in self.source.tensors:
            if tensor.role is Role.INPUT:
                if tensor in inputs:
                    name = names.gradient(tensor.name)
                    needed = ir.argument(BOOL, "needed", name) if len(inputs) > 1 else None
                    self.shadows[tensor] = self._add(tensor, name, Role.OUTPUT, needed=needed, given=None, wide=True)
                continue
            self.buffers[tensor] = self._add(tensor, tensor.name, Role.SCRATCH)
            if tensor.type is not REAL:
                continue
            is_result = tensor.role is Role.OUTPUT
            cotangent = self._add(tensor, names.cotangent(tensor.name), Role.INPUT, wide=False) if is_result else None
            own = sites.get(tensor, [])
            is_final = all(site.adds for site in own) or (len(own) <= 16 and dependence.is_injective(*own))
            if cotangent and is_final and all(site.is_store for site in own):
                self.shadows[tensor] = cotangent
            else:  # a store clears the element's adjoint, and a load adds to it
                self.shadows[tensor] = self._add(tensor, "d" + tensor.name, Role.SCRATCH, wide=True, copy_of=cotangent)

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

    def load(self, load: Value) -> Value:
        if load in self.recorded and load.attribute not in self.writable:
            tape, position = self.recorded[load]
            return self.builder.load(self.buffers[tape], [self[position]])
        return super().load(load)

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for each in (each for each in source.carried if each.result in self.saves):
            self.values[each.result] = self.builder.load(self.saves[each.result], self.items)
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
                self._declare_tapes(statement)
            self.statement(statement)
            self._taping = None
        self.writable = set()
        for statement in block.statements:
            if isinstance(statement, ir.Allocate) and (array := statement.buffer).role is Role.ARRAY:
                self.shadows[array] = self.builder.allocate("d" + array.name, REAL, self.each(array.shape))
        for statement in reversed(block.statements):
            if isinstance(statement, Value) and statement in adjoints:
                self._reverse_value(statement, adjoints.pop(statement), adjoints)
            elif isinstance(statement, Store):
                self._reverse_store(statement, adjoints)
            elif isinstance(statement, If):
                self._reverse_branch(statement, adjoints)
            elif isinstance(statement, For):
                self._reverse_loop(statement, adjoints)

    def give(self, adjoints: Adjoints, value: Value, seed: Seed | None) -> None:
        if seed and value in self.active:
            adjoints[value] = rules.add(self.builder, adjoints.get(value), seed)

    def _reverse_value(self, value: Value, seed: Seed, adjoints: Adjoints) -> None:
        args = self.each(value.args)
        if not seed.value.is_invariant and value.name:
            seed.value.name = seed.value.name or "d" + value.name
        if value.op == "load":
            return self.builder.store(self.shadows[value.attribute], args, seed.value, "add")
        moving = [arg in self.active for arg in value.args]
        for i, arg in enumerate(value.args):
            if moving[i]:
                self.give(adjoints, arg, rules.through(self.builder, value, args, i, seed, moving))
        return None

    def _reverse_store(self, store: Store, adjoints: Adjoints) -> None:
        if store.buffer not in self.active or store.buffer.role is Role.TAPE or store.buffer.type is not REAL:
            return
        shadow, index = self.shadows[store.buffer], self.each(store.index)
        is_cotangent = shadow.role is Role.INPUT
        self.give(adjoints, store.value, Seed(self.builder.load(shadow, index), self.may_vanish or not is_cotangent))
        if not (is_cotangent or store.adds):
            self.builder.store(shadow, index, NOTHING)

    def _reverse_branch(self, source: If, adjoints: Adjoints) -> None:
        seeds = [adjoints.pop(result, None) for result in source.results]
        arms = []
        for block in (source.then, source.otherwise):
            inner: Adjoints = {}
            with self.builder.branch() as arm:
                for value, seed in zip(block.yields, seeds, strict=True):
                    self.give(inner, value, seed)
                self.differentiate(block, inner)
            arms.append((arm, inner))
        (then, first), (otherwise, second) = arms
        outer, nothing = list({**first, **second}), Seed(NOTHING)
        pairs = [(first.get(value, nothing), second.get(value, nothing)) for value in outer]
        merged = self.builder.join(self[source.condition], then, otherwise, [(a.value, b.value) for a, b in pairs])
        for value, (a, b), total in zip(outer, pairs, merged, strict=True):
            self.give(adjoints, value, Seed(total, a.may_vanish or b.may_vanish))

    def _reverse_loop(self, source: For, adjoints: Adjoints) -> None:
        sums: dict[Value, Seed] = {}  # each term of a sum has the sum's adjoint
        chained: dict[Carried, Seed | None] = {}  # the others pass theirs from one iteration to the one before
        for each in (each for each in source.carried if each.value in self.active):
            seed = adjoints.pop(each.result, None)
            if reductions.operation(source, each) == "add":
                self.give(sums, reductions.term(each), seed)
                self.give(adjoints, each.initial, seed)
            elif not extremes.is_searchable(source, each):
                chained[each] = seed
            elif seed:
                self._reverse_extreme(source, each, seed, adjoints)
        count, emit = self[source.iterations], self.builder.emit
        with self.builder.loop(count, source.index.name) as loop:
            in_any_order = not chained and not dependence.conflicts(source)
            index = loop.index if in_any_order else emit("sub", emit("sub", count, ONE), loop.index)
            self.values[source.index] = index
            for each in source.carried:
                self.values[each.value] = self.builder.load(self.tapes[each], [index])
            results = self._reverse_iteration(source.body, loop, sums, chained)
        for value, total in results:
            self.give(adjoints, value, Seed(total))

    def _reverse_extreme(self, source: For, carried: Carried, seed: Seed, adjoints: Adjoints) -> None:
        """Visits only the iterations from the first to the last whose term equals the result."""
        body, emit = extremes.computation(source, carried), self.builder.emit
        first, last = extremes.search(self, source, carried, by_blocks=self.for_simd)
        with self.builder.loop(emit("trip_count", first, emit("add", last, ONE), ONE), source.index.name) as loop:
            self.values[source.index] = index = emit("sub", last, loop.index)
            self.values[carried.value] = extremes.running_value(self, carried, emit("lt", first, index))
            results = self._reverse_iteration(body, loop, {}, {carried: seed})
        for value, total in results:
            self.give(adjoints, value, Seed(total))

    def _reverse_iteration(
        self, body: Block, loop: For, inner: Adjoints, chained: dict[Carried, Seed | None]
    ) -> list[tuple[Value, Value]]:
        """Fills the reversed loop. Returns values from before the source's loop, each with the adjoint it gains."""
        twins = {
            each: self.builder.carry(loop, seed.value if seed else NOTHING, "d" + each.value.name)
            for each, seed in chained.items()
        }
        for each, twin in twins.items():
            self.give(inner, each.next, Seed(twin.value))
        self.differentiate(body, inner)
        results = []
        for each, twin in twins.items():
            twin.next = inner.pop(each.value, Seed(NOTHING)).value
            results.append((each.initial, twin.result))
        for value, seed in inner.items():
            total = self.builder.carry(loop, NOTHING, "d" + value.name)
            total.next = self.builder.emit("add", total.value, seed.value)
            results.append((value, total.result))
        return results
