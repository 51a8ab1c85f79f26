"""The order of the passes that turn launches and flat indices into what a body with `over` and x(i, j) gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from opwright.compiler import dead_code
from opwright.compiler.ir import Procedure
from opwright.compiler.recover import (
    axes,
    barriers,
    conditions,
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
    if marks.barriers:
        procedure, marks = shuffles.combine(procedure, marks)
        procedure = barriers.split(procedure, marks.thread_loops, marks.barriers)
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
