"""Chooses a schedule: first the loops that become tasks, and then, by their estimated cost, those that run in lanes."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from opwright.compiler import ir, reductions, sizes
from opwright.compiler.ir import Block, Buffer, For, Procedure, Statement, Value
from opwright.compiler.schedule import (
    borders,
    contractions,
    cost,
    lanes,
    packing,
    partial_sums,
    prefetch,
    rows,
    stencils,
    tasks,
)
from opwright.compiler.schedule.steps import CacheRows, Contract, Pack, Reorder, Schedule, Step, Tasks, Vectorise
from opwright.compiler.sizes import Sizes

_FEW_ITEMS = 4  # with fewer, threads split an inner loop if that is long
_LONG_LOOP = 2**19  # operations. Fewer make only one task
_MAX_REGISTERS = 4  # for one vector. Several hide the latency of each
_MAX_VECTOR_CODE, _MAX_PEELED_CODE = 560, 100  # statements times registers; statements that are printed twice
_TRIVIAL_CODE = 10  # statements. Such a loop waits for memory, and more registers would only add to the build time
_CACHES = (2**13, 2**17)  # elements that the first and the second level hold
_LARGE_SHARE, _MAX_COPIES = 2**18, 32  # elements, and tasks that share a buffer; see runtime/plan.cpp
_BORDERED = 4  # vectors. In a shorter loop, most touch a border
_ONE_TASK = 1.6  # what it costs to leave threads idle
_PACKING = 1.1  # and to copy a tensor first
_CONTRACTION = 0.7  # of one product in a block of registers


class Target(NamedTuple):
    on_cpu: bool
    lanes: int = 8  # values of the compute type in one register


class Option(NamedTuple):
    cost: float
    steps: list[Step]


def choose(procedure: Procedure, target: Target, known: Sizes) -> Schedule:
    return Chooser(procedure, target, known).schedule()


class Chooser:
    def __init__(self, procedure: Procedure, target: Target, known: Sizes) -> None:
        self.procedure, self.target, self.sizes = procedure, target, known
        self.nests = list(self._nests(procedure.body, is_repeated=False))
        self._sites = ir.sites(procedure.body)
        self._launched = {loop: nest for nest in self.nests for loop in nest}

    def schedule(self) -> Schedule:
        inner = self.block(self.procedure.body, ()).steps
        by_loop = {step.loop: step for step in inner if isinstance(step, Vectorise)}
        outer: list[Step] = []
        for nest in self.nests:
            labels = [loop.label for loop in nest]
            fastest = next((by_loop[label] for label in labels if label in by_loop), None)
            order = tuple(sorted(labels, key=lambda label: label in by_loop))
            outer += [Reorder(order)] if list(order) != labels else []
            outer.append(Tasks(order, *((fastest.loop, fastest.width) if fastest else ("", 1)), tasks.shared(nest)))
            inner += prefetch.find(nest, by_loop)
        return (*outer, *inner)

    # Tasks.

    def _nests(self, block: Block, is_repeated: bool) -> Iterator[list[For]]:
        for statement in block.statements:
            nest = tasks.nest_of(statement) if isinstance(statement, For) else []
            if nest and self._is_worth_launching(nest, is_repeated):
                inner = list(self._nests(nest[-1].body, True)) if self._has_few_items(nest) else []
                yield from inner or [nest[:-1] if self._ends_in_product(nest) else nest]
            else:
                for arm in ir.blocks(statement):
                    yield from self._nests(arm, is_repeated or isinstance(statement, For))

    def _ends_in_product(self, nest: list[For]) -> bool:
        """Whether its last two loops run over the elements of a matrix product. A task then takes whole rows."""
        if len(nest) < 2 or self.sizes.estimate(nest[-2].count) < _MAX_REGISTERS * self.target.lanes:
            return False
        return self.sizes.is_large and bool(self._contractions(nest[-1], lanes.Lanes(nest[-2])))

    def _is_worth_launching(self, nest: list[For], is_repeated: bool) -> bool:
        work = sizes.work(Block(statements=[nest[0]]))
        return self.sizes.exceeds(work, _LONG_LOOP) if is_repeated else not self.sizes.falls_below(work, _LONG_LOOP)

    def _has_few_items(self, nest: list[For]) -> bool:
        has_loops = any(isinstance(each, For) for each in nest[-1].body.statements)
        counts = tuple(loop.count for loop in nest if loop.count)
        return has_loops and self.sizes.falls_below(sizes.work(Block(), counts), _FEW_ITEMS)

    # Lanes.

    def block(self, block: Block, varying: Container[Value | Buffer]) -> Option:
        """The cheapest way to run it. `varying` has the values that change from one run to the next."""
        options = [self.statement(each, varying) for each in block.statements]
        return Option(sum(each.cost for each in options), [step for each in options for step in each.steps])

    def statement(self, statement: Statement, varying: Container[Value | Buffer]) -> Option:
        if isinstance(statement, For) and (width := lanes.stripes(statement)):
            return self._in_stripes(statement, width)
        if isinstance(statement, For):
            return self.pick(statement, [self._serial(statement), *self._in_lanes(statement)])
        arms = [self.block(arm, varying) for arm in ir.blocks(statement)]
        own = sizes.cost(statement) + cost.distance(statement, varying)
        return Option(own + sum(each.cost for each in arms), [step for each in arms for step in each.steps])

    def pick(self, loop: For, options: list[Option]) -> Option:
        """Every option is legal. The first runs the loop itself one iteration at a time."""
        return min(options, key=lambda option: option.cost)

    def _serial(self, loop: For) -> Option:
        body = self.block(loop.body, cost.varying_in(loop))
        return Option(cost.iterations(loop, self.sizes) * cost.iteration(loop, body.cost), body.steps)

    def _in_stripes(self, loop: For, width: int) -> Option:
        assert len(reductions.find(loop)) == len(loop.carried)
        model = cost.VectorCost(self.sizes, lanes.Lanes(loop), width, max(1, width // self.target.lanes))
        strips = -(-cost.iterations(loop, self.sizes) // width)
        return Option(cost.REDUCTION + strips * model.block(loop.body), [self._vectorise(loop, width, is_peeled=False)])

    def _in_lanes(self, loop: For) -> Iterator[Option]:
        inside, nest = ir.walk(loop), self._launched.get(loop, [])
        is_taken = any(lanes.stripes(each) or (each in self._launched and each not in nest) for each in inside)
        if is_taken or lanes.obstacle(loop):
            return
        analysis, count = lanes.Lanes(loop), cost.iterations(loop, self.sizes)
        cached, packs = self._layouts(analysis)
        loops = (each for each in inside[1:] if isinstance(each, For) and each not in nest)
        products = {each: found for each in loops if (found := self._contractions(each, analysis))}
        shapes = [array.shape for array in analysis.arrays if not _is_scan_tape(array)]
        private = sizes.total(map(sizes.volume, (*shapes, *(row.shape for row in cached))))  # for each lane
        bent = borders.find(analysis) if self.sizes.is_large and count >= _BORDERED * self.target.lanes else {}
        width = self._width(analysis, count, private, is_narrow=bool(bent or (products and count < sizes.USUAL)))
        registers = max(1, width // self.target.lanes)
        taken = {term.columns for terms in products.values() for term in terms}  # as a rule, nothing is left of these
        multiplied = {term.target for terms in products.values() for term in terms}
        sums = partial_sums.find(analysis, width * (_MAX_COPIES if nest else 1), self.sizes)
        by_lane = {step: sites for step, sites in sums if multiplied.isdisjoint(site.statement for site in sites)}
        in_rows = {site.statement for sites in (*(row.sites for row in cached), *by_lane.values()) for site in sites}
        packed = {site.statement for _, sites in packs for site in sites}
        misses = sum(self.sizes.exceeds(private, limit / width) for limit in _CACHES)
        model = cost.VectorCost(self.sizes, analysis, width, registers, in_rows, packed, taken, 1 + misses)
        strip = cost.iteration(loop, model.block(loop.body))
        strip += sum(self._times(row.home, loop, *row.shape) for row in cached) * cost.TRANSPOSE * registers
        for terms in products.values():
            strip += sum(self._times(term.columns.body, loop) for term in terms) * _CONTRACTION * registers
        is_peeled = len(inside) <= _MAX_PEELED_CODE and count > width // 2 and not (cached or products)
        steps: list[Step] = [pack for pack, _ in packs]
        steps += [CacheRows(loop.label, name) for name in dict.fromkeys(row.tensor.name for row in cached)]
        steps += [Contract(loop.label, each.label) for each in products]
        steps += [
            self._vectorise(loop, width, is_peeled)._replace(splits_borders=bool(bent)),
            *by_lane,
            *stencils.find(analysis),
        ]
        total = cost.ENTRY + cost.REDUCTION * len(loop.carried) + -(-count // width) * strip
        total *= _PACKING if packs else 1
        yield Option(total * (_ONE_TASK if nest and self._leaves_one_task(nest, loop, width) else 1), steps)

    def _layouts(self, analysis: lanes.Lanes) -> tuple[list[rows.Row], list[tuple[Pack, list[ir.Site]]]]:
        """A tensor is packed if it has no rows to cache, or if each would be cached often and used little."""
        cached = rows.find(analysis, [each.index for nest in self.nests for each in nest], self.sizes)
        kept = {row.tensor for row in cached if self._is_worth_caching(row)}
        others = {tensor: sites for tensor, sites in self._sites.items() if tensor not in kept}
        packs = list(packing.find(analysis, others, self.sizes))
        return [row for row in cached if all(row.tensor.name != pack.tensor for pack, _ in packs)], packs

    def _is_worth_caching(self, row: rows.Row) -> bool:
        around = [loop for loop in self.procedure.loops() if loop.body.encloses(row.home)]
        inner = (sizes.volume(loop.count for loop in site.loops if loop not in around) for site in row.sites)
        if packing.is_reused(sizes.volume(row.shape), sizes.total(inner), self.sizes):
            return True
        copied = sizes.volume((*(loop.count for loop in around), *row.shape))
        return not packing.is_reused(sizes.volume(row.tensor.shape), copied, self.sizes)

    def _vectorise(self, loop: For, width: int, is_peeled: bool) -> Vectorise:
        assert loop.count
        is_known = sizes.is_known(loop.count)
        is_exact = is_known and self.sizes.divides(width, loop.count)
        tail = min(width, self.target.lanes) if is_peeled and not is_exact else 0
        return Vectorise(loop.label, width, tail, is_exact, is_known and self.sizes.exceeds(loop.count, width // 2))

    def _leaves_one_task(self, nest: list[For], vectorised: For, width: int) -> bool:
        """The runtime cuts neither a vector, nor a loop along which a large buffer is shared."""
        large = {buffer.name for buffer in self._sites if self.sizes.exceeds(sizes.volume(buffer.shape), _LARGE_SHARE)}
        uncut = {label for each in tasks.shared(nest) if each.buffer in large for label in each.loops}
        counts = ((loop, self.sizes.estimate(loop.count)) for loop in nest if loop.label not in uncut)
        return all(count <= (width if loop is vectorised else 1) for loop, count in counts)

    def _contractions(self, loop: For, analysis: lanes.Lanes) -> list[contractions.Term]:
        if self.sizes.estimate(loop.count) <= sizes.SHORT or not any(isinstance(s, For) for s in loop.body.statements):
            return []
        terms = contractions.find(loop, analysis)
        return terms if any(self.sizes.estimate(term.columns.count) > sizes.SHORT for term in terms) else []

    def _times(self, block: Block, loop: For, *counts: Value) -> float:
        """How often the block runs in one iteration of the loop, times these counts."""
        around = (each.count for each in ir.walk(loop)[1:] if isinstance(each, For) and each.body.encloses(block))
        total = 1.0
        for count in (*around, *counts):
            total *= self.sizes.estimate(count)
        return total

    def _width(self, analysis: lanes.Lanes, count: int, private: Value, is_narrow: bool) -> int:
        """As many registers as the count fills, and as leave the code and the lanes' arrays small."""
        loop, one = analysis.loop, self.target.lanes
        if count < one:
            return min(one, max(4, 1 << (count - 1).bit_length())) if loop.count and loop.count.number else one
        size = sum(_code_size(each, analysis) for each in ir.walk(loop))
        is_only_axis = len(self._launched.get(loop, ())) == 1  # leave two tasks
        is_trivial = (
            size <= _TRIVIAL_CODE and not loop.carried and not any(isinstance(s, For) for s in ir.walk(loop)[1:])
        )
        registers = _MAX_REGISTERS if not (is_narrow or is_trivial) else 1
        while registers > 1 and (
            registers * one * (1 + is_only_axis) > count
            or registers * size > _MAX_VECTOR_CODE
            or not self.sizes.falls_below(private, _CACHES[0] / (registers * one) + 1)
        ):
            registers //= 2
        return registers * one


def _code_size(statement: Statement, analysis: lanes.Lanes) -> float:
    """About how many instructions it becomes for each register."""
    if isinstance(statement, ir.If) and analysis.diverges(statement):
        return 12
    accessed = ir.access(statement)
    is_scattered = accessed and any(analysis.stride(value) is None for value in accessed[1])
    return 10 if is_scattered else sizes.cost(statement) ** 0.5


def _is_scan_tape(array: Buffer) -> bool:
    """It is written and read in order, so it need not stay in the nearest cache."""
    return array.role is ir.Role.TAPE and all(size.number for size in array.shape[1:])
