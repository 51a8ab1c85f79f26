"""The values of variables at one point of a body, and how they merge after a branch and around a loop.

A loop must know at its start which variables it changes, and through pointers and calls that cannot be seen in advance.
So the reader assumes that it changes none, learns where that was wrong, and reads the body again until a pass learns
nothing. Other decisions that depend on later code are learned in the same way.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opwright.compiler.builder import Builder
from opwright.compiler.frontend.values import (
    EXPIRED,
    Cell,
    Memory,
    Pointer,
    Refusal,
    Scalar,
    Single,
    Storage,
    Target,
    plain,
)
from opwright.compiler.ir import BOOL, FALSE, INT, ONE, TRUE, ZERO, Block, Carried, Check, For, Value, constant
from opwright.compiler.recover.proofs import Prover

MAX_DEPTH = 128  # of loops, branches and early exits together
MAX_LOOP_DEPTH = 16

Arm = Callable[[], Scalar | None]
Watcher = dict[str, set[Hashable]]  # the keys of the cells and the memory that code has "made", "read" and "written"


class Knowledge:
    """What earlier passes over the body have learned. Each topic has a list of facts."""

    def __init__(self) -> None:
        self._facts: dict[Hashable, dict[Hashable, None]] = {}
        self._keys: dict[Hashable, int] = {}
        self.has_grown = False

    def learn(self, topic: Hashable, fact: Hashable = True) -> None:
        if fact not in self._facts.setdefault(topic, {}):
            self._facts[topic][fact], self.has_grown = None, True

    def __getitem__(self, topic: Hashable) -> dict[Any, None]:
        return self._facts.get(topic, {})

    def number(self, key: Hashable) -> int:
        return self._keys.setdefault(key, len(self._keys))


@dataclass(eq=False)
class Region:
    """An arm of a branch, or a loop's body, that is being read."""

    block: Block
    condition: tuple[Value, bool] | None = None  # of an arm: what holds in it
    loop: For | None = None
    key: Hashable = None  # of a loop
    before: dict[Cell, Scalar | None] = field(default_factory=dict)  # of the outer cells that it has changed


