//! Aborts transactions that the coordinator does not know of. Only a repair of its log, or a copy of
//! that from another time, can leave one, and it would hold readers back for ever.

use tidelog_protocol::Result;

use crate::broker::{Broker, PendingCommit};
use tidelog_coordinator::transaction::Transactions;
use tidelog_storage::log::{LogId, Outcome};

impl Broker {
    pub(in crate::broker) fn abort_orphans(&self) -> Result<()> {
        if self.transactions.outage().is_some() {
            return Ok(());
        }
        let replicas =
            self.storage.replicas().into_iter().filter(|replica| replica.watermarks().serving);
        let held = replicas.filter(|replica| {
            replica.watermarks().last_stable < replica.watermarks().high_watermark
                || replica.id == LogId::BOOKMARKS
        });
        held.map(|replica| replica.id).try_for_each(|log| {
            let markers = self.transactions.peek(|all| self.abort_in(log, all))?;
            markers.into_iter().try_for_each(PendingCommit::sync)
        })
    }

    fn abort_in(&self, log: LogId, all: &Transactions) -> Result<Vec<PendingCommit<()>>> {
        let mut open = self.open_in(log)?;
        for (_, known) in all.active().filter(|(_, it)| it.logs.contains(&log)) {
            open.retain(|(producer_id, _)| *producer_id != known.holder.writer());
        }
        let abort = |(producer_id, epoch)| {
            tracing::warn!(%log, producer_id, "aborting a transaction that has no record");
            self.mark(log, Outcome { producer_id, epoch, commits: false })
        };
        open.into_iter().map(abort).collect()
    }

    /// The producers that have a transaction open in `log`, with their epochs.
    fn open_in(&self, log: LogId) -> Result<Vec<(i64, i16)>> {
        if log == LogId::BOOKMARKS {
            return self.groups.peek(|groups| Ok(groups.awaited().map(|id| (id, 0)).collect()));
        }
        let Some(replica) = self.replica(log) else { return Ok(Vec::new()) };
        replica.with(|partition| {
            let producers = partition.log()?.producers();
            let open = producers.unsettled().filter_map(|(_, id)| {
                producers.get(id).filter(|it| it.open_since.is_some()).map(|it| (id, it.epoch))
            });
            Ok(open.collect())
        })
    }
}
