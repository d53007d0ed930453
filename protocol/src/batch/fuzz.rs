//! The fuzz target for batches. An input is a batch whose length and checksum need not be right.

use bytes::Bytes;
use fastrand::Rng;

use super::{Batch, Builder, HEADER_LEN, Header, Producer, Record};
use crate::{Compression, Offset, Timestamp};

const UNPACK_LIMIT: usize = 64 << 10;

/// A valid batch.
pub fn generate(random: &mut Rng) -> Vec<u8> {
    let field = |random: &mut Rng| {
        (random.u8(..4) > 0).then(|| vec![random.u8(..); random.usize(..200) >> random.u8(..6)])
    };
    let mut builder = Builder::default();
    for _ in 0..random.u8(1..6) {
        let (key, value) = (field(random), field(random));
        let headers = Vec::from_iter((0..random.u8(..3)).map(|_| field(random)));
        let headers = headers.iter().map(|value| ("né", value.as_deref()));
        let time = Timestamp(random.i64(..) >> random.u8(..64));
        builder.push(time, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(random.choice(Compression::ALL).unwrap(), Producer::NONE).into()
}

/// Tells whether a producer may send it.
pub fn check(input: &[u8]) -> bool {
    let Ok(header) = Header::parse(input) else { return false };
    let mut batch = Batch::new(header, Bytes::copy_from_slice(&input[HEADER_LEN..]));
    assert_eq!(Batch::parse(batch.to_bytes()).unwrap().header, batch.header);
    assert_eq!(Batch::parse(Bytes::copy_from_slice(input)).is_ok(), header == batch.header);

    let is_valid = batch.validate(UNPACK_LIMIT, |_, _| {}).is_ok();
    let Some(all) = records(&batch) else {
        assert!(!is_valid, "a batch that cannot be read was let in");
        return false;
    };
    assert_eq!(all.len(), header.count as usize);
    assert!(
        all.iter().all(|(offset, ..)| (header.base_offset..header.end_offset()).contains(offset))
    );
    if is_valid {
        assert!(all.is_sorted_by(|a, b| a.0 + 1 == b.0));
        assert_eq!(all.iter().map(|(_, time, _)| *time).max(), Some(batch.header.max_event_time));
    }

    let unpacked = batch.unpack(UNPACK_LIMIT).unwrap();
    let kept = batch.retain(&unpacked, |record| record.offset.0 % 2 == 1).unwrap();
    let kept = Batch::parse(kept.to_bytes()).unwrap();
    assert_eq!(kept.header.end_offset(), header.end_offset());
    assert_eq!(records(&kept), Some(all.into_iter().filter(|it| it.0.0 % 2 == 1).collect()));
    is_valid
}

fn records(batch: &Batch) -> Option<Vec<(Offset, Timestamp, Vec<u8>)>> {
    let records = batch.unpack(UNPACK_LIMIT).ok()?;
    assert!(records.bytes().len() <= UNPACK_LIMIT.max(batch.body.len()));
    let own = |record: Record| {
        let mut headers = record.headers;
        headers.by_ref().for_each(drop);
        assert!(headers.encoded().is_empty(), "a header cannot be read");
        (record.offset, record.event_time, record.encoded.to_vec())
    };
    records.iter().map(|record| record.ok().map(own)).collect()
}

#[test]
fn a_mutated_batch_is_refused_or_read_consistently() {
    crate::seeded::run(1000, generate, check);
}
