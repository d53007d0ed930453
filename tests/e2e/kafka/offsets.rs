//! Finding offsets by time and by leader epoch.

use tidelog_protocol::Timestamp;

use super::*;

const NOTHING: (i64, i64) = (-1, -1);

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    assert_eq!([0, MAX_TIMESTAMP].map(|time| client.look_up(&topic, time)), [NOTHING; 2]);
    for time in [2, 4, 6, 8] {
        client.produce(&topic, timed(Compression::None, &[time])).unwrap();
    }
    let found = [0, 3, 4, 9, EARLIEST, LATEST].map(|time| client.look_up(&topic, time));
    assert_eq!(found, [(0, 2), (1, 4), (1, 4), NOTHING, (0, -1), (4, -1)]);
}

#[test]
fn a_time_inside_a_compressed_batch_finds_its_record() {
    let (_broker, mut client) = start(&[]);
    for codec in CODECS {
        let topic = client.create(&format!("{codec:?}"), 1, &[]);
        client.produce(&topic, timed(codec, &[2, 4, 6, 8])).unwrap();
        assert_eq!(client.look_up(&topic, 5), (2, 6), "{codec:?}");
        assert_eq!(client.look_up(&topic, MAX_TIMESTAMP), (3, 8), "{codec:?}");
    }
}

#[test]
fn a_batch_whose_max_timestamp_is_unset_is_accepted_and_found() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let sent = timed(Compression::Gzip, &[2, 4, 6]);
    let sent = altered(sent, |batch| batch.header.max_event_time = Timestamp(-1));
    assert_eq!(client.produce(&topic, sent), Ok(0));
    assert_eq!(client.look_up(&topic, 3), (1, 4));
    assert_eq!(only(batches_in(&client.fetch(&topic, 0))).header.max_event_time, Timestamp(6));
}

#[test]
fn event_times_that_go_backwards_or_lie_years_ahead_upset_neither_look_ups_nor_expiry() {
    const AHEAD: i64 = 4_000_000_000_000;
    let (broker, mut client) = start(&[]);
    let settings = [("retention.ms", "3600000"), ("message.timestamp.after.max.ms", "-1")];
    let topic = client.create("t", 1, &settings);
    for times in [&[50, 10][..], &[70, AHEAD, 20], &[AHEAD, 60]] {
        client.produce(&topic, timed(Compression::None, times)).unwrap();
    }
    let found = [10, 55, 71, MAX_TIMESTAMP, AHEAD + 1].map(|time| client.look_up(&topic, time));
    assert_eq!(found, [(0, 50), (2, 70), (3, AHEAD), (3, AHEAD), NOTHING]);
    assert_eq!(offsets_in(&client.fetch(&topic, 0)).len(), 7);

    broker.ok("topic alter t -c retention.ms=1 --yes");
    eventually("all expire", || client.look_up(&topic, EARLIEST).0 == 7);
    assert_eq!([0, MAX_TIMESTAMP].map(|time| client.look_up(&topic, time)), [NOTHING; 2]);
}

#[test]
fn trimmed_records_are_not_found_by_time() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, timed(Compression::None, &[9, 2, 4, 3])).unwrap();
    client.trim(&topic, 1).unwrap();
    let found = [0, 5, MAX_TIMESTAMP].map(|time| client.look_up(&topic, time));
    assert_eq!(found, [(1, 2), NOTHING, (2, 4)]);
}

#[test]
fn a_crash_begins_a_leader_epoch_and_the_old_one_has_an_end() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let epoch = |client: &mut Client| only(client.describe("t").unwrap().partitions).leader_epoch;
    let old = epoch(&mut client);
    client.produce(&topic, batch(&["a", "b"])).unwrap();
    broker.restart();
    let mut client = Client::of(&broker);
    let new = epoch(&mut client);
    client.produce(&topic, batch(&["c"])).unwrap();

    assert!(new > old, "{new} after {old}");
    let stamps = [0, 2].map(|offset| batches_in(&client.fetch(&topic, offset))[0].header.epoch);
    assert_eq!(stamps, [old, new]);
    for (asked, answer) in [(old, (old, 2)), (new, (new, 3)), (new + 1, (-1, -1))] {
        let end = only(only(client.ask(&topic.end_of_epoch(asked)).topics).partitions);
        assert_eq!((end.leader_epoch, end.end_offset), answer);
    }
    for (assumed, expected) in [
        (old, Err(Code::FencedLeaderEpoch)),
        (new, Ok(())),
        (new + 1, Err(Code::UnknownLeaderEpoch)),
    ] {
        let (mut fetch, mut list) = (topic.fetch([(0, 0)]), topic.list_offsets(LATEST));
        fetch.topics[0].partitions[0].current_leader_epoch = assumed;
        list.topics[0].partitions[0].current_leader_epoch = assumed;
        assert_eq!(outcome(fetched(client.ask(&fetch)).error_code), expected);
        assert_eq!(outcome(only(only(client.ask(&list).topics).partitions).error_code), expected);
    }
}
