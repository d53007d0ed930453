//! Damage of every kind to one small folder, and what a start, `verify` and `repair` make of it.

mod crashes;
mod files;
mod flips;
mod sample;

use std::ops::Range;
use std::path::Path;

use tidelog_protocol::Isolation;

use super::*;
use crate::offline::{Folder, LogName, Report};
use sample::{Ending, Records, Sample};
use tidelog_storage::log::LogId;

impl Rig {
    fn folder(&self) -> Folder {
        Folder::open_on(self.sim.env(), &self.settings.data.dir).unwrap()
    }

    fn verify(&self) -> Report {
        let before = self.sim.digest();
        let report = self.folder().verify().unwrap();
        assert_eq!(self.sim.digest(), before, "verify has changed a file");
        report
    }

    fn repair(&self) -> Report {
        let report = self.folder().repair().unwrap();
        let left = self.verify().damage;
        assert!(left.is_empty(), "{report:#?} has left {left:#?}");
        report
    }

    fn bytes(&self, path: &Path) -> Vec<u8> {
        self.sim.env().disk.map(path).unwrap().to_vec()
    }

    fn remove(&self, path: &Path) {
        let disk = self.sim.env().disk;
        disk.remove(path).and_then(|()| disk.sync_folder(path.parent().unwrap())).unwrap();
    }

    fn records(&self, log: LogId, isolation: Isolation) -> Result<Records> {
        let topic = self.topic_by_id(log.topic).expect("the topic is there");
        let (mut from, mut records) =
            (ReadFrom { isolation, ..ReadFrom::default() }, Records::new());
        loop {
            let fetched = self.fetch(&topic, log.partition, from, 1 << 20)?;
            for entry in fetched.visible() {
                self.find_record(entry, |_, record| {
                    let value = String::from_utf8(record.value?.to_vec()).unwrap();
                    records
                        .extend((record.offset >= fetched.from).then_some((record.offset, value)));
                    None::<()>
                })?;
            }
            if fetched.next == fetched.end {
                return Ok(records);
            }
            from = ReadFrom { isolation, ..at(fetched.next.0, fetched.epoch) };
        }
    }

    fn try_marks(&self) -> Result<Vec<u64>> {
        Ok(self.bookmarks("g")?.sync()?.iter().map(|placed| placed.bookmark.offset).collect())
    }
}

fn lost(report: &Report) -> Vec<Range<u64>> {
    let lost = report.damage.iter().map(|it| it.lost.start.0..it.lost.end.0);
    lost.filter(|it| !it.is_empty()).collect()
}

impl Sample {
    /// Asserts that a broker serves each thing whole or else blames `path`, and tells if it did that.
    fn serve(&self, rig: &mut Rig, path: &Path) -> bool {
        let mut errors = Vec::new();
        match rig.start() {
            Err(error) => errors.push(error.to_string()),
            Ok(()) => {
                for log in &self.logs {
                    for (isolation, expected) in
                        [(Isolation::Uncommitted, &log.all), (Isolation::Committed, &log.stable)]
                    {
                        match rig.records(log.id, isolation) {
                            Ok(records) => assert_eq!(records, *expected),
                            Err(error) => errors.push(error.to_string()),
                        }
                    }
                }
                match rig.try_marks() {
                    Ok(marks) => assert_eq!(marks, self.marks),
                    Err(error) => errors.push(error.to_string()),
                }
                errors.extend(rig.status().outages.iter().map(|it| it.why.to_string()));
            }
        }
        rig.kill();
        for error in &errors {
            assert!(error.contains(path.to_str().unwrap()), "{error}");
            assert!(error.ends_with("run `tidelog log repair --data-dir /data`"), "{error}");
        }
        !errors.is_empty()
    }

    /// Asserts that after a power cut, the folder lacks just what `report` says, and takes writes.
    fn assert_lacks_only(&self, rig: &mut Rig, report: &Report) {
        rig.cut_power();
        assert!(rig.status().outages.is_empty());
        let has_lost_in = |name: &str| {
            let mut losses = report.damage.iter().filter(|it| !it.lost.is_empty());
            losses.any(|it| it.log.as_ref().is_some_and(|log| log.topic == name))
        };
        if !has_lost_in("(bookmarks)") {
            assert_eq!(rig.try_marks().unwrap(), self.marks);
        }
        // This aborts what is open, so that committed reads reach the end.
        for id in ["teller", "loader"] {
            rig.take(id);
        }
        for log in &self.logs {
            let is_it = |it: &LogName| (&*it.topic, it.partition) == (log.name, log.id.partition);
            let damage = report.damage.iter().filter(|it| it.log.as_ref().is_some_and(is_it));
            let hidden = report.presumed_aborted.iter().filter(|it| is_it(&it.log));
            let mut expected = log.all.clone();
            damage.for_each(|it| expected.retain(|offset, _| !it.lost.contains(offset)));

            let mut all = rig.records(log.id, Isolation::Uncommitted).unwrap();
            let mut committed = rig.records(log.id, Isolation::Committed).unwrap();
            // Only the checkpoint knows of a trim.
            if report.damage.iter().any(|it| it.log.is_none()) {
                (all, committed) = (all.split_off(&log.start), committed.split_off(&log.start));
            }
            assert_eq!(all, expected, "{report:#?}");
            expected.retain(|_, it| !it.starts_with("aborted") && !it.starts_with("open"));
            hidden.for_each(|it| {
                expected.retain(|at, value| !it.offsets.contains(at) || value != "committed");
            });
            assert_eq!(committed, expected, "{report:#?}");

            let name = rig.topic_by_id(log.id.topic).unwrap().def.name().to_owned();
            let new = rig.write_in(None, &name, log.id.partition, "new").unwrap().sync().unwrap();
            assert!(new.base_offset >= log.end, "an offset is used twice: {report:#?}");
        }
        rig.run_tasks();
        rig.stop();
    }

    /// Does `harm` to `path` in a copy, and checks a repair both before and after a broker has met it.
    fn survives(&self, path: &Path, harm: impl Fn(&Rig)) -> Report {
        let [_, report] = [true, false].map(|serves_first| {
            let mut rig = self.copy();
            harm(&rig);
            let foreseen = rig.verify();
            assert!(!foreseen.damage.is_empty(), "verify passes {path:?}");
            assert!(!serves_first || self.serve(&mut rig, path), "a broker passes {path:?}");
            let report = rig.repair();
            assert_eq!(lost(&report), lost(&foreseen));
            self.assert_lacks_only(&mut rig, &report);
            report
        });
        report
    }
}
