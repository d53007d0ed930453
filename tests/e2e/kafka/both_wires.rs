//! Kafka's clients and native ones over the same topics, groups and bookmarks.

use serde_json::Value;
use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{Builder, Producer};

use super::*;

/// A broker whose topic `t` has the numbers from 0 to 9.
fn start_with_digits() -> (Broker, Client, Topic) {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    broker.put_numbers("t", 0, 0..10);
    (broker, client, topic)
}

fn pick<const N: usize>(object: &Value, fields: [&str; N]) -> Value {
    fields.iter().map(|field| object[field].clone()).collect()
}

#[test]
fn records_written_on_either_wire_read_back_the_same_on_the_other() {
    let (broker, mut client) = start(&[]);
    let (topic, copy) = (client.create("t", 1, &[]), client.create("copy", 1, &[]));
    let mut builder = Builder::default();
    let headers = [("h", Some(&b"1"[..])), ("h", None), ("", Some(b""))];
    builder.push(Timestamp(7), Some(b"k"), Some(b"v"), headers.into_iter());
    builder.push(Timestamp(3), Some(b""), None, [].into_iter());
    builder.push(Timestamp(5), None, Some(b"\xff\0"), [].into_iter());
    client.produce(&topic, builder.finish(Compression::None, Producer::NONE)).unwrap();

    let native = broker.try_sh("consume t -e --json").json_lines();
    let fields = ["offset", "event_time", "key", "value", "value_base64", "headers"];
    let headers =
        json!([{"key": "h", "value": "1"}, {"key": "h", "value": null}, {"key": "", "value": ""}]);
    let expected = [
        json!([0, 7, "k", "v", null, headers]),
        json!([1, 3, "", null, null, []]),
        json!([2, 5, null, null, "/wA=", []]),
    ];
    assert_eq!(Vec::from_iter(native.iter().map(|it| pick(it, fields))), expected);

    broker.put("copy", native);
    let mut read = |topic| {
        records_in(&client.fetch(topic, 0), |it| {
            format!(
                "{:?}",
                (it.offset, it.event_time, it.key, it.value, Vec::from_iter(it.headers))
            )
        })
    };
    assert_eq!(read(&copy), read(&topic));
}

#[test]
fn bookmarks_written_on_either_wire_read_back_the_same_on_the_other() {
    let (broker, mut client, _) = start_with_digits();
    assert_eq!(client.bookmark("g").committed_offset, -1);
    client.commit(&offset_commit("g", 4)).unwrap();
    let row = &broker.json("group describe g")["offsets"][0];
    assert_eq!(pick(row, ["committed", "metadata", "lag"]), json!([4, "note", 6]));
    assert_eq!(broker.ok("consume t -g g -n 2"), "4\n5\n");
    assert_eq!(client.bookmark("g").committed_offset, 6);
}

#[test]
fn lag_counts_only_records_that_can_still_be_read() {
    let (broker, mut client, topic) = start_with_digits();
    client.commit(&offset_commit("g", 2)).unwrap();
    client.trim(&topic, 7).unwrap();
    assert_eq!(broker.json("group describe g")["lag"], 3);
    broker.ok("topic alter t -c retention.ms=1 --yes");
    eventually("all expire", || client.look_up(&topic, EARLIEST).0 == 10);
    assert_eq!(broker.json("group describe g")["lag"], 0);
    assert_eq!(client.bookmark("g").committed_offset, 2);
}

#[test]
fn group_describe_shows_the_members_of_both_of_kafkas_protocols() {
    let (broker, ..) = start_with_digits();
    let mut classic = Classic::alone(&broker, join_group("classic"));
    let mut consumer = Consumer::join(&broker, first_heartbeat("consumer", "a")).unwrap();
    assert_eq!([classic.commit(3), consumer.commit(3)], [Ok(()); 2]);
    for (name, id) in [("classic", &*classic.id()), ("consumer", "a")] {
        let group = broker.json(&format!("group describe {name}"));
        assert_eq!(pick(&group, ["state", "lag"]), json!(["stable", 7]));
        let member = pick(&group["members"][0], ["id", "client_name", "topics", "partitions"]);
        assert_eq!(member, json!([id, client::CLIENT_ID, ["t"], [{"topic": "t", "partition": 0}]]));
        assert_eq!(group["offsets"][0]["member"], id);
    }
    let listed = broker.json("group list");
    assert_eq!([&listed[0]["members"], &listed[1]["members"]], [1, 1]);
}

