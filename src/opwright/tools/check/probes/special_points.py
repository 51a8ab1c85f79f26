"""The gradient exactly at a zero or a tie, against the gradients on all sides of it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch

from opwright.tools.check.cases import Case, Input, direction, wide
from opwright.tools.check.compare import Judge, Rigour
from opwright.tools.check.running import Key, Outcome, Run
from opwright.tools.check.session import Session


def verify_at(session: Session, case: Case) -> None:
    """Where the gradient is the same on all sides of a point, it must be so at the point too."""
    got = session.execute(session.run(session.precise(case)))
    if got.error or got.backward_error or not got.finite or not got.incoming:
        return
    around = [_beside(session, got.run, 0, sign) for sign in (1, -1)]
    if not _suspects(session, got, around) and all(got.gradient(i).isfinite().all() for i in got.run.wrt):
        return
    around += [_beside(session, got.run, seed, sign) for seed in range(1, 8) for sign in (1, -1)]
    judge = session.oracle(got.run)
    expected = judge.want.values if isinstance(judge, Judge) else {}
    for index in got.run.wrt:
        key = Key("gradient", index)
        if key in expected and isinstance(judge, Judge):
            broken = ~got.gradient(index).isfinite() & expected[key].isfinite()
            mismatch = judge.compare(got, Rigour.LOOSE, [key], jumps=False)
            if mismatch and broken.any():  # a kink allows any slope between its sides, but never NaN
                session.differs("gradient/special", got, judge, mismatch, "the reference")
            if mismatch is None and got.gradient(index).isfinite().all():
                continue
        if found := _suspects(session, got, around).get(index):
            where, actual, nearby, allowed = found
            name = session.subject.names[index]
            what = f"the gradient of {name}" + (f" at {where}" if where != ".sum()" else ", added up,")
            message = f"On {case.label}, {what} is {actual:.6g}, but it is {nearby:.6g} on every side of that point."
            lines = [
                *session.writer.observe(got, key, "got"),
                f"assert abs(got{where} - {nearby!r}) <= {allowed:.3g}, got",
            ]
            session.find("gradient/special", message, partial(session.writer.script, got.run.case, "\n".join(lines)))


def _beside(session: Session, run: Run, seed: int, sign: int) -> Outcome:
    step = sign * (1e-6 if run.case.eps < 1e-10 else max(1e-4, 4 * run.case.eps))

    def move(i: int, item: Input) -> Input:
        return Input((item.tensor + step * direction(item.tensor, 100 * seed + i)).to(item.tensor.dtype))

    return session.execute(replace(run, case=run.case.changed((i for i in run.wrt if i in session.subject.free), move)))


def _suspects(session: Session, got: Outcome, around: list[Outcome]) -> dict[int, tuple[str, complex, complex, float]]:
    """For each input, an element of its gradient (or their sum) that is steady around the point but off at it."""
    if any(o.error or o.backward_error or not o.finite or not _is_continuous(session, got, o) for o in around):
        return {}
    found: dict[int, tuple[str, complex, complex, float]] = {}
    for index in got.run.wrt:
        at = got.gradient(index).to(wide(got.gradient(index).dtype))
        sides = torch.stack([outcome.gradient(index).to(at) for outcome in around])
        if not at.numel() or not sides.isfinite().all():
            continue
        usual = float(sides.abs().mean()) + session.floors.get(Key("gradient", index), 0.0)
        nearby = sides.mean(0)
        spread = (sides - nearby).abs().amax(0)
        allowed = 8 * spread + (1e-3 + 8 * got.run.case.eps) * (nearby.abs() + usual)
        steady = spread <= 1e-2 * (nearby.abs() + session.floors.get(Key("gradient", index), 0.0))
        off = steady & ~((at - nearby).abs() <= allowed)
        totals = sides.flatten(1).sum(1) if at.dim() else sides
        total, margin = totals.mean(), 1e-2 * (float(sides.abs().max()) + usual)
        # At a tie of many, an element can look steady only because no side in the sample happened to pick it.
        if (off & (steady.all() | ~at.isfinite())).any():
            where = tuple(int(i) for i in off.nonzero()[0])
            found[index] = (
                str(list(where)) if where else "[()]",
                at[where].item(),
                nearby[where].item(),
                float(allowed[where]),
            )
        elif float((totals - total).abs().max()) < margin / 100 and abs(at.sum() - total) > margin:
            found[index] = (".sum()", at.sum().item(), total.item(), margin)
    return found


def _is_continuous(session: Session, at: Outcome, beside: Outcome) -> bool:
    for position in at.incoming:
        a, b = at.results[position], beside.results[position]
        if a.shape != b.shape or not torch.allclose(
            a, b, rtol=1e-2, atol=1e-2 * session.floors.get(Key("result", position), 0)
        ):
            return False
    return True
