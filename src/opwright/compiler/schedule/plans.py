"""One way to run a loop in SIMD lanes: its width, the steps that go with it, and what they would cost."""

from __future__ import annotations

from typing import NamedTuple

from opwright.compiler import ir, reductions, sizes
from opwright.compiler.ir import Block, Buffer, For, Procedure, Statement, Value
from opwright.compiler.schedule import borders, contractions, cost, lanes, packing, partial_sums, rows, stencils, tasks
from opwright.compiler.schedule.steps import CacheRows, Contract, Pack, Step, Vectorise
from opwright.compiler.sizes import Sizes

_MAX_REGISTERS = 4  # for one vector. Several hide the latency of each
_MAX_VECTOR_CODE, _MAX_PEELED_CODE = 560, 100  # statements times registers; statements that are printed twice
_TRIVIAL_CODE = 10  # statements. Such a loop waits for memory, and more registers would only add to the build time
_CACHES = (2**13, 2**17)  # elements that the first and the second level hold
_LARGE_SHARE, _MAX_COPIES = 2**18, 32  # elements, and tasks that share a buffer; see runtime/plan.cpp
_BORDERED = 4  # vectors. In a shorter loop, most touch a border
_ONE_TASK = 1.6  # what it costs to leave threads idle
_PACKING = 1.1  # and to copy a tensor first
_CONTRACTION = 0.7  # of one product in a block of registers


class Option(NamedTuple):
    cost: float
    steps: list[Step]


class Planner:
    def __init__(self, procedure: Procedure, nests: list[list[For]], register: int, known: Sizes) -> None:
        """`nests` are cut into tasks, and `register` lanes fill a register."""
        self.procedure, self.nests, self.register, self.sizes = procedure, nests, register, known
        self._sites = ir.sites(procedure.body)
        self._launched = {loop: nest for nest in nests for loop in nest}

    def in_stripes(self, loop: For, width: int) -> Option:
        assert len(reductions.find(loop)) == len(loop.carried)
        model = cost.VectorCost(self.sizes, lanes.Lanes(loop), width, max(1, width // self.register))
        strips = -(-cost.iterations(loop, self.sizes) // width)
        return Option(cost.REDUCTION + strips * model.block(loop.body), [self._vectorise(loop, width, is_peeled=False)])

    def in_lanes(self, loop: For) -> Option | None:
        inside, nest = ir.walk(loop), self._launched.get(loop, [])
        is_taken = any(lanes.stripes(each) or (each in self._launched and each not in nest) for each in inside)
        if is_taken or lanes.obstacle(loop):
            return None
        analysis, count = lanes.Lanes(loop), cost.iterations(loop, self.sizes)
        cached, packs = self._layouts(analysis)
        loops = (each for each in inside[1:] if isinstance(each, For) and each not in nest)
        products = {each: found for each in loops if (found := contractions.find_large(each, analysis, self.sizes))}
        terms = [term for found in products.values() for term in found]
        is_bent = self.sizes.is_large and count >= _BORDERED * self.register and bool(borders.find(analysis))

        shapes = [array.shape for array in analysis.arrays if not _is_scan_tape(array)]
        private = sizes.total(map(sizes.volume, (*shapes, *(row.shape for row in cached))))  # for each lane
        merges = stencils.find(analysis)
        most = 1 if is_bent or (terms and count < sizes.USUAL) else _MAX_REGISTERS // 2 if merges else _MAX_REGISTERS
        width = self._width(analysis, count, private, most)
        multiplied = {term.target for term in terms}
        sums = partial_sums.find(analysis, width * (_MAX_COPIES if nest else 1), self.sizes)
        by_lane = {step: sites for step, sites in sums if multiplied.isdisjoint(site.statement for site in sites)}

        model = cost.VectorCost(
            self.sizes,
            analysis,
            width,
            max(1, width // self.register),
            in_rows={site.statement for sites in (*(row.sites for row in cached), *by_lane.values()) for site in sites},
            packed={site.statement for _, sites in packs for site in sites},
            free={term.columns for term in terms},  # as a rule, nothing is left of these
            array_factor=1 + sum(self.sizes.exceeds(private, limit / width) for limit in _CACHES),
        )
        moved = sum(self._times(row.home, loop, *row.shape) for row in cached) * cost.TRANSPOSE
        moved += sum(self._times(term.columns.body, loop) for term in terms) * _CONTRACTION
        strip = cost.iteration(loop, model.block(loop.body)) + moved * model.registers
        total = cost.ENTRY + cost.REDUCTION * len(loop.carried) + -(-count // width) * strip
        total *= (_PACKING if packs else 1) * (_ONE_TASK if nest and self._leaves_one_task(nest, loop, width) else 1)

        is_peeled = len(inside) <= _MAX_PEELED_CODE and count > width // 2 and not (cached or products)
        steps: list[Step] = [pack for pack, _ in packs]
        steps += [CacheRows(loop.label, name) for name in dict.fromkeys(row.tensor.name for row in cached)]
        steps += [Contract(loop.label, each.label) for each in products]
        steps.append(self._vectorise(loop, width, is_peeled)._replace(splits_borders=is_bent))
        return Option(total, [*steps, *by_lane, *merges])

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
        tail = min(width, self.register) if is_peeled and not is_exact else 0
        return Vectorise(loop.label, width, tail, is_exact, is_known and self.sizes.exceeds(loop.count, width // 2))

    def _leaves_one_task(self, nest: list[For], vectorised: For, width: int) -> bool:
        """The runtime cuts neither a vector, nor a loop along which a large buffer is shared."""
        large = {buffer.name for buffer in self._sites if self.sizes.exceeds(sizes.volume(buffer.shape), _LARGE_SHARE)}
        uncut = {label for each in tasks.shared(nest) if each.buffer in large for label in each.loops}
        counts = ((loop, self.sizes.estimate(loop.count)) for loop in nest if loop.label not in uncut)
        return all(count <= (width if loop is vectorised else 1) for loop, count in counts)

    def _times(self, block: Block, loop: For, *counts: Value) -> float:
        """How often the block runs in one iteration of the loop, times these counts."""
        around = (each.count for each in ir.walk(loop)[1:] if isinstance(each, For) and each.body.encloses(block))
        total = 1.0
        for count in (*around, *counts):
            total *= self.sizes.estimate(count)
        return total

    def _width(self, analysis: lanes.Lanes, count: int, private: Value, most: int) -> int:
        """Up to `most` registers: as many as the count fills, and as leave the code and the lanes' arrays small."""
        loop, one = analysis.loop, self.register
        if count < one:
            return min(one, max(4, 1 << (count - 1).bit_length())) if loop.count and loop.count.number else one
        size = sum(_code_size(each, analysis) for each in ir.walk(loop))
        is_only_axis = len(self._launched.get(loop, ())) == 1  # leave two tasks
        is_copy = not any(isinstance(each, For) or getattr(each, "combine", "") for each in ir.walk(loop)[1:])
        is_trivial = size <= _TRIVIAL_CODE and is_copy and not loop.carried
        registers = 1 if is_trivial else most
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
