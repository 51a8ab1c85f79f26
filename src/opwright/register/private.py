"""The private names of torch that operators use.

Where one is missing, its fallback is a slower path that is still right, or raises when it is called.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from opwright.errors import Error

Function = TypeVar("Function", bound=Callable[..., Any])


def _find(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        return None


def _need(path: str) -> Any:
    def missing(*args: Any, **kwargs: Any) -> Any:
        raise Error(f"opwright needs torch.{path}, which torch {torch.__version__} lacks. Upgrade opwright.")

    return _find(path) or missing


def _or(path: str, answer: bool) -> Any:
    return _find(path) or (lambda *args: answer)


# Whether a call may bypass the dispatcher's upper layers. The fallbacks always answer no.
has_storage = _or("_C._has_storage", False)  # false for functorch's wrappers, dead ones too, and for sparse tensors
transforms_active = _or("_C._are_functorch_transforms_active", True)
dispatch_modes = _or("_C._len_torch_dispatch_stack", True)
jit_tracing = _or("_C._is_tracing", True)
autocasting = _or("_C._is_any_autocast_enabled", True)
forward_state: Any = forward_ad if hasattr(forward_ad, "_current_level") else type("Unknown", (), {"_current_level": 0})
IN_DUAL_LEVEL = "_ow_forward_state._current_level >= 0"  # source text, which the fast path inlines
function_modes = _or("_C._is_torch_function_mode_enabled", True)
profiler_state: Any = torch.autograd.profiler
if not hasattr(profiler_state, "_is_profiler_enabled"):
    profiler_state = type("Unknown", (), {"_is_profiler_enabled": True})
PROFILING = "_ow_profiler_state._is_profiler_enabled"  # source text too
python_kernels: set[str] | None = _find("library._impls")  # all that torch.library has registered
# Dispatch keys under which a call has to go through the whole operator.
WATCHING_KEYS = (
    *("Python", "PreDispatch", "Functionalize", "Tracer"),
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchGradWrapper", "Batched"),
)

_after_autograd = _find("_C._after_autograd_keyset")
below_autograd = _need("_C._AutoDispatchBelowAutograd")
single_level = _need("_functorch.utils.enable_single_level_autograd_function")
forward_grad_enabled = _need("_C._is_fwd_grad_enabled")
set_forward_grad = _need("autograd.forward_ad._set_fwd_grad_enabled")
_unpack_dual = _need("_unpack_dual")
_exclude_keys = _need("_C._ExcludeDispatchKeyGuard")
_is_excluded = _or("_C._dispatch_tls_is_dispatch_key_excluded", False)
unseen_by_modes = _need("_C._DisableTorchDispatch")
_key_set = _need("_C.DispatchKeySet")


def in_dual_level() -> bool:
    return bool(forward_state._current_level >= 0)


def profiling() -> bool:
    return bool(profiler_state._is_profiler_enabled)


def inside_transform() -> bool:
    """Whether a level of torch.func is in the middle of an operator, where no further level may be opened."""
    front = getattr(torch.DispatchKey, "FuncTorchDynamicLayerFrontMode", None)
    return bool(transforms_active() and (front is None or _is_excluded(front)))


def has_tangent(tensor: torch.Tensor) -> bool:
    """Unpacking makes a view, which a tracer must not record."""
    with unseen_by_modes():
        return tensor.layout == torch.strided and _unpack_dual(tensor, 0)[1] is not None


def unpack_dual(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Unlike the public one, this also sees a level that compiled code has entered."""
    primal, tangent = _unpack_dual(tensor, 0)
    return primal, tangent


