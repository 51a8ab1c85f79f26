"""Seeded random loop bodies. Each is written twice, in C++ and in Python.

The Python runs on truncated Taylor series, which gives values and derivatives by a method that shares nothing with
opwright's compiler.
"""

import math
import random
import textwrap
from typing import Annotated

import torch
from torch import Tensor

CODE = """
constexpr int STRIDE = 2;
template <class T> T leaky(T x, int k) {
  if (x > 0) return x;
  for (int i = 0; i < k; ++i) { if (i == 2) return x; x *= 0.5; }
  return x;
}
template <class T> void mix(T& a, T& b) { T old = a; a = (a + b) / 2; b = old * 0.3; }
"""


class Jet:
    """f, its derivatives along u and along v, and its second derivative along both."""

    __slots__ = ("f", "u", "uv", "v")

    def __init__(self, f, u=0.0, v=0.0, uv=0.0):
        self.f, self.u, self.v, self.uv = f, u, v, uv

    def __add__(self, b):
        return Jet(self.f + b.f, self.u + b.u, self.v + b.v, self.uv + b.uv)

    def __neg__(self):
        return Jet(-self.f, -self.u, -self.v, -self.uv)

    def __sub__(self, b):
        return self + -b

    def __mul__(self, b):
        mixed = self.uv * b.f + self.u * b.v + self.v * b.u + self.f * b.uv
        return Jet(self.f * b.f, self.u * b.f + self.f * b.u, self.v * b.f + self.f * b.v, mixed)

    def __truediv__(self, b):
        return self * b.chain(1 / b.f, -1 / b.f**2, 2 / b.f**3)

    def chain(self, value, first, second):
        return Jet(value, first * self.u, first * self.v, first * self.uv + second * self.u * self.v)


def extreme(a, b, sign):
    return (a + b) * Jet(0.5) if a.f == b.f else a if (a.f - b.f) * sign > 0 else b


def leaky(x, k):
    return x if x.f > 0 else x * Jet(0.5 ** min(max(k, 0), 2))


FUNCTIONS = {
    "Jet": Jet,
    "leaky": leaky,
    "sin": lambda a: a.chain(math.sin(a.f), math.cos(a.f), -math.sin(a.f)),
    "tanh": lambda a: a.chain(y := math.tanh(a.f), 1 - y * y, -2 * y * (1 - y * y)),
    "exp": lambda a: a.chain(y := math.exp(a.f), y, y),
    "log": lambda a: a.chain(math.log(a.f), 1 / a.f, -1 / a.f**2),
    "sqrt": lambda a: a.chain(y := math.sqrt(a.f), 0.5 / y, -0.25 / y**3),
    "detach": lambda a: Jet(a.f),
    "greater": lambda a, b: extreme(a, b, 1),
    "lesser": lambda a, b: extreme(a, b, -1),
    "isfinite": math.isfinite,
}


