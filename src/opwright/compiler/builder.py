"""Makes SSA statements. It folds constants, reuses equal values, and hoists each out of the loops that it can."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from opwright.compiler import ir, ranges
from opwright.compiler.folding import fold
from opwright.compiler.ir import BOOL, INT, ONE, TRUE, ZERO, Block, Buffer, Carried, For, Role, Type, Value
from opwright.compiler.operations import OPERATIONS

_TO_SCALAR = ("any", "reduce", "first_lane", "all_finite")
_CHEAP = ("convert", "select", "neg")  # worth computing even where a branch may not need them
# For each operation, the type of its result, or the position of the argument that has it.
_RESULTS: dict[str, Type | int] = {
    name: {"B": BOOL, "I": INT}.get(row.signature[-1]) or row.signature.index(row.signature[-1])
    for name, row in OPERATIONS.items()
}


class Builder:
    def __init__(self) -> None:
        self.root = self.block = Block()
        self.size = 0  # statements made so far
        self.place = ""  # the author's "file:line", which each new statement is given
        self._known: dict[Block, dict[tuple[Any, ...], Value]] = collections.defaultdict(dict)
        self._contents: dict[tuple[Buffer, tuple[Value, ...]], Value] = {}  # of arrays, at this point

    def item(self, name: str, count: Value) -> Value:
        return Value("index", INT, (), count, self.root, name)

    def emit(self, op: str, *args: Value, type: Type | None = None, attribute: Any = None, lanes: int = 0) -> Value:
        """A pure operation. None of them can trap, so each may run where the author's would not have."""
        if type is None:
            result = _RESULTS[op]
            type = result if isinstance(result, Type) else args[result].type
        if OPERATIONS[op].is_pinned:
            return self.append_value(Value(op, type, args, attribute, lanes=args[0].lanes))
        is_invariant = True
        for arg in args:
            lanes, is_invariant = lanes or arg.lanes, is_invariant and arg.block is None
        if folded := fold(self.emit, op, type, args, lanes):
            return folded
        if is_invariant and not lanes:
            return ir.invariant(op, type, args, attribute)
        value = Value(op, type, args, attribute, lanes=0 if op in _TO_SCALAR else lanes)
        is_cheap = not lanes and (not type.is_float or op in _CHEAP)
        return self._find(value) or self._add(value, self._home(args, leaves_branches=is_cheap))

    def convert(self, value: Value, type: Type) -> Value:
        return self.emit("convert", value, type=type)

    def load(self, buffer: Buffer, index: Sequence[Value], mask: Value | None = None) -> Value:
        lanes = max((each.lanes for each in index), default=0)
        value = Value("load", buffer.type, tuple(index), buffer, lanes=lanes, mask=mask if lanes else None)
        if buffer.role is Role.INPUT:
            if found := self._find(value):
                return found
            home = self.block if lanes else self._home(value.args, leaves_branches=True)
            moves = home is not self.block and buffer.given is None and all(map(ranges.is_within, index, buffer.shape))
            return self._add(value, home if moves else self.block)
        if value.mask:
            return self.append_value(value)
        if (buffer, value.args) not in self._contents:
            self._contents[buffer, value.args] = self.append_value(value)
        return self._contents[buffer, value.args]

    def store(
        self, buffer: Buffer, index: Sequence[Value], value: Value, combine: str = "", mask: Value | None = None
    ) -> ir.Store:
        key = buffer, tuple(index)
        # A tensor may round what it is given, and a doubled array keeps more than it gives back.
        is_plain = buffer.is_local and not (buffer.doubled or mask or value.lanes or any(i.lanes for i in index))
        if combine and is_plain and key in self._contents:
            value, combine = self.emit(combine, self._contents[key], value), ""
        self._forget(buffer)
        if is_plain and not combine:
            self._contents[key] = value
        self.append(store := ir.Store(buffer, key[1], value, combine, mask=mask))
        return store

    def allocate(self, name: str, type: Type, shape: Sequence[Value], role: Role = Role.ARRAY) -> Buffer:
        buffer = Buffer(name, type, tuple(shape), role)
        self.append(ir.Allocate(buffer))
        return buffer

    def check(self, condition: Value, *message: str | Value) -> None:
        if condition is not TRUE:
            self.append(ir.Check(condition, message))

    def act(
        self,
        op: str,
        buffers: Sequence[Buffer] = (),
        args: Sequence[Value] = (),
        attribute: Any = None,
        mask: Value | None = None,
    ) -> ir.Action:
        if buffers and op != "prefetch":
            self._forget(buffers[0])
        elif op == "barrier":
            self._contents = {}
        self.append(action := ir.Action(op, tuple(buffers), tuple(args), attribute, mask))
        return action

    def append(self, statement: ir.Statement) -> None:
        self.size += 1
        statement.place = statement.place or self.place
        self.block.statements.append(statement)

    def append_value(self, value: Value) -> Value:
        """Adds it here, as it is."""
        value.block = self.block
        self.append(value)
        return value

    @contextlib.contextmanager
    def branch(self, block: Block | None = None) -> Iterator[Block]:
        """Statements go into a new block, or again into `block`. `join` makes an If of two such blocks."""
        outer, contents = self.block, dict(self._contents)
        self.block = block or Block(outer)
        yield self.block
        self.block, self._contents = outer, contents

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Statements go into an If that has no `else` and no results."""
        if condition is TRUE:
            yield
            return
        with self.branch() as block:
            yield
        self.join(condition, block)

    def join(
        self, condition: Value, then: Block, otherwise: Block | None = None, pairs: Sequence[tuple[Value, Value]] = ()
    ) -> list[Value]:
        """Adds the If. For each pair of values, one from each branch, it returns the value after the If."""
        if otherwise and otherwise.statements and not then.statements:
            return self.join(self.emit("not", condition), otherwise, then, [(b, a) for a, b in pairs])
        statement = ir.If(condition, then, otherwise or Block(self.block), [])
        merged = []
        for a, b in pairs:
            if then.contains(a) or statement.otherwise.contains(b):
                then.yields.append(a)
                statement.otherwise.yields.append(b)
                merged.append(Value("result", a.type, block=self.block, name=a.name or b.name))
                merged[-1].lanes = a.lanes or b.lanes
                statement.results.append(merged[-1])
            else:
                merged.append(self.emit("select", condition, a, b))
        if then.statements or statement.otherwise.statements:
            self.append(statement)
            self._contents = {}
        return merged

    @contextlib.contextmanager
    def loop(self, count: Value | None, name: str = "", launch: ir.Launch | None = None) -> Iterator[For]:
        outer = self.block
        self.block, self._contents = Block(outer, is_loop=True, is_task=launch is not None), {}
        index = Value("index", INT, (), count, self.block, name)
        iterations = Value("result", INT, (), count, outer, "iterations")
        loop = For(count, index, self.block, iterations, place=self.place, launch=launch)
        yield loop
        self.block, self._contents = outer, {}
        loop.proceed = None if loop.proceed is TRUE else loop.proceed
        self.append(loop)

    @contextlib.contextmanager
    def nest(self, counts: Sequence[Value], name: str = "i", are_items: bool = False) -> Iterator[tuple[Value, ...]]:
        """Loops inside each other. It gives their indices."""
        with contextlib.ExitStack() as loops:
            made = [None if count is ONE else loops.enter_context(self.loop(count, name)) for count in counts]
            for loop in filter(None, made):
                loop.is_parallel, loop.is_item, loop.origin = are_items, are_items, "made"
            yield tuple(loop.index if loop else ZERO for loop in made)

    def carry(self, loop: For, initial: Value, name: str = "", lanes: int = 0) -> Carried:
        value = Value("carried", initial.type, block=loop.body, name=name, lanes=lanes or initial.lanes)
        result = Value("result", initial.type, block=loop.body.parent, name=name, lanes=value.lanes)
        loop.carried.append(Carried(initial, value, value, result))
        return loop.carried[-1]

    def iterations(self, loop: For) -> Value:
        return self.emit("max", loop.count, ZERO) if loop.count and loop.is_counted else loop.iterations

    def _forget(self, buffer: Buffer) -> None:
        self._contents = {each: held for each, held in self._contents.items() if each[0] is not buffer}

    def _find(self, value: Value) -> Value | None:
        key = _key(value)
        scope: Block | None = self.block
        while scope:
            if found := self._known[scope].get(key):
                return found
            scope = scope.parent
        return None

    def _home(self, args: Sequence[Value], leaves_branches: bool) -> Block:
        """The outermost block in which the arguments are defined."""
        depth = max([arg.block.depth for arg in args if arg.block], default=0)
        block = self.block
        while block.parent and block.depth > depth and (block.is_loop or leaves_branches) and not block.is_task:
            block = block.parent
        return block

    def _add(self, value: Value, block: Block) -> Value:
        value.block, value.place = block, self.place
        block.statements.append(value)  # the loop or branch that is being built comes after it
        self._known[block][_key(value)] = value
        self.size += 1
        return value


def _key(value: Value) -> tuple[Any, ...]:
    return value.op, value.type, value.args, value.attribute, value.lanes, value.mask
