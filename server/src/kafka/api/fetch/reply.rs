//! Encodes a fetch's reply, whose batches go to the socket from where they were read.
//!
//! The generated encoder would copy them twice. But a response ends with its topics, a topic with
//! its partitions and a partition with its records. So each is encoded with that last field empty,
//! and the field is then written over.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::protocol::Encodable;
use prost::encoding::encode_varint;
use tidelog_protocol::Isolation;

use super::partitions::FetchedPartition;
use crate::kafka::api::prelude::*;
use crate::kafka::dispatch::{Answer, encode, unencodable};
use crate::net::Packet;

/// From this version on, lengths are varints, and each structure ends with its number of tags.
const FIRST_FLEXIBLE: i16 = 12;
/// From this version on, a topic is named by its id.
pub const FIRST_WITH_IDS: i16 = 13;

pub struct FetchReply {
    pub head: FetchResponse,
    pub topics: Vec<(FetchableTopicResponse, Vec<FetchedPartition>)>,
    pub isolation: Isolation,
}

impl Answer for FetchReply {
    fn encode(self, call: &Call) -> Result<Packet, Fatal> {
        let mut writer = Writer { packet: Packet::default(), version: call.version };
        // The reply's length is not known yet, so the four bytes for it are left out.
        writer.packet.tail.extend_from_slice(&encode(call, &self.head)?[4..]);
        writer.reopen(self.topics.len() as u64);
        for (topic, partitions) in self.topics {
            writer.open(&topic, partitions.len() as u64)?;
            partitions.into_iter().try_for_each(|it| writer.partition(it, self.isolation))?;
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
    fn partition(
        &mut self,
        partition: FetchedPartition,
        isolation: Isolation,
    ) -> Result<(), Fatal> {
        let FetchedPartition { mut head, mut entries, mut bytes, refusal, .. } = partition;
        head.aborted_transactions.take_if(|_| isolation != Isolation::Committed);
        if let Some(aborted) = &mut head.aborted_transactions {
            // A transaction that spans two turns is listed by both.
            aborted.sort_by_key(|it| it.first_offset);
            aborted.dedup();
        }
        if let Some(mut refusal) = refusal {
            // A refusal with a message is the broker's, for a topic that was deleted during the wait.
            if refusal.message.is_some() && self.version >= FIRST_WITH_IDS {
                refusal = refusal.recode(Code::UnknownTopicOrPartition, Code::UnknownTopicId);
            }
            (entries, bytes) = Default::default();
            head = PartitionData::default()
                .with_partition_index(head.partition_index)
                .with_error_code(refusal.code)
                .with_high_watermark(-1)
                .with_aborted_transactions(None);
        }
        self.open(&head.with_records(Some(Bytes::new())), bytes)?;
        entries.into_iter().for_each(|entry| self.packet.push(entry.bytes));
        self.close();
        Ok(())
    }

    /// Begins a structure whose last field is about to get `len` items or bytes.
    fn open(&mut self, structure: &impl Encodable, len: u64) -> Result<(), Fatal> {
        structure.encode(&mut self.packet.tail, self.version).map_err(unencodable)?;
        self.reopen(len);
        Ok(())
    }

    /// Replaces the empty field that was just encoded with the length of its real content.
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
