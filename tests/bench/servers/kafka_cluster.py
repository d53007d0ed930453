"""Apache Kafka on three nodes, with default settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from model import Round
from servers.cluster import KAFKA, NODES, PEER, Cluster, Node, started
from servers.java import JavaClients
from servers.kafka import DEFAULT_JVM, READY, format_node

CLUSTERS_METHOD = (
    "Each side has three nodes on this machine and three copies of each partition, and runs while "
    "the other does not. Kafka's nodes are KRaft brokers and controllers in one, with a 1 GB G1 "
    "heap and `min.insync.replicas=2`. All else is the default, so Tidelog syncs before it "
    "acknowledges and Kafka does not."
)


class KafkaCluster(Cluster):
    name = "Kafka"


@contextmanager
def kafka_cluster(round: Round, admin: JavaClients, *settings: str) -> Iterator[KafkaCluster]:
    """Starts it with further `NAME=VALUE` settings."""

    def prepare(host: str, hosts: list[str], folder: Path) -> Node:
        voters = ",".join(f"{number}@{it}:{PEER}" for number, it in enumerate(hosts, 1))
        lines = [
            f"node.id={hosts.index(host) + 1}",
            f"listeners=PLAINTEXT://{host}:{KAFKA},CONTROLLER://{host}:{PEER}",
            f"controller.quorum.voters={voters}",
            f"default.replication.factor={NODES}",
            "min.insync.replicas=2",
        ]
        return Node(host, folder, format_node(folder, DEFAULT_JVM, [*lines, *settings]), READY)

    with started(round.folder, prepare) as nodes:
        yield KafkaCluster(nodes, admin)
