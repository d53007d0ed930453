//! Reading batches: limits, waiting, and what has gone from the log.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::*;

#[test]
fn a_fetch_begins_with_the_batch_that_holds_the_offset() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b"])).unwrap();
    client.produce(&topic, batch(&["c", "d"])).unwrap();
    assert_eq!(offsets_in(&client.fetch(&topic, 1)), [0, 1, 2, 3]);
    assert_eq!(offsets_in(&client.fetch(&topic, 3)), [2, 3]);
    for outside in [-1, 5] {
        assert_eq!(outcome(client.fetch(&topic, outside).error_code), Err(Code::OffsetOutOfRange));
    }
}

#[test]
fn a_first_batch_over_the_limits_is_returned_all_the_same() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 3, &[]);
    for partition in [1, 1, 2] {
        client.ask(&topic.produce(partition, batch(&[&"x".repeat(5000)])));
    }
    for (in_all, in_each) in [(10, 1 << 20), (1 << 20, 10), (0, 0)] {
        let mut request = topic.fetch([(0, 0), (1, 0), (2, 0)]).with_max_bytes(in_all);
        request.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = in_each);
        let partitions = only(client.ask(&request).responses).partitions;
        let counts = partitions.iter().map(|it| batches_in(it).len());
        assert_eq!(counts.sum::<usize>(), 1, "with limits of {in_all} and {in_each}");
    }
}

#[test]
fn a_fetch_over_500_partitions_keeps_to_its_limit_and_starves_none() {
    const LIMIT: usize = 50_000;
    let (_broker, mut client) = start(&[]);
    let (topic, one) =
        (client.create("t", 500, &[("durability", "async")]), batch(&[&"x".repeat(900)]));
    let mut fill = topic.produce(0, one.clone());
    let data = &mut fill.topic_data[0].partition_data;
    *data = (0..500).map(|index| data[0].clone().with_index(index)).collect();
    let stored = only(client.ask(&fill).responses).partition_responses;
    assert!(stored.iter().all(|it| it.error_code == 0));

    // The offsets never move, as if every partition always had more.
    let request = topic.fetch((0..500).map(|index| (index, 0))).with_max_bytes(LIMIT as i32);
    let mut served = BTreeSet::new();
    for _ in 0..500_usize.div_ceil(LIMIT / one.len() - 1) {
        let partitions = only(client.ask(&request).responses).partitions;
        assert!(partitions.iter().map(|it| it.partition_index).eq(0..500));
        let sizes = partitions.iter().map(|it| it.records.as_ref().unwrap().len());
        assert!(sizes.sum::<usize>() <= LIMIT);
        let full = partitions.iter().filter(|it| !batches_in(it).is_empty());
        served.extend(full.map(|it| it.partition_index));
    }
    assert_eq!(served.len(), 500);
}

#[test]
fn a_fetch_with_too_little_waits_for_max_wait_and_its_records_are_never_null() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a"])).unwrap();
    for (offset, min_bytes, count) in [(1, 1, 0), (0, 10_000, 1)] {
        let request = topic.fetch([(0, offset)]).with_min_bytes(min_bytes).with_max_wait_ms(200);
        let began = Instant::now();
        assert_eq!(batches_in(&fetched(client.ask(&request))).len(), count);
        assert!(began.elapsed() >= Duration::from_millis(200));
    }
    assert_eq!(client.fetch(&Topic::missing(), 0).records, Some(Bytes::new()));
}

#[test]
fn a_waiting_fetch_ends_when_it_has_min_bytes() {
    let (broker, mut client) = start(&[]);
    let (topic, mut reader) = (client.create("t", 2, &[]), Client::of(&broker));
    let request = topic.fetch([(1, 0), (0, 0)]).with_min_bytes(1000).with_max_wait_ms(FOR_EVER_MS);
    let pending = reader.send(&request);
    client.produce(&topic, batch(&["small"])).unwrap();
    client.produce(&topic, batch(&[&"x".repeat(1000)])).unwrap();
    assert_eq!(offsets_in(&only(reader.receive(pending).responses).partitions[1]), [0, 1]);
}

