"""Tapes what the backward cannot, or should not, compute again.

The reverse pass runs each block again when it gets there. By then an array holds its last values, so a load from an
element that is overwritten later is answered from a tape that the first run wrote. Where a nest of loops reads the
same elements several times, they are copied to the tape once, before the nest. A long sum that goes into an array or
a scan is taped too, since the first run computes it anyway. Removing dead code later drops the tapes that go unread.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from opwright.compiler import dependence, ir, ranges, reductions
from opwright.compiler.copier import Copier
from opwright.compiler.ir import ONE, ZERO, Block, Buffer, For, If, Procedure, Role, Site, Value

Tapes = dict[Value, tuple[Buffer, tuple[Value, ...]]]  # for each taped value, its tape and its index there
_SHORT = 16  # iterations


@dataclasses.dataclass(eq=False)
class _Entry:
    """One tape. It has a record for each run of `statement`."""

    statement: Value | For  # a load; or a loop, before which `axes` are copied or after which `result` is taped
    path: list[For | If]  # the loops and branches around that, inside the tape's scope
    scope: Buffer | For  # the tape is declared after this buffer, or before this loop
    loads: list[Value] = dataclasses.field(default_factory=list)  # those that a copy answers
    axes: tuple[int, ...] = ()  # of the buffer, along which a copy runs
    result: Value | None = None
    is_mirror: bool = False  # the load reads each element once, so the tape has the array's shape and indices

    @property
    def loops(self) -> list[For]:
        return [each for each in self.path if isinstance(each, For)]

    @property
    def grows(self) -> bool:
        is_sized = all(loop.is_counted and loop.count and loop.count.is_invariant for loop in self.loops)
        return not (is_sized or self.is_mirror)


def record(procedure: Procedure) -> tuple[Procedure, Tapes]:
    entries = list(_taped_loads(procedure))
    changing = {entry.scope for entry in entries if isinstance(entry.scope, Buffer)}
    entries += _taped_sums(procedure.body, changing)
    recorder = _Record(procedure, entries)
    return (recorder.run() if entries else procedure), recorder.tapes


def _taped_loads(procedure: Procedure) -> Iterator[_Entry]:
    blocks = (procedure.body, *(block for each in procedure.statements() for block in ir.blocks(each)))
    depths = {each.buffer: b.depth for b in blocks for each in b.statements if isinstance(each, ir.Allocate)}
    for buffer, sites in ir.sites(procedure.body).items():
        depth = depths.get(buffer, 0)
        sites = [dataclasses.replace(site, around=site.around[depth:]) for site in sites]
        stores = [(position, site) for position, site in enumerate(sites) if site.is_store]
        groups: dict[tuple[For | None, tuple[Value | None, ...]], list[Site]] = {}
        for position, load in enumerate(sites):
            if not load.is_store and any(_overwrites(store, load, later > position) for later, store in stores):
                earlier, following = (
                    [site for site in part if site.is_store] for part in (sites[:position], sites[position:])
                )
                groups.setdefault(_copy_point(load, earlier, following), []).append(load)
        for (nest, index), loads in groups.items():
            values = [load.statement for load in loads if isinstance(load.statement, Value)]
            if len(loads) == 1 and _is_read_once(loads[0]):
                yield _Entry(values[0], list(loads[0].around), buffer, is_mirror=True)
            elif nest and (len(loads) > 1 or _repeats(loads[0], nest) or _is_transposed(loads[0])):
                path, axes = loads[0].around[: loads[0].around.index(nest)], [i for i, at in enumerate(index) if not at]
                yield _Entry(nest, list(path), buffer, values, tuple(axes))
            else:
                pairs = zip(values, loads, strict=True)
                yield from (
                    _Entry(value, list(each.around), buffer, is_mirror=_is_read_once(each)) for value, each in pairs
                )


def _overwrites(store: Site, load: Site, is_after: bool) -> bool:
    """Whether the store may reach the load's element later: in a later iteration of a loop, or further down."""
    common = [loop for loop in load.loops if loop in store.loops]
    if not all(_moves_away(store, load, loop) for loop in common):
        return True
    inner = [loop for loop in (*load.loops, *store.loops) if loop not in common]
    return is_after and not dependence.are_disjoint(store, load, lambda v: not any(k.body.contains(v) for k in inner))


def _moves_away(store: Site, load: Site, loop: For) -> bool:
    """Whether later iterations of the loop store past what this one loads, as a table is filled row by row."""
    for written, read in zip(store.index, load.index, strict=True):
        if stride := ranges.stride(written, loop.index):
            ahead = ranges.combine(ranges.terms(written), ranges.terms(read), stride, -stride)
            if ranges.proves(ahead):
                return True
    return dependence.separates(store, load, loop.index, dependence.uniform_in(loop))


