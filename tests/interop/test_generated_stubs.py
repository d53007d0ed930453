"""Generated stubs are enough to use Tidelog: nothing here knows the batch format."""

import grpc
import pytest
from tidelog.v1 import admin_pb2, groups_pb2, log_pb2, transactions_pb2
from tidelog.v1 import common_pb2 as common

TOPIC = "orders"


def create(broker, partitions=1, settings=None):
    request = admin_pb2.CreateTopicRequest(name=TOPIC, partitions=partitions, settings=settings)
    return broker.admin.CreateTopic(request).topic


def produce_request(*values, **fields):
    records = [common.Record(value=value) for value in values]
    return log_pb2.ProduceRequest(topic=TOPIC, records=records, **fields)


def fetch_request(partition=0, offset=0, **fields):
    # `from` is a keyword in Python, so it cannot be written as an argument.
    fields["from"] = common.Position(offset=offset)
    return log_pb2.FetchRequest(topic=TOPIC, partition=partition, **fields)


def values(reply):
    return [record.value for record in reply.records]


def refusal(call, request):
    """The gRPC status of a call that must fail, and the typed error in its trailers."""
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    trailers = dict(caught.value.trailing_metadata())
    return caught.value.code(), common.Error.FromString(trailers["tidelog-error-bin"])


def test_records_come_back_with_their_nulls_headers_and_times(broker):
    create(broker)
    headers = [common.Header(key="via", value=b"a"), common.Header(key="via")]
    sent = [
        common.Record(key=b"k", value=b"\xff\x00", headers=headers, event_time=1357380000000),
        common.Record(key=b"", value=b"", event_time=0),
        common.Record(event_time=1),
    ]
    [stored] = broker.log.Produce(log_pb2.ProduceRequest(topic=TOPIC, records=sent)).appended
    assert (stored.base_offset, stored.count) == (0, 3)

    for offset, record in enumerate(sent):
        record.offset, record.append_time = offset, stored.append_time
    reply = broker.log.Fetch(fetch_request())
    assert list(reply.records) == sent
    assert reply.next_offset == reply.end_offset == 3


def test_the_broker_keeps_each_key_in_one_partition_and_in_order(broker):
    create(broker, partitions=3)
    sent = [common.Record(key=b"key-%d" % (n % 10), value=b"%03d" % n) for n in range(100)]
    reply = broker.log.Produce(log_pb2.ProduceRequest(topic=TOPIC, records=sent))
    assert len(reply.appended) > 1

    keys = []
    for stored in reply.appended:
        fetched = broker.log.Fetch(fetch_request(stored.partition))
        assert values(fetched) == [sent[index].value for index in sorted(stored.indexes)]
        keys += {record.key for record in fetched.records}
    assert sorted(keys) == [b"key-%d" % n for n in range(10)]


def test_a_produce_stream_is_acknowledged_in_order(broker):
    create(broker)
    requests = (produce_request(b"%d" % n, partition=0) for n in range(200))
    replies = broker.log.ProduceStream(requests)
    assert [reply.appended[0].base_offset for reply in replies] == list(range(200))


def test_a_long_poll_returns_a_record_that_arrives_later(broker):
    create(broker)
    waiting = broker.log.Fetch.future(fetch_request(max_wait_ms=100_000))
    broker.log.Produce(produce_request(b"late"))
    assert values(waiting.result()) == [b"late"]


def test_a_subscription_pushes_old_records_and_then_new_ones(broker):
    create(broker, partitions=2)
    broker.log.Produce(produce_request(b"old", partition=0))
    cursors = [log_pb2.Cursor(topic=TOPIC, partition=partition) for partition in (0, 1)]
    replies = broker.log.Subscribe(iter([log_pb2.SubscribeRequest(follow=cursors)]))
    records = ((reply.partition, value) for reply in replies for value in values(reply))

    assert next(records) == (0, b"old")
    broker.log.Produce(produce_request(b"new", partition=1))
    assert next(records) == (1, b"new")
    replies.cancel()


def test_a_group_resumes_at_its_bookmark_after_a_kill(broker):
    create(broker)
    broker.log.Produce(produce_request(b"a", b"b", b"c"))
    bookmark = groups_pb2.Bookmark(topic=TOPIC, partition=0, offset=2, metadata="half")
    broker.groups.Commit(groups_pb2.CommitRequest(group="billing", bookmarks=[bookmark]))

    broker.kill()
    broker.start()
    request = groups_pb2.GetBookmarksRequest(group="billing")
    [found] = broker.groups.GetBookmarks(request).bookmarks
    assert found.metadata == "half"
    assert values(broker.log.Fetch(fetch_request(offset=found.offset))) == [b"c"]


