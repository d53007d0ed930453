"""A real broker for each test, in a folder and on ports of its own, and clients aimed at it."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from tidelog.v1 import admin_pb2_grpc, groups_pb2_grpc, log_pb2_grpc, transactions_pb2_grpc

pytest.register_assert_rewrite("bank", "processes", "web")

from certificates import Authority  # noqa: E402
from driver import ADMIN, PASSWORD, Client, Driver  # noqa: E402
from processes import DEADLINE_SECONDS, JVM, output  # noqa: E402
from web import Api  # noqa: E402

PEER_HOST = "127.0.0.2"
CLUSTER_SECRET = "a secret for these tests"
ANY_PORTS = ("--grpc=localhost:0", "--http=127.0.0.1:0", "--kafka=localhost:0")


class Deadline(
    grpc.UnaryUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Gives every call the deadline."""

    def intercept_unary_unary(self, proceed, details, request):
        return proceed(details._replace(timeout=DEADLINE_SECONDS), request)

    intercept_stream_stream = intercept_unary_unary


def free_addresses(count):
    """Addresses for peer ports. No listener with port 0 is on their host, so none can take them."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((PEER_HOST, 0))) for _ in range(count)]
        return [f"{PEER_HOST}:{it.getsockname()[1]}" for it in sockets]


class Broker:
    """A `tidelog serve`, its command line, and the generated stubs of its services.

    With `nodes` above 1 it is the first node of a cluster, and the one that clients are given.
    """

    def __init__(self, binary, folder, flags=("--kafka=localhost:0",), nodes=1):
        self._binary = binary
        self._listeners = ("--grpc=localhost:0", "--http=127.0.0.1:0", *flags)
        self._environment = {}
        self._cli_environment = {}
        self._folder = folder
        self._log = folder / "log.jsonl"
        # Only a node that starts afterwards sees a change, and `restart` restarts only the first.
        self.delays_first_rebalance = False
        self.node_count = nodes
        self._peers = free_addresses(nodes) if nodes > 1 else []
        self._other_nodes = []

    def _serve(self, node, folder):
        environment = dict(self._environment)
        if not self.delays_first_rebalance:
            environment["TIDELOG_GROUPS_INITIAL_REBALANCE_DELAY"] = "0s"
        flags = ANY_PORTS if node else self._listeners
        if self._peers:
            environment["TIDELOG_CLUSTER_SECRET"] = CLUSTER_SECRET
            flags = (*flags, f"--peer={self._peers[node]}", f"--seeds={','.join(self._peers)}")
        command = [self._binary, "serve", "--set=log.format=json", *flags]
        folder.mkdir(exist_ok=True)
        with (folder / "log.jsonl").open("w") as log:
            return subprocess.Popen(command, cwd=folder, env=environment, stderr=log)

    def start(self):
        self.launch()
        self.connect()
        if self._peers:
            self.wait_for_every_node()

    def launch(self):
        if not self._other_nodes:
            others = range(1, len(self._peers))
            self._other_nodes = [self._serve(it, self._folder / f"node-{it}") for it in others]
        self._process = self._serve(0, self._folder)

    def connect(self):
        """Waits until it listens. A node of a cluster does not until a majority has started."""
        self.address, self.kafka, self.http = map(self._address, ("grpc", "kafka", "http"))
        # A pool of its own, or after a restart it would inherit the last channel's back-off.
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        channel = grpc.insecure_channel(self.address, options)
        channel = grpc.intercept_channel(channel, Deadline())
        self.admin = admin_pb2_grpc.AdminStub(channel)
        self.groups = groups_pb2_grpc.GroupsStub(channel)
        self.log = log_pb2_grpc.LogStub(channel)
        self.transactions = transactions_pb2_grpc.TransactionsStub(channel)

    def restart(self):
        """Kills it, and starts it where its clients will find it again."""
        self._kill_first_node()
        self._listeners = (f"--grpc={self.address}", f"--kafka={self.kafka}", f"--http={self.http}")
        self.launch()
        self.connect()

    def wait_for_every_node(self):
        self.cli("cluster", "status", "--wait", f"{DEADLINE_SECONDS}s")

    def kill(self):
        while self._other_nodes:
            node = self._other_nodes.pop()
            node.kill()
            node.wait()
        self._kill_first_node()

    def _kill_first_node(self):
        self._process.kill()
        self._process.wait()
        # pytest shows this only if the test fails.
        print(self._log.read_text())

    def cli(self, *arguments, stdin=""):
        command = [self._binary, *map(str, arguments)]
        return output(command, stdin, env={"TIDELOG_BROKER": self.address, **self._cli_environment})

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json"))

    def write(self, topic, records, *flags):
        lines = "".join(json.dumps(record) + "\n" for record in records)
        self.cli("produce", topic, "--format=records", *flags, stdin=lines)

    def read(self, topic):
        """The topic's records, with the fields that Kafka's clients see too."""
        fields = ("offset", "event_time", "key", "value", "headers")
        records = map(json.loads, self.cli("consume", topic, "-e", "--json").splitlines())
        return [{field: record[field] for field in fields} for record in records]

    def values(self, topic, *flags):
        return self.cli("consume", topic, "-e", *flags).splitlines()

    def partitions(self, topic):
        return self.json("topic", "describe", topic)["partitions"]

    def nodes(self):
        """The nodes by id, as `tidelog cluster status` describes them."""
        return {it["id"]: it for it in self.json("cluster", "status")["nodes"]}

    def bookmarks(self, group):
        offsets = self.json("group", "describe", group)["offsets"]
        return {it["partition"]: it["committed"] for it in offsets if it["committed"] is not None}

    def _address(self, listener):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            *whole_lines, _ = self._log.read_text().split("\n")
            for event in map(json.loads, whole_lines):
                if listener in event:
                    return event[listener]
            time.sleep(0.01)
        pytest.fail("the broker did not start")


class SecureBroker(Broker):
    """One with TLS and an admin, as whom its command line logs in. Its stubs do not."""

    def __init__(self, binary, folder, authority, nodes=1):
        super().__init__(binary, folder, nodes=nodes)
        self.ca = str(authority.certificate)
        identity = authority.issue("broker")
        self._environment = {
            "TIDELOG_AUTH_ADMIN_PASSWORD": PASSWORD,
            "TIDELOG_TLS_CERT_FILE": identity,
            "TIDELOG_TLS_KEY_FILE": identity,
            "TIDELOG_TLS_CLIENT_CA_FILE": self.ca,
        }
        self._cli_environment = {
            "TIDELOG_TLS_CA": self.ca,
            "TIDELOG_USER": ADMIN,
            "TIDELOG_PASSWORD": PASSWORD,
        }

    def add_user(self, name, *rules):
        """Makes a user who has PASSWORD, and rules such as "read --topic orders"."""
        self.cli("user", "create", name, "--password-stdin", stdin=PASSWORD)
        self.grant(name, *rules)

    def grant(self, user, *rules):
        for rule in rules:
            self.cli("acl", "grant", user, *rule.split())

    def login(self, user, mechanism="SCRAM-SHA-512", password=PASSWORD):
        """A driver's `login` field."""
        return {"ca": self.ca, "mechanism": mechanism, "user": user, "password": password}


