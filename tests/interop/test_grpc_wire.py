"""gRPC's own features, with grpc-go and with Python's grpcio."""

from pathlib import Path

import grpc
import pytest
from processes import DEADLINE_SECONDS, output
from tidelog.v1 import admin_pb2, common_pb2, log_pb2, log_pb2_grpc

TOPIC = "orders"


@pytest.fixture(autouse=True)
def topic(broker):
    broker.cli("topic", "create", TOPIC)


def request(value):
    return log_pb2.ProduceRequest(topic=TOPIC, records=[common_pb2.Record(value=value.encode())])


@pytest.mark.parametrize("order", ["together", "send-first"])
def test_grpc_go_pipelines_200_000_tiny_requests(broker, pytestconfig, order):
    go = Path(pytestconfig.getoption("clients")) / "go"
    assert output([go, "grpc-go", broker.address, TOPIC, "200000", order]) == "200000\n"
    assert broker.values(TOPIC) == [str(n) for n in range(200_000)]


def test_calls_may_be_compressed_with_gzip(broker):
    # A message that would not shrink is sent as it is.
    values, gzip = ["a" * 1000, "b", "c" * 1_000_000], grpc.Compression.Gzip
    broker.log.Produce(request(values[0]), compression=gzip)
    replies = broker.log.ProduceStream(map(request, values[1:]), compression=gzip)
    assert [reply.appended[0].base_offset for reply in replies] == [1, 2]
    assert broker.values(TOPIC) == values
    broker.admin.CreateTopic(admin_pb2.CreateTopicRequest(name="t" * 200), compression=gzip)
    assert "t" * 200 in broker.cli("topic", "list")


def test_cancelling_many_calls_leaves_the_channel_open(broker):
    with grpc.insecure_channel(broker.address, [("grpc.enable_http_proxy", 0)]) as channel:
        log = log_pb2_grpc.LogStub(channel)
        wait = log_pb2.FetchRequest(topic=TOPIC, max_wait_ms=300_000)
        waiting = log.Fetch.future(wait)
        for _ in range(20):
            for call in [log.Fetch.future(wait) for _ in range(100)]:
                call.cancel()
        log.Produce(request("two teas"), timeout=DEADLINE_SECONDS)
        assert waiting.result(DEADLINE_SECONDS).records[0].value == b"two teas"
