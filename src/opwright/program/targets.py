"""The targets: how an operator's source is compiled for the CPU, for a GPU, and for the emulator."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opwright.builder.recipe import Options, Recipe, Rewrite, Unit
from opwright.builder.toolchain import isa
from opwright.declare.spec import Spec, Target
from opwright.program.rewrites import version

_PACKAGE = Path(__file__).parents[1]

_NVCC_FLAGS = (
    "-O2",  # for the host code
    "--extended-lambda",
    f"-isystem{_PACKAGE / 'include/opwright/cuda/replacements'}",
    # By default nvcc only warns when device code calls a host function (2001x) or touches a host variable (2009x), and
    # then leaves out the code that depends on it. 940 is a missing return.
    "--diag-error=940,20011,20013,20014,20015,20094,20095,20096",
)
_EMULATION_FLAGS = (
    "-DOW_EMULATE",
    "-DOW_EMULATED_ARCH=800",
    f"-I{_PACKAGE / 'include/opwright/emulate/toolkit'}",
    "-fno-strict-aliasing",  # CUDA code reads floats as float4 routinely
    "-fsanitize=alignment",
    "-Wno-unknown-pragmas",
)


class Module(NamedTuple):
    """An operator's source and settings, before its target adapts them."""

    spec: Spec
    parts: tuple[str | Path, ...]
    options: Options
    level: str | None  # the CPU's instruction set; None is this machine's
    debug: bool
    has_body: bool  # as in codegen.request.Generated


def _cpu(module: Module) -> Recipe:
    unit = Unit(f"{module.spec.name}.cpp", module.parts)
    return Recipe(module.spec.qualified_name, (unit,), module.options, module.level or isa.host())


def _cuda(module: Module) -> Recipe:
    spec, parts, options = module.spec, module.parts, module.options
    flags = [*_NVCC_FLAGS, *(("-lineinfo", "-DOW_DEBUG") if module.debug else ())]
    if _contraction(options) is None:  # as on the CPU, x * x - y * y is zero where x equals y
        flags.append("--fmad=false")
    for flag in preprocessing(options.cflags):
        # nvcc splits a value at commas and hands it to a shell, so an unusual one goes into the source instead.
        if macro := re.fullmatch(r"-D([^=]+)=(.*[^\w.+-].*)", flag):
            parts = (f"#define {macro[1]} {macro[2]}\n", *parts)
        else:
            flags.append(flag)
    if not module.has_body:
        # Hand-written CUDA expects to call std::min and the like, as it can in torch. Elementwise bodies do without,
        # because this flag also hides every host call that a constexpr function makes, which takes time to find.
        flags.append("--expt-relaxed-constexpr")
    rewrite = Rewrite(f"device {version()}", _for_device) if module.has_body else None
    unit = Unit(f"{spec.name}.cu", parts, "cuda", rewrite=rewrite, find_host_calls=not module.has_body)
    options = dataclasses.replace(options, cuda_cflags=(*flags, *options.cuda_cflags))
    return Recipe(spec.qualified_name, (unit,), options)


def _emulated(module: Module) -> Recipe:
    spec, options = module.spec, module.options
    units = (
        Unit(f"{spec.name}.cpp", module.parts, rewrite=Rewrite(f"emulation {version()}", _for_emulation)),
        Unit("emulator.cpp", (_PACKAGE / "runtime/emulator/emulator.cpp",), support=True),
    )
    shared = [flag.replace("\\,", ",") for flag in preprocessing(options.cuda_cflags)]
    fuses = ("-ffp-contract=fast", "-O2", *(() if isa.host() == "baseline" else ("-mfma",)))
    cflags = (
        *options.cflags,
        *_EMULATION_FLAGS,
        *(fuses if _contraction(options) else ("-ffp-contract=off",)),
        *shared,
    )
    ldflags = ("-fno-sanitize=alignment", *options.ldflags)  # the emulator has a handler of its own
    return Recipe(spec.qualified_name, units, dataclasses.replace(options, cflags=cflags, ldflags=ldflags))


RECIPES: dict[Target, Callable[[Module], Recipe]] = {"cpu": _cpu, "cuda": _cuda, "emulated": _emulated}


def _contraction(options: Options) -> bool | None:
    """Whether the author's flags let nvcc fuse a multiplication and an addition. None if they do not say."""
    flags = " ".join(
        (*options.cuda_cflags, *(os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")))
    )
    if said := re.findall(r"-fmad[= ](true|false)", flags):
        return bool(said[-1] == "true")
    return True if "-use_fast_math" in flags else None


def preprocessing(flags: Sequence[str]) -> Iterator[str]:
    """The flags that decide which code is compiled. Without them, one source could mean two things."""
    words = iter(flags)
    for word in words:
        if word in ("-D", "-U", "-I", "-isystem", "-include"):
            yield word + next(words, "")
        elif word.startswith(("-D", "-U", "-I", "-isystem")):
            yield word
        elif word.startswith(("-std=c++", "--std=c++")):
            yield "-" + word.lstrip("-")


# The rewriters are imported only for a build, so that a warm start does not pay for them.
def _for_device(texts: Sequence[str]) -> list[str]:
    from opwright.codegen.rewrite.device import device_helpers

    return device_helpers(texts)


def _for_emulation(texts: Sequence[str]) -> list[str]:
    from opwright.codegen.rewrite.emulation import for_emulation

    return [for_emulation(text) for text in texts]
