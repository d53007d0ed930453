"""The speed of three nodes with three copies, beside three of Kafka's and beside the disk."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import install
from loads import LARGE, MEDIUM, SMALL, TOPIC, amount, random_lines, settle_pages, warm_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import BenchError, Run, ended_children_cpu_seconds, output_of
from rows.defaults import PARTITIONS, FreshTopic, clients, warm_up
from rows.disk import ACKS, acknowledge
from rows.tail import latency
from servers import java, untuned
from servers.cluster import NODES, Cluster
from servers.java import Endpoint
from servers.kafka import PROMPT_DELETION, TOPIC_NUMBERS, delete_topic
from servers.kafka_cluster import CLUSTERS_METHOD, kafka_cluster
from servers.probe import ACKS_PER_SECOND, raw_throughput
from servers.tidelog_cluster import TidelogCluster, sees_whole_cluster, tidelog_cluster
from servers.untuned import Load, with_java

RECORDS = 500_000
MISSED_BYTES = 600e6
TAIL_RECORDS = 3000
# This lets the tuned tool's batches in.
LARGE_BATCHES = f"max.message.bytes={16 << 20}"


def load(round: Round) -> Load:
    return Load(round.plan.scaled(RECORDS), random_lines(round, MEDIUM))


@contextmanager
def topic_on(round: Round, cluster: Cluster, partitions: int, *settings: str) -> Iterator[Endpoint]:
    at = cluster.create_topic(f"trial{next(TOPIC_NUMBERS)}", partitions, *settings)
    yield at
    delete_topic(clients(round), at, [node.folder / "data" for node in cluster.nodes])


@lasting
def warm_kafka(round: Round) -> Iterator[Cluster]:
    with kafka_cluster(round, clients(round), *PROMPT_DELETION) as cluster:

        def run() -> float:
            with topic_on(round, cluster, PARTITIONS) as at:
                produced = with_java(clients(round), at, load(round)).run
                return produced.records / produced.seconds

        warm_up(run)
        yield cluster


@contextmanager
def kafka_topic(round: Round) -> Iterator[Endpoint]:
    with topic_on(round, warm_kafka(round), PARTITIONS) as at:
        yield at


@contextmanager
def tidelog_topic(round: Round) -> Iterator[Endpoint]:
    # Kafka's warm-up is also that of the client, whichever side goes first.
    warm_kafka(round)
    with tidelog_cluster(round, clients(round)) as cluster:
        yield cluster.create_topic(TOPIC, PARTITIONS)


@cache
def with_defaults(fresh_topic: FreshTopic, round: Round) -> dict[str, Figure]:
    with fresh_topic(round) as at:
        warm_pages(round)
        rate = MEDIUM.throughput(with_java(clients(round), at, load(round)).run)
    return {"produce": rate, "cpu": Figure(rate.cpu[0])}


def bench_produce(cluster: TidelogCluster, *flags: object) -> dict[str, float]:
    command = cluster.command("bench", "produce", TOPIC, *flags, "--json")
    report: dict[str, float] = json.loads(output_of(*command))
    return report


@cache
def bundled(round: Round) -> Figure:
    records = round.plan.scaled(RECORDS)
    with tidelog_cluster(round, clients(round)) as cluster:
        cluster.create_topic(TOPIC, NODES)
        warm_pages(round)
        nodes, client = cluster.cpu_seconds(), ended_children_cpu_seconds()
        report = bench_produce(cluster, "--records", records, "--size", LARGE.bytes)
        cpu = (cluster.cpu_seconds() - nodes, ended_children_cpu_seconds() - client)
        return LARGE.throughput(Run(records, report["seconds"], *cpu))


def flushing_kafka(round: Round) -> Figure:
    with topic_on(round, warm_kafka(round), NODES, "flush.messages=1", LARGE_BATCHES) as at:
        warm_pages(round)
        values = random_lines(round, LARGE)
        return LARGE.throughput(clients(round).produce(at, round.plan.scaled(RECORDS), values))


def raw_copies(round: Round) -> Figure:
    one = raw_throughput(round, "write-sync", NODES * round.plan.scaled(RECORDS))
    return Figure(one.value / NODES, [seconds * NODES for seconds in one.cpu])


def acknowledge_on_cluster(acks: int, round: Round) -> Figure:
    with tidelog_cluster(round, clients(round)) as cluster:
        cluster.create_topic(TOPIC, 1)
        os.sync()
        time.sleep(1)
        flags = ("--records", acks, "--size", SMALL.bytes, "--rate", ACKS_PER_SECOND)
        return Figure(bench_produce(cluster, *flags)["p50_us"])


@cache
def tail_beside_catch_up(round: Round) -> dict[str, Figure]:
    """Times the tail while a node is away, and again while it copies what it has missed."""
    records = round.plan.scaled(MISSED_BYTES / LARGE.bytes)
    timed = ("--records", round.plan.scaled(TAIL_RECORDS, least=10), "--size", SMALL.bytes)
    with tidelog_cluster(round, clients(round)) as cluster:

        def tail_p99() -> Figure:
            return latency(
                output_of(*cluster.command("bench", "latency", "tail", *timed, "--json"))
            )

        cluster.create_topic(TOPIC, NODES)
        cluster.create_topic("tail", 1)
        away = cluster.nodes[-1]
        away.stop()
        bench_produce(cluster, "--records", records, "--size", LARGE.bytes)
        os.sync()
        settle_pages(round)
        undisturbed = tail_p99()
        away.start()
        disturbed = tail_p99()
        if sees_whole_cluster(away):
            raise BenchError("the node had caught up before the tail's timing ended")
    return {"undisturbed": undisturbed, "disturbed": disturbed}


def family(plan: Plan) -> Family:
    acks = plan.scaled(ACKS, least=10)
    row = partial(Row, needs=[install.kafka, install.probe])
    rows = [
        row(
            f"copies-java-{figure}",
            f"{work} {MEDIUM.words}, Java",
            "Kafka",
            unit,
            part(partial(with_defaults, tidelog_topic), figure),
            part(partial(with_defaults, kafka_topic), figure),
            target,
        )
        for figure, work, unit, target in [
            ("produce", "Produce", MEDIUM.unit, Target("≥", 1)),
            ("cpu", "Brokers' CPU to produce", "s/GB", Target("≤", 0.5)),
        ]
    ]
    rows += [
        row(
            f"copies-bundled-{name}",
            f"Produce {LARGE.words}, bundled client",
            yardstick,
            LARGE.unit,
            bundled,
            theirs,
            Target("≥", bound),
        )
        for name, yardstick, theirs, bound in [
            ("kafka", "Kafka with `flush.messages=1`", flushing_kafka, 2),
            ("raw", "Three copies, socket to file, then fsync", raw_copies, 0.7),
        ]
    ]
    rows += [
        row(
            "copies-ack",
            "Acknowledgement p50",
            "One node",
            "µs",
            partial(acknowledge_on_cluster, acks),
            partial(acknowledge, "sync", acks),
            Target("≤", 2),
        ),
        row(
            "copies-catch-up",
            "Tail p99 while a node catches up",
            "Itself undisturbed",
            "µs",
            part(tail_beside_catch_up, "disturbed"),
            part(tail_beside_catch_up, "undisturbed"),
            Target("≤", 2),
        ),
    ]
    method = [
        f"A run is {plan.scaled(RECORDS):,} records, to {PARTITIONS} partitions from the Java "
        f"producer and to {NODES} in batches of 1 MiB otherwise. The acknowledgements are those of "
        f"{acks:,} records of 100 B, at {ACKS_PER_SECOND} a second.",
        f"The node that catches up has missed {amount(plan.scaled(MISSED_BYTES))}. The tail gets "
        "1,000 records of 100 B a second.",
        CLUSTERS_METHOD,
        "Here Kafka's nodes stay up between their runs, idle, so that they stay warm.",
        untuned.METHOD,
        f"Beside the bundled client, Kafka has its tuned tool. {java.METHOD}",
    ]
    return Family("copies", "Three copies", method, rows, plan.scaled(4e9))
