"""Keeps the error of a sum from growing with its length.

A sum in a variable is kept in two parts. The terms go to the low part, which moves into the high part every BLOCK
iterations, and keeps the rounding error of that move. Up to BLOCK terms, the bits are those of the plain sum.

A sum in memory may be one of millions, so it has no second part. On the CPU its additions *spill*: now and then, one
notes that its element has grown large, a "drain" action moves that aside, and a "settle" action brings it back. On CUDA
the buffer holds doubles.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping

from opwright.compiler import dependence, ir, ranges, reductions
from opwright.compiler.builder import Builder
from opwright.compiler.copier import Copier
from opwright.compiler.ir import Action, Block, Buffer, Carried, For, If, Procedure, Store, Value, constant
from opwright.compiler.sizes import Sizes, bound, is_known, volume
from opwright.compiler.terms import Term

BLOCK = 128
_PLAIN_ADDITIONS = 256  # to one element in memory
_UNDRAINED = 16  # additions to one element, between the places where it can be moved aside


def add_term(builder: Builder, total: Value, term: Value) -> Value:
    """A sum's step. A product is always fused with it, so that the bits do not depend on where the sum stands."""
    is_product = term.op in ("mul", "rounded_mul") and term.type.is_float
    return builder.emit("mad", *term.args, total) if is_product else builder.emit("add", total, term)


def _most_iterations(loop: For, known: Sizes) -> float:
    """A bound, if one of at most BLOCK is known; or else infinity."""
    if loop.count and loop.count.number is not None:
        return max(int(loop.count.number), 1)
    if loop.count and is_known(most := bound(loop.count)) and known.falls_below(most, BLOCK + 1):
        return known.estimate(loop.count)
    is_short = loop.count and ranges.proves(ranges.difference(constant(BLOCK), loop.count))
    return BLOCK if is_short else float("inf")


def compensate_running(procedure: Procedure, only_ordered: bool = False, but: Container[str] = ()) -> Procedure:
    """For the sums whose partial results are read. Ordered ones go first, so that the backward sees the same steps."""
    sums = [
        (loop, each) for loop in procedure.loops() if loop.label not in but for each in reductions.running_sums(loop)
    ]
    chosen = {
        each for loop, each in sums if each.ordered or not (only_ordered or _most_iterations(loop, Sizes()) <= BLOCK)
    }
    return _Compensate(procedure, chosen, are_read=True).run() if chosen else procedure


def compensate_ordered(procedure: Procedure) -> Procedure:
    """Before a schedule cuts loops into strips, so that an ordered sum has the same bits under every schedule."""
    sums = ((each, op) for loop in procedure.loops() for each, op in reductions.find(loop).items())
    chosen = {each for each, op in sums if op == "add" and each.ordered and each.value.type.is_float}
    return _Compensate(procedure, chosen, are_read=True).run() if chosen else procedure


def _period(loop: For) -> int:
    """Where an inner loop adds several terms in each iteration, the low part moves sooner."""
    is_nested = any(each.reduction == "add" and not each.ordered and each.next.op == "result" for each in loop.carried)
    return BLOCK // 8 if is_nested else BLOCK


def compensate(procedure: Procedure, known: Sizes) -> Procedure:
    """For the sums that `reductions.mark` found, vectors included."""
    sums = ((loop, each) for loop in procedure.loops() for each in loop.carried if each.reduction == "add")
    chosen = {each for loop, each in sums if each.value.type.is_float and _most_iterations(loop, known) > _period(loop)}
    return _Compensate(procedure, chosen, are_read=False).run() if chosen else procedure


