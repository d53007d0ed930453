"""librdkafka, through confluent-kafka."""

import sys
from contextlib import closing

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)
from serving import as_json, end_transaction, headers_of, serve, to_bytes, to_text

CLASSIC = {"heartbeat.interval.ms": 100}
PROTOCOLS = {
    "eager": {**CLASSIC, "partition.assignment.strategy": "range"},
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


def code(error):
    return error.args[0].code() if isinstance(error, KafkaException) else -1


def checked(message):
    if message.error():
        raise KafkaException(message.error())
    return message


def stop_if_refused(error):
    """The library itself would try to log in for ever."""
    if error.code() == KafkaError._AUTHENTICATION:
        raise KafkaException(error)


def connection(request):
    settings = {"bootstrap.servers": request.broker}
    if not (login := request.login):
        return settings
    settings |= {"ssl.ca.location": login["ca"], "error_cb": stop_if_refused}
    if "identity" in login:
        return settings | {
            "security.protocol": "SSL",
            "ssl.certificate.location": login["identity"],
            "ssl.key.location": login["identity"],
        }
    return settings | {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": login["mechanism"],
        "sasl.username": login["user"],
        "sasl.password": login["password"],
    }


def produce(request):
    settings = {"compression.type": request.codec, "enable.idempotence": True}
    producer = Producer(connection(request) | settings)
    delivered = []
    for record in request.records:
        producer.produce(
            request.topic,
            key=to_bytes(record["key"]),
            value=to_bytes(record["value"]),
            headers=headers_of(record),
            timestamp=record["event_time"],
            on_delivery=lambda _, message: delivered.append(message),
        )
    # A flush without a timeout would wait on after a refused login.
    while producer.flush(0.05):
        producer.poll(0)
    return [checked(message).offset() for message in delivered]


def new_consumer(request, group, settings):
    common = {"enable.auto.commit": False, "fetch.wait.max.ms": 50, "check.crcs": True}
    return Consumer(connection(request) | {"group.id": group} | common | settings)


def read(request):
    records = []
    level = "read_committed" if request.committed else "read_uncommitted"
    settings = {"enable.partition.eof": True, "isolation.level": level}
    with closing(new_consumer(request, "unused", settings)) as consumer:
        consumer.assign([TopicPartition(request.topic, 0, request.offset)])
        while (it := consumer.poll()).error() != KafkaError._PARTITION_EOF:
            _, time = checked(it).timestamp()
            records.append(as_json(it.offset(), time, it.key(), it.value(), it.headers()))
    return records


class Reader:
    def __init__(self, request):
        settings = {
            "client.rack": request.rack,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed" if request.committed else "read_uncommitted",
        }
        self._topic = request.topic
        self._consumer = new_consumer(request, "unused", settings)
        self._consumer.assign([TopicPartition(self._topic, 0, request.offset)])

    def seek(self, offset):
        self._consumer.seek(TopicPartition(self._topic, 0, offset))

    def poll(self):
        return [to_text(checked(it).value()) for it in self._consumer.consume(500, 0.05)]

    def close(self):
        self._consumer.close()


def consume(request, member):
    settings = {"client.id": request.member, "auto.offset.reset": "earliest"}
    settings |= PROTOCOLS[request.protocol]
    if request.static:
        settings["group.instance.id"] = request.member
    with closing(new_consumer(request, request.group, settings)) as consumer:
        consumer.subscribe(
            [request.topic],
            on_assign=lambda _, partitions: member.gain(partitions),
            on_revoke=lambda _, partitions: member.lose(partitions),
        )
        while not member.leaving.is_set():
            if (message := consumer.poll(0.05)) is not None:
                member.values.append(to_text(checked(message).value()))
                consumer.commit(message, asynchronous=False)


def transactional(request):
    settings = {"transactional.id": request.id, "transaction.timeout.ms": request.timeout}
    producer = Producer(connection(request) | settings)
    # Otherwise it looks for its coordinator before it has connected, and then waits to try again.
    producer.list_topics()
    producer.init_transactions()
    return producer


def send(producer, topic, value):
    delivered = []
    producer.produce(topic, value, on_delivery=lambda _, message: delivered.append(message))
    producer.flush()
    checked(delivered[0])


def relay(request):
    settings = {"auto.offset.reset": "earliest"}
    with (
        closing(transactional(request)) as producer,
        closing(new_consumer(request, request.group, settings)) as consumer,
    ):
        consumer.subscribe([request.topic])
        message = checked(consumer.poll())
        producer.begin_transaction()
        send(producer, request.to, message.value())
        bookmark = TopicPartition(request.topic, 0, message.offset() + 1)
        producer.send_offsets_to_transaction([bookmark], consumer.consumer_group_metadata())
        end_transaction(producer, request)
        return message.value()


def only(futures):
    [future] = futures.values()
    return future.result()


def administer(request):
    admin = AdminClient(connection(request))
    return (on_groups if "group" in request.op else on_topics)(admin, request)


def on_topics(admin, request):
    match request.op:
        case "create_topic":
            topic = NewTopic(request.topic, request.partitions, config=request.settings)
            only(admin.create_topics([topic]))
        case "list_topics":
            return list(admin.list_topics().topics)
        case "count_partitions":
            return len(admin.list_topics(request.topic).topics[request.topic].partitions)
        case "add_partitions":
            only(admin.create_partitions([NewPartitions(request.topic, request.partitions)]))
        case "describe_settings":
            entries = only(admin.describe_configs([ConfigResource("topic", request.topic)]))
            return {name: entry.value for name, entry in entries.items()}
        case "alter_settings":
            changes = [
                ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
                for name, value in request.settings.items()
            ]
            resource = ConfigResource("topic", request.topic, incremental_configs=changes)
            only(admin.incremental_alter_configs([resource]))
        case "offset_at":
            time = OffsetSpec.for_timestamp(request.time)
            return only(admin.list_offsets({TopicPartition(request.topic, 0): time})).offset
        case "delete_records":
            only(admin.delete_records([TopicPartition(request.topic, 0, request.offset)]))
        case "delete_topic":
            only(admin.delete_topics([request.topic]))
        case _:
            raise ValueError(request.op)


def on_groups(admin, request):
    match request.op:
        case "list_groups":
            listed = admin.list_consumer_groups().result()
            if listed.errors:
                raise KafkaException(listed.errors[0])
            return [group.group_id for group in listed.valid]
        case "describe_group":
            members = only(admin.describe_consumer_groups([request.group])).members
            held = {it.client_id: it.assignment.topic_partitions for it in members}
            return {name: [it.partition for it in held[name]] for name in held}
        case "group_offsets":
            everything = ConsumerGroupTopicPartitions(request.group)
            offsets = only(admin.list_consumer_group_offsets([everything])).topic_partitions
            return {it.partition: it.offset for it in offsets}
        case "delete_group":
            only(admin.delete_consumer_groups([request.group]))
        case _:
            raise ValueError(request.op)


if __name__ == "__main__":
    serve(sys.modules[__name__])
