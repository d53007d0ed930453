"""Loads that wait for the disk."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import install
from loads import BURST_BYTES, LARGE, SMALL, TOPIC, amount, warm_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting
from process import expect
from servers import java, kafka
from servers.probe import ACKS_PER_SECOND, raw_ack_us, raw_throughput
from servers.tidelog import tidelog

# Three times what may be unsynced.
SUSTAINED_BURSTS = 6
MANY_PARTITIONS = 64
WAITERS = 64
WAITED_RECORDS = 100_000
KAFKA_WAIT_MS = 3000
KAFKA_WARM_UP_MS = 15_000
ACKS = 1500


def produce_to_disk(
    durability: str, records: int, round: Round, partitions: int = 1, flags: Sequence[str] = ()
) -> Figure:
    with tidelog(round) as broker:
        broker.create_topic(durability, partitions)
        warm_pages(round)
        run = broker.produce(records, LARGE, *flags)
        if durability == "async":
            acknowledged = time.monotonic()
            os.sync()
            run = replace(run, seconds=run.seconds + time.monotonic() - acknowledged)
        return LARGE.throughput(run)


def small_batches(records: int) -> Row:
    flags = ("--batch-bytes", "4KiB")
    return Row(
        "produce-small-batches",
        f"Produce 1 KiB in batches of 4 KiB to {MANY_PARTITIONS} partitions, `sync`",
        "Socket to file, then fsync",
        LARGE.unit,
        partial(produce_to_disk, "sync", records, partitions=MANY_PARTITIONS, flags=flags),
        lambda round: raw_throughput(round, "write-sync", records),
        Target("≥", 0.5),
        [install.probe],
    )


def sustained(plan: Plan) -> Family:
    def row(name: str, durability: str, records: int) -> Row:
        return Row(
            name,
            f"Produce {amount(records * LARGE.bytes)} at 1 KiB, `{durability}`",
            "Socket to file, then fsync",
            LARGE.unit,
            partial(produce_to_disk, durability, records),
            lambda round: raw_throughput(round, "write-sync", records),
            Target("≥", 0.8),
            [install.probe],
        )

    rows = [
        row("produce-1k-sync", "sync", LARGE.burst(plan)),
        row("produce-1k-sustained", "async", SUSTAINED_BURSTS * LARGE.burst(plan)),
        small_batches(LARGE.burst(plan) // 2),
    ]
    method = [
        "One bundled client, and one partition unless the row has more. The `async` time runs on "
        "past the last acknowledgement until everything is on the disk, as the yardstick's does."
    ]
    most = plan.scaled(SUSTAINED_BURSTS * BURST_BYTES)
    return Family("disk", "Throughput to the disk", method, rows, most)


def waited_records(plan: Plan) -> int:
    return WAITERS * plan.scaled(WAITED_RECORDS / WAITERS)


def wait_for_tidelog(round: Round) -> Figure:
    flags = ("--producers", WAITERS, "--one-at-a-time")
    with tidelog(round) as broker:
        broker.create_topic("sync", WAITERS)
        # As on Kafka's side, every partition's files exist before the clock starts.
        broker.produce(WAITERS, SMALL, *flags)
        used = sum(each["records"] == 1 for each in broker.describe()["partitions"])
        expect("partitions with a producer of their own", used, WAITERS)
        return SMALL.throughput(broker.produce(waited_records(round.plan), SMALL, *flags))


@lasting
def jvms(round: Round) -> Iterator[tuple[kafka.Kafka, java.JavaClients]]:
    # A flush holds one of these threads, so the default of 8 would make producers queue.
    threads = f"num.io.threads={WAITERS}"
    with kafka.kafka(round.folder, threads) as peer, java.java_clients() as clients:
        # Without the flushes, the compiler gets many more calls to go on.
        with peer.fresh_topic(clients, partitions=WAITERS) as at:
            clients.wait_for_each(at, SMALL.bytes, round.plan.scaled(KAFKA_WARM_UP_MS))
        yield peer, clients


def wait_for_kafka(round: Round) -> Figure:
    peer, clients = jvms(round)
    with peer.fresh_topic(clients, "flush.messages=1", partitions=WAITERS) as at:
        run = clients.wait_for_each(at, SMALL.bytes, round.plan.scaled(KAFKA_WAIT_MS))
        return SMALL.throughput(run)


def waiters(plan: Plan) -> Family:
    row = Row(
        "waiters-kafka",
        f"{WAITERS} producers that each wait for one record, `sync`",
        "Kafka with `flush.messages=1`",
        SMALL.unit,
        wait_for_tidelog,
        wait_for_kafka,
        Target("≥", 5),
        [install.kafka],
    )
    method = [
        "Each producer has its own connection and partition, and sends 100 B at a time. Tidelog "
        f"gets {waited_records(plan):,} records from its bundled client, and Kafka as many as its "
        f"Java client sends in {plan.scaled(KAFKA_WAIT_MS):,} ms with `linger.ms=0`. Kafka has "
        f"{WAITERS} I/O threads, so that all partitions can flush at once. Its CPU includes "
        "opening and closing the producers.",
        kafka.METHOD,
    ]
    return Family("waiters", "Small durable appends", method, [row])


def acknowledge(durability: str, acks: int, round: Round) -> Figure:
    with tidelog(round) as broker:
        broker.create_topic(durability)
        load = ("--records", acks, "--size", SMALL.bytes, "--rate", ACKS_PER_SECOND)
        return Figure(broker.ask("bench", "produce", TOPIC, *load)["p50_us"])


def acknowledgements(plan: Plan) -> Family:
    acks = plan.scaled(ACKS, least=10)

    def row(durability: str, mode: str, yardstick: str, target: Target | None) -> Row:
        return Row(
            f"ack-{durability}",
            f"Acknowledgement p50, `{durability}`",
            yardstick,
            "µs",
            partial(acknowledge, durability, acks),
            lambda round: Figure(raw_ack_us(round, mode, acks)),
            target,
            [install.probe],
        )

    rows = [
        row("sync", "ack-sync", "Round trip and fdatasync", Target("≤", 1.5)),
        row("async", "ack", "Round trip and write", None),
    ]
    method = [
        f"{acks:,} records of 100 B, at {ACKS_PER_SECOND} a second. The yardstick's file grows "
        "with each."
    ]
    return Family("acks", "One acknowledgement", method, rows, warms_up=False)
