//! The log on a simulated machine.

/// Settings with some fields changed, also to values that are too small for a real topic.
macro_rules! with {
    ($base:expr, $($field:ident = $value:expr),+) => {{
        let mut settings = $base;
        $(settings.$field = $value;)+
        settings
    }};
}

mod checkpoint;
mod compaction;
mod damage;
mod faults;
mod model;
mod reading;
mod recovery;
mod retention;
mod world;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::{Batch, Builder, Producer};
use tidelog_protocol::{Compression, Offset, Timestamp};
use uuid::Uuid;

use super::{Checkpoints, Cleaning, Log, LogId, Store, View};
use crate::disk::sim::Sim;
use crate::disk::{Clock, Disk, Error, Result};

const ID: LogId = LogId { topic: Uuid::from_u128(7), partition: 0 };
const SECOND: Duration = Duration::from_secs(1);
const AMPLE_MEMORY: usize = 1 << 20;

/// Everything about a record that the log must preserve.
#[derive(Clone, Debug, Default, PartialEq)]
struct Stored {
    offset: u64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    header: Option<Vec<u8>>,
    event_time: Timestamp,
    append_time: Timestamp,
}

fn batch_of(records: &[Stored], compression: Compression) -> Batch {
    let mut builder = Builder::default();
    for Stored { key, value, header, event_time, .. } in records {
        let headers = header.iter().map(|value| ("name", Some(&value[..])));
        builder.push(*event_time, key.as_deref(), value.as_deref(), headers);
    }
    Batch::parse(builder.finish(compression, Producer::NONE)).unwrap()
}

fn record(key: Option<&str>, value: Option<&[u8]>) -> Stored {
    Stored { key: key.map(Into::into), value: value.map(Into::into), ..Stored::default() }
}

/// Settings under which nothing is ever removed.
fn keeping() -> TopicSettings {
    with!(TopicSettings::default(), ttl = None)
}

/// The records from `from` to the view's end, fetched as a reader would.
fn read(store: &Store, view: &View, mut from: Offset, max_bytes: u64) -> Result<Vec<Stored>> {
    let mut records = Vec::new();
    while from < view.end {
        let entries = view.read(from, max_bytes)?;
        assert!(!entries.is_empty(), "a reader at {from} never reaches the end, {}", view.end);
        for entry in entries {
            assert!(entry.head.batch.end_offset() > from, "a reader at {from} is sent back");
            let visited = entry.find_record(store, |_, record| {
                records.extend((record.offset >= from).then(|| Stored {
                    offset: record.offset.0,
                    key: record.key.map(Into::into),
                    value: record.value.map(Into::into),
                    header: { record.headers }.next().and_then(|(_, value)| value).map(Into::into),
                    event_time: record.event_time,
                    append_time: entry.head.stamp.append_time,
                }));
                None::<()>
            });
            visited.unwrap();
            from = entry.head.batch.end_offset();
        }
    }
    Ok(records)
}

/// One run of a broker that has one log.
struct Rig {
    machine: Machine,
    store: Arc<Store>,
    checkpoints: Checkpoints,
    log: Log,
}

/// What outlives a run.
#[derive(Clone)]
struct Machine {
    sim: Sim,
    settings: TopicSettings,
}

impl Machine {
    fn start(&self) -> Result<Rig> {
        self.start_log(ID)
    }

    fn start_log(&self, id: LogId) -> Result<Rig> {
        let store = Store::new(
            self.sim.env(),
            Path::new("/"),
            crate::log::StoreLimits { open_files: 3, unpack_bytes: 1 << 20, ..Default::default() },
        );
        let checkpoints = Checkpoints::load(&store).and_then(Checkpoints::begin_run)?;
        let log = Log::open(&store, id, checkpoints.state(id), checkpoints.epoch_alone(id))?;
        let mut rig = Rig { machine: self.clone(), store, checkpoints, log };
        rig.commit();
        Ok(rig)
    }

    /// The damage that starting and then reading everything reports.
    #[track_caller]
    fn damage(&self) -> Error {
        let error = self.start().and_then(|rig| rig.try_records()).expect_err("damage is reported");
        assert!(error.is_damage(), "{error}");
        error
    }

