//! The batches that one copy of a job sends to one shard of a step: keyed records, and then
//! watermarks.
//!
//! A batch is one record of the step's shuffle topic. It is a protobuf message whose records lie in
//! columns, so that each costs only a few bytes besides its key and value.

use prost::Message;
use serde::{Deserialize, Serialize};
use tidelog_protocol::varint;

use crate::{Error, ErrorKind, Result};

/// Where a record comes from: the index of one of the step's upstream nodes, and a partition or
/// shard of that node. It is a tuple because it is stored as an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(pub u32, pub u32);

/// A record as it reaches a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyedRecord<'a> {
    pub origin: Origin,
    pub time: i64,
    /// The origin's watermark just before this record, which decides whether the record is late.
    pub watermark: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// The new progress of one origin.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct WatermarkUpdate {
    #[prost(uint32, tag = 1)]
    pub upstream: u32,
    #[prost(uint32, tag = 2)]
    pub partition: u32,
    #[prost(sint64, tag = 3)]
    pub watermark: i64,
    #[prost(uint64, optional, tag = 4)]
    pub idle_at: Option<u64>,
    #[prost(bool, tag = 5)]
    pub is_behind: bool,
}

/// The columns hold zigzag varints just as they are sent, so encoding and decoding only copy bytes.
#[derive(Message)]
pub struct ShuffleBatch {
    #[prost(uint32, tag = 1)]
    records: u32,
    /// Four numbers for each record: its upstream node, its partition, and the sizes of its key and
    /// value.
    #[prost(bytes = "vec", tag = 2)]
    numbers: Vec<u8>,
    /// Two wrapping differences for each record: its time minus the previous record's, and its time
    /// minus its watermark.
    #[prost(bytes = "vec", tag = 3)]
    times: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    data: Vec<u8>,
    #[prost(message, repeated, tag = 5)]
    pub updates: Vec<WatermarkUpdate>,
    #[prost(sint64, tag = 6)]
    last_time: i64,
}

impl ShuffleBatch {
    /// The bytes that a record is assumed to cost besides its key and value.
    pub const OVERHEAD: usize = 32;

    #[inline]
    pub fn push(&mut self, KeyedRecord { origin, time, watermark, key, value }: KeyedRecord) {
        for number in [origin.0, origin.1, key.len() as u32, value.len() as u32] {
            varint::put(&mut self.numbers, number.into());
        }
        varint::put(&mut self.times, time.wrapping_sub(self.last_time));
        varint::put(&mut self.times, time.wrapping_sub(watermark));
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        (self.records, self.last_time) = (self.records + 1, time);
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.updates.is_empty()
    }

    pub fn size(&self) -> usize {
        self.data.len() + self.records as usize * ShuffleBatch::OVERHEAD
    }

    /// Iterates over the records. Yields an error if the columns hold more or fewer than `records`.
    pub fn keyed_records(&self) -> impl Iterator<Item = Result<KeyedRecord<'_>>> {
        let mut rest =
            Columns { numbers: &self.numbers, times: &self.times, data: &self.data, time: 0 };
        (0..=self.records).map_while(move |read| {
            if read < self.records {
                Some(rest.take().ok_or_else(foreign_record))
            } else {
                (!rest.is_empty()).then(|| Err(foreign_record()))
            }
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<ShuffleBatch> {
        ShuffleBatch::decode(bytes).map_err(|_| foreign_record())
    }
}

/// The unread rest of a batch's columns.
struct Columns<'a> {
    numbers: &'a [u8],
    times: &'a [u8],
    data: &'a [u8],
    time: i64,
}

impl<'a> Columns<'a> {
    #[inline]
    fn take(&mut self) -> Option<KeyedRecord<'a>> {
        let mut number = || u32::try_from(varint::take(&mut self.numbers)?).ok();
        let origin = Origin(number()?, number()?);
        let key = self.data.split_off(..number()? as usize)?;
        let value = self.data.split_off(..number()? as usize)?;
        self.time = self.time.wrapping_add(varint::take(&mut self.times)?);
        let watermark = self.time.wrapping_sub(varint::take(&mut self.times)?);
        Some(KeyedRecord { origin, time: self.time, watermark, key, value })
    }

    fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.times.is_empty() && self.data.is_empty()
    }
}

/// The error for a record in a step's topic that no job has written.
#[cold]
pub fn foreign_record() -> Error {
    ErrorKind::StateMismatch.because("it holds a record that no job has written")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed_records() -> [KeyedRecord<'static>; 3] {
        let item = |time, watermark, key, value| KeyedRecord {
            origin: Origin(1, 300),
            time,
            watermark,
            key,
            value,
        };
        [
            item(5, i64::MIN, b"a", b""),
            item(i64::MIN, 7, b"", b"bc"),
            item(i64::MAX, -1, b"d", b"e"),
        ]
    }

    fn bytes() -> Vec<u8> {
        let mut batch = ShuffleBatch::default();
        keyed_records().into_iter().for_each(|item| batch.push(item));
        batch.to_bytes()
    }

    #[test]
    fn records_with_extreme_times_arrive_as_they_left() {
        let batch = ShuffleBatch::from_bytes(&bytes()).unwrap();
        assert_eq!(Vec::from_iter(batch.keyed_records().map(Result::unwrap)), keyed_records());
    }

    #[test]
    fn a_batch_that_holds_more_or_less_than_it_counts_is_refused() {
        for records in [0, 2, 4] {
            let batch = ShuffleBatch { records, ..ShuffleBatch::from_bytes(&bytes()).unwrap() };
            assert!(batch.keyed_records().any(|it| it.is_err()), "{records}");
        }
    }

    #[test]
    fn a_cut_batch_is_refused_unless_its_records_are_whole() {
        let bytes = bytes();
        for batch in (1..bytes.len()).filter_map(|len| ShuffleBatch::from_bytes(&bytes[..len]).ok())
        {
            assert!(
                batch.keyed_records().any(|it| it.is_err())
                    || batch.keyed_records().flatten().eq(keyed_records())
            );
        }
    }
}
