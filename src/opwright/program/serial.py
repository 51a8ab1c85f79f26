"""Runs a loop operator's body as plain, serial C++, which is an independent check of the code generated from it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch

from opwright.builder.toolchain import compilers
from opwright.codegen.flags import ieee_cflags
from opwright.codegen.loop import serial
from opwright.declare import expressions
from opwright.declare.binding import Binding
from opwright.declare.forms.kernel import Kernel
from opwright.declare.forms.loop import Loop
from opwright.declare.kinds import TENSOR
from opwright.declare.shapes import Axis, Shape
from opwright.declare.spec import Parameter, Spec, Text
from opwright.program.built import BuiltProgram
from opwright.program.declared import DECLARED
from opwright.register.native import Native

_numbers = itertools.count()


def _zeroing_flags(family: str, version: tuple[int, ...]) -> tuple[str, ...]:
    """Those that make variables and arrays start at zero, as they do in a body."""
    zero = "-ftrivial-auto-var-init=zero"
    if family == "gcc":
        return (zero,) if version >= (12,) else ()
    enable = "-enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang"
    return (zero,) if version >= (16,) else (zero, enable)


def rounds_to_float(spec: Spec) -> bool:
    return serial.names_float(spec, DECLARED[spec.qualified_name].sources.frozen().gathered)


def serial_twin(spec: Spec) -> Callable[..., Any]:
    """A function of all the operator's arguments, on the CPU."""
    form, sources = spec.form, DECLARED[spec.qualified_name].sources
    assert isinstance(form, Loop)
    family, version = compilers.host_compiler().family, compilers.host_compiler().version
    cflags = (*sources.options.cflags, "-O1", "-DOW_DEBUG", "-fwrapv", "-w", "-Wno-narrowing")
    cflags += (*_zeroing_flags(family, version), *ieee_cflags(family))
    folders = (*sources.options.include_dirs, *(path.parent for path in sources.files))
    options = dataclasses.replace(sources.options, cflags=cflags, include_dirs=folders)
    code = Text("#include <opwright/loop/serial.h>\n" + serial.code(spec, sources.frozen().gathered))
    sources = dataclasses.replace(sources, files=(), code=code, options=options)
    sizes = Parameter("_ow_sizes", TENSOR, shape=Shape((Axis("sizes"),)), dtype=torch.int64)
    kernel = Kernel(serial.FUNCTION, None, dtypes=form.dtypes, steps=form.steps)
    twin = dataclasses.replace(spec, form=kernel, parameters=(sizes, *spec.parameters), reference=None)
    native = Native(twin, f"{spec.library}_{spec.name}__serial{next(_numbers)}", BuiltProgram(sources, twin))

    def call(*args: Any) -> Any:
        binding = Binding(spec, args)
        counts = [expressions.Name(axis.group) if axis.group else axis.size for _, axis in form.over]
        names = [expressions.Name(name) if name in binding.sizes else 0 for name in serial.dimensions(spec)]
        numbers = [expressions.evaluate(each, binding.sizes, binding.arguments) for each in (*counts, *names)]
        with torch.no_grad():
            return native(torch.tensor(numbers, dtype=torch.int64, device="cpu"), *args)

    return call
