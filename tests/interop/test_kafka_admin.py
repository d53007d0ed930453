"""Each library's admin client, checked against the command line."""

import pytest
from driver import ClientError, each_library
from samples import EPOCH, numbered, varied

TOPIC_ALREADY_EXISTS, INVALID_PARTITIONS, INVALID_CONFIG = 36, 37, 40

pytestmark = each_library(lambda library: library.has_admin)


def refusal(call, **fields):
    with pytest.raises(ClientError) as caught:
        call(**fields)
    return caught.value.code


def test_a_topic_is_created_widened_and_deleted(broker, client):
    topic = {"topic": "tides", "settings": {}}
    client.create_topic(partitions=2, **topic)
    assert client.list_topics() == ["tides"]
    assert client.count_partitions(topic="tides") == 2
    assert refusal(client.create_topic, partitions=2, **topic) == TOPIC_ALREADY_EXISTS

    client.add_partitions(topic="tides", partitions=5)
    assert client.count_partitions(topic="tides") == 5
    assert len(broker.json("topic", "describe", "tides")["partitions"]) == 5
    assert refusal(client.add_partitions, topic="tides", partitions=3) == INVALID_PARTITIONS

    client.delete_topic(topic="tides")
    assert client.list_topics() == broker.json("topic", "list") == []


def test_settings_are_the_same_on_both_wires(broker, client):
    def check(expected):
        assert client.describe_settings(topic="tides").items() >= expected.items()
        assert broker.json("topic", "describe", "tides")["settings"].items() >= expected.items()

    client.create_topic(topic="tides", partitions=1, settings={"retention.ms": "3600000"})
    check({"retention.ms": "3600000", "cleanup.policy": "delete"})
    changed = {"retention.ms": "7200000", "cleanup.policy": "compact,delete"}
    client.alter_settings(topic="tides", settings=changed)
    check(changed)
    broker.cli("topic", "alter", "tides", "-c", "segment.bytes=64MiB")
    check({**changed, "segment.bytes": "67108864"})

    misspelt = {"cleanup.policy": "compcat"}
    assert refusal(client.alter_settings, topic="tides", settings=misspelt) == INVALID_CONFIG
    check(changed)


def test_records_are_found_by_time_and_deleted(broker, client):
    broker.cli("topic", "create", "tides")
    broker.write("tides", varied(), "-z", "lz4")
    assert client.offset_at(topic="tides", time=EPOCH + 995) == 100

    client.delete_records(topic="tides", offset=150)
    assert broker.json("topic", "describe", "tides")["partitions"][0]["start_offset"] == 150
    assert client.offset_at(topic="tides", time=EPOCH) == 150
    assert client.read(topic="tides", offset=150) == numbered(varied())[150:]
