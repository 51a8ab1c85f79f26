"""What CUDA builds need beyond CPU builds: compiler flags, and two rewrites of the author's source."""

from __future__ import annotations

from pathlib import Path

from opwright.codegen.device import device_helpers
from opwright.codegen.emulation import for_emulation

__all__ = ["EMULATION_FLAGS", "EMULATOR_SOURCE", "NVCC_FLAGS", "device_helpers", "for_emulation"]

_PACKAGE = Path(__file__).parent.parent

# By default nvcc only warns when device code calls a host function (20011, 20014) or reads a host variable (20094),
# and then leaves out the code that depends on it.
NVCC_FLAGS = ("--expt-relaxed-constexpr", "--extended-lambda", "--diag-error=20011,20014,20094")

EMULATOR_SOURCE = _PACKAGE / "runtime/emulator/emulator.cpp"  # a unit of every emulated module
EMULATION_FLAGS = (
    "-DOW_EMULATE",
    "-DOW_EMULATED_ARCH=800",
    f"-I{_PACKAGE / 'include/opwright/emulate/toolkit'}",
    "-fno-strict-aliasing",  # CUDA code reads floats as float4 as a matter of course
    "-Wno-unknown-pragmas",
)
