"""`opwright doctor [FILE] [--json]`"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from opwright.tools import doctor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a shared library, a wheel, or a log (- for standard input)"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> int:
    report = doctor.examine_file(options.file) if options.file else doctor.examine_machine()
    text = json.dumps(report.to_json(), indent=2) if options.json else str(report)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))  # a log may hold what the terminal cannot show
    return 0 if report.ok else 1
