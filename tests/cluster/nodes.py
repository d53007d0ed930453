"""A cluster of `tidelog serve` processes, each on a loopback address of its own."""

import http.client
import json
import random
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from processes import DEADLINE_SECONDS, ENVIRONMENT, MORTAL, Failure, wait_until

SEEDS = 3
# These are below the range from which the system picks ports, so none is taken during a restart.
GRPC, PEER, KAFKA, HTTP = range(17470, 17474)


class Node:
    def __init__(self, command: list[str], secret: str, host: str, folder: Path) -> None:
        self.host = host
        self._command = [
            *command,
            f"--data-dir={folder / host}",
            f"--grpc={host}:{GRPC}",
            f"--peer={host}:{PEER}",
            f"--kafka={host}:{KAFKA}",
            f"--http={host}:{HTTP}",
        ]
        self._environment = {**ENVIRONMENT, "TIDELOG_CLUSTER_SECRET": secret}
        self._log = folder / f"{host}.log"
        self.start()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._run_begins_at = log.tell()
            self.process = subprocess.Popen(self._command, env=self._environment, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def wait_for_clean_exit(self) -> None:
        wait_until(f"the node at {self.host} has ended", lambda: self.process.poll() is not None)
        if self.process.returncode != 0:
            raise Failure(f"the node at {self.host} exited with {self.process.returncode}")

    def _log_of_run(self) -> bytes:
        with self._log.open("rb") as log:
            log.seek(self._run_begins_at)
            return log.read()

    def is_controller(self) -> bool:
        log = self._log_of_run()
        return log.rfind(b"is now the controller") > log.rfind(b"is no longer the controller")

    def elections_won(self) -> int:
        return self._log.read_bytes().count(b"is now the controller")

    @contextmanager
    def request(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        """Sends a GET, or a POST if there is a body, once and on a connection of its own."""
        connection = http.client.HTTPConnection(self.host, HTTP, timeout=DEADLINE_SECONDS)
        with closing(connection):
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
            yield connection.getresponse()

    def get(self, path: str) -> Any:
        with self.request(path) as response:
            return json.load(response)

    def _is_ready(self) -> bool:
        with self.request("/readyz") as response:
            return response.status == http.client.OK

    def partitions_led(self) -> int:
        status = self.get("/v1/cluster")
        return sum(node["leaders"] for node in status["nodes"] if node["id"] == status["node"])

    def sees_whole_cluster(self, size: int) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"the node at {self.host} has ended by itself")
        if b"listening" not in self._log_of_run() or not self._is_ready():
            return False
        status = self.get("/v1/cluster")
        states = [node["state"] for node in status["nodes"]]
        problems = [status[field] for field in ("under_replicated", "leaderless", "cut_off")]
        return states == ["up"] * size and not any(problems)


class Cluster:
    def __init__(self, binary: str, folder: Path, settings: list[str]) -> None:
        network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        hosts = [f"{network}.{number}" for number in range(1, 255)]
        seeds = ",".join(f"{host}:{PEER}" for host in hosts[:SEEDS])
        self.cli = [*MORTAL, binary]
        self._serve = [*self.cli, "serve", f"--seeds={seeds}", *(f"--set={it}" for it in settings)]
        self._secret = secrets.token_hex(16)
        self._unused_hosts = iter(hosts)
        self._folder = folder
        self.nodes: list[Node] = []
        for _ in range(SEEDS):
            self.add_node()

    def add_node(self) -> Node:
        node = Node(self._serve, self._secret, next(self._unused_hosts), self._folder)
        self.nodes.append(node)
        return node

    def remove_node(self, node: Node) -> None:
        self.run("cluster", "remove", f"{node.host}:{PEER}", "--yes")
        node.wait_for_clean_exit()
        self.nodes.remove(node)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def addresses(self, port: int) -> str:
        return ",".join(f"{node.host}:{port}" for node in self.nodes)

    def command(self, *arguments: str) -> list[str]:
        return [*self.cli, *arguments, f"--broker={self.addresses(GRPC)}"]

    def run(self, *arguments: str) -> str:
        """What `tidelog ARGUMENTS` prints. It must succeed."""
        try:
            result = subprocess.run(
                self.command(*arguments),
                env=ENVIRONMENT,
                capture_output=True,
                text=True,
                timeout=DEADLINE_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise Failure(f"`tidelog {' '.join(arguments)}` hung: {error.stderr!r}") from error
        if result.returncode != 0:
            raise Failure(f"`tidelog {' '.join(arguments)}` failed: {result.stderr}")
        return result.stdout

    def elections_won(self) -> int:
        return sum(node.elections_won() for node in self.nodes)

    def wait_until_whole(self) -> None:
        wait_until(
            "the cluster is whole",
            lambda: all(node.sees_whole_cluster(len(self.nodes)) for node in self.nodes),
        )
