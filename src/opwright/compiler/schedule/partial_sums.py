"""Applies `SumByLane`. Where all lanes add to one element, as to a shared weight's gradient, each keeps its own sum.

The lanes are then combined once, after the loop, and not at each addition:

    for i: for k: dw[k] += reduce(g)   ->   for i: for k: lanes[k, :] += g;  for k: dw[k] += reduce(lanes[k, :])
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opwright.compiler import ir, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, ZERO, Buffer, For, Procedure, Site, Store, Value
from opwright.compiler.lower import long_sums
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import SumByLane
from opwright.compiler.sizes import Sizes
from opwright.compiler.terms import Term

_MAX_ELEMENTS = 2**13  # each takes a register's worth of the second-level cache
_REPEATS = 4  # vectors that are added to each element, at least


def find(lanes: Lanes, iterations: int, known: Sizes) -> Iterator[tuple[SumByLane, list[Site]]]:
    """`iterations` of the loop make one vector in each task."""
    loop = lanes.loop
    for buffer, sites in ir.sites(loop.body).items():
        if buffer in lanes.arrays or buffer.type is not ir.REAL or buffer.ordered or buffer.doubled:
            continue
        if not all(site.adds and not lanes.varies(*site.index) for site in sites) or not _axes(loop, sites):
            continue
        elements = sizes.volume(buffer.shape[axis] for axis in _axes(loop, sites))
        additions = sizes.total(sizes.volume(each.count for each in (loop, *site.loops)) for site in sites)
        repeats = (Term(known.builder, additions) / (Term(known.builder, elements) + 1)).value
        if (
            known.is_large
            and known.falls_below(elements, _MAX_ELEMENTS + 1)
            and known.exceeds(repeats, _REPEATS * iterations)
        ):
            yield SumByLane(loop.label, buffer.name), sites


def _axes(loop: For, sites: list[Site]) -> list[int]:
    """Those on which the index changes in the loop."""
    first = sites[0].index
    return [i for i, at in enumerate(first) if loop.body.contains(at) or any(site.index[i] is not at for site in sites)]


def apply(procedure: Procedure, steps: Sequence[SumByLane], lanes: int) -> Procedure:
    """For a vectorised procedure. `lanes` fill a register."""
    return _Split(procedure, steps, lanes).run() if steps else procedure


def _is_of_lanes(site: Site) -> bool:
    return isinstance(site.statement, Store) and site.statement.value.op == "reduce"


class _Split(Copier):
    def __init__(self, source: Procedure, steps: Sequence[SumByLane], lanes: int) -> None:
        super().__init__(source)
        self._waiting, self._lanes = set(steps), lanes
        self._arrays: dict[ir.Statement, tuple[Buffer, list[int]]] = {}  # by store, with the axes that it has
        self._periodic: dict[For, list[Site]] = {}

    def _lane(self, array: Buffer) -> Value:
        return self.builder.emit("ramp", ZERO, ONE, lanes=array.shape[-1].number)

    def loop(self, source: For) -> For:
        found = ir.sites(source.body).items() if self._waiting else ()
        own = {buffer: sites for buffer, sites in found if SumByLane(source.label, buffer.name) in self._waiting}
        self._waiting -= {SumByLane(source.label, buffer.name) for buffer in own}  # the loop's tail has its label too
        groups = [group for sites in own.values() if (group := list(filter(_is_of_lanes, sites)))]
        for group in groups:
            buffer, axes = self.buffer(group[0].buffer), _axes(source, group)
            width = ir.constant(min(self._lanes, ir.operands(group[0].statement)[-1].args[0].lanes))
            array = self.builder.allocate(
                f"{buffer.name}_lanes", buffer.type, [*(buffer.shape[i] for i in axes), width]
            )
            self._arrays.update({site.statement: (array, axes) for site in group})
        # Where an iteration adds once to an element, combining now and then keeps the sums short.
        short = [g for g in groups if all(long_sums.count_repeats(s.statement, s.loops, Sizes()) == 1 for s in g)]
        self._periodic[source] = [group[0] for group in short]
        loop = super().loop(source)
        for group in (each for each in groups if each not in short):
            self._combine(group[0])
        return loop

    def body(self, source: For, loop: For) -> None:
        self.block(source.body)
        if sites := self._periodic[source]:
            done = Term(self.builder, loop.index) + 1
            with self.builder.when(((done & long_sums.BLOCK - 1).equals(0) | done.equals(loop.count)).value):
                for site in sites:
                    self._combine(site)

    def store(self, store: Store) -> None:
        if store not in self._arrays:
            return super().store(store)
        array, axes = self._arrays[store]
        terms = self.builder.emit("fold", self[store.value.args[0]], lanes=array.shape[-1].number)
        self.builder.store(array, [*(self[store.index[axis]] for axis in axes), self._lane(array)], terms, "add")
        return None

    def _combine(self, site: Site) -> None:
        builder, (array, axes) = self.builder, self._arrays[site.statement]
        with builder.nest(array.shape[:-1]) as inner:
            total = builder.emit("reduce", builder.load(array, [*inner, self._lane(array)]), attribute="add")
            builder.store(array, [*inner, self._lane(array)], ir.constant(0, total.type))
            swept = dict(zip(axes, inner, strict=True))
            index = [swept.get(axis) or self[value] for axis, value in enumerate(site.index)]
            # If nothing was added, the element may not exist, or may be another item's.
            with builder.when(builder.emit("ne", total, ir.constant(0, total.type))):
                builder.store(self.buffer(site.buffer), index, total, "add")
