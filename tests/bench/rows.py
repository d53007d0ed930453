"""What is measured. A row measures Tidelog and then its yardstick, once each.

Rows that read different figures from one measurement share it through `cache`, once a round.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from servers import BenchError, Run, java_commits, kafka, probe, redis, tidelog

LARGE = 1024
SMALL = 100
ACKS_PER_SECOND = 500
# Long enough for a server to finish starting, or to sync what it was sent.
SETTLE_SECONDS = 2
# A handover may take this many idle round trips, and the syncs of the last commit and the leave.
HANDOVER_ROUND_TRIPS = 20
HANDOVER_SYNCS = 2
MEMBERS_PER_GROUP = 10
# An idle member sends one heartbeat in this time, which is a third of its session.
HEARTBEAT_SECONDS = 10 / 3
COMMIT_INTERVAL = "100ms"
# A JVM's warm-up, in turns.
WARM_UP_TURNS = 5


@dataclass(frozen=True)
class Plan:
    """The programs, the folder for their data, and how much work to give them."""

    binary: Path
    probe: Path
    folder: Path
    burst_bytes: int
    small_records: int
    redis_records: int
    acks: int
    stored_bytes: int
    handovers: int
    groups: int
    turn_ms: int
    rounds: int
    round: int = 0


@dataclass(frozen=True)
class Figure:
    """One measurement. For throughput, also each side's CPU seconds per GB of values."""

    value: float
    cpu: tuple[float, float] | None = None


Pair = tuple[Figure, Figure]


@dataclass(frozen=True)
class Row:
    work: str
    yardstick: str
    unit: str
    measure: Callable[[Plan], Pair]


def throughput(run: Run, records: int, size: int) -> Figure:
    """In MB a second for large records, and in thousands of records a second for small ones."""
    gigabytes = records * size / 1e9
    value = run.records_per_second * (size / 1e6 if size == LARGE else 1 / 1e3)
    return Figure(value, (run.server_cpu / gigabytes, run.client_cpu / gigabytes))


