"""Three `tidelog serve` processes, each on a loopback address of its own."""

import http.client
import json
import random
import secrets
import subprocess
from pathlib import Path
from typing import Any

from processes import DEADLINE_SECONDS, ENVIRONMENT, MORTAL, Failure, wait_until

NODES = 3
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

    def _log_of_run(self) -> bytes:
        with self._log.open("rb") as log:
            log.seek(self._run_begins_at)
            return log.read()

    def is_controller(self) -> bool:
        log = self._log_of_run()
        return log.rfind(b"is now the controller") > log.rfind(b"is no longer the controller")

    def elections_won(self) -> int:
        return self._log.read_bytes().count(b"is now the controller")

    def get(self, path: str) -> Any:
        connection = http.client.HTTPConnection(self.host, HTTP, timeout=DEADLINE_SECONDS)
        try:
            connection.request("GET", path)
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def partitions_led(self) -> int:
        status = self.get("/v1/cluster")
        return sum(node["leaders"] for node in status["nodes"] if node["id"] == status["node"])

    def sees_whole_cluster(self) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"the node at {self.host} has ended by itself")
        if b"listening" not in self._log_of_run():
            return False
        status = self.get("/v1/cluster")
        states = [node["state"] for node in status["nodes"]]
        problems = [status[field] for field in ("under_replicated", "leaderless", "cut_off")]
        return states == ["up"] * NODES and not any(problems)


class Cluster:
    def __init__(self, binary: str, folder: Path, settings: list[str]) -> None:
        network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self._hosts = [f"{network}.{number + 1}" for number in range(NODES)]
        self.cli = [*MORTAL, binary]
        serve = [*self.cli, "serve", f"--seeds={self.addresses(PEER)}"]
        serve += [f"--set={setting}" for setting in settings]
        secret = secrets.token_hex(16)
        self.nodes = [Node(serve, secret, host, folder) for host in self._hosts]

    def addresses(self, port: int) -> str:
        return ",".join(f"{host}:{port}" for host in self._hosts)

    def command(self, *arguments: str) -> list[str]:
        return [*self.cli, *arguments, f"--broker={self.addresses(GRPC)}"]

    def run(self, *arguments: str) -> str:
        """What `tidelog ARGUMENTS` prints. It must succeed."""
        result = subprocess.run(
            self.command(*arguments),
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        if result.returncode != 0:
            raise Failure(f"`tidelog {' '.join(arguments)}` failed: {result.stderr}")
        return result.stdout

    def elections_won(self) -> int:
        return sum(node.elections_won() for node in self.nodes)

    def wait_until_whole(self) -> None:
        wait_until("the cluster is whole", lambda: all(n.sees_whole_cluster() for n in self.nodes))
