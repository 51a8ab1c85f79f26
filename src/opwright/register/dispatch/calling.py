"""Generates the Python function through which an operator is called.

A trip through the dispatcher's Python kernels costs several times a small multiplication. So plain tensors, with no
transform, mode or tracer watching, go straight to the runtime. The test for that is unrolled for each signature, which
also gives each operator a code object of its own for Dynamo's cache.
"""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Callable
from typing import Any

import torch

from opwright.declare.kinds import FLOAT
from opwright.declare.spec import REQUIRED, Spec
from opwright.errors import BuildError
from opwright.register import checks, direct, modes, private, schema
from opwright.register.dispatch import sharding
from opwright.register.dispatch.target import Dispatchable


def _varies(*floats: Any) -> bool:
    """Whether Dynamo traces one of these as a symbol, which it does from its second value on."""
    return not all(torch.fx.experimental.symbolic_shapes.has_static_value(value) for value in floats)


def _bits(value: float) -> torch.Tensor:
    return (torch.ones((), dtype=torch.float64, device="cpu") * value).view(torch.int64)


# Every global starts with _ow, which no parameter may.
_GLOBALS = {
    "_ow_type": type,
    "_ow_isinstance": isinstance,
    "_ow_error": RuntimeError,
    "_ow_build_error": BuildError,
    "_ow_varies": _varies,
    "_ow_bits": _bits,
    "_ow_private_ops": getattr(torch.ops, schema.PRIVATE),
    "_ow_all": all,
    "_ow_sequences": (list, tuple),
    "_ow_declined": direct.DECLINED,
    "_ow_records": direct.RECORDS,
    "_ow_tensor": torch.Tensor,
    "_ow_plain": frozenset({torch.Tensor, torch.nn.Parameter}),
    "_ow_scalars": frozenset({float, int, bool, str}),
    "_ow_compiling": torch.compiler.is_dynamo_compiling,
    "_ow_grad_enabled": torch.is_grad_enabled,
    "_ow_has_storage": private.has_storage,
    "_ow_transforms": private.transforms_active,
    "_ow_dispatch_modes": private.dispatch_modes,
    "_ow_overridden": torch.overrides.has_torch_function_variadic,
    "_ow_exception": Exception,
    "_ow_tracing": private.jit_tracing,
    "_ow_autocasting": private.autocasting,
    "_ow_forward_state": private.forward_state,
    "_ow_profiler_state": private.profiler_state,
    "_ow_blocks": modes.open_blocks,
}


_FUNCTION = """\
def {name}({declared}):
    if _ow_compiling():
{refusals}{varying}        return {traced}({args})
    try:
{direct_path}        if {unwatched}:
{fast_path}
        return _ow_dispatch({args})
    except _ow_build_error as _ow_raised:
        _ow_raised.__traceback__ = None  # the mistake is in the C++, so opwright's frames would only hide it
        raise
"""
# torch would turn a tensor into a number, and drop its gradient.
_REFUSAL = """\
        if _ow_isinstance({name}, _ow_tensor):
            raise _ow_error("{operator}: {name} must be a number; got a Tensor. Declare it as Tensor, or pass .item().")
"""
# See register/varying.py, whose operator takes plain tensors and has first derivatives alone.
_VARYING = """\
        if _ow_varies({floats}) and not (_ow_transforms() or {in_dual_level}) and {plain} and _ow_own_kernels():
            return _ow_private_ops.{name}__varying({args}){results}
"""
# The runtime itself tests the arguments, and whether anything watches; see register/direct.py.
_DIRECT_PATH = """\
        _ow_result = _ow_native.direct({args}){if_own}
        if _ow_result is not _ow_declined:
            if _ow_result is not _ow_records:
                return _ow_result{results}
            if {records}:
                return _ow_operation.apply({args}){results}
"""
# The native operator refuses wrapped tensors by itself, so a call with no gradient skips that test.
_NATIVE_PATH = """\
        try:
            if {constant}:
                return {native}({args}){results}
            _ow_failed = False
        except _ow_exception as _ow_raised:
            _ow_native.raise_if_final(_ow_raised, ({args},))
            _ow_failed = True  # the dispatcher builds what is missing, or reports what is wrong
        if not _ow_failed and {records} and {unwrapped}:
            return _ow_operation.apply({args}){results}"""
_PYTHON_PATH = """\
        if {unwrapped}:
            if {constant}:
                return _ow_operation.run({args}){results}
            if {records}:
                return _ow_operation.apply({args}){results}"""


