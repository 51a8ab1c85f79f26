from typing import Any, NamedTuple

import torch

FAULTS = {}


class Fault(NamedTuple):
    """`op(*args, fixed)` has the fault, of this `kind`, unless `fixed` is true. `probe` is the one that finds it."""

    op: Any
    args: tuple
    kind: str
    probe: str
    reference: Any = None
    compiled: bool = True

    @property
    def options(self):
        return {"reference": self.reference, "huge": self.probe == "huge"}


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def planted(kind, probe, *args, **details):
    """Enters an operator in the corpus, with one ordinary example."""

    def enter(op, name=None):
        FAULTS[name or getattr(op, "__name__", None) or op._name] = Fault(op, args, kind, probe, **details)
        return op

    return enter
