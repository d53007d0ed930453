"""docs/http.md and openapi.yaml say what the broker does."""

import json
import os
import re
import subprocess

import openapi_spec_validator
import pytest
from conftest import Broker
from driver import ADMIN, PASSWORD, each_library
from processes import DEADLINE_SECONDS, eventually, output
from web import OPERATIONS, ROOT, SPEC, SPEC_FILE, Api, values

CONSOLE = {("GET", "/"), ("GET", "/console/{*path}")}
CLUSTER_CHANGES = {it for it in OPERATIONS if it[1].startswith("/v1/cluster/")}


@pytest.fixture
def api_with_nodes(request, tmp_path):
    """Starts a broker that has so many nodes, whatever `--nodes` says, and gives its API."""

    def start(nodes):
        broker = Broker(request.config.getoption("binary"), tmp_path, nodes=nodes)
        request.addfinalizer(broker.kill)
        broker.start()
        broker.cli("cluster", "status", f"--wait={DEADLINE_SECONDS}s")
        return Api(f"http://{broker.http}")

    return start


def test_the_file_is_valid_and_is_served(api):
    openapi_spec_validator.validate(SPEC)
    assert api.get("/v1/openapi.yaml").text == SPEC_FILE.read_text()


def test_the_file_lists_exactly_the_routes():
    source = (ROOT / "server/src/http/routes.rs").read_text().split(".fallback(")[0]
    routes = {
        (method.upper(), route.split('"')[1])
        for route in source.split(".route(")[1:]
        for method in re.findall(r"\b(\w+)\(\w+::", route)
    }
    assert routes - CONSOLE == set(OPERATIONS)


