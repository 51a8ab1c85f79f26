"""Source code that finds a callable again, for reproducers."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opwright.errors import Error

RECALL = "from opwright.tools.check.origins import recall  # run this in the process that made the report"
_kept: list[Any] = []


class Origin(NamedTuple):
    setup: tuple[str, ...]
    expression: str


def locate(function: Any) -> Origin:
    if type(function).__name__ in ("OpOverload", "OpOverloadPacket"):
        return Origin((), f"torch.ops.{function}")
    if origin := _importable(function):
        return origin
    owner = getattr(function, "__self__", None)  # as in MyFunction.apply
    if isinstance(owner, type) and (origin := _importable(owner)):
        return Origin(origin.setup, f"{origin.expression}.{function.__name__}")
    return Origin((), f"recall({keep(function)})")


def keep(value: Any) -> int:
    """The number by which `recall` gives back something that cannot be imported."""
    if not any(kept is value for kept in _kept):
        _kept.append(value)
    return next(i for i, kept in enumerate(_kept) if kept is value)


def recall(index: int) -> Any:
    """A lambda, local function or module instance that a reproducer made in this process refers to."""
    if index >= len(_kept):
        raise Error(f"No check in this process saw that callable. Put it in the place of recall({index}).")
    return _kept[index]


def _importable(value: Any) -> Origin | None:
    module_name = getattr(value, "__module__", None)
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if module is None or not all(part.isidentifier() for part in module.__name__.split(".")):
        return None
    name = getattr(value, "__name__", "")
    for home in (torch.nn.functional, module):
        for path in (name, getattr(value, "__qualname__", "")):
            if path and _resolve(home, path) is value:
                package = home.__name__
                if package.partition(".")[0] == "torch":
                    return Origin((), f"{package}.{path}")
                alias = f"{package.rpartition('.')[2].strip('_')}_module"  # no input has such a name
                return Origin((*_search_path(home), f"import {package} as {alias}"), f"{alias}.{path}")
    return None


def _resolve(item: Any, path: str) -> Any:
    for part in path.split("."):
        item = getattr(item, part, None)
    return item


def _search_path(module: Any) -> tuple[str, ...]:
    name, file = module.__name__, getattr(module, "__file__", None)
    if name == "__main__" or not file or Path(file).is_relative_to(sys.prefix):
        return ()
    folders = Path(file).resolve().parents
    root = folders[min(name.count(".") + hasattr(module, "__path__"), len(folders) - 1)]
    return (f"import sys; sys.path.insert(0, {str(root)!r})",)
