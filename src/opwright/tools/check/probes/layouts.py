"""The same values in other memory layouts, for inputs and for incoming gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from opwright.tools.check import refusals
from opwright.tools.check.cases import Case, is_sorted, is_unique
from opwright.tools.check.resizing import is_index
from opwright.tools.check.running import Run
from opwright.tools.check.session import Session
from opwright.tools.tensors import first_line

Layout = tuple[str, Callable[[Tensor], bool]]  # an expression, and the tensors to which it applies

# Each keeps at least as much memory as a contiguous tensor, so a kernel that ignores strides is wrong, not dead.
_LAYOUTS: dict[str, Layout] = {
    "transposed": ("{0}.transpose(0, -1).contiguous().transpose(0, -1)", lambda t: t.dim() > 1),
    "column-major": ("{0}.mT.contiguous().mT", lambda t: t.dim() > 2),
    "sliced with a step": ("torch.stack([{0}, torch.zeros_like({0})], -1)[..., 0]", lambda t: t.dim() > 0),
    "cut from wider rows": ("torch.cat([{0}, torch.zeros_like({0})], -1)[..., :{0}.size(-1)]", lambda t: t.dim() > 1),
    "at a storage offset": ("torch.cat([{0}.new_zeros(1), {0}.flatten()])[1:].view({0}.shape)", lambda t: True),
    "channels-last": ("{0}.movedim(1, -1).contiguous().movedim(-1, 1)", lambda t: t.dim() > 3),
    "expanded": ("{0}[:1].expand_as({0})", lambda t: t.dim() > 0 and len(t) > 1),
}
_INCOMING: dict[str, Layout] = {
    "expanded as by .sum()": ("{0}.flatten()[0].expand_as({0})", lambda t: t.numel() > 1),
    **_LAYOUTS,
}


def probe(session: Session) -> None:
    if session.random:
        session.row.untried.append("random numbers follow the layout")
        return
    case = session.bases[0]
    for name, template, indices in _choices(session, case):
        which = session.subject.names[indices[0]] if len(indices) == 1 else "every input"
        labelled = case.named(f"{case.label}, with {which} {name}")
        strided, dense = (with_layout(session, t, indices) for t in (template, f"{template}.contiguous()"))
        _compare(session, session.run(labelled, strided), session.run(labelled, dense if name == "expanded" else "op"))
        if session.failed("layout"):
            break
    _vary_incoming(session, case)


def _vary_incoming(session: Session, case: Case) -> None:
    run = session.run(case)
    incoming = list(session.execute(run).incoming.values())
    for name, (template, applies) in _INCOMING.items():
        if any(map(applies, incoming)) and not session.failed("layout/gradient"):
            if not all(map(applies, incoming)):
                shapes = {tuple(t.shape) for t in incoming if applies(t)}
                template = f"({template} if tuple({{0}}.shape) in {sorted(shapes)} else {{0}})"
            labelled = replace(run, case=case.named(f"{case.label}, with the incoming gradient {name}"))
            _compare(
                session,
                replace(labelled, incoming=template),
                replace(labelled, incoming=f"{template}.contiguous().clone()"),
            )


def with_layout(session: Session, template: str, indices: Sequence[int], function: str = "op") -> str:
    arguments = [template.format(name) if i in indices else name for i, name in enumerate(session.subject.names)]
    return f"lambda {session.writer.names}: {function}({', '.join(arguments)})"


def _choices(session: Session, case: Case) -> Iterator[tuple[str, str, list[int]]]:
    subject = session.subject
    for name, (template, applies) in _LAYOUTS.items():
        indices = [i for i in subject.free if case.tensors[i].numel() and applies(case.tensors[i])]
        if name == "expanded":  # which changes the values
            indices = [
                i
                for i in indices
                if i not in subject.mutated and not (is_index(subject, i) and _is_special(case.tensors[i]))
            ]
        yield from ((name, template, [i]) for i in indices[:6])
        if len(indices) > 1:
            yield name, template, indices


def _is_special(indices: Tensor) -> bool:
    return is_unique(indices) or is_sorted(indices)


def _compare(session: Session, run: Run, plain: Run) -> None:
    diagnosis = "layout" if run.incoming == "{0}" else "layout/gradient"
    want = session.execute(plain)
    if want.error or want.backward_error:
        return  # equal rows can be out of its domain
    # Among guards first. What goes wrong with memory here has the layout for its cause.
    got = session.execute(replace(run, context="guarded(0x00, 0x00)"))
    session.row.cases += 1
    if got.error and refusals.is_out_of_bounds(got.error):
        session.raised(got, diagnosis)
        return
    got = session.execute(run)
    error = got.error or got.backward_error
    if error is None:
        session.expect_same(got, want, diagnosis, "a contiguous copy")
    elif refusals.is_accident(error):
        session.raised(got, diagnosis)
    elif got.error:
        session.note(session.row.unsupported, f"strided input: {first_line(error)}")
    else:  # it is open about it, but a caller cannot choose the layout of a gradient
        session.raised(got, diagnosis, "warning")
