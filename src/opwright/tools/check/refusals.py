"""Tells an open refusal from an accident, by the exception."""

from __future__ import annotations

import re

_OUT_OF_BOUNDS = re.compile(r"wrote outside|is out of range for axis")
_ACCIDENT = re.compile(
    r"is invalid for input of size|must match the size of tensor|view size is not compatible|INTERNAL ASSERT"
    r"|CUDA error|invalid configuration|launch",
)
_UNSUPPORTED = re.compile(
    r"not (yet |currently )?(implemented|supported|differentiable)|does(n't| not) support|unsupported"
    r"|no autograd formula|must implement|once_differentiable",
    re.IGNORECASE,
)


def is_out_of_bounds(error: Exception) -> bool:
    return bool(_OUT_OF_BOUNDS.search(str(error)))


def is_accident(error: Exception) -> bool:
    """Whether the operator tripped over an input, rather than testing for it."""
    return isinstance(error, ArithmeticError | UnboundLocalError) or bool(_ACCIDENT.search(str(error)))


def is_unsupported(error: Exception) -> bool:
    """Whether it says that a feature is absent."""
    return isinstance(error, NotImplementedError) or bool(_UNSUPPORTED.search(str(error)))