#[test]
fn a_seek_is_refused_while_kafka_members_read_and_with_force_overrules_them() {
    let (broker, mut client, _) = start_with_digits();
    let mut classic = Classic::alone(&broker, join_group("classic"));
    let mut consumer = Consumer::join(&broker, first_heartbeat("consumer", "a")).unwrap();
    for group in ["classic", "consumer"] {
        broker.fails(&format!("group seek {group} t --to 5"), 1, client::CLIENT_ID);
        broker.ok(&format!("group seek {group} t --to 5 --force"));
    }
    let refusals =
        [classic.commit(9), classic.beat(), consumer.commit(9), consumer.beat().map(drop)];
    assert_eq!(refusals, [Err(Code::UnknownMemberId); 4]);
    assert_eq!(["classic", "consumer"].map(|it| client.bookmark(it).committed_offset), [5, 5]);
}

#[test]
fn a_classic_group_that_is_not_of_consumers_refuses_the_other_protocols_by_name() {
    let (broker, mut client, _) = start_with_digits();
    let mut member = Classic::alone(&broker, join_group("g").with_protocol_type(text("connect")));
    let refused = client.ask(&first_heartbeat("g", "a"));
    assert_eq!(outcome(refused.error_code), Err(Code::GroupIdNotFound));
    assert_says(&refused.error_message, "classic protocol");
    broker.fails("consume t -g g -e", 1, "classic protocol");
    assert_eq!(member.beat(), Ok(()));
}

#[test]
fn a_group_that_the_broker_assigns_refuses_a_classic_member_that_is_no_consumer_by_name() {
    let (broker, mut client, _) = start_with_digits();
    let mut member = Consumer::join(&broker, first_heartbeat("g", "a")).unwrap();
    let refused = client.ask(&join_group("g").with_protocol_type(text("connect")));
    assert_eq!(outcome(refused.error_code), Err(Code::InconsistentGroupProtocol));
    await_log(&broker, "classic protocol");
    assert_eq!(member.beat(), Ok(vec![0]));
}

#[test]
fn a_group_goes_to_the_consumer_protocol_and_back_while_a_classic_member_stays() {
    let (broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let mut classic = Classic::new(&broker, join_group("g"));
    classic.join();
    classic.sync(&[(classic.id(), &[0, 1])]).unwrap();

    let mut consumer = Consumer::join(&broker, first_heartbeat("g", "a")).unwrap();
    assert_eq!((classic.beat(), classic.commit(3)), (Err(Code::RebalanceInProgress), Ok(())));
    assert_eq!(consumer.beat(), Ok(vec![]));
    let joined = classic.join();
    assert_eq!((joined.leader, joined.protocol_name), (text(""), Some(text("range"))));
    assert_eq!((classic.sync(&[]), classic.beat()), (Ok(assignment(&[0])), Ok(())));
    assert_eq!(consumer.beat(), Ok(vec![1]));
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]);
    let members = client.ask(&describe).groups.remove(0).members;
    let types = members.iter().map(|it| (it.member_id == classic.id(), it.member_type));
    assert_eq!(types.collect::<std::collections::BTreeSet<_>>(), [(false, 1), (true, 0)].into());

    consumer.leave(-1);
    client.await_state("g", "PreparingRebalance");
    assert_eq!(classic.beat(), Err(Code::RebalanceInProgress));
    assert_eq!(classic.join().leader, classic.id());
    assert_eq!(client.bookmark("g").committed_offset, 3);
}

#[test]
fn an_empty_group_switches_protocol_and_keeps_its_bookmarks() {
    let (broker, mut client, _) = start_with_digits();
    let mut classic = Classic::alone(&broker, join_group("g"));
    classic.commit(2).unwrap();
    classic.leave();

    let mut consumer = Consumer::join(&broker, first_heartbeat("g", "a")).unwrap();
    assert_eq!(client.bookmark("g").committed_offset, 2);
    consumer.commit(4).unwrap();
    consumer.leave(-1);

    assert_eq!(broker.ok("consume t -g g -n 1"), "4\n");
    let _classic = Classic::alone(&broker, join_group("g"));
    assert_eq!(client.bookmark("g").committed_offset, 5);
}

#[test]
fn a_native_member_and_one_of_the_consumer_protocol_share_a_group() {
    let (broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let mut consumer = Consumer::join(&broker, first_heartbeat("g", "a")).unwrap();
    (0..2).for_each(|partition| broker.put_numbers("t", partition, 0..1));
    let native = broker.sh("consume t -g g -f %p\\n").spawn();
    eventually("one partition is revoked", || consumer.beat().unwrap().len() == 1);
    let kept = only(consumer.acknowledge().unwrap());
    eventually("the native member reads the other", || {
        native.stdout() == format!("{}\n", 1 - kept)
    });
    assert_eq!(client.group("g").members.len(), 2);
}
