//! A segment's index. It has a point for about every 16 KiB of the segment, which serves searches
//! by offset, append time and event time alike. It also lists the transactions whose abort markers
//! the segment holds.
//!
//! Indexes are caches: deleting or damaging one changes how long a read takes, never its result.
//!
//! ```text
//! file    point*  abort*  point count u32  segment length u64  segment salt u32  checksum u32
//! point   position u64  base offset u64  append time i64
//!         and of the entries before it: largest event time i64  records u64
//! abort   producer id i64  first offset u64  marker's offset u64
//! ```

use bytes::{Buf, BufMut, Bytes};
use tidelog_protocol::{Offset, Timestamp};

use super::format::{Aborted, Head, Salt};
use super::summary::Summary;

/// The least distance between two points, and so about the most that a look-up has to scan.
pub const INTERVAL: u64 = 16 << 10;

const POINT_LEN: usize = 40;
const ABORT_LEN: usize = 24;
const TRAILER_LEN: usize = 20;

/// Where an entry begins. Each field rises from point to point, so any of them can be searched.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub position: u64,
    pub offset: Offset,
    pub append_time: Timestamp,
    /// The largest event time among the segment's earlier entries.
    pub earlier_max_event_time: Timestamp,
    pub earlier_records: u64,
}

impl Point {
    fn parse(bytes: &[u8; POINT_LEN]) -> Point {
        let mut fields = &bytes[..];
        Point {
            position: fields.get_u64_le(),
            offset: Offset(fields.get_u64_le()),
            append_time: Timestamp(fields.get_i64_le()),
            earlier_max_event_time: Timestamp(fields.get_i64_le()),
            earlier_records: fields.get_u64_le(),
        }
    }
}

/// An index in its encoded form, whether it is growing, mapped or borrowed.
#[derive(Clone, Default)]
pub struct Index<B> {
    points: B,
    aborts: B,
}

impl Index<Vec<u8>> {
    /// Adds an entry to the index. `so_far` is the segment's summary before that entry.
    pub fn push(&mut self, so_far: &Summary, head: &Head) {
        let Index { points, aborts } = self;
        let last = points.last_chunk().map_or(0, |last| Point::parse(last).position);
        if so_far.len >= last + INTERVAL {
            points.put_u64_le(so_far.len);
            points.put_u64_le(head.batch.base_offset.0);
            points.put_i64_le(head.stamp.append_time.0);
            points.put_i64_le(so_far.max_event_time.0);
            points.put_u64_le(so_far.records);
        }
        if let Some(aborted) = Aborted::by(head) {
            aborts.put_i64_le(aborted.producer_id);
            aborts.put_u64_le(aborted.first.0);
            aborts.put_u64_le(aborted.marker.0);
        }
    }

    /// The index file of the segment with this salt and length.
    pub fn encode(&self, salt: Salt, segment_len: u64) -> Bytes {
        let mut file = [&self.points[..], &self.aborts].concat();
        file.put_u32_le((self.points.len() / POINT_LEN) as u32);
        file.put_u64_le(segment_len);
        file.put_u32_le(salt.0);
        file.put_u32_le(crc32fast::hash(&file));
        file.into()
    }
}

impl Index<Bytes> {
    /// The index in `file`, if it is whole and was made for the segment with this salt and length.
    pub fn parse(mut file: Bytes, salt: Salt, segment_len: u64) -> Option<Index<Bytes>> {
        let (covered, checksum) = file.split_last_chunk()?;
        if crc32fast::hash(covered).to_le_bytes() != *checksum {
            return None;
        }
        let mut trailer = file.split_off(file.len().checked_sub(TRAILER_LEN)?);
        let points_len = trailer.get_u32_le() as usize * POINT_LEN;
        let is_its = trailer.get_u64_le() == segment_len && trailer.get_u32_le() == salt.0;
        (is_its && points_len <= file.len())
            .then(|| Index { points: file.split_to(points_len), aborts: file })
    }
}

impl<B: AsRef<[u8]>> Index<B> {
    pub fn borrowed(&self) -> Index<&[u8]> {
        Index { points: self.points.as_ref(), aborts: self.aborts.as_ref() }
    }

    /// The last point that is `not_past` the target.
    pub fn seek(&self, not_past: impl Fn(&Point) -> bool) -> Option<Point> {
        let (points, _) = self.points.as_ref().as_chunks();
        let passed = points.partition_point(|point| not_past(&Point::parse(point)));
        points[..passed].last().map(Point::parse)
    }

    /// The aborted transactions whose markers lie at `offset` or later, in the markers' order.
    pub fn aborts_from(&self, offset: Offset) -> impl Iterator<Item = Aborted> {
        let parse = |bytes: &[u8; ABORT_LEN]| {
            let mut fields = &bytes[..];
            Aborted {
                producer_id: fields.get_i64_le(),
                first: Offset(fields.get_u64_le()),
                marker: Offset(fields.get_u64_le()),
            }
        };
        let (aborts, _) = self.aborts.as_ref().as_chunks();
        aborts[aborts.partition_point(|it| parse(it).marker < offset)..].iter().map(parse)
    }
}
