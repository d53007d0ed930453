//! Shares a fetch's byte limits among its partitions, and decides when the fetch has enough.

use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use tidelog_broker::reader::{PartitionCursor, PartitionRead, Reply, Sent};
use tidelog_protocol::{Error, ErrorKind, Offset, Result};
use tidelog_storage::log::Entry;

use crate::kafka::api::prelude::*;

/// What one partition of the request has been given so far.
pub struct FetchedPartition {
    /// Its offsets and aborted transactions. The records are in `entries`.
    pub head: PartitionData,
    pub entries: Vec<Entry>,
    /// The size of `entries`.
    pub bytes: u64,
    pub refusal: Option<Refusal>,
    /// The follower that the client is sent to in place of any records, once its offset is found in range.
    pub nearest: Option<BrokerId>,
    max_bytes: u64,
    /// The leader epoch that the client has named, or -1.
    assumed_epoch: i32,
    /// Where the partition's records go on past `entries`, if they do.
    more_from: Option<Offset>,
}

impl FetchedPartition {
    pub fn new(asked: &FetchPartition, refusal: Option<Refusal>) -> FetchedPartition {
        FetchedPartition {
            head: PartitionData::default().with_partition_index(asked.partition),
            entries: Vec::new(),
            bytes: 0,
            refusal,
            nearest: None,
            max_bytes: asked.partition_max_bytes.max(0) as u64,
            assumed_epoch: asked.current_leader_epoch,
            more_from: None,
        }
    }

    /// Whether the partition has records, and the reply had room for none of them.
    pub fn is_starved(&self) -> bool {
        self.refusal.is_none() && self.entries.is_empty() && self.more_from.is_some()
    }

    /// The offset that the client will ask for next and its limit in bytes, if it is behind.
    pub fn next_read(&self) -> Option<(Offset, u64)> {
        let stays = self.refusal.is_none() && self.nearest.is_none() && self.max_bytes > 0;
        Some((self.more_from.filter(|_| stays)?, self.max_bytes))
    }

    fn room(&self) -> u64 {
        self.max_bytes.saturating_sub(self.bytes)
    }

    /// Refuses records from another leader epoch than the client's, or than the earlier turns'. The lead may
    /// also have passed to another node during the wait.
    fn check_epoch(&self, read: &PartitionRead) -> Result<(), Refusal> {
        let (cursor, epoch) = (read.cursor, read.fetched.epoch);
        cursor.topic.check_leader(cursor.partition)?;
        let is_assumed = self.assumed_epoch < 0 || self.assumed_epoch == wire_epoch(epoch);
        if is_assumed && (cursor.is_new || cursor.from.epoch == epoch) {
            return Ok(());
        }
        leader_epoch(&cursor.topic, cursor.partition, self.assumed_epoch)?;
        Err(Refusal::of(Code::NotLeaderOrFollower))
    }
}

/// A fetch that is being read. A cursor's tag is its index in `partitions`.
pub struct Fetching {
    pub call: Call,
    /// In the request's order.
    pub partitions: Vec<FetchedPartition>,
    pub min_bytes: u64,
    pub max_bytes: u64,
    /// The size of all entries.
    pub bytes: u64,
}

impl Fetching {
    fn room_for(&self, cursor: &PartitionCursor) -> u64 {
        self.partitions[cursor.tag as usize].room().min(self.max_bytes.saturating_sub(self.bytes))
    }
}

impl Reply for Fetching {
    const LISTS_EVERY_PARTITION: bool = true;

    fn decodes(&self) -> bool {
        false
    }

    /// The reply's first batch goes whatever its size, so that the client can move on.
    fn max_bytes(&self, cursor: &PartitionCursor) -> Option<u64> {
        if self.partitions[cursor.tag as usize].nearest.is_some() {
            return Some(0);
        }
        Some(self.room_for(cursor).max((self.bytes == 0).into()))
    }

    fn skips_expired(&self, cursor: &PartitionCursor, offset: Offset) -> bool {
        self.call.was_told_to_start(cursor.topic.log(cursor.partition), offset)
    }

    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent> {
        let room = self.room_for(read.cursor);
        let partition = &mut self.partitions[read.cursor.tag as usize];
        partition.refusal = partition.refusal.take().or(partition.check_epoch(read).err());
        let mut bytes = read.fetched.entries.iter().map(|entry| entry.bytes.len() as u64).sum();
        if partition.refusal.is_some() || (self.bytes > 0 && bytes > room) {
            if room < bytes && bytes <= partition.room() {
                // The reply is as good as full, so later partitions are not read only to be put back.
                self.max_bytes = self.bytes;
            }
            read.put_back();
            bytes = 0;
        }
        let records = read.fetched.visible().map(|entry| entry.head.records()).sum();
        let (head, fetched) = (&mut partition.head, &mut read.fetched);
        head.preferred_read_replica = partition.nearest.unwrap_or(NO_NODE);
        head.high_watermark = fetched.high_watermark.0 as i64;
        head.last_stable_offset = fetched.last_stable.0 as i64;
        head.log_start_offset = fetched.start.0 as i64;
        head.aborted_transactions.get_or_insert_default().extend(fetched.aborts.iter().map(|it| {
            AbortedTransaction::default()
                .with_producer_id(ProducerId(it.producer_id))
                .with_first_offset(it.first.0 as i64)
        }));
        partition.entries.append(&mut fetched.entries);
        partition.more_from = read.has_more().then_some(read.next);
        partition.bytes += bytes;
        self.bytes += bytes;
        Ok(Sent { records, bytes })
    }

    fn fail(&mut self, cursor: &PartitionCursor, error: Error) {
        // What a follower says, such as that the offset is out of range, must not move the client.
        let error = match error.kind() {
            ErrorKind::TopicNotFound
            | ErrorKind::PermissionDenied { .. }
            | ErrorKind::Unauthenticated => error,
            _ => cursor.topic.check_leader(cursor.partition).err().unwrap_or(error),
        };
        // Java's consumer throws on a code that it does not expect from a fetch.
        let refusal =
            Refusal::from(error).recode(Code::NotEnoughReplicas, Code::NotLeaderOrFollower);
        self.partitions[cursor.tag as usize].refusal = Some(refusal);
    }

    /// Waiting cannot add to a partition that has more than it was allowed to give.
    fn is_ready(&self) -> bool {
        self.bytes >= self.min_bytes
            || self.partitions.is_empty()
            || self
                .partitions
                .iter()
                .any(|it| it.refusal.is_some() || it.more_from.is_some() || it.nearest.is_some())
    }
}
