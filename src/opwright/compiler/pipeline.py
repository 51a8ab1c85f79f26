"""The order of the passes."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.compiler import dead_code, reductions, results
from opwright.compiler.derivatives import forward, reverse, saves
from opwright.compiler.frontend import reader
from opwright.compiler.ir import Procedure, Role
from opwright.compiler.optimise import accumulation, bounds, branches, unrolling


def read(declaration: reader.Declaration) -> Procedure:
    """Raises DeclarationError for a body that is not in the language, or that breaks the rule for results."""
    procedure = results.enforce(dead_code.remove(reader.read(declaration)))
    return _simplify(unrolling.unroll(procedure))


def derive(procedure: Procedure, path: Sequence[str], saved: list[int], on_cpu: bool) -> Procedure:
    """`path` is any number of "jvp" and then at most one "vjp". `saved` is from `saves.choose`."""
    if not path:
        return _simplify(saves.write(procedure, saves.tensors(procedure, saved, Role.OUTPUT)))
    for order, step in enumerate(path, 1):
        if step == "jvp":
            procedure = _simplify(forward.jvp(procedure, order))
        else:
            given = saves.tensors(procedure, saved if order == 1 else [], Role.INPUT)
            procedure = _simplify(reverse.vjp(procedure, given, for_simd=on_cpu))
    return procedure


def lower(procedure: Procedure, options: accumulation.Options) -> Procedure:
    """The procedure as it is printed. Its checks are explicit, so it can no longer be differentiated."""
    procedure = accumulation.localise(bounds.insert_checks(procedure), options)
    procedure = _simplify(branches.flatten(procedure))
    branches.sink(procedure)
    return procedure


def _simplify(procedure: Procedure) -> Procedure:
    return dead_code.remove(reductions.isolate(dead_code.remove(procedure)))
