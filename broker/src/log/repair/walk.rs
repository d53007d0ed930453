//! Goes through a log's entries in order, and works out what each break among them has cost.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use tidelog_protocol::Offset;

use super::markers::Unmarked;
use super::sources::{Identity, Source};
use super::{Audit, Finding, Gap, Step};
use crate::disk::{Error, File, Result};
use crate::log::format::{FILE_HEADER_LEN, Head, Salt, Stamp};
use crate::log::recovery::was_synced;
use crate::log::scan::{BULK_READ, Scanner};
use crate::log::{Entry, Outcome, Producers, Summary, Tip};

/// More than any partition takes between two checkpoints.
const MARGIN: u64 = 1 << 31;

struct Walk<'a> {
    audit: &'a mut Audit,
    /// Whether the checkpoint is. If not, nothing is taken for a tear.
    is_whole: bool,
    /// Everything before this is known to have been durable.
    vouched: Offset,
    /// The offset after the last entry that was kept or lost.
    next: Offset,
    /// That entry's, for what is written in a gap after it.
    stamp: Option<Stamp>,
    breach: Option<Breach>,
    producers: Producers,
    unmarked: Unmarked,
}

/// Damage whose extent the next sound head will show.
struct Breach {
    finding: usize,
    /// It cannot have cost offsets from here on.
    limit: Offset,
    may_have_held_aborts: bool,
    /// Whether bytes are gone, and not only changed.
    is_loss: bool,
}

/// Breaks at a torn tail.
type Flow = Result<ControlFlow<()>>;

const GO_ON: Flow = Ok(ControlFlow::Continue(()));

pub fn run(audit: &mut Audit, is_whole: bool, visit: &mut dyn FnMut(&Entry)) -> Result<()> {
    let roll = Some(std::mem::take(&mut audit.state.producers)).filter(|_| is_whole);
    let (producers, vouched) =
        (Producers::new(&audit.store, roll.unwrap_or_default()), audit.state.tip.end);
    let first = audit.sources.first().filter(|it| it.listed.is_some() || !is_whole);
    let next = first.map_or(audit.state.start, |first| first.base);
    let (stamp, breach, unmarked) = Default::default();
    let mut walk = Walk { audit, is_whole, vouched, next, stamp, breach, producers, unmarked };
    for at in 0..walk.audit.sources.len() {
        if walk.source(at, visit)?.is_break() {
            break;
        }
    }
    walk.finish();
    Ok(())
}

