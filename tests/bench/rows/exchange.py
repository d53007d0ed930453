"""The measurement behind most throughput rows: fill a fresh topic, and then read it back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loads import TOPIC, warm_pages
from model import Round
from process import Run
from servers.java import Endpoint, JavaClients
from servers.tidelog import Tidelog, tidelog


@dataclass(frozen=True)
class Exchange:
    produce: Run
    consume: Run


def with_bundled_client(round: Round, broker: Tidelog, records: int, *flags: object) -> Exchange:
    warm_pages(round)
    produced = broker.bench("produce", "--records", records, *flags)
    # No writeback may run beside the reads.
    os.sync()
    return Exchange(produced, broker.consume(records))


def with_kafka_tools(
    round: Round, clients: JavaClients, at: Endpoint, records: int, values: Path, *settings: str
) -> Exchange:
    warm_pages(round)
    produced = clients.produce(at, records, values, *settings)
    os.sync()
    return Exchange(produced, clients.consume(at, records))


@contextmanager
def tidelog_endpoint(round: Round, durability: str = "async") -> Iterator[Endpoint]:
    """A topic on a fresh broker, for Kafka's clients."""
    with tidelog(round) as broker:
        broker.create_topic(durability)
        yield Endpoint(broker.kafka_address, broker.server, TOPIC)
