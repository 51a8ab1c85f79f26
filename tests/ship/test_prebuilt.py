"""An installed wheel, opened in this process."""

import json
import platform
import shutil
import subprocess
import sys
import warnings

import pytest
import torch
from torch.func import grad, jacfwd, jacrev

import opwright as ow
from opwright.builder.toolchain import isa

X = torch.tensor([1.0, -2.0, 3.0])


@pytest.fixture
def no_compiler(monkeypatch, nothing_to_build_with):
    for name, value in nothing_to_build_with.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def _no_unexpected_rebuild():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*built anew")
        yield


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def third(op):
    return grad(grad(grad(op)))(torch.tensor(3.0))


def test_lists_strides_and_seeds_ship(late, declare, no_compiler):
    xs = [torch.zeros(4)[::2], torch.zeros(1)]
    assert declare(late / "probe.py").jitter(xs, torch.tensor(0)) == [2, 1]
    assert xs[0][0] == xs[1][0] == 0x6627E8 / 2**24  # the first word of Philox for zeros


@pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
def test_the_best_code_that_may_run_is_chosen(late, declare, no_compiler, monkeypatch, capfd, level):
    monkeypatch.setenv("OPWRIGHT_ISA", level)
    monkeypatch.setenv("PROBE_VERBOSE", "1")
    best = ["baseline", "avx2", "avx512"].index(isa.host())
    probe = declare(late / "probe.py")
    assert probe.facts(X).tolist() == [min(best, 1), min(best, 1), 7]
    assert torch.equal(probe.quartic(X), 2 * X**4)
    assert capfd.readouterr().err == f"constructed at level {min(best, 1)}\nconstructed at level {best}\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several instruction sets")
