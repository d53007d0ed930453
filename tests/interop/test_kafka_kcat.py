"""librdkafka, through kcat."""

import json
import subprocess

import pytest
from driver import CODECS
from processes import DEADLINE_SECONDS, eventually, output
from samples import EPOCH, PADDING, compacted, numbered, stored_codecs, varied

CHECKED = ["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=50"]


@pytest.fixture
def kcat(broker):
    return lambda *flags, stdin="": output(["kcat", "-b", broker.kafka, *flags], stdin)


def read(kcat, topic):
    def record(it):
        flat = it.get("headers", [])
        headers = [{"key": k, "value": v} for k, v in zip(flat[::2], flat[1::2], strict=True)]
        fields = {"key": it["key"], "value": it["payload"], "headers": headers}
        return {"offset": it["offset"], "event_time": it["ts"], **fields}

    lines = kcat("-C", "-t", topic, "-e", "-J", *CHECKED).splitlines()
    return [record(json.loads(line)) for line in lines]


@pytest.mark.parametrize("codec", CODECS)
def test_headers_and_tombstones_are_stored_as_sent_and_read_back(broker, kcat, codec):
    broker.cli("topic", "create", "tides")
    headers = [("via", "a"), ("null", None), ("via", PADDING)]
    flags = [f"-H{key}" if value is None else f"-H{key}={value}" for key, value in headers]
    kcat("-P", "-t", "tides", "-z", codec, "-K:", "-Z", *flags, stdin="high:04.10\nlow:\n")

    stored = broker.read("tides")
    assert [(it["key"], it["value"]) for it in stored] == [("high", "04.10"), ("low", None)]
    for record in stored:
        assert [(it["key"], it["value"]) for it in record["headers"]] == headers
    assert stored_codecs(broker, "tides") == {codec}
    assert read(kcat, "tides") == stored


@pytest.mark.parametrize("codec", CODECS)
def test_native_records_and_those_that_the_cleaner_rewrote_are_read(broker, kcat, codec):
    broker.cli("topic", "create", "tides")
    broker.write("tides", varied(), "-z", codec)
    assert read(kcat, "tides") == numbered(varied())
    left = compacted(broker, "cleaned", codec)
    assert read(kcat, "cleaned") == left


def test_the_cluster_is_listed_and_an_offset_is_found_by_time(broker, kcat):
    broker.cli("topic", "create", "tides")
    broker.write("tides", varied())
    cluster = json.loads(kcat("-L", "-J"))
    listed = {it["id"]: it["name"] for it in cluster["brokers"]}
    assert listed == {id: node["kafka"] for id, node in broker.nodes().items()}
    assert len(listed) == broker.node_count
    assert broker.kafka in listed.values()
    assert [topic["topic"] for topic in cluster["topics"]] == ["tides"]
    assert kcat("-Q", "-t", f"tides:0:{EPOCH + 995}") == "tides [0] offset 100\n"


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_two_members_share_the_records_and_a_third_resumes(request, broker, kcat, assignor):
    settings = [f"partition.assignment.strategy={assignor}", "auto.offset.reset=earliest"]
    settings += ["heartbeat.interval.ms=100", "auto.commit.interval.ms=100"]
    member = [*CHECKED, *(f"-X{it}" for it in settings), "-G", "billing", "orders"]

    def shares():
        if not broker.json("group", "list"):
            return []
        return [
            len(it["partitions"]) for it in broker.json("group", "describe", "billing")["members"]
        ]

    broker.cli("topic", "create", "orders", "-p", 2)
    members = []
    for expected in ([2], [1, 1]):
        command = ["kcat", "-b", broker.kafka, *member]
        members.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        request.addfinalizer(members[-1].wait)
        request.addfinalizer(members[-1].kill)
        eventually(shares, expected)
    broker.write("orders", [{"partition": 0, "value": "a"}, {"partition": 1, "value": "b"}])
    eventually(lambda: broker.bookmarks("billing"), {0: 1, 1: 1})

    for process in members:
        process.terminate()
    assert sorted(it.communicate(timeout=DEADLINE_SECONDS)[0] for it in members) == ["a\n", "b\n"]
    assert shares() == []
    broker.write("orders", [{"partition": 0, "value": "c"}])
    assert kcat("-e", *member) == "c\n"
    assert broker.bookmarks("billing") == {0: 2, 1: 1}
