//! The receiving end of the coordinator's requests.
//!
//! Two kinds of log take part in a transaction: the partitions that get its records, and the groups'
//! log, which gets its bookmarks. Both judge a request by the rules of [`Admissions`]. A request for a
//! partition whose topic has been deleted succeeds, and does nothing.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::transaction::{Context, TransactionMetadata};
use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::folder::{Replica, SyncUrgency};
use tidelog_storage::log::{LogId, TransactionOutcome};
use tidelog_storage::partition::{Admissions, Partition, TransactionRequest, Watermarks};

use crate::commit::{CommitPoint, PendingCommit};
use crate::groups::Groups;
use crate::partitions::Partitions;

/// How long a log remembers that it has fenced a transaction. No request is on its way for so long.
pub const FENCE_LIFETIME: Duration = Duration::from_secs(600);

pub struct Participants {
    pub(super) partitions: Arc<Partitions>,
    pub(super) groups: Arc<Groups>,
}

/// The request to end a transaction in one log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WriteMarker {
    pub request: TransactionRequest,
    pub outcome: TransactionOutcome,
    /// For a commit, what tells its writes from those of the producer's next transaction. Numbers
    /// cannot do that after a repair, which may have cost the coordinator its later records.
    pub bounds: Option<Bounds>,
}

/// The highest producer epoch and the end offset of a transaction's writes. A write beyond either
/// belongs to a later transaction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub producer_epoch: i16,
    /// Where the log ended when the transaction was fenced, if that was stored.
    pub end: Option<Offset>,
}

/// A transaction that a log has open.
#[derive(PartialEq, Eq)]
pub struct OpenTransaction {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The number in the latest request about its producer, or 0 if there has been none.
    pub number: u64,
}

impl Participants {
    /// The request about `transaction` for `log`. The coordinator makes it in the step that reads the
    /// transaction's state, so that both epochs in it are those of that moment.
    pub fn request(
        &self,
        log: LogId,
        transaction: &TransactionMetadata,
        context: &Context,
    ) -> TransactionRequest {
        TransactionRequest {
            coordinator_epoch: context.coordinator_epoch,
            leader_epoch: self.leader_epoch(log),
            producer_id: transaction.latest_producer_id(),
            number: transaction.latest_number(),
        }
    }

    pub fn leader_epoch(&self, log: LogId) -> u64 {
        if let Some(cluster) = &self.partitions.cluster {
            return cluster.metadata().partition(log).map_or(0, |state| state.epoch);
        }
        match log {
            LogId::BOOKMARKS => self.groups.replica().watermarks().epoch,
            _ => self.partitions.replica(log).map_or(0, |replica| replica.watermarks().epoch),
        }
    }

    /// Whether the coordinator has to be asked before the producer writes to `log`. It is asked for every
    /// commit of bookmarks, since those are rare.
    pub fn needs_admission(&self, log: LogId, producer_id: i64, producer_epoch: i16) -> bool {
        let admits = |it: &mut Partition| it.admissions.admits(producer_id, producer_epoch);
        // A leader on another node asks for itself, when the batch is passed on to it.
        let led_here = self.partitions.replica(log).filter(|it| !it.watermarks().follows);
        log == LogId::BOOKMARKS || led_here.is_some_and(|it| !it.with_partition(admits))
    }

    /// Lets the producer write to `log` with this producer `epoch`.
    pub fn admit(&self, log: LogId, request: TransactionRequest, epoch: i16) -> Result<()> {
        if log == LogId::BOOKMARKS {
            let mut admissions = self.groups.admissions();
            return admissions.admit(request.for_epoch(self.leader_epoch(log))?, epoch);
        }
        let Some(replica) = self.partitions.replica(log) else { return Ok(()) };
        replica.with_partition(|partition| {
            let request = request.for_epoch(partition.log()?.epoch())?;
            partition.admissions.admit(request, epoch)
        })
    }

    /// Closes `log` to the transaction. The answer is pending until all that the transaction has
    /// written there is committed. It tells where the log ended, unless the log is out of service.
    pub fn fence(&self, log: LogId, request: TransactionRequest) -> PendingCommit<Option<Offset>> {
        let (now, producer_id) = (self.elapsed(), request.producer_id);
        if log == LogId::BOOKMARKS {
            // The watermarks are read before the producer's end. In the other order, a recovery between
            // the two would leave this waiting in the new epoch for an offset of the old one.
            let (replica, marks) = (self.groups.replica(), self.groups.replica().watermarks());
            let request = request.for_epoch(marks.epoch);
            let fenced = request.and_then(|it| self.groups.admissions().fence(it, now));
            return PendingCommit::ready(fenced.and(self.groups.end_of_producer(producer_id)))
                .and_then(|end| committed_to(replica, end, marks).map(|()| Some(end)));
        }
        let Some(replica) = self.partitions.replica(log) else {
            return PendingCommit::ready(Ok(None));
        };
        let (fenced, end, marks) = replica.with_partition(|partition| {
            let marks = partition.watermarks();
            let fenced =
                request.for_epoch(marks.epoch).and_then(|it| partition.admissions.fence(it, now));
            (fenced, partition.end_of_producer(producer_id), marks)
        });
        PendingCommit::ready(fenced).and_then(|_| {
            committed_to(&replica, end, marks).map(|()| marks.serving.then_some(marks.written))
        })
    }

