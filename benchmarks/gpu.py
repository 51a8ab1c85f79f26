"""The example operators on a GPU, beside eager torch, torch.compile and a device-to-device copy.

An elementwise operator has two targets: 85% of the copy's bandwidth, and no slower than torch.compile. The loop
operators have one: twice the speed of torch.compile, in geometric mean. A row that fails is reported, and the others
still run. The exit status is 1 if a row fails, or if a target is missed on a GPU.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import multiprocessing
import statistics
import sys
import traceback
from pathlib import Path

import torch
import torch._functorch.config

import opwright as ow
from opwright.tools.bench.timing import compare, copy_bandwidth, forward_backward
from opwright.tools.tensors import tensors_in

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import loop_inputs
import loop_operators
import loops
import ncrelu
import pointwise
import recurrence
import rms_norm

SHARE_OF_COPY = 0.85
LOOP_LEAD = 2
NOISE = 0.02  # two timings this close count as equal
ELEMENTWISE = {"square": 1, "my_op": 2, "gelu": 1, "swiglu": 2, "mish": 1}  # with the number of inputs
KERNELS = {  # each makes its operator and the inputs from a number of rows of 4096 elements
    "ncrelu": lambda new, rows: (ncrelu.ncrelu, [new(rows, 64, 64)]),
    "rms_norm": lambda new, rows: (rms_norm.rms_norm, [new(rows, 4096), new(4096).float()]),
    "recurrence": lambda new, rows: (recurrence.recurrence, [new(rows, 8, 512).sigmoid_(), new(rows, 8, 512)]),
}


def passes(function, inputs, incoming):
    """The forward pass, and the backward pass by itself."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    return {
        "forward": lambda: function(*leaves),
        "backward": lambda: torch.autograd.grad(result, leaves, incoming, retain_graph=True),
    }


def measure_bandwidth(name, dtype, device, options):
    """Prints a row for each pass. Returns how many missed a target."""
    new = functools.partial(torch.randn, dtype=getattr(torch, dtype), device=device)
    if name in ELEMENTWISE:
        op, inputs = getattr(pointwise, name), [new(options.elements) for _ in range(ELEMENTWISE[name])]
    else:
        op, inputs = KERNELS[name](new, options.elements // 4096)

    def reference(*args):
        return op.reference(*args).to(args[0].dtype)

    torch.compiler.reset()
    incoming = torch.randn_like(op(*inputs))
    functions = {"opwright": op, "compile": torch.compile(reference, dynamic=False), "eager": reference}
    rivals = {rival: passes(function, inputs, incoming) for rival, function in functions.items()}
    missed = 0
    saved = [] if op is pointwise.my_op else inputs  # a linear function's gradient does not depend on them
    for step, read in (("forward", inputs), ("backward", [*saved, incoming])):
        times = compare({rival: calls[step] for rival, calls in rivals.items()}, seconds=options.seconds, rounds=5)
        traffic = sum(tensor.nbytes for tensor in [*read, *tensors_in(rivals["opwright"][step]())])
        own = times["opwright"].median
        share = traffic / own / copy_bandwidth(traffic, device=device, seconds=options.seconds)
        met = share >= SHARE_OF_COPY and own <= times["compile"].median * (1 + NOISE)
        missed += name in ELEMENTWISE and not met
        verdict = ("met" if met else "MISSED") if name in ELEMENTWISE else ""
        row(name, dtype, step, *times.values(), f"{share:.0%}", verdict)
    return missed


def measure_loop(name, dtype, device, options):
    """Prints a row. Returns the lead over torch.compile."""
    kind, scale = getattr(torch, dtype), options.loop_scale
    args = loop_inputs.arguments(name, kind, scale=scale, small=not scale, device=device)
    functions = {"opwright": getattr(loops, name), **loop_operators.torch_rivals(name)}
    steps = {rival: forward_backward(function, *args) for rival, function in functions.items()}
    times = compare(steps, seconds=options.seconds, rounds=5, tolerance=loop_operators.tolerance(kind))
    lead = times.get("compile", times["eager"]).median / times["opwright"].median
    row(name, dtype, "both", times["opwright"], times.get("compile", ""), times["eager"], "", f"{lead:.2f}x")
    return lead


def in_worker(measure, name, dtype, options):
    torch._functorch.config.donated_buffer = False  # which would forbid running one backward pass many times
    with contextlib.ExitStack() as stack:
        if options.emulate:  # nothing is learnt from compiling the rivals for the CPU
            stack.enter_context(ow.emulate_cuda())
            stack.enter_context(torch.compiler.set_stance(force_backend="aot_eager"))
        return measure(name, dtype, "cpu" if options.emulate else "cuda", options)


def each_row(measure, names, dtype, options):
    """Yields what each row returns, or None if it fails. A CUDA error spoils its process, so a new one takes over."""
    worker = None
    for name in (name for name in names if not options.only or name in options.only):
        worker = worker or concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            yield worker.submit(in_worker, measure, name, dtype, options).result()
        except Exception as error:
            row(name, dtype, "", "", "", "", "", f"FAILED: {type(error).__name__}")
            traceback.print_exc()
            worker.shutdown()
            worker = None
            yield None
    if worker:
        worker.shutdown()


def row(*cells):
    print(*(f"{cell!s:<{width}}" for cell, width in zip(cells, (18, 9, 9, 14, 14, 14, 8, 0), strict=True)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["bandwidth", "loops"], default=["bandwidth", "loops"])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    parser.add_argument("--only", nargs="+", choices={*ELEMENTWISE, *KERNELS, *loop_inputs.MAKERS}, metavar="OPERATOR")
    parser.add_argument("--elements", type=int, default=2**28, help="in each input; a multiple of 4096")
    parser.add_argument("--loop-scale", type=int, default=16, help="times the items of the CPU benchmark; 0 for tiny")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each timing")
    parser.add_argument("--emulate", action="store_true", help="try out this script with no GPU; times mean nothing")
    options = parser.parse_args()
    if not options.emulate and not torch.cuda.is_available():
        parser.error("no GPU is visible to torch")

    machine = "The emulator" if options.emulate else torch.cuda.get_device_name()
    print(f"{machine}, torch {torch.__version__}, {options.elements} elements")
    row("operator", "dtype", "pass", "opwright", "compile", "eager", "of copy", "targets")
    missed = failed = 0
    for dtype in options.dtypes if "bandwidth" in options.parts else ():
        found = list(each_row(measure_bandwidth, [*ELEMENTWISE, *KERNELS], dtype, options))
        missed, failed = missed + sum(filter(None, found)), failed + found.count(None)
    for dtype in options.dtypes if "loops" in options.parts else ():
        found = list(each_row(measure_loop, loop_inputs.MAKERS, dtype, options))
        failed += found.count(None)
        if leads := list(filter(None, found)):
            mean = statistics.geometric_mean(leads)
            missed += mean < LOOP_LEAD
            verdict = f"{mean:.2f}x over {len(leads)}, {'met' if mean >= LOOP_LEAD else 'MISSED'}"
            row("loops, geometric", dtype, "both", "", "", "", "", verdict)
    print(f"{failed} operators failed, and {missed} rows missed a target.")
    return bool(failed or (missed and not options.emulate))


if __name__ == "__main__":
    sys.exit(main())
