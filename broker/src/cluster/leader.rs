//! The leader's side of replication: what each follower is sent next, and what its answers mean.
//!
//! New entries are sent while they are still being synced here. The follower answers as soon as it has
//! written them, and reports separately when they are durable, so the next message does not wait for a sync.

use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_replication::{Leadership, Needs, NodeId, Progress};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::{Entry, LogBase, LogId};
use tidelog_storage::partition::Partition;

use super::Cluster;
use super::messages::{PushBody, PushPart, Report, SourceVersion};
use super::roles::{LocalReplica, pass_on};

/// What the leader knew of a follower when it began to put a message together.
#[derive(Clone, Copy)]
struct Plan {
    epoch: u64,
    incarnation: u64,
    progress: Option<Progress>,
    checked_at: Option<u64>,
    is_due: bool,
    is_awaited: bool,
    pace: Pace,
}

#[derive(Clone, Copy)]
enum Pace {
    Unlimited,
    /// The follower is catching up, and has fallen back by what clients have written meanwhile.
    KeepingUp,
    /// What the follower is sent next narrows its gap, and counts against the throttle.
    Gaining,
}

impl LocalReplica {
    /// Runs `work` if the replica still leads in `epoch`.
    fn if_leading<T>(
        &self,
        epoch: u64,
        work: impl FnOnce(&mut Leadership) -> Option<T>,
    ) -> Option<T> {
        work(self.state.lock().leadership.as_mut().filter(|it| it.state().epoch == epoch)?)
    }

    /// Takes in a follower's progress. No append or sync can come between that and its effect.
    fn hear(&self, leadership: &mut Leadership, follower: NodeId, progress: Progress) {
        self.replica.with_partition_in_background(|partition| {
            leadership.hear(follower, progress, &partition.watermarks());
            pass_on(leadership, partition);
        });
    }
}

impl Cluster {
    /// What `node` is to be sent of `log`, if anything. A failure here is left to the log's next review.
    pub(super) fn next_part(&self, log: LogId, node: NodeId, max_bytes: u64) -> Option<PushPart> {
        let local = self.local(log)?;
        let plan = {
            let mut state = local.state.lock();
            let leadership = state.leadership.as_mut()?;
            let (epoch, is_awaited) = (leadership.state().epoch, leadership.waits_for(node));
            // While too few copies are in sync, nothing matters more than that another catches up.
            let is_throttled = !is_awaited && leadership.state().has_enough_in_sync();
            let follower = leadership.followers.get_mut(&node)?;
            let is_due = std::mem::take(&mut follower.is_due);
            let pace = match follower.progress.map(|it| it.needs) {
                Some(Needs::Entries { from, .. }) if is_throttled => {
                    let gap = local.replica.watermarks().written.0.saturating_sub(from.0);
                    let is_gaining = (1..=*follower.backlog.get_or_insert(gap)).contains(&gap);
                    if is_gaining { Pace::Gaining } else { Pace::KeepingUp }
                }
                _ => Pace::Unlimited,
            };
            Plan {
                pace,
                epoch,
                incarnation: self.incarnation,
                progress: follower.progress,
                checked_at: follower.checked_at,
                is_due,
                is_awaited,
            }
        };
        let (replica, epoch) = (&local.replica, plan.epoch);
        let body = match plan.progress.map(|it| it.needs) {
            None => PushBody::Probe,
            Some(Needs::EndOf { epoch: requested }) => {
                let end =
                    replica.with_partition_in_background(|it| it.end_of_epoch(epoch, requested));
                PushBody::EpochEnd(end.ok()?)
            }
            Some(Needs::Reset) => reset(replica, plan)?,
            Some(Needs::Entries { .. }) => self.paced_entries(&local, node, plan, max_bytes)?,
        };
        Some(PushPart { log, epoch, body })
    }

    fn paced_entries(
        &self,
        local: &LocalReplica,
        node: NodeId,
        plan: Plan,
        max_bytes: u64,
    ) -> Option<PushBody> {
        let chunk = || entries_for(local, plan, max_bytes.min(self.throttle.chunk_bytes()));
        let body = match plan.pace {
            Pace::Unlimited => return entries_for(local, plan, max_bytes),
            Pace::KeepingUp => return chunk(),
            Pace::Gaining => self.throttle.has_room(self.elapsed()).then(chunk)??,
        };
        self.throttle.charge(body.entry_bytes(), self.elapsed());
        if let PushBody::Entries { entries, .. } = &body {
            let gained: u64 = entries.iter().map(|it| u64::from(it.head.batch.span)).sum();
            local.if_leading(plan.epoch, |leadership| {
                let backlog = leadership.followers.get_mut(&node)?.backlog.as_mut()?;
                *backlog = backlog.saturating_sub(gained);
                Some(())
            });
        }
        Some(body)
    }

