"""Topic settings as real clients meet them, and framings that only some clients can read."""

import gzip
import struct
import time

import lz4.frame
import pytest
import zstandard
from confluent_kafka.admin import AdminClient, NewTopic
from driver import ClientError, each_library
from kafka.codec import snappy_encode
from kafka.record.util import calc_crc32c
from processes import DEADLINE_SECONDS
from samples import numbered, stored_codecs, varied
from tidelog.v1 import common_pb2, log_pb2

INVALID_TIMESTAMP = 32
HEADER_LEN = 61
GZIP, SNAPPY, LZ4, ZSTD = 1, 2, 3, 4


def in_halves(compress):
    return lambda data: compress(data[: len(data) // 2]) + compress(data[len(data) // 2 :])


def snappy_of_another_version(data):
    stream = snappy_encode(data)
    return stream[:8] + struct.pack(">i", 2) + stream[12:]


RARE_FRAMINGS = [
    (LZ4, lambda data: lz4.frame.compress(data, block_linked=True)),
    (GZIP, in_halves(gzip.compress)),
    (ZSTD, in_halves(zstandard.compress)),
    (SNAPPY, snappy_of_another_version),
]


def reframed(batch, codec, compress):
    """An uncompressed batch with its records put through `compress`."""
    covered = struct.pack(">h", codec) + batch[23:HEADER_LEN] + compress(batch[HEADER_LEN:])
    return struct.pack(">qiibI", 0, 9 + len(covered), -1, 2, calc_crc32c(covered)) + covered


@each_library()
def test_every_client_reads_a_batch_that_came_in_a_rare_framing(broker, client):
    # LZ4 links blocks only if there are several.
    value = "tide " * 30_000
    for topic in ("plain", "tides"):
        broker.cli("topic", "create", topic)
    records = [common_pb2.Record(value=value.encode())]
    broker.log.Produce(log_pb2.ProduceRequest(topic="plain", partition=0, records=records))
    fetch = log_pb2.FetchRequest(topic="plain", format=log_pb2.FORMAT_BATCHES)
    plain = broker.log.Fetch(fetch).batches[0].data

    for codec, compress in RARE_FRAMINGS:
        batch = reframed(plain, codec, compress)
        broker.log.Produce(log_pb2.ProduceRequest(topic="tides", partition=0, batch=batch))
    read = client.read(topic="tides", offset=0)
    assert [it["value"] == value for it in read] == [True] * len(RARE_FRAMINGS)


@each_library()
@pytest.mark.parametrize(("codec", "level"), [("gzip", 1), ("lz4", 12), ("zstd", 19)])
def test_records_are_stored_in_the_topics_codec_and_read_back(broker, client, codec, level):
    settings = ["-c", f"compression.type={codec}", "-c", f"compression.{codec}.level={level}"]
    broker.cli("topic", "create", "tides", *settings)
    sent = varied(null_header=client.library.sends_null_headers)
    client.produce(topic="tides", codec="snappy", records=sent)
    assert stored_codecs(broker, "tides") == {codec}
    assert client.read(topic="tides", offset=0) == numbered(sent)


@each_library()
def test_an_event_time_years_ahead_is_an_invalid_timestamp(broker, client):
    broker.cli("topic", "create", "tides")
    ahead = int(time.time() + 10**8) * 1000
    record = {"key": "k", "value": "v", "headers": [], "event_time": ahead}
    with pytest.raises(ClientError) as refusal:
        client.produce(topic="tides", codec="none", records=[record])
    assert refusal.value.code == INVALID_TIMESTAMP
    assert broker.read("tides") == []


def test_a_topic_that_mirrormaker_makes_keeps_everything_unless_it_says_otherwise(broker):
    client_id = "tidelog-mirror|old->new|MirrorSourceConnector|replication-target-admin"
    admin = AdminClient({"bootstrap.servers": broker.kafka, "client.id": client_id})
    told = {"cleanup.policy": "delete", "retention.ms": "5000"}
    for made in admin.create_topics([NewTopic("bare"), NewTopic("told", config=told)]).values():
        made.result(DEADLINE_SECONDS)
    for topic, expected in [("bare", {"cleanup.policy": "", "retention.ms": "-1"}), ("told", told)]:
        assert broker.json("topic", "describe", topic)["settings"].items() >= expected.items()
