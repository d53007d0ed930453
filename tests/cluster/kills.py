"""Takes each node of a cluster away in turn while clients work, and brings it back."""

import signal
import statistics
import time
from dataclasses import dataclass

from load import Load
from nodes import Cluster, Node
from processes import holds_within
from report import print_row

# Kafka's clients may wait for a frozen node until their requests time out, after 30 s or more.
LONGEST_FREEZE_SECONDS = 8


@dataclass
class Outage:
    was_controller: bool
    partitions_led: int
    # For each client, from the signal until a later write was acknowledged in every partition.
    seconds: dict[str, float]


def take_away(node: Node, load: Load, freeze: bool) -> Outage:
    was_controller, partitions_led = node.is_controller(), node.partitions_led()
    began = time.monotonic()
    node.process.send_signal(signal.SIGSTOP if freeze else signal.SIGKILL)
    first_round = load.rounds_begun
    if freeze:
        holds_within(LONGEST_FREEZE_SECONDS, lambda: load.is_acknowledged(first_round))
        node.process.send_signal(signal.SIGCONT)
        load.wait_for_round(first_round)
    else:
        load.wait_for_round(first_round)
        node.process.wait()
        node.start()
    seconds = {name: at - began for name, at in load.acknowledged_at(first_round).items()}
    return Outage(was_controller, partitions_led, seconds)


def print_summary(outages: list[Outage]) -> None:
    for was_controller, which in ((True, "the controller"), (False, "another node")):
        rows = [it.seconds for it in outages if it.was_controller == was_controller]
        if rows:
            columns = [[row[name] for row in rows] for name in rows[0]]
            medians = [f"{statistics.median(column):.2f}" for column in columns]
            print_row(f"median of {len(rows)} for {which}", medians)
            print_row(f"worst of {len(rows)} for {which}", [f"{max(it):.2f}" for it in columns])


def run(cluster: Cluster, load: Load, kills: int, freeze: bool) -> None:
    outages, first_elections = [], cluster.elections_won()
    signal_name = "SIGSTOP" if freeze else "kill -9"
    print_row(f"Seconds from {signal_name} until writes resume", [it.name for it in load.clients])
    for number in range(kills):
        load.wait_for_round(load.rounds_begun)
        node = cluster.nodes[number % len(cluster.nodes)]
        outage = take_away(node, load, freeze)
        outages.append(outage)
        role = ", controller" if outage.was_controller else ""
        label = f"{number + 1:>3} {node.host}, led {outage.partitions_led}{role}"
        print_row(label, [f"{seconds:.2f}" for seconds in outage.seconds.values()])
        cluster.wait_until_whole()

    print_summary(outages)
    if freeze:
        print(
            f"A node was thawed once all writes had resumed, or after {LONGEST_FREEZE_SECONDS} s."
        )
    elections = cluster.elections_won() - first_elections
    lost = sum(outage.was_controller for outage in outages)
    print(f"A node became the controller {elections} times, after {lost} losses of the controller.")
