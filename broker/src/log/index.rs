//! A segment's sparse index, by offset, append time and event time at once.
//!
//! Indexes are caches: deleting or damaging one changes how long a read takes, never its result.
//!
//! ```text
//! file    point*  segment length u64  segment salt u32  checksum u32
//! point   position u64  base offset u64  append time i64  largest event time before it i64
//! ```

use bytes::{Buf, BufMut, Bytes};
use tidelog_protocol::{Offset, Timestamp};

use super::format::{FILE_HEADER_LEN, Salt};

/// The least distance between two points, and so about the most that a look-up has to scan.
pub const INTERVAL: u64 = 16 << 10;

const POINT_LEN: usize = 32;
const TRAILER_LEN: usize = 16;

/// Where an entry begins. Each field rises from point to point, so any of them can be searched.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub position: u64,
    pub offset: Offset,
    pub append_time: Timestamp,
    /// Over all of the segment's earlier entries.
    pub earlier_max_event_time: Timestamp,
}

impl Point {
    fn parse(bytes: &[u8; POINT_LEN]) -> Point {
        let mut fields = &bytes[..];
        Point {
            position: fields.get_u64_le(),
            offset: Offset(fields.get_u64_le()),
            append_time: Timestamp(fields.get_i64_le()),
            earlier_max_event_time: Timestamp(fields.get_i64_le()),
        }
    }
}

/// Adds `point` to `points`, if it is far enough from the last one.
pub fn offer(points: &mut Vec<u8>, point: Point) {
    let last = points.last_chunk().map_or(0, |last| Point::parse(last).position);
    if point.position >= last + INTERVAL {
        points.put_u64_le(point.position);
        points.put_u64_le(point.offset.0);
        points.put_i64_le(point.append_time.0);
        points.put_i64_le(point.earlier_max_event_time.0);
    }
}

/// The position of the last point that is `not_past` the target, or else that of the first entry.
pub fn seek(points: &[u8], not_past: impl Fn(&Point) -> bool) -> u64 {
    let (points, _) = points.as_chunks();
    let passed = points.partition_point(|point| not_past(&Point::parse(point)));
    points[..passed].last().map_or(FILE_HEADER_LEN as u64, |point| Point::parse(point).position)
}

/// What follows `points` in the index file of the segment with this salt and length.
pub fn trailer(points: &[u8], salt: Salt, segment_len: u64) -> [u8; TRAILER_LEN] {
    let mut bytes = [0; TRAILER_LEN];
    let mut out = &mut bytes[..];
    out.put_u64_le(segment_len);
    out.put_u32_le(salt.0);
    out.put_u32_le(crc32fast::hash(points));
    bytes
}

/// The points in `file`, if it is whole and was made for the segment with this salt and length.
pub fn parse(file: Bytes, salt: Salt, segment_len: u64) -> Option<Bytes> {
    let (points, stored) = file.split_last_chunk()?;
    (*stored == trailer(points, salt, segment_len)).then(|| file.slice(..points.len()))
}
