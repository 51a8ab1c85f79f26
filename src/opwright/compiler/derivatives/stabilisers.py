"""Detaches a maximum that only keeps exp from overflowing, as in a softmax or in m + log(sum(exp(x - m))).

No result depends on it, so its derivative is zero, and the backward need not find the term that it came from. The proof
moves the maximum by d, and follows what that does to each later value: it adds k d, or it multiplies by exp(k d).
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from opwright.compiler import ir, ranges
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Block, Buffer, For, If, Procedure, Store, Value


@dataclasses.dataclass(frozen=True)
class _Change:
    kind: str  # "none", "adds" or "scales"; "zero" for a zero, which any factor leaves as it is; or "unknown"
    k: float = 0
    factors: ranges.Linear = dataclasses.field(default_factory=dict)  # k also has these values, to these powers


_NONE, _ZERO, _UNKNOWN = _Change("none"), _Change("zero"), _Change("unknown")


class _Scope(NamedTuple):
    block: Block
    handed_on: list[Value]  # to the statement that holds the block


def detach(procedure: Procedure) -> Procedure:
    if not any(isinstance(each, Value) and each.op == "exp" for each in procedure.statements()):
        return procedure
    scopes = [_Scope(procedure.body, [])]
    scopes += [_Scope(block, ir.operands(each)) for each in procedure.statements() for block in ir.blocks(each)]
    idle = {
        each.result
        for scope in scopes
        for loop in scope.block.statements
        for each in (loop.carried if isinstance(loop, For) else ())
        if each.value.type.is_float and each.next.op != "add" and _Proof(each.result, scope).holds()
    }

    class Detach(Copier):
        def loop(self, source: For) -> For:
            loop = super().loop(source)
            for each in (each.result for each in source.carried if each.result in idle):
                self.values[each] = self.builder.emit("detach", self[each])
            return loop

    return Detach(procedure).run() if idle else procedure


def _join(a: _Change, b: _Change) -> _Change:
    """Of a value that is either of two."""
    if _ZERO in (a, b) and "adds" not in (a.kind, b.kind):
        return b if a == _ZERO else a
    return a if a == b else _UNKNOWN


def _combine(kind: str, a: _Change, b: _Change, sign: int) -> _Change:
    """Where their ks add up."""
    if {a.kind, b.kind} - {kind, "none", "zero"} or (a.k and b.k and a.factors != b.factors):
        return _UNKNOWN
    return _Change(kind, a.k + sign * b.k, a.factors or b.factors) if a.k + sign * b.k else _NONE


class _Proof:
    def __init__(self, moved: Value, scope: _Scope) -> None:
        self._moved, self._scope = moved, scope
        self._changes: dict[Value | Buffer, _Change] = {moved: _Change("adds", 1)}
        self._is_stale = self._is_refuted = False

    def holds(self) -> bool:
        self._is_stale = True
        while self._is_stale and not self._is_refuted:
            self._is_stale = False
            self._visit(self._scope.block)
        self._require_unchanged(self._scope.handed_on)
        return not self._is_refuted and any(change.kind == "scales" for change in self._changes.values())

    def _of(self, value: Value) -> _Change:
        return self._changes.get(value, _ZERO if value.number == 0 else _NONE)

    def _require_unchanged(self, values: list[Value] | tuple[Value, ...]) -> None:
        self._is_refuted |= any(self._of(value) not in (_NONE, _ZERO) for value in values)

    def _merge(self, target: Value | Buffer, change: _Change) -> None:
        """For what is read before it is written: a carried value, or an array."""
        joined = _join(self._changes.get(target, change), change)
        self._is_stale |= joined != self._changes.get(target)
        self._changes[target] = joined
        self._is_refuted |= joined == _UNKNOWN

    def _visit(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Value(op="load"):
                    self._changes[statement] = self._changes.get(statement.attribute, _NONE)
                case Value():
                    self._changes[statement] = self._operation(statement)
                    self._is_refuted |= self._changes[statement] == _UNKNOWN
                case ir.Allocate():
                    self._merge(statement.buffer, _ZERO)
                case Store() if statement.buffer in self._changes and statement.combine in ("", "add"):
                    self._merge(statement.buffer, self._of(statement.value))
                case If():
                    self._visit(statement.then)
                    self._visit(statement.otherwise)
                    for result, a, b in zip(
                        statement.results, statement.then.yields, statement.otherwise.yields, strict=True
                    ):
                        self._changes[result] = _join(self._of(a), self._of(b))
                        self._is_refuted |= self._changes[result] == _UNKNOWN
                case For():
                    self._visit_loop(statement)
                case _:
                    self._require_unchanged(ir.operands(statement))
                    for buffer in filter(self._changes.get, ir.buffers(statement)):
                        self._merge(buffer, _NONE)

    def _visit_loop(self, loop: For) -> None:
        for each in loop.carried:
            self._merge(each.value, self._of(each.initial))
        self._visit(loop.body)
        for each in loop.carried:
            self._merge(each.value, self._of(each.next))
            if each.result is not self._moved:
                self._changes[each.result] = self._changes[each.value]

    def _operation(self, value: Value) -> _Change:
        changes, op = [self._of(arg) for arg in value.args], value.op
        a, b, kinds = changes[0], changes[-1], {each.kind for each in changes}
        if self._tests_for_infinity(value):
            return _NONE
        if op == "select":
            return b if self._tests_for_infinity(value.args[0]) else _join(changes[1], b)
        if op in ("add", "sub"):
            return _combine("adds", a, b, 1 if op == "add" else -1) if "adds" in kinds else _join(a, b)
        if op in ("mul", "div") and "adds" not in kinds:
            is_zero = a == _ZERO or (b == _ZERO and op == "mul")
            return _ZERO if is_zero else _combine("scales", a, b, 1 if op == "mul" else -1)
        if op == "neg" or (op == "convert" and value.type.is_float):
            return dataclasses.replace(a, k=-a.k) if a.kind == "adds" and op == "neg" else a
        if kinds <= {"none", "zero"}:
            return _NONE
        if (op, a.kind) in (("exp", "adds"), ("log", "scales")):
            return dataclasses.replace(a, kind="scales" if op == "exp" else "adds")
        if op in ("mul", "div") and b == _NONE:
            return self._times(a, value.args[1], 1 if op == "mul" else -1)
        return self._times(b, value.args[0], 1) if op == "mul" and a == _NONE else _UNKNOWN

    def _tests_for_infinity(self, value: Value) -> bool:
        """The proof is about a finite maximum, for which this is false."""
        return value.op == "eq" and value.args[0] is self._moved and abs(value.args[1].number or 0) == math.inf

    def _times(self, change: _Change, factor: Value, power: int) -> _Change:
        """The factor must be one number for as long as the maximum is."""
        if factor.op == "neg":
            return self._times(dataclasses.replace(change, k=-change.k), factor.args[0], power)
        if factor.block and not factor.block.encloses(self._scope.block):
            return _UNKNOWN
        return dataclasses.replace(change, factors=ranges.combine(change.factors, {factor: power}))
