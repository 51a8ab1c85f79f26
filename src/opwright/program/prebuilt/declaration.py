"""Digests of what the author wrote, by which a shipped library is matched to its declaration.

They are the same in every release and wherever the package is installed. So the description spells everything out
itself, and leaves out whatever is unused: a field added later changes no digest that exists.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from opwright.declare.spec import Parameter, Spec, dtype_name
from opwright.program.sources import Sources


def digest(spec: Spec, sources: Sources, home: Path) -> str:
    """Covers all that is compiled but the contents of files. `home` is the folder of the declaring file."""
    return of_bytes(json.dumps(describe(spec, sources, home), sort_keys=True, separators=(",", ":")).encode())


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def describe(spec: Spec, sources: Sources, home: Path) -> dict[str, Any]:
    """Defaults, the reference and the backward are not here, since they live in Python."""
    options = sources.options

    def paths(values: Iterable[Path]) -> list[str]:
        # How any other path is spelled depends on the machine.
        return [str(path.relative_to(home)) if path.is_relative_to(home) else "*" for path in values]

    def flags(values: Iterable[str]) -> list[str]:
        return [flag.replace(str(home), ".") for flag in values]

    return _used(
        name=spec.qualified_name,
        parameters=[_parameter(parameter, parameter.name) for parameter in spec.parameters],
        results=[_parameter(result, "") for result in spec.results],
        saves=[_parameter(save, save.name) for save in spec.saves if not spec.form.is_analysed],
        **spec.form.definition(spec),
        code=sources.code.text,
        cuda_code=sources.cuda_code.text,
        sources=paths(sources.files),
        packages=options.packages,
        include_dirs=paths(options.include_dirs),
        library_dirs=paths(options.library_dirs),
        libraries=flags(options.libraries),
        cflags=flags(options.cflags),
        cuda_cflags=flags(options.cuda_cflags),
        ldflags=flags(options.ldflags),
    )


def _parameter(parameter: Parameter, name: str) -> dict[str, Any]:
    dtype = parameter.dtype
    return _used(
        name=name,
        kind=parameter.kind.name,
        shape=[axis.text for axis in parameter.axes],
        dtype=dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype and "acc",
        optional=parameter.optional,
        mutated=parameter.mutated,
        strided=parameter.strided,
        length=parameter.length,
        choices=parameter.choices,
    )


def _used(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
