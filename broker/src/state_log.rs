//! A coordinator's state in memory, kept equal to one of the broker's internal logs.
//!
//! A change is appended to the log and applied to the state in one step, so the state runs ahead of
//! what is committed. Whatever a step learns from the state is therefore a [`PendingCommit`]. If the
//! log fails and has to be recovered, the state is thrown away and replayed from the disk.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidelog_config::TopicSettings;
use tidelog_config::units::MIB;
use tidelog_coordinator::state::Unreadable;
use tidelog_coordinator::state::{Changes, Replay, apply_batch};
use tidelog_protocol::Missing;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Offset, Result};
use tidelog_replication::Records;
use tidelog_storage::folder::{Replica, Storage, SyncUrgency};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::{Appended, Role};

use crate::commit::{CommitPoint, PendingCommit};

pub struct StateLog<S> {
    log: InternalLog,
    applied: Mutex<Applied<S>>,
}

/// One of the broker's internal logs, without the state that results from it.
#[derive(Clone)]
pub struct InternalLog {
    storage: Arc<Storage>,
    pub replica: Arc<Replica>,
}

/// The state that results from the log up to `end`, in the leader epoch `epoch`.
#[derive(Default)]
pub struct Applied<S> {
    pub state: S,
    pub end: Offset,
    /// No log has the epoch 0, so the first use of the state replays it.
    pub epoch: u64,
}

#[derive(Default)]
struct AllRecords(Records);

impl Replay for AllRecords {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        self.0.apply((Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice)));
        Ok(())
    }
}
fn settings() -> TopicSettings {
    let mut settings = TopicSettings::resolve([("cleanup.policy", "compact")]).expect("valid");
    // Small segments are compacted soon, so a start replays little more than the state itself.
    settings.segment_bytes = MIB;
    // A replay reads one snapshot, so it cannot see a value and then miss its tombstone.
    settings.tombstone_grace = Duration::ZERO;
    settings
}

impl<S: Replay> StateLog<S> {
    pub fn open(storage: &Arc<Storage>, role: Role, id: LogId) -> StateLog<S> {
        StateLog { log: InternalLog::open(storage, role, id), applied: Mutex::default() }
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    /// Whether this node leads the log now, and can commit to it.
    pub fn is_active(&self) -> bool {
        self.log.serving_epoch().is_ok()
    }

    /// Every record of the log that has not been replaced.
    pub fn records(&self) -> Result<Records> {
        let Applied { state: AllRecords(mut records), end, .. } = self.log.replay()?;
        records.skip_to(end.0);
        Ok(records)
    }
    /// The log's leader epoch, which rises each time that it is recovered.
    pub fn epoch(&self) -> u64 {
        self.log.replica.watermarks().epoch
    }

    pub fn read<T>(&self, read: impl FnOnce(&S) -> Result<T>) -> PendingCommit<T> {
        self.update(|state, _| read(state))
    }

    /// Lets `decide` look at the state and write down how it changes. If `decide` fails, nothing
    /// changes.
    pub fn update<T>(
        &self,
        decide: impl FnOnce(&S, &mut Changes) -> Result<T>,
    ) -> PendingCommit<T> {
        let step = || {
            let mut applied = self.applied.lock();
            // The state is replayed first if the log has been recovered since the last call.
            if self.log.serving_epoch()? != applied.epoch {
                *applied = self.log.replay()?;
            }
            let mut changes = Changes::at(applied.end);
            let outcome = decide(&applied.state, &mut changes);
            if let Some(mut batch) = changes.into_batch().filter(|_| outcome.is_ok()) {
                let appended = self.log.append(&mut batch, applied.epoch)?;
                assert_eq!(appended.base_offset, applied.end, "only this coordinator writes here");
                apply_batch(&mut applied.state, &batch).expect("it has just been encoded");
                applied.end = appended.end();
            }
            Ok(self.log.pending(outcome, applied.end, applied.epoch))
        };
        step().unwrap_or_else(|error| PendingCommit::ready(Err(error)))
    }
}

impl InternalLog {
    pub fn open(storage: &Arc<Storage>, role: Role, id: LogId) -> InternalLog {
        let replica = storage.open_replica(role, id, format!("the {id} log"), settings());
        InternalLog { storage: storage.clone(), replica }
    }

    /// Why the log is out of service, if it is.
    pub fn outage(&self) -> Option<Error> {
        self.replica.with_partition(|partition| partition.outage().cloned())
    }

    /// The log's leader epoch, or the reason that this node cannot use the log now. A new leader has to
    /// wait until all that it has is committed, since a replay shows no more than that.
    pub fn serving_epoch(&self) -> Result<u64> {
        let marks = self.replica.watermarks();
        // A coordinator that cannot commit may have been replaced, and would then answer from old state.
        if marks.serving && marks.is_established && !marks.lacks_replicas {
            return Ok(marks.epoch);
        }
        self.replica.with_partition_in_background(|partition| {
            partition
                .check_serving()
                .and(partition.check_established())
                .and(partition.check_replicas())?;
            Ok(partition.watermarks().epoch)
        })
    }

    /// Appends a batch and asks for its sync, unless the log has been recovered since `epoch`.
    pub fn append(&self, batch: &mut Batch, epoch: u64) -> Result<Appended> {
        let appended = self.replica.with_partition(|partition| {
            if partition.watermarks().epoch != epoch {
                return Err(ErrorKind::Unavailable.because("a log was just recovered"));
            }
            partition.append(batch, self.storage.now(), 0)
        })?;
        self.storage.request_sync(&self.replica, SyncUrgency::Soon);
        Ok(appended)
    }

    /// Has `outcome` wait until the log is committed up to `end`.
    pub fn pending<T>(&self, outcome: Result<T>, end: Offset, epoch: u64) -> PendingCommit<T> {
        PendingCommit::new(outcome, Some(CommitPoint::durable(&self.replica, end, epoch)))
    }

    /// Rebuilds the state from the whole log. Nothing may have been appended since the log was last
    /// opened or recovered, because the snapshot shows only what is committed.
    pub fn replay<S: Replay>(&self) -> Result<Applied<S>> {
        let snapshot = self.replica.snapshot()?;
        // The lead may have passed to another node since the caller looked.
        if self.replica.is_replicated()
            && (self.serving_epoch()? != snapshot.epoch || snapshot.view.end < snapshot.written)
        {
            return Err(Missing::Leadership.because("a log's leader has just changed"));
        }
        let (mut state, mut next) = (S::default(), snapshot.view.start);
        loop {
            let entries = snapshot.read(|view| view.read(next, MIB))?;
            let Some(last) = entries.last() else {
                return Ok(Applied { state, end: snapshot.view.end, epoch: snapshot.epoch });
            };
            next = last.head.batch.end_offset();
            let applied = entries.iter().try_for_each(|it| apply_batch(&mut state, &it.batch()));
            if let Err(cause) = applied {
                let folder = self.storage.store.folder(self.replica.id);
                let why = ErrorKind::Corrupt.because(format!("cannot use {folder:?}: {cause}"));
                self.replica.with_partition(|partition| partition.close(why.clone()));
                return Err(why);
            }
        }
    }
}