class Writer:
    """Each expression or statement is a pair: its C++ and its Python."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.over = self.random.choice([{"n": "batch", "c": "width"}] * 2 + [{"n": "batch"}, {}])
        self.reals, self.indices, self.arrays, self.names = [], [], [], 0
        self.depth, self.exits = 0, []
        self.is_tidy = self.random.random() < 0.4  # few dependences, so that more loops run in SIMD lanes

    def pick(self, *options):
        return self.random.choice(options)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def index(self):
        """From 0 to before `length`."""
        i = self.pick(*self.indices, *self.indices[-1:] * 3) if self.indices else self.pick("0", "3")
        if self.random.random() < (0.9 if self.is_tidy else 0.6):
            return i, i
        return self.pick(
            (f"length - 1 - {i}",) * 2,
            (f"({i} + 2) % length",) * 2,
            (f"k(n, {i})", f"k[n][{i}]"),
            (f"{i} / 2", f"{i} // 2"),
        )

    def element(self):
        i, j = self.index()
        return self.pick(
            *[(f"x(n, {i}, c)", f"x[n][{j}][c]"), (f"y(n, c, {i})", f"y[n][c][{j}]")] * 2,
            (f"w({i})", f"w[{j}]"),
            (f"x(n, {i}, width - 1 - c)", f"x[n][{j}][width - 1 - c]"),
            (f"x(n, {i}, min(c + 1, width - 1))", f"x[n][{j}][min(c + 1, width - 1)]"),
            (f"y(n, c, ({i} + 1) % length)", f"y[n][c][({j} + 1) % length]"),
            (f"x(n, 1, c % 2 + {i})", f"x[n][1][c % 2 + {j}]"),
            *[(f"{a}[{i}]", f"{a}[{j}]") for a in self.arrays],
            *[(f"out(n, {i}, c)", f"out[n][{j}][c]")] * (not self.is_tidy and self.random.random() < 0.3),
        )

    def real(self, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            number = self.pick(0.3, -0.7, 1.1)
            variables = [(name, name) for name in self.reals[-1 if self.is_tidy else 0 :]]
            return self.pick(self.element(), self.element(), *variables[-3:], (f"T({number})", f"Jet({number})"))
        (a, p), (b, q), (test, check), (i, j) = self.real(depth - 1), self.real(depth - 1), self.test(0), self.index()
        return self.pick(
            *[(f"({a} {op} {b})", f"({p} {op} {q})") for op in "+-**"],
            *[(f"{f}({a})", f"{f}({p})") for f in ("sin", "tanh")],
            (f"({a} / (1 + {b} * {b}))", f"({p} / (Jet(1) + {q} * {q}))"),
            (f"exp(-sin({a}))", f"exp(-sin({p}))"),
            (f"max({a}, {b})", f"greater({p}, {q})"),
            (f"min({a}, {b})", f"lesser({p}, {q})"),
            (f"({test} ? {a} : {b})", f"({p} if {check} else {q})"),
            (f"({a} > 0.01 ? log({a}) + sqrt({a}) : {b})", f"(log({p}) + sqrt({p}) if {p}.f > 0.01 else {q})"),
            (f"(isfinite(z(n, {i})) ? z(n, {i}) * {a} : {b})", f"(z[n][{j}] * {p} if isfinite(z[n][{j}].f) else {q})"),
            (f"(({i}) >= 2 ? y(n, c, {i} - 2) : {b})", f"(y[n][c][{j} - 2] if ({j}) >= 2 else {q})"),
            (f"(c + {i} < width ? x(n, 0, c + {i}) : {a})", f"(x[n][0][c + {j}] if c + {j} < width else {p})"),
            (
                f"(c >= 2 ? x(n, {i}, c - 2) * x(n, {i}, c) : {a})",
                f"(x[n][{j}][c - 2] * x[n][{j}][c] if c >= 2 else {p})",
            ),
            (f"leaky({a}, {i})", f"leaky({p}, {j})"),
            (f"({a} * detach({b}) * scale)", f"({p} * detach({q}) * scale)"),
        )

    def test(self, depth=1):
        (i, j), (a, p), (b, q) = self.index(), self.real(depth), self.element()
        return self.pick(
            (f"{a} > 0.2", f"{p}.f > 0.2"),
            (f"{self.pick('', '!!')}({b} < w({i}))", f"({q}.f < w[{j}].f)"),
            (f"({i} + 1 < length && w({i} + 1) > 0)", f"({j} + 1 < length and w[{j} + 1].f > 0)"),
            (f"({i} < 3 || x(n, {i} - 3, c) < 0)", f"({j} < 3 or x[n][{j} - 3][c].f < 0)"),
            (f"({i} + c) % 3 == 0", f"({j} + c) % 3 == 0"),
            (f"{i} + c < 8", f"{j} + c < 8"),
        )

    def block(self, count, declares=True):
        reals, arrays = len(self.reals), len(self.arrays)
        pairs = [self.statement() for _ in range(count)]
        if declares:
            del self.reals[reals:], self.arrays[arrays:]
        return [textwrap.indent("\n".join(texts), "  ") for texts in zip(*pairs, strict=True)]

    def statement(self):
        kinds = ["assign"] * 3 + ["declare", "reduce", "reduce", "write", "write", "add"]
        kinds += ["branch", "branch", "array", "exit", "mix"][: 1 if self.is_tidy else None] + ["fill"] * bool(
            self.arrays
        ) * 2
        kinds += ["loop"] * (12, 2, 0)[self.depth]
        return getattr(self, self.pick(*kinds))()

    def declare(self):
        name = self.name("v")
        a, p = self.pick(self.real(1), self.real(1), (f"0.0{self.names}", f"Jet(0.0{self.names})"))
        self.reals.append(name)
        return f"T {name} = {a};", f"{name} = {p}"

    def assign(self):
        if self.is_tidy and self.depth and self.random.random() < 0.8:
            return self.declare()
        (a, p), name = self.real(), self.pick(*self.reals)
        return self.pick(
            (f"{name} = tanh({a});", f"{name} = tanh({p})"), (f"{name} *= sin({a});", f"{name} = {name} * sin({p})")
        )

    def reduce(self):
        name = self.pick(*self.reals[:3])
        hidden, self.reals = self.reals, self.reals[3:]
        a, p = self.real(self.pick(0, 1))
        self.reals = hidden
        return self.pick(
            (f"{name} += sin({a});", f"{name} = {name} + sin({p})"),
            (f"{name} = {name} - tanh({a});", f"{name} = {name} - tanh({p})"),
            (f"{name} = max({name}, {a});", f"{name} = greater({name}, {p})"),
            (f"{name} = min({a}, {name});", f"{name} = lesser({p}, {name})"),
            (f"if ({a} > {name}) {name} = {a};", f"if {p}.f > {name}.f: {name} = {p}"),
        )

    def mix(self):
        a, b = self.random.sample(self.reals, 2)
        return f"mix({a}, {b});", f"{a}, {b} = ({a} + {b}) * Jet(0.5), {a} * Jet(0.3)"

    def update(self, place, target):
        a, p = self.real()
        return self.pick(
            *[(f"{place} = tanh({a});", f"{target} = tanh({p})")] * 2,
            (f"{place} += sin({a});", f"{target} += sin({p})"),
        )

    def write(self):
        i, j = self.index()
        return self.update(f"out(n, {i}, c)", f"out[n][{j}][c]")

    def fill(self):
        (i, j), name = self.index(), self.pick(*self.arrays)
        return self.update(f"{name}[{i}]", f"{name}[{j}]")

    def add(self):
        (i, j), (a, p) = self.index(), self.real()
        return self.pick(
            (f"total({i}) += {a};", f"total[{j}] += {p}"),
            (f"if (c + {i} < length) total(c + {i}) += {a};", f"if c + {j} < length: total[c + {j}] += {p}"),
        )

    def array(self):
        self.arrays.append(name := self.name("table"))
        size = self.pick("length", "length", "length + k(n, 0)", "12")
        declared = self.pick(f"T {name}[{size}];", f"T {name}s[2][{size}]; auto& {name} = {name}s[c % 2];")
        return f"{declared} for (int i = 0; i < length; ++i) {name}[i] = 0.4;", f"{name} = [Jet(0.4)] * length"

    def exit(self):
        (test, check), word = self.test(), self.pick("return", *self.exits[-1:] * 2, *["break"] * bool(self.exits) * 2)
        return f"if ({test}) {word};", f"if {check}: {word}"

    def branch(self):
        (test, check), (a, p), (b, q) = self.test(), self.block(self.pick(1, 2)), self.block(1)
        if self.random.random() < 0.5:
            return f"if ({test}) {{\n{a}\n}}", f"if {check}:\n{p}"
        return f"if ({test}) {{\n{a}\n}} else {{\n{b}\n}}", f"if {check}:\n{p}\nelse:\n{q}"

    def loop(self):
        i, (bound, limit), (test, check) = self.name("i"), self.index(), self.test(0)
        head, python = self.pick(
            *[(f"for (int {i} = 0; {i} < length; ++{i}) {{", f"for {i} in range(length):")]
            * (8 if self.is_tidy else 2),
            (f"for (int {i} = length - 1; {i} >= 0; {i}--) {{", f"for {i} in range(length - 1, -1, -1):"),
            (f"for (int {i} = 1; {i} < length; {i} += STRIDE) {{", f"for {i} in range(1, length, 2):"),
            (f"for (int {i} = 0; {i} <= {bound}; ++{i}) {{", f"for {i} in range({limit} + 1):"),
            (
                f"for (int {i} = k(n, 1); {i} < k(n, c % length); ++{i}) {{",
                f"for {i} in range(k[n][1], k[n][c % length]):",
            ),
            *[(f"for (int {i} = 0; {i} < {k}; ++{i}) {{", f"for {i} in range({k}):") for k in (3, 5)],
            (
                f"int {i} = -1;\nwhile (++{i} < length && ({i} < 2 || {test})) {{",
                f"{i} = -1\nwhile ({i} := {i} + 1) < length and ({i} < 2 or {check}):",
            ),
        )
        self.indices.append(i)
        self.exits.append("continue")
        self.depth += 1
        a, p = self.block(self.pick(1, 2, 3, 4))
        self.depth -= 1
        del self.indices[-1], self.exits[-1]
        return f"{head}\n{a}\n}}", f"{python}\n{p}"

    def body(self):
        pairs = [self.declare() for _ in range(3)]
        pairs += [self.statement() for _ in range(self.pick(2, 3, 4))]
        pairs.append(("total(1) += sin(v1) * tanh(v2) + sin(v3);", "total[1] += sin(v1) * tanh(v2) + sin(v3)"))
        cpp, python = (textwrap.indent("\n".join(texts), "  ") for texts in zip(*pairs, strict=True))
        if "c" not in self.over:
            cpp = f"const int c = {'n' if self.over else '1'} % width;\n{cpp}"
        return cpp if self.over else f"const int n = 1;\n{cpp}", f"def item(n, c):\n{python}"


Series = Annotated[Tensor, "batch length width"]
Row = Annotated[Tensor, "length"]


class Body:
    def __init__(self, seed, sizes=(3, 9, 11)):
        writer = Writer(seed)
        self.seed, self.sizes, self.over = seed, sizes, writer.over
        self.cpp, self.python = writer.body()

    def declare(self, lib):
        @lib.loop(self.cpp, over=self.over, results=("out", "total"))
        def op(
            x: Series,
            y: Annotated[Tensor, "batch width length"],
            w: Row,
            z: Annotated[Tensor, "batch length"],
            k: Annotated[Tensor, "batch length", torch.int64],
            scale: float,
        ) -> tuple[Series, Row]: ...

        return op

    def inputs(self):
        """x, y, w and z, whose few distinct values make ties, and then k and scale. Half of z is NaN or infinite."""
        (batch, length, width), generator = self.sizes, torch.Generator().manual_seed(self.seed)
        shapes = (batch, length, width), (batch, width, length), (length,), (batch, length)
        x, y, w, z = ((torch.randint(-4, 4, shape, generator=generator).double() + 0.5) / 4 for shape in shapes)
        z = z.where(z > -0.3, math.inf).where(z < 0.5, math.nan)
        return [x, y, w, z], [torch.randint(length, (batch, length), generator=generator), 0.6]

    def expected(self, inputs, others, u, v):
        """For each result, a tensor whose last axis has the four parts of a Jet."""

        def jets(*parts):
            return Jet(*parts) if isinstance(parts[0], float) else list(map(jets, *parts))

        def numbers(value):
            return [value.f, value.u, value.v, value.uv] if isinstance(value, Jet) else list(map(numbers, value))

        batch, length, width = self.sizes
        scope = {
            name: jets(*(part.tolist() for part in parts)) for name, *parts in zip("xywz", inputs, u, v, strict=True)
        }
        scope |= {"k": others[0].tolist(), "scale": Jet(others[1]), "length": length, "width": width, **FUNCTIONS}
        scope |= {"out": jets(torch.zeros(self.sizes).double().tolist()), "total": [Jet(0.0)] * length}
        exec(self.python, scope)
        for n in range(batch) if self.over else [1]:
            for c in range(width) if "c" in self.over else [n % width]:
                scope["item"](n, c)
        return [torch.tensor(numbers(scope[name]), dtype=torch.float64) for name in ("out", "total")]


def any_option(seed):
    """A stand-in for Chooser.pick, which takes any legal way to run a loop, whatever it costs."""

    def pick(chooser, loop, options):
        return random.Random(f"{seed} {loop.label}").choice([*options, options[-1]])

    return pick


def as_large_calls(monkeypatch):
    """Makes the compiler take, on the smallest shapes, the steps that it keeps for large ones."""
    for limit in (
        "sizes._LARGE_CALL",
        "derivatives.checkpoints._LONG_TAPE",
        "derivatives.checkpoints._HUGE_TAPE",
        "lower.lookups._REPEATS",
        "lower.tables._REPEATS",
        "lower.long_sums._PLAIN_ADDITIONS",
        "schedule.packing._REUSE",
        "schedule.choose._LONG_LOOP",
        "schedule.plans._BORDERED",
    ):
        monkeypatch.setattr(f"opwright.compiler.{limit}", 1)
    monkeypatch.setattr("opwright.compiler.schedule.partial_sums._REPEATS", 0)
    monkeypatch.setattr("opwright.compiler.derivatives.checkpoints._LENGTHS", (4, 4))


def any_cuda_option(seed):
    """The same for the CUDA chooser. It leans to the options with the most steps."""

    def pick(chooser, options):
        chance = random.Random(f"{seed} {[option.steps for option in options]}")
        return chance.choices(options, [1 + 2 * len(option.steps) for option in options])[0]

    return pick


def check(body, op, second_order=True, device="cpu"):
    """Values, gradients, tangents and second derivatives, in float64."""
    inputs, others = body.inputs()
    u, v = ([torch.randn_like(each) for each in inputs] for _ in range(2))
    expected = [each.to(device) for each in body.expected(inputs, others, u, v)]
    inputs, u, v = ([each.to(device) for each in group] for group in (inputs, u, v))
    others[0] = others[0].to(device)
    weights = [torch.randn_like(each[..., 0]) for each in expected]

    def dot(first, second):
        return sum((a * b).sum() for a, b in zip(first, second, strict=True) if a is not None)

    def close(got, want):
        torch.testing.assert_close(got, want, rtol=1e-8, atol=1e-9, msg=lambda text: f"{text}\n{body.cpp}")

    leaves = [each.clone().requires_grad_() for each in inputs]
    results = op(*leaves, *others)
    close(list(results), [each[..., 0] for each in expected])
    gradients = torch.autograd.grad(results, leaves, weights, create_graph=second_order, retain_graph=True)
    for direction, part in ((u, 1), (v, 2)):
        close(dot(gradients, direction), dot(weights, [each[..., part] for each in expected]))
    alone = body.seed % 3
    some = [each.clone().requires_grad_(i == alone) for i, each in enumerate(inputs)]
    close(torch.autograd.grad(op(*some, *others), some[alone], weights)[0], gradients[alone])
    if second_order:
        tangents = torch.func.jvp(lambda *each: op(*each, *others), tuple(inputs), tuple(u))[1]
        close(list(tangents), [each[..., 1] for each in expected])
    if second_order and "detach" not in body.cpp:  # with it, the two directions do not commute
        close(dot(torch.autograd.grad(gradients, leaves, u), v), dot(weights, [each[..., 3] for each in expected]))
    return results
