"""Draws throughput.svg and latency.svg from a file of figures: charts.py FIGURES FOLDER.

It runs in an environment of its own, which has matplotlib. A panel shows whichever of its rows were
measured. The background is opaque, so that a chart reads the same on a dark page.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from model import Figure
from results import Result, load, values

INK, MUTED, RULE = "#1f2328", "#59636e", "#d1d9e0"
BLUE, ORANGE, GREEN, GREY = "#0969da", "#bc4c00", "#1a7f37", "#8c959f"
PEERS = {"kafka": "Apache Kafka", "redis": "Redis Streams", "nats": "NATS JetStream"}
STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    # The same figures then give the same file.
    "svg.hashsalt": "tidelog",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "legend.columnspacing": 1,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "xtick.color": INK,
    "ytick.color": INK,
}


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    rounds: Sequence[Figure]


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    # What a figure is divided by to be in that unit.
    divisor: float
    series: Sequence[Series]


def throughput_panels(results: dict[str, Result]) -> list[Panel]:
    panels = []
    for size, words, unit in [("100", "100 B", "million records/s"), ("1k", "1 KiB", "GB/s")]:
        for verb in ("produce", "consume"):
            rows = {
                peer: results[name]
                for peer in (*PEERS, "raw")
                if (name := f"{verb}-{size}-{peer}") in results
            }
            if not rows:
                continue
            series = [Series("Tidelog", BLUE, next(iter(rows.values())).ours)]
            for peer, row in rows.items():
                label, colour = (PEERS[peer], GREY) if peer in PEERS else ("Raw limit", RULE)
                series.append(Series(label, colour, row.theirs))
            panels.append(Panel(f"{verb.title()} {words}", unit, 1e3, series))
    return panels


def latency_panels(results: dict[str, Result]) -> list[Panel]:
    panels = []
    for size, words in [("100", "100 B"), ("1k", "1 KiB")]:
        if row := results.get(f"tools-p99-{size}"):
            series = [Series("Tidelog", BLUE, row.ours), Series(PEERS["kafka"], GREY, row.theirs)]
            panels.append(Panel(f"Kafka's producer at half load, {words}", "ms", 1, series))
    for durability in ("sync", "async"):
        series = []
        for work, label, colour in [
            ("replay", "Cold replay", ORANGE),
            ("compaction", "Compaction", GREEN),
        ]:
            if row := results.get(f"tail-{work}-{durability}"):
                series = series or [Series("Undisturbed", BLUE, row.theirs)]
                series.append(Series(label, colour, row.ours))
        if series:
            panels.append(Panel(f"Tidelog's tail reader, {durability}", "ms", 1e3, series))
    return panels


def draw_bars(axes: Axes, panel: Panel) -> None:
    rounds = [[value / panel.divisor for value in values(it.rounds)] for it in panel.series]
    longest = max(map(max, rounds))
    for place, (series, own) in enumerate(zip(panel.series, rounds, strict=True)):
        axes.barh(place, median(own), height=0.66, color=series.colour)
        axes.hlines(place, min(own), max(own), color=INK, linewidth=0.8)
        axes.text(max(own) + longest / 50, place, f"{median(own):.2f}", va="center")
    axes.set_title(f"{panel.title}, {panel.unit}")
    axes.set_xlim(0, longest * 1.16)
    axes.set_xticks([])
    axes.set_yticks(range(len(rounds)), [series.label for series in panel.series])
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def draw_percentiles(axes: Axes, panel: Panel) -> None:
    for series, marker in zip(panel.series, "os^", strict=False):
        ranks = list(series.rounds[0].percentiles)
        times = [median(it.percentiles[rank] for it in series.rounds) for rank in ranks]
        points = [f"p{rank}" for rank in ranks], [time / panel.divisor for time in times]
        axes.plot(*points, color=series.colour, marker=marker, markersize=5, label=series.label)
    axes.set_title(panel.title)
    axes.set_ylabel(panel.unit)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", color=RULE, linewidth=0.5)
    axes.tick_params(length=0)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=len(panel.series))


def chart(
    path: Path,
    panels: Sequence[Panel],
    draw: Callable[[Axes, Panel], None],
    row_inches: float,
    caption: str,
) -> None:
    if not panels:
        return
    rows = (len(panels) + 1) // 2
    canvas = Canvas((8.6, rows * row_inches + 0.4), facecolor="white")
    canvas.set_layout_engine("constrained", w_pad=0.14, h_pad=0.1)
    for index, panel in enumerate(panels):
        draw(canvas.add_subplot(rows, 2, index + 1), panel)
    canvas.supxlabel(caption, color=MUTED, fontsize=9)
    canvas.savefig(path, metadata={"Date": None, "Creator": None})


def main(figures: str, folder: str) -> None:
    results = load(Path(figures))
    matplotlib.rcParams.update(STYLE)
    chart(
        Path(folder, "throughput.svg"),
        throughput_panels(results),
        draw_bars,
        1.65,
        "Higher is better. One partition, no fsync. Medians, with a line from least to greatest.",
    )
    chart(
        Path(folder, "latency.svg"),
        latency_panels(results),
        draw_percentiles,
        2.6,
        "Lower is better. Medians of the rounds. Kafka's producer counts whole milliseconds.",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
