"""The clients at work, and the check of what they have seen.

Each client has a topic, a producer and a group of one consumer. A *round* writes its number to
every partition, so a record's value has to equal its offset.

A Kafka producer reads a line `PARTITION VALUE` for each record. It prints `PARTITION OFFSET VALUE`
for each acknowledgement, as a consumer does for each record. Both end with their input. Any other
line on standard output is an error that the client has seen.
"""

import json
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from http_writer import HttpWriter
from nodes import KAFKA, Cluster
from processes import MORTAL, Failure, wait_until
from programs import Program, Progress

RECORD_FORMAT = r"%p %o %v\n"
# These start quickly and stay small.
JVM = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@dataclass(frozen=True)
class Shape:
    """How many partitions each client has, and how often it writes to them."""

    partitions: int
    round_seconds: float


class KafkaClient:
    def __init__(
        self, name: str, command: list[str], cluster: Cluster, folder: Path, partitions: int
    ) -> None:
        self.name = name
        command = [*MORTAL, *command, cluster.addresses(KAFKA), name]
        self.producer = Program(f"{name} producer", partitions, [*command, "produce"], folder)
        self.consumer = Program(f"{name} consumer", partitions, [*command, "consume"], folder)
        self.acknowledgements = self.producer
        self._partitions = range(partitions)

    def send(self, number: int) -> None:
        self.producer.write("".join(f"{partition} {number}\n" for partition in self._partitions))

    def stop_reading(self) -> None:
        self.consumer.finish()


def interrupt(program: Program) -> None:
    program.process.send_signal(signal.SIGINT)
    program.finish()


class RustClient:
    """The command line, which is built on the Rust client.

    `produce` does not print each acknowledgement, so a reader outside any group stands in for that:
    a record can be read just when it can be acknowledged. `produce` exits 0 only if all were.
    """

    name = "rust"

    def __init__(self, cluster: Cluster, folder: Path, partitions: int) -> None:
        produce = cluster.command("produce", self.name, "--format=records")
        consume = cluster.command("consume", self.name, "-f", RECORD_FORMAT)
        self.producer = Program("rust producer", partitions, produce, folder)
        self.consumer = Program("rust consumer", partitions, [*consume, "-g", self.name], folder)
        self.acknowledgements = Program("rust reader", partitions, consume, folder)
        self._partitions = range(partitions)

    def send(self, number: int) -> None:
        records = ({"partition": it, "value": str(number)} for it in self._partitions)
        self.producer.write("".join(json.dumps(record) + "\n" for record in records))

    def stop_reading(self) -> None:
        interrupt(self.consumer)
        interrupt(self.acknowledgements)


class HttpClient:
    """A plain HTTP writer, whose records the command line reads."""

    name = "http"

    def __init__(self, cluster: Cluster, folder: Path, partitions: int) -> None:
        consume = cluster.command("consume", self.name, "-f", RECORD_FORMAT, "-g", self.name)
        self.producer = HttpWriter(self.name, partitions, cluster.nodes[0])
        self.consumer = Program("http consumer", partitions, consume, folder)
        self.acknowledgements = self.producer

    def send(self, number: int) -> None:
        self.producer.send(number)

    def stop_reading(self) -> None:
        interrupt(self.consumer)


Client = KafkaClient | RustClient | HttpClient


class Load:
    def __init__(self, cluster: Cluster, classpath: str, folder: Path, shape: Shape) -> None:
        self._cluster = cluster
        self._folder = folder
        self._partitions = partitions = shape.partitions
        self.round_seconds = shape.round_seconds
        kafka_clients = {
            "java": [*JVM, "-cp", classpath, "JavaClient"],
            "librdkafka": [sys.executable, str(Path(__file__).with_name("librdkafka_client.py"))],
        }
        for topic in (RustClient.name, *kafka_clients):
            self._create_topic(topic)
        self.clients: list[Client] = [RustClient(cluster, folder, partitions)]
        self.clients += [
            KafkaClient(*it, cluster, folder, partitions) for it in kafka_clients.items()
        ]
        self.rounds_begun = 0
        self._stops = threading.Event()
        self._feeder = threading.Thread(target=self._feed, daemon=True)

    def _create_topic(self, topic: str) -> None:
        self._cluster.run("topic", "create", topic, "-p", str(self._partitions))

    def add_http_writer(self) -> HttpWriter:
        """This must come before `start`."""
        self._create_topic(HttpClient.name)
        client = HttpClient(self._cluster, self._folder, self._partitions)
        self.clients.append(client)
        return client.producer

    def start(self) -> None:
        """Returns once every client is at work, and has caught up."""
        self._feeder.start()
        self.wait_for_round(0)
        self.wait_for_round(self.rounds_begun)

    def _feed(self) -> None:
        while not self._stops.wait(self.round_seconds):
            self.rounds_begun += 1
            for client in self.clients:
                client.send(self.rounds_begun - 1)

    def check(self) -> None:
        """Fails if any client has gone wrong."""
        for client in self.clients:
            client.producer.rounds()
            client.consumer.rounds()

    def _slowest(self, programs: list[Progress]) -> int:
        """The fewest rounds that any of these has reported."""
        self.check()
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

    def longest_pauses(self, first_round: int) -> list[float]:
        """For each client, the most seconds between two acknowledgements in one partition."""
        return [client.acknowledgements.longest_pause(first_round) for client in self.clients]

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
        return rounds * self._partitions * len(self.clients)

    def _check_stored(self, topic: str, rounds: int) -> None:
        lines = self._cluster.run("consume", topic, "-e", "-f", RECORD_FORMAT).splitlines()
        for partition in range(self._partitions):
            stored = [line for line in lines if line.startswith(f"{partition} ")]
            if stored != [f"{partition} {number} {number}" for number in range(rounds)]:
                raise Failure(f"{topic}/{partition} does not hold just what was acknowledged")
        group = json.loads(self._cluster.run("group", "describe", topic, "--json"))
        bookmarks = [row["committed"] for row in group["offsets"]]
        if bookmarks != [rounds] * self._partitions:
            raise Failure(f"the group {topic} has read {rounds} rounds, and committed {bookmarks}")

    def kill(self) -> None:
        self._stops.set()
        for client in self.clients:
            for program in (client.producer, client.consumer, client.acknowledgements):
                program.kill()
