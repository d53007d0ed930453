"""Tidelog on three nodes, with default settings."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import OK, HTTPConnection
from pathlib import Path

from model import Round
from process import START_SECONDS, wait_until
from servers.cluster import GRPC, HTTP, KAFKA, NODES, PEER, Cluster, Node, addresses, started
from servers.java import JavaClients

PORTS = {"grpc": GRPC, "peer": PEER, "kafka": KAFKA, "http": HTTP}


def get(node: Node, path: str) -> bytes | None:
    """Gives the body, unless the request is refused."""
    with closing(HTTPConnection(node.host, HTTP, timeout=START_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read() if response.status == OK else None


def sees_whole_cluster(node: Node) -> bool:
    if get(node, "/readyz") is None or not (body := get(node, "/v1/cluster")):
        return False
    status = json.loads(body)
    problems = [status[field] for field in ("under_replicated", "leaderless", "cut_off")]
    return [it["state"] for it in status["nodes"]] == ["up"] * NODES and not any(problems)


class TidelogCluster(Cluster):
    name = "Tidelog"

    def __init__(self, nodes: Sequence[Node], admin: JavaClients, binary: Path) -> None:
        super().__init__(nodes, admin)
        self._binary = binary

    def command(self, *words: object) -> tuple[object, ...]:
        return (self._binary, *words, "--broker", addresses(self.hosts, GRPC))

    def wait_until_whole(self) -> None:
        """Asks over HTTP, since Kafka's protocol does not show the coordinators' logs."""
        wait_until("the cluster is whole", lambda: all(map(sees_whole_cluster, self.nodes)))


@contextmanager
def tidelog_cluster(round: Round, admin: JavaClients, *settings: str) -> Iterator[TidelogCluster]:
    """Starts it with further `NAME=VALUE` settings."""
    secret = {"TIDELOG_CLUSTER_SECRET": secrets.token_hex(16)}

    def prepare(host: str, hosts: list[str], folder: Path) -> Node:
        flags = [f"--{name}={host}:{port}" for name, port in PORTS.items()]
        flags += [f"--set={it}" for it in ("log.format=json", *settings)]
        command = (round.plan.binary, "serve", f"--seeds={addresses(hosts, PEER)}", *flags)
        return Node(host, folder, command, '"grpc":', secret)

    with started(round.folder, prepare) as nodes:
        cluster = TidelogCluster(nodes, admin, round.plan.binary)
        cluster.wait_until_whole()
        yield cluster
