"""Real records that compress: flights as JSON, with zstd, beside Kafka and its tools."""

import csv
import gzip
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import install
from loads import throughput, write_lines
from model import Family, Figure, Plan, Round, Row, lasting, part
from process import BenchError
from rows.exchange import Exchange, with_bundled_client, with_kafka_tools
from servers import java, kafka
from servers.tidelog import tidelog

RECORDS = 3_000_000
# Many batches' worth, so that no batch meets the same sequence twice.
DRAWS = 100_000
ZSTD = "compression.type=zstd"


@cache
def json_rows(path: Path) -> list[str]:
    """The distinct rows of a CSV file, which may be gzipped."""

    def typed(cell: str) -> object:
        return int(cell) if re.fullmatch(r"-?[0-9]+", cell) else cell or None

    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode("utf-8-sig")
        header, *rows = [row for row in csv.reader(text.splitlines()) if row]
        objects = [dict(zip(header, map(typed, row), strict=True)) for row in rows]
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise BenchError(f"cannot read {path} as CSV with a header: {error}") from error
    if not objects:
        raise BenchError(f"{path} has no rows")
    return list(dict.fromkeys(json.dumps(each, separators=(",", ":")) for each in objects))


@dataclass(frozen=True)
class Payloads:
    """Kafka's tool picks lines at random, and Tidelog's takes them in turn. Rows in their own order
    would compress far better, so Tidelog's file holds random picks."""

    rows: Path
    draws: Path
    mean_bytes: float

    def figures(self, exchange: Exchange, stored_bytes: int) -> dict[str, Figure]:
        return {
            "produce": throughput(exchange.produce, self.mean_bytes),
            "consume": throughput(exchange.consume, self.mean_bytes),
            "stored": Figure(stored_bytes / exchange.produce.records),
        }


@lasting
def payloads(round: Round) -> Iterator[Payloads]:
    rows = json_rows(round.plan.flights)
    yield Payloads(
        write_lines(round.folder / "rows.jsonl", rows),
        write_lines(round.folder / "draws.jsonl", random.Random(0).choices(rows, k=DRAWS)),
        fmean(map(len, rows)),
    )


@cache
def of_tidelog(round: Round) -> dict[str, Figure]:
    values = payloads(round)
    load = (round.plan.scaled(RECORDS), "--values", values.draws, "--compression", "zstd")
    with tidelog(round) as broker:
        broker.create_topic("async")
        return values.figures(with_bundled_client(round, broker, *load), broker.describe()["bytes"])


def on_kafka(round: Round, peer: kafka.Kafka, clients: java.JavaClients) -> dict[str, Figure]:
    values, records = payloads(round), round.plan.scaled(RECORDS)
    with peer.fresh_topic(clients) as at:
        exchange = with_kafka_tools(round, clients, at, records, values.rows, ZSTD)
        return values.figures(exchange, peer.stored_bytes(at.topic))


@lasting
def jvms(round: Round) -> Iterator[tuple[kafka.Kafka, java.JavaClients]]:
    with kafka.kafka(round.folder) as peer, java.java_clients() as clients:
        on_kafka(round, peer, clients)
        yield peer, clients


@cache
def of_kafka(round: Round) -> dict[str, Figure]:
    return on_kafka(round, *jvms(round))


def family(plan: Plan) -> Family:
    rows = [
        Row(
            f"flights-{figure}",
            work,
            "Kafka",
            unit,
            part(of_tidelog, figure),
            part(of_kafka, figure),
            needs=[install.kafka],
        )
        for figure, work, unit in [
            ("produce", "Produce flights, zstd", "k/s"),
            ("consume", "Consume flights, zstd", "k/s"),
            ("stored", "Stored per flight", "B"),
        ]
    ]
    flights = json_rows(plan.flights)
    method = [
        f"{plan.scaled(RECORDS):,} records are picked at random from {len(flights):,} distinct "
        f"rows, as JSON of {fmean(map(len, flights)):.0f} B on average. The fewer the rows, the "
        "better they compress. Both sides have zstd at level 3, one partition and no fsync. "
        "Tidelog has its bundled client, and Kafka its own tools, whose 1 MiB for a batch is an "
        "estimate of its compressed size, where Tidelog's is its size before compression.",
        kafka.METHOD,
        java.METHOD,
    ]
    return Family("flights", "Flights with zstd", method, rows, plan.scaled(2e9))
