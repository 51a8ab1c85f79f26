"""The object that a declaration gives."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch

from opwright.builder.sources import read_source
from opwright.declare import backward as backward_spec
from opwright.declare.spec import Spec, Target
from opwright.errors import LoadError
from opwright.module import OperatorModule
from opwright.program.built import BuiltProgram
from opwright.register import private, registry
from opwright.register.dispatch import calling
from opwright.register.native import Program

Function = TypeVar("Function", bound=Callable[..., Any])

_operators: dict[str, Operator] = {}


class Operator:
    """A declared operator. Call it like the function that declared it.

    There is one for each name. Declaring the name again changes it in place, so no reference to it goes stale.
    """

    name: str
    """As in "library::operator"."""
    op: Any
    """The overload in torch.ops."""
    _spec: Spec
    _built: BuiltProgram
    _program: Program  # the same, unless a wheel has the code

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("An Operator is made by a decorator of Library.")  # each has a subclass with its own signature

    @property
    def reference(self) -> Callable[..., Any] | None:
        """The declaration's Python body, if it has one."""
        return self._spec.reference

    @overload
    def backward(self, function: Function, /) -> Function: ...

    @overload
    def backward(self, /, *, opaque: bool = False) -> Callable[[Function], Function]: ...

    def backward(self, function: Any = None, /, *, opaque: bool = False) -> Any:
        """Decorates the function that gives the gradients. It asks by name for what it needs.

        With `opaque=True` it becomes an operator itself, so it may call code that torch cannot trace.
        """

        def attach(function: Function) -> Function:
            self._publish(self._spec, backward_spec.read(self._spec, function, opaque), self._program)
            return function

        return attach if function is None else attach(function)

    def module(self, /, **arguments: Any) -> torch.nn.Module:
        """An nn.Module that calls the operator with these arguments, and with those that it is called with."""
        return OperatorModule(self, [parameter.name for parameter in self._spec.parameters], arguments)

    def source(self, device: str = "cpu") -> str:
        """The C++ or CUDA that is compiled for "cpu" or "cuda", with the library's sources in place."""
        spec = self._spec
        if device not in ("cpu", "cuda") or not (spec.form.compiled and spec.form.serves(device)):
            raise ValueError(f"{self.name} has no generated code for {device!r}.")
        target: Target = "cpu" if device == "cpu" else "cuda"
        dtype = next(iter(spec.form.code_dtypes(spec, target)), None)
        parts = self._built.recipe(spec, target, dtype).units[0].parts
        return "\n".join(part if isinstance(part, str) else f"// {part.name}\n{read_source(part)}" for part in parts)

    def explain(self, /, *inputs: Any, device: str | None = None, **named: Any) -> str:
        """How the forward and the backward run on these arguments, and what would make them faster.

        Only the tensors' shapes, strides and dtypes count, so they may be on the meta device. "cuda" needs no GPU.
        """
        from opwright.tools.explain import explain

        return explain(self, inputs, named, device)

    def __repr__(self) -> str:
        return f"<opwright operator {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name, self.__module__)

    def _publish(self, spec: Spec, backward: backward_spec.Backward | None, program: Program) -> None:
        self._operation, self.op = registry.publish(spec, backward, program)
        self._spec, self._program = spec, program
        type(self).__call__ = calling.caller(self._operation, self.op)  # type: ignore[method-assign]


def declare(spec: Spec, function: Callable[..., Any], built: BuiltProgram, program: Program) -> Operator:
    operator = _operators.get(spec.qualified_name) or _new(spec.name)
    operator._publish(spec, None, program)
    operator._built = built
    operator.name = spec.qualified_name
    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(operator, attribute, getattr(function, attribute))
    operator.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    _operators[spec.qualified_name] = operator
    return operator


def _new(name: str) -> Operator:
    operator: Operator = type("Operator", (Operator,), {})()

    def call(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=name)  # Dynamo keeps a cache for each code object
    private.compile_through(type(operator), operator, call)
    return operator


def find(name: str, module: str) -> Operator:
    """The operator that a pickle refers to. Saved models name this function, so it stays where it is."""
    try:
        if name not in _operators:
            importlib.import_module(module)
        return _operators[name]
    except (ImportError, KeyError) as error:
        raise LoadError(
            f"{name} is not declared. Run its declaration, which was in {module}, before loading."
        ) from error
