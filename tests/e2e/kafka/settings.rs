//! Every topic setting is in force or refused, and reads back as it was given.

use std::time::SystemTime;

use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{Builder, Producer};

use super::admin::{SET, alter, replace};
use super::*;
use crate::harness::assert_has;

const HOUR_MS: i64 = 3_600_000;
const MAX: &str = "9223372036854775807";

fn now() -> i64 {
    Timestamp::from(SystemTime::now()).0
}

fn stored_codecs(client: &mut Client, topic: &Topic) -> Vec<Compression> {
    batches_in(&client.fetch(topic, 0)).iter().map(|it| it.header.compression).collect()
}

/// The code with which the batch is refused, and the records that the reply names.
#[track_caller]
fn refusal(client: &mut Client, topic: &Topic, batch: Bytes) -> (Code, Vec<i32>) {
    let reply = produced(client.ask(&topic.produce(0, batch)));
    let named = reply.record_errors.iter().map(|it| it.batch_index).collect();
    (outcome(reply.error_code).unwrap_err(), named)
}

#[test]
fn a_setting_that_would_not_be_honoured_is_refused_by_name_on_every_wire() {
    let (broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    for (key, value) in [
        ("remote.storage.enable", "true"),
        ("local.retention.ms", "1000"),
        ("min.insync.replicas", "2"),
        ("max.message.bytes", "20971520"),
    ] {
        let made = only(client.ask(&create_topics([new_topic("u", 1, &[(key, value)])])).topics);
        let altered = only(client.ask(&alter("t", SET, key, value)).responses);
        for (code, message) in
            [(made.error_code, made.error_message), (altered.error_code, altered.error_message)]
        {
            assert_eq!(outcome(code), Err(Code::InvalidConfig), "{key}");
            assert_says(&message, key);
        }
        broker.fails(&format!("topic create u -c {key}={value}"), 1, key);
    }
    assert_eq!(broker.json("topic describe t")["overridden"], json!([]));
}

#[test]
fn the_brokers_own_settings_can_allow_what_is_otherwise_refused() {
    let (mut broker, mut client) =
        start(&["kafka.accept_replication=true", "limits.batch_bytes=20MiB"]);
    let given = [("min.insync.replicas", "2"), ("max.message.bytes", "20971520")];
    let topic = client.create("t", 1, &given);
    assert_eq!(client.produce(&topic, batch(&[&"x".repeat(18 << 20)])), Ok(0));

    broker.restart_with(&["kafka.accept_replication=false", "limits.batch_bytes=16MiB"]);
    await_log(&broker, "max.message.bytes is more than limits.batch_bytes");
    let mut client = Client::of(&broker);
    assert_eq!(only(client.ask(&replace("t", &given)).responses).error_code, 0);
}

#[test]
fn every_setting_reads_back_as_it_was_given() {
    let (mut broker, mut client) = start(&[]);
    let given = [
        ("cleanup.policy", "compact"),
        ("retention.ms", "2592000000"),
        ("retention.bytes", "0"),
        ("delete.retention.ms", MAX),
        ("segment.ms", MAX),
        ("min.cleanable.dirty.ratio", "1.0"),
        ("flush.ms", MAX),
        ("preallocate", "true"),
        ("message.format.version", "2.8-IV1"),
    ];
    client.create("t", 1, &given);
    broker.restart();
    let mut client = Client::of(&broker);
    let native = broker.json("topic describe t");
    for (key, value) in given {
        assert_eq!(client.setting("t", key), value);
        assert_eq!(native["settings"][key], value);
    }
    assert_eq!(
        broker.ok("topic list").lines().last().unwrap().split_whitespace().nth(2),
        Some("none")
    );

    let ttl = client.setting("t", "retention.ms");
    let both = [("cleanup.policy", "delete,compact"), ("retention.ms", &ttl)];
    assert_eq!(only(client.ask(&replace("t", &both)).responses).error_code, 0);
    assert_eq!(client.setting("t", "cleanup.policy"), "delete,compact");
    assert_has(broker.ok("topic list"), "30d");
}

#[test]
fn a_ttl_of_zero_reads_back_and_empties_the_topic() {
    let (broker, mut client) = start(&["http.listen=localhost:0"]);
    let topic = client.create("t", 1, &[("retention.ms", "0")]);
    let write_back = json!({ "set": { "retention.ms": "0" } }).to_string();
    crate::harness::Http::of(&broker).send("PATCH", "/v1/topics/t", &write_back).json();
    assert_eq!(client.setting("t", "retention.ms"), "0");
    client.produce(&topic, batch(&["v"])).unwrap();
    eventually("the record expires", || broker.json("topic describe t")["records"] == 0);
}

#[test]
fn a_batch_in_any_codec_is_stored_in_the_topics() {
    let (_broker, mut client) = start(&[]);
    for (name, codec) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(CODECS) {
        let topic = client.create(name, 1, &[("compression.type", name)]);
        for sent in CODECS {
            client.produce(&topic, timed(sent, &[1, 2])).unwrap();
        }
        assert_eq!(stored_codecs(&mut client, &topic), [codec; 5]);
        let times = records_in(&client.fetch(&topic, 0), |record| record.event_time.0);
        assert_eq!(times, [1, 2].repeat(5));
    }
}

#[test]
fn native_idempotent_and_transactional_batches_are_stored_in_the_topics_codec() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[("compression.type", "zstd")]);
    let id = client.ask(&InitProducerIdRequest::default().with_transactional_id(None)).producer_id;
    let numbered = batch_from(Producer { id: id.0, epoch: 0, sequence: 0 }, &["a"]);
    assert_eq!(client.produce(&topic, numbered.clone()), Ok(0));
    assert_eq!(client.produce(&topic, numbered), Ok(0), "a retry is not stored again");
    broker.sh("produce t").stdin("b\n").run().success();
    broker.sh("produce t --atomic").stdin("c\n").run().success();

    assert_eq!(broker.ok("consume t -e"), "a\nb\nc\n");
    assert_eq!(stored_codecs(&mut client, &topic)[..3], [Compression::Zstd; 3]);
}

