"""Three nodes beside three of Kafka's: losing a node, a rolling restart, and being idle."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import install
from loads import SETTLE_SECONDS, TOPIC
from measure import progress
from model import Family, Figure, Plan, Round, Row, Side, Target, lasting
from process import BenchError, expect
from producers import BUNDLED, JAVA, PRODUCERS_METHOD, WORDS, Producer, clients_of, producers
from rows.footprint import FILES_CLOSE_MS
from servers.cluster import NODES, Cluster, Launch, Node
from servers.java import Endpoint, JavaClients, java_clients
from servers.kafka_cluster import CLUSTERS_METHOD, kafka_cluster
from servers.tidelog_cluster import tidelog_cluster

FAILOVER_PARTITIONS = 1000
WARM_UP_WRITES = 10
# By whether the node is the controller: the end of a row's name, and the node in words.
VICTIMS = {False: ("", "a leader"), True: ("-controller", "a leader that is the controller")}

ROLLING_PARTITIONS = 12
WRITE_INTERVAL_MS = 20
WARM_UP_SECONDS = 5

IDLE_PARTITIONS = 10_000
# Kafka refuses to create 10,000 partitions in one request.
IDLE_TOPICS = 10
IDLE_SECONDS = 10
BUSY_SHARE = 0.05
LONGEST_SETTLING_SECONDS = 30

NEEDS = (install.kafka, install.librdkafka)


@lasting
def admin(round: Round) -> Iterator[JavaClients]:
    """Its JVM is small and compiles little, so as to leave the CPU to what is measured."""
    with java_clients("-Xms64m", "-XX:TieredStopAtLevel=1") as it:
        yield it


def count_stored(cluster: Cluster, at: Endpoint, writers: Sequence[Producer]) -> None:
    stored = int(cluster.admin.topic(at, "count", at.partitions)[-1])
    expect(f"records in {cluster.name}", stored, sum(it.sent for it in writers))


def peer_of(client: str) -> str:
    """Kafka has no bundled client, so that one is set beside the Java client."""
    return JAVA if client == BUNDLED else client


def write(writers: Sequence[Producer], partitions: Sequence[int]) -> None:
    for writer in writers:
        writer.send(partitions)
    for writer in writers:
        writer.flush()


def lose(
    cluster: Cluster, node: Node, how: signal.Signals, writers: Sequence[Producer]
) -> dict[str, float]:
    """For each client, the seconds until every partition that the node led has taken a record."""
    if not (led := cluster.partitions_led(node, TOPIC)):
        raise BenchError(f"{cluster.name}'s node at {node.host} leads nothing")
    began = time.monotonic()
    node.send(how)
    write(writers, led)
    seconds = {it.name: max(it.times[each][-1] for each in led) - began for it in writers}
    figures = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
    progress(f"{cluster.name}: {how.name} to the leader of {len(led)} partitions: {figures}")
    return seconds


@cache
def outages(round: Round, launch: Launch, how: signal.Signals) -> dict[bool, dict[str, float]]:
    """The seconds for each client, by whether the lost node was the controller."""
    with launch(round, admin(round)) as cluster:
        at = cluster.create_topic(TOPIC, round.plan.scaled(FAILOVER_PARTITIONS, least=NODES))
        names = clients_of(cluster) if how == signal.SIGKILL else [BUNDLED]
        with producers(cluster, at, names) as writers:

            def warm_up() -> None:
                cluster.wait_until_whole()
                cluster.return_leaders()
                for _ in range(WARM_UP_WRITES):
                    write(writers, range(at.partitions))
                time.sleep(SETTLE_SECONDS)
                write(writers, range(at.partitions))

            warm_up()
            controller = cluster.controller()
            other = next(node for node in cluster.nodes if node is not controller)
            seconds = {False: lose(cluster, other, how, writers)}
            other.kill()
            other.start()
            warm_up()
            controller = cluster.controller()
            seconds[True] = lose(cluster, controller, how, writers)
            controller.kill()
            count_stored(cluster, at, writers)
    return seconds


def outage(launch: Launch, how: signal.Signals, is_controller: bool, client: str) -> Side:
    return lambda round: Figure(outages(round, launch, how)[is_controller][client])


def failover(plan: Plan) -> Family:
    kills = [
        Row(
            f"failover-{client}{suffix}",
            f"`kill -9` of {victim}, {words}",
            f"Kafka, {WORDS[peer_of(client)]}",
            "s",
            outage(tidelog_cluster, signal.SIGKILL, is_controller, client),
            outage(kafka_cluster, signal.SIGKILL, is_controller, peer_of(client)),
            Target("≤", 1, "s"),
            NEEDS,
        )
        for is_controller, (suffix, victim) in VICTIMS.items()
        for client, words in WORDS.items()
    ]
    freezes = [
        Row(
            f"freeze-{BUNDLED}{suffix}",
            f"SIGSTOP of {victim}, {WORDS[BUNDLED]}",
            "Itself after `kill -9`",
            "s",
            outage(tidelog_cluster, signal.SIGSTOP, is_controller, BUNDLED),
            outage(tidelog_cluster, signal.SIGKILL, is_controller, BUNDLED),
            Target("≤", 3, "s"),
            NEEDS,
        )
        for is_controller, (suffix, victim) in VICTIMS.items()
    ]
    partitions = plan.scaled(FAILOVER_PARTITIONS, least=NODES)
    method = [
        CLUSTERS_METHOD,
        PRODUCERS_METHOD,
        f"The topic has {partitions:,} partitions, and each node leads a third. Each client first "
        f"writes to them all {WARM_UP_WRITES + 1} times. Straight after the signal, it sends one "
        "record to each partition that the node led. The time runs from the signal to the last of "
        "those acknowledgements.",
    ]
    rows = [*kills, *freezes]
    return Family("failover", "Losing a node", method, rows, partitions * 100e3, warms_up=False)


@contextmanager
def steady_load(writers: Sequence[Producer], partitions: int) -> Iterator[None]:
    stops = threading.Event()

    def feed(writer: Producer) -> None:
        while not stops.wait(WRITE_INTERVAL_MS / 1000):
            writer.send(range(partitions))

    feeders = [threading.Thread(target=feed, args=[it], daemon=True) for it in writers]
    for feeder in feeders:
        feeder.start()
    try:
        yield
    finally:
        stops.set()
    for feeder in feeders:
        feeder.join()


@cache
def restarts(round: Round, launch: Launch) -> dict[str, dict[str, float]]:
    """The errors and the longest pause of each client."""
    with launch(round, admin(round)) as cluster:
        at = cluster.create_topic(TOPIC, ROLLING_PARTITIONS)
        with producers(cluster, at, clients_of(cluster)) as writers:
            write(writers, range(at.partitions))
            with steady_load(writers, at.partitions):
                time.sleep(WARM_UP_SECONDS)
                began = time.monotonic()
                for node in cluster.nodes:
                    node.stop()
                    node.start()
                    cluster.wait_until_whole()
                cluster.return_leaders()
                time.sleep(SETTLE_SECONDS)
                ended = time.monotonic()
            for writer in writers:
                writer.finish()
                if writer.errors:
                    progress(f"{cluster.name}: the {writer.name} producer: {writer.errors[0]}")
            # A record that had an error may or may not be stored.
            if not any(it.errors for it in writers):
                count_stored(cluster, at, writers)
    pauses = {it.name: it.longest_pause(began, ended) for it in writers}
    figures = ", ".join(f"{name} {value:.2f} s" for name, value in pauses.items())
    progress(f"{cluster.name}: restarted in {ended - began:.1f} s, with pauses of: {figures}")
    return {"errors": {it.name: len(it.errors) for it in writers}, "pause": pauses}


def restart(launch: Launch, figure: str, client: str) -> Side:
    return lambda round: Figure(restarts(round, launch)[figure][client])


def rolling() -> Family:
    rows = [
        Row(
            f"rolling-{figure}-{client}",
            f"{what}, {words}",
            f"Kafka, {WORDS[peer_of(client)]}",
            target.unit,
            restart(tidelog_cluster, figure, client),
            restart(kafka_cluster, figure, peer_of(client)),
            target,
            NEEDS,
        )
        for figure, what, target in [
            ("errors", "Errors that reach the application", Target("≤", 0, "errors")),
            ("pause", "Longest pause", Target("≤", 0.5, "s")),
        ]
        for client, words in WORDS.items()
    ]
    method = [
        CLUSTERS_METHOD,
        PRODUCERS_METHOD,
        f"Each client writes to each of {ROLLING_PARTITIONS} partitions every {WRITE_INTERVAL_MS} "
        "ms. Each node in turn gets SIGTERM and is started again, and the next waits until every "
        "copy is in sync. At the end, the preferred leaders are elected. A pause is the time "
        "between two acknowledgements in one partition.",
    ]
    return Family("rolling", "A rolling restart", method, rows, warms_up=False)


def partitions_per_idle_topic(plan: Plan) -> int:
    return plan.scaled(IDLE_PARTITIONS / IDLE_TOPICS)


@cache
def at_rest(round: Round, launch: Launch) -> dict[str, list[float]]:
    """Each figure for each node."""
    with launch(round, admin(round)) as cluster:
        for number in range(IDLE_TOPICS):
            at = cluster.create_topic(f"{TOPIC}{number}", partitions_per_idle_topic(round.plan))
            cluster.admin.topic(at, "fill", at.partitions)
        cluster.wait_until_whole()
        deadline = time.monotonic() + round.plan.scaled(LONGEST_SETTLING_SECONDS)
        while max(cluster.shares_of_a_core(1)) > BUSY_SHARE and time.monotonic() < deadline:
            pass
        time.sleep(round.plan.scaled(FILES_CLOSE_MS) / 1000)
        shares = cluster.shares_of_a_core(round.plan.scaled(IDLE_SECONDS))
        figures = {
            "cpu": [100 * share for share in shares],
            "memory": [node.server.memory_mib("RssAnon") for node in cluster.nodes],
            "resident": [node.server.memory_mib("VmRSS") for node in cluster.nodes],
        }
    for name, each in figures.items():
        progress(f"{cluster.name}: each node's {name}: {', '.join(f'{it:.1f}' for it in each)}")
    return figures


def highest(launch: Launch, figure: str) -> Side:
    return lambda round: Figure(max(at_rest(round, launch)[figure]))


def idle(plan: Plan) -> Family:
    partitions = IDLE_TOPICS * partitions_per_idle_topic(plan)
    rows = [
        Row(
            f"nodes-{figure}",
            f"{words} of a node with {partitions:,} partitions",
            "Kafka",
            target.unit,
            highest(tidelog_cluster, figure),
            highest(kafka_cluster, figure),
            target,
            [install.kafka],
        )
        for figure, words, target in [
            ("memory", "Anonymous memory", Target("≤", 200, "MiB")),
            ("resident", "Resident memory", Target("≤", 200, "MiB")),
            ("cpu", "Idle CPU", Target("≤", 2, "% of a core")),
        ]
    ]
    method = [
        CLUSTERS_METHOD,
        f"The partitions are in {IDLE_TOPICS} topics, and each holds one record. The nodes get up "
        f"to {plan.scaled(LONGEST_SETTLING_SECONDS)} s to fall below {BUSY_SHARE:.0%} of a core, "
        f"and {plan.scaled(FILES_CLOSE_MS) / 1000:g} s more. Then their CPU is counted for "
        f"{plan.scaled(IDLE_SECONDS)} s, and their memory is read. A figure is the highest of the "
        "three nodes'.",
    ]
    return Family("nodes", "Three nodes at rest", method, rows, partitions * 100e3, warms_up=False)
