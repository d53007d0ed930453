//! The bytes of a segment file: a file header, and then entries. Numbers are little-endian.
//!
//! ```text
//! file header                          entry
//!  0  magic        "TIDELOG\0"          0  checksum     u32
//!  8  version      u32                  4  kind         u8    see below
//! 12  partition    u32                  5  flags        u8    1: `cleaned at` is set
//! 16  topic        UUID                 6  zero         u16
//! 32  base offset  u64                  8  length       u32   of the batch
//! 40  salt         u32                 12  span         u32   offsets
//! 44  salt again   u32                 16  base offset  u64
//! 48  zero         12 bytes            24  append time  i64
//! 60  checksum     u32                 32  epoch        u64
//!                                      40  index        u64   counts the log's entries
//!                                      48  synced       u64   how many were durable by then
//!                                      56  cleaned at   i64
//!                                      64  the batch
//! ```
//!
//! The kind is 1 for records, 2 for a commit marker and 3 for an abort marker. In a marker, the base
//! offset is that of its transaction's first batch.
//!
//! An entry's checksum covers the file's salt, the entry's position, the rest of its header and the
//! batch's header, whose own checksum covers the records. The salt is random and never leaves the
//! broker, so nothing that a producer puts in a record can pass for an entry.

use std::path::Path;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::{self, Batch};
use tidelog_protocol::{Offset, Timestamp};
use uuid::Uuid;

use super::LogId;
use crate::disk::{Error, Result};

pub const FILE_HEADER_LEN: usize = 64;
const ENTRY_HEADER_LEN: usize = 64;
/// An entry's header and its batch's, which are written, read and checked as one.
pub const HEAD_LEN: usize = ENTRY_HEADER_LEN + batch::HEADER_LEN;

pub const MAGIC: &[u8; 8] = b"TIDELOG\0";
/// The version of new files. A segment has the same layout in every version so far.
const VERSION: u32 = 2;
const SALT_AT: usize = 40;
const KIND_RECORDS: u8 = 1;
const KIND_COMMIT: u8 = 2;
const KIND_ABORT: u8 = 3;
const FLAG_CLEANED: u8 = 1;

/// Makes one file's checksums unlike any other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub log: LogId,
    pub base_offset: Offset,
    pub salt: Salt,
}

impl FileHeader {
    pub fn encode(&self) -> [u8; FILE_HEADER_LEN] {
        self.encode_as(VERSION)
    }

    fn encode_as(&self, version: u32) -> [u8; FILE_HEADER_LEN] {
        let mut bytes = [0; FILE_HEADER_LEN];
        let (out, checksum) = bytes.split_last_chunk_mut::<4>().expect("long enough");
        let fields = &mut &mut *out;
        fields.put_slice(MAGIC);
        fields.put_u32_le(version);
        fields.put_u32_le(self.log.partition);
        fields.put_u128(self.log.topic.as_u128());
        fields.put_u64_le(self.base_offset.0);
        fields.put_u32_le(self.salt.0);
        fields.put_u32_le(self.salt.0);
        *checksum = crc32fast::hash(out).to_le_bytes();
        bytes
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<FileHeader> {
        let sound = bytes.get(..FILE_HEADER_LEN).and_then(|header| {
            let (fields, checksum) = header.split_last_chunk()?;
            let is_intact = crc32fast::hash(fields).to_le_bytes() == *checksum;
            fields.strip_prefix(MAGIC).filter(|_| is_intact)
        });
        let mut fields = sound.ok_or_else(|| Error::corrupt(path, 0, "its header is not sound"))?;
        let version = fields.get_u32_le();
        if version > VERSION {
            return Err(Error::NewerFormat { path: path.to_owned(), version });
        }
        let (partition, topic) = (fields.get_u32_le(), Uuid::from_u128(fields.get_u128()));
        let (base_offset, salt) = (Offset(fields.get_u64_le()), Salt(fields.get_u32_le()));
        Ok(FileHeader { log: LogId { topic, partition }, base_offset, salt })
    }

    /// Whether a damaged header has either this one's log and base offset, or its checksum.
    pub fn resembles(&self, bytes: &[u8]) -> bool {
        (1..=VERSION).map(|version| self.encode_as(version)).any(|own| {
            let parts = [12..SALT_AT, FILE_HEADER_LEN - 4..FILE_HEADER_LEN];
            parts.into_iter().any(|part| bytes.get(part.clone()) == Some(&own[part]))
        })
    }

    /// The salts that a possibly damaged header may stand for. The header has two copies, so that
    /// one flipped bit cannot hide the entries that would show the file to have been synced.
    pub fn possible_salts(bytes: &[u8]) -> Vec<Salt> {
        let (copies, _) = bytes.get(SALT_AT..SALT_AT + 8).unwrap_or_default().as_chunks();
        let mut salts: Vec<_> = copies.iter().map(|salt| Salt(u32::from_le_bytes(*salt))).collect();
        salts.dedup();
        salts
    }
}

/// What the log adds to a batch. The append time, the epoch and the marker come from the leader, and
/// are the same on every replica. The other fields describe one replica's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub append_time: Timestamp,
    pub epoch: u64,
    /// How many entries the log had before this one.
    pub index: u64,
    /// How many of the log's entries were durable when this one was written. Recovery uses this to
    /// tell damage from a torn tail.
    pub synced: u64,
    /// When the grace period of the entry's tombstones, or of the marker, began. Compaction sets
    /// this when it first keeps a tombstone, or finds that a marker's records are gone.
    pub cleaned_at: Option<Timestamp>,
    pub marker: Option<Marker>,
}

