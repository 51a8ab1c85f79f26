"""What the compiler may assume of a call. Each question that it asks becomes a guard on the code that it makes.

The answers depend on the call's shapes alone, so the same shapes always run the same code.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from opwright.compiler import interpreter, ir, ranges
from opwright.compiler.builder import Builder
from opwright.compiler.copier import Copier
from opwright.compiler.ir import DOUBLE, ZERO, Block, Buffer, For, Procedure, Value, constant
from opwright.compiler.operations import OPERATIONS

SHORT = 8  # a size up to this may be compiled in
_LARGE_CALL = 2**21  # operations. A smaller call runs generic code, and so never waits for another build
_CLASSES = (2, 4, 8, 16, 32, 64)  # a count is rounded up to one of these, or else taken for the usual one
USUAL, _DATA_DEPENDENT = 128, 24  # guesses at a count that is not known


class Sizes:
    def __init__(
        self, example: interpreter.Arguments | None = None, wanted: interpreter.Arguments | None = None
    ) -> None:
        self.example = example  # None for code that must serve every shape, as in a wheel
        self.wanted = wanted or {}  # the "needed" arguments that are known
        self.guards: dict[Value, bool] = {}
        self.is_large = False
        self.builder = Builder()  # for invariant values

    def branched(self, wanted: interpreter.Arguments | None = None) -> Sizes:
        """A copy, for further questions that concern only one derivative."""
        other = Sizes(self.example, wanted)
        other.guards, other.is_large = dict(self.guards), self.is_large
        return other

    def holds(self, condition: Value) -> bool:
        """False where there is no example."""
        if condition.number is not None or self.example is None:
            return bool(condition.number)
        return self.guards.setdefault(condition, interpreter.evaluate(condition, self.example))

    def exceeds(self, value: Value, limit: float) -> bool:
        """False for a small call, unless the value is a constant."""
        return self._is_less(constant(limit, value.type), value)

    def falls_below(self, value: Value, limit: float) -> bool:
        """Likewise."""
        return self._is_less(value, constant(limit, value.type))

    def _is_less(self, a: Value, b: Value) -> bool:
        if a.number is not None and b.number is not None:
            return bool(a.number < b.number)
        return self.is_large and a.is_invariant and b.is_invariant and self.holds(self.builder.emit("lt", a, b))

    def divides(self, divisor: int, value: Value) -> bool:
        """Likewise."""
        rest = self.builder.emit("mod", value, constant(divisor))
        return rest.number == 0 or (self.is_large and self.holds(self.builder.emit("eq", rest, ZERO)))

    def short(self, value: Value) -> Value | None:
        """The constant that it equals, if that is from 1 to SHORT."""
        if self.example is None or not (self.exceeds(value, 0) and self.falls_below(value, SHORT + 1)):
            return None
        number = constant(interpreter.evaluate(value, self.example))
        self.holds(self.builder.emit("eq", value, number))
        return number

    def estimate(self, count: Value | None) -> int:
        """Of a loop's iterations. It tells only a few classes apart, so that few variants are built."""
        count = count and bound(count)
        if count is None or not is_known(count):
            return _DATA_DEPENDENT if count is None or _reads_data(count) else USUAL
        if count.number is not None:
            return max(int(count.number), 1)
        if not self.falls_below(count, _CLASSES[-1] + 1):
            return USUAL
        return next(most for most in _CLASSES if self.falls_below(count, most + 1))


def is_known(count: Value, depth: int = 0) -> bool:
    """Whether the call's integers alone give it. With floats, Python and C++ could come to different answers."""
    is_exact = count.is_invariant and not count.type.is_float and depth < 12
    return is_exact and all(is_known(arg, depth + 1) for arg in count.args)


def bound(count: Value) -> Value:
    """The most that it can be, where other loops limit it, as they do a triangular loop's count. Or the count."""
    emit, most = Builder().emit, ZERO
    for value, factor in ranges.linear(count).items() if not count.is_invariant else [(count, 1)]:
        if value.op == "index" and value.attribute and is_known(outer := bound(value.attribute)):
            value = emit("sub", outer, ir.ONE) if factor > 0 else ZERO
        elif value.op == "result" and value.attribute and factor > 0:  # the iterations of a loop that may end early
            value = emit("max", outer, ZERO) if (outer := bound(value.attribute)).is_invariant else value
        if not value.is_invariant:
            return count
        most = emit("add", most, emit("mul", value, constant(factor)))
    return most


def _reads_data(value: Value, depth: int = 0) -> bool:
    return value.op in ("load", "result") or (depth < 4 and any(_reads_data(arg, depth + 1) for arg in value.args))


