//! The catalog or the accounts: state that every node has, and that any node may change.
//!
//! A broker on its own keeps it in a log of its own. In a cluster it is part of the metadata. A node then
//! works out a change from its copy, and the cluster accepts the change if no other has come first.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidelog_coordinator::state::{Changes, Replay};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Offset, Result};
use tidelog_replication::{Change, Command, Metadata, RecordSet, Records, TopicSpec};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Role;
use uuid::Uuid;

use crate::commit::PendingCommit;
use crate::partitions::Partitions;
use crate::state_log::StateLog;

/// How often a change is worked out again because other nodes' changes have come first.
const MAX_ATTEMPTS: usize = 100;

pub enum SharedLog<S> {
    Local(StateLog<S>),
    Agreed(Agreed<S>),
}

pub struct Agreed<S> {
    partitions: Arc<Partitions>,
    set: RecordSet,
    applied: Mutex<(Arc<Records>, S)>,
    /// Held through a change, so that this node's own changes do not race each other.
    changing: tokio::sync::Mutex<()>,
}

impl<S: Replay> SharedLog<S> {
    pub fn open(partitions: &Arc<Partitions>, set: RecordSet) -> SharedLog<S> {
        if partitions.cluster.is_some() {
            let (applied, changing) = Default::default();
            return SharedLog::Agreed(Agreed {
                partitions: partitions.clone(),
                set,
                applied,
                changing,
            });
        }
        let id = match set {
            RecordSet::Catalog => LogId::CATALOG,
            RecordSet::Accounts => LogId::ACCOUNTS,
        };
        SharedLog::Local(StateLog::open(&partitions.storage, Role::Alone, id))
    }

    /// The log, for work that only a broker on its own does.
    pub fn local(&self) -> &StateLog<S> {
        match self {
            SharedLog::Local(log) => log,
            SharedLog::Agreed(_) => panic!("a node of a cluster has no such log"),
        }
    }

    pub fn outage(&self) -> Option<Error> {
        match self {
            SharedLog::Local(log) => log.outage(),
            SharedLog::Agreed(_) => None,
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&S) -> Result<T>) -> PendingCommit<T> {
        match self {
            SharedLog::Local(log) => log.read(read),
            SharedLog::Agreed(agreed) => PendingCommit::ready(read(&agreed.applied.lock().1)),
        }
    }

    /// Lets `decide` write down a change, and returns once that is committed. In a cluster, a clone of
    /// `decide` may run several times, and `topic` tells the controller what the result means for it.
    pub async fn commit<T>(
        &self,
        decide: impl FnOnce(&S, &mut Changes) -> Result<T> + Clone,
        topic: fn(&T) -> Option<TopicSpec>,
    ) -> Result<T> {
        let Agreed { partitions, set, applied, changing } = match self {
            SharedLog::Local(log) => return log.update(decide).committed().await,
            SharedLog::Agreed(agreed) => agreed,
        };
        let cluster = partitions.cluster.as_ref().expect("only a cluster agrees");
        let _one_at_a_time = changing.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            let (base, outcome, batch) = {
                let (records, state) = &*applied.lock();
                let mut changes = Changes::at(Offset(records.version()));
                let outcome = decide.clone()(state, &mut changes);
                (records.version(), outcome, changes.into_batch())
            };
            // A refusal is proposed too, without records, to find out whether it rests on the latest state.
            let changes =
                batch.filter(|_| outcome.is_ok()).as_ref().map(changes_in).unwrap_or_default();
            let (id, topic): (Uuid, _) =
                (partitions.new_uuid(), outcome.as_ref().ok().and_then(topic));
            if cluster
                .propose(Command::Write { id, set: *set, base, changes, topic })
                .await?
                .is_accepted
            {
                cluster.spread().await;
                return outcome;
            }
        }
        Err(ErrorKind::Unavailable.because("other nodes are making too many changes; try again"))
    }

    /// Brings the state up to `metadata`. If that changes it, `look` sees it before anyone else does.
    pub fn advance<T>(&self, metadata: &Metadata, look: impl FnOnce(&S) -> T) -> Option<T> {
        let SharedLog::Agreed(Agreed { set, applied, .. }) = self else { return None };
        let ((records, state), latest) = (&mut *applied.lock(), metadata.records(*set));
        if latest.version() == records.version() {
            return None;
        }
        for (key, value) in latest.changes_since(records) {
            state.apply(&key, value.as_deref()).expect("every node writes what all can read");
        }
        *records = latest.clone();
        Some(look(state))
    }
}

fn changes_in(batch: &Batch) -> Vec<Change> {
    let records = batch.unpack(usize::MAX).expect("it has just been encoded");
    let change = |record: Result<tidelog_protocol::batch::Record>| {
        let record = record.expect("it has just been encoded");
        (
            Bytes::copy_from_slice(record.key.unwrap_or_default()),
            record.value.map(Bytes::copy_from_slice),
        )
    };
    records.iter().map(change).collect()
}