def test_an_old_processor_gets_the_baseline(late, declare, no_compiler, monkeypatch):
    monkeypatch.setattr(isa, "features", lambda: frozenset({"sse2", "avx", "avx2"}))  # but no fma
    assert declare(late / "probe.py").facts(X).tolist() == [0, 0, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_every_derivative_to_second_order_is_there(late, declare, no_compiler, dtype):
    op, x = declare(late / "probe.py").quartic, X.to(dtype)
    for inner in (jacrev, jacfwd):
        assert torch.equal(inner(op)(x).diagonal(), 8 * x**3)
        for outer in (jacrev, jacfwd):
            assert torch.equal(outer(inner(op))(x).sum((0, 1)), 24 * x**2)


def test_a_check_leaves_out_what_needs_a_compiler(late, declare, no_compiler):
    report = ow.check(declare(late / "probe.py").quartic, only=["cuda"])
    assert report.ok
    assert any("does not hold emulated code" in reason for reason in report.untried)


def test_a_third_derivative_is_built(late, declare):
    assert third(declare(late / "probe.py").quartic) == 48 * 3


def test_a_third_derivative_says_why_it_cannot_be_built(late, declare, no_compiler):
    op = declare(late / "probe.py").quartic
    with pytest.raises(ow.LoadError, match=r"does not hold this derivative of order 3, .*no-such-compiler"):
        third(op)
    assert torch.equal(op(X), 2 * X**4)


def test_a_third_derivative_never_comes_from_other_sources(late, declare):
    op = declare(late / "probe.py").quartic
    op(X)
    edit(late / "include/factor.h", "2", "5")
    with pytest.raises(ow.LoadError, match=r"factor\.h has changed since the operator was first loaded"):
        third(op)


@pytest.mark.parametrize("emulated_first", [False, True])
def test_code_built_here_runs_beside_the_shipped_code(site, declare, emulated_first):
    op = declare(site / "shipped_ops/__init__.py").swish
    for emulated in (emulated_first, not emulated_first) * 2:
        if emulated:
            with ow.emulate_cuda():
                result = op(X, 2.0)
        else:
            result = op(X, 2.0)
        torch.testing.assert_close(result, X * torch.sigmoid(2 * X))
    native = op._operation.execute
    assert native._runtime._name != native._twin._runtime._name


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_loop_operator_needs_neither_its_sources_nor_a_compiler(late, declare, no_compiler, dtype):
    (late / "probe.cpp").unlink()
    op, x = declare(late / "probe.py").squared_sum, X.to(dtype)
    assert op._spec.saves and op._spec.form.batch_group  # from the manifest, since the body cannot be read
    assert op(x) == 16
    for inner in (jacrev, jacfwd):
        assert inner(op)(x).tolist() == [16] * 3
        for outer in (jacrev, jacfwd):
            assert outer(inner(op))(x).tolist() == [[8] * 3] * 3


def test_a_shipped_loop_operator_does_not_load_libclang(late):
    script = """if True:
        import sys, torch
        sys.modules["clang"] = None
        import probe
        assert torch.func.grad(probe.squared_sum)(torch.ones(3)).tolist() == [24] * 3"""
    done = subprocess.run([sys.executable, "-c", script], cwd=late, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_sources_may_be_left_out(late, declare, no_compiler):
    (late / "probe.cpp").unlink()
    shutil.rmtree(late / "include")
    probe = declare(late / "probe.py")
    probe.lib.build("cpu")
    assert torch.equal(probe.quartic(X), 2 * X**4)


def test_python_may_change_freely(late, declare, no_compiler):
    edit(late / "probe.py", "pad: int = 0", "pad: int = 2")
    edit(late / "probe.py", "import torch\n", "# moved down\n\nimport torch\n")
    assert declare(late / "probe.py").shift(torch.zeros(3), X).tolist() == [211, 208, 213, 0, 0]


@pytest.mark.parametrize(
    ("file", "old", "new", "blamed"),
    [
        ("probe.py", "* x * x * x", "* x", "the declaration"),
        ("probe.py", "include_dirs=", 'cflags=["-DA"], include_dirs=', "the declaration"),
        ("probe.py", "quartic(x: Tensor)", "quartic(x: Tensor, a: float = 1.0)", "the declaration"),
        ("probe.cpp", "FACTOR * x", "x", r"probe\.cpp"),
        ("include/factor.h", "2", "5", r"factor\.h"),
    ],
)
def test_a_stale_library_is_not_used(late, declare, no_compiler, file, old, new, blamed):
    edit(late / file, old, new)
    op = declare(late / "probe.py").quartic
    with pytest.warns(UserWarning, match=blamed), pytest.raises(ow.LoadError, match=f"{blamed} has changed"):
        op(X)
    with pytest.raises(ow.LoadError, match=f"{blamed} has changed"):
        op(X)


def test_a_stale_library_is_replaced_by_a_build(late, declare):
    edit(late / "include/factor.h", "2", "5")
    op = declare(late / "probe.py").quartic
    with pytest.warns(UserWarning, match="built anew"):
        assert torch.equal(op(X), 5 * X**4)
    assert grad(op)(torch.tensor(2.0)) == 20 * 2**3


def changed(**fields):
    return lambda text: json.dumps({**json.loads(text), **fields})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (changed(format=99, opwright="9.0", operators=None), "format 99, from opwright 9.0.*Upgrade opwright"),
        (changed(format="1"), "damaged"),
        (changed(format=0), "damaged"),
        (changed(operators=[]), "damaged"),
        (changed(operators={"quartic": {}}), "damaged: it lacks"),
        (changed(runtimes=[]), "damaged"),
        (changed(runtimes=[None]), "damaged"),
        (changed(runtimes=[{"file": "../x.so", "isa": "baseline"}]), "another folder"),
        (changed(runtimes=[{"file": "gone.so", "isa": "baseline"}]), r"gone\.so is damaged"),
        (changed(runtimes=[{"file": "x.so", "isa": "avx9000"}]), "no library that runs on every processor"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: None, "damaged"),
    ],
)
def test_a_bad_manifest_is_a_load_error(late, declare, damage, message):
    path = late / "_opwright_probe/manifest.json"
    text = damage(path.read_text())
    path.unlink() if text is None else path.write_text(text)
    op = declare(late / "probe.py").quartic
    with pytest.raises(ow.LoadError, match=message):
        op(X)


@pytest.mark.parametrize("pattern", ["quartic.*", "opwright-runtime.*"])
@pytest.mark.parametrize("kept", [0, 100, 5000, "another"])
def test_a_bad_library_is_a_load_error(late, declare, pattern, kept):
    folder = late / "_opwright_probe"
    for path in folder.glob(pattern):
        data = next(folder.glob("facts.baseline.*")).read_bytes() if kept == "another" else path.read_bytes()[:kept]
        path.write_bytes(data)
    with pytest.raises(ow.LoadError, match=r"\.so is damaged.*Reinstall"):
        declare(late / "probe.py").quartic(X)