class State:
    def __init__(self, knowledge: Knowledge, prover: Prover) -> None:
        self.builder, self.knowledge, self.prover = Builder(), knowledge, prover
        self.regions: list[Region] = []
        self.storages: dict[Hashable, Storage] = {}
        self.cells: dict[Hashable, Cell] = {}
        self.watchers: list[Watcher] = []
        self.scope: Hashable = None  # the call that is being read
        self._counts: collections.Counter[Hashable] = collections.Counter()

    def key(self, origin: Hashable) -> int:
        """Names something that this node makes in this call, alike in each pass."""
        self._counts[self.scope, origin] += 1
        return self.knowledge.number((self.scope, origin, self._counts[self.scope, origin]))

    @property
    def loops(self) -> list[Region]:
        return [region for region in self.regions if region.loop]

    @property
    def path(self) -> list[tuple[Value, bool]]:
        return [region.condition for region in self.regions if region.condition]

    @property
    def loop_depth(self) -> int:
        """The depth of the innermost loop's body. What is allocated from here lives at least that long."""
        return max((depth for depth, region in enumerate(self.regions, 1) if region.loop), default=0)

    def block_at(self, depth: int) -> Block:
        return self.regions[depth - 1].block if depth else self.builder.root

    def is_open(self, block: Block | None) -> bool:
        return block is None or (block.depth <= len(self.regions) and self.block_at(block.depth) is block)

    def proves(self, goal: dict[Any, int]) -> bool:
        facts = [fact for each in self.path for fact in self.prover.implied(*each)]
        facts += [self.prover.difference(each.loop.count, ONE) for each in self.loops if each.loop and each.loop.count]
        return self.prover.proves(goal, facts)

    def note(self, action: str, key: Hashable) -> None:
        for watcher in self.watchers:
            watcher[action].add(key)

    @contextlib.contextmanager
    def watch(self) -> Iterator[Watcher]:
        self.watchers.append(collections.defaultdict(set))
        yield self.watchers[-1]
        self.watchers.pop()

    def add(self, cell: Cell) -> Cell:
        self.cells[cell.key] = cell
        self.note("made", cell.key)
        return cell

    def flag(self, name: str) -> Cell:
        return self.add(Cell(self.key(name), name, None, len(self.regions), FALSE))

    def write(self, cell: Cell, content: Scalar | None) -> None:
        if cell.depth < len(self.regions):
            self.regions[-1].before.setdefault(cell, cell.content)
        if content is not None and not isinstance(content, Pointer) and not (value := plain(content)).is_invariant:
            value.name = value.name or cell.name
        cell.content = content

    @contextlib.contextmanager
    def at_depth(self, depth: int) -> Iterator[None]:
        """Statements go before the loop or the branch that is open at this depth."""
        regions, self.regions = self.regions, self.regions[:depth]
        with self.builder.branch(self.block_at(depth)):
            yield
        self.regions = regions

    def _open(self, region: Region) -> None:
        self.regions.append(region)
        if len(self.regions) > MAX_DEPTH or len(self.loops) > MAX_LOOP_DEPTH:
            raise Refusal(
                f"a body may nest {MAX_LOOP_DEPTH} loops, and {MAX_DEPTH} loops, branches and early exits in all. "
                "Split the operator"
            )

    def branch(
        self,
        condition: Value,
        then: Arm,
        otherwise: Arm = lambda: None,
        unify: Callable[[Any, Sequence[Any]], Scalar] | None = None,
    ) -> Scalar | None:
        """Reads both arms, and gives each variable its value after either. Merges what the arms return likewise.

        `unify` converts one of those to the type that it has in common with both.
        """
        if condition.number is not None:
            result = then() if condition.number else otherwise()
            return unify(result, [result]) if unify else result
        regions, results, changes = [], [], []
        for arm, holds in ((then, True), (otherwise, False)):
            with self.builder.branch() as block:
                self._open(region := Region(block, (condition, holds)))
                results.append(arm())
                regions.append(self.regions.pop())
            changes.append({cell: cell.content for cell in region.before})
            for cell, content in region.before.items():
                cell.content = content
        blocks = [region.block for region in regions]
        if unify:
            both = list(results)
            for i, block in enumerate(blocks):
                with self.builder.branch(block):
                    results[i] = unify(both[i], both)
        cells = list({**changes[0], **changes[1]})
        pairs = [(changes[0].get(cell, cell.content), changes[1].get(cell, cell.content)) for cell in cells]
        *contents, result = self._join(condition, blocks, [*pairs, (results[0], results[1])])
        for cell, content in zip(cells, contents, strict=True):
            self.write(cell, content)
        return result

    def choose(self, condition: Value, a: Scalar | None, b: Scalar | None) -> Scalar | None:
        if condition.number is not None:
            return a if condition.number else b
        return self._join(condition, [Block(self.builder.block), Block(self.builder.block)], [(a, b)])[0]

    def _join(
        self, condition: Value, blocks: list[Block], pairs: list[tuple[Scalar | None, Scalar | None]]
    ) -> list[Scalar | None]:
        for block, other in ((blocks[0], self.builder.emit("not", condition)), (blocks[1], condition)):
            first = block.statements[0] if block.statements else None
            if isinstance(first, Check) and first.condition is FALSE:  # `if (bad) throw` is a check
                self.builder.check(other, *block.statements.pop(0).message)  # type: ignore[union-attr]
        values: list[tuple[Value, Value]] = []
        makers = []
        for a, b in pairs:
            if isinstance(a, Pointer) and isinstance(b, Pointer):
                a, b = self._aligned(a, b, blocks)
            makers.append(_pair(a, b, values, blocks))
        merged = self.builder.join(condition, blocks[0], blocks[1], values)
        return [make(merged) for make in makers]

    def _aligned(self, a: Pointer, b: Pointer, blocks: list[Block]) -> list[Pointer]:
        """With as many indices on either side, for each object that both may point into."""
        aligned = []
        for own, other, block in ((a, b, blocks[0]), (b, a, blocks[1])):
            ranks = {each.storage: len(each.index) for each in other.targets}
            with self.builder.branch(block):
                targets = [
                    t if ranks.get(t.storage, len(t.index)) == len(t.index) else self.flat(t) for t in own.targets
                ]
            aligned.append(own._replace(targets=tuple(targets)))
        return aligned

    def flat(self, target: Target) -> Target:
        """The same address, as an offset alone."""
        if not target.index:
            return target
        assert isinstance(target.storage, Memory)
        emit, position = self.builder.emit, ZERO
        for axis, size in enumerate(target.storage.shape):
            position = emit("mul", position, size)
            position = emit("add", position, target.index[axis]) if axis < len(target.index) else position
        return target._replace(index=(), offset=emit("add", position, target.offset))

    @contextlib.contextmanager
    def loop(self, key: Hashable, count: Value | None, name: str = "") -> Iterator[For]:
        """Carries the variables that the loop is known to change, and learns of any others."""
        cells = [self.cells[each] for each in self.knowledge["changes", key] if each in self.cells]
        entries = {cell: self._flattened(key, cell, cell.content) for cell in cells}
        alive = len(self.storages)
        with self.builder.loop(count, name) as loop:
            self._open(region := Region(loop.body, loop=loop, key=key))
            carried = {cell: self._carry(region, cell, entries[cell]) for cell in cells}
            for cell, each in carried.items():
                self.write(cell, each.make([own.value for own in each.values]))
            starts = {cell: cell.content for cell in cells}
            yield loop
            inner = {each for each in list(self.storages.values())[alive:] if self._is_inside(each, region)}
            for cell, entry in region.before.items():
                end = _expired(cell.content, inner)
                if cell in carried or not _same(entry, end):
                    self._observe(key, cell, starts.get(cell, entry), end)
                    if cell not in carried:  # this pass will be discarded, but must not take the cell for a constant
                        carried[cell] = self._carry(region, cell, entry)
                    carried[cell].close(self._flattened(key, cell, end))
            self.regions.pop()
        for cell, entry in region.before.items():
            cell.content = entry
            if cell in carried:
                self.write(cell, carried[cell].make([each.result for each in carried[cell].values]))

    def _is_inside(self, storage: Storage, region: Region) -> bool:
        block = storage.block if isinstance(storage, Memory) else None
        return (block.depth if block else getattr(storage, "depth", 0)) >= region.block.depth

    def _flattened(self, key: Hashable, cell: Cell, content: Scalar | None) -> Scalar | None:
        if not isinstance(content, Pointer):
            return content
        moves = self.knowledge["moves", key, cell.key]
        return content._replace(targets=tuple(self.flat(t) if t.storage.key in moves else t for t in content.targets))

    def _observe(self, key: Hashable, cell: Cell, start: Scalar | None, end: Scalar | None) -> None:
        learn = self.knowledge.learn
        learn(("changes", key), cell.key)
        if isinstance(end, Pointer):
            known = {each.storage: each for each in start.targets} if isinstance(start, Pointer) else {}
            for target in end.targets:
                learn(("targets", key, cell.key), target.storage.key)
                if target[1:3] != known.get(target.storage, Target(target.storage))[1:3]:
                    learn(("moves", key, cell.key), target.storage.key)
            if end.may_be_null:
                learn(("null", key, cell.key))
        elif end is not None:
            learn(("holds", key, cell.key), "single" if isinstance(end, Single) else end.type)

    def _carry(self, region: Region, cell: Cell, entry: Scalar | None) -> _Carrier:
        loop, key = region.loop, region.key
        assert loop
        if holds := self.knowledge["holds", key, cell.key]:
            type = next((each for each in holds if each != "single"), None)
            is_single = type is None and not isinstance(entry, Value)
            initial = constant(0, type or cell.type.number) if entry is None else plain(entry)  # type: ignore
            return _NumberCarrier([self.builder.carry(loop, initial, cell.name)], is_single)
        pointer = entry if isinstance(entry, Pointer) else Pointer(())
        targets = {each.storage: each for each in pointer.targets}
        for each in self.knowledge["targets", key, cell.key]:
            if storage := EXPIRED if each == EXPIRED.key else self.storages.get(each):
                targets.setdefault(storage, Target(storage, when=FALSE))
        may_be_null = pointer.may_be_null or bool(self.knowledge["null", key, cell.key])
        carrier = _PointerCarrier([], list(targets.values()), may_be_null, self.knowledge["moves", key, cell.key])
        carrier.values = [self.builder.carry(loop, each, cell.name) for each in carrier.parts(pointer)]
        return carrier


