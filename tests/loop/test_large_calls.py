"""Bodies that reach the steps for large calls, against torch. Each test says which step it expects."""

import functools
from typing import Annotated

import pytest
import torch
import torch.nn.functional as F
from loop import random_bodies
from torch import Tensor
from torch.testing import assert_close

from opwright.compiler import pipeline, text
from opwright.tools.bench import forward_backward

Matrix, Square, Column = (Annotated[Tensor, shape] for shape in ("n m", "m m", "n"))
Series = Annotated[Tensor, "n time m"]


@pytest.fixture
def built(monkeypatch):
    """The text of each schedule and of each final procedure."""
    texts, build = [], pipeline.build

    def recording(*args):
        compiled = build(*args)
        texts.append("\n".join([*map(str, compiled.schedule), text.show(compiled.procedure)]))
        return compiled

    random_bodies.as_large_calls(monkeypatch)
    monkeypatch.setattr(pipeline, "build", recording)
    return texts


def agree(op, *shapes):
    args = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert_close(forward_backward(op, *args)(), forward_backward(op.reference, *args)())


def test_items_that_are_the_elements_of_a_product(lib, built):
    @lib.loop("for (int k = 0; k < m; ++k) out(i, j) += a(i, k) * b(k, j);", over={"i": "n", "j": "m"})
    def op(a: Matrix, b: Square) -> Matrix:
        return a @ b

    agree(op, (70, 37), (37, 37))
    assert all("contract j for i" in each for each in built)


@pytest.mark.parametrize(
    "summed",
    [
        "if (t > 0) for (int k = 0; k < m; ++k) s += w(j, k) * out(i, t - 1, k);",
        "for (int k = 0; k < m; ++k) s += w(j, k) * (t > 0 ? out(i, t - 1, k) : 0);",
    ],
)
def test_a_recurrent_layer_that_reads_its_result(lib, built, summed):
    body = f"""
    for (int t = 0; t < time; ++t)
      for (int j = 0; j < m; ++j) {{ T s = x(i, t, j); {summed} out(i, t, j) = tanh(s); }}
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Series, w: Square) -> Series:
        states = [0 * x[:, 0]]
        for each in x.unbind(1):
            states.append((each + states[-1] @ w.T).tanh())
        return torch.stack(states[1:], 1)

    agree(op, (31, 3, 67), (67, 67))
    assert all("contract j" in each for each in built)


@pytest.mark.parametrize("length", [9, 32, 77])
def test_the_gradient_of_a_stencil(lib, built, length):
    body = """
    T s = 0;
    for (int k = 0; k < 4; ++k) if (j + 2 * k - 3 >= 0 && j + 2 * k - 3 < m) s += w(k) * x(i, j + 2 * k - 3);
    out(i, j) = i > 0 ? s - x(i - 1, j) : s;
    """

    @lib.loop(body, over={"i": "n", "j": "m"})
    def op(x: Matrix, w: Annotated[Tensor, "4"]) -> Matrix:
        return F.conv1d(x[:, None], w[None, None], padding=3, dilation=2)[:, 0] - F.pad(x, (0, 0, 1, -1))

    agree(op, (3, length), (4,))
    assert "slide(" in built[-1] or length < 16


@pytest.mark.parametrize(("up", "tasks"), [(0, "tasks over b, i"), (1, "tasks over b")])
def test_items_that_add_to_their_neighbours_are_joined(lib, built, up, tasks):
    Planes = Annotated[Tensor, "batch n m"]
    body = f"out(b, i, j) = i >= {up} && j + 2 < m ? w(j) * x(b, i, j) * x(b, i - {up}, j + 2) : x(b, i, j);"

    @lib.loop(body, over={"b": "batch", "i": "n", "j": "m"})
    def op(x: Planes, w: Annotated[Tensor, "m"]) -> Planes:
        return x * F.pad(w[:-2] * x[:, : x.shape[1] - up, 2:], (0, 2, up, 0), value=1)

    agree(op, (70, 5, 37), (37,))
    assert built[-1].startswith(f"{tasks}, sharing")


def test_lanes_keep_their_own_sums_of_a_shared_gradient(lib, built):
    body = """
    T s = x(i);
    for (int j = 0; j < m; ++j) for (int k = 0; k <= j; ++k) s = tanh(s + w(j, k));
    out(i) = s;
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Column, w: Square) -> Column:
        for weight in w[tuple(torch.tril_indices(*w.shape))]:
            x = (x + weight).tanh()
        return x

    agree(op, (203,), (11, 11))
    assert "by lane in i" in built[-1]


@pytest.mark.parametrize("width", [16, 70, 300])
def test_a_dot_product_in_lanes_has_one_value(lib, built, width):
    """Each pair of rows is orthogonal but for rounding, so another order of the sum would often give another sign."""
    dot = "T s = 0; for (int e = 0; e < m; ++e) s += q(i, e) * c(i, e);"
    body = f"T first; {{ {dot} first = s; }} {dot} out(i) = s != first ? 0 : s > 0 ? a(i) : -a(i);"

    @lib.loop(body, over={"i": "n"})
    def op(a: Column, q: Matrix, c: Matrix) -> Column: ...

    ones, q, c = torch.ones(200, requires_grad=True), torch.randn(200, width), torch.randn(200, width)
    c -= q * (q * c).sum(1, keepdim=True) / (q * q).sum(1, keepdim=True)
    signs = op(ones, q, c)
    assert 40 < (signs > 0).sum() < 160 and signs.abs().eq(1).all()
    assert torch.equal(torch.autograd.grad(signs.sum(), ones)[0], signs)
    assert torch.equal(torch.func.jvp(lambda a: op(a, q, c), (ones.detach(),), (torch.ones(200),))[1], signs)
    assert "vectorise e by" in built[0]


