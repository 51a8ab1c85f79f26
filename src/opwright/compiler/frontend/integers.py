"""C++'s integers as 64-bit values. Unsigned types wrap and conversions truncate; signed overflow has no meaning."""

from __future__ import annotations

from collections.abc import Iterable

from opwright.compiler.frontend.state import State
from opwright.compiler.frontend.types import CppType
from opwright.compiler.ir import ONE, ZERO, Value, constant
from opwright.compiler.recover import polynomials
from opwright.compiler.recover.proofs import interval

OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod", "<": "lt", "<=": "le", "==": "eq", "!=": "ne"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"},
}
# The largest constant factor in index arithmetic. A larger one belongs to a hash, which is meant to wrap around.
_MAX_FACTOR, _MAX_LAUNCH_FACTOR = 64, 2**16


class Integers:
    def __init__(self, state: State, shape_arguments: set[Value]) -> None:
        self.state, self.emit, self.prover = state, state.builder.emit, state.prover
        self.launch_indices: set[Value] = set()
        self._sizes = shape_arguments
        self._bounded: set[Value] = set()

    def add_sizes(self, sizes: Iterable[Value]) -> None:
        """Those of a launch, however they were computed."""
        self._sizes.update(
            atom for size in sizes for atom in polynomials.atoms(self.prover.of(size)) if atom.is_invariant
        )

    def is_index(self, value: Value) -> bool:
        """Whether it is made of sizes and loop indices in the way that the position of an element is."""
        for monomial, coefficient in self.prover.of(value).items():
            moving = [atom for atom in monomial if not atom.is_invariant]
            in_launch = self.launch_indices.intersection(moving) or (self.launch_indices and moving)
            most = _MAX_FACTOR if moving and not in_launch else _MAX_LAUNCH_FACTOR if monomial else 2**31 - 1
            if len(moving) > 1 or abs(coefficient) > most or not all(map(self._is_index_atom, monomial)):
                return False
        return True

    def _is_index_atom(self, atom: Value) -> bool:
        if atom not in self._sizes and atom.op in (
            "div",
            "mod",
            "floor_div",
            "floor_mod",
            "min",
            "max",
            "select",
            "trip_count",
        ):
            return all(map(self.is_index, atom.args[atom.op == "select" :]))
        return atom.op == "index" or atom in self._sizes or (atom.op == "argument" and atom.attribute[0] == "size")

    def is_natural(self, value: Value) -> bool:
        """Whether it is known not to be negative."""
        return interval(value)[0] >= 0 or (self.is_index(value) and self.state.proves(self.prover.of(value)))

    def wrap(self, value: Value, type: CppType) -> Value:
        """The value of that type which has the same low bits."""
        bits = type.size * 8
        low = 0 if type.is_unsigned else -(2 ** (bits - 1))
        if bits == 64:
            return value
        if value.number is not None:
            return constant((value.number - low) % 2**bits + low)
        least, most = interval(value)
        if low <= least and most < low + 2**bits:
            return value
        if bits == 32 and (self.is_natural(value) if type.is_unsigned else True) and self.is_index(value):
            return self._checked(value) if type.is_unsigned else value
        mask = constant(2**bits - 1)
        return self.emit("add", self.emit("and", self.emit("sub", value, constant(low)), mask), constant(low))

    def _checked(self, value: Value) -> Value:
        """Unsigned index arithmetic is not masked, so that it can be analysed. It raises where it could wrap."""
        largest = self.prover.of(value)
        for atom in polynomials.atoms(largest):
            if atom.op == "index" and atom.attribute:
                factor = polynomials.collect(largest, atom)[0]
                grows = all(coefficient > 0 for coefficient in factor.values())
                largest = self.prover.substitute(
                    largest, atom, self.prover.difference(atom.attribute, ONE) if grows else {}
                )
        if not self.launch_indices and all(atom.is_invariant for atom in polynomials.atoms(largest)):
            bound = self.prover.build(self.state.builder, largest)
            if bound not in self._bounded and len(largest.keys() - {()}) and largest != {(bound,): 1}:
                self._bounded.add(bound)
                message = "an unsigned index could reach ", bound, ", which needs more than 32 bits. Use int64_t."
                with self.state.at_depth(0):
                    self.state.builder.check(self.emit("lt", bound, constant(2**32)), *message)
        return value

    def binary(self, operator: str, a: Value, b: Value, type: CppType) -> Value:
        """Both operands have `type`, but for the count of a shift."""
        op, emit, check = OPERATORS[operator], self.emit, self.state.builder.check
        if op in ("div", "mod"):
            check(emit("ne", b, ZERO), "an integer was divided by zero.")
        if op in ("shl", "shr"):
            check(emit("and", emit("le", ZERO, b), emit("lt", b, constant(64))), *_shifted(b))
        is_wide = type.is_unsigned and type.size == 8
        if is_wide and op in ("div", "mod", "shr", "lt", "le") and not (self.is_natural(a) and self.is_natural(b)):
            return emit("not", emit("ult", b, a)) if op == "le" else emit("u" + op, a, b)
        if op in ("div", "mod") and (exact := self._divided(op, a, b)):
            return exact
        is_exact = op in ("eq", "ne", "sub") or (op in ("lt", "le") and self.is_index(a))
        if is_exact and (difference := self.prover.difference(a, b)).keys() <= {()}:
            a, b = constant(difference.get((), 0)), ZERO
        op, b = self._without_bits(op, a, b)
        result = emit(op, a, b)
        wraps = op in ("add", "sub", "mul", "shl") if type.is_unsigned else operator == "<<"
        return self.wrap(result, type) if wraps else result

    def _without_bits(self, op: str, a: Value, b: Value) -> tuple[str, Value]:
        """On an index, `i >> 5` and `i & 31` are a quotient and a remainder, which later passes understand."""
        if a.number is not None or b.number is None or op not in ("shl", "shr", "and") or not self.is_index(a):
            return op, b
        if op == "shl" and 0 <= b.number < 16:
            return "mul", constant(2**b.number)
        if op == "shr" and 0 <= b.number < 32 and self.is_natural(a):
            return "div", constant(2**b.number)
        if op == "and" and 0 < b.number < 2**31 and b.number & (b.number + 1) == 0 and self.is_natural(a):
            return "mod", constant(b.number + 1)
        return op, b

    def _divided(self, op: str, a: Value, b: Value) -> Value | None:
        """As in `x.numel() / x.size(0)`."""
        if a.number is not None or not (self.is_index(a) and self.is_index(b)):
            return None
        quotient = self.prover.exact_quotient(self.prover.of(a), self.prover.of(b))
        return None if quotient is None else ZERO if op == "mod" else self.prover.build(self.state.builder, quotient)

    def extreme(self, op: str, a: Value, b: Value, type: CppType) -> Value:
        """`op` is "min" or "max"."""
        if type.is_unsigned and type.size == 8 and not (self.is_natural(a) and self.is_natural(b)):
            return self.emit("select", self.emit("ult", a, b), *((a, b) if op == "min" else (b, a)))
        return self.emit(op, a, b)


def _shifted(count: Value) -> tuple[str | Value, ...]:
    return "an integer was shifted by ", count, " bits; the range is 0 to 63."
