//! State in memory that mirrors one of the broker's own logs.
//!
//! Changes are appended and applied in one step, so the state runs ahead of the disk, and whatever
//! is learnt from it is [held](PendingCommit) until the disk has caught up. If the log has to be recovered,
//! the state is thrown away and replayed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tidelog_config::TopicSettings;
use tidelog_config::units::MIB;

use tidelog_protocol::{Error, ErrorKind, Offset, Result};

use super::PendingCommit;
use tidelog_coordinator::state::{Changes, Replay, apply_batch};
use tidelog_storage::folder::{Replica, Storage, SyncUrgency};
use tidelog_storage::log::LogId;

pub struct StateLog<S> {
    storage: Arc<Storage>,
    replica: Arc<Replica>,
    mirror: Mutex<Mirror<S>>,
}

#[derive(Default)]
struct Mirror<S> {
    state: S,
    /// The state is that of the log up to `end` in `epoch`. Epoch 0 matches no log.
    end: Offset,
    epoch: u64,
}

fn settings() -> TopicSettings {
    let mut settings = TopicSettings::resolve([("cleanup.policy", "compact")]).expect("valid");
    // Small segments keep what a start has to replay close to the size of the state.
    settings.segment_bytes = MIB;
    // A replay reads a snapshot, so no reader can be between a value and its tombstone.
    settings.tombstone_grace = Duration::ZERO;
    settings
}

impl<S: Replay> StateLog<S> {
    /// Opens the log. It is replayed when the state is first used.
    pub fn open(storage: &Arc<Storage>, id: LogId) -> StateLog<S> {
        let replica = storage.open_replica(id, format!("the {id} log"), settings());
        StateLog { storage: storage.clone(), replica, mirror: Mutex::default() }
    }

    /// Why the state cannot be used.
    pub fn outage(&self) -> Option<Error> {
        self.replica.with(|partition| partition.outage().cloned())
    }

    /// Changes when the log is recovered.
    pub fn epoch(&self) -> u64 {
        self.replica.watermarks().epoch
    }

    pub fn read<T>(&self, read: impl FnOnce(&S) -> Result<T>) -> Result<PendingCommit<T>> {
        self.update(|state, _| read(state))
    }

    /// Like [`StateLog::read`], for what need not be durable.
    pub fn peek<T>(&self, read: impl FnOnce(&S) -> Result<T>) -> Result<T> {
        read(&self.current()?.state)
    }

    pub fn replica(&self) -> &Arc<Replica> {
        &self.replica
    }

    /// Lets `decide` look at the state and say how it changes. If that fails, nothing does.
    pub fn update<T>(
        &self,
        decide: impl FnOnce(&S, &mut Changes) -> Result<T>,
    ) -> Result<PendingCommit<T>> {
        let mut mirror = self.current()?;
        let mut changes = Changes::at(mirror.end);
        let value = decide(&mirror.state, &mut changes)?;
        if let Some(mut batch) = changes.into_batch() {
            let appended = self.replica.with(|partition| {
                if partition.watermarks().epoch != mirror.epoch {
                    return Err(ErrorKind::Unavailable.because("a log was just recovered"));
                }
                partition.append(&mut batch, self.storage.now(), 0)
            })?;
            apply_batch(&mut mirror.state, &batch).expect("what was just encoded can be decoded");
            mirror.end = appended.end();
            self.storage.request_sync(&self.replica, SyncUrgency::Soon);
        }
        Ok(super::commit::hold(&self.storage, &self.replica, value, mirror.end, mirror.epoch))
    }

    fn current(&self) -> Result<MutexGuard<'_, Mirror<S>>> {
        let mut mirror = self.mirror.lock();
        let marks = self.replica.watermarks();
        if !marks.serving
            && let Some(why) = self.outage()
        {
            return Err(why);
        }
        if marks.epoch != mirror.epoch {
            *mirror = self.replay()?;
        }
        Ok(mirror)
    }

    /// Nothing has been appended since the log was opened, so all of it is committed.
    fn replay(&self) -> Result<Mirror<S>> {
        let snapshot = self.replica.snapshot()?;
        let (mut state, mut next) = (S::default(), snapshot.view.start);
        loop {
            let entries = snapshot.read(|view| view.read(next, MIB))?;
            let Some(last) = entries.last() else {
                return Ok(Mirror { state, end: snapshot.view.end, epoch: snapshot.epoch });
            };
            next = last.head.batch.end_offset();
            if let Err(cause) =
                entries.iter().try_for_each(|it| apply_batch(&mut state, &it.batch()))
            {
                let folder = self.storage.store.folder(self.replica.id);
                let why = ErrorKind::Corrupt.because(format!("cannot use {folder:?}: {cause}"));
                self.replica.with(|partition| partition.close(why.clone()));
                return Err(why);
            }
        }
    }
}
