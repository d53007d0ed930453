//! What one copy of a job sends to one shard of a step: keyed records, and then watermarks.
//!
//! A parcel is one record of the step's shuffle topic. It is a protobuf message whose records lie in
//! columns, so that each costs a few bytes besides its key and value.

use prost::Message;
use serde::{Deserialize, Serialize};
use tidelog_protocol::varint;

use crate::{Error, ErrorKind, Result};

/// One partition of one of a step's feeders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(pub u32, pub u32);

/// A record as it reaches a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub origin: Origin,
    pub time: i64,
    /// The watermark that it is judged by: its origin's, just before it.
    pub mark: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// An origin and its [`Progress`](super::Progress).
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Mark {
    #[prost(uint32, tag = 1)]
    pub feeder: u32,
    #[prost(uint32, tag = 2)]
    pub partition: u32,
    #[prost(sint64, tag = 3)]
    pub watermark: i64,
    #[prost(uint64, optional, tag = 4)]
    pub idle_at: Option<u64>,
    #[prost(bool, tag = 5)]
    pub is_behind: bool,
}

/// Its numbers are kept as they are sent, as zigzag varints, so that it is encoded and decoded by a copy.
#[derive(Message)]
pub struct Parcel {
    #[prost(uint32, tag = 1)]
    records: u32,
    /// Four for each record: its feeder, its partition, and the sizes of its key and its value.
    #[prost(bytes = "vec", tag = 2)]
    numbers: Vec<u8>,
    /// Two for each record: its time less the last one's, and less its mark. Both wrap.
    #[prost(bytes = "vec", tag = 3)]
    times: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    data: Vec<u8>,
    #[prost(message, repeated, tag = 5)]
    pub marks: Vec<Mark>,
    #[prost(sint64, tag = 6)]
    last_time: i64,
}

impl Parcel {
    /// What a record is taken to cost besides its key and value.
    pub const OVERHEAD: usize = 32;

    #[inline]
    pub fn push(&mut self, Item { origin, time, mark, key, value }: Item) {
        for number in [origin.0, origin.1, key.len() as u32, value.len() as u32] {
            varint::put(&mut self.numbers, number.into());
        }
        varint::put(&mut self.times, time.wrapping_sub(self.last_time));
        varint::put(&mut self.times, time.wrapping_sub(mark));
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        (self.records, self.last_time) = (self.records + 1, time);
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.marks.is_empty()
    }

    pub fn size(&self) -> usize {
        self.data.len() + self.records as usize * Parcel::OVERHEAD
    }

    /// Its records. An error among them tells that the columns hold more or less than it counts.
    pub fn items(&self) -> impl Iterator<Item = Result<Item<'_>>> {
        let mut rest =
            Columns { numbers: &self.numbers, times: &self.times, data: &self.data, time: 0 };
        (0..=self.records).map_while(move |read| {
            if read < self.records {
                Some(rest.take().ok_or_else(foreign))
            } else {
                (!rest.is_empty()).then(|| Err(foreign()))
            }
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Parcel> {
        Parcel::decode(bytes).map_err(|_| foreign())
    }
}

/// What is left to read of a parcel.
struct Columns<'a> {
    numbers: &'a [u8],
    times: &'a [u8],
    data: &'a [u8],
    time: i64,
}

impl<'a> Columns<'a> {
    #[inline]
    fn take(&mut self) -> Option<Item<'a>> {
        let mut number = || u32::try_from(varint::take(&mut self.numbers)?).ok();
        let origin = Origin(number()?, number()?);
        let key = self.data.split_off(..number()? as usize)?;
        let value = self.data.split_off(..number()? as usize)?;
        self.time = self.time.wrapping_add(varint::take(&mut self.times)?);
        let mark = self.time.wrapping_sub(varint::take(&mut self.times)?);
        Some(Item { origin, time: self.time, mark, key, value })
    }

    fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.times.is_empty() && self.data.is_empty()
    }
}

/// The error for a record of a step's topic that makes no sense.
#[cold]
pub fn foreign() -> Error {
    ErrorKind::StateMismatch.because("it holds a record that no job has written")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items() -> [Item<'static>; 3] {
        let item = |time, mark, key, value| Item { origin: Origin(1, 300), time, mark, key, value };
        [
            item(5, i64::MIN, b"a", b""),
            item(i64::MIN, 7, b"", b"bc"),
            item(i64::MAX, -1, b"d", b"e"),
        ]
    }

    fn bytes() -> Vec<u8> {
        let mut parcel = Parcel::default();
        items().into_iter().for_each(|item| parcel.push(item));
        parcel.to_bytes()
    }

    #[test]
    fn records_with_extreme_times_arrive_as_they_left() {
        let parcel = Parcel::from_bytes(&bytes()).unwrap();
        assert_eq!(Vec::from_iter(parcel.items().map(Result::unwrap)), items());
    }

    #[test]
    fn a_parcel_that_holds_more_or_less_than_it_counts_is_refused() {
        for records in [0, 2, 4] {
            let parcel = Parcel { records, ..Parcel::from_bytes(&bytes()).unwrap() };
            assert!(parcel.items().any(|it| it.is_err()), "{records}");
        }
    }

    #[test]
    fn a_cut_parcel_is_refused_unless_its_records_are_whole() {
        let bytes = bytes();
        for parcel in (1..bytes.len()).filter_map(|len| Parcel::from_bytes(&bytes[..len]).ok()) {
            assert!(parcel.items().any(|it| it.is_err()) || parcel.items().flatten().eq(items()));
        }
    }
}
