"""Makes the runtime's own Python function for an operator, which skips the dispatcher. See runtime/direct.cpp.

torch's stable ABI has no way from a Python tensor to a handle and back, nor to dispatch keys. So what the runtime needs
is found here, in the running torch, and checked against what torch itself reports. Where anything is missing or
differs, there is no such function, and calls go through the dispatcher.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opwright.register import modes, private

DECLINED = NotImplemented  # the dispatcher has work to do
RECORDS = Ellipsis  # only autograd has

_FUNCTIONS = (
    *("PyFloat_AsDouble", "PyLong_AsLongLongAndOverflow", "PyObject_GetAttr", "PyTuple_New", "PyTuple_SetItem"),
    *("PyTuple_GetItem", "PyTuple_Size", "PyObject_IsTrue", "PyObject_Call"),
    *("Py_IncRef", "Py_DecRef", "PyErr_SetString", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
_OBJECTS = (
    *(None, True, float, int, bool, torch.Tensor, torch.nn.Parameter),
    *(RuntimeError, torch.OutOfMemoryError, sys.intern("requires_grad"), DECLINED, RECORDS),
    *(modes.open_blocks, modes.traced_tangents, private.forward_state, sys.intern("_current_level")),
    *(private.profiler_state, sys.intern("_is_profiler_enabled"), private.function_modes, ()),
)
_WRAP = "_Z16THPVariable_WrapON2at10TensorBaseE"  # THPVariable_Wrap(at::TensorBase&&)
# The runtime keeps pointers to this and to _OBJECTS.
_LOCAL_KEYS = b"_ZN3c104impl26raw_local_dispatch_key_setE"  # c10::impl::raw_local_dispatch_key_set
_IMPL_WORDS = 26  # the size of a TensorImpl, which ends with its dispatch keys


class _Interpreter(ctypes.Structure):
    _fields_ = (
        ("functions", ctypes.c_void_p * len(_FUNCTIONS)),
        ("objects", ctypes.c_void_p * len(_OBJECTS)),
        ("wrap", ctypes.c_void_p),
        ("c10", ctypes.c_void_p),
        ("local_keys", ctypes.c_char_p),
        ("handle_offset", ctypes.c_int64),
        ("keys_offset", ctypes.c_int64),
        ("plain_keys", ctypes.c_uint64 * 2),
        ("needed_keys", ctypes.c_uint64 * 2),
        ("harmless_keys", ctypes.c_uint64),
        ("autocast_keys", ctypes.c_uint64),
    )


def decline(*args: Any) -> Any:
    return DECLINED


def function(runtime: ctypes.CDLL, handle: int) -> Callable[..., Any]:
    """Gives the operator's results, DECLINED or RECORDS."""
    if not (method := _method(runtime)):
        return decline
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(method, handle, None)  # type: ignore[no-any-return]


@functools.cache
def _method(runtime: ctypes.CDLL) -> int | None:
    try:
        describe = runtime.opwright_direct  # the runtime of an older wheel lacks it
        with private.unwatched():
            interpreter = _interpreter()
    except (AttributeError, OSError, ValueError):
        return None
    describe.restype = ctypes.c_void_p
    return describe(ctypes.byref(interpreter), ctypes.c_int64(ctypes.sizeof(interpreter)), 0)  # type: ignore[no-any-return]


@functools.cache
def _interpreter() -> _Interpreter:
    folder = Path(torch.__file__).parent / "lib"
    c10, bindings = (ctypes.CDLL(str(folder / name)) for name in ("libc10.so", "libtorch_python.so"))
    plain, keys = torch.empty(1, device="cpu"), private.raw_keys
    samples = [plain, torch.nn.Parameter(plain), private.negative_view(plain), plain.to("meta")]
    _offset([(id(each), id(type(each))) for each in samples], words=2)  # the object's header is the usual one
    _check_local_keys((ctypes.c_uint64 * 2).in_dll(c10, _LOCAL_KEYS.decode()))
    devices = ("CPU", "CUDA")
    return _Interpreter(
        tuple(_address(getattr(ctypes.pythonapi, name)) for name in _FUNCTIONS),
        tuple(map(id, _OBJECTS)),
        _address(getattr(bindings, _WRAP)),
        c10._handle,
        _LOCAL_KEYS,
        _offset([(id(each), private.impl_address(each)) for each in samples], words=4),
        _offset([(private.impl_address(each), private.tensor_keys(each)) for each in samples], _IMPL_WORDS),
        tuple(keys(name, f"Autograd{name}", f"Autocast{name}", "ADInplaceOrView") for name in devices),
        tuple(map(keys, devices)),
        keys("ADInplaceOrView"),  # inference mode turns it off
        keys("AutocastCPU", "AutocastCUDA"),
    )


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _offset(samples: list[tuple[int, int]], words: int) -> int:
    """Where, among its first words, each object at these addresses holds its value. Raises ValueError if nowhere."""
    for offset in range(0, 8 * words, 8):
        if all(ctypes.c_uint64.from_address(at + offset).value == value for at, value in samples):
            return offset
    raise ValueError("the objects are laid out in another way")


def _check_local_keys(words: Any) -> None:
    included, excluded = words
    with private.toggled("Functionalize", "AutocastCPU"):
        changes = [words[0] ^ included, words[1] ^ excluded]
    if changes != [private.raw_keys("Functionalize"), private.raw_keys("AutocastCPU")]:
        raise ValueError("the thread's dispatch keys are not where they were")
