//! Fetching one partition's batches, from its tail in memory or from its files, and resolving positions.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tidelog_protocol::Missing;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Isolation, Offset, Position, Result, Timestamp};
use tidelog_storage::folder::Snapshot;
use tidelog_storage::log::LogId;
use tidelog_storage::log::{Aborts, Compacted, Entry, View, affordable};
use tidelog_storage::partition::Watermarks;

use super::query::Query;
use super::{Partitions, ReadFrom, Topic, out_of_range};
use crate::cluster::Call;

/// How much a fetch may return.
pub struct FetchBudget<'a> {
    /// The first batch is returned even if it is larger, unless this is 0.
    pub max_bytes: u64,
    /// Asked before this many bytes of memory are used. A fetch that is refused asks again for only its
    /// first batch, and returns nothing if that is refused too.
    pub may_use: Box<dyn FnMut(u64) -> bool + 'a>,
}

impl From<u64> for FetchBudget<'_> {
    fn from(max_bytes: u64) -> Self {
        FetchBudget { max_bytes, may_use: Box::new(|_| true) }
    }
}

impl FetchBudget<'_> {
    fn afford(&mut self, entries: Vec<Entry>) -> Option<Vec<Entry>> {
        affordable(entries, &mut self.may_use)
    }
}

/// The batches of one fetch, and the partition's offsets at that moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    /// The first entry may begin before `from`. Markers and aborted batches are among them.
    pub entries: Vec<Entry>,
    /// The aborted transactions among the entries. An uncommitted read has none.
    pub aborts: Aborts,
    pub from: Offset,
    /// Where to read next.
    pub next: Offset,
    pub start: Offset,
    /// The end of what this reader may see: the last stable offset or the high watermark, by its isolation.
    pub end: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub epoch: u64,
    pub compacted: Compacted,
}

impl Fetched {
    /// Keeps as many of the batches, which another node has fetched, as `budget` has memory for.
    pub fn within(mut self, mut budget: FetchBudget) -> Fetched {
        let count = self.entries.len();
        self.entries = budget.afford(self.entries).unwrap_or_default();
        if self.entries.len() < count {
            self.next = self.entries.last().map_or(self.from, |last| last.head.batch.end_offset());
        }
        self
    }
    /// The stored size of the entries that end at or before `offset`.
    pub fn bytes_before(&self, offset: Offset) -> u64 {
        self.entries
            .iter()
            .filter(|it| it.head.batch.end_offset() <= offset)
            .map(|it| it.head.entry_len())
            .sum()
    }

    /// The entries that hold records for this reader.
    pub fn visible(&self) -> impl Iterator<Item = &Entry> {
        self.aborts.visible(&self.entries)
    }
}

/// Where a position lies in one partition.
#[derive(Serialize, Deserialize)]
pub struct Located {
    pub partition: u32,
    pub offset: Offset,
    pub start: Offset,
    pub end: Offset,
    pub epoch: u64,
    /// When the position was resolved, if nothing had been written past `end` by then.
    pub complete_at: Option<Timestamp>,
}

impl Partitions {
    /// Fetches what is there, without waiting for more. This blocks.
    pub fn fetch(
        &self,
        topic: &Topic,
        partition: u32,
        from: ReadFrom,
        mut budget: FetchBudget,
    ) -> Result<Fetched> {
        match from.position {
            Position::Offset(_) => topic.check_leader(partition)?,
            _ => topic.check_established(partition)?,
        }
        let replica = topic.replica(partition)?;
        let snapshot = replica.snapshot_for(from.isolation)?;
        // The log of a leader that has been replaced could make a good offset seem to be past the end.
        if self.cluster.is_some() && from.epoch > snapshot.epoch {
            return Err(
                Missing::Leadership.because("the partition has a later leader than this node")
            );
        }
        let from = snapshot.resolve(from.position, from.epoch)?;
        let Snapshot { last_stable, high_watermark, epoch, compacted, .. } = snapshot;
        let View { start, end, .. } = snapshot.view;
        // A reader may wait at an offset between the high watermark and the log end offset.
        if from < start || from > snapshot.written {
            // Only the leader knows for certain what is in range.
            replica.with_partition_in_background(|it| it.check_leading())?;
            return Err(out_of_range(topic, partition, from, &snapshot));
        }
        let (entries, aborts) = Default::default();
        let nothing = Fetched {
            entries,
            aborts,
            from,
            next: from,
            start,
            end,
            last_stable,
            high_watermark,
            epoch,
            compacted,
        };
        if budget.max_bytes == 0 {
            return Ok(nothing);
        }
        let tail = &replica.tail;
        snapshot.read(|view| {
            let entries = match tail.read(from..end, epoch, replica.expiry_time(), budget.max_bytes)
            {
                Some(found) => budget.afford(found),
                None => view.read_if(from, budget.max_bytes, &mut budget.may_use)?,
            };
            let Some(entries) = entries else { return Ok(nothing) };
            let next = entries.last().map_or(end.max(from), |last| last.head.batch.end_offset());
            tail.note_reader(next, end);
            let aborts = view.aborts_among(&entries, from..next)?;
            Ok(Fetched { entries, aborts, next, ..nothing })
        })
    }

    /// Reads and verifies what a fetch at `from` is about to ask for, so that it finds that in memory.
    /// This blocks.
    pub fn read_ahead(
        &self,
        topic: &Topic,
        partition: u32,
        from: Offset,
        max_bytes: u64,
    ) -> Result<()> {
        let replica = topic.replica(partition)?;
        let snapshot = replica.snapshot_for(Isolation::Uncommitted)?;
        let View { start, end, .. } = snapshot.view;
        let in_tail = replica.tail.read(from..end, snapshot.epoch, replica.expiry_time(), 1);
        if from < start || in_tail.is_some() {
            return Ok(());
        }
        snapshot.read(|view| view.read_ahead(from, max_bytes))
    }

