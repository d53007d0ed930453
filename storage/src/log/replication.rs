//! Copying entries from a leader's log to a follower's.
//!
//! A follower stores each entry with the offsets, epoch and append time that the leader gave it.
//! The other fields of an entry's header describe the follower's own files.
//!
//! Compaction leaves gaps between a leader's entries, but the tail of a log must have none, because
//! recovery takes a gap there for lost data. So the leader sends empty batches in place of each gap,
//! which the follower's own cleaner later drops. They also carry what the follower would have learnt
//! from the missing entries: where each epoch begins, and the producers' last sequence numbers.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tidelog_config::TopicSettings;
use tidelog_protocol::batch::{Batch, Producer};
use tidelog_protocol::{Offset, Timestamp};

use super::format::Salt;
use super::format::{Head, Stamp};
use super::producers::ProducerTable;
use super::{AppendError, Entry, Log};
use super::{Compacted, LogState};

/// The most offsets that one batch can span.
pub(super) const MAX_SPAN: u64 = i32::MAX as u64;

/// What a follower has to know of the part of its leader's log that it will never be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogBase {
    pub start: Offset,
    pub trimmed_to: Offset,
    pub compacted: Compacted,
}

/// What a follower begins with when it copies its leader's log afresh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogOrigin {
    /// Where its first entry will be. That is below the leader's start if the start lies inside a batch.
    pub offset: Offset,
    /// What it would have learnt from the entries before that.
    pub producers: ProducerTable,
}

impl LogState {
    /// The state of a log that has no entries, and whose next one will be at `origin`.
    pub fn empty_at(LogOrigin { offset, producers }: LogOrigin) -> LogState {
        let mut state = LogState { start: offset, producers, ..LogState::default() };
        state.log_end.offset = offset;
        state
    }
}

impl Log {
    /// What a follower needs besides the entries.
    pub fn base(&self) -> LogBase {
        let (start, trimmed_to) = (self.start, self.trimmed_to());
        LogBase { start, trimmed_to, compacted: self.compacted }
    }

    /// Keeps this follower's start, and its record of purged tombstones, in step with its leader's.
    pub fn follow_base(&mut self, leaders: &LogBase) {
        self.expire(leaders.start.min(self.high_watermark));
        let trimmed_to = leaders.trimmed_to.min(self.high_watermark);
        if trimmed_to > self.next_start {
            self.trim(trimmed_to);
        }
        // This log may have been sent gaps in place of those tombstones.
        let purged_to = leaders.compacted.purged_to.min(self.written.offset);
        if purged_to > self.compacted.purged_to {
            let purged_at = leaders.compacted.purged_at.max(self.compacted.purged_at);
            self.compacted = Compacted { purged_to, purged_at, ..self.compacted };
            self.changed = true;
        }
    }

    /// Turns `entries`, which a read at `from` returned, into entries that cover every offset from
    /// there on.
    pub fn fill_gaps(&self, from: Offset, entries: Vec<Entry>) -> Vec<Entry> {
        let end = entries.last().map_or(from, |last| last.head.batch.end_offset());
        let (mut filled, mut next, mut numbered) = (Vec::new(), from, None);
        for entry in entries {
            let Head { stamp, batch } = entry.head;
            // A follower can end inside an empty batch, which it was sent in other pieces.
            let is_cut = batch.base_offset < next && batch.count == 0;
            let gap_end = if is_cut { batch.end_offset() } else { batch.base_offset };
            while next < gap_end {
                let numbered = numbered.get_or_insert_with(|| self.numbered_batches(from..end));
                let filler = self.filler(next..gap_end, &stamp, numbered);
                next = filler.head.batch.end_offset();
                filled.push(filler);
            }
            next = batch.end_offset();
            filled.extend((!is_cut).then_some(entry));
        }
        filled
    }

