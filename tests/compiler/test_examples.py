"""Each file in examples/ shows one pass: a small body, and the procedure before and after the pass.

UPDATE_EXAMPLES=1 rewrites the files, and the blocks of docs/compiler.md, from what the compiler does now.
"""

import collections
import os
import re
from pathlib import Path
from typing import Annotated

import loop_inputs
import loops
import pytest
import torch
import workload_inputs
from torch import Tensor

from opwright.codegen.loop import reading, variants
from opwright.compiler import pipeline, text
from opwright.compiler.schedule.choose import Target
from opwright.compiler.sizes import Sizes
from opwright.declare import demand

EXAMPLES = Path(__file__).with_name("examples")
UNSEEN = {"steps.label", "sizes.drop_unwanted", "segments.mark", "segments.assume_sorted"}  # they set names and flags
Matrix, Column, Row = (Annotated[Tensor, shape] for shape in ("n m", "n", "m"))


def expect(path, found):
    if os.environ.get("UPDATE_EXAMPLES"):
        path.write_text(found)
    assert found == path.read_text()


def trace(lib, monkeypatch, body, over="i: n", derivative="", careful="", sizes="", **_):
    """The name of each pass and its result, and then the schedule."""

    @lib.loop(body, over=dict(re.findall(r"(\w+): (\w+)", over)), results=("out", "row", "total"))
    def op(
        x: Matrix,
        w: Row,
        a: Annotated[Tensor, "m m"],
        k: Annotated[Tensor, "n+1", torch.int64],
    ) -> tuple[Matrix, Column, Row]: ...

    steps = []
    monkeypatch.setattr(pipeline, "observer", lambda name, procedure: steps.append((name, text.show(procedure))))
    numbers = {("size", name): int(size) for name, size in re.findall(r"(\w+) = (\d+)", sizes)}
    known = Sizes(collections.defaultdict(int, numbers))
    special = pipeline.specialise(reading.read(op._spec, op._spec.form.body, ()), op._spec.form.saved, known)
    wanted = {("needed", each.name): True for each in op._spec.derivative("vjp").results}
    options = pipeline.Options(Target(on_cpu=True, lanes=8), derivative.split(), careful == "yes")
    return steps, pipeline.build(special, options, known.branched(wanted)).schedule


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.*.txt")), ids=lambda path: path.stem)
def test_a_pass(lib, monkeypatch, path):
    head = path.read_text().partition("\n--- before\n")[0]
    settings, _, body = head.partition("--- body\n")
    steps, _ = trace(lib, monkeypatch, body, **dict(re.findall(r"(?m)^(\w+): (.*)$", settings)))
    names, texts = zip(*steps, strict=True)
    changes = [i for i in range(1, len(steps)) if names[i] == path.stem.partition("-")[0] and texts[i] != texts[i - 1]]
    assert changes, "the pass leaves this example as it is"
    after = changes[0] + (names[changes[0] + 1 : changes[0] + 2] == ("dead_code.remove",))
    expect(path, f"{head}\n--- before\n{texts[changes[0] - 1]}\n--- after\n{texts[after]}")


def test_every_pass_has_an_example(lib, monkeypatch):
    shown = {path.stem.partition("-")[0] for path in EXAMPLES.glob("*.*.txt")}
    for derivative in ("", "jvp vjp"):
        steps, _ = trace(lib, monkeypatch, "row(i) = x(i, 0);", derivative=derivative, careful="yes" * bool(derivative))
        assert {name for name, _ in steps} - shown <= UNSEEN


@pytest.mark.parametrize("level", ["avx2", "avx512"])
def test_the_schedules_of_the_benchmark(level):
    import workloads

    lines = []
    for module, inputs in ((loops, loop_inputs), (workloads, workload_inputs)):
        for name in inputs.MAKERS:
            op, args = getattr(module, name), inputs.arguments(name)
            spec = op._spec
            call = demand.of_call(spec, [*args, *(each.default for each in spec.parameters[len(args) :])])
            procedure = reading.read(spec, spec.form.body, op._built.sources.gathered)
            specs, types = [spec, spec.derivative("vjp")], variants.types(spec, torch.float32)
            for variant in variants.compile(procedure, specs, types, level, call):
                lines.append(f"{name}, {'backward' if variant.spec.path else 'forward'}")
                lines += [f"  {step}".replace("_ow_", "") for step in variant.compiled.schedule]
    expect(EXAMPLES / f"schedules-{level}.txt", "\n".join(lines) + "\n")


def test_the_manual_shows_what_the_compiler_does(lib, monkeypatch, root):
    page = root / "docs/compiler.md"
    body = re.search(r"(?s)```cpp\n(.*?)```", page.read_text())[1]

    def block(match):
        derivative, name = "vjp" * (match[2] == "backward"), match[3]
        steps, schedule = trace(lib, monkeypatch, body, derivative=derivative, sizes="n = 4096, m = 1024")
        shown = (
            "".join(f"{step}\n" for step in schedule).replace("_ow_", "") if name == "schedule" else dict(steps)[name]
        )
        return f"{match[1]}{shown}```"

    found, count = re.subn(r"(?s)(<!-- (forward|backward): ([\w.]+) -->\n```text\n).*?```", block, page.read_text())
    assert count >= 5
    expect(page, found)
