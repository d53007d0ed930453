"""Results as Markdown: a table and the method for each family."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import median

from model import Figure
from results import Result, values

PREFACE = (
    "A figure is the median of the rounds, with their least and greatest. A ratio is the median of "
    "each round's own. A target bounds the ratio or, if it has a unit, Tidelog's figure. CPU is "
    "seconds per GB of values, as server + client."
)
COLUMNS = ("Work", "Tidelog", "Yardstick", "Its figure", "Ratio", "Target", "Met")
CPU_COLUMNS = ("Tidelog's CPU", "Its CPU")


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def spread(figures: Sequence[float], unit: str = "") -> str:
    middle = f"{number(median(figures))} {unit}".rstrip()
    return f"{middle} ({number(min(figures))} to {number(max(figures))})"


def cpu(figures: Sequence[Figure]) -> str:
    costs = [figure.cpu for figure in figures]
    return " + ".join(number(median(side)) for side in zip(*costs, strict=True))


def cells(result: Result) -> list[str]:
    return [
        result.work,
        spread(values(result.ours), result.unit),
        result.yardstick,
        spread(values(result.theirs), result.unit),
        spread(result.ratios()),
        str(result.target or ""),
        {True: "yes", False: "**no**", None: ""}[result.is_met()],
        cpu(result.ours),
        cpu(result.theirs),
    ]


def wrap(text: str, first: str = "") -> str:
    rest = " " * len(first)
    return textwrap.fill(
        text, 100, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def provenance(results: Sequence[Result]) -> Iterator[str]:
    """Names the rows of each run, if the family was not measured in one."""
    runs = distinct(result.circumstances for result in results)
    for run in runs:
        own = [result for result in results if result.circumstances == run]
        subject = "Measured" if len(runs) == 1 else ", ".join(f"`{it.name}`" for it in own) + ":"
        peers = ", ".join(distinct(peer for result in own for peer in result.peers))
        yield f"{subject} {run}{', beside ' * bool(peers)}{peers}."


def section(title: str, results: Sequence[Result]) -> str:
    columns = COLUMNS + CPU_COLUMNS if any(it.ours[0].cpu for it in results) else COLUMNS
    header, *rows = (
        f"| {' | '.join(row[: len(columns)])} |" for row in (columns, *map(cells, results))
    )
    notes = [*distinct(text for it in results for text in it.method), *provenance(results)]
    lines = [f"## {title}", "", header, "|---" * len(columns) + "|", *rows, ""]
    return "\n".join([*lines, *(wrap(note, "- ") for note in notes)])


def markdown(results: Sequence[Result]) -> str:
    """The results of one family must be next to each other."""
    verdicts = {result.name: result.is_met() for result in results if result.target}
    missed = ", ".join(f"`{name}`" for name, met in verdicts.items() if not met)
    score = f"Targets met: {sum(map(bool, verdicts.values()))} of {len(verdicts)}."
    summary = [wrap(f"{score} Missed: {missed}." if missed else score)] if verdicts else []
    families = groupby(results, lambda result: result.title)
    sections = [section(title, list(own)) for title, own in families]
    return "\n\n".join([wrap(PREFACE), *summary, *sections]) + "\n"
