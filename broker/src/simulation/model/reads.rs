//! Checks a read. Each record must be the one that was written at its offset, and each missing
//! record must have been legitimately removed.

use std::ops::Range;

use tidelog_protocol::batch::Record;
use tidelog_protocol::{Isolation, Result, Timestamp};
use tidelog_storage::log::Entry;

use super::partition_model::StoredBatch;
use super::{PartitionModel, SentRecord, Transactions};
use crate::Fetched;

/// A record that a reader was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadRecord {
    pub offset: u64,
    pub event_time: Timestamp,
    pub append_time: Timestamp,
}

impl PartitionModel {
    /// Checks a read, and returns the records that are visible to its reader.
    pub fn read(
        &mut self,
        fetched: &Fetched,
        isolation: Isolation,
        now: Timestamp,
        transactions: &mut Transactions,
    ) -> Vec<ReadRecord> {
        self.check_bounds(fetched, isolation);
        self.observe_start(fetched.start.0, transactions);
        self.observe_end(fetched.high_watermark.0);
        let (log, Fetched { from, next, aborts, .. }) = (self.log, fetched);
        let expired_at =
            self.settings.ttl.filter(|_| !self.settings.paused).map(|it| now.minus(it));
        let (mut reached, mut last_time, mut seen) = (from.0, Timestamp::MIN, Vec::new());
        for entry in &fetched.entries {
            let (header, stamp) = (&entry.head.batch, &entry.head.stamp);
            let (base, end) = (header.base_offset.0, header.end_offset().0);
            assert!(end > reached && end <= next.0, "7: {log} served offset {base} out of order");
            assert!(stamp.append_time >= last_time, "2: {log}'s append times go back at {base}");
            assert!(Some(stamp.append_time) > expired_at, "3: {log} served {base}, which expired");
            last_time = stamp.append_time;
            if let Some(marker) = stamp.marker {
                assert!(self.at(base).is_none(), "2: {log} has a marker in place of offset {base}");
                let opener = self.at(marker.first.0).map(|it| &it.sent);
                let opener = opener.filter(|it| it.producer.id == header.producer.id);
                let txn = opener.and_then(|it| it.txn);
                let txn = txn.unwrap_or_else(|| panic!("6: {log}'s marker at {base} ends nothing"));
                transactions.record_outcome(txn, marker.commits, "its marker");
                continue;
            }
            let (records, counts) = (self.check_entry(entry), !aborts.cover(header));
            match self.at(base).and_then(|it| it.sent.txn) {
                None => assert!(counts, "6: {log} hides {base}, which is in no transaction"),
                Some(txn) if isolation == Isolation::Committed && header.count > 0 => {
                    transactions.record_outcome(txn, counts, "a committed read");
                }
                Some(_) => {}
            }
            for record in records.into_iter().filter(|record| record.offset >= from.0) {
                self.check_may_be_missing(reached..record.offset, transactions);
                reached = record.offset + 1;
                seen.extend(counts.then_some(record));
            }
        }
        self.check_may_be_missing(reached..next.0, transactions);
        seen
    }

    fn check_bounds(&self, fetched: &Fetched, isolation: Isolation) {
        let Fetched {
            from,
            next,
            start,
            end,
            last_stable: stable,
            high_watermark: committed,
            epoch,
            ..
        } = *fetched;
        let expected_end = if isolation == Isolation::Committed { stable } else { committed };
        let is_ordered = start <= stable && stable <= committed && end == expected_end;
        assert!(is_ordered, "3: {} has {start}, {stable}, {committed} and {end}", self.log);
        let is_within = start <= from && next <= end.max(from) && (next > from || from >= end);
        assert!(is_within, "7: {} served {from}..{next} out of {start}..{end}", self.log);
        assert_eq!(epoch, self.epoch, "2: {} was read in another epoch", self.log);
    }

    fn at(&self, offset: u64) -> Option<&StoredBatch> {
        let index = self.batches.partition_point(|it| it.end() <= offset);
        self.batches.get(index).filter(|it| it.base <= offset)
    }

