"""Three nodes of either broker, each on a loopback address of its own.

Both kinds are managed through Kafka's admin client, so a row can treat them alike.
"""

import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from model import Round
from process import BenchError, Server, fresh_folder, serving, wait_until
from servers.java import Endpoint, JavaClients

NODES = 3
# These are below the range from which the system picks ports, so none is taken during a restart.
GRPC, PEER, KAFKA, HTTP = range(17470, 17474)
# A JVM reports the signal even after a clean stop.
CLEAN_EXITS = (0, 128 + signal.SIGTERM)


def fresh_hosts() -> list[str]:
    network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
    return [f"{network}.{number + 1}" for number in range(NODES)]


def addresses(hosts: Sequence[str], port: int) -> str:
    return ",".join(f"{host}:{port}" for host in hosts)


class Node:
    """A server that can be stopped, and started again with the same data."""

    server: Server

    def __init__(
        self,
        host: str,
        folder: Path,
        command: Sequence[object],
        ready: str,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.host = host
        self.folder = folder
        self._serve = partial(serving, folder, command, ready, env)
        self._life = ExitStack()

    def start(self) -> None:
        self.server = self._life.enter_context(self._serve())

    def send(self, number: signal.Signals) -> None:
        os.kill(self.server.pid, number)

    def stop(self) -> None:
        """Sends SIGTERM, and waits for the process to end cleanly."""

        def ending() -> os.waitid_result | None:
            return os.waitid(os.P_PID, self.server.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

        self.send(signal.SIGTERM)
        wait_until(f"the node at {self.host} has stopped", lambda: ending() is not None)
        ended = ending()
        assert ended
        self.kill()
        if ended.si_code != os.CLD_EXITED or ended.si_status not in CLEAN_EXITS:
            raise BenchError(f"the node at {self.host} did not stop cleanly: {ended}")

    def kill(self) -> None:
        self._life.close()


class Cluster:
    name: str

    def __init__(self, nodes: Sequence[Node], admin: JavaClients) -> None:
        self.nodes = nodes
        self.hosts = [node.host for node in nodes]
        self.kafka_address = addresses(self.hosts, KAFKA)
        self.admin = admin

    def cpu_seconds(self) -> float:
        return sum(node.server.cpu_seconds() for node in self.nodes)

    def shares_of_a_core(self, seconds: float) -> list[float]:
        before = [(node.server, node.server.cpu_seconds()) for node in self.nodes]
        time.sleep(seconds)
        return [(server.cpu_seconds() - earlier) / seconds for server, earlier in before]

    def create_topic(self, topic: str, partitions: int, *settings: str) -> Endpoint:
        """The topic has three copies. A run against it counts the CPU of all the nodes."""
        at = Endpoint(self.kafka_address, self, topic, partitions)
        self.admin.topic(at, "create", partitions, *settings)
        return at

    def controller(self) -> Node:
        return self.nodes[self.hosts.index(self.admin.replicas(self.kafka_address, "controller"))]

    def partitions_led(self, node: Node, topic: str) -> list[int]:
        leaders = self.admin.replicas(self.kafka_address, "leaders", topic).split()
        return [partition for partition, host in enumerate(leaders) if host == node.host]

    def wait_until_whole(self) -> None:
        self.admin.replicas(self.kafka_address, "await-in-sync", NODES)

    def return_leaders(self) -> None:
        self.admin.replicas(self.kafka_address, "return-leaders")


# This starts a cluster with no topics, and removes it afterwards.
Launch = Callable[[Round, JavaClients], AbstractContextManager[Cluster]]


@contextmanager
def started(parent: Path, prepare: Callable[[str, list[str], Path], Node]) -> Iterator[list[Node]]:
    """Makes each node from its host, all the hosts and its folder.

    The nodes start side by side, since none is ready until it has a majority.
    """
    hosts = fresh_hosts()
    with fresh_folder(parent) as folder, ExitStack() as cleanup:
        folders = [folder / host for host in hosts]
        for own in folders:
            own.mkdir()
        with ThreadPoolExecutor(NODES) as pool:
            nodes = list(pool.map(prepare, hosts, [hosts] * NODES, folders))
            for node in nodes:
                cleanup.callback(node.kill)
            list(pool.map(Node.start, nodes))
        yield nodes
