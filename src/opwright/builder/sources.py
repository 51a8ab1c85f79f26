"""Reads source files as text."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
import stat
from pathlib import Path

from opwright.errors import BuildError

RAW_STRING = r'R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)\)(?P=fence)"'
_COMMENT = r"//(?:\\\n|[^\n])*|/\*(?s:.*?)\*/"
_LITERAL = r""""(?:\\(?s:.)|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'"""
_DECLARED = re.compile(rb"\A(?:.*\n)?[ \t]*(?://|/\*).*?\bcoding[:=][ \t]*([-\w.]+)")


def read_source(path: str | os.PathLike[str]) -> str:
    """The text of a source file, with "\\n" line ends. BuildError if it is unreadable, or its encoding is ambiguous."""
    return decode(read_bytes(path), os.fspath(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise BuildError(f"cannot read the source {os.fspath(path)}: it is not a file.")
        return Path(path).read_bytes()
    except OSError as error:
        raise BuildError(f"cannot read the source {os.fspath(path)}: {error.strerror}.") from None


def decode(data: bytes, name: str) -> str:
    data = data.removeprefix(codecs.BOM_UTF8)
    encoding: str = json.detect_encoding(data)  # UTF-8, 16 or 32, by the byte-order mark or the leading zero bytes
    if encoding == "utf-8" and b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return _normalise(data.decode())
        declared = _DECLARED.match(data)
        encoding = declared[1].decode() if declared else os.environ.get("OPWRIGHT_SOURCE_ENCODING", "")
    try:
        text = _normalise(data.decode(encoding)) if encoding else _decode_undeclared(data, name)
    except LookupError:
        raise BuildError(f"{name}: there is no text encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        raise BuildError(f"{name} is not valid {encoding} at byte {error.start}. Save it as UTF-8.") from None
    if "\0" in text:
        raise BuildError(f"{name} holds null bytes, so it is not source text. Save it as UTF-8.")
    return text


def needs_conversion(data: bytes, text: str) -> bool:
    """Whether a compiler, which assumes UTF-8, would read a different program from `data` than `text` is."""
    as_utf8 = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    return text != as_utf8 and without_comments(text) != without_comments(as_utf8)


def _decode_undeclared(data: bytes, name: str) -> str:
    """Accepts GBK, and any other encoding that only comments use."""
    # GB18030 keeps a double-byte character whole. Its second byte can be a backslash, which would join two lines.
    text = _normalise(data.decode("gb18030", "replace"))
    lines = [number for number, line in enumerate(without_comments(text).split("\n"), 1) if not line.isascii()]
    if lines:
        import chardetng_py  # type: ignore[import-untyped]

        guess = chardetng_py.detect(data)
        if guess != "gb18030" or "\ufffd" in text:
            raise BuildError(
                f"{name}:{lines[0]}: the encoding is ambiguous: it is not UTF-8, and may be {guess}. Save the file as "
                "UTF-8, or name its encoding in a first line such as `// coding: cp1252`, or in "
                "OPWRIGHT_SOURCE_ENCODING."
            )
    return text


def _normalise(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


def without_comments(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        return " " + "\n" * match[0].count("\n") if match[0].startswith("/") else match[0]

    return re.sub(f"{_COMMENT}|{RAW_STRING}|{_LITERAL}", replace, text)
