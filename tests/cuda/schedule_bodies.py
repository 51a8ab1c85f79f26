"""Small bodies, for each kind of CUDA schedule. All take x and y of shape (n, m, k), and w of shape (k,)."""

from typing import Annotated

import torch
from torch import Tensor

Cube = Annotated[Tensor, "n m k"]
ROWS, COLUMNS, TABLES = {"i": "n", "j": "m"}, {"i": "n", "c": "k"}, {"i": "n"}

BODIES = {
    "rows": (
        """T s = 0, top = -INFINITY;
        for (int c = 0; c < k; ++c) s += x(i, j, c) * y(i, j, c), top = max(top, x(i, j, c));
        for (int c = 0; c < k; ++c) out(i, j, c) = (x(i, j, c) - top) * w(c) * tanh(s);""",
        ROWS,
    ),
    "row array": (
        """T v[k], s = 0;
        for (int c = 0; c < k; ++c) s += v[c] = exp(x(i, j, c));
        for (int c = k - 1; c >= 0; --c) out(i, j, c) = v[c] / s + w(c);
        for (int c = 0; c < k; ++c) out(i, j, c) *= y(i, j, c);""",
        ROWS,
    ),
    "argmax": (
        """T best = -INFINITY; int at = 0;
        for (int c = 0; c < k; ++c) if (rint(x(i, j, c)) > best) best = rint(x(i, j, c)), at = c;
        if (k) out(i, j, at) = y(i, j, at) * w(at);""",
        ROWS,
    ),
    "scan": ("T h = w(c); for (int t = 0; t < m; ++t) out(i, t, c) = h = sin(x(i, t, c)) * h + y(i, t, c);", COLUMNS),
    "scan of rows": (
        """T h = 1, s = 0;
        for (int c = k - 1; c >= 0; --c) {
          h = (h - y(i, j, c)) / (2 + cos(x(i, j, c)));
          s += x(i, j, c) * w(c);
          out(i, j, c) = h * s;
        }""",
        ROWS,
    ),
    "coupled scan": (
        """T re = 0, im = 0;
        for (int t = 0; t < m; ++t) {
          T a = cos(x(i, t, c)), b = sin(x(i, t, c)), next = a * re - b * im + y(i, t, c);
          im = b * re + a * im, re = next;
          out(i, t, c) = re * w(c) + im;
        }""",
        COLUMNS,
    ),
    "scan of nine states": (
        """T h[9] = {};
        for (int c = 0; c < k; ++c)
          for (int s = 0; s < 9; ++s) out(i, j, c) += h[s] = sin(x(i, j, c) * s) * h[s] + y(i, j, c) * w(c);""",
        ROWS,
    ),
    "scans through results": (
        """T v[m + 1];
        v[m] = w(c);
        for (int t = m - 1; t >= 0; --t) v[t] = v[t + 1] * sin(y(i, t, c)) + x(i, t, c);
        for (int t = 0; t < m; ++t)
          out(i, t, c) = v[t] + (t ? out(i, t - 1, c) : w(c)) * cos(v[t]) - (t > 1 ? out(i, t - 2, c) / 4 : 0);""",
        COLUMNS,
    ),
    "nonlinear scan": (
        "T h = 0; for (int t = 0; t < m; ++t) out(i, t, c) = h = tanh(h * w(c) + x(i, t, c)) * y(i, t, 0);",
        COLUMNS,
    ),
    "filter": (
        """for (int c = 0; c < k; ++c) {
          T s = y(i, j, c);
          for (int d = 0; d < m; ++d) if (c >= d) s += w(d % k) * x(i, j, c - d);
          out(i, j, c) = s;
        }""",
        ROWS,
    ),
    "neighbours": (
        """T s = x(i, j, c) * w(c);
        if (c >= 2) s += x(i, j, c - 2) * y(i, j, c);
        if (j + 1 < m && c && y(i, j, c) > -1) s *= sin(x(i, j + 1, c - 1));
        out(i, j, c) = s;""",
        {"i": "n", "j": "m", "c": "k"},
    ),
    "filter of columns": (
        """T a = sin(w(c));
        for (int t = 0; t < m; ++t) out(i, t, c) = a * x(i, t, c) * (t ? x(i, t - 1, c) : w(c)) + y(i, t, c);""",
        COLUMNS,
    ),
    "points in a row": (
        """if (!k || w(0) * w(j % k) < -0.2) return;
        int at = int(abs(w(j % k)) * 9) % k;
        T before = x(i, j, at), s = 0;
        for (int c = 0; c < k; ++c) s += sin(x(i, j, c)) * w(c);
        out(i, j, at) = before * s * x(i, j, 0);""",
        ROWS,
    ),
    "scatter": (
        "for (int c = 0; c < k; ++c) out(i, j, int(abs(y(i, j, c)) * 9) % k) += x(i, j, c) * w(c * c % k);",
        ROWS,
    ),
    "table": (
        """T d[m + 1][k + 1];
        for (int a = 1; a <= m; ++a)
          for (int b = 1; b <= k; ++b)
            out(i, a - 1, b - 1) = d[a][b] =
                x(i, a - 1, b - 1) + tanh(d[a - 1][b] * w(b - 1) - d[a][b - 1] * d[a - 1][b - 1]) / 2;""",
        TABLES,
    ),
    "table that looks ahead": (
        """T d[m + 1][k + 2];
        for (int a = 1; a <= m; ++a)
          for (int b = 1; b <= k; ++b)
            out(i, a - 1, b - 1) = d[a][b] = x(i, a - 1, b - 1) + tanh(d[a - 1][b + 1] - d[a][b - 1]) / 2;""",
        TABLES,
    ),
    "stencil": (
        """T u[2][m][k];
        for (int t = 0; t < n + 1; ++t)
          for (int a = 1; a < m; ++a)
            for (int b = 1; b < k; ++b)
              u[(t + 1) % 2][a][b] = sin(u[t % 2][a - 1][b] + u[t % 2][a][b - 1] * w(b)) + x(i, a, b);
        for (int a = 0; a < m; ++a) for (int b = 0; b < k; ++b) out(i, a, b) = u[1][a][b] * y(i, a, b);""",
        TABLES,
    ),
    "shared scalars": (
        "if (x(i, j, c) > -1) out(i, j, c) = x(i, j, c) * w(0) + y(0, j, 0) * w(k - 1);",
        {"i": "n", "j": "m", "c": "k"},
    ),
    "no items": (
        """T h = 0, s = 0;
        for (int c = 0; c < k; ++c) s += w(c) * w(c);
        for (int c = 0; n && m && c < k; ++c) out(0, 0, c) = h = h * sin(x(0, 0, c)) + s * y(n - 1, 0, c);""",
        {},
    ),
}


def declare(library, name):
    body, over = BODIES[name]

    @library.loop(body, over=over)
    def op(x: Cube, y: Cube, w: Annotated[Tensor, "k"]) -> Cube: ...

    return op


def arguments(shape, dtype=torch.float64, offset=0, device="cpu"):
    """With an offset, no row starts at a multiple of 16 bytes unless by chance."""
    n, m, k = shape
    whole = (
        torch.randn(each, device=device).to(dtype) for each in ((n, m, k + offset), (n, m, k + offset), (k + offset,))
    )
    return [each[..., offset:].requires_grad_() for each in whole]
