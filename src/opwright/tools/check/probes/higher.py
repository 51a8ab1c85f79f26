"""Second derivatives and forward mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from opwright.errors import BuildError, LoadError
from opwright.tools.check import differences, refusals
from opwright.tools.check.cases import Case, direction
from opwright.tools.check.probes.gradients import gradcheck_script, has_surrogate
from opwright.tools.check.running import Outcome, Run, reseed
from opwright.tools.check.session import Session
from opwright.tools.tensors import first_line


def _first_order(session: Session) -> Outcome | None:
    """The gradient at a point with no kink, if there is one to build on."""
    if not session.wrt or not session.gradients_hold:
        session.row.untried.append("the first derivative does not hold" if session.wrt else "it has no gradient")
        return None
    case = differences.jittered(session.precise(session.bases[0]), session.subject.free, session.options.seed)
    for point in (case, session.precise(session.bases[0])):
        got = session.execute(session.run(point))
        if not (got.error or got.backward_error) and got.incoming and got.finite:
            return got
    session.row.untried.append("no finite result has a gradient")
    return None


def _refuse(session: Session, error: Exception, diagnosis: str, reproducer: Any) -> None:
    if isinstance(error, BuildError | LoadError):
        raise error
    if refusals.is_accident(error):
        session.find(diagnosis, f"It raises {first_line(error)}", reproducer)
    else:
        session.note(session.row.unsupported, first_line(error))


def probe_second_order(session: Session) -> None:
    got = _first_order(session)
    if got is None:
        return
    case, wrt = got.run.case, got.run.wrt
    weights = {k: direction(case.tensors[i], 20 + i).to(case.tensors[i].dtype) for k, i in enumerate(wrt)}

    def script() -> str:
        return gradcheck_script(session, got, wrt, "gradgradcheck")

    def gradients(at: Case) -> Sequence[Tensor] | None:
        outcome = session.execute(Run(at, wrt=wrt))
        return None if outcome.error or outcome.backward_error else [outcome.gradient(i) for i in wrt]

    try:
        second, tangents = _second_derivatives(session, "op", got, weights)
    except Exception as error:
        _refuse(session, error, "second-order", script)
        _check_penalty(session, got, weights, gradients)
        return
    try:
        expected = _second_derivatives(session, "reference", got, weights)[0] if session.has_reference else None
    except Exception:
        expected = None
    for k, index in enumerate(wrt):
        session.row.cases += 1
        if expected is not None and _close(second[k], expected[k], case.eps):
            continue
        if has_surrogate(session) and expected is None:
            session.note(session.row.untried, "finite differences, since the body sets its own derivative")
            continue
        found = differences.verify(gradients, case, index, weights, second[k], session.options.seed)
        if isinstance(found, differences.Disagreement):
            message = (
                f"The second derivative by {session.subject.names[index]} gives a slope of {found.claimed:.6g} in a "
                f"random direction; finite differences of the gradient give {found.measured.value:.6g}."
            )
            session.find("second-order", message, script)
    # The gradient is linear in the incoming gradient, so its derivative by that must give it back.
    whole = sum(_dot(got.gradient(i), weights[k]) for k, i in enumerate(wrt))
    again = sum(_dot(tangent, incoming) for tangent, incoming in zip(tangents, got.incoming.values(), strict=True))
    if not _agree(again, whole, [got.gradient(i) * weights[k] for k, i in enumerate(wrt)], case.eps):
        message = f"The derivative of the backward by its incoming gradient gives {again:.6g}, not {whole:.6g}."
        session.find("second-order", message, script)


def _check_penalty(
    session: Session, got: Outcome, weights: dict[int, Tensor], gradients: Callable[[Case], Sequence[Tensor] | None]
) -> None:
    """once_differentiable raises only if the incoming gradient requires grad. In a gradient penalty it may not."""
    try:
        second = _second_derivatives(session, "op", got, weights, constant_incoming=True)[0]
    except Exception:
        return
    for k, index in enumerate(got.run.wrt):
        session.row.cases += 1
        found = differences.verify(gradients, got.run.case, index, weights, second[k], session.options.seed)
        if isinstance(found, differences.Disagreement) and not has_surrogate(session):
            name = session.subject.names[index]
            message = (
                f"A penalty on the gradient raises no error, but its slope along {name} is {found.claimed:.6g}, where "
                f"finite differences give {found.measured.value:.6g}."
            )
            session.find("second-order/dropped", message, partial(_penalty_script, session, got), "warning")


def _penalty_script(session: Session, got: Outcome) -> str:
    wrt, names = got.run.wrt, session.subject.names
    options = "" if got.run.case.eps < 1e-10 else ", eps=2e-3, rtol=1e-2, atol=1e-2"
    lines = [
        f"def gradients({session.writer.names}):",
        f"    out = [t for t in op(*[t.clone() for t in [{session.writer.names}]]) if t.requires_grad]",
        *(f"    {line}" for line in session.writer.incoming(got, got.run)),
        f"    found = torch.autograd.grad(out, [{', '.join(names[i] for i in wrt)}], grads, create_graph=True)",
        f"    return [t + 0 * {names[wrt[0]]}.sum() for t in found]  # as when other paths reach the loss",
        "",
        f"inputs = [{', '.join(f'{name}.requires_grad_()' if i in wrt else name for i, name in enumerate(names))}]",
        f"torch.autograd.gradcheck(gradients, inputs{options})",
    ]
    return session.writer.script(got.run.case, "\n".join(lines))


def _second_derivatives(
    session: Session, function: str, got: Outcome, weights: dict[int, Tensor], *, constant_incoming: bool = False
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Of the weighted sum of gradients: by each input, and by each incoming gradient."""
    session.announce("the second derivative")
    leaves = [t.detach().requires_grad_(i in got.run.wrt) for i, t in enumerate(got.run.case.tensors)]
    incoming = [t.clone().requires_grad_(not constant_incoming) for t in got.incoming.values()]
    variables = [leaves[i] for i in got.run.wrt]
    reseed(leaves[0].device)
    results = session.namespace[function](*(leaf.clone() for leaf in leaves))
    outputs, copies = [results[k] for k in got.incoming], [t.clone() for t in incoming]
    first = torch.autograd.grad(outputs, variables, copies, create_graph=True, allow_unused=True)
    attached = {k: g.to_dense() for k, g in enumerate(first) if g is not None and g.requires_grad}
    if any(_leads_to_error(g.grad_fn, set()) for g in attached.values()):
        raise NotImplementedError("the backward is marked once_differentiable")
    variables += [] if constant_incoming else incoming
    second: Sequence[Tensor | None] = [None] * len(variables)
    if attached:
        second = torch.autograd.grad(
            list(attached.values()), variables, [weights[k] for k in attached], allow_unused=True
        )
    dense = [torch.zeros_like(v) if g is None else g.detach() for v, g in zip(variables, second, strict=True)]
    return dense[: len(got.run.wrt)], dense[len(got.run.wrt) :]


