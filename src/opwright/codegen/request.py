"""What a form's generator is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch

from opwright.declare.demand import Demand
from opwright.declare.spec import Spec, Target, Text


class Request(NamedTuple):
    specs: Sequence[Spec]  # an operator, or some of its derivatives
    dtypes: Sequence[torch.dtype]  # from Form.code_dtypes
    target: Target
    compiler: str  # "gcc" or "clang"
    debug: bool
    place: Callable[[Text], Text]  # gives C++ written in Python the position that diagnostics should name
    helpers: Callable[[], Sequence[Text]]  # reads the library's C++ files and its `code`
    level: str  # the CPU's instruction set
    demand: Demand | None  # of a loop operator. None asks for all that a wheel needs


class Generated(NamedTuple):
    head: str  # goes before the library's own code
    glue: str  # goes after it
    cflags: tuple[str, ...]
    library_code: Literal["c++", "cuda"] | None  # which of the library's code goes between them
    has_body: bool = False  # the author's C++ is a body, which was not written for any one device
    final_cflags: tuple[str, ...] = ()  # go after the library's own flags, and so override them
    rewrite: Literal["guards", "simd_loops"] | None = None  # the module of rewrite/ that the author's C++ goes through
