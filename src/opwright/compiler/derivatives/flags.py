"""Two facts about a value decide a derivative, and are tracked as bools beside it. Dual numbers track the same two.

One is whether it comes from a tensor. Two such values split a tie in `max`; against a constant, the tensor keeps it.
The other is whether something underflowed on the way to it. The root of such a zero has the derivative zero.
"""

from __future__ import annotations

import functools

from opwright.compiler import dependence
from opwright.compiler.copier import Shadowing
from opwright.compiler.ir import BOOL, FALSE, TRUE, Buffer, Procedure, Role, Store, Value
from opwright.compiler.terms import Term

_ONE_SIDED = {"max": "clamp_min", "min": "clamp_max"}
_ROOTS = ("sqrt", "cbrt", "pow")
_PRODUCTS = ("mul", "rounded_mul", "mad", "fma")
_SHRINKING = (*_PRODUCTS, "div", "pow", "exp", "exp2", "sigmoid", "erfc", "ldexp")


def _values(procedure: Procedure, ops: tuple[str, ...]) -> list[Value]:
    return [
        each for each in procedure.statements() if isinstance(each, Value) and each.op in ops and each.type.is_float
    ]


def _is_float(value: Value) -> bool:
    return value.type.is_float


class _Flags(Shadowing):
    """A value's flag is set if that of any argument is."""

    def inherit(self, value: Value) -> None:
        flags = [self.shadow(arg) for arg in value.args if arg.type.is_float]
        if value.op == "select":
            self.shadows[value] = self.builder.emit("select", self[value.args[0]], *flags)
        else:
            self.shadows[value] = functools.reduce(functools.partial(self.builder.emit, "or"), flags, FALSE)


def decide_ties(procedure: Procedure) -> Procedure:
    """Turns each `max` or `min` that has a constant on one side into `clamp_min` or `clamp_max`."""
    return _Ties(procedure).run() if _values(procedure, tuple(_ONE_SIDED)) else procedure


class _Ties(_Flags):
    """An array, or a variable that a loop changes, counts as a tensor if it holds a tensor's value anywhere."""

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        tensors = [each for each in source.with_role(Role.INPUT) if each.type.is_float]
        self._from_tensor = dependence.dependents(source.body, tensors, _is_float)
        self._carried = {each.value for loop in source.loops() for each in loop.carried}

    def has_shadow(self, value: Value) -> bool:
        return value in self._from_tensor and value not in self._carried

    def default(self, value: Value) -> Value:
        return TRUE if value in self._from_tensor else FALSE

    def operation(self, value: Value) -> Value:
        copy = super().operation(value)
        if value not in self._from_tensor:
            return copy
        self.inherit(value)
        if value.op not in _ONE_SIDED:
            return copy
        flag = self.shadow if self._carried.isdisjoint(value.args) else self.default
        one_sided = self.builder.emit(_ONE_SIDED[value.op], *self.each(value.args))
        return self.builder.emit("select", self.builder.emit("and", *map(flag, value.args)), copy, one_sided)


def guard_roots(procedure: Procedure) -> Procedure:
    """Detaches a root where its argument is zero only by underflow. Its slope is finite in truth, but unknown."""
    radicands = [root.args[0] for root in _values(procedure, _ROOTS)]
    before = dependence.origins(procedure.body, radicands, _is_float)
    shrinking = [each for each in _values(procedure, _SHRINKING) if each in before]
    between = before & dependence.dependents(procedure.body, shrinking, _is_float)
    return _Underflow(procedure, between).run() if between else procedure


class _Underflow(_Flags):
    prefix = "tiny_"

    def __init__(self, source: Procedure, between: set[Value | Buffer]) -> None:
        super().__init__(source)
        self._between = between
        self._arrays: dict[Buffer, Buffer] = {}

    def has_shadow(self, value: Value) -> bool:
        return value in self._between

    def default(self, value: Value) -> Value:
        return FALSE

    def operation(self, value: Value) -> Value:
        result = Term(self.builder, super().operation(value))
        args = [Term(self.builder, self[arg]) for arg in value.args]
        if value in self._between:
            self.inherit(value)
        if value in self._between and value.op in _SHRINKING:
            underflows = (args[0] * args[1] if value.op in ("mad", "fma") else result).equals(0)
            for factor in args[: 2 if value.op in _PRODUCTS else 1]:
                underflows &= ~factor.equals(0)
            self.shadows[value] = (underflows | self.shadows[value]).value
        if value.op in _ROOTS and value.args[0] in self._between:
            is_flat = args[0].equals(0) & self.shadow(value.args[0])
            result = (is_flat & (args[1] < 1) if value.op == "pow" else is_flat).select(result.detach(), result)
        return result.value

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        if buffer in self._between:
            self._arrays[buffer] = self.builder.allocate(self.prefix + buffer.name, BOOL, self.each(buffer.shape))

    def load(self, load: Value) -> Value:
        if load.attribute in self._arrays:
            self.shadows[load] = self.builder.load(self._arrays[load.attribute], self.each(load.args))
        return super().load(load)

    def store(self, store: Store) -> None:
        super().store(store)
        if store.buffer in self._arrays:
            index, flag = self.each(store.index), self.shadow(store.value)
            self.builder.store(self._arrays[store.buffer], index, flag, "or" if store.combine else "")
