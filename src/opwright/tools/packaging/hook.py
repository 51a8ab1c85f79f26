"""The hatchling plugin that puts built operators into a wheel."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from opwright.errors import BuildError
from opwright.tools.packaging import settings


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    PLUGIN_NAME = "opwright"
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        chosen = settings.read(self.config)
        if self.target_name != "wheel" or version == "editable":  # which builds on first use, and so follows edits
            return
        self._scratch = tempfile.TemporaryDirectory(prefix="opwright-wheel-")
        scratch = Path(self._scratch.name)
        files = {file.path: file.distribution_path for file in self.build_config.builder.recurse_included_files()}
        request = {"root": self.root, "files": files, "settings": chosen._asdict()}
        (scratch / "request.json").write_text(json.dumps(request))
        # The project is imported in a process of its own, where no other copy of it can have been imported first.
        command = [sys.executable, "-B", "-m", "opwright.tools.packaging.staging", str(scratch)]
        if status := subprocess.run(command, cwd=scratch, check=False).returncode:
            error = scratch / "error.txt"
            raise BuildError(
                error.read_text("utf-8")
                if error.exists()
                else f"importing and building the project ended with status {status}. The cause is printed above."
            )
        for path in sorted((scratch / "wheel").rglob("*")):
            if path.is_file():
                build_data["force_include"][str(path)] = str(path.relative_to(scratch / "wheel"))
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{re.sub('[-.]', '_', sysconfig.get_platform())}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()


@hookimpl
def hatch_register_build_hook() -> type[Hook]:
    return Hook