@dataclass
class _NumberCarrier:
    values: list[Carried]
    is_single: bool

    def make(self, values: list[Value]) -> Scalar:
        return Single(values[0]) if self.is_single else values[0]

    def close(self, end: Any) -> None:
        self.values[0].next = self.values[0].value if end is None else plain(end)


@dataclass
class _PointerCarrier:
    """Carries the offset into each object that the pointer moves in, and which one it points into."""

    values: list[Carried]
    targets: list[Target]
    may_be_null: bool
    moves: dict[Any, None]

    def __post_init__(self) -> None:
        self._chooses = self.may_be_null or len(self.targets) > 1
        self._moving = [each.storage for each in self.targets if each.storage.key in self.moves]

    def parts(self, pointer: Pointer) -> list[Value]:
        own = {each.storage: each for each in pointer.targets}
        whens = [own[t.storage].when if t.storage in own else FALSE for t in self.targets] if self._chooses else []
        return [*(own[storage].offset if storage in own else ZERO for storage in self._moving), *whens]

    def make(self, values: list[Value]) -> Scalar:
        offsets = dict(zip(self._moving, values, strict=False))
        whens = values[len(offsets) :] if self._chooses else [TRUE] * len(self.targets)
        targets = [Target(t.storage, offsets[t.storage]) if t.storage in offsets else t for t in self.targets]
        return Pointer(tuple(t._replace(when=when) for t, when in zip(targets, whens, strict=True)), self.may_be_null)

    def close(self, end: Any) -> None:
        for each, value in zip(self.values, self.parts(end), strict=True) if end is not None else ():
            each.next = value


