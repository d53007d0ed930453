//! What no client should send. It costs the sender its connection, and nobody else anything.

use super::client::{Pending, frame, frame_of, with_length};
use super::*;

/// Sends each input on a connection of its own, which must be closed with these words in the log.
#[track_caller]
fn assert_refused(inputs: &[(&[u8], &str)]) {
    let (broker, mut bystander) = start(&[]);
    let topic = bystander.create("t", 1, &[]);
    for (offset, (input, words)) in (0..).zip(inputs) {
        let mut client = Client::of(&broker);
        let (peer, logged) = (format!("\"{}\"", client.address()), broker.log().len());
        client.write(input);
        client.assert_closed();
        let line = eventually("the closing is logged", || {
            broker.log()[logged..]
                .split_inclusive('\n')
                .find(|it| it.contains(&peer) && it.ends_with('\n'))
                .map(str::to_owned)
        });
        assert!(line.contains(words), "no {words:?} in {line}");
        assert_eq!(bystander.produce(&topic, batch(&["v"])), Ok(offset));
    }
}

/// A message set as Kafka 0.10 wrote it.
fn old_message_set() -> Bytes {
    let message = [&[0; 4][..], &[1, 0], &[0; 8], &[0xff; 4], &with_length(b"value")].concat();
    [&[0; 8][..], &with_length(&message)].concat().into()
}

#[test]
fn a_count_or_length_that_the_frame_cannot_hold_is_refused() {
    let metadata = |version, body: &[u8]| frame_of::<MetadataRequest>(1, version, body);
    assert_refused(&[
        (
            &metadata(1, &i32::MAX.to_be_bytes()),
            "Metadata request is malformed: it announces more items",
        ),
        (&metadata(9, &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0, 0, 0]), "more items"),
        (&metadata(9, &[0xff; 9]), "a length is too large"),
        (&metadata(1, &(-2_i32).to_be_bytes()), "a length is negative"),
        (&metadata(1, &[0, 0, 0, 1, 0x7f, 0xff, b't']), "more bytes"),
        (&metadata(9, &[1, 0, 0, 0, 0xff, 0xff, 0x7f]), "more items"),
        (&metadata(1, &[&500_001_i32.to_be_bytes()[..], &vec![0; 1_000_002]].concat()), "500,000"),
        (&with_length(&[0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff]), "client id"),
    ]);
}

#[test]
fn a_frame_that_is_too_long_or_too_short_is_refused_on_its_length() {
    assert_refused(&[
        (&i32::MAX.to_be_bytes(), "limits.request_bytes"),
        (&(-1_i32).to_be_bytes(), "limits.request_bytes"),
        (&with_length(&[]), "0 bytes"),
        (&with_length(&[0; 9]), "9 bytes"),
    ]);
}

#[test]
fn a_known_tag_of_the_wrong_size_is_refused() {
    let mut request = Topic::missing().fetch([(0, 0)]);
    request.topics[0].partitions[0].replica_directory_id = Uuid::from_bytes([0xab; 16]);
    let mut bytes = frame(1, 17, &request);
    let size_at = bytes.iter().position(|byte| *byte == 0xab).unwrap() - 1;
    assert_eq!(std::mem::replace(&mut bytes[size_at], 3), 16);
    assert_refused(&[(&bytes, "a tagged field has the wrong size")]);
}

#[test]
fn unknown_tags_are_passed_over() {
    let (_broker, mut client) = start(&[]);
    let mut request = metadata(&["t"]).with_unknown_tagged_field(77, "new".into());
    request.topics.as_mut().unwrap()[0].unknown_tagged_fields.insert(5, Bytes::new());
    assert_eq!(only(client.ask(&request).topics).partitions.len(), 1);
}

#[test]
fn a_request_that_is_cut_short_at_any_byte_is_refused() {
    let topic = Topic { name: text("t"), id: Uuid::nil() };
    let whole = [frame(1, 9, &topic.produce(0, batch(&["v"]))), frame(1, 5, &join_group("g"))];
    let cuts = whole.iter().flat_map(|it| (4..it.len()).map(|end| with_length(&it[4..end])));
    let cuts: Vec<_> = cuts.collect();
    assert_refused(&Vec::from_iter(cuts.iter().map(|it| (&it[..], "closed a Kafka connection"))));
}

