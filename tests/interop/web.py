"""An HTTP client that holds every reply to openapi.yaml."""

import asyncio
import json
import re
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml
from anyio.from_thread import start_blocking_portal
from httpx_sse import EventSource
from jsonschema import Draft202012Validator
from processes import DEADLINE_SECONDS
from websockets.asyncio.client import connect

ROOT = Path(__file__).parents[2]
SPEC_FILE = ROOT / "server/src/http/openapi.yaml"
SPEC = yaml.safe_load(SPEC_FILE.read_text())

OPERATIONS = {
    (method.upper(), path): operation
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def validate(value, schema):
    """Checks a value against a schema, or against the name of one."""
    if isinstance(schema, str):
        schema = {"$ref": f"#/components/schemas/{schema}"}
    validator = Draft202012Validator(schema | {"components": SPEC["components"]})
    assert [f"{it.json_path}: {it.message}" for it in validator.iter_errors(value)] == []
    return value


def route_of(request):
    for method, path in OPERATIONS:
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        if method == request.method and re.fullmatch(pattern, request.url.path):
            return method, path
    return None


def schema_of(route, status):
    """That of a reply's JSON, or None if it is not JSON."""
    described = {"$ref": "#/components/responses/Error"}
    if route:
        responses = OPERATIONS[route]["responses"]
        described = responses.get(str(status)) or responses["default"]
    if "$ref" in described:
        described = SPEC["components"]["responses"][described["$ref"].split("/")[-1]]
    return described.get("content", {}).get("application/json", {}).get("schema")


def values(records):
    return [record["value"] for record in records]


class Api(httpx.Client):
    """`called` has the routes that have succeeded."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=DEADLINE_SECONDS, trust_env=False, **options)
        self.called = set()
        self._tls = options.get("verify")

    def request(self, *arguments, **options):
        reply = super().request(*arguments, **options)
        route = route_of(reply.request)
        if schema := schema_of(route, reply.status_code):
            assert reply.headers["content-type"] == "application/json", reply.text
            validate(reply.json(), schema)
        if reply.is_success:
            self.called.add(route)
        return reply

    def ok(self, method, path, body=None, **options):
        """The JSON of a call that must succeed. Its `body` must fit the file too."""
        reply = self.request(method, path, json=body, **options)
        assert reply.is_success, reply.text
        if body is not None:
            described = OPERATIONS[route_of(reply.request)]["requestBody"]
            validate(body, described["content"]["application/json"]["schema"])
        return reply.json()

    def refusal(self, method, path, **options):
        """The status and the error of a call that must fail."""
        reply = self.request(method, path, **options)
        assert reply.is_error, reply.text
        return reply.status_code, reply.json()["error"]

    def create(self, topic, partitions=1, **fields):
        return self.ok("POST", "/v1/topics", {"name": topic, "partitions": partitions, **fields})

    def produce(self, topic, records):
        return self.ok("POST", f"/v1/topics/{topic}/records", records)["records"]

    def page(self, topic, query=None, **more):
        return self.ok("GET", f"/v1/topics/{topic}/records", params=(query or {}) | more)

    @contextmanager
    def events(self, topic, query=None, last_id=None):
        """An iterator of the events, from `position` on."""
        headers = {"Last-Event-ID": last_id} if last_id else {}
        path = f"/v1/topics/{topic}/events"
        with self.stream("GET", path, params=query, headers=headers) as reply:
            assert reply.status_code == 200, reply.read()
            self.called.add(route_of(reply.request))
            yield map(checked_event, EventSource(reply).iter_sse())

    @contextmanager
    def socket(self, topic, **query):
        request = self.build_request("GET", f"/v1/topics/{topic}/socket", params=query)
        url = str(request.url).replace("http", "ws", 1)
        headers = {key: it for key, it in self.headers.items() if key == "authorization"}
        options = {"open_timeout": DEADLINE_SECONDS, "proxy": None, "ssl": self._tls}
        opening = connect(url, additional_headers=headers, **options)
        # The library's blocking client uses a TLS socket from two threads, which can lose a reply.
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(opening) as connection,
        ):
            self.called.add(route_of(request))
            yield Socket(portal, connection)


def checked_event(event):
    schemas = {"position": {"const": {}}, "message": "Record"}
    named = {"missed": "Missed", "outages": "Outages", "failure": "Error"}
    validate(event.json(), (schemas | named)[event.event])
    return event


class Socket:
    def __init__(self, portal, connection):
        self.portal = portal
        self.connection = connection

    def send(self, type, **fields):
        self.portal.call(self.connection.send, json.dumps({"type": type, **fields}))

    def receive(self):
        text = self.portal.call(asyncio.wait_for, self.connection.recv(), DEADLINE_SECONDS)
        message = json.loads(text)
        if message["type"] == "error":
            validate(message["error"], "Error")
        elif schema := {"records": "Page", "produced": "Produced"}.get(message["type"]):
            validate(message, schema)
        return message

    def records(self, count):
        """At least that many records, and the cursor after them."""
        records = []
        while len(records) < count:
            page = self.receive()
            records += page["records"]
        return records, page["cursor"]
