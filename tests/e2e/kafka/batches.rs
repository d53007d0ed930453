//! Making batches, and reading those that come back.

use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{Batch, Builder, Header, Producer};

use super::*;

/// Long enough, and dull enough, for every codec to shrink it.
const PADDING: [u8; 200] = [b'.'; 200];

pub const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// Records without keys.
pub fn batch(values: &[&str]) -> Bytes {
    batch_from(Producer::NONE, values)
}

pub fn batch_from(producer: Producer, values: &[&str]) -> Bytes {
    let mut builder = Builder::default();
    for value in values {
        builder.push(Timestamp(1000), None, Some(value.as_bytes()), [].into_iter());
    }
    builder.finish(Compression::None, producer)
}

/// A record for each of these event times.
pub fn timed(codec: Compression, times: &[i64]) -> Bytes {
    let mut builder = Builder::default();
    for time in times {
        builder.push(Timestamp(*time), None, Some(&PADDING), [].into_iter());
    }
    compressed(builder, codec)
}

/// A record for each of these keys. One that begins with `-` is deleted.
pub fn keyed(codec: Compression, keys: &[&str]) -> Bytes {
    let mut builder = Builder::default();
    for key in keys {
        let (key, value) =
            key.strip_prefix('-').map_or((*key, Some(&PADDING[..])), |it| (it, None));
        builder.push(Timestamp(1000), Some(key.as_bytes()), value, [].into_iter());
    }
    compressed(builder, codec)
}

fn compressed(builder: Builder, codec: Compression) -> Bytes {
    let bytes = builder.finish(codec, Producer::NONE);
    assert_eq!(Header::parse(&bytes).unwrap().compression, codec);
    bytes
}

/// The batch after `change`, with its length and checksum put right.
pub fn altered(bytes: Bytes, change: impl FnOnce(&mut Batch)) -> Bytes {
    let mut batch = Batch::parse(bytes).unwrap();
    change(&mut batch);
    Batch::new(batch.header, batch.body).to_bytes()
}

/// The batches in a partition's part of a fetch, which must be whole and sound.
#[track_caller]
pub fn batches_in(data: &fetch_response::PartitionData) -> Vec<Batch> {
    assert_eq!(outcome(data.error_code), Ok(()));
    let mut rest = data.records.clone().expect("records are never null");
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let len = Header::parse(&rest).unwrap().batch_len();
        batches.push(Batch::parse(rest.split_to(len)).unwrap());
    }
    batches
}

#[track_caller]
pub fn records_in<T>(
    data: &fetch_response::PartitionData,
    part: impl Fn(tidelog_protocol::batch::Record) -> T,
) -> Vec<T> {
    let mut parts = Vec::new();
    for batch in batches_in(data) {
        parts.extend(batch.unpack(usize::MAX).unwrap().iter().map(|it| part(it.unwrap())));
    }
    parts
}

#[track_caller]
pub fn offsets_in(data: &fetch_response::PartitionData) -> Vec<u64> {
    records_in(data, |record| record.offset.0)
}

#[track_caller]
pub fn values_in(data: &fetch_response::PartitionData) -> Vec<String> {
    records_in(data, |record| String::from_utf8(record.value.unwrap().into()).unwrap())
}
