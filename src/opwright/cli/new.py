"""`opwright new NAME [--cuda]`"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from opwright.tools.packaging import scaffold


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="NAME", help="the folder to make, whose name is the package's")
    parser.add_argument("--cuda", action="store_true", help="give the kernel CUDA code too")


def run(options: argparse.Namespace) -> int:
    for path in scaffold.create(options.folder, cuda=options.cuda):
        print(path)
    print(f"\nNext, with pytest installed: cd {shlex.quote(str(options.folder))} && pytest && opwright build")
    return 0
