"""What idempotence and transactions cost, and how long a commit takes beside Kafka's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import install
from loads import BURST_BYTES, LARGE, SMALL, TOPIC, Size, settle_pages, warm_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from rows.exchange import tidelog_endpoint
from servers import java, kafka
from servers.tidelog import tidelog

COMMIT_INTERVAL = "100ms"
TURN_MS = 1500
WARM_UP_TURNS = 5
# One alone spends too long waiting to give a JVM's compiler much to go on.
WARMING_PRODUCERS = 16
BUNDLED_COMMITS = 500


@dataclass(frozen=True)
class Load:
    size: Size
    durability: str
    partitions: int = 1
    flags: tuple[str, ...] = ()


@cache
def produce(load: Load, round: Round) -> dict[str, Figure]:
    with tidelog(round) as broker:
        broker.create_topic(load.durability, load.partitions)
        (settle_pages if load.durability == "sync" else warm_pages)(round)
        run = broker.produce(load.size.burst(round.plan), load.size, *load.flags)
    nanoseconds = (run.server_cpu + run.client_cpu) / run.records * 1e9
    return {"rate": load.size.throughput(run), "cpu": Figure(nanoseconds)}


def with_and_without(name: str, words: str, on: Load, off: Load) -> Iterator[Row]:
    for figure, suffix, work, unit in [
        ("rate", "", f"Produce {words}", on.size.unit),
        ("cpu", "-cpu", f"CPU per record of {words}", "ns"),
    ]:
        ours, theirs = part(partial(produce, on), figure), part(partial(produce, off), figure)
        target = Target("≥", 0.9) if figure == "rate" else None
        yield Row(name + suffix, work, "Itself without", unit, ours, theirs, target)


def overheads(plan: Plan) -> Family:
    default = Load(SMALL, "async")
    unnumbered = replace(default, flags=("--no-idempotence",))
    rows = list(with_and_without("idempotence", "100 B, idempotent", default, unnumbered))
    for size, partitions in product((LARGE, SMALL), (1, 6)):
        plain = Load(size, "sync", partitions)
        rows += with_and_without(
            f"txn-{size.name}-p{partitions}",
            f"{size.words} to {partitions} partition{'s' * (partitions > 1)}, in transactions",
            replace(plain, flags=("--commit-interval", COMMIT_INTERVAL)),
            plain,
        )
    method = [
        f"A run is {LARGE.burst(plan):,} records at 1 KiB or {SMALL.burst(plan):,} at 100 B. The "
        "idempotence rows have an `async` topic. Transactions go to a `sync` one, with a commit "
        f"every {COMMIT_INTERVAL}. CPU per record is the broker's and the client's together."
    ]
    title = "Idempotence and transactions"
    return Family("overheads", title, method, rows, plan.scaled(2 * BURST_BYTES))


@lasting
def brokers(round: Round) -> Iterator[tuple[java.JavaClients, dict[str, java.Endpoint]]]:
    with (
        java.java_clients() as clients,
        tidelog_endpoint(round, "sync") as ours,
        kafka.kafka(round.folder) as default,
        # This is flush.messages for every topic, the log of transactions included.
        kafka.kafka(round.folder, "log.flush.interval.messages=1") as flushing,
        default.fresh_topic(clients) as unflushed,
        flushing.fresh_topic(clients) as flushed,
    ):
        sides = {"java": ours, "kafka": unflushed, "flush": flushed}
        millis = round.plan.scaled(WARM_UP_TURNS * TURN_MS)
        for at in sides.values():
            clients.commit(at, SMALL.bytes, millis, WARMING_PRODUCERS)
        yield clients, sides


@cache
def commit_report(side: str, round: Round) -> Any:
    if side == "native":
        with tidelog(round) as broker:
            broker.create_topic("sync")
            load = ("--records", round.plan.scaled(BUNDLED_COMMITS), "--size", SMALL.bytes)
            return broker.ask("bench", "commit", TOPIC, *load)
    clients, sides = brokers(round)
    return clients.commit(sides[side], SMALL.bytes, round.plan.scaled(TURN_MS))


def commit_time(side: str, field: str, round: Round) -> Figure:
    return Figure(commit_report(side, round)[field])


def commits(plan: Plan) -> Family:
    pairs = [
        ("java", "Java client", "kafka", "Kafka, which does not fsync"),
        ("java", "Java client", "flush", "Kafka with `flush.messages=1`"),
        ("native", "bundled client", "java", "Itself with the Java client"),
    ]
    spans = [("whole", "", "Begin to commit"), ("alone", "commit_", "Commit alone")]
    rows = [
        Row(
            f"commit-{span}-{rank}-{ours}-{theirs}",
            f"{words} {rank}, {client}",
            yardstick,
            "µs",
            partial(commit_time, ours, f"{prefix}{rank}_us"),
            partial(commit_time, theirs, f"{prefix}{rank}_us"),
            needs=[install.kafka],
        )
        for span, prefix, words in spans
        for rank in ("p50", "p99")
        for ours, client, theirs, yardstick in pairs
    ]
    method = [
        "Transactions of one 100 B record, back to back. The Java client's servers last for all "
        f"rounds, and it warms up for {WARM_UP_TURNS} turns on each. A turn is "
        f"{plan.scaled(TURN_MS):,} ms, so the p99 of a slow one is its worst. Kafka answers a "
        "commit before it writes the markers, and the next transaction waits for them."
    ]
    return Family("commits", "Commits", method, rows)
