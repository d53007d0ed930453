//! A batch's header: 61 bytes, big-endian.
//!
//! ```text
//!  0  base offset     i64   set by the broker
//!  8  length          i32   of everything after this field
//! 12  leader epoch    i32   set by the broker
//! 16  magic           i8    2
//! 17  checksum        u32   CRC-32C of everything after this field
//! 21  attributes      i16   bits 0-2 codec, 3 broker's time, 4 transactional, 5 control, 6 horizon
//! 23  last delta      i32   the offsets spanned, less one
//! 27  base time       i64   what the records' times are relative to
//! 35  max time        i64
//! 43  producer id     i64   -1 if there is none
//! 51  producer epoch  i16
//! 53  base sequence   i32
//! 57  record count    i32
//! ```

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use crate::{Compression, Error, ErrorKind, Offset, Result, Timestamp};

/// The size of a batch's header.
pub const HEADER_LEN: usize = 61;

const MAGIC: u8 = 2;
const MAGIC_AT: usize = 16;
const CHECKSUMMED_FROM: usize = 21;
/// The length field counts from the end of itself.
const UNCOUNTED_LEN: u32 = 12;

const CODEC_BITS: u16 = 0b111;
const BROKER_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;
const DELETE_HORIZON: u16 = 1 << 6;

pub(super) fn malformed(reason: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidBatch.because(format!("malformed batch: {reason}"))
}

/// A batch's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The first offset that the batch spans. The checksum does not cover it.
    pub base_offset: Offset,
    /// The leader epoch in which the batch was stored. The checksum does not cover it.
    pub epoch: i32,
    /// How the records are compressed.
    pub compression: Compression,
    /// How many offsets the batch spans. Compaction leaves this as it was.
    pub span: u32,
    /// How many records the batch holds.
    pub count: u32,
    /// The largest event time among the records.
    pub max_event_time: Timestamp,
    /// The producer that wrote the batch.
    pub producer: Producer,
    pub(super) base_time: Timestamp,
    pub(super) flags: u16,
    pub(super) len: u32,
    pub(super) checksum: u32,
}

/// The fields by which a broker can tell a retry from a new batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// The id that the broker gave the producer.
    pub id: i64,
    /// The producer's epoch. A higher epoch fences all lower ones of the same id.
    pub epoch: i16,
    /// The number of the batch's first record among all that the producer sent to the partition.
    pub sequence: i32,
}

impl Producer {
    /// What a producer without an id sends.
    pub const NONE: Producer = Producer { id: -1, epoch: -1, sequence: -1 };

    /// A producer without a sequence number, for batches that the broker writes on its behalf.
    pub(super) fn unnumbered(id: i64, epoch: i16) -> Producer {
        Producer { id, epoch, ..Producer::NONE }
    }

    /// The same producer, `records` further on. Sequences wrap from 2³¹−1 to 0.
    #[must_use]
    pub fn after(self, records: u32) -> Producer {
        Producer { sequence: self.sequence.wrapping_add_unsigned(records) & i32::MAX, ..self }
    }
}

impl Header {
    /// Reads the header at the front of `bytes`, without looking at the checksum.
    pub fn parse(bytes: &[u8]) -> Result<Header> {
        // Older formats have shorter headers, and the magic byte in the same place.
        if let Some(magic) = bytes.get(MAGIC_AT).filter(|&&magic| magic != MAGIC) {
            return Err(malformed(format!("its format is version {magic}, not RecordBatch v2")));
        }
        let Some(mut fields) = bytes.get(..HEADER_LEN) else {
            let len = bytes.len();
            return Err(malformed(format_args!("{len} bytes are too few for its header")));
        };
        let (base_offset, len, epoch) = (fields.get_i64(), fields.get_i32(), fields.get_i32());
        let (_magic, checksum, attributes) = (fields.get_u8(), fields.get_u32(), fields.get_u16());
        let (last_delta, base_time, max_time) =
            (fields.get_i32(), fields.get_i64(), fields.get_i64());
        let producer =
            Producer { id: fields.get_i64(), epoch: fields.get_i16(), sequence: fields.get_i32() };
        let count = fields.get_i32();
        if len < 0 || last_delta < 0 || count < 0 {
            return Err(malformed("its length, last offset or record count is negative"));
        }
        let codec = usize::from(attributes & CODEC_BITS);
        let Some(&compression) = Compression::ALL.get(codec) else {
            return Err(malformed(format_args!("it names the unknown codec {codec}")));
        };
        Ok(Header {
            // A producer may leave anything here.
            base_offset: Offset(base_offset.max(0) as u64),
            epoch,
            compression,
            span: last_delta as u32 + 1,
            count: count as u32,
            max_event_time: Timestamp(max_time),
            producer,
            base_time: Timestamp(base_time),
            flags: attributes & !CODEC_BITS,
            len: len as u32 + UNCOUNTED_LEN,
            checksum,
        })
    }

    /// Checks that `bytes`, which begin with this header, have its length and its checksum.
    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        if bytes.len() != self.batch_len() {
            let (said, actual) = (self.len, bytes.len());
            return Err(malformed(format!("its header says {said} bytes, but it has {actual}")));
        }
        if crc_fast::crc32_iscsi(&bytes[CHECKSUMMED_FROM..]) != self.checksum {
            return Err(malformed("its checksum does not match its contents"));
        }
        Ok(())
    }

    /// The header's bytes.
    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        let mut out = &mut bytes[..];
        out.put_u64(self.base_offset.0);
        out.put_u32(self.len - UNCOUNTED_LEN);
        out.put_i32(self.epoch);
        out.put_u8(MAGIC);
        out.put_u32(self.checksum);
        out.put_u16(self.flags | self.compression as u16);
        out.put_u32(self.span - 1);
        out.put_i64(self.base_time.0);
        out.put_i64(self.max_event_time.0);
        out.put_i64(self.producer.id);
        out.put_i16(self.producer.epoch);
        out.put_i32(self.producer.sequence);
        out.put_u32(self.count);
        bytes
    }

    /// Sets the length and the checksum for this header followed by `body`.
    pub(super) fn seal(&mut self, body: &[u8]) {
        self.len = u32::try_from(HEADER_LEN + body.len()).expect("a batch is under 4 GiB");
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.encode()[CHECKSUMMED_FROM..]);
        digest.update(body);
        self.checksum = digest.finalize() as u32;
    }

    /// The size of the whole batch, this header included.
    pub fn batch_len(&self) -> usize {
        self.len as usize
    }

    /// The offset after the last one that the batch spans.
    pub fn end_offset(&self) -> Offset {
        self.base_offset + u64::from(self.span)
    }

    /// Whether the batch belongs to a transaction.
    pub fn is_transactional(&self) -> bool {
        self.flags & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker for readers, and not a producer's records.
    pub fn is_control(&self) -> bool {
        self.flags & CONTROL != 0
    }

    pub(super) fn override_times(&mut self, time: Timestamp) {
        self.flags |= BROKER_TIME;
        self.max_event_time = time;
    }

    pub(super) fn has_broker_flags(&self) -> bool {
        self.flags & (BROKER_TIME | DELETE_HORIZON) != 0
    }

    /// The event time of a record whose time delta is `delta`.
    #[inline]
    pub(super) fn event_time(&self, delta: i64) -> Timestamp {
        if self.flags & BROKER_TIME == 0 {
            Timestamp(self.base_time.0.wrapping_add(delta))
        } else {
            self.max_event_time
        }
    }
}
