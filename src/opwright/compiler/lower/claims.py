"""Checks, as the forward runs, that no item assigns or reads an element of a result that another item uses.

This is needed only where the indices depend on data, as in `out(index(i)) = x(i)`. An array records the owner of each
element, or of each row where items take whole rows.
"""

from __future__ import annotations

from opwright.compiler import dependence, ir, ranges, results, segments
from opwright.compiler.ir import INT, ONE, ZERO, Buffer, Procedure, Role, Sharing, Site, Store, Value
from opwright.compiler.items import ItemLoops


def as_loops(procedure: Procedure, is_forward: bool) -> Procedure:
    """Turns the items into loops, with claims where they are needed. A derivative relies on those of the forward."""
    return _Claims(procedure, needed(procedure) if is_forward else {}).run() if procedure.items else procedure


def needed(procedure: Procedure) -> dict[Buffer, list[Site]]:
    return {
        buffer: sites
        for buffer, sites in ir.sites(procedure.body).items()
        if buffer.role is Role.OUTPUT and buffer.sharing in (Sharing.EXCLUSIVE, Sharing.MIXED)
        if not _is_constant(sites) and results.clashing(sites, procedure.items, buffer.sharing is Sharing.MIXED)
    }


def _is_constant(sites: list[Site]) -> bool:
    """Whether all assign one and the same number, as in `seen(bin(i)) = true`. Any order gives the same result."""
    values = {
        site.statement.value if isinstance(site.statement, Store) and not site.combine else None for site in sites
    }
    return len(values) == 1 and all(value and value.is_invariant for value in values)


def _is_swept(procedure: Procedure, sites: list[Site], axis: int) -> bool:
    """Whether every access that reaches one element along this axis reaches all."""
    for site in sites:
        index = site.index[axis]
        if index in procedure.items:
            is_whole = all(other.index[axis] is index for other in sites)
        else:
            loops = (loop for loop in site.loops if loop.index is index and loop.count and loop.is_counted)
            is_whole = any(ranges.offset(index.attribute, site.buffer.shape[axis]) == 0 for _ in loops)
        controls = [each.condition if isinstance(each, ir.If) else each.proceed or each.count for each in site.around]
        deciding = [*filter(None, controls), *site.index[:axis], *site.index[axis + 1 :]]
        origins = dependence.origins(procedure.body, deciding)
        is_opaque = any(
            each.op in ("result", "carried") if isinstance(each, Value) else each.is_local for each in origins
        )
        if not is_whole or index in origins or is_opaque:
            return False
    return True


class _Claims(ItemLoops):
    def __init__(self, source: Procedure, claimed: dict[Buffer, list[Site]]) -> None:
        super().__init__(source)
        segments.check_sorted(self.builder, source)
        self._owners: dict[Buffer, tuple[Buffer, list[int], list[Value]]] = {}  # its axes, and the items that claim
        for buffer, sites in claimed.items():
            axes = [axis for axis in range(len(buffer.shape)) if not _is_swept(source, sites, axis)]
            swept = [value for axis, value in enumerate(sites[0].index) if axis not in axes]
            owners = self.builder.allocate(f"{buffer.name}_owners", INT, [buffer.shape[axis] for axis in axes])
            self._owners[buffer] = owners, axes, [item for item in source.items if item not in swept]

    def statement(self, statement: ir.Statement) -> None:
        if (accessed := ir.access(statement)) and accessed[0] in self._owners:
            (buffer, index), emit, number = accessed, self.builder.emit, ZERO
            owners, axes, items = self._owners[buffer]
            for item in items:
                number = emit("add", emit("mul", number, item.attribute), self[item])
            only_adds = buffer.sharing is Sharing.MIXED and isinstance(statement, Store) and statement.adds
            message = (
                f"two items assign or read one element of {buffer.name}, or one adds to what another assigns. Items "
                "run in any order, so give each its own elements, or use only +=, only max or only min on that result."
            )
            self.builder.place = statement.place
            args = emit("add", number, ONE), *(self[index[axis]] for axis in axes)
            self.builder.act("claim", [owners], args, (only_adds, message))
        super().statement(statement)
