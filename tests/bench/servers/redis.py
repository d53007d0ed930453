"""Redis with one stream. Like an `async` topic, it writes before it replies, with no fsync."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import install
from loads import TOPIC, random_text
from process import (
    LOOPBACK,
    BenchError,
    Run,
    Server,
    free_ports,
    fresh_folder,
    output_of,
    serving,
)

CONNECTIONS = 2
PIPELINE = 500
PAGE = 1000
METHOD = (
    f"Redis has an append-only file without fsync, and `redis-benchmark` {CONNECTIONS} "
    f"connections. `XADD` is pipelined {PIPELINE} deep, and `XRANGE` reads the same {PAGE:,} "
    "entries each time."
)


class Redis:
    def __init__(self, port: int, server: Server) -> None:
        self.server = server
        self._address = ("-h", LOOPBACK, "-p", port)

    def add(self, records: int, size: int) -> Run:
        run = self._bench(records, 1, PIPELINE, "XADD", TOPIC, "*", "v", random_text(size))
        stored = int(output_of(install.redis().path / "redis-cli", *self._address, "XLEN", TOPIC))
        # It may overshoot by what its pipelines hold.
        if stored < records:
            raise BenchError(f"Redis stored {stored} of {records} records")
        return run

    def read(self, records: int) -> Run:
        """Reads the first page again and again, since redis-benchmark cannot follow a cursor."""
        page = min(PAGE, records)
        return self._bench(records // page, page, 2, "XRANGE", TOPIC, "-", "+", "COUNT", page)

    def _bench(self, calls: int, records_per_call: int, pipeline: int, *command: object) -> Run:
        program = install.redis().path / "redis-benchmark"
        load = ("-n", calls, "-c", CONNECTIONS, "-P", pipeline, "--csv")
        output, *cpu = self.server.drive(program, *self._address, *load, *command)
        [report] = csv.DictReader(output.splitlines())
        # It counts whole milliseconds, and gives an infinite rate for none.
        return Run(calls * records_per_call, max(calls / float(report["rps"]), 1e-3), *cpu)


@contextmanager
def redis(parent: Path) -> Iterator[Redis]:
    [port] = free_ports(1)
    command = [install.redis().path / "redis-server", "--bind", LOOPBACK, "--port", port]
    command += ["--save", "", "--appendonly", "yes", "--appendfsync", "no"]
    command += ["--auto-aof-rewrite-percentage", 0]
    with (
        fresh_folder(parent) as folder,
        serving(folder, command, ready="Ready to accept connections") as server,
    ):
        yield Redis(port, server)
