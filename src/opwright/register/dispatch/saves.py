"""Hands an operator's saves from its kernel to autograd, past the dispatch modes in between.

The public operator returns its results alone, so its kernel leaves the saves here.
"""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opwright.declare import lists
from opwright.declare.spec import Spec
from opwright.register import private


class Run(NamedTuple):
    """One run of a kernel. Lists are unrolled."""

    spec: Spec
    results: Sequence[Tensor]
    saves: Sequence[Tensor]
    users: Sequence[int]  # of each result's storage, when the kernel returned


_runs = contextvars.ContextVar[list[Run] | None]("opwright_runs", default=None)
# Selective checkpointing returns a cached result and does not run the kernel. The saves live as long as that result.
_cached: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[Spec, list[Tensor]]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def collecting() -> Iterator[list[Run]]:
    runs: list[Run] = []
    token = _runs.set(runs)
    try:
        yield runs
    finally:
        _runs.reset(token)


def offer(spec: Spec, outputs: Sequence[Any]) -> None:
    if (runs := _runs.get()) is not None:
        results = lists.unroll(spec.results, outputs)
        saves = lists.unroll(spec.saves, outputs[len(spec.results) :])
        runs.append(Run(spec, results, saves, list(map(private.storage_users, results))))


def find(spec: Spec, runs: Sequence[Run], results: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """The saves that belong to the results of the public operator. None if its own kernel did not make them."""
    own = [run for run in runs if run.spec is spec]
    for run in own:
        if len(own) == 1 or all(a is b for a, b in zip(run.results, results, strict=False)):
            _keep_if_cached(run)
            return run.saves
    for result in results:
        if private.has_storage(result) and (entry := _cached.get(result.untyped_storage())) and entry[0] is spec:
            return _aliases(entry[1])
    return None


def _keep_if_cached(run: Run) -> None:
    for result, users in zip(run.results, run.users, strict=True):
        if private.storage_users(result) > users:  # a mode holds an alias
            _cached[result.untyped_storage()] = run.spec, _aliases(run.saves)
            return


def _aliases(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Autograd attaches its graph to the tensors that it is given."""
    with private.unseen_by_modes():
        return [tensor.detach() for tensor in tensors]
