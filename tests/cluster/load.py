"""The clients at work, and the check of what they have seen.

Each client has a topic, a producer and a group of one consumer. A *round* writes its number to
every partition, so a record's value has to equal its offset.

A Kafka producer reads a line `PARTITION VALUE` for each record. It prints `PARTITION OFFSET VALUE`
for each acknowledgement, as a consumer does for each record. Both end with their input. Any other
line on standard output is an error that the client has seen.
"""

import json
import signal
import subprocess
import sys
import threading
import time
from array import array
from contextlib import suppress
from pathlib import Path

from nodes import KAFKA, Cluster
from processes import DEADLINE_SECONDS, ENVIRONMENT, MORTAL, Failure, wait_until

PARTITIONS = 3
ROUND_SECONDS = 0.02
RECORD_FORMAT = r"%p %o %v\n"
# These start quickly and stay small.
JVM = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


class Program:
    """A client's process, whose every line is checked as it arrives."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.name = name
        # For each partition and offset, when its line arrived.
        self.times = [array("d") for _ in range(PARTITIONS)]
        self._fault: str | None = None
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
            due = [f"{p} {len(times)} {len(times)}\n" for p, times in enumerate(self.times)]
            if line in due:
                self.times[due.index(line)].append(time.monotonic())
            elif not self._fault:
                self._fault = f"printed {line!r}, when one of {due} was due"

    def write(self, text: str) -> None:
        assert self.process.stdin
        # A program that has ended is reported by `rounds`.
        with suppress(BrokenPipeError):
            self.process.stdin.write(text)
            self.process.stdin.flush()

    def rounds(self) -> int:
        """How many rounds it has reported whole. Fails if it has gone wrong."""
        if self._fault:
            raise Failure(f"the {self.name} {self._fault}")
        if self.process.poll():
            raise Failure(f"the {self.name} failed: {self._log.read_text()[-2000:]}")
        return min(map(len, self.times))

    def finish(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait(DEADLINE_SECONDS)
        self._reader.join()
        self.rounds()


class KafkaClient:
    def __init__(self, name: str, command: list[str], cluster: Cluster, folder: Path) -> None:
        self.name = name
        command = [*MORTAL, *command, cluster.addresses(KAFKA), name]
        self.producer = Program(f"{name} producer", [*command, "produce"], folder)
        self.consumer = Program(f"{name} consumer", [*command, "consume"], folder)
        self.acknowledgements = self.producer

    def send(self, number: int) -> None:
        self.producer.write("".join(f"{partition} {number}\n" for partition in range(PARTITIONS)))

    def stop_reading(self) -> None:
        self.consumer.finish()


class RustClient:
    """The command line, which is built on the Rust client.

    `produce` does not print each acknowledgement, so a reader outside any group stands in for that:
    a record can be read just when it can be acknowledged. `produce` exits 0 only if all were.
    """

    name = "rust"

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        produce = cluster.command("produce", self.name, "--format=records")
        consume = cluster.command("consume", self.name, "-f", RECORD_FORMAT)
        self.producer = Program("rust producer", produce, folder)
        self.consumer = Program("rust consumer", [*consume, "-g", self.name], folder)
        self.acknowledgements = Program("rust reader", consume, folder)

    def send(self, number: int) -> None:
        records = ({"partition": it, "value": str(number)} for it in range(PARTITIONS))
        self.producer.write("".join(json.dumps(record) + "\n" for record in records))

    def stop_reading(self) -> None:
        for program in (self.consumer, self.acknowledgements):
            program.process.send_signal(signal.SIGINT)
            program.finish()


Client = KafkaClient | RustClient


class Load:
    def __init__(self, cluster: Cluster, classpath: str, folder: Path) -> None:
        kafka_clients = {
            "java": [*JVM, "-cp", classpath, "JavaClient"],
            "librdkafka": [sys.executable, str(Path(__file__).with_name("librdkafka_client.py"))],
        }
        for topic in (RustClient.name, *kafka_clients):
            cluster.run("topic", "create", topic, "-p", str(PARTITIONS))
        self.clients: list[Client] = [RustClient(cluster, folder)]
        self.clients += [KafkaClient(*it, cluster, folder) for it in kafka_clients.items()]
        self.rounds_begun = 0
        self._cluster = cluster
        self._stops = threading.Event()
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    def _feed(self) -> None:
        while not self._stops.wait(ROUND_SECONDS):
            self.rounds_begun += 1
            for client in self.clients:
                client.send(self.rounds_begun - 1)

    def _slowest(self, programs: list[Program]) -> int:
        """The fewest rounds that any of these has reported. Fails if any client has gone wrong."""
        for client in self.clients:
            client.producer.rounds()
            client.consumer.rounds()
        return min(program.rounds() for program in programs)

    def is_acknowledged(self, number: int) -> bool:
        return self._slowest([client.acknowledgements for client in self.clients]) > number

    def is_read(self, number: int) -> bool:
        return self._slowest([client.consumer for client in self.clients]) > number

    def wait_for_round(self, number: int) -> None:
        wait_until(
            f"every producer has round {number} stored", lambda: self.is_acknowledged(number)
        )
        wait_until(f"every consumer has read round {number}", lambda: self.is_read(number))

    def acknowledged_at(self, number: int) -> dict[str, float]:
        """When each client had a round acknowledged in all its partitions."""
        return {
            client.name: max(times[number] for times in client.acknowledgements.times)
            for client in self.clients
        }

    def finish(self) -> int:
        """Stops the clients, checks what the cluster holds, and returns the number of records."""
        self._stops.set()
        self._feeder.join()
        rounds = self.rounds_begun
        for client in self.clients:
            client.producer.finish()
        self.wait_for_round(rounds - 1)
        for client in self.clients:
            client.stop_reading()
            self._check_stored(client.name, rounds)
        return rounds * PARTITIONS * len(self.clients)

    def _check_stored(self, topic: str, rounds: int) -> None:
        for partition in map(str, range(PARTITIONS)):
            stored = self._cluster.run("consume", topic, "-p", partition, "-e", "-f", RECORD_FORMAT)
            if stored != "".join(f"{partition} {number} {number}\n" for number in range(rounds)):
                raise Failure(f"{topic}/{partition} does not hold just what was acknowledged")
        group = json.loads(self._cluster.run("group", "describe", topic, "--json"))
        bookmarks = [row["committed"] for row in group["offsets"]]
        if bookmarks != [rounds] * PARTITIONS:
            raise Failure(f"the group {topic} has read {rounds} rounds, and committed {bookmarks}")

    def kill(self) -> None:
        self._stops.set()
        for client in self.clients:
            for program in (client.producer, client.consumer, client.acknowledgements):
                program.process.kill()
