"""Consumer groups: how soon partitions change hands, and what many members cost."""

import json
import time
from functools import cache

import crowd
import install
from loads import SETTLE_SECONDS, TOPIC
from model import Family, Figure, Plan, Round, Row, Side, Target, part
from process import BenchError, finish, running
from servers.probe import raw_ack_us
from servers.tidelog import tidelog

HANDOVERS = 200
# A handover may take this many idle round trips, and the syncs of the last commit and the leave.
HANDOVER_ROUND_TRIPS = 20
HANDOVER_SYNCS = 2
GROUPS = 100
MEMBERS_PER_GROUP = 10
LARGE_GROUP = 2000
# An idle member sends one heartbeat in this time, which is a third of its session.
HEARTBEAT_SECONDS = 10 / 3


def handover_count(plan: Plan) -> int:
    return plan.scaled(HANDOVERS, least=10)


@cache
def handover(round: Round) -> dict[str, Figure]:
    count = handover_count(round.plan)
    with tidelog(round) as broker:
        broker.create_topic("async", partitions=4)
        report = broker.ask("bench", "handover", TOPIC, "--handovers", count)
    sync = max(raw_ack_us(round, "ack-sync", count) - raw_ack_us(round, "ack", count), 0)
    if not report["unmoved_calm"]["samples"]:
        raise BenchError("no record was read between handovers; use a larger --scale")
    round_trip = report["round_trip"]["p50_us"]
    return {
        "time": Figure(report["p50_us"]),
        "budget": Figure(HANDOVER_ROUND_TRIPS * round_trip + HANDOVER_SYNCS * sync),
        "during": Figure(report["unmoved_during"]["p99_us"]),
        "calm": Figure(report["unmoved_calm"]["p99_us"]),
    }


def handovers(plan: Plan) -> Family:
    rows = [
        Row(
            "handover",
            "Handover p50 after a clean leave",
            f"{HANDOVER_ROUND_TRIPS} idle round trips and {HANDOVER_SYNCS} fdatasyncs",
            "µs",
            part(handover, "time"),
            part(handover, "budget"),
            needs=[install.probe],
        ),
        Row(
            "handover-unmoved",
            "Unmoved partitions' p99 during handovers",
            "Itself between them",
            "µs",
            part(handover, "during"),
            part(handover, "calm"),
            needs=[install.probe],
        ),
    ]
    method = [
        f"{handover_count(plan)} handovers, on an `async` topic of 4 partitions with 2,000 records "
        "a second."
    ]
    return Family("handovers", "Handovers", method, rows)


def groups_command(groups: int) -> tuple[object, ...]:
    return ("bench", "groups", TOPIC, "--groups", groups, "--members", MEMBERS_PER_GROUP)


@cache
def all_groups(round: Round) -> dict[str, Figure]:
    with tidelog(round) as broker:
        figures = {"empty": Figure(broker.server.memory_mib("RssAnon"))}
        command = broker.command(*groups_command(round.plan.scaled(GROUPS)), "--hold", "--json")
        # The members stay connected until the command's input ends.
        with running(*command) as members:
            assert members.stdout
            if line := members.stdout.readline():
                figures["time"] = Figure(json.loads(line)["seconds"] * 1e3)
                # The last commits come within a second.
                time.sleep(SETTLE_SECONDS)
                figures["cpu"] = Figure(broker.server.share_of_a_core(HEARTBEAT_SECONDS) * 1e3)
                figures["memory"] = Figure(broker.server.memory_mib("RssAnon"))
            finish(members)
    return figures


def fewer_groups(round: Round) -> Figure:
    with tidelog(round) as broker:
        return Figure(broker.ask(*groups_command(round.plan.scaled(GROUPS / 10)))["seconds"] * 1e3)


def many_groups(plan: Plan) -> Family:
    groups = plan.scaled(GROUPS)
    members = f"{groups * MEMBERS_PER_GROUP:,}"
    rows = [
        Row(
            "groups-time",
            f"{members} members in {groups} groups settle and read",
            "Itself with a tenth of the groups",
            "ms",
            part(all_groups, "time"),
            fewer_groups,
        ),
        Row(
            "groups-memory",
            f"Anonymous memory with {members} members",
            "Itself with none",
            "MiB",
            part(all_groups, "memory"),
            part(all_groups, "empty"),
        ),
        Row(
            "groups-cpu",
            f"CPU with {members} idle members",
            "One core",
            "ms/s",
            part(all_groups, "cpu"),
            lambda _: Figure(1e3),
        ),
    ]
    method = [f"Each group reads 10,000 records from {2 * MEMBERS_PER_GROUP} partitions."]
    return Family("groups", "Many groups", method, rows)


@cache
def joining(round: Round, protocol: str, members: int) -> dict[str, Figure]:
    with tidelog(round) as broker:
        broker.create_topic("async", partitions=members)
        time.sleep(SETTLE_SECONDS)
        with crowd.committing(broker.kafka_address) as calm:
            time.sleep(1)
        before = broker.server.cpu_seconds()
        crowd.fill(broker, protocol, "measured", members)
        cpu = broker.server.cpu_seconds() - before
        # A second group is filled for the commits, so that their CPU is not counted above.
        with crowd.committing(broker.kafka_address) as during:
            crowd.fill(broker, protocol, "beside", members)
    return {
        "cpu": Figure(cpu * 1e3),
        "during": Figure(max(during) * 1e3),
        "calm": Figure(max(calm) * 1e3),
    }


def large_group(plan: Plan) -> Family:
    many, few = plan.scaled(LARGE_GROUP, least=10), plan.scaled(LARGE_GROUP / 10)

    def figure(protocol: str, members: int, name: str) -> Side:
        return lambda round: joining(round, protocol, members)[name]

    rows = []
    for protocol in crowd.PROTOCOLS:
        rows += [
            Row(
                f"join-cpu-{protocol}",
                f"CPU for {many:,} members to join and settle, {protocol} protocol",
                "Itself with a tenth of the members",
                "ms",
                figure(protocol, many, "cpu"),
                figure(protocol, few, "cpu"),
                Target("≤", 20),
            ),
            Row(
                f"join-stall-{protocol}",
                f"Another group's slowest commit meanwhile, {protocol} protocol",
                "Itself in a quiet second",
                "ms",
                figure(protocol, many, "during"),
                figure(protocol, many, "calm"),
            ),
        ]
    method = [
        f"The members join over {crowd.CONNECTIONS} connections, and then send heartbeats until "
        "each has one partition. They read no records."
    ]
    return Family("large-group", "One large group", method, rows, warms_up=False)