#[test]
fn what_arrives_during_a_wait_counts_towards_a_partitions_limit() {
    let (broker, mut client) = start(&[]);
    let (topic, mut reader) = (client.create("t", 1, &[]), Client::of(&broker));
    let mut request = topic.fetch([(0, 0)]).with_min_bytes(10_000).with_max_wait_ms(FOR_EVER_MS);
    request.topics[0].partitions[0].partition_max_bytes = 2500;
    let pending = reader.send(&request);
    (0..3).for_each(|_| _ = client.produce(&topic, batch(&[&"x".repeat(1000)])).unwrap());
    assert_eq!(offsets_in(&fetched(reader.receive(pending))), [0, 1]);
}

#[test]
fn a_waiting_fetch_ends_when_its_topic_is_deleted() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let pending = client.send_in(12, &topic.fetch([(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    broker.ok("topic delete t --yes");
    let code = fetched(client.receive(pending)).error_code;
    assert_eq!(outcome(code), Err(Code::UnknownTopicOrPartition));
}

#[test]
fn only_a_read_committed_fetch_has_a_list_of_aborted_transactions() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a"])).unwrap();
    for (level, list) in [(0, None), (1, Some(Vec::new()))] {
        let data = fetched(client.ask(&topic.fetch([(0, 0)]).with_isolation_level(level)));
        assert_eq!((data.aborted_transactions, data.last_stable_offset), (list, 1));
    }
}

/// The partitions that a reply has, each with its records' offsets.
fn news_in(reply: FetchResponse) -> Vec<(i32, Vec<u64>)> {
    assert_eq!(reply.error_code, 0);
    let partitions = reply.responses.iter().flat_map(|it| &it.partitions);
    partitions.map(|it| (it.partition_index, offsets_in(it))).collect()
}

#[test]
fn in_a_fetch_session_only_changes_are_asked_for_and_told() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 3, &[]);
    let first = client.ask(&topic.fetch([(0, 0), (1, 0), (2, 0)]).with_session_epoch(0));
    let id = first.session_id;
    assert_eq!(news_in(first), [(0, vec![]), (1, vec![]), (2, vec![])]);
    let in_session =
        |request: FetchRequest, epoch| request.with_session_id(id).with_session_epoch(epoch);
    let unchanged = |epoch| in_session(topic.fetch([(0, 0)]).with_topics(Vec::new()), epoch);
    assert_eq!(news_in(client.ask(&unchanged(1))), []);

    client.ask(&topic.produce(1, batch(&["a"])));
    // The records come again until the client moves its offset.
    for epoch in [2, 3] {
        assert_eq!(news_in(client.ask(&unchanged(epoch))), [(1, vec![0])]);
    }
    assert_eq!(news_in(client.ask(&in_session(topic.fetch([(1, 1)]), 4))), []);

    let named = only(topic.fetch([(2, 0)]).topics);
    let forgotten = ForgottenTopic::default().with_topic(named.topic).with_topic_id(named.topic_id);
    client.ask(&topic.produce(2, batch(&["b"])));
    let request = unchanged(5).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![2])]);
    assert_eq!(news_in(client.ask(&request)), []);
    assert_eq!(news_in(client.ask(&in_session(topic.fetch([(2, 0)]), 6))), [(2, vec![0])]);
}

#[test]
fn a_fetch_session_is_refused_out_of_turn_once_closed_and_on_another_connection() {
    let (broker, mut client) = start(&[]);
    let request = client.create("t", 1, &[]).fetch([(0, 0)]);
    let ask = |client: &mut Client, id, epoch| {
        let reply = client.ask(&request.clone().with_session_id(id).with_session_epoch(epoch));
        outcome(reply.error_code).map(|()| reply.session_id)
    };
    let id = ask(&mut client, 0, 0).unwrap();
    assert_eq!(ask(&mut Client::of(&broker), id, 1), Err(Code::FetchSessionIdNotFound));
    assert_eq!(ask(&mut client, id, 1), Ok(id));
    assert_eq!(ask(&mut client, id, 1), Err(Code::InvalidFetchSessionEpoch));
    let id = ask(&mut client, id, 0).unwrap();
    assert_eq!(ask(&mut client, id, -1), Ok(0));
    assert_eq!(ask(&mut client, id, 1), Err(Code::FetchSessionIdNotFound));
}

