"""What a call costs beyond its arithmetic, and how time and memory grow."""

import gc
import os
from pathlib import Path

import torch
from pointwise import gelu
from report import heading, row
from torch import Tensor

import opwright as ow
from opwright.tools.bench import compare, forward_backward

lib = ow.Library("overhead")


@lib.elementwise("return x * y;")
def mul(x: Tensor, y: Tensor) -> Tensor: ...


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def calls(options) -> None:
    heading("One call on 16 elements", "Call", "opwright", "torch.mul", "Time ratio")
    x, y, torch_mul = torch.randn(16), torch.randn(16), torch.mul
    cases = {
        "no grad": {"opwright": lambda: mul(x, y), "torch": lambda: torch_mul(x, y)},
        "with backward": {"opwright": forward_backward(mul, x, y), "torch": forward_backward(torch_mul, x, y)},
    }
    for name, rivals in cases.items():
        timings = compare(rivals, seconds=4 * options.seconds, rounds=21)
        row(name, *timings.values(), timings["opwright"].median / timings["torch"].median)


def growth(options) -> None:
    heading("GELU forward plus backward as the input grows", "Elements", "Time", "Bytes allocated for each element")
    for count in (10**5, 10**6, 10**7, 10**8):
        step = forward_backward(gelu, torch.randn(count))
        timing = compare({"gelu": step}, threads=options.threads[-1], seconds=options.seconds, rounds=5)["gelu"]
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
        row(f"{count:,}", timing, sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) / count)

    heading("Resident memory over a million calls", "Call", "Growth in KiB")
    x = torch.randn(16)
    for name, call in {"no grad": lambda: mul(x, x), "with backward": forward_backward(mul, x, x)}.items():
        for count in (10**4, 10**6):
            before = resident_bytes()
            for _ in range(count):
                call()
        row(name, (resident_bytes() - before) // 1024)
