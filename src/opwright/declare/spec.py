"""What a declaration says about an operator: a part that all forms share, and one record for its form."""

from __future__ import annotations

import collections
import enum
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import torch

from opwright.declare.shapes import Axis, Shape, Step, symbols

Target = Literal["cpu", "cuda", "emulated"]

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
DTYPES = (*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128)
REQUIRED: Any = inspect.Parameter.empty


def device_of(target: Target) -> str:
    """The type of device whose source a target compiles."""
    return "cuda" if target == "emulated" else target


class Marker(enum.Enum):
    acc = "acc"
    seed = "Seed"
    strided = "strided"

    def __repr__(self) -> str:
        return f"ow.{self.value}"


acc = Marker.acc
"""In an annotation, the dtype to add up in: float32 when T is a half type, else T."""

strided = Marker.strided
"""In an annotation, lets a kernel take the tensor with the strides that it has."""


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


class Kind:
    """A kind of argument. The subclasses are in kinds.py."""

    name: ClassVar[str]  # goes into the digests that wheels store
    schema: ClassVar[str]  # its type in the dispatcher
    abi: ClassVar[str]  # its abi::Kind in the runtime
    is_tensor: ClassVar[bool] = False
    is_list: ClassVar[bool] = False
    # Python source that is true if the argument {0} may skip the dispatcher's conversions.
    fast_test: ClassVar[str] = "_ow_type({0}) in _ow_scalars"

    def __repr__(self) -> str:
        return self.name

    def read(self, name: str, annotation: Any) -> Parameter | None:
        """The parameter, if the annotation is of this kind. Raises ValueError if it is, but is malformed."""
        raise NotImplementedError

    def expectation(self, parameter: Parameter, value: Any) -> str | None:
        """What the argument has to be, or None if `value` is that."""
        raise NotImplementedError

    def cpp_type(self, parameter: Parameter, element: str, written: bool) -> str:
        """The type that a kernel receives. `element` is the C++ type of the parameter's dtype."""
        raise NotImplementedError

    def schema_default(self, value: Any) -> str | None:
        """A default as a schema spells it, or None if it cannot."""
        return str(value)

    def sample(self, parameter: Parameter, make_tensor: Callable[[Parameter], torch.Tensor]) -> Any:
        """An ordinary argument, for checks and benchmarks."""
        raise NotImplementedError

    def to_python(self, value: Any) -> Any:
        """The argument as the author's Python functions receive it, from the dispatcher's form of it."""
        return value

    def slots(self, value: Any) -> Sequence[Any]:
        """The tensors in the argument. These are what autograd saves, vmap maps and fake kernels inspect."""
        return ()

    def from_slots(self, value: Any, slots: Iterator[Any]) -> Any:
        """The argument with its tensors replaced by the next items of `slots`."""
        return value


class Parameter(NamedTuple):
    """A parameter, a result or a save."""

    name: str
    kind: Kind
    default: Any = REQUIRED
    keyword_only: bool = False
    shape: Shape | None = None
    dtype: torch.dtype | Marker | None = None  # None is T
    optional: bool = False
    mutated: bool = False
    length: int = 0  # of a tuple; 0 is any
    choices: tuple[str | int, ...] = ()  # of a Literal
    like: int | None = None  # a derivative's result has the shape and dtype of this tensor input
    strided: bool = False
    list_name: str = ""  # in an unrolled spec, the list that this is an item of

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.shape.axes if self.shape else ()

    @property
    def leading_group(self) -> str | None:
        return self.axes[0].group if self.axes else None

    def resolve_dtype(self, generic: torch.dtype | None) -> torch.dtype:
        if isinstance(self.dtype, torch.dtype):
            return self.dtype
        assert generic is not None
        return accumulator(generic) if self.dtype is acc else generic


