//! What readers that never read cost the broker, as `/proc` tells it.

use std::time::Duration;

use super::socket::{FINAL, Socket, TEXT, frame};
use super::*;

const READERS: usize = 100;
/// `memory.replies`, and twice as much again for the allocator and the connections themselves.
const MAX_GROWTH_KIB: u64 = 3 * (32 << 10);
/// The most threads that read records, and a few for the broker's own work.
const MAX_NEW_THREADS: u64 = 16 + 8;

fn process_status(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

fn assert_stuck_readers_are_cheap<T>(open: impl Fn(&Http) -> T) {
    let (mut broker, http) = start(1, &[]);
    // This is more than the kernel buffers for a socket.
    let records = json!(vec![json!({ "value": "x".repeat(1000) }); 500]).to_string();
    (0..30).for_each(|_| drop(http.post(RECORDS, &records).json()));
    broker.restart();
    let (http, pid) = (Http::of(&broker), broker.process().pid());
    let [memory, threads] = ["VmRSS:", "Threads:"].map(|field| process_status(pid, field));

    let _readers = Vec::from_iter((0..READERS).map(|_| open(&http)));
    let (mut most_threads, mut sent) = (0, Value::Null);
    // This ends when the broker can send no more, at the latest with the end of the topic.
    loop {
        for _ in 0..50 {
            most_threads = most_threads.max(process_status(pid, "Threads:"));
            std::thread::sleep(Duration::from_millis(10));
        }
        let now = http.get("/v1/topics/t").json()["traffic"]["fetched_bytes"].take();
        if std::mem::replace(&mut sent, now) == sent {
            break;
        }
    }
    assert_ne!(sent, 0);
    let growth = process_status(pid, "VmHWM:") - memory;
    assert!(growth <= MAX_GROWTH_KIB, "the broker grew by {growth} KiB");
    assert!(most_threads <= threads + MAX_NEW_THREADS, "{threads} threads became {most_threads}");
    assert_eq!(values(&http.get(RECORDS).json()).len(), 100);
}

#[test]
fn event_streams_that_are_never_read_take_bounded_memory_and_no_thread_each() {
    assert_stuck_readers_are_cheap(|http| http.get("/v1/topics/t/events"));
}

#[test]
fn sockets_that_are_never_read_take_bounded_memory_and_no_thread_each() {
    assert_stuck_readers_are_cheap(|http| Socket::open(http, "/v1/topics/t/socket"));
}

#[test]
fn a_socket_keeps_no_memory_for_a_large_record_that_it_has_sent() {
    let (mut broker, http) = start(1, &[]);
    http.post(RECORDS, json!({ "value": "x".repeat(4 << 20) })).json();
    let (pid, mut sockets) = (broker.process().pid(), Vec::new());
    let memory = process_status(pid, "VmRSS:");
    for _ in 0..50 {
        let mut socket = Socket::open(&http, "/v1/topics/t/socket");
        assert_eq!(values(&socket.receive())[0].len(), 4 << 20);
        sockets.push(socket);
    }
    let growth = process_status(pid, "VmRSS:").saturating_sub(memory);
    assert!(growth <= MAX_GROWTH_KIB, "the broker grew by {growth} KiB");
}

#[test]
fn a_socket_keeps_no_memory_for_a_large_message_that_it_has_received() {
    let (mut broker, http) = start(1, &[]);
    let message = frame(FINAL | TEXT, &[b' '; 1 << 20]);
    let (pid, mut sockets) = (broker.process().pid(), Vec::new());
    let memory = process_status(pid, "VmRSS:");
    for _ in 0..150 {
        let mut socket = Socket::open(&http, "/v1/topics/t/socket?read=false");
        socket.write(&message);
        assert_eq!(socket.receive()["type"], "error");
        sockets.push(socket);
    }
    let growth = process_status(pid, "VmRSS:").saturating_sub(memory);
    assert!(growth <= MAX_GROWTH_KIB, "the broker grew by {growth} KiB");
}
