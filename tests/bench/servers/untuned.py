"""Kafka's Java client and librdkafka, each with nothing set but the broker's address."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import install
from process import Run, ended_children_cpu_seconds, output_of
from servers.java import Endpoint, JavaClients

METHOD = (
    "No client sets anything but the address. So the Java producer is idempotent, with batches of "
    "16 KiB and five requests in flight, and librdkafka's is not, with batches of up to 1 MB. Both "
    "have `acks=all` and `linger.ms=5`. Records have no keys, and random values from a file."
)


@dataclass(frozen=True)
class Load:
    records: int
    values: Path
    # Records a second, or 0 for no limit.
    rate: int = 0


@dataclass(frozen=True)
class Produced:
    run: Run
    # Only a load with a rate is timed record by record.
    p99_ms: float


Producer = Callable[[JavaClients, Endpoint, Load], Produced]


def with_java(clients: JavaClients, at: Endpoint, load: Load) -> Produced:
    report, *cpu = clients.untuned(at, load.records, "produce", load.values, load.rate)
    clients.expect_stored(at, load.records)
    return Produced(Run(load.records, report["seconds"], *cpu), report["p99_ms"])


def with_librdkafka(clients: JavaClients, at: Endpoint, load: Load) -> Produced:
    program = install.librdkafka_producer().path
    server, client = at.server.cpu_seconds(), ended_children_cpu_seconds()
    output = output_of(program, at.address, at.topic, load.records, load.values, load.rate)
    cpu = (at.server.cpu_seconds() - server, ended_children_cpu_seconds() - client)
    clients.expect_stored(at, load.records)
    report = json.loads(output)
    return Produced(Run(load.records, report["seconds"], *cpu), report["p99_ms"])


def consume_with_java(clients: JavaClients, at: Endpoint, records: int) -> Run:
    report, *cpu = clients.untuned(at, records, "consume")
    return Run(records, report["seconds"], *cpu)
