"""NATS JetStream with one stream in files, driven by `nats bench`."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import install
from loads import TOPIC, random_text
from process import LOOPBACK, Run, Server, expect, free_ports, fresh_folder, output_of, serving

PUBLISH_BATCH = 1000
BATCHES_IN_FLIGHT = 4
READ_BATCH = 10_000
METHOD = (
    "NATS has one stream in files, with asynchronous persistence and no fsync. `nats bench js pub "
    f"fast` keeps {BATCHES_IN_FLIGHT} batches of {PUBLISH_BATCH:,} in flight, and `nats bench js "
    f"ordered` buffers {READ_BATCH:,} messages and acknowledges none."
)


class Nats:
    def __init__(self, port: int, server: Server, folder: Path) -> None:
        self.server = server
        self._folder = folder
        self._cli = (install.nats_cli().path, "--no-context", "--server", f"{LOOPBACK}:{port}")

    def publish(self, records: int, size: int) -> Run:
        payload = self._folder / "payload"
        payload.write_text(random_text(size))
        stream = ("--create", "--storage", "file", "--persistasync", "--maxbytes", records * 1024)
        batches = ("--batch", PUBLISH_BATCH, "--max-outstanding-acks", BATCHES_IN_FLIGHT)
        values = ("--payload", payload)
        run = self._bench(records, size, "pub", "fast", TOPIC, *stream, *batches, *values)
        stream_info = json.loads(output_of(*self._cli, "stream", "info", TOPIC, "--json"))
        expect("records in NATS", stream_info["state"]["messages"], records)
        return run

    def read(self, records: int, size: int) -> Run:
        """The tool ends only once it has that many."""
        return self._bench(records, size, "ordered", "--batch", READ_BATCH)

    def _bench(self, records: int, size: int, *words: object) -> Run:
        file = self._folder / "report.csv"
        load = ("--stream", TOPIC, "--msgs", records, "--size", size)
        command = (*self._cli, "bench", "js", *words, *load, "--no-progress", "--csv", file)
        _, *cpu = self.server.drive(*command)
        [report] = csv.DictReader(file.read_text().splitlines())
        return Run(records, float(report["DurationSecs"]), *cpu)


@contextmanager
def nats(parent: Path) -> Iterator[Nats]:
    [port] = free_ports(1)
    command = [install.nats_server().path, "--addr", LOOPBACK, "--port", port]
    command += ["--jetstream", "--store_dir", "."]
    with fresh_folder(parent) as folder, serving(folder, command, "Server is ready") as server:
        yield Nats(port, server, folder)
