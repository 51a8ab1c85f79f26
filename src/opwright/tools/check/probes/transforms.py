"""vmap, the fake kernel and torch.compile."""

from __future__ import annotations

import logging
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from opwright.tools.check import refusals
from opwright.tools.check.cases import Case, Input, resample
from opwright.tools.check.probes.dtypes import candidates, cast
from opwright.tools.check.resizing import resize
from opwright.tools.check.session import Session
from opwright.tools.tensors import first_line, is_inexact, map_tensors, tensors_in

_BATCH = 3


def probe_vmap(session: Session) -> None:
    subject, base = session.subject, session.bases[0]
    if session.random:
        session.row.untried.append("it is random")
        return
    everything = [*subject.free, *subject.buffers]
    choices = [(everything, 0), (everything, -1)]
    if len(everything) > 1 and not subject.mutated:
        choices += [([i], 0) for i in subject.free[:3]]
    for batched, axis in choices:
        which = "every input" if len(batched) > 1 else subject.names[batched[0]]
        label = f"{base.label}, under vmap over the {'last' if axis else 'first'} axis of {which}"
        items = [f"{name}.select({axis}, k_)" if i in batched else name for i, name in enumerate(subject.names)]
        if subject.mutated:
            items = [f"{item}.clone()" for item in items]
        calls = f"[op({', '.join(items)}) for k_ in range({_BATCH})]"
        loop = f"lambda {session.writer.names}: [torch.stack(t) for t in zip(*{calls})]"
        in_dims = tuple(axis if i in batched else None for i in range(len(subject.names)))
        for vary in (True, False):  # random values may be out of its domain; scaled ones seldom are
            case = base.changed(batched, lambda i, item, v=vary, a=axis: _stack(item, i, a, v)).named(label)  # type: ignore[misc]
            want = session.execute(session.run(case, loop))
            if want.error is None and want.finite:
                break
        if want.error:
            session.note(session.row.untried, f"a loop over the batch raises {first_line(want.error)}")
            continue
        with _no_fallback_warning():
            got = session.execute(session.run(case, f"torch.vmap(op, {in_dims})"))
        if got.error and refusals.is_accident(got.error) and subject.spec:
            session.raised(got, "vmap")
        elif got.error:
            if not session.row.unsupported:
                session.row.unsupported.append(first_line(got.error))
        else:
            session.row.cases += 1
            session.expect_same(got, want, "vmap", "a loop over the batch")


@contextmanager
def _no_fallback_warning() -> Iterator[None]:
    """That warning goes from C++ straight to standard error."""
    switch = getattr(torch._C._functorch, "_set_vmap_fallback_warning_enabled", lambda enabled: None)
    switch(False)
    try:
        yield
    finally:
        switch(True)


def _stack(item: Input, seed: int, axis: int, vary: bool) -> Input:
    tensor = item.tensor
    if not is_inexact(tensor):
        return Input(torch.stack([tensor] * _BATCH, axis))
    others = [
        resample(tensor, tensor.shape, 10 * seed + k).tensor if vary else tensor * (1 - k / 8) for k in range(1, _BATCH)
    ]
    return Input(torch.stack([tensor, *others], axis))


