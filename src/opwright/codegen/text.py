"""Small pieces of C++ text."""

from __future__ import annotations

import os
from collections.abc import Iterable

import torch

from opwright.declare.spec import Marker, Text, acc, dtype_name

_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "ow::float16",
    torch.bfloat16: "ow::bfloat16",
    torch.bool: "bool",
    torch.complex64: "std::complex<float>",
    torch.complex128: "std::complex<double>",
}


def cpp_type(dtype: torch.dtype | Marker | None) -> str:
    if not isinstance(dtype, torch.dtype):
        return "ow::acc_t<T>" if dtype is acc else "T"
    return _TYPES.get(dtype) or f"{dtype_name(dtype)}_t"


def dtype_constant(dtype: torch.dtype | Marker | None) -> str:
    if not isinstance(dtype, torch.dtype):
        return "DType::accumulator" if dtype is acc else "DType::generic"
    return f"DType::{'boolean' if dtype is torch.bool else dtype_name(dtype)}"


def quote(text: str) -> str:
    """A string literal that stays text whatever `text` holds."""
    plain = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def located(text: Text) -> str:
    """The author's C++, marked so that the compiler's messages point at where it was written, if that is known."""
    # The blank line ends a last line that has a backslash or a comment.
    code = f"{text.text}\n" if text.text.endswith("\\") else text.text
    if not text.file:
        return code
    return f'#line {text.line} {quote(text.file)}\n{code}\n#line 1 "<generated>"'


def array(declaration: str, items: Iterable[str]) -> str:
    return "".join([f"constexpr {declaration}[] = {{\n", *(f"    {item},\n" for item in items), "};\n"])
