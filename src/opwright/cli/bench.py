"""`opwright bench TARGET`"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from pathlib import Path

import torch

from opwright.errors import Error
from opwright.tools import targets
from opwright.tools.bench import output
from opwright.tools.bench.sweep import Point, sweep
from opwright.tools.check.driver import prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="file.py or a module's name; add :op for one operator")
    parser.add_argument(
        "--sizes", type=_sizes, default="1k,64k,4M", help="elements of the largest input (default: 1k,64k,4M)"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="(default: as torch chooses)")
    parser.add_argument("--seconds", type=float, default=0.5, help="spent on each figure (default: 0.5)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--backend", default="inductor", help="compiles the reference; none leaves that out")
    parser.add_argument("--json", action="store_true", help="print the timings as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw them, as .png, .svg or .pdf")


def run(options: argparse.Namespace) -> int:
    if options.plot:
        output.require_plotting(options.plot)
    backend = None if options.backend == "none" else options.backend
    settings = {"threads": options.threads, "seconds": options.seconds, "backend": backend, "device": options.device}
    points: list[Point] = []
    report = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # the target may print
        for target in targets.find(options.target):
            print(f"timing {target.name}")
            subject = prepare(target.function, *target.example(), target.reference, (), 0)
            timed = list(sweep(subject, options.sizes, note=print, **settings))
            points += timed
            if timed and not options.json:
                threads = f"{options.threads} thread{'s' * (options.threads != 1)}"
                print(f"{subject.name}: {options.device}, {threads}\n{output.table(timed)}\n", file=report, flush=True)
    if not points:
        raise Error(f"Nothing in {options.target} could be timed.")
    if options.json:
        print(
            json.dumps({"torch": torch.__version__, **settings, "points": list(map(output.to_dict, points))}, indent=2)
        )
    if options.plot:
        output.plot(points, options.plot)
    return 0


def _sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        scale = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}.get(word[-1:].lower(), 1)
        digits = word[:-1] if scale > 1 else word
        if not digits.isdecimal() or not 0 < int(digits) * scale <= 1 << 32:
            raise argparse.ArgumentTypeError(f"{word!r} is not a size from 1 to 4G, such as 4096, 64k or 16M")
        sizes.append(int(digits) * scale)
    return sizes
