use super::*;
use tidelog_storage::disk::sim::Fault;

const COMPACT: Pairs = &[("cleanup.policy", "compact")];

impl Rig {
    /// Stores enough under `key` for the index to take it in.
    fn put_large(&self, name: &str, key: &str) {
        let (topic, mut builder) = (self.get(name), Builder::default());
        builder.push(self.now(), Some(key.as_bytes()), Some(&[0; 20_000]), std::iter::empty());
        self.append(&topic, 0, builder.into_batch(), None, Acknowledgement::default())
            .unwrap()
            .sync()
            .unwrap();
    }

    fn with_index() -> Rig {
        let rig = Rig::new(0);
        rig.create("t", 1, COMPACT);
        rig.put_large("t", "a");
        rig.run_task("indexing keys").unwrap();
        assert_eq!(rig.indexed_to(), Some(1));
        rig
    }

    /// Where the last index file ends.
    fn indexed_to(&self) -> Option<u64> {
        let last = self.sim.files(".keys").into_iter().max()?;
        last.file_stem()?.to_str()?.split_once('-')?.1.parse().ok()
    }
}

#[test]
fn an_idle_round_reads_nothing_and_the_next_write_is_indexed_at_once() {
    let rig = Rig::with_index();
    rig.sim.inject_into_reads(0);
    rig.run_task("indexing keys").unwrap();
    assert!(rig.sim.withdraw_fault());
    rig.put_large("t", "b");
    rig.run_task("indexing keys").unwrap();
    assert_eq!(rig.indexed_to(), Some(2));
}

#[test]
fn a_damaged_index_of_an_idle_partition_is_made_again_once_there_is_room() {
    let rig = Rig::with_index();
    rig.sim.tamper(&rig.sim.files(".keys")[0], |bytes| bytes[4096] ^= 1);
    assert_eq!(rig.latest(&rig.get("t"), b"a").unwrap().unwrap().1.offset, Offset(0));
    rig.sim.set_free_bytes(0);
    rig.run_task("indexing keys").unwrap();
    assert_eq!(rig.indexed_to(), None);
    rig.sim.set_free_bytes(1 << 40);
    rig.run_task("indexing keys").unwrap();
    assert_eq!(rig.indexed_to(), Some(1));
}

#[test]
fn an_index_goes_when_its_topic_is_no_longer_compacted_even_after_a_failure() {
    let rig = Rig::with_index();
    rig.alter("t", None, &[("cleanup.policy", "delete")]).unwrap();
    rig.sim.inject(0, Fault::Fail(std::io::ErrorKind::Other));
    assert_eq!(kind(rig.run_task("indexing keys")), ErrorKind::Unavailable);
    rig.run_task("indexing keys").unwrap();
    assert_eq!(rig.indexed_to(), None);
}
