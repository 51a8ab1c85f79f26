"""What a build read, so that a later start can tell whether its result still holds."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

# A file can change twice within one tick of its file system's clock, so a young stamp proves nothing.
_SETTLED_NS = 2_000_000_000

# Paths are strings here: a warm start checks thousands of them, and pathlib would take most of its time.


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_file(path: str | os.PathLike[str]) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return digest(file.read())
    except OSError:
        return None


def stamp(path: str) -> list[int]:
    """Changes whenever the file does, even if its modification time is put back. Empty if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return []
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def _settled_stamp(path: str) -> list[int] | None:
    found = stamp(path)
    return found if found and found[0] < time.time_ns() - _SETTLED_NS else None


@dataclass
class Inputs:
    files: dict[str, tuple[str | None, list[int] | None]] = field(default_factory=dict)  # digest and stamp
    own: set[str] = field(default_factory=set)  # those of the files that are not the system's
    absent: set[str] = field(default_factory=set)  # a file at one of these paths would have been read instead

    def add(self, path: str, *, own: bool = False) -> None:
        settled = _settled_stamp(path)
        self.files[path] = (digest_file(path), settled)
        if own:
            self.own.add(path)

    @classmethod
    def union(cls, parts: Iterable[Inputs]) -> Inputs:
        whole = cls()
        for part in parts:
            for path, state in part.files.items():
                # Two units that saw different versions of a file: no file has the empty digest.
                agreed = whole.files.get(path, state)[0] == state[0]
                whole.files[path] = state if agreed else ("", None)
            whole.own |= part.own
            whole.absent |= part.absent
        return whole

    def changed(self) -> str | None:
        """A path that is no longer as it was, if there is one."""
        for path, (content, settled) in self.files.items():
            if (settled is None or stamp(path) != settled) and digest_file(path) != content:
                return path
        return next((path for path in self.absent if os.access(path, os.F_OK)), None)

    def to_json(self) -> dict[str, Any]:
        return {"files": self.files, "own": sorted(self.own), "absent": sorted(self.absent)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Inputs:
        return cls(data["files"], set(data["own"]), set(data["absent"]))