@pytest.mark.parametrize(
    ("term", "result", "is_idle"),
    [
        ("exp(x(i, j) - top)", "top + log(total)", True),
        ("exp((top - x(i, j)) / -g)", "g * log(total) + top", True),
        ("exp(x(i, j) - top)", "exp(x(i, 0) - top) / total", True),
        ("exp(x(i, j) - top)", "log(total)", False),
        ("exp(x(i, j) - top)", "top + log(total + 1)", False),
        ("exp(g * (x(i, j) - top))", "top + log(total)", False),
        ("exp(x(i, j) * (x(i, j) - top))", "top + log(total) / x(i, 0)", False),
    ],
)
def test_a_maximum_loses_its_derivative_only_if_nothing_depends_on_it(lib, built, term, result, is_idle):
    body = f"""
    T top = -INFINITY, total = 0, g = scale();
    for (int j = 0; j < m; ++j) top = max(top, x(i, j));
    for (int j = 0; j < m; ++j) total += {term};
    out(i) = {result};
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Matrix, scale: Annotated[Tensor, ""]) -> Column:
        scope = {"x": lambda i, j: x[i, j], "i": slice(None), "g": scale, "exp": torch.exp, "log": torch.log}
        scope["top"] = x.amax(1)
        return 0 * scale + eval(
            result, {**scope, "total": sum(eval(term, {**scope, "j": j}) for j in range(x.shape[1]))}
        )

    agree(op, (3, 19), ())
    assert ("top_first" not in built[0]) == is_idle


@pytest.mark.parametrize(
    "product",
    [
        "for (int j = 0; j < m; ++j) for (int k = 0; k < m; ++k) next[j] += h[k] * w(k, j);",
        "for (int k = 0; k < m; ++k) for (int j = 0; j < m; ++j) next[j] += h[k] * w(k, j);",
    ],
)
def test_a_product_that_is_summed_in_an_array(lib, built, product):
    body = f"""
    T h[m], next[m];
    for (int t = 0; t < time; ++t) {{
      for (int j = 0; j < m; ++j) next[j] = x(i, t, j);
      {product}
      for (int j = 0; j < m; ++j) out(i, j) = h[j] = tanh(next[j]);
    }}
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Series, w: Square) -> Matrix:
        return functools.reduce(lambda h, each: (each + h @ w).tanh(), x.unbind(1), 0 * x[:, 0])

    agree(op, (31, 3, 67), (67, 67))
    assert all("contract" in each for each in built)


@pytest.mark.parametrize(
    "index", ["clamp(j - 2, 0, m - 1)", "(j + m - 3) % m", "min((j + 5) % m + 1, m - 1)", "((j - 40) % m + m) % m"]
)
def test_an_index_that_bends_at_a_border(lib, built, index):
    @lib.loop(f"for (int j = 0; j < m; ++j) out(i) += exp(x(i, j)) * x(i, {index});", over={"i": "n"})
    def op(x: Matrix) -> Column:
        scope = {"m": x.shape[1], "clamp": lambda j, low, high: min(max(j, low), high)}
        return (x.exp() * x[:, [eval(index, {**scope, "j": j}) for j in range(x.shape[1])]]).sum(1)

    agree(op, (1, 101))
    assert "borders apart" in built[0]


def test_pairs_that_add_to_both_ends(lib, built):
    body = """
    for (int j = i + 1; j < n; ++j)
      for (int d = 0; d < 3; ++d) {
        T force = tanh(x(i, d) - x(j, d));
        out(i, d) += force;
        out(j, d) -= force;
      }
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Annotated[Tensor, "n 3"]) -> Annotated[Tensor, "n 3"]:
        return (x[:, None] - x).tanh().sum(1)

    agree(op, (77, 3))
    assert "pack x along axis 0" in built[0]


def test_a_search_that_starts_from_its_first_term(lib, built):
    body = "T best = 7; for (int j = 0; j < m; ++j) if (j == 0 || x(i, j) < best) best = x(i, j); out(i) = best;"

    @lib.loop(body, over={"i": "n"})
    def op(x: Matrix) -> Column:
        return x.amin(1)

    agree(op, (5, 23))
    assert "tape" not in built[-1]
    assert op(torch.empty(2, 0)).tolist() == [7, 7]
    assert op(torch.tensor([[torch.nan, 1], [9, torch.nan], [9, 8]])).nan_to_num(-1).tolist() == [-1, 9, 8]


def test_rays_that_end_early_and_meet_an_infinite_slope(lib, built):
    body = """
    T light = 1;
    for (int j = 0; j < m; ++j) {
      out(i) += light * sqrt(x(i, j) * x(i, j));
      light *= sigmoid(x(i, j));
      if (light < 0.01) break;
    }
    """

    @lib.loop(body, over={"i": "n"})
    def op(x: Matrix) -> Column:
        light = F.pad(x.sigmoid().cumprod(1), (1, -1), value=1)
        return (light * x.abs()).where(light >= 0.01, 0).sum(1)

    agree(op, (37, 21))
    assert "cache rows of _ow_d_x" in built[-1]
    x = torch.randn(37, 21, dtype=torch.float64).index_fill(1, torch.tensor([1]), 0).requires_grad_()
    assert_close(forward_backward(op, x)(), forward_backward(op.reference, x)())