class _Compensate(Copier):
    def __init__(self, source: Procedure, sums: set[Carried], are_read: bool) -> None:
        super().__init__(source)
        self._sums, self._are_read = sums, are_read
        self._steps = {each.next: each for each in sums} if are_read else {}
        self._high: dict[Carried, Carried] = {}
        self._low: dict[Value, Value] = {}  # by carried value: the low part at this point

    def operation(self, value: Value) -> Value:
        if not (carried := self._steps.get(value)):
            return super().operation(value)
        low = self._low[carried.value] = add_term(
            self.builder, self._low[carried.value], self[reductions.term(carried)]
        )
        return self.builder.emit("add", self._high[carried].value, low)

    def passed(self, value: Value, target: Value) -> Value:
        return self._low.pop(target, None) or self[value]

    def body(self, source: For, loop: For) -> None:
        builder, sums = self.builder, [each for each in source.carried if each in self._sums]
        for each in sums:
            low = self[each.value]
            high = self._high[each] = builder.carry(loop, constant(-0.0, low.type), f"{low.name}_high", low.lanes)
            if self._are_read:
                self._low[each.value], self.values[each.value] = low, builder.emit("add", high.value, low)
        self.block(source.body)
        if not sums:
            return
        pairs = []
        with builder.branch() as move:
            for each in sums:
                high_part = Term(builder, self._high[each].value)
                low = self._low[each.value] if self._are_read else self[each.next]
                total = high_part + low
                error = total.isfinite().select((high_part - total + low).detach(), -0.0)
                pairs += [(total.value, high_part.value), (error.value, low)]
        last = (BLOCK if self._are_read else _period(source)) - 1
        is_due = (Term(builder, loop.index) & last).equals(last)
        parts = iter(builder.join(is_due.value, move, None, pairs))
        for each in sums:
            self._high[each].next, self._low[each.value] = next(parts), next(parts)
        for copy in loop.carried:
            copy.reduction = ""

    def loop(self, source: For) -> For:
        loop = super().loop(source)
        for each in (each for each in source.carried if each in self._sums):
            self.values[each.result] = self.builder.emit("add", self._high[each].result, self[each.result])
        return loop


def count_terms(procedure: Procedure) -> dict[str, list[Value]]:
    """For some of the tensors that are only added to, counts whose product bounds the additions to one element."""
    found = {}
    for tensor, sites in ir.sites(procedure.body).items():
        if tensor.is_local or len(sites) > dependence.MAX_SITES or not all(site.adds for site in sites):
            continue
        repeating = dict.fromkeys(
            loop
            for site in sites
            for loop in site.loops
            if not dependence.separates(site, site, loop.index, dependence.uniform_in(loop))
        )
        meeting = max(sum(not dependence.are_disjoint(a, b, lambda v: v.is_invariant) for b in sites) for a in sites)
        counts = [loop.count for loop in repeating if loop.count and is_known(loop.count)]
        if len(counts) == len(repeating):
            found[tensor.name] = [constant(meeting), *counts]
    return found


def _short_shares(procedure: Procedure, known: Sizes, terms: Mapping[str, list[Value]]) -> set[Buffer]:
    """The shared buffers that get so few additions for each element that they need no doubles."""
    launches = [(loop.launch, loop.count) for loop in procedure.loops() if loop.launch and loop.count]
    is_short: dict[Buffer, bool] = {}
    for launch, tasks in launches:
        for share in (each for each in launch.shares if each.buffer.name in terms):
            counts, across = [*terms[share.buffer.name]], tasks.args[launch.fastest]
            if share.across_lanes and across in counts and len(launches) == 1:
                counts[counts.index(across)] = ((Term(Builder(), across) - 1) / launch.lanes + 1).value
            is_short[share.buffer] = known.falls_below(volume(counts), _PLAIN_ADDITIONS + 1)
    return {buffer for buffer in is_short if is_short[buffer]}