def warm_pages(plan: Plan) -> None:
    """Fills the page cache and frees it again. A virtual machine hands idle pages back to its host,
    and whichever side had to fetch them again would run at half its speed."""
    block = bytes(1 << 20)
    with tempfile.TemporaryFile(dir=plan.folder) as file:
        for _ in range(plan.burst_bytes * 3 // 2 // len(block)):
            file.write(block)


def produce(
    plan: Plan, durability: str, records: int, size: int, *flags: str, partitions: int = 1
) -> Figure:
    with tidelog(plan.binary, plan.folder) as broker:
        broker.create_topic(durability, partitions)
        warm_pages(plan)
        return throughput(broker.bench("produce", records, size, *flags), records, size)


def consume(plan: Plan, records: int, size: int) -> Figure:
    with tidelog(plan.binary, plan.folder) as broker:
        # Filled with `sync`, so that no writeback runs beside the reads.
        broker.create_topic("sync")
        broker.bench("produce", records, size)
        return throughput(broker.bench("consume", records, size), records, size)


def raw_burst(plan: Plan, mode: str, records: int) -> Figure:
    warm_pages(plan)
    run = probe(plan.probe, plan.folder, mode, records, records * LARGE)
    return throughput(run, records, LARGE)


def produce_large(durability: str, mode: str, plan: Plan) -> Pair:
    records = plan.burst_bytes // LARGE
    return produce(plan, durability, records, LARGE), raw_burst(plan, mode, records)


def consume_large(plan: Plan) -> Pair:
    records = plan.burst_bytes // LARGE
    return consume(plan, records, LARGE), raw_burst(plan, "read", records)


def produce_small(plan: Plan) -> Pair:
    ours = produce(plan, "async", plan.small_records, SMALL)
    with redis(plan.folder) as peer:
        return ours, throughput(peer.add(plan.redis_records, SMALL), plan.redis_records, SMALL)


def consume_small(plan: Plan) -> Pair:
    ours = consume(plan, plan.small_records, SMALL)
    with redis(plan.folder) as peer:
        peer.add(peer.PAGE, SMALL)
        return ours, throughput(peer.read(plan.redis_records), plan.redis_records, SMALL)


def acknowledge(durability: str, mode: str, plan: Plan) -> Pair:
    with tidelog(plan.binary, plan.folder) as broker:
        broker.create_topic(durability)
        ours = broker.bench("produce", plan.acks, SMALL, "--rate", ACKS_PER_SECOND)
    raw = probe(plan.probe, plan.folder, mode, plan.acks, plan.acks, ACKS_PER_SECOND)
    return Figure(ours.p50_us), Figure(raw.p50_us)


def idle_memory(plan: Plan) -> Pair:
    with tidelog(plan.binary, plan.folder) as broker, redis(plan.folder) as peer:
        time.sleep(SETTLE_SECONDS)
        return Figure(broker.server.memory_mib("VmRSS")), Figure(peer.server.memory_mib("VmRSS"))


def memory_growth(plan: Plan) -> Pair:
    """Ten equal loads, so that the two readings differ in nothing but how much is stored."""
    with tidelog(plan.binary, plan.folder) as broker:
        broker.create_topic("async")

        def after(loads: int) -> Figure:
            for _ in range(loads):
                broker.bench("produce", plan.stored_bytes // 10 // LARGE, LARGE)
            time.sleep(SETTLE_SECONDS)
            return Figure(broker.server.memory_mib("RssAnon"))

        early = after(1)
        return after(9), early


@cache
def handover(plan: Plan) -> dict[str, Pair]:
    with tidelog(plan.binary, plan.folder) as broker:
        broker.create_topic("async", partitions=4)
        report = broker.report("handover", "--handovers", plan.handovers)
    synced, unsynced = (
        probe(plan.probe, plan.folder, mode, plan.handovers, plan.handovers, ACKS_PER_SECOND).p50_us
        for mode in ("ack-sync", "ack")
    )
    sync = max(synced - unsynced, 0)
    budget = HANDOVER_ROUND_TRIPS * report["round_trip"]["p50_us"] + HANDOVER_SYNCS * sync
    during, calm = report["unmoved_during"], report["unmoved_calm"]
    if not calm["samples"]:
        raise BenchError("no record was read between handovers; use a larger --scale")
    return {
        "time": (Figure(report["p50_us"]), Figure(budget)),
        "unmoved": (Figure(during["p99_us"]), Figure(calm["p99_us"])),
    }


@cache
def many_groups(plan: Plan) -> dict[str, Pair]:
    members = ("--members", MEMBERS_PER_GROUP)
    with tidelog(plan.binary, plan.folder) as broker:
        server, empty = broker.server, broker.server.memory_mib("RssAnon")
        with broker.holding_groups("--groups", plan.groups, *members) as report:
            # The last commits come within a second.
            time.sleep(SETTLE_SECONDS)
            before = server.cpu_seconds()
            time.sleep(HEARTBEAT_SECONDS)
            busy = (server.cpu_seconds() - before) / HEARTBEAT_SECONDS
            memory = server.memory_mib("RssAnon")
    with tidelog(plan.binary, plan.folder) as broker:
        fewer = broker.report("groups", "--groups", max(plan.groups // 10, 1), *members)
    return {
        "time": (Figure(report["seconds"] * 1e3), Figure(fewer["seconds"] * 1e3)),
        "memory": (Figure(memory), Figure(empty)),
        "cpu": (Figure(busy * 1e3), Figure(1e3)),
    }


def with_and_without(
    plan: Plan, size: int, run_with: Callable[[], Figure], run_without: Callable[[], Figure]
) -> dict[str, Pair]:
    """The two take turns to go first."""
    if plan.round % 2:
        off, on = run_without(), run_with()
    else:
        on, off = run_with(), run_without()

    def nanoseconds_per_record(figure: Figure) -> Figure:
        return Figure(sum(figure.cpu or ()) * size)

    return {"rate": (on, off), "cpu": (nanoseconds_per_record(on), nanoseconds_per_record(off))}


@cache
def idempotence(plan: Plan) -> dict[str, Pair]:
    run = partial(produce, plan, "async", plan.small_records, SMALL)
    return with_and_without(plan, SMALL, run, partial(run, "--no-idempotence"))


@cache
def transactions(size: int, partitions: int, plan: Plan) -> dict[str, Pair]:
    records = plan.burst_bytes // LARGE if size == LARGE else plan.small_records
    run = partial(produce, plan, "sync", records, size, partitions=partitions)
    return with_and_without(plan, size, partial(run, "--commit-interval", COMMIT_INTERVAL), run)


@cache
def commit_rounds(plan: Plan) -> list[dict[str, Any]]:
    """Every round's reports at once, on the same servers, since a JVM is slow to warm up."""
    with (
        tidelog(plan.binary, plan.folder) as broker,
        kafka(plan.folder) as default,
        # This is flush.messages for every topic, the log of transactions included.
        kafka(plan.folder, "log.flush.interval.messages=1") as flushing,
    ):
        broker.create_topic("sync")
        sides = {"java": broker.kafka_address, "kafka": default.address, "flush": flushing.address}
        times = (WARM_UP_TURNS * plan.turn_ms, plan.turn_ms, plan.rounds)
        turns = iter(java_commits(plan.folder, SMALL, *times, *sides.values()))
        rounds = [{side: next(turns) for side in sides} for _ in range(plan.rounds)]
        for reports in rounds:
            reports["native"] = broker.report("commit", "--records", max(plan.acks // 4, 1))
    return rounds


def commits(ours: str, theirs: str, field: str, plan: Plan) -> Pair:
    reports = commit_rounds(replace(plan, round=0))[max(plan.round, 0)]
    return Figure(reports[ours][field]), Figure(reports[theirs][field])


def part(measure: Callable[[Plan], dict[str, Pair]], name: str) -> Callable[[Plan], Pair]:
    return lambda plan: measure(plan)[name]


def transaction_rows() -> Iterator[tuple[str, Row]]:
    sizes = [(LARGE, "1k", "1 KiB", "MB/s"), (SMALL, "100", "100 B", "k/s")]
    for (size, short, words, unit), partitions in product(sizes, (1, 6)):
        name, measure = f"txn-{short}-p{partitions}", partial(transactions, size, partitions)
        load = f"{words} to {partitions} partition{'s' * (partitions > 1)}"
        work = f"{load}, `sync`, a commit every {COMMIT_INTERVAL}"
        yield name, Row(f"Produce {work}", "Itself without", unit, part(measure, "rate"))
        cost = Row(f"CPU per record of {work}", "Itself without", "ns", part(measure, "cpu"))
        yield f"{name}-cpu", cost


def commit_rows() -> Iterator[tuple[str, Row]]:
    pairs = [
        ("java", "Java client", "kafka", "Kafka, which does not fsync"),
        ("java", "Java client", "flush", "Kafka with `flush.messages=1`"),
        ("native", "bundled client", "java", "Itself with the Java client"),
    ]
    spans = [("whole", "", "Begin to commit"), ("alone", "commit_", "Commit alone")]
    for (span, prefix, words), rank, pair in product(spans, ("p50", "p99"), pairs):
        ours, client, theirs, yardstick = pair
        measure = partial(commits, ours, theirs, f"{prefix}{rank}_us")
        row = Row(f"{words} {rank}, {client}", yardstick, "µs", measure)
        yield f"commit-{span}-{rank}-{ours}-{theirs}", row


ROWS = {
    "produce-1k-async": Row(
        "Produce 1 KiB, `async`", "Socket to file", "MB/s", partial(produce_large, "async", "write")
    ),
    "produce-1k-sync": Row(
        "Produce 1 KiB, `sync`",
        "Socket to file, then fsync",
        "MB/s",
        partial(produce_large, "sync", "write-sync"),
    ),
    "consume-1k": Row("Consume 1 KiB", "`pread` to socket", "MB/s", consume_large),
    "produce-100": Row("Produce 100 B, `async`", "Redis `XADD`", "k/s", produce_small),
    "consume-100": Row("Consume 100 B", "Redis `XRANGE`", "k/s", consume_small),
    "ack-async": Row(
        "Acknowledgement p50, `async`",
        "Round trip and write",
        "µs",
        partial(acknowledge, "async", "ack"),
    ),
    "ack-sync": Row(
        "Acknowledgement p50, `sync`",
        "Round trip and fdatasync",
        "µs",
        partial(acknowledge, "sync", "ack-sync"),
    ),
    "idle-memory": Row("Idle resident memory", "Redis", "MiB", idle_memory),
    "memory-growth": Row(
        "Anonymous memory after {stored}", "Itself after a tenth of that", "MiB", memory_growth
    ),
    "handover": Row(
        "Handover p50 after a clean leave",
        f"{HANDOVER_ROUND_TRIPS} idle round trips and {HANDOVER_SYNCS} fdatasyncs",
        "µs",
        part(handover, "time"),
    ),
    "handover-unmoved": Row(
        "Unmoved partitions' p99 during handovers",
        "Itself between them",
        "µs",
        part(handover, "unmoved"),
    ),
    "groups": Row(
        "{members} members in {groups} groups settle and read",
        "Itself with a tenth of the groups",
        "ms",
        part(many_groups, "time"),
    ),
    "groups-memory": Row(
        "Anonymous memory with {members} members",
        "Itself with none",
        "MiB",
        part(many_groups, "memory"),
    ),
    "groups-cpu": Row(
        "CPU with {members} idle members", "One core", "ms/s", part(many_groups, "cpu")
    ),
    "idempotence": Row(
        "Produce 100 B, idempotent", "Itself without", "k/s", part(idempotence, "rate")
    ),
    "idempotence-cpu": Row(
        "CPU per record of broker and client, idempotent",
        "Itself without",
        "ns",
        part(idempotence, "cpu"),
    ),
    **dict(transaction_rows()),
    **dict(commit_rows()),
}
