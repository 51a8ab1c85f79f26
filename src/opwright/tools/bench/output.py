"""Timings as a table, as data for JSON, or as a plot."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opwright.errors import Error
from opwright.tools.bench.sweep import Point

_RIVALS = ("eager", "compiled")


def table(points: Sequence[Point]) -> str:
    """For one operator. A ratio above 1 means that the operator is the faster."""
    rivals = [name for name in _RIVALS if any(name in point.timings for point in points)]
    rows = [["pass", "shape", "operator", *(word for name in rivals for word in (name, "ratio")), "of copy"]]
    for point in sorted(points, key=lambda point: point.mode):
        row = [point.mode, str(point.shape), str(point.timings["operator"])]
        for name in rivals:
            row += [str(point.timings[name]), f"{point.ratios[name]:.2f}x"] if name in point.timings else ["-", "-"]
        rows.append([*row, f"{point.bandwidth_share:.0%}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  "
        + "  ".join(
            cell.rjust(width) if i > 1 else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def to_dict(point: Point) -> dict[str, Any]:
    return {**dataclasses.asdict(point), "ratios": point.ratios, "bandwidth_share": point.bandwidth_share}


def require_plotting(path: Path) -> None:
    """Raises now what would otherwise spoil a long run at its end."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise Error("A plot needs matplotlib: pip install 'opwright[plot]'") from None
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats or not path.resolve().parent.is_dir() or path.is_dir():
        raise Error(
            f"Cannot write a plot to {path}. Give a file such as plot.png or plot.svg, in a folder that exists."
        )


def plot(points: Sequence[Point], path: Path) -> None:
    """Time against size, with a row for each operator and a column for each pass."""
    from matplotlib.figure import Figure

    operators = list(dict.fromkeys(point.operator for point in points))
    modes = sorted({point.mode for point in points})
    figure = Figure(figsize=(5 * len(modes), 3.5 * len(operators)), layout="constrained")
    for operator, row in zip(operators, figure.subplots(len(operators), len(modes), squeeze=False), strict=True):
        for mode, axes in zip(modes, row, strict=True):
            shown = [point for point in points if (point.operator, point.mode) == (operator, mode)]
            if not shown:
                axes.set_axis_off()
                continue
            for name in ("operator", *_RIVALS):
                if timed := [(math.prod(p.shape), p.timings[name]) for p in shown if name in p.timings]:
                    medians, errors = [t.median for _, t in timed], [t.iqr / 2 for _, t in timed]
                    axes.errorbar([size for size, _ in timed], medians, errors, marker="o", label=name)
            copies = [point.traffic / point.bandwidth for point in shown]
            axes.plot([math.prod(point.shape) for point in shown], copies, "k:", label="copy")
            axes.set(xscale="log", yscale="log", xlabel="elements", ylabel="seconds", title=f"{operator}, {mode}")
            axes.legend()
    try:
        figure.savefig(path)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from None
