//! A batch as its producer made it.

use bytes::Bytes;
use tidelog_protocol::batch::{Batch, Builder, Producer, Record};
use tidelog_protocol::{Compression, Timestamp};
use tidelog_storage::log::LogId;

use super::TxnId;

const HEADER: &str = "batch";

pub struct SentBatch {
    /// A unique number for the batch, which each of its records carries in a header.
    pub serial: u64,
    pub log: LogId,
    pub producer: Producer,
    pub txn: Option<TxnId>,
    pub records: Vec<SentRecord>,
    /// Its size without compression.
    pub size: u64,
    bytes: Bytes,
}

pub struct SentRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub event_time: Timestamp,
}

impl SentBatch {
    pub fn new(
        serial: u64,
        log: LogId,
        producer: Producer,
        txn: Option<TxnId>,
        records: Vec<SentRecord>,
        compression: Compression,
    ) -> SentBatch {
        let (mut builder, tag) = (Builder::default(), tag(serial));
        for SentRecord { key, value, event_time } in &records {
            let headers = std::iter::once((HEADER, Some(&tag[..])));
            builder.push(*event_time, key.as_deref(), value.as_deref(), headers);
        }
        let (size, packed) = (builder.size() as u64, builder.pack(compression));
        let bytes = if txn.is_some() { packed.in_transaction() } else { packed }.finish(producer);
        SentBatch { serial, log, producer, txn, records, size, bytes }
    }

    pub fn count(&self) -> u32 {
        self.records.len() as u32
    }

    pub fn batch(&self) -> Batch {
        Batch::parse(self.bytes.clone()).expect("it was built whole")
    }

    /// Whether `record` is this batch's record number `index`, unchanged.
    pub fn holds(&self, index: u64, record: &Record) -> bool {
        self.records.get(index as usize).is_some_and(|content| {
            (content.key.as_deref(), content.value.as_deref()) == (record.key, record.value)
                && content.event_time == record.event_time
                && { record.headers }.eq([(HEADER, Some(&tag(self.serial)[..]))])
        })
    }
}

fn tag(serial: u64) -> [u8; 8] {
    serial.to_be_bytes()
}
