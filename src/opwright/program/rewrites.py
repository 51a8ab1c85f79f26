"""Has the builder apply the rewrites that a form asks for. They are imported only for a build."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from opwright.builder.cache.inputs import digest
from opwright.builder.recipe import Rewrite, Unit

_FOLDER = Path(__file__).parents[1] / "codegen/rewrite"


def _guards(texts: Sequence[str]) -> list[str]:
    from opwright.codegen.rewrite.guards import guarded

    return guarded(texts)


def _simd_loops(texts: Sequence[str]) -> list[str]:
    if not any("simd" in text for text in texts):
        return list(texts)
    from opwright.codegen.rewrite.simd_loops import preloaded

    return [preloaded(text) if "simd" in text else text for text in texts]


def rewritten(unit: Unit, name: str) -> Unit:
    """The unit with the rewrite of this name ahead of any that it has."""
    first, later = {"guards": _guards, "simd_loops": _simd_loops}[name], unit.rewrite

    def rewrite(texts: Sequence[str]) -> list[str]:
        return later.function(first(texts)) if later else first(texts)

    return dataclasses.replace(unit, rewrite=Rewrite(f"{name} {version()} {later.identity if later else ''}", rewrite))


@functools.cache
def version() -> str:
    return digest(b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.py"))))
