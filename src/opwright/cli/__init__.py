"""The `opwright` command. Each subcommand is a module here with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from opwright.errors import Error

COMMANDS = {
    "new": "start a project",
    "build": "build a project into a wheel or a shared library",
    "check": "look for bugs in operators",
    "bench": "time operators beside their references",
    "explain": "say how an operator runs, and what would make it faster",
    "doctor": "report on this machine, or say why a file does not build or load",
    "cache": "list or prune the build cache",
    "cmake-dir": "print the folder of the CMake package",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="opwright", description="Turn C++ or CUDA into a complete PyTorch operator.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # some commands import torch, so only the chosen one is loaded
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except Error as error:
        print(f"opwright: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
