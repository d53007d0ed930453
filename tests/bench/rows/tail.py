"""Readers at the end of a topic, while the broker has heavy work to do on another."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

from loads import LARGE, SMALL, TOPIC, amount, settle_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import BenchError, expect, finish, running
from servers.tidelog import Tidelog, tidelog

DURABILITIES = ("sync", "async")
RATE = 1000
WINDOW_MS = 4000
# `tidelog bench latency` waits this long before its first record.
HEAD_START_SECONDS = 0.1
PERCENTILES = {"50": "p50_us", "90": "p90_us", "99": "p99_us", "99.9": "p999_us"}
REPLAY_BYTES_PER_SECOND = 200e6
# A little more than the window takes, so that the replay covers all of it.
REPLAY_BYTES = 900e6
KEYS = 10_000_000
RECORDS_PER_KEY = 1.2
COMPACTED_VALUE_BYTES = 32
ATTEMPTS = 4
FLOODS = 4
# More than any disk takes during the window. The floods are stopped when that has ended.
FLOOD_BYTES = 20e9


@contextmanager
def tailing(broker: Tidelog, seconds: float) -> Iterator[Callable[[], dict[str, Figure]]]:
    """Starts a writer and a reader for each durability. What it gives waits for their figures."""
    records = max(int(seconds * RATE), 10)
    for topic in DURABILITIES:
        broker.create_topic(topic, topic=topic)
        # The first small appends have the broker make its journal, which is no part of this.
        broker.ask("bench", "produce", topic, "--records", min(records, 700), "--rate", RATE)
    load = ("--records", records, "--size", SMALL.bytes, "--rate", RATE, "--json")
    with ExitStack() as stack:
        readers = {
            topic: stack.enter_context(running(*broker.command("bench", "latency", topic, *load)))
            for topic in DURABILITIES
        }
        time.sleep(HEAD_START_SECONDS)
        yield lambda: {topic: latency(finish(reader)) for topic, reader in readers.items()}


def latency(output: str) -> Figure:
    report = json.loads(output)
    percentiles = {rank: report[field] for rank, field in PERCENTILES.items()}
    return Figure(percentiles["99"], percentiles=percentiles)


def window_seconds(plan: Plan) -> float:
    return plan.scaled(WINDOW_MS) / 1000


@cache
def undisturbed(round: Round) -> dict[str, Figure]:
    settle_pages(round)
    with tidelog(round) as broker, tailing(broker, window_seconds(round.plan)) as latencies:
        return latencies()


def evict_segments(broker: Tidelog) -> None:
    # Only clean pages can be dropped.
    os.sync()
    for path in broker.folder.rglob("*.log"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@cache
def replay(round: Round) -> dict[str, Figure]:
    records = round.plan.scaled(REPLAY_BYTES / LARGE.bytes)
    with tidelog(round) as broker:
        broker.create_topic("async")
        broker.produce(records, LARGE)
        evict_segments(broker)
        settle_pages(round)
        before = broker.server.bytes_read_from_disk()
        with tailing(broker, window_seconds(round.plan)) as latencies:
            run = broker.consume(records, "--rate", int(REPLAY_BYTES_PER_SECOND / LARGE.bytes))
            figures = latencies()
        cold = (broker.server.bytes_read_from_disk() - before) / (records * LARGE.bytes)
    if cold < 0.8:
        raise BenchError(f"only {cold:.0%} of the replay came from the disk; is --dir on one?")
    return figures | {"rate": Figure(LARGE.throughput(run).value)}


@contextmanager
def flooding(broker: Tidelog, round: Round) -> Iterator[Callable[[], Figure]]:
    """Starts the flood. What it gives tells the flood's rate so far."""
    load = ("--records", int(FLOOD_BYTES / LARGE.bytes), "--size", LARGE.bytes)
    broker.create_topic("sync", FLOODS)
    settle_pages(round)
    with running(*broker.command("bench", "produce", TOPIC, *load, "--producers", FLOODS)):
        began = time.monotonic()
        yield lambda: Figure(
            broker.describe()["records"] * LARGE.bytes / 1e6 / (time.monotonic() - began)
        )


@cache
def flood(round: Round) -> dict[str, Figure]:
    with (
        tidelog(round) as broker,
        flooding(broker, round) as rate,
        tailing(broker, window_seconds(round.plan)) as latencies,
    ):
        return latencies() | {"rate": rate()}


def flood_alone(round: Round) -> Figure:
    with tidelog(round) as broker, flooding(broker, round) as rate:
        time.sleep(window_seconds(round.plan))
        return rate()


def compacted_records(plan: Plan) -> int:
    return plan.scaled(KEYS * RECORDS_PER_KEY)


