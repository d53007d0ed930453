//! Storing batches.

use tidelog_protocol::batch::{Batch, Producer};

use super::client::{Pending, frame};
use super::*;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

pub(super) fn new_producer(client: &mut Client) -> Producer {
    let given = client.ask(&InitProducerIdRequest::default().with_transactional_id(None));
    assert_eq!(outcome(given.error_code), Ok(()));
    Producer { id: given.producer_id.0, epoch: given.producer_epoch, sequence: 0 }
}

#[test]
fn a_batch_in_any_codec_comes_back_as_it_was_sent() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    for (codec, offset) in CODECS.into_iter().zip((0..).step_by(2)) {
        let sent = timed(codec, &[1, 2]);
        assert_eq!(client.produce(&topic, sent.clone()), Ok(offset));
        // All but the offset, the length and the epoch, which the checksum does not cover.
        assert_eq!(client.fetch(&topic, offset).records.unwrap()[16..], sent[16..], "{codec:?}");
    }
}

#[test]
fn snappy_is_taken_with_or_without_xerial_framing_and_rewritten_with_it() {
    let (broker, mut client) = start(&[]);
    for name in ["raw", "framed"] {
        let topic = client.create(name, 1, &[COMPACT]);
        let sent = altered(keyed(Compression::None, &["a", "b", "a"]), |batch| {
            let block = snap::raw::Encoder::new().compress_vec(&batch.body).unwrap();
            let framed = [XERIAL_HEADER, &client::with_length(&block)].concat();
            batch.body = if name == "raw" { block } else { framed }.into();
            batch.header.compression = Compression::Snappy;
        });
        assert_eq!(client.produce(&topic, sent), Ok(0));
        assert_eq!(offsets_in(&client.fetch(&topic, 0)), [0, 1, 2]);

        broker.ok(&format!("topic compact {name}"));
        let data = client.fetch(&topic, 0);
        assert_eq!(offsets_in(&data), [1, 2]);
        // It is what Java writes, and so what every client reads.
        assert!(only(batches_in(&data)).body.starts_with(XERIAL_HEADER));
    }
}

#[test]
fn a_batch_over_the_limit_is_refused_and_the_connection_stays_open() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[("max.message.bytes", "1000")]);
    assert_eq!(client.produce(&topic, batch(&[&"x".repeat(1000)])), Err(Code::MessageTooLarge));
    assert_eq!(client.produce(&topic, batch(&["small"])), Ok(0));
}

#[test]
fn a_record_with_no_key_on_a_compacted_topic_is_an_invalid_record() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[COMPACT]);
    assert_eq!(client.produce(&topic, batch(&["keyless"])), Err(Code::InvalidRecord));
    assert_eq!(client.look_up(&topic, LATEST).0, 0);
}

#[test]
fn each_failed_produce_has_its_own_code_and_stores_nothing() {
    let (_broker, mut client) = start(&[]);
    let (topic, good) = (client.create("t", 1, &[]), batch(&["v"]));
    let mut damaged = good.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    let miscounted = altered(good.clone(), |it| (it.header.count, it.header.span) = (2, 2));
    let not_gzip = altered(good.clone(), |it| it.header.compression = Compression::Gzip);
    let stranger = batch_from(Producer { id: 12345, epoch: 0, sequence: 5 }, &["v"]);
    for (request, code) in [
        (topic.produce(1, good.clone()), Code::UnknownTopicOrPartition),
        (topic.produce(-1, good.clone()), Code::UnknownTopicOrPartition),
        (Topic::missing().produce(0, good.clone()), Code::UnknownTopicId),
        (topic.produce(0, good.clone()).with_acks(2), Code::InvalidRequiredAcks),
        (topic.produce(0, damaged.into()), Code::CorruptMessage),
        (topic.produce(0, Bytes::new()), Code::InvalidRecord),
        (topic.produce(0, good.repeat(2).into()), Code::InvalidRecord),
        (topic.produce(0, miscounted), Code::InvalidRecord),
        (topic.produce(0, not_gzip), Code::InvalidRecord),
        (topic.produce(0, stranger), Code::UnknownProducerId),
    ] {
        let refused = produced(client.ask(&request));
        assert_eq!(
            (outcome(refused.error_code), refused.base_offset),
            (Err(code), -1),
            "{request:?}"
        );
    }
    let too_early = client.ask_in(6, &topic.produce(0, timed(Compression::Zstd, &[1])));
    assert_eq!(outcome(produced(too_early).error_code), Err(Code::UnsupportedCompressionType));
    assert_eq!(client.produce(&topic, good), Ok(0));
}

