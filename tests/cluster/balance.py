"""Whether a cluster has spread its copies and leaders evenly, without being asked to."""

from statistics import mean

from load import Load
from nodes import Cluster
from processes import DEADLINE_SECONDS, Failure, holds_within

TOLERANCE = 0.1


def is_even(counts: list[int]) -> bool:
    return all(abs(count - mean(counts)) <= TOLERANCE * mean(counts) for count in counts)


def wait_until_even(cluster: Cluster, load: Load) -> str:
    """Waits until no copy is moving and each node has its share. Returns the shares in words."""
    shares = ""

    def has_settled() -> bool:
        nonlocal shares
        load.check()
        status = cluster.nodes[0].get("/v1/cluster")
        copies, leaders = ([it[key] for it in status["nodes"]] for key in ("replicas", "leaders"))
        shares = f"copies {copies}, leaders {leaders}, {status['moving']} moving"
        is_at_rest = not status["balancing"] and not status["moving"]
        return is_at_rest and is_even(copies) and is_even(leaders)

    cluster.wait_until_whole()
    if not holds_within(DEADLINE_SECONDS, has_settled):
        raise Failure(f"the nodes did not settle within {TOLERANCE:.0%} of the mean: {shares}")
    return shares
