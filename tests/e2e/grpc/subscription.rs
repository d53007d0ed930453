//! The pushed fetch.

use super::*;

type Changes = mpsc::UnboundedSender<SubscribeRequest>;

fn cursor(partition: u32, offset: u64, tag: u64) -> Cursor {
    let from = position(At::Offset(offset));
    Cursor { topic: TOPIC.into(), partition, from, tag, ..Cursor::default() }
}

fn follow(cursors: impl Into<Vec<Cursor>>) -> SubscribeRequest {
    SubscribeRequest { follow: cursors.into(), ..Default::default() }
}

async fn subscribe(api: &Api, first: SubscribeRequest) -> (Changes, Streaming<FetchResponse>) {
    let (changes, stream) = requests();
    changes.send(first).unwrap();
    (changes, api.log().subscribe(stream).await.unwrap().into_inner())
}

#[tokio::test]
async fn records_are_pushed_even_after_the_client_has_finished_sending() {
    let api = Api::start(1, &[]).await;
    let (changes, mut replies) = subscribe(&api, follow([cursor(0, 0, 7)])).await;
    drop(changes);
    let first = next(&mut replies).await;
    assert_eq!((first.tag, first.next_offset, first.records.len()), (7, 0, 0));
    for value in ["a", "b"] {
        api.produce(write(0, &[value])).await;
        assert_eq!(values(&next(&mut replies).await.records), [value]);
    }
}

#[tokio::test]
async fn a_full_window_pauses_the_stream_until_it_is_released() {
    let api = Api::start(1, &[]).await;
    api.produce(write(0, &["a", "b", "c"])).await;
    let first = SubscribeRequest { max_bytes: 1, window_bytes: 1, ..follow([cursor(0, 0, 0)]) };
    let (changes, mut replies) = subscribe(&api, first).await;
    for value in ["a", "b", "c"] {
        let reply = next(&mut replies).await;
        assert_eq!(values(&reply.records), [value]);
        // A refusal ignores the window, so it comes next only if the records are held back.
        changes.send(follow([cursor(9, 0, 0)])).unwrap();
        let refused = next(&mut replies).await;
        assert_eq!(refused.error.unwrap().code(), ErrorCode::PartitionNotFound);
        let release_bytes = reply.cost_bytes + refused.cost_bytes;
        changes.send(SubscribeRequest { release_bytes, ..Default::default() }).unwrap();
    }
}

#[tokio::test]
async fn a_partition_can_be_moved_and_dropped() {
    let api = Api::start(2, &[]).await;
    api.produce(write(0, &["a", "b"])).await;
    let (changes, mut replies) = subscribe(&api, follow([cursor(0, 0, 1)])).await;
    assert_eq!(values(&next(&mut replies).await.records), ["a", "b"]);

    changes.send(follow([cursor(0, 1, 2)])).unwrap();
    let moved = next(&mut replies).await;
    assert_eq!((moved.tag, values(&moved.records)), (2, vec!["b"]));

    let unfollow = vec![cursor(0, 0, 0)];
    changes.send(SubscribeRequest { unfollow, ..follow([cursor(1, 0, 3)]) }).unwrap();
    assert_eq!(next(&mut replies).await.tag, 3);
    api.produce(write(0, &["unheard"])).await;
    api.produce(write(1, &["heard"])).await;
    assert_eq!(values(&next(&mut replies).await.records), ["heard"]);
}

#[tokio::test]
async fn an_error_ends_only_its_partition() {
    let api = Api::start(2, &[]).await;
    let missing = Cursor { topic: "missing".into(), ..cursor(0, 0, 1) };
    let first = follow([missing, cursor(0, 5, 2), cursor(1, 0, 3)]);
    let (_changes, mut replies) = subscribe(&api, first).await;
    let outcome = |reply: FetchResponse| (reply.tag, reply.error.map(|error| error.code()));
    assert_eq!(outcome(next(&mut replies).await), (1, Some(ErrorCode::TopicNotFound)));
    assert_eq!(outcome(next(&mut replies).await), (2, Some(ErrorCode::OffsetOutOfRange)));
    assert_eq!(outcome(next(&mut replies).await), (3, None));
    api.produce(write(1, &["a"])).await;
    assert_eq!(values(&next(&mut replies).await.records), ["a"]);
    api.admin().delete_topic(DeleteTopicRequest { name: TOPIC.into() }).await.unwrap();
    assert_eq!(outcome(next(&mut replies).await), (3, Some(ErrorCode::TopicNotFound)));
}

#[tokio::test]
async fn partitions_with_a_backlog_take_turns() {
    let api = Api::start(3, &[]).await;
    for partition in 0..3 {
        api.produce(write(partition, &["a", "b", "c"])).await;
    }
    let all = follow([0, 1, 2].map(|partition| cursor(partition, 0, 0)));
    let (_changes, mut replies) = subscribe(&api, SubscribeRequest { max_bytes: 1, ..all }).await;
    for turn in 0..9 {
        let reply = next(&mut replies).await;
        assert_eq!((reply.partition, reply.from_offset), (turn % 3, u64::from(turn / 3)));
    }
}
