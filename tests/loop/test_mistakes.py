"""What is refused, and how. Nothing here is compiled."""

import inspect
from typing import Annotated

import pytest
import torch
from torch import Tensor

import opwright as ow

Matrix = Annotated[Tensor, "n m"]

CODE = """
#include <torch/extension.h>
template <class T> T forever(T x) { return forever(x); }
template <int N> int endless() { return endless<N + 1>(); }
template <class T> T f0(T x) { return sin(x); }
int counter = 0;
template <class T> T corner(ow::In<T, 2> x) { return x(0, 0); }
#if FAST
template <class T> T either(T x) { return x; }
#endif
float elsewhere(float x);
float fast(float x) { asm("nop"); return x; }
float outer(float x) { return fast(x); }
struct Shape { virtual float area() const { return 1; } };
at::Tensor doubled(at::Tensor x) { return x * 2; }
at::Tensor activated(at::Tensor x) { return torch::relu(x); }
at::Tensor flat(at::Tensor x) { return at::zeros({x.numel()}); }
at::Tensor cube(at::Tensor x) { TORCH_CHECK(!x.is_cuda() && x.dim() == 3, "x must be a cube"); return x; }
__global__ void kernel(float* p) { p[threadIdx.x] = 1; }
int lane() { return threadIdx.x; }
""" + "".join(f"template <class T> T f{i + 1}(T x) {{ return f{i}(f{i}(f{i}(f{i}(x)))); }}\n" for i in range(12))


@pytest.mark.parametrize(
    "body, message",
    [
        ("out(i, 0) = 1", "not valid C++"),
        ("out(i, 0) = y;", "undeclared identifier 'y'. A body has T, i, n, m, x, out"),
        ("out(i, 0) = x(i);", "x takes one index for each of its 2 axes; got 1"),
        ("out(i, 0) = x;", "A tensor needs one index for each axis"),
        ("out(i, 0) = x(i, x(0, 0));", "an index must be an integer"),
        ("x(i, 0) = 1;", "x is an input"),
        ("kernel<<<1, 1>>>(x.data_ptr<float>());", "x is an input"),
        ("i = 1;", "Copy it into a variable of your own"),
        ("T h[2] = {1, 2, 0};", "excess elements"),
        ("out(i, 0) = x(i, 0) % 2;", "write fmod(a, b)"),
        ("static int calls = 0; ++calls;", "calls would be shared by all items and calls"),
        ("++counter;", "Make it a local variable"),
        ("goto end; end: ;", "`goto` is not supported"),
        ("throw 1;", "this fails in every call"),
        ("break;", "To end the item, write `return;`"),
        ("return x(i, 0);", "A body returns no value"),
        ("out(i, 0) = exp(1, 2);", "no matching function for call to 'exp'"),
        ("out(i, 0) = either(x(i, 0));", "undeclared identifier 'either'"),
        ("out(i, 0) = corner(x);", "Make its type a template parameter"),
        ("out(i, 0) = elsewhere(1);", "elsewhere has no body. Add the file that defines it"),
        ("out(i, 0) = outer(1);", "inline assembly is not supported"),
        ("out(i, 0) = Shape().area();", "the virtual function area is not supported"),
        ("out(i, 0) = *(const int*)&x(i, 0);", "Reading the bytes of one type as another is not supported"),
        ("T y = x(i, 0); out(i, 0) = reinterpret_cast<int&>(y);", "Reading the bytes of one type as another"),
        ("out(i, 0) = __float_as_int(x(i, 0));", "Reading the bytes of one type as another"),
        ("std::vector<T> v; while (v.size() < x(i, 0)) v.push_back(1);", "Call reserve() or resize()"),
        ("std::vector<std::vector<T>> rows(m);", "need their size at once"),
        ("T** rows = new T*[m]; for (int j = 0; j < m; ++j) rows[j] = new T[n];", "Make one array before the loop"),
        ("memcpy(out.data_ptr(), x.data_ptr(), n * m * 2);", "needs a pointer to the type of the elements"),
        ("out = doubled(x);", "declare the function with lib.wrap"),
        ("out = activated(x);", "declare the function with lib.wrap"),
        ("out = flat(x);", "out is declared with 2 axes, but this has 1"),
        ("out = cube(x);", "fails in every call, for the declared shapes: x must be a cube"),
        ("out(i, 0) = lane();", "threadIdx needs a launch"),
        ("if (x) out(i, 0) = 1;", "x is not optional, so this always holds"),
        ("ow::atomic_add(&out(0, 0), x(i, 0));", "Write `out(j) += value;`"),
        ("} void other() {", "Put functions in the library's `code`"),
        ("}} void other() {{", "closes the body"),
        ("out(0, 0) = x(i, 0);", "every i assigns one element of out"),
        ("for (int j = 0; j < m; ++j) out(0, j) = x(i, j);", "every i assigns one element of out"),
        ("if (i == 0) out(0, 0) = 0; out(0, 0) += x(i, 0);", "adds to an element that is also assigned"),
        ("out(i, 0) = x(i, 0) + (i ? out(i - 1, 0) : 0);", "Take i out of `over` and loop over it"),
        ("out(i, 0) = 1; out(i + 1, 0) = 2;", "that another assigns"),
        ("out(i, 0) = forever(x(i, 0));", "Replace recursion by a loop"),
        ("out(i, 0) = f12(x(i, 0));", "a body may make 20000 calls"),
        ("for (int j = 0; j < m; ++j) " * 17 + "out(i, 0) += 1;", "may nest 16 loops"),
        ("if (x(i, 0) > 0) " * 130 + "out(i, 0) = 1;", "128 loops, branches and early exits"),
        ("out(i, 0) = " + "-(" * 5000 + "1" + ")" * 5000 + ";", "name the parts with variables"),
        ("T y = x(i, 0);" + "y=y*y+y*y*y;" * 2400 + "out(i, 0) = f5(y);" * 2, "may have 8000 operations"),
        ("out(i, 0) = endless<0>();", "Replace the recursion by a loop"),
        (" " * 30_001, "may have 30000 characters"),
    ],
    ids=lambda text: text[:40],
)
def test_a_body_is_refused_with_a_remedy(make_library, body, message):
    with pytest.raises(ow.DeclarationError) as raised:

        @make_library(code=CODE).loop(body, over={"i": "n"})
        def op(x: Matrix) -> Matrix: ...

    assert message in str(raised.value)


