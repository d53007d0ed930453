"""What a real Prometheus knows after a client has done something to the broker."""

import json
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, suppress

from servers import ADMIN, DEADLINE_SECONDS, basic, output, samples, wait_for


class Growth:
    """How values change between a scrape before the `with` block and one after it."""

    def __init__(self, prometheus):
        self._prometheus = prometheus

    def __enter__(self):
        self.before = self._prometheus.next_scrape()
        return self

    def __exit__(self, *_):
        self.after = self._prometheus.next_scrape()

    def __getitem__(self, selector):
        expression = f"sum({selector}) or vector(0)"
        return self.after[expression] - self.before[expression]


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE_SECONDS)


def test_traffic_is_counted_for_the_topic_and_in_all(broker, prometheus):
    broker.add_topic("traffic")
    with Growth(prometheus) as growth:
        broker.cli("produce", "traffic", "-z", "none", stdin=("x" * 100 + "\n") * 50)
        broker.append("traffic", [{"value": "x" * 100}] * 10)
        broker.cli("consume", "traffic", "-e")
        broker.call("GET", "/v1/topics/traffic/records?limit=7")

    def count(name):
        own = growth[f'tidelog_topic_{name}_total{{topic="traffic"}}']
        assert own == growth[f"tidelog_{name}_total"]
        return own

    assert count("appended_records") == 60
    assert count("fetched_records") == 67
    assert 6000 < count("appended_bytes") < 12000
    assert count("fetched_bytes") > 6700
    stored = json.loads(broker.cli("topic", "describe", "traffic", "--json"))["bytes"]
    assert growth.after['tidelog_topic_stored_bytes{topic="traffic"}'] == stored

    requests = "tidelog_request_duration_seconds"
    assert growth[f'{requests}_count{{listener="grpc", kind="produce"}}'] >= 1
    for kind in ("produce", "fetch"):
        assert growth[f'{requests}_count{{listener="http", kind="{kind}"}}'] == 1
        assert growth[f'{requests}_sum{{kind="{kind}"}}'] > 0


def test_lag_is_in_records_and_seconds_whatever_the_groups_name(broker, prometheus):
    group = 'say "hi" \\n to C:\\'
    labels = f'{{group={json.dumps(group)}, topic="lag"}}'
    began = time.time()
    broker.add_topic("lag", [{"value": n, "partition": n % 2} for n in range(10)], partitions=2)
    appended = time.time()
    broker.commit(group, "lag", 1, 2)

    scrape = prometheus.next_scrape()
    assert scrape[f"tidelog_group_lag_records{labels}"] == 7
    age = scrape[f"tidelog_group_lag_seconds{labels}"]
    assert scrape.at - appended - 0.02 <= age <= time.time() - began + 0.02
    assert scrape["tidelog_worst_lag_seconds"] >= age

    broker.commit(group, "lag", 5, 5)
    scrape = prometheus.next_scrape()
    assert scrape[f"tidelog_group_lag_records{labels}"] == 0
    assert scrape[f"tidelog_group_lag_seconds{labels}"] == 0


def test_an_open_transaction_has_an_age_until_it_ends(binary, broker, prometheus):
    def age():
        return prometheus.next_scrape()["tidelog_oldest_transaction_seconds"]

    broker.add_topic("atomic")
    command = [binary, "produce", "atomic", "--atomic", "--txn-timeout=10m"]
    with subprocess.Popen(command, env=broker.client_env(), stdin=subprocess.PIPE) as producer:
        producer.stdin.write(b"held\n")
        producer.stdin.flush()
        wait_for("the transaction to open", lambda: age() > 0)
    assert producer.returncode == 0
    wait_for("the transaction to end", lambda: age() == 0)


def test_event_delay_is_from_a_batchs_latest_event(broker, prometheus):
    with Growth(prometheus) as growth:
        now = int(time.time())
        records = [{"value": "late", "event_time": (now - ago) * 1000} for ago in (9000, 1000)]
        broker.add_topic("late", records)
        taken = time.time() - now
    delay = "tidelog_event_delay_seconds"
    assert growth[f"{delay}_count"] == 1
    assert 999.99 <= growth[f"{delay}_sum"] <= 1000.01 + taken
    assert growth[f'{delay}_bucket{{le=~"300(.0)?"}}'] == 0
    assert growth[f'{delay}_bucket{{le=~"3600(.0)?"}}'] == 1


