"""HTTPS, logins and rights."""

import json
import ssl
from contextlib import ExitStack, suppress

import pytest
from driver import PASSWORD
from processes import output
from web import OPERATIONS, Api, values
from websockets import ConnectionClosed, InvalidStatus

RECORDS = "/v1/topics/orders/records"


@pytest.fixture
def broker(secure_broker):
    secure_broker.cli("topic", "create", "orders")
    secure_broker.cli("produce", "orders", stdin="two teas\n")
    secure_broker.add_user("clerk", "read --topic orders")
    return secure_broker


@pytest.fixture
def connect(broker):
    def connect(token=None, **options):
        trust = ssl.create_default_context(cafile=broker.ca)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        api = Api(f"https://{broker.http}", verify=trust, headers=headers, **options)
        return stack.enter_context(api)

    with ExitStack() as stack:
        yield connect


def test_curl_logs_in_with_a_password_a_token_or_a_certificate(broker, authority):
    def curl(*flags):
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", broker.ca, *flags]
        return json.loads(output([*command, f"https://{broker.http}{RECORDS}"]))

    token = broker.json("token", "create", "clerk")["token"]
    for flags in (
        ["-u", f"clerk:{PASSWORD}"],
        ["-H", f"Authorization: Bearer {token}"],
        ["--cert", authority.issue("clerk")],
    ):
        assert values(curl(*flags)["records"]) == ["two teas"]
    assert curl("-u", "clerk:slack water")["error"]["code"] == "unauthenticated"
    assert curl("-u", "clerk:slack water") == curl("-u", "nobody:slack water")


def test_only_the_operations_that_say_so_need_no_login(connect):
    api = connect()
    refused = {
        (method, path)
        for method, path in OPERATIONS
        if api.request(method, path.replace("{", "").replace("}", "")).status_code == 401
    }
    assert refused == {route for route, it in OPERATIONS.items() if it.get("security") != []}
    with pytest.raises(InvalidStatus, match="401"), api.socket("orders"):
        pass


def test_a_user_sees_and_does_only_what_its_rules_allow(broker, connect):
    broker.cli("topic", "create", "wages")
    api = connect(auth=("clerk", PASSWORD))
    assert [it["name"] for it in api.ok("GET", "/v1/topics")["topics"]] == ["orders"]
    assert "wages" not in api.get("/metrics").text
    commit = {"cursor": api.page("orders")["cursor"]}
    for method, path, body in [
        ("POST", RECORDS, {"value": "free tea"}),
        ("GET", "/v1/topics/wages/records", None),
        ("GET", "/v1/topics/absent/records", None),
        ("DELETE", "/v1/topics/orders", None),
        ("POST", "/v1/groups/billing/bookmarks", commit),
        ("PATCH", "/v1/users/clerk", {"admin": True}),
    ]:
        status, error = api.refusal(method, path, json=body)
        assert (status, error["code"]) == (403, "permission_denied")
    assert broker.values("orders") == ["two teas"]
    broker.grant("clerk", "read --group billing")
    api.ok("POST", "/v1/groups/billing/bookmarks", commit)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("acl revoke clerk read --topic orders", "permission_denied"),
        ("token revoke {id}", "unauthenticated"),
    ],
)
def test_a_revocation_ends_an_idle_event_stream_and_socket(broker, connect, change, code):
    made = broker.json("token", "create", "clerk")
    api = connect(made["token"])
    with api.events("orders") as events, api.socket("orders") as socket:
        assert [next(events).event, next(events).event] == ["position", "message"]
        assert values(socket.records(1)[0]) == ["two teas"]
        broker.cli(*change.format(**made).split())

        assert [(it.event, it.json()["code"]) for it in events] == [("failure", code)]
        last = socket.receive()
        assert (last["error"]["code"], "id" in last) == (code, False)
        with pytest.raises(ConnectionClosed):
            socket.receive()


def test_a_socket_that_loses_its_right_to_write_stores_no_more(broker, connect):
    broker.add_user("till", "write --topic orders")
    api = connect(broker.json("token", "create", "till")["token"])
    with api.socket("orders", read=False) as socket:
        socket.send("produce", id=1, records=[{"value": "a scone"}])
        assert socket.receive()["type"] == "produced"
        broker.cli("acl", "revoke", "till", "write", "--topic", "orders")
        # The broker may have closed it already, but says why first.
        with suppress(ConnectionClosed):
            socket.send("produce", id=2, records=[{"value": "free tea"}])
        assert socket.receive()["error"]["code"] == "permission_denied"
    assert broker.values("orders") == ["two teas", "a scone"]