def test_a_refusal_names_the_file_the_line_and_the_calls(make_library, tmp_path):
    (tmp_path / "k.cu").write_text('void inner() {\n  asm("exit;");\n}\n__global__ void k() { inner(); }\n')
    with pytest.raises(ow.DeclarationError) as raised:

        @make_library(sources=[tmp_path / "k.cu"]).loop("k<<<1, 1>>>();")
        def op(x: Matrix) -> Matrix: ...

    first, line, inner, outer = str(raised.value).splitlines()
    assert f"{tmp_path}/k.cu:2: inline assembly is not supported" in first
    assert (line.strip(), inner.strip()) == ('asm("exit;");', f"in inner, called at {tmp_path}/k.cu:4")
    assert outer.strip().startswith(f"in k, called at {__file__}:")


def test_a_refusal_inside_a_dispatch_macro_names_its_own_line(make_library):
    code = 'void f(at::Tensor x) {\n  AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {\n    asm("nop");\n  });\n}'
    with pytest.raises(ow.DeclarationError, match=r'inline assembly.*\n +asm\("nop"\);'):

        @make_library(code=code).loop("f(x);")
        def op(x: Matrix) -> Matrix: ...


def test_a_missing_header_is_named(make_library):
    with pytest.raises(ow.DeclarationError, match=r"there is no header mine/tools\.h\. Add its folder"):

        @make_library(code='#include "mine/tools.h"').loop("")
        def op(x: Matrix) -> Matrix: ...


def test_an_optional_tensor_is_no_number(lib):
    with pytest.raises(ow.DeclarationError, match="one index for each axis"):

        @lib.loop("out(i, 0) = x(i, 0) + shift;", over={"i": "n"})
        def op(x: Matrix, shift: Annotated[Tensor, ""] | None) -> Matrix: ...


def test_the_error_names_and_shows_the_line(lib):
    line = inspect.currentframe().f_lineno + 6
    with pytest.raises(ow.DeclarationError) as raised:

        @lib.loop(
            """
            T y = 0;
            goto end; end: ;
            """,
            over={},
        )
        def op(x: Matrix) -> Matrix: ...

    assert str(raised.value).startswith(f"{lib.name}::op: {__file__}:{line}: `goto` is not supported")
    assert str(raised.value).endswith("\n    goto end; end: ;")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"over": ["i"]}, "it maps each index to its count"),
        ({"over": {"i": "rows"}}, "no required input has a dimension rows"),
        ({"over": {"i": "n/2"}}, "division is written //"),
        ({"over": {"n": "n"}}, "rename one"),
        ({"over": {"int": "n"}}, "taken in C++"),
        ({"over": {"a b": "n"}}, "cannot name an index"),
        ({"over": {}, "results": ("a", "b")}, "a name for each result"),
        ({"over": {}, "results": ("x",)}, "rename one"),
        ({"over": {}, "dtypes": [torch.complex64]}, "no complex numbers"),
    ],
)
def test_a_declaration_is_refused(lib, options, message):
    with pytest.raises(ow.DeclarationError) as raised:

        @lib.loop("", **options)
        def op(x: Matrix) -> Matrix: ...

    assert message in str(raised.value)
