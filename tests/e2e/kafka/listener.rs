//! The listener itself: its versions, its addresses, and stopping.

use std::net::{SocketAddr, TcpListener};

use super::client::{Pending, frame_of};
use super::*;

/// The address that the broker gives out, on which every API that has one must agree.
#[track_caller]
fn advertised(client: &mut Client) -> String {
    let node = only(client.ask(&metadata(&[])).brokers);
    let in_cluster = only(client.ask(&DescribeClusterRequest::default()).brokers);
    let coordinator = client.ask_in(3, &FindCoordinatorRequest::default().with_key(text("g")));
    assert_eq!((&in_cluster.host, in_cluster.port), (&node.host, node.port));
    assert_eq!((&coordinator.host, coordinator.port), (&node.host, node.port));
    format!("{}:{}", node.host, node.port)
}

/// A free port on the address that only this broker has.
fn spare_address(broker: &Broker) -> SocketAddr {
    TcpListener::bind((broker.address().ip(), 0)).unwrap().local_addr().unwrap()
}

#[test]
fn produce_is_listed_from_version_0() {
    let (_broker, mut client) = start(&[]);
    let apis = client.ask(&ApiVersionsRequest::default()).api_keys;
    assert_eq!(only(apis.iter().filter(|it| it.api_key == ProduceRequest::KEY)).min_version, 0);
}

#[test]
fn api_versions_that_is_too_new_gets_the_error_in_version_0() {
    let (_broker, mut client) = start(&[]);
    client.write(&frame_of::<ApiVersionsRequest>(1, 99, b"whatever comes to be"));
    let refusal = client.receive(Pending::<ApiVersionsRequest>::new(1, 0));
    assert_eq!(outcome(refusal.error_code), Err(Code::UnsupportedVersion));
    let offered = only(refusal.api_keys);
    assert_eq!(offered.api_key, ApiVersionsRequest::KEY);
    assert_eq!(client.ask_in(offered.max_version, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn clients_are_told_the_address_that_they_connected_to() {
    let mut broker = Broker::start();
    let address = spare_address(&broker);
    broker.restart_with(&[&format!("kafka.listen={address}")]);
    assert_eq!(advertised(&mut Client::to(address)), address.to_string());
}

#[test]
fn an_advertised_address_is_told_to_all_but_the_clients_of_the_direct_one() {
    let (mut broker, mut client) = start(&["kafka.advertised=outside.invalid:19092"]);
    assert_eq!(advertised(&mut client), "outside.invalid:19092");
    let direct = spare_address(&broker);
    broker.restart_with(&[&format!("kafka.direct={direct}")]);
    assert_eq!(advertised(&mut Client::of(&broker)), "outside.invalid:19092");
    assert_eq!(advertised(&mut Client::to(direct)), direct.to_string());
}

#[test]
fn the_cluster_id_outlasts_a_restart_and_is_not_another_brokers() {
    let id = |broker: &Broker| Client::of(broker).ask(&metadata(&[])).cluster_id.unwrap();
    let (mut broker, other) = (start(&[]).0, start(&[]).0);
    let before = id(&broker);
    broker.restart();
    assert_eq!((id(&broker), before.len()), (before.clone(), 22));
    assert_ne!(id(&other), before);
}

#[test]
fn a_taken_port_stops_the_start_unless_the_listener_is_off() {
    let mut broker = Broker::start();
    broker.terminate();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let serve = || broker.serve_command().env("TIDELOG_KAFKA_LISTEN", &address);
    let complaint = serve().run().failure(1);
    assert!(complaint.contains(&address) && complaint.contains("--kafka"), "{complaint}");

    let mut running = serve().arg("--kafka=off").spawn();
    running.listening_address();
    assert!(!running.stderr().contains("\"kafka\""), "{}", running.stderr());
    broker.ok("topic create t");
}

#[test]
fn a_silent_client_is_closed_but_not_one_that_waits_for_a_reply() {
    let (broker, mut silent) = start(&["kafka.idle_timeout=2s"]);
    broker.ok("topic create t");
    let (mut waiting, topic) = (Client::of(&broker), Topic { name: text("t"), id: Uuid::nil() });
    let reply = waiting.ask_in(12, &topic.fetch([(0, 0)]).with_max_wait_ms(2500));
    assert_eq!(fetched(reply).error_code, 0);
    assert!(waiting.describe("t").is_ok());
    silent.assert_closed();
}

#[test]
fn sigterm_answers_a_waiting_fetch_and_a_waiting_join() {
    let (mut broker, mut client) = start(&["shutdown.timeout=1h"]);
    let (topic, mut reader) = (client.create("t", 1, &[]), Client::of(&broker));
    // Both arrive together, so the answer to the first shows that the fetch has been read.
    let fetch = topic.fetch([(0, 0)]).with_max_wait_ms(FOR_EVER_MS);
    reader.write(&[client::frame(1, 9, &metadata(&[])), client::frame(2, 12, &fetch)].concat());
    reader.receive(Pending::<MetadataRequest>::new(1, 9));
    let _first = Classic::alone(&broker, join_group("g"));
    let mut second = Classic::new(&broker, join_group("g"));
    let join = second.begin_join();
    client.await_state("g", "PreparingRebalance");

    broker.terminate();
    assert!(batches_in(&fetched(reader.receive(Pending::<FetchRequest>::new(2, 12)))).is_empty());
    assert_eq!(outcome(second.client.receive(join).error_code), Err(Code::CoordinatorNotAvailable));
    client.assert_closed();
}
