"""First derivatives, against the reference's or against finite differences."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torch import Tensor

from opwright.tools.check import differences, memory, refusals
from opwright.tools.check.cases import Case
from opwright.tools.check.compare import Judge, Rigour
from opwright.tools.check.probes.special_points import verify_at
from opwright.tools.check.report import Severity
from opwright.tools.check.running import Key, Outcome, Run, incoming_gradient
from opwright.tools.check.session import Session
from opwright.tools.tensors import first_line, is_inexact


def probe(session: Session) -> None:
    if session.failed("value") and session.subject.spec:  # its gradient may be the reference's
        session.row.untried.append("the result itself is wrong")
        session.gradients_hold = False
        return
    for index, failure in session.derivatives.items():
        if failure is not None:
            error = failure.error or failure.backward_error
            assert error is not None
            if refusals.is_out_of_bounds(error):
                memory.attempt(session, failure.run)
            elif refusals.is_unsupported(error) or (failure.error and not refusals.is_accident(error)):
                if session.wrt or not session.row.unsupported:  # once is enough for a backward that is absent
                    session.row.unsupported.append(
                        f"{session.subject.names[index]}: " * bool(session.wrt) + first_line(error)
                    )
            else:
                session.raised(failure, "gradient")
    if not session.derivatives:
        session.row.untried.append("no input can have a gradient")
    if not session.wrt:
        return
    for case in session.bases:
        got = memory.attempt(session, session.run(case))
        if got is None:
            session.wrt = ()  # the backward is unsafe to run
            return
        if not any(map(is_inexact, got.results)):
            session.row.cases, session.wrt = 0, ()
            session.row.untried.append("no result can have a gradient")
            return
        session.floors |= {
            k: float(v.abs().nan_to_num(0, 0, 0).mean())
            for k, v in got.values.items()
            if k.role == "gradient" and v.numel()
        }
        verify_near(session, case, "gradient")
        _check_alone(session, got)
    session.gradients_hold = not any(f.kind == "gradient" for f in session.report.findings)
    if session.gradients_hold:
        verify_at(session, session.bases[0])


def has_surrogate(session: Session) -> bool:
    """Whether the author has said that the gradient is not the slope."""
    spec = session.subject.spec
    definition = spec.form.definition(spec) if spec else {}
    return bool(re.search(r"\b(detach|with_derivative)\(", definition.get("body") or definition.get("loop", "")))


def verify_near(session: Session, case: Case, diagnosis: str) -> None:
    """Checks the gradient beside the point, where no kink is."""
    near = session.precise(case)
    if any(t.numel() > 1 and is_inexact(t) and _has_repeats(t) for t in case.tensors[: len(session.subject.free)]):
        near = differences.jittered(near, session.subject.free, session.options.seed)
    got = session.execute(session.run(near))
    if got.error or got.backward_error or not got.finite:
        return
    judge = session.oracle(got.run)
    for index in got.run.wrt:
        key, mismatch = Key("gradient", index), None
        if isinstance(judge, Judge) and key in judge.want.values:
            if (mismatch := judge.compare(got, Rigour.LOOSE, [key])) is None:
                continue
        elif has_surrogate(session):
            session.note(session.row.untried, "finite differences, since the body sets its own derivative")
            continue
        verdict = _by_differences(session, got, index)
        missing = diagnosis == "gradient" and case in session.bases and not got.gradient(index).any()
        if mismatch and isinstance(judge, Judge):
            # If the slope is on the operator's side, the reference is at fault, or is a surrogate.
            severity: Severity = "warning" if verdict is True and not missing else "error"
            session.differs(
                "gradient/missing" if missing else diagnosis, got, judge, mismatch, "the reference", severity
            )
        elif isinstance(verdict, differences.Disagreement):
            _report_slope(session, got, index, verdict, "gradient/missing" if missing else diagnosis)
        elif not verdict and case is session.subject.example:
            session.note(session.row.untried, f"{session.subject.names[index]}: finite differences are too uncertain")


def _has_repeats(tensor: Tensor) -> bool:
    values = tensor.abs().flatten()
    return bool((values * 2 == (values * 2).round()).any()) or values.unique().numel() < values.numel()


def _weights(got: Outcome) -> dict[int, Tensor]:
    """With no result attached to autograd, every float result counts: all of them have lost their gradient."""
    return got.incoming or {k: incoming_gradient(r, k) for k, r in enumerate(got.results) if is_inexact(r)}


def _by_differences(session: Session, got: Outcome, index: int) -> differences.Disagreement | bool:
    def results(case: Case) -> Sequence[Tensor] | None:
        outcome = session.execute(Run(case, context=got.run.context))
        return None if outcome.error else outcome.results

    weights = _weights(got)
    if not any(w.numel() for w in weights.values()) or not got.run.case.tensors[index].numel():
        return True
    return differences.verify(results, got.run.case, index, weights, got.gradient(index), session.options.seed)


def _report_slope(session: Session, got: Outcome, index: int, found: differences.Disagreement, diagnosis: str) -> None:
    name, case = session.subject.names[index], got.run.case
    flat = not found.measured.scale and got.gradient(index).isfinite().all()
    if diagnosis == "gradient/missing":
        state = "is all zero" if Key("gradient", index) in got.values else "is missing"
        message = f"On {case.label}, the gradient of {name} {state}, though the result depends on {name}."
    else:
        message = (
            f"On {case.label}, the gradient of {name} gives a slope of {found.claimed:.6g} in a random direction; "
            f"finite differences give {found.measured.value:.6g}."
        )
    session.find(diagnosis, message, lambda: gradcheck_script(session, got, [index]), "warning" if flat else "error")


def gradcheck_script(
    session: Session, got: Outcome, wrt: Sequence[int], function: str = "gradcheck", more: str = ""
) -> str:
    """torch's own gradcheck, which users know, shows the same."""
    case, names = got.run.case, session.subject.names
    options = "rtol=1e-5, atol=1e-7" if case.eps < 1e-10 else "eps=2e-3, rtol=1e-2, atol=1e-2"
    options += ", fast_mode=True" * (case.numel > 2000) + more
    inputs = ", ".join(f"{name}.requires_grad_()" if i in wrt else name for i, name in enumerate(names))
    lines = [
        "def f(*inputs):",
        *["    torch.manual_seed(0)"] * session.random,
        "    return tuple(op(*[t.clone() for t in inputs]))",
        "",
        f"torch.autograd.{function}(f, [{inputs}], {options})",
    ]
    return session.writer.script(case, "\n".join(lines))


def _check_alone(session: Session, together: Outcome) -> None:
    """A backward that skips what is not needed must still get the rest right."""
    for index in together.run.wrt[:6] if len(together.run.wrt) > 1 else ():
        case = together.run.case
        alone = session.execute(
            Run(case.named(f"{case.label}, with only {session.subject.names[index]} requiring grad"), wrt=(index,))
        )
        session.row.cases += 1
        if alone.error or alone.backward_error:
            session.backward_holds(alone, "gradient")
        elif alone.incoming.keys() <= together.incoming.keys():
            session.expect_same(alone, together, "gradient", "the backward for all inputs")