def autograd_function(name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    """The `apply` of a Function that acts on one level of autograd, as torch's own operators do.

    Without that base class, ordinary autograd works, and torch.func raises.
    """
    base = _find("autograd.function._SingleLevelFunction") or torch.autograd.Function
    function: Any = type(name, (base,), {key: staticmethod(untraced(method)) for key, method in methods.items()})
    if hasattr(function, "_backward_cls"):  # the engine then skips two frames that only look `backward` up
        function._backward_cls.apply = function.backward
    return function.apply  # type: ignore[no-any-return]


def redispatch_below_autograd(op: Any, keys: Any, args: tuple[Any, ...]) -> Any:
    with below_autograd():
        return op(*args) if _after_autograd is None else op.redispatch(keys & _after_autograd, *args)


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Undoes `below_autograd`, for a kernel that differentiates something of its own."""
    exclude, keys = _need("_C._SetExcludeDispatchKeyGuard"), torch.DispatchKey
    with exclude(keys.AutogradFunctionality, False), exclude(keys.ADInplaceOrView, False):
        yield


def only_backend_follows(keys: Any) -> bool:
    """Whether a redispatch from Autograd would lead straight to the CPU or CUDA kernel."""
    return hasattr(keys, "raw_repr") and keys.raw_repr() in _plain_keys()


@functools.cache
def _plain_keys() -> set[int]:
    pairs = [[getattr(torch.DispatchKey, prefix + name) for prefix in ("", "Autograd")] for name in ("CPU", "CUDA")]
    return {_key_set(backend).add(autograd).raw_repr() for backend, autograd in pairs}


def raw_keys(*names: str) -> int:
    """The bits of these dispatch keys."""
    return functools.reduce(operator.or_, (_key_set(getattr(torch.DispatchKey, name)).raw_repr() for name in names))  # type: ignore[no-any-return]


def tensor_keys(tensor: torch.Tensor) -> int:
    return torch._C._dispatch_keys(tensor).raw_repr()


def impl_address(tensor: torch.Tensor) -> int:
    return tensor._cdata


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


@contextlib.contextmanager
def toggled(included: str, excluded: str) -> Iterator[None]:
    """Flips one of the keys that this thread includes, and one of those that it excludes."""
    sets = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    keys = (getattr(torch.DispatchKey, name) for name in (included, excluded))
    flipped = [each.remove(key) if each.has(key) else each.add(key) for each, key in zip(sets, keys, strict=True)]
    with torch._C._ForceDispatchKeyGuard(*flipped):
        yield


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hides calls from every mode and transform."""
    with unseen_by_modes(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        yield


def override_method(instance: Any, name: str, method: Callable[..., Any]) -> None:
    """Gives one of torch's objects a special method of its own, through a subclass that nothing else has."""
    cls = type(instance)
    if "_is_opwrights" not in vars(cls):
        cls = instance.__class__ = type(cls.__name__, (cls,), {"_is_opwrights": True, "__module__": cls.__module__})
    setattr(cls, name, method)


def dispatcher_call(op: Any) -> Callable[..., Any]:
    """What torch itself does when the overload is called."""
    return vars(op).get("_op") or functools.partial(torch._ops.OpOverload.__call__, op)


def registration_key(op: Any, key: str) -> str:
    """The item of `python_kernels` that says that this overload has a kernel for this dispatch key."""
    return f"{op.name().replace('::', '/')}/{key}"


def allow_override(op: Any, key: str) -> None:
    """Lets torch.library replace the kernel that opwright has registered for this dispatch key."""
    if python_kernels is not None:
        python_kernels.discard(registration_key(op, key))
    if key.startswith("Autocast"):  # register_autocast expects an entry here. This one means the dispatcher's kernel.
        op.py_kernels[getattr(torch.DispatchKey, key)] = getattr(torch.DispatchKey, key)


def is_recording_graph() -> bool:
    """Whether a tracer or functionalization sees the calls below autograd."""
    kinds, find = _find("_C._TorchDispatchModeKey"), _find("_C._get_dispatch_mode")
    if kinds is None or find is None or jit_tracing():
        return True
    return find(kinds.PROXY) is not None or find(kinds.FUNCTIONAL) is not None


def is_fake(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "FakeTensor"


def storage_users(tensor: torch.Tensor) -> int:
    """Grows by one with each alias of the tensor. Constant if that is unknown."""
    count = _find("_C._storage_Use_Count")
    return count(tensor.untyped_storage()._cdata) if count else 0


def profiler_range(name: str, args: Sequence[Any]) -> Any:
    """An event like that of an operator."""
    fast = _find("_C._profiler._RecordFunctionFast")
    return fast(name, list(args)) if fast else torch.profiler.record_function(name)


def backend_keys(tensors: Iterable[torch.Tensor]) -> Any:
    """The keys that lead straight to the CPU or CUDA kernel. None if the dispatcher has more to do for a tensor."""
    found = functools.reduce(operator.or_, map(tensor_keys, tensors), 0)
    if not found or found & ~_dense_keys():
        return None
    cuda = raw_keys("CUDA")
    return _key_set(torch.DispatchKey.CUDA if found & cuda == cuda else torch.DispatchKey.CPU)


@functools.cache
def _dense_keys() -> int:
    kinds = ("", "Autograd", "Autocast")
    return raw_keys("ADInplaceOrView", *(kind + device for kind in kinds for device in ("CPU", "CUDA")))


def without_autocast(key: str) -> Any:
    return _exclude_keys(_key_set(getattr(torch.DispatchKey, key)))


def direct(op: Any, *first: Any) -> Callable[..., Any]:
    """The overload with its first arguments bound, called with no Python frame and no search for overrides."""
    call, handle = _find("_C._dispatch_call_boxed"), getattr(op, "_handle", None)
    return functools.partial(call, handle, *first) if call and handle else functools.partial(op, *first)


def untraced(function: Function) -> Function:
    """Keeps Dynamo out of a function that torch calls, and out of all that it calls, without importing Dynamo."""
    frames = _find("_C._dynamo.eval_frame")
    try:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except AttributeError:
        return torch.compiler.disable(function)  # type: ignore[no-any-return]
    return function


def constant_in_graph(function: Callable[[], bool]) -> Callable[[], bool]:
    """torch.compiler.assume_constant_result, without importing Dynamo."""

    def constant() -> bool:
        return function()

    constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return constant


def register_fake(library: torch.library.Library, name: str, function: Callable[..., Any]) -> None:
    """torch.library.register_fake, less its search for the caller's source, which takes longer than a warm load."""
    qualified = f"{library.ns}::{name}"
    try:
        register = _find("_library.simple_registry.singleton").find(qualified).fake_impl.register
        register(function, "opwright", lib=library)
    except (AttributeError, TypeError):
        torch.library.register_fake(qualified, function, lib=library)


def compile_through(cls: type, instance: object, function: Callable[..., Any]) -> None:
    """Makes torch.compile(instance) compile `function`.

    It would wrap every callable object in one shared function, which Dynamo compiles only eight times.
    """
    for name, value in (
        ("_torchdynamo_orig_callable", staticmethod(function)),
        ("_torchdynamo_wrapper_id", id(instance)),
    ):
        setattr(cls, name, value)  # not on the instance, from where functools.wraps would copy it


def keep_hash(packet: Any) -> None:
    """Defining another overload changes a packet's hash, which would drop it from tables such as the FLOP formulas."""
    known = hash(packet)
    override_method(packet, "__hash__", lambda _: known)


def make_default(packet: Any, overload: Any) -> None:
    """Makes torch.ops.library.name mean this overload alone."""
    packet._op, packet._overload_names = overload._op, [overload._schema.overload_name]
    packet.default = overload
