"""Compiles the variants of a loop operator and of its derivatives that a build asks for."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from opwright.codegen.loop import reading
from opwright.compiler import pipeline
from opwright.compiler.ir import Procedure, Value
from opwright.compiler.lower import retries
from opwright.compiler.schedule.choose import Target
from opwright.compiler.sizes import Sizes
from opwright.declare.demand import Demand
from opwright.declare.forms.loop import Loop
from opwright.declare.spec import Spec

_REGISTER_BYTES = {"avx512": 64, "avx2": 32, "baseline": 16}
_WARP = 32


class Types(NamedTuple):
    """What the compiler needs to know of a dtype. Dtypes that agree in this share their code."""

    is_float: bool
    is_double: bool  # the compute type
    narrow: frozenset[str]  # see pipeline.Options


class Variant(NamedTuple):
    spec: Spec
    compiled: pipeline.Compiled
    guards: dict[Value, bool]  # what a call must meet
    is_quick: bool


def types(spec: Spec, generic: torch.dtype | None) -> Types:
    is_double = generic is torch.float64 or reading.has_double(spec)
    wide = (torch.int64, torch.float64 if is_double else torch.float32)
    tensors = (*(spec.parameters[i] for i in spec.tensors), *spec.outputs)
    narrow = frozenset(each.name for each in tensors if each.resolve_dtype(generic) not in wide)
    return Types(generic is None or generic.is_floating_point, is_double, narrow)


def compile(
    procedure: Procedure, specs: Sequence[Spec], types: Types, level: str | None, demand: Demand | None
) -> Iterator[Variant]:
    """`level` is None for CUDA. With no demand, the variants together serve every call, as a wheel's must.

    The runtime prefers the later of two that accept a call.
    """
    form = (specs[0].origin or specs[0]).form
    assert isinstance(form, Loop)
    target = Target(True, _REGISTER_BYTES[level] // (8 if types.is_double else 4)) if level else Target(False, _WARP)
    launched = procedure.as_launched() if procedure.as_launched and not target.on_cpu else None
    if launched and launched.decides_by_sums:  # the derivatives would add in another order, and might decide otherwise
        launched = None
    saved = form.saved if demand is None or demand.has_saves else ()
    sizes = Sizes(None if not demand or demand.numbers is None else collections.defaultdict(int, demand.numbers))
    # Saves are results of loops that the form as launched does not have, so its backward does without them.
    special = pipeline.specialise(procedure, () if launched else saved, sizes)
    for spec in specs:
        for careful, wanted in _kinds(spec, demand, sizes.is_large, target.on_cpu):
            known = sizes.branched(
                {("needed", each.name): each.name in wanted for each in spec.results} if wanted else None
            )
            options = pipeline.Options(target, spec.path, careful, types.narrow)
            compiled = None
            if launched and not spec.path:
                compiled = pipeline.build_as_launched(procedure, launched, saved, options, known)
            compiled = compiled or pipeline.build(special, options, known)
            yield Variant(spec, compiled, known.guards, retries.may_retry(compiled.procedure))


def _kinds(spec: Spec, demand: Demand | None, is_large: bool, on_cpu: bool) -> list[tuple[bool, frozenset[str] | None]]:
    """For each variant, whether it is careful, and the gradients that it gives if it does not test for them."""
    if not on_cpu:  # the host does not wait for a GPU, so it cannot learn that a quick variant failed
        return [(True, None)]
    if demand:
        return [(demand.careful, demand.wanted if is_large and spec.path[-1:] == ("vjp",) else None)]
    if spec.path != ("vjp",):
        return [(True, None)]
    every = [(False, frozenset(each.name for each in spec.results))] if len(spec.results) > 1 else []
    return [(True, None), (False, None), *every]
