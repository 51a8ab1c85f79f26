import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.cpp_extension import include_paths


class Workshop:
    """Builds real libraries in a folder, and asks the real tools what is wrong with them."""

    torch_lib = Path(torch.__file__).parent / "lib"
    torch_include = f"-I{next(folder for folder in include_paths() if Path(folder, 'c10').is_dir())}"  # conda moves it

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def library(self, name, code, *flags):
        source, path = self.write(f"{name}.cpp", code), self.folder / name
        command = ["g++", "-std=c++20", "-shared", "-fPIC", source, "-o", path, f"-Wl,-soname,{path.name}"]
        subprocess.run([*command, "-Wl,--as-needed", *flags], check=True)
        return path

    def stand_in(self, name):
        """Flags that leave a dependency on a library of this name, as linking to it elsewhere would."""
        path = self.library(f"elsewhere/{name}", "", "-nostdlib")
        return "-Wl,--no-as-needed", path, "-Wl,--as-needed"

    def failure(self, *command, **environment):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, env={**os.environ, **environment})
        assert done.returncode != 0
        return (done.stdout + done.stderr).decode()

    def failure_without_torch(self, path, **environment):
        load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        return self.failure(sys.executable, "-S", "-c", load, path, **environment)

    def failure_after_torch(self, path):
        with pytest.raises(OSError) as caught:
            ctypes.CDLL(str(path))
        return str(caught.value)


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)
