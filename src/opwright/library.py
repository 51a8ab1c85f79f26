"""A namespace of operators, with the C++ and the build settings that they share."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from opwright import operator
from opwright.builder import jobs
from opwright.builder.recipe import Options
from opwright.declare import signature
from opwright.declare.forms import elementwise, loop, shaped
from opwright.declare.forms.kernel import Kernel
from opwright.declare.forms.wrap import Wrap
from opwright.declare.spec import Form, Spec, Target, Text
from opwright.errors import BuildError, DeclarationError
from opwright.operator import Operator
from opwright.program.built import BuiltProgram
from opwright.program.declared import DECLARED, Declared
from opwright.program.prebuilt.bundle import Bundle
from opwright.program.sources import SUFFIXES, Sources, debugging, suffix

PathLike = str | os.PathLike[str]
Decorator = Callable[[Callable[..., Any]], Operator]

_RESERVED = ("aten", "prim", "prims", "opwright", "_")
_CPP_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*(<[\w:, -]+>)?", re.ASCII)


class Library:
    """Operators that appear as `torch.ops.<name>.<operator>`.

    Relative paths start at the file that makes the library. Nothing is built until an operator is called.
    """

    def __init__(
        self,
        name: str,
        *,
        sources: Iterable[PathLike] = (),
        code: str = "",
        cuda_code: str = "",
        packages: Iterable[str] = (),
        include_dirs: Iterable[PathLike] = (),
        library_dirs: Iterable[PathLike] = (),
        libraries: Iterable[str] = (),
        cflags: Iterable[str] = (),
        cuda_cflags: Iterable[str] = (),
        ldflags: Iterable[str] = (),
    ) -> None:
        signature.check_name(name, "a library")
        if name in _RESERVED or not isinstance(getattr(torch.ops, name), type(torch.ops.aten)):
            raise DeclarationError(f"{name!r} cannot name a library, since torch.ops.{name} is taken. Choose another.")
        self.name = name
        self._operators: dict[str, Operator] = {}
        caller = sys._getframe(1)
        self._file = Path(caller.f_globals.get("__file__") or "<interactive>").absolute()
        self._bundle = Bundle.find(self._file.parent, name)
        options = Options(
            self._words("packages", packages),
            self._paths("include_dirs", include_dirs),
            self._paths("library_dirs", library_dirs),
            self._words("libraries", libraries),
            self._words("cflags", cflags),
            self._words("cuda_cflags", cuda_cflags),
            self._words("ldflags", ldflags),
        )
        texts = self._text("code", code, caller), self._text("cuda_code", cuda_code, caller)
        self._sources = Sources(self._source_files(sources), *texts, options)

    @property
    def operators(self) -> Mapping[str, Operator]:
        return types.MappingProxyType(self._operators)

    def elementwise(self, body: str) -> Decorator:
        """Declares an operator whose C++ `body` computes one element. Its derivatives follow from the body."""
        text = self._text("the body", body, sys._getframe(1))
        return self._decorator(elementwise.Elementwise(text), elementwise.validate)

    def loop(
        self,
        body: str,
        *,
        over: Mapping[str, str | int] = types.MappingProxyType({}),
        results: Sequence[str] = ("out",),
        dtypes: Iterable[torch.dtype] | None = None,
    ) -> Decorator:
        """Declares an operator whose C++ `body` runs once for each combination of the indices in `over`.

        With no `over` it runs once, and may call a function or launch a kernel of the library's `sources`.
        The body assigns or adds to the `results`. Its derivatives, SIMD code and CUDA code follow from it.
        """
        text = self._text("the body", body, sys._getframe(1))
        return self._decorator(loop.Loop(text), lambda spec: loop.complete(spec, over, results, dtypes))

    def kernel(
        self,
        cpu: str | None = None,
        cuda: str | None = None,
        *,
        dtypes: Iterable[torch.dtype] | None = None,
        saves: Mapping[str, Any] | None = None,
        mutates_args: Iterable[str] = (),
        batched: bool = False,
    ) -> Decorator:
        """Declares an operator with shapes. `cpu` and `cuda` name the C++ functions that compute it."""
        named = [function for function in (cpu, cuda) if function is not None]
        if not named or not all(isinstance(function, str) and _CPP_NAME.fullmatch(function) for function in named):
            raise DeclarationError(f'{self.name}: write @lib.kernel(cpu="name") with the name of a C++ function.')
        settings: dict[str, Any] = {"dtypes": dtypes, "saves": saves, "mutates_args": mutates_args, "batched": batched}
        return self._decorator(Kernel(cpu, cuda), lambda spec: shaped.complete(spec, **settings))

    def wrap(
        self,
        function: Callable[..., Any] | None = None,
        *,
        cpu: Callable[..., Any] | None = None,
        cuda: Callable[..., Any] | None = None,
        dtypes: Iterable[torch.dtype] | None = None,
        saves: Mapping[str, Any] | None = None,
        mutates_args: Iterable[str] = (),
        batched: bool = False,
    ) -> Decorator:
        """Declares an operator with shapes that calls `function`, or one function for each device."""
        cpu, cuda = function if cpu is None else cpu, function if cuda is None else cuda
        given = [each for each in (cpu, cuda) if each is not None]
        if not given or not all(map(callable, given)):
            raise DeclarationError(f"{self.name}: write @lib.wrap(function), or give callables as cpu= and cuda=.")
        settings: dict[str, Any] = {"dtypes": dtypes, "saves": saves, "mutates_args": mutates_args, "batched": batched}
        return self._decorator(Wrap(cpu, cuda), lambda spec: shaped.complete(spec, **settings))

    def build(self, device: Literal["cpu", "cuda"] | None = None) -> None:
        """Builds every operator now, with first derivatives. By default for the CPU, and for CUDA if there is a GPU."""
        if device not in (None, "cpu", "cuda"):
            raise ValueError(f'device must be "cpu" or "cuda"; got {device!r}.')
        targets: list[Target] = [device] if device else ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        wanted = [
            (each, target, dtype)
            for each in self._operators.values()
            for target in targets
            if each._spec.form.compiled and each._spec.form.serves(target)
            for dtype in each._spec.form.code_dtypes(each._spec, target) or (None,)
        ]
        try:
            jobs.each(lambda job: job[0]._program.load(job[0]._spec, job[1], job[2]), wanted)
        except BuildError as error:
            raise error.with_traceback(None) from None

    def __repr__(self) -> str:
        return f"<opwright library {self.name}: {', '.join(self._operators) or 'no operators'}>"

    def _decorator(self, form: Form, complete: Callable[[Spec], Spec]) -> Decorator:
        def decorate(function: Callable[..., Any]) -> Operator:
            spec = complete(signature.read(self.name, form, function, sys._getframe(1).f_locals))
            sources = self._sources
            if form.is_analysed:
                shipped = self._bundle.analysis(spec, sources) if self._bundle else None
                sources = sources if shipped else sources.frozen()
                spec = spec.form.with_analysis(spec, shipped or sources.analysis(spec))
            built = BuiltProgram(dataclasses.replace(sources, debug=debugging()), spec)
            program = self._bundle.program(built) if self._bundle else built
            declared = self._operators[spec.name] = operator.declare(spec, function, built, program)
            DECLARED[spec.qualified_name] = Declared(spec, sources, self._file)
            return declared

        return decorate

    def _text(self, role: str, text: object, caller: types.FrameType) -> Text:
        if not isinstance(text, str):
            raise DeclarationError(
                f'{self.name}: {role} must be a string of C++, such as "return x * x;"; got {text!r}.'
            )
        places = [(frame.f_code.co_filename, line) for frame, line in itertools.islice(traceback.walk_stack(caller), 4)]
        return Text(text, *places[0], tuple(places[1:]))

    def _words(self, role: str, values: Iterable[PathLike]) -> tuple[str, ...]:
        try:
            return tuple(os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values))
        except TypeError:
            raise DeclarationError(f"{self.name}: {role} must be a list of strings; got {values!r}.") from None

    def _paths(self, role: str, values: Iterable[PathLike]) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(self._file.parent / Path(word).expanduser() for word in self._words(role, values)))

    def _source_files(self, values: Iterable[PathLike]) -> tuple[Path, ...]:
        paths = self._paths("sources", values)
        for path in paths:
            if suffix(path) not in SUFFIXES:
                raise DeclarationError(f"{self.name}: {path} is no source file; those end in {' '.join(SUFFIXES)}.")
            if not self._bundle and not path.is_file():  # a wheel may leave out its sources
                raise DeclarationError(
                    f"{self.name}: there is no file {path}. Relative paths start at {self._file.parent}."
                )
        return paths