    /// Like [`Partitions::fetch`], for a reader who keeps up. This does not block, and returns `None` if it
    /// would have to. Records below `from` may have expired without `start` showing it.
    pub fn fetch_from_memory(
        &self,
        topic: &Topic,
        partition: u32,
        from: ReadFrom,
        mut budget: FetchBudget,
    ) -> Option<Fetched> {
        let (replica, isolation) = (topic.replica(partition).ok()?, from.isolation);
        let marks @ Watermarks { epoch, start, last_stable, high_watermark, compacted, .. } =
            replica.watermarks();
        let is_current = epoch != 0 && !marks.follows && [0, epoch].contains(&from.epoch);
        let from = match from.position {
            Position::Offset(it) if is_current && (start..=marks.written).contains(&it) => it,
            _ => return None,
        };
        let (end, mut entries) = (marks.end(isolation), Vec::new());
        if from < end && budget.max_bytes > 0 {
            let found =
                replica.tail.read(from..end, epoch, replica.expiry_time(), budget.max_bytes)?;
            // Only the index tells which transactions were aborted.
            if isolation == Isolation::Committed
                && found.iter().any(|it| it.head.batch.is_transactional())
            {
                return None;
            }
            entries = budget.afford(found).unwrap_or_default();
        }
        let next = entries.last().map_or(from, |last| last.head.batch.end_offset());
        replica.tail.note_reader(next, end);
        let aborts = Aborts::default();
        Some(Fetched {
            entries,
            aborts,
            from,
            next,
            start,
            end,
            last_stable,
            high_watermark,
            epoch,
            compacted,
        })
    }

    /// The offset and event time of the first record whose event time is `time` or later. Without a
    /// `time`, this finds the first record that has the largest event time.
    pub fn find_by_time(
        &self,
        topic: &Topic,
        partition: u32,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let snapshot = topic.replica(partition)?.snapshot_for(isolation)?;
        let time =
            snapshot.read(|view| time.map_or_else(|| view.max_event_time(), |it| Ok(Some(it))))?;
        let Some(time) = time else { return Ok(None) };
        let offset = snapshot.resolve(Position::EventTime(time), 0)?;
        let Some(entry) = snapshot.read(|view| view.read(offset, 1))?.pop() else {
            return Ok(None);
        };
        self.find_record(&entry, |_, it| (it.offset == offset).then_some((offset, it.event_time)))
    }

    /// Calls `visit` with each record of `entry` and the buffer that it lies in, until `visit`
    /// returns something.
    pub fn find_record<T>(
        &self,
        entry: &Entry,
        visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> Result<Option<T>> {
        entry.find_record(&self.storage.store, visit)
    }

    /// Resolves `from` in these partitions, or in all if none is given.
    pub async fn locate(
        &self,
        topic: &Topic,
        partitions: &[u32],
        from: ReadFrom,
    ) -> Result<Vec<Located>> {
        self.ask_all(topic, partitions, Locate { from }).await
    }

    pub async fn await_readable(&self, call: AwaitReadable) -> Result<()> {
        let AwaitReadable { log, offset, epoch, isolation } = call;
        let readable =
            self.topic_of(log)?.readable_past(log.partition, offset, epoch, isolation)?;
        self.cluster
            .as_ref()
            .expect("only a node has peers")
            .within(MAX_REMOTE_WAIT, readable)
            .await;
        Ok(())
    }
}

/// How long a leader waits for records on behalf of another node's reader, which may have gone meanwhile.
const MAX_REMOTE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
pub struct Fetch {
    pub from: ReadFrom,
    pub max_bytes: u64,
}

impl Query for Fetch {
    const NAME: &str = "fetch";
    type Reply = Fetched;

    fn needs_established_leader(&self) -> bool {
        false
    }

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Fetched> {
        partitions.fetch(topic, partition, self.from, self.max_bytes.into())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Locate {
    from: ReadFrom,
}

impl Query for Locate {
    const NAME: &str = "locate";
    type Reply = Located;

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Located> {
        let (now, from) = (partitions.now(), self.from);
        let snapshot = topic.replica(partition)?.snapshot_for(from.isolation)?;
        Ok(Located {
            partition,
            offset: snapshot.resolve(from.position, from.epoch)?,
            start: snapshot.view.start,
            end: snapshot.view.end,
            epoch: snapshot.epoch,
            complete_at: (snapshot.written == snapshot.view.end).then_some(now),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct AwaitReadable {
    log: LogId,
    offset: Offset,
    epoch: u64,
    isolation: Isolation,
}

impl Call for AwaitReadable {
    const NAME: &str = "await-readable";
    type Reply = ();
}

impl Topic {
    /// Like [`Topic::readable_past`], on whichever node leads the partition. It may end early.
    pub(crate) fn readable_on_leader(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> BoxFuture<'static, ()> {
        let Some(cluster) = self.cluster.clone().filter(|_| self.is_remote(partition)) else {
            let readable = self.readable_past(partition, offset, epoch, isolation);
            return readable.expect("a partition that has been read exists").boxed();
        };
        let call = AwaitReadable { log: self.log(partition), offset, epoch, isolation };
        // The read that follows reports whatever has gone wrong here.
        async move { drop(cluster.on_leader(call.log, &call, || std::future::ready(Ok(()))).await) }
            .boxed()
    }
}
