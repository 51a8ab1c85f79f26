"""The operators of workloads.py against torch and hand-written C++: time, memory and time to a first gradient."""

import concurrent.futures
import ctypes
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
import workload_inputs
from report import heading, lead, row

from opwright.tools.bench import compare, forward_backward
from opwright.tools.tensors import tensors_in, using_threads

RIVALS = ("eager", "compile", "native")
TOLERANCE = 2e-3  # of the largest element; float32 rounding builds up over the 400 steps of CTC


def chosen(options) -> list[str]:
    return [name for name in workload_inputs.MAKERS if not options.only or name in options.only]


def operator(name):
    import workloads  # not at the top, since declaring them all would count towards each first gradient

    return getattr(workloads, name)


def passes(options) -> dict[str, float]:
    """opwright alone. Returns the backward's time over the forward's, on the first number of threads."""
    heading("Workloads, each pass", "Operator", "Threads", "Forward", "Backward", "Both, ms", "Backward over forward")
    ratios = {}
    for name in chosen(options):
        op, args = operator(name), workload_inputs.arguments(name)
        small = workload_inputs.arguments(name, small=True)
        torch.testing.assert_close(*(forward_backward(f, *small)() for f in (op, op.reference)), rtol=1e-3, atol=1e-3)
        results, leaves = ([each for each in tensors_in(found) if each.requires_grad] for found in (op(*args), args))
        incoming = [torch.randn_like(each) for each in results]
        calls = [
            lambda op=op, args=args: op(*args),
            lambda given=(results, leaves, incoming): torch.autograd.grad(*given, retain_graph=True),
        ]
        for threads in options.threads:
            forward, backward = (
                compare({name: call}, threads=threads, seconds=options.seconds / 2, rounds=3)[name] for call in calls
            )
            ratio = backward.median / forward.median
            row(name, threads, forward, backward, 1000 * (forward.median + backward.median), ratio)
            ratios.setdefault(name, ratio)
    return ratios


def speed(options) -> list[dict]:
    from by_hand import BY_HAND
    from workload_rivals import torch_rivals

    columns, records = ("opwright", *RIVALS, "by hand"), []
    heading("Workloads, forward plus backward", "Operator", "Threads", *columns, "Lead", "Time over that by hand")
    for name in chosen(options):
        args = workload_inputs.arguments(name)
        for threads in options.threads:
            with using_threads(threads):
                functions = {"opwright": operator(name), **torch_rivals(name)}
                functions |= {"by hand": BY_HAND[name]} if name in BY_HAND and threads == 1 else {}
                steps = {rival: forward_backward(function, *args) for rival, function in functions.items()}
                timings = compare(steps, threads=threads, seconds=options.seconds, rounds=5, tolerance=TOLERANCE)
            record = {"operator": name, "threads": threads, "lead": lead(timings, RIVALS)}
            record |= {"over hand": 1 / lead(timings, ["by hand"])} if "by hand" in timings else {}
            records.append(record | {"ms": {rival: 1000 * each.median for rival, each in timings.items()}})
            row(
                name, threads, *(timings.get(each, "") for each in columns), record["lead"], record.get("over hand", "")
            )
    return records


def in_new_process(function, *args):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()


def peak_mebibytes(name: str, eager: bool, length: int) -> float:
    """How far resident memory rises during one forward and backward."""

    def kibibytes(field):
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    ctypes.CDLL(None).mallopt(-3, 1 << 16)  # M_MMAP_THRESHOLD: freed tensors go back to the system
    function = operator(name).reference if eager else operator(name)
    forward_backward(function, *workload_inputs.arguments(name, small=True))()
    step = forward_backward(function, *workload_inputs.arguments(name, length=length))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = kibibytes("VmRSS:")
    step()
    return (kibibytes("VmHWM:") - before) / 1024


def memory(options) -> dict[str, float]:
    """Returns the larger of each operator's two ratios."""
    heading("Workloads, peak memory in MiB", "Operator", "Length", "opwright", "eager", "Ratio")
    ratios = {}
    for name in chosen(options):
        for length in (1, 10):
            own, eager = (in_new_process(peak_mebibytes, name, eager, length) for eager in (False, True))
            row(name, f"{length}x", own, eager, own / eager)
            ratios[name] = max(own / eager, ratios.get(name, 0))
    return ratios


def seconds_to_first_gradient(name: str, cache: str) -> float:
    """From the declaration on. The runtime that all operators share is built by then."""
    os.environ["OPWRIGHT_CACHE"] = cache
    import opwright as ow

    declare, seconds = ow.Library.loop, {}

    def timed_declaration(*args, **kwargs):
        def decorator(function):
            start = time.perf_counter()
            op = declare(*args, **kwargs)(function)
            seconds[function.__name__] = time.perf_counter() - start
            return op

        return decorator

    @ow.Library("runtime").elementwise("return x * x;")
    def square(x: torch.Tensor) -> torch.Tensor: ...

    forward_backward(square, torch.ones(1))()
    ow.Library.loop = timed_declaration
    step = forward_backward(operator(name), *workload_inputs.arguments(name))
    start = time.perf_counter()
    step()
    return seconds[name] + time.perf_counter() - start


def builds(options) -> dict[str, float]:
    heading("Workloads, time to the first gradient", "Operator", "Seconds")
    found = {}
    with tempfile.TemporaryDirectory() as cache:
        for name in chosen(options):
            found[name] = in_new_process(seconds_to_first_gradient, name, cache)
            row(name, found[name])
    return found


def targets(options) -> dict:
    """All the tables above, and then their summary beside the targets."""
    from workload_rivals import MATRIX_PRODUCTS

    if not chosen(options):
        return {}
    records, ratios, peaks, seconds = speed(options), passes(options), memory(options), builds(options)
    heading("Workloads, targets", "Measure", "Result", "Target", "Met")

    def at_least(measure, result, target):
        row(measure, result, f"at least {target}", "yes" if result >= target else "no")

    def at_most(measure, results, target):
        worst = max(results, key=results.get)
        row(f"{measure} ({worst})", results[worst], f"at most {target}", "yes" if results[worst] <= target else "no")

    for threads in options.threads:
        leads = [each["lead"] for each in records if each["threads"] == threads]
        at_least(f"Lead on {threads} threads, geometric mean", statistics.geometric_mean(leads), 3)
    for products, target in ((False, 1), (True, 0.5)):
        if group := [each for each in records if (each["operator"] in MATRIX_PRODUCTS) == products]:
            worst = min(group, key=lambda each: each["lead"])
            at_least(
                f"The lowest lead{' over matrix products' * products} ({worst['operator']})", worst["lead"], target
            )
    at_most("Backward over forward", {"median": statistics.median(ratios.values())}, 2.5)
    at_most("Backward over forward, the worst", ratios, 5)
    at_most("Peak memory over eager's, the worst", peaks, 1)
    if over_hand := {each["operator"]: each["over hand"] for each in records if "over hand" in each}:
        at_most("Time over hand-written C++, the worst", over_hand, 1)
    at_most("Seconds to the first gradient, the worst", seconds, 3)
    return {"speed": records, "backward over forward": ratios, "memory": peaks, "first gradient": seconds}