    /// Checks that `entry` is what is left of the batch that was written there.
    fn check_entry(&mut self, entry: &Entry) -> Vec<ReadRecord> {
        let (log, header, stamp) = (self.log, entry.head.batch, entry.head.stamp);
        let (base, append_time) = (header.base_offset.0, stamp.append_time);
        let Ok(index) = self.batches.binary_search_by_key(&base, |it| it.base) else {
            panic!("4: {log} has a batch at {base} that was refused or lost");
        };
        let stored = &mut self.batches[index];
        let is_timely = match stored.may_be_corrected {
            true => append_time >= stored.written_at,
            false => append_time == *stored.append_time.get_or_insert(append_time),
        };
        assert!(
            (header.producer, header.span) == (stored.sent.producer, stored.sent.count())
                && stamp.epoch == stored.epoch
                && is_timely,
            "2: {log} has {:?} in place of batch {}",
            entry.head,
            stored.sent.serial
        );
        let records = entry.batch().unpack(usize::MAX).expect("9: a batch is served damaged");
        let check = |record: Result<Record>| {
            let record = record.expect("9: a record is damaged");
            let (offset, event_time) = (record.offset.0, record.event_time);
            assert!(stored.sent.holds(offset - base, &record), "2: {log} has changed {offset}");
            ReadRecord { offset, event_time, append_time }
        };
        records.iter().map(check).collect()
    }

    /// The records that were written at `offsets`, with their batches.
    fn records(
        &self,
        offsets: Range<u64>,
    ) -> impl Iterator<Item = (u64, &SentRecord, &StoredBatch)> {
        let first = self.batches.partition_point(|it| it.end() <= offsets.start);
        let all = self.batches[first..].iter().flat_map(|stored| {
            (stored.base..)
                .zip(&stored.sent.records)
                .map(move |(at, content)| (at, content, stored))
        });
        all.skip_while(move |(at, ..)| *at < offsets.start)
            .take_while(move |(at, ..)| *at < offsets.end)
    }

    /// Checks that compaction may have dropped the records at `offsets`.
    pub(super) fn check_may_be_missing(
        &self,
        offsets: Range<u64>,
        transactions: &mut Transactions,
    ) {
        let log = self.log;
        for (offset, content, stored) in self.records(offsets) {
            assert!(self.was_ever_compacted, "1: {log} has lost or skipped offset {offset}");
            let replaces = |(_, later, its): (u64, &SentRecord, &StoredBatch)| {
                later.key == content.key && transactions.may_count(its.sent.txn)
            };
            if content.key.is_some()
                && (content.value.is_none() || self.records(offset + 1..self.end).any(replaces))
            {
                continue;
            }
            let Some(txn) = stored.sent.txn else { panic!("8: {log} has dropped offset {offset}") };
            transactions.record_outcome(txn, false, "a record's absence");
        }
    }

    /// Checks, given all that a committed reader has `seen` below `end`, that no tombstone has gone
    /// before the records that it deleted.
    pub fn check_deletions(&self, seen: &[ReadRecord], end: u64, transactions: &Transactions) {
        let is_seen = |offset| seen.binary_search_by_key(&offset, |it| it.offset).is_ok();
        let Some(first) = seen.first().map(|it| it.offset) else { return };
        for (offset, tombstone, stored) in self.records(first..end) {
            if tombstone.value.is_some() || is_seen(offset) || !transactions.counts(stored.sent.txn)
            {
                continue;
            }
            let mut older = self.records(first..offset);
            let back = older.find(|(at, it, _)| it.key == tombstone.key && is_seen(*at));
            let (log, back) = (self.log, back.map(|(at, ..)| at));
            assert!(back.is_none(), "8: {log} serves {back:?}, whose key {offset} deleted");
        }
    }

    /// Checks that no two of the records `seen` have the same key.
    pub fn check_compacted(&self, seen: &[ReadRecord]) {
        let key_at =
            |it: &ReadRecord| self.records(it.offset..it.offset + 1).next()?.1.key.as_ref();
        let mut keys: Vec<_> = seen.iter().filter_map(key_at).collect();
        keys.sort();
        assert!(keys.is_sorted_by(|a, b| a < b), "11: compacting {} left a key twice", self.log);
    }
}
