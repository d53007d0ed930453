"""A keyed count in tumbling windows, exactly once, beside Kafka Streams."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import install
from loads import SMALL, TOPIC, settle_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting
from process import Run, fresh_folder
from servers import kafka
from servers.java import Endpoint, Events, JavaClients, java_clients
from servers.tidelog import Tidelog, tidelog

KEYS = 10_000
PARTITIONS = 4
EVENTS_PER_WINDOW = 250_000
OUTPUT = "counts"
# These two are also in java/Events.java.
WINDOW_MINUTES = 1
LATENESS_SECONDS = 10
# Room for the disorder, and for the records that close the last window.
SPARE_WINDOWS = 5
HEAP = ("-Xms4g", "-Xmx4g", "-Xmn3g")

# Counts a topic of so many records into OUTPUT.
Counter = Callable[[Round, Tidelog, Endpoint, int], Run]


@cache
def events(plan: Plan) -> Events:
    """They end just before now: neither in the future, nor old enough for retention to delete."""
    count, window_ms = SMALL.burst(plan), WINDOW_MINUTES * 60_000
    first = int(time.time() * 1000) // window_ms - count // EVENTS_PER_WINDOW - SPARE_WINDOWS
    return Events(count, KEYS, EVENTS_PER_WINDOW, first * window_ms)


@lasting
def clients(round: Round) -> Iterator[JavaClients]:
    with java_clients(*HEAP) as jvm:
        yield jvm


def load(round: Round, at: Endpoint) -> int:
    records = clients(round).load_events(at, events(round.plan), SMALL.bytes)
    # No writeback may run beside the count.
    os.sync()
    return records


@lasting
def loaded_kafka(round: Round) -> Iterator[tuple[kafka.Kafka, Endpoint, int]]:
    with kafka.kafka(round.folder) as broker:
        at = Endpoint(broker.address, broker.server, TOPIC, PARTITIONS)
        clients(round).topic(at, "create", PARTITIONS)
        yield broker, at, load(round, at)


def run_streams(round: Round, at: Endpoint, records: int, output: str) -> Run:
    with fresh_folder(round.folder) as state:
        return clients(round).count_in_windows(at, records, output, state)


@cache
def on_kafka(round: Round) -> Figure:
    broker, at, records = loaded_kafka(round)
    with broker.fresh_topic(clients(round), partitions=PARTITIONS) as output:
        settle_pages(round)
        run = run_streams(round, at, records, output.topic)
        clients(round).check_counts(output, events(round.plan))
    return SMALL.throughput(run)


def with_command(round: Round, broker: Tidelog, at: Endpoint, records: int) -> Run:
    windows = ("--tumbling", f"{WINDOW_MINUTES}m", "--lateness", f"{LATENESS_SECONDS}s")
    flags = (*windows, "--by", "key", "-g", "counter", "--to", OUTPUT, "-e")
    return broker.server.time(records, *broker.command("window", at.topic, *flags))


def with_streams(round: Round, broker: Tidelog, at: Endpoint, records: int) -> Run:
    return run_streams(round, at, records, OUTPUT)


def on_tidelog(count: Counter, round: Round) -> Figure:
    with tidelog(round) as broker:
        for topic in (TOPIC, OUTPUT):
            broker.create_topic("sync", PARTITIONS, topic)
        at = Endpoint(broker.kafka_address, broker.server, TOPIC, PARTITIONS)
        records = load(round, at)
        settle_pages(round)
        run = count(round, broker, at, records)
        clients(round).check_counts(replace(at, topic=OUTPUT), events(round.plan))
    return SMALL.throughput(run)


def family(plan: Plan) -> Family:
    rows = [
        Row(
            name,
            f"Keyed tumbling count, {words}",
            "Kafka Streams on Kafka",
            SMALL.unit,
            partial(on_tidelog, count),
            on_kafka,
            target,
            needs=[install.kafka],
        )
        for name, words, count, target in [
            ("window", "`tidelog window`", with_command, Target("≥", 3)),
            ("window-java", "Kafka Streams", with_streams, None),
        ]
    ]
    method = [
        f"Both brokers hold the same {SMALL.burst(plan):,} records of {SMALL.words}, with {KEYS:,} "
        f"keys in {PARTITIONS} partitions. A window is {WINDOW_MINUTES} min and has "
        f"{EVENTS_PER_WINDOW:,} records, which are out of order by up to half of the lateness of "
        f"{LATENESS_SECONDS} s. Each side is exactly once, commits every 100 ms, logs its state to "
        "a topic, and writes one result for each key and window. Every result is checked.",
        "`tidelog window` is timed from its start to its exit. Tidelog's topics are `sync`, and "
        "Kafka does not fsync.",
        "Kafka Streams is timed from its first record to its last commit, in a JVM that lasts for "
        "all rounds. It has the fastest of the configurations that were tried: an in-memory store "
        "with the default cache, `EmitStrategy.onWindowClose`, two threads, a 4 GB heap, fetches "
        "of 16 MiB for each partition, polls of 50,000 records and batches of 1 MB.",
    ]
    return Family("streams", "Windowed counts", method, rows, plan.scaled(4e9))
