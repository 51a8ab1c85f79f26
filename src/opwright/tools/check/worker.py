"""The process in which `opwright check` runs operators. It tells its parent of each call before making it."""

from __future__ import annotations

import importlib
import json
import os
import resource
import sys
from typing import Any, TextIO

import torch

from opwright.errors import Error
from opwright.tools import targets
from opwright.tools.check import driver
from opwright.tools.check.origins import Origin
from opwright.tools.check.session import Options


def serve(job: dict[str, Any], pipe: TextIO) -> None:
    def send(**event: Any) -> None:
        print(json.dumps(event), file=pipe, flush=True)

    importlib.import_module("torch._dynamo")  # now, or the first call would be timed for it
    source = targets.split(job["target"])[0]
    setup = ("from opwright.tools.targets import load", f"module_ = load({source!r})")
    probes = driver.choose_probes(job["only"], job["skip"])
    torch.manual_seed(job["seed"])  # for the parameters of a Module, and for examples
    for index, target in enumerate(targets.find(job["target"])):
        if index < job["done"]:
            continue
        send(operator=target.name, probe="example", label="the example", call="prepare", building=True)
        torch.manual_seed(job["seed"])
        args, kwargs = target.example()
        reference = Origin(setup, f"module_.reference_{target.name}") if target.reference else None
        origins = (Origin(setup, f"module_{target.path}"), reference)
        subject = driver.prepare(target.function, args, kwargs, target.reference, (), job["seed"], origins)
        fatal = {call: (kind, what) for call, (kind, what) in job["fatal"].items()} if index == job["done"] else {}
        options = Options(job["seed"], job["backend"], job["huge"], fatal)
        report = driver.run_probes(
            subject, options, probes, lambda p, label, call: send(probe=p, label=label, call=call)
        )
        if not subject.spec:
            report.name = target.name
        send(report=report.to_dict())


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is an expected outcome here
    job = json.loads(sys.stdin.read())
    os.set_inheritable(job["pipe"], False)
    with os.fdopen(job["pipe"], "w") as pipe:
        try:
            serve(job, pipe)
            print(json.dumps({"end": True}), file=pipe)
        except Error as error:
            print(json.dumps({"error": str(error)}), file=pipe)
    sys.stdout.flush()
    os._exit(0)  # all is said, and a damaged heap may not survive the interpreter's shutdown
