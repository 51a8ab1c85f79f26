"""Makes SSA statements. It folds constants, reuses equal values, and places each outside the loops that it can."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from opwright.compiler import ir, ranges
from opwright.compiler.folding import COMPARISONS, fold
from opwright.compiler.ir import BOOL, INT, TRUE, ZERO, Block, Buffer, Carried, For, Role, Type, Value

_TESTS = (*COMPARISONS, "isnan", "isinf", "isfinite", "signbit")


class Builder:
    def __init__(self) -> None:
        self.root = self.block = Block()
        self.size = 0  # statements made so far
        self.place = ""  # the author's "file:line", which each new statement is given
        self._known: dict[Block, dict[tuple[Any, ...], Value]] = collections.defaultdict(dict)
        self._contents: dict[tuple[Buffer, tuple[Value, ...]], Value] = {}  # of arrays, at this point

    def item(self, name: str, count: Value) -> Value:
        return Value("index", INT, (), count, self.root, name)

    def emit(self, op: str, *args: Value, type: Type | None = None, attribute: Any = None) -> Value:
        """A pure operation. None of them can trap, so each may run where the author's would not have."""
        type = type or (BOOL if op in _TESTS else args[-1].type)
        if folded := fold(self.emit, op, type, args):
            return folded
        if all(arg.is_invariant for arg in args):
            return ir.invariant(op, type, args, attribute)
        is_cheap = type in (INT, BOOL) or op in ("convert", "select", "neg")
        return self._place(Value(op, type, args, attribute), leaves_loops=True, leaves_branches=is_cheap)

    def convert(self, value: Value, type: Type) -> Value:
        return self.emit("convert", value, type=type)

    def load(self, buffer: Buffer, index: Sequence[Value]) -> Value:
        value = Value("load", buffer.type, tuple(index), buffer)
        if buffer.role is Role.INPUT:
            is_safe = buffer.given is None and all(map(ranges.is_within, index, buffer.shape))
            return self._place(value, leaves_loops=is_safe, leaves_branches=is_safe)
        if (buffer, value.args) not in self._contents:
            value.block = self.block
            self.append(value)
            self._contents[buffer, value.args] = value
        return self._contents[buffer, value.args]

    def store(self, buffer: Buffer, index: Sequence[Value], value: Value, combine: str = "") -> None:
        key = buffer, tuple(index)
        if combine and buffer.is_local and key in self._contents:
            value, combine = self.emit(combine, self._contents[key], value), ""
        self._contents = {each: held for each, held in self._contents.items() if each[0] is not buffer}
        if buffer.is_local and not combine:  # a tensor may round what it is given
            self._contents[key] = value
        self.append(ir.Store(buffer, key[1], value, combine))

    def allocate(self, name: str, type: Type, shape: Sequence[Value], role: Role = Role.ARRAY) -> Buffer:
        buffer = Buffer(name, type, tuple(shape), role)
        self.append(ir.Allocate(buffer))
        return buffer

    def check(self, condition: Value, *message: str | Value) -> None:
        if condition is not TRUE:
            self.append(ir.Check(condition, message))

    def append(self, statement: ir.Statement) -> None:
        self.size += 1
        statement.place = statement.place or self.place
        self.block.statements.append(statement)

    @contextlib.contextmanager
    def branch(self, block: Block | None = None) -> Iterator[Block]:
        """Statements go into a new block, or again into `block`. `join` makes an If of two such blocks."""
        outer, contents = self.block, dict(self._contents)
        self.block = block or Block(outer)
        yield self.block
        self.block, self._contents = outer, contents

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
                statement.results.append(Value("result", a.type, block=self.block, name=a.name or b.name))
                merged.append(statement.results[-1])
            else:
                merged.append(self.emit("select", condition, a, b))
        if then.statements or statement.otherwise.statements:
            self.append(statement)
            self._contents = {}
        return merged

    @contextlib.contextmanager
    def loop(self, count: Value | None, name: str = "") -> Iterator[For]:
        outer = self.block
        self.block, self._contents = Block(outer, is_loop=True), {}
        index = Value("index", INT, (), count, self.block, name)
        loop = For(count, index, self.block, Value("result", INT, block=outer, name="iterations"), place=self.place)
        yield loop
        self.block, self._contents = outer, {}
        loop.proceed = None if loop.proceed is TRUE else loop.proceed
        self.append(loop)

    def carry(self, loop: For, initial: Value, name: str = "") -> Carried:
        value = Value("carried", initial.type, block=loop.body, name=name)
        result = Value("result", initial.type, block=loop.body.parent, name=name)
        loop.carried.append(Carried(initial, value, value, result))
        return loop.carried[-1]

    def iterations(self, loop: For) -> Value:
        return self.emit("max", loop.count, ZERO) if loop.count and loop.is_counted else loop.iterations

    def _place(self, value: Value, leaves_loops: bool, leaves_branches: bool) -> Value:
        key = value.op, value.type, value.args, value.attribute
        scope: Block | None = self.block
        while scope:
            if key in self._known[scope]:
                return self._known[scope][key]
            scope = scope.parent
        depth = max((arg.block.depth for arg in value.args if arg.block), default=0)
        block = self.block
        while block.parent and block.depth > depth and (leaves_loops if block.is_loop else leaves_branches):
            block = block.parent
        value.block, value.place = block, self.place
        block.statements.append(value)  # the loop or branch that is being built comes after it
        self._known[block][key] = value
        self.size += 1
        return value
