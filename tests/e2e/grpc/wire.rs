//! gRPC's own rules, tried with bare HTTP/2. Other people's gRPC clients are in `tests/interop`.

use std::io::Write;

use flate2::write::GzEncoder;
use futures_util::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::request::Builder as Head;
use http::{HeaderMap, Request};
use prost::Message;
use tonic::Code;

use super::*;
use crate::harness::TINY_POOLS;

async fn connect(api: &Api) -> SendRequest<Bytes> {
    let socket = tokio::net::TcpStream::connect(api.broker.address()).await.unwrap();
    let (calls, connection) =
        h2::client::Builder::new().data_frame_budget(64 << 20).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    calls
}

fn bare_head(method: &str) -> Head {
    Request::post(format!("http://localhost/tidelog.v1.{method}"))
}

fn head(method: &str) -> Head {
    bare_head(method).header("content-type", "application/grpc")
}

fn gzip_head(method: &str) -> Head {
    head(method).header("grpc-encoding", "gzip")
}

fn framed(is_compressed: bool, body: &[u8]) -> Bytes {
    [&[is_compressed.into()][..], &(body.len() as u32).to_be_bytes(), body].concat().into()
}

fn plain(message: &impl Message) -> Bytes {
    framed(false, &message.encode_to_vec())
}

fn gzip(message: &impl Message) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&message.encode_to_vec()).unwrap();
    encoder.finish().unwrap()
}

/// Begins a call, and sends each of `frames` as a frame of its own.
async fn begin(
    calls: &SendRequest<Bytes>,
    head: Head,
    frames: impl IntoIterator<Item = Bytes>,
) -> (ResponseFuture, SendStream<Bytes>) {
    let mut calls = calls.clone().ready().await.unwrap();
    let (response, mut body) = calls.send_request(head.body(()).unwrap(), false).unwrap();
    // The broker may have answered already.
    let _ = frames.into_iter().try_for_each(|frame| body.send_data(frame, false));
    let _ = body.send_data(Bytes::new(), true);
    (response, body)
}

/// The HTTP status, and the headers together with the trailers.
async fn finish(response: ResponseFuture) -> (u16, HeaderMap) {
    let whole = async {
        let (mut head, mut body) = response.await.unwrap().into_parts();
        if !head.headers.contains_key("grpc-status") {
            while let Some(data) = body.data().await {
                body.flow_control().release_capacity(data.unwrap().len()).unwrap();
            }
            head.headers.extend(body.trailers().await.unwrap().unwrap());
        }
        (head.status.as_u16(), head.headers)
    };
    tokio::time::timeout(DEADLINE, whole).await.unwrap()
}

async fn status_of(
    calls: &SendRequest<Bytes>,
    head: Head,
    frames: impl IntoIterator<Item = Bytes>,
) -> Status {
    let (response, _body) = begin(calls, head, frames).await;
    Status::from_header_map(&finish(response).await.1).unwrap()
}

fn long_poll() -> Bytes {
    plain(&FetchRequest { max_wait_ms: 300_000, ..read(0, 0) })
}

#[tokio::test]
async fn what_is_not_grpc_gets_an_http_error_and_is_not_run() {
    let api = Api::start(1, &[]).await;
    let (calls, method) = (connect(&api).await, "Log/Produce");
    let typed = |content_type: &str| bare_head(method).header("content-type", content_type);
    for (head, expected) in [
        (head(method).method("GET"), 405),
        (head(method).method("PUT"), 405),
        (bare_head(method), 415),
        (typed("text/plain"), 415),
        (typed("application/grpc-web"), 415),
        (typed("application/grpc-web+proto"), 415),
        (typed("application/grpc+json"), 415),
        (typed("application/grpc+proto"), 200),
    ] {
        let request = plain(&write(0, &[&expected.to_string()]));
        let (response, _body) = begin(&calls, head, [request]).await;
        assert_eq!(finish(response).await.0, expected);
    }
    assert_eq!(values(&api.records(0).await), ["200"]);
}

#[tokio::test]
async fn a_call_ends_at_its_timeout() {
    let api = Api::start(1, &[]).await;
    let calls = connect(&api).await;
    for (method, timeout, request, expected) in [
        ("Log/Fetch", "50m", long_poll(), Code::DeadlineExceeded),
        ("Log/Produce", "0n", plain(&write(0, &["too late"])), Code::DeadlineExceeded),
        ("Log/Produce", "soon", plain(&write(0, &["malformed"])), Code::Internal),
        ("Log/Produce", "99999999H", plain(&write(0, &["in time"])), Code::Ok),
    ] {
        let status = status_of(&calls, head(method).header("grpc-timeout", timeout), [request]);
        assert_eq!(status.await.code(), expected, "{timeout}");
    }
    assert_eq!(values(&api.records(0).await), ["in time"]);
}

