"""Following a topic by long polls, server-sent events and WebSockets."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice

import pytest
from driver import each_library
from processes import DEADLINE_SECONDS
from web import values
from websockets import ConnectionClosed

PARTITIONS = range(3)


def feed(api, numbers):
    """Spreads the numbers over the partitions."""
    api.produce("orders", [{"partition": it % len(PARTITIONS), "value": it} for it in numbers])


def assert_each_once_and_in_order(records, count):
    for partition in PARTITIONS:
        held = [int(it["value"]) for it in records if it["partition"] == partition]
        assert held == list(range(partition, count, len(PARTITIONS)))


def test_a_long_poll_waits_for_its_time_or_for_a_record(api):
    api.create("orders", len(PARTITIONS))
    began = time.monotonic()
    empty = api.page("orders", wait="300ms")
    assert time.monotonic() - began >= 0.3
    assert (empty["records"], empty["at_end"]) == ([], True)
    with ThreadPoolExecutor() as pool:
        # It asks for longer than the client waits.
        poll = pool.submit(api.page, "orders", cursor=empty["cursor"], wait="5m")
        assert not wait([poll], timeout=0.2).done
        feed(api, [2])
        assert values(poll.result()["records"]) == ["2"]


def test_events_resume_from_any_id_and_over_a_crash(broker, api):
    api.create("orders", len(PARTITIONS))
    feed(api, range(-6, 0))
    query, records = {"from": "end"}, []
    with api.events("orders", query) as events:
        last_id = next(events).id

    for turn in range(8):
        feed(api, range(turn * 10, turn * 10 + 10))
        with api.events("orders", query, last_id) as events:
            assert next(events).event == "position"
            # Fewer than there are, so that it stops within batches.
            for event in islice(events, 10 if turn % 4 == 3 else 7):
                records.append(event.json())
                last_id = event.id
            if turn == 4:
                broker.restart()
    with api.events("orders", query, last_id) as events:
        records += [it.json() for it in islice(events, 1, 1 + 80 - len(records))]
        feed(api, [80])
        records.append(next(events).json())
    assert_each_once_and_in_order(records, 81)


def test_a_partition_that_is_added_is_followed_from_its_start(api):
    api.create("orders")
    cursor = api.page("orders", {"from": "end"})["cursor"]
    with api.events("orders", {"from": "end"}) as events:
        next(events)
        api.ok("PATCH", "/v1/topics/orders", {"partitions": len(PARTITIONS)})
        feed(api, [2])
        assert next(it for it in events if it.event != "position").json()["value"] == "2"
    assert values(api.page("orders", cursor=cursor)["records"]) == ["2"]


def test_what_was_trimmed_is_reported_as_missed_once(api):
    api.create("orders")
    api.produce("orders", [{"value": it} for it in "abcde"])
    cursor = api.page("orders", limit=1)["cursor"]
    api.ok("POST", "/v1/topics/orders/trim", {"before": 3})
    missed = {"partition": 0, "from": 1, "to": 3}

    page = api.page("orders", cursor=cursor)
    assert (page["missed"], values(page["records"])) == ([missed], ["d", "e"])
    with api.socket("orders", cursor=cursor) as socket:
        assert socket.receive()["missed"] == [missed]
    with api.events("orders", last_id=cursor) as events:
        _, gap, record = islice(events, 3)
    assert (gap.event, gap.json(), record.json()["value"]) == ("missed", missed, "d")
    page = api.page("orders", cursor=gap.id)
    assert (page["missed"], values(page["records"])) == ([], ["d", "e"])


@each_library(lambda library: library.name == "franz-go")
def test_open_and_aborted_transactions_are_shown_only_when_asked_for(api, client):
    api.create("orders")
    client.txn_init("ann", id="teller")
    with api.events("orders") as events, api.socket("orders") as socket:
        for value, commit in [("aborted", False), ("committed", True)]:
            client.txn_begin(producer="ann")
            client.txn_send(producer="ann", topic="orders", value=value)
            assert api.page("orders")["records"] == []
            client.txn_end(producer="ann", commit=commit)
        assert next(it for it in events if it.event != "position").json()["value"] == "committed"
        assert values(socket.records(1)[0]) == ["committed"]
    client.txn_close("ann")
    assert values(api.page("orders")["records"]) == ["committed"]
    assert values(api.page("orders", uncommitted=True)["records"]) == ["aborted", "committed"]


def test_one_socket_produces_while_another_follows_commits_and_resumes(broker, api):
    api.create("orders", len(PARTITIONS))
    with api.socket("orders", read=False) as writer:
        with api.socket("orders", group="billing") as reader:
            assert reader.receive()["records"] == []
            for it in range(30):
                writer.send("produce", id=it, records=[{"partition": it % 3, "value": it}])
            answers = [writer.receive() for _ in range(30)]
            offsets = [(it["id"], it["records"][0]["offset"]) for it in answers]
            assert offsets == [(it, it // 3) for it in range(30)]

            records, cursor = reader.records(30)
            assert_each_once_and_in_order(records, 30)
            reader.send("commit", id="done", cursor=cursor)
            assert reader.receive() == {"type": "committed", "id": "done"}
        assert broker.bookmarks("billing") == dict.fromkeys(PARTITIONS, 10)
        writer.send("produce", id=30, records=[{"value": 30}])
        assert writer.receive()["type"] == "produced"
    with api.socket("orders", group="billing") as reader:
        assert values(reader.records(1)[0]) == ["30"]


def test_a_sockets_filter_changes_while_it_is_open(api):
    api.create("orders")
    api.produce("orders", [{"value": it} for it in range(4)])
    with api.socket("orders", filter="value == 3") as socket:
        assert values(socket.records(1)[0]) == ["3"]
        socket.send("filter", id=1, filter="value > 5")
        assert socket.receive() == {"type": "filtered", "id": 1}
        socket.send("filter", id=2, filter="value >")
        assert "character 8" in socket.receive()["error"]["message"]
        api.produce("orders", [{"value": it} for it in (3, 5, 6)])
        assert values(socket.records(1)[0]) == ["6"]


def test_a_slow_filter_gets_through_while_its_client_keeps_talking(api):
    api.create("orders")
    api.produce("orders", [{"value": f"{it:0100}"} for it in range(20_000)])
    with api.socket("orders", filter='text.matches("0{20}19999")') as socket:
        deadline, records = time.monotonic() + DEADLINE_SECONDS, None
        while not records:
            assert time.monotonic() < deadline
            socket.send("nothing", id=1)
            records = socket.receive().get("records")
        assert [it["offset"] for it in records] == [19_999]


def test_a_bad_request_leaves_a_socket_open_and_a_huge_one_ends_it(api):
    api.create("orders")
    cursor = api.page("orders")["cursor"]
    with api.socket("orders", read=False) as socket:
        socket.send("produce", id=1, records=[{"value": "good"}, {"valeu": "bad"}])
        socket.send("commit", id=2, cursor=cursor)
        socket.send("subscribe", id=3)
        socket.send("produce", id=4, records=[{"value": "kept"}])
        answers = [socket.receive() for _ in range(4)]
        assert [it["id"] for it in answers] == [1, 2, 3, 4]
        assert [it["type"] for it in answers] == ["error", "error", "error", "produced"]
        with pytest.raises(ConnectionClosed):
            socket.send("produce", id=5, records=[{"value": "x" * (1 << 20)}])
            assert socket.receive()["type"] == "error"
            socket.receive()
    assert values(api.page("orders")["records"]) == ["kept"]


def test_deleting_the_topic_ends_its_readers(api):
    api.create("orders")
    with api.events("orders") as events, api.socket("orders") as socket:
        last_id = next(events).id
        socket.receive()
        api.ok("DELETE", "/v1/topics/orders")
        assert [(it.event, it.json()["code"]) for it in events] == [("failure", "topic_not_found")]
        assert socket.receive()["error"]["code"] == "topic_not_found"
    api.create("orders")
    assert api.get("/v1/topics/orders/records", params={"cursor": last_id}).is_client_error
