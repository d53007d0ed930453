import pytest

pytest.register_assert_rewrite("clusters", "pods", "servers")

from clusters import ADDRESSES, Release  # noqa: E402
from servers import PASSWORD, Broker, Prometheus, output  # noqa: E402

# As in docs/monitoring.md.
SCRAPER_RULES = ("describe --topic *", "describe --group *", "describe --txn *")


def pytest_addoption(parser):
    parser.addoption("--binary", help="the absolute path of the tidelog binary")


@pytest.fixture(scope="session")
def binary(pytestconfig):
    return pytestconfig.getoption("binary")


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A folder with ca.crt, and with tls.crt and tls.key for loopback, which last a week."""
    folder = tmp_path_factory.mktemp("tls")
    config = folder / "openssl.cnf"
    config.write_text("[req]\ndistinguished_name = name\n[name]\n")

    def issue(name, extensions, *signer):
        output(
            *["openssl", "req", "-x509", "-config", config, "-days", "7", "-subj", f"/CN={name}"],
            *["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
            *["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt", *signer],
            *[word for it in extensions for word in ("-addext", it)],
        )

    issue("ca", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"])
    signer = ["-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"]
    issue(
        "tls",
        ["subjectAltName=" + ",".join(f"IP:{it}" for it in ("127.0.0.1", *ADDRESSES))],
        *signer,
    )
    return folder


@pytest.fixture(scope="session")
def start_broker(binary, tls, tmp_path_factory):
    def start(*settings):
        command = [binary, "serve", "--grpc=127.0.0.1:0", "--kafka=off", "--http=127.0.0.1:0"]
        files = (f"tls.cert_file={tls / 'tls.crt'}", f"tls.key_file={tls / 'tls.key'}")
        command += [f"--set={it}" for it in ("log.format=json", *files, *settings)]
        env = {"TIDELOG_AUTH_ADMIN_PASSWORD": PASSWORD}
        return Broker(command, tmp_path_factory.mktemp("broker"), env, tls / "ca.crt")

    return start


@pytest.fixture(scope="session")
def broker(start_broker):
    """It is shared, since Prometheus takes seconds to begin scraping. It has every metric."""
    # One test keeps connections open without logging in.
    with start_broker("auth.login_timeout=10m") as broker:
        broker.add_topic("first", [{"value": "read"}, {"value": "unread"}])
        broker.commit("first", "first", 1)
        broker.call("POST", "/v1/queues", {"name": "first", "topic": "first"})
        yield broker


@pytest.fixture(scope="session")
def prometheus(broker, tmp_path_factory):
    token = broker.add_user("prometheus", *SCRAPER_RULES)
    with Prometheus(tmp_path_factory.mktemp("prometheus"), [broker], token) as prometheus:
        # A rate needs two.
        prometheus.next_scrape()
        prometheus.next_scrape()
        yield prometheus


@pytest.fixture(scope="session")
def cluster(binary, tls, tmp_path_factory):
    """The chart's three nodes. It is shared, so each test leaves all three ready."""
    with Release(binary, tls, tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_all()
        cluster.nodes[0].add_topic("first", [{"value": "read"}, {"value": "unread"}])
        cluster.nodes[0].commit("first", "first", 1)
        cluster.nodes[0].call("POST", "/v1/queues", {"name": "first", "topic": "first"})
        yield cluster


@pytest.fixture(scope="session")
def cluster_prometheus(cluster, tmp_path_factory):
    token = cluster.nodes[0].add_user("prometheus", *SCRAPER_RULES)
    folder = tmp_path_factory.mktemp("prometheus")
    with Prometheus(folder, list(cluster.nodes.values()), token) as prometheus:
        prometheus.next_scrape()
        prometheus.next_scrape()
        yield prometheus
