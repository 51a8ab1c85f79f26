"""Builds an operator's code when it is first needed. It implements `register.native.Program`."""

from __future__ import annotations

import ctypes
import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from opwright.builder import building, dlopen
from opwright.builder.failures import CompileError
from opwright.builder.recipe import Artifact, Recipe
from opwright.codegen.forms import generator
from opwright.declare.demand import SMALL, Demand
from opwright.declare.spec import Spec, Target
from opwright.errors import BuildError, LoadError
from opwright.program.entry_points import module_of
from opwright.program.sources import Sources, runtime_recipe
from opwright.register.native import Module

_TYPE_OF_T = r"(ow::values::)?Value<(ow::values::)?Hidden<.*?>::Kind>"
# What a compiler says of the usual mistakes in a body, and what to do about each.
_HINTS = {
    r"cannot convert .(const )?T\b.* to .(float|double)|no viable conversion from .*\bT\b.* to '(float|double)": (
        "in a body, values have the type T. Declare variables as T, and make helpers templates."
    ),
    r"no matching function for call|no member named|is not a member of|"
    r"(?:.(\w+). was not declared|undeclared identifier .(\w+).).*\n.*\b(\1|\2)\(": (
        "docs/math.md lists the functions of a T. To write your own, make helpers templates."
    ),
    r"error: .*\n.*[\w)] ?\*\* ?[\w(]": "C++ has no ** operator. Write pow(x, 2).",
    r"brace-enclosed initializer list|no matching constructor for initialization of .*\bT\b": (
        "to return several values as {a, b}, annotate the result as tuple[Tensor, Tensor]."
    ),
}
_FORMAT_WARNING = r"(?m)^(.+?)[:(](\d+)(?::\d+|\)): warning(?: #181-D)?: (.*\[-Wformat=?\]|.* format string .*)$"
_runtime: list[ctypes.CDLL] = []


class BuiltProgram:
    """Serves one declaration, with all its derivatives."""

    def __init__(self, sources: Sources, spec: Spec) -> None:
        self.sources = sources
        self.spec = spec
        self._inputs: dict[Path, str] = {}
        self._modules: dict[tuple[tuple[str, ...], Target, tuple[torch.dtype, ...], Demand], ctypes.CDLL] = {}

    def load(self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL) -> Module:
        """The code of the operator or of the derivative `spec`. `dtype` is the call's `code_dtype`."""
        key = (() if spec.path == ("vjp",) else spec.path, target, _dtypes(spec, target, dtype), demand)
        if key not in self._modules:
            artifact = self.build(spec, target, dtype, demand)
            self._check_unchanged(artifact)
            self._modules[key] = dlopen.load(artifact.path)
            if _format_warnings(artifact):
                located = building.build(self.recipe(spec, target, dtype, demand, locate=True))
                for file, line, text in _format_warnings(located):
                    warnings.warn_explicit(f"{spec.qualified_name}: {text}", UserWarning, file, int(line))
        return module_of(_runtime[0], self._modules[key], spec)

    def recipe(
        self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL, locate: bool = False
    ) -> Recipe:
        # An operator and its gradient are built together, which is quicker than one after the other.
        is_pair = spec.form.derives and spec.path in ((), ("vjp",)) and not demand.careful
        specs: Sequence[Spec] = self._with_gradient if is_pair else [spec]
        return self.sources.recipe(specs, target, _dtypes(spec, target, dtype), locate=locate, demand=demand)

    def build(self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL) -> Artifact:
        recipe = self.recipe(spec, target, dtype, demand)
        try:
            return _with_runtime(recipe)
        except BuildError as error:
            failure = error
        if (located := self.recipe(spec, target, dtype, demand, locate=True)) != recipe:
            try:
                return _with_runtime(located)  # fails too, and this time names the Python file and line
            except BuildError as error:
                failure = error
        if spec.form.derives and isinstance(failure, CompileError) and failure.unit:
            failure = BuildError(_explain_body(str(failure)))
        raise failure from None

    @functools.cached_property
    def _with_gradient(self) -> tuple[Spec, ...]:
        try:
            return self.spec, self.spec.derivative("vjp")
        except NotImplementedError:
            return (self.spec,)

    def _check_unchanged(self, artifact: Artifact) -> None:
        for path, digest in artifact.inputs.items():
            if self._inputs.setdefault(path, digest) != digest:
                raise changed_since_loading(self.spec, path)


def changed_since_loading(spec: Spec, path: Path) -> LoadError:
    return LoadError(
        f"{spec.qualified_name}: {path} has changed since the operator was first loaded, so the code that is needed "
        "now would not match the code in use. Declare the operator again."
    )


def _format_warnings(artifact: Artifact) -> list[tuple[str, str, str]]:
    """The file, line and text of each complaint about a printf. It would print nonsense, as for a half type and %f."""
    log = artifact.log.read_text("utf-8", "replace") if artifact.log and artifact.log.exists() else ""
    return list({(file, line): (file, line, text) for file, line, text in re.findall(_FORMAT_WARNING, log)}.values())


def _explain_body(message: str) -> str:
    summary, label, log = re.sub(_TYPE_OF_T, "T", message).partition("Full log: ")
    hints = [] if "Cause: " in summary else [hint for said, hint in _HINTS.items() if re.search(said, summary)]
    return "".join([summary, *(f"Hint: {hint}\n" for hint in hints[:1]), label, log])


def _dtypes(spec: Spec, target: Target, dtype: torch.dtype | None) -> tuple[torch.dtype, ...]:
    return tuple(generator(spec).built_together(spec, dtype, target)) if dtype else ()


def _with_runtime(recipe: Recipe) -> Artifact:
    if _runtime:
        return building.build(recipe)
    runtime, artifact = building.build_all([runtime_recipe(), recipe])
    _runtime.append(dlopen.load(runtime.path))
    return artifact
