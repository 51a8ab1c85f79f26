"""The C++ that surrounds the author's code. Each module here implements `Generator` for the form of its name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from opwright.codegen.request import Generated, Request
from opwright.declare.spec import Spec, Target, Text


class Generator(Protocol):
    def generate(self, request: Request) -> Generated: ...

    def analysis(
        self, spec: Spec, place: Callable[[Text], Text], helpers: Callable[[], Sequence[Text]]
    ) -> dict[str, Any]:
        """Only of a form that `is_analysed`. The arguments are as in Request."""

    def built_together(self, spec: Spec, dtype: torch.dtype, target: Target) -> Sequence[torch.dtype]:
        """The dtypes that share the code of `dtype`."""


def generator(spec: Spec) -> Generator:
    return importlib.import_module(f"{__name__}.{spec.form.name}")
