"""The benchmark. It prints Markdown tables; docs/performance.md gives the method. Run it on a quiet machine."""

import argparse
import json
import platform
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import elementwise
import kernel_examples
import loop_operators
import loop_peers
import overhead
import pointers
import startup
import targets
import torch
import workload_report
from report import SIZES

from opwright.builder.toolchain import compilers, isa

SECTIONS = {
    "targets": targets.targets,
    "contiguous": elementwise.contiguous,
    "layouts": elementwise.layouts,
    "branches": elementwise.branches,
    "bandwidth": elementwise.bandwidth,
    "kernels": kernel_examples.kernels,
    "loops": loop_operators.speed,
    "workloads": workload_report.targets,
    "pointers": pointers.pointers,
    "peers": loop_peers.peers,
    "tapes": loop_operators.memory,
    "calls": overhead.calls,
    "growth": overhead.growth,
    "builds": startup.builds,
    "loads": startup.loads,
}
PARTS = {  # of the section "workloads"; they run only when named
    "workload-speed": workload_report.speed,
    "workload-passes": workload_report.passes,
    "workload-memory": workload_report.memory,
    "workload-builds": workload_report.builds,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = SECTIONS | PARTS
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--only", nargs="+", metavar="OPERATOR")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, torch.get_num_threads()}))
    parser.add_argument("--seconds", type=float, default=0.3, help="for each rival in each case")
    parser.add_argument("--rounds", type=int, default=3, help="of each build")
    parser.add_argument("--json", type=Path, help="also write the figures that chart.py draws")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(known):
        parser.error(f"there is no section {unknown.pop()}")
    compiler = compilers.host_compiler()
    print(f"torch {torch.__version__}, {compiler.family} {compiler.version}, {platform.machine()} with {isa.host()}")
    figures = {name: known[name](options) for name in options.sections or SECTIONS}
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
