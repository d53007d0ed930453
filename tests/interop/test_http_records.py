"""What goes into a topic over HTTP, what comes out, and what is refused."""

import codecs
import gzip
import json
from base64 import b64decode, b64encode

import pytest
from driver import CODECS, each_library
from samples import numbered, stored_codecs, varied
from web import values

RECORDS = "/v1/topics/orders/records"
JSON, NDJSON, BYTES = "application/json", "application/x-ndjson", "application/octet-stream"
EVERY_BYTE = bytes(range(256))
KIB, MIB = 1 << 10, 1 << 20
GOOD = {"value": "good"}


@pytest.fixture
def api(api):
    api.create("orders")
    return api


def post(api, body, content_type, **headers):
    return api.post(RECORDS, content=body, headers={"Content-Type": content_type, **headers})


def stored(api):
    return api.page("orders", limit=10_000, max_bytes=16 * MIB)["records"]


def shared_fields(records):
    fields = ("offset", "event_time", "key", "value", "headers")
    return [{field: it[field] for field in fields} for it in records]


def in_chunks(data, size):
    """httpx sends an iterator with `Transfer-Encoding: chunked`."""
    return (data[at : at + size] for at in range(0, len(data), size))


@each_library(lambda library: library.name == "franz-go")
def test_nulls_and_headers_reach_a_kafka_client(api, client):
    assert [it["offset"] for it in api.produce("orders", varied())] == list(range(len(varied())))
    assert client.read(topic="orders", offset=0) == numbered(varied())


@each_library(lambda library: library.name == "franz-go")
@pytest.mark.parametrize("codec", CODECS)
def test_a_kafka_clients_batches_are_paged_through(broker, api, client, codec):
    client.produce(topic="orders", codec=codec, records=varied())
    assert stored_codecs(broker, "orders") == {codec}
    pages = [api.page("orders", limit=37)]
    while not pages[-1]["at_end"]:
        pages.append(api.page("orders", limit=37, max_bytes=16 * KIB, cursor=pages[-1]["cursor"]))
    assert shared_fields(it for page in pages for it in page["records"]) == numbered(varied())


def test_bytes_come_back_as_base64_and_what_was_read_can_be_sent_again(api):
    text = b64encode(EVERY_BYTE).decode()
    headers = [{"key": "raw", "value_base64": text}]
    api.produce("orders", {"key_base64": text, "value_base64": text, "headers": headers})
    assert post(api, EVERY_BYTE, BYTES).is_success
    api.produce("orders", stored(api))
    first, raw, again, _ = stored(api)
    assert b64decode(raw["value_base64"]) == EVERY_BYTE
    for it in (first, again):
        assert (it["key"], it["value"]) == (None, None)
        assert it["key_base64"] == it["value_base64"] == it["headers"][0]["value_base64"] == text


def test_json_that_is_no_string_is_stored_as_written(api):
    written = ['{"b": 1,  "a": [ ]}', "12345678901234567890123", "1.10", "true"]
    body = "".join(f'{{"value": {it}}}\n' for it in written)
    assert post(api, body, NDJSON).is_success
    assert values(stored(api)) == written


def test_the_command_lines_json_is_a_body(broker, api):
    broker.cli("topic", "create", "tides")
    broker.write("tides", varied())
    assert post(api, broker.cli("consume", "tides", "-e", "--json"), NDJSON).is_success
    assert broker.read("orders") == numbered(varied())


