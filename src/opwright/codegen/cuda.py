"""What CUDA builds need beyond CPU builds: compiler flags, and two rewrites of the author's source."""

from __future__ import annotations

from pathlib import Path

from opwright.codegen import device, emulation

__all__ = [
    "EMULATION_FLAGS",
    "EMULATION_LDFLAGS",
    "EMULATOR_SOURCE",
    "NVCC_FLAGS",
    "NVCC_KERNEL_FLAGS",
    "device_helpers",
    "for_emulation",
]

_PACKAGE = Path(__file__).parent.parent

# By default nvcc only warns when device code calls a host function (2001x) or touches a host variable (2009x), and then
# leaves out the code that depends on it. A missing return (940) is an error on the CPU too.
NVCC_FLAGS = ("--extended-lambda", "--diag-error=940,20011,20013,20014,20015,20094,20095,20096")

# Hand-written CUDA expects to call std::min and the like, as it can in torch. Elementwise bodies do without, because
# this flag also hides every host call that a constexpr function makes.
NVCC_KERNEL_FLAGS = (*NVCC_FLAGS, "--expt-relaxed-constexpr")

EMULATOR_SOURCE = _PACKAGE / "runtime/emulator/emulator.cpp"  # a unit of every emulated module
EMULATION_FLAGS = (
    "-DOW_EMULATE",
    "-DOW_EMULATED_ARCH=800",
    f"-I{_PACKAGE / 'include/opwright/emulate/toolkit'}",
    "-fno-strict-aliasing",  # CUDA code reads floats as float4 as a matter of course
    "-fsanitize=alignment",
    "-Wno-unknown-pragmas",
)
EMULATION_LDFLAGS = ("-fno-sanitize=alignment",)  # the emulator has its own handler, so no sanitizer is linked


def device_helpers(text: str) -> str:
    return device.device_helpers([text])[0]


def for_emulation(text: str, filename: str) -> str:
    return emulation.for_emulation(text)
