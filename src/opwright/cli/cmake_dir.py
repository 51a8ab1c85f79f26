"""`opwright cmake-dir`"""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Use it as: cmake -B build -Dopwright_DIR="$(opwright cmake-dir)"'


def run(options: argparse.Namespace) -> int:
    print(Path(__file__).resolve().parent.parent / "cmake")
    return 0
