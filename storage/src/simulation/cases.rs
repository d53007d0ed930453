//! Particular histories of a leader and a follower, which a seed would reach only by luck.

use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::{Batch, Builder};
use tidelog_protocol::{ErrorKind, Offset, Timestamp};

use super::model::read_all;
use super::node::{ID, Node, tolerate};
use crate::disk::sim::{Fault, Sim};
use crate::folder::SyncUrgency;
use crate::log::{Entry, EpochEnd, LogId};
use crate::partition::{Following, Role};

const MINUTE: Duration = Duration::from_secs(60);

fn node(seed: u64, change: impl FnOnce(&mut TopicSettings)) -> Node {
    let mut topic = TopicSettings::default();
    (topic.sync, topic.ttl, topic.segment_bytes) = (true, None, 1 << 10);
    change(&mut topic);
    Node::start(Sim::new(seed), 64 << 10, topic)
}

fn pair() -> [Node; 2] {
    [0, 1].map(|seed| node(seed, |_| {}))
}

fn batch() -> Batch {
    let mut builder = Builder::default();
    builder.push(Timestamp(0), Some(b"key"), Some(b"value"), [].into_iter());
    builder.into_batch()
}

impl Node {
    /// Appends `count` records, each of which is durable before the next.
    fn write(&self, count: usize) {
        for _ in 0..count {
            self.append(batch()).unwrap();
            self.storage.request_sync(&self.replica, SyncUrgency::Inline);
            self.run_jobs();
        }
    }

    fn lead(&self, epoch: u64, count: usize) {
        self.assign(epoch, Role::Leader).unwrap();
        self.write(count);
    }

    fn commit(&self, end: u64) {
        let epoch = self.marks().epoch;
        self.replica.with_partition(|it| it.set_replicated_end(epoch, Offset(end))).unwrap();
    }

    /// Follows `leader` until both logs are the same. Returns how many epochs it asked about.
    fn follow(&self, leader: &Node) -> usize {
        let (epoch, mut questions) = (leader.marks().epoch, 0);
        self.assign(epoch, Role::Follower).unwrap();
        loop {
            match self.replica.with_partition(|it| it.following(epoch)).unwrap() {
                Following::NeedsEndOf { epoch: requested } => {
                    let answer =
                        leader.replica.with_partition(|it| it.end_of_epoch(epoch, requested));
                    self.storage.truncate(&self.replica, epoch, answer.unwrap()).unwrap();
                    questions += 1;
                }
                Following::NeedsEntries { from } if from == leader.marks().written => break,
                Following::NeedsEntries { from } => {
                    let entries = leader.replica.read_for_follower(epoch, from, 1 << 20).unwrap();
                    self.replica
                        .with_partition(|it| it.append_replicated(epoch, &entries))
                        .unwrap();
                }
            }
        }
        self.replica.sync().unwrap();
        questions
    }

    fn entries(&self) -> Vec<Entry> {
        let view =
            self.replica.with_partition(|it| it.log().map(|log| log.view(log.written_end())));
        read_all(&view.unwrap()).unwrap()
    }

    fn epochs(&self) -> Vec<u64> {
        self.entries().iter().map(|entry| entry.head.stamp.epoch).collect()
    }

    fn start_shown(&self) -> u64 {
        self.replica.snapshot().unwrap().view.start.0
    }

    fn log_start(&self) -> u64 {
        self.replica.with_partition(|it| it.log().unwrap().start().0)
    }
}

/// KIP-101.
#[test]
fn follower_that_restarts_with_a_stale_high_watermark_keeps_its_entries() {
    let [leader, mut follower] = pair();
    leader.lead(1, 3);
    follower.follow(&leader);
    leader.commit(3);
    follower.restart(Sim::cut_power);
    assert_eq!((follower.marks().high_watermark, follower.marks().written), (Offset(0), Offset(3)));
    follower.lead(2, 1);
    leader.follow(&follower);
    assert_eq!(leader.epochs(), [1, 1, 1, 2]);
}