def test_the_curl_commands_work_as_written(broker, api):
    page = (ROOT / "docs/http.md").read_text().replace("localhost:7480", broker.http)
    first_use, producing, paging = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    *commands, follow = first_use.splitlines()
    environment = {"PATH": os.environ["PATH"]}

    def shell(script):
        assert script.count("curl ") == script.count(broker.http)
        return output(["bash", "-euo", "pipefail", "-c", script], env=environment)

    created, produced, read = (json.loads(shell(it)) for it in commands)
    assert (created["partition_count"], len(produced["records"])) == (3, 1)
    assert [(it["key"], it["value"]) for it in read["records"]] == [("alice", "two teas")]

    assert broker.http in follow
    command = ["timeout", str(DEADLINE_SECONDS), "bash", "-c", f"exec {follow}"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as curl:
        try:
            events = (json.loads(it[5:]) for it in curl.stdout if it.startswith(b"data:"))
            assert next(events) == {}
            assert len(json.loads(shell(producing))["records"]) == 2
            followed = {it["key"]: it["value"] for it in (next(events), next(events))}
        finally:
            curl.terminate()
    assert followed == {"alice": '{"teas": 2}', "bob": None}

    assert sorted(shell(paging).splitlines()) == sorted(["two teas", '{"teas": 2}', "null", "{}"])
    assert api.page("orders", group="billing")["records"] == []


@each_library(lambda library: library.name == "franz-go")
def test_every_operation_answers_as_described(api, client):
    tours = (tour_topics, tour_groups, tour_transactions, tour_queues, tour_overview, tour_accounts)
    for tour in tours:
        tour(api, client)
    assert api.called == set(OPERATIONS) - CLUSTER_CHANGES


def test_a_broker_on_its_own_is_one_node_that_refuses_changes(api_with_nodes):
    with api_with_nodes(1) as api:
        (node,) = api.ok("GET", "/v1/cluster")["nodes"]
        assert (node["id"], node["peer"], node["state"]) == (1, None, "up")
        for method, path in CLUSTER_CHANGES:
            body = {} if "requestBody" in OPERATIONS[method, path] else None
            status, error = api.refusal(method, path.format(node=1), json=body)
            assert (status, "on its own" in error["message"]) == (400, True)


def test_every_change_to_a_cluster_answers_as_described(api_with_nodes):
    with api_with_nodes(3) as api:

        def nodes():
            return {it["id"]: it for it in api.ok("GET", "/v1/cluster")["nodes"]}

        own = api.ok("GET", "/v1/cluster")["node"]
        other = min(nodes().keys() - {own})
        path = f"/v1/cluster/nodes/{other}"

        # Each node gets two topics, and only one node keeps them.
        for topic in "abcdef":
            api.create(topic, replicas=1)
        for topic in "abcdef":
            if api.ok("GET", f"/v1/topics/{topic}")["partitions"][0]["replicas"] != [other]:
                api.ok("DELETE", f"/v1/topics/{topic}")
        plan = api.ok("POST", "/v1/cluster/balance", {"dry_run": True})
        assert (plan["planned"], [it["from"] for it in plan["moves"]]) == (1, [[other]])
        assert api.ok("POST", "/v1/cluster/balance", {}) == plan
        eventually(lambda: api.ok("GET", "/v1/cluster")["balancing"], False)
        assert nodes()[other]["replicas"] == 1

        api.ok("POST", f"{path}/drain")
        assert (nodes()[other]["state"], nodes()[other]["duty"]) == ("draining", "draining")
        eventually(lambda: nodes()[other]["leaders"], 0)
        status, error = api.refusal("POST", f"/v1/cluster/nodes/{own}/drain")
        assert (status, error["code"]) == (400, "invalid_argument")
        api.ok("POST", f"{path}/resume")
        assert (nodes()[other]["state"], nodes()[other]["duty"]) == ("up", "full")

        api.ok("DELETE", path)
        eventually(lambda: other in nodes(), False)
        assert api.called >= CLUSTER_CHANGES


def tour_topics(api, client):
    api.create("orders", settings={"retention.ms": "1h"})
    assert api.create("orders", if_not_exists=True)["overridden"] == ["retention.ms"]
    api.produce("orders", [{"value": it} for it in "abcd"])
    assert api.ok("PATCH", "/v1/topics/orders", {"partitions": 9, "dry_run": True})
    assert api.ok("PATCH", "/v1/topics/orders", {"partitions": 2})["partition_count"] == 2
    trimmed = api.ok("POST", "/v1/topics/orders/trim", {"before": 1, "partitions": [0]})
    assert [it["records"] for it in trimmed["partitions"]] == [1]
    described = api.ok("GET", "/v1/topics/orders")
    assert [it["records"] for it in described["partitions"]] == [3, 0]
    assert values(api.page("orders")["records"]) == ["b", "c", "d"]
    with api.events("orders") as events, api.socket("orders") as socket:
        assert next(events).event == "position"
        assert socket.receive()["type"] == "records"

    api.create("prices", settings={"cleanup.policy": "compact"})
    api.produce("prices", {"records": [{"key": "tea", "value": it} for it in (2, 3)]})
    assert api.ok("POST", "/v1/topics/prices/compact")["records_after"] == 1
    assert api.ok("GET", "/v1/topics/prices/latest?key=tea")["value"] == "3"
    api.ok("DELETE", "/v1/topics/prices")
    assert [it["name"] for it in api.ok("GET", "/v1/topics")["topics"]] == ["orders"]


def tour_groups(api, client):
    group = "/v1/groups/billing"
    commit = {"bookmarks": [{"topic": "orders", "partition": 0, "offset": 2, "metadata": "m"}]}
    api.ok("POST", f"{group}/bookmarks", commit)
    moved = api.ok("POST", f"{group}/seek", {"topic": "orders", "to": "+1", "partitions": [0]})
    move = {"partition": 0, "old_offset": 2, "new_offset": 3, "skipped": 1, "repeated": 0}
    assert moved["moves"] == [move]
    exact = {"topic": "orders", "offsets": [{"partition": 0, "offset": 1}], "dry_run": True}
    assert [it["repeated"] for it in api.ok("POST", f"{group}/seek", exact)["moves"]] == [2]
    assert [it["offset"] for it in api.ok("GET", f"{group}/bookmarks")["bookmarks"]] == [3]
    assert [it["lag"] for it in api.ok("GET", "/v1/groups?lag=true")["groups"]] == [1]
    assert api.ok("GET", "/v1/status")["worst_lag"]["group"] == "billing"

    client.join("ann", group="billing", topic="orders", protocol="eager")
    eventually(lambda: client.history(member="ann")["values"], ["d"])
    assert [it["client_name"] for it in api.ok("GET", group)["members"]] == ["ann"]
    assert api.refusal("POST", f"{group}/bookmarks", json=commit)[0] == 409
    client.leave("ann")
    assert api.ok("DELETE", group)["bookmarks"] > 0


def tour_transactions(api, client):
    client.txn_init("ann", id="teller")
    client.txn_begin(producer="ann")
    client.txn_send(producer="ann", topic="orders", value="stuck")
    assert [it["id"] for it in api.ok("GET", "/v1/transactions")["transactions"]] == ["teller"]
    assert api.ok("GET", "/v1/transactions/teller")["state"] == "open"
    assert api.ok("GET", "/v1/status")["oldest_transaction"]["id"] == "teller"
    assert "teller" in [
        it.get("held_by") for it in api.ok("GET", "/v1/topics/orders")["partitions"]
    ]
    assert api.ok("POST", "/v1/transactions/teller/abort")["id"] == "teller"
    assert api.ok("GET", "/v1/transactions/teller")["state"] == "aborted"
    client.txn_close("ann")


def tour_queues(api, client):
    api.create("jobs")
    new = {"name": "mailer", "topic": "jobs", "order": "key", "lease": "1m", "from": "start"}
    assert api.ok("POST", "/v1/queues", new)["lease_ms"] == 60_000
    path = "/v1/queues/mailer"
    assert api.ok("PATCH", path, {"attempts": 1})["attempts"] == 1
    api.ok("POST", "/v1/topics/jobs/records", {"value": "hello"})
    for outcome, topic in (("release", "jobs"), ("accept", "dlq.mailer")):
        [job] = api.ok("POST", f"{path}/receive", params={"limit": 9, "wait": "30s"})["jobs"]
        assert (job["attempt"], job["record"]["topic"]) == (1, topic)
        settlements = {"settlements": [{"receipt": job["receipt"], "outcome": outcome}]}
        assert api.ok("POST", f"{path}/settle", settlements)["lost"] == []
        assert api.ok("POST", f"{path}/settle", settlements)["lost"] == [job["receipt"]]
        if outcome == "release":
            eventually(lambda: api.ok("POST", f"{path}/redrive")["records"], 1)
    eventually(lambda: api.ok("GET", path)["dead"], 0)
    assert [it["name"] for it in api.ok("GET", "/v1/queues")["queues"]] == ["mailer"]
    api.ok("DELETE", path)
    assert api.refusal("GET", path)[1]["code"] == "queue_not_found"


def tour_overview(api, client):
    for path in ("/healthz", "/v1/openapi.yaml"):
        assert api.get(path).status_code == 200
    eventually(lambda: api.get("/readyz").status_code, 200)
    assert 'topic="orders"' in api.get("/metrics").text
    eventually(lambda: api.ok("GET", "/v1/cluster")["unhealthy"], [])
    nodes = api.ok("GET", "/v1/cluster")["nodes"]
    assert {it["state"] for it in nodes} == {"up"}
    assert sum(it["leaders"] for it in nodes) == api.ok("GET", "/v1/status")["partitions"] > 0
    eventually(lambda: bool(api.ok("GET", "/v1/history")["samples"]), True)


def tour_accounts(api, client):
    assert api.ok("GET", "/v1/session")["user"] is None
    api.ok("POST", "/v1/users", {"name": ADMIN, "password": PASSWORD, "admin": True})
    assert api.refusal("GET", "/v1/topics")[0] == 401
    api.ok("POST", "/v1/session", {"user": ADMIN, "password": PASSWORD})
    assert api.ok("GET", "/v1/session") == {"user": ADMIN, "admin": True}

    assert not api.ok("POST", "/v1/users", {"name": "till"})["has_password"]
    assert api.ok("PATCH", "/v1/users/till", {"fetch_rate": 1024})["fetch_rate"] == 1024
    rule = {"user": "till", "right": "write", "resource": "topic", "pattern": "orders-*"}
    api.ok("POST", "/v1/acls", rule)
    assert api.ok("GET", "/v1/acls")["rules"] == [rule | {"deny": False}]
    api.ok("DELETE", "/v1/acls", params=rule)
    token = api.ok("POST", "/v1/tokens", {"user": "till", "note": "tills", "ttl": "90d"})
    del token["token"]
    assert api.ok("GET", "/v1/tokens")["tokens"] == [token]
    api.ok("DELETE", f"/v1/tokens/{token['id']}")
    api.ok("DELETE", "/v1/users/till")
    assert [it["name"] for it in api.ok("GET", "/v1/users")["users"]] == [ADMIN]
    api.ok("DELETE", "/v1/session")
    assert api.refusal("GET", "/v1/session")[0] == 401
