"""librdkafka on topics whose records expire, and on one that is deleted and made again."""

import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from processes import DEADLINE_SECONDS, eventually


@pytest.fixture
def consumer(broker):
    settings = {"bootstrap.servers": broker.kafka, "group.id": "g", "auto.offset.reset": "error"}
    consumer = Consumer(settings)
    yield consumer
    consumer.close()


def start_of(broker):
    return broker.json("topic", "describe", "tides")["partitions"][0]["start_offset"]


def send_for(producer, seconds, until=lambda: False):
    """Sends about 500 records a second."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not until():
        producer.produce("tides", b"high", key=str(time.monotonic()))
        producer.poll(0.002)


def first_result(producer, consumer):
    """The error and the value that the consumer gets first, while records keep coming."""
    received = []

    def has_received():
        received.extend(consumer.consume(1, 0))
        return received

    send_for(producer, DEADLINE_SECONDS, has_received)
    return received[0].error(), received[0].value()


def test_a_bookmark_whose_records_have_expired_is_out_of_range(broker, consumer):
    broker.cli("topic", "create", "tides", "--ttl=2s")
    producer = Producer({"bootstrap.servers": broker.kafka, "linger.ms": 0})
    send_for(producer, 1)
    producer.flush(DEADLINE_SECONDS)
    consumer.commit(offsets=[TopicPartition("tides", 0, 1)], asynchronous=False)
    eventually(lambda: start_of(broker) > 1, True)
    consumer.assign([TopicPartition("tides", 0)])
    error = consumer.poll(DEADLINE_SECONDS).error()
    assert error.code() == KafkaError._AUTO_OFFSET_RESET
    assert "out of range" in error.str()


def test_a_consumer_gets_hold_of_a_start_that_moves_all_the_time(broker, consumer):
    broker.cli("topic", "create", "tides", "--ttl=1s")
    producer = Producer({"bootstrap.servers": broker.kafka, "linger.ms": 0})
    send_for(producer, 1.5)
    consumer.assign([TopicPartition("tides", 0, OFFSET_BEGINNING)])
    assert first_result(producer, consumer) == (None, b"high")


@pytest.mark.parametrize("tool", ["tidelog", "kafka"])
def test_a_group_that_is_reset_to_the_start_reads_what_is_left_of_it(broker, consumer, tool):
    broker.cli("topic", "create", "tides")
    producer = Producer({"bootstrap.servers": broker.kafka, "linger.ms": 0})
    send_for(producer, 1)
    producer.flush(DEADLINE_SECONDS)
    if tool == "tidelog":
        broker.cli("group", "seek", "g", "tides", "--to=start")
    else:
        admin = Consumer({"bootstrap.servers": broker.kafka, "group.id": "g", "client.id": "tool"})
        start, _ = admin.get_watermark_offsets(TopicPartition("tides", 0), DEADLINE_SECONDS)
        admin.commit(offsets=[TopicPartition("tides", 0, start)], asynchronous=False)
        admin.close()
    broker.cli("topic", "alter", "tides", "--ttl=2s", "--yes")
    send_for(producer, 2.5)
    consumer.assign([TopicPartition("tides", 0)])
    assert first_result(producer, consumer) == (None, b"high")


def test_an_idempotent_producer_goes_on_when_its_topic_is_made_again(broker):
    errors = []
    settings = {"enable.idempotence": True, "error_cb": errors.append}
    broker.cli("topic", "create", "tides", "-p3")
    producer = Producer({"bootstrap.servers": broker.kafka, **settings})
    for _ in range(3):
        send_for(producer, 0.5)
        broker.cli("topic", "delete", "tides", "--yes")
        send_for(producer, 0.1)
        broker.cli("topic", "create", "tides", "-p3", "--if-not-exists")
        send_for(producer, 0.5)
    producer.produce("tides", b"last")
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert [it for it in errors if it.fatal()] == []
    assert "last" in broker.values("tides")