impl Walk<'_> {
    fn source(&mut self, at: usize, visit: &mut dyn FnMut(&Entry)) -> Flow {
        let source = self.audit.sources[at].clone();
        if let Some(listed) = source.listed {
            self.reach(listed.base);
            self.next = self.next.max(listed.base);
        }
        let Some(len) = source.len else {
            return self.damage(at, Error::Missing { path: source.path }, None);
        };
        let file = self.audit.store.env.disk.open(&source.path)?;
        let findings = self.audit.findings.len();
        let Identity { salt, damage } = source.identify(self.audit.id, &file)?;
        if let Some(cause) = damage {
            let end = if salt.is_some() { len.min(FILE_HEADER_LEN as u64) } else { len };
            if self.damage(at, cause, Some(0..end))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let Some(salt) = salt else { return GO_ON };
        // Past the end of any but the last listed segment lies only a cut that was undone.
        let is_final = |it: &Summary| it.end < self.vouched && !it.rewritten;
        let end = source.listed.filter(is_final).map_or(len, |it| it.len.min(len));
        let (flow, summary) = self.entries(at, file, salt, end, visit)?;

        if let Some(listed) = source.listed.filter(|it| len < it.len && self.breach.is_none()) {
            let reason = format!("it has {len} bytes, but had {} when it was synced", listed.len);
            let _ = self.damage(at, Error::corrupt(&source.path, len, reason), None)?;
        }
        let is_durable =
            summary.end <= self.vouched || (!self.is_whole && at + 1 < self.audit.sources.len());
        let is_intact = self.audit.findings.len() == findings && summary.len == end;
        if is_intact
            && is_durable
            && let Some(last @ Step::Copy(..)) =
                self.audit.steps.last_mut().filter(|_| !summary.is_empty())
        {
            *last = Step::Keep(summary);
        }
        Ok(flow)
    }

    /// Also returns the summary of what it kept.
    fn entries(
        &mut self,
        at: usize,
        file: Arc<dyn File>,
        salt: Salt,
        end: u64,
        visit: &mut dyn FnMut(&Entry),
    ) -> Result<(ControlFlow<()>, Summary)> {
        let Source { base, rewritten, .. } = self.audit.sources[at];
        let mut summary = Summary::new(base, salt, rewritten);
        let mut scanner = Scanner::new(file, salt, summary.len..end, BULK_READ);
        while scanner.position() < end {
            let position = scanner.position();
            let (head, outcome) = match scanner.peek() {
                Ok(head) => (head, scanner.take(head.expect("there are bytes left"))),
                Err(error) => (None, Err(error)),
            };
            match (head, &outcome) {
                (_, Ok(_)) => {}
                (Some(head), Err(Error::Corrupt { .. })) => scanner.skip(&head),
                (None, Err(Error::Corrupt { .. })) => _ = scanner.find_sound()?,
                _ => return Err(outcome.expect_err("it has failed")),
            }
            let bytes = position..scanner.position().min(end);
            // Another file has had these offsets.
            if head.is_some_and(|head| head.batch.base_offset < self.next) {
                continue;
            }
            if let Some(head) = head
                && self.approach(at, &head, position)?.is_break()
            {
                return Ok((ControlFlow::Break(()), summary));
            }
            match outcome {
                Ok(entry) => {
                    visit(&entry);
                    summary.absorb(&entry.head);
                    self.keep(at, &entry.head, bytes);
                }
                Err(_) if self.is_undone_cut(at) => break,
                Err(cause) => {
                    if self.damage(at, cause, Some(bytes))?.is_break() {
                        return Ok((ControlFlow::Break(()), summary));
                    }
                    head.iter().for_each(|head| self.lose(head));
                }
            }
        }
        Ok((ControlFlow::Continue(()), summary))
    }

    fn is_undone_cut(&self, at: usize) -> bool {
        self.next >= self.vouched
            && self.audit.sources.get(at + 1).is_some_and(|it| it.base == self.next)
    }

    /// Accounts for the offsets before a sound head.
    fn approach(&mut self, at: usize, head: &Head, position: u64) -> Flow {
        let (source, offset) = (&self.audit.sources[at], head.batch.base_offset);
        let is_tail = offset >= self.vouched && self.is_whole;
        if is_tail && head.stamp.epoch < self.audit.state.epochs.last() {
            return Ok(ControlFlow::Break(()));
        }
        let may_skip = source.rewritten
            || self.audit.sources[..at].last().is_some_and(|it| it.rewritten && !is_tail);
        if offset > self.next && self.breach.is_none() && !may_skip {
            let reason = format!("what comes before it ends at offset {}", self.next);
            let cause = Error::corrupt(&source.path, position, reason);
            if self.damage(at, cause, None)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.stamp.get_or_insert(head.stamp);
        self.reach(offset);
        self.next = offset;
        GO_ON
    }

    /// Takes note of damage, unless it is a torn tail.
    fn damage(&mut self, at: usize, cause: Error, bytes: Option<Range<u64>>) -> Flow {
        let Source { listed, len, rewritten, .. } = self.audit.sources[at];
        let position = bytes.as_ref().map_or(0, |bytes| bytes.start);
        let is_listed = listed.is_some_and(|it| position < it.len);
        if self.is_whole
            && !is_listed
            && !rewritten
            && self.next >= self.vouched
            && !self.was_synced(at, position)?
        {
            return Ok(ControlFlow::Break(()));
        }
        let listed = listed.filter(|_| is_listed);
        let breach = self.breach.get_or_insert(Breach {
            finding: self.audit.findings.len(),
            limit: Offset(0),
            may_have_held_aborts: false,
            is_loss: false,
        });
        let may_have_grown =
            listed.is_none_or(|it| it.end == self.vouched && self.audit.state.may_grow);
        breach.limit = listed.filter(|_| !may_have_grown).map_or(Offset(u64::MAX), |it| it.end);
        breach.may_have_held_aborts |=
            may_have_grown || listed.is_some_and(|it| it.longest_abort > 0);
        breach.is_loss |= bytes.is_none() || listed.is_none_or(|it| len != Some(it.len));
        self.audit.findings.push(Finding::new(cause, bytes.map(|bytes| (at, bytes))));
        GO_ON
    }

    /// Whether anything from here on says that the next entry was durable.
    fn was_synced(&self, at: usize, mut position: u64) -> Result<bool> {
        for source in &self.audit.sources[at..] {
            let file = self.audit.store.env.disk.open(&source.path)?;
            if was_synced(&file, std::mem::take(&mut position), self.audit.state.tip.entries)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Closes the breach, if there is one, since the log is known to go on at `offset`.
    fn reach(&mut self, offset: Offset) {
        let Some(Breach { finding, limit, may_have_held_aborts, .. }) = self.breach.take() else {
            return;
        };
        let offsets = self.next..offset.min(limit).max(self.next);
        self.audit.findings[finding].lost =
            offsets.start.max(self.audit.state.start)..offsets.end.max(self.audit.state.start);
        self.gap(offsets, may_have_held_aborts, Vec::new());
    }

    fn gap(
        &mut self,
        offsets: Range<Offset>,
        may_have_held_aborts: bool,
        markers: Vec<(Outcome, Offset)>,
    ) {
        if offsets.is_empty() {
            return;
        }
        let Tip { append_time, entries: index, .. } = self.audit.state.tip;
        let latest = Stamp {
            append_time,
            epoch: self.audit.state.epochs.last(),
            index,
            synced: 0,
            cleaned_at: None,
            marker: None,
        };
        let stamp = Stamp { cleaned_at: None, marker: None, ..self.stamp.unwrap_or(latest) };
        self.next = offsets.end;
        self.audit.steps.push(Step::Gap(Gap { offsets, stamp, may_have_held_aborts, markers }));
    }

    /// Passes an entry whose head is sound, and whose records are not.
    fn lose(&mut self, head: &Head) {
        let (Head { stamp, batch }, end) = (head, head.batch.end_offset());
        if let Some(marker) = stamp.marker {
            let outcome = Outcome {
                producer_id: batch.producer.id,
                epoch: batch.producer.epoch,
                commits: marker.commits,
            };
            self.breach = None;
            self.gap(batch.base_offset..end, false, vec![(outcome, marker.first)]);
        }
        self.reach(end);
        self.pass(head);
    }

    fn keep(&mut self, at: usize, head: &Head, bytes: Range<u64>) {
        self.audit.sound_bytes += head.entry_len();
        match self.audit.steps.last_mut() {
            Some(Step::Copy(source, run)) if (*source, run.end) == (at, bytes.start) => {
                run.end = bytes.end
            }
            _ => self.audit.steps.push(Step::Copy(at, bytes)),
        }
        self.pass(head);
    }

    fn pass(&mut self, head: &Head) {
        (self.next, self.stamp) = (head.batch.end_offset(), Some(head.stamp));
        self.unmarked.observe(head);
        let state = &mut self.audit.state;
        state.epochs.observe(head.stamp.epoch, head.batch.base_offset);
        if self.next > self.vouched || !self.is_whole {
            self.producers.observe(head);
        }
        if self.next > state.tip.end {
            state.tip.advance(head);
        }
    }

    fn finish(mut self) {
        let (end, start) = (self.vouched, self.audit.state.start);
        if self.breach.is_none() && self.next.max(start) < end {
            let path = self.audit.store.folder(self.audit.id);
            self.breach = Some(Breach {
                finding: self.audit.findings.len(),
                limit: end,
                may_have_held_aborts: true,
                is_loss: true,
            });
            self.audit.findings.push(Finding::new(
                Error::corrupt(&path, 0, format!("its files end before offset {end}")),
                None,
            ));
        }
        let is_open_ended = self
            .breach
            .as_ref()
            .filter(|it| it.is_loss && it.limit == Offset(u64::MAX))
            .map(|it| it.finding);
        is_open_ended.iter().for_each(|finding| self.audit.findings[*finding].is_open_ended = true);
        let end = self.next.max(self.vouched) + is_open_ended.map_or(0, |_| MARGIN);
        self.reach(end);

        let Walk { audit, producers, unmarked, .. } = self;
        unmarked.mark(&producers, audit);
        audit.state.tip.end = end;
        audit.state.producers = producers.roll();
    }
}
