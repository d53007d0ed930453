//! What readers, counts, retention and compaction make of open and aborted transactions.

use tidelog_protocol::Timestamp;

use super::*;
use tidelog_storage::log::Segment;
use tidelog_storage::partition::Partition;

const COMPACT: Pairs = &[("cleanup.policy", "compact"), ("delete.retention.ms", "10s")];

impl Rig {
    /// Starts a new segment in partition 0 of topic `t`.
    fn roll(&self) {
        self.get("t").replicas[0]
            .with_partition(Partition::seal)
            .iter()
            .for_each(Segment::save_index);
        self.flush();
    }

    /// The offset of every entry there, markers and aborted batches included.
    fn stored(&self) -> Vec<u64> {
        let (mut from, mut offsets) = (ReadFrom::default(), Vec::new());
        loop {
            let read = ReadFrom { isolation: Isolation::Uncommitted, ..from };
            let fetched = self.fetch(&self.get("t"), 0, read, 1 << 20).unwrap();
            offsets.extend(fetched.entries.iter().map(|it| it.head.batch.base_offset.0));
            if fetched.next == fetched.end {
                return offsets;
            }
            from = at(fetched.next.0, 0);
        }
    }

    fn compact_t(&self) {
        self.compact(&self.get("t")).unwrap();
    }
}

#[test]
fn a_transaction_outlives_the_segment_in_which_it_began() {
    for (commits, expected) in [(COMMIT, &["young", "plain"][..]), (ABORT, &["plain"])] {
        let (mut rig, txn_ref) = rig_with(&[("retention.ms", "30s")]);
        rig.add(&txn_ref, "old");
        rig.roll();
        rig.sim.advance(20 * SECOND);
        rig.add(&txn_ref, "young");
        rig.add(None, "plain");
        rig.idle_for(15 * SECOND);
        rig.cut_power();
        assert_eq!((rig.stored(), rig.segments(rig.get("t").def.id).len()), (vec![1, 2], 1));
        assert_eq!(rig.seen(), NOTHING);

        rig.finish(&txn_ref, commits).unwrap();
        assert_eq!(rig.seen(), expected);
        rig.cut_power();
        assert_eq!(rig.seen(), expected);
    }
}

#[test]
fn a_trim_may_cut_an_aborted_transaction_in_two_but_not_an_open_one() {
    let (mut rig, txn_ref) = rig_with(&[]);
    for value in ["a", "b"] {
        rig.add(&txn_ref, value);
        rig.roll();
    }
    rig.add(None, "plain");
    let refusal = rig.trim(&rig.get("t"), &[0], at(1, 0), false).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("where an open transaction begins"), "{refusal}");

    rig.finish(&txn_ref, ABORT).unwrap();
    assert_eq!(rig.trim(&rig.get("t"), &[0], at(1, 0), false).unwrap()[0].records, 0);
    rig.run_tasks();
    rig.cut_power();
    assert_eq!((rig.stored(), rig.seen()), (vec![1, 2, 3], vec!["plain".into()]));
}

#[test]
fn an_index_that_is_lost_or_damaged_is_rebuilt_with_its_aborts() {
    let (mut rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "aborted");
    rig.roll();
    rig.add(None, "plain");
    rig.finish(&txn_ref, ABORT).unwrap();
    rig.roll();
    rig.stop();
    let is_index = |path: &PathBuf| path.extension().is_some_and(|it| it == "index");
    let index = rig.sim.files("00000000000000000001").into_iter().find(is_index).unwrap();
    let mut sound = Vec::new();
    rig.sim.tamper(&index, |bytes| sound.clone_from(bytes));
    for flipped in (0..sound.len()).step_by(3).map(Some).chain([None]) {
        match flipped {
            Some(at) => rig.sim.tamper(&index, |bytes| {
                bytes.clone_from(&sound);
                bytes[at] ^= 1;
            }),
            None => rig.sim.env().disk.remove(&index).unwrap(),
        }
        rig.start().unwrap();
        assert_eq!(rig.seen(), ["plain"], "byte {flipped:?}");
        rig.stop();
    }
}

