"""The loop operators of examples/loops.py, forward plus backward, against torch and against hand-written kernels."""

import statistics
import subprocess
import sys
from pathlib import Path

import loop_inputs
import loops
import torch
from cross_entropy import cross_entropy
from recurrence import recurrence
from report import compiled, heading, lead, row
from rms_norm import rms_norm

from opwright.tools.bench import compare, forward_backward
from opwright.tools.tensors import using_threads

CHUNK = 16  # steps of a scan in one compiled graph; a whole sequence would take many minutes to compile

BY_HAND = {
    "recurrence": recurrence,
    "rms_norm": lambda x, weight: rms_norm(x, weight.float()),
    "cross_entropy": lambda logits, target: cross_entropy(logits, target).to(logits.dtype),
}


def chunked(step, series):
    """A scan whose steps are compiled `CHUNK` at a time. The arguments at the positions `series` have a time axis."""

    def steps(h, *args):
        outputs = []
        for t in range(CHUNK):
            h, y = step(h, *(each[:, t] if i in series else each for i, each in enumerate(args)))
            outputs.append(y)
        return h, torch.stack(outputs, 1)

    steps = compiled(steps)

    def scan(*args):
        h, outputs = args[0].new_zeros(()), []
        for chunk in zip(*(args[i].split(CHUNK, 1) for i in series), strict=True):
            given = dict(zip(series, chunk, strict=True))
            h, y = steps(h, *(given.get(i, each) for i, each in enumerate(args)))
            outputs.append(y)
        return torch.cat(outputs, 1)

    return scan


def recurrence_step(h, a, b):
    h = a * h + b
    return h, h


def selective_step(h, x, dt, A, B, C):
    h = (dt[..., None] * A).exp() * h + (dt * x)[..., None] * B[:, None]
    return h, (h * C[:, None]).sum(-1)


def torch_rivals(name):
    reference = getattr(loops, name).reference
    if name == "soft_dtw":  # each anti-diagonal has a shape of its own
        return {"eager": reference}
    scans = {"recurrence": (recurrence_step, (0, 1)), "selective_scan": (selective_step, (0, 1, 3, 4))}
    return {"eager": reference, "compile": chunked(*scans[name]) if name in scans else compiled(reference)}


def tolerance(dtype):
    """In bfloat16 torch rounds at every step and drifts, so there only the shapes have to agree."""
    return None if dtype is torch.float32 else float("inf")


def timed(functions, args, options):
    steps = {name: forward_backward(function, *args) for name, function in functions.items()}
    return compare(
        steps, threads=options.threads[-1], seconds=options.seconds, rounds=7, tolerance=tolerance(args[0].dtype)
    )


def speed(options) -> dict[str, float]:
    columns, leads = ("opwright", "eager", "compile", "by hand"), {}
    heading("Loop operators", "Operator", "Shape", "Dtype", *columns, "Lead", "Time over that by hand")
    for dtype in (torch.float32, torch.bfloat16):
        found = {}
        for name in (each for each in loop_inputs.MAKERS if not options.only or each in options.only):
            args = loop_inputs.arguments(name, dtype)
            with using_threads(options.threads[-1]):
                functions = {"opwright": getattr(loops, name), **torch_rivals(name)}
                timings = timed(functions | ({"by hand": BY_HAND[name]} if name in BY_HAND else {}), args, options)
            found[name] = lead(timings, columns[1:3])
            behind = 1 / lead(timings, ["by hand"]) if name in BY_HAND else ""
            shape = "x".join(map(str, args[0].shape))
            row(name, shape, str(dtype)[6:], *(timings.get(each, "") for each in columns), found[name], behind)
        for label, but in (("", ""), (", without soft_dtw", "soft_dtw")):
            if chosen := [each for name, each in found.items() if name != but]:
                row(f"**geometric mean{label}**", "", str(dtype)[6:], *[""] * 4, statistics.geometric_mean(chosen), "")
        leads = leads or found
    return leads


MEMORY = """
import sys, loop_inputs, loops, torch
def kibibytes(field):
    return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1])
op = getattr(loops, sys.argv[1])
small = op(*loop_inputs.arguments(sys.argv[1], small=True))
small.backward(torch.ones_like(small))
args = loop_inputs.arguments(sys.argv[1], scale=10)
out = op(*args)
incoming, leaves = torch.randn_like(out), [each for each in args if getattr(each, "requires_grad", False)]
open("/proc/self/clear_refs", "w").write("5")  # resets the peak
before = kibibytes("VmRSS")
gradients = torch.autograd.grad(out, leaves, incoming)
print(sum(each.nbytes for each in gradients) / 2**20, (kibibytes("VmHWM") - before) / 1024)
"""


def memory(options) -> None:
    heading("Memory of a loop's backward, at ten times the size", "Operator", "Gradients, MiB", "Peak growth, MiB")
    for name in (each for each in loop_inputs.MAKERS if not options.only or each in options.only):
        output = subprocess.check_output([sys.executable, "-c", MEMORY, name], cwd=Path(loops.__file__).parent)
        row(name, *map(float, output.split()[-2:]))