def _leads_to_error(node: Any, seen: set[Any]) -> bool:
    """once_differentiable raises from a node that backward() reaches, but that grad() passes by."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            if node.name() == "torch::autograd::Error":
                return True
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return False


def probe_forward_mode(session: Session) -> None:
    got = _first_order(session)
    if got is None:
        return
    case, names = got.run.case, session.subject.names
    for index in got.run.wrt[:6]:
        tangent = direction(case.tensors[index], 30 + index).to(case.tensors[index].dtype)
        expected = _dot(got.gradient(index), tangent)

        def script(index: int = index) -> str:
            return gradcheck_script(session, got, [index], more=", check_forward_ad=True, check_backward_ad=False")

        session.announce(f"a tangent for {names[index]}")
        try:
            with forward_ad.dual_level():
                inputs = [t.clone() for t in case.tensors]
                inputs[index] = forward_ad.make_dual(inputs[index], tangent.clone())
                reseed(tangent.device)
                results = session.namespace["op"](*inputs)
                pushed = {k: forward_ad.unpack_dual(results[k]).tangent for k in got.incoming}
        except Exception as error:
            _refuse(session, error, "forward-mode", script)
            continue
        session.row.cases += 1
        actual = sum(_dot(t, got.incoming[k]) for k, t in pushed.items() if t is not None)
        if _agree(actual, expected, [got.gradient(index) * tangent], case.eps):
            continue
        if all(t is None for t in pushed.values()):
            # The author of a torch.library operator has no way to give a rule, so that alone does not fail it.
            message = f"The tangent of {names[index]} is dropped without an error, so forward mode gives zero."
            session.find("forward-mode/dropped", message, script, "error" if session.subject.spec else "warning")
        else:
            message = f"Along {names[index]}, forward mode gives a slope of {actual:.6g}; the backward, {expected:.6g}."
            session.find("forward-mode", message, script)


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a.to(torch.complex128).conj() * b).real.sum())


def _agree(a: float, b: float, terms: Sequence[Tensor], eps: float) -> bool:
    size = sum(float(t.abs().double().norm()) for t in terms)
    return not abs(b) < float("inf") or abs(a - b) <= (1e-3 + 8 * eps) * (size + abs(b)) + 100 * eps


def _close(a: Tensor, b: Tensor, eps: float) -> bool:
    return bool((a - b).abs().norm() <= (3e-4 + 4 * eps) * b.abs().norm())