def compact_once(round: Round, window: float) -> dict[str, Figure]:
    keys, records = round.plan.scaled(KEYS), compacted_records(round.plan)
    with tidelog(round) as broker:
        # The topic becomes a compacted one only once it is full, or the cleaner would start early.
        broker.create_topic("async")
        load = ("--records", records, "--keys", keys, "--size", COMPACTED_VALUE_BYTES)
        broker.bench("produce", *load)
        os.sync()
        # The memory that filling it took is not the compaction's.
        broker.kill_and_restart()
        broker.expect_stored(records)
        settle_pages(round)
        before = peak = broker.server.memory_mib("RssAnon")
        with tailing(broker, window) as latencies:
            began = time.monotonic()
            broker.ask("topic", "alter", TOPIC, "-c", "cleanup.policy=compact", "--yes")
            with running(*broker.command("topic", "compact", TOPIC, "--json")) as command:
                while command.poll() is None:
                    peak = max(peak, broker.server.memory_mib("RssAnon"))
                    time.sleep(0.02)
                seconds, report = time.monotonic() - began, json.loads(finish(command))
            figures = latencies()
    expect("records after compaction", report["records_after"], keys)
    values = {"seconds": seconds, "window": window, "peak": peak, "before": before}
    return figures | {name: Figure(value) for name, value in values.items()}


@dataclass
class Estimate:
    seconds: float


@lasting
def compaction_estimate(round: Round) -> Iterator[Estimate]:
    yield Estimate(window_seconds(round.plan))


@cache
def compaction(round: Round) -> dict[str, Figure]:
    """The readers are told in advance how long to go on, so they go by the previous compaction.
    Too long a window would dilute their p99, and too short a one would miss a part of the work."""
    estimate = compaction_estimate(round)
    for _ in range(ATTEMPTS):
        window = 0.9 * estimate.seconds
        figures = compact_once(round, window)
        estimate.seconds = figures["seconds"].value
        if 0.6 * estimate.seconds - HEAD_START_SECONDS <= window <= 1.15 * estimate.seconds:
            return figures
    raise BenchError(f"{ATTEMPTS} compactions took times too different for readers to cover one")


def family(plan: Plan) -> Family:
    keys = f"{plan.scaled(KEYS):,} keys"
    rows = [
        Row(
            f"tail-{name}-{durability}",
            f"Tail p99 during {words}, `{durability}`",
            "Itself undisturbed",
            "µs",
            part(measure, durability),
            part(undisturbed, durability),
            Target("≤", 2),
        )
        for name, words, measure in [
            ("replay", "a cold replay", replay),
            ("compaction", "a compaction", compaction),
        ]
        for durability in DURABILITIES
    ]
    rows += [
        Row(
            f"tail-flood-{durability}",
            f"Tail p99 during a flood of writes, `{durability}`",
            "Itself undisturbed",
            "µs",
            part(flood, durability),
            part(undisturbed, durability),
        )
        for durability in DURABILITIES
    ]
    rows += [
        Row(
            "tail-flood-rate",
            "That flood's rate",
            "Itself with no tail",
            LARGE.unit,
            part(flood, "rate"),
            flood_alone,
        ),
        Row(
            "tail-replay-rate",
            "That replay's rate",
            "The rate asked for",
            LARGE.unit,
            part(replay, "rate"),
            lambda _: Figure(REPLAY_BYTES_PER_SECOND / 1e6),
            Target("≥", 0.95),
        ),
        Row(
            "tail-compaction-time",
            f"Compaction of {keys}",
            "How long the tails were timed",
            "s",
            part(compaction, "seconds"),
            part(compaction, "window"),
            Target("<", 15, "s"),
        ),
        Row(
            "tail-compaction-memory",
            f"Peak anonymous memory while compacting {keys}",
            "Itself before",
            "MiB",
            part(compaction, "peak"),
            part(compaction, "before"),
        ),
    ]
    method = [
        f"A `sync` and an `async` topic each get {RATE:,} records of 100 B a second, at the same "
        "time. A record's latency runs from when it was due to be sent until a reader has it. "
        f"Undisturbed and during the replay, they are timed for {window_seconds(plan):g} s.",
        f"The replay reads {amount(plan.scaled(REPLAY_BYTES))} of 1 KiB records that were dropped "
        "from the page cache, and fails unless the broker read them from the disk.",
        f"The flood is {FLOODS} producers that send 1 KiB records to a `sync` topic flat out.",
        f"The compaction has {compacted_records(plan):,} records of {COMPACTED_VALUE_BYTES} B with "
        f"{keys}, and the default memory budget.",
    ]
    return Family("tail", "Tail readers", method, rows, plan.scaled(8e9))
