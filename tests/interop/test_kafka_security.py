"""Kafka's clients over TLS, as users who have only the rights that docs/security.md asks for."""

import subprocess
import time

import pytest
from driver import EAGER, PASSWORD, ClientError, each_library, each_protocol
from processes import DEADLINE_SECONDS, eventually
from samples import record

CERTIFICATE = "certificate"
WAYS = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN", CERTIFICATE]
WRITE, READ, JOIN = "write --topic orders", "read --topic orders", "read --group billing"

TOPIC_AUTHORIZATION_FAILED, GROUP_AUTHORIZATION_FAILED = 29, 30
TRANSACTIONAL_ID_AUTHORIZATION_FAILED, SASL_AUTHENTICATION_FAILED = 53, 58
LIBRDKAFKA_AUTHENTICATION = -169

with_tls = each_library(lambda library: library.reads_pem)


@pytest.fixture
def broker(secure_broker):
    secure_broker.cli("topic", "create", "orders")
    return secure_broker


@pytest.fixture
def login(broker, authority):
    def login(user, way):
        if way == CERTIFICATE:
            return {"ca": broker.ca, "identity": authority.issue(user)}
        return broker.login(user, way)

    return login


def produce(client, value="two teas"):
    return client.produce(topic="orders", codec="none", records=[record(0, None, value)])


def code_of(call, *arguments, **fields):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **fields)
    return caught.value.code


def consume_in_group(broker, client, protocol):
    client.join("ann", group="billing", topic="orders", protocol=protocol)
    eventually(lambda: client.history(member="ann")["values"], ["two teas"])
    eventually(lambda: broker.bookmarks("billing"), {0: 1})
    client.leave("ann")


@with_tls
@pytest.mark.parametrize("way", WAYS)
def test_one_user_produces_and_another_consumes_in_a_group(broker, client, login, way):
    broker.add_user("till", WRITE)
    broker.add_user("clerk", READ, JOIN)
    client.login = login("till", way)
    assert produce(client) == [0]
    client.login = login("clerk", way)
    consume_in_group(broker, client, EAGER)


@each_library(lambda library: "consumer" in library.protocols)
def test_the_consumer_protocol_needs_no_more_rights(broker, client):
    broker.add_user("clerk", READ, JOIN)
    broker.cli("produce", "orders", stdin="two teas\n")
    client.login = broker.login("clerk")
    consume_in_group(broker, client, "consumer")


# kafka-python only logs the refusal, and tries again until it times out.
@each_library(lambda library: library.reads_pem and library.name != "kafka-python")
@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "PLAIN"])
def test_a_wrong_password_is_refused(broker, client, mechanism):
    broker.add_user("till", WRITE)
    client.login = broker.login("till", mechanism, password="slack water")
    if client.library.name == "confluent-kafka":
        assert code_of(produce, client) == LIBRDKAFKA_AUTHENTICATION
    else:
        assert code_of(client.list_topics) == SASL_AUTHENTICATION_FAILED


@with_tls
def test_a_reader_cannot_write_and_a_writer_cannot_read(broker, client):
    broker.add_user("till", WRITE)
    broker.add_user("clerk", READ)
    broker.cli("produce", "orders", stdin="a scone\n")
    client.login = broker.login("clerk")
    assert code_of(produce, client) == TOPIC_AUTHORIZATION_FAILED
    client.login = broker.login("till")
    assert code_of(client.read, topic="orders", offset=0) == TOPIC_AUTHORIZATION_FAILED
    assert broker.values("orders") == ["a scone"]


