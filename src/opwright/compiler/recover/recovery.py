"""The order of the passes that turn launches and flat indices into what a body with `over` and x(i, j) gives."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

from opwright.compiler import dead_code
from opwright.compiler.ir import For, Procedure
from opwright.compiler.recover import axes, barriers, conditions, digits, grids, guards, inductions, regions
from opwright.compiler.recover.proofs import Prover

_MAX_ROUNDS = 12


class Marks(NamedTuple):
    """What the reader knows beyond the procedure."""

    views: Mapping[str, axes.FlatView]  # by the name of the flat buffer
    barriers: Set[For]  # empty loops, which stand for them
    thread_loops: Set[For]  # of the kernels that have barriers


def recover(procedure: Procedure, marks: Marks, prover: Prover) -> Procedure:
    if procedure.items and not marks.views and not any(loop.is_parallel for loop in procedure.loops()):
        return procedure
    if marks.barriers:
        procedure = barriers.split(procedure, marks.thread_loops, marks.barriers)
    procedure = dead_code.remove(procedure)
    for step, simplifies in (
        (inductions.replace, False),
        (grids.merge, False),
        (guards.narrow, True),
        (digits.split, True),
    ):
        for _ in range(_MAX_ROUNDS):
            changed = step(procedure, prover)
            if changed is procedure:
                break
            procedure = dead_code.remove(conditions.simplify(changed, prover) if simplifies else changed)
    procedure = dead_code.remove(axes.restore(procedure, marks.views, prover))
    procedure = dead_code.remove(guards.lift(conditions.simplify(procedure, prover), prover))
    return regions.find(procedure, prover)
