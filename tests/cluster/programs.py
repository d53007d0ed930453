"""Following what a producer or a consumer reports, and checking it as it arrives."""

import subprocess
import threading
import time
from array import array
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from processes import DEADLINE_SECONDS, ENVIRONMENT, Failure


class Progress:
    """The records that a producer has had acknowledged, or that a consumer has read."""

    def __init__(self, name: str, partitions: int) -> None:
        self.name = name
        # For each partition and offset, when it was reported.
        self.times = [array("d") for _ in range(partitions)]
        self._by_partition = {str(partition): it for partition, it in enumerate(self.times)}
        self._fault: str | None = None

    def note(self, line: str) -> None:
        """Takes `PARTITION OFFSET VALUE` for a partition's next record. All else is a fault."""
        partition, _, rest = line.partition(" ")
        times = self._by_partition.get(partition)
        if times is None:
            self.fail(f"reported {line!r}")
        elif rest == f"{len(times)} {len(times)}":
            times.append(time.monotonic())
        else:
            self.fail(f"reported {line!r}, when offset and value {len(times)} were due")

    def fail(self, fault: str) -> None:
        self._fault = self._fault or fault

    def rounds(self) -> int:
        """How many rounds it has reported whole. Fails if it has gone wrong."""
        if self._fault:
            raise Failure(f"the {self.name} {self._fault}")
        return min(map(len, self.times))

    def longest_pause(self, first_round: int) -> float:
        """The most seconds between two records of one partition, from a round onwards."""
        return max(b - a for times in self.times for a, b in pairwise(times[first_round:]))


class Program(Progress):
    """A client's process, which prints a line for each record."""

    def __init__(self, name: str, partitions: int, command: list[str], folder: Path) -> None:
        super().__init__(name, partitions)
        self._log = folder / f"{name.replace(' ', '-')}.log"
        with self._log.open("w") as log:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                command, env=ENVIRONMENT, stdin=pipe, stdout=pipe, stderr=log, text=True
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.note(line.removesuffix("\n"))

    def write(self, text: str) -> None:
        assert self.process.stdin
        # A program that has ended is reported by `rounds`.
        with suppress(BrokenPipeError):
            self.process.stdin.write(text)
            self.process.stdin.flush()

    def rounds(self) -> int:
        rounds = super().rounds()
        if self.process.poll():
            raise Failure(f"the {self.name} failed: {self._log.read_text()[-2000:]}")
        return rounds

    def finish(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait(DEADLINE_SECONDS)
        self._reader.join()
        self.rounds()

    def kill(self) -> None:
        self.process.kill()
