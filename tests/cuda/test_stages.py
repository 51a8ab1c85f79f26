"""scripts/gpu and the GPU benchmark, as far as a machine with no GPU can tell. CI also rehearses every stage."""

import argparse
import runpy
import subprocess
import sys

import pytest
import torch


def gpu(root, *arguments):
    return subprocess.run([sys.executable, root / "scripts/gpu", *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_each_gpu_test_is_in_one_stage(root):
    def collect(*paths):
        command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", *paths]
        return [line for line in subprocess.check_output(command, cwd=root, text=True).splitlines() if "::" in line]

    stages = runpy.run_path(root / "scripts/gpu")["STAGES"].values()
    staged = [test for stage in stages if hasattr(stage, "paths") for test in collect(*stage.paths)]
    assert sorted(staged) == sorted(collect())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_no_gpu_is_a_failure(root, tmp_path):
    done = gpu(root, "--results", tmp_path)
    assert (done.returncode, done.stderr) == (1, "scripts/gpu: no GPU is visible to torch. --rehearse needs none.\n")


def test_a_stage_that_runs_out_of_time_does_not_end_the_others(root, tmp_path):
    done = gpu(root, "streams", "loops", "--rehearse", "--minutes", "0.001", "--results", tmp_path)
    outcomes = [line.partition(" after")[0] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert (done.returncode, outcomes) == (1, ["streams: OUT OF TIME", "loops: OUT OF TIME"])


def test_missing_packages_are_named(root):
    done = subprocess.run([sys.executable, "-I", "-S", root / "scripts/gpu"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.split("Install them: ")[1].split() == ["torch", *gpu(root, "--packages").stdout.split()]


@pytest.mark.slow
def test_a_row_that_crashes_does_not_end_the_benchmark(root, tmp_path, monkeypatch):
    (tmp_path / "crashing.py").write_text("import os\ndef row(name, *_): return os._exit(1) if name == 'a' else name")
    monkeypatch.syspath_prepend(root / "benchmarks")
    monkeypatch.syspath_prepend(tmp_path)
    import crashing
    from gpu import each_row

    options = argparse.Namespace(only=None, emulate=False)
    assert list(each_row(crashing.row, "ab", "float32", options)) == [None, "b"]