@each_protocol(lambda library: library.name in ("java", "confluent-kafka", "franz-go"))
def test_a_group_is_refused_without_a_right_on_it(broker, client, protocol):
    def failure():
        try:
            client.history(member="ann")
        except ClientError as error:
            return error

    broker.add_user("clerk", READ)
    client.login = broker.login("clerk")
    client.join("ann", group="billing", topic="orders", protocol=protocol)
    eventually(lambda: failure() is not None, True)
    # In the consumer protocol, librdkafka wraps it in a fatal error.
    error = failure()
    assert error.code == GROUP_AUTHORIZATION_FAILED or "Group authorization failed" in str(error)
    code_of(client.leave, "ann")
    client.members.clear()


@each_library(lambda library: library.name in ("java", "confluent-kafka", "franz-go"))
def test_a_transaction_needs_a_right_on_its_id_and_then_moves_a_bookmark(broker, client):
    broker.cli("topic", "create", "invoices")
    broker.cli("produce", "orders", stdin="two teas\n")
    broker.add_user("clerk", READ, JOIN, "write --topic invoices")
    client.login = broker.login("clerk")
    relay = {"id": "billing-1", "timeout": 600_000, "group": "billing", "commit": True}
    relay |= {"topic": "orders", "to": "invoices"}
    assert code_of(client.relay, **relay) == TRANSACTIONAL_ID_AUTHORIZATION_FAILED

    broker.grant("clerk", "write --txn billing-*")
    assert client.relay(**relay) == "two teas"
    assert broker.values("invoices") == ["two teas"]
    assert broker.bookmarks("billing") == {0: 1}


@each_library(lambda library: library.name in ("java", "franz-go"))
@pytest.mark.parametrize("rate", ["--produce-rate", "--fetch-rate"])
def test_a_quota_holds_a_client_back(broker, client, rate):
    value = "x" * 300_000
    broker.add_user("till", WRITE, READ)
    broker.cli("user", "alter", "till", rate, 100_000)
    client.login = broker.login("till")
    began = time.monotonic()
    for offset in range(2):
        assert produce(client, value if offset == 0 else "last") == [offset]
        assert len(client.read(topic="orders", offset=offset)) == 1
    # Of three seconds' worth, the burst covers one.
    assert time.monotonic() - began > 1.9


def kcat(broker, login, *flags, stdin=""):
    settings = {"ssl.ca.location": login["ca"], "fetch.wait.max.ms": 50}
    if identity := login.get("identity"):
        settings |= {"security.protocol": "SSL"}
        settings |= {"ssl.certificate.location": identity, "ssl.key.location": identity}
    else:
        settings |= {"security.protocol": "SASL_SSL", "sasl.mechanism": login["mechanism"]}
        settings |= {"sasl.username": login["user"], "sasl.password": login["password"]}
    command = ["kcat", "-b", broker.kafka, *(f"-X{key}={it}" for key, it in settings.items())]
    options = {"capture_output": True, "text": True, "timeout": DEADLINE_SECONDS}
    return subprocess.run([*command, *flags], input=stdin, **options)


@pytest.mark.parametrize("way", WAYS)
def test_kcat_produces_and_consumes_in_a_group(broker, login, way):
    broker.add_user("till", WRITE)
    broker.add_user("clerk", READ, JOIN)
    produced = kcat(broker, login("till", way), "-P", "-t", "orders", stdin="two teas\n")
    assert produced.returncode == 0, produced.stderr
    member = ["-Xauto.offset.reset=earliest", "-e", "-G", "billing", "orders"]
    consumed = kcat(broker, login("clerk", way), *member)
    assert consumed.stdout == "two teas\n", consumed.stderr
    assert broker.bookmarks("billing") == {0: 1}


@pytest.mark.parametrize(
    ("password", "complaint"),
    [("slack water", "SASL authentication error"), (PASSWORD, "Topic authorization failed")],
)
def test_kcat_says_why_it_is_refused(broker, password, complaint):
    broker.add_user("clerk", READ)
    login = broker.login("clerk", password=password)
    refused = kcat(broker, login, "-P", "-t", "orders", stdin="two teas\n")
    assert refused.returncode != 0
    assert complaint in refused.stderr
    assert broker.values("orders") == []