/// KIP-279.
#[test]
fn logs_become_equal_though_each_has_epochs_that_the_other_never_saw() {
    let [a, b] = pair();
    a.lead(1, 1);
    b.follow(&a);
    a.write(2);
    b.lead(2, 1);
    a.lead(3, 1);
    b.lead(4, 2);
    a.lead(5, 1);
    assert!(b.follow(&a) > 1);
    assert_eq!([a.epochs(), b.epochs()], [[1, 1, 1, 3, 5]; 2]);
}

#[test]
fn follower_keeps_the_entries_of_an_epoch_that_its_leader_has_trimmed() {
    let [mut leader, follower] = pair();
    leader.lead(1, 3);
    follower.follow(&leader);
    leader.lead(2, 1);
    leader.commit(4);
    leader.replica.sync().unwrap();
    leader.replica.with_partition(|it| it.trim(Offset(3), 2)).unwrap();
    leader.storage.maintain().unwrap();
    leader.restart(Sim::cut_power);
    leader.lead(3, 0);
    follower.follow(&leader);
    assert_eq!(follower.epochs(), [1, 1, 1, 2]);
}

#[test]
fn delayed_answer_does_not_truncate_what_the_present_leader_has_sent() {
    let [leader, mut follower] = pair();
    leader.lead(1, 1);
    let delayed = leader.replica.with_partition(|it| it.end_of_epoch(1, 1)).unwrap();
    leader.write(2);
    follower.follow(&leader);
    follower.restart(Sim::cut_power);
    follower.storage.truncate(&follower.replica, 1, delayed).unwrap();
    assert_eq!(follower.epochs(), [1; 3]);
}

#[test]
fn committed_entries_are_never_truncated() {
    let [old, new] = pair();
    old.lead(1, 3);
    old.commit(2);
    new.lead(2, 1);
    old.assign(2, Role::Follower).unwrap();
    let answer = new.replica.with_partition(|it| it.end_of_epoch(2, 1)).unwrap();
    let refusal = old.storage.truncate(&old.replica, 2, answer).unwrap_err();
    assert_eq!((refusal.kind(), old.epochs()), (ErrorKind::RecordsLost, vec![1; 3]));
}

#[test]
fn truncation_that_stops_at_any_file_operation_leaves_a_prefix_which_stays() {
    let answer = EpochEnd { requested: 1, epoch: 1, end: Offset(4) };
    for seed in 0..8 {
        let is_complete = (0..200).any(|changes| {
            let mut node = node(seed, |_| {});
            node.lead(1, 4);
            node.commit(4);
            node.prepare_journal();
            node.write(14);
            assert!(node.marks().synced < node.marks().durable, "the journal is in use");
            node.assign(2, Role::Follower).unwrap();
            node.sim.inject(changes, Fault::Halt);
            let is_complete = tolerate(node.storage.truncate(&node.replica, 2, answer)).is_some();
            node.sim.withdraw_fault();
            node.restart(|sim| if seed % 2 == 0 { sim.cut_power() } else { Default::default() });
            let left = node.epochs().len();
            assert!((4..=if is_complete { 4 } else { 18 }).contains(&left), "{left} are left");
            node.restart(Sim::cut_power);
            assert_eq!(node.epochs().len(), left, "after {changes} changes");
            is_complete
        });
        assert!(is_complete);
    }
}

#[test]
fn truncation_inside_a_batch_removes_that_batch() {
    for earlier in [0, 2] {
        let (node, mut two) = (node(0, |_| {}), Builder::default());
        node.lead(1, earlier);
        (0..2).for_each(|_| two.push(Timestamp(0), None, None, [].into_iter()));
        node.append(two.into_batch()).unwrap();
        node.assign(2, Role::Follower).unwrap();
        let answer = EpochEnd { requested: 1, epoch: 1, end: Offset(earlier as u64 + 1) };
        node.storage.truncate(&node.replica, 2, answer).unwrap();
        assert_eq!(node.marks().written, Offset(earlier as u64));
    }
}

