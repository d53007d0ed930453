"""What is measured, in three suites. Each module describes the families of one subject."""

from model import Family, Plan
from rows import (
    cli,
    cluster,
    defaults,
    disk,
    flights,
    footprint,
    groups,
    queries,
    replication,
    scaling,
    security,
    streams,
    tail,
    throughput,
    transactions,
)


def suites(plan: Plan) -> dict[str, list[Family]]:
    return {
        "targets": [
            defaults.family(plan),
            throughput.family(plan),
            disk.sustained(plan),
            disk.waiters(plan),
            disk.acknowledgements(plan),
            tail.family(plan),
            footprint.idle(plan),
            footprint.start(),
            scaling.width(plan),
            scaling.depth(plan),
            flights.family(plan),
            cli.family(plan),
        ],
        "cluster": [
            replication.family(plan),
            cluster.failover(plan),
            cluster.rolling(),
            cluster.idle(plan),
        ],
        "extras": [
            footprint.growth(plan),
            groups.handovers(plan),
            groups.many_groups(plan),
            groups.large_group(plan),
            transactions.overheads(plan),
            transactions.commits(plan),
            security.family(plan),
            queries.family(plan),
            streams.family(plan),
        ],
    }
