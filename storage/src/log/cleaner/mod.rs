//! Rewriting sealed segments without the records that are no longer needed.
//!
//! Compaction first maps each key in the dirty part of the log to its latest offset, stopping where
//! the map fills up. It then goes through the log from the start, a segment's worth at a time, and
//! drops each record whose key has a later one. Records keep their offsets and their bytes.
//!
//! The first cleaning that reaches a tombstone has dropped every older record of its key, and
//! starts the tombstone's grace period. A later cleaning drops the tombstone when that period is
//! over, unless the caller spares it. The log's last batch stays even if it is empty, so that a
//! reader still gets to the end.
//!
//! Nothing past the last stable offset or the settled end is compacted. Aborted records are dropped
//! without entering the map, and a marker is treated like a tombstone once its transaction has no
//! record left.

mod key_map;
pub(super) mod output;
mod plan;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_config::TopicSettings;
use tidelog_protocol::batch::{Batch, Record, Records};
use tidelog_protocol::{Offset, Timestamp};

use super::format::{Head, Stamp};
use super::retention::SegmentLimits;
use super::scan::{BULK_READ, Entry};
use super::unpack::STORED_LIMIT;
use super::{Aborts, LogId, Segment, Store, View};
use crate::disk::{Error, Result};
use key_map::{KeyMap, Prefetcher};
use output::Output;

/// How many records make a step, within a batch that is large.
const STEP_RECORDS: u64 = 256;
/// A tombstone that has been spared causes no other pass for at least this long.
const MIN_SPARED_TIME: Duration = Duration::from_secs(3600);

/// A function that is given the keys of one batch's tombstones whose grace period is over, and the
/// batch's append time. It removes from the set each key whose tombstone has to stay.
pub type SpareTombstones<'a> = &'a dyn Fn(&mut BTreeSet<Vec<u8>>, Timestamp);

/// How far a log has been compacted. A reader can tell from it whether it has missed a deletion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compacted {
    /// Below this, no key has two records.
    pub cleaned_to: Offset,
    /// No tombstone from this offset on has been purged.
    pub purged_to: Offset,
    /// When a tombstone was last purged.
    pub purged_at: Timestamp,
}

/// Pausing a topic's retention keeps its tombstones too.
fn is_grace_over(since: Timestamp, now: Timestamp, settings: &TopicSettings) -> bool {
    !settings.paused && since <= now.minus(settings.tombstone_grace)
}

/// One pass over a log. It holds no lock, and a log has one at a time.
pub struct Cleaning {
    store: Arc<Store>,
    log: LogId,
    settings: TopicSettings,
    /// The time by which ages are judged.
    now: Timestamp,
    /// The time with which tombstones are stamped. It is later than `now` while the clock is in doubt.
    grace_begins: Timestamp,
    /// The segments that are still to be rewritten.
    inputs: VecDeque<Segment>,
    start: Offset,
    expired_at: Option<Timestamp>,
    log_end: Offset,
    /// The stable records whose keys are still to be mapped. `None` once they are, or if the pass
    /// only erases expired and trimmed records.
    dirty: Option<View>,
    keys: Option<Keys>,
    /// The producers whose current transaction has a record that was kept, and so still needs its
    /// marker.
    unmarked: BTreeSet<i64>,
    /// The offset after the last tombstone that was dropped since the last swap.
    purged_to: Option<Offset>,
    /// How many bytes of the disk are free for the new segments.
    pub room: u64,
}

/// The latest offsets of the keys in the dirty part, up to `end`.
struct Keys {
    map: KeyMap,
    aborts: Aborts,
    end: Offset,
}

/// New segments, and the old ones that they replace. A cleaning's swaps must be installed in order,
/// and none after one has been refused.
pub struct Swap {
    old: Vec<Segment>,
    new: Vec<Segment>,
    start: Offset,
    cleaned_to: Offset,
    purged_to: Option<Offset>,
    planned_at: Timestamp,
}

impl Cleaning {
    /// Whether the pass was planned under these settings, and so may still be installed.
    pub fn suits(&self, settings: &TopicSettings) -> bool {
        self.settings == *settings
    }

    /// The memory with which the pass could map every key that it has to.
    pub fn memory_wanted(&self) -> usize {
        self.dirty.as_ref().map_or(0, |dirty| KeyMap::bytes_for(self.records_after(dirty.start)))
    }

    /// The most bytes that one swap of the pass would rewrite.
    pub fn disk_wanted(&self) -> u64 {
        let sizes = || self.inputs.iter().map(|segment| segment.len);
        let largest = sizes().fold(SegmentLimits::of(&self.settings).bytes, u64::max);
        largest.min(sizes().sum())
    }

    /// At least as many as the records that the segments to be rewritten have from `offset` on.
    fn records_after(&self, offset: Offset) -> u64 {
        let later = self.inputs.iter().filter(|segment| segment.end > offset);
        later.map(|segment| segment.records.min(segment.end.since(offset))).sum()
    }

