"""The manifest of the shared libraries built for one `Library`. It is stored with them, beside the declaring file.

Every later release must open format 1. That fixes the JSON below, `declaration.digest`, the functions of
runtime/exports.cpp, `opwright_open_<name>`, the raw schema, the keys and parameters of derivatives, and the words by
which a runtime says that it has no code for a call. Nothing else is shared: a wheel brings its own runtime.

Format 2 is written only where a loop operator saves values. Its saves may be integers, and their numbers mean something
only to the wheel's own code. A reader of format 1 would take them for its own.
"""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opwright import __version__
from opwright.errors import LoadError
from opwright.program.prebuilt import declaration

FORMAT = 2
NAME = "manifest.json"


class Binary(NamedTuple):
    """One shared library. The manifest has no digest of it, since auditwheel and strip rewrite it."""

    file: str
    isa: str
    target: str = "cpu"
    keys: tuple[str, ...] = ()  # of a module: the operator and the derivatives that it holds, for every dtype


class Shipped(NamedTuple):
    """One operator."""

    declaration: str  # a digest
    files: dict[str, str]  # the digests of its sources and headers, by their paths from the declaring folder
    modules: tuple[Binary, ...]
    analysis: dict[str, Any] | None = None  # of a loop operator; see Form.analysis


class Manifest(NamedTuple):
    runtimes: tuple[Binary, ...]
    operators: dict[str, Shipped]


def folder_name(library: str) -> str:
    return f"_opwright_{library}"


def write(folder: Path, manifest: Manifest) -> None:
    operators = {
        name: {
            "declaration": shipped.declaration,
            "files": shipped.files,
            "modules": [module._asdict() for module in shipped.modules],
            **({"findings": shipped.analysis} if shipped.analysis else {}),
        }
        for name, shipped in manifest.operators.items()
    }
    runtimes = [{"file": runtime.file, "isa": runtime.isa} for runtime in manifest.runtimes]
    has_saves = any(shipped.analysis and shipped.analysis["saved"] for shipped in manifest.operators.values())
    data = {"format": FORMAT if has_saves else 1, "opwright": __version__, "runtimes": runtimes, "operators": operators}
    (folder / NAME).write_text(json.dumps(data, indent=1) + "\n", "ascii")


def read(folder: Path) -> Manifest:
    path = folder / NAME
    try:
        data = json.loads(path.read_bytes())
        if _typed(data["format"], int) > FORMAT:
            raise LoadError(
                f"{path} has format {data['format']}, from opwright {data.get('opwright')}, and opwright "
                f"{__version__} reads formats up to {FORMAT}. Upgrade opwright."
            )
        if data["format"] < 1:
            raise ValueError(f"there is no format {data['format']}")
        operators = {name: _shipped(item) for name, item in _typed(data["operators"], dict).items()}
        return Manifest(_binaries(data["runtimes"]), operators)
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from None
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged(path, error) from None


def damaged(path: Path, reason: object) -> LoadError:
    return LoadError(f"{path} is damaged: {reason}. Reinstall the package that it belongs to.")


def changed_file(home: Path, files: Mapping[str, str]) -> Path | None:
    for name, digest in files.items():
        path = home / name
        try:
            if declaration.of_bytes(path.read_bytes()) != digest:
                return path
        except (FileNotFoundError, NotADirectoryError):
            continue  # a wheel may leave out its sources
        except (OSError, ValueError) as error:
            raise damaged(path, error) from None
    return None


def check_whole(path: Path) -> None:
    """The dynamic loader maps a file that was cut short without complaint, and the process dies on touching it."""
    try:
        with path.open("rb") as file:
            magic, programs, size, count = struct.unpack("=5s27xQ14xHH", file.read(58))
            if magic != b"\x7fELF\x02":
                raise ValueError("it is no 64-bit library")
            file.seek(programs)
            extents = struct.iter_unpack("=8xQ16xQ16x", file.read(size * count))
            if max(map(sum, extents)) > file.seek(0, os.SEEK_END):
                raise ValueError("it was cut short")
    except (OSError, ValueError, OverflowError, struct.error) as error:
        raise damaged(path, error) from None


def _shipped(data: Any) -> Shipped:
    files = {path: _typed(digest, str) for path, digest in _typed(data["files"], dict).items()}
    if analysis := data.get("findings"):
        saved = [_typed(position, int) for position in _typed(analysis["saved"], list)]
        integers = [_typed(position, int) for position in _typed(analysis.get("integers", []), list)]
        items = [_typed(name, str) for name in _typed(analysis.get("items", []), list)]
        analysis = {"saved": saved, "integers": integers, "items": items, "batched": _typed(analysis["batched"], bool)}
    return Shipped(_typed(data["declaration"], str), files, _binaries(data["modules"]), analysis)


def _binaries(items: Any) -> tuple[Binary, ...]:
    binaries = []
    for item in _typed(items, list):
        if "/" in _typed(item["file"], str):
            raise ValueError(f"{item['file']} lies in another folder")
        keys = tuple(_typed(key, str) for key in _typed(item.get("keys", []), list))
        binaries.append(Binary(item["file"], _typed(item["isa"], str), _typed(item.get("target", "cpu"), str), keys))
    if not binaries:
        raise ValueError("a list of libraries is empty")
    return tuple(binaries)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is no {kind.__name__}")
    return value