ENCODINGS = {
    "utf-8": b"",
    "utf-8-sig": b"",
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_from_windows_are_understood_and_a_plain_value_is_left_alone(api, encoding):
    def encode(text):
        return ENCODINGS[encoding] + text.encode(encoding)

    line = '{"value": "marée 🌊"}\r\n'
    for body, content_type in [(line, JSON), (f"{line}\r\n{line}", NDJSON), (line, BYTES)]:
        reply = post(api, encode(body), content_type)
        assert reply.is_success, reply.text
    *parsed, raw = stored(api)
    assert values(parsed) == ["marée 🌊"] * 3
    kept = raw["value"].encode() if raw["value"] else b64decode(raw["value_base64"])
    assert kept == encode(line)
    assert api.post("/v1/topics", content=encode('{"name":\r\n"tides"}\r\n')).status_code == 201


def test_chunks_may_end_anywhere(api):
    body = json.dumps({"value": "潮 🌊"}, ensure_ascii=False).encode()
    for content_type in (JSON, NDJSON, BYTES, "Application/JSON; charset=utf-8"):
        assert post(api, in_chunks(body, 1), content_type).is_success
    assert values(stored(api)) == ["潮 🌊", "潮 🌊", body.decode(), "潮 🌊"]


def test_what_is_past_a_limit_is_refused_and_what_is_within_it_is_stored(api):
    large = b"x" * (16 * MIB + 1)
    header = {"key": "h", "value": "x" * (64 * KIB + 1)}
    refused = {
        "a body": post(api, large, BYTES),
        "a chunked body": post(api, in_chunks(large, MIB), BYTES),
        "records": post(api, '{"value": 1}\n' * 100_001, NDJSON),
        "headers": api.post(RECORDS, json=[GOOD, {"value": 1, "headers": [header]}]),
        "another body": api.post("/v1/topics", content='{"name": "t"}' + " " * 256 * KIB),
    }
    for what, reply in refused.items():
        allowed = (413,) if "body" in what else (400, 413)
        assert reply.status_code in allowed, what
    assert refused["a body"].json()["error"]["limit"] == 16 * MIB
    assert stored(api) == []
    assert post(api, in_chunks(large[: 15 * MIB], MIB), BYTES).is_success


def test_a_record_that_one_partition_refuses_keeps_the_others_out(api):
    api.create("small", 2, settings={"max.message.bytes": KIB})
    api.create("keyed", 2, settings={"cleanup.policy": "compact"})
    first = {"partition": 0, "key": "k", "value": "good"}
    for topic, value, status in [("small", "x" * 2 * KIB, 413), ("keyed", "no key", 400)]:
        records = [first, {"partition": 1, "value": value}]
        assert api.refusal("POST", f"/v1/topics/{topic}/records", json=records)[0] == status
        assert api.page(topic)["records"] == []


def test_a_bad_body_is_explained_and_stores_nothing(api):
    good = json.dumps(GOOD)
    bad_records = [
        ({"valeu": 1}, "valeu"),
        ({"key": "k"}, "value"),
        ({"value": 1, "value_base64": "AA=="}, "value_base64"),
        ({"value_base64": "not base64!"}, "base64"),
        ({"value": 1, "partition": 7}, "partition"),
        ({"value": 1, "partition": -1}, "-1"),
        ({"value": 1, "event_time": "noon"}, "noon"),
        ({"value": 1, "headers": [{"value": "v"}]}, "key"),
    ]
    cases = [(json.dumps([GOOD, it]), JSON, clue) for it, clue in bad_records]
    cases += [(f"{good}\n{json.dumps(it)}\n", NDJSON, clue) for it, clue in bad_records]
    cases += [
        (f"[{good}, {{", JSON, "column"),
        (f"{good} {good}", JSON, "column"),
        (f"{good}\n{{\n", NDJSON, "2"),
        (b'{"value": "\xff"}', JSON, "UTF-8"),
        (codecs.BOM_UTF16_LE + good.encode("utf-16-le")[:-1], JSON, "UTF-"),
        ("", JSON, ""),
    ]
    unclear = []
    for body, content_type, clue in cases:
        reply = post(api, body, content_type)
        if not (reply.is_client_error and clue in reply.json()["error"]["message"]):
            unclear.append((body, reply.text))
    assert unclear == []
    assert post(api, gzip.compress(b"{}"), JSON, **{"Content-Encoding": "gzip"}).is_client_error
    assert stored(api) == []


def test_a_bad_request_gets_its_status_and_a_clue(api):
    api.create("tides")
    cases = [
        ("GET /v1/topics/ordres/records", 404, 'did you mean "orders"'),
        ("POST /v1/topics/ordres/records", 404, 'did you mean "orders"'),
        ("GET /v1/topics/ordres/events", 404, "ordres"),
        ("GET /v1/topics/orders/socket", 400, "WebSocket"),
        ("GET /v1/topics/%FF", 400, "UTF-8"),
        (f"GET {RECORDS}?form=end", 400, "form"),
        (f"POST {RECORDS}?kye=k", 400, "kye"),
        ("GET /v1/topics?nmae=orders", 400, "query"),
        ("DELETE /v1/topics/tides?dry_run=true", 400, "nothing was done"),
        ("POST /v1/topics/orders/compact?dry_run=true", 400, "nothing was done"),
        (f"GET {RECORDS}?from=noon", 400, "`from`"),
        (f"GET {RECORDS}?from=5", 416, "5"),
        (f"GET {RECORDS}?limit=0", 400, "limit"),
        (f"GET {RECORDS}?limit=10001", 400, "limit"),
        (f"GET {RECORDS}?wait=soon", 400, "`wait`"),
        (f"GET {RECORDS}?partition=3", 404, "partition"),
        (f"GET {RECORDS}?cursor=nonsense", 400, "cursor"),
        (f"GET {RECORDS}?cursor={api.page('tides')['cursor']}", 404, "another topic"),
        (f"PUT {RECORDS}", 405, "method"),
        ("GET /v2/topics", 404, "path"),
    ]
    unclear = []
    for line, status, clue in cases:
        reply = api.request(*line.split())
        if not (reply.status_code == status and clue in reply.json()["error"]["message"]):
            unclear.append((line, reply.status_code, reply.text[:200]))
    assert unclear == []
    assert api.refusal("POST", "/v1/topics", json={"name": "orders"})[0] == 409
    assert api.refusal("POST", "/v1/topics", json={"name": "new", "partitoins": 2})[0] == 400
    assert [it["name"] for it in api.ok("GET", "/v1/topics")["topics"]] == ["orders", "tides"]
    assert stored(api) == []
