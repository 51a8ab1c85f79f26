"""A library's files are read as one unit. This keeps apart what two of them define under one name."""

from __future__ import annotations

import re

from opwright.compiler.frontend.headers import INCLUDE
from opwright.compiler.frontend.syntax import Diagnostic

_REDEFINED = re.compile(r"redefinition of '(\w+)'")
_ONCE = "\n#pragma once\n"


def separate(texts: dict[str, str], errors: list[Diagnostic], main: str) -> bool:
    """Works in place, and returns whether it changed a text. `main` includes all files."""
    before, renamed = dict(texts), set()
    for error in errors:
        name = _REDEFINED.match(error.message)
        later, earlier = error.positions[0], error.previous
        if not name or not earlier or later.file not in texts or earlier.file not in texts:
            continue
        if later == earlier:  # a header with no guard
            texts[later.file] += "" if texts[later.file].endswith(_ONCE) else _ONCE
        elif (name[1], later.file) not in renamed:
            renamed.add((name[1], later.file))
            for file in _includers(texts, later.file) - _includers(texts, earlier.file) - {main}:
                texts[file] = re.sub(
                    rf'(?<![\w/."]){name[1]}\b(?![."/]\w*")', f"{name[1]}_{list(texts).index(later.file)}", texts[file]
                )
    return texts != before


def _includers(texts: dict[str, str], file: str) -> set[str]:
    """The file, and all that include it."""
    found = {file}
    while new := {name for name, text in texts.items() if found & {each[2] for each in INCLUDE.finditer(text)}} - found:
        found |= new
    return found
