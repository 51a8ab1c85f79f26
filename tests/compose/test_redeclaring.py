"""Declaring a name again never runs or differentiates the old body."""

import os
import subprocess
import sys
from typing import Annotated

import pytest
import torch
from torch import Tensor

import opwright as ow


def value_and_slope(function):
    x = torch.tensor([3.0], requires_grad=True)
    y = function(x)
    return y.item(), torch.autograd.grad(y, x)[0].item()


def declare(lib, body):
    @lib.elementwise(body)
    def f(x: Tensor) -> Tensor: ...

    return f


def test_every_handle_follows(lib):
    old = declare(lib, "return x * x;")
    packet = getattr(torch.ops, lib.name).f
    handles = [old, old.module(), packet, packet.default]
    handles += [torch.compile(lambda x, f=f: f(x), fullgraph=True, backend="aot_eager") for f in (old, packet)]
    assert {value_and_slope(handle) for handle in handles} == {(9, 6)}
    x = torch.tensor([3.0], requires_grad=True)
    pending = old(x)

    new = declare(ow.Library(lib.name), "return 5 * x;")
    assert {value_and_slope(handle) for handle in handles} == {(15, 5)}
    assert torch.autograd.grad(pending, x)[0].item() == 6  # a result keeps the derivative of the body that made it

    new.backward(lambda grad: 7 * grad)
    assert {value_and_slope(handle) for handle in handles} == {(15, 7)}


def test_with_another_signature(lib):
    @lib.elementwise("return x * k;")
    def f(x: Tensor, k: float = 2.0) -> Tensor: ...

    packet, overload = getattr(torch.ops, lib.name).f, f.op
    assert value_and_slope(packet) == (6, 2)

    @lib.elementwise("return x * k;")
    def f(x: Tensor, k: float = 4.0) -> Tensor: ...

    compiled = torch.compile(lambda x: packet(x), fullgraph=True, backend="aot_eager")
    assert {value_and_slope(handle) for handle in (f, packet, packet.default, compiled)} == {(12, 4)}
    with pytest.raises(RuntimeError, match="declared again with another signature"):
        overload(torch.ones(1))


def test_an_edited_source_needs_a_new_declaration(make_library, tmp_path):
    header = tmp_path / "scale.h"
    header.write_text("template <class T> T scale(T x) { return 2 * x; }")
    lib = make_library(sources=[header])
    f = declare(lib, "return scale(x);")
    assert value_and_slope(f) == (6, 2)
    header.write_text("template <class T> T scale(T x) { return 30 * x; }")
    with pytest.raises(ow.LoadError, match=r"scale\.h has changed"):
        torch.func.jvp(f, (torch.ones(1),), (torch.ones(1),))
    assert value_and_slope(declare(lib, "return scale(x);")) == (90, 30)


PROGRAM = """
import sys, torch, opwright as ow
from torch import Tensor
from torch._dynamo.utils import counters

lib = ow.Library("later")

@lib.elementwise(sys.argv[1])
def derived(x: Tensor) -> Tensor: ...

@lib.elementwise("return x;")
def authored(x: Tensor) -> Tensor: ...

@authored.backward
def _(grad):
    return helper(grad)

def helper(grad):
    return grad.flip(0) if FLIP else grad

FLIP = sys.argv[2] == "flip"
x, y = torch.full((2,), 3.0, requires_grad=True), torch.ones(2, requires_grad=True)
outputs = torch.compile(lambda x, y: (derived(x), torch.ops.later.authored(y)), fullgraph=True, dynamic=True)(x, y)
torch.autograd.backward(outputs, [torch.ones(2), torch.tensor([1.0, 2.0])])
print(outputs[0][0].item(), x.grad[0].item(), y.grad[0].item(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.slow
def test_in_a_later_process_with_inductors_cache(tmp_path):
    def run(*arguments):
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", PROGRAM, *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.split()

    assert run("return x * x;", "keep") == ["9.0", "6.0", "1.0", "0"]
    assert run("return 5 * x;", "keep") == ["15.0", "5.0", "1.0", "1"]  # the cached graph calls the new code
    assert run("return 5 * x;", "flip") == ["15.0", "5.0", "2.0", "0"]


def test_many_operators_compile_and_a_new_one_discards_nothing(lib):
    def scaled_by(k):
        def f(x: Annotated[Tensor, "n"]) -> Annotated[Tensor, "n"]: ...

        f.__name__ = f"times{k}"
        op = lib.wrap(lambda x: k * x)(f)
        op.backward(lambda grad: k * grad)
        return torch.compile(op, fullgraph=True, backend="eager")

    compiled = []
    for k in range(10):
        compiled.append(scaled_by(k))
        assert value_and_slope(compiled[k]) == (3 * k, k)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert value_and_slope(compiled[2]) == (6, 2)
