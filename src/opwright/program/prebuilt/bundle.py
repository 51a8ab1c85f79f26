"""The code of an operator that came in a wheel. It needs no compiler and no cache for what the wheel holds."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from opwright.builder import dlopen
from opwright.builder.toolchain import isa
from opwright.codegen.signature import entry_key, open_symbol
from opwright.declare.demand import SMALL, Demand
from opwright.declare.spec import Spec, Target
from opwright.errors import BuildError, LoadError
from opwright.program.built import BuiltProgram, changed_since_loading
from opwright.program.entry_points import module_of
from opwright.program.prebuilt import declaration, manifest
from opwright.program.prebuilt.manifest import Binary, Manifest, Shipped
from opwright.program.sources import Sources
from opwright.register.native import Module, Program


class Bundle:
    """The folder of libraries of one `Library`. They are loaded when an operator is first called."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._opened: dict[str, ctypes.CDLL] = {}

    @classmethod
    def find(cls, home: Path, library: str) -> Bundle | None:
        folder = home / manifest.folder_name(library)
        return cls(folder) if os.path.isdir(folder) else None  # noqa: PTH112 (pathlib raises for a locked folder)

    @functools.cached_property
    def manifest(self) -> Manifest:
        return manifest.read(self.folder)

    @functools.cached_property
    def runtime(self) -> ctypes.CDLL:
        return self.open(self.manifest.runtimes, "opwright_create")

    def open(self, binaries: Iterable[Binary], symbol: str) -> ctypes.CDLL:
        """Loads the binary with the highest instruction set that this processor supports."""
        files = {binary.isa: binary.file for binary in binaries}
        file = next((files[level] for level in isa.supported() if level in files), None)
        if file is None:
            raise manifest.damaged(self.folder / manifest.NAME, "it lists no library that runs on every processor")
        if file not in self._opened:
            manifest.check_whole(self.folder / file)
            self._opened.setdefault(file, dlopen.load(self.folder / file))
        if not hasattr(self._opened[file], symbol):
            raise manifest.damaged(self.folder / file, f"it lacks {symbol}")
        return self._opened[file]

    def analysis(self, spec: Spec, sources: Sources) -> dict[str, Any] | None:
        """Those that the operator's code was built on, unless it has changed since."""
        try:
            shipped = self.manifest.operators.get(spec.name)
        except LoadError:  # the package still imports, and a call raises this
            return None
        return shipped.analysis if shipped and not self.change(shipped, spec, sources) else None

    def change(self, shipped: Shipped, spec: Spec, sources: Sources) -> str | Path | None:
        same = declaration.digest(spec, sources, self.folder.parent) == shipped.declaration
        return manifest.changed_file(self.folder.parent, shipped.files) if same else "the declaration"

    def program(self, built: BuiltProgram) -> Program:
        debugged = built.sources.debug and all(path.is_file() for path in built.sources.files)
        return built if debugged else ShippedProgram(self, built)


class ShippedProgram:
    """Loads an operator from a bundle, and falls back on `built` if the bundle has no matching code."""

    def __init__(self, bundle: Bundle, built: BuiltProgram) -> None:
        self._bundle = bundle
        self._built = built
        self._modules: dict[tuple[str, Target, torch.dtype | None, Demand], Module] = {}

    def load(self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL) -> Module:
        key = entry_key(spec)
        shipped, stale = self._match
        if shipped and not stale:
            modules = [module for module in shipped.modules if module.target == target and key in module.keys]
            if modules:
                library = self._bundle.open(modules, open_symbol(spec))
                return module_of(self._bundle.runtime, library, spec)
            # What is built here must round as the shipped code does, which was made for every shape.
            demand = Demand(None, None, demand.careful, has_saves=False)
        if (key, target, dtype, demand) not in self._modules:
            self._modules[key, target, dtype, demand] = self._build(spec, target, dtype, demand)
        return self._modules[key, target, dtype, demand]

    @functools.cached_property
    def _match(self) -> tuple[Shipped | None, str]:
        """What the bundle has under this name, and why it does not match, if it does not."""
        spec = self._built.spec
        shipped = self._bundle.manifest.operators.get(spec.name)
        if shipped is None:
            return None, ""
        changed = self._bundle.change(shipped, spec, self._built.sources)
        if not changed:
            return shipped, ""
        stale = f"{changed} has changed since the library in {self._bundle.folder} was built"
        warnings.warn(f"{spec.qualified_name}: {stale}, so the operator is built anew.", stacklevel=2)
        return shipped, stale

    def _build(self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand) -> Module:
        shipped, reason = self._match
        if shipped and not reason:
            if changed := manifest.changed_file(self._bundle.folder.parent, shipped.files):
                raise changed_since_loading(spec, changed)
            on_target = any(module.target == target for module in shipped.modules)
            lacking = f"this derivative of order {len(spec.path)}" if on_target else f"{target} code"
            reason = f"its package does not hold {lacking}"
        try:
            return self._built.load(spec, target, dtype, demand)
        except BuildError as error:
            if not shipped:
                raise
            raise LoadError(f"{spec.qualified_name}: {reason}, and it cannot be built here: {error}") from error
