"""Local arrays of one size and type that a pointer chooses among become the layers of one array.

if (first) a[i] = 1; else b[i] = 1;    becomes    both[first ? 0 : 1][i] = 1;
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence

from opwright.compiler.frontend.state import Knowledge, State
from opwright.compiler.frontend.values import Memory, Target
from opwright.compiler.ir import Value

_SMALL = 64  # elements. Such an array is better off as variables, which needs constant indices


def group(knowledge: Knowledge, key: Hashable) -> dict[Hashable, str]:
    """The keys and names of the arrays that share a stack with this one, in the order of their layers."""
    found, waiting = {key: ""}, [key]
    while waiting:
        for other, name in knowledge["stacked", waiting.pop()]:
            waiting += [] if other in found else [other]
            found[other] = name
    return dict(sorted(found.items()))


def sizes(state: State, shape: Sequence[Value]) -> Hashable:
    """The same for n * m and m * n."""
    return tuple(frozenset(state.prover.of(size).items()) for size in shape)


def as_one(state: State, targets: Sequence[Target]) -> Target | None:
    """One target for all, if they are in one stack. If they could be, the next pass will have them so."""
    arrays = [each.storage for each in targets if isinstance(each.storage, Memory)]
    if len(targets) < 2 or len(arrays) < len(targets) or not _are_alike(state, arrays):
        return None
    if any(each.buffers is not arrays[0].buffers for each in arrays):
        for each in arrays:
            for other in arrays:
                state.knowledge.learn(("stacked", each.identity), (other.identity, other.name))
        return None
    if len({len(each.index) for each in targets}) > 1:
        targets = [state.flat(each) for each in targets]

    def chosen(values: Sequence[Value]) -> Value:
        earlier = reversed(list(zip(targets, values[:-1], strict=False)))
        return functools.reduce(
            lambda rest, pair: state.builder.emit("select", pair[0].when, pair[1], rest), earlier, values[-1]
        )

    memory = dataclasses.replace(arrays[0], layer=chosen([each.layer for each in arrays if each.layer]))
    index = tuple(map(chosen, zip(*(each.index for each in targets), strict=True)))
    return Target(memory, chosen([each.offset for each in targets]), index)


def _are_alike(state: State, arrays: Sequence[Memory]) -> bool:
    def traits(array: Memory) -> Hashable:
        leaves = tuple((at, leaf.layout) for at, leaf in array.element.leaves) if array.element else None
        return array.block, sizes(state, array.shape), array.width, tuple(array.buffers), array.is_shared, leaves

    first = arrays[0]
    is_small = math.prod(size.number or math.inf for size in first.shape) <= _SMALL
    is_local = first.block is not None and not first.is_raw and not any(each.read_only for each in arrays)
    has_pointers = first.element is not None and any(leaf.number is None for _, leaf in first.element.leaves)
    return is_local and not is_small and not has_pointers and len(set(map(traits, arrays))) == 1
