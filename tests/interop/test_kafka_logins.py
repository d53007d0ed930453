"""Logins that take more than one well-behaved, current client."""

import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer
from driver import PASSWORD
from processes import DEADLINE_SECONDS, eventually, output


@pytest.fixture
def broker(secure_broker):
    secure_broker.cli("topic", "create", "orders")
    secure_broker.add_user("app", "admin --topic orders")
    return secure_broker


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_kafka_python_2_0_logs_in(broker, pytestconfig, mechanism):
    script = Path(__file__).parent / "python" / "old_kafka_python.py"
    library = Path(pytestconfig.getoption("clients")) / "old-kafka-python"
    arguments = [broker.kafka, broker.ca, mechanism, "app", PASSWORD, "orders"]
    printed = output([sys.executable, script, *arguments], env={"PYTHONPATH": library})
    assert printed == "two teas\n"


class App:
    """A producer that keeps reconnecting, and the errors that it has met."""

    def __init__(self, broker, password):
        self.errors = []
        self.producer = Producer(
            {
                "bootstrap.servers": broker.kafka,
                "security.protocol": "SASL_SSL",
                "ssl.ca.location": broker.ca,
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.username": "app",
                "sasl.password": password,
                "reconnect.backoff.max.ms": 100,
                "error_cb": lambda error: self.errors.append(error.str()),
                "log_level": 0,
            }
        )

    def send(self, value):
        self.producer.produce("orders", value)
        assert self.producer.flush(DEADLINE_SECONDS) == 0

    def is_refused(self):
        self.producer.poll(0)
        return any("the password is wrong" in error for error in self.errors)


@pytest.mark.parametrize("stale", [PASSWORD, "never the password"])
def test_producers_with_a_stale_password_do_not_lock_out_one_with_the_new(broker, stale):
    others = [App(broker, stale) for _ in range(4)]
    if stale == PASSWORD:
        for app in others:
            app.send("before")
    broker.cli("user", "passwd", "app", "--password-stdin", stdin="high water")
    for app in others:
        app.producer.produce("orders", "refused")
    eventually(lambda: all(app.is_refused() for app in others), True)

    for _ in range(3):
        fifth = App(broker, "high water")
        fifth.send("after")
        assert not [error for error in fifth.errors if "SASL" in error]
    assert [it for it in broker.values("orders") if it != "before"] == ["after"] * 3
