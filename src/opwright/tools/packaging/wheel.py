"""Builds a project's wheel in this environment, as `pip wheel --no-build-isolation` would."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from hatchling.plugin.manager import PluginManager

from opwright.errors import BuildError
from opwright.tools.packaging import hook, settings


def build(project: Path, folder: Path) -> Path:
    """Returns the wheel, which is in `folder`."""
    description = project / "pyproject.toml"
    if not description.is_file():
        raise BuildError(f"there is no {description}. Name a project's folder, or start one with `opwright new NAME`.")
    plugins = PluginManager()
    plugins.manager.register(hook, "opwright")  # also where opwright is only on PYTHONPATH, and has no entry point
    try:
        builder = WheelBuilder(str(project.absolute()), plugin_manager=plugins)
        if "opwright" not in builder.config.hook_config:
            raise BuildError(f"{description} needs the table {settings.TABLE}. Add that line; the table may be empty.")
        with tempfile.TemporaryDirectory(prefix="opwright-dist-") as scratch:
            (built,) = map(Path, builder.build(directory=scratch, versions=["standard"]))
            folder.mkdir(parents=True, exist_ok=True)
            return Path(shutil.move(built, folder / built.name))
    except (OSError, TypeError, ValueError) as error:  # which is how hatchling reports a bad description
        raise BuildError(f"cannot build {project}: {error}") from error
