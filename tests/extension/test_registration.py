"""Extensions that register with torch, and use its threads."""

import ctypes
import shutil
from pathlib import Path

import pytest
import torch

import opwright as ow

STABLE = """
#include <torch/csrc/stable/library.h>
int64_t value() { return %d; }
%s
STABLE_TORCH_LIBRARY_IMPL(NAMESPACE, CompositeExplicitAutograd, m) { m.impl("value", TORCH_BOX(&value)); }
"""

THREADS = """
#include <ATen/Parallel.h>
#include <pthread.h>

extern "C" void who(pthread_t* threads, int* numbers) {
  at::parallel_for(0, 300, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) threads[i] = pthread_self(), numbers[i] = at::get_thread_num();
  });
}
extern "C" int64_t total() {
  const auto add_up = [](int64_t begin, int64_t end, int64_t sum) {
    while (begin < end) sum += begin++;
    return sum;
  };
  return at::parallel_reduce(0, 1000, 1, int64_t(0), add_up, [](int64_t a, int64_t b) { return a + b; });
}
extern "C" int exception_arrives() {
  try {
    at::parallel_for(0, 300, 1, [](int64_t begin, int64_t) { if (begin > 0) throw 5; });
  } catch (int thrown) {
    return thrown;
  }
  return 0;
}
"""


def load(name, text):
    return ow.load_inline(name, text, is_python_module=False, no_implicit_headers=True)


def stable(namespace, value, defines):
    definition = f'STABLE_TORCH_LIBRARY({namespace}, m) {{ m.def("value() -> int"); }}' if defines else ""
    return (STABLE % (value, definition)).replace("NAMESPACE", namespace)


def test_stable_library_cannot_be_defined_twice():
    path = load("stable_twice", stable("stable_twice", 1, defines=True))
    assert load("stable_twice", stable("stable_twice", 1, defines=True)) == path
    assert path in torch.ops.loaded_libraries
    with pytest.raises(ow.LoadError, match=r"stable_twice is already registered\n.*Restart Python"):
        load("stable_twice", stable("stable_twice", 2, defines=True))
    assert torch.ops.stable_twice.value() == 1


def test_torch_library_cannot_be_defined_twice():
    taken = torch.library.Library("classic_twice", "DEF")
    taken.define("value() -> int")
    taken.impl("value", lambda: 1, "CompositeExplicitAutograd")
    text = """
    #include <torch/library.h>
    TORCH_LIBRARY_IMPL(classic_twice, CompositeExplicitAutograd, m) { m.impl("value", [] { return int64_t(2); }); }
    TORCH_LIBRARY(classic_twice, m) { m.def("value() -> int"); }
    """
    with pytest.raises(ow.LoadError, match=r"(?s)Only a single TORCH_LIBRARY.*Restart Python"):
        load("classic_twice", text)
    assert torch.ops.classic_twice.value() == 1  # the kernel that was registered before the clash is withdrawn


def test_going_back_to_replaced_kernels_is_refused():
    schema = torch.library.Library("replaced", "DEF")
    schema.define("value() -> int")
    for value in (1, 2):
        load("replaced", stable("replaced", value, defines=False))
        assert torch.ops.replaced.value() == value
    with pytest.raises(ow.LoadError, match="another has replaced its kernels"):
        load("replaced", stable("replaced", 1, defines=False))


def openmp_runtimes():
    with Path("/proc/self/maps").open(errors="surrogateescape") as maps:  # a library's path can be any bytes
        return {line.split()[-1] for line in maps if "omp" in line.rpartition("/")[2]}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_parallel_for_uses_torchs_threads(compiler, monkeypatch, request):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    before = openmp_runtimes()
    library = ctypes.CDLL(load("threads", THREADS))
    assert openmp_runtimes() == before
    usual = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(usual))
    for count in (1, 3):
        torch.set_num_threads(count)
        threads, numbers = (ctypes.c_ulong * 300)(), (ctypes.c_int * 300)()
        library.who(threads, numbers)
        assert len(set(threads)) == count and set(numbers) == set(range(count))
        assert library.total() == 499500
    assert library.exception_arrives() == 5
