"""Gathers the C++ and CUDA that a loop body may call, so that each of its derivatives is made from the same text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from opwright.builder.recipe import Options
from opwright.builder.sources import read_source
from opwright.compiler.frontend.headers import INCLUDE, PROVIDED, SYSTEM, WITH_CUDA
from opwright.declare.spec import Text
from opwright.program.targets import preprocessing


def gather(files: Iterable[Path], cuda_files: Iterable[Path], code: Text, options: Options) -> tuple[Text, ...]:
    """First a text that has the macros of the flags and includes the files; then all files; and last `code`.

    Each #include of one of those files is given its full path.
    """
    flags = list(preprocessing(options.cflags))
    listed = (re.fullmatch("(?:-I|-isystem)(.*)", flag) for flag in flags)
    folders = [*options.include_dirs, *(Path(match[1]) for match in listed if match)]
    texts: dict[Path, str] = {}
    included: dict[Path | None, list[Path]] = {}

    def resolved(text: str, owner: Path | None) -> str:
        def follow(match: re.Match[str]) -> str:
            bracket, name = match.groups()
            beside = [owner.parent] if owner and bracket == '"' else []
            is_provided = PROVIDED.fullmatch(name) and (bracket == "<" or "/" in name)
            if header := _find(name, beside if is_provided else [*beside, *folders]):
                included.setdefault(owner, []).append(add(header))
                return f'#include "{header}"'
            # A package's headers serve its kernels. A body that needs one of its names is refused for that.
            return "" if options.packages and not _find(name, [*map(Path, SYSTEM)]) else match[0]

        return INCLUDE.sub(follow, text)

    def add(path: Path) -> Path:
        if path not in texts:
            texts[path] = ""
            texts[path] = resolved(read_source(path), path)
        return path

    def roots(paths: Iterable[Path]) -> str:
        """A file that another one includes is read there, where it has what it needs."""
        kept = [add(path.resolve()) for path in paths]
        for path in list(kept):
            if path in _reached(included, [None, *(each for each in kept if each != path)]):
                kept.remove(path)
        return "".join(f'#include "{path}"\n' for path in kept)

    last, files, cuda_files = code._replace(text=resolved(code.text, None)), list(files), list(cuda_files)
    first = roots(files)
    if cuda_files:
        first = f"#ifdef {WITH_CUDA}\n{roots([*files, *cuda_files])}#else\n{first}#endif\n"
    return (Text(_macros(flags) + first), *(Text(text, str(path)) for path, text in texts.items()), last)


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    return next((path.resolve() for folder in folders if (path := folder / name).is_file()), None)


def _reached(included: dict[Path | None, list[Path]], waiting: list[Path | None]) -> set[Path]:
    found: set[Path] = set()
    while waiting:
        new = set(included.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def _macros(flags: Sequence[str]) -> str:
    lines = []
    for flag in flags:
        name, equals, value = flag[2:].partition("=")
        if flag.startswith(("-D", "-U")):
            lines.append(f"#define {name} {value if equals else 1}\n" if flag[1] == "D" else f"#undef {name}\n")
    return "".join(lines)
