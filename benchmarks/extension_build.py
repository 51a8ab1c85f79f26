"""Time `opwright.load` beside `torch.utils.cpp_extension.load`, cold and warm, on one pybind11 extension.

Each measurement is a new process, and covers importing the loader and calling it, but not importing torch.
Run it on a quiet machine: python benchmarks/extension_build.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "examples/migrate/my_op.cpp"
LOADERS = {"torch": "torch.utils.cpp_extension", "opwright": "opwright"}
SCRIPT = """
import importlib, sys, time
import torch
start = time.perf_counter()
ext = importlib.import_module(sys.argv[1]).load("my_op_api", [sys.argv[2]])
seconds = time.perf_counter() - start
assert ext.forward(torch.tensor(2.0), torch.tensor(1.0)).item() == 5
print(seconds)
"""


def measure(module: str, cache: str) -> float:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # torch needs ninja on PATH
    environment = {**os.environ, "OPWRIGHT_CACHE": cache, "TORCH_EXTENSIONS_DIR": cache, "PATH": path}
    return float(subprocess.check_output([sys.executable, "-c", SCRIPT, module, SOURCE], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="cold builds for each loader (default: 3)")
    rounds = parser.parse_args().rounds
    cold = {name: [] for name in LOADERS}
    warm = {name: [] for name in LOADERS}
    for _ in range(rounds):
        for name, module in LOADERS.items():  # in turn, so that a drift in the machine's speed affects both
            with tempfile.TemporaryDirectory() as cache:
                cold[name].append(measure(module, cache))
                warm[name] += [measure(module, cache) for _ in range(3)]

    print("| Seconds: median (least to most) | torch | opwright | torch / opwright |\n|---|---|---|---|")
    for label, samples in (("cold build", cold), ("warm load", warm)):
        cells = [f"{statistics.median(times):.3g} ({min(times):.3g} to {max(times):.3g})" for times in samples.values()]
        ratio = statistics.median(samples["torch"]) / statistics.median(samples["opwright"])
        print(f"| {label} | {' | '.join(cells)} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
