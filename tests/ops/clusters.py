"""Clusters of real processes, started as the Helm chart and the compose file would start them.

Each node has a loopback address in place of its container's. That address replaces the node's name
and 0.0.0.0 in the environment, and the ports stay as they are.
"""

import json
import random
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack

import yaml

from pods import Pod
from servers import DEADLINE_SECONDS, DEPLOY, PASSWORD, ROOT, Broker, output, wait_for

# The network is random so that two runs on one machine keep apart.
NETWORK = f"127.{random.randrange(64, 255)}.{random.randrange(256)}"
ADDRESSES = [f"{NETWORK}.{n}" for n in range(1, 5)]
SECRET = "what the nodes know each other by"
# This is low enough for a node that has missed BACKLOG to need a moment to catch up.
MOVE_RATE = "1MiB"
BACKLOG = ["x" * 100_000] * 10

CHART = DEPLOY / "helm/tidelog"
REQUIRED_VALUES = {
    "image.repository": "example.com/you/tidelog",
    "secrets.cluster": "tidelog-cluster",
    "secrets.admin": "tidelog-admin",
    "secrets.tls": "tidelog-tls",
}
ZONE = "topology.kubernetes.io/zone"

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"(TIDELOG_\w+)=(\S+)", DOCKERFILE))
COMPOSE_FILE = ROOT / "docker/compose.cluster.yaml"
COMPOSE_CONFIG = [shutil.which("docker-compose"), "-f", COMPOSE_FILE, "config", "--format=json"]
COMPOSE_ENV = {"TIDELOG_CLUSTER_SECRET": SECRET, "TIDELOG_AUTH_ADMIN_PASSWORD": PASSWORD}


def helm_flags(values):
    return [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]


def render(values):
    """Returns the chart's objects by kind and name, for the release `log` in the namespace `ns`."""
    flags = helm_flags(REQUIRED_VALUES | values)
    text = output("helm", "template", "log", CHART, "--namespace=ns", *flags)
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(text)}


class Cluster(ExitStack):
    """A subclass has `spawn(n)`, which starts a node, and `is_ready(n)`."""

    def __init__(self, binary):
        super().__init__()
        self.binary, self.nodes = binary, {}

    def start(self, n):
        self.nodes[n] = self.enter_context(self.spawn(n))
        return self.nodes[n]

    def start_all(self, numbers=range(3)):
        for n in numbers:
            self.start(n)
        wait_for("the nodes to be ready", lambda: all(map(self.is_ready, self.nodes)))

    def status(self, n):
        return json.loads(self.nodes[n].call("GET", "/v1/cluster"))

    def check_addresses_and_logins(self):
        listeners = ("grpc", "kafka")
        told = {tuple(node[it] for it in listeners) for node in self.status(0)["nodes"]}
        assert told == {tuple(map(node.address, listeners)) for node in self.nodes.values()}
        for node in self.nodes.values():
            assert node.request("GET", "/v1/topics")[0] == 401
            assert not [it for it in node.events() if "TIDELOG_" in it["message"]]

    def restart_each_while_writing(self):
        """Goes on to the next node as soon as one is ready, and checks that this was safe."""
        self.nodes[0].add_topic("rolled", partitions=3)
        self.nodes[0].add_topic("backlog")
        brokers = ",".join(it.address("grpc") for it in self.nodes.values())
        with Writer(self.binary, self.nodes[0].client_env() | {"TIDELOG_BROKER": brokers}) as sent:
            for n in (2, 1, 0):
                assert self.nodes[n].terminate() == 0
                if n == 2:
                    self.nodes[0].cli("produce", "backlog", stdin="\n".join(BACKLOG))
                self.start(n)
                wait_for("the node to be ready", lambda n=n: self.is_ready(n))
                status = self.status(n)
                assert (status["under_replicated"], status["leaderless"]) == (0, 0)
        assert sent
        assert sorted(map(int, self.nodes[0].cli("consume", "rolled", "-e").split())) == sent
        assert self.nodes[0].cli("consume", "backlog", "-e").split() == BACKLOG


