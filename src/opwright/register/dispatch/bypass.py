"""Lets calls of an overload skip the dispatcher too. A compiled graph would otherwise pay for a Python kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opwright.register import private
from opwright.register.direct import DECLINED, RECORDS
from opwright.register.dispatch import saves
from opwright.register.native import Native


def install(
    op: Any,
    native: Native | None,
    not_overridden: Callable[[], bool],
    complete: Callable[[tuple[Any, ...]], tuple[Any, ...]] | None = None,
) -> None:
    """Sends plain calls of `op` to `native`, or none if that is None.

    `complete` fills in default arguments. It is given for a public operator, which returns no saves.
    """
    dispatch = private.dispatcher_call(op)
    if native is None:
        private.override_method(op, "__call__", staticmethod(dispatch))
        return
    spec, count = native.spec, len(native.spec.parameters)
    kept = len(spec.results)
    drops_saves, results = bool(complete and spec.saves), slice(kept) if kept > 1 else 0

    @private.untraced
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not not_overridden():
            return dispatch(*args, **kwargs)
        outputs = native.direct(*(complete(args) if len(args) != count and complete else args))
        if outputs is DECLINED or outputs is RECORDS:
            return dispatch(*args)
        if drops_saves:
            saves.offer(spec, outputs)
            return outputs[results]
        return outputs

    private.override_method(op, "__call__", staticmethod(call if kept else dispatch))
