"""Grows a cluster from three nodes to five while clients work, and shrinks it to three again."""

from balance import wait_until_even
from http_writer import HttpWriter
from load import Load
from nodes import Cluster
from report import print_pause_heading, step


def run(cluster: Cluster, load: Load, writer: HttpWriter) -> None:
    # The first controller is to leave, and the HTTP writer's node to stay.
    stays, _, controller = sorted(cluster.nodes, key=lambda node: node.is_controller())
    writer.talk_to(stays)
    print_pause_heading(load)

    with step("add two nodes", load):
        newcomer, _ = cluster.add_node(), cluster.add_node()
        shares = wait_until_even(cluster, load)
    print(f"  {shares}")
    for node, which in ((controller, "the first controller"), (newcomer, "a new node")):
        with step(f"remove {node.host}, {which}", load):
            cluster.remove_node(node)
            shares = wait_until_even(cluster, load)
        print(f"  {shares}")
