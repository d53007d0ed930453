//! Reading a log by offset and by time.
//!
//! A [`View`] holds the log's segments as they were at one moment. Reading from it needs no lock,
//! and its files outlive expiry and compaction. Recovery and truncation can shorten those files, in
//! which case a read fails.

use std::ops::Range;
use std::sync::Arc;

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Isolation, Offset, Timestamp};

use super::aborts::Aborts;
use super::format::Head;
use super::index::{INTERVAL, Point};
use super::retention::{expiry_cutoff, start_under_cap};
use super::scan::{Entry, Scanner};
use super::{Log, Segment, Store};
use crate::disk::Result;

/// The records from `start` up to `end`, as they were when the view was taken.
pub struct View {
    store: Arc<Store>,
    sealed: Arc<Vec<Segment>>,
    active: Option<Segment>,
    pub start: Offset,
    pub end: Offset,
    /// Whether searches and counts include aborted records. [`View::read`] returns them either way.
    pub isolation: Isolation,
    /// Whether [`View::read`] gives the append times that were stamped, even if they have been taken back.
    is_as_stamped: bool,
}

impl Log {
    /// The log as it is now, up to `end`, which is where some entry ends.
    pub fn view(&self, end: Offset) -> View {
        let (store, sealed, active) =
            (self.store.clone(), self.sealed.clone(), self.active.clone());
        // Records can expire before they are synced.
        let (start, end) = (self.start, end.max(self.start));
        View {
            store,
            sealed,
            active,
            start,
            end,
            isolation: Isolation::Uncommitted,
            is_as_stamped: false,
        }
    }
}

impl View {
    /// The part of the view that a committed read sees, given the last stable offset.
    pub fn committed(self, stable: Offset) -> View {
        View { end: stable.clamp(self.start, self.end), isolation: Isolation::Committed, ..self }
    }

    /// The view for a follower, which has to store the same bytes as the other copies. It takes a wrong
    /// append time back by itself, as they have.
    pub fn stamped(self) -> View {
        View { is_as_stamped: true, ..self }
    }

    /// The aborted transactions that overlap `offsets`. There are none in an uncommitted view.
    pub fn aborts(&self, offsets: Range<Offset>) -> Result<Aborts> {
        let mut found = Vec::new();
        if self.isolation == Isolation::Committed {
            for segment in self.segments(offsets.start..Offset(u64::MAX)) {
                segment.find_aborts(&offsets, &mut found)?;
            }
        }
        Ok(Aborts::new(found))
    }

    /// Like [`View::aborts`], for `entries` that were read at `offsets`. If none of them is
    /// transactional, no index is read.
    pub fn aborts_among(&self, entries: &[Entry], offsets: Range<Offset>) -> Result<Aborts> {
        let is_plain = entries.iter().all(|it| !it.head.batch.is_transactional());
        if is_plain { Ok(Aborts::default()) } else { self.aborts(offsets) }
    }

    /// Skips to the first entry that is `wanted` and has records that the view shows, and returns
    /// its head.
    pub(super) fn find(
        &self,
        scanner: &mut Scanner,
        wanted: impl Fn(&Head) -> bool,
    ) -> Result<Option<Head>> {
        while let Some(head @ Head { batch, .. }) =
            scanner.find(|head| head.records() > 0 && wanted(head))?
        {
            let offsets = batch.base_offset..batch.end_offset();
            if !batch.is_transactional() || !self.aborts(offsets)?.cover(&batch) {
                return Ok(Some(head));
            }
            scanner.skip(&head);
        }
        Ok(None)
    }

    /// The size of each segment.
    pub fn segment_sizes(&self) -> impl Iterator<Item = u64> {
        self.sealed.iter().chain(&self.active).map(|segment| segment.len)
    }

    /// The entries from the one that holds `from`, or from the next if it lies in a gap. They come
    /// from one segment and fill at most `max_bytes`, except that the first comes whatever its size.
    pub fn read(&self, from: Offset, max_bytes: u64) -> Result<Vec<Entry>> {
        Ok(self.read_file(from, max_bytes, &mut |_| true)?.expect("nothing was refused"))
    }