impl Stamp {
    /// Writes `offset` and this stamp's epoch into the header of `batch`, where clients read them.
    pub(super) fn place(&self, batch: &mut Batch, offset: Offset) {
        batch.header.base_offset = offset;
        batch.header.epoch = i32::try_from(self.epoch).unwrap_or(i32::MAX);
    }
}

/// The end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub commits: bool,
    /// Where the transaction began.
    pub first: Offset,
}

/// An aborted transaction: the producer's transactional batches from `first` up to `marker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Aborted {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
}

impl Aborted {
    /// The transaction that `head` aborts, if it is such a marker.
    pub fn by(Head { stamp, batch }: &Head) -> Option<Aborted> {
        let Marker { first, .. } = stamp.marker.filter(|marker| !marker.commits)?;
        Some(Aborted { producer_id: batch.producer.id, first, marker: batch.base_offset })
    }
}

/// An entry without its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub stamp: Stamp,
    pub batch: batch::Header,
}

impl Head {
    pub fn of(stamp: Stamp, batch: &Batch) -> Head {
        Head { stamp, batch: batch.header }
    }

    /// How many records the entry holds for readers. A marker holds none.
    pub fn records(&self) -> u64 {
        if self.stamp.marker.is_some() { 0 } else { self.batch.count.into() }
    }

    pub fn entry_len(&self) -> u64 {
        (ENTRY_HEADER_LEN + self.batch.batch_len()) as u64
    }

    pub fn encode(&self, salt: Salt, position: u64) -> [u8; HEAD_LEN] {
        let Head { stamp, batch } = self;
        let mut bytes = [0; HEAD_LEN];
        let mut out = &mut bytes[4..];
        let (kind, offset) = match stamp.marker {
            None => (KIND_RECORDS, batch.base_offset),
            Some(Marker { commits, first }) => {
                (if commits { KIND_COMMIT } else { KIND_ABORT }, first)
            }
        };
        out.put_slice(&[kind, stamp.cleaned_at.map_or(0, |_| FLAG_CLEANED), 0, 0]);
        out.put_u32_le(batch.batch_len() as u32);
        out.put_u32_le(batch.span);
        out.put_u64_le(offset.0);
        out.put_i64_le(stamp.append_time.0);
        out.put_u64_le(stamp.epoch);
        out.put_u64_le(stamp.index);
        out.put_u64_le(stamp.synced);
        out.put_i64_le(stamp.cleaned_at.unwrap_or_default().0);
        out.put_slice(&batch.encode());
        let checksum = checksum(salt, position, &bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// The first place in `bytes` at which a head could begin, going by its kind and its zeros alone.
    pub fn find_candidate(bytes: &[u8]) -> Option<usize> {
        let kinds = bytes.get(4..)?;
        let mut places = memchr::memchr3_iter(KIND_RECORDS, KIND_COMMIT, KIND_ABORT, kinds);
        places.find(|at| matches!(kinds[*at..], [_, _, 0, 0, ..]))
    }

    /// The head at the front of `bytes`, if one was written at this position of this file.
    pub fn parse(bytes: &[u8], salt: Salt, position: u64) -> Option<Head> {
        let mut fields = bytes.get(..HEAD_LEN)?;
        let stored = fields.get_u32_le();
        // The cheap test comes first, since recovery tries every position of a torn tail.
        let &[kind @ KIND_RECORDS..=KIND_ABORT, flags, 0, 0] = &fields[..4] else { return None };
        if checksum(salt, position, fields) != stored {
            return None;
        }
        // The length and the span are those of the batch's own header.
        fields.advance(12);
        let marker = Marker { commits: kind == KIND_COMMIT, first: Offset(fields.get_u64_le()) };
        let stamp = Stamp {
            marker: (kind != KIND_RECORDS).then_some(marker),
            append_time: Timestamp(fields.get_i64_le()),
            epoch: fields.get_u64_le(),
            index: fields.get_u64_le(),
            synced: fields.get_u64_le(),
            cleaned_at: Some(Timestamp(fields.get_i64_le())).filter(|_| flags & FLAG_CLEANED != 0),
        };
        Some(Head { stamp, batch: batch::Header::parse(fields).ok()? })
    }
}

pub(super) fn checksum(salt: Salt, position: u64, fields: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt.0);
    hasher.update(&position.to_le_bytes());
    hasher.update(fields);
    hasher.finalize()
}

/// Encodes an entry of the checkpoint or the journal. There each entry is synced before the next is
/// written, so each says that all earlier ones were durable.
pub fn encode_entry(batch: &Batch, salt: Salt, position: u64, index: u64) -> Vec<u8> {
    [&encode_head(batch, salt, position, index)[..], &batch.body].concat()
}

/// The part of [`encode_entry`] that comes before the batch's records.
pub fn encode_head(batch: &Batch, salt: Salt, position: u64, index: u64) -> [u8; HEAD_LEN] {
    Head::of(Stamp { index, synced: index, ..Stamp::default() }, batch).encode(salt, position)
}
