"""`opwright explain TARGET`"""

from __future__ import annotations

import argparse
import contextlib
import sys

from opwright.errors import Error
from opwright.operator import Operator
from opwright.tools import targets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="file.py or a module's name; add :op for one operator")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="cuda needs no GPU (default: that of the example)")


def run(options: argparse.Namespace) -> int:
    texts = []
    with contextlib.redirect_stdout(sys.stderr):  # the target may print
        for target in targets.find(options.target):
            if isinstance(target.function, Operator):
                args, kwargs = target.example()
                texts.append(target.function.explain(*args, device=options.device, **kwargs))
                if not args and not kwargs:
                    texts[-1] += f"\nThese are small made-up shapes. For yours, define example_{target.name}().\n"
    if not texts:
        raise Error(f"{options.target} has no opwright operator to explain.")
    print("\n\n".join(texts), end="")
    return 0