def pytest_addoption(parser):
    parser.addoption("--binary", help="the absolute path of the tidelog binary")
    parser.addoption("--clients", help="the folder in which `run` has built the Kafka clients")
    parser.addoption("--kills", type=int, default=6, help="how many kills a bank must survive")
    parser.addoption("--nodes", type=int, default=1, help="how many nodes each test's broker has")


@pytest.fixture
def delays_first_rebalance():
    """The default wait would slow every test of a group. A module that wants it overrides this."""
    return False


@pytest.fixture
def broker(request, tmp_path, delays_first_rebalance):
    binary, nodes = map(request.config.getoption, ("binary", "nodes"))
    broker = Broker(binary, tmp_path, nodes=nodes)
    broker.delays_first_rebalance = delays_first_rebalance
    request.addfinalizer(broker.kill)
    broker.start()
    return broker


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def secure_broker(request, tmp_path_factory, authority):
    folder = tmp_path_factory.mktemp("secure")
    binary, nodes = map(request.config.getoption, ("binary", "nodes"))
    broker = SecureBroker(binary, folder, authority, nodes)
    request.addfinalizer(broker.kill)
    broker.start()
    return broker


@pytest.fixture
def api(broker):
    with Api(f"http://{broker.http}") as api:
        yield api


@pytest.fixture(scope="session")
def java(pytestconfig):
    """The command for a main class, of Kafka's or from java/."""
    built = Path(pytestconfig.getoption("clients"))
    return lambda main, jars="kafka": [*JVM, "-cp", f"{built}/classes:{built}/{jars}/*", main]


@pytest.fixture(scope="session")
def driver_commands(pytestconfig, java):
    go = Path(pytestconfig.getoption("clients")) / "go"
    python = Path(__file__).parent / "python"
    return {
        "java": java("Driver"),
        "java-2.1": java("Driver", jars="old-kafka"),
        "confluent-kafka": [sys.executable, python / "confluent_driver.py"],
        "kafka-python": [sys.executable, python / "kafka_python_driver.py"],
        "franz-go": [go, "franz-go"],
        "sarama": [go, "sarama"],
        "sarama-2.1": [go, "sarama", "2.1.0"],
    }


@pytest.fixture(scope="session")
def idle_drivers():
    """Drivers are kept from test to test, since a JVM is slow to start."""
    drivers = {}
    yield drivers
    for driver in drivers.values():
        driver.kill()


@pytest.fixture
def client(request, broker, driver_commands, idle_drivers):
    library = request.param
    driver = idle_drivers.pop(library, None) or Driver(driver_commands[library.name])
    client = Client(library, driver, broker.kafka)
    yield client
    if driver.is_busy or client.members or client.producers or client.readers:
        driver.kill()
    else:
        idle_drivers[library] = driver
