"""A filter beside filtering in the client, and look-ups beside those among a tenth of the keys."""

import json
import random
import time
from collections.abc import Iterator
from functools import cache, partial

from loads import SMALL, TOPIC, write_lines
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import Run, expect
from servers.tidelog import Tidelog, tidelog

FILTERED_RECORDS = 5_000_000
KEYS = 10_000_000
BATCH = "16KiB"
IDLE_SHARE = 0.05


def flight(number: int) -> str:
    """One in a hundred has a delay above 98."""
    fields = {
        "scheduled": f"2013-01-{random.randint(1, 31):02}T10:{random.randrange(60):02}:00Z",
        "carrier": random.choice(["AA", "B6", "DL", "UA"]),
        "flight": random.randrange(5000),
        "tailnum": f"N{random.randrange(99999)}",
        "origin": random.choice(["EWR", "JFK", "LGA"]),
        "dest": random.choice(["BOS", "MIA", "ORD"]),
        "distance": random.randrange(3000),
        "delay": number % 100,
    }
    return json.dumps(fields, separators=(",", ":"))


def filtered_records(plan: Plan) -> int:
    return plan.scaled(FILTERED_RECORDS / 100) * 100


@lasting
def with_flights(round: Round) -> Iterator[Tidelog]:
    values = write_lines(round.folder / "flights.jsonl", map(flight, range(10_000)))
    with tidelog(round) as broker:
        broker.create_topic("sync")
        broker.bench("produce", "--records", filtered_records(round.plan), "--values", values)
        yield broker


def sift(flags: tuple[str, ...], round: Round) -> Figure:
    run: Run = with_flights(round).bench("filter", "--field=delay", "--above=98", *flags)
    expect("records picked", run.records, filtered_records(round.plan) // 100)
    return Figure(filtered_records(round.plan) / run.seconds / 1e3)


def with_keys(keys: int, round: Round) -> Iterator[Tidelog]:
    count = round.plan.scaled(keys)
    with tidelog(round) as broker:
        broker.ask("topic", "create", TOPIC, "-p", 1, "--compact")
        broker.produce(count, SMALL, "--keys", count, "--batch-bytes", BATCH)
        time.sleep(2)
        while broker.server.share_of_a_core(1) > IDLE_SHARE:
            pass
        yield broker


TABLES = {keys: lasting(partial(with_keys, keys)) for keys in (KEYS, KEYS // 10)}


@cache
def look_up(keys: int, round: Round) -> dict[str, Figure]:
    broker = TABLES[keys](round)
    report = broker.ask("bench", "get", TOPIC, "--keys", round.plan.scaled(keys))
    return {"time": Figure(report["p50_us"]), "memory": Figure(broker.server.memory_mib("RssAnon"))}


def family(plan: Plan) -> Family:
    keys, fewer = f"{plan.scaled(KEYS):,} keys", "Itself with a tenth"
    many, few = partial(look_up, KEYS), partial(look_up, KEYS // 10)
    here, there = partial(sift, ()), partial(sift, ("--in-client",))
    rows = [
        Row(
            "filter",
            "Read through a 1% filter",
            "Filtering in the client",
            "k/s",
            here,
            there,
            Target(">", 1),
        ),
        Row(
            "get",
            f"Look-up p50, {keys}",
            fewer,
            "µs",
            part(many, "time"),
            part(few, "time"),
            Target("≤", 2),
        ),
        Row(
            "get-memory",
            f"Anonymous memory, {keys}",
            fewer,
            "MiB",
            part(many, "memory"),
            part(few, "memory"),
        ),
    ]
    method = [
        f"The filter goes through {filtered_records(plan):,} made-up flights of 138 B for their "
        "last field. The client has serde_json skip the other fields.",
        f"The look-ups are of random keys in one partition, with batches of {BATCH}, from the page "
        "cache, once the index has been made.",
    ]
    return Family("queries", "Filters and look-ups", method, rows, plan.scaled(3e9))