class _Recorder(TorchDispatchMode):
    """Collects the calls of custom operators, the backward's too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[Any, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in ("aten", "prims", "profiler") and func not in self.calls:
            self.calls[func] = map_tensors(lambda t: t.detach().clone(), (tuple(args), kwargs or {}))
        return func(*args, **(kwargs or {}))


def probe_fake(session: Session) -> None:
    """torch's own comparison of fake and real kernels, on more calls than the one."""
    base = session.bases[0]
    matrices = [i for i in session.subject.free if base.tensors[i].dim() > 1]
    transposed = base.changed(matrices, lambda _, item: item.then("{0}.transpose(0, -1).contiguous().transpose(0, -1)"))
    cases = [base, *[transposed.named(f"{base.label}, transposed")] * bool(matrices), *_other_sizes(session)]
    cases += [
        cast(session, base, d)
        for d in candidates(session)
        if d in (torch.float64, torch.bfloat16) and not session.failed("dtype")
    ]
    for case in cases:
        with _Recorder() as recorder:
            outcome = session.execute(session.run(case))
        for op, (args, kwargs) in recorder.calls.items() if outcome.error is None else ():
            with _quiet():
                result = torch.library.opcheck(op, args, kwargs, test_utils="test_faketensor", raise_exception=False)
                verdict: Any = result["test_faketensor"]
                error = verdict if isinstance(verdict, Exception) else _compare_strides(op, args, kwargs)
            if isinstance(error, Exception) and "mismatch" not in f"{type(error)} {error}".lower():
                if not session.row.unsupported:
                    session.row.unsupported.append(f"{op}: {first_line(error)}")
                continue
            session.row.cases += 1
            if isinstance(error, Exception) and not ("alias" in str(error) and session.failed("aliasing")):
                message = f"On {case.label}, the fake kernel of {op} is wrong: {str(error).rpartition('metadata: ')[2]}"
                session.find("fake", message, partial(session.writer.recheck, case, "only=['fake']"))
    if not session.row.cases and not session.row.unsupported:
        session.row.untried.append("it calls no registered custom operator")


def _compare_strides(op: Any, args: Any, kwargs: Any) -> Exception | None:
    """opcheck leaves strides out in torch 2.10, though compiled code relies on them."""
    real_args, real_kwargs = map_tensors(torch.clone, (args, kwargs))
    real = tensors_in(op(*real_args, **real_kwargs))
    with FakeTensorMode() as mode:
        fake_args, fake_kwargs = map_tensors(mode.from_tensor, (args, kwargs))
        try:
            fake = tensors_in(op(*fake_args, **fake_kwargs))
        except RuntimeError:  # its sizes are known only at run time
            return None
    for a, b in zip(real, fake, strict=False):
        if a.numel() and any(n > 1 and s != t for n, s, t in zip(a.shape, a.stride(), b.stride(), strict=False)):
            return RuntimeError(f"stride mismatch: the real kernel gives {a.stride()}, and the fake {b.stride()}.")
    return None


def _other_sizes(session: Session) -> list[Case]:
    if not session.sizes_hold:
        return []
    sizes = session.small_sizes
    options = (
        {name: size + 1 + i for i, (name, size) in enumerate(sizes.items())},
        *({**sizes, name: 2 * size} for name, size in sizes.items()),
    )
    cases = (resize(session.subject, session.dimensions, option, session.options.seed) for option in options)
    return next(([case] for case in cases if case and session.accepts(case)), [])


def probe_compile(session: Session) -> None:
    backend, flat = session.options.backend, session.namespace["op"]
    session.row.remarks.append(f"backend {backend}")
    if session.failed("fake"):
        session.row.untried.append("the fake kernel is wrong")
        return
    # Dynamo keeps its graphs on the code object and limits their number, so each check gets its own.
    fresh = types.FunctionType(flat.__code__.replace(), flat.__globals__, closure=flat.__closure__)
    session.namespace["op"] = fresh
    try:
        for case in [session.bases[0], *_other_sizes(session)]:
            labelled = case.named(f"{case.label}, under torch.compile")
            source = f"torch.compile(op, backend={backend!r}, fullgraph=True, dynamic=True)"
            with _quiet():
                got = session.execute(session.run(labelled, source))
            if error := got.error or got.backward_error:
                session.row.unsupported.append(first_line(error))
                break
            session.row.cases += 1
            if not session.random:
                session.expect_same(got, session.execute(session.run(case)), "compile", "eager mode")
    finally:
        session.namespace["op"] = flat


@contextmanager
def _quiet() -> Iterator[None]:
    """Tracing logs what it is about to raise, and the report says it better."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
