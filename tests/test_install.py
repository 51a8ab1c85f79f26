"""The quick start, from a copy of opwright that was installed outside the checkout."""

import os
import subprocess
import sys

import pytest


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_quick_start(root, tmp_path, source):
    pip, site = [sys.executable, "-m", "pip"], tmp_path / "site"
    flags = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *flags, "--wheel-dir", tmp_path, root)
    elif not (root / ".git").exists():
        pytest.skip("this is not a git checkout")
    run(*pip, "install", *flags, "--target", site, next(tmp_path.glob("*.whl"), f"git+{root.as_uri()}"))

    package = root / "src/opwright"
    shipped = [path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    if source == "wheel":
        assert [path for path in shipped if not (site / "opwright" / path.relative_to(package)).exists()] == []
    script = (root / "examples/quickstart.py").read_text() + "print(ow.__file__)"
    environment = {**os.environ, "PYTHONPATH": str(site), "OPWRIGHT_CACHE": str(tmp_path / "cache")}
    output = run(sys.executable, "-c", script, cwd=tmp_path, env=environment)
    assert "gradient: tensor([-0.0538, -0.1084,  0.6000,  1.0693,  1.0044])" in output
    assert str(site) in output
