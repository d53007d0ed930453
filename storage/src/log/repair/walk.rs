//! Goes through a log's entries in order, and tells sound ones from damage and from a torn tail.

use std::ops::Range;

use tidelog_protocol::Offset;

use super::markers::MissingMarkers;
use super::sources::{Identity, Source};
use super::{Finding, OpenDamage, Step, Verification};
use crate::disk::{Error, Result};
use crate::log::format::{FILE_HEADER_LEN, Head, Salt, Stamp};
use crate::log::scan::{BULK_READ, Scanner, was_synced};
use crate::log::{Entry, Producers, Summary};

pub(super) struct Walk<'a> {
    pub verification: &'a mut Verification,
    /// Whether the checkpoint is undamaged. If it is damaged, no break is taken for a torn tail.
    pub is_whole: bool,
    /// The checkpoint's end. Every entry below it is known to have been durable.
    pub checkpointed: Offset,
    /// The offset after the last entry that was kept or lost.
    pub next: Offset,
    /// That entry's stamp, which is used for a gap that follows it.
    pub stamp: Option<Stamp>,
    pub open_damage: Option<OpenDamage>,
    pub missing_markers: MissingMarkers,
    producers: Producers,
    visit: &'a mut dyn FnMut(&Entry),
}

pub fn run(
    verification: &mut Verification,
    is_whole: bool,
    visit: &mut dyn FnMut(&Entry),
) -> Result<()> {
    let table = Some(std::mem::take(&mut verification.state.producers)).filter(|_| is_whole);
    let producers = Producers::new(&verification.store, table.unwrap_or_default());
    let first = verification.sources.first().filter(|it| it.listed.is_some() || !is_whole);
    let (next, checkpointed) =
        (first.map_or(verification.state.start, |it| it.base), verification.state.log_end.offset);
    let mut walk = Walk {
        verification,
        is_whole,
        checkpointed,
        next,
        stamp: None,
        open_damage: None,
        missing_markers: MissingMarkers::default(),
        producers,
        visit,
    };
    for at in 0..walk.verification.sources.len() {
        match walk.verification.tear {
            None => walk.source(at)?,
            Some(_) => walk.source_past_tear(at)?,
        }
    }
    walk.verification.state.log_end.offset = walk.finish();
    walk.verification.state.producers = walk.producers.table();
    walk.missing_markers.replace(walk.verification);
    Ok(())
}