def protect_memory(
    procedure: Procedure, spills: bool, known: Sizes, terms: Mapping[str, list[Value]] | None = None
) -> Procedure:
    """Works in place. `terms` is from `count_terms`, before the loops were scheduled."""
    short = _short_shares(procedure, known, terms or {})
    only_added = {loop: _only_added(loop) for loop in procedure.loops()}

    def visit(block: Block, around: list[tuple[For, Block]]) -> None:
        for statement in list(block.statements):
            if isinstance(statement, For):
                visit(statement.body, [] if statement.launch else [*around, (statement, block)])
            elif isinstance(statement, If):
                visit(statement.then, around)
                visit(statement.otherwise, around)
            elif _adds(statement) and not (buffer := ir.buffers(statement)[0]).doubled:
                loops = [(loop, home) for loop, home in around if buffer in only_added[loop]]
                repeats = [
                    count_repeats(statement, [loop for loop, _ in loops[i:]], known) for i in range(len(loops) + 1)
                ]
                if repeats[0] > _PLAIN_ADDITIONS and spills:
                    places = [*loops, (statement, block)]
                    _spill(
                        statement,
                        next(at for at, count in zip(places, repeats, strict=True) if count <= _UNDRAINED),
                        loops[0],
                    )
                buffer.doubled |= repeats[0] > _PLAIN_ADDITIONS and not spills and buffer not in short

    visit(procedure.body, [])
    for share in (share for loop in procedure.loops() if loop.launch and not spills for share in loop.launch.shares):
        share.buffer.doubled |= share.combine == "add" and share.buffer.type.is_float and share.buffer not in short
    return procedure


def _only_added(loop: For) -> set[Buffer]:
    """The buffers that the loop adds to and uses in no other way. None if it holds a launch."""
    inside = ir.walk(loop)
    if any(isinstance(each, For) and each.launch for each in inside):
        return set()
    used = {buffer for each in inside for buffer in ir.buffers(each)[_adds(each) :]}
    return {ir.buffers(each)[0] for each in inside if _adds(each)} - used


def _adds(statement: ir.Statement) -> bool:
    if isinstance(statement, Action):
        return statement.op == "outer_add" or (statement.op == "transpose_out" and statement.attribute == "add")
    return isinstance(statement, Store) and statement.adds and statement.buffer.type.is_float


def count_repeats(statement: ir.Statement, loops: list[For], known: Sizes) -> float:
    """How often these loops may bring it to one element: the product of those that do not move its index."""
    index = statement.index if isinstance(statement, Store) else ir.operands(statement)
    forms = [ranges.terms(value.args[0] if value.op == "ramp" else value) for value in index]
    total = 1.0
    for loop in loops:
        moving = ([value for value in form if loop.body.contains(value) and value.op != "index"] for form in forms)
        is_moved = any(
            any(_is_multiple(value, loop) for value in form)
            and all(_is_multiple(v, loop) or not _reads(v, loop) for v in rest)
            for form, rest in zip(forms, moving, strict=True)
        )
        total *= 1 if is_moved else _most_iterations(loop, known)
    return total


def _is_multiple(value: Value, loop: For) -> bool:
    """Whether it is the loop's index, or that times the step of a task."""
    return value is loop.index or (value.op == "mul" and loop.index in value.args and value.args[1].op == "task_step")


def _reads(value: Value, loop: For, depth: int = 0) -> bool:
    """Whether it may change with the loop's index."""
    if value is loop.index or not loop.body.contains(value) or value.op == "index":
        return value is loop.index
    return not value.args or depth > 6 or any(_reads(arg, loop, depth + 1) for arg in value.args)


def _spill(addition: ir.Statement, drained_after: tuple[ir.Statement, Block], settled_after: tuple[For, Block]) -> None:
    assert isinstance(addition, Store | Action)
    addition.spills, buffer = True, ir.buffers(addition)[0]
    for op, (statement, home) in (("settle", settled_after), ("drain", drained_after)):
        position = home.statements.index(statement) + 1
        following = itertools.takewhile(lambda each: isinstance(each, Action), home.statements[position:])
        if not any(isinstance(each, Action) and (each.op, each.buffers) == (op, (buffer,)) for each in following):
            home.statements.insert(position, Action(op, (buffer,), place=statement.place))
