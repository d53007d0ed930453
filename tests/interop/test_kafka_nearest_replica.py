"""A consumer that names its rack reads from the follower there (KIP-392)."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from cluster import start_cluster
from confluent_kafka import Producer
from driver import each_library
from processes import DEADLINE_SECONDS, eventually

pytestmark = each_library(lambda library: library.name in ("java", "confluent-kafka"))

FETCHED = r'^tidelog_topic_fetched_records_total\{topic="tides"\} (\S+)$'


@pytest.fixture
def replicas(request, tmp_path):
    """The nodes that keep the topic `tides`: its leader, and then its two followers."""
    nodes = start_cluster(request, tmp_path)
    nodes[1].cli("topic", "create", "tides")
    [partition] = nodes[1].partitions("tides")
    assert partition["leader"] == partition["replicas"][0]
    return [nodes[id] for id in partition["replicas"]]


@pytest.fixture
def broker(replicas):
    return replicas[0]


@pytest.fixture
def near(replicas):
    """The follower in the consumer's rack."""
    return replicas[2]


def served(replicas):
    """How many records each node has given to consumers, by its own metrics."""

    def count(node):
        reply = httpx.get(f"http://{node.http}/metrics", timeout=DEADLINE_SECONDS, trust_env=False)
        return float(re.search(FETCHED, reply.text, re.MULTILINE)[1])

    return [count(node) for node in replicas]


def write(broker, numbers):
    values = [str(it) for it in numbers]
    broker.cli("produce", "tides", stdin="\n".join(values))
    return values


def expect(client, values):
    """Checks that these are the reader's next values."""
    seen = []

    def has_enough():
        seen.extend(client.poll(reader="ann"))
        return len(seen) >= len(values)

    eventually(has_enough, True)
    assert seen == values


def test_the_follower_in_the_rack_serves_until_it_is_killed(broker, replicas, near, client):
    stored = write(broker, range(100))
    client.open_reader("ann", topic="tides", offset=0, rack=near.rack, committed=False)
    expect(client, stored)
    expect(client, write(broker, range(100, 200)))
    assert served(replicas) == [0, 0, 200]

    before = write(broker, range(200, 300))
    near.kill()
    after = write(broker, range(300, 400))
    expect(client, before + after)
    by_leader, by_other_follower = served(replicas[:2])
    assert by_leader >= len(after)
    assert by_other_follower == 0
    client.close_reader("ann")


def test_the_follower_hides_aborted_records_and_open_transactions(broker, replicas, near, client):
    client.txn_init("bob", id="teller")

    def send(value):
        client.txn_begin(producer="bob")
        client.txn_send(producer="bob", topic="tides", value=value)

    for value, commit in [("first", True), ("aborted", False), ("second", True)]:
        send(value)
        client.txn_end(producer="bob", commit=commit)
    send("aborted later")
    behind = write(broker, range(3))

    client.open_reader("ann", topic="tides", offset=0, rack=near.rack, committed=True)
    expect(client, ["first", "second"])
    client.txn_end(producer="bob", commit=False)
    expect(client, behind)
    assert [count > 0 for count in served(replicas)] == [False, False, True]
    client.close_reader("ann")
    client.txn_close("bob")


def test_an_offset_out_of_range_is_reset_and_the_follower_serves_on(broker, replicas, near, client):
    stored = write(broker, range(10))
    client.open_reader("ann", topic="tides", offset=0, rack=near.rack, committed=False)
    expect(client, stored)

    kept = write(broker, range(10, 20))
    expect(client, kept)
    broker.cli("topic", "trim", "tides", "--before", 10, "--yes")
    for offset in (1000, 3):
        client.seek(reader="ann", offset=offset)
        expect(client, kept)
    # The leader serves the fetch that follows each reset, since only it forgives an expired start.
    assert served(replicas) == [20, 0, 20]
    expect(client, write(broker, range(20, 30)))
    assert served(replicas) == [20, 0, 30]
    client.close_reader("ann")


def test_a_consumer_gets_hold_of_a_start_that_moves_all_the_time(broker, near, client):
    broker.cli("topic", "alter", "tides", "--ttl=1s", "--yes")
    stopping = threading.Event()

    def send():
        producer = Producer({"bootstrap.servers": broker.kafka, "linger.ms": 0})
        while not stopping.wait(0.002):
            producer.produce("tides", b"high")
            producer.poll(0)

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        try:
            eventually(lambda: broker.partitions("tides")[0]["start_offset"] > 0, True)
            # That offset has expired, so the consumer asks for the start.
            client.open_reader("ann", topic="tides", offset=0, rack=near.rack, committed=False)
            eventually(lambda: client.poll(reader="ann")[:1], ["high"])
        finally:
            stopping.set()
        sending.result()
    client.close_reader("ann")
