"""A library's C++ and CUDA, and the recipes that join it with generated glue."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from opwright.builder.recipe import Options, Recipe, Unit
from opwright.builder.sources import read_source
from opwright.builder.toolchain import compilers, isa
from opwright.codegen.flags import ieee_cflags
from opwright.codegen.forms import generator
from opwright.codegen.request import Request
from opwright.codegen.text import located
from opwright.declare.demand import Demand
from opwright.declare.spec import Spec, Target, Text
from opwright.program import rewrites, targets
from opwright.program.helpers import gather

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inl")
CPP = (".cpp", ".cc", ".cxx", ".c++")
CUDA = (".cu", ".cuh")
SUFFIXES = (*HEADERS, *CPP, *CUDA, ".c")

_RUNTIME = Path(__file__).parents[1] / "runtime"
# Two units of about equal cost, since each pays for the same standard headers.
_RUNTIME_UNITS = (
    ("call", "error", "host", "interrupts", "kernel", "lists", "plan", "plan_cuda", "shapes", "spills", "tensor"),
    ("device", "elementwise", "launch", "loop", "overlap", "pages", "transfer", "walk"),
)


def suffix(path: Path) -> str:
    """The suffix in lower case, except that `.C` means C++, as it does to compilers."""
    return ".cpp" if path.suffix == ".C" else path.suffix.lower()


def runtime_recipe(level: str | None = None, entry: Path | None = None) -> Recipe:
    """The runtime for one instruction set. `entry` is the code that exposes it, if not to Python."""
    calls, loops = ([_RUNTIME / f"{stem}.cpp" for stem in stems] for stems in _RUNTIME_UNITS)
    banner = "// opwright's runtime\n"
    entries = (entry,) if entry else (_RUNTIME / "exports.cpp", _RUNTIME / "direct.cpp")
    units = (Unit("calls.cpp", (banner, *calls)), Unit("loops.cpp", (banner, *loops, *entries)))
    cflags = ("-O2", "-fopenmp-simd", *ieee_cflags(compilers.host_compiler().family))
    options = Options(include_dirs=(_RUNTIME,), cflags=cflags, libraries=("dl",))
    return Recipe("the opwright runtime", units, options, level or isa.host(), links=("torch",))


def debugging() -> bool:
    return os.environ.get("OPWRIGHT_DEBUG", "0") not in ("", "0")


@dataclasses.dataclass(frozen=True)
class Sources:
    files: tuple[Path, ...]
    code: Text
    cuda_code: Text
    options: Options
    debug: bool = False
    gathered: tuple[Text, ...] = ()  # see `frozen`

    def recipe(
        self,
        specs: Sequence[Spec],
        target: Target,
        dtypes: Sequence[torch.dtype] = (),
        *,
        level: str | None = None,
        locate: bool = False,
        demand: Demand | None = None,
    ) -> Recipe:
        """The module of one operator. `specs` and `dtypes` say which derivatives and dtypes it holds.

        Python file names and lines go into the source only if `locate` is set, so that moving a body rebuilds nothing.
        """
        spec = specs[0]
        symbols = self.debug or any(flag.startswith(("-g", "-fsanitize")) for flag in self.options.cflags)
        place = find_position if locate or symbols else _without_position
        family = compilers.host_compiler().family
        helpers = self._helpers_for(spec)
        request = Request(specs, dtypes, target, family, self.debug, place, helpers, level or isa.host(), demand)
        generated = generator(spec).generate(request)
        own = self.options.cflags if generated.library_code else _without_macros(self.options.cflags)
        cflags = (*generated.cflags, "-Werror=return-type", *own, *generated.final_cflags)
        options = dataclasses.replace(self.options, cflags=cflags)
        included: list[str | Path] = []
        if language := generated.library_code:
            code = self.cuda_code if language == "cuda" else self.code
            included = [*self._files(language), *([located(place(code))] if code.text else [])]
        parts = (generated.head, *included, generated.glue)
        recipe = targets.RECIPES[target](targets.Module(spec, parts, options, level, self.debug, generated.has_body))
        first, *others = recipe.units
        if generated.rewrite:
            first = rewrites.rewritten(first, generated.rewrite)
        c_units = [Unit(path.name, (path,), "c") for path in self.files if suffix(path) == ".c"]
        return dataclasses.replace(recipe, units=(first, *others, *c_units))

    def analysis(self, spec: Spec) -> dict[str, Any]:
        """Reads the body; see `Form.analysis`. Raises DeclarationError, with the line, for a mistake in it."""
        return generator(spec).analysis(spec, find_position, self._helpers_for(spec))

    def frozen(self) -> Sources:
        """With the helpers of a loop body read now, so that each derivative is made from the same text."""
        if self.gathered:
            return self
        cuda = [path for path in self._files("cuda") if suffix(path) in CUDA]
        return dataclasses.replace(self, gathered=gather(self._files("c++"), cuda, self.code, self.options))

    def _helpers_for(self, spec: Spec) -> Callable[[], Sequence[Text]]:
        return (lambda: self.frozen().gathered) if spec.form.is_analysed else self.helpers

    def helpers(self) -> list[Text]:
        """The C++ that a body may call."""
        return [*(Text(read_source(path), str(path)) for path in self._files("c++")), self.code]

    def _files(self, language: str) -> list[Path]:
        """Headers come first."""
        files = [path for path in self.files if suffix(path) in HEADERS + (CUDA if language == "cuda" else CPP)]
        return sorted(files, key=lambda path: suffix(path) not in (*HEADERS, ".cuh"))


def _without_macros(flags: Sequence[str]) -> list[str]:
    """For code that holds none of the author's, whose `-DN=4` would break its headers. Reserved names stay."""
    words = iter(flags)
    joined = (word + next(words, "") if word == "-D" else word for word in words)
    return [flag for flag in joined if not re.match(r"-D(?!OW_|_|NDEBUG)", flag)]


def _without_position(text: Text) -> Text:
    return Text(text.text)


def find_position(text: Text) -> Text:
    """The text with the file and line of its string literal, in place of those of the call that received it."""
    lines = text.text.split("\n")
    skipped = next((i for i, line in enumerate(lines) if line.strip()), 0)
    # A literal with escapes or formatting differs from its value, so fall back on its first line.
    for wanted, offset in ((text.text, 0), (lines[skipped].strip(), skipped)):
        for file, call in ((text.file, text.line), *text.callers):
            linecache.checkcache(file)
            source = "".join(linecache.getlines(file))
            found = re.finditer(re.escape(wanted), source) if wanted else ()
            if starts := [source.count("\n", 0, match.start()) + 1 - offset for match in found]:
                return Text(text.text, file, max(1, min(starts, key=functools.partial(_distance, call))))
    return text


def _distance(call: int, line: int) -> tuple[int, bool]:
    return abs(line - call), line < call
