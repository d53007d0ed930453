//! What a listener supplies to a reader, and what it is given in each turn.

use bytes::Bytes;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Error, Offset, Position, Result};
use tidelog_storage::log::Head;
use tokio::time::Instant;

use super::cursors::PartitionCursor;
use crate::access::TopicReader;
use crate::filter::{Filter, FilterRun};
use crate::memory::ReplyBudget;
use crate::partitions::{Fetched, ReadFrom};

/// A reply that is being filled. Its methods may run on a tokio worker, so they must not block.
pub trait Reply: Send + 'static {
    /// Whether the reply has an entry for every partition, and is due by its deadline whatever happens.
    /// If so, a pass that is out of quota or memory still gives each cursor a turn, with no records.
    const LISTS_EVERY_PARTITION: bool = false;
    /// Whether a cursor may have several turns in one pass.
    const TAKES_REPEATED_TURNS: bool = false;

    /// Whether the reply copies records out of their batches, and does not hold the batches as stored.
    fn decodes(&self) -> bool;

    /// How many bytes to fetch for the cursor's turn, or `None` if the reply is full. The first batch
    /// is fetched whatever its size, unless this is 0.
    fn max_bytes(&self, cursor: &PartitionCursor) -> Option<u64>;

    /// Whether a cursor whose `offset` has expired goes on from the partition's start. If not, it fails.
    fn skips_expired(&self, _cursor: &PartitionCursor, _offset: Offset) -> bool {
        false
    }

    /// Takes what it has room for of one turn's records.
    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent>;

    /// Takes the error with which a cursor has ended.
    fn fail(&mut self, cursor: &PartitionCursor, error: Error);

    /// Whether the reply should be sent without waiting for more.
    fn is_ready(&self) -> bool;
}

/// What one turn has added to a reply, for the metrics and the user's quota.
#[derive(Default)]
pub struct Sent {
    pub records: u64,
    pub bytes: u64,
}

/// What one turn has fetched.
pub struct PartitionRead<'a> {
    /// The cursor as it was before this turn.
    pub cursor: &'a PartitionCursor,
    pub fetched: Fetched,
    /// Where the cursor goes on. This is lower than `fetched.next` if the reply leaves records out.
    pub next: Offset,
    /// The filter's paths that none of this turn's records had, if the filter has judged any.
    pub missing_paths: Option<Vec<String>>,
    pub(super) source: &'a TopicReader<'a>,
    pub(super) budget: &'a mut ReplyBudget,
    pub(super) filter: &'a Filter,
    pub(super) filter_deadline: Instant,
}

/// A record with the batch that it lies in.
pub struct StoredRecord<'a> {
    pub record: Record<'a>,
    pub head: &'a Head,
    /// The batch's records, decompressed.
    pub buffer: &'a Bytes,
}

impl PartitionRead<'_> {
    /// The cursor's position after this turn.
    pub fn after(&self) -> ReadFrom {
        let (position, epoch) = (Position::Offset(self.next), self.fetched.epoch);
        ReadFrom { position, epoch, ..self.cursor.from }
    }

    pub fn has_moved(&self) -> bool {
        self.after() != self.cursor.from
    }

    /// Whether the partition has records past where the cursor goes on.
    pub fn has_more(&self) -> bool {
        self.next < self.fetched.end
    }

    /// Drops what was fetched, and leaves it for a later read.
    pub fn put_back(&mut self) {
        (self.fetched.entries, self.fetched.aborts) = Default::default();
        self.next = self.fetched.from;
    }

    /// Offers `take` each record that the reader may see and the filter picks, with the budget that
    /// pays for copying it. The first record that `take` refuses is left for a later read, as is the
    /// first that the filter has no time for.
    pub fn for_each_record(
        &mut self,
        mut take: impl FnMut(StoredRecord, &mut ReplyBudget) -> bool,
    ) -> Result<()> {
        let topic = self.cursor.topic.def.name();
        let mut filter = FilterRun::new(self.filter, topic, self.filter_deadline);
        for entry in self.fetched.visible() {
            let head = &entry.head;
            let left_over = self.source.find_record(entry, |buffer, record| {
                let offset = record.offset;
                let is_done = offset < self.fetched.from
                    || match filter.picks(&record, head.stamp.append_time) {
                        Some(true) => take(StoredRecord { record, head, buffer }, self.budget),
                        verdict => verdict.is_some(),
                    };
                (!is_done).then_some(offset)
            })?;
            if let Some(offset) = left_over {
                self.next = offset;
                break;
            }
        }
        self.missing_paths = filter.missing_paths();
        Ok(())
    }
}
