"""What the compiler may assume of a call. Each question that it asks becomes a guard on the code that it makes.

The answers depend on the call's shapes alone, so the same shapes always run the same code.
"""

from __future__ import annotations

from opwright.compiler import interpreter, ir
from opwright.compiler.builder import Builder
from opwright.compiler.copier import Copier
from opwright.compiler.ir import DOUBLE, ZERO, Block, Buffer, For, Procedure, Value, constant
from opwright.compiler.operations import OPERATIONS

SHORT = 8  # a size up to this may be compiled in
_LARGE_CALL = 2**21  # operations. A smaller call runs generic code, and so never waits for another build
USUAL, _DATA_DEPENDENT = 128, 24  # guesses at a count that is not known


class Sizes:
    def __init__(
        self, example: interpreter.Arguments | None = None, wanted: interpreter.Arguments | None = None
    ) -> None:
        self.example = example  # None for code that must serve every shape, as in a wheel
        self.wanted = wanted or {}  # the "needed" arguments that are known
        self.guards: dict[Value, bool] = {}
        self.is_large = False
        self._emit = Builder().emit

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
        """False for a small call."""
        return self.is_large and value.is_invariant and self.holds(self._emit("lt", constant(limit, value.type), value))

    def falls_below(self, value: Value, limit: float) -> bool:
        """False for a small call."""
        return self.is_large and value.is_invariant and self.holds(self._emit("lt", value, constant(limit, value.type)))

    def short(self, value: Value) -> Value | None:
        """The constant that it equals, if that is from 1 to SHORT."""
        if self.example is None or not (self.exceeds(value, 0) and self.falls_below(value, SHORT + 1)):
            return None
        number = constant(interpreter.evaluate(value, self.example))
        self.holds(self._emit("eq", value, number))
        return number

    def estimate(self, count: Value | None) -> int:
        """Of a loop's iterations. It tells only a few classes apart, so that few variants are built."""
        if count is None or not is_known(count):
            return _DATA_DEPENDENT if count is None or _reads_data(count) else USUAL
        if count.number is not None:
            return max(int(count.number), 1)
        return next((guess for limit, guess in ((4, 2), (16, 8), (64, 32)) if self.falls_below(count, limit)), USUAL)


def is_known(count: Value, depth: int = 0) -> bool:
    """Whether the call's integers alone give it. With floats, Python and C++ could come to different answers."""
    is_exact = count.is_invariant and not count.type.is_float and depth < 12
    return is_exact and all(is_known(arg, depth + 1) for arg in count.args)


def _reads_data(value: Value, depth: int = 0) -> bool:
    return value.op in ("load", "result") or (depth < 4 and any(_reads_data(arg, depth + 1) for arg in value.args))


def cost(statement: ir.Statement) -> float:
    """Of the statement itself, in simple instructions."""
    return OPERATIONS[statement.op].cost if isinstance(statement, Value) and statement.op != "load" else 1


def work(block: Block, times: tuple[Value, ...] = ()) -> Value:
    """An invariant estimate of the operations in a block, times these counts."""
    emit, total = Builder().emit, constant(-0.0, DOUBLE)
    for counts, factor in _work_terms(block).items():
        term = constant(factor, DOUBLE)
        for count in (*times, *counts):
            size = emit("convert", emit("max", count, ZERO), type=DOUBLE) if is_known(count) else None
            term = emit("mul", term, size or constant(USUAL, DOUBLE))
        total = emit("add", total, term)
    return total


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
            self.buffers[tensor] = Buffer(**{**vars(tensor), **changes})
        for tensor in self.buffers.values():
            tensor.copy_of = tensor.copy_of and self.buffer(tensor.copy_of)

    def __getitem__(self, value: Value) -> Value:
        if value not in self.values and value.is_invariant:
            self.values[value] = self.operation(value) if value.args else value
        return self.values[value]