class Form:
    """What is particular to one form of operator. The subclasses are in forms/."""

    name: ClassVar[str]
    compiled: ClassVar[bool] = True  # has C++ that opwright builds
    derives: ClassVar[bool] = False  # its derivatives are generated from its body
    is_analysed: ClassVar[bool] = False  # its body is read when it is declared; see `analysis`
    has_shapes: ClassVar[bool] = False  # declares shapes and dtypes; otherwise tensors broadcast and promote

    saves: tuple[Parameter, ...] = ()
    dtypes: tuple[torch.dtype, ...] = FLOATS  # what T may be
    steps: tuple[Step, ...] = ()  # the order in which a call's sizes are bound to names
    batch_group: str | None = None  # the leading *group whose items are independent

    def serves(self, device: str) -> bool:
        """Whether it has its own code for this type of device."""
        return device in ("cpu", "cuda")

    def written_for(self, device: str) -> bool:
        """Whether the author wrote code for this type of device in particular."""
        return False

    def code_dtypes(self, spec: Spec, target: Target) -> tuple[torch.dtype, ...]:
        """The dtypes whose code is built separately. Empty if one build serves all."""
        return ()

    def code_dtype(self, generic: torch.dtype | None, target: Target) -> torch.dtype | None:
        """Which of `code_dtypes` serves a call whose T is `generic`."""
        return None

    def derivative(self, spec: Spec, step: str) -> Spec:
        """The spec of the "vjp" or the "jvp". Raises NotImplementedError if there is none."""
        raise NotImplementedError(f"{spec.qualified_name} has no generated derivative.")

    def definition(self, spec: Spec) -> dict[str, Any]:
        """What decides the compiled code, as JSON. Wheels store a digest of it, so a key never changes meaning."""
        return {}

    def analysis(self) -> dict[str, Any]:
        """What reading the body added to the spec, as JSON. A wheel stores it, since its code was built on it."""
        return {}

    def with_analysis(self, spec: Spec, analysis: Mapping[str, Any]) -> Spec:
        return spec

    def traced_facts(self) -> Any:
        """What a graph of torch.compile can depend on, beyond the signature."""
        return self.name, self.dtypes, self.batch_group


@dataclass(frozen=True)
class Spec:
    library: str
    name: str
    form: Form
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    returns_tuple: bool = False
    reference: Callable[..., Any] | None = None
    path: tuple[str, ...] = ()  # which derivative this is, as steps "vjp" and "jvp"
    origin: Spec | None = None  # of a derivative, the operator itself

    @property
    def qualified_name(self) -> str:
        return f"{self.library}::{self.name}"

    @cached_property
    def saves(self) -> tuple[Parameter, ...]:
        return self.form.saves

    @cached_property
    def outputs(self) -> tuple[Parameter, ...]:
        return self.results + self.saves

    @cached_property
    def tensors(self) -> tuple[int, ...]:
        """The positions of the tensor parameters."""
        return tuple(i for i, parameter in enumerate(self.parameters) if parameter.kind.is_tensor)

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
        return tuple(i for i in self.tensors if self.may_be_float(self.parameters[i]))

    @cached_property
    def has_float_result(self) -> bool:
        return any(map(self.may_be_float, self.results))

    def may_be_float(self, tensor: Parameter) -> bool:
        dtypes = (tensor.dtype,) if isinstance(tensor.dtype, torch.dtype) else self.form.dtypes
        return any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The names of all dimensions and groups."""
        return symbols([item.shape for item in self.parameters + self.outputs if item.shape])

    @cached_property
    def lists(self) -> tuple[int, ...]:
        return tuple(i for i in self.tensors if self.parameters[i].kind.is_list)

    @cached_property
    def list_symbols(self) -> frozenset[str]:
        """The names that only lists use, which bind anew at each position."""
        shared = [item.shape for item in self.parameters + self.outputs if item.shape and not item.kind.is_list]
        return frozenset(self.symbols) - frozenset(symbols(shared))

    @cached_property
    def unrolled(self) -> dict[int, Spec]:
        """The cache of lists.unrolled."""
        return {}

    @cached_property
    def needs_type(self) -> Any:
        """The named tuple that a backward gets as `needs`."""
        return collections.namedtuple("Needs", [self.parameters[i].name for i in self.differentiable], rename=True)

    def derivative(self, step: str) -> Spec:
        return self.form.derivative(self, step)

    def flatten(self, args: Sequence[Any]) -> list[Any]:
        """The tensor slots of a call, in order. An optional tensor that is absent has None in its slot."""
        return [slot for i in self.tensors for slot in self.parameters[i].kind.slots(args[i])]

    def unflatten(self, args: Sequence[Any], slots: Iterable[Any]) -> list[Any]:
        """`args` with these values in its tensor slots."""
        rest = iter(slots)
        return [parameter.kind.from_slots(value, rest) for parameter, value in zip(self.parameters, args, strict=False)]

    def without_tensors(self, args: Sequence[Any]) -> list[Any]:
        """What autograd keeps of a call beside the slots that it saves."""
        return self.unflatten(args, itertools.repeat(None))
