"""The chart of the results: a bar for each job, from the best peer's speed to ours."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.model import Workload
from benchmarks.runner import Result

VERDICTS = {True: ("Target met", "#2a7ab9"), False: ("Target missed", "#e0722d"), None: ("No target", "#aaa")}
TARGET = {"marker": "|", "color": "black", "markersize": 11, "markeredgewidth": 2, "linestyle": ""}
LIMIT = {"marker": "D", "color": "#555", "markersize": 4.5, "markerfacecolor": "white", "linestyle": ""}
TICKS = [0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000, 10_000]


def draw(runs: Iterable[tuple[Workload, Sequence[Result]]], picture: Path) -> None:
    from matplotlib.figure import Figure

    rows = [
        (workload, each)
        for workload, results in runs
        for each in report.compare(workload, results)
        if each.ratio and each.target.charted
    ]
    figure = Figure(figsize=(11.5, 1.5 + 0.23 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    for place, (workload, each) in enumerate(rows):
        _draw_row(axes, place, each)
        text = f"{report.multiple(each.ratio)} {report.title_of(workload, each.peer_name)}"
        axes.text(1.01, place, text, transform=axes.get_yaxis_transform(), va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    low, high = axes.get_xlim()
    axes.set_xticks(TICKS, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in TICKS])
    axes.set_yticks(range(len(rows)), [report.row_name(workload, each.target) for workload, each in rows])
    axes.set(xlim=(low / 1.15, high), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Our speed as a multiple of the best peer's. Left of the line, we are slower.")
    axes.tick_params(which="both", length=0, labelsize=9, labeltop=True)
    axes.tick_params(axis="x", which="minor", labelbottom=False, labeltop=False)
    axes.grid(axis="x", color="#ddd")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    _add_legend(figure)
    figure.savefig(picture, dpi=100)


def _draw_row(axes: Any, place: int, each: report.Comparison) -> None:
    target = each.target
    if place % 2:
        axes.axhspan(place - 0.5, place + 0.5, color="#f5f5f5", linewidth=0, zorder=0)
    axes.barh(place, each.ratio - 1, 0.6, left=1, color=VERDICTS[each.met][1])
    if goal := (each.peer.seconds / target.seconds if target.seconds else target.ratio):
        axes.plot(goal, place, **TARGET)
    if each.limit:
        axes.plot(each.limit.rate / each.peer.rate, place, **LIMIT)


def _add_legend(figure: Any) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    bars = [Patch(color=colour, label=label) for label, colour in VERDICTS.values()]
    marks = [Line2D([], [], label="Target", **TARGET), Line2D([], [], label="Bare decode or copy", **LIMIT)]
    figure.legend(handles=bars + marks, loc="outside upper center", ncols=5, frameon=False, fontsize=9)