    fn segments(&self) -> Vec<PathBuf> {
        let mut files = self.sim.files(&ID.to_string());
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        files
    }

    fn contents(&self, path: &Path) -> Vec<u8> {
        self.sim.map(path).unwrap().into()
    }
}

impl Rig {
    fn new(settings: TopicSettings) -> Rig {
        Rig::seeded(0, settings)
    }

    fn seeded(seed: u64, settings: TopicSettings) -> Rig {
        Machine { sim: Sim::new(seed), settings }.start().unwrap()
    }

    fn sim(&self) -> &Sim {
        &self.machine.sim
    }

    fn now(&self) -> Timestamp {
        self.sim().now()
    }

    fn append(&mut self, records: &[Stored]) {
        let mut batch = batch_of(records, Compression::None);
        self.log.append(&mut batch, self.now(), &self.machine.settings).unwrap();
        self.commit();
    }

    /// Does what an `async` partition with no other replica does after each change.
    fn commit(&mut self) {
        self.log.advance_high_watermark(self.log.written_end());
    }

    /// Durably records the log's next epoch, and returns it.
    fn raise_epoch(&mut self) -> Result<u64> {
        let epoch = self.checkpoints.epoch_alone(ID) + 1;
        self.checkpoints.raise_epochs([(ID, epoch)]).map(|()| epoch)
    }

    fn put(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.append(&[record(Some(key), Some(value.as_ref()))]);
    }

    fn delete(&mut self, key: &str) {
        self.append(&[record(Some(key), None)]);
    }

    fn try_sync(&mut self) -> Result<()> {
        if let Some(job) = self.log.begin_sync() {
            job.run()?;
            self.log.finish_sync(job);
            self.commit();
        }
        Ok(())
    }

    fn sync(&mut self) {
        self.try_sync().unwrap();
    }

    fn roll(&mut self) {
        self.log.seal();
        self.sync();
        self.save_indexes();
    }

    fn save_indexes(&mut self) {
        self.log.take_unsaved_indexes().iter().for_each(|segment| segment.save_index());
    }

    /// Writes a checkpoint if the log asks for one.
    fn checkpoint(&mut self) {
        self.save_indexes();
        if self.log.needs_checkpoint() {
            let state = self.log.settled_state();
            self.checkpoints.write([(self.log.id, Some(&state))]).unwrap();
            drop(self.log.checkpointed(&state));
        }
    }

    fn enforce_retention(&mut self) {
        self.log.enforce_retention(self.now(), &self.machine.settings);
    }

    fn plan(&self) -> Option<Cleaning> {
        self.log.plan_cleaning(self.now(), &self.machine.settings, None)
    }

    /// Runs the cleaning that is due, and tells whether there was one.
    fn clean(&mut self, memory: usize) -> bool {
        let Some(mut cleaning) = self.plan() else { return false };
        while let Some(swap) = cleaning.next_swap(memory, &|_, _| {}, &mut |_| true).unwrap() {
            assert!(self.log.install(swap).is_ok());
        }
        true
    }

    fn view(&self) -> View {
        self.log.view(self.log.written_end())
    }

    fn try_records(&self) -> Result<Vec<Stored>> {
        let view = self.view();
        read(&self.store, &view, view.start, 1 << 20)
    }

    fn records(&self) -> Vec<Stored> {
        self.try_records().unwrap()
    }

    fn offsets(&self) -> Vec<u64> {
        self.records().iter().map(|record| record.offset).collect()
    }

    /// `kill -9`. The disk is halted first, so that no destructor can tidy up.
    fn kill(self) -> Machine {
        let machine = self.machine.clone();
        machine.sim.halt();
        drop(self);
        machine.sim.restart();
        machine
    }

    fn cut_power(self) -> Machine {
        let machine = self.kill();
        machine.sim.cut_power();
        machine
    }

    fn close(mut self) -> Machine {
        self.sync();
        self.checkpoint();
        self.checkpoints.close().unwrap();
        self.kill()
    }
}