def _copy_point(load: Site, earlier: list[Site], later: list[Site]) -> tuple[For | None, tuple[Value | None, ...]]:
    """The outermost loop that sweeps a part of the buffer and reads only what was there before it, and that part.

    The part has None on each swept axis. `earlier` and `later` are the stores before and after the load.
    """
    for position, nest in enumerate(load.loops):
        is_uniform = dependence.uniform_in(nest)
        part = tuple(value if is_uniform(value) else None for value in load.index)
        inside = [store for store in (*earlier, *later) if nest in store.loops]
        is_unchanged = all(
            _is_elsewhere(each, part, nest) or (each in later and _follows(each, load, nest)) for each in inside
        )
        swept = zip(load.index, load.buffer.shape, part, strict=True)
        is_swept = all(
            _is_within(value, size) if at else any(_sweeps(loop, value, size) for loop in load.loops[position:])
            for value, size, at in swept
        )
        if is_unchanged and is_swept and None in part:
            return nest, part
    return None, ()


def _is_elsewhere(store: Site, part: tuple[Value | None, ...], nest: For) -> bool:
    pairs = zip(store.index, part, strict=True)
    return any(b and not nest.body.contains(a) and dependence.differ(a, b) for a, b in pairs)


def _follows(store: Site, load: Site, nest: For) -> bool:
    """Whether the two meet only within one iteration of the loops that they share, from `nest` inwards."""
    common = [loop for loop in load.loops[load.loops.index(nest) :] if loop in store.loops]
    return all(dependence.separates(store, load, loop.index, dependence.uniform_in(loop)) for loop in common)


def _is_within(value: Value, size: Value) -> bool:
    """The copy is made even if the load never runs, so its index must be in range."""
    return ranges.is_within(value, size) or (value.op == "select" and all(_is_within(v, size) for v in value.args[1:]))


def _sweeps(loop: For, index: Value, size: Value) -> bool:
    """Whether the loop runs along the whole axis, give or take a border."""
    return bool(loop.count) and loop.index in ranges.terms(index) and ranges.offset(loop.count, size) is not None  # type: ignore[arg-type]


def _repeats(load: Site, nest: For) -> bool:
    loops = load.loops[load.loops.index(nest) :]
    return any(not any(loop.index in ranges.terms(value) for value in load.index) for loop in loops)


def _is_read_once(load: Site) -> bool:
    """Whether each of its loops runs along an axis of a local array, and each axis has one."""
    return (
        load.buffer.is_local and len(load.index) == len(load.loops) and {*load.index} == {k.index for k in load.loops}
    )


def _is_transposed(load: Site) -> bool:
    """Whether its innermost loop runs along an early axis. A tape in that order would not be contiguous."""
    return any(load.loops[-1].index in ranges.terms(value) for value in load.index[:-1])


def _taped_sums(block: Block, changing: set[Buffer], path: tuple[For | If, ...] = ()) -> Iterator[_Entry]:
    """The long sums in a loop that runs twice, such as the gates of a recurrent layer."""
    loops = [each for each in path if isinstance(each, For)]
    for statement in block.statements:
        for total in _long_sums(statement) if loops else ():
            scans = (each for each in loops if _is_scan(each, changing, total) or _fills(each, loops[-1], total))
            if scan := next(scans, None):
                yield _Entry(statement, list(path[path.index(scan) :]), scan, result=total)  # type: ignore[arg-type]
        for inner in ir.blocks(statement):
            yield from _taped_sums(inner, changing, (*path, statement))  # type: ignore[arg-type]


def _long_sums(loop: ir.Statement) -> list[Value]:
    if not isinstance(loop, For) or (loop.count and 0 < (loop.count.number or 0) <= _SHORT):
        return []
    is_plain = all(isinstance(each, Value | If) for each in ir.walk(*loop.body.statements))
    return [each.result for each, op in reductions.find(loop).items() if op == "add" and is_plain]


def _fills(loop: For, innermost: For, total: Value) -> bool:
    """Whether each iteration of the inner loop stores a function of the sum in an array that outlives the outer one."""
    stores = (each for each in innermost.body.statements if isinstance(each, ir.Store))
    kept = [
        each.value for each in stores if each.buffer.role is Role.ARRAY and each.buffer in dependence.outer_sites(loop)
    ]
    return bool(kept) and not dependence.dependents(innermost.body, [total]).isdisjoint(kept)


def _is_scan(loop: For, changing: set[Buffer], total: Value) -> bool:
    """Whether it changes a taped array, or a taped variable that the sum goes into."""
    if any(isinstance(each, ir.Store) and each.buffer in changing for each in ir.walk(loop)):
        return True
    state = {each.next for each in loop.carried if each not in reductions.find(loop)}
    return total.block is loop.body and not state.isdisjoint(dependence.dependents(loop.body, [total]))