#[tokio::test]
async fn gzip_requests_are_stored_in_order_even_if_they_outgrow_the_pools() {
    let settings = [&TINY_POOLS[..], &["memory.patience=1h"]].concat();
    let api = Api::on(Broker::start_with(&settings), 4, &[]).await;
    let large = "x".repeat(300 << 10);
    let sent = ["a", &large, "b", &large, &large, "plain", "c"];
    let streams = (0..4).map(async |partition| {
        let frames = sent.map(|value| match value {
            "plain" => plain(&write(partition, &[value])),
            _ => framed(true, &gzip(&write(partition, &[value]))),
        });
        let status = status_of(&connect(&api).await, gzip_head("Log/ProduceStream"), frames).await;
        assert_eq!(status.code(), Code::Ok, "{status:?}");
        assert!(values(&api.records(partition).await) == sent);
    });
    join_all(streams).await;
    let request = framed(true, &gzip(&GetTopicRequest { name: TOPIC.into() }));
    let status = status_of(&connect(&api).await, gzip_head("Admin/GetTopic"), [request]).await;
    assert_eq!(status.code(), Code::Ok, "{status:?}");
}

#[tokio::test]
async fn a_compressed_request_that_is_too_large_or_malformed_stores_nothing() {
    let limits = ["limits.batch_bytes=64KiB", "limits.request_bytes=2MiB"];
    let api = Api::on(Broker::start_with(&limits), 1, &[]).await;
    let (calls, method) = (connect(&api).await, "Log/Produce");
    let (good, huge) = (gzip(&write(0, &["a"])), gzip(&write(0, &[&"x".repeat(3 << 20)])));
    let understated = [&huge[..huge.len() - 4], &10_u32.to_le_bytes()].concat();
    for (head, body, code, words) in [
        (gzip_head(method), &huge[..], Code::InvalidArgument, "limits.request_bytes"),
        (gzip_head(method), &understated[..], Code::Internal, "longer than"),
        (gzip_head(method), &good[1..], Code::Internal, "gzip"),
        (gzip_head(method), &[][..], Code::Internal, "cut short"),
        (head(method), &good[..], Code::Internal, "needs grpc-encoding"),
        (head(method).header("grpc-encoding", "br"), &good[..], Code::Unimplemented, "gzip"),
    ] {
        let status = status_of(&calls, head, [framed(true, body)]).await;
        assert!(status.code() == code && status.message().contains(words), "{status:?}");
    }
    assert_eq!(api.records(0).await, []);
}

#[tokio::test]
async fn calls_that_are_cancelled_at_once_leave_the_others_alone() {
    let mut api = Api::start(1, &[]).await;
    let calls = connect(&api).await;
    let (waiting, _body) = begin(&calls, head("Log/Fetch"), [long_poll()]).await;
    // While the broker is stopped, the calls and their cancellations gather for one read.
    api.broker.process().signal(rustix::process::Signal::STOP);
    let mut cancelled = Vec::new();
    for _ in 0..100 {
        cancelled.push(begin(&calls, head("Log/Fetch"), [long_poll()]).await);
        tokio::task::yield_now().await;
    }
    cancelled.iter_mut().for_each(|(_, body)| body.send_reset(Reason::CANCEL));
    let (produced, _body) = begin(&calls, head("Log/Produce"), [plain(&write(0, &["a"]))]).await;
    tokio::task::yield_now().await;
    api.broker.process().signal(rustix::process::Signal::CONT);
    for response in [produced, waiting] {
        assert_eq!(finish(response).await.1["grpc-status"], "0");
    }
}

#[tokio::test]
async fn tiny_requests_in_frames_of_their_own_are_all_stored() {
    const COUNT: usize = 100_000;
    let api = Api::start(1, &[]).await;
    let frames = std::iter::repeat_n(plain(&write(0, &["a"])), COUNT);
    let status = status_of(&connect(&api).await, head("Log/ProduceStream"), frames).await;
    assert_eq!(status.code(), Code::Ok, "{status:?}");
    assert_eq!(api.partitions().await[0].end_offset, COUNT as u64);
}
