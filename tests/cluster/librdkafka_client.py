"""librdkafka as a producer or a consumer of the kind that load.py describes.

The arguments are the brokers' addresses, the topic, and `produce` or `consume`.
"""

import sys
import threading

from confluent_kafka import Consumer, KafkaError, Message, Producer

POLL_SECONDS = 0.1


def report(error: KafkaError | None, message: Message) -> None:
    value = (message.value() or b"").decode()
    print(error or f"{message.partition()} {message.offset()} {value}", flush=True)


def report_if_fatal(error: KafkaError) -> None:
    """The other errors only tell of connections, which the library makes again by itself."""
    if error.fatal():
        print(error, flush=True)


def produce(brokers: str, topic: str) -> None:
    producer = Producer(
        {"bootstrap.servers": brokers, "enable.idempotence": True, "error_cb": report_if_fatal}
    )

    def send_input() -> None:
        for partition, value in map(str.split, sys.stdin):
            producer.produce(topic, value.encode(), partition=int(partition), on_delivery=report)

    sender = threading.Thread(target=send_input)
    sender.start()
    while sender.is_alive():
        producer.poll(POLL_SECONDS)
    producer.flush()


def consume(brokers: str, topic: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": topic,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 200,
            "error_cb": report_if_fatal,
        }
    )
    consumer.subscribe([topic])
    input_reader = threading.Thread(target=sys.stdin.read, daemon=True)
    input_reader.start()
    while input_reader.is_alive():
        if (message := consumer.poll(POLL_SECONDS)) is not None:
            report(message.error(), message)
    consumer.close()


if __name__ == "__main__":
    {"produce": produce, "consume": consume}[sys.argv[3]](sys.argv[1], sys.argv[2])
