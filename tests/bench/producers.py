"""Producers with default settings that send when told to, and time each acknowledgement.

The Java and librdkafka programs are those of tests/cluster. They read `PARTITION VALUE` for each
record, and print `PARTITION OFFSET VALUE` for each acknowledgement. Any other line is an error.
"""

import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise

import install
from process import START_SECONDS, BenchError, running, wait_until
from servers.cluster import Cluster
from servers.java import Endpoint, java_command
from servers.tidelog_cluster import TidelogCluster

JAVA, LIBRDKAFKA, BUNDLED = "java", "librdkafka", "bundled"
WORDS = {JAVA: "Java client", LIBRDKAFKA: "librdkafka", BUNDLED: "bundled client"}
PRODUCERS_METHOD = (
    "The clients are idempotent producers with otherwise default settings, and all work at once on "
    "one topic. The bundled one is `tidelog produce`, which does not print its acknowledgements. "
    "Its record counts as acknowledged when `tidelog consume` prints it, so its figures include "
    "that reader's own recovery."
)
ACKNOWLEDGEMENT = re.compile(r"(\d+) \d+ (\w+)\n")


class Producer:
    """Each record's value is the producer's name."""

    def __init__(
        self,
        name: str,
        partitions: int,
        writer: "subprocess.Popen[str]",
        reporter: "subprocess.Popen[str]",
        encode: Callable[[int], str],
    ) -> None:
        self.name = name
        self.sent = 0
        # For each partition, when its acknowledgements came.
        self.times: list[list[float]] = [[] for _ in range(partitions)]
        self.errors: list[str] = []
        self._writer = writer
        self._encode = encode
        threading.Thread(target=self._follow, args=[reporter], daemon=True).start()

    def _follow(self, reporter: "subprocess.Popen[str]") -> None:
        assert reporter.stdout
        # The pipe is closed when the measurement ends.
        with suppress(ValueError):
            for line in reporter.stdout:
                if not (found := ACKNOWLEDGEMENT.fullmatch(line)):
                    self.errors.append(line.rstrip())
                elif found[2] == self.name:
                    self.times[int(found[1])].append(time.monotonic())

    def send(self, partitions: Sequence[int]) -> None:
        assert self._writer.stdin
        self.sent += len(partitions)
        # A program that has ended is reported by `drain`.
        with suppress(BrokenPipeError):
            self._writer.stdin.write("".join(f"{self._encode(it)}\n" for it in partitions))
            self._writer.stdin.flush()

    def drain(self) -> None:
        """Waits until every record has an acknowledgement or an error, or the program has ended."""

        def is_answered() -> bool:
            if (status := self._writer.poll()) is not None:
                self.errors.append(f"it exited with {status}")
                return True
            return sum(map(len, self.times)) + len(self.errors) >= self.sent

        wait_until(f"the {self.name} producer has all its answers", is_answered)

    def flush(self) -> None:
        """Waits until every record is acknowledged."""
        self.drain()
        if self.errors:
            raise BenchError(f"the {self.name} producer failed: {self.errors[0]}")

    def finish(self) -> None:
        """Ends its input. Only its exit status shows that the bundled one had no error."""
        self.drain()
        if self._writer.returncode is None:
            assert self._writer.stdin
            self._writer.stdin.close()
            if status := self._writer.wait(START_SECONDS):
                self.errors.append(f"it exited with {status}")

    def longest_pause(self, began: float, ended: float) -> float:
        """The most seconds for which one partition had no acknowledgement."""
        spans = ([began, *(at for at in times if at > began), ended] for times in self.times)
        return max(later - earlier for span in spans for earlier, later in pairwise(span))


def clients_of(cluster: Cluster) -> list[str]:
    return (
        [JAVA, LIBRDKAFKA, BUNDLED] if isinstance(cluster, TidelogCluster) else [JAVA, LIBRDKAFKA]
    )


@contextmanager
def producers(cluster: Cluster, at: Endpoint, names: Sequence[str]) -> Iterator[list[Producer]]:
    with ExitStack() as life:

        def start(name: str) -> Producer:
            if name == BUNDLED:
                assert isinstance(cluster, TidelogCluster)
                produce = cluster.command("produce", at.topic, "--format=records")
                consume = cluster.command("consume", at.topic, "-f", r"%p %o %v\n")
                writer = life.enter_context(running(*produce, stderr=None))
                reader = life.enter_context(running(*consume, stderr=None))
                return Producer(name, at.partitions, writer, reader, bundled_record)
            command = (*kafka_client(name), at.address, at.topic, "produce")
            # These log each lost connection, which is no error of the application's.
            program = life.enter_context(running(*command, stderr=subprocess.DEVNULL))
            return Producer(name, at.partitions, program, program, lambda it: f"{it} {name}")

        yield [start(name) for name in names]


def bundled_record(partition: int) -> str:
    return json.dumps({"partition": partition, "value": BUNDLED})


def kafka_client(name: str) -> tuple[object, ...]:
    if name == JAVA:
        return java_command("-Xmx256m", "JavaClient")
    return (install.librdkafka().path, install.CLUSTER_TESTS / "librdkafka_client.py")