def _source(operation: Dispatchable, public: bool) -> str:
    spec = operation.spec
    args = ", ".join(parameter.name for parameter in spec.parameters)
    tensors = [spec.parameters[i] for i in spec.tensors]
    scalars = [parameter for parameter in spec.parameters if not parameter.kind.is_tensor and not spec.path]

    def for_all_tensors(test: str) -> str:
        each = f"_ow_all([{test.format('_ow_item')} for _ow_item in {{0}}])"
        optional = f"({{0}} is None or {test})"
        return " and ".join(
            (each if t.kind.is_list else optional if t.optional else test).format(t.name) for t in tensors
        )

    watchers = [
        f"_ow_overridden({', '.join('*' * t.kind.is_list + t.name for t in tensors)})",
        private.IN_DUAL_LEVEL,
        "_ow_blocks",
    ]
    if public:
        watchers += [private.PROFILING, "not _ow_not_overridden()"]
    if spec.form.has_shapes:
        watchers.append("_ow_autocasting()")
    unwatched = [f"_ow_type({t.name}) in _ow_sequences" for t in tensors if t.kind.is_list]
    unwatched += [f"not ({' or '.join(watchers)})"]
    unwatched += [scalar.kind.fast_test.format(scalar.name) for scalar in scalars if scalar.kind.fast_test]
    served = []
    if spec.saves and spec.reference:  # on other devices the reference runs, which gives no saves
        first = next(f"{t.name} and {t.name}[0]" if t.kind.is_list else t.name for t in tensors if not t.optional)
        served.append(f"({' or '.join(f'{first}.is_{name}' for name in ('cpu', 'cuda') if spec.form.serves(name))})")
    results = ""
    if public and spec.saves:
        results = f"[:{len(spec.results)}]" if spec.returns_tuple else "[0]"
        if not spec.results:
            served.append("False")
    varying = ""
    if public and (floats := [scalar.name for scalar in scalars if scalar.kind is FLOAT]):
        varying = _VARYING.format(
            floats=", ".join(floats),
            in_dual_level=private.IN_DUAL_LEVEL,
            plain=" and ".join([for_all_tensors("_ow_type({0}) in _ow_plain"), *served]),
            name=operation.name,
            args=", ".join(f"_ow_bits({p.name})" if p.kind is FLOAT else p.name for p in spec.parameters),
            results=results,
        )
    is_native = operation.native is not None
    fast_path = (_NATIVE_PATH if is_native else _PYTHON_PATH).format(
        args=args,
        results=results,
        native="_ow_native.op" if public else f"(_ow_native.profiled if {private.PROFILING} else _ow_native.op)",
        records=not spec.mutated and spec.has_float_result,
        constant=f"({for_all_tensors('not {0}.requires_grad')}) or not _ow_grad_enabled()",
        unwrapped="not (_ow_dispatch_modes() or _ow_transforms() or _ow_tracing()) and "
        + for_all_tensors("_ow_type({0}) in _ow_plain and _ow_has_storage({0})"),
    )
    direct_path = _DIRECT_PATH.format(
        args=args,
        results=results,
        if_own=" if _ow_not_overridden() else _ow_declined" if public else "",
        records=" and ".join([str(spec.has_float_result), *served]),
    )
    return _FUNCTION.format(
        direct_path=direct_path if is_native and "False" not in served else "",
        name=spec.name,
        declared=_declared(spec) if public else args,
        refusals="".join(_REFUSAL.format(operator=spec.qualified_name, name=scalar.name) for scalar in scalars),
        traced="_ow_op" if public else "_ow_operation.op",
        args=args,
        unwatched=" and ".join(unwatched + served),
        varying=varying,
        fast_path=textwrap.indent(fast_path, "    "),
    )


def caller(operation: Dispatchable, op: Any = None) -> Callable[..., Any]:
    """With the public operator `op`, a method with the declared signature. Without, a function of all arguments."""
    spec = operation.spec

    @private.untraced
    def dispatch(*values: Any) -> Any:
        if any(isinstance(value, torch.Tensor) for i, value in enumerate(values) if i not in spec.tensors):
            checks.check_types(spec, values)
        if op and sharding.is_sharded(values):  # the Autograd kernel does this too, but inference mode skips that
            return sharding.run_sharded(spec, op, values)
        try:
            return (op or operation.op)(*values)
        except RuntimeError:
            checks.check_types(spec, values)  # its message is clearer than the dispatcher's
            raise

    scope = {**_GLOBALS, "_ow_operation": operation, "_ow_native": operation.execute, "_ow_dispatch": dispatch}
    scope.update(_ow_op=op, _ow_defaults=[parameter.default for parameter in spec.parameters])
    if op and operation.route:
        not_overridden = operation.route.not_overridden
        scope.update(_ow_not_overridden=not_overridden, _ow_own_kernels=private.constant_in_graph(not_overridden))
    filename = f"<opwright {operation.name} call>" if op else f"<opwright {operation.name}>"
    return _define(spec.name, _source(operation, public=bool(op)), scope, filename)


def _declared(spec: Spec) -> str:
    words = ["_ow_self"]
    for i, parameter in enumerate(spec.parameters):
        if parameter.keyword_only and "*" not in words:
            words.append("*")
        words.append(parameter.name if parameter.default is REQUIRED else f"{parameter.name}=_ow_defaults[{i}]")
    return ", ".join(words)


def _define(name: str, source: str, scope: dict[str, Any], filename: str) -> Callable[..., Any]:
    """Only checked identifiers ever go into `source`."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), scope)
    return scope.pop(name)  # type: ignore[no-any-return]
