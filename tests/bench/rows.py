"""What is measured. A row measures Tidelog and then its yardstick, once each."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from servers import Run, probe, redis, tidelog

LARGE = 1024
SMALL = 100
ACKS_PER_SECOND = 500
# Long enough for a server to finish starting, or to sync what it was sent.
SETTLE_SECONDS = 2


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


def produce(plan: Plan, durability: str, records: int, size: int) -> Figure:
    with tidelog(plan.binary, plan.folder) as broker:
        broker.create_topic(durability)
        warm_pages(plan)
        return throughput(broker.bench("produce", records, size), records, size)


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
}
