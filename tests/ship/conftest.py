import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import opwright
from opwright import cli

PROBE = Path(__file__).parent / "probe"


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, with this opwright importable. `path` goes in front of it."""

    def run(*command, cwd=None, path=(), status=0, **env):
        folders = [*path, Path(opwright.__file__).parent.parent]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **{k: str(v) for k, v in env.items()}}
        result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def nothing_to_build_with(tmp_path_factory):
    """An environment with no compiler, and a cache that not even root can make."""
    blocker = tmp_path_factory.mktemp("blocked") / "file"
    blocker.touch()
    return {"CXX": "no-such-compiler", "OPWRIGHT_CACHE": str(blocker / "cache")}


@pytest.fixture(scope="session")
def unpack():
    def unpack(wheel, folder):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        return folder

    return unpack


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A new project, with the probe as a subpackage that nothing imports."""
    folder = tmp_path_factory.mktemp("a project's (é)") / "shipped-ops"
    assert cli.main(["new", str(folder)]) == 0
    shutil.copytree(PROBE, folder / "src/shipped_ops/late")
    return folder


@pytest.fixture(scope="session")
def wheel(project, run):
    printed = run(sys.executable, "-m", "opwright", "build", project).stdout
    (built,) = (project / "dist").iterdir()
    assert printed.strip() == str(built)
    return built


@pytest.fixture
def site(wheel, unpack, tmp_path):
    """A folder where the wheel is installed, for this test alone."""
    return unpack(wheel, tmp_path / "site")


@pytest.fixture
def late(site):
    return site / "shipped_ops/late"


@pytest.fixture
def declare():
    """Runs a file of declarations in this process."""

    def declare(file):
        spec = importlib.util.spec_from_file_location("declarations", file)
        module = importlib.util.module_from_spec(spec)
        exec(compile(file.read_text(), str(file), "exec"), vars(module))  # a cached .pyc could miss a quick edit
        return module

    return declare
