"""Forward mode. The new procedure takes a tangent for each real input, and gives those of the real results."""

from __future__ import annotations

import dataclasses

from opwright.compiler import ir
from opwright.compiler.copier import Shadowing
from opwright.compiler.derivatives import rules
from opwright.compiler.derivatives.rules import Derivative
from opwright.compiler.ir import DOUBLE, Buffer, Procedure, Role, Store, Type, Value
from opwright.declare import names


def jvp(procedure: Procedure, order: int, careful: bool = False, in_double: bool = False) -> Procedure:
    """A tangent can overflow before its value does, as that of exp(2 * x) can. `in_double` leaves room for that."""
    return _Forward(procedure, order, careful, in_double).run()


class _Forward(Shadowing):
    prefix = "d"

    def __init__(self, source: Procedure, order: int, careful: bool, in_double: bool) -> None:
        super().__init__(source)
        self.order, self.careful, self.in_double = order, careful, in_double
        self.active = rules.active(source)
        self.twins = {each: self._twin(each) for each in source.tensors if each.type.is_float}
        # The results themselves are kept only where the body reads them back.
        self.buffers = {each: dataclasses.replace(each, role=Role.SCRATCH) for each in source.with_role(Role.OUTPUT)}

    def run(self) -> Procedure:
        self.block(self.source.body)
        twins = (twin for twin in self.twins.values() if not twin.is_local)
        return self.procedure([*map(self.buffer, self.source.tensors), *twins])

    def _twin(self, buffer: Buffer) -> Buffer:
        return dataclasses.replace(buffer, name=names.tangent(buffer.name, self.order), ordered=False, doubled=False)

    def _type(self, type: Type) -> Type:
        return DOUBLE if self.in_double else type

    def has_shadow(self, value: Value) -> bool:
        return value in self.active

    def default(self, value: Value) -> Value:
        return rules.zero(self._type(value.type))

    def operation(self, value: Value) -> Value:
        result, args = super().operation(value), self.each(value.args)
        parts = [
            rules.through(self.builder, value.op, result, args, i, Derivative(self.shadow(arg)), self.careful)
            for i, arg in enumerate(value.args)
            if value in self.active and arg in self.active
        ]
        for part in (self.builder.convert(part.value, self._type(value.type)) for part in parts if part):
            if value not in self.shadows:
                self.shadows[value] = part
            elif self.careful and not self._is_summed(value):
                self.shadows[value] = self.builder.emit("tangent_sum", self.shadows[value], part, result)
            else:
                self.shadows[value] = self.builder.emit("add", self.shadows[value], part)
        return result

    def _is_summed(self, value: Value) -> bool:
        """Whether it may be the step of a reduction, which has to stay a plain addition."""
        return value.op == "select" or (value.op == "add" and any(arg.op == "carried" for arg in value.args))

    def load(self, load: Value) -> Value:
        if load in self.active:
            tangent = self.builder.load(self.twins[load.attribute], self.each(load.args))
            self.shadows[load] = self.builder.convert(tangent, self._type(load.type))
        return super().load(load)

    def store(self, store: Store) -> None:
        super().store(store)
        if store.buffer in self.active and store.buffer.type.is_float:
            twin = self.twins[store.buffer]
            tangent = self.builder.convert(self.shadow(store.value), twin.type)
            self.builder.store(twin, self.each(store.index), tangent, store.combine)

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self.twins[buffer] = dataclasses.replace(self._twin(self.buffers[buffer]), type=self._type(buffer.type))
        self.builder.append(ir.Allocate(self.twins[buffer]))
