"""The order of the passes. docs/compiler.md follows one body through them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from opwright.compiler import copier, dead_code, ir, reductions, results, rounding, segments, sizes
from opwright.compiler.derivatives import (
    checkpoints,
    extremes,
    flags,
    forward,
    read_back,
    reverse,
    saves,
    scattered,
    stabilisers,
)
from opwright.compiler.frontend import reader
from opwright.compiler.ir import Launched, Procedure, Role, Type
from opwright.compiler.lower import (  # fmt: skip
    accumulation,
    bounds,
    branches,
    claims,
    fusion,
    long_sums,
    lookups,
    memory,
    neighbours,
    polling,
    promotion,
    retries,
    running_sums,
    tables,
    unswitching,
)
from opwright.compiler.recover import guesses
from opwright.compiler.schedule import (
    choose,
    contractions,
    packing,
    partial_sums,
    prefetch,
    rows,
    stencils,
    steps,
    tasks,
    vectorise,
)
from opwright.compiler.schedule.choose import Target
from opwright.compiler.schedule.cuda import (
    blocks,
    copies,
    gathers,
    integers,
    long_rows,
    placement,
    recurrences,
    single_writes,
    teams,
    wavefronts,
)
from opwright.compiler.schedule.cuda import checkpoints as cuda_checkpoints
from opwright.compiler.schedule.cuda import choose as choose_for_cuda
from opwright.compiler.schedule.cuda import steps as cuda_steps
from opwright.compiler.schedule.steps import Schedule
from opwright.compiler.simplify import hoisting, online_sums, peeling, rotations, scalars, unrolling, updates
from opwright.compiler.sizes import Sizes
from opwright.errors import DeclarationError

Observer = Callable[[str, Procedure], None]  # is shown each pass's name and result. It must not keep the result
observer: Observer | None = None
_Step = TypeVar("_Step")


class Options(NamedTuple):
    target: Target
    path: Sequence[str] = ()  # any number of "jvp", and then at most one "vjp"
    careful: bool = True  # see lower/retries.py
    narrow: frozenset[str] = frozenset()  # the declared tensors whose dtype is too narrow to sum in


class Compiled(NamedTuple):
    unscheduled: Procedure
    schedule: Schedule | cuda_steps.Schedule
    procedure: Procedure


def _run(procedure: Procedure, *passes: Callable[[Procedure], Procedure]) -> Procedure:
    for each in passes:
        procedure = each(procedure)
        if observer:
            function: Any = getattr(each, "func", each)
            observer(f"{function.__module__.rpartition('.')[2]}.{function.__name__}", procedure)
    return procedure


def _with(function: Callable[..., Procedure], **options: Any) -> Callable[[Procedure], Procedure]:
    return functools.partial(function, **options)


def read(declaration: reader.Declaration) -> Procedure:
    """Raises DeclarationError for a body that is not in the language, or that breaks the rule for results."""
    return normalise(reader.read(declaration))


def normalise(procedure: Procedure) -> Procedure:
    """The steps that do not depend on a call."""
    procedure = _run(procedure, dead_code.remove, updates.recognise, results.enforce, segments.mark)
    procedure = _simplify(_run(procedure, rotations.replace, peeling.peel, online_sums.split, dead_code.remove))
    return _run(procedure, flags.decide_ties, stabilisers.detach, dead_code.remove, extremes.track, dead_code.remove)


def _simplify(procedure: Procedure) -> Procedure:
    procedure = _run(procedure, unrolling.unroll, scalars.replace_arrays, dead_code.remove)
    procedure = _run(procedure, promotion.promote_in_arrays, hoisting.hoist_loads)
    return _run(procedure, reductions.isolate, dead_code.remove)


def choose_saves(procedure: Procedure) -> dict[int, Type]:
    """The candidates that the backward reads, by their numbers."""
    marked = saves.mark(procedure)
    if not saves.marked(marked) or scattered.as_sums(marked) is not marked:
        return {}
    backward = reverse.vjp(marked)
    dead_code.prune(backward)
    read = {buffer.name for buffer in ir.sites(backward.body)}
    return {
        number: save.type
        for number, save in saves.tensors(marked, saves.marked(marked), Role.INPUT).items()
        if save.name in read
    }


def specialise(procedure: Procedure, saved: Collection[int], known: Sizes) -> Procedure:
    """The steps that the forward and all its derivatives have in common, so that they round alike."""
    marked = _run(procedure, _with(saves.mark, numbers=saved))
    special = _run(marked, _with(sizes.specialise, sizes=known))
    special = special if special is marked else _simplify(special)
    return _run(special, _with(running_sums.widen, sizes=known), dead_code.remove, rounding.fix)


def derive(procedure: Procedure, options: Options, known: Sizes) -> Procedure:
    if not options.target.on_cpu and (carried := _run(procedure, recurrences.carry)) is not procedure:
        procedure = _run(_simplify(carried), rounding.fix)
    if not options.target.on_cpu and (unrolled := _run(procedure, unrolling.unroll_states)) is not procedure:
        procedure = _simplify(unrolled)
    if options.target.on_cpu:
        procedure = _run(procedure, _with(rounding.stripe, known=known))
    if not options.path:
        return _run(procedure, saves.write, dead_code.remove)
    procedure = _run(
        procedure, scattered.as_sums, *([flags.guard_roots] if options.careful else [guesses.separate_axes])
    )
    for order, step in enumerate(options.path, 1):
        if step == "jvp":
            in_double = options.careful and options.target.on_cpu and len(options.path) == 1
            procedure = _run(procedure, _with(forward.jvp, order=order, careful=options.careful, in_double=in_double))
        else:
            procedure = _run(procedure, read_back.localise)
            if options.target.on_cpu:
                procedure = _run(procedure, _with(checkpoints.insert, known=known))
            procedure = _run(procedure, _with(reverse.vjp, careful=options.careful, reads_saves=order == 1))
            procedure = _run(procedure, _with(sizes.drop_unwanted, sizes=known))
        procedure = _run(procedure, dead_code.remove, reductions.isolate, dead_code.remove)
    if options.path[-1] == "vjp" and not options.target.on_cpu:
        procedure = _run(procedure, gathers.gather)
    return procedure


def lower(
    procedure: Procedure, options: Options, known: Sizes, has_short_rows: bool = False, has_claims: bool = True
) -> Procedure:
    """Afterwards its checks are explicit and its items are loops, so it can no longer be differentiated."""
    return _run(
        procedure,
        *([] if options.careful else [segments.assume_sorted]),
        *([_with(neighbours.join, known=known)] if options.target.on_cpu and options.path else []),
        *([_with(lookups.precompute, known=known), dead_code.remove] if options.target.on_cpu else []),
        bounds.insert_checks,
        promotion.promote,
        *([] if options.target.on_cpu else [single_writes.merge_points]),
        _with(accumulation.localise, narrow=options.narrow, prefers_rows=options.target.on_cpu or has_short_rows),
        *([] if options.target.on_cpu else [single_writes.fill_skipped, _with(long_rows.tile, known=known)]),
        branches.flatten,
        *([long_sums.compensate_running] if options.target.on_cpu else []),  # a GPU may scan them in parallel
        _with(claims.as_loops, is_forward=has_claims and not options.path),
        *(_with(each, known=known) for each in (tables.tabulate, unswitching.unswitch) if options.target.on_cpu),
        dead_code.remove,
        steps.label,
    )


def apply(procedure: Procedure, schedule: Schedule, options: Options, known: Sizes) -> Procedure:
    """The procedure as it is printed for the CPU."""
    endless = polling.endless(procedure)

    def chosen(kind: type[_Step]) -> list[_Step]:
        return [step for step in schedule if isinstance(step, kind)]

    return _run(
        procedure,
        _with(tasks.reorder, steps=chosen(steps.Reorder)),
        _with(
            rows.apply,
            steps=chosen(steps.CacheRows),
            parallel=[x for each in chosen(steps.Tasks) for x in each.loops],
            known=known,
        ),
        _with(contractions.apply, steps=chosen(steps.Contract)),
        _with(prefetch.apply, steps=chosen(steps.Prefetch)),
        _with(tasks.apply, steps=chosen(steps.Tasks), on_cpu=True),
        promotion.promote,
        dead_code.remove,
        fusion.fuse,
        _with(vectorise.apply, steps=chosen(steps.Vectorise)),
        _with(stencils.apply, steps=chosen(steps.MergeShifted)),
        _with(partial_sums.apply, steps=chosen(steps.SumByLane), lanes=options.target.lanes),
        _with(long_sums.compensate, known=known),
        *([] if options.careful or not options.path else [retries.watch]),
        _with(polling.insert, labels=endless),
        dead_code.remove,
        _with(long_sums.protect_memory, spills=True, known=known),
        memory.place,
    )


def apply_for_cuda(procedure: Procedure, schedule: cuda_steps.Schedule, known: Sizes) -> Procedure:
    def chosen(*kinds: type) -> list[Any]:
        return [step for step in schedule if isinstance(step, kinds)]

    endless, written_once = polling.endless(procedure), copies.written_once(procedure, chosen(steps.Tasks))
    return _run(
        procedure,
        long_sums.compensate_ordered,
        _with(long_sums.compensate_running, but={step.loop for step in chosen(cuda_steps.Sweep) if step.threads > 1}),
        _with(cuda_checkpoints.apply, steps=chosen(cuda_steps.Checkpoint)),
        _with(wavefronts.apply, steps=chosen(cuda_steps.Skew)),
        _with(tasks.reorder, steps=chosen(steps.Reorder)),
        _with(tasks.apply, steps=chosen(steps.Tasks), on_cpu=False),
        promotion.promote,
        dead_code.remove,
        fusion.fuse,
        _with(teams.apply, steps=chosen(cuda_steps.Team, cuda_steps.Sweep), written_once=written_once),
        _with(long_sums.compensate, known=known),
        _with(polling.insert, labels=endless),
        dead_code.remove,
        _with(long_sums.protect_memory, spills=False, known=known, terms=long_sums.count_terms(procedure)),
        placement.place,
        _with(integers.shorten, steps=chosen(cuda_steps.ShortIntegers)),
    )


def build_as_launched(
    recovered: Procedure, launched: Launched, saved: Collection[int], options: Options, known: Sizes
) -> Compiled | None:
    """The forward for CUDA, with the author's blocks and threads. None where those cannot be kept."""
    try:
        procedure = normalise(blocks.decide_sizes(copier.duplicate(launched.procedure), known))
    except DeclarationError:  # only the other form can show that the blocks keep to the rule for results
        return None
    procedure = _run(
        procedure, hoisting.hoist_inputs, _with(running_sums.widen, sizes=known), dead_code.remove, rounding.fix
    )
    unread = saves.tensors(recovered, saves.marked(saves.mark(recovered, saved)), Role.OUTPUT)
    procedure = _run(derive(procedure, options, known), _with(saves.write_zeros, saves=list(unread.values())))
    lowered = lower(procedure, options, known, has_claims=bool(claims.needed(recovered)))
    for tensor, sites in ir.sites(lowered.body).items():
        is_only_assigned = tensor.role is Role.OUTPUT and all(site.is_store and not site.combine for site in sites)
        tensor.is_covered |= is_only_assigned and tensor.name in launched.assigned
    schedule = blocks.choose(lowered, options.target.lanes, 8 if options.narrow else 4, known)
    return Compiled(lowered, schedule, apply_for_cuda(lowered, schedule, known)) if schedule else None


def build(procedure: Procedure, options: Options, known: Sizes) -> Compiled:
    """From the result of `specialise`. What it assumes of the call is added to the guards of `known`."""
    derived, target = derive(procedure, options, known), options.target
    if not target.on_cpu:
        lowered = lower(derived, options, known, choose_for_cuda.has_short_rows(derived, known))
        for_cuda = choose_for_cuda.choose(lowered, target.lanes, 8 if options.narrow else 4, known)
        return Compiled(lowered, for_cuda, apply_for_cuda(lowered, for_cuda, known))
    lowered = lower(derived, options, known)
    schedule = choose.choose(lowered, target, known)
    if packs := [step for step in schedule if isinstance(step, steps.Pack)]:
        lowered = _run(lowered, _with(packing.apply, steps=packs), steps.label)
        schedule = (*packs, *choose.choose(lowered, target, known))
    return Compiled(lowered, schedule, apply(lowered, schedule, options, known))
