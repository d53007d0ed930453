"""The amounts, payloads and units that several families share."""

import base64
import os
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from model import Figure, Plan, Round
from process import Run

TOPIC = "trial"
BURST_BYTES = 1 << 30
SETTLE_MS = 3000
# Long enough for a server to finish starting, or to sync what it was sent.
SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Size:
    """A size of value, and how its throughput is given."""

    bytes: int
    name: str
    words: str
    unit: str
    units_per_record: float
    full_burst: int

    def burst(self, plan: Plan) -> int:
        """The number of records in one run."""
        return plan.scaled(self.full_burst)

    def throughput(self, run: Run) -> Figure:
        return throughput(run, self.bytes, self.units_per_record)


SMALL = Size(100, "100", "100 B", "k/s", 1e-3, 10_000_000)
MEDIUM = Size(1000, "1000", "1,000 B", "MB/s", 1000 / 1e6, BURST_BYTES // 1000)
LARGE = Size(1024, "1k", "1 KiB", "MB/s", 1024 / 1e6, BURST_BYTES // 1024)


def throughput(run: Run, value_bytes: float, units_per_record: float = 1e-3) -> Figure:
    gigabytes = run.records * value_bytes / 1e9
    cpu = (run.server_cpu / gigabytes, run.client_cpu / gigabytes)
    return Figure(run.records / run.seconds * units_per_record, cpu)


def amount(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size >= 0.9995e9 else f"{size / 1e6:.3g} MB"


def warm_pages(round: Round) -> None:
    """Fills the page cache and frees it again. A virtual machine hands idle pages back to its host,
    and whichever side had to fetch them again would run at half its speed."""
    block = bytes(1 << 20)
    with tempfile.TemporaryFile(dir=round.folder) as file:
        for _ in range(round.plan.scaled(BURST_BYTES * 1.5) // len(block)):
            file.write(block)


def settle_pages(round: Round) -> None:
    """Waits until the pages that were last freed have gone back to the host, which can stall the
    disk for 0.3 s. With `warm_pages`, that would hit only the runs that last two seconds."""
    time.sleep(round.plan.scaled(SETTLE_MS) / 1000)


def random_text(size: int) -> str:
    """For tools that take only text."""
    return base64.b64encode(os.urandom(size)).decode()[:size]


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def random_lines(round: Round, size: Size) -> Path:
    """A file with 1 MiB of random values, which is as much as `tidelog bench` draws from."""
    path = round.folder / f"random-{size.name}.txt"
    if not path.exists():
        write_lines(path, (random_text(size.bytes) for _ in range((1 << 20) // size.bytes)))
    return path
