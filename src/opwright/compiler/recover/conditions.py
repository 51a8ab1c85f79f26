"""Decides the branches, checks, quotients and remainders that follow from the loops and branches around them."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler import ir
from opwright.compiler.copier import Copier
from opwright.compiler.ir import BOOL, FALSE, INT, ONE, TRUE, ZERO, Block, Check, For, If, Procedure, Value
from opwright.compiler.recover import polynomials
from opwright.compiler.recover.polynomials import Polynomial
from opwright.compiler.recover.proofs import Facts, Prover

_ON_INDICES = ("add", "sub", "neg", "mul", "div", "mod", "floor_div", "floor_mod", "min", "max", "trip_count")


def is_index(value: Value, depth: int = 24) -> bool:
    """Whether it is arithmetic on sizes and loop indices. That of data may be meant to wrap around."""
    if value.is_invariant or value.op == "index":
        return True
    return value.op in _ON_INDICES and depth > 0 and all(is_index(arg, depth - 1) for arg in value.args)


def decide(condition: Value, prover: Prover, facts: Facts) -> bool | None:
    """None unless it is proved to hold, or to fail."""
    op, args = condition.op, condition.args
    if condition.number is not None:
        return bool(condition.number)
    if op in ("not", "and", "or"):
        known = [decide(arg, prover, facts) for arg in args]
        if op == "not":
            return None if known[0] is None else not known[0]
        return op == "or" if (op == "or") in known else None if None in known else op == "and"
    if op not in ("lt", "le", "eq", "ne") or args[0].type is not INT or not all(map(is_index, args)):
        return None

    def exceeds(a: Value, b: Value, by: int) -> bool:
        return prover.proves(prover.difference(a, b, -by), facts)

    if op in ("lt", "le"):
        return (
            True if exceeds(args[1], args[0], op == "lt") else False if exceeds(args[0], args[1], op == "le") else None
        )
    if prover.equal(*args):
        return op == "eq"
    return op == "ne" if exceeds(args[0], args[1], 1) or exceeds(args[1], args[0], 1) else None


def facts_in(procedure: Procedure, prover: Prover) -> dict[Block, list[Polynomial]]:
    """What holds in each block: its loops run, its branches are taken, and the checks before it have passed."""
    found: dict[Block, list[Polynomial]] = {}

    def visit(block: Block, outer: Sequence[Polynomial]) -> None:
        found[block], facts = list(outer), list(outer)
        for statement in block.statements:
            if isinstance(statement, For):
                visit(statement.body, [*facts, *running(statement.count, prover)])
            elif isinstance(statement, If):
                for arm in ir.blocks(statement):
                    visit(arm, [*facts, *prover.implied(statement.condition, arm is statement.then)])
            elif isinstance(statement, Check) and statement.condition.is_invariant:
                facts += prover.implied(statement.condition)
            elif isinstance(statement, ir.Allocate):
                facts += [prover.of(size) for size in statement.buffer.shape if size.number is None]

    visit(procedure.body, [fact for item in procedure.items for fact in running(item.attribute, prover)])
    return found


def running(count: Value | None, prover: Prover) -> list[Polynomial]:
    """The facts inside a loop of this count."""
    if count is None or count.number is not None:
        return []
    return (
        [fact for arg in count.args for fact in running(arg, prover)]
        if count.op == "min"
        else [prover.difference(count, ONE)]
    )


def simplify(procedure: Procedure, prover: Prover) -> Procedure:
    """
    for o < n: for j < m: if (o * m + j < n * m): x[(o * m + j) / m]    becomes    for o < n: for j < m: x[o]
    """
    return _Simplify(procedure, prover).run()


class _Simplify(Copier):
    def __init__(self, source: Procedure, prover: Prover) -> None:
        super().__init__(source)
        self._prover = prover
        self._facts = [fact for item in source.items for fact in running(item.attribute, prover)]

    def block(self, block: Block) -> None:
        known = len(self._facts)
        super().block(block)
        del self._facts[known:]

    def arm(self, source: If, block: Block) -> list[Value]:
        known = len(self._facts)
        self._facts += self._prover.implied(self[source.condition], block is source.then)
        values = super().arm(source, block)
        del self._facts[known:]
        return values

    def body(self, source: For, loop: For) -> None:
        known = len(self._facts)
        self._facts += running(loop.count, self._prover)
        super().body(source, loop)
        del self._facts[known:]

    def _reduced(self, condition: Value) -> Value:
        if condition.op in ("and", "or") and condition.type is BOOL:
            return self.builder.emit(condition.op, *map(self._reduced, condition.args))
        known = decide(condition, self._prover, self._facts)
        return condition if known is None else TRUE if known else FALSE

    def branch(self, source: If) -> None:
        condition = self._reduced(self[source.condition])
        self.values[own := Value("result", BOOL, block=self.builder.block)] = condition
        super().branch(If(own, source.then, source.otherwise, source.results, source.place))

    def check(self, check: Check) -> None:
        if self._reduced(self[check.condition]) is not TRUE:
            super().check(check)
            self._facts += self._prover.implied(check.condition) if check.condition.is_invariant else ()

    def operation(self, value: Value) -> Value:
        prover, args = self._prover, self.each(value.args)
        if value.op == "select" and (known := decide(args[0], prover, self._facts)) is not None:
            return args[1] if known else args[2]
        if value.op in ("div", "mod") and value.type is INT and all(map(is_index, args)):
            parts = prover.split(prover.of(args[0]), prover.of(args[1]), self._facts)
            if parts and prover.proves(parts[0], self._facts):
                return prover.build(self.builder, parts[value.op == "mod"])
        copy = super().operation(value)
        if (
            polynomials.is_arithmetic(copy)
            and len(terms := prover.of(copy)) <= 1
            and all(len(each) < 2 for each in terms)
        ):
            return prover.build(self.builder, terms) if terms else ZERO  # as in i - i / m * m, once that is known
        return copy
