"""What a loop operator would ask of a GPU, counted in the emulator and read from ptxas. docs/cuda.md has the model."""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import json
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from opwright.builder import building
from opwright.codegen.loop import reading, variants
from opwright.compiler import interpreter
from opwright.compiler.pipeline import Compiled
from opwright.declare import demand, names
from opwright.declare.forms.loop import Loop
from opwright.errors import Error
from opwright.register import modes
from opwright.register.forms import rules
from opwright.tools.tensors import tensors_in

if TYPE_CHECKING:
    from opwright.operator import Operator

SECTOR = 32  # bytes
_SAMPLE = 1024  # threads of a launch that are run
_LONG_ITEM = 5e6  # operations; one block of such items is sample enough
_SMALL = 1 / 8  # of the call's largest tensor. Such a tensor stays in the second-level cache
# An H100: bytes a second, and the threads that reach that; atomics a second; seconds for a step and for a launch.
_BANDWIDTH, _BUSY_THREADS, _ATOMIC_RATE, _STEP, _LAUNCH = 3.35e12, 65536, 1e11, 50e-9, 3e-6


class Counts(NamedTuple):
    """Of one pass."""

    least: int  # bytes that it has to move: what it reads of its inputs, and its results, once
    moved: int
    requested: int  # bytes that its warps ask the first-level cache for
    elements: int  # that it has to read
    atomics: int
    threads: int  # of the launch that moves most
    steps: int  # iterations of innermost loops: the most of any thread, summed over the launches
    launches: int  # with the fills and the copies
    seconds: float  # an estimate

    @property
    def share(self) -> float:
        """Of an H100's memory limit. An estimate that leaves out arithmetic."""
        return self.least / _BANDWIDTH / self.seconds if self.seconds else 1.0


class Resources(NamedTuple):
    """The most of any of a pass's kernels, on any architecture."""

    registers: int
    spills: int  # bytes
    local: int  # bytes of stack, with the spills


def with_defaults(op: Operator, *args: Any) -> tuple[Any, ...]:
    return (*args, *(each.default for each in op._spec.parameters[len(args) :]))


def count(op: Operator, *args: Any) -> dict[str, Counts]:
    """The forward, and the backward if an argument requires a gradient. `args` are all given, and on the CPU."""
    spec = op._spec
    if not isinstance(spec.form, Loop):
        raise Error(f"{op.name} is no loop operator, and only those are counted.")
    numbers = collections.defaultdict(int, demand.of_call(spec, args).numbers or ())
    samples = [_sample(each, numbers) for each in compiled(op, *args)]
    inputs = {each.name: value for each, value in zip(spec.parameters, args, strict=True) if isinstance(value, Tensor)}
    results = dict(zip((each.name for each in spec.results), tensors_in(op(*args)), strict=True))
    found = {"forward": _summary(_record(lambda: op(*args), samples[0]), inputs, results)}
    leaves = {names.gradient(name): value for name, value in inputs.items() if value.requires_grad}
    outputs = {name: value for name, value in results.items() if value.requires_grad}
    if outputs:
        seeds = {names.cotangent(name): torch.ones_like(value) for name, value in outputs.items()}
        ends, starts = list(outputs.values()), list(leaves.values())
        events = _record(lambda: torch.autograd.grad(ends, starts, [*seeds.values()], allow_unused=True), samples[1])
        found["backward"] = _summary(events, inputs | seeds, leaves)
    return found


def compiled(op: Operator, *args: Any) -> list[Compiled]:
    """The forward and the backward, as they are scheduled for CUDA at these shapes."""
    spec = op._spec
    assert isinstance(spec.form, Loop)
    types = variants.types(spec, rules(spec).generic_dtype(spec, args))
    procedure = reading.read(spec, spec.form.body, op._built.sources.frozen().gathered, types.is_float)
    specs = [spec, spec.derivative("vjp")] if spec.differentiable and spec.has_float_result else [spec]
    return [each.compiled for each in variants.compile(procedure, specs, types, None, demand.of_call(spec, args))]


def _sample(each: Compiled, numbers: interpreter.Arguments) -> int:
    """A part of the blocks can stand for all only if no other launch reads what they write."""
    launches = [loop for loop in each.procedure.loops() if loop.launch]
    if len(launches) != 1 or launches[0].body.depth > 1:
        return 0
    work = launches[0].launch and launches[0].launch.work
    return 1 if work and interpreter.evaluate(work, numbers) > _LONG_ITEM else _SAMPLE


def _record(call: Callable[[], object], sample: int) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = []
    report = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda text: events.append(json.loads(text)))
    with modes.changed(emulate=True, counter=(report, sample)):
        call()
    return events


def _summary(events: list[dict[str, Any]], inputs: dict[str, Tensor], results: dict[str, Tensor]) -> Counts:
    tensors, read = inputs | results, collections.Counter[str]()
    limit = _SMALL * max((each.nbytes for each in tensors.values()), default=0)
    small = {name: each.nbytes for name, each in tensors.items() if each.nbytes <= limit}
    moved, seconds = [], 0.0
    for event in events:
        bytes = event.get("bytes", 0)
        for name, sectors in event.get("sectors", {}).items():
            read[name] += sectors[0] * SECTOR
            bytes += sum(min(each * SECTOR, small.get(name, each * SECTOR)) for each in sectors)
        rate = _BANDWIDTH * min(1, event.get("threads", _BUSY_THREADS) / _BUSY_THREADS)
        seconds += _LAUNCH + max(bytes / rate, event.get("atomics", 0) / _ATOMIC_RATE, event.get("steps", 0) * _STEP)
        moved.append(bytes)
    needed = {name: min(read[name], each.nbytes) for name, each in inputs.items()}
    kernels = [(bytes, event["threads"]) for bytes, event in zip(moved, events, strict=True) if "threads" in event]
    atomics, requested, steps = (
        sum(event.get(key, 0) for event in events) for key in ("atomics", "requested", "steps")
    )
    return Counts(
        least=sum(needed.values()) + sum(each.nbytes for each in results.values()),
        moved=sum(moved),
        requested=requested * SECTOR,
        elements=sum(bytes // inputs[name].element_size() for name, bytes in needed.items()),
        atomics=atomics,
        threads=max(kernels, default=(0, 0))[1],
        steps=steps,
        launches=len(events),
        seconds=seconds,
    )


def resources(op: Operator, *args: Any, archs: Sequence[str] = ("8.0", "9.0")) -> dict[str, Resources]:
    """Compiles the variant for these arguments with nvcc. Raises BuildError if there is none."""
    spec = op._spec
    recipe = op._built.recipe(spec, "cuda", rules(spec).generic_dtype(spec, args), demand.of_call(spec, args))
    options = dataclasses.replace(recipe.options, cuda_cflags=(*recipe.options.cuda_cflags, "--resource-usage"))
    log = building.build(dataclasses.replace(recipe, options=options, cuda_archs=tuple(archs))).log
    found: dict[str, Resources] = {}
    pattern = (
        r"properties for \w+?\d(forward|vjp)\d*_kernel\w+\s+(\d+) bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+)"
    )
    for name, stack, spills, registers in re.findall(pattern, log.read_text() if log else ""):
        key, own = "backward" if name == "vjp" else name, Resources(int(registers), int(spills), int(stack))
        found[key] = Resources(*map(max, own, found.get(key, own)))
    return found
