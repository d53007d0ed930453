"""kafka-python."""

import logging
import re
import sys
from contextlib import closing, suppress

import kafka.errors
from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
)
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from serving import as_json, end_transaction, headers_of, serve, to_bytes, to_text

ASSIGNORS = {"eager": RangePartitionAssignor, "cooperative": CooperativeStickyAssignor}


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self._member = member

    def on_partitions_assigned(self, assigned):
        self._member.gain(assigned)

    def on_partitions_revoked(self, revoked):
        self._member.lose(revoked)


def code(error):
    return getattr(error, "errno", -1)


def connection(request):
    settings = {"bootstrap_servers": request.broker}
    if not (login := request.login):
        return settings
    settings["ssl_cafile"] = login["ca"]
    if "identity" in login:
        return settings | {"security_protocol": "SSL", "ssl_certfile": login["identity"]}
    return settings | {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": login["mechanism"],
        "sasl_plain_username": login["user"],
        "sasl_plain_password": login["password"],
    }


def produce(request):
    codec = None if request.codec == "none" else request.codec
    producer = KafkaProducer(**connection(request), compression_type=codec)
    with closing(producer):
        pending = [
            producer.send(
                request.topic,
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=headers_of(record),
                timestamp_ms=record["event_time"],
            )
            for record in request.records
        ]
        return [sent.get().offset for sent in pending]


def new_consumer(request, **settings):
    settings |= {"enable_auto_commit": False, "fetch_max_wait_ms": 50}
    return closing(KafkaConsumer(**connection(request), **settings))


def poll(consumer):
    # The library drops a join that completes between two polls, so a poll must outlast a rebalance.
    return [record for records in consumer.poll(timeout_ms=1000).values() for record in records]


def read(request):
    partition, records = TopicPartition(request.topic, 0), []
    level = "read_committed" if request.committed else "read_uncommitted"
    with new_consumer(request, isolation_level=level) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, request.offset)
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            records += poll(consumer)
    return [as_json(it.offset, it.timestamp, it.key, it.value, it.headers) for it in records]


def consume(request, member):
    with new_consumer(
        request,
        client_id=request.member,
        group_id=request.group,
        group_instance_id=request.member if request.static else None,
        partition_assignment_strategy=[ASSIGNORS[request.protocol]],
        auto_offset_reset="earliest",
        heartbeat_interval_ms=100,
    ) as consumer:
        consumer.subscribe([request.topic], listener=Listener(member))
        # This waits for metadata. If that arrived after the first join, it would cause another.
        consumer.topics()
        committed = 0
        while not member.leaving.is_set():
            member.values += [to_text(it.value) for it in poll(consumer)]
            if committed < len(member.values):
                # A cooperative member reads on during a rebalance, but cannot commit until after.
                with suppress(kafka.errors.RebalanceInProgressError):
                    consumer.commit()
                    committed = len(member.values)


def transactional(request):
    settings = {"transactional_id": request.id, "transaction_timeout_ms": request.timeout}
    producer = KafkaProducer(**connection(request), **settings)
    producer.init_transactions()
    return producer


def send(producer, topic, value):
    producer.send(topic, value).get()


def relay(request):
    with (
        closing(transactional(request)) as producer,
        new_consumer(request, group_id=request.group, auto_offset_reset="earliest") as consumer,
    ):
        consumer.subscribe([request.topic])
        consumer.topics()
        while not (records := poll(consumer)):
            pass
        producer.begin_transaction()
        send(producer, request.to, records[0].value)
        bookmarks = {TopicPartition(request.topic, 0): OffsetAndMetadata(records[0].offset + 1)}
        producer.send_offsets_to_transaction(bookmarks, consumer.group_metadata())
        end_transaction(producer, request)
        return records[0].value


def check(outcome):
    """Raises the error that some calls give as text: "OK", or one that names the error's class."""
    if outcome != "OK":
        raise getattr(kafka.errors, re.search(r"\w+Error", outcome)[0])(outcome)


def administer(request):
    with closing(KafkaAdminClient(**connection(request))) as admin:
        return (on_groups if "group" in request.op else on_topics)(admin, request)


def on_topics(admin, request):
    match request.op:
        case "create_topic":
            options = {"num_partitions": request.partitions, "configs": request.settings}
            admin.create_topics({request.topic: options})
        case "list_topics":
            return admin.list_topics()
        case "count_partitions":
            return len(admin.describe_topics([request.topic])[0]["partitions"])
        case "add_partitions":
            admin.create_partitions({request.topic: request.partitions})
        case "describe_settings":
            resource = ConfigResource("topic", request.topic)
            found = admin.describe_configs([resource], config_filter="all")["topic"][request.topic]
            return {name: entry["value"] for name, entry in found.items()}
        case "alter_settings":
            resource = ConfigResource("topic", request.topic, request.settings)
            check(admin.alter_configs([resource])["topic"][request.topic])
        case "offset_at":
            partition = TopicPartition(request.topic, 0)
            return admin.list_partition_offsets({partition: request.time})[partition].offset
        case "delete_records":
            admin.delete_records({TopicPartition(request.topic, 0): request.offset})
        case "delete_topic":
            admin.delete_topics([request.topic])
        case _:
            raise ValueError(request.op)


def on_groups(admin, request):
    match request.op:
        case "list_groups":
            return [group["group_id"] for group in admin.list_groups()]
        case "describe_group":
            members = admin.describe_groups([request.group])[request.group]["members"]
            return {
                member["client_id"]: topic["partitions"]
                for member in members
                for topic in member["member_assignment"]["assigned_partitions"]
            }
        case "group_offsets":
            offsets = admin.list_group_offsets(request.group)[request.group]
            return {at.partition: it.offset for at, it in offsets.items()}
        case "delete_group":
            check(admin.delete_groups([request.group])[request.group])
        case _:
            raise ValueError(request.op)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    serve(sys.modules[__name__])