#[test]
fn a_retry_of_a_stored_batch_gets_its_first_offset_and_is_not_stored_again() {
    let (mut broker, mut client) = start(&[]);
    let (topic, producer) = (client.create("t", 1, &[]), new_producer(&mut client));
    let (first, second) =
        (batch_from(producer, &["a", "b"]), batch_from(producer.after(2), &["c"]));
    for _ in 0..2 {
        assert_eq!(client.produce(&topic, first.clone()), Ok(0));
        assert_eq!(client.produce(&topic, second.clone()), Ok(2));
    }
    broker.restart();
    let mut client = Client::of(&broker);
    assert_eq!(client.produce(&topic, second), Ok(2));
    assert_eq!(values_in(&client.fetch(&topic, 0)), ["a", "b", "c"]);
}

#[test]
fn a_producer_id_from_another_cluster_is_accepted_and_its_retries_are_known() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let sent = batch_from(Producer { id: 12345, epoch: 0, sequence: 0 }, &["v"]);
    assert_eq!([client.produce(&topic, sent.clone()), client.produce(&topic, sent)], [Ok(0); 2]);
}

#[test]
fn a_gap_in_the_sequence_or_an_old_epoch_is_refused() {
    let (_broker, mut client) = start(&[]);
    let (topic, old) = (client.create("t", 1, &[]), new_producer(&mut client));
    let mut send = |producer| client.produce(&topic, batch_from(producer, &["v"]));
    assert_eq!(send(old), Ok(0));
    assert_eq!(send(old.after(2)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(send(Producer { epoch: 1, ..old }), Ok(1));
    assert_eq!(send(old.after(1)), Err(Code::InvalidProducerEpoch));
}

#[test]
fn a_producer_whose_state_has_expired_is_accepted_at_any_sequence() {
    let (_broker, mut client) = start(&["producers.ttl=1s"]);
    let (topic, producer) = (client.create("t", 1, &[]), new_producer(&mut client));
    client.produce(&topic, batch_from(producer, &["a"])).unwrap();
    let late = batch_from(producer.after(77), &["b"]);
    eventually("the producer is forgotten", || client.produce(&topic, late.clone()) == Ok(1));
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let (_broker, mut client) = start(&[]);
    let (slow, quick) =
        (client.create("s", 1, &[]), client.create("q", 1, &[("durability", "async")]));
    let mut burst = Vec::new();
    for round in 0..50 {
        for (step, topic) in [&slow, &Topic::missing(), &quick].into_iter().enumerate() {
            burst.extend(frame(round * 4 + step as i32, 9, &topic.produce(0, batch(&["v"]))));
        }
        if round % 10 == 9 {
            burst.extend(frame(round * 4 + 3, 7, &slow.list_offsets(LATEST)));
        }
    }
    client.write(&burst);
    for round in 0..50 {
        for (step, offset) in [round, -1, round].into_iter().enumerate() {
            let reply = client.receive(Pending::<ProduceRequest>::new(round * 4 + step as i32, 9));
            assert_eq!(produced(reply).base_offset, i64::from(offset));
        }
        if round % 10 == 9 {
            let reply = client.receive(Pending::<ListOffsetsRequest>::new(round * 4 + 3, 7));
            assert_eq!(only(only(reply.topics).partitions).offset, i64::from(round) + 1);
        }
    }
}

#[test]
fn acks_0_gets_no_reply_and_is_stored_even_if_the_client_hangs_up() {
    let (broker, mut client) = start(&[]);
    let (topic, mut sender) = (client.create("t", 1, &[]), Client::of(&broker));
    sender.send(&topic.produce(0, batch(&["a"])).with_acks(0));
    assert_eq!(sender.produce(&topic, batch(&["b"])), Ok(1));
    sender.send(&topic.produce(0, batch(&["c"])).with_acks(0));
    drop(sender);
    eventually("all are readable", || values_in(&client.fetch(&topic, 0)) == ["a", "b", "c"]);
}

#[test]
fn a_failure_with_acks_0_closes_the_connection() {
    let (broker, mut client) = start(&[]);
    client.send(&Topic::missing().produce(0, batch(&["a"])).with_acks(0));
    client.assert_closed();
    await_log(&broker, "acks=0 failed");
}

#[test]
fn log_append_time_replaces_event_times_on_both_wires() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let stored = produced(client.ask(&topic.produce(0, timed(Compression::Lz4, &[5, 6]))));
    broker.put_numbers("t", 0, 7..8);

    let native = broker.try_sh("consume t -e --json").json_lines();
    let times = |field| Vec::from_iter(native.iter().map(|it| it[field].as_i64().unwrap()));
    assert_eq!(times("event_time"), times("append_time"));
    assert_eq!(times("event_time")[..2], [stored.log_append_time_ms; 2]);
    let data = client.fetch(&topic, 0);
    assert_eq!(records_in(&data, |it| it.event_time.0), times("append_time"));
    let is_flagged = |batch: &Batch| batch.to_bytes()[22] & 0b1000 != 0;
    assert!(batches_in(&data).iter().all(is_flagged));
    assert_eq!(client.look_up(&topic, 100), (0, stored.log_append_time_ms));

    let plain = client.create("plain", 1, &[]);
    assert_eq!(produced(client.ask(&plain.produce(0, batch(&["v"])))).log_append_time_ms, -1);
}
