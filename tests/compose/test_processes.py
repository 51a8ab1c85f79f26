"""Many ranks, workers and threads, and models that move between processes."""

import collections
import concurrent.futures
import os
import shlex
import subprocess
import sys

import pytest
import torch
from pointwise import mish, square
from torch import Tensor

import opwright as ow


def python(root, *arguments, **environment):
    path = os.pathsep.join([str(root / "examples"), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_ranks_from_an_empty_cache(root, tmp_path):
    log, compiler = tmp_path / "calls", tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec {os.environ.get("CXX", "c++")} "$@"\n')
    compiler.chmod(0o755)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--rdzv-endpoint=127.0.0.1:0"]
    settings = {"OPWRIGHT_CACHE": str(tmp_path / "cache"), "CXX": str(compiler), "GLOO_SOCKET_IFNAME": "lo"}
    python(root, *launch, "--nproc-per-node=2", root / "tests/compose/ranks.py", **settings)
    # Objects are named by their content.
    objects = collections.Counter(line.split()[-1] for line in log.read_text().splitlines() if " -c " in line)
    assert len(objects) >= 6
    assert set(objects.values()) == {1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method):
    items = [torch.full((70_000,), float(i)) for i in range(3)]
    square(items[0])
    loader = torch.utils.data.DataLoader(items, None, collate_fn=square, num_workers=1, multiprocessing_context=method)
    assert [batch[-1].item() for batch in loader] == [0, 1, 4]


def test_threads_that_all_make_the_first_call(lib):
    @lib.elementwise("return x * x * x;")
    def cube(x: Tensor) -> Tensor: ...

    def work(i):
        x = torch.full((40_000,), float(i), dtype=[torch.float32, torch.float64][i % 2], requires_grad=True)
        return torch.autograd.grad((cube if i % 3 else cube.op)(x).sum(), x)[0].unique().item()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(64))) == [3 * i * i for i in range(64)]


def test_a_saved_model_finds_its_operators_in_a_new_process(root, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), mish.module(threshold=0.1))
    torch.save(model, tmp_path / "model.pt")
    program = "import sys, torch; print(torch.load(sys.argv[1], weights_only=False)(torch.ones(2)).tolist())"
    assert python(root, "-c", program, tmp_path / "model.pt").strip() == str(model(torch.ones(2)).tolist())


def test_the_pickled_form_of_an_operator_is_fixed():
    import pickle

    assert pickle.loads(b"copwright.operator\nfind\n(Vpointwise::mish\nVpointwise\ntR.") is mish
    with pytest.raises(ow.LoadError, match=r"gone::op is not declared.*which was in nowhere"):
        pickle.loads(b"copwright.operator\nfind\n(Vgone::op\nVnowhere\ntR.")
    state = vars(mish.module(threshold=1.0))
    assert (state["_operator"], state["_fixed"], state["_free"]) == (mish, ("threshold",), ("x",))


WITHOUT_PRIVATE_NAMES = """
import torch, opwright as ow

class Hiding:
    def __init__(self, inner, hidden):
        self.inner, self.hidden = inner, hidden
    def __getattr__(self, name):
        if name in self.hidden:
            raise AttributeError(name)
        value = getattr(self.inner, name)
        return Hiding(value, self.hidden) if name in ("_C", "autograd", "function", "_library") else value

import importlib, sys
hidden = sys.argv[1].split()
sys.modules["torch"] = Hiding(torch, hidden)
private = importlib.import_module("opwright.register.private")
sys.modules["torch"] = torch
from pointwise import square

x = torch.tensor([3.0], requires_grad=True)
for attempt in (lambda: torch.autograd.grad(square(x), x)[0], lambda: torch.func.jacfwd(square)(x)):
    try:
        print(attempt().item())
    except (ow.Error, RuntimeError) as error:
        print("raised")
"""


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [
        (
            "_has_storage _is_tracing _after_autograd_keyset simple_registry _dispatch_call_boxed",
            "6.0 6.0",
        ),
        ("_SingleLevelFunction", "6.0 raised"),
        ("_unpack_dual", "raised raised"),
    ],
)
def test_a_missing_private_name_is_slower_or_raises(root, hidden, expected):
    assert python(root, "-c", WITHOUT_PRIVATE_NAMES, hidden).split() == expected.split()


def test_an_old_torch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    monkeypatch.delitem(vars(ow), "Library", raising=False)
    with pytest.raises(ow.LoadError, match=r"needs torch 2\.10 or later.*2\.9\.1"):
        ow.Library  # noqa: B018