def test_members_join_hand_over_a_partition_commit_and_leave(broker):
    create(broker, partitions=2)
    for partition in (0, 1):
        broker.log.Produce(produce_request(b"a", b"b", partition=partition))

    def join(member):
        request = groups_pb2.JoinRequest(
            group="g", member_id=member, topics=[TOPIC], session_timeout_ms=600_000
        )
        return broker.groups.Join(request).assignment

    def heartbeat(member, assignment, **fields):
        return groups_pb2.HeartbeatRequest(
            group="g", member_id=member, version=assignment.version, **fields
        )

    def commit(member, held, offset):
        bookmark = groups_pb2.Bookmark(
            topic=held.topic, partition=held.partition, offset=offset, lease=held.lease
        )
        return groups_pb2.CommitRequest(group="g", member_id=member, bookmarks=[bookmark])

    alone, newcomer = join("ann"), join("bob")
    assert (len(alone.leases), len(newcomer.leases), newcomer.expects_more) == (2, 0, True)
    waiting = broker.groups.Heartbeat.future(heartbeat("bob", newcomer, max_wait_ms=100_000))

    shared = broker.groups.Heartbeat(heartbeat("ann", alone)).assignment
    [revoked] = [held for held in alone.leases if held not in shared.leases]
    finishing = [groups_pb2.TopicPartition(topic=TOPIC, partition=revoked.partition)]
    reply = broker.groups.Heartbeat(heartbeat("ann", shared, finishing=finishing))
    assert not reply.HasField("assignment")
    broker.groups.Commit(commit("ann", revoked, 1))
    shared = broker.groups.Heartbeat(heartbeat("ann", shared)).assignment

    newcomer = waiting.result().assignment
    [granted] = newcomer.leases
    assert (granted.partition, granted.bookmark.offset) == (revoked.partition, 1)
    _, error = refusal(broker.groups.Commit, commit("ann", revoked, 2))
    assert error.code == common.ERROR_CODE_PARTITION_LOST

    broker.groups.Leave(groups_pb2.LeaveRequest(group="g", member_id="ann"))
    assert len(broker.groups.Heartbeat(heartbeat("bob", newcomer)).assignment.leases) == 2
    status, error = refusal(broker.groups.Heartbeat, heartbeat("ann", shared))
    assert status == grpc.StatusCode.FAILED_PRECONDITION
    assert error.code == common.ERROR_CODE_MEMBER_EVICTED


def test_a_transaction_moves_records_and_a_bookmark_together_or_not_at_all(broker):
    create(broker)

    def write(transaction, value):
        broker.log.Produce(produce_request(value, transaction=transaction))
        bookmarks = [groups_pb2.Bookmark(topic=TOPIC, offset=1, metadata=value)]
        request = groups_pb2.CommitRequest(group="g", bookmarks=bookmarks, transaction=transaction)
        broker.groups.Commit(request)

    def ending(transaction, commit):
        return transactions_pb2.EndTransactionRequest(transaction=transaction, commit=commit)

    def visible():
        found = broker.groups.GetBookmarks(groups_pb2.GetBookmarksRequest(group="g")).bookmarks
        return values(broker.log.Fetch(fetch_request())), [it.metadata for it in found]

    first = broker.transactions.AcquireId(transactions_pb2.AcquireIdRequest(id="teller")).next
    write(first, b"dropped")
    second = broker.transactions.EndTransaction(ending(first, commit=False)).next
    write(second, b"kept")
    _, error = refusal(broker.transactions.EndTransaction, ending(first, commit=True))
    assert error.code == common.ERROR_CODE_PRODUCER_FENCED

    broker.restart()
    assert visible() == ([], [])
    broker.transactions.EndTransaction(ending(second, commit=True))
    assert visible() == ([b"kept"], ["kept"])
    everything = fetch_request(isolation=common.ISOLATION_UNCOMMITTED)
    assert values(broker.log.Fetch(everything)) == [b"dropped", b"kept"]


def test_an_offset_out_of_range_comes_with_its_facts(broker):
    create(broker)
    broker.log.Produce(produce_request(b"a", b"b"))
    status, error = refusal(broker.log.Fetch, fetch_request(offset=7))
    assert status == grpc.StatusCode.OUT_OF_RANGE
    assert (error.code, error.retry) == (common.ERROR_CODE_OFFSET_OUT_OF_RANGE, common.RETRY_NEVER)
    assert error.offset_out_of_range == common.OffsetOutOfRange(requested=7, start=0, end=2)


def test_a_missing_topic_is_a_typed_error_on_calls_and_on_streams(broker):
    request = produce_request(b"a", partition=0)
    status, error = refusal(broker.log.Produce, request)
    assert (status, error.code) == (grpc.StatusCode.NOT_FOUND, common.ERROR_CODE_TOPIC_NOT_FOUND)

    [reply] = broker.log.ProduceStream(iter([request]))
    assert reply.error.code == common.ERROR_CODE_TOPIC_NOT_FOUND
    assert TOPIC in reply.error.message


def test_settings_go_in_with_units_and_come_out_in_kafkas_form(broker):
    assert create(broker, settings={"retention.ms": "1h"}).settings["retention.ms"] == "3600000"
