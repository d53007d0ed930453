"""The programs under measurement. Each gets a fresh folder, which goes when it does."""

import csv
import json
import os
import resource
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

START_SECONDS = 60
# The shell's own settings must not tune the broker, or aim the client at another one.
ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("TIDELOG_")}


class BenchError(Exception):
    """A measurement that could not be made, or cannot be trusted."""


@dataclass(frozen=True)
class Run:
    """What one client run did, and the CPU seconds that it cost each side."""

    records_per_second: float
    server_cpu: float
    client_cpu: float
    p50_us: float = 0


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


@contextmanager
def fresh_folder(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        # The file system must not still be freeing these blocks during the next measurement.
        os.sync()


@dataclass(frozen=True)
class Server:
    """A server process that has said that it is ready."""

    pid: int
    ready_line: str

    def memory_mib(self, field: str) -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return int(dict(line.split(":", 1) for line in lines)[field].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        # The clock that clock_getcpuclockid(3) names. /proc counts only in hundredths of a second.
        return time.clock_gettime(~self.pid << 3 | 2)

    def drive(self, *command: object) -> tuple[str, float, float]:
        """Runs a client, and returns its output, the server's CPU seconds and its own."""
        server, client = self.cpu_seconds(), ended_children_cpu_seconds()
        output = output_of(*command)
        return output, self.cpu_seconds() - server, ended_children_cpu_seconds() - client


def ended_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def serving(parent: Path, command: Sequence[str | Path], ready: str) -> Iterator[Server]:
    """Runs a server in a fresh folder, from when it logs a line with `ready`."""
    with fresh_folder(parent) as folder, (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while True:
                *lines, _ = (folder / "log").read_text().split("\n")
                if found := [line for line in lines if ready in line]:
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError("\n".join([f"{command[0]} did not start:", *lines]))
                time.sleep(0.01)
            yield Server(process.pid, found[0])
        finally:
            process.kill()
            process.wait()


class Tidelog:
    """A broker with default settings, and one topic."""

    def __init__(self, binary: Path, server: Server) -> None:
        self.server = server
        self.kafka_address: str = json.loads(server.ready_line)["kafka"]
        self._binary = binary
        self._target = ("trial", "--broker", json.loads(server.ready_line)["grpc"])

    def create_topic(self, durability: str, partitions: int = 1) -> None:
        settings = ("-p", partitions, "-c", f"durability={durability}")
        output_of(self._binary, "topic", "create", *self._target, *settings)

    def bench(self, verb: str, records: int, size: int, *flags: object) -> Run:
        """Runs `tidelog bench`, which itself fails unless every record was stored or read."""
        load = ("--records", records, "--size", size, *flags, "--json")
        output, *cpu = self.server.drive(self._binary, "bench", verb, *self._target, *load)
        report = json.loads(output)
        return Run(report["records_per_second"], cpu[0], cpu[1], report["p50_us"])

    def report(self, verb: str, *flags: object) -> Any:
        return json.loads(output_of(self._binary, "bench", verb, *self._target, *flags, "--json"))

    @contextmanager
    def holding_groups(self, *flags: object) -> Iterator[Any]:
        """Gives the report of `tidelog bench groups`, while its members stay connected."""
        command = (self._binary, "bench", "groups", *self._target, *flags, "--hold", "--json")
        words, pipe = [str(word) for word in command], subprocess.PIPE
        with subprocess.Popen(
            words, env=ENVIRONMENT, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        ) as process:
            assert process.stdout
            if line := process.stdout.readline():
                yield json.loads(line)
            _, errors = process.communicate()
        if process.returncode != 0:
            raise BenchError(f"{' '.join(words)} exited with {process.returncode}:\n{errors}")


@contextmanager
def tidelog(binary: Path, parent: Path) -> Iterator[Tidelog]:
    command: list[str | Path] = [binary, "serve", "--grpc=localhost:0", "--kafka=localhost:0"]
    command.append("--set=log.format=json")
    with serving(parent, command, ready='"grpc":') as server:
        yield Tidelog(binary, server)


def free_ports(count: int) -> list[int]:
    """For servers that cannot choose their own. If one is taken meanwhile, they fail to start."""
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@dataclass(frozen=True)
class Kafka:
    """Apache Kafka on one node. It makes a topic of one partition on first use."""

    address: str
    server: Server


@cache
def kafka_jars(parent: Path) -> str:
    """Fetches the dependencies in pom.xml, and gives their class path."""
    pom, folder = Path(__file__).with_name("pom.xml"), parent / "jars"
    goal = ("dependency:copy-dependencies", f"-DoutputDirectory={folder}")
    output_of("mvn", "--quiet", "--batch-mode", "--file", pom, *goal)
    return f"{folder}/*"


@contextmanager
def kafka(parent: Path, *settings: str) -> Iterator[Kafka]:
    """Starts it with `NAME=VALUE` settings, and otherwise its defaults, but for replication."""
    address, controller = (f"127.0.0.1:{port}" for port in free_ports(2))
    # The heap and the collector are those of Kafka's own start script.
    java = ["java", "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
    java += ["-cp", kafka_jars(parent)]
    with fresh_folder(parent) as folder:
        lines = [
            "process.roles=broker,controller",
            "node.id=1",
            f"listeners=PLAINTEXT://{address},CONTROLLER://{controller}",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.voters=1@{controller}",
            f"log.dirs={folder}/data",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
            *settings,
        ]
        file = folder / "kafka.properties"
        file.write_text("\n".join(lines))
        cluster = ("--cluster-id", "YmVuY2htYXJrLWNsdXN0ZQ", "--config", file)
        output_of(*java, "kafka.tools.StorageTool", "format", *cluster)
        command = [*java, "-Dorg.apache.logging.log4j.level=INFO", "kafka.Kafka", str(file)]
        with serving(folder, command, ready="Kafka Server started") as server:
            yield Kafka(address, server)


def java_commits(parent: Path, *arguments: object) -> list[Any]:
    """Runs Commits.java, and gives the report of each turn."""
    source = Path(__file__).with_name("Commits.java")
    output = output_of("java", "-XX:+UseSerialGC", "-cp", kafka_jars(parent), source, *arguments)
    return [json.loads(line) for line in output.splitlines()]


class Redis:
    """Redis with one stream. Like an `async` topic, it writes before it replies, with no fsync."""

    CONNECTIONS = 2
    PIPELINE = 500
    PAGE = 1000

    def __init__(self, port: int, server: Server) -> None:
        self.server = server
        self._address = ("-h", "127.0.0.1", "-p", port)

    def add(self, records: int, size: int) -> Run:
        value = secrets.token_urlsafe(size)[:size]
        run = self._bench(records, 1, self.PIPELINE, "XADD", "trial", "*", "v", value)
        stored = int(output_of("redis-cli", *self._address, "XLEN", "trial"))
        if stored < records:
            raise BenchError(f"Redis stored {stored} of {records} records")
        return run

    def read(self, records: int) -> Run:
        """Reads the first page again and again, since redis-benchmark cannot follow a cursor."""
        page = min(self.PAGE, records)
        return self._bench(records // page, page, 2, "XRANGE", "trial", "-", "+", "COUNT", page)

    def _bench(self, calls: int, records_per_call: int, pipeline: int, *command: object) -> Run:
        load = ("-n", calls, "-c", self.CONNECTIONS, "-P", pipeline, "--csv")
        output, *cpu = self.server.drive("redis-benchmark", *self._address, *load, *command)
        [report] = csv.DictReader(output.splitlines())
        return Run(float(report["rps"]) * records_per_call, cpu[0], cpu[1])


@contextmanager
def redis(parent: Path) -> Iterator[Redis]:
    [port] = free_ports(1)
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"]
    with serving(parent, command, ready="Ready to accept connections") as server:
        yield Redis(port, server)


def build_probe(folder: Path) -> Path:
    binary = folder / "probe"
    output_of("cc", "-O2", "-pthread", "-o", binary, Path(__file__).with_name("probe.c"))
    return binary


def probe(binary: Path, parent: Path, mode: str, records: int, *arguments: int) -> Run:
    """Runs the probe on work that stands for `records` records."""
    with fresh_folder(parent) as folder:
        report = json.loads(output_of(binary, mode, folder / "file", *arguments))
    rate = records / report["seconds"]
    return Run(rate, report["server_cpu"], report["client_cpu"], report.get("p50_us", 0))
