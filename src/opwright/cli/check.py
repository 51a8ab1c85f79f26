"""`opwright check TARGET`"""

from __future__ import annotations

import argparse
import json
import sys

from opwright.tools.check.isolation import check_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="file.py or a module's name; add :op for one operator")
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")
    parser.add_argument("--seed", type=int, default=0, help="chooses the random inputs (default: 0)")
    parser.add_argument("--only", type=_names, metavar="A,B", help="run only these probes (the rows of the report)")
    parser.add_argument("--skip", type=_names, default=[], metavar="A,B", help="leave these probes out")
    parser.add_argument("--backend", default="aot_eager", help="for torch.compile (default: aot_eager)")
    parser.add_argument("--huge", action="store_true", help="also try more than 2^31 elements; needs 8 GiB or more")
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="a longer call is a hang (default: 120)"
    )


def run(options: argparse.Namespace) -> int:
    settings = {name: getattr(options, name) for name in ("seed", "only", "skip", "backend", "huge", "timeout")}
    progress, reports = _Progress(), []
    try:
        for report in check_target(options.target, progress=progress.show, **settings):
            progress.clear()
            reports.append(report)
            if not options.json:
                print(report, end="\n\n", flush=True)
    finally:
        progress.clear()
    failed = [report.name for report in reports if not report.ok]
    if options.json:
        print(json.dumps({"ok": not failed, "reports": [report.to_dict() for report in reports]}, indent=2))
    elif len(reports) > 1:
        print(f"{len(reports) - len(failed)} of {len(reports)} passed.", f"Failed: {', '.join(failed)}" * bool(failed))
    return int(bool(failed))


def _names(text: str) -> list[str]:
    return text.split(",")


class _Progress:
    """One line that changes on a terminal; in a log, a line for each operator."""

    def __init__(self) -> None:
        self.operator = ""

    def show(self, operator: str, probe: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\033[Kchecking {operator}: {probe}", end="", file=sys.stderr, flush=True)
        elif operator != self.operator:
            print(f"checking {operator}", file=sys.stderr, flush=True)
        self.operator = operator

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)
