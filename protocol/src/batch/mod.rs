//! Batches of records, in Kafka's RecordBatch v2 format.
//!
//! A batch is encoded once, by its producer, and stored and served as those same bytes. It is a
//! [`Header`] and then the records, which are compressed together if at all. A [`Builder`] makes
//! one, [`Batch::parse`] checks its checksum, and [`Batch::unpack`] gives access to its records.

mod builder;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod header;
mod record;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use crate::compression::Contents;
pub use builder::{Builder, NewHeader, Packed};
pub use header::{HEADER_LEN, Header, Producer};
pub use record::{Headers, Record, Records};

use crate::{Compression, Result, Timestamp};
use header::malformed;

/// A batch whose length and checksum are right. The header is kept separate from the body, so that
/// the broker can fill in the base offset without copying the records.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The header. Changing a field that the checksum covers needs [`Batch::new`].
    pub header: Header,
    /// The records, still compressed.
    pub body: Bytes,
}

impl Batch {
    /// Joins a header to a body, and works out the length and the checksum.
    pub fn new(mut header: Header, body: Bytes) -> Batch {
        header.seal(&body);
        Batch { header, body }
    }

    /// Parses `bytes` as exactly one batch, and checks its length and checksum.
    pub fn parse(bytes: Bytes) -> Result<Batch> {
        let header = Header::parse(&bytes)?;
        header.verify(&bytes)?;
        Ok(Batch { header, body: bytes.slice(HEADER_LEN..) })
    }

    /// Decompresses the records, which may grow to at most `limit` bytes.
    pub fn unpack(&self, limit: usize) -> Result<Records> {
        Ok(Records::new(self.header, self.contents(limit)?.records))
    }

    fn contents(&self, limit: usize) -> Result<Contents> {
        match self.header.compression {
            Compression::None => Ok(Contents { records: self.body.clone(), is_portable: true }),
            codec => codec.decompress(&self.body, limit),
        }
    }

    /// Checks that a batch from a producer has records, all well formed and numbered without gaps.
    /// A wrong maximum event time, which some clients send, is corrected.
    /// `visit` is given each record with its index.
    pub fn validate(
        &mut self,
        unpack_limit: usize,
        mut visit: impl FnMut(u32, &Record),
    ) -> Result<Contents> {
        let header = self.header;
        if header.count == 0 || header.count != header.span {
            let Header { count, span, .. } = header;
            return Err(malformed(format_args!("it has {count} records but spans {span} offsets")));
        }
        if header.is_control() || header.has_broker_flags() {
            return Err(malformed("it has attributes that only a broker may set"));
        }
        let mut max_event_time = Timestamp::MIN;
        let contents = self.contents(unpack_limit)?;
        for (index, record) in (0..).zip(Records::new(header, contents.records.clone()).iter()) {
            let record = record?;
            if record.offset != header.base_offset + u64::from(index) {
                return Err(malformed(format_args!("record {index} is numbered out of turn")));
            }
            visit(index, &record);
            max_event_time = max_event_time.max(record.event_time);
        }
        if max_event_time != header.max_event_time {
            self.header.max_event_time = max_event_time;
            self.header.seal(&self.body);
        }
        Ok(contents)
    }

    /// This batch with its own `contents` compressed anew, at one of Kafka's levels for the codec or
    /// at its default. The records, the producer and the sequence stay as they are.
    #[must_use]
    pub fn recompressed(
        &self,
        contents: &Contents,
        codec: Compression,
        level: Option<i32>,
    ) -> Batch {
        let header = Header { compression: codec, ..self.header };
        if codec == Compression::None {
            return Batch::new(header, contents.records.clone());
        }
        let mut body = Vec::new();
        codec.compress(level, &contents.records, &mut body);
        Batch::new(header, body.into())
    }

    /// Makes `time` the event time of every record, as Kafka's `LogAppendTime` does.
    pub fn override_times(&mut self, time: Timestamp) {
        self.header.override_times(time);
        self.header.seal(&self.body);
    }

    /// This batch with only the records that `keep` accepts, each byte for byte at its offset.
    /// The batch spans the same offsets as before, even if no record is left. `records` are its own.
    pub fn retain(self, records: &Records, mut keep: impl FnMut(&Record) -> bool) -> Result<Batch> {
        let mut header = Header { count: 0, max_event_time: Timestamp::MIN, ..self.header };
        let mut kept = Vec::new();
        for record in records.iter() {
            let record = record?;
            if keep(&record) {
                kept.extend_from_slice(record.encoded);
                header.count += 1;
                header.max_event_time = header.max_event_time.max(record.event_time);
            }
        }
        if header.count == self.header.count {
            return Ok(self);
        }
        if header.count == 0 {
            header.compression = Compression::None;
            header.max_event_time = self.header.max_event_time;
        }
        let mut body = Vec::new();
        header.compression.compress(None, &kept, &mut body);
        Ok(Batch::new(header, body.into()))
    }

    /// Copies the header and the body into one buffer.
    pub fn to_bytes(&self) -> Bytes {
        [&self.header.encode()[..], &self.body].concat().into()
    }
}
