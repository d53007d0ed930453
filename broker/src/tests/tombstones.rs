//! When tombstones go, and what a reader can learn of that.

use super::*;

const NO_GRACE: Pairs = &[("cleanup.policy", "compact"), ("delete.retention.ms", "0")];

impl Rig {
    /// Stores a value, or with `None` a tombstone.
    pub(super) fn set_key(&self, name: &str, partition: u32, key: &str, value: Option<&str>) {
        let (topic, mut builder) = (self.get(name), Builder::default());
        builder.push(
            self.now(),
            Some(key.as_bytes()),
            value.map(str::as_bytes),
            std::iter::empty(),
        );
        self.append(&topic, partition, builder.into_batch(), None, Acknowledgement::default())
            .unwrap()
            .sync()
            .unwrap();
        self.sim.advance(SECOND);
    }

    /// Returns how many records are left.
    fn compact_twice(&self, name: &str) -> u64 {
        self.compact(&self.get(name)).unwrap();
        self.compact(&self.get(name)).unwrap()[1].records
    }

    fn has_value(&self, name: &str, key: &str) -> bool {
        self.latest(&self.get(name), key.as_bytes()).unwrap().is_some()
    }
}

#[test]
fn a_key_that_moved_to_another_partition_stays_deleted() {
    // The old value is found in the key index if it is large, and by a scan if not.
    for value in ["x".to_owned(), "x".repeat(20_000)] {
        let rig = Rig::new(0);
        rig.create("t", 1, NO_GRACE);
        rig.set_key("t", 0, "moved", Some(&value));
        rig.run_task("indexing keys").unwrap();
        rig.alter("t", Some(2), &[]).unwrap();
        rig.set_key("t", 1, "stayed", Some("value"));
        rig.set_key("t", 1, "moved", None);
        rig.set_key("t", 1, "stayed", None);
        assert_eq!(rig.compact_twice("t"), 2, "the old value and its tombstone are left");
        assert!(!rig.has_value("t", "moved") && !rig.has_value("t", "stayed"));

        let passes = rig.services.meters.storage.compactions.get();
        rig.run_tasks();
        assert_eq!(
            rig.services.meters.storage.compactions.get(),
            passes,
            "the cleaner does not spin"
        );

        rig.set_key("t", 0, "moved", None);
        rig.sim.advance(60 * MINUTE);
        assert_eq!(rig.compact_twice("t"), 0, "the tombstone goes once the old value has");
    }
}

#[test]
fn a_newer_value_in_another_partition_keeps_no_tombstone() {
    let rig = Rig::new(0);
    rig.create("t", 2, NO_GRACE);
    rig.set_key("t", 1, "key", None);
    rig.set_key("t", 0, "key", Some("again"));
    assert_eq!((rig.compact_twice("t"), rig.has_value("t", "key")), (1, true));
}

#[test]
fn a_paused_topic_keeps_its_tombstones() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[NO_GRACE, &[("retention.paused", "true")]].concat());
    rig.set_key("t", 0, "key", None);
    assert_eq!(rig.compact_twice("t"), 1);
}

#[test]
fn a_fetch_tells_how_far_tombstones_were_purged_even_after_a_power_cut() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, NO_GRACE);
    rig.set_key("t", 0, "deleted", Some("value"));
    rig.set_key("t", 0, "deleted", None);
    rig.set_key("t", 0, "kept", Some("value"));
    rig.compact_twice("t");
    let purged_at = rig.now();
    rig.cut_power();
    let compacted = rig.fetch(&rig.get("t"), 0, at(1, 0), 1).unwrap().compacted;
    assert_eq!((compacted.cleaned_to, compacted.purged_to), (Offset(3), Offset(2)));
    assert_eq!(compacted.purged_at, purged_at);
}