    /// Ends the transaction in `log`, if it is still open there.
    pub fn write_marker(&self, log: LogId, marker: WriteMarker) -> PendingCommit<()> {
        if log == LogId::BOOKMARKS {
            return self.settle_bookmarks(marker);
        }
        let Some(replica) = self.partitions.replica(log) else {
            return PendingCommit::ready(Ok(()));
        };
        let written = replica.with_partition(|partition| {
            let request = marker.request.for_epoch(partition.watermarks().epoch)?;
            let is_latest = partition.admissions.fence(request, self.elapsed())?;
            if is_latest && !has_moved_on(partition, marker) {
                partition.write_marker(marker.outcome, self.partitions.now())?;
            }
            Ok((partition.end_of_producer(marker.outcome.producer_id), partition.watermarks()))
        });
        PendingCommit::ready(written).and_then(|(end, marks)| {
            if marks.durable < end {
                self.partitions.storage.request_sync(&replica, SyncUrgency::Soon);
            }
            committed_to(&replica, end, marks)
        })
    }

    fn settle_bookmarks(&self, marker: WriteMarker) -> PendingCommit<()> {
        let TransactionOutcome { producer_id, commits, .. } = marker.outcome;
        let fence = || self.groups.admissions().fence(marker.request, self.elapsed());
        let end = marker.bounds.and_then(|bounds| bounds.end);
        PendingCommit::ready(fence())
            .and_then(|_| self.groups.settle(producer_id, commits, end, fence))
    }

    /// The transactions that are open in `log`.
    pub fn open_transactions(&self, log: LogId) -> Result<Vec<OpenTransaction>> {
        let describe = |admissions: &Admissions, producer_id, producer_epoch| OpenTransaction {
            producer_id,
            producer_epoch,
            number: admissions.latest_number(producer_id),
        };
        if log == LogId::BOOKMARKS {
            let producers = self.groups.pending_producers()?.into_iter();
            let admissions = self.groups.admissions();
            return Ok(producers.map(|id| describe(&admissions, id, 0)).collect());
        }
        let Some(replica) = self.partitions.replica(log) else { return Ok(Vec::new()) };
        replica.with_partition(|partition| {
            let producers = partition.log()?.producers();
            let open = producers.unstable_transactions().filter_map(|(_, id)| {
                let producer = producers.get(id).filter(|it| it.open_since.is_some())?;
                Some(describe(&partition.admissions, id, producer.epoch))
            });
            Ok(open.collect())
        })
    }

    fn elapsed(&self) -> Duration {
        self.partitions.env().clock.elapsed()
    }

    pub fn forget_old_fences(&self) {
        let cutoff = self.elapsed().saturating_sub(FENCE_LIFETIME);
        self.groups.admissions().forget_fences(cutoff);
        for replica in self.partitions.storage.replicas() {
            replica.with_partition_in_background(|it| it.admissions.forget_fences(cutoff));
        }
    }
}

/// Whether the transaction that the producer has open began after the one that `marker` is for. Such a
/// transaction is left alone, and is aborted later as an orphan.
fn has_moved_on(partition: &Partition, marker: WriteMarker) -> bool {
    let is_later = || {
        let producer = partition.log().ok()?.producers().get(marker.outcome.producer_id)?;
        let (first, Bounds { producer_epoch, end }) = (producer.open_since?, marker.bounds?);
        Some(producer.epoch > producer_epoch || end.is_some_and(|end| first >= end))
    };
    is_later().unwrap_or(false)
}

/// Is pending until `replica`, whose watermarks were `marks`, is committed and durable up to `end`.
fn committed_to(replica: &Arc<Replica>, end: Offset, marks: Watermarks) -> PendingCommit<()> {
    let point = CommitPoint::durable(replica, end, marks.epoch);
    match point.outcome(&marks) {
        Some(Ok(())) => PendingCommit::ready(Ok(())),
        Some(Err(_)) => {
            let why = replica.with_partition_in_background(|partition| partition.outage().cloned());
            let recovered = || ErrorKind::Unavailable.because("a log was just recovered");
            PendingCommit::ready(Err(why.unwrap_or_else(recovered)))
        }
        None => PendingCommit::new(Ok(()), Some(point)),
    }
}
