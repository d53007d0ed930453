//! Limits on counts, and the memory pools when they are tiny.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use futures_util::future::join_all;
use tidelog_proto::v1::groups_client::GroupsClient;
use tidelog_proto::v1::transactions_client::TransactionsClient;

use super::*;
use crate::harness::{CLOSED_AS_STUCK, Http, TINY_POOLS};

const LARGE: usize = 300 << 10;
/// Closes nobody, so that a deadlock cannot pass for progress.
const PATIENT: &str = "memory.patience=1h";

async fn tiny(patience: &str, partitions: u32) -> Api {
    Api::on(Broker::start_with(&[&TINY_POOLS[..], &[patience]].concat()), partitions, &[]).await
}

fn large(partition: u32) -> ProduceRequest {
    write(partition, &[&"x".repeat(LARGE)])
}

#[track_caller]
fn assert_limited<T>(outcome: Result<T, Status>, kind: ErrorKind, words: &str) {
    let status = outcome.map(drop).unwrap_err();
    assert!(status.message().contains(words), "{status:?}");
    assert_eq!(refusal::<()>(Err(status)), kind);
}

#[tokio::test]
async fn each_limit_on_a_count_is_named() {
    let limits = ["partitions", "groups", "group_members", "transactional_ids", "producers"];
    let limits = limits.map(|name| format!("limits.{name}=1"));
    let api = Api::on(Broker::start_with(&limits.each_ref().map(String::as_str)), 1, &[]).await;
    let full = ErrorKind::LimitReached;
    assert_limited(
        api.admin().create_topic(new_topic("u", 1, &[])).await,
        full,
        "limits.partitions",
    );

    let mut groups = GroupsClient::new(api.channel.clone());
    let join = |group: &str, id: &str| JoinRequest {
        group: group.into(),
        member_id: id.into(),
        topics: vec![TOPIC.into()],
        session_timeout_ms: 3_600_000,
        ..JoinRequest::default()
    };
    groups.join(join("g", "first")).await.unwrap();
    assert_limited(groups.join(join("g", "second")).await, full, "limits.group_members");
    assert_limited(groups.join(join("h", "first")).await, full, "limits.groups");

    let mut ids = TransactionsClient::new(api.channel.clone());
    let acquire = |id: &str, timeout_ms| AcquireIdRequest { id: id.into(), timeout_ms };
    let too_long = ids.acquire_id(acquire("a", 900_001)).await;
    assert_limited(too_long, ErrorKind::InvalidSetting, "transactions.max_timeout");
    ids.acquire_id(acquire("a", 0)).await.unwrap();
    assert_limited(ids.acquire_id(acquire("b", 0)).await, full, "limits.transactional_ids");

    let as_new_producer = async || {
        let id = api.log().init_producer(InitProducerRequest::default()).await.unwrap();
        let mut builder = Builder::default();
        builder.push(Timestamp(7), None, None, std::iter::empty());
        let producer = Producer { id: id.get_ref().producer_id, epoch: 0, sequence: 0 };
        api.log().produce(write_batch(builder.finish(Compression::None, producer))).await
    };
    as_new_producer().await.unwrap();
    assert_limited(as_new_producer().await, full, "limits.producers");
}

#[tokio::test]
async fn over_half_a_million_plain_records_are_refused() {
    let api = Api::start(1, &[]).await;
    let outcome = api.log().produce(routed(vec![Record::default(); 500_001])).await;
    assert_limited(outcome, ErrorKind::LimitReached, "at most 500000 records");
    assert_eq!(api.records(0).await, []);
}

#[tokio::test]
async fn large_calls_at_once_all_finish_on_one_channel_and_on_many() {
    let api = tiny(PATIENT, 1).await;
    for channels in [1, 4, 16] {
        let channels = Vec::from_iter((0..channels).map(|_| channel(&api.broker)));
        let calls = channels.iter().cycle().take(16).map(async |channel| {
            let mut log = LogClient::new(channel.clone());
            let offset = log.produce(large(0)).await.unwrap().get_ref().appended[0].base_offset;
            // The batch is larger than the fetch asks for.
            let reply = log.fetch(FetchRequest { max_bytes: 1000, ..read(0, offset) }).await;
            assert_eq!(values(&reply.unwrap().get_ref().records), ["x".repeat(LARGE)]);
        });
        join_all(calls).await;
    }
}

