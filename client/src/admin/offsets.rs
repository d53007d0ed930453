//! Looking up offsets in a topic's partitions, and removing records from them.

use tidelog_proto::v1;

use crate::call::call;
use crate::{Admin, Isolation, Offset, Position, Result};

/// Where a position lies in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionOffset {
    /// The partition.
    pub partition: u32,
    /// The position as an offset.
    pub offset: Offset,
    /// The oldest retained offset.
    pub start_offset: Offset,
    /// The end of what can be read.
    pub end_offset: Offset,
    /// The epoch that these offsets belong to: see [`Bookmark::epoch`](crate::Bookmark::epoch).
    pub epoch: u64,
    /// The broker's clock at the look-up, if nothing had been written past the end by then.
    pub(crate) complete_at: Option<i64>,
}

/// Which records to delete.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trim(v1::TrimTopicRequest);

impl Trim {
    /// The records before `position`, in every partition.
    pub fn before(position: impl Into<Position>) -> Trim {
        Trim(v1::TrimTopicRequest { before: Some(position.into().into()), ..Default::default() })
    }

    /// Only in these partitions, if any are given.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>) -> Trim {
        self.0.partitions.extend(partitions);
        self
    }

    /// Reports the effect without deleting anything.
    pub fn dry_run(mut self, dry_run: bool) -> Trim {
        self.0.dry_run = dry_run;
        self
    }
}

/// The effect of a [`Trim`] on one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trimmed {
    /// The partition.
    pub partition: u32,
    /// The start before.
    pub old_start_offset: Offset,
    /// The start after.
    pub start_offset: Offset,
    /// How many records lay between them.
    pub records: u64,
}

/// The effect of a compaction, over all partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compaction {
    /// How many records there were.
    pub records_before: u64,
    /// How many there are.
    pub records_after: u64,
    /// The size of the segments before.
    pub bytes_before: u64,
    /// Their size after.
    pub bytes_after: u64,
}

impl Admin {
    /// Resolves `position` in each of `partitions`, or in all of them if that is empty.
    pub async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[u32],
        position: Position,
    ) -> Result<Vec<PartitionOffset>> {
        self.list_offsets_with(topic, partitions, position, Isolation::Committed).await
    }

    /// Like [`Admin::list_offsets`], with a choice of isolation level.
    pub async fn list_offsets_with(
        &self,
        topic: &str,
        partitions: &[u32],
        position: Position,
        isolation: Isolation,
    ) -> Result<Vec<PartitionOffset>> {
        self.resolve(topic, partitions, position.into(), isolation).await
    }

    /// Returns the partitions' high watermarks, which lie past any open transaction.
    pub(crate) async fn high_watermarks(
        &self,
        topic: &str,
        partitions: &[u32],
    ) -> Result<Vec<PartitionOffset>> {
        self.list_offsets_with(topic, partitions, Position::End, Isolation::Uncommitted).await
    }

    /// As [`Admin::list_offsets`], for a position that may carry an epoch.
    pub(crate) async fn resolve(
        &self,
        topic: &str,
        partitions: &[u32],
        position: v1::Position,
        isolation: Isolation,
    ) -> Result<Vec<PartitionOffset>> {
        let request = v1::ListOffsetsRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            position: Some(position),
            isolation: v1::Isolation::from(isolation).into(),
        };
        let reply = call!(self.client, Reads, log.list_offsets(request)).await?;
        let offsets = reply.offsets.into_iter().map(|found| PartitionOffset {
            partition: found.partition,
            offset: Offset(found.offset),
            start_offset: Offset(found.start_offset),
            end_offset: Offset(found.end_offset),
            epoch: found.epoch,
            complete_at: found.complete_at,
        });
        Ok(offsets.collect())
    }

    /// Deletes the records before a position, and returns the effect on each partition.
    pub async fn trim_topic(&self, name: &str, trim: Trim) -> Result<Vec<Trimmed>> {
        let request = v1::TrimTopicRequest { name: name.into(), ..trim.0 };
        let reply = call!(self.client, Writes, admin.trim_topic(request)).await?;
        let partitions = reply.partitions.into_iter().map(|trimmed| Trimmed {
            partition: trimmed.partition,
            old_start_offset: Offset(trimmed.old_start_offset),
            start_offset: Offset(trimmed.start_offset),
            records: trimmed.records,
        });
        Ok(partitions.collect())
    }

    /// Compacts a topic up to its present end, and returns when that is done.
    pub async fn compact_topic(&self, name: &str) -> Result<Compaction> {
        let request = v1::CompactTopicRequest { name: name.into() };
        let v1::CompactTopicResponse { records_before, records_after, bytes_before, bytes_after } =
            call!(self.client, WritesSlowly, admin.compact_topic(request)).await?;
        Ok(Compaction { records_before, records_after, bytes_before, bytes_after })
    }
}
