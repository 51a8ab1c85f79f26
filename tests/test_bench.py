"""The timing core and `opwright bench`. No test depends on how long anything takes."""

import itertools
import json
import sys

import pytest
import torch

from opwright.cli import main
from opwright.errors import Error
from opwright.tools.bench import Timing, compare, copy_bandwidth, forward_backward

BRIEF = ["--seconds", "0.005", "--threads", "1"]
OPERATORS = """
import torch
import opwright as ow

lib = ow.Library("timed")

@lib.elementwise("return x * y;")
def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y

@lib.elementwise("return x * y;")
def wrong(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x + y

layer = torch.nn.Linear(6, 3)
example_layer = lambda: torch.randn(4, 6)

order = torch.argsort
example_order = lambda: torch.randn(4)
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "timed.py").write_text(OPERATORS)
    return tmp_path / "timed.py"


def test_rivals_take_turns_with_the_given_threads():
    calls, before = [], torch.get_num_threads()
    rivals = {name: lambda name=name: calls.append((name, torch.get_num_threads())) for name in "abc"}
    timings = compare(rivals, threads=3, seconds=0.001, rounds=3)
    assert [name for (name, _), _ in itertools.groupby(calls)][-9:] == list("abcbcacab")
    assert {threads for _, threads in calls} == {3} and torch.get_num_threads() == before
    assert all(len(t.samples) == 3 and t.median == sorted(t.samples)[1] for t in timings.values())


@pytest.mark.parametrize("other", [torch.full((3,), 1.01), torch.ones(4), torch.tensor([1, 1, torch.nan])])
def test_rivals_that_disagree_are_not_timed(other):
    with pytest.raises(Error, match="b and a"):
        compare({"a": lambda: torch.ones(3), "b": lambda: other})


def test_a_step_gives_results_and_gradients():
    x, index = torch.randn(5), torch.tensor([3, 1])
    step = forward_backward(lambda x, index: 3 * x[index], x, index=index)
    result, gradient = step()
    incoming = torch.randn(2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(result, 3 * x[index])
    torch.testing.assert_close(gradient, torch.zeros(5).index_add(0, index, 3 * incoming))
    assert torch.equal(step()[1], gradient) and not x.requires_grad


def test_bandwidth_counts_bytes_read_and_written(monkeypatch):
    monkeypatch.setattr("opwright.tools.bench.timing.compare", lambda rivals, **_: {"copy": Timing(2.0, 0, ())})
    assert copy_bandwidth(1 << 20) == (1 << 20) / 2


def test_a_timing_reads_well():
    assert [str(Timing(t, t / 10, ())) for t in (2.5, 0.0123, 4.56e-4, 5e-8)] == [
        "2.50 s ±5%",
        "12.3 ms ±5%",
        "456 us ±5%",
        "50.0 ns ±5%",
    ]


def test_json_and_plot(file, capsys):
    plot = file.with_name("plot.svg")
    assert (
        main(["bench", f"{file}:product", "--sizes=1k,8k", "--backend=aot_eager", "--json", f"--plot={plot}", *BRIEF])
        == 0
    )
    points = json.loads(capsys.readouterr().out)["points"]
    assert [(p["mode"], p["shape"], p["traffic"]) for p in points] == [
        ("forward", [4, 256], 3 * 4096),
        ("forward+backward", [4, 256], 6 * 4096),
        ("forward", [8, 1024], 3 * 32768),
        ("forward+backward", [8, 1024], 6 * 32768),
    ]
    for point in points:
        own = point["timings"]["operator"]["median"]
        assert point["ratios"] == {name: point["timings"][name]["median"] / own for name in ("eager", "compiled")}
        assert point["bandwidth_share"] == pytest.approx(point["traffic"] / own / point["bandwidth"])
    assert "timed::product, forward+backward" in plot.read_text()


@pytest.mark.parametrize(("name", "passes"), [("layer", 2), ("order", 1)])
def test_a_table_without_a_reference(file, capsys, name, passes):
    assert main(["bench", f"{file}:{name}", "--sizes=1k", *BRIEF]) == 0
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[1].split() == ["pass", "shape", "operator", "of", "copy"]
    assert len(lines) == 2 + passes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "disagree on result 0"),
        (["--threads=0"], "must be positive"),
        (["--backend=nothing"], "no backend called"),
        (["--plot=no/such/folder/plot.png"], "Cannot write a plot"),
    ],
)
def test_a_bad_request_is_refused(file, capsys, arguments, message):
    assert main(["bench", f"{file}:wrong", "--sizes=1k", "--backend=none", *BRIEF, *arguments]) == 2
    assert message in capsys.readouterr().err