    /// Rewrites the next segments, with a key map of at most `memory` bytes. `keep_going` is called
    /// between small steps, with the bytes that each has read or written. Returns `None` when the
    /// pass is over, or as soon as `keep_going` returns false.
    pub fn next_swap(
        &mut self,
        memory: usize,
        spare: SpareTombstones,
        keep_going: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Option<Swap>> {
        if let Some(dirty) = self.dirty.take() {
            let keys = self.map_keys(&dirty, memory, keep_going)?;
            self.inputs.retain(|segment| segment.base < keys.end);
            self.keys = Some(keys);
        }
        let limits = SegmentLimits::of(&self.settings);
        let mut old: Vec<_> = self.inputs.pop_front().into_iter().collect();
        let Some(mut bytes) = old.first().map(|first| first.len) else { return Ok(None) };
        while let Some(next) =
            self.inputs.pop_front_if(|next| bytes + next.len <= limits.bytes.min(self.room))
        {
            bytes += next.len;
            old.push(next);
        }

        let new = if bytes > self.room && self.dry_run(&old[0], spare)? {
            old.clone()
        } else {
            let mut output = Output::new(&self.store, self.log, limits);
            for segment in &old {
                let mut scanner = segment.scan(segment.entries(), BULK_READ)?;
                while let Some(entry) = scanner.next_entry()? {
                    if !keep_going(entry.head.entry_len()) {
                        return Ok(None);
                    }
                    let left = self.clean(&entry, spare, keep_going);
                    if let Some((stamp, batch)) = left.map_err(|why| scanner.corrupt(why))? {
                        output.push(stamp, &batch)?;
                    }
                    while let written @ 1.. = output.write_some()? {
                        keep_going(written);
                    }
                }
            }
            output.finish()?
        };
        let keys = self.keys.as_ref().filter(|_| self.inputs.is_empty());
        let cleaned_to = keys.map(|keys| keys.end).unwrap_or_default();
        let (start, purged_to, planned_at) = (self.start, self.purged_to.take(), self.now);
        Ok(Some(Swap { old, new, start, cleaned_to, purged_to, planned_at }))
    }

    /// Cleans a segment without writing anything, for a disk that is nearly full. Returns true if
    /// the segment would not change, and fails if the result would not fit. Writing it would then
    /// use up the last of the disk in vain.
    fn dry_run(&mut self, segment: &Segment, spare: SpareTombstones) -> Result<bool> {
        let unmarked = self.unmarked.clone();
        let mut scanner = segment.scan(segment.entries(), BULK_READ)?;
        let (mut is_same, mut bytes) = (true, 0);
        while let Some(entry) = scanner.next_entry()? {
            let left =
                self.clean(&entry, spare, &mut |_| true).map_err(|why| scanner.corrupt(why))?;
            let left = left.map(|(stamp, batch)| Head::of(stamp, &batch));
            is_same &= left == Some(entry.head);
            bytes += left.map_or(0, |head| head.entry_len());
        }
        if !is_same {
            self.unmarked = unmarked;
            if bytes > self.room {
                let why = format!(
                    "the {bytes} bytes that would stay need as many free; trim further, or delete a topic"
                );
                let cause = io::Error::new(io::ErrorKind::StorageFull, why);
                return Err(Error::io("rewrite", segment.file()?.path(), cause));
            }
        }
        Ok(is_same)
    }

    fn map_keys(
        &self,
        view: &View,
        memory: usize,
        keep_going: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Keys> {
        let from = view.start;
        let end = self.inputs.back().map_or(from, |last| last.end.min(view.end));
        let aborts = view.aborts(from..end)?;
        let counts = |head: &Head| {
            let batch = &head.batch;
            batch.end_offset() > from
                && batch.base_offset < end
                && head.records() > 0
                && !aborts.cover(batch)
        };
        let mut map = KeyMap::new(self.records_after(from), memory, self.store.env.random.bits());
        for segment in self.inputs.iter().filter(|segment| segment.end > from) {
            let mut scanner = segment.scan(segment.entries(), BULK_READ)?;
            while let Some(head) = scanner.find(counts)? {
                if !keep_going(head.entry_len()) {
                    return Ok(Keys { map, aborts, end: from });
                }
                let batch = scanner.take(head)?.batch();
                let full_at = self.store.unpacker.run(&batch.header, STORED_LIMIT, |limit| {
                    map_records(&mut map, &batch.unpack(limit)?, from, keep_going)
                });
                if let Some(end) = full_at.map_err(|why| scanner.corrupt(why))? {
                    return Ok(Keys { map, aborts, end });
                }
            }
        }
        Ok(Keys { map, aborts, end })
    }

    /// What is left of an entry, if anything.
    fn clean(
        &mut self,
        entry: &Entry,
        spare: SpareTombstones,
        keep_going: &mut dyn FnMut(u64) -> bool,
    ) -> tidelog_protocol::Result<Option<(Stamp, Batch)>> {
        let (mut stamp, header) = (entry.head.stamp, entry.head.batch);
        if self.expired_at.is_some_and(|cutoff| stamp.append_time <= cutoff) {
            self.start = self.start.max(header.end_offset());
        }
        if header.end_offset() <= self.start {
            return Ok(None);
        }
        // A trim can end inside a batch.
        let is_untrimmed = |record: &Record| record.offset >= self.start;
        let Some(keys) = self.keys.as_ref().filter(|keys| header.base_offset < keys.end) else {
            if header.base_offset >= self.start {
                return Ok(Some((stamp, entry.batch())));
            }
            let retain = |limit| entry.batch().retain(&entry.batch().unpack(limit)?, is_untrimmed);
            return Ok(Some((stamp, self.store.unpacker.run(&header, STORED_LIMIT, retain)?)));
        };

        let grace_is_over =
            stamp.cleaned_at.is_some_and(|since| is_grace_over(since, self.now, &self.settings));
        let is_last = header.end_offset() == self.log_end;
        if stamp.marker.is_some() {
            let is_needed = self.unmarked.remove(&header.producer.id) || is_last;
            stamp.cleaned_at = stamp.cleaned_at.or(Some(self.grace_begins)).filter(|_| !is_needed);
            return Ok((is_needed || !grace_is_over).then(|| (stamp, entry.batch())));
        }
        if keys.aborts.cover(&header) {
            return Ok(None);
        }
        let mut purgeable = BTreeSet::new();
        if grace_is_over {
            purgeable = tombstone_keys(entry, &self.store)?;
            spare(&mut purgeable, stamp.append_time);
            // The tombstones that are spared begin another grace period.
            let delay = MIN_SPARED_TIME.saturating_sub(self.settings.tombstone_grace);
            stamp.cleaned_at = Some(Timestamp(self.grace_begins.0 + delay.as_millis() as i64));
        }
        let (mut has_tombstone, mut purged_to) = (false, self.purged_to);
        let mut keep = |record: &Record| {
            between_steps(record, keep_going);
            if !is_untrimmed(record) {
                return false;
            }
            // A record from before the topic was compacted may have no key. Nothing replaces it.
            let Some(key) = record.key else { return true };
            let is_tombstone = record.value.is_none();
            let is_latest = keys.map.latest(key).is_none_or(|latest| latest <= record.offset);
            if is_latest && is_tombstone && purgeable.contains(key) {
                purged_to = Some(record.offset + 1);
                return false;
            }
            has_tombstone |= is_latest && is_tombstone;
            is_latest
        };
        let retain = |limit| {
            let records = entry.batch().unpack(limit)?;
            let mut ahead = Prefetcher::new(records.iter());
            entry.batch().retain(&records, |record| {
                ahead.step(&keys.map);
                keep(record)
            })
        };
        let batch = self.store.unpacker.run(&header, STORED_LIMIT, retain)?;
        self.purged_to = purged_to;

        let is_mapped = header.end_offset() <= keys.end;
        stamp.cleaned_at =
            stamp.cleaned_at.or(is_mapped.then_some(self.grace_begins)).filter(|_| has_tombstone);
        if header.is_transactional() && batch.header.count > 0 {
            self.unmarked.insert(header.producer.id);
        }
        Ok((batch.header.count > 0 || is_last).then_some((stamp, batch)))
    }
}

/// Adds the keys of the records from `from` on. Returns the offset of the first that finds no room.
fn map_records(
    map: &mut KeyMap,
    records: &Records,
    from: Offset,
    keep_going: &mut dyn FnMut(u64) -> bool,
) -> tidelog_protocol::Result<Option<Offset>> {
    let mut ahead = Prefetcher::new(records.iter());
    for record in records.iter() {
        let record = record?;
        between_steps(&record, keep_going);
        ahead.step(map);
        if record.offset >= from && record.key.is_some_and(|key| !map.insert(key, record.offset)) {
            return Ok(Some(record.offset));
        }
    }
    Ok(None)
}

fn tombstone_keys(entry: &Entry, store: &Store) -> tidelog_protocol::Result<BTreeSet<Vec<u8>>> {
    let mut keys = BTreeSet::new();
    entry.find_record(store, |_, record| {
        keys.extend(record.key.filter(|_| record.value.is_none()).map(<[u8]>::to_vec));
        None::<()>
    })?;
    Ok(keys)
}

/// Lets the cleaner pause within a large batch. The batch is finished whatever `keep_going`
/// returns.
fn between_steps(record: &Record, keep_going: &mut dyn FnMut(u64) -> bool) {
    if record.offset.0.is_multiple_of(STEP_RECORDS) {
        keep_going(0);
    }
}
