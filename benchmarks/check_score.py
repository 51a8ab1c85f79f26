"""How many of the planted faults in tests/check/corpus each tool finds, from the same single example.

    python benchmarks/check_score.py

A tool finds a fault if it fails on the operator and passes once the fault is fixed. ow.check must also name its kind.
"""

import sys
import warnings
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from check.corpus import FAULTS

import opwright as ow
from opwright.tools.check.isolation import check_target


def passes(test, *args):
    try:
        test(*args)
    except Exception:
        return False
    return True


def opcheck(fault, fixed):
    """With requires_grad where the operator has a backward, so that its autograd tests run too."""
    op = fault.op.op if isinstance(fault.op, ow.Operator) else fault.op
    torch.library.opcheck(op, (*inputs(fault, grad=has_backward(fault)), fixed))


def gradcheck(fault, fixed):
    torch.autograd.gradcheck(fault.op, (*inputs(fault, grad=True, double=True), fixed))


def has_backward(fault):
    return passes(lambda: fault.op(*inputs(fault, grad=True), True).sum().backward())


def inputs(fault, grad, double=False):
    def prepare(value):
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        return value.to(torch.float64 if double else value.dtype, copy=True).requires_grad_(grad)

    return [prepare(value) for value in fault.args]


def ow_check_finds(name, fault):
    if fault.kind in ("crash", "hang"):
        (report,) = check_target(f"check.corpus.handwritten:{name}", timeout=30)
    else:
        report = ow.check(fault.op, *fault.args, False, **fault.options)
    named = any(finding.kind == fault.kind and finding.severity == "error" for finding in report.findings)
    return named and ow.check(fault.op, *fault.args, True, **fault.options).ok


def main():
    warnings.simplefilter("ignore")
    print(f"torch {torch.__version__}\n\n| Fault | Kind | opcheck | gradcheck | ow.check |\n|---|---|---|---|---|")
    rows = []
    for name, fault in FAULTS.items():
        found = [passes(tool, fault, True) and not passes(tool, fault, False) for tool in (opcheck, gradcheck)]
        rows.append([*found, ow_check_finds(name, fault)])
        print(f"| {name} | {fault.kind} | {' | '.join('yes' if hit else 'no' for hit in rows[-1])} |", flush=True)
    first, second, ours = map(sum, zip(*rows, strict=True))
    together = sum(a or b for a, b, _ in rows)
    compiled = sum(fault.compiled for fault in FAULTS.values())
    print(f"\n{len(rows)} faults, {compiled} of them in operators that run compiled code.")
    print(f"opcheck {first}, gradcheck {second}, together {together}; ow.check {ours}.")


if __name__ == "__main__":
    main()
