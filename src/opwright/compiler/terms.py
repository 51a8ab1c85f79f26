"""Python's operators on values, so that a formula in a pass reads as a formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opwright.compiler.builder import Builder
from opwright.compiler.ir import INT, Value, constant
from opwright.compiler.operations import OPERATIONS


def _operator(op: str, reflected: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        args = self.value, self.like(other).value
        return Term(self.builder, self.builder.emit(op, *(reversed(args) if reflected else args)))

    return method


class Term:
    """A value, with the builder that makes what is computed from it. `x.exp()` is the operation "exp", and so on."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__, equals = _operator("and"), _operator("or"), _operator("eq")

    def __neg__(self) -> Term:
        return self.__getattr__("neg")()

    def __invert__(self) -> Term:
        return self.__getattr__("not")()

    def __getattr__(self, op: str) -> Callable[..., Term]:
        if op not in OPERATIONS:
            raise AttributeError(op)

        def apply(*others: Any) -> Term:
            letters = OPERATIONS[op].signature[1:]
            given = (self.like(each, letter == "I").value for each, letter in zip(others, letters, strict=False))
            return Term(self.builder, self.builder.emit(op, self.value, *given))

        return apply

    def like(self, other: Any, is_int: bool = False) -> Term:
        """A Python number takes this term's type."""
        if isinstance(other, Term):
            return other
        type = INT if is_int else self.value.type
        return Term(self.builder, other if isinstance(other, Value) else constant(other, type))

    def select(self, a: Any, b: Any, like: Term | None = None) -> Term:
        typed = like or self.like(next(each for each in (a, b) if isinstance(each, Term | Value)))
        return Term(self.builder, self.builder.emit("select", self.value, typed.like(a).value, typed.like(b).value))
