"""Each library's transactions and committed reads, checked against the command line."""

import pytest
from driver import LONG_TIMEOUT_MS, ClientError, each_library
from processes import eventually
from tidelog.v1 import transactions_pb2 as transactions

INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, PRODUCER_FENCED, LIBRDKAFKA_FENCED = 47, 48, 90, -144
FENCED = {INVALID_PRODUCER_EPOCH, PRODUCER_FENCED, LIBRDKAFKA_FENCED}

java_only = each_library(lambda library: library.name == "java")


@pytest.fixture(autouse=True)
def topics(broker):
    for topic in ("tides", "winds"):
        broker.cli("topic", "create", topic)


def begin(client, producer, value, topics=("tides",)):
    client.txn_begin(producer=producer)
    for topic in topics:
        client.txn_send(producer=producer, topic=topic, value=value)


def read(client, committed):
    return [it["value"] for it in client.read(topic="tides", offset=0, committed=committed)]


def status(broker):
    request = transactions.DescribeTransactionRequest(id="teller")
    return broker.transactions.DescribeTransaction(request).transaction


def refusal_to_commit(client, producer):
    with pytest.raises(ClientError) as caught:
        client.txn_end(producer=producer, commit=True)
    client.txn_close(producer)
    return caught.value.code


@each_library()
def test_only_committed_records_reach_a_committed_reader(broker, client):
    client.txn_init("ann", id="teller")
    for value, commit in [("first", True), ("dropped", False), ("second", True)]:
        before = broker.values("winds")
        begin(client, "ann", value, topics=("tides", "winds"))
        assert broker.values("winds") == before
        client.txn_end(producer="ann", commit=commit)
    client.txn_close("ann")

    assert broker.values("tides") == broker.values("winds") == ["first", "second"]
    broker.cli("produce", "tides", stdin="plain\n")
    assert read(client, committed=True) == ["first", "second", "plain"]
    assert read(client, committed=False) == ["first", "dropped", "second", "plain"]


@each_library(lambda library: library.tells_stable_offset)
def test_an_open_transaction_holds_back_only_committed_readers(broker, client):
    broker.cli("produce", "tides", stdin="before\n")
    client.txn_init("ann", id="teller")
    begin(client, "ann", "open")
    broker.cli("produce", "tides", stdin="behind\n")
    assert read(client, committed=True) == ["before"]
    assert read(client, committed=False) == ["before", "open", "behind"]
    client.txn_end(producer="ann", commit=False)
    client.txn_close("ann")


@each_library()
def test_a_newer_producer_fences_the_older_and_aborts_its_transaction(broker, client):
    client.txn_init("old", id="teller")
    begin(client, "old", "zombie")
    client.txn_init("new", id="teller")
    begin(client, "new", "alive")
    assert refusal_to_commit(client, "old") in FENCED
    client.txn_end(producer="new", commit=True)
    client.txn_close("new")
    assert broker.values("tides") == ["alive"]
    assert broker.values("tides", "--uncommitted") == ["zombie", "alive"]


@each_library()
def test_a_transaction_that_has_timed_out_cannot_commit(broker, client):
    client.txn_init("ann", id="teller", timeout=1000)
    # On a slow machine it may be the write that is too late.
    with pytest.raises(ClientError):
        begin(client, "ann", "late")
        eventually(lambda: status(broker).state, transactions.TRANSACTION_STATE_ABORTED)
        client.txn_end(producer="ann", commit=True)
    client.txn_close("ann")
    broker.cli("produce", "tides", stdin="behind\n")
    eventually(lambda: broker.values("tides"), ["behind"])
    assert status(broker).timeout_ms == 1000


@each_library()
def test_a_bookmark_moves_only_if_its_transaction_commits(broker, client):
    def relay(commit):
        route = {"group": "relays", "topic": "tides", "to": "winds"}
        return client.relay(id="teller", timeout=LONG_TIMEOUT_MS, commit=commit, **route)

    broker.cli("produce", "tides", stdin="a\nb\n")
    assert [relay(commit) for commit in (True, False, True)] == ["a", "b", "b"]
    assert broker.values("winds") == ["a", "b"]
    assert broker.bookmarks("relays") == {0: 2}


@java_only
def test_the_admin_client_describes_and_aborts_a_transaction(broker, client):
    broker.cli("produce", "tides", stdin="before\n")
    client.txn_init("ann", id="teller")
    assert client.list_transactions() == {"teller": "Empty"}
    begin(client, "ann", "stuck", topics=("tides", "winds"))
    assert client.list_transactions() == {"teller": "Ongoing"}

    native = status(broker)
    producer = {"producer_id": native.producer_id, "epoch": native.producer_epoch}
    facts = {"timeout": LONG_TIMEOUT_MS, "partitions": ["tides-0", "winds-0"]}
    assert client.describe_transaction(id="teller") == producer | facts
    assert client.describe_producers(topic="tides")[str(native.producer_id)] == 1

    client.abort_transaction(topic="tides", **producer)
    assert client.list_transactions() == {"teller": "CompleteAbort"}
    assert client.describe_producers(topic="winds") == {str(native.producer_id): -1}
    assert refusal_to_commit(client, "ann") == INVALID_TXN_STATE
    assert broker.values("winds") == []


@java_only
def test_the_admin_client_fences_a_producer(broker, client):
    client.txn_init("ann", id="teller")
    begin(client, "ann", "zombie")
    broker.cli("produce", "tides", stdin="behind\n")
    client.fence_producer(id="teller")
    assert broker.values("tides") == ["behind"]
    assert refusal_to_commit(client, "ann") == PRODUCER_FENCED