#[test]
fn the_size_cap_counts_bytes_in_the_topics_codec_and_level() {
    let broker = Broker::start();
    let input: String = (0..20_000).map(|n| format!("{n} {}\n", "flight ".repeat(10))).collect();
    let bytes = [-20, 9].map(|level| {
        let settings = "-c compression.type=zstd -c retention.bytes=500KiB";
        broker.ok(&format!("topic create t {settings} -c compression.zstd.level={level}"));
        broker.sh("produce t -z none").stdin(&input).run().success();
        let topic = broker.json("topic describe t");
        assert_eq!(topic["records"], 20_000);
        broker.ok("topic delete t --yes");
        topic["bytes"].as_u64().unwrap()
    });
    assert!(bytes[1] < bytes[0] && bytes[1] < 500 << 10, "{bytes:?}");
}

#[test]
fn a_batch_must_fit_the_size_limit_in_the_topics_codec_too() {
    let (_broker, mut client) = start(&[]);
    let settings = [("compression.type", "uncompressed"), ("max.message.bytes", "1000")];
    let topic = client.create("t", 1, &settings);
    let small_until_decompressed = timed(Compression::Zstd, &[1; 10]);
    assert_eq!(client.produce(&topic, small_until_decompressed), Err(Code::MessageTooLarge));

    let settings = [("compression.type", "gzip"), ("max.message.bytes", "70")];
    let topic = client.create("u", 1, &settings);
    assert_eq!(client.produce(&topic, batch(&["v"])), Ok(0), "gzip's framing alone would not fit");
}

#[test]
fn lz4_with_linked_blocks_is_stored_with_independent_ones() {
    const INDEPENDENT_BLOCKS: u8 = 1 << 5;
    // The magic number, flags without that one, a block size of 64 KiB, and their checksum.
    const LINKED_HEADER: &[u8] = b"\x04\x22\x4d\x18\x40\x40\xc0";
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let linked = altered(timed(Compression::Lz4, &[1; 1000]), |batch| {
        batch.body = [LINKED_HEADER, &batch.body[LINKED_HEADER.len()..]].concat().into();
    });
    assert_eq!(client.produce(&topic, linked), Ok(0));
    let data = client.fetch(&topic, 0);
    assert_ne!(only(batches_in(&data)).body[4] & INDEPENDENT_BLOCKS, 0);
    assert_eq!(offsets_in(&data), Vec::from_iter(0..1000));
}

#[test]
fn a_header_name_that_is_not_utf8_is_stored_and_every_wire_reads_its_record() {
    let (broker, mut client) = start(&[]);
    let (topic, mut builder) = (client.create("t", 1, &[]), Builder::default());
    let headers = [("?", Some(&b"1"[..])), ("plain", None)];
    builder.push(Timestamp(1000), None, Some(b"v"), headers.into_iter());
    let sent = altered(builder.finish(Compression::None, Producer::NONE), |batch| {
        batch.body =
            batch.body.iter().map(|&byte| if byte == b'?' { 0xff } else { byte }).collect();
    });
    assert_eq!(client.produce(&topic, sent.clone()), Ok(0));
    assert!(sent.ends_with(&only(batches_in(&client.fetch(&topic, 0))).body));
    let headers = json!([{"key": "\u{fffd}", "value": "1"}, {"key": "plain", "value": null}]);
    assert_eq!(broker.json("consume t -e")["headers"], headers);
}

