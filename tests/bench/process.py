"""Running programs, and reading what they cost. Linux only."""

import os
import resource
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Protocol

START_SECONDS = 120
LOOPBACK = "127.0.0.1"
# The shell's own settings must not tune a server, or aim a client at another one.
FOREIGN_SETTINGS = ("TIDELOG_", "NATS_", "KCAT_", "KAFKACAT_", "REDISCLI_")


class BenchError(Exception):
    """A measurement that could not be made, or cannot be trusted."""


@dataclass(frozen=True)
class Run:
    """What one client run did, and the CPU seconds that it cost each side."""

    records: int
    seconds: float
    server_cpu: float
    client_cpu: float


class Metered(Protocol):
    """One server or several, whose CPU time can be read."""

    def cpu_seconds(self) -> float: ...


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(0.05)


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise BenchError(f"{what}: {found:,} in place of {wanted:,}")


@contextmanager
def running(
    *command: object, env: Mapping[str, str] | None = None, **options: Any
) -> Iterator["subprocess.Popen[str]"]:
    """Starts a program, and kills it on the way out. Its streams are pipes unless given."""
    own = {name: text for name, text in os.environ.items() if not name.startswith(FOREIGN_SETTINGS)}
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    words = [str(word) for word in command]
    with subprocess.Popen(words, env={**own, **(env or {})}, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: "subprocess.Popen[str]") -> str:
    """Waits for a program to succeed, and gives its output."""
    output, errors = process.communicate()
    if process.returncode != 0:
        assert isinstance(process.args, list)
        command = " ".join(process.args)
        raise BenchError(f"{command} exited with {process.returncode}:\n{errors or output}")
    return output or ""


def output_of(*command: object, **options: Any) -> str:
    with running(*command, **options) as process:
        return finish(process)


def cpu_seconds(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) names. /proc counts only in hundredths of a second.
    return time.clock_gettime(~pid << 3 | 2)


def ended_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def fresh_folder(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        # The file system must not still be freeing these blocks during the next measurement.
        os.sync()


def free_ports(count: int) -> list[int]:
    """For servers that cannot choose their own. If one is taken meanwhile, they fail to start."""
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@dataclass(frozen=True)
class Server:
    """A server process that has said that it is ready."""

    pid: int
    ready_line: str
    start_seconds: float

    def memory_mib(self, field: str) -> float:
        return self._number("status", field) / 1024

    def bytes_read_from_disk(self) -> int:
        return self._number("io", "read_bytes")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def share_of_a_core(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def drive(self, *command: object, **options: Any) -> tuple[str, float, float]:
        """Runs a client, and returns its output, the server's CPU seconds and its own."""
        server, client = self.cpu_seconds(), ended_children_cpu_seconds()
        output = output_of(*command, **options)
        return output, self.cpu_seconds() - server, ended_children_cpu_seconds() - client

    def time(self, records: int, *command: object, **options: Any) -> Run:
        """Runs a client that does not time itself, from its start to its exit."""
        began = time.monotonic()
        _, *cpu = self.drive(*command, **options)
        return Run(records, time.monotonic() - began, *cpu)

    def _number(self, file: str, field: str) -> int:
        lines = Path(f"/proc/{self.pid}/{file}").read_text().splitlines()
        return int(dict(line.split(":", 1) for line in lines)[field].split()[0])


@contextmanager
def serving(
    folder: Path, command: Sequence[object], ready: str, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Runs a server in a folder, from when it logs a line with `ready` until a `kill -9`."""
    latest: deque[str] = deque(maxlen=20)
    found: SimpleQueue[tuple[str, float] | None] = SimpleQueue()

    def follow(log: IO[str]) -> None:
        for line in log:
            if ready in line:
                found.put((line, time.monotonic()))
            latest.append(line)
        found.put(None)

    began = time.monotonic()
    with running(
        *command, env=env, cwd=folder, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        reader = threading.Thread(target=follow, args=[process.stdout])
        reader.start()
        try:
            try:
                first = found.get(timeout=START_SECONDS)
            except Empty:
                first = None
            if not first:
                raise BenchError(f"{command[0]} did not start:\n{''.join(latest.copy())}")
            yield Server(process.pid, first[0], first[1] - began)
        finally:
            process.kill()
            reader.join()
