"""The operators of pointers.cu, which has flat indices and launches, against the same ones written with x(i, j)."""

import inspect

import loop_inputs
import loops
from loop_operators import timed
from report import heading, row

import opwright as ow
from opwright.tools.tensors import using_threads

NAMES = ("recurrence", "selective_scan", "rms_norm", "cross_entropy", "scatter_add", "causal_conv")

lib = ow.Library("pointers", sources=["pointers.cu"])


def with_pointers(op):
    arguments = ", ".join(inspect.signature(op.reference).parameters)
    return lib.loop(f"out = {op.reference.__name__}({arguments});")(op.reference)


def pointers(options) -> dict[str, float]:
    heading("Forward plus backward", "Operator", "Pointers", "x(i, j)", "Ratio")
    ratios = {}
    for name in (each for each in NAMES if not options.only or each in options.only):
        functions = {"axes": getattr(loops, name), "pointers": with_pointers(getattr(loops, name))}
        with using_threads(options.threads[-1]):
            timings = timed(functions, loop_inputs.arguments(name), options)
        ratios[name] = timings["pointers"].median / timings["axes"].median
        row(name, timings["pointers"], timings["axes"], ratios[name])
    return ratios
