"""Checks in a worker process, so that a crash or a hang becomes a finding.

When the worker dies, a new one repeats the check, and on reaching the fatal call reports it instead of making it.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from opwright.errors import Error
from opwright.tools.check.report import Report

_BUILD_SECONDS = 1800  # importing the target may compile an extension
_START = "import sys; sys.path[:] = sys.argv[1:]; from opwright.tools.check.worker import main; main()"


class _Died(Exception):
    def __init__(self, kind: str, what: str) -> None:
        self.kind, self.what = kind, what


def check_target(
    target: str,
    *,
    seed: int = 0,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    backend: str = "aot_eager",
    huge: bool = False,
    timeout: float = 120,
    progress: Callable[[str, str], None] = lambda operator, probe: None,
) -> Iterator[Report]:
    """A report for each operator of `file.py[:op]`. `timeout` is the seconds that one call may take."""
    if not 0 < timeout < 1e8:
        raise Error(f"The timeout must be a positive number of seconds; got {timeout}.")
    job: dict[str, Any] = {"target": target, "seed": seed, "backend": backend, "huge": huge, "done": 0, "fatal": {}}
    job |= {"only": None if only is None else list(only), "skip": list(skip)}
    deaths: list[str] = []  # the probes of the current operator in which the worker died
    while True:
        operator, last = "", None
        try:
            with closing(_events(job, timeout)) as events:
                for event in events:
                    if "error" in event:
                        raise Error(event["error"])
                    if "end" in event:
                        return
                    if "report" in event:
                        job |= {"done": job["done"] + 1, "fatal": {}}
                        deaths, last = [], None
                        yield Report.from_dict(event["report"])
                        continue
                    operator = event.get("operator", operator)
                    if last is None or last["probe"] != event["probe"]:
                        progress(operator, event["probe"])
                    last = event
        except _Died as death:
            if last is None or last["call"] == "prepare" or deaths.count(last["probe"]) > 1:
                doing = (
                    f"checking {operator}" if last and last["call"] != "prepare" else f"preparing {operator or target}"
                )
                raise Error(f"While {doing}, the worker {death.what}.") from None
            # A second death in one probe, at another call, means a damaged heap: give the whole probe up.
            job["fatal"][last["probe"] if last["probe"] in deaths else last["call"]] = [death.kind, death.what]
            deaths.append(last["probe"])


def _events(job: dict[str, Any], timeout: float) -> Generator[dict[str, Any], None, None]:
    readable, writable = os.pipe()
    with os.fdopen(readable, "rb", buffering=0) as pipe:
        try:
            # What the operator prints goes to standard error, and leaves the report alone on standard output.
            worker = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path], stdin=subprocess.PIPE, stdout=2, pass_fds=[writable]
            )
        finally:
            os.close(writable)
        try:
            assert worker.stdin is not None
            with worker.stdin:
                worker.stdin.write(json.dumps({**job, "pipe": writable}).encode())
            pending, patience = b"", max(timeout, _BUILD_SECONDS)
            while True:
                if not _wait(pipe.fileno(), worker.pid, patience):
                    raise _Died("hang", f"does not return within {patience:g} seconds")
                if not (data := pipe.read(1 << 16)):
                    raise _Died("crash", _cause_of_death(worker.wait()))
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    event = json.loads(line)
                    patience = max(timeout, _BUILD_SECONDS) if event.get("building") else timeout
                    yield event
        finally:
            worker.kill()
            worker.wait()


def _wait(pipe: int, pid: int, patience: float) -> bool:
    """Whether the worker speaks in time. The clock stops while it has a child, such as a compiler."""
    idle = waited = 0.0
    step = min(patience, 0.5)
    while not select.select([pipe], [], [], step)[0]:
        waited += step
        idle += 0 if _has_child(pid) else step
        if idle >= patience or waited >= patience + _BUILD_SECONDS:
            return False
    return True


def _has_child(pid: int) -> bool:
    try:
        return any(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    except OSError:
        return False


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"ends the process with status {status}"
    name = next((member.name for member in signal.Signals if member == -status), f"signal {-status}")
    return (
        f"dies of {name} ({'killed, perhaps for want of memory' if name == 'SIGKILL' else signal.strsignal(-status)})"
    )
