//! Works out which offsets a piece of damage has cost, and plans the gap that takes their place.
//!
//! Damage is *open* from where it is found until the next sound entry header, or the end of the
//! log.

use std::ops::Range;

use tidelog_protocol::Offset;

use super::walk::Walk;
use super::{Finding, Gap, OpenDamage, Step, WorstCase};
use crate::disk::Error;
use crate::log::format::{Head, Stamp};
use crate::log::journal::JournalUse;
use crate::log::{LogEnd, TransactionOutcome};

/// How many offsets are skipped when a log's end is lost, so that none is used twice. No partition
/// takes this many between two checkpoints.
const SKIPPED_OFFSETS: u64 = 1 << 31;

impl Walk<'_> {
    /// Takes note of damage in the source at index `at`. `bytes` are the damaged ones, or `None` if
    /// bytes are missing.
    pub fn damage(&mut self, at: usize, cause: Error, bytes: Option<Range<u64>>) {
        let source = &self.verification.sources[at];
        let position = bytes.as_ref().map_or(0, |bytes| bytes.start);
        let listed = source.listed.filter(|it| position < it.len);
        let is_loss = bytes.is_none() || listed.is_none_or(|it| source.len != Some(it.len));
        let is_longer = |len| source.len.is_some_and(|it| it > len);
        let sealed = listed.filter(|it| {
            it.end < self.checkpointed || !(self.verification.state.may_grow || is_longer(it.len))
        });
        let worst_case = match sealed {
            Some(it) if it.longest_abort == 0 => WorstCase::Commits,
            _ => WorstCase::Aborts,
        };
        let finding = Finding::new(cause, bytes.map(|bytes| (at, bytes)));
        self.extend_damage(finding, sealed.map(|it| it.end), worst_case, is_loss);
    }

    /// Takes note that the end of the log is missing, up to `limit` if that is known.
    fn lose_end(&mut self, reason: &str, limit: Option<Offset>) {
        let folder = self.verification.store.folder(self.verification.id);
        let finding = Finding::new(Error::corrupt(&folder, 0, reason), None);
        self.extend_damage(finding, limit, WorstCase::Aborts, true);
    }

    /// Records a `new` finding. It extends the open damage, or opens damage if none is open.
    fn extend_damage(
        &mut self,
        new: Finding,
        limit: Option<Offset>,
        worst_case: WorstCase,
        is_loss: bool,
    ) {
        let finding = self.verification.findings.len();
        self.verification.findings.push(new);
        let open =
            self.open_damage.get_or_insert(OpenDamage { finding, limit, worst_case, is_loss });
        open.limit = limit;
        open.worst_case = open.worst_case.max(worst_case);
        open.is_loss |= is_loss;
    }

    /// Ends the open damage, if there is any, because the log is known to go on at `offset`.
    pub fn end_damage_at(&mut self, offset: Offset) {
        let Some(OpenDamage { finding, limit, worst_case, .. }) = self.open_damage.take() else {
            return;
        };
        let end = limit.map_or(offset, |limit| limit.min(offset)).max(self.next);
        let start = self.verification.state.start;
        self.verification.findings[finding].lost = self.next.max(start)..end.max(start);
        self.gap(end, worst_case, Vec::new());
    }

    /// Ends the open damage, which lies in the batch of an entry whose head is sound. A marker can
    /// be rebuilt from its head alone.
    pub fn end_damage_in(&mut self, Head { stamp, batch }: &Head) {
        if let Some(marker) = stamp.marker {
            let (producer_id, epoch) = (batch.producer.id, batch.producer.epoch);
            let outcome = TransactionOutcome { producer_id, epoch, commits: marker.commits };
            self.open_damage = None;
            self.gap(batch.end_offset(), WorstCase::Records, vec![(outcome, marker.first)]);
        } else if let Some(open_damage) = &mut self.open_damage {
            open_damage.worst_case = WorstCase::Records;
            self.end_damage_at(batch.end_offset());
        }
    }

    /// Ends the walk and any damage that is still open, and returns the repaired log's end.
    pub fn finish(&mut self) -> Offset {
        let (checkpointed, state) = (self.checkpointed, &self.verification.state);
        let was_written = state.may_grow || self.next > checkpointed;
        let has_lost_journal = state.journal == JournalUse::Lost
            || (self.verification.has_lost_journal && was_written);
        if !self.is_whole && self.verification.sources.is_empty() {
            self.lose_end("no file is left to tell where it ended", None);
        } else if self.open_damage.is_none() && self.next.max(state.start) < checkpointed {
            let reason = format!("its files end before offset {checkpointed}");
            self.lose_end(&reason, self.is_whole.then_some(checkpointed));
        }
        if has_lost_journal {
            self.lose_end("the journal that was damaged or missing may have held more of it", None);
        }
        let mut end = self.next.max(checkpointed);
        if let Some(OpenDamage { finding, limit: None, is_loss: true, .. }) = self.open_damage {
            self.verification.findings[finding].is_open_ended = true;
            end = end + SKIPPED_OFFSETS;
        }
        self.end_damage_at(end);
        end
    }

    fn gap(
        &mut self,
        end: Offset,
        worst_case: WorstCase,
        markers: Vec<(TransactionOutcome, Offset)>,
    ) {
        let offsets = std::mem::replace(&mut self.next, end)..end;
        if offsets.is_empty() {
            return;
        }
        if worst_case > WorstCase::Records && (end > self.checkpointed || !self.is_whole) {
            self.missing_markers.observe_unknown_gap();
        }
        let LogEnd { append_time, entries: index, .. } = self.verification.state.log_end;
        let epoch = self.verification.state.epochs.last();
        let latest = Stamp { append_time, epoch, index, synced: 0, cleaned_at: None, marker: None };
        let stamp = Stamp { cleaned_at: None, marker: None, ..self.stamp.unwrap_or(latest) };
        self.verification.steps.push(Step::Gap(Gap { offsets, stamp, worst_case, markers }));
    }
}
