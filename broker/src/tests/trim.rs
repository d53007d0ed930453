//! Trimmed records leave the disk, and are in no later backup.

use super::*;
use tidelog_storage::disk::Disk;

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

impl Rig {
    fn produce_batch(&self, values: &[&str]) {
        let (topic, mut builder) = (self.get("t"), Builder::default());
        for value in values {
            builder.push(self.now(), None, Some(value.as_bytes()), std::iter::empty());
        }
        self.append(&topic, 0, builder.into_batch(), None, Acknowledgement::default())
            .unwrap()
            .sync()
            .unwrap();
    }

    fn trim_to(&self, offset: u64) {
        self.trim(&self.get("t"), &[], at(offset, 0), false).unwrap();
    }

    fn disk_holds(&self, text: &str) -> bool {
        self.sim.files("/data").iter().any(|path| contains(&self.sim.map(path).unwrap(), text))
    }

    fn backup_holds(&self, text: &str) -> bool {
        let files = self.wait(self.services.backup_files()).unwrap();
        let mut contents = files
            .list
            .iter()
            .enumerate()
            .map(|(index, it)| self.wait(files.read(index, 0, it.len)));
        contents.any(|bytes| contains(&bytes.unwrap(), text))
    }

    /// Its one segment is too large to be cut after every trim.
    fn with_large_segment() -> Rig {
        let rig = Rig::new(0);
        rig.create("t", 1, &[]);
        rig.produce_batch(&["first secret", "second secret", "a", "b", "c", &"x".repeat(1 << 20)]);
        rig
    }
}

#[test]
fn a_record_that_is_trimmed_from_inside_a_batch_leaves_the_disk_despite_a_crash() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce_batch(&["secret", "second", "third"]);
    rig.trim_to(1);
    rig.cut_power();
    assert!(rig.disk_holds("secret"));
    rig.run_tasks();
    assert!(!rig.disk_holds("secret"));

    let files = rig.segments(rig.get("t").def.id);
    rig.cut_power();
    rig.run_tasks();
    assert_eq!(rig.segments(rig.get("t").def.id), files, "it is not cut a second time");
    assert_eq!(rig.values("t", 0), ["second", "third"]);
}

#[test]
fn a_large_segment_is_cut_again_within_five_minutes() {
    let rig = Rig::with_large_segment();
    for offset in [1, 2] {
        rig.trim_to(offset);
        rig.run_tasks();
    }
    assert!(!rig.disk_holds("first secret") && rig.disk_holds("second secret"));
    rig.sim.advance(5 * MINUTE);
    rig.run_tasks();
    assert!(!rig.disk_holds("second secret"));
}

#[test]
fn a_backup_straight_after_a_trim_lacks_the_trimmed_records() {
    let rig = Rig::with_large_segment();
    for (offset, secret) in [(1, "first secret"), (2, "second secret")] {
        assert!(rig.backup_holds(secret));
        rig.trim_to(offset);
        assert!(!rig.backup_holds(secret));
    }
}

#[test]
fn expiry_inside_a_segment_causes_no_cut_after_a_restart() {
    let mut rig = Rig::new(0);
    let id = rig.create("t", 1, &[("retention.ms", "10m")]).def.id;
    rig.produce("t", 0, "expired");
    rig.sim.advance(MINUTE);
    rig.produce("t", 0, "live");
    rig.sim.advance(9 * MINUTE);
    assert_eq!(rig.values("t", 0), ["live"]);
    rig.stop();
    let files = rig.segments(id);
    rig.start().unwrap();
    rig.run_tasks();
    assert_eq!(rig.segments(id), files);
}