class _Record(Copier):
    """A record's position is the number of times that its innermost loop has iterated since the tape was declared.

    In loops whose counts are invariant, that is a formula, and the tape has its full size from the start. Otherwise a
    counter is carried through the enclosing loops and branches, and the tape grows.
    """

    def __init__(self, source: Procedure, entries: list[_Entry]) -> None:
        super().__init__(source)
        self.tapes: Tapes = {}
        self._entries = entries
        self._answering = {load: entry for entry in entries for load in (entry.statement, *entry.loads)}
        self._tape: dict[_Entry, Buffer] = {}
        self._position: dict[_Entry, Value] = {}
        self._counter: dict[_Entry, Value] = {}  # where the next run of its innermost loop starts
        self._before: dict[If, dict[_Entry, Value]] = {}
        for tensor in source.tensors:
            self._declare_tapes(tensor)

    def _counted_in(self, statement: For | If) -> list[_Entry]:
        """The entries whose counter passes through this statement."""
        return [
            each for each in self._entries if each.grows and statement in each.path[: each.path.index(each.loops[-1])]
        ]

    def _declare_tapes(self, scope: Buffer | For) -> None:
        emit = self.builder.emit
        for entry in (each for each in self._entries if each.scope is scope):
            size = ZERO if entry.grows else ONE
            for loop in () if entry.grows or entry.is_mirror else entry.loops:
                assert loop.count
                size = emit("size_product", size, emit("max", loop.count, ZERO))
            taped = scope if isinstance(scope, Buffer) else entry.result
            assert taped
            shape = [size, *(self[taped.shape[axis]] for axis in entry.axes if isinstance(taped, Buffer))]
            shape = list(self.each(taped.shape)) if isinstance(taped, Buffer) and entry.is_mirror else shape
            self._tape[entry] = self.builder.allocate(f"{taped.name}_tape", taped.type, shape, Role.TAPE)
            self._position[entry] = self._counter[entry] = ZERO

    def allocate(self, buffer: Buffer) -> None:
        super().allocate(buffer)
        self._declare_tapes(buffer)

    def load(self, load: Value) -> Value:
        if not (entry := self._answering.get(load)):
            return super().load(load)
        # It is not merged with another load, whose tape would be a different one.
        copy = self.builder.append_value(Value("load", load.type, self.each(load.args), self.buffer(load.attribute)))
        index = copy.args if entry.is_mirror else (self._position[entry], *(copy.args[axis] for axis in entry.axes))
        self.tapes[copy] = self._tape[entry], index
        if not entry.loads:
            self.builder.store(*self.tapes[copy], copy)
        return copy

    def _copy(self, entry: _Entry) -> None:
        load, tape = entry.loads[0], self._tape[entry]
        with self.builder.nest(tape.shape[1:]) as inner:
            swept = dict(zip(entry.axes, inner, strict=True))
            index = [swept.get(axis) or self[value] for axis, value in enumerate(load.args)]
            self.builder.store(
                tape, (self._position[entry], *inner), self.builder.load(self.buffer(load.attribute), index)
            )

    def loop(self, source: For) -> For:
        emit, own = self.builder.emit, [each for each in self._entries if each.statement is source]
        self._declare_tapes(source)
        for entry in (each for each in own if each.loads):
            self._copy(entry)
        innermost = [each for each in self._entries if each.grows and each.loops[-1] is source]
        for entry in innermost if source.count and source.is_counted else ():
            size = emit("add", self._counter[entry], emit("max", self[source.count], ZERO))  # type: ignore[index]
            self.builder.append(ir.Grow(self._tape[entry], size))
        loop = super().loop(source)
        for entry in innermost:
            self._counter[entry] = emit("add", self._counter[entry], self[source.iterations])
        for entry in own:
            if entry.result:
                self.tapes[self[entry.result]] = self._tape[entry], (self._position[entry],)
                self.builder.store(*self.tapes[self[entry.result]], self[entry.result])
        return loop

    def body(self, source: For, loop: For) -> None:
        emit, outer = self.builder.emit, dict(self._position)
        counters = {each: self.builder.carry(loop, self._counter[each], "taped") for each in self._counted_in(source)}
        self._counter.update({entry: each.value for entry, each in counters.items()})
        for entry in (each for each in self._entries if source in each.path and not each.is_mirror):
            if not entry.grows:
                self._position[entry] = emit("add", emit("mul", outer[entry], loop.count), loop.index)  # type: ignore[arg-type]
            elif entry not in counters:
                self._position[entry] = emit("add", self._counter[entry], loop.index)
                if not source.is_counted:
                    self.builder.append(ir.Grow(self._tape[entry], emit("add", self._position[entry], ONE)))
        self.block(source.body)
        self._position = {**self._position, **outer}
        for entry, each in counters.items():
            each.next, self._counter[entry] = self._counter[entry], each.result

    def branch(self, source: If) -> None:
        self._before[source] = {entry: self._counter[entry] for entry in self._counted_in(source)}
        super().branch(source)

    def arm(self, source: If, block: Block) -> list[Value]:
        self._counter.update(self._before[source])
        return super().arm(source, block) + [self._counter[entry] for entry in self._before[source]]

    def after_branch(self, source: If, results: list[Value]) -> None:
        super().after_branch(source, results)
        self._counter.update(zip(self._before[source], results[len(source.results) :], strict=True))
