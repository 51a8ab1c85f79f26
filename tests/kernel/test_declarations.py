from typing import Annotated

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor

import opwright as ow
from opwright.declare import expressions


def declare(lib, x, out, function=None, **options):
    def op(x, k, w=(1, 2)): ...

    op.__annotations__ = {"x": Annotated[Tensor, x], "k": int, "w": tuple[int, int], "return": Annotated[Tensor, out]}
    return lib.wrap(function or (lambda x, k, w: x), **options)(op)


@pytest.mark.parametrize(
    ("x", "out", "options", "message"),
    [
        ("n", "__import__('os').getpid()", {}, "bad shape"),
        ("n", "n/2", {}, "division is written //"),
        ("n", "2 * n", {}, "spaces separate axes"),
        ("n", "n - 1", {}, "spaces separate axes"),
        ("b, n", "n", {}, "spaces separate axes"),
        ("n", "(n+1", {}, r"expected '\)' at the end"),
        ("n", "(" * 500 + "n", {}, "at most 16 axes and 400 characters"),
        ("n", "9" * 20, {}, "fits in 64 bits"),
        ("*a *b", "*a", {}, r"at most one \*group"),
        ("#n", "n", {}, "do not broadcast"),
        ("n", "m", {}, "no required input determines 'm'"),
        ("n", "_", {}, "no required input determines '_'"),
        ("a*b", "a", {}, "does not determine a and b"),
        ("n//2", "n", {}, "does not determine n"),
        ("n", "*n", {}, r"both as a \*group and as one size"),
        ("n", "k", {}, r"write \{k\}"),
        ("n", "{j}", {}, "must be an int parameter"),
        ("n", "{w}", {}, r"an item of a tuple is \{w\[0\]\}"),
        ("n", "{w[2]}", {}, "more than 2 items"),
        ("m<=3", "3", {}, "bounds a result"),
        ("n", "n<=3", {}, "is an input's dimension"),
        ("*b n", "n", {"batched": True}, r"starts with one \*group; out does not"),
        ("n *b", "*b", {"batched": True}, r"\*b must come first in x"),
        ("n", "n", {"mutates_args": ["k"]}, "'k' is not one of the tensor parameters"),
        ("n", "n", {"dtypes": [float]}, "dtypes: list one or more"),
        ("n", "n", {"saves": {"x": Annotated[Tensor, "n"]}}, "the name is taken"),
        ("n", "n", {"saves": {"s": Tensor}}, "s: it needs a shape"),
    ],
)
def test_a_bad_declaration_says_why(lib, x, out, options, message):
    with pytest.raises(ow.DeclarationError, match=message):
        declare(lib, x, out, **options)


@pytest.mark.parametrize("name", [None, "f(); evil()", torch.add])
def test_a_kernel_is_named_by_an_identifier(lib, name):
    with pytest.raises(ow.DeclarationError, match="the name of a C"):
        lib.kernel(cpu=name)


def test_names_may_be_python_keywords_and_axes_anonymous(lib):
    op = declare(lib, "... _ rows=2 in", "in", lambda x, k, w: x.flatten(0, -2).sum(0))
    assert op(torch.ones(4, 5, 2, 3), 0).tolist() == [40] * 3


texts = st.recursive(
    st.sampled_from(["n", "m", "0", "3", "17"]),
    lambda inner: st.tuples(
        st.sampled_from(["{}+{}", "{}-{}", "{}*{}", "{}//{}", "{}%{}", "({}-{})", "max({},{})"]), inner, inner
    ).map(lambda t: t[0].format(*t[1:])),
    max_leaves=8,
)


@given(texts, st.integers(0, 50), st.integers(0, 50))
def test_the_parser_agrees_with_python(text, n, m):
    def outcome(function):
        try:
            return function()
        except ZeroDivisionError:
            return None

    sizes = {"n": n, "m": m}
    assert outcome(lambda: expressions.evaluate(expressions.parse(text), sizes, {})) == outcome(
        lambda: eval(text, {}, sizes)
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, k, w: x[1:], r"out must have shape \(n,\) with n=3; got \(2,\)"),
        (lambda x, k, w: x.double(), "out must be float32 on cpu, but the wrapped function returned float64"),
        (lambda x, k, w: [x, x], "must return a tensor for out; got Tensor, Tensor"),
        (lambda x, k, w: None, "must return a tensor for out; got NoneType"),
    ],
)
def test_a_wrapped_result_is_held_to_the_declaration(lib, function, message):
    with pytest.raises(RuntimeError, match=message):
        declare(lib, "n", "n", function)(torch.ones(3), 0)


def test_a_wrapped_function_gets_plain_input_and_shares_no_memory(lib):
    op = declare(lib, "n", "n", lambda x, k, w: x.as_strided(x.shape, [1]))
    x = torch.arange(6.0)
    assert op(x[::2], 0).tolist() == [0, 2, 4]
    assert op(x, 0).data_ptr() != x.data_ptr()
    through_numpy = declare(lib, "n", "n", lambda x, k, w: torch.from_numpy(x.numpy()))
    assert through_numpy(x, 0).data_ptr() != x.data_ptr()
