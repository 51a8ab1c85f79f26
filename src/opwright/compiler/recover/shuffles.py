"""Makes one plain reduction of the shuffles that reduce a warp, before barriers.py makes a loop of each.

for (by = 16; by; by /= 2) v += __shfl_xor_sync(all, v, by);
becomes
warp[t] = v; barrier; if (t % 32 == 0) total[t / 32] = the sum of 32 elements from warp[t]; barrier; v = total[t / 32]

With __shfl_down_sync only the first lane gets the sum, so no other lane may use the result.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Set
from typing import NamedTuple

from opwright.compiler import folding, ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ZERO, Block, Buffer, For, If, Procedure, Statement, Store, Value, constant

_COMBINES = ("add", "max", "min", "fmax", "fmin")
_THREADS = range(1024)  # of a block, at most


class Cooperation(NamedTuple):
    """What the reader knows of the kernels that have barriers."""

    thread_loops: Set[For]
    barriers: Set[For]  # empty loops, which stand for them
    exchanges: Set[Buffer]  # the arrays through which shuffles pass


class _Step(NamedTuple):
    """`result` combines a thread's value with that of the thread which `load` reads."""

    store: Store
    load: Value
    result: Value


def combine(procedure: Procedure, marks: Cooperation) -> tuple[Procedure, Cooperation]:
    finder = _Finder(procedure, marks)
    chains = [chain for loop in procedure.loops() if loop in marks.thread_loops for chain in finder.chains(loop)]
    if not chains:
        return procedure, marks
    copier = _Combine(procedure, marks, chains)
    return copier.run(), Cooperation(copier.thread_loops, copier.barriers, set())


def _at(value: Value, thread: Value, number: int) -> int | None:
    """The value in this thread, if it depends on nothing else."""
    return folding.number_given(value, {thread: number}, short_circuits=True)


