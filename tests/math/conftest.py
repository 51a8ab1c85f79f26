"""Compiles elementwise bodies into small programs, with the flags that operators get, and runs them."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import opwright
from opwright.codegen.flags import elementwise_cflags

HERE = Path(__file__).parent
INCLUDE = Path(opwright.__file__).parent / "include"
NATIVE = "gcc-native"

# Name: compiler, flags, and the feature that the processor needs.
TARGETS = {
    NATIVE: ("g++", ["-march=native"], None),
    "gcc-sse2": ("g++", ["-march=x86-64"], "sse2"),
    "gcc-avx2": ("g++", ["-march=x86-64-v3"], "avx2"),
    "gcc-avx512": ("g++", ["-march=x86-64-v4"], "avx512vl"),
    "clang-native": ("clang++", ["-march=native"], None),
    "gcc-neon": ("aarch64-linux-gnu-g++", ["-static"], None),
}

FUNCTION = """
template <class T>
OW_INLINE {result} body{index}([[maybe_unused]] T x, [[maybe_unused]] T y, [[maybe_unused]] T z, [[maybe_unused]] T p,
                               [[maybe_unused]] int64_t n, [[maybe_unused]] bool flag) {{ {body} }}
struct Function{index} {{
  static constexpr int inputs = {inputs}, outputs = {outputs};
  static constexpr uint64_t integers = {integers};
  template <class T>
  static OW_INLINE void apply(const T* in, T* out, const ow::abi::Scalar* s, uint64_t) {{
    ow::store(out, body{index}<T>(in[0], in[1 % inputs], in[2 % inputs], T(s[0].real), s[1].integer, s[2].integer));
  }}
}};
"""


@dataclass
class Compiler:
    folder: Path
    target: str

    def invoke(self, *arguments):
        program, flags, _ = TARGETS[self.target]
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
        if "x86-64" in flags[0] and platform.machine() != "x86_64":
            pytest.skip("needs an x86-64 compiler")
        tuning = elementwise_cflags(self.target.split("-")[0])
        if self.target == "gcc-neon":
            tuning = [flag for flag in tuning if not flag.startswith("-m")]
        command = [program, "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}", f"-I{HERE}", *flags, *tuning]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, cwd=self.folder)

    def executable(self, source, *flags):
        """Build a program, and return the command that runs it."""
        feature, runner = TARGETS[self.target][2], []
        if feature and feature not in Path("/proc/cpuinfo").read_text().split():
            pytest.skip(f"this processor has no {feature}")
        if self.target == "gcc-neon" and platform.machine() != "aarch64":
            runner = [shutil.which("qemu-aarch64") or pytest.skip("qemu-aarch64 is not installed")]
        done = self.invoke(source, *flags, "-o", "program")
        assert done.returncode == 0, done.stderr
        return [*runner, self.folder / "program"]

    def write(self, loops, code="", driver=True):
        """Each loop is (body, orders, C++ type). `orders` is a string such as "vj", for Jvp<Vjp<F>>.

        A body may use the tensors x, y and z and the parameters p (float), n (int) and flag. It returns one value or
        `{a, b}`.
        """
        bodies = list(dict.fromkeys(body for body, _, _ in loops))
        text = f"#include <opwright/elementwise.h>\n{code}\nnamespace ow::user {{"
        for index, body in enumerate(bodies):
            names = set(re.findall(r"\w+", body))
            outputs = 2 if "return {" in body else 1
            text += FUNCTION.format(
                index=index,
                body=body,
                inputs=3 if "z" in names else 2 if "y" in names else 1,
                outputs=outputs,
                integers=2 if "n" in names else 0,
                result="T" if outputs == 1 else "ow::Results<T, 2>",
            )
        entries = ""
        for body, orders, kind in loops:
            function = f"ow::user::Function{bodies.index(body)}"
            for order in orders:
                function = f"ow::{order.upper()}{'jp' if order == 'v' else 'vp'}<{function}>"
            entries += f"entry<{function}, {kind}>(),\n" if driver else f"ow::loop<{function}, {kind}>,\n"
        table = '#include "driver.h"\nconst Entry entries[]' if driver else "ow::abi::Loop* loops[]"
        (self.folder / "source.cpp").write_text(f"{text}}}\n{table} = {{{entries}}};\n")
        return "source.cpp"

    def program(self, loops, code="", flags=()):
        """Return `run(body, orders, *tensors)`, which gives a list of results. A tensor may be None: not given."""
        loops = list(loops)
        command = self.executable(self.write(loops, code), *flags)

        def run(body, orders, *tensors, p=0.0, n=0, flag=False):
            first = tensors[0]
            index = loops.index((body, orders, "float" if first.dtype == torch.float32 else "double"))
            present = sum(1 << i for i, tensor in enumerate(tensors) if tensor is not None)
            data = torch.stack([torch.zeros_like(first) if tensor is None else tensor for tensor in tensors])
            data = data[:, torch.arange(-len(first) // 32 * -32) % len(first)]
            arguments = map(str, (index, data.shape[1], present, p, n, int(flag)))
            raw = bytes(data.contiguous().view(torch.uint8).flatten().tolist())
            output = subprocess.run([*command, *arguments], input=raw, capture_output=True, check=True).stdout
            return list(torch.frombuffer(bytearray(output), dtype=first.dtype).view(-1, data.shape[1])[:, : len(first)])

        return run


@pytest.fixture(scope="session")
def compiler(tmp_path_factory):
    return lambda target=NATIVE: Compiler(tmp_path_factory.mktemp("math"), target)
