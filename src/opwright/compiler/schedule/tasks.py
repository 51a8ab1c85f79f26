"""Applies `Reorder` and `Tasks`: a nest of loops becomes a launch, in which each loop runs over one task's part.

On the CPU, whatever stands outside a launch runs as it is. On CUDA the host cannot touch memory, so it keeps only
arithmetic on shapes, and the loops and branches around launches. The rest becomes launches of one task.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from opwright.compiler import dependence, ir, reductions, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, Block, Buffer, For, If, Launch, Procedure, Role, Share, Sharing, Statement, Value
from opwright.compiler.schedule import lanes
from opwright.compiler.schedule.steps import Reorder, Shared, Tasks

MAX_AXES = 8  # abi::max_rank


def nest_of(outermost: For) -> list[For]:
    """The longest nest from this loop whose iterations can be tasks. It may be empty."""
    nest: list[For] = []
    loop: Statement | None = outermost
    while isinstance(loop, For) and len(nest) < MAX_AXES and _is_parallel(loop):
        assert loop.count
        if nest and (loop.carried or nest[0].carried or outermost.body.contains(loop.count)):
            break
        if nest and nest[0].is_item and not loop.is_item:
            break
        nest.append(loop)
        *before, loop = loop.body.statements or [None]  # type: ignore[list-item]
        if not all(
            isinstance(each, Value) and (each.op != "load" or each.attribute.role is Role.INPUT) for each in before
        ):
            break
    return nest


def _is_parallel(loop: For) -> bool:
    if loop.is_item and not loop.carried:
        return True
    if lanes.obstacle(loop) or set(reductions.find(loop).values()) - {"add"}:
        return False
    # A task's copy of a buffer starts empty, so the task can only combine values into it.
    return all(len({site.combine for site in sites}) == 1 for _, sites, _ in _shared([loop]))


def _shared(nest: Sequence[For]) -> Iterator[tuple[Buffer, list[ir.Site], list[For]]]:
    """The buffers in which tasks may combine values into one element, and the loops along which they may."""
    for buffer, sites in dependence.outer_sites(nest[0]).items():
        combining = [site for site in sites if site.combine]
        if combining and not (nest[0].is_item and buffer.sharing in (Sharing.EXCLUSIVE, Sharing.SEGMENTED)):
            is_uniform = dependence.uniform_in(nest[0])
            if loops := [loop for loop in nest if any(dependence.clashes(combining, loop.index, is_uniform))]:
                yield buffer, sites, loops


def shared(nest: Sequence[For]) -> tuple[Shared, ...]:
    return tuple(
        Shared(buffer.name, tuple(loop.label for loop in loops), next(site.combine for site in sites if site.combine))
        for buffer, sites, loops in _shared(nest)
    )


def is_on_host(value: Value | None, loops: Sequence[For]) -> bool:
    """Whether the host can compute it, inside these loops of its own."""
    if value is None or value.is_invariant or any(value is loop.index for loop in loops):
        return True
    return (
        bool(value.args)
        and value.op != "load"
        and not value.type.is_float
        and all(is_on_host(arg, loops) for arg in value.args)
    )


def _only_checks_on_host(statement: Statement, loops: Sequence[For]) -> bool:
    """Whether it is a check of shapes, or a branch around such."""
    return all(
        (isinstance(each, ir.Check) or (isinstance(each, If) and not each.results))
        and all(is_on_host(value, loops) for value in ir.operands(each))
        for each in ir.walk(statement)
    )


def _nest(outermost: For, labels: Sequence[str]) -> list[For]:
    nest = [outermost]
    while len(nest) < len(labels):
        nest.append(next(each for each in nest[-1].body.statements if isinstance(each, For)))
    return nest


class _Nests(Copier):
    def fill(self, nest: Sequence[For]) -> None:
        """Copies what lies between the loops, and then the innermost body."""
        for outer, inner in itertools.pairwise(nest):
            self.block(Block(statements=[each for each in outer.body.statements if each is not inner]))
        self.block(nest[-1].body)

    @contextlib.contextmanager
    def like(self, source: For, count: Value) -> Iterator[For]:
        self.builder.place = source.place
        with self.builder.loop(count, source.index.name) as loop:
            loop.is_parallel, loop.is_item, loop.label = source.is_parallel, source.is_item, source.label
            self.values[source.index] = loop.index
            yield loop


def reorder(procedure: Procedure, steps: Sequence[Reorder]) -> Procedure:
    class Reordering(_Nests):
        def statement(self, statement: Statement) -> None:
            step = next((each for each in steps if getattr(statement, "label", "") in each.loops), None)
            if not isinstance(statement, For) or step is None:
                return super().statement(statement)
            nest = _nest(statement, step.loops)
            with contextlib.ExitStack() as loops:
                for source in sorted(nest, key=lambda each: step.loops.index(each.label)):
                    loops.enter_context(self.like(source, self[source.count or ONE]))
                return self.fill(nest)

    return Reordering(procedure).run() if steps else procedure


def apply(procedure: Procedure, steps: Sequence[Tasks], on_cpu: bool) -> Procedure:
    return (_Launches if on_cpu else _CudaLaunches)(procedure, steps).run() if steps or not on_cpu else procedure


class _Launches(_Nests):
    is_strided = False  # neighbouring tasks have neighbouring items

    def __init__(self, source: Procedure, steps: Sequence[Tasks]) -> None:
        super().__init__(source)
        self.steps = {step.loops[0]: step for step in steps}

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, For) and statement.label in self.steps:
            self.launch_nest(statement, self.steps[statement.label])
        else:
            super().statement(statement)

    @contextlib.contextmanager
    def task(self, counts: Sequence[Value], launch: Launch) -> Iterator[For]:
        with self.builder.loop(self.builder.emit("tasks", *counts), "task", launch) as loop:
            yield loop

    def launch_nest(self, outermost: For, step: Tasks) -> None:
        builder, nest, builder.place = self.builder, _nest(outermost, step.loops), outermost.place
        axes = {loop.label: axis for axis, loop in enumerate(nest)}
        named = {buffer.name: self.buffer(buffer) for each in ir.walk(outermost) for buffer in ir.buffers(each)}
        shares = [
            Share(named[s.buffer], tuple(map(axes.__getitem__, s.loops)), s.combine)
            for s in step.shared
            if s.buffer in named
        ]
        sums = [builder.allocate(each.value.name or "sum", each.value.type, ()) for each in outermost.carried]
        shares += [Share(cell, (0,), "add") for cell in sums]
        launch = Launch(axes.get(step.fastest, -1), step.unit, 1, tuple(shares), sizes.work(nest[-1].body))
        with self.task([self[loop.count or ONE] for loop in nest], launch) as task:
            with contextlib.ExitStack() as loops:
                for axis, source in enumerate(nest):
                    part = {
                        end: builder.emit(f"task_{end}", task.index, task.count or ONE, attribute=axis)
                        for end in ("first", "size")
                    }
                    loop = loops.enter_context(self.like(source, part["size"]))
                    stride = (
                        builder.emit("task_step", task.index, task.count or ONE, attribute=axis)
                        if self.is_strided
                        else ONE
                    )
                    self.values[source.index] = builder.emit(
                        "add", part["first"], builder.emit("mul", loop.index, stride)
                    )
                copies = self.carry(loop, outermost.carried, [ir.constant(-0.0, cell.type) for cell in sums])
                self.fill(nest)
                for each, copy in zip(outermost.carried, copies, strict=True):
                    copy.next = self[each.next]
            for cell, copy in zip(sums, copies, strict=True):
                builder.store(cell, (), copy.result, "add")
        for each, cell in zip(outermost.carried, sums, strict=True):
            self.read_sum(each, cell)

    def read_sum(self, carried: ir.Carried, cell: Buffer) -> None:
        self.values[carried.result] = self.builder.emit("add", self[carried.initial], self.builder.load(cell, ()))


def can_split_on_cuda(block: Block, launched: Sequence[For], loops: Sequence[For] = ()) -> bool:
    """Whether the host can run what lies around these loops."""
    for statement in block.statements:
        if isinstance(statement, ir.Allocate) and not all(is_on_host(size, loops) for size in statement.buffer.shape):
            return False
        inside = ir.walk(statement)
        own = {each.buffer for each in inside if isinstance(each, ir.Allocate)}
        if not any(each in launched for each in inside[1:]):
            is_sized = statement not in launched or is_on_host(statement.count, loops)  # type: ignore[union-attr]
            if not is_sized or any(isinstance(each, ir.Grow) and each.buffer not in own for each in inside):
                return False
        elif isinstance(statement, For):
            is_plain = statement.is_counted and not statement.carried and is_on_host(statement.count, loops)
            if not is_plain or not can_split_on_cuda(statement.body, launched, [*loops, statement]):
                return False
        elif isinstance(statement, If):
            is_plain = not statement.results and is_on_host(statement.condition, loops)
            if not is_plain or not all(can_split_on_cuda(arm, launched, loops) for arm in ir.blocks(statement)):
                return False
    return True


class _CudaLaunches(_Launches):
    """What the host cannot compute is computed again in each launch, or passed on in an array of one element."""

    is_strided = True

    def __init__(self, source: Procedure, steps: Sequence[Tasks]) -> None:
        super().__init__(source, steps)
        self._host_loops: list[For] | None = []  # None inside a launch
        self._repeated: list[Value | tuple[Value, Buffer] | tuple[ir.Carried, Buffer]] = []

    @contextlib.contextmanager
    def task(self, counts: Sequence[Value], launch: Launch) -> Iterator[For]:
        loops, self._host_loops = self._host_loops, None
        with super().task(counts, launch) as loop:
            for each in self._repeated:
                if isinstance(each, Value):
                    self.statement(each)
                elif isinstance(each[0], Value):
                    self.values[each[0]] = self.builder.load(each[1], ())
                else:
                    super().read_sum(each[0], each[1])
            yield loop
        self._host_loops = loops

    def read_sum(self, carried: ir.Carried, cell: Buffer) -> None:
        self._repeated.append((carried, cell))

    def body(self, source: For, loop: For) -> None:
        loops = self._host_loops
        self._host_loops = loops if loops is None else [*loops, source]
        super().body(source, loop)
        self._host_loops = loops

    def block(self, block: Block) -> None:
        if (loops := self._host_loops) is None:
            return super().block(block)
        if not self.steps:
            return self._serially(block.statements, set())
        known, waiting = len(self._repeated), list[Statement]()
        for position, statement in enumerate(block.statements):
            is_repeatable = isinstance(statement, Value) and all(b.role is Role.INPUT for b in ir.buffers(statement))
            if isinstance(statement, ir.Allocate) or (isinstance(statement, Value) and is_on_host(statement, loops)):
                self.statement(statement)
            elif not waiting and _only_checks_on_host(statement, loops):
                self._host_loops = None  # so that a branch's block is copied as it is
                self.statement(statement)
                self._host_loops = loops
            elif isinstance(statement, Value) and is_repeatable and not waiting:
                self._repeated.append(statement)
            elif any(getattr(each, "label", "") in self.steps for each in ir.walk(statement)):
                later = dependence.use_counts(*block.statements[position:])
                self._serially(waiting, set(later))
                waiting = []
                self.statement(statement)
            else:
                waiting.append(statement)
        self._serially(waiting, set())
        del self._repeated[known:]
        return None

    def _serially(self, statements: list[Statement], used_later: set[Value]) -> None:
        if not statements:
            return
        passed = [value for each in statements for value in ir.defined(each) if value in used_later]
        cells = [(value, self.builder.allocate(value.name or "value", value.type, (), Role.ROW)) for value in passed]
        with self.task([ONE], Launch(-1, work=sizes.work(Block(statements=statements)))):
            self.block(Block(statements=statements))
            for value, cell in cells:
                self.builder.store(cell, (), self[value])
        self._repeated += cells
