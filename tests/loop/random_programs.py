"""Random C++ functions with no undefined behaviour: integers of every width, pointers, structs, lambdas and vectors."""

import random

PRELUDE = """
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>
#define MIX(x, y) ((x) * 0.5 + std::tanh(y))
struct Pair {
  real v[2] = {0.5, 0.25};
  unsigned tag = 3;
  real& at(unsigned i) { return v[i & 1]; }
  Pair operator-(const Pair& o) const { return {{v[0] - o.v[1], v[1] / 2}, tag - o.tag}; }
};
template <class U> U& pick(bool first, U& a, U& b) { if (first) return a; return b; }
template <class U> void shift(U* to, const U& by) { to[0] = MIX(to[1], by); to[1] = by; }
"""
_TYPES = ("uint8_t", "int8_t", "uint16_t", "short", "uint32_t", "int", "uint64_t", "int64_t", "bool")
_INTEGERS = {"c": "uint8_t", "h": "uint32_t", "w": "uint64_t", "s": "short", "p.tag": "unsigned"}


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []

    def one(self, *makers):
        return self.random.choice(makers)()

    def integer(self, depth=2):
        choice = self.random.choice
        if not depth:
            return choice([*_INTEGERS, *self.counters, "k", "3", "200", "2654435761u", "(at - row)"])
        a, b, wide = self.integer(depth - 1), self.integer(depth - 1), choice(("uint32_t", "uint64_t"))
        return self.one(
            lambda: f"({wide}({a}) {choice('+-*')} {wide}({b}))",
            lambda: f"({wide}({a}) {choice('+-*')} uint8_t({b}))",
            lambda: f"({a} {choice('&|^')} {b})",
            lambda: f"({a} {choice('/%')} (1 + ({b} & 7)))",
            lambda: f"({wide}({a}) << ({b} & 15))",
            lambda: f"({a} >> {choice((1, 5, 20))})",
            lambda: f"{choice(_TYPES)}({a})",
            lambda: f"({choice('~!')}{a})",
            lambda: f"(-{wide}({a}))",
            lambda: f"({self.condition(depth - 1)} ? {a} : {b})",
            lambda: f"std::{choice(('min', 'max'))}<{choice(_TYPES[:-1])}>({a}, {b})",
        )

    def index(self, size):
        return f"uint32_t({self.integer(1)}) % {size}"

    def place(self):
        return self.one(
            lambda: self.random.choice(("a", "b", "*at", "*other", "p.v[1]", "q.v[0]")),
            lambda: f"row[{self.index(4)}]",
            lambda: f"list[{self.index('list.size()')}]",
            lambda: f"{self.random.choice('pq')}.at({self.integer(1)})",
            lambda: f"pick({self.condition(0)}, a, *at)",
            lambda: f"({self.condition(0)} ? b : row[1])",
        )

    def real(self):
        return self.one(
            lambda: f"MIX({self.place()}, {self.place()})",
            lambda: f"std::sin({self.place()} * {self.place()})",
            lambda: f"{self.place()} * real(int({self.integer()} % 5)) / 4",
        )

    def condition(self, depth=1):
        compared = f"({self.integer(depth)} {self.random.choice(('<', '<=', '==', '!=', '>'))} {self.integer(0)})"
        return self.random.choice(
            (compared, compared, "(a > 0.1234)", f"({compared} || at < row + 2)", "(other == &a)")
        )

    def loop(self, depth):
        j = f"j{len(self.counters)}"
        head = self.one(
            lambda: f"for (int {j} = 0; {j} < int({self.index(4)}); ++{j})",
            lambda: f"for (unsigned {j} = {self.index(4)}; {j}-- > 0;)",
            lambda: f"for (size_t {j} = 2; {j} < 3; --{j})",
            lambda: f"for (uint8_t {j} = 254; {j} != 1; {j}++)",
            lambda: f"for (int {j} : {{4, -1}})",
            lambda: f"for (long {j} = 5; {j} >= k; {j} -= 3)",
        )
        self.counters.append(j)
        leave = f"if ({self.condition()}) {self.random.choice(('break', 'continue', 'return a * b'))};"
        body = f"{self.block(depth)} {leave * (self.random.random() < 0.4)} {self.block(0)}"
        self.counters.pop()
        return f"{head} {{ {body} }}"

    def statement(self, depth):
        choice, inner = self.random.choice, depth - 1
        simple = (
            lambda: f"{self.place()} {choice(('=', '+=', '-='))} {self.real()};",
            lambda: f"{self.place()} = {self.real()};",
            lambda: f"{choice([*_INTEGERS])} {choice(('=', '^=', '|='))} {self.integer()};",
            lambda: f"{choice('chw')} {choice(('+=', '-=', '*='))} uint32_t({self.integer()});",
            lambda: choice(
                (
                    "++c;",
                    "h--;",
                    "w >>= 3;",
                    "h /= 7;",
                    "s >>= 1;",
                    "s <<= 9;",
                    "s--;",
                    "std::swap(p, q);",
                    "q = p - q;",
                )
            ),
            lambda: f"at = row + {self.index(3)};",
            lambda: f"other = &{self.place()};",
            lambda: f"shift(at, {self.place()});",
            lambda: f"std::swap({self.place()}, {self.place()});",
            lambda: f"step({self.place()});",
        )
        nested = (
            lambda: self.loop(inner),
            lambda: f"if ({self.condition()}) {{ {self.block(inner)} }} else {{ {self.block(inner)} }}",
            lambda: (
                f"switch ({self.index(4)}) {{ case 0: {self.block(inner)} case 2: {self.block(0)} break; "
                f"default: {self.block(0)} }}"
            ),
        )
        return self.one(*(nested if depth and self.random.random() < 0.5 else simple))

    def block(self, depth):
        return " ".join(self.statement(depth) for _ in range(self.random.randint(1, 2)))

    def function(self, name):
        statements = "\n".join(self.statement(2) for _ in range(5))
        return f"""
        inline real case_{name}(real a, real b, int64_t k) {{
          uint8_t c = k * 77; uint32_t h = 4000000000u + k; uint64_t w = k * 0x9E3779B97F4A7C15ull; short s = -5 * k;
          real row[4] = {{a, b, a * b}}, *at = row + 1, *other = &b;
          std::vector<real> list(2 + (k & 1), a);
          Pair p, q{{{{a, b}}}};
          auto step = [&, first = a](real& x) {{ x = MIX(x, first); h += c; }};
          {statements}
          real sum = a + 2 * b + 3 * *at + *other + p.v[0] - p.v[1] + 2 * q.v[0] + q.v[1] + row[0] - row[3];
          for (real each : list) sum = sum / 2 + each;
          return sum + (c + h % 251 + w % 241 + uint8_t(s) + p.tag % 7) / 64.0;
        }}"""
