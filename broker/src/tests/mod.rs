//! The whole broker on the simulated machine. Nothing happens in the background: a test runs the
//! syncs and the tasks when it wants them.

mod admin;
mod clock;
mod durability;
mod faults;
mod groups;
mod idempotence;
mod journal;
mod keys;
mod queues;
mod read_cache;
mod reader;
mod repair;
mod retention;
mod scrub;
mod space;
mod tail;
mod tombstones;
mod transactions;
mod trim;
mod write_window;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::access::Acknowledgement;
use crate::testing::Jobs;
use tidelog_config::Settings;
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{ErrorKind, Offset, Position, Result};

use crate::testing::{Accepted, TestBroker};
use crate::{NewBookmark, OpenError, ReadFrom, Topic};
use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::partition::Appended;

type Pairs<'a> = &'a [(&'a str, &'a str)];

const ASYNC: Pairs = &[("durability", "async")];
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const NOTHING: [&str; 0] = [];

struct Rig {
    sim: Sim,
    settings: Settings,
    jobs: Jobs,
    broker: Option<TestBroker>,
}

impl std::ops::Deref for Rig {
    type Target = TestBroker;

    fn deref(&self) -> &TestBroker {
        self.broker.as_ref().expect("the broker runs")
    }
}

impl Rig {
    fn new(seed: u64) -> Rig {
        Rig::with(seed, &[])
    }

    fn with(seed: u64, pairs: Pairs) -> Rig {
        let mut settings = Settings::default();
        settings.data.dir = "/data".into();
        settings.data.journal_bytes = 64 << 10;
        pairs.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
        let mut rig = Rig { sim: Sim::new(seed), settings, jobs: Arc::default(), broker: None };
        rig.start().unwrap();
        rig
    }

    fn start(&mut self) -> Result<(), OpenError> {
        self.broker = Some(TestBroker::open(&self.sim, self.settings.clone(), &self.jobs)?);
        Ok(())
    }

    /// Ends the process. The disk is halted first, so that no destructor can tidy up.
    fn kill(&mut self) {
        self.sim.halt();
        self.jobs.lock().clear();
        self.broker = None;
        self.sim.restart();
    }

    fn stop(&mut self) {
        self.close().unwrap();
        self.kill();
    }

    /// Cuts the power, and starts again.
    fn cut_power(&mut self) {
        self.kill();
        self.sim.cut_power();
        self.start().unwrap();
    }

    fn run_syncs(&self) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        jobs.into_iter().for_each(|job| job());
    }

    /// Syncs whatever has been written.
    fn flush(&self) {
        self.storage.flush(Duration::ZERO);
        self.run_syncs();
    }

    /// Runs each task once, with the syncs that it asks for.
    fn run_tasks(&self) {
        for crate::BackgroundTask { name, .. } in &self.tasks {
            self.run_task(name).unwrap_or_else(|error| panic!("{name}: {error}"));
            self.run_syncs();
        }
    }

    fn try_create(&self, name: &str, partitions: u32, settings: Pairs) -> Result<Arc<Topic>> {
        let new = NewTopic {
            name: name.into(),
            partitions: Some(partitions),
            replicas: None,
            settings: map(settings),
        };
        self.create_topic(new)
    }

    fn create(&self, name: &str, partitions: u32, settings: Pairs) -> Arc<Topic> {
        self.try_create(name, partitions, settings).unwrap()
    }

    /// Returns how many records the change removes.
    fn alter(&self, name: &str, partitions: Option<u32>, set: Pairs) -> Result<u64> {
        let change = Alteration { partitions, replicas: None, set: map(set), unset: Vec::new() };
        Ok(self.alter_topic(name, &change, false)?.records_removed)
    }

    fn get(&self, name: &str) -> Arc<Topic> {
        self.topic(name, "").unwrap()
    }

    /// Writes one record, without waiting for its acknowledgement.
    fn write(&self, name: &str, partition: u32, value: &str) -> Result<Accepted<Appended>> {
        let (topic, mut builder) = (self.topic(name, "")?, Builder::default());
        builder.push(self.now(), None, Some(value.as_bytes()), std::iter::empty());
        self.append(&topic, partition, builder.into_batch(), None, Acknowledgement::default())
    }

    fn produce(&self, name: &str, partition: u32, value: &str) -> Appended {
        self.write(name, partition, value).unwrap().sync().unwrap()
    }

    fn try_values(&self, name: &str, partition: u32) -> Result<Vec<String>> {
        let (topic, mut from, mut values) =
            (self.topic(name, "")?, ReadFrom::default(), Vec::new());
        loop {
            let fetched = self.fetch(&topic, partition, from, 1 << 20)?;
            for entry in fetched.visible() {
                self.find_record(entry, |_, record| {
                    values.push(String::from_utf8(record.value?.to_vec()).unwrap());
                    None::<()>
                })?;
            }
            if fetched.next == fetched.end {
                return Ok(values);
            }
            from = at(fetched.next.0, fetched.epoch);
        }
    }

    fn values(&self, name: &str, partition: u32) -> Vec<String> {
        self.try_values(name, partition).unwrap()
    }

    /// Commits a bookmark in partition 0.
    fn mark(&self, group: &str, name: &str, offset: u64) -> Result<()> {
        self.commit(group, None, vec![bookmark(self.topic(name, "")?, offset)], None)?.sync()
    }

    fn marks(&self, group: &str) -> Vec<u64> {
        let placed = self.bookmarks(group).unwrap().sync().unwrap();
        placed.iter().map(|placed| placed.bookmark.offset).collect()
    }

    fn group_names(&self) -> Vec<String> {
        self.list_groups().unwrap().into_iter().map(|group| group.name).collect()
    }

    /// The segment files whose paths contain `part`.
    fn segments(&self, part: impl ToString) -> Vec<PathBuf> {
        let mut files = self.sim.files(&part.to_string());
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        files
    }

    /// Flips a bit in the first segment whose path contains `part`, where it holds `text`.
    fn damage(&self, part: impl ToString, text: &str) -> PathBuf {
        let path = self.segments(part).remove(0);
        self.sim.tamper(&path, |bytes| {
            let at = bytes.windows(text.len()).position(|it| it == text.as_bytes()).unwrap();
            bytes[at] ^= 1;
        });
        path
    }
}

fn map(pairs: Pairs) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// A bookmark in partition 0.
fn bookmark(topic: Arc<Topic>, offset: u64) -> NewBookmark {
    let offset = Offset(offset);
    NewBookmark { topic, partition: 0, offset, epoch: 0, metadata: "".into(), lease: 0 }
}

fn at(offset: u64, epoch: u64) -> ReadFrom {
    ReadFrom { position: Position::Offset(Offset(offset)), epoch, ..ReadFrom::default() }
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}
