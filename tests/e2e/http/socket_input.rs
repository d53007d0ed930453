//! What a WebSocket's incoming messages cost the broker.

use super::socket::{CONTINUATION, FINAL, PING, Socket, TEXT, frame};
use super::*;
use crate::harness::CLOSED_AS_STUCK;

const SOCKET: &str = "/v1/topics/t/socket?read=false";

fn produce(id: u32, value_bytes: usize) -> Vec<u8> {
    let records = json!([{ "value": "x".repeat(value_bytes) }]);
    json!({ "type": "produce", "id": id, "records": records }).to_string().into_bytes()
}

#[test]
fn half_a_message_is_closed_while_an_honest_client_goes_on() {
    let (broker, http) = start(1, &[&TINY_POOLS[..], &["memory.patience=3s"]].concat());
    let mut half = Socket::open(&http, SOCKET);
    half.write(&frame(FINAL | TEXT, &produce(1, 400 << 10))[..100]);
    eventually("the stuck socket is closed", || {
        http.post(RECORDS, json!({ "value": "x".repeat(300 << 10) })).json();
        broker
            .log()
            .lines()
            .any(|it| it.contains(CLOSED_AS_STUCK) && it.contains("memory.requests"))
    });
    half.assert_closed();
}

#[test]
fn messages_in_pieces_get_through_a_pool_that_is_smaller_than_they_are_together() {
    // This closes nobody, so that a deadlock cannot pass for progress.
    let (_broker, http) = start(1, &[&TINY_POOLS[..], &["memory.patience=1h"]].concat());
    let mut wire = Vec::new();
    for id in 0..3 {
        let message = produce(id, 400 << 10);
        let (first, last) = message.split_at(200 << 10);
        wire.extend([frame(TEXT, first), frame(FINAL | PING, b"hello")].concat());
        wire.extend(frame(FINAL | CONTINUATION, last));
    }
    wire.extend(frame(FINAL | TEXT, &produce(3, 1)));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut socket = Socket::open(&http, SOCKET);
                socket.write(&wire);
                for id in 0..4 {
                    let answer = socket.receive();
                    assert_eq!((&answer["type"], &answer["id"]), (&json!("produced"), &json!(id)));
                }
            });
        }
    });
}
