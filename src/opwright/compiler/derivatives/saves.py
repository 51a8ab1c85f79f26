"""Chooses the reductions whose results the forward hands to the backward, which then skips their loops."""

from __future__ import annotations

from collections.abc import Mapping

from opwright.compiler import dead_code, ir
from opwright.compiler.copier import Copier
from opwright.compiler.derivatives import reverse
from opwright.compiler.ir import REAL, Buffer, For, Procedure, Role
from opwright.declare import names


def choose(procedure: Procedure) -> list[int]:
    """Positions in `reverse.loop_results`."""
    loops = [each for each in ir.walk(*procedure.body.statements) if isinstance(each, For)]
    candidates = []
    for position, result in enumerate(reverse.loop_results(procedure)):
        # None after one that is computed again. That may round differently, and a saved maximum must match its term.
        if not _reads_a_row(next(loop for loop in loops if result in ir.defined(loop)), procedure):
            break
        candidates.append(position)
    if not candidates:
        return []
    saves = tensors(procedure, candidates, Role.INPUT)
    used = ir.sites(dead_code.remove(reverse.vjp(procedure, saves)).body)
    return [position for position in candidates if saves[position] in used]


def _reads_a_row(loop: For, procedure: Procedure) -> bool:
    """Whether it only reduces a row that is the item's own. One number for each item is then little memory."""
    wanted = {*procedure.items, loop.index}
    sites = [site for sites in ir.sites(loop.body).values() for site in sites]
    is_nested = any(isinstance(each, For) and each.carried for each in ir.walk(*loop.body.statements))
    reads_inputs = all(site.buffer.role is Role.INPUT for site in sites)
    return reads_inputs and not is_nested and any(wanted <= set(site.index) for site in sites)


def tensors(procedure: Procedure, positions: list[int], role: Role) -> dict[int, Buffer]:
    shape = tuple(item.attribute for item in procedure.items)
    return {each: Buffer(names.save(each), REAL, shape, role, like=names.save(each)) for each in positions}


def write(procedure: Procedure, saves: Mapping[int, Buffer]) -> Procedure:
    """The forward that fills these tensors too."""
    results = reverse.loop_results(procedure)
    targets = {results[position]: save for position, save in saves.items()}

    class Save(Copier):
        def loop(self, source: For) -> For:
            loop = super().loop(source)
            for result in (each for each in ir.defined(source) if each in targets):
                self.builder.store(targets[result], self.items, self[result])
            return loop

    copy = Save(procedure).run()
    copy.tensors += saves.values()
    return copy
