"""What a declaration says about an operator."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch

from opwright.declare.shapes import Shape, Step, symbols

Target = Literal["cpu", "cuda", "emulated"]

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
DTYPES = (*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128)
REQUIRED: Any = inspect.Parameter.empty


class Marker(enum.Enum):
    acc = "acc"

    def __repr__(self) -> str:
        return "ow.acc"


acc = Marker.acc
"""In an annotation, the dtype to add up in: float32 when T is a half type, else T."""


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Text(NamedTuple):
    """C++ that the author wrote inside Python, and where it was handed over."""

    text: str
    file: str = ""
    line: int = 1
    callers: tuple[tuple[str, int], ...] = ()  # files and lines further out, in case it was passed along


class Parameter(NamedTuple):
    """A parameter, a result or a save."""

    name: str
    kind: Literal["tensor", "float", "int", "bool", "tuple", "str"] = "tensor"
    default: Any = REQUIRED
    keyword_only: bool = False
    shape: Shape | None = None
    dtype: torch.dtype | Marker | None = None  # None is T
    optional: bool = False
    mutated: bool = False
    length: int = 0  # of a tuple; 0 is any
    choices: tuple[str | int, ...] = ()  # of a Literal
    like: int | None = None  # a derivative's result has the shape and dtype of this tensor input

    def resolve_dtype(self, generic: torch.dtype | None) -> torch.dtype:
        if isinstance(self.dtype, torch.dtype):
            return self.dtype
        assert generic is not None
        return accumulator(generic) if self.dtype is acc else generic


@dataclass(frozen=True)
class Spec:
    library: str
    name: str
    form: Literal["elementwise", "kernel", "wrap"]
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    returns_tuple: bool = False
    reference: Callable[..., Any] | None = None
    # Elementwise operators
    body: Text | None = None
    path: tuple[str, ...] = ()  # which derivative of the body, as steps "vjp" and "jvp"
    origin: Spec | None = None  # of a derivative, the operator itself
    # Kernels and wrapped functions
    saves: tuple[Parameter, ...] = ()
    dtypes: tuple[torch.dtype, ...] = FLOATS
    batched: bool = False
    steps: tuple[Step, ...] = ()
    cpu: Any = None  # the name of a C++ function, or a callable
    cuda: Any = None

    @property
    def qualified_name(self) -> str:
        return f"{self.library}::{self.name}"

    @cached_property
    def outputs(self) -> tuple[Parameter, ...]:
        return self.results + self.saves

    @cached_property
    def tensors(self) -> tuple[int, ...]:
        """The positions of the tensor parameters."""
        return tuple(i for i, parameter in enumerate(self.parameters) if parameter.kind == "tensor")

    @cached_property
    def mutated(self) -> tuple[int, ...]:
        return tuple(i for i, parameter in enumerate(self.parameters) if parameter.mutated)

    @cached_property
    def generic(self) -> tuple[int, ...]:
        """The positions of the tensors of type T."""
        return tuple(i for i in self.tensors if self.parameters[i].dtype is None)

    @cached_property
    def differentiable(self) -> tuple[int, ...]:
        """The positions of the tensors that a backward returns a gradient for."""
        return tuple(i for i in self.tensors if self._may_be_float(self.parameters[i]))

    @cached_property
    def has_float_result(self) -> bool:
        return any(map(self._may_be_float, self.results))

    def _may_be_float(self, tensor: Parameter) -> bool:
        dtypes = (tensor.dtype,) if isinstance(tensor.dtype, torch.dtype) else self.dtypes
        return any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The names of all dimensions and groups."""
        return symbols([item.shape for item in self.parameters + self.outputs if item.shape])

    @property
    def batch_group(self) -> str | None:
        """With batched=True, the leading group whose items are independent."""
        if not self.batched:
            return None
        shape = (self.outputs or [self.parameters[i] for i in self.mutated])[0].shape
        return shape.leading_group if shape else None
