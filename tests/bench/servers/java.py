"""Kafka's performance tools and the clients in java/, in one JVM, aimed at either broker."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import install
from process import BenchError, Metered, Run, cpu_seconds, expect, running

# The parallel collector has the best throughput.
JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-Duser.language=en")
PRODUCER = (
    "acks=all",
    f"batch.size={1 << 20}",
    f"buffer.memory={64 << 20}",
    f"max.request.size={16 << 20}",
    "send.buffer.bytes=-1",
)
LINGER_MS = 10
CONSUMER = ("max.poll.records=10000", "fetch.max.wait.ms=100")
FETCH_BYTES = 4 << 20
METHOD = (
    "`ProducerPerformance` is idempotent, with `acks=all`, batches of 1 MiB, a 64 MiB buffer and "
    f"`linger.ms={LINGER_MS}`. It takes its values from a file, since it is slow to make random "
    f"ones. `ConsumerPerformance` fetches {FETCH_BYTES >> 20} MiB and polls 10,000 records at a "
    "time, checks no checksums, and is timed without the joining of its group."
)
SUMMARY = re.compile(r"records sent, ([\d.]+) records/sec.* 99\.9th")


@dataclass(frozen=True)
class Endpoint:
    """A topic on a server or a cluster that speaks Kafka's protocol."""

    address: str
    server: Metered
    topic: str
    partitions: int = 1


@dataclass(frozen=True)
class Events:
    """The input of a windowed count, which java/Events.java makes up."""

    count: int
    keys: int
    per_window: int
    start_ms: int


def java_command(*words: object) -> tuple[object, ...]:
    folder = install.kafka().path
    return (install.java().path, "-cp", f"{folder}:{folder}/*", *words)


class JavaClients:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def topic(self, at: Endpoint, *words: object) -> list[str]:
        return self._call("topic", at.address, at.topic, *words)

    def replicas(self, address: str, *words: object) -> str:
        """Gives the answer of java/Replicas.java, if it has one."""
        return "".join(self._call("replicas", address, *words)[-1:])

    def produce(self, at: Endpoint, records: int, values: Path, *settings: str) -> Run:
        tuning = (f"linger.ms={LINGER_MS}", *settings)
        summary, *cpu = self._produce(at, records, values, tuning, "--throughput", -1)
        return Run(records, records / float(summary[1]), *cpu)

    def latency_ms(self, at: Endpoint, records: int, values: Path, rate: int) -> dict[str, float]:
        """By percentile, and without the first fifth of the records."""
        flags = ("--throughput", rate, "--warmup-records", records // 5)
        summary, *_ = self._produce(at, records, values, ("linger.ms=0",), *flags)
        return {rank: float(ms) for ms, rank in re.findall(r"(\d+) ms ([\d.]+)th", summary[0])}

    def consume(self, at: Endpoint, records: int) -> Run:
        flags = ["--bootstrap-server", at.address, "--topic", at.topic, "--num-records", records]
        flags += ["--fetch-size", FETCH_BYTES, "--socket-buffer-size", -1]
        flags += [word for setting in CONSUMER for word in ("--command-property", setting)]
        lines, *cpu = self._drive(at, "consume", *flags)
        [header] = [line for line in lines if line.startswith("start.time")]
        report = dict(zip(header.split(", "), lines[-1].split(", "), strict=True))
        expect(f"records read from {at.topic}", int(report["data.consumed.in.nMsg"]), records)
        return Run(records, max(int(report["fetch.time.ms"]), 1) / 1e3, *cpu)

    def untuned(self, at: Endpoint, records: int, *words: object) -> tuple[Any, float, float]:
        """Gives the report of java/Defaults.java, and the server's and its own CPU seconds."""
        lines, server, client = self._drive(at, "defaults", at.address, at.topic, records, *words)
        [report] = [json.loads(line) for line in lines if line.startswith("{")]
        return report, server, client

    def wait_for_each(self, at: Endpoint, size: int, millis: int) -> Run:
        """Has one producer for each partition."""
        lines, *cpu = self._drive(at, "wait", at.address, at.topic, at.partitions, size, millis)
        report = json.loads(lines[-1])
        self.expect_stored(at, report["records"] + at.partitions)
        return Run(report["records"], report["seconds"], *cpu)

    def commit(self, at: Endpoint, size: int, millis: int, producers: int = 1) -> Any:
        return json.loads(self._call("commit", at.address, at.topic, producers, size, millis)[-1])

    def load_events(self, at: Endpoint, events: Events, size: int) -> int:
        """Gives the number of records, with the one in each partition that closes its windows."""
        self._call("events", at.address, at.topic, *astuple(events), "load", at.partitions, size)
        records = events.count + at.partitions
        self.expect_stored(at, records)
        return records

    def count_in_windows(self, at: Endpoint, records: int, output: str, state: Path) -> Run:
        lines, *cpu = self._drive(at, "window", at.address, at.topic, records, output, state)
        [report] = [json.loads(line) for line in lines if line.startswith("{")]
        return Run(records, report["seconds"], *cpu)

    def check_counts(self, at: Endpoint, events: Events) -> None:
        self._call("events", at.address, at.topic, *astuple(events), "check")

    def _produce(
        self, at: Endpoint, records: int, values: Path, settings: tuple[str, ...], *flags: object
    ) -> tuple[re.Match[str], float, float]:
        """Gives the last summary, which is that of the steady state if there is one."""
        target = ("--bootstrap-server", at.address, "--topic", at.topic)
        load = ("--num-records", records, "--payload-file", values, *flags)
        tuning = ("--command-property", *PRODUCER, *settings)
        lines, server_cpu, client_cpu = self._drive(at, "produce", *target, *load, *tuning)
        self.expect_stored(at, records)
        if not (summaries := [found for line in lines if (found := SUMMARY.search(line))]):
            raise BenchError("\n".join(["ProducerPerformance printed no summary:", *lines]))
        return summaries[-1], server_cpu, client_cpu

    def expect_stored(self, at: Endpoint, records: int) -> None:
        stored = int(self.topic(at, "count", at.partitions)[-1])
        expect(f"records in {at.topic}", stored, records)

    def _drive(self, at: Endpoint, *words: object) -> tuple[list[str], float, float]:
        # No run pays for the garbage of the one before.
        self._call("collect")
        server, client = at.server.cpu_seconds(), cpu_seconds(self._process.pid)
        lines = self._call(*words)
        return lines, at.server.cpu_seconds() - server, cpu_seconds(self._process.pid) - client

    def _call(self, *words: object) -> list[str]:
        assert self._process.stdin and self._process.stdout
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        lines: list[str] = []
        for line in self._process.stdout:
            if line == "END\n":
                return lines
            lines.append(line.rstrip())
        raise BenchError("\n".join([f"the Java client failed to {words[0]}:", *lines[-40:]]))


@contextmanager
def java_clients(*flags: str) -> Iterator[JavaClients]:
    """Further flags for the JVM override the usual ones."""
    command = java_command(*JVM, *flags, "Clients")
    with running(*command, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        yield JavaClients(process)
