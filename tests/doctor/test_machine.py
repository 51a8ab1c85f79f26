"""`opwright doctor` with no file, on this machine and on ones made faulty."""

import json
import os
import subprocess
import sys
from pathlib import Path

import elftools
import torch

import opwright
from opwright.tools.doctor import examine_file


def doctor(*flags, **environment):
    command = [sys.executable, *flags, "-m", "opwright", "doctor", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    return report, {finding["kind"]: "\n".join(finding["evidence"]) for finding in errors}


def fake_torch(shop, code, version="2.12.0"):
    shop.write("torch/__init__.py", code)
    shop.write("torch/version.py", f"__version__ = '{version}'\ncuda: Optional[str] = '11.8'\n")
    return os.pathsep.join([str(shop.folder), *sys.path])


def test_a_sound_machine_and_the_libraries_that_opwright_builds():
    report, errors = doctor()
    assert errors == {}
    assert report["torch"]["version"] == torch.__version__
    assert report["torch"]["cxx11_abi"] == torch.compiled_with_cxx11_abi()
    assert "cpu" in report["build"]["devices"]
    built = list(Path(report["cache"]["path"]).glob("entries/*/*opwright_*.so"))
    assert any("runtime" in path.name for path in built)
    assert any("doctor" in path.name for path in built)
    for path in built:
        assert examine_file(path).ok, examine_file(path)


def test_without_torch(shop):
    for package in (opwright, elftools):
        (shop.folder / package.__name__).symlink_to(Path(package.__file__).parent)
    report, errors = doctor("-S", PYTHONPATH=str(shop.folder))
    assert list(errors) == ["no-torch"]
    assert report["compiler"]["family"] in ("gcc", "clang")


def test_a_torch_that_crashes(shop):
    report, errors = doctor(PYTHONPATH=fake_torch(shop, "import os; os.kill(os.getpid(), 9)"))
    assert errors == {"broken-torch": "Python was killed: Killed"}
    assert (report["torch"]["version"], report["torch"]["cuda"]) == ("2.12.0", "11.8")


def test_a_torch_that_is_too_old(shop):
    assert list(doctor(PYTHONPATH=fake_torch(shop, "", "2.9.1+cu118"))[1]) == ["old-torch"]


def test_another_libtorch_on_the_library_path(shop):
    other = shop.library("libtorch/libc10.so", "")
    _, errors = doctor(LD_LIBRARY_PATH=str(other.parent))
    if errors:
        assert list(errors) == ["shadowed-library", "broken-torch"]
        assert f"{other} (from LD_LIBRARY_PATH) hides" in errors["shadowed-library"]
    else:
        # Some builds of torch have an RPATH, which comes before LD_LIBRARY_PATH. Then nothing is wrong.
        program = "import torch; print(open('/proc/self/maps').read())"
        maps = subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "LD_LIBRARY_PATH": str(other.parent)}
        )
        assert b"libc10.so" in maps
        assert bytes(other) not in maps


def test_no_compiler_and_an_open_cache(shop):
    shop.folder.chmod(0o777)
    report, errors = doctor(CXX="no-such-compiler", OPWRIGHT_CACHE=str(shop.folder))
    assert list(errors) == ["no-build"]
    assert "CXX names 'no-such-compiler'" in errors["no-build"]
    assert "can be written by other users" in errors["no-build"]
    assert not report["build"]["ok"]
