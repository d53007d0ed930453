//! A fetch's reply, whose batches go to the socket from where they were read.
//!
//! The generated encoder would copy them twice. But a response ends with its topics, a topic with
//! its partitions and a partition with its records. So each is encoded with that last field empty,
//! and the field is then written over.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::protocol::Encodable;
use prost::encoding::encode_varint;
use tidelog_protocol::Isolation;

use super::{Outcome, size};
use crate::kafka::api::prelude::*;
use crate::kafka::dispatch::{Answer, encode, unencodable};
use crate::net::Packet;
use tidelog_broker::Fetched;
use tidelog_storage::log::Entry;

/// From this version on, lengths are varints, and each structure ends with its number of tags.
const FIRST_FLEXIBLE: i16 = 12;

pub struct FetchReply {
    pub head: FetchResponse,
    pub topics: Vec<(FetchableTopicResponse, Vec<Part>)>,
}

/// One partition's.
pub struct Part {
    head: PartitionData,
    entries: Vec<Entry>,
    bytes: u64,
}

impl Part {
    pub fn new(index: i32, outcome: Outcome, isolation: Isolation) -> Part {
        let head =
            PartitionData::default().with_partition_index(index).with_records(Some(Bytes::new()));
        let bytes = outcome.as_ref().map_or(0, size);
        let Fetched {
            entries, aborts, start, last_stable: stable, high_watermark: committed, ..
        } = match outcome {
            Ok(fetched) => fetched,
            Err(refusal) => {
                let head = head.with_error_code(refusal.code).with_high_watermark(-1);
                return Part {
                    head: head.with_aborted_transactions(None),
                    entries: Vec::new(),
                    bytes,
                };
            }
        };
        let aborted = aborts.iter().map(|it| {
            AbortedTransaction::default()
                .with_producer_id(ProducerId(it.producer_id))
                .with_first_offset(it.first.0 as i64)
        });
        let mut aborted: Vec<_> = aborted.collect();
        aborted.sort_by_key(|it| it.first_offset);
        let head = head
            .with_high_watermark(committed.0 as i64)
            .with_last_stable_offset(stable.0 as i64)
            .with_log_start_offset(start.0 as i64)
            .with_aborted_transactions((isolation == Isolation::Committed).then_some(aborted));
        Part { head, entries, bytes }
    }
}

impl Answer for FetchReply {
    fn encode(self, call: &Call) -> Result<Packet, String> {
        let mut writer = Writer { packet: Packet::default(), version: call.version };
        // The length in front is not known yet.
        writer.packet.tail.extend_from_slice(&encode(call, &self.head)?[4..]);
        writer.reopen(self.topics.len() as u64);
        for (topic, parts) in self.topics {
            writer.open(&topic, parts.len() as u64)?;
            for Part { head, entries, bytes } in parts {
                writer.open(&head, bytes)?;
                entries.into_iter().for_each(|entry| writer.packet.push(entry.bytes));
                writer.close();
            }
            writer.close();
        }
        writer.close();
        let mut whole = Packet::default();
        whole.tail.put_i32(writer.packet.len().try_into().map_err(unencodable)?);
        whole.append(writer.packet);
        Ok(whole)
    }
}

struct Writer {
    packet: Packet,
    version: i16,
}

impl Writer {
    /// Begins a structure whose last field is about to get `len` items or bytes.
    fn open(&mut self, structure: &impl Encodable, len: u64) -> Result<(), String> {
        structure.encode(&mut self.packet.tail, self.version).map_err(unencodable)?;
        self.reopen(len);
        Ok(())
    }

    fn reopen(&mut self, len: u64) {
        let (out, is_flexible) = (&mut self.packet.tail, self.version >= FIRST_FLEXIBLE);
        let empty: &[u8] = if is_flexible { &[1, 0] } else { &[0; 4] };
        out.truncate(out.strip_suffix(empty).expect("it ends with an empty field").len());
        if is_flexible { encode_varint(len + 1, out) } else { out.put_u32(len as u32) }
    }

    fn close(&mut self) {
        self.packet.tail.extend((self.version >= FIRST_FLEXIBLE).then_some(0));
    }
}