#[test]
fn an_event_time_over_an_hour_ahead_is_refused_by_default_on_every_wire() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let times = [0, now(), now() + 2 * HOUR_MS, now() + HOUR_MS / 2];
    for codec in [Compression::None, Compression::Lz4] {
        let refused = refusal(&mut client, &topic, timed(codec, &times));
        assert_eq!(refused, (Code::InvalidTimestamp, vec![2]));
    }
    let line = json!({"value": "v", "event_time": times[2]}).to_string();
    let stderr = broker.sh("produce t --format records").stdin(line).run().failure(1);
    assert_has(stderr, "message.timestamp.after.max.ms");
    assert_eq!(client.produce(&topic, timed(Compression::None, &[0, times[3]])), Ok(0));
}

#[test]
fn both_timestamp_limits_can_be_set_and_neither_applies_to_a_time_that_is_not_kept() {
    let (_broker, mut client) = start(&[]);
    let (before, after) = ("message.timestamp.before.max.ms", "message.timestamp.after.max.ms");
    let times = [now() - 2 * HOUR_MS, -1, now(), now() + 9000 * HOUR_MS];
    let sent = || timed(Compression::None, &times);
    let topic = client.create("t", 1, &[(before, "3600000"), (after, MAX)]);
    assert_eq!(refusal(&mut client, &topic, sent()), (Code::InvalidTimestamp, vec![0]));
    let stamped =
        client.create("u", 1, &[(before, "0"), ("message.timestamp.type", "LogAppendTime")]);
    assert_eq!(client.produce(&stamped, sent()), Ok(0));
}

#[test]
fn the_reply_names_the_records_that_have_no_key() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[("cleanup.policy", "compact")]);
    let mut builder = Builder::default();
    for index in 0..100 {
        let key = (index % 10 != 3).then_some(&b"k"[..]);
        builder.push(Timestamp(1000), key, Some(b"v"), [].into_iter());
    }
    let sent = builder.finish(Compression::None, Producer::NONE);
    let keyless = Vec::from_iter((3..100).step_by(10));
    assert_eq!(refusal(&mut client, &topic, sent.clone()), (Code::InvalidRecord, keyless));
    let message = produced(client.ask(&topic.produce(0, sent))).error_message;
    assert_says(&message, "records 3, 13, 23, 33, 43, 53, 63, 73, 83, 93");

    let (_, named) = refusal(&mut client, &topic, batch(&["v"; 10_050]));
    assert_eq!(named.len(), 10_000);
}

#[test]
fn a_compressed_record_over_the_topics_limit_is_refused() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[("max.decompressed.message.bytes", "100")]);
    let refused = refusal(&mut client, &topic, timed(Compression::Gzip, &[1]));
    assert_eq!(refused, (Code::InvalidRecord, vec![0]));
    assert_eq!(client.produce(&topic, timed(Compression::None, &[1])), Ok(0));
}

#[test]
fn kafkas_internal_topics_are_not_made_on_first_use() {
    let (broker, mut client) = start(&[]);
    for name in ["__consumer_offsets", "__transaction_state", "__share_group_state"] {
        let reply = only(client.ask(&metadata(&[name])).topics);
        assert_eq!(outcome(reply.error_code), Err(Code::UnknownTopicOrPartition));
    }
    assert_eq!(broker.json("topic list"), json!([]));
}

/// The fixture has the topic `old`, which the first release made with one record and all these
/// settings.
#[test]
fn the_topics_of_the_first_release_behave_as_they_did() {
    let mut broker = crate::fixture::broker_on("settings-1");
    broker.restart_with(&["kafka.listen=localhost:0"]);
    let dropped = [
        "compression.type",
        "local.retention.ms",
        "message.timestamp.after.max.ms",
        "message.timestamp.before.max.ms",
        "min.insync.replicas",
        "remote.storage.enable",
    ];
    let log = broker.log();
    let lines = log.lines().filter(|line| line.contains("dropped a setting"));
    let logged = lines.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(Vec::from_iter(logged.map(|line| line["setting"].clone())), dropped);

    let old = broker.json("topic describe old");
    assert_eq!(old["overridden"], json!(["flush.messages", "preallocate", "retention.ms"]));
    assert_eq!(old["settings"]["delete.retention.ms"], "86400000");
    assert_eq!(broker.json("topic create new")["settings"]["delete.retention.ms"], "604800000");
    let mut client = Client::of(&broker);
    let topic = Topic { name: text("old"), id: client.describe("old").unwrap().topic_id };
    let times = [0, now() + 9000 * HOUR_MS];
    assert_eq!(client.produce(&topic, timed(Compression::None, &times)), Ok(1));
}
