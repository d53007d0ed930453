"""A Tidelog broker with default settings, and the command line that drives it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from loads import TOPIC, Size
from model import Round
from process import LOOPBACK, Run, Server, expect, fresh_folder, output_of, serving

LISTENERS = ("grpc", "kafka", "http")


class Tidelog:
    server: Server
    kafka_address: str

    def __init__(self, binary: Path, folder: Path, life: ExitStack, *settings: str) -> None:
        self.folder = folder
        # The variables with which its commands connect.
        self.login: dict[str, str] = {}
        self._flags = [f"--set={it}" for it in ("log.format=json", *settings)]
        self._binary = binary
        self._life = life
        self._start()

    def _start(self) -> None:
        listen = (f"--{name}={LOOPBACK}:0" for name in LISTENERS)
        command = (self._binary, "serve", *listen, *self._flags)
        self.server = self._life.enter_context(serving(self.folder, command, ready='"grpc":'))
        addresses = json.loads(self.server.ready_line)
        self.address, self.kafka_address = addresses["grpc"], addresses["kafka"]
        self.http_address = addresses.get("http")

    def kill_and_restart(self) -> None:
        self._life.close()
        self._start()

    def command(self, *words: object) -> tuple[object, ...]:
        return (self._binary, *words, "--broker", self.address)

    def ask(self, *words: object) -> Any:
        return json.loads(output_of(*self.command(*words, "--json"), env=self.login))

    def create_topic(self, durability: str, partitions: int = 1, topic: str = TOPIC) -> None:
        self.ask("topic", "create", topic, "-p", partitions, "-c", f"durability={durability}")

    def describe(self) -> Any:
        return self.ask("topic", "describe", TOPIC)

    def expect_stored(self, records: int) -> None:
        expect("records in Tidelog", self.describe()["records"], records)

    def bench(self, verb: str, *flags: object) -> Run:
        """Runs `tidelog bench`, which itself fails unless every record was stored or read."""
        command = self.command("bench", verb, TOPIC, *flags, "--json")
        output, *cpu = self.server.drive(*command, env=self.login)
        report = json.loads(output)
        return Run(report["records"], report["seconds"], *cpu)

    def produce(self, records: int, size: Size, *flags: object) -> Run:
        return self.bench("produce", "--records", records, "--size", size.bytes, *flags)

    def consume(self, records: int, *flags: object) -> Run:
        return self.bench("consume", "--records", records, *flags)


@contextmanager
def tidelog(round: Round) -> Iterator[Tidelog]:
    with fresh_folder(round.folder) as folder, ExitStack() as life:
        yield Tidelog(round.plan.binary, folder, life)
