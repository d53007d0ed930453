//! Encodes records straight into the buffer that goes on the wire.

use bytes::Bytes;

use super::header::{CONTROL, TRANSACTIONAL};
use super::{Batch, HEADER_LEN, Header, Producer};
use crate::{Compression, Offset, Result, Timestamp, varint};

/// A record's header as a [`Builder`] takes it: a name, and a value or null.
pub type NewHeader<'a> = (&'a str, Option<&'a [u8]>);

/// Encodes records into a new batch.
#[derive(Debug)]
pub struct Builder {
    /// Room for the header, and then the records.
    buffer: Vec<u8>,
    count: u32,
    base_time: Timestamp,
    max_event_time: Timestamp,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::with_capacity(0)
    }
}

impl Builder {
    /// The most that a record's framing adds to its key and value, and each header's to its own.
    pub const MAX_RECORD_OVERHEAD: usize = 36;

    /// An empty batch that can grow to `bytes` without reallocating.
    pub fn with_capacity(bytes: usize) -> Builder {
        let mut buffer = Vec::with_capacity(bytes.max(HEADER_LEN));
        buffer.resize(HEADER_LEN, 0);
        Builder { buffer, count: 0, base_time: Timestamp(0), max_event_time: Timestamp::MIN }
    }

    /// How many records the batch holds.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Adds a record.
    #[inline]
    pub fn push<'a>(
        &mut self,
        event_time: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = NewHeader<'a>> + Clone,
    ) {
        if self.count == 0 {
            self.base_time = event_time;
        }
        let time_delta = event_time.0.wrapping_sub(self.base_time.0);
        let (mut header_count, mut len) = (0, 1 + nullable_len(key) + nullable_len(value));
        for (name, value) in headers.clone() {
            header_count += 1;
            len += nullable_len(Some(name.as_bytes())) + nullable_len(value);
        }
        len += varint::len(time_delta) + varint::len(self.count.into()) + varint::len(header_count);

        let out = &mut self.buffer;
        out.reserve(varint::len(len as i64) + len);
        varint::put(out, len as i64);
        out.push(0);
        varint::put(out, time_delta);
        varint::put(out, self.count.into());
        put_nullable(out, key);
        put_nullable(out, value);
        varint::put(out, header_count);
        for (name, value) in headers {
            put_nullable(out, Some(name.as_bytes()));
            put_nullable(out, value);
        }
        self.count += 1;
        self.max_event_time = self.max_event_time.max(event_time);
    }

    /// Compresses the records. Those that the codec would not shrink stay as they are, so the
    /// result is never larger than [`Builder::size`].
    ///
    /// # Panics
    /// If there are no records.
    pub fn pack(self, mut compression: Compression) -> Packed {
        assert!(self.count > 0, "a new batch holds at least one record");
        let mut buffer = self.buffer;
        if compression != Compression::None {
            let mut packed = vec![0; HEADER_LEN];
            compression.compress(None, &buffer[HEADER_LEN..], &mut packed);
            if packed.len() < buffer.len() {
                buffer = packed;
            } else {
                compression = Compression::None;
            }
        }
        let header = Header {
            base_offset: Offset(0),
            epoch: -1,
            compression,
            span: self.count,
            count: self.count,
            max_event_time: self.max_event_time,
            producer: Producer::NONE,
            base_time: self.base_time,
            flags: 0,
            len: 0,
            checksum: 0,
        };
        Packed { header, buffer }
    }

    /// [`Builder::pack`] and then [`Packed::finish`].
    pub fn finish(self, compression: Compression, producer: Producer) -> Bytes {
        self.pack(compression).finish(producer)
    }

    /// The finished batch, uncompressed and from no producer.
    ///
    /// # Panics
    /// If there are no records.
    pub fn into_batch(self) -> Batch {
        self.pack(Compression::None).into_batch(Producer::NONE)
    }
}

impl Batch {
    /// This batch as part of a producer's transaction, with no sequence number.
    #[must_use]
    pub fn in_transaction(self, producer_id: i64, epoch: i16) -> Batch {
        let (flags, producer) =
            (self.header.flags | TRANSACTIONAL, Producer::unnumbered(producer_id, epoch));
        Batch::new(Header { flags, producer, ..self.header }, self.body)
    }

    /// A batch without records, which moves a reader past `span` offsets.
    pub fn gap(span: u32) -> Batch {
        let mut builder = Builder::default();
        builder.push(Timestamp(-1), None, None, std::iter::empty());
        let header = Header { span, count: 0, ..builder.pack(Compression::None).header };
        Batch::new(header, Bytes::new())
    }

    /// The control batch that ends a producer's transaction in one partition.
    pub fn marker(producer_id: i64, epoch: i16, commits: bool, time: Timestamp) -> Batch {
        // The key and the value each begin with a 16-bit version. The key then holds the outcome,
        // and the value holds the coordinator's epoch, which is always 0.
        let (key, value) = ([0, 0, 0, commits.into()], [0; 6]);
        let mut builder = Builder::default();
        builder.push(time, Some(&key), Some(&value), std::iter::empty());
        let mut packed = builder.pack(Compression::None);
        packed.header.flags |= TRANSACTIONAL | CONTROL;
        packed.into_batch(Producer::unnumbered(producer_id, epoch))
    }
}

/// A batch that lacks only its producer, and so its checksum.
#[derive(Debug)]
pub struct Packed {
    header: Header,
    /// Room for the header, and then the records.
    buffer: Vec<u8>,
}

impl Packed {
    /// Takes a finished batch apart again, so that it can be given another producer.
    pub fn reopen(bytes: Bytes) -> Result<Packed> {
        Ok(Packed { header: Header::parse(&bytes)?, buffer: bytes.into() })
    }

    /// How many records the batch holds.
    pub fn count(&self) -> u32 {
        self.header.count
    }

    /// Makes the batch part of its producer's transaction.
    #[must_use]
    pub fn in_transaction(mut self) -> Packed {
        self.header.flags |= TRANSACTIONAL;
        self
    }

    fn into_batch(self, producer: Producer) -> Batch {
        Batch::new(Header { producer, ..self.header }, Bytes::from(self.buffer).slice(HEADER_LEN..))
    }

    /// The batch's bytes.
    pub fn finish(self, producer: Producer) -> Bytes {
        let Packed { mut header, mut buffer } = self;
        header.producer = producer;
        header.seal(&buffer[HEADER_LEN..]);
        buffer[..HEADER_LEN].copy_from_slice(&header.encode());
        buffer.into()
    }
}

#[inline]
fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