    /// The batches among `offsets` by which a producer's retry is recognised, in order.
    fn numbered_batches(&self, offsets: Range<Offset>) -> Vec<NumberedBatch> {
        let mut found = Vec::new();
        for (id, state) in self.producers.iter() {
            let batches = state.batches.iter().filter(|it| offsets.contains(&it.base_offset));
            found.extend(batches.map(|batch| NumberedBatch {
                offsets: batch.base_offset..batch.base_offset + batch.count.into(),
                producer: Producer { id, epoch: state.epoch, sequence: batch.sequence },
                append_time: batch.append_time,
            }));
        }
        found.sort_unstable_by_key(|batch| batch.offsets.start);
        found
    }

    /// An empty batch for the first offsets of `gap`. The entry after the gap has the stamp `after`.
    fn filler(&self, gap: Range<Offset>, after: &Stamp, numbered: &[NumberedBatch]) -> Entry {
        let epoch = self.epochs.at(gap.start).unwrap_or(after.epoch);
        let mut end = gap.end.min(gap.start + MAX_SPAN);
        end = end.min(self.epochs.end_of(epoch).unwrap_or(end));
        let (mut producer, mut append_time) = (Producer::NONE, after.append_time);
        let upcoming = &numbered[numbered.partition_point(|it| it.offsets.start < gap.start)..];
        if let Some(batch) = upcoming.first().filter(|batch| batch.offsets.start < gap.end) {
            append_time = append_time.min(batch.append_time);
            if batch.offsets.start == gap.start {
                (producer, end) = (batch.producer, end.min(batch.offsets.end));
            } else {
                end = end.min(batch.offsets.start);
            }
        }
        let Batch { mut header, body } = Batch::gap(end.since(gap.start) as u32);
        header.producer = producer;
        let mut batch = Batch::new(header, body);
        let stamp = Stamp { epoch, append_time, marker: None, ..*after };
        stamp.place(&mut batch, gap.start);
        Entry { head: Head::of(stamp, &batch), bytes: batch.to_bytes() }
    }

    /// Checks that a leader's entry can be the next of this log. The error says why it cannot.
    pub fn check_next(&self, Entry { head, bytes }: &Entry) -> Result<(), String> {
        let (offset, epoch) = (head.batch.base_offset, head.stamp.epoch);
        let (end, last, leaders) = (self.written.offset, self.epochs.last(), self.epoch);
        if offset != end {
            return Err(format!("it begins at {offset}, and the log ends at {end}"));
        }
        if !(last..=leaders).contains(&epoch) {
            return Err(format!(
                "its epoch {epoch} is not between the last entry's {last} and the leader's {leaders}"
            ));
        }
        let is_whole = bytes.len() == head.batch.batch_len()
            && head.batch.verify(bytes).is_ok()
            && head.stamp.marker.is_some() == head.batch.is_control();
        if is_whole { Ok(()) } else { Err("its batch does not match its header".to_owned()) }
    }

    /// Appends a leader's entry that has passed [`Log::check_next`].
    pub fn append_replicated(
        &mut self,
        entry: &Entry,
        settings: &TopicSettings,
    ) -> Result<(), AppendError> {
        let stamp = entry.head.stamp;
        // The leader has found that its clock was ahead when it stamped the earlier entries.
        if stamp.append_time < self.written.append_time {
            self.lower_append_times(stamp.append_time);
        }
        self.append_stamped(stamp, &entry.batch(), settings).map(drop)
    }
}

struct NumberedBatch {
    offsets: Range<Offset>,
    producer: Producer,
    append_time: Timestamp,
}

/// Between nodes, an entry is its head, as a file would hold it, and its batch.
impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let head = Bytes::copy_from_slice(&self.head.encode(Salt(0), 0));
        (head, &self.bytes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Entry, D::Error> {
        let (head, bytes) = <(Bytes, Bytes)>::deserialize(deserializer)?;
        let head = Head::parse(&head, Salt(0), 0).filter(|it| it.batch.batch_len() == bytes.len());
        let head = head.ok_or_else(|| de::Error::custom("an entry's head is not sound"))?;
        Ok(Entry { head, bytes })
    }
}