#[test]
fn follower_that_crashes_before_a_checkpoint_still_knows_that_its_gaps_may_hide_tombstones() {
    let [leader, mut follower] = pair();
    leader.lead(1, 3);
    let last = leader.entries().split_off(2);
    let sent = leader.replica.with_partition(|it| it.log().unwrap().fill_gaps(Offset(0), last));
    follower.assign(1, Role::Follower).unwrap();
    follower.replica.with_partition(|it| it.append_replicated(1, &sent)).unwrap();
    follower.replica.sync().unwrap();
    follower.restart(Sim::cut_power);
    assert_eq!(follower.marks().compacted.purged_to, Offset(2));
}

#[test]
fn empty_follower_takes_in_the_high_watermark_that_comes_with_entries_of_an_earlier_epoch() {
    let [leader, follower] = pair();
    leader.lead(1, 2);
    leader.lead(2, 0);
    follower.assign(2, Role::Follower).unwrap();
    follower.replica.with_partition(|it| it.append_replicated(2, &leader.entries())).unwrap();
    follower.replica.sync().unwrap();
    follower.commit(2);
    assert_eq!(follower.marks().high_watermark, Offset(2));
}

#[test]
fn follower_takes_only_the_next_sound_entry_of_its_own_leader() {
    let [leader, follower] = pair();
    leader.lead(3, 3);
    follower.lead(1, 1);
    let entries = leader.entries();
    let append = |epoch, entries: &[Entry]| {
        follower
            .replica
            .with_partition(|it| it.append_replicated(epoch, entries))
            .map_err(|it| it.kind())
    };
    follower.assign(2, Role::Follower).unwrap();
    assert_eq!(append(2, &entries), Err(ErrorKind::Unavailable), "it may have diverged");
    let answer = EpochEnd { requested: 1, epoch: 0, end: Offset(0) };
    follower.storage.truncate(&follower.replica, 2, answer).unwrap();
    assert_eq!(append(2, &entries), Err(ErrorKind::InvalidBatch), "they are from a later epoch");
    follower.assign(3, Role::Follower).unwrap();
    assert_eq!(append(2, &entries), Err(ErrorKind::Unavailable), "that leader is deposed");
    assert_eq!(append(3, &entries[1..]), Err(ErrorKind::InvalidBatch), "one is missing");
    let mut bytes = entries[0].bytes.to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    let damaged = Entry { head: entries[0].head, bytes: bytes.into() };
    assert_eq!(append(3, &[damaged]), Err(ErrorKind::InvalidBatch));
    assert_eq!(follower.append(batch()).unwrap_err().kind(), ErrorKind::Unavailable);

    assert_eq!([append(3, &entries[..2]), append(3, &entries)], [Ok(()); 2]);
    let bytes = |entries: Vec<Entry>| Vec::from_iter(entries.into_iter().map(|entry| entry.bytes));
    assert_eq!(bytes(follower.entries()), bytes(entries));
}

#[test]
fn follower_lowers_its_append_times_when_its_leader_has() {
    let [leader, follower] = pair();
    leader.sim.leap(600 * MINUTE);
    leader.lead(1, 1);
    follower.follow(&leader);
    leader.sim.rewind(600 * MINUTE);
    leader.write(1);
    follower.follow(&leader);
    let times = Vec::from_iter(follower.entries().iter().map(|it| it.head.stamp.append_time));
    assert_eq!(times, [leader.storage.now(); 2]);
}

