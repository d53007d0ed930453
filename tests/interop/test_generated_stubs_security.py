"""Generated stubs are enough to log in over TLS."""

from base64 import b64encode
from pathlib import Path

import grpc
import pytest
from driver import PASSWORD
from processes import DEADLINE_SECONDS
from tidelog.v1 import common_pb2, log_pb2, log_pb2_grpc


@pytest.fixture
def broker(secure_broker):
    secure_broker.cli("topic", "create", "orders")
    secure_broker.add_user("till", "write --topic orders")
    return secure_broker


def basic(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def produce(broker, authorization=None, identity=None):
    """The status of an attempt to append a record."""
    pem = identity and Path(identity).read_bytes()
    credentials = grpc.ssl_channel_credentials(Path(broker.ca).read_bytes(), pem, pem)
    request = log_pb2.ProduceRequest(topic="orders", records=[common_pb2.Record(value=b"tea")])
    metadata = [("authorization", authorization)] if authorization else []
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(broker.address, credentials, options) as channel:
        call = log_pb2_grpc.LogStub(channel).Produce
        return call.future(request, metadata=metadata, timeout=DEADLINE_SECONDS).code()


def test_a_password_logs_in_and_a_wrong_one_or_none_does_not(broker):
    assert produce(broker) == grpc.StatusCode.UNAUTHENTICATED
    assert produce(broker, basic("till", "slack water")) == grpc.StatusCode.UNAUTHENTICATED
    assert produce(broker, basic("till", PASSWORD)) == grpc.StatusCode.OK
    assert broker.values("orders") == ["tea"]


def test_a_token_logs_in_until_it_is_revoked(broker):
    made = broker.json("token", "create", "till")
    assert produce(broker, f"Bearer {made['token']}") == grpc.StatusCode.OK
    broker.cli("token", "revoke", made["id"])
    assert produce(broker, f"Bearer {made['token']}") == grpc.StatusCode.UNAUTHENTICATED
    assert broker.values("orders") == ["tea"]


def test_a_certificate_logs_in_unless_a_password_names_another_user(broker, authority):
    broker.add_user("clerk", "read --topic orders")
    till = authority.issue("till")
    assert produce(broker, identity=till) == grpc.StatusCode.OK
    assert produce(broker, basic("clerk", PASSWORD), till) == grpc.StatusCode.PERMISSION_DENIED
    assert produce(broker, identity=authority.issue("nobody")) == grpc.StatusCode.UNAUTHENTICATED
    assert broker.values("orders") == ["tea"]
