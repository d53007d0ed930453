"""Writes a record and prints the topic with kafka-python 2.0.2, which sends SaslHandshake 0.

old_kafka_python.py BROKER CA MECHANISM USER PASSWORD TOPIC
"""

import sys

import six

# The library's own copy of `six` cannot be imported by Python 3.12 and later.
sys.modules["kafka.vendor.six.moves"] = six.moves

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, __version__  # noqa: E402

assert __version__ == "2.0.2"
broker, ca, mechanism, user, password, topic = sys.argv[1:]
connection = {
    "bootstrap_servers": broker,
    "security_protocol": "SASL_SSL",
    "ssl_cafile": ca,
    "sasl_mechanism": mechanism,
    "sasl_plain_username": user,
    "sasl_plain_password": password,
}
KafkaProducer(**connection).send(topic, b"two teas").get()
consumer = KafkaConsumer(**connection, auto_offset_reset="earliest")
consumer.assign([TopicPartition(topic, 0)])
print(next(consumer).value.decode())
