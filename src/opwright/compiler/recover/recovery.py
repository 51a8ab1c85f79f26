"""The order of the passes that turn launches and flat indices into what a body with `over` and x(i, j) gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from opwright.compiler import dead_code, ir
from opwright.compiler.ir import Launched, Procedure
from opwright.compiler.recover import (
    axes,
    barriers,
    conditions,
    coverage,
    decisions,
    digits,
    grids,
    guards,
    inductions,
    regions,
    rows,
    shuffles,
)
from opwright.compiler.recover.proofs import Prover

_MAX_ROUNDS = 12


def recover(
    procedure: Procedure, views: Mapping[str, axes.FlatView], marks: shuffles.Cooperation, prover: Prover
) -> Procedure:
    """`views` are by the name of the flat buffer."""
    if procedure.items and not views and not any(loop.is_parallel for loop in procedure.loops()):
        return _with_rows(procedure, prover)
    if not marks.barriers:
        return _recover_loops(procedure, views, prover)
    combined, left = shuffles.combine(procedure, marks)
    recovered = _recover_loops(barriers.split(combined, left.thread_loops, left.barriers), views, prover)
    recovered.as_launched = functools.cache(functools.partial(_as_launched, procedure, views, marks, prover))
    return recovered


def _as_launched(
    procedure: Procedure, views: Mapping[str, axes.FlatView], marks: shuffles.Cooperation, prover: Prover
) -> Launched:
    def recover_stores(stores: Procedure) -> Procedure:
        return _recover_loops(_repeat(digits.split, dead_code.remove(stores), prover, True), views, prover)

    kernels = {loop for loop in marks.thread_loops if not marks.barriers.isdisjoint(ir.walk(loop))}
    return Launched(
        _recover_loops(barriers.split(procedure, kernels, marks.barriers, "threads"), views, prover),
        coverage.assigned(procedure, kernels, recover_stores),
        decisions.depend_on_sums(procedure, marks),
    )


def _recover_loops(procedure: Procedure, views: Mapping[str, axes.FlatView], prover: Prover) -> Procedure:
    procedure = dead_code.remove(procedure)
    for step, simplifies in (
        (inductions.replace, False),
        (grids.merge, False),
        (guards.narrow, True),
        (digits.split, True),
        (guards.narrow, True),
    ):
        procedure = _repeat(step, procedure, prover, simplifies)
    procedure = _with_rows(dead_code.remove(axes.restore(procedure, views, prover)), prover)
    procedure = dead_code.remove(guards.lift(conditions.simplify(procedure, prover), prover))
    return regions.find(procedure, prover)


def _with_rows(procedure: Procedure, prover: Prover) -> Procedure:
    divided = _repeat(rows.divide, procedure, prover, False)
    return procedure if divided is procedure else _repeat(digits.split, divided, prover, True)


def _repeat(
    step: Callable[[Procedure, Prover], Procedure], procedure: Procedure, prover: Prover, simplifies: bool
) -> Procedure:
    for _ in range(_MAX_ROUNDS):
        changed = step(procedure, prover)
        if changed is procedure:
            break
        procedure = dead_code.remove(conditions.simplify(changed, prover) if simplifies else changed)
    return procedure