class Writer:
    """Writes numbers to the topic `rolled` during a `with` block, which is given their list."""

    def __init__(self, binary, env):
        command = [binary, "produce", "rolled"]
        self._process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, bufsize=0)
        self._sent, self._stop = [], threading.Event()
        self._thread = threading.Thread(target=self._write)

    def _write(self):
        while not self._stop.wait(0.02):
            self._process.stdin.write(b"%d\n" % len(self._sent))
            self._sent.append(len(self._sent))

    def __enter__(self):
        self._thread.start()
        return self._sent

    def __exit__(self, failure, *_):
        self._stop.set()
        self._thread.join()
        self._process.stdin.close()
        try:
            assert failure or self._process.wait(DEADLINE_SECONDS) == 0
        finally:
            self._process.kill()


class Release(Cluster):
    """The chart's pods, each in a zone of its own."""

    def __init__(self, binary, tls, root):
        super().__init__(binary)
        self._ca, self._root = tls / "ca.crt", root
        values = {"rackLabel": ZONE, "settings": {"cluster.move_rate": MOVE_RATE}}
        self.objects = render(values | {"backup.tokenSecret": "tidelog-backup"})
        self._set = self.objects["StatefulSet", "log"]["spec"]
        # As docs/deployment.md has them made.
        self.secrets = {
            "tidelog-cluster": {"secret": SECRET + "\n"},
            "tidelog-admin": {"password": PASSWORD + "\n"},
            "tidelog-tls": {it: (tls / it).read_text() for it in ("ca.crt", "tls.crt", "tls.key")},
        }
        self.pods = {}

    def env(self, n):
        name = rf"log-(\d)\.{self._set['serviceName']}\.ns\.svc\.cluster\.local"

        def place(value):
            value = re.sub(name, lambda it: ADDRESSES[int(it[1])], value)
            assert ".svc" not in value, "Kubernetes gives no pod this name"
            return value.replace("0.0.0.0", ADDRESSES[n])

        return {key: place(value) for key, value in self.pods[n].env.items()}

    def spawn(self, n):
        fields = {"metadata.name": f"log-{n}", f"metadata.labels['{ZONE}']": f"zone-{n}"}
        folder = self._root / f"log-{n}"
        self.pods[n] = Pod(self._set["template"], folder, self.secrets, fields)
        return Broker([self.binary, *self.pods[n].args], folder, self.env(n), self._ca)

    def passes(self, n, probe_name):
        probe = self.pods[n].container[probe_name]["httpGet"]
        assert (self.pods[n].listener(probe["port"]), probe["scheme"]) == ("http", "HTTPS")
        return self.nodes[n].request("GET", probe["path"])[0] == 200

    def is_ready(self, n):
        return self.passes(n, "readinessProbe")


class Compose(Cluster):
    """The services of docker/compose.cluster.yaml, as Compose itself reads them."""

    def __init__(self, binary, root):
        super().__init__(binary)
        self._root = root
        services = json.loads(output(*COMPOSE_CONFIG, env=COMPOSE_ENV))["services"]
        self.services = list(services.values())
        self._addresses = [f"{NETWORK}.{11 + n}" for n in range(len(services))]
        # Where each name, and each published port, leads.
        self._routes = {}
        for (name, service), address in zip(services.items(), self._addresses, strict=True):
            self._routes[f"{name}:"] = f"{address}:"
            for port in service["ports"]:
                self._routes[f"localhost:{port['published']}"] = f"{address}:{port['target']}"

    def spawn(self, n):
        service, folder = self.services[n], self._root / str(n)
        folder.mkdir(exist_ok=True)
        [volume] = service["volumes"]
        routes = self._routes | {"0.0.0.0": self._addresses[n], volume["target"]: f"{folder}/data"}
        pattern = "|".join(map(re.escape, routes))
        env = {
            key: re.sub(pattern, lambda it: routes[it[0]], value)
            for key, value in (IMAGE_ENV | service["environment"]).items()
        }
        assert env["TIDELOG_DATA_DIR"].startswith(str(folder))
        env |= {"TIDELOG_LOG_FORMAT": "json", "TIDELOG_CLUSTER_MOVE_RATE": MOVE_RATE}
        default = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
        return Broker([self.binary, *(service.get("command") or default)], folder, env, None)

    def is_ready(self, n):
        return self.nodes[n].request("GET", "/readyz")[0] == 200