#[test]
fn compaction_stops_at_an_open_transaction_and_an_aborted_value_replaces_nothing() {
    for (commits, expected) in [(COMMIT, ["k=3", "j=2"]), (ABORT, ["k=2", "j=2"])] {
        let (rig, txn_ref) = rig_with(COMPACT);
        for (txn_ref, value) in
            [(None, "k=1"), (None, "k=2"), (Some(&txn_ref), "k=3"), (None, "j=1"), (None, "j=2")]
        {
            rig.add(txn_ref, value);
        }
        rig.compact_t();
        assert_eq!(rig.stored(), [1, 2, 3, 4]);
        rig.finish(&txn_ref, commits).unwrap();
        rig.compact_t();
        assert_eq!(rig.seen(), expected);
        assert_eq!(rig.stored(), [if commits { 2 } else { 1 }, 4, 5]);
    }
}

#[test]
fn a_marker_stays_while_its_records_do_and_then_for_the_grace_period() {
    let (mut rig, txn_ref) = rig_with(COMPACT);
    rig.add(&txn_ref, "k=1");
    rig.finish(&txn_ref, COMMIT).unwrap();
    for round in 0..2 {
        rig.add(None, "other");
        rig.compact_t();
        rig.sim.advance(MINUTE);
        assert_eq!(rig.stored(), [0, 1, 2 + round]);
    }
    rig.add(None, "k=2");
    rig.compact_t();
    rig.cut_power();
    rig.idle_for(9 * SECOND);
    assert_eq!(rig.stored(), [1, 3, 4]);
    rig.idle_for(SECOND);
    assert_eq!(rig.stored(), [3, 4]);
}

#[test]
fn lag_and_searches_by_time_skip_markers_and_aborted_records() {
    let (rig, txn_ref) = rig_with(&[]);
    let (topic, began) = (rig.get("t"), rig.now());
    rig.add(&txn_ref, "aborted");
    let txn_ref = rig.finish(&txn_ref, ABORT).unwrap();
    rig.sim.advance(SECOND);
    rig.add(&txn_ref, "committed");
    let (txn_ref, time) = (rig.finish(&txn_ref, COMMIT).unwrap(), rig.now());
    rig.sim.advance(SECOND);
    rig.add(&txn_ref, "aborted");
    rig.add(&rig.finish(&txn_ref, ABORT).unwrap(), "open");

    let find = |time| rig.find_by_time(&topic, 0, time, Isolation::Committed).unwrap();
    assert_eq!([find(Some(began)), find(None)], [Some((Offset(2), time)); 2]);
    assert_eq!(find(Some(Timestamp(time.0 + 1))), None);
    for (offset, lag) in [(0, (1, SECOND)), (3, (0, Duration::ZERO))] {
        rig.mark("g", "t", offset).unwrap();
        assert_eq!(rig.lag(), lag, "at {offset}");
    }
}

#[test]
fn reads_and_counts_agree_with_a_list_of_what_was_committed() {
    for seed in 0..10 {
        let ((mut rig, first), mut random) = (rig_with(&[]), fastrand::Rng::with_seed(seed));
        let mut open = [first, rig.take("b"), rig.take("c")].map(|txn_ref| (txn_ref, Vec::new()));
        let mut kept = BTreeMap::new();
        for step in 0..150 {
            // Long enough for a segment to get several index points.
            let value = format!("{step:0800}");
            let store = |txn_ref| {
                rig.write_in(txn_ref, "t", 0, &value).unwrap().sync().unwrap().base_offset.0
            };
            let (txn_ref, written) = &mut open[random.usize(..3)];
            match random.u8(..40) {
                0 => rig.cut_power(),
                1 => rig.roll(),
                2..8 => _ = kept.insert(store(None), value.clone()),
                8..30 => written.push((store(Some(txn_ref)), value.clone())),
                choice => {
                    *txn_ref = rig.finish(txn_ref, choice < 35).unwrap();
                    kept.extend(written.drain(..).filter(|_| choice < 35));
                }
            }
        }
        let stable = open.iter().filter_map(|(_, written)| Some(written.first()?.0)).min();
        kept.split_off(&stable.unwrap_or(u64::MAX));
        assert!(rig.seen().iter().eq(kept.values()), "seed {seed}");
        let topic = rig.get("t");
        let snapshot = topic.replicas[0].snapshot().unwrap();
        for _ in 0..100 {
            let from = random.u64(..150);
            let to = random.u64(from..=150);
            let count = snapshot.view.count(Offset(from)..Offset(to)).unwrap();
            assert_eq!(count, kept.range(from..to).count() as u64, "seed {seed}, {from}..{to}");
        }
    }
}
