"""Explains an elementwise operator. The C++ compiler decides whether its loop uses SIMD, so this reads the result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opwright.builder import process
from opwright.builder.toolchain import isa
from opwright.declare.spec import dtype_name
from opwright.register.forms import rules
from opwright.tools.explain.report import Report

if TYPE_CHECKING:
    from opwright.operator import Operator

_ARITHMETIC = r"\t(?:v?(?:add|sub|mul|div|sqrt|min|max|cmp\w*?|fn?m(?:add|sub)\d+)"
_VECTOR = re.compile(_ARITHMETIC + r"p[sd]|f\w+\tv\d+\.[24][sd])\b")  # on x86, or on Arm
_SCALAR = re.compile(_ARITHMETIC + r"s[sd]|v?u?comis[sd]|f(?:add|sub|mul|div|madd|cmpe?)\t[sd]\d+)\b")
_LOOP = re.compile(r"(?ms)^\w+ <[^\n]*evaluate_disjoint<([^\n]*)>:$(.*?)^$")


def explain(op: Operator, args: Sequence[Any], on_cpu: bool) -> str:
    spec = op._spec
    dtype = rules(spec).generic_dtype(spec, args)
    assert dtype
    report = Report(f"{op.name} {f'on the CPU ({isa.host()})' if on_cpu else 'on CUDA'}, in {dtype_name(dtype)}")
    if not on_cpu:
        report.section("Forward and backward")
        report.say("Threads", "Each thread takes 16 bytes of each tensor at a time, where the layout allows that.")
        return report.text()
    library = op._built.build(spec, "cpu", spec.form.code_dtype(dtype, "cpu")).path
    code = process.run(["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", library], check=True).output
    loops = _LOOP.findall(code + "\n")
    for heading, is_derivative in (("Forward", False), ("Backward", True)):
        own = [body for name, body in loops if name.startswith("ow::") == is_derivative]
        if not own:
            continue
        report.section(heading)
        if all(2 * len(_VECTOR.findall(body)) >= len(_SCALAR.findall(body)) for body in own):
            report.say("Loop", "Vectorised: it computes several elements with each instruction.")
        else:
            report.say("Loop", "Not vectorised: it computes one element at a time.")
            report.advise(
                "One construct that has no SIMD code makes the whole body scalar: a loop whose count depends on the "
                "values, an array with a varying index, or a function such as lgamma or fmod. docs/math.md lists them "
                "under 'What vectorises'. Replace it, or declare the body with lib.loop, which runs such loops in SIMD."
            )
    return report.text()