    /// Like [`View::read`], under a memory budget and through the read cache. It asks `may_use` for the
    /// bytes of the whole read, and then for those of the first entry alone. Returns `None` if both are
    /// refused.
    pub fn read_if(
        &self,
        from: Offset,
        max_bytes: u64,
        may_use: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Option<Vec<Entry>>> {
        let Some(segment) = self.segments(from..self.end).next() else {
            return Ok(Some(Vec::new()));
        };
        let (cache, key) = (&self.store.read_cache, segment.cache_key());
        let Some(mut entries) = cache.read(key, from, max_bytes) else {
            let entries = self.read_file(from, max_bytes, may_use)?;
            return Ok(entries.inspect(|entries| cache.add(key, from, entries, false)));
        };
        self.keep_visible(&mut entries);
        // The log may have lowered its append times since these entries were read.
        for Entry { head: Head { stamp, .. }, .. } in &mut entries {
            stamp.append_time = stamp.append_time.min(segment.last_append);
        }
        Ok(affordable(entries, may_use))
    }

    /// Puts what a [read](View::read_if) at `from` would return into the read cache, if that has room.
    pub fn read_ahead(&self, from: Offset, max_bytes: u64) -> Result<()> {
        let Some(segment) = self.segments(from..self.end).next() else { return Ok(()) };
        let (cache, key) = (&self.store.read_cache, segment.cache_key());
        let mut has_room = |bytes| cache.wants_ahead(key, from, bytes);
        if has_room(max_bytes)
            && let Some(entries) = self.read_file(from, max_bytes, &mut has_room)?
        {
            cache.add(key, from, &entries, true);
        }
        Ok(())
    }

    fn keep_visible(&self, entries: &mut Vec<Entry>) {
        entries.truncate(entries.partition_point(|entry| entry.head.batch.base_offset < self.end));
    }

    fn read_file(
        &self,
        from: Offset,
        max_bytes: u64,
        may_use: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Option<Vec<Entry>>> {
        let Some(segment) = self.segments(from..self.end).next() else {
            return Ok(Some(Vec::new()));
        };
        let mut scanner = scan_from(segment, from)?;
        if self.is_as_stamped {
            scanner.max_append_time = Timestamp(i64::MAX);
        }
        let Some(first) = scanner.find(|head| head.batch.end_offset() > from)? else {
            return Err(scanner.corrupt("it ends before its last entry"));
        };
        // Stopping at an index point stops between entries, so no half entry is read in vain.
        let position = scanner.position();
        let mut len = max_bytes.min(segment.len - position);
        if len > 4 * INTERVAL && position + len < segment.len {
            let stop = segment.seek(|point| point.position <= position + max_bytes)?;
            len = stop.saturating_sub(position);
        }
        let choices = [len.max(first.entry_len()), first.entry_len()];
        let Some(len) = choices.into_iter().find(|len| may_use(*len)) else { return Ok(None) };
        let mut entries = scanner.take_within(len)?;
        self.keep_visible(&mut entries);
        Ok(Some(entries))
    }

    /// Verifies about `max_bytes` from `from` on, reading them from the disk and not the page
    /// cache. Returns the offset at which to go on, and how many bytes were read.
    pub fn scrub(&self, from: Offset, max_bytes: u64) -> Result<(Offset, u64)> {
        let Some(segment) = self.segments(from..self.end).next() else { return Ok((self.end, 0)) };
        // The active segment stays in the page cache, since readers at the tail need it.
        let is_cold = self.active.as_ref().is_none_or(|active| !active.is(segment));
        let (file, position) = (segment.file()?, segment.seek(|point| point.offset <= from)?);
        let evict = |len| is_cold.then(|| file.evict(position, len + INTERVAL));
        evict(max_bytes);
        let entries = self.read(from, max_bytes)?;
        let bytes = entries.iter().map(|entry| entry.head.entry_len()).sum();
        evict(bytes);
        Ok((entries.last().map_or(self.end, |last| last.head.batch.end_offset()), bytes))
    }

    /// The first record that was appended at `time` or later, or else the end.
    pub fn find_append_time(&self, time: Timestamp) -> Result<Offset> {
        let mut segments = self.segments(self.start..self.end);
        let found = match segments.find(|segment| segment.last_append >= time) {
            None => None,
            Some(segment) if segment.first_append >= time => Some(segment.base),
            Some(segment) => {
                let position = segment.seek(|point| point.append_time < time)?;
                let head = segment.scan_heads(position)?.find(|it| it.stamp.append_time >= time)?;
                head.map(|head| head.batch.base_offset)
            }
        };
        Ok(found.unwrap_or(self.end).clamp(self.start, self.end))
    }

    /// The first record whose event time is `time` or later, or else the end.
    pub fn find_event_time(&self, time: Timestamp) -> Result<Offset> {
        for segment in self.segments(self.start..self.end).filter(|it| it.max_event_time >= time) {
            let not_past =
                |point: &Point| point.earlier_max_event_time < time || point.offset <= self.start;
            let mut scanner = segment.scan_heads(segment.seek(not_past)?)?;
            let may_hold = |head: &Head| {
                head.batch.max_event_time >= time && head.batch.end_offset() > self.start
            };
            while let Some(head) = self.find(&mut scanner, may_hold)? {
                let found =
                    self.open(&mut scanner, head, |Record { offset, event_time, .. }| {
                        (offset >= self.start && event_time >= time).then_some(offset)
                    })?;
                if let Some(offset) = found {
                    return Ok(offset.min(self.end));
                }
            }
        }
        Ok(self.end)
    }

    /// The largest event time of any record.
    pub fn max_event_time(&self) -> Result<Option<Timestamp>> {
        let (wanted, mut max) = (self.start..self.end, None);
        for segment in self.segments(wanted.clone()) {
            let is_whole = wanted.start <= segment.base && segment.end <= wanted.end;
            let is_intact = is_whole && !segment.rewritten;
            if is_intact && self.aborts(segment.base..segment.end)?.iter().next().is_none() {
                max = max.max((segment.records > 0).then_some(segment.max_event_time));
                continue;
            }
            let mut scanner = scan_from(segment, wanted.start)?;
            while let Some(head) =
                self.find(&mut scanner, |it| Some(it.batch.max_event_time) > max)?
            {
                self.open(&mut scanner, head, |record| {
                    max = max.max(wanted.contains(&record.offset).then_some(record.event_time));
                    None::<()>
                })?;
            }
        }
        Ok(max)
    }

    /// The first offset that the TTL lets stay, which is the end of the last expired entry. A gap
    /// after that entry is not skipped, because retention and the cleaner do not skip it either, and
    /// all three must arrive at the same start after a crash.
    pub fn start_under_ttl(&self, now: Timestamp, settings: &TopicSettings) -> Result<Offset> {
        let Some(cutoff) = expiry_cutoff(now, settings) else { return Ok(self.start) };
        let touched =
            self.segments(self.start..self.end).take_while(|it| it.first_append <= cutoff);
        let mut start = self.start;
        match touched.last() {
            None => {}
            Some(segment) if segment.last_append <= cutoff => start = segment.end,
            Some(segment) => {
                let position = segment.seek(|point| point.append_time <= cutoff)?;
                segment.scan_heads(position)?.find(|head| {
                    let is_alive = head.stamp.append_time > cutoff;
                    start = if is_alive { start } else { head.batch.end_offset() };
                    is_alive
                })?;
            }
        }
        Ok(start.clamp(self.start, self.end))
    }

    /// The first offset that the size cap lets stay.
    pub fn start_under_cap(&self, settings: &TopicSettings) -> Offset {
        let segments = self.sealed.iter().chain(&self.active).map(|segment| &**segment);
        start_under_cap(segments, settings).unwrap_or(self.start).clamp(self.start, self.end)
    }

    /// The segments that overlap `offsets`.
    pub(super) fn segments(&self, offsets: Range<Offset>) -> impl Iterator<Item = &Segment> {
        let first = self.sealed.partition_point(|segment| segment.end <= offsets.start);
        let active = self.active.iter().filter(move |active| active.end > offsets.start);
        let overlaps = move |segment: &&Segment| segment.base.max(offsets.start) < offsets.end;
        self.sealed[first..].iter().chain(active).take_while(overlaps)
    }

    /// [`Entry::find_record`] on an entry that was read from this view.
    pub(super) fn find_in<T>(
        &self,
        entry: &Entry,
        mut visit: impl FnMut(Record) -> Option<T>,
    ) -> Result<Option<T>> {
        entry.find_record(&self.store, |_, record| visit(record)).map_err(|error| {
            let offsets = entry.head.batch.base_offset..entry.head.batch.end_offset();
            let segment = self.segments(offsets.clone()).next().expect("it came from one");
            scan_from(segment, offsets.start).map_or_else(|cause| cause, |it| it.corrupt(error))
        })
    }

    /// [`Entry::find_record`] on the scanner's next entry.
    pub(super) fn open<T>(
        &self,
        scanner: &mut Scanner,
        head: Head,
        mut visit: impl FnMut(Record) -> Option<T>,
    ) -> Result<Option<T>> {
        let found = scanner.take(head)?.find_record(&self.store, |_, record| visit(record));
        found.map_err(|error| scanner.corrupt(error))
    }
}

/// All of `entries` if there is memory for them, or else the first if there is memory for that.
pub fn affordable(
    mut entries: Vec<Entry>,
    may_use: &mut dyn FnMut(u64) -> bool,
) -> Option<Vec<Entry>> {
    let sizes = || entries.iter().map(|entry| entry.head.entry_len());
    let count = [entries.len(), 1].into_iter().find(|count| may_use(sizes().take(*count).sum()))?;
    entries.truncate(count);
    Some(entries)
}

pub(super) fn scan_from(segment: &Segment, offset: Offset) -> Result<Scanner> {
    if offset <= segment.base {
        return segment.scan_heads(segment.entries().start);
    }
    segment.scan_heads(segment.seek(|point| point.offset <= offset)?)
}
