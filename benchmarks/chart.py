"""Draws the README's chart: python benchmarks/chart.py figures.json docs/speed.svg, after run.py --json."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

OURS, LIGHT, RIVAL = "#1f5fa8", "#8db8e4", "#8a8a8a"


def draw_leads(axes, records):
    threads = max(record["threads"] for record in records)
    for offset, size, colour in ((-0.2, "1M", LIGHT), (0.2, "16M", OURS)):
        chosen = [record for record in records if (record["size"], record["threads"]) == (size, threads)]
        places = [i + offset for i in range(len(chosen))]
        axes.bar(places, [record["lead"] for record in chosen], 0.4, color=colour, label=f"{size} elements")
    axes.set_xticks(range(len(chosen)), [record["operator"] for record in chosen], rotation=45, ha="right")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_title("Elementwise operators: against eager and torch.compile", loc="left")
    axes.set_ylabel("times as fast")
    axes.margins(y=0.2)
    axes.legend(frameon=False, ncols=2)


def draw_loops(axes, leads):
    leads = dict(sorted(leads.items(), key=lambda pair: pair[1]))
    bars = axes.bar(list(leads), list(leads.values()), color=[OURS if each >= 1 else RIVAL for each in leads.values()])
    axes.bar_label(bars, fmt="%.1f", padding=2)
    axes.set_xticks(range(len(leads)), list(leads), rotation=45, ha="right")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.01, y=0.1)
    axes.set_title("Loop operators: forward plus backward, against the fastest rival in torch", loc="left")
    axes.set_ylabel("times as fast")


def draw_builds(axes, seconds):
    names = [name for name in ("load_inline", "opwright, empty cache", "tvm-ffi", "opwright") if name in seconds]
    colours = [OURS if name.startswith("opwright") else RIVAL for name in names]
    bars = axes.barh([name.replace(", ", ",\n") for name in names], [seconds[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.2f s", padding=3)
    axes.margins(x=0.4)
    axes.invert_yaxis()
    axes.set_title("A new operator,\nto its first gradient", loc="left")
    axes.set_xlabel("seconds")


def main() -> None:
    figures = json.loads(Path(sys.argv[1]).read_text())
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "svg.fonttype": "none"})
    layout = [["loops", "loops"], ["elementwise", "builds"]]
    figure, axes = plt.subplot_mosaic(layout, figsize=(10, 6.4), width_ratios=(7, 3), layout="constrained")
    workloads = sorted(figures["workloads"]["speed"], key=lambda record: record["threads"])  # the most threads win
    draw_loops(axes["loops"], figures["loops"] | {record["operator"]: record["lead"] for record in workloads})
    draw_leads(axes["elementwise"], figures["contiguous"])
    draw_builds(axes["builds"], figures["builds"])
    figure.savefig(sys.argv[2], metadata={"Date": None} if sys.argv[2].endswith(".svg") else None)


if __name__ == "__main__":
    main()
