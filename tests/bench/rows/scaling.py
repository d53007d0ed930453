"""Tidelog beside itself with a tenth of the partitions, the consumers or the stored data."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from statistics import median

from loads import BURST_BYTES, LARGE, TOPIC, amount, warm_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import expect
from rows.exchange import with_bundled_client
from servers.tidelog import Tidelog, tidelog

BATCHES = ("--batch-bytes", "64KiB")
KEEPS_UP = Target("≥", 0.7)
FEW, MANY = 10, 100
# What all consumers read between them.
READ_BYTES = 4e9
LITTLE_BYTES, MUCH_BYTES = 1e9, 10e9
# What is written just before a kill, so that recovery has a tail to check.
TAIL_BYTES = 50e6
KILLS = 3


@cache
def across_partitions(partitions: int, round: Round) -> dict[str, Figure]:
    with tidelog(round) as broker:
        broker.create_topic("async", partitions)
        # Enough for a batch in each partition, however small the scale.
        records = max(LARGE.burst(round.plan), MANY * 200)
        exchange = with_bundled_client(round, broker, records, "--size", LARGE.bytes, *BATCHES)
        used = sum(each["records"] > 0 for each in broker.describe()["partitions"])
        expect("partitions that got records", used, partitions)
    return {
        "produce": LARGE.throughput(exchange.produce),
        "consume": LARGE.throughput(exchange.consume),
    }


def across_consumers(consumers: int, round: Round) -> Figure:
    records = round.plan.scaled(READ_BYTES / consumers / LARGE.bytes)
    with tidelog(round) as broker:
        broker.create_topic("sync")
        broker.produce(records, LARGE, *BATCHES)
        run = broker.consume(records, "--consumers", consumers)
    expect("records read by all consumers", run.records, records * consumers)
    return LARGE.throughput(run)


def width(plan: Plan) -> Family:
    rows = [
        Row(
            f"scale-partitions-{verb}",
            f"{verb.title()} 1 KiB, {MANY} partitions",
            f"Itself with {FEW}",
            LARGE.unit,
            part(partial(across_partitions, MANY), verb),
            part(partial(across_partitions, FEW), verb),
            KEEPS_UP,
        )
        for verb in ("produce", "consume")
    ]
    rows += [
        Row(
            "scale-consumers",
            f"Consume 1 KiB, {MANY} consumers in all",
            f"Itself with {FEW}",
            LARGE.unit,
            partial(across_consumers, MANY),
            partial(across_consumers, FEW),
            KEEPS_UP,
        )
    ]
    method = [
        "Batches are 64 KiB throughout. One client fills the `async` partitions and reads them all "
        "back. Each of the consumers has its own connection and reads the whole of one partition, "
        f"whose length makes {amount(plan.scaled(READ_BYTES))} between them on either side."
    ]
    title = "More partitions and consumers"
    return Family("width", title, method, rows, plan.scaled(2 * BURST_BYTES))


class Filled:
    """A broker whose topic is trimmed after each load, so that it always holds the same amount."""

    def __init__(self, broker: Tidelog, records: int) -> None:
        self.broker = broker
        self.records = records
        broker.create_topic("async")
        broker.produce(records, LARGE, *BATCHES)
        os.sync()

    def trim(self, added: int) -> None:
        self.broker.expect_stored(self.records + added)
        self.broker.ask("topic", "trim", TOPIC, f"--before=-{self.records}", "--yes")
        os.sync()


@lasting
def filled(round: Round) -> Iterator[dict[float, Filled]]:
    with ExitStack() as stack:
        yield {
            stored: Filled(
                stack.enter_context(tidelog(round)), round.plan.scaled(stored / LARGE.bytes)
            )
            for stored in (LITTLE_BYTES, MUCH_BYTES)
        }


def produce_onto(stored: float, round: Round) -> Figure:
    store, records = filled(round)[stored], LARGE.burst(round.plan)
    warm_pages(round)
    run = store.broker.produce(records, LARGE, *BATCHES)
    store.trim(records)
    return LARGE.throughput(run)


def consume_from(stored: float, round: Round) -> Figure:
    """Reads twice, since the oldest records of the larger topic may have left the page cache."""
    broker, records = filled(round)[stored].broker, filled(round)[LITTLE_BYTES].records
    broker.consume(records)
    return LARGE.throughput(broker.consume(records))


def restart_with(stored: float, round: Round) -> Figure:
    store, records = filled(round)[stored], round.plan.scaled(TAIL_BYTES / LARGE.bytes)
    times = []
    for _ in range(KILLS):
        store.broker.produce(records, LARGE, *BATCHES)
        store.broker.kill_and_restart()
        times.append(store.broker.server.start_seconds * 1e3)
        store.trim(records)
    return Figure(median(times))


def depth(plan: Plan) -> Family:
    little, much = amount(plan.scaled(LITTLE_BYTES)), amount(plan.scaled(MUCH_BYTES))

    def row(
        name: str, work: str, unit: str, measure: Callable[[float, Round], Figure], target: Target
    ) -> Row:
        sides = partial(measure, MUCH_BYTES), partial(measure, LITTLE_BYTES)
        return Row(name, f"{work}, {much} stored", f"Itself with {little}", unit, *sides, target)

    rows = [
        row("scale-stored-produce", "Produce 1 KiB", LARGE.unit, produce_onto, KEEPS_UP),
        row("scale-stored-consume", "Consume 1 KiB", LARGE.unit, consume_from, KEEPS_UP),
        row("restart", "Restart after `kill -9`", "ms", restart_with, Target("≤", 2)),
    ]
    method = [
        "Two brokers each have one `async` partition, which is filled once in batches of 64 KiB "
        f"and trimmed back after each load. A consumer reads the oldest {little} from the page "
        "cache.",
        f"Each kill comes straight after {amount(plan.scaled(TAIL_BYTES))} was acknowledged. A "
        "restart is timed until the broker logs that it is ready, and then every record must be "
        f"there. A round's figure is the median of {KILLS}.",
    ]
    most = plan.scaled(LITTLE_BYTES + MUCH_BYTES + 2 * BURST_BYTES)
    return Family("depth", "More stored data", method, rows, most)
