"""Apache Kafka on one node."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from loads import write_lines
from process import LOOPBACK, BenchError, Server, free_ports, fresh_folder, output_of, serving
from servers.java import Endpoint, JavaClients, java_command

# The heap and the collector of Kafka's own start script.
DEFAULT_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")
# These regions hold a whole batch, as Kafka's documentation suggests.
JVM = (*DEFAULT_JVM, "-XX:G1HeapRegionSize=16m")
READY = "Kafka Server started"
TUNING = (
    # These let the kernel size the socket buffers, as it does for Tidelog.
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    f"message.max.bytes={16 << 20}",
    "group.initial.rebalance.delay.ms=0",
)
# With these, a deleted topic's files go at once.
PROMPT_DELETION = ("log.initial.task.delay.ms=0", "log.segment.delete.delay.ms=100")
METHOD = (
    "Kafka is one KRaft node with a 1 GB G1 heap in 16 MB regions, socket buffers that the kernel "
    "sizes, and no rebalance delay. Its JVM and that of its clients last for all rounds, and are "
    "warmed up with the same work first. Each run has a fresh topic."
)
UNTUNED_METHOD = (
    "Kafka is one KRaft node with the heap and the collector of its start script. Its settings are "
    "the defaults, except that a deleted topic's files go at once. Its JVM and that of its clients "
    "last for all rounds, and are warmed up until the rate stops rising."
)
DELETE_SECONDS = 90
TOPIC_NUMBERS = count()


@dataclass(frozen=True)
class Kafka:
    address: str
    server: Server
    data: Path

    @contextmanager
    def fresh_topic(
        self, clients: JavaClients, *settings: str, partitions: int = 1
    ) -> Iterator[Endpoint]:
        """A topic whose files are gone from the disk by the time that this ends."""
        at = Endpoint(self.address, self.server, f"trial{next(TOPIC_NUMBERS)}", partitions)
        clients.topic(at, "create", partitions, *settings)
        yield at
        delete_topic(clients, at, [self.data])

    def stored_bytes(self, topic: str) -> int:
        return sum(file.stat().st_size for file in self.data.glob(f"{topic}-*/*.log"))


def delete_topic(clients: JavaClients, at: Endpoint, data_folders: Sequence[Path]) -> None:
    """Returns once the topic's files are gone from the disk."""
    clients.topic(at, "delete")
    deadline = time.monotonic() + DELETE_SECONDS
    while any(any(data.glob(f"{at.topic}-*")) for data in data_folders):
        if time.monotonic() > deadline:
            raise BenchError(f"Kafka did not delete the files of {at.topic}")
        time.sleep(0.05)
    os.sync()


def format_node(folder: Path, jvm: Sequence[str], settings: Sequence[str]) -> tuple[object, ...]:
    """Prepares a broker and controller in one, and gives the command that runs it in the folder."""
    common = ("process.roles=broker,controller", "controller.listener.names=CONTROLLER")
    file = write_lines(folder / "kafka.properties", [*common, "log.dirs=data", *settings])
    cluster = ("--cluster-id", "YmVuY2htYXJrLWNsdXN0ZQ", "--config", file)
    output_of(*java_command("kafka.tools.StorageTool", "format", *cluster), cwd=folder)
    return java_command(*jvm, "-Dorg.apache.logging.log4j.level=INFO", "kafka.Kafka", file)


def kafka(parent: Path, *settings: str) -> AbstractContextManager[Kafka]:
    """Starts it tuned, and with further `NAME=VALUE` settings."""
    return start(parent, JVM, [*TUNING, *settings])


def untuned_kafka(parent: Path) -> AbstractContextManager[Kafka]:
    return start(parent, DEFAULT_JVM, [])


@contextmanager
def start(parent: Path, jvm: Sequence[str], settings: Sequence[str]) -> Iterator[Kafka]:
    """Its start time leaves out the formatting."""
    address, controller = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    with fresh_folder(parent) as folder:
        lines = [
            "node.id=1",
            f"listeners=PLAINTEXT://{address},CONTROLLER://{controller}",
            f"controller.quorum.voters=1@{controller}",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
        ]
        command = format_node(folder, jvm, [*lines, *PROMPT_DELETION, *settings])
        with serving(folder, command, READY) as server:
            yield Kafka(address, server, folder / "data")