class _Finder:
    def __init__(self, procedure: Procedure, marks: Cooperation) -> None:
        self._users: dict[Value, list[Statement]] = collections.defaultdict(list)
        self._blocks: dict[Statement, Block] = {}
        self._branches: dict[Block, If] = {}
        sites = ir.sites(procedure.body)
        pairs = ([site.statement for site in sites.get(buffer, ())] for buffer in marks.exchanges)
        self._loads: dict[Statement, Value] = {  # by the store whose values they read
            pair[0]: pair[1] for pair in pairs if len(pair) == 2 and isinstance(pair[1], Value)
        }
        for statement in procedure.statements() if self._loads else ():
            for value in ir.operands(statement):
                self._users[value].append(statement)
            for block in ir.blocks(statement):
                self._blocks |= dict.fromkeys(block.statements, block)
                self._branches |= {block: statement} if isinstance(statement, If) else {}

    def chains(self, kernel: For) -> list[list[_Step]]:
        steps = [step for each in ir.walk(kernel) if (step := self._step(each, kernel.index))]
        following = {step.store.value: step for step in steps}
        found, taken = [], set()
        for first in (step for step in steps if step not in taken):
            chain = [first]
            while (step := following.get(chain[-1].result)) and self._continues(chain[-1], step) and len(chain) < 5:
                chain.append(step)
            if len(chain) > 1 and self._reduces(chain, kernel):
                found.append(chain)
                taken.update(chain)
        return found

    def _step(self, store: Statement, thread: Value) -> _Step | None:
        load = self._loads.get(store)
        if not load or not isinstance(store, Store) or store.index != (thread,) or len(self._users[load]) != 1:
            return None
        result = self._users[load][0]
        if not isinstance(result, Value) or result.op not in _COMBINES or set(result.args) != {store.value, load}:
            return None
        return _Step(store, load, result) if result.block is self._blocks[store] else None

    def _continues(self, before: _Step, step: _Step) -> bool:
        is_private = set(self._users[before.result]) == {step.store, step.result}
        return is_private and before.result.op == step.result.op and before.result.block is step.result.block

    def _reduces(self, chain: list[_Step], kernel: For) -> bool:
        """Whether each lane that uses the result gets each value of its group once."""
        width, thread, count = 2 ** len(chain), kernel.index, kernel.count and kernel.count.number
        threads = _THREADS[: -(-count // 32) * 32] if count else _THREADS
        partners = [[_at(step.load.args[0], thread, number) for number in threads] for step in chain]

        def is_total(number: int) -> bool:
            sources = [number]
            for others in reversed(partners):
                sources += [
                    -1 if each < 0 or (other := others[each]) is None or other not in threads else other
                    for each in sources
                ]
            return sorted(sources) == list(range(number - number % width, number - number % width + width))

        return all(map(is_total, threads)) or (
            all(map(is_total, threads[::width])) and self._is_for_first_lanes(chain[-1].result, thread, width, set())
        )

    def _is_for_first_lanes(self, value: Value, thread: Value, width: int, seen: set[Value]) -> bool:
        def holds(each: Value) -> bool:
            return each in seen or self._is_for_first_lanes(each, thread, width, seen)

        def are_first(of: Callable[[int], int | None]) -> bool:
            return all((lane := of(number)) is not None and lane % width == 0 for number in _THREADS)

        def is_guarded(block: Block | None) -> bool:
            if block is None or not (branch := self._branches.get(block)):
                return block is not None and is_guarded(block.parent)
            closed = int(block is not branch.then)
            is_open = (number for number in _THREADS if _at(branch.condition, thread, number) != closed)
            return all(number % width == 0 for number in is_open) or is_guarded(block.parent)

        def is_harmless(user: Statement) -> bool:
            if is_guarded(self._blocks[user]):
                return True
            if load := self._loads.get(user):  # a broadcast
                is_value = isinstance(user, Store) and user.index == (thread,)
                return is_value and are_first(lambda number: _at(load.args[0], thread, number))
            if isinstance(user, If) and user.condition is not value:
                arms = zip(user.results, user.then.yields, user.otherwise.yields, strict=True)
                return all(holds(result) for result, *yields in arms if value in yields)
            return isinstance(user, Value) and user.op != "load" and holds(user)

        seen.add(value)
        return all(map(is_harmless, self._users[value]))


class _Combine(Copier):
    def __init__(self, source: Procedure, marks: Cooperation, chains: list[list[_Step]]) -> None:
        super().__init__(source)
        self._marks, self._chains = marks, {chain[-1].result: chain for chain in chains}
        self._dropped: set[Statement] = {each for chain in chains for step in chain for each in step}
        self._dropped -= {chain[0].store for chain in chains}
        self.thread_loops: set[For] = set()
        self.barriers: set[For] = set()

    def block(self, block: Block) -> None:
        follows_dropped_store = False
        for statement in block.statements:
            if isinstance(statement, Value) and statement in self._chains:
                self.values[statement] = self._reduce(self._chains[statement])
            elif statement not in self._dropped and not (follows_dropped_store and statement in self._marks.barriers):
                self.statement(statement)
            follows_dropped_store = isinstance(statement, Store) and statement in self._dropped

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        self.thread_loops |= {loop} if source in self._marks.thread_loops else set()
        self.barriers |= {loop} if source in self._marks.barriers else set()
        return loop

    def _reduce(self, chain: list[_Step]) -> Value:
        builder, emit, width = self.builder, self.builder.emit, constant(2 ** len(chain))
        terms, totals = self.buffer(chain[0].store.buffer), self.buffer(chain[-1].store.buffer)
        thread, op = self[chain[0].store.index[0]], chain[0].result.op
        with builder.when(emit("eq", emit("mod", thread, width), ZERO)):
            with builder.loop(width, "lane") as loop:
                total = builder.carry(loop, folding.identity(op, terms.type), "total")
                total.next = emit(op, total.value, builder.load(terms, [emit("add", thread, loop.index)]))
            builder.store(totals, [emit("div", thread, width)], total.result)
        with builder.loop(ZERO) as barrier:
            self.barriers.add(barrier)
        return builder.load(totals, [emit("div", thread, width)])
