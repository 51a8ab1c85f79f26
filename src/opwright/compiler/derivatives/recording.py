"""Tapes the loads from arrays that are written again later.

The reverse pass runs each block again when it gets there. By then an array holds its last values, so such a load is
answered from a tape that was written on the first run. Each tape is declared beside its array.
"""

from __future__ import annotations

from opwright.compiler import dependence, ir, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, ZERO, Block, Buffer, For, If, Procedure, Role, Site, Value

Tapes = dict[Value, tuple[Buffer, Value]]  # for each such load, its tape and its position there


def record(procedure: Procedure) -> tuple[Procedure, Tapes]:
    recorder = _Record(procedure)
    recorded = recorder.run()
    if recorder.tapes:
        _order_sums(recorded)
    return recorded, recorder.tapes


def _order_sums(procedure: Procedure) -> None:
    """A tape is read along the path that wrote it. So a sum that decides the path must round alike on each run."""
    statements = list(ir.walk(*procedure.body.statements))
    controls = {each.condition for each in statements if isinstance(each, If)}
    loops = [each for each in statements if isinstance(each, For)]
    controls |= {value for loop in loops for value in (loop.count, loop.proceed) if value}
    for loop in loops:
        for carried in loop.carried:
            if carried.value.type is not ir.INT and reductions.operation(loop, carried) == "add":
                carried.ordered = not controls.isdisjoint(dependence.dependents(procedure.body, [carried.value]))


def _unstable(procedure: Procedure) -> dict[Value, list[For | If]]:
    """The loads to tape, each with the loops and branches around it that are inside its array's scope."""
    depths = {}

    def find_depths(block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, ir.Allocate):
                depths[statement.buffer] = block.depth
            for inner in ir.blocks(statement):
                find_depths(inner)

    def is_overwritten(load: Site, later: list[Site], sites: list[Site], depth: int) -> bool:
        loops = {each for each in load.around[depth:] if isinstance(each, For)}
        return any(site.is_store and (site in later or not loops.isdisjoint(site.loops)) for site in sites)

    find_depths(procedure.body)
    found = {}
    for buffer, sites in ir.sites(procedure.body).items():
        depth = depths.get(buffer, 0)
        for position, site in enumerate(sites if buffer.role is not Role.INPUT else ()):
            if isinstance(site.statement, Value) and is_overwritten(site, sites[position:], sites, depth):
                found[site.statement] = list(site.around[depth:])
    return found


class _Record(Copier):
    """A load's position is the number of times that its innermost loop has iterated since the array was declared.

    In loops whose counts are fixed, that is a formula, and the tape has its full size from the start. Otherwise a
    counter is carried through the enclosing loops and branches, and the tape grows.
    """

    def __init__(self, source: Procedure) -> None:
        super().__init__(source)
        self.tapes: Tapes = {}
        self._paths = _unstable(source)
        self._tape: dict[Value, Buffer] = {}
        self._position: dict[Value, Value] = {}
        self._counter: dict[Value, Value] = {}  # where the next run of the load's innermost loop starts
        self._before: dict[If, dict[Value, Value]] = {}
        for tensor in source.tensors:
            self._declare_tapes(tensor)

    def _loops(self, load: Value) -> list[For]:
        return [each for each in self._paths[load] if isinstance(each, For)]

    def _grows(self, load: Value) -> bool:
        return not all(loop.is_counted and loop.count and loop.count.is_invariant for loop in self._loops(load))

    def _counted_in(self, statement: For | If) -> list[Value]:
        """The loads whose counter passes through this statement."""
        return [
            load
            for load, path in self._paths.items()
            if self._grows(load) and statement in path[: path.index(self._loops(load)[-1])]
        ]

    def _declare_tapes(self, buffer: Buffer) -> None:
        emit = self.builder.emit
        for load in (each for each in self._paths if each.attribute is buffer):
            size = ZERO if self._grows(load) else ONE
            for loop in self._loops(load) if size is ONE else ():
                assert loop.count
                size = emit("size_product", size, emit("max", loop.count, ZERO))
            self._tape[load] = self.builder.allocate(f"{buffer.name}_tape", buffer.type, [size], Role.TAPE)
            self._position[load] = self._counter[load] = ZERO

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self._declare_tapes(buffer)

    def load(self, load: Value) -> Value:
        if load not in self._paths:
            return super().load(load)
        copy = Value("load", load.type, self.each(load.args), self.buffer(load.attribute), self.builder.block)
        self.builder.append(copy)  # not merged with another load, whose tape would be a different one
        self.builder.store(self._tape[load], [self._position[load]], copy)
        self.tapes[copy] = self._tape[load], self._position[load]
        return copy

    def loop(self, source: For) -> For:
        emit = self.builder.emit
        innermost = [load for load in self._paths if self._grows(load) and self._loops(load)[-1] is source]
        for load in innermost if source.count and source.is_counted else ():
            size = emit("add", self._counter[load], emit("max", self[source.count], ZERO))  # type: ignore[index]
            self.builder.append(ir.Grow(self._tape[load], size))
        loop = super().loop(source)
        for load in innermost:
            self._counter[load] = emit("add", self._counter[load], self[source.iterations])
        return loop

    def body(self, source: For, loop: For) -> None:
        emit, outer = self.builder.emit, dict(self._position)
        counters = {load: self.builder.carry(loop, self._counter[load], "taped") for load in self._counted_in(source)}
        self._counter.update({load: each.value for load, each in counters.items()})
        for load in (each for each, path in self._paths.items() if source in path):
            if not self._grows(load):
                self._position[load] = emit("add", emit("mul", outer[load], loop.count), loop.index)  # type: ignore[arg-type]
            elif load not in counters:
                self._position[load] = emit("add", self._counter[load], loop.index)
                if not source.is_counted:
                    self.builder.append(ir.Grow(self._tape[load], emit("add", self._position[load], ONE)))
        self.block(source.body)
        for load, each in counters.items():
            each.next, self._counter[load] = self._counter[load], each.result

    def branch(self, source: If) -> None:
        self._before[source] = {load: self._counter[load] for load in self._counted_in(source)}
        super().branch(source)

    def arm(self, source: If, block: Block) -> list[Value]:
        self._counter.update(self._before[source])
        return super().arm(source, block) + [self._counter[load] for load in self._before[source]]

    def after_branch(self, source: If, results: list[Value]) -> None:
        super().after_branch(source, results)
        self._counter.update(zip(self._before[source], results[len(source.results) :], strict=True))