#[test]
fn what_has_been_read_ahead_is_served_in_order_and_not_once_it_is_trimmed() {
    let (_broker, mut client) = start(&[]);
    let (topic, large) = (client.create("t", 1, &[]), "x".repeat(50_000));
    (0..10).for_each(|_| _ = client.produce(&topic, batch(&[&large])).unwrap());
    let fetch = |client: &mut Client, offset| {
        let mut request = topic.fetch([(0, offset)]);
        request.topics[0].partitions[0].partition_max_bytes = 120_000;
        fetched(client.ask(&request))
    };
    for from in [0_i64, 2, 5, 2] {
        assert_eq!(offsets_in(&fetch(&mut client, from))[0], from as u64);
    }
    assert_eq!(client.trim(&topic, 5), Ok(5));
    assert_eq!(outcome(fetch(&mut client, 4).error_code), Err(Code::OffsetOutOfRange));
    assert_eq!(offsets_in(&fetch(&mut client, 5))[0], 5);
}

#[test]
fn a_consumer_reaches_the_end_although_the_last_batch_is_compacted_away() {
    let (broker, mut client) = start(&[]);
    let topic =
        client.create("t", 1, &[("cleanup.policy", "compact"), ("delete.retention.ms", "0")]);
    for keys in [&["kept", "gone"][..], &["-gone"]] {
        client.produce(&topic, keyed(Compression::None, keys)).unwrap();
    }
    eventually("the tombstone goes", || {
        broker.ok("topic compact t");
        offsets_in(&client.fetch(&topic, 0)) == [0]
    });
    for from in 0..3 {
        let last = batches_in(&client.fetch(&topic, from)).pop().expect("a batch moves it on");
        assert_eq!(last.header.end_offset().0, 3, "from {from}");
    }
}

/// Makes a topic whose first record is about to expire, a second before the next in its segment.
fn expiring(client: &mut Client, name: &str) -> Topic {
    let topic = client.create(name, 1, &[("retention.ms", "2500")]);
    client.produce(&topic, batch(&["old"])).unwrap();
    client.ask(&topic.fetch([(0, 1)]).with_max_wait_ms(1500));
    client.produce(&topic, batch(&["new"])).unwrap();
    topic
}

#[test]
fn a_bookmark_at_an_expired_record_is_out_of_range_while_its_segment_is_there() {
    let (_broker, mut client) = start(&[]);
    let mut names = (0..).map(|attempt| format!("t{attempt}"));
    // A busy machine can miss the time in which only the first record has expired.
    eventually("only the first record has expired", || {
        let topic = expiring(&mut client, &names.next().unwrap());
        let data = eventually("it expires", || {
            Some(client.fetch(&topic, 0)).filter(|it| it.error_code != 0 || it.log_start_offset > 0)
        });
        assert_eq!(outcome(data.error_code), Err(Code::OffsetOutOfRange));
        let data = client.fetch(&topic, 1);
        data.error_code == 0 && offsets_in(&data) == [1]
    });
}

#[test]
fn a_start_that_expires_before_its_client_fetches_it_is_served_from_the_new_start() {
    let (broker, mut client) = start(&[]);
    let mut names = (0..).map(|attempt| format!("t{attempt}"));
    eventually("a fetch passes over an expired record", || {
        let topic = expiring(&mut client, &names.next().unwrap());
        let (earliest, _) = client.look_up(&topic, EARLIEST);
        eventually("it expires", || client.look_up(&topic, EARLIEST).0 > 0);
        let data = Client::of(&broker).fetch(&topic, earliest);
        assert!(data.error_code != 0 || !offsets_in(&data).contains(&0), "it was served");
        (earliest, data.error_code, data.log_start_offset) == (0, 0, 1) && offsets_in(&data) == [1]
    });
}

#[test]
fn trimmed_records_are_out_of_range_even_after_a_restart() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    (0..3).for_each(|offset| assert_eq!(client.produce(&topic, batch(&["v"])), Ok(offset)));
    assert_eq!(client.trim(&topic, 2), Ok(2));
    for _ in 0..2 {
        assert_eq!(outcome(client.fetch(&topic, 1).error_code), Err(Code::OffsetOutOfRange));
        let data = client.fetch(&topic, 2);
        assert_eq!((offsets_in(&data), data.log_start_offset), (vec![2], 2));
        assert_eq!(client.look_up(&topic, EARLIEST).0, 2);
        broker.restart();
        client = Client::of(&broker);
    }
}
