"""Every round's figures as JSON, from which the table and the charts are made.

A result carries its own words, target and circumstances, so files from different runs can merge.
"""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from model import Figure, Target
from process import BenchError


@dataclass(frozen=True)
class Result:
    """A measured row."""

    name: str
    title: str
    method: Sequence[str]
    # When it was measured, on what, and at what scale.
    circumstances: str
    peers: Sequence[str]
    work: str
    yardstick: str
    unit: str
    target: Target | None
    ours: Sequence[Figure]
    theirs: Sequence[Figure]

    def ratios(self) -> list[float]:
        return [ratio(a.value, b.value) for a, b in zip(self.ours, self.theirs, strict=True)]

    def is_met(self) -> bool | None:
        if not self.target:
            return None
        return self.target.is_met(median(values(self.ours)), median(self.ratios()))


def values(figures: Iterable[Figure]) -> list[float]:
    return [figure.value for figure in figures]


def ratio(ours: float, theirs: float) -> float:
    """A tool that counts whole milliseconds can report none."""
    if theirs:
        return ours / theirs
    return math.inf if ours else 1


def load(path: Path) -> dict[str, Result]:
    def result(fields: Any) -> Result:
        sides = {side: [Figure(**each) for each in fields[side]] for side in ("ours", "theirs")}
        target = fields["target"] and Target(**fields["target"])
        return Result(**fields | sides | {"target": target})

    try:
        return {each["name"]: result(each) for each in json.loads(path.read_text("utf-8"))}
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} does not hold figures of this benchmark: {error!r}") from error


def save(path: Path, results: Iterable[Result]) -> None:
    lines = ",\n".join(json.dumps(asdict(each), ensure_ascii=False) for each in results)
    unfinished = path.with_suffix(".tmp")
    unfinished.write_text(f"[\n{lines}\n]\n", "utf-8")
    unfinished.replace(path)
