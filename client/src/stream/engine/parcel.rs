//! What one copy of a job sends to one shard of a step: keyed records, and then watermarks.
//!
//! A parcel is one record of the step's shuffle topic. It is a protobuf message whose records lie in
//! columns, so that each costs a few bytes besides its key and value.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{ErrorKind, Result};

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

#[derive(Message)]
pub struct Parcel {
    /// Four for each record: its feeder, its partition, and the sizes of its key and its value.
    #[prost(uint32, repeated, tag = 1)]
    numbers: Vec<u32>,
    /// Two for each record: its time less the last one's, and less its mark. Both wrap.
    #[prost(sint64, repeated, tag = 2)]
    times: Vec<i64>,
    #[prost(bytes = "vec", tag = 3)]
    data: Vec<u8>,
    #[prost(message, repeated, tag = 4)]
    pub marks: Vec<Mark>,
    #[prost(sint64, tag = 5)]
    last_time: i64,
}

impl Parcel {
    /// The memory that a record takes besides its key and value.
    pub const OVERHEAD: usize = 32;

    #[inline]
    pub fn push(&mut self, Item { origin, time, mark, key, value }: Item) {
        self.numbers.extend([origin.0, origin.1, key.len() as u32, value.len() as u32]);
        self.times.extend([time.wrapping_sub(self.last_time), time.wrapping_sub(mark)]);
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        self.last_time = time;
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.marks.is_empty()
    }

    pub fn size(&self) -> usize {
        self.data.len() + self.numbers.len() / 4 * Parcel::OVERHEAD
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let (mut time, mut data) = (0_i64, &*self.data);
        let columns = self.numbers.as_chunks().0.iter().zip(self.times.as_chunks().0);
        columns.map(move |(&[feeder, partition, key_len, value_len], &[step, lead])| {
            let mut take = |len| data.split_off(..len as usize).expect("the sizes were checked");
            let (key, value) = (take(key_len), take(value_len));
            time = time.wrapping_add(step);
            Item {
                origin: Origin(feeder, partition),
                time,
                mark: time.wrapping_sub(lead),
                key,
                value,
            }
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Parcel> {
        Parcel::decode(bytes).ok().filter(Parcel::is_whole).ok_or_else(|| {
            ErrorKind::StateMismatch.because("it holds a record that no job has written")
        })
    }

    fn is_whole(&self) -> bool {
        let (rows, rest) = self.numbers.as_chunks::<4>();
        let size: u64 = rows.iter().map(|row| u64::from(row[2]) + u64::from(row[3])).sum();
        rest.is_empty() && self.times.len() == 2 * rows.len() && size == self.data.len() as u64
    }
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
        assert_eq!(Vec::from_iter(Parcel::from_bytes(&bytes()).unwrap().items()), items());
    }

    #[test]
    fn a_cut_parcel_is_refused_unless_its_records_are_whole() {
        let bytes = bytes();
        for parcel in (1..bytes.len()).filter_map(|len| Parcel::from_bytes(&bytes[..len]).ok()) {
            assert_eq!(Vec::from_iter(parcel.items()), items());
        }
    }
}
