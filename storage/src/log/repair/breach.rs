//! Works out what a break among a log's entries has cost, and plans the gap that takes its place.

use std::ops::Range;

use tidelog_protocol::Offset;

use super::walk::Walk;
use super::{Finding, Gap, Held, Step};
use crate::disk::Error;
use crate::log::format::{Head, Stamp};
use crate::log::journal::JournalUse;
use crate::log::{LogEnd, Outcome};

/// More than any partition takes between two checkpoints.
const MARGIN: u64 = 1 << 31;

/// Damage whose extent the next sound head will show.
pub struct Breach {
    finding: usize,
    /// It cannot have cost offsets from here on. `None` if the checkpoint sets no bound.
    limit: Option<Offset>,
    held: Held,
    /// Whether bytes may be gone, and not only changed.
    is_loss: bool,
}

impl Walk<'_> {
    /// Takes note of damage in a source: in these bytes, or else for want of some.
    pub fn damage(&mut self, at: usize, cause: Error, bytes: Option<Range<u64>>) {
        let source = &self.audit.sources[at];
        let position = bytes.as_ref().map_or(0, |bytes| bytes.start);
        let listed = source.listed.filter(|it| position < it.len);
        let is_loss = bytes.is_none() || listed.is_none_or(|it| source.len != Some(it.len));
        let is_longer = |len| source.len.is_some_and(|it| it > len);
        let sealed = listed.filter(|it| {
            it.end < self.vouched || !(self.audit.state.may_grow || is_longer(it.len))
        });
        let held = match sealed {
            Some(it) if it.longest_abort == 0 => Held::Commits,
            _ => Held::Aborts,
        };
        let finding = Finding::new(cause, bytes.map(|bytes| (at, bytes)));
        self.widen(finding, sealed.map(|it| it.end), held, is_loss);
    }

    fn widen(&mut self, finding: Finding, limit: Option<Offset>, held: Held, is_loss: bool) {
        let new = Breach { finding: self.audit.findings.len(), limit, held, is_loss };
        self.audit.findings.push(finding);
        self.breach = Some(match self.breach.take() {
            Some(old) => {
                Breach { limit, held: held.max(old.held), is_loss: is_loss || old.is_loss, ..old }
            }
            None => new,
        });
    }

    /// Closes the breach, if there is one, since the log is known to go on at `offset`.
    pub fn reach(&mut self, offset: Offset) {
        let Some(Breach { finding, limit, held, .. }) = self.breach.take() else { return };
        let end = limit.map_or(offset, |limit| limit.min(offset)).max(self.next);
        let start = self.audit.state.start;
        self.audit.findings[finding].lost = self.next.max(start)..end.max(start);
        self.gap(end, held, Vec::new());
    }

    /// Closes the breach in an entry whose head is sound. That is all a marker needs.
    pub fn lose(&mut self, Head { stamp, batch }: &Head) {
        if let Some(marker) = stamp.marker {
            let (producer_id, epoch) = (batch.producer.id, batch.producer.epoch);
            let outcome = Outcome { producer_id, epoch, commits: marker.commits };
            self.breach = None;
            self.gap(batch.end_offset(), Held::Records, vec![(outcome, marker.first)]);
        } else if let Some(breach) = &mut self.breach {
            breach.held = Held::Records;
            self.reach(batch.end_offset());
        }
    }

    /// Closes the breach that the log ends in, if any, and returns its new end.
    pub fn reach_end(&mut self) -> Offset {
        let (folder, vouched) = (self.audit.store.folder(self.audit.id), self.vouched);
        let finding = |reason: &str| Finding::new(Error::corrupt(&folder, 0, reason), None);
        if !self.is_whole && self.audit.sources.is_empty() {
            self.widen(finding("no file is left to tell where it ended"), None, Held::Aborts, true);
        } else if self.breach.is_none() && self.next.max(self.audit.state.start) < vouched {
            let finding = finding(&format!("its files end before offset {vouched}"));
            self.widen(finding, self.is_whole.then_some(vouched), Held::Aborts, true);
        }
        let was_written = self.audit.state.may_grow || self.next > vouched;
        if self.audit.state.journal == JournalUse::Lost
            || (self.audit.has_lost_journal && was_written)
        {
            self.widen(
                finding("the journal that was damaged or missing may have held more of it"),
                None,
                Held::Aborts,
                true,
            );
        }
        let mut end = self.next.max(vouched);
        if let Some(Breach { finding, limit: None, is_loss: true, .. }) = self.breach {
            self.audit.findings[finding].is_open_ended = true;
            end = end + MARGIN;
        }
        self.reach(end);
        end
    }

    fn gap(&mut self, end: Offset, held: Held, markers: Vec<(Outcome, Offset)>) {
        let offsets = std::mem::replace(&mut self.next, end)..end;
        if offsets.is_empty() {
            return;
        }
        if held > Held::Records && (end > self.vouched || !self.is_whole) {
            self.unmarked.doubt();
        }
        let LogEnd { append_time, entries: index, .. } = self.audit.state.tip;
        let epoch = self.audit.state.epochs.last();
        let latest = Stamp { append_time, epoch, index, synced: 0, cleaned_at: None, marker: None };
        let stamp = Stamp { cleaned_at: None, marker: None, ..self.stamp.unwrap_or(latest) };
        self.audit.steps.push(Step::Gap(Gap { offsets, stamp, held, markers }));
    }
}