#[tokio::test]
async fn a_request_may_be_larger_than_its_pool() {
    let api = tiny(PATIENT, 64).await;
    let value = "x".repeat(20 << 10);
    let request = routed((0..100).map(|key| keyed(&key.to_string(), &value)));
    let appended = api.log().produce(request).await.unwrap().into_inner().appended;
    assert_eq!(appended.iter().map(|it| it.count).sum::<u32>(), 100);
}

#[tokio::test]
async fn a_small_batch_that_is_huge_as_plain_records_comes_a_part_at_a_time() {
    let (api, value) = (tiny(PATIENT, 1).await, "x".repeat(1 << 20));
    api.produce(write_batch(batch(Compression::Zstd, &[&value[..]; 8]))).await;
    assert_eq!(api.fetch(read(0, 0)).await.next_offset, 1);
    assert!(values(&api.records(0).await) == [&value[..]; 8]);
}

/// Begins a call by hand, on a connection whose windows are never opened any further.
fn begin_call(broker: &Broker, method: &str, len: usize, message: &[u8]) -> TcpStream {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload]
            .concat()
    };
    let path = format!("/tidelog.v1.Log/{method}");
    let headers = call_headers(&path);
    let data = [&[0][..], &(len as u32).to_be_bytes(), message].concat();
    let ends = u8::from(message.len() == len);
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let wire = [preface, frame(4, 0, 0, &[]), frame(1, 4, 1, &headers), frame(0, ends, 1, &data)];
    let mut socket = TcpStream::connect(broker.address()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.write_all(&wire.concat()).unwrap();
    socket
}

/// Goes on writing and reading large records until a peer has been closed for the sake of `pool`.
async fn outlast(api: &Api, pool: &str) {
    eventually_async("a stuck peer is closed", async || {
        let offset = api.produce(large(0)).await.base_offset;
        assert_eq!(api.fetch(read(0, offset)).await.records.len(), 1);
        api.broker.log().lines().any(|line| line.contains(CLOSED_AS_STUCK) && line.contains(pool))
    })
    .await;
}

#[track_caller]
fn assert_closed(mut socket: TcpStream) {
    let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
}

#[tokio::test]
async fn half_a_request_is_closed_while_an_honest_client_goes_on() {
    let api = tiny("memory.patience=3s", 1).await;
    let half = begin_call(&api.broker, "Produce", 1 << 20, b"half");
    outlast(&api, "memory.requests").await;
    assert_closed(half);
}

#[tokio::test]
async fn a_stalled_reader_is_closed_while_an_honest_client_goes_on() {
    let api = tiny("memory.patience=3s", 1).await;
    api.produce(large(0)).await;
    // The topic's name, and nothing else.
    let stalled = begin_call(&api.broker, "Fetch", 3, b"\x0a\x01t");
    outlast(&api, "memory.replies").await;
    assert_closed(stalled);
}

#[tokio::test]
async fn a_large_look_up_waits_for_the_memory_of_its_reply_and_a_small_one_does_not() {
    let settings = [&TINY_POOLS[..], &[PATIENT, "http.listen=localhost:0"]].concat();
    let api = Api::on(Broker::start_with(&settings), 1, &[("cleanup.policy", "compact")]).await;
    api.produce(routed([keyed("large", &"x".repeat(LARGE)), keyed("small", "x")])).await;
    let get = async |key: &'static str| {
        let request = GetRequest { topic: TOPIC.into(), key: key.into() };
        let reply = LogClient::new(channel(&api.broker)).get(request).await.unwrap();
        reply.into_inner().record.unwrap().value().len()
    };
    // Once this has been sent some of its reply, it holds the memory for the rest.
    let mut stalled = begin_call(&api.broker, "Fetch", 3, b"\x0a\x01t");
    stalled.read_exact(&mut [0; 10_000]).unwrap();

    let http = Http::of(&api.broker);
    let over_http = std::thread::spawn(move || http.get("/v1/topics/t/latest?key=large").json());
    let mut over_grpc = std::pin::pin!(get("large"));
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut over_grpc).await.is_err());
    assert!(!over_http.is_finished());
    assert_eq!(get("small").await, 1);

    drop(stalled);
    assert_eq!(over_grpc.await, LARGE);
    assert_eq!(over_http.join().unwrap()["value"].as_str().unwrap().len(), LARGE);
}
