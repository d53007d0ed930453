//! Where a reader stands in one partition.

use tidelog_broker::access::Access;
use tidelog_broker::{ReadFrom, Topic};
use tidelog_coordinator::group::Bookmark;
use tidelog_protocol::{Isolation, Offset, Position, Result, Timestamp};
use tidelog_storage::log::Compacted;

use super::outages::{is_leaderless, outage_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartitionPosition {
    pub partition: u32,
    pub offset: Offset,
    /// The epoch in which the offset was learnt, or 0 if the partition has never been reached.
    pub epoch: u64,
    /// While this is set, the offset means nothing.
    pub deferred: Option<DeferredStart>,
    /// The reader need not be told of tombstones that are purged below this offset: either it has been
    /// told, or they delete nothing that it has seen. This is `None` until a new reader's first read.
    pub purges_known_to: Option<Offset>,
}

/// Where a reader is to begin in a partition that was out of service when the reader was opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeferredStart {
    Start,
    EventTime(Timestamp),
    /// `back` offsets before the first record that was appended at `time` or later. The end is kept
    /// in this form, since records can arrive between the partition's return and the next read.
    AppendTime {
        time: Timestamp,
        back: u64,
    },
}

impl PartitionPosition {
    pub fn at(partition: u32, offset: Offset, epoch: u64) -> PartitionPosition {
        PartitionPosition { partition, offset, epoch, deferred: None, purges_known_to: None }
    }

    /// The position of a reader that goes on from a bookmark. This blocks.
    pub async fn at_bookmark(
        access: &Access,
        topic: &Topic,
        partition: u32,
        bookmark: &Bookmark,
    ) -> PartitionPosition {
        // If this fails, so does the reader's first read, which reports it.
        let fetched = match access.read(topic) {
            Ok(source) if !is_leaderless(topic, partition) => {
                source.fetch_from_leader(partition, ReadFrom::default(), 0).await.ok()
            }
            _ => None,
        };
        let known =
            fetched.map(|it| it.compacted).filter(|it| it.purged_at.0 < bookmark.commit_time);
        PartitionPosition {
            purges_known_to: Some(known.map_or(Offset(0), |it| it.purged_to)),
            ..PartitionPosition::at(partition, Offset(bookmark.offset), bookmark.epoch)
        }
    }

    /// Records how far the partition has been compacted, before a read from this position. Returns
    /// true if tombstones that the reader needed have been purged since it was last told.
    pub fn note_compaction(&mut self, compacted: Compacted) -> bool {
        let known = self.purges_known_to.unwrap_or(compacted.cleaned_to);
        let has_missed = compacted.purged_to > known.max(self.offset);
        // Once the reader is past them, purges do not matter, and 0 keeps the cursor short.
        let known = known.max(compacted.purged_to);
        self.purges_known_to = Some(if known > self.offset { known } else { Offset(0) });
        has_missed
    }

    /// Finds `from` in the partition, or leaves that for later if it is out of service. This blocks.
    pub async fn find(
        access: &Access,
        topic: &Topic,
        partition: u32,
        from: ReadFrom,
    ) -> Result<PartitionPosition> {
        if !is_leaderless(topic, partition) {
            match access.locate(topic, &[partition], from).await {
                Ok(found) => {
                    return Ok(PartitionPosition::at(partition, found[0].offset, found[0].epoch));
                }
                Err(error) if outage_of(access, topic, partition).await.is_none() => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        let deferred = match from.position {
            Position::Offset(offset) => return Ok(PartitionPosition::at(partition, offset, 0)),
            Position::End => DeferredStart::AppendTime { time: access.now(), back: 0 },
            Position::BeforeEnd(back) => DeferredStart::AppendTime { time: access.now(), back },
            Position::AppendTime(time) => DeferredStart::AppendTime { time, back: 0 },
            Position::EventTime(time) => DeferredStart::EventTime(time),
            _ => DeferredStart::Start,
        };
        Ok(PartitionPosition {
            deferred: Some(deferred),
            ..PartitionPosition::at(partition, Offset(0), 0)
        })
    }

    /// Turns a deferred start into an offset. This blocks.
    pub async fn resolve(
        &mut self,
        access: &Access,
        topic: &Topic,
        isolation: Isolation,
    ) -> Result<()> {
        let (position, back) = match self.deferred {
            None => return Ok(()),
            Some(DeferredStart::Start) => (Position::Start, 0),
            Some(DeferredStart::EventTime(time)) => (Position::EventTime(time), 0),
            Some(DeferredStart::AppendTime { time, back }) => (Position::AppendTime(time), back),
        };
        let from = ReadFrom { position, epoch: 0, isolation };
        let found = access.locate(topic, &[self.partition], from).await?.remove(0);
        let offset = Offset(found.offset.0.saturating_sub(back)).max(found.start);
        *self = PartitionPosition::at(self.partition, offset, found.epoch);
        Ok(())
    }
}
