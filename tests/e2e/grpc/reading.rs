//! Fetching, waiting for records, and finding offsets.

use super::*;

#[tokio::test]
async fn a_long_poll_ends_with_a_record_or_empty_at_its_deadline() {
    let api = Api::start(1, &[]).await;
    let waiting = api.fetch(FetchRequest { max_wait_ms: u32::MAX, ..read(0, 0) });
    let brief_then_write = async {
        let empty = api.fetch(FetchRequest { max_wait_ms: 50, ..read(0, 0) }).await;
        assert_eq!((empty.records.len(), empty.next_offset), (0, 0));
        api.produce(write(0, &["late"])).await
    };
    let (reply, stored) = tokio::join!(waiting, brief_then_write);
    assert_eq!((values(&reply.records), reply.epoch), (vec!["late"], stored.epoch));
}

#[tokio::test]
async fn a_long_poll_ends_when_its_topic_is_deleted() {
    let (api, name) = (Api::start(1, &[]).await, TOPIC.to_owned());
    let (mut log, mut admin) = (api.log(), api.admin());
    let waiting = log.fetch(FetchRequest { max_wait_ms: u32::MAX, ..read(0, 0) });
    let (reply, deleted) = tokio::join!(waiting, admin.delete_topic(DeleteTopicRequest { name }));
    deleted.unwrap();
    assert_eq!(refusal(reply), ErrorKind::TopicNotFound);
}

#[tokio::test]
async fn a_reply_stops_at_its_size_but_always_has_a_record() {
    let api = Api::start(1, &[]).await;
    api.produce(write(0, &["a", "b"])).await;
    for (offset, value) in [(0, "a"), (1, "b")] {
        let reply = api.fetch(FetchRequest { max_bytes: 1, ..read(0, offset) }).await;
        assert_eq!(values(&reply.records), [value]);
        assert_eq!((reply.next_offset, reply.end_offset), (offset + 1, 2));
    }
}

#[tokio::test]
async fn offsets_are_found_by_either_time_and_from_either_end() {
    let api = Api::start(1, &[]).await;
    let timed = |time| Record { event_time: Some(time), ..record("") };
    let first = api.produce(routed([100, 300, 200].map(timed))).await.append_time;
    eventually("the clock has moved", || Timestamp::from(std::time::SystemTime::now()).0 > first);
    let second = api.produce(routed([timed(400)])).await.append_time;

    for (at, expected) in [
        (At::EventTime(i64::MIN), 0),
        (At::EventTime(200), 1),
        (At::EventTime(301), 3),
        (At::EventTime(401), 4),
        (At::AppendTime(first), 0),
        (At::AppendTime(first + 1), 3),
        (At::AppendTime(second + 1), 4),
        (At::Edge(Edge::Start.into()), 0),
        (At::Edge(Edge::End.into()), 4),
        (At::BeforeEnd(1), 3),
        (At::BeforeEnd(u64::MAX), 0),
    ] {
        let request = ListOffsetsRequest {
            topic: TOPIC.into(),
            partitions: vec![],
            position: position(at),
            ..Default::default()
        };
        let found = api.log().list_offsets(request).await.unwrap().into_inner().offsets;
        assert_eq!((found[0].offset, found[0].end_offset), (expected, 4), "{at:?}");
        let reply = api.fetch(FetchRequest { from: position(at), ..read(0, 0) }).await;
        assert_eq!((reply.from_offset, reply.records.len() as u64), (expected, 4 - expected));
    }
}
