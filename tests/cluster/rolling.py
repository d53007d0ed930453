"""Restarts each node of a cluster in turn with SIGTERM while clients work."""

from balance import wait_until_even
from http_writer import HttpWriter
from load import Load
from nodes import Cluster
from report import print_pause_heading, step


def run(cluster: Cluster, load: Load, writer: HttpWriter) -> None:
    print_pause_heading(load)
    for number, node in enumerate(cluster.nodes):
        writer.talk_to(cluster.nodes[number - 1])
        role = ", controller" if node.is_controller() else ""
        with step(f"{node.host}, led {node.partitions_led()}{role}", load):
            node.process.terminate()
            node.wait_for_clean_exit()
            # Every client must go on without the node, and not only wait until it is back.
            load.wait_for_round(load.rounds_begun)
            node.start()
            cluster.wait_until_whole()
    with step("the leaders return", load):
        shares = wait_until_even(cluster, load)
    print(f"  {shares}")
