"""Each pass's output computes what its input does, in the interpreter, on random bodies under random schedules."""

import collections
import math
import random

import pytest
import torch
from loop import random_bodies

from opwright.codegen.loop import reading
from opwright.compiler import interpreter, pipeline, sizes, text
from opwright.compiler.ir import Role
from opwright.compiler.schedule import choose
from opwright.compiler.schedule.cuda import choose as cuda
from opwright.compiler.verify import verify
from opwright.declare import demand

NEW_FUNCTION = ("forward.jvp", "reverse.vjp")


class Watcher:
    """Runs the result of each pass. Inputs that the call lacks, such as cotangents, are random."""

    def __init__(self, spec, args):
        self.numbers = collections.defaultdict(int, demand.of_call(spec, args).numbers)
        self.numbers |= {("needed", each.name): True for each in spec.derivative("jvp").derivative("vjp").results}
        self.numbers |= {("dense", each.name): True for each in spec.parameters[::2]}
        self.tensors = {}
        for parameter, value in zip(spec.parameters, args, strict=True):
            if torch.is_tensor(value):
                self.tensors[parameter.name] = value.flatten().tolist()
            else:
                self.numbers["scalar", parameter.name] = value
        self.results, self.text = {}, ""

    def __call__(self, name, procedure):
        verify(procedure)
        before, self.text = self.text, text.show(procedure)
        if before == self.text:
            return
        for tensor in procedure.with_role(Role.INPUT):
            count = math.prod(interpreter.evaluate(size, self.numbers) for size in tensor.shape)
            self.tensors.setdefault(tensor.name, torch.randn(count, dtype=torch.float64).tolist())
        results = interpreter.run(procedure, self.numbers, self.tensors)
        for key in results.keys() & self.results.keys() if name not in NEW_FUNCTION else ():
            got, want = (torch.tensor(each[key], dtype=torch.float64) for each in (results, self.results))
            torch.testing.assert_close(
                got, want, rtol=1e-9, atol=1e-9, msg=f"{name} changed {key}:\n{before}\n{self.text}"
            )
        self.results = results
        self.tensors |= {key: values for key, values in results.items() if "saved" in key}


def check(op, args, monkeypatch, seed, paths=((), ("vjp",), ("jvp",)), on_cpu=None):
    spec, chance = op._spec, random.Random(seed)
    watcher = Watcher(spec, args)
    monkeypatch.setattr(pipeline, "observer", watcher)
    monkeypatch.setattr(choose.Chooser, "pick", random_bodies.any_option(seed))
    monkeypatch.setattr(cuda.Chooser, "pick", random_bodies.any_cuda_option(seed))
    if seed % 2:
        random_bodies.as_large_calls(monkeypatch)
        monkeypatch.setattr("opwright.compiler.schedule.stencils._MAX_SHIFT", 3)
        monkeypatch.setattr(sizes, "SHORT", chance.choice([1, 4]))
    known = sizes.Sizes(watcher.numbers)
    special = pipeline.specialise(
        reading.read(spec, spec.form.body, op._built.sources.gathered), spec.form.saved, known
    )
    for path in paths:
        target = choose.Target(on_cpu=chance.random() < 0.6 if on_cpu is None else on_cpu, lanes=4)
        narrow = frozenset(each.name for each in (*spec.parameters, *spec.results) if chance.random() < 0.3)
        watcher("start", special)
        pipeline.build(special, pipeline.Options(target, path, chance.random() < 0.5, narrow), known.branched())


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 30))])
def test_random_bodies(make_library, monkeypatch, seed):
    body = random_bodies.Body(1000 + seed, sizes=(2, 5, 6))
    inputs, others = body.inputs()
    op = body.declare(make_library(code=random_bodies.CODE))
    check(op, [*inputs, *others], monkeypatch, seed, [(), ("vjp",), ("jvp",) if seed % 3 else ("jvp", "vjp")])
