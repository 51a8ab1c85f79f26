"""What each loop operator would ask of a GPU, at the shapes of gpu.py. It needs nvcc, but no GPU.

The emulator counts memory traffic, atomics, threads and steps, and ptxas gives the registers for sm_80 and sm_90. The
share of an H100's memory limit is an estimate; docs/cuda.md has the model.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import loop_inputs
import loops
import torch
import workload_inputs
import workloads
from report import heading, row

from opwright.tools import traffic

HELD_TO_TARGETS = ("recurrence", "selective_scan", "rms_norm", "cross_entropy", "causal_conv")


def misses(counts, used):
    met = {
        "bytes": counts.moved <= 1.5 * counts.least,
        "threads": counts.threads >= 65536,
        "atomics": counts.atomics < counts.elements / 100,
        "local memory": not used or not (used.spills or used.local),
    }
    return [name for name, is_met in met.items() if not is_met]


def main():
    names = [*loop_inputs.MAKERS, *workload_inputs.MAKERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="OPERATOR")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--loop-scale", type=int, default=16, help="times the items of the CPU benchmark's nine")
    parser.add_argument("--no-nvcc", action="store_true", help="leave out registers and local memory")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    columns = "Least, MB", "Moved over least", "Threads", "Atomics per 100 read", "Steps", "Registers", "Local bytes"
    heading(f"Counts in {options.dtype}", "Operator", "Pass", *columns, "Estimated share", "Targets")
    for name in options.only:
        if name in loop_inputs.MAKERS:
            op, args = getattr(loops, name), loop_inputs.arguments(name, dtype, scale=options.loop_scale)
        else:
            op, args = getattr(workloads, name), workload_inputs.arguments(name, dtype)
        args = traffic.with_defaults(op, *args)
        resources = {} if options.no_nvcc else traffic.resources(op, *args)
        for step, counts in traffic.count(op, *args).items():
            used = resources.get(step)
            missed = misses(counts, used)
            verdict = "" if name not in HELD_TO_TARGETS else f"misses {', '.join(missed)}" if missed else "met"
            memory = f"{counts.least / 1e6:.3g}", counts.moved / counts.least
            work = counts.threads, 100 * counts.atomics / counts.elements, counts.steps
            row(
                name,
                step,
                *memory,
                *work,
                *((used.registers, used.local) if used else ("", "")),
                f"{counts.share:.0%}",
                verdict,
            )


if __name__ == "__main__":
    main()
