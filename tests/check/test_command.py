"""`opwright check`, and its worker."""

import json
import signal
import subprocess
import sys

import pytest

from opwright.cli import main
from opwright.errors import Error
from opwright.tools import targets

OPERATORS = """
import torch
import opwright as ow

lib = ow.Library("command")
print("importing")

@lib.elementwise("return x * x;")
def square(x: torch.Tensor) -> torch.Tensor: ...

def halve(x):
    return x / 2

def reference_halve(x):
    return x / 3

def example_halve():
    return torch.randn(3)
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "it's: here" / "my ops.py"
    path.parent.mkdir()
    path.write_text(OPERATORS)
    return path


def reports(capfd):
    return json.loads(capfd.readouterr().out)["reports"]


def paste(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)


def test_json_progress_and_exit_status(file, capfd):
    assert main(["check", str(file), "--json", "--only", "layouts"]) == 1
    out, err = capfd.readouterr()
    square, halve = json.loads(out)["reports"]
    assert (square["name"], square["ok"], halve["name"], halve["ok"]) == ("command::square", True, "halve", False)
    assert "importing" in err and "checking halve" in err
    assert paste(halve["findings"][0]["reproducer"]).stderr.splitlines()[-1].startswith("AssertionError")


def test_one_sound_operator(file, capfd):
    assert main(["check", f"{file}:square", "--only", "gradient"]) == 0
    assert capfd.readouterr().out.startswith("command::square: no findings")


def test_a_crash_is_a_finding_and_the_check_goes_on(capfd):
    assert main(["check", "check.corpus.handwritten:reads_null_when_empty", "--json", "--only", "sizes,values"]) == 1
    (report,) = reports(capfd)
    (finding,) = report["findings"]
    assert finding["kind"] == "crash" and "shape (0,)" in finding["message"] and "SIGSEGV" in finding["message"]
    assert next(row["cases"] for row in report["rows"] if row["probe"] == "values") > 10
    script = f"import resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); sys.path[:] = {sys.path}\n"
    assert paste(script + finding["reproducer"]).returncode == -signal.SIGSEGV


@pytest.mark.slow
def test_a_hang_is_a_finding(capfd):
    assert (
        main(["check", "check.corpus.handwritten:never_ends_on_infinity", "--json", "--only=values", "--timeout=15"])
        == 1
    )
    (finding,) = reports(capfd)[0]["findings"]
    assert finding["kind"] == "hang" and "infinity" in finding["message"]


def test_a_target_that_dies_on_import(tmp_path, capfd):
    (tmp_path / "dies.py").write_text("import os; os._exit(3)")
    assert main(["check", str(tmp_path / "dies.py")]) == 2
    assert "ends the process with status 3" in capfd.readouterr().err


@pytest.fixture
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("{file}:cube", "no operator called cube. It has square, halve"),
        ("{file}.missing.py", "There is no file"),
        ("no_such_module", "No module named 'no_such_module'"),
        ("what?", "neither a .py file nor"),
        ("json", "has no operator"),
    ],
)
def test_a_bad_target_is_explained(file, target, message, own_path):
    with pytest.raises(Error, match=message):
        targets.find(target.format(file=file))


def test_a_file_does_not_replace_a_module_of_its_name(tmp_path, own_path):
    (tmp_path / "json.py").write_text("def op(x): ...\ndef example_op(): return {'x': 1}")
    (target,) = targets.find(str(tmp_path / "json.py"))
    assert target.example() == ((), {"x": 1})
    assert sys.modules["json"] is json