def test_each_lone_durable_append_takes_an_fsync(broker, prometheus):
    broker.add_topic("durable")
    with Growth(prometheus) as growth:
        for n in range(5):
            broker.append("durable", [{"value": n}])
    assert growth["tidelog_fsync_duration_seconds_count"] >= 5
    assert growth["tidelog_fsync_duration_seconds_sum"] > 0


def test_compaction_counts_what_it_frees(broker, prometheus):
    with Growth(prometheus) as growth:
        records = [{"key": "same", "value": "x" * 1000}] * 100
        broker.add_topic("compacted", records, settings={"cleanup.policy": "compact"})
        broker.cli("topic", "compact", "compacted")
    assert growth['tidelog_compactions_total{outcome="ok"}'] >= 1
    assert growth['tidelog_compactions_total{outcome="failed"}'] == 0
    assert growth["tidelog_compaction_seconds_total"] > 0
    assert 99_000 <= growth["tidelog_compaction_freed_bytes_total"] < 110_000


def test_a_user_over_its_quota_is_in_backpressure(broker, prometheus):
    broker.add_topic("paced")
    login = "Bearer " + broker.add_user("paced", "write --topic paced")
    broker.call("PATCH", "/v1/users/paced", {"produce_rate": 1000})

    def has_waited():
        # Each is two seconds' worth, so the second waits unless this machine stalls for one.
        broker.append("paced", [{"value": "x" * 2000}], login)
        return samples(broker.metrics())[waits] > 0

    waits = 'tidelog_backpressure_seconds_total{cause="quota"}'
    with Growth(prometheus) as growth:
        began = time.monotonic()
        wait_for("the quota to hold the user back", has_waited)
        taken = time.monotonic() - began
    assert 0 < growth[waits] <= taken
    assert growth['tidelog_backpressure_seconds_total{cause!="quota"}'] == 0


def test_connections_are_counted_while_they_are_open(broker, prometheus):
    def open_now():
        return prometheus.next_scrape()['tidelog_connections{listener="grpc"}']

    context = ssl.create_default_context(cafile=broker.ca)
    context.set_alpn_protocols(["h2"])
    with ExitStack() as peers:
        with Growth(prometheus) as growth:
            for _ in range(3):
                peer = connect(broker.address("grpc"))
                peers.enter_context(context.wrap_socket(peer, server_hostname="127.0.0.1"))
        assert growth['tidelog_connections_accepted_total{listener="grpc"}'] == 3
        assert growth.after['tidelog_connections{listener="grpc"}'] == 3
    wait_for("the connections to close", lambda: open_now() == 0)


def test_errors_are_counted_by_kind(broker, prometheus):
    stranger = "Bearer " + broker.add_user("stranger")
    with Growth(prometheus) as growth:
        with connect(broker.address("grpc")) as peer, suppress(ConnectionResetError):
            peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
            peer.recv(100)
        for _ in range(2):
            assert broker.request("GET", "/v1/topics/missing", login=ADMIN)[0] == 404
        assert broker.request("GET", "/v1/topics/first", login=stranger)[0] == 403
        assert broker.request("GET", "/v1/topics", login=basic("stranger", "wrong"))[0] == 401
    assert growth['tidelog_errors_total{kind="topic_not_found"}'] == 2
    assert growth['tidelog_errors_total{kind="permission_denied"}'] == 1
    assert growth['tidelog_login_failures_total{listener="http"}'] == 1
    assert growth['tidelog_tls_handshake_failures_total{listener="grpc"}'] == 1


def test_the_certificates_expiry_is_exported_and_sets_off_its_alert(prometheus, tls):
    end = output("openssl", "x509", "-noout", "-enddate", "-in", tls / "tls.crt")
    expiry = ssl.cert_time_to_seconds(end.strip().removeprefix("notAfter="))
    assert prometheus.next_scrape()["tidelog_tls_certificate_expiry_timestamp_seconds"] == expiry
    firing = 'ALERTS{alertname="TidelogCertificateExpiring", alertstate="firing"}'
    wait_for("the alert", lambda: prometheus.api("query", query=firing)["result"])