#[test]
fn follower_that_copies_after_a_correction_stores_the_same_append_times_and_corrects_them_too() {
    let [leader, follower] = pair();
    leader.sim.leap(600 * MINUTE);
    leader.lead(1, 1);
    let ahead = leader.storage.now();
    leader.sim.rewind(600 * MINUTE);
    leader.write(1);
    follower.follow(&leader);
    let times =
        |entries: Vec<Entry>| Vec::from_iter(entries.iter().map(|it| it.head.stamp.append_time));
    let view =
        follower.replica.with_partition(|it| it.log().map(|log| log.view(log.written_end())));
    assert_eq!(times(read_all(&view.unwrap().stamped()).unwrap()), [ahead, leader.storage.now()]);
    assert_eq!(times(follower.entries()), [leader.storage.now(); 2]);
}

#[test]
fn replica_that_restarts_leads_only_in_a_later_epoch() {
    let mut node = node(0, |_| {});
    node.lead(5, 0);
    node.restart(Sim::cut_power);
    node.assign(5, Role::Leader).unwrap();
    assert_eq!((node.marks().epoch, node.role()), (5, Role::Follower));
    node.lead(6, 1);
}

#[test]
fn each_partition_has_an_epoch_of_its_own() {
    let open = |node: &Node| {
        let ids = [1, 2].map(|partition| LogId { partition, ..ID });
        ids.map(|id| {
            node.storage.open_replica(Role::Alone, id, id.to_string(), TopicSettings::default())
        })
    };
    let epochs = |node: &Node| open(node).map(|replica| replica.watermarks().epoch);
    let mut node = node(0, |_| {});
    let [failing, _] = open(&node);
    failing.with_partition(|it| it.append(&mut batch(), Timestamp(0), 1)).unwrap();
    node.sim.inject(0, Fault::Fail(std::io::ErrorKind::Other));
    failing.sync().unwrap_err();
    node.storage.maintain().unwrap();
    assert_eq!(failing.watermarks().epoch, 2);
    node.storage.close().unwrap();
    node.restart(|_| {});
    assert_eq!(epochs(&node), [2, 1]);
    node.restart(Sim::cut_power);
    assert_eq!(epochs(&node), [3, 3]);
}

#[test]
fn expiry_and_compaction_stop_at_the_high_watermark() {
    let expiring = node(0, |topic| topic.ttl = Some(MINUTE));
    let capped = node(0, |topic| topic.max_bytes = Some(1));
    let compacted = node(0, |topic| topic.compact = true);
    for node in [expiring, capped, compacted] {
        node.lead(1, 12);
        node.commit(12);
        node.write(18);
        node.sim.advance(2 * MINUTE);
        for _ in 0..2 {
            node.start_shown();
            node.storage.maintain().unwrap();
            node.storage.compact(&node.replica).unwrap();
        }
        let offsets = Vec::from_iter(node.entries().iter().map(|it| it.head.batch.base_offset.0));
        assert!(offsets.len() < 30 && offsets.ends_with(&Vec::from_iter(12..30)), "{offsets:?}");
    }
}

#[test]
fn read_hides_expired_records_for_good_but_leaves_the_log_as_it_is() {
    let node = node(0, |topic| topic.ttl = Some(MINUTE));
    node.assign(1, Role::Alone).unwrap();
    node.write(1);
    node.sim.advance(Duration::from_secs(5));
    node.write(1);
    node.sim.advance(MINUTE - Duration::from_secs(1));
    assert_eq!((node.start_shown(), node.log_start()), (1, 0));
    node.sim.rewind(Duration::from_secs(20));
    assert_eq!((node.start_shown(), node.log_start()), (1, 0));
    node.storage.maintain().unwrap();
    assert_eq!((node.start_shown(), node.log_start()), (1, 1));
}

#[test]
fn backup_leaves_out_expired_segments_but_leaves_the_log_as_it_is() {
    let node = node(0, |topic| topic.ttl = Some(MINUTE));
    node.assign(1, Role::Alone).unwrap();
    node.write(1);
    node.sim.advance(2 * MINUTE);
    let files = node.storage.image().unwrap();
    assert_eq!(Vec::from_iter(files.iter().map(|file| file.path.as_str())), ["checkpoint"]);
    assert_eq!((node.start_shown(), node.log_start()), (1, 0));
}
