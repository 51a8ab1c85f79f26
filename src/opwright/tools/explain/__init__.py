"""`op.explain`: how an operator's code runs a call, in the author's terms, and what would make it faster."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opwright.declare.forms.elementwise import Elementwise
from opwright.declare.forms.loop import Loop
from opwright.register import checks
from opwright.tools import samples

if TYPE_CHECKING:
    from opwright.operator import Operator


def explain(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], device: str | None) -> str:
    from opwright.tools.explain import elementwise, loop

    spec = op._spec
    if not args and not kwargs:
        args, kwargs = samples.split_arguments(spec, samples.declared_arguments(spec, seed=0, positive=False, given={}))
    bound = inspect.signature(op).bind(*args, **kwargs)
    bound.apply_defaults()
    values = list(bound.arguments.values())
    checks.check_types(spec, values)
    if not isinstance(spec.form, Loop | Elementwise):
        return f"{op.name} runs its author's own code as written, so opwright decides nothing about it.\n"
    if device is None:
        device = "cuda" if checks.common_device(spec, values).type == "cuda" else "cpu"
    if (kind := str(device).partition(":")[0]) not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda"; got {device!r}.')
    return (loop.explain if isinstance(spec.form, Loop) else elementwise.explain)(op, values, kind == "cpu")
