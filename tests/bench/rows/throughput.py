"""Bursts to one `async` partition, beside the peers and the raw limits, through both protocols."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial

import install
from loads import BURST_BYTES, LARGE, SMALL, Size, random_lines, settle_pages, warm_pages
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from rows.exchange import Exchange, tidelog_endpoint, with_bundled_client, with_kafka_tools
from servers import java, kafka, nats, redis
from servers.probe import raw_throughput
from servers.tidelog import tidelog

# The slower tools get fewer small records, so that each run takes a few seconds.
JAVA_SMALL_RECORDS = 5_000_000
REDIS_RECORDS = 2_000_000
NATS_RECORDS = 1_000_000
HALF_LOAD_MS = 3000
# The JVM's compiler goes by the number of calls, so the warm-up has many small requests too.
WARM_UP_MS = 10_000
WARM_UP_RATE = 20_000

FreshTopic = Callable[[Round], AbstractContextManager[java.Endpoint]]


def figures(size: Size, exchange: Exchange) -> dict[str, Figure]:
    produce, consume = size.throughput(exchange.produce), size.throughput(exchange.consume)
    return {"produce": produce, "consume": consume, "cpu": Figure(produce.cpu[0] + consume.cpu[0])}


@cache
def bundled(size: Size, round: Round) -> dict[str, Figure]:
    with tidelog(round) as broker:
        broker.create_topic("async")
        records = size.burst(round.plan)
        return figures(size, with_bundled_client(round, broker, records, "--size", size.bytes))


@cache
def of_redis(round: Round) -> dict[str, Figure]:
    records = round.plan.scaled(REDIS_RECORDS)
    with redis.redis(round.folder) as peer:
        warm_pages(round)
        added = peer.add(records, SMALL.bytes)
        os.sync()
        return figures(SMALL, Exchange(added, peer.read(records)))


@cache
def of_nats(round: Round) -> dict[str, Figure]:
    records = round.plan.scaled(NATS_RECORDS)
    with nats.nats(round.folder) as peer:
        warm_pages(round)
        published = peer.publish(records, SMALL.bytes)
        os.sync()
        return figures(SMALL, Exchange(published, peer.read(records, SMALL.bytes)))


def raw(mode: str, round: Round) -> Figure:
    return raw_throughput(round, mode, LARGE.burst(round.plan))


def java_records(size: Size, plan: Plan) -> int:
    return plan.scaled(JAVA_SMALL_RECORDS) if size == SMALL else size.burst(plan)


@lasting
def jvms(round: Round) -> Iterator[tuple[kafka.Kafka, java.JavaClients]]:
    with kafka.kafka(round.folder) as peer, java.java_clients() as clients:
        records = round.plan.scaled(WARM_UP_MS) * WARM_UP_RATE // 1000
        with peer.fresh_topic(clients) as at:
            clients.latency_ms(at, records, random_lines(round, SMALL), WARM_UP_RATE)
        for size in (SMALL, LARGE):
            with peer.fresh_topic(clients) as at:
                load = (java_records(size, round.plan), random_lines(round, size))
                with_kafka_tools(round, clients, at, *load)
        yield peer, clients


def kafka_endpoint(round: Round) -> AbstractContextManager[java.Endpoint]:
    peer, clients = jvms(round)
    return peer.fresh_topic(clients)


@cache
def kafka_tools(fresh_topic: FreshTopic, size: Size, round: Round) -> dict[str, Figure]:
    _, clients = jvms(round)
    load = (java_records(size, round.plan), random_lines(round, size))
    with fresh_topic(round) as at:
        return figures(size, with_kafka_tools(round, clients, at, *load))


def at_half_load(fresh_topic: FreshTopic, size: Size, round: Round) -> Figure:
    _, clients = jvms(round)
    most = kafka_tools(kafka_endpoint, size, round)["produce"].value / size.units_per_record
    rate = int(most / 2)
    records = max(rate * round.plan.scaled(HALF_LOAD_MS) // 1000, 1000)
    with fresh_topic(round) as at:
        settle_pages(round)
        percentiles = clients.latency_ms(at, records, random_lines(round, size), rate)
    return Figure(percentiles["99"], percentiles=percentiles)


def bundled_rows(verb: str, size: Size) -> Iterator[Row]:
    name, work = f"{verb}-{size.name}", f"{verb.title()} {size.words}"
    row = partial(Row, work=work, unit=size.unit, ours=part(partial(bundled, size), verb))
    yield row(
        f"{name}-kafka",
        yardstick="Kafka",
        theirs=part(partial(kafka_tools, kafka_endpoint, size), verb),
        target=Target("≥", 3 if size == SMALL else 2),
        needs=[install.kafka],
    )
    if size == SMALL:
        yield row(
            f"{name}-nats",
            yardstick="NATS JetStream",
            theirs=part(of_nats, verb),
            target=Target("≥", 10),
            needs=[install.nats_server, install.nats_cli],
        )
        yield row(
            f"{name}-redis",
            yardstick="Redis Streams",
            theirs=part(of_redis, verb),
            target=Target("≥", 10),
            needs=[install.redis],
        )
    else:
        yield row(
            f"{name}-raw",
            yardstick="Socket to file" if verb == "produce" else "`pread` to socket",
            theirs=partial(raw, "write" if verb == "produce" else "read"),
            target=Target("≥", 0.7),
            needs=[install.probe],
        )


def tool_rows(size: Size) -> Iterator[Row]:
    for figure, work, unit, target in [
        ("produce", "Produce", size.unit, Target("≥", 1.2)),
        ("consume", "Consume", size.unit, None),
        ("cpu", "Broker CPU to produce and consume", "s/GB", Target("≤", 0.5)),
    ]:
        yield Row(
            f"tools-{figure}-{size.name}",
            f"{work} {size.words}, Kafka's tools",
            "Kafka",
            unit,
            part(partial(kafka_tools, tidelog_endpoint, size), figure),
            part(partial(kafka_tools, kafka_endpoint, size), figure),
            target,
            [install.kafka],
        )
    yield Row(
        f"tools-p99-{size.name}",
        f"Acknowledgement p99 at half load, {size.words}, Kafka's tools",
        "Kafka",
        "ms",
        partial(at_half_load, tidelog_endpoint, size),
        partial(at_half_load, kafka_endpoint, size),
        Target("≤", 0.5),
        [install.kafka],
    )


def family(plan: Plan) -> Family:
    rows: list[Row] = []
    for size in (SMALL, LARGE):
        rows += [*bundled_rows("produce", size), *bundled_rows("consume", size), *tool_rows(size)]
    method = [
        "One client fills one partition with random values and no compression, and reads them back "
        "from the page cache. No side waits for an fsync, so Tidelog's topic is `async`. Unless a "
        "row says otherwise, Tidelog has its bundled client with batches of about 1 MiB, and each "
        "peer has its own tool.",
        f"A run at 1 KiB is {LARGE.burst(plan):,} records. At 100 B it is {SMALL.burst(plan):,} "
        f"with the bundled client, {java_records(SMALL, plan):,} with Kafka's tools, "
        f"{plan.scaled(REDIS_RECORDS):,} for Redis and {plan.scaled(NATS_RECORDS):,} for NATS.",
        kafka.METHOD,
        java.METHOD,
        "Half load is half of what Kafka took in the same round, for both brokers, with "
        f"`linger.ms=0`. It lasts {plan.scaled(HALF_LOAD_MS):,} ms, of which the first fifth is "
        "left out. The tool counts whole milliseconds from each send, not from when it was due.",
        nats.METHOD,
        redis.METHOD,
    ]
    return Family("throughput", "Throughput", method, rows, plan.scaled(3 * BURST_BYTES))
