"""Groups on a broker with default settings, with the clients that depend on each behaviour."""

import json
import os
import time
from contextlib import closing
from pathlib import Path

import confluent_kafka
import kafka
import pytest
from driver import EAGER, each_library
from processes import DEADLINE_SECONDS, eventually, output

DIGITS = [str(it) for it in range(10)]


@pytest.fixture
def delays_first_rebalance():
    return True


@pytest.fixture
def broker(broker):
    """One that waits before a group's first rebalance, with ten records in the topic `t`."""
    broker.cli("topic", "create", "t")
    broker.cli("produce", "t", stdin="\n".join(DIGITS))
    return broker


def read_digits(poll):
    """Calls `poll`, which gives a list of values, until there are ten."""
    values, deadline = [], time.monotonic() + DEADLINE_SECONDS
    while len(values) < len(DIGITS) and time.monotonic() < deadline:
        values += [it.decode() for it in poll()]
    return values


def librdkafka_consumer(broker, group, protocol="classic"):
    settings = {
        "bootstrap.servers": broker.kafka,
        "group.id": group,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    return closing(confluent_kafka.Consumer(settings))


def test_kafkajs_reads_everything_after_resetting_a_group_to_the_earliest(broker, pytestconfig):
    script = Path(__file__).parent / "node" / "reset_offsets.cjs"
    modules = Path(pytestconfig.getoption("clients")) / "node" / "node_modules"
    command = ["node", script, broker.kafka, "g", "t", str(len(DIGITS))]
    seen = json.loads(output(command, env={**os.environ, "NODE_PATH": str(modules)}))
    assert seen == {"stored": "-2", "resolved": "0", "values": DIGITS}


@each_library(lambda library: library.name in ("java", "confluent-kafka", "kafka-python"))
def test_members_that_start_together_get_one_assignment_each(broker, client):
    broker.cli("topic", "create", "orders", "-p", 4)
    members = ["ann", "bob"]
    client.join("ann", group="g", topic="orders", protocol=EAGER)
    eventually(lambda: [it["members"] for it in broker.json("group", "list")], [1])
    client.join("bob", group="g", topic="orders", protocol=EAGER)

    def histories():
        return [client.history(member=member) for member in members]

    eventually(lambda: all(it["assigned"] for it in histories()), True)
    assert [(len(it["assigned"]), it["revoked"]) for it in histories()] == [(2, [])] * 2
    for member in members:
        client.leave(member)


def test_a_first_kafka_python_member_needs_only_to_subscribe_and_poll(broker):
    options = {"group_id": "g", "auto_offset_reset": "earliest"}
    with kafka.KafkaConsumer(bootstrap_servers=broker.kafka, **options) as consumer:
        consumer.subscribe(["t"])

        def poll():
            return [it.value for batch in consumer.poll(100).values() for it in batch]

        assert read_digits(poll) == DIGITS


def test_a_real_topic_is_read_beside_a_name_that_no_topic_can_have(broker):
    with librdkafka_consumer(broker, "g", "consumer") as consumer:
        consumer.subscribe(["t", "bad!"])

        def poll():
            message = consumer.poll(0.1)
            if message is None or message.error() is None:
                return [message.value()] if message else []
            assert message.topic() == "bad!" and not message.error().fatal(), message.error()
            return []

        assert read_digits(poll) == DIGITS


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_transaction_with_long_ids_commits_an_offset_and_its_leader_epoch(broker, protocol):
    group = "g" * 300
    settings = {"bootstrap.servers": broker.kafka, "transactional.id": "x" * 300}
    producer = confluent_kafka.Producer(settings)
    producer.init_transactions(DEADLINE_SECONDS)
    with librdkafka_consumer(broker, group, protocol) as consumer:
        consumer.subscribe(["t"])
        message = consumer.poll(DEADLINE_SECONDS)
        read = confluent_kafka.TopicPartition("t", 0, 1, leader_epoch=message.leader_epoch())
        producer.begin_transaction()
        producer.send_offsets_to_transaction([read], consumer.consumer_group_metadata())
        producer.commit_transaction(DEADLINE_SECONDS)
        # A crash begins a new leader epoch.
        broker.restart()
        [stored] = consumer.committed([confluent_kafka.TopicPartition("t", 0)], DEADLINE_SECONDS)
        assert (stored.offset, stored.leader_epoch) == (1, message.leader_epoch())
