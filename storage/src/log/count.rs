//! Counting a view's records. Compaction, markers and aborts make them fewer than their offsets.

use std::ops::Range;

use tidelog_protocol::{Offset, Timestamp};

use super::format::Head;
use super::scan::Scanner;
use super::view::scan_from;
use super::{Segment, View};
use crate::disk::Result;

impl View {
    /// How many records have these offsets.
    pub fn count(&self, offsets: Range<Offset>) -> Result<u64> {
        let offsets = offsets.start.max(self.start)..offsets.end.min(self.end);
        let mut count = 0;
        for segment in self.segments(offsets.clone()) {
            count += self.count_below(segment, offsets.end)?;
            count -= self.count_below(segment, offsets.start)?;
            let part = offsets.start.max(segment.base)..offsets.end.min(segment.end);
            let aborts = self.aborts(part.clone())?;
            for stretch in aborts.stretches(&part) {
                let scanner = scan_from(segment, stretch.start)?;
                count -= self.count_on(scanner, &stretch, |head| aborts.cover(&head.batch))?;
            }
        }
        Ok(count)
    }

    /// When the first record at `from` or later was appended.
    pub fn next_append_time(&self, from: Offset) -> Result<Option<Timestamp>> {
        let is_ahead = |head: &Head| head.batch.end_offset() > from;
        for segment in self.segments(from..self.end) {
            let mut scanner = scan_from(segment, from)?;
            while let Some(head) = self.find(&mut scanner, is_ahead)? {
                if head.batch.base_offset >= self.end {
                    return Ok(None);
                }
                if self.count_in(&mut scanner, head, &(from..self.end))? > 0 {
                    return Ok(Some(head.stamp.append_time));
                }
            }
        }
        Ok(None)
    }

    /// How many of the segment's records lie below `end`, aborted or not.
    fn count_below(&self, segment: &Segment, end: Offset) -> Result<u64> {
        let (spanned, wanted) = (segment.base..segment.end, Offset(0)..end);
        if let Some(count) = count_without_reading(spanned, segment.records, &wanted) {
            return Ok(count);
        }
        let point = segment.last_point(|point| point.offset <= end)?;
        let (position, earlier) =
            point.map_or((segment.entries().start, 0), |it| (it.position, it.earlier_records));
        Ok(earlier + self.count_on(segment.scan_heads(position)?, &wanted, |_| true)?)
    }

    /// Counts the records with these offsets in the `chosen` entries that the scanner has left.
    fn count_on(
        &self,
        mut scanner: Scanner,
        offsets: &Range<Offset>,
        chosen: impl Fn(&Head) -> bool,
    ) -> Result<u64> {
        let is_past = |head: &Head| head.batch.base_offset >= offsets.end;
        let mut count = 0;
        while let Some(head) =
            scanner.find(|it| is_past(it) || chosen(it))?.filter(|it| !is_past(it))
        {
            count += self.count_in(&mut scanner, head, offsets)?;
        }
        Ok(count)
    }

    /// Counts the records of the scanner's next entry that have these offsets, and moves past it.
    fn count_in(&self, scanner: &mut Scanner, head: Head, offsets: &Range<Offset>) -> Result<u64> {
        let spanned = head.batch.base_offset..head.batch.end_offset();
        if let Some(count) = count_without_reading(spanned, head.records(), offsets) {
            scanner.skip(&head);
            return Ok(count);
        }
        let mut count = 0;
        self.open(scanner, head, |record| {
            count += u64::from(offsets.contains(&record.offset));
            None::<()>
        })?;
        Ok(count)
    }
}

/// How many of `records`, which lie somewhere in `spanned`, are `wanted`, if that can be told.
fn count_without_reading(
    spanned: Range<Offset>,
    records: u64,
    wanted: &Range<Offset>,
) -> Option<u64> {
    let span = spanned.end.since(spanned.start);
    let overlap = spanned.end.min(wanted.end).since(spanned.start.max(wanted.start));
    (overlap == 0 || overlap == span || records == 0 || records == span)
        .then_some(overlap.min(records))
}
