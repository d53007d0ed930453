//! Readers who keep up are served from memory, and get just what the files would give them.

use super::*;
use crate::Fetched;

impl Rig {
    fn at_once(&self, offset: u64) -> Option<Fetched> {
        self.fetch_from_memory(&self.get("t"), 0, at(offset, 0), (1 << 20).into())
    }

    /// The offsets that memory gives a reader at `offset`.
    fn offsets_at_once(&self, offset: u64) -> Option<Vec<u64>> {
        let entries = self.at_once(offset)?.entries;
        Some(entries.iter().map(|it| it.head.batch.base_offset.0).collect())
    }
}

/// A broker with the topic `t`, at whose end a reader waits.
fn followed(settings: Pairs, topic: Pairs) -> Rig {
    let rig = Rig::with(0, settings);
    rig.create("t", 1, topic);
    assert_eq!(rig.offsets_at_once(0), Some(vec![]));
    rig
}

#[test]
fn any_number_of_readers_who_keep_up_cost_no_read() {
    let rig = followed(&[], &[]);
    ["a", "b"].iter().for_each(|value| _ = rig.produce("t", 0, value));
    let before = rig.sim.bytes_read();
    let shared: Vec<_> = (0..10).map(|_| rig.at_once(0).unwrap().entries).collect();
    assert_eq!(rig.values("t", 0), ["a", "b"]);
    assert_eq!(rig.sim.bytes_read(), before);

    (0..2).for_each(|_| rig.run_tasks());
    assert_eq!((rig.offsets_at_once(0), rig.storage.tail_budget.used()), (None, 0));
    let stored = rig.fetch(&rig.get("t"), 0, at(0, 0), 1 << 20).unwrap().entries;
    for entries in shared {
        assert!(
            entries
                .iter()
                .map(|it| (it.head, &it.bytes))
                .eq(stored.iter().map(|it| (it.head, &it.bytes)))
        );
    }
}

#[test]
fn what_is_not_synced_is_not_served() {
    let rig = followed(&[], &[]);
    let held = rig.write("t", 0, "a").unwrap();
    assert_eq!(rig.offsets_at_once(0), Some(vec![]));
    held.sync().unwrap();
    assert_eq!(rig.offsets_at_once(0), Some(vec![0]));
}

#[test]
fn what_has_expired_is_not_served_even_under_a_ttl_that_came_later() {
    let rig = followed(&[], &[]);
    rig.produce("t", 0, "a");
    rig.alter("t", None, &[("retention.ms", "1m")]).unwrap();
    assert_eq!(rig.offsets_at_once(0), Some(vec![0]));
    rig.sim.advance(MINUTE);
    assert_eq!(rig.offsets_at_once(0), None);
    assert_eq!(rig.values("t", 0), NOTHING);
}

#[test]
fn what_was_compacted_away_or_aborted_is_not_served() {
    let rig = followed(&[], &[("cleanup.policy", "compact")]);
    for value in ["k=1", "k=2"] {
        rig.write_in(None, "t", 0, value).unwrap().sync().unwrap();
    }
    assert_eq!(rig.offsets_at_once(0), Some(vec![0, 1]));
    rig.storage.compact(rig.get("t").replica(0).unwrap()).unwrap();
    assert_eq!(rig.values("t", 0), ["k=2"]);

    let txn_ref = rig.take("teller");
    rig.write_in(Some(&txn_ref), "t", 0, "k=3").unwrap().sync().unwrap();
    rig.finish(&txn_ref, false).unwrap();
    assert_eq!((rig.offsets_at_once(2), rig.values("t", 0)), (None, vec!["k=2".to_owned()]));
}

#[test]
fn a_partition_keeps_to_half_of_the_budget_and_to_none_once_its_readers_have_gone() {
    let rig = followed(&[("memory.tail", "16KiB")], ASYNC);
    let (value, budget) = ("x".repeat(1000), &rig.storage.tail_budget);
    for offset in 0..50 {
        rig.produce("t", 0, &value);
        assert_eq!(rig.offsets_at_once(offset), Some(vec![offset]));
        assert!(budget.used() <= 8 << 10);
    }
    (0..10).for_each(|_| _ = rig.produce("t", 0, &value));
    (0..2).for_each(|_| rig.run_tasks());
    rig.produce("t", 0, &value);
    assert_eq!((budget.used(), rig.values("t", 0).len()), (0, 61));
}