def cost(statement: ir.Statement) -> float:
    """Of the statement itself, in simple instructions."""
    return OPERATIONS[statement.op].cost if isinstance(statement, Value) and statement.op != "load" else 1


def volume(counts: Iterable[Value | None]) -> Value:
    """An invariant estimate of their product, as a double."""
    emit, product = Builder().emit, constant(1, DOUBLE)
    for count in (each and bound(each) for each in counts):
        size = emit("max", count, ZERO) if count and is_known(count) else constant(Sizes().estimate(count))
        product = emit("mul", product, emit("convert", size, type=DOUBLE))
    return product


def total(values: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(Builder().emit, "add"), values, constant(-0.0, DOUBLE))


def work(block: Block, times: tuple[Value, ...] = ()) -> Value:
    """An invariant estimate of the operations in a block, times these counts."""
    terms = _work_terms(block).items()
    return total(Builder().emit("mul", constant(factor, DOUBLE), volume((*times, *counts))) for counts, factor in terms)


def _work_terms(block: Block) -> dict[tuple[Value, ...], float]:
    terms: dict[tuple[Value, ...], float] = {(): 1}
    for statement in block.statements:
        count = statement.count if isinstance(statement, For) else None
        counts = (count,) if count and is_known(count) else ()
        repeats = Sizes().estimate(count) if isinstance(statement, For) and not counts else 1
        terms[()] += cost(statement)
        for inner in ir.blocks(statement):
            for factors, amount in _work_terms(inner).items():
                terms[counts + factors] = terms.get(counts + factors, 0) + amount * repeats
    return terms


def specialise(procedure: Procedure, sizes: Sizes) -> Procedure:
    """In a large call, makes constants of the short sizes that count inner loops or size arrays."""
    operations = work(procedure.body, tuple(item.attribute for item in procedure.items))
    sizes.is_large = sizes.holds(Builder().emit("lt", constant(_LARGE_CALL, DOUBLE), operations))
    counts = [each.count for each in procedure.loops() if each.count and not each.is_parallel]
    counts += [size for each in procedure.statements() if isinstance(each, ir.Allocate) for size in each.buffer.shape]
    last_axes = {tensor.shape[-1] for tensor in procedure.tensors if len(tensor.shape) > 1}
    counts += [item.attribute for item in procedure.items[1:] if item.attribute in last_axes]
    arguments = dict.fromkeys(argument for count in counts for argument in _arguments(count))
    known = {argument: number for argument in arguments if (number := sizes.short(argument))}
    return substitute(procedure, known)


def _arguments(value: Value, depth: int = 0) -> list[Value]:
    if value.op == "argument":
        return [value] if value.type is ir.INT else []
    is_arithmetic = depth < 6 and value.op != "load" and value.type is ir.INT
    return [each for arg in value.args for each in _arguments(arg, depth + 1)] if is_arithmetic else []


def drop_unwanted(procedure: Procedure, sizes: Sizes) -> Procedure:
    """Where it is known which gradients the call wants, removes the others, and the tests for them."""
    flags = [tensor.needed for tensor in procedure.tensors if tensor.needed and tensor.needed.attribute in sizes.wanted]
    known = {flag: ir.constant(sizes.wanted[flag.attribute], ir.BOOL) for flag in flags}
    sizes.guards.update({flag: value.number for flag, value in known.items()})
    decided = substitute(procedure, known)
    for tensor in (each for each in decided.tensors if each.needed is ir.FALSE):
        tensor.role = ir.Role.SCRATCH  # nothing reads it, so it is dead
    return decided


def substitute(procedure: Procedure, known: dict[Value, Value]) -> Procedure:
    """Puts constants in the place of these arguments."""
    return _Substitute(procedure, known).run() if known else procedure


class _Substitute(Copier):
    def __init__(self, source: Procedure, known: dict[Value, Value]) -> None:
        super().__init__(source)
        self.values.update(known)
        for item in self.items:
            item.attribute = self[item.attribute]
        for tensor in source.tensors:
            needed = self.optional(tensor.needed)
            changes = {"shape": self.each(tensor.shape), "needed": None if needed is ir.TRUE else needed}
            self.buffers[tensor] = Buffer(**{**vars(tensor), **changes, "unmerged": self.each(tensor.unmerged)})
        for tensor in self.buffers.values():
            tensor.copy_of = tensor.copy_of and self.buffer(tensor.copy_of)

    def __getitem__(self, value: Value) -> Value:
        if value not in self.values and value.is_invariant:
            self.values[value] = self.operation(value) if value.args else value
        return self.values[value]
