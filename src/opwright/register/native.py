"""Runs compiled code, through a private operator that has nothing but the runtime's kernel."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from opwright.declare import demand as demands
from opwright.declare.demand import SMALL, Demand
from opwright.declare.lists import unroll_call
from opwright.declare.spec import Spec, Target
from opwright.errors import BuildError, LoadError
from opwright.register import checks, direct, modes, private, schema
from opwright.register.direct import DECLINED, RECORDS
from opwright.register.forms import fake, rules
from opwright.register.python import run_reference, target_of

_NOT_BUILT = "no code is built for "  # from Call::entry
_CAREFUL = "in its careful variant"  # from run_loop
_INTERRUPTED = (
    "interrupted by a signal."  # by now Python has run its handler. If that did not raise, the call is repeated
)
_CUDA_FULL = "CUDA out of memory."  # from Tensor::empty
_STEPS = {"vjp": "backward", "jvp": "tangent"}
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Module(NamedTuple):
    runtime: ctypes.CDLL  # the one that was built with the module
    open: Any  # the module's abi::Open function
    key: str  # selects among its entries
    passes: Mapping[torch.dtype, Callable[[], int]]  # ow::passes_gradient, to call once the module is attached


class Program(Protocol):
    """The compiled code of one declaration and of its derivatives."""

    def load(self, spec: Spec, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL) -> Module: ...


@private.untraced
def _refuse(*args: Any) -> Any:
    raise RuntimeError("opwright's native operator was called under a transform or a tracer.")


class Native:
    """Runs one operator or derivative. `op(*args)` is the fast path, and raises if the code is not loaded.

    The runtime picks the code for the device and dtype, so the usual call decides nothing in Python.
    """

    def __init__(self, spec: Spec, name: str, program: Program) -> None:
        self.spec = spec
        self.name = name
        self.program = program
        self.op: Callable[..., Any] = self._nothing_loaded
        self.direct: Callable[..., Any] = direct.decline  # quicker than `op`, if it does not decline
        self._handle = -1
        self._overload: Any = None
        self.passes: dict[torch.dtype, int] = {}  # bit i: the gradient of tensor input i is the incoming one itself
        self._runtime: ctypes.CDLL | None = None
        self._twin: Native | None = None

    def __call__(self, *args: Any) -> Any:
        results = self.direct(*args)
        if results is not DECLINED and results is not RECORDS:
            return results
        try:
            return self._call(args)
        except RuntimeError as error:
            self.raise_if_final(error, args)
        return self._load_and_call(args)

    def profiled(self, *args: Any) -> Any:
        """`op` under the profiler, which is not shown the native operator. A derivative has an event of its own."""
        spec = self.spec
        tensors = [tensor for tensor in spec.flatten(args) if isinstance(tensor, torch.Tensor)]
        is_watched = private.dispatch_modes() or private.transforms_active() or private.jit_tracing()
        if self._overload is None or is_watched or (keys := private.backend_keys(tensors)) is None:
            return self.op(*args)
        if not spec.path:
            return self._overload.redispatch(keys, self._handle, *args)
        with private.profiler_range("_".join([spec.qualified_name, *(_STEPS[step] for step in spec.path)]), args):
            return self._overload.redispatch(keys, self._handle, *args)

    def raise_if_final(self, error: Exception, args: Sequence[Any]) -> None:
        """Returns only if the call that raised `error` has changed nothing, so that it may be made again.

        All that the runtime raises starts with the operator's name. Anything else is the dispatcher's refusal.
        """
        name, _, problem = str(error).partition(": ")
        if name != self.spec.qualified_name or problem.startswith((_NOT_BUILT, _INTERRUPTED)):
            return
        if problem.startswith(_CUDA_FULL):
            raise torch.OutOfMemoryError(str(error)) from None
        checks.check_types(self.spec, args)  # its message is clearer than the runtime's
        raise error

    def _load_and_call(self, args: Sequence[Any]) -> Any:
        spec = self.spec
        checks.check_types(spec, args)
        items = unroll_call(spec, args)
        device = checks.common_device(*items)
        if device.type == "meta":
            return fake(spec, *args)
        target = target_of(spec, device)
        if target is None:
            return run_reference(spec, device, args)
        dtype = spec.form.code_dtype(rules(spec).generic_dtype(*items), target)
        demand = demands.of_call(spec, args) if spec.form.is_analysed else SMALL
        while True:
            loaded = self.load(target, dtype, demand)
            try:
                return loaded._call(args)
            except RuntimeError as error:
                self.raise_if_final(error, args)
                if _CAREFUL in str(error) and not demand.careful:
                    demand = demand._replace(careful=True)
                elif _INTERRUPTED not in str(error):
                    raise

    def load(self, target: Target, dtype: torch.dtype | None, demand: Demand = SMALL) -> Native:
        """Returns the Native that has the code now."""
        try:
            module = self.program.load(self.spec, target, dtype, demand)
        except BuildError as error:
            raise error.with_traceback(None) from None
        with _lock:
            return self._attach(module)

    def _attach(self, module: Module) -> Native:
        runtime, open_module, key, passes = module
        if self._runtime not in (None, runtime):
            # A wheel may come from another release, so each module is called through its own runtime.
            self._twin = self._twin or Native(self.spec, f"{self.name}__twin", self.program)
            return self._twin._attach(module)
        op = self._define(runtime) if self._runtime is None else self.op
        if not runtime.opwright_attach(ctypes.c_int64(self._handle), open_module, key.encode()):
            raise LoadError(f"{self.spec.qualified_name}: its library lacks the code that it should hold. Rebuild it.")
        self.op = op
        if self.direct is direct.decline:
            self.direct = direct.function(runtime, self._handle)
        self.passes.update({dtype: bits for dtype, function in passes.items() if (bits := function())})
        return self

    def _define(self, runtime: ctypes.CDLL) -> Callable[..., Any]:
        name = f"{self.name}__native"
        op = schema.define(schema.PRIVATE, name, schema.schema(self.spec.parameters, self.spec.outputs, raw=True))
        schema.fragment(schema.PRIVATE).impl(name, torch.library.fallthrough_kernel, "Autograd")
        for key in private.WATCHING_KEYS:
            schema.fragment(schema.PRIVATE).impl(name, _refuse, key)
        runtime.opwright_create.restype = ctypes.c_int64
        self._handle = runtime.opwright_create(schema.PRIVATE.encode(), name.encode())
        if self._handle < 0:
            raise LoadError(f"{self.spec.qualified_name}: torch refused its kernel.")
        self._runtime, self._overload = runtime, op
        return private.direct(op, self._handle)

    def _call(self, args: Sequence[Any]) -> Any:
        if private.dispatch_modes():  # a mode has seen the whole operator, and stayed on while calling its kernel
            with private.unseen_by_modes():
                return self._call_with_settings(args)
        return self._call_with_settings(args)

    def _call_with_settings(self, args: Sequence[Any]) -> Any:
        op, runtime = self.profiled if private.profiling() else self.op, self._runtime
        if not modes.open_blocks or runtime is None:
            return op(*args)
        mode = modes.current.get()
        runtime.opwright_set_mode(mode.emulate, ctypes.c_int64(mode.schedule), mode.fill)
        if mode.counter:
            runtime.opwright_set_counter(mode.counter[0], ctypes.c_int64(mode.counter[1]))
        try:
            return op(*args)
        finally:
            runtime.opwright_set_mode(False, ctypes.c_int64(0), -1)
            if mode.counter:
                runtime.opwright_set_counter(None, ctypes.c_int64(0))

    def _nothing_loaded(self, *args: Any) -> Any:
        raise RuntimeError(f"{self.spec.qualified_name}: {_NOT_BUILT}any device")