#[test]
fn other_protocols_are_named_in_the_log() {
    assert_refused(&[
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "it speaks HTTP,"),
        (b"POST /topics HTTP/1.1\r\n\r\n", "it speaks HTTP,"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "gRPC"),
        (&[0x16, 0x03, 0x01, 0x02, 0x00, 0x01], "TLS"),
    ]);
}

#[test]
fn an_api_or_a_version_that_is_not_served_is_named_in_the_log() {
    assert_refused(&[
        (&with_length(&[0x27, 0x0f, 0, 0, 0, 0, 0, 1, 0, 0]), "unknown API 9999"),
        (
            &frame(1, 0, &UnregisterBrokerRequest::default()),
            "UnregisterBroker, which is not served",
        ),
        (&frame_of::<MetadataRequest>(1, 99, &[]), "Metadata version 99"),
        (&frame_of::<ProduceRequest>(1, 2, &[]), "too old"),
        (&frame_of::<FetchRequest>(1, 3, &[]), "too old"),
    ]);
}

#[test]
fn an_old_message_format_in_a_new_request_is_refused_and_logged() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    assert_eq!(client.produce(&topic, old_message_set()), Err(Code::InvalidRecord));
    await_log(&broker, "before Kafka 0.11");
}

#[test]
fn requests_before_a_bad_one_are_answered_and_those_after_it_are_not_acted_on() {
    let (broker, mut client) = start(&[]);
    let (topic, mut sender) = (client.create("t", 1, &[]), Client::of(&broker));
    let produce = |id, value| frame(id, 9, &topic.produce(0, batch(&[value])));
    let bad = frame_of::<ProduceRequest>(2, 9, &[0xff]);
    sender.write(&[produce(1, "before"), bad, produce(3, "after")].concat());
    assert_eq!(produced(sender.receive(Pending::<ProduceRequest>::new(1, 9))).base_offset, 0);
    sender.assert_closed();
    assert_eq!(values_in(&client.fetch(&topic, 0)), ["before"]);
}

#[test]
fn half_a_request_holds_up_nobody_and_is_never_acted_on() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let request = frame(1, 9, &topic.produce(0, batch(&["slow"])));
    let (head, tail) = request.split_at(request.len() - 1);
    let (mut slow, mut gone) = (Client::of(&broker), Client::of(&broker));
    head.chunks(1).for_each(|byte| slow.write(byte));
    gone.write(head);
    gone.stop_writing();
    gone.assert_closed();
    assert_eq!(client.produce(&topic, batch(&["quick"])), Ok(0));
    slow.write(tail);
    assert_eq!(produced(slow.receive(Pending::<ProduceRequest>::new(1, 9))).base_offset, 1);
}

#[test]
fn a_name_that_older_versions_could_not_repeat_is_kept_out_of_a_group() {
    let (_broker, mut client) = start(&[]);
    let (long, member) = (
        text::<StrBytes>(&"x".repeat(40_000)),
        join_group("g").with_group_instance_id(Some(text("i"))),
    );
    let mut long_protocol = member.clone();
    long_protocol.protocols[0].name = long.clone();
    for request in [
        member.clone().with_protocol_type(long.clone()),
        member.with_group_instance_id(Some(long)),
        long_protocol,
    ] {
        assert!(client.ask(&request).error_code > 0);
    }
    assert_eq!(client.ask_in(0, &ListGroupsRequest::default()).groups, []);
}

#[test]
fn a_bookmark_that_is_asked_for_many_times_is_sent_once() {
    let (_broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    client.commit(&offset_commit("g", 0)).unwrap();
    let mut request = offset_fetch("g");
    let topics = request.groups[0].topics.as_mut().unwrap();
    topics[0].partition_indexes = vec![0; 3];
    *topics = vec![topics[0].clone(); 3];
    request.groups = vec![request.groups[0].clone(); 3];
    let found = only(only(only(client.ask(&request).groups).topics).partitions);
    assert_eq!(found.committed_offset, 0);
}
