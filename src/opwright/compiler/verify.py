"""Checks that a procedure is well formed. The tests do so after every pass."""

from __future__ import annotations

from opwright.compiler import ir, text
from opwright.compiler.ir import BOOL, INT, Action, Block, Buffer, For, If, Procedure, Role, Statement, Store, Value
from opwright.compiler.operations import ACTIONS, OPERATIONS

_LETTERS = {"F": (ir.REAL, ir.DOUBLE), "I": (INT,), "B": (BOOL,), "N": (ir.REAL, ir.DOUBLE, INT), "L": (INT, BOOL)}


class MalformedError(Exception):
    """A fault of the compiler, never of a body."""


def verify(procedure: Procedure) -> None:
    try:
        _require(procedure.body.parent is None, "the body has a parent")
        _require(all(item.block is procedure.body for item in procedure.items), "an item belongs to another block")
        _block(procedure.body, {*procedure.items, *procedure.tensors})
    except MalformedError as error:
        raise MalformedError(f"{error}, in\n{text.show(procedure)}") from None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise MalformedError(problem)


def _in_scope(scope: set[Value | Buffer], *values: Value | None) -> None:
    for value in filter(None, values):
        if value.is_invariant:
            _require(all(arg.is_invariant for arg in value.args), f"the invariant {value.op} has a varying argument")
        else:
            _require(value in scope, f"{value.name or value.op} is used where it is not defined")


def _block(block: Block, outer: set[Value | Buffer]) -> set[Value | Buffer]:
    """Returns what is in scope at its end."""
    scope = set(outer)
    for statement in block.statements:
        for inner in ir.blocks(statement):
            _require(inner.parent is block and inner.depth == block.depth + 1, "a block has a stale parent or depth")
            _require(inner.is_loop == isinstance(statement, For), "a block is of the wrong kind")
        if isinstance(statement, For):
            _loop(statement, scope)
        elif isinstance(statement, If):
            _branch(statement, scope)
        else:
            _in_scope(scope, *ir.operands(statement))
            _simple(statement, scope)
        for value in ir.defined(statement):
            _require(value.block is block, f"{value.name or value.op} names another block than its own")
            _require(value not in scope, f"{value.name or value.op} is defined twice")
            scope.add(value)
    return scope


def _fits(value: Value, target: Value) -> bool:
    return value.type is target.type and value.lanes in (0, target.lanes)


def _is_scalar(value: Value | None, type: ir.Type) -> bool:
    return value is None or (value.type is type and not value.lanes)


def _loop(loop: For, scope: set[Value | Buffer]) -> None:
    _in_scope(scope, loop.count, *(each.initial for each in loop.carried))
    own = [loop.index, *(each.value for each in loop.carried)]
    _require(all(value.block is loop.body for value in own), "a loop's index or carried value names another block")
    _require(loop.index.attribute is loop.count, "an index has a stale count")
    _require(_is_scalar(loop.count, INT) and _is_scalar(loop.proceed, BOOL), "a loop's control has the wrong type")
    _require(bool(loop.launch) == (loop.count is not None and loop.count.op == "tasks"), "a launch lacks its tasks")
    _in_scope(_block(loop.body, scope | set(own)), loop.proceed, *(each.next for each in loop.carried))
    for each in loop.carried:
        _require(all(_fits(value, each.value) for value in (each.initial, each.next, each.result)), "a type changes")
        _require(each.follows is None or each.follows in loop.carried, "a position follows no extreme")


def _branch(statement: If, scope: set[Value | Buffer]) -> None:
    _in_scope(scope, statement.condition)
    _require(_is_scalar(statement.condition, BOOL), "a branch's condition is no scalar bool")
    for block in ir.blocks(statement):
        _in_scope(_block(block, scope), *block.yields)
        _require(len(block.yields) == len(statement.results), "a branch yields too few or too many values")
        _require(all(map(_fits, block.yields, statement.results)), "a branch yields a value of the wrong type")


def _simple(statement: Statement, scope: set[Value | Buffer]) -> None:
    if isinstance(statement, ir.Allocate):
        _require(statement.buffer.is_local and statement.buffer not in scope, "an array is allocated twice")
        scope.add(statement.buffer)
    _require(scope.issuperset(ir.buffers(statement)), "a buffer is used where it is not defined")
    widths = {value.lanes for value in ir.operands(statement)} - {0}
    _require(len(widths) <= 1, "vectors of different widths meet")
    if accessed := ir.access(statement):
        buffer, index = accessed
        _require(len(index) == len(buffer.shape) and all(each.type is INT for each in index), "an index is wrong")
    if isinstance(statement, Store):
        _require(statement.buffer.role is not Role.INPUT, f"the input {statement.buffer.name} is written")
        _require(statement.value.type is statement.buffer.type, "a store has a value of the wrong type")
        _require(not widths or any(each.lanes for each in statement.index), "a vector is stored in one element")
    elif isinstance(statement, Action):
        _require(statement.op in ACTIONS, f"there is no action {statement.op}")
    elif isinstance(statement, Value) and not accessed:
        _operation(statement)
    elif not accessed:
        _require(not widths, "a vector is used as a scalar")


def _operation(value: Value) -> None:
    _require(value.op in OPERATIONS, f"there is no operation {value.op}")
    letters = OPERATIONS[value.op].signature.replace(">", "").replace("*", "I" * len(value.args))
    _require(len(letters) == len(value.args) + 1, f"{value.op} has {len(value.args)} arguments")
    bound: dict[str, ir.Type] = {}
    for letter, each in zip(letters, (*value.args, value), strict=True):
        is_same = letter == "?" or bound.setdefault(letter, each.type) is each.type
        _require(is_same and each.type in _LETTERS.get(letter, ir.Type), f"{value.op} has a wrong {each.type.value}")
