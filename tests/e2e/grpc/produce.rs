//! Writing: both forms, routing by key, and the order of a stream.

use tidelog_protocol::partition_for_key;

use super::*;

#[tokio::test]
async fn plain_records_come_back_as_records_and_as_a_batch() {
    let api = Api::start(1, &[("message.timestamp.after.max.ms", "none")]).await;
    let headers = [Some("a".into()), None].map(|value| Header { key: "via".into(), value });
    let mut sent = vec![
        Record { headers: headers.into(), event_time: Some(-5), ..keyed("k", "v") },
        Record { event_time: Some(0), ..keyed("", "") },
        Record { event_time: Some(i64::MAX), offset: 99, ..Record::default() },
    ];
    let stored = api.produce(routed(sent.clone())).await;
    for (offset, record) in (0..).zip(&mut sent) {
        (record.offset, record.append_time) = (offset, stored.append_time);
    }
    assert_eq!(api.records(0).await, sent);

    let reply = api.fetch(FetchRequest { format: Format::Batches.into(), ..read(0, 1) }).await;
    assert_eq!((reply.from_offset, reply.next_offset, reply.records.len()), (1, 3, 0));
    let batch = tidelog_protocol::batch::Batch::parse(reply.batches[0].data.clone()).unwrap();
    let records = batch.unpack(usize::MAX).unwrap();
    let keys: Vec<_> = records.iter().map(|record| record.unwrap().key).collect();
    assert_eq!(keys, [Some(&b"k"[..]), Some(b""), None]);
}

#[tokio::test]
async fn a_batch_comes_back_as_the_same_bytes_and_as_records() {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    // The broker fills in the base offset and the epoch, which lie in these first bytes.
    const STAMPED: usize = 16;
    let (api, long) = (Api::start(1, &[]).await, "x".repeat(1000));
    for compression in [Compression::None, Gzip, Snappy, Lz4, Zstd] {
        let sent = batch(compression, &["first", &long]);
        let base = api.produce(write_batch(sent.clone())).await.base_offset;
        let request = FetchRequest { format: Format::Batches.into(), ..read(0, base) };
        let stored = api.fetch(request).await.batches.remove(0).data;
        assert_eq!((&stored[..8], &stored[STAMPED..]), (&base.to_be_bytes()[..], &sent[STAMPED..]));
        assert_eq!(values(&api.fetch(read(0, base + 1)).await.records), [&long]);
    }
}

#[tokio::test]
async fn keys_pick_partitions_and_the_reply_tells_where_each_record_went() {
    let api = Api::start(3, &[]).await;
    let sent: Vec<_> = (0..60).map(|n| keyed(&format!("key-{}", n % 20), &n.to_string())).collect();
    let appended = api.log().produce(routed(sent.clone())).await.unwrap().into_inner().appended;
    assert_eq!(Vec::from_iter(appended.iter().map(|it| it.partition)), [0, 1, 2]);
    for Appended { partition, count, indexes, .. } in appended {
        let belongs = |at: &u32| partition_for_key(sent[*at as usize].key(), 3) == partition;
        assert_eq!(indexes, Vec::from_iter((0..60).filter(belongs)));
        assert_eq!(count as usize, indexes.len());
        let expected = Vec::from_iter(indexes.iter().map(u32::to_string));
        assert_eq!(values(&api.records(partition).await), expected);
    }
}

/// Sends all the requests without waiting, and returns each one's base offset or error.
async fn pipeline(api: &Api, requests: Vec<ProduceRequest>) -> Vec<Result<u64, ErrorCode>> {
    let count = requests.len();
    let call = api.log().produce_stream(tokio_stream::iter(requests)).await;
    let (mut replies, mut outcomes) = (call.unwrap().into_inner(), Vec::new());
    for _ in 0..count {
        let ProduceResponse { appended, error } = next(&mut replies).await;
        outcomes.push(error.map_or_else(|| Ok(appended[0].base_offset), |it| Err(it.code())));
    }
    outcomes
}

fn resume(request: ProduceRequest) -> ProduceRequest {
    ProduceRequest { resume: true, ..request }
}

#[tokio::test]
async fn a_stream_is_stored_and_acknowledged_in_order() {
    let mut api = Api::start(1, &[]).await;
    let sent = Vec::from_iter((0..600).map(|n| n.to_string()));
    let outcomes = pipeline(&api, sent.iter().map(|value| write(0, &[value])).collect()).await;
    assert_eq!(outcomes, Vec::from_iter((0..600).map(Ok)));
    api.restart();
    assert_eq!(values(&api.records(0).await), sent);
}

const HELD_BACK: Result<u64, ErrorCode> = Err(ErrorCode::EarlierBatchRefused);

#[tokio::test]
async fn a_refusal_holds_back_its_partition_until_it_is_resumed() {
    let api = Api::start(2, &[]).await;
    let requests = vec![
        write(0, &["a"]),
        write_batch("junk"),
        write(0, &["overtaking"]),
        write(1, &["elsewhere"]),
        resume(write(0, &["b"])),
        write(0, &["c"]),
    ];
    let outcomes = pipeline(&api, requests).await;
    assert_eq!(outcomes, [Ok(0), Err(ErrorCode::InvalidBatch), HELD_BACK, Ok(0), Ok(1), Ok(2)]);
    assert_eq!(values(&api.records(0).await), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_request_that_was_held_back_is_not_overtaken_either() {
    let api = Api::start(2, &[]).await;
    let key = (0..).map(|n| n.to_string()).find(|key| partition_for_key(key.as_bytes(), 2) == 1);
    let (first, second) = (routed([keyed(&key.unwrap(), "first")]), write(1, &["second"]));
    let requests = vec![write_batch("junk"), first.clone(), second.clone(), resume(first), second];
    let outcomes = pipeline(&api, requests).await;
    assert_eq!(outcomes, [Err(ErrorCode::InvalidBatch), HELD_BACK, HELD_BACK, Ok(0), Ok(1)]);
    assert_eq!(values(&api.records(1).await), ["first", "second"]);
}