_Carrier = _NumberCarrier | _PointerCarrier


def _same(a: Scalar | None, b: Scalar | None) -> bool:
    return type(a) is type(b) and a == b


def _expired(content: Scalar | None, inner: set[Storage]) -> Scalar | None:
    """An object that an iteration made does not outlive it."""
    if not isinstance(content, Pointer) or not any(each.storage in inner for each in content.targets):
        return content
    return Pointer.to(EXPIRED)


def _pair(
    a: Scalar | None, b: Scalar | None, values: list[tuple[Value, Value]], blocks: list[Block]
) -> Callable[[list[Value]], Scalar | None]:
    """Adds the values that make up a and b to `values`. Returns what makes a scalar of them, once they are merged."""

    def add(x: Value | None, y: Value | None) -> int:
        """A side with no value is never read, so it may have any."""
        given = x or y
        assert given
        unused = constant(0, given.type) if any(block.contains(given) for block in blocks) else given
        values.append((x or unused, y or unused))
        return len(values) - 1

    if a is None and b is None:
        return lambda merged: None
    if not isinstance(a, Pointer) and not isinstance(b, Pointer):
        at = add(a and plain(a), b and plain(b))
        is_single = not isinstance(a, Value) and not isinstance(b, Value)
        return lambda merged: Single(merged[at]) if is_single else merged[at]
    pointers = [each for each in (a, b) if isinstance(each, Pointer)]
    sides = [{t.storage: t for t in each.targets} if isinstance(each, Pointer) else None for each in (a, b)]
    storages = list(dict.fromkeys(target.storage for each in pointers for target in each.targets))
    may_be_null = any(each.may_be_null for each in pointers)
    plans = []
    for storage in storages:
        x, y = (side.get(storage) if side else None for side in sides)
        whens = [
            target.when if target else None if side is None else FALSE
            for target, side in zip((x, y), sides, strict=True)
        ]
        rank = len((x or y).index)  # type: ignore[union-attr]
        index = [add(x and x.index[axis], y and y.index[axis]) for axis in range(rank)]
        when = add(*whens) if may_be_null or len(storages) > 1 else None
        plans.append((storage, add(x and x.offset, y and y.offset), index, when))

    def make(merged: list[Value]) -> Pointer:
        targets = [
            Target(storage, merged[offset], tuple(merged[i] for i in index), TRUE if when is None else merged[when])
            for storage, offset, index, when in plans
        ]
        return Pointer(tuple(each for each in targets if each.when is not FALSE), may_be_null)

    return make


def decided(value: Value, path: Sequence[tuple[Value, bool]]) -> Value:
    """The value where these conditions hold, as far as they decide its choices."""
    for condition, holds in path:
        while condition.op == "not":
            condition, holds = condition.args[0], not holds
        if value is condition:
            return TRUE if holds else FALSE
        if (
            {value.op, condition.op} == {"lt", "le"}
            and value.args == condition.args[::-1]
            and value.args[0].type is INT
        ):
            return FALSE if holds else TRUE
        if (
            condition.op == ("and" if holds else "or")
            and (inner := decided(value, [(arg, holds) for arg in condition.args])) is not value
        ):
            return inner
    if value.op == "select" and (chosen := decided(value.args[0], path).number) is not None:
        return decided(value.args[1 if chosen else 2], path)
    if value.type is BOOL and value.op in ("not", "and", "or"):
        known = [decided(arg, path).number for arg in value.args]
        if value.op == "not":
            return value if known[0] is None else constant(not known[0], BOOL)
        deciding = value.op == "or"
        if deciding in known or None not in known:
            return constant(deciding if deciding in known else not deciding, BOOL)
    return value
