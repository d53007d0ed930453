//! The follower's side of replication: storing what a leader sends, and telling it how far that is durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_protocol::{ErrorKind, Result};
use tidelog_replication::{Needs, NodeId, Progress};
use tidelog_storage::folder::{Replica, SyncUrgency};
use tidelog_storage::log::{Entry, LogId};
use tidelog_storage::partition::Following;

use super::messages::{Push, PushBody, PushPart, Report};
use super::roles::stored_end;
use super::{Cluster, Link};

impl Cluster {
    pub(crate) fn take_push(&self, Push(parts): Push) -> Vec<Option<Progress>> {
        let taken = Vec::from_iter(parts.into_iter().map(|part| {
            let (log, progress) = (part.log, self.take_part(part));
            (progress, self.start_sync_if_catching_up(log))
        }));
        let is_synced = |replica: Arc<Replica>| replica.sync().is_ok();
        taken
            .into_iter()
            .map(|(progress, syncing)| progress.filter(|_| syncing.is_none_or(is_synced)))
            .collect()
    }

    /// An `async` topic may lose only its last second. So what a copy has caught up on has to be durable
    /// before that copy joins the in-sync set, from where it can be elected. Returns such a copy.
    fn start_sync_if_catching_up(&self, log: LogId) -> Option<Arc<Replica>> {
        let replica = self.local(log)?.replica.clone();
        let is_async = || replica.with_partition_in_background(|it| !it.settings().sync);
        let marks = replica.watermarks();
        let must_sync =
            marks.durable < marks.written && !replica.is_in_sync.load(Relaxed) && is_async();
        must_sync
            .then_some(replica)
            .inspect(|it| self.storage.request_sync(it, SyncUrgency::InSegments))
    }

    fn take_part(&self, PushPart { log, epoch, body }: PushPart) -> Option<Progress> {
        let local = self.local(log)?;
        let (replica, mut state) = (&local.replica, local.state.lock());
        // A replica that has failed says nothing until the controller knows of that.
        if state.has_failed(&replica.watermarks()) {
            return None;
        }
        let outcome = match body {
            PushBody::Probe => Ok(()),
            PushBody::Entries { entries, high_watermark, base, version, checked_end } => {
                let has_moved = checked_end.is_some_and(|end| end != replica.watermarks().written);
                if version < state.source_version || has_moved {
                    return None;
                }
                state.source_version = version;
                self.store(replica, epoch, &entries).ok()?;
                replica.with_partition(|it| it.follow(epoch, high_watermark, &base))
            }
            PushBody::EpochEnd(answer) => match self.storage.truncate(replica, epoch, answer) {
                Err(error) if error.kind() == ErrorKind::RecordsLost => {
                    return self.progress_when_diverged(replica, epoch, &error);
                }
                outcome => outcome.map(|()| state.generation = replica.watermarks().generation),
            },
            PushBody::Reset { seen, origin } => {
                let now = self.progress(replica, epoch).ok()?;
                let is_diverged =
                    seen.needs == Needs::Reset && matches!(now.needs, Needs::EndOf { .. });
                let expected =
                    Progress { needs: if is_diverged { now.needs } else { seen.needs }, ..seen };
                if now != expected {
                    return Some(now);
                }
                tracing::info!(start = %origin.offset, "copying {} afresh from its leader", replica.name);
                let reset = self.storage.reset(replica, origin);
                reset.map(|()| state.generation = replica.watermarks().generation)
            }
        };
        outcome.and_then(|()| self.progress(replica, epoch)).ok()
    }

    fn store(&self, replica: &Arc<Replica>, epoch: u64, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        // The coordinators' logs may use the disk's reserve, as on their leader.
        if !replica.id.is_internal() {
            self.storage.space.claim(entries.iter().map(|it| it.head.entry_len()).sum())?;
        }
        let (appended, is_sync) =
            replica.with_partition(|it| (it.append_replicated(epoch, entries), it.settings().sync));
        self.storage
            .request_sync(replica, if is_sync { SyncUrgency::Soon } else { SyncUrgency::Later });
        // A transaction is all or nothing across topics, so on an `async` one too it has to be durable
        // before it is committed.
        let needs_sync = !is_sync && entries.iter().any(|it| it.head.batch.is_transactional());
        // A follower that outruns its disk answers late, which slows its leader down.
        if needs_sync || self.storage.is_behind() {
            replica.sync()?;
        }
        appended
    }

    fn progress(&self, replica: &Replica, epoch: u64) -> Result<Progress> {
        let version = self.metadata().partition(replica.id).map_or(0, |state| state.version);
        replica.with_partition_in_background(|partition| {
            let marks = partition.watermarks();
            let needs = match partition.following(epoch)? {
                Following::NeedsEndOf { epoch } => Needs::EndOf { epoch },
                Following::NeedsEntries { from } => Needs::Entries {
                    from,
                    stored: stored_end(partition),
                    is_empty: marks.start == marks.written,
                    has_open_transaction: partition
                        .log()?
                        .producers()
                        .unstable_transactions()
                        .next()
                        .is_some(),
                },
            };
            Ok(Progress {
                incarnation: self.incarnation,
                generation: marks.generation,
                version,
                needs,
            })
        })
    }

    /// A leader may lack committed records only on a topic that has allowed it. On any other that would be
    /// a fault, and this copy may be the only one that has them, so it stays out and is left as it is.
    fn progress_when_diverged(
        &self,
        replica: &Replica,
        epoch: u64,
        why: &tidelog_protocol::Error,
    ) -> Option<Progress> {
        if self.metadata().partition(replica.id)?.has_allowed_loss {
            tracing::warn!("{why}");
            return Some(Progress { needs: Needs::Reset, ..self.progress(replica, epoch).ok()? });
        }
        tracing::error!("{why}; this copy is out of service");
        replica.with_partition(|partition| partition.close(why.clone()));
        None
    }

    pub(super) async fn report_to(self: Arc<Self>, leader: NodeId, link: Arc<Link>) {
        loop {
            link.to_report.wait().await;
            let progress = |log| {
                let replica = self.local(log)?.replica.clone();
                let epoch = replica.watermarks().epoch;
                Some((log, epoch, self.progress(&replica, epoch).ok()?))
            };
            let logs = Vec::from_iter(link.to_report.take().into_iter().filter_map(progress));
            // If this is lost, the leader asks at its next review.
            let _ = self.call(leader, &Report { from: self.id, logs }).await;
        }
    }
}
