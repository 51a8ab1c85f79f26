"""Runs a procedure in Python, at any step of the pipeline. It is the oracle for passes, and needs no C++ compiler.

A vector is a list. A launch is cut into a few tasks, which run one after another. The threads of a team are
generators, which yield where they must wait for each other.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from opwright.compiler import ir, numbers
from opwright.compiler.ir import BOOL, INT, REAL, Action, Block, Buffer, For, If, Procedure, Role, Value
from opwright.compiler.operations import OPERATIONS

Arguments = Mapping[tuple[Any, ...], Any]  # by the keys of ir.argument
Thread = Generator[tuple[str, Any], Any, None]  # yields an operation and its own term, and is sent the result

_CHUNKS = 2  # along each axis of a launch
_DOUBLE = sys.float_info
_LIMITS = {
    False: {"max": _DOUBLE.max, "min": _DOUBLE.min, "epsilon": _DOUBLE.epsilon, "denorm_min": 5e-324},
    True: {"max": (2 - 2**-23) * 2.0**127, "min": 2.0**-126, "epsilon": 2.0**-23, "denorm_min": 2.0**-149},
}


class CheckError(RuntimeError):
    """A check has failed. With no message, the procedure asks for its careful variant."""


class _Memory:
    def __init__(self, buffer: Buffer, shape: Sequence[int], is_zero: bool) -> None:
        garbage = math.nan if buffer.type.is_float else True if buffer.type is BOOL else -(2**62)
        self.name, self.shape = buffer.name, list(shape)
        self.start = ir.constant(0, buffer.type).number if is_zero else garbage
        self.items: dict[tuple[int, ...], Any] = {}

    def _checked(self, index: Sequence[int]) -> tuple[int, ...]:
        if not all(0 <= i < size for i, size in zip(index, self.shape, strict=True)):
            raise IndexError(f"{self.name}{list(index)} is outside {self.shape}")
        return tuple(index)

    def __getitem__(self, index: Sequence[int]) -> Any:
        return self.items.get(self._checked(index), self.start)

    def __setitem__(self, index: Sequence[int], number: Any) -> None:
        self.items[self._checked(index)] = number

    def carried_over(self, index: Sequence[int], axis: int) -> tuple[int, ...]:
        """Its last entry is for this axis. Past the end of that, it runs on into the next row."""
        rows, column = divmod(index[-1], self.shape[axis])
        return (*index[:-2], index[-2] + rows, column) if rows else tuple(index)

    def indices(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*map(range, self.shape)))


def evaluate(value: Value, arguments: Arguments) -> Any:
    """Of an invariant value."""
    return _Machine(arguments, False, {}, {})[value]


def run(
    procedure: Procedure, arguments: Arguments, inputs: Mapping[str, Sequence[Any]], single: bool = False
) -> dict[str, list[Any]]:
    """Tensors are flat lists, by name. With `single`, the compute type is float."""
    machine = _Machine(arguments, single, {}, {})
    for tensor in procedure.tensors:
        memory = machine.memory[tensor] = _Memory(tensor, machine.each(tensor.shape), not tensor.is_covered)
        if (source := (tensor.copy_of or tensor).name) in inputs and tensor.role is not Role.OUTPUT:
            memory.items = dict(zip(memory.indices(), inputs[source], strict=True))
    for index in itertools.product(*(range(machine[item.attribute]) for item in procedure.items)):
        machine.values.update(zip(procedure.items, index, strict=True))
        _run_team([machine.block(procedure.body)])
    results = {tensor.name: machine.memory[tensor] for tensor in procedure.with_role(Role.OUTPUT)}
    return {name: [memory[index] for index in memory.indices()] for name, memory in results.items()}


def _run_team(threads: Sequence[Thread]) -> None:
    answer = None
    while True:
        waits = []
        for thread in threads:
            try:
                waits.append(thread.send(answer))
            except StopIteration:
                continue
        if not waits:
            return
        assert len(waits) == len(threads) and len({op for op, _ in waits}) == 1, "a team's threads have diverged"
        op, terms = waits[0][0], [term for _, term in waits]
        answer = terms if op == "shuffle" else _fold(op, terms) if op else terms[0]


def _fold(op: str, terms: Sequence[Any]) -> Any:
    function = OPERATIONS[op].evaluate
    assert function
    return functools.reduce(function, terms)


def _lane(number: Any, lane: int) -> Any:
    return number[lane] if isinstance(number, list) else number


class _Machine:
    """One thread."""

    def __init__(self, arguments: Arguments, single: bool, values: dict[Value, Any], memory: dict[Buffer, _Memory]):
        self.arguments, self.single, self.values, self.memory = arguments, single, values, memory
        self.task: dict[str, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        if value not in self.values:
            assert value.is_invariant, f"{value.name or value.op} has not been computed"
            self.values[value] = self.compute(value)
        return self.values[value]

    def each(self, values: Sequence[Value]) -> list[Any]:
        return [self[value] for value in values]

    def rounded(self, number: Any, type: ir.Type) -> Any:
        if type is INT or type is BOOL:
            return numbers.wrap(number) if type is INT else bool(number)
        return numbers.to_float(number) if self.single and type is REAL else float(number)

    def lanes(self, values: Sequence[Value], mask: Value | None) -> list[list[Any]]:
        """The numbers of these values in each lane that is on."""
        count = max(1, *(each.lanes for each in values), mask.lanes if mask else 0)
        on = (lane for lane in range(count) if mask is None or _lane(self[mask], lane))
        return [[_lane(self[each], lane) for each in values] for lane in on]

    def compute(self, value: Value) -> Any:
        args = self.each(value.args)
        match value.op:
            case "any":
                return any(args[0])
            case "all_finite":
                return all(map(math.isfinite, args[0] if value.args[0].lanes else args))
            case "reduce":
                return self.rounded(_fold(value.attribute, args[0]), value.type)
            case "fold":
                return [self.rounded(sum(args[0][lane :: value.lanes]), value.type) for lane in range(value.lanes)]
            case "slide":
                return [_lane(args[lane >= 0], lane) for lane in range(-value.attribute, value.lanes - value.attribute)]
            case "first_lane":
                return args[1][args[0].index(True)]
            case "tasks":
                return args
            case "task_first" | "task_size" | "task_step":
                return self.task[value.op][value.attribute]
            case "team_rank" | "team_turns":
                return self.task[value.op]
        found = [self.in_lane(value, [_lane(arg, lane) for arg in args], lane) for lane in range(value.lanes or 1)]
        return found if value.lanes else found[0]

    def in_lane(self, value: Value, args: list[Any], lane: int) -> Any:
        match value.op:
            case "constant":
                number = value.attribute
            case "argument":
                number = self.arguments[value.attribute]
            case "load":
                if value.mask and not _lane(self[value.mask], lane):
                    return self.rounded(0, value.type)
                number = self.memory[value.attribute][args]
            case "convert":
                number = numbers.to_integer(args[0]) if value.type is INT and value.args[0].type.is_float else args[0]
            case "limit":
                limits = _LIMITS[self.single]
                number = -limits["max"] if value.attribute == "lowest" else limits[value.attribute]
            case "ramp":
                number = args[0] + lane * args[1]
            case "lanes_less":
                number = args[0] + lane < args[1]
            case "uniform" | "normal":  # not the numbers that C++ draws, but a function of the same arguments
                number = hash((args[0], args[1])) % 1024 / 1024
            case _:
                function = OPERATIONS[value.op].evaluate
                assert function
                number = function(*args)
        return self.rounded(number, value.type)

    def block(self, block: Block) -> Thread:
        for statement in block.statements:
            match statement:
                case Value(op="team_reduce"):
                    self.values[statement] = yield statement.attribute, self[statement.args[0]]
                case Value(op="team_shuffle", args=(given, rank)):
                    self.values[statement] = (yield "shuffle", self[given])[self[rank]]
                case Value():
                    self.values[statement] = self.compute(statement)
                case ir.Store(buffer, _, value) if buffer in self.task.get("across_lanes", ()) and self[value] == 0:
                    pass  # the element need not exist
                case ir.Store(buffer, index, value, combine):
                    for *element, number in self.lanes((*index, value), statement.mask):
                        self.write(buffer, element, number, combine)
                case ir.Allocate(buffer):
                    own = _Memory(buffer, self.each(buffer.shape), buffer.role is Role.ARRAY)
                    self.memory[buffer] = (yield "", own) if buffer.memory in ("team", "pool") else own
                case ir.Grow(buffer, size):
                    self.memory[buffer].shape[0] = max(self.memory[buffer].shape[0], self[size])
                case ir.Check(condition, message) if not self[condition]:
                    raise CheckError("".join(part if isinstance(part, str) else str(self[part]) for part in message))
                case Action(op="barrier"):
                    yield "", None
                case Action():
                    self.act(statement)
                case If(condition, then, otherwise, results):
                    arm = then if self[condition] else otherwise
                    yield from self.block(arm)
                    self.assign(results, arm.yields)
                case For(launch=None):
                    yield from self.loop(statement)
                case For():
                    self.launch(statement)

    def write(self, buffer: Buffer, index: Sequence[int], number: Any, combine: str = "") -> None:
        number = _fold(combine, (self.memory[buffer][index], number)) if combine else number
        self.memory[buffer][index] = number if buffer.doubled else self.rounded(number, buffer.type)

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        for target, number in zip(targets, self.each(sources), strict=True):
            self.values[target] = [_lane(number, lane) for lane in range(target.lanes)] if target.lanes else number

    def loop(self, loop: For) -> Thread:
        carried = [each.value for each in loop.carried]
        self.assign(carried, [each.initial for each in loop.carried])
        self.values[loop.iterations] = 0
        for index in range(self[loop.count]) if loop.count else itertools.count():
            self.values[loop.index], self.values[loop.iterations] = index, index + 1
            yield from self.block(loop.body)
            proceeds = loop.proceed is None or self[loop.proceed]
            self.assign(carried, [each.next for each in loop.carried])
            if not proceeds:
                break
        self.assign([each.result for each in loop.carried], carried)

    def launch(self, loop: For) -> None:
        """Tasks run last to first, so that an order which a pass relies on shows."""
        assert loop.count and loop.launch
        body = loop.body.statements
        is_strided = any(isinstance(each, Value) and each.op == "task_step" for each in ir.walk(*body))
        cuts = [_cut(count, is_strided) for count in self[loop.count]]
        size = loop.launch.team
        for number, ranges in reversed(list(enumerate(itertools.product(*cuts)))):
            threads = []
            for rank in range(size):
                thread = _Machine(self.arguments, self.single, {**self.values, loop.index: number}, dict(self.memory))
                thread.task = {"task_first": [each.start for each in ranges], "task_size": list(map(len, ranges))}
                thread.task |= {"task_step": [each.step for each in ranges], "team_rank": rank, "team_turns": size}
                thread.task["across_lanes"] = [share.buffer for share in loop.launch.shares if share.across_lanes]
                threads.append(thread.block(loop.body))
            _run_team(threads)

    def act(self, action: Action) -> None:
        if action.op == "claim":
            for item, *index in self.lanes(action.args, action.mask):
                self.claim(self.memory[action.buffers[0]], index, item, *action.attribute)
        elif action.op.endswith("_run"):
            self.move_run(action)
        elif action.op.startswith("transpose"):
            self.transpose(action)
        elif action.op in ("multiply", "outer_add"):
            self.contract(action)

    def claim(self, owners: _Memory, index: Sequence[int], item: int, only_adds: bool, message: str) -> None:
        """See loop::claim."""
        owner, several = owners[index], -(2**63)
        if owner not in (0, item, -item) and (owner > 0 or not only_adds):
            raise CheckError(message)
        owners[index] = item if owner == item or not only_adds else -item if owner in (0, -item) else several

    def move_run(self, action: Action) -> None:
        (target, source), (slot, count, *first), (run, axis) = action.buffers, self.each(action.args), action.attribute
        for k in range(min(count, run)):
            index = [each + k * (i == axis) for i, each in enumerate(first)]
            to, origin = ([slot + k], index) if action.op == "read_run" else (index, [slot + k])
            self.write(target, to, self.memory[source][origin])

    def transpose(self, action: Action) -> None:
        array, tensor = action.buffers if action.op == "transpose_in" else reversed(action.buffers)
        depth = len(array.shape) - 1
        for count, *rest in self.lanes(action.args, action.mask):
            *outer, lane = rest[:depth]
            for k in range(count):
                inside = (*self.memory[array].carried_over((*outer, k), -2), lane)
                outside = self.memory[tensor].carried_over((*rest[depth:], k), -1)
                if action.op == "transpose_in":
                    self.write(array, inside, self.memory[tensor][outside])
                else:
                    self.write(tensor, outside, self.memory[array][inside], action.attribute)

    def contract(self, action: Action) -> None:
        matrix, a, b = action.buffers if action.op == "outer_add" else (action.buffers[i] for i in (1, 0, 2))
        for rows, columns, *rest in self.lanes(action.args, action.mask):
            origin, lane = rest[: len(matrix.shape)], rest[len(matrix.shape) :]
            for j in range(rows):
                if action.op == "multiply":
                    self.write(a, (j, *lane), 0)
                for k in range(columns):
                    steps = zip(origin, action.attribute.row_steps, action.attribute.column_steps, strict=True)
                    index, factor = (
                        [at + j * down + k * across for at, down, across in steps],
                        self.memory[b][(k, *lane)],
                    )
                    if action.op == "multiply":
                        self.write(a, (j, *lane), self.memory[matrix][index] * factor, "add")
                    else:
                        self.write(matrix, index, self.memory[a][(j, *lane)] * factor, "add")


def _cut(count: int, is_strided: bool) -> list[range]:
    if is_strided:
        return [range(first, count, _CHUNKS) for first in range(min(count, _CHUNKS))]
    ends = [count * i // _CHUNKS for i in range(_CHUNKS + 1)]
    return [range(first, end) for first, end in itertools.pairwise(ends) if first < end]
