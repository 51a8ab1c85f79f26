"""A loop operator against its own body, compiled as plain C++ and run one item after another."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from opwright.declare.forms.loop import Loop
from opwright.errors import BuildError, DeclarationError
from opwright.tools import samples
from opwright.tools.check.cases import Case
from opwright.tools.check.probes.ladders import ladders
from opwright.tools.check.running import Run
from opwright.tools.check.session import Session
from opwright.tools.check.subject import Subject
from opwright.tools.tensors import first_line, map_tensors


def applies(subject: Subject) -> bool:
    return subject.spec is not None and isinstance(subject.spec.form, Loop)


def probe(session: Session) -> None:
    spec = session.subject.spec
    assert spec
    from opwright.program.serial import rounds_to_float, serial_twin

    if any(each.dtype is torch.float64 for each in session.subject.example.tensors) and rounds_to_float(spec):
        session.row.untried.append("float64, since the code's `float` variables have 32 bits in plain C++")
        return
    try:
        twin = serial_twin(spec)

        def serial(*args: Any, **kwargs: Any) -> Any:
            values = map_tensors(lambda tensor: tensor.cpu(), list(samples.name_arguments(spec, args, kwargs).values()))
            return map_tensors(lambda tensor: tensor.to(session.subject.example.tensors[0].device), twin(*values))

        session.namespace["serial"] = session.subject.flat(serial)
        if _agrees(session, session.subject.example) and not session.blocked:
            all(_agrees(session, case) for case in ladders(session, (1, 33, 131)))
    except (BuildError, DeclarationError) as error:
        session.row.untried.append(f"the body does not build as plain C++ here: {first_line(error)}")


def _agrees(session: Session, case: Case) -> bool:
    got = session.execute(Run(case))
    if got.error:
        return True  # the other probes report that
    want = session.execute(Run(case, "serial"))
    session.row.cases += 1
    script = partial(session.writer.recheck, case, "only=['serial']")
    if want.error:
        problem = first_line(want.error).partition(": ")[2].rstrip(".")
        session.find("serial", f"On {case.label}, run serially, {problem}.", script)
        return False
    if mismatch := session.mismatch(got, session.judge(want)):
        what = session.describe(mismatch.key, got)
        session.find("serial", f"On {case.label}, {what} {mismatch.got}, but plain C++ gives {mismatch.want}.", script)
    return mismatch is None