impl Walk<'_> {
    fn source(&mut self, at: usize) -> Result<()> {
        let source = self.verification.sources[at].clone();
        if let Some(listed) = source.listed {
            self.end_damage_at(listed.base);
            self.next = self.next.max(listed.base);
        }
        let Some(len) = source.len else {
            self.damage(at, Error::Missing { path: source.path }, None);
            return Ok(());
        };
        let file = self.verification.store.env.disk.open(&source.path)?;
        let findings = self.verification.findings.len();
        let salt = match source.identify(self.verification.id, &file)? {
            Identity::Sound(salt) => salt,
            // This is damage even in the tail, since no crash gives a file another's header.
            Identity::Foreign(cause) => {
                self.damage(at, cause, Some(0..len));
                return Ok(());
            }
            Identity::Damaged(cause, salt) => {
                if self.is_torn(at, 0)? {
                    return Ok(());
                }
                let header_len = salt.map_or(len, |_| len.min(FILE_HEADER_LEN as u64));
                self.damage(at, cause, Some(0..header_len));
                let Some(salt) = salt else { return Ok(()) };
                salt
            }
        };
        // Only the last listed segment can have grown. If another is too long, a power cut has
        // restored bytes that were once cut off, and they are ignored.
        let is_final = |it: &Summary| it.end < self.checkpointed && !it.rewritten;
        let end = source.listed.filter(is_final).map_or(len, |it| it.len.min(len));
        let mut kept = Summary::new(source.base, salt, source.rewritten);
        self.entries(at, Scanner::new(file, salt, kept.len..end, BULK_READ), end, &mut kept)?;

        if let Some(listed) = source.listed.filter(|it| len < it.len && self.open_damage.is_none())
        {
            let reason = format!("it has {len} bytes, but had {} when it was synced", listed.len);
            self.damage(at, Error::corrupt(&source.path, len, reason), None);
        }
        let is_last = at + 1 == self.verification.sources.len();
        let is_durable = kept.end <= self.checkpointed || !(self.is_whole || is_last);
        let is_sound = self.verification.findings.len() == findings && kept.len == end;
        if is_durable && is_sound && !kept.is_empty() {
            self.verification.steps.pop();
            self.verification.steps.push(Step::Keep(kept));
        }
        Ok(())
    }

    /// Checks a file past the torn tail. It is no part of the log, but recovery fails on one that
    /// has another segment's header, so such a file is a finding.
    fn source_past_tear(&mut self, at: usize) -> Result<()> {
        let source = &self.verification.sources[at];
        let Some(len) = source.len else { return Ok(()) };
        let file = self.verification.store.env.disk.open(&source.path)?;
        if let Identity::Foreign(cause) = source.identify(self.verification.id, &file)? {
            self.verification.findings.push(Finding::new(cause, Some((at, 0..len))));
            self.verification.strays.push(source.path.clone());
        }
        Ok(())
    }

    fn entries(
        &mut self,
        at: usize,
        mut scanner: Scanner,
        end: u64,
        kept: &mut Summary,
    ) -> Result<()> {
        while scanner.position() < end {
            let position = scanner.position();
            let (head, entry) = step(&mut scanner)?;
            let bytes = position..scanner.position().min(end);
            if let Some(head) = &head {
                if head.batch.base_offset < self.next {
                    // An earlier file has already supplied these offsets.
                    continue;
                }
                if !self.admit_head(at, head, position)? {
                    break;
                }
            }
            match entry {
                Ok(entry) => {
                    (self.visit)(&entry);
                    kept.absorb(&entry.head);
                    self.keep(at, kept.salt, bytes);
                }
                Err(_) if self.is_undone_cut(at) || self.is_torn(at, position)? => break,
                Err(cause) => {
                    self.damage(at, cause, Some(bytes));
                    head.iter().for_each(|head| self.end_damage_in(head));
                }
            }
            head.iter().for_each(|head| self.advance_past(head));
        }
        Ok(())
    }

    /// Accounts for the offsets before a sound head. Returns false if the entry lies past a torn
    /// tail, and so is no part of the log.
    fn admit_head(&mut self, at: usize, head: &Head, position: u64) -> Result<bool> {
        let (sources, offset) = (&self.verification.sources, head.batch.base_offset);
        let is_tail = offset >= self.checkpointed && self.is_whole;
        // An older epoch means that an earlier recovery removed this file, and a power cut restored
        // it.
        if is_tail && head.stamp.epoch < self.verification.state.epochs.last() {
            self.verification.tear = Some((at, position));
            return Ok(false);
        }
        let follows_rewrite = !is_tail && sources[..at].last().is_some_and(|it| it.rewritten);
        let may_skip = sources[at].rewritten || follows_rewrite || self.open_damage.is_some();
        if offset > self.next && !may_skip {
            let reason = format!("what comes before it ends at offset {}", self.next);
            let cause = Error::corrupt(&sources[at].path, position, reason);
            if self.is_torn(at, position)? {
                return Ok(false);
            }
            self.damage(at, cause, None);
        }
        self.stamp.get_or_insert(head.stamp);
        self.end_damage_at(offset);
        self.next = offset;
        Ok(true)
    }

    fn is_undone_cut(&self, at: usize) -> bool {
        self.next >= self.checkpointed
            && self.verification.sources.get(at + 1).is_some_and(|it| it.base == self.next)
    }

    /// Whether a break at `position` is the work of a crash, in which case the walk ends there.
    fn is_torn(&mut self, at: usize, position: u64) -> Result<bool> {
        let Source { listed, rewritten, .. } = self.verification.sources[at];
        let is_listed = listed.is_some_and(|it| position < it.len);
        if !self.is_whole || is_listed || rewritten || self.next < self.checkpointed {
            return Ok(false);
        }
        let (mut from, entries) = (position, self.verification.state.log_end.entries);
        for source in self.verification.sources[at..].iter().filter(|it| it.len.is_some()) {
            let file = self.verification.store.env.disk.open(&source.path)?;
            if was_synced(&file, std::mem::take(&mut from), entries)? {
                return Ok(false);
            }
        }
        self.verification.tear = Some((at, position));
        Ok(true)
    }

    fn keep(&mut self, at: usize, salt: Salt, bytes: Range<u64>) {
        self.verification.sound_bytes += bytes.end - bytes.start;
        match self.verification.steps.last_mut() {
            Some(Step::Copy(source, _, run)) if (*source, run.end) == (at, bytes.start) => {
                run.end = bytes.end;
            }
            _ => self.verification.steps.push(Step::Copy(at, salt, bytes)),
        }
    }

    fn advance_past(&mut self, head: &Head) {
        (self.next, self.stamp) = (head.batch.end_offset(), Some(head.stamp));
        self.missing_markers.observe(head);
        let state = &mut self.verification.state;
        state.epochs.observe(head.stamp.epoch, head.batch.base_offset);
        if self.next > self.checkpointed || !self.is_whole {
            self.producers.observe(head);
        }
        if self.next > state.log_end.offset {
            state.log_end.advance(head);
        }
    }
}

/// Moves past one entry, or past damage. Returns the entry's head if that is sound, and either the
/// entry or what is wrong with it.
fn step(scanner: &mut Scanner) -> Result<(Option<Head>, Result<Entry>)> {
    let head = match scanner.peek() {
        Err(cause @ Error::Corrupt { .. }) => {
            return scanner.find_sound().map(|_| (None, Err(cause)));
        }
        peeked => peeked?.expect("there are bytes left"),
    };
    match scanner.take(head) {
        Err(cause @ Error::Corrupt { .. }) => {
            scanner.skip(&head);
            Ok((Some(head), Err(cause)))
        }
        entry => Ok((Some(head), Ok(entry?))),
    }
}
