"""The spec of an elementwise operator, and those of its derivatives."""

from __future__ import annotations

from dataclasses import replace

import torch

from opwright.declare.signature import blame
from opwright.declare.spec import REQUIRED, Parameter, Spec, Target, Text, accumulator

MAX_OPERANDS = 62  # within abi::max_operands, and each has a bit in a positive int64
MAX_TENSORS = 16
MAX_SCALARS = 16

_RESERVED = frozenset(
    """T alignas alignof asm auto bool case catch char const constexpr decltype default delete do double enum explicit
    extern false float friend goto inline int long mutable namespace new noexcept nullptr operator private protected
    public register short signed sizeof static struct switch template this throw true typedef typeid typename union
    unsigned using virtual void volatile xor""".split()  # noqa: SIM905
)


def complete(spec: Spec, body: Text) -> Spec:
    with blame(spec.qualified_name):
        if not spec.results:
            raise ValueError("an elementwise operator returns Tensor or a tuple of tensors")
        if len(spec.tensors) + len(spec.results) > MAX_TENSORS:
            raise ValueError(f"an elementwise operator has at most {MAX_TENSORS} tensors, results included")
        if len(spec.parameters) - len(spec.tensors) > MAX_SCALARS:
            raise ValueError(f"an elementwise operator has at most {MAX_SCALARS} parameters that are not tensors")
    for parameter in spec.parameters + spec.results:
        with blame(spec.qualified_name, parameter.name):
            if parameter.name in _RESERVED:
                raise ValueError("the name is taken in C++; choose another")
            if parameter.kind in ("tuple", "str") or parameter.choices or parameter.optional:
                raise ValueError("an elementwise operator takes Tensor, float, int and bool; use lib.kernel for more")
            if parameter.shape is not None or parameter.dtype is not None:
                raise ValueError("its shape and dtype follow from broadcasting; write plain Tensor, or use lib.kernel")
    return replace(spec, body=body)


def code_dtypes(target: Target) -> tuple[torch.dtype, ...]:
    """The dtypes that have code of their own. The others are converted to float32 on the way."""
    return (torch.float32, torch.float64, torch.bfloat16) if target == "cpu" else (torch.float32, torch.float64)


def code_dtype(promoted: torch.dtype, target: Target) -> torch.dtype:
    """Whose code serves a call with this promoted dtype."""
    return promoted if promoted in code_dtypes(target) else accumulator(promoted)


def derivative(spec: Spec, step: str) -> Spec:
    """The vjp or jvp of `spec`, which is elementwise too.

    It takes the same arguments, then an optional seed for each result (vjp) or tensor input (jvp), and last a mask of
    the results that are needed.
    """
    order = len(spec.path) + 1
    inputs = len(spec.tensors)
    if step == "vjp":
        seeds = [f"_ow_grad{order}_{i}" for i in range(len(spec.results))]
        results = tuple(Parameter(f"out{i}", like=i) for i in range(inputs))
    else:
        seeds = [f"_ow_tangent{order}_{i}" for i in range(inputs)]
        results = spec.results
    if inputs + len(seeds) + len(results) > MAX_OPERANDS:
        raise NotImplementedError(
            f"{spec.qualified_name}: this derivative of order {order} needs more than {MAX_OPERANDS} tensors. "
            "Split the operator into smaller ones."
        )
    kept = spec.parameters[:-1] if spec.path else spec.parameters
    parameters = (
        *(parameter._replace(default=REQUIRED, keyword_only=False) for parameter in kept),
        *(Parameter(name, optional=True) for name in seeds),
        Parameter("_ow_needs", "int"),
    )
    path, origin = (*spec.path, step), spec.origin or spec
    return replace(spec, parameters=parameters, results=results, reference=None, path=path, origin=origin)
