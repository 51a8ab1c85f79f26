"""Builds the folder that `prebuilt` reads: the runtimes, modules and manifest of one library."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import opwright
from opwright.builder import jobs
from opwright.builder.cache import inputs
from opwright.builder.recipe import Artifact
from opwright.builder.sources import read_bytes
from opwright.codegen.signature import entry_key
from opwright.declare.spec import Spec
from opwright.errors import BuildError
from opwright.program.declared import Declared
from opwright.program.prebuilt import declaration, manifest
from opwright.program.prebuilt.manifest import Binary, Manifest, Shipped
from opwright.tools.packaging import audit, portable
from opwright.tools.packaging.portable import Targets

_ORDER = 2


def write(operators: Sequence[Declared], targets: Targets, project: Path, folder: Path) -> None:
    variants = [each for op in operators for each in portable.variants(op, _with_derivatives(op.spec), targets)]
    work = [(each.recipe(), each) for each in variants]
    runtimes = [(portable.runtime(level), None) for level in targets.scalar_levels]
    artifacts = jobs.each(lambda job: portable.build(*job), [*work, *runtimes])

    folder.mkdir(parents=True)
    shipped = {}
    for op in operators:
        own = [pair for pair in zip(variants, artifacts, strict=False) if pair[0].operator is op]
        modules = []
        for variant, artifact in own:
            stem = f"{op.spec.name}.{variant.level if variant.target == 'cpu' else 'cuda'}"
            keys = tuple(map(entry_key, variant.specs))
            modules.append(
                Binary(_add(artifact, op.spec.qualified_name, stem, folder), variant.level, variant.target, keys)
            )
        if modules:  # a CUDA kernel has none in a wheel without CUDA
            digest = declaration.digest(op.spec, op.sources, op.file.parent)
            files = _files(op, [pair[1] for pair in own], project)
            shipped[op.spec.name] = Shipped(digest, files, tuple(modules), op.spec.form.analysis() or None)
    binaries = [
        Binary(_add(artifact, "the runtime", f"opwright-runtime.{level}", folder), level)
        for level, artifact in zip(targets.scalar_levels, artifacts[len(work) :], strict=True)
    ]
    manifest.write(folder, Manifest(tuple(binaries), shipped))


def _with_derivatives(spec: Spec) -> list[Spec]:
    specs = [spec]
    for each in specs:  # grows
        for step in ("vjp", "jvp") if len(each.path) < _ORDER else ():
            with contextlib.suppress(NotImplementedError):  # the form has no such derivative
                specs.append(each.derivative(step))
    return specs


def _add(artifact: Artifact, label: str, stem: str, folder: Path) -> str:
    """The name has a digest, or a process that had loaded the previous release of the wheel would be handed that."""
    audit.check(artifact.path, label)
    data = artifact.path.read_bytes()
    path = folder / f"{stem}.{declaration.of_bytes(data)[:8]}.so"
    path.write_bytes(data)
    path.chmod(0o755)
    return path.name


def _files(operator: Declared, artifacts: Iterable[Artifact], project: Path) -> dict[str, str]:
    compiled = {path: digest for artifact in artifacts for path, digest in artifact.inputs.items()}
    helpers = [Path(text.file) for text in operator.sources.gathered[1:-1]]
    return own_files([*operator.sources.files, *helpers, *compiled], compiled, operator.file.parent, project)


def own_files(paths: Iterable[Path], compiled: Mapping[Path, str], home: Path, project: Path) -> dict[str, str]:
    """The digests of the project's own files, by their paths from `home`. Others move when it is installed."""
    project = project.resolve()
    installed = [Path(folder).resolve() for folder in (sys.prefix, *opwright.__path__)]
    foreign = [folder for folder in installed if not project.is_relative_to(folder)]
    files = {}
    for path in paths:
        place = path.parent.resolve() / path.name
        if place.is_relative_to(project) and not any(map(place.is_relative_to, foreign)):
            data = read_bytes(path)
            if path in compiled and inputs.digest(data) != compiled[path]:
                raise BuildError(f"{path} changed during the build. Build again.")
            files[os.path.relpath(place, home.resolve())] = declaration.of_bytes(data)
    return dict(sorted(files.items()))
