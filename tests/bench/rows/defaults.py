"""Tidelog beside Kafka with neither broker nor client tuned, so that only Tidelog syncs."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial

import install
from loads import MEDIUM, SMALL, TOPIC, Size, random_lines, settle_pages, warm_pages
from measure import progress
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from servers import kafka, untuned
from servers.java import Endpoint, JavaClients, java_clients
from servers.tidelog import tidelog
from servers.untuned import Load, Producer, consume_with_java, with_java, with_librdkafka

PARTITIONS = 16
RECORDS = {MEDIUM: 1_000_000, SMALL: 4_000_000}
HALF_LOAD_MS = 2500
# The JVMs count as warm once a run is no more than this much faster than the best before it.
STILL_RISING = 1.05
LEAST_WARM_UP_RUNS, MOST_WARM_UP_RUNS = 3, 8
CLIENTS: dict[str, tuple[str, Producer]] = {
    "java": ("Java", with_java),
    "librdkafka": ("librdkafka", with_librdkafka),
}

FreshTopic = Callable[[Round], AbstractContextManager[Endpoint]]


def full_load(round: Round, size: Size) -> Load:
    return Load(round.plan.scaled(RECORDS[size]), random_lines(round, size))


def warm_up(run: Callable[[], float]) -> None:
    """Repeats a run, which gives its rate, until that rate stops rising."""
    best = 0.0
    for count in range(1, MOST_WARM_UP_RUNS + 1):
        rate = run()
        progress(f"warming the JVMs up: {rate:,.0f} records a second")
        if count >= LEAST_WARM_UP_RUNS and rate < STILL_RISING * best:
            return
        best = max(best, rate)


@lasting
def clients(round: Round) -> Iterator[JavaClients]:
    with java_clients() as it:
        yield it


@lasting
def warm_kafka(round: Round) -> Iterator[kafka.Kafka]:
    with kafka.untuned_kafka(round.folder) as peer:

        def run() -> float:
            with peer.fresh_topic(clients(round), partitions=PARTITIONS) as at:
                produced = with_java(clients(round), at, full_load(round, MEDIUM)).run
                consume_with_java(clients(round), at, produced.records)
                return produced.records / produced.seconds

        warm_up(run)
        yield peer


def kafka_topic(round: Round) -> AbstractContextManager[Endpoint]:
    return warm_kafka(round).fresh_topic(clients(round), partitions=PARTITIONS)


@contextmanager
def tidelog_topic(round: Round) -> Iterator[Endpoint]:
    # Kafka's warm-up is also that of the clients, whichever side goes first.
    warm_kafka(round)
    with tidelog(round) as broker:
        broker.create_topic("sync", PARTITIONS)
        yield Endpoint(broker.kafka_address, broker.server, TOPIC, PARTITIONS)


@cache
def exchange(
    fresh_topic: FreshTopic, produce: Producer, size: Size, round: Round
) -> dict[str, Figure]:
    with fresh_topic(round) as at:
        warm_pages(round)
        runs = {"produce": produce(clients(round), at, full_load(round, size)).run}
        if produce is with_java:
            # No writeback may run beside the reads.
            os.sync()
            runs["consume"] = consume_with_java(clients(round), at, runs["produce"].records)
    figures = {verb: size.throughput(run) for verb, run in runs.items()}
    return figures | {f"{verb}-cpu": Figure(it.cpu[0]) for verb, it in figures.items()}


def at_half_load(fresh_topic: FreshTopic, produce: Producer, size: Size, round: Round) -> Figure:
    most = exchange(kafka_topic, produce, size, round)["produce"].value / size.units_per_record
    rate = int(most / 2)
    records = max(rate * round.plan.scaled(HALF_LOAD_MS) // 1000, 1000)
    with fresh_topic(round) as at:
        settle_pages(round)
        load = Load(records, random_lines(round, size), rate)
        return Figure(produce(clients(round), at, load).p99_ms)


def rows_of(client: str, size: Size) -> Iterator[Row]:
    words, produce = CLIENTS[client]
    needs = [install.kafka, *([install.librdkafka_producer] if client == "librdkafka" else [])]
    figures = [
        ("produce", "Produce", size.unit, Target("≥", 1.2)),
        ("produce-cpu", "Broker CPU to produce", "s/GB", Target("≤", 0.5)),
    ]
    if produce is with_java:
        figures += [
            ("consume", "Consume", size.unit, Target("≥", 1.1)),
            ("consume-cpu", "Broker CPU to consume", "s/GB", Target("≤", 0.7)),
        ]
    for figure, work, unit, target in figures:
        yield Row(
            f"defaults-{client}-{size.name}-{figure}",
            f"{work} {size.words}, {words}",
            "Kafka",
            unit,
            part(partial(exchange, tidelog_topic, produce, size), figure),
            part(partial(exchange, kafka_topic, produce, size), figure),
            target,
            needs,
        )
    yield Row(
        f"defaults-{client}-{size.name}-p99",
        f"Acknowledgement p99 at half load, {size.words}, {words}",
        "Kafka",
        "ms",
        partial(at_half_load, tidelog_topic, produce, size),
        partial(at_half_load, kafka_topic, produce, size),
        Target("≤", 1),
        needs,
    )


def family(plan: Plan) -> Family:
    rows = [row for client in CLIENTS for size in RECORDS for row in rows_of(client, size)]
    amounts = " or ".join(f"{plan.scaled(n):,} of {size.words}" for size, n in RECORDS.items())
    method = [
        f"One producer sends records to {PARTITIONS} partitions: {amounts}. Tidelog syncs before "
        "it acknowledges, and Kafka does not. One consumer then reads them all from the page "
        "cache, outside any group.",
        untuned.METHOD,
        kafka.UNTUNED_METHOD,
        "Half load is half of what Kafka took in the same round, for both brokers. It lasts "
        f"{plan.scaled(HALF_LOAD_MS):,} ms, of which the first fifth is left out. A record's "
        "latency runs from when it was due.",
    ]
    return Family("defaults", "Defaults against defaults", method, rows, plan.scaled(3e9))