    /// Returns true if the follower has moved on, and there is more to send it.
    pub(super) fn take_answer(
        &self,
        part: &PushPart,
        node: NodeId,
        answer: Option<Progress>,
    ) -> Option<bool> {
        let local = self.local(part.log)?;
        local.if_leading(part.epoch, |leadership| {
            let follower = leadership.followers.get_mut(&node)?;
            let before = std::mem::replace(&mut follower.progress, answer);
            let Some(progress) = answer else {
                self.unsettled.add(part.log);
                return None;
            };
            if let PushBody::Entries { version, checked_end: Some(_), .. } = &part.body {
                follower.checked_at = Some(version.cleanings);
            }
            // A follower takes in the high watermark and the start only as far as it has stored the log.
            // Until it has all of that, it is told them again.
            if let PushBody::Entries { high_watermark, base, .. } = &part.body
                && matches!(progress.needs, Needs::Entries { stored, .. } if stored >= *high_watermark)
            {
                follower.told = (*high_watermark, base.start);
            }
            local.hear(leadership, node, progress);
            let written = local.replica.watermarks().written;
            Some(
                before != answer
                    && !matches!(progress.needs, Needs::Entries { from, .. } if from == written),
            )
        })
    }

    pub(crate) fn take_report(&self, Report { from, logs }: Report) {
        for (log, epoch, progress) in logs {
            let Some(local) = self.local(log) else { continue };
            local.if_leading(epoch, |leadership| {
                local.hear(leadership, from, progress);
                Some(())
            });
        }
    }
}

/// The entries that a follower needs next, unless entries cannot make its log equal to the leader's.
///
/// Entries cannot tell of a tombstone or a marker that compaction has dropped. A follower that has the
/// old value, or the open transaction, would keep it for ever, and so has to begin again with an empty log.
fn entries_for(local: &LocalReplica, plan: Plan, max_bytes: u64) -> Option<PushBody> {
    let Needs::Entries { from, is_empty, has_open_transaction, .. } = plan.progress?.needs else {
        return None;
    };
    let replica = &local.replica;
    let look =
        |it: &mut Partition| Result::<_>::Ok((it.log()?.base(), it.watermarks(), it.cleanings()));
    let (base, marks, cleanings) = replica.with_partition_in_background(look).ok()?;
    let is_checked = plan.checked_at == Some(cleanings);
    let may_have_missed_tombstone = !is_checked && !is_empty && from < base.compacted.purged_to;
    if from > marks.written || may_have_missed_tombstone {
        return reset(replica, plan);
    }
    let mut entries = Vec::new();
    if from < marks.written {
        entries = match replica.read_for_follower(plan.epoch, from, max_bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::OffsetOutOfRange { .. }) => {
                return reset(replica, plan);
            }
            read => read.ok()?,
        };
    } else if !plan.is_due {
        return None;
    }
    let (base, marks, cleanings_now) = replica.with_partition_in_background(look).ok()?;
    if cleanings_now != cleanings {
        return None;
    }
    let is_gap = |it: &Entry| it.head.batch.count == 0 && it.head.stamp.marker.is_none();
    if !is_checked && has_open_transaction && entries.iter().any(is_gap) {
        return reset(replica, plan);
    }
    // Readers may have found more records to be expired than the log knows yet.
    let start = Offset::max(base.start, replica.watermarks().start);
    Some(PushBody::Entries {
        entries,
        high_watermark: marks.high_watermark,
        base: LogBase { start, ..base },
        version: SourceVersion { epoch: plan.epoch, incarnation: plan.incarnation, cleanings },
        checked_end: (!is_checked && !has_open_transaction).then_some(from),
    })
}

/// A follower is never emptied while a commit may count on it. It falls behind and leaves the set first.
fn reset(replica: &Replica, plan: Plan) -> Option<PushBody> {
    let seen = plan.progress.filter(|_| !plan.is_awaited)?;
    Some(PushBody::Reset { seen, origin: replica.origin_for_follower(plan.epoch).ok()? })
}
