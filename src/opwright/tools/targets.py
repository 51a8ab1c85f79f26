"""From `file.py[:op]` or `package.module[:op]` to operators and their examples."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from opwright.errors import Error
from opwright.library import Library
from opwright.operator import Operator


@dataclass(frozen=True)
class Target:
    """An opwright operator, or any callable NAME beside which the module has a function `example_NAME`."""

    name: str
    module: ModuleType
    path: str  # an expression that gets it from the module, such as ".mish"
    function: Callable[..., Any]

    @property
    def reference(self) -> Callable[..., Any] | None:
        """The module's `reference_NAME`, if it has one."""
        return getattr(self.module, f"reference_{self.name}", None)

    def example(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What `example_NAME()` returns: a tuple of arguments, a dict of them, or just one. Nothing if it is absent."""
        make = getattr(self.module, f"example_{self.name}", None)
        if make is None:
            return (), {}
        try:
            made = make()
        except Exception as error:
            raise Error(f"example_{self.name}() fails:\n{_describe(error)}") from error
        return ((), made) if isinstance(made, dict) else (made if isinstance(made, tuple) else (made,), {})


def split(target: str) -> tuple[str, str | None]:
    """The file, made absolute, or the module; and the operator's name if one is given."""
    source, colon, name = target.rpartition(":")
    if not colon or not name.isidentifier() or Path(target).is_file():
        source, name = target, ""
    return str(Path(source).resolve()) if _is_path(source) else source, name or None


def find(target: str) -> list[Target]:
    source, wanted = split(target)
    module = load(source)
    found: dict[int, Target] = {}
    members = vars(module)
    for name, value in members.items():
        if isinstance(value, Operator) or (callable(value) and callable(members.get(f"example_{name}"))):
            if name == wanted:
                return [Target(name, module, f".{name}", value)]
            found.setdefault(id(value), Target(name, module, f".{name}", value))
    for variable, library in members.items():
        for name, value in library.operators.items() if isinstance(library, Library) else ():
            found.setdefault(id(value), Target(name, module, f".{variable}.operators[{name!r}]", value))
    chosen = [item for item in found.values() if wanted in (None, item.name)]
    if not chosen:
        names = ", ".join(item.name for item in found.values())
        raise Error(
            f"{source} has no operator{f' called {wanted}' * bool(wanted)}. {f'It has {names}. ' * bool(names)}"
            f"Any other callable needs a function example_{wanted or 'NAME'}() that returns its arguments."
        )
    return chosen


def load(source: str) -> ModuleType:
    """Imports a file with its folder on the path, as Python runs a script, or else a module by its name."""
    path = Path(source).resolve()
    if _is_path(source) and not path.is_file():
        hint = " That is a folder: name a .py file in it, or a module." if path.is_dir() else ""
        raise Error(f"There is no file {source}.{hint}")
    if not _is_path(source) and not all(part.isidentifier() for part in source.split(".")):
        raise Error(f"{source!r} is neither a .py file nor the name of a module.")
    try:
        if _is_path(source):
            return _load_file(path)
        _search(Path.cwd())
        return importlib.import_module(source)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise Error(f"{source} cannot be imported:\n{_describe(error)}") from error


def _load_file(path: Path) -> ModuleType:
    if (path.parent / "__init__.py").is_file() and path.stem.isidentifier():  # its imports may be relative
        root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
        _search(root)
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    _search(path.parent)
    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise Error(f"{path} is not a Python file. Give the .py file that declares the operator.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _is_path(source: str) -> bool:
    return source.endswith(".py") or "/" in source or Path(source).is_file()


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _describe(error: BaseException) -> str:
    """The traceback, without the frames of the importer."""
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__ and "importlib" not in f.filename
    ]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()
