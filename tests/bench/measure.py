"""Takes a family through its rounds."""

import hashlib
import os
import shutil
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from model import Family, Figure, Plan, Round, Row
from process import BenchError, fresh_folder, output_of
from results import Result
from table import number

STARTED = time.monotonic()


def progress(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {text}", file=sys.stderr)


def measure_row(row: Row, round: Round, backwards: bool) -> tuple[Figure, Figure]:
    if backwards:
        theirs = row.theirs(round)
        return row.ours(round), theirs
    return row.ours(round), row.theirs(round)


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    folder: Path
    warm_up: int
    rounds: int

    def check_room(self, family: Family) -> None:
        needed = family.disk_bytes * 1.2 + 500e6
        if shutil.disk_usage(self.folder).free < needed:
            raise BenchError(
                f"{family.name} needs {needed / 1e9:.1f} GB free in {self.folder}; "
                "use --dir, --scale or --skip"
            )

    def circumstances(self) -> str:
        version = output_of(self.plan.binary, "--version").strip()
        with self.plan.binary.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return (
            f"on {time.strftime('%Y-%m-%d')} with {version} (SHA-256 {digest[:8]}) on "
            f"{len(os.sched_getaffinity(0))} cores, in {self.rounds} "
            f"round{'s' * (self.rounds > 1)} at scale {self.plan.scale:g}"
        )

    def measure(self, family: Family) -> list[Result]:
        circumstances = self.circumstances()
        pairs: dict[str, list[tuple[Figure, Figure]]] = {row.name: [] for row in family.rows}
        kept: dict[object, object] = {}
        with fresh_folder(self.folder) as folder, ExitStack() as cleanup:
            for index in range(-self.warm_up if family.warms_up else 0, self.rounds):
                round = Round(self.plan, folder, cleanup, kept)
                label = "warm-up" if index < 0 else f"round {index + 1}"
                for row in family.rows:
                    # The two sides take turns to go first.
                    ours, theirs = measure_row(row, round, backwards=index % 2 == 1)
                    figures = f"{number(ours.value)} against {number(theirs.value)} {row.unit}"
                    progress(f"{label}: {row.name}: {figures}")
                    if index >= 0:
                        pairs[row.name].append((ours, theirs))
        return [
            Result(
                row.name,
                family.title,
                family.method,
                circumstances,
                [credit for need in row.needs if (credit := need().credit)],
                row.work,
                row.yardstick,
                row.unit,
                row.target,
                [ours for ours, _ in pairs[row.name]],
                [theirs for _, theirs in pairs[row.name]],
            )
            for row in family.rows
        ]
