"""Takes each node of a cluster away in turn while clients work, and brings it back."""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from load import Load
from nodes import Cluster, Node
from processes import Failure, holds_within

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


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:<44}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def print_summary(outages: list[Outage]) -> None:
    for was_controller, which in ((True, "the controller"), (False, "another node")):
        rows = [it.seconds for it in outages if it.was_controller == was_controller]
        if rows:
            columns = [[row[name] for row in rows] for name in rows[0]]
            medians = [f"{statistics.median(column):.2f}" for column in columns]
            print_row(f"median of {len(rows)} for {which}", medians)
            print_row(f"worst of {len(rows)} for {which}", [f"{max(it):.2f}" for it in columns])


def run(options: argparse.Namespace, folder: Path, cleanup: ExitStack) -> None:
    cluster = Cluster(options.binary, folder, options.set)
    for node in cluster.nodes:
        cleanup.callback(node.kill)
    cluster.wait_until_whole()
    load = Load(cluster, options.classpath, folder)
    cleanup.callback(load.kill)
    load.wait_for_round(0)

    outages, first_elections = [], cluster.elections_won()
    signal_name = "SIGSTOP" if options.freeze else "kill -9"
    print_row(f"Seconds from {signal_name} until writes resume", [it.name for it in load.clients])
    for number in range(options.kills):
        load.wait_for_round(load.rounds_begun)
        node = cluster.nodes[number % len(cluster.nodes)]
        outage = take_away(node, load, options.freeze)
        outages.append(outage)
        role = ", controller" if outage.was_controller else ""
        label = f"{number + 1:>3} {node.host}, led {outage.partitions_led}{role}"
        print_row(label, [f"{seconds:.2f}" for seconds in outage.seconds.values()])
        cluster.wait_until_whole()

    print_summary(outages)
    if options.freeze:
        print(
            f"A node was thawed once all writes had resumed, or after {LONGEST_FREEZE_SECONDS} s."
        )
    elections = cluster.elections_won() - first_elections
    lost = sum(outage.was_controller for outage in outages)
    print(f"A node became the controller {elections} times, after {lost} losses of the controller.")
    records = load.finish()
    print(f"Each of {records} records was acknowledged, stored and read once, and in order.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/cluster/run", description=__doc__)
    parser.add_argument("--kills", type=int, default=6, help="how many times (default: 6)")
    parser.add_argument("--freeze", action="store_true", help="use SIGSTOP in place of kill -9")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for the nodes"
    )
    parser.add_argument("--binary", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--classpath", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="tidelog-cluster-"))
    try:
        with ExitStack() as cleanup:
            run(options, folder, cleanup)
    except Failure as failure:
        print(f"FAILED: {failure}\nThe logs and the data are in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
