"""How a benchmark is described.

A row sets one figure of Tidelog's beside a yardstick's. A family is the rows that are measured
together, round after round. A measurement is a function of the round: with `functools.cache` it
is made once a round however many rows read it, and with `lasting` once for the whole family.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from install import Need

T = TypeVar("T")
RELATIONS = {"≥": operator.ge, "≤": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Plan:
    """What the command line chose."""

    binary: Path
    flights: Path
    scale: float

    def scaled(self, amount: float, least: int = 1) -> int:
        return max(int(amount * self.scale), least)


@dataclass(frozen=True, eq=False)
class Round:
    plan: Plan
    # For data. It is on the disk to measure, and goes when the family is done.
    folder: Path
    # These two are the same in all of a family's rounds.
    cleanup: ExitStack
    kept: dict[object, Any]


def lasting(make: Callable[[Round], Iterator[T]]) -> Callable[[Round], T]:
    """Runs a generator up to its yield on first use, and to its end when the family is done."""

    def get(round: Round) -> T:
        if make not in round.kept:
            round.kept[make] = round.cleanup.enter_context(contextmanager(make)(round))
        value: T = round.kept[make]
        return value

    return get


@dataclass(frozen=True)
class Figure:
    """One measurement."""

    value: float
    # For throughput, the server's and the client's CPU seconds per GB of values.
    cpu: Sequence[float] = ()
    # For latency, the value at each percentile, such as "99.9".
    percentiles: dict[str, float] = field(default_factory=dict)


Side = Callable[[Round], Figure]


def part(measure: Callable[[Round], dict[str, Figure]], name: str) -> Side:
    """One of the figures that a cached measurement gives."""
    return lambda round: measure(round)[name]


@dataclass(frozen=True)
class Target:
    """A bound on the median ratio or, if it has a unit, on Tidelog's own median."""

    relation: Literal["≥", "≤", ">", "<"]
    bound: float
    unit: str = ""

    def is_met(self, figure: float, ratio: float) -> bool:
        return bool(RELATIONS[self.relation](figure if self.unit else ratio, self.bound))

    def __str__(self) -> str:
        return f"{self.relation} {self.bound:g} {self.unit}".rstrip()


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    yardstick: str
    unit: str
    ours: Side
    theirs: Side
    target: Target | None = None
    needs: Sequence[Need] = ()


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    # What a reader needs to know about the figures, a paragraph at a time.
    method: Sequence[str]
    rows: Sequence[Row]
    # The most that it stores at a time.
    disk_bytes: float = 0
    # Whether its first rounds differ from the later ones.
    warms_up: bool = True
