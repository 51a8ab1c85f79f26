"""Writes a small project that works as it is."""

from __future__ import annotations

import keyword
import re
import sys
from pathlib import Path

from opwright import __version__
from opwright.errors import Error

_TEMPLATES = Path(__file__).parent / "templates"
# Where each template goes. In them, a line that ends in @cuda or @cpu is only for that kind of project.
_PLACES = {
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "pyproject.toml": "pyproject.toml",
    "init.py": "src/@package@/__init__.py",
    "kernels.cpp": "src/@package@/kernels.cpp",
    "kernels.cu": "src/@package@/kernels.cu",
    "test.py": "tests/test_operators.py",
}
_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?")
# What the project imports, and what is in torch.ops already.
_TAKEN = (
    *("opwright", "torch", "numpy", "pytest", "tests"),
    *("aten", "prim", "prims", "higher_order", "import_module", "load_library", "loaded_libraries"),
)


def create(folder: Path, *, cuda: bool = False) -> list[Path]:
    """Returns the new files. If any of them exists, nothing is written."""
    project = folder.absolute().name
    package = _package_name(project)
    values = {"project": project, "package": package, "version": __version__}
    files = {
        folder / _fill(place, values, cuda): _fill((_TEMPLATES / f"{name}.in").read_text("utf-8"), values, cuda)
        for name, place in _PLACES.items()
        if cuda or not name.endswith(".cu")
    }
    try:
        for path in files:
            if path.is_symlink() or path.exists():
                raise Error(f"{path} exists already, so nothing was written. Choose another name, or move it away.")
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise Error(f"cannot write {error.filename or folder}: {error.strerror}.") from None
    return list(files)


def _package_name(project: str) -> str:
    package = project.replace("-", "_")
    if not _NAME.fullmatch(project) or keyword.iskeyword(package):
        raise Error(
            f"{project!r} cannot name a package. Use up to 64 ASCII letters, digits, _ and -, "
            "starting with a letter and ending with a letter or digit, and no keyword of Python."
        )
    if package.lower() in _TAKEN or package in sys.stdlib_module_names:
        raise Error(f"{project!r} cannot name a package, since Python or torch uses that name. Choose another.")
    return package


def _fill(text: str, values: dict[str, str], cuda: bool) -> str:
    text = re.sub(rf"^.*@{'cpu' if cuda else 'cuda'}\n", "", text, flags=re.MULTILINE)
    text = re.sub(r" ?@(cpu|cuda)$", "", text, flags=re.MULTILINE)
    return re.sub(r"@(project|package|version)@", lambda match: values[match[1]], text)
