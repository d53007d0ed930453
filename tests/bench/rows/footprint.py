"""What a broker costs when it has nothing to do, and how soon it starts."""

import json
import time
from functools import cache

import install
from loads import LARGE, SETTLE_SECONDS, SMALL, TOPIC, amount, random_text, write_lines
from model import Family, Figure, Plan, Round, Row, Target, part
from process import Server, expect, output_of
from servers.kafka import kafka
from servers.redis import redis
from servers.tidelog import tidelog

PARTITIONS = 10_000
# The broker closes a file that has gone unused for this long.
FILES_CLOSE_MS = 10_500
IDLE_SECONDS = 3
STORED_BYTES = 10e9


def at_rest(server: Server) -> dict[str, Figure]:
    time.sleep(SETTLE_SECONDS)
    return {
        "cpu": Figure(100 * server.share_of_a_core(IDLE_SECONDS)),
        "resident": Figure(server.memory_mib("VmRSS")),
        "memory": Figure(server.memory_mib("RssAnon")),
        "descriptors": Figure(server.descriptors()),
    }


@cache
def empty(round: Round) -> dict[str, Figure]:
    with tidelog(round) as broker:
        return at_rest(broker.server)


def empty_redis(round: Round) -> Figure:
    with redis(round.folder) as peer:
        time.sleep(SETTLE_SECONDS)
        return Figure(peer.server.memory_mib("VmRSS"))


@cache
def many_partitions(round: Round) -> dict[str, Figure]:
    partitions, value = round.plan.scaled(PARTITIONS), random_text(SMALL.bytes)
    records = (json.dumps({"partition": each, "value": value}) for each in range(partitions))
    file = write_lines(round.folder / "one-each.jsonl", records)
    with tidelog(round) as broker:
        broker.create_topic("sync", partitions)
        output_of(*broker.command("produce", TOPIC, "--format", "records", "--file", file))
        filled = sum(each["records"] == 1 for each in broker.describe()["partitions"])
        expect("partitions that hold a record", filled, partitions)
        settle(broker.server)
        time.sleep(round.plan.scaled(FILES_CLOSE_MS) / 1000)
        return at_rest(broker.server)


def settle(server: Server) -> None:
    """An acknowledged record may be only in the journal, and its own file's sync still to come."""
    deadline = time.monotonic() + 30
    while server.share_of_a_core(0.5) > 0.05 and time.monotonic() < deadline:
        pass


def idle(plan: Plan) -> Family:
    resident = Row(
        "idle-memory",
        "Idle resident memory",
        "Redis",
        "MiB",
        part(empty, "resident"),
        empty_redis,
        Target("≤", 20, "MiB"),
        [install.redis],
    )
    crowded = [
        Row(
            f"partitions-{figure}",
            f"{words} with {plan.scaled(PARTITIONS):,} partitions",
            "Itself with none",
            unit,
            part(many_partitions, figure),
            part(empty, figure),
            target,
        )
        for figure, words, unit, target in [
            ("memory", "Anonymous memory", "MiB", Target("≤", 200, "MiB")),
            ("cpu", "Idle CPU", "% of a core", Target("<", 1, "% of a core")),
            ("descriptors", "Open descriptors", "", None),
        ]
    ]
    method = [
        "Each partition is `sync` and holds one record. Once the broker has finished writing, and "
        f"after {SETTLE_SECONDS} s more, its CPU is counted for {IDLE_SECONDS} s and the rest is "
        "read."
    ]
    rows = [resident, *crowded]
    return Family("idle", "At rest", method, rows, plan.scaled(PARTITIONS) * 8192, warms_up=False)


def start_tidelog(round: Round) -> Figure:
    with tidelog(round) as broker:
        broker.ask("health")
        return Figure(broker.server.start_seconds * 1e3)


def start_kafka(round: Round) -> Figure:
    with kafka(round.folder) as peer:
        return Figure(peer.server.start_seconds * 1e3)


def start() -> Family:
    row = Row(
        "start-kafka",
        "Start with no data",
        "Kafka",
        "ms",
        start_tidelog,
        start_kafka,
        Target("≤", 0.05),
        [install.kafka],
    )
    method = [
        "From starting the process until it logs that it is ready. Tidelog's time includes making "
        "its data folder, while Kafka's is formatted beforehand."
    ]
    return Family("start", "Starting", method, [row], warms_up=False)


@cache
def memory_growth(round: Round) -> dict[str, Figure]:
    """Ten equal loads, so that the two readings differ in nothing but how much is stored."""
    with tidelog(round) as broker:
        broker.create_topic("async")

        def after(loads: int) -> Figure:
            for _ in range(loads):
                broker.produce(round.plan.scaled(STORED_BYTES / 10 / LARGE.bytes), LARGE)
            time.sleep(SETTLE_SECONDS)
            return Figure(broker.server.memory_mib("RssAnon"))

        return {"early": after(1), "late": after(9)}


def growth(plan: Plan) -> Family:
    stored = plan.scaled(STORED_BYTES)
    row = Row(
        "memory-growth",
        f"Anonymous memory after {amount(stored)}",
        "Itself after a tenth of that",
        "MiB",
        part(memory_growth, "late"),
        part(memory_growth, "early"),
    )
    method = [f"Memory is read {SETTLE_SECONDS} s after the load ends."]
    return Family("growth", "Memory as data grows", method, [row], stored, warms_up=False)
