//! What those who have not logged in can cost the broker, and what a web page can do to it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::{ProduceRequest, Record};
use tonic::Code;

use super::*;
use crate::harness::DEADLINE;

const MIB: usize = 1 << 20;

fn anonymous_bytes(broker: &mut Broker) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.process().pid())).unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload]
        .concat()
}

/// A health check, which needs no login, whose message is announced as 64 MiB.
fn large_call() -> Vec<u8> {
    let headers = crate::grpc::call_headers("/grpc.health.v1.Health/Check");
    let opening = [
        &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
        &frame(4, 0, 0, &[]),
        &frame(4, 1, 0, &[]),
        &frame(1, 4, 1, &headers),
    ];
    let data = frame(0, 0, 1, &[0; 16_000]).repeat(64);
    [&opening.concat()[..], &frame(0, 0, 1, &[0, 4, 0, 0, 0]), &data].concat()
}

#[test]
fn strangers_who_send_much_are_given_little() {
    let mut broker = locked(&["auth.login_timeout=1h"]);
    let before = anonymous_bytes(&mut broker);
    let login = [
        &b"POST /v1/session HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nffffff\r\n"[..],
        &[b' '; MIB],
    ]
    .concat();
    let produce = [&[4, 0, 0, 0][..], &[0; MIB]].concat();
    let mut peers = Vec::new();
    for (address, bytes) in [
        (broker.address(), large_call()),
        (broker.http_address().unwrap(), login),
        (broker.kafka_address().unwrap(), produce),
    ] {
        for _ in 0..50 {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
            // The broker may stop reading, or hang up.
            let _ = socket.write_all(&bytes);
            peers.push(socket);
        }
    }
    broker.ok("status");
    let grown = anonymous_bytes(&mut broker).saturating_sub(before);
    assert!(grown < 20 * MIB, "150 MiB were sent, and it has grown by {grown} bytes");
}

#[test]
fn a_stranger_is_closed_in_time_and_a_user_is_not() {
    let broker = locked(&["auth.login_timeout=3s"]);
    broker.ok("topic create t");
    let mut events = http_as(&broker, "root").get("/v1/topics/t/events");
    let addresses = [Some(broker.address()), broker.kafka_address(), broker.http_address()];
    for mut socket in addresses.map(|it| TcpStream::connect(it.unwrap()).unwrap()) {
        // Less than the idle timeouts, which would close it too.
        socket.set_read_timeout(Some(DEADLINE.min(Duration::from_secs(45)))).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    http_as(&broker, "root").post("/v1/topics/t/records", "late").json();
    assert_eq!([events.event(), events.event()][1].as_ref().unwrap().2["value"], "late");
}

#[test]
fn a_first_call_may_be_large_and_a_refused_one_does_not_block_the_next() {
    let broker = locked(&["auth.login_timeout=1h"]);
    broker.ok("topic create t");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = tonic::transport::Endpoint::from_shared(broker.url()).unwrap().connect_lazy();
        let records = vec![Record { value: Some(vec![0; 3 * MIB].into()), ..Record::default() }];
        let request = ProduceRequest { topic: "t".into(), records, ..ProduceRequest::default() };
        let produce = async |user| {
            LogClient::with_interceptor(channel.clone(), super::grpc::login(user))
                .produce(request.clone())
                .await
        };
        assert_eq!(produce(None).await.unwrap_err().code(), Code::Unauthenticated);
        // The one that follows may still take the connection that is being closed.
        crate::harness::eventually_async("it is stored", async || {
            produce(Some("root")).await.is_ok()
        })
        .await;
    });
}

#[test]
fn a_web_page_cannot_reach_an_open_broker() {
    let broker = Broker::start_with(&LISTENERS);
    let http = Http::of(&broker);
    for page in [
        http.with("host", "attacker.example"),
        http.with("host", "localhost:1").with("origin", "https://attacker.example"),
    ] {
        page.post("/v1/topics", r#"{"name": "t"}"#).failure(403);
        page.get("/metrics").failure(403);
    }
    assert_eq!(broker.json("topic list"), serde_json::json!([]));
    http.with("host", "localhost:1")
        .with("origin", "http://localhost:1")
        .post("/v1/topics", r#"{"name": "t"}"#)
        .json();
}
