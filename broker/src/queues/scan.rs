//! Reading a topic's records for a queue, from whichever node leads their partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_config::{time, units};
use tidelog_coordinator::queue::{Found, Open, Schedule, key_hash};
use tidelog_protocol::batch::{Headers, Record};
use tidelog_protocol::queue_headers::{DELAY, DELIVER_AT, RECORD_GONE, TTL};
use tidelog_protocol::{ErrorKind, Isolation, Missing, Offset, Position, Result, Timestamp};
use tidelog_storage::log::Head;
use tokio::time::Instant;

use super::Queues;
use crate::filter::{Filter, FilterRun};
use crate::partitions::{Fetch, Fetched, ReadFrom, Topic};

/// One scan copies at most this much, or one record if that is larger.
pub const MAX_SCAN_BYTES: u64 = 1 << 20;
/// What a copied record takes besides its own bytes.
const RECORD_OVERHEAD: u64 = 250;
/// Records that have waited are often far apart, so little is read around each.
const REREAD_BYTES: u64 = 64 << 10;
const MAX_FILTER_TIME: Duration = Duration::from_millis(100);

/// A copy of a record, which does not keep its batch in memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedRecord {
    pub offset: Offset,
    pub event_time: Timestamp,
    pub append_time: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// Encoded as in a batch.
    pub headers: Bytes,
}

impl QueuedRecord {
    fn copy_of(record: &Record, append_time: Timestamp) -> QueuedRecord {
        let copy = Bytes::copy_from_slice(record.encoded());
        let start = record.encoded().as_ptr().addr();
        let part = |part: &[u8]| match part.len() {
            0 => Bytes::new(),
            len => copy.slice(part.as_ptr().addr() - start..).slice(..len),
        };
        QueuedRecord {
            offset: record.offset,
            event_time: record.event_time,
            append_time,
            key: record.key.map(part),
            value: record.value.map(part),
            headers: part(record.headers.encoded()),
        }
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers::from_encoded(&self.headers)
    }

    pub fn size(&self) -> u64 {
        let parts = self.key.iter().chain(&self.value).chain([&self.headers]);
        parts.map(|part| part.len() as u64).sum()
    }

    /// What a queue makes of the record at the time `now`. One that `is_redriven` has no delay and no TTL.
    pub(super) fn found(&self, now: Timestamp, is_ordered: bool, is_redriven: bool) -> Found {
        // The clock that has stamped the record may be ahead.
        let at_once = Schedule { due_at: self.append_time.min(now), expires_at: None };
        let schedule = if !is_redriven {
            self.schedule(at_once)
        } else if self.headers().any(|(name, _)| name == RECORD_GONE) {
            Ok(Schedule { expires_at: Some(Timestamp::MIN), ..at_once })
        } else {
            Ok(at_once)
        };
        Found {
            offset: self.offset,
            bytes: self.size().try_into().unwrap_or(u32::MAX),
            key: key_hash(self.key.as_deref().filter(|_| is_ordered)),
            schedule,
        }
    }

    fn schedule(&self, at_once: Schedule) -> Result<Schedule, String> {
        let mut schedule = at_once;
        for (name, value) in self.headers() {
            let text = || String::from_utf8_lossy(value.unwrap_or_default());
            let not = |wanted| format!("the header {name} is not {wanted}");
            let duration = || {
                units::parse_duration(&text())
                    .map_err(|_| not("a duration with its unit, such as 30s"))
            };
            match name {
                DELAY => schedule.due_at = schedule.due_at.max(at_once.due_at.plus(duration()?)),
                DELIVER_AT => {
                    let time = time::parse(text().trim())
                        .ok_or_else(|| not("a time such as 2030-01-05T10:00:00Z"))?;
                    schedule.due_at = schedule.due_at.max(Timestamp(time));
                }
                TTL => schedule.expires_at = Some(self.append_time.plus(duration()?)),
                _ => {}
            }
        }
        Ok(schedule)
    }
}

/// A partition that a queue reads.
pub struct Source {
    pub topic: Arc<Topic>,
    pub partition: u32,
}

pub struct Scan {
    pub from: Offset,
    pub next: Offset,
    pub epoch: u64,
    pub records: Vec<QueuedRecord>,
    /// About how much work it was, in bytes.
    pub cost: u64,
}

impl Queues {
    /// The committed records from `offset` on that `filter` picks. If `offset` has expired, it begins at
    /// the partition's start.
    pub(super) async fn scan(
        &self,
        source: &Source,
        offset: Offset,
        epoch: u64,
        filter: &Filter,
    ) -> Result<Scan> {
        let from =
            ReadFrom { position: Position::Offset(offset), epoch, isolation: Isolation::Committed };
        let fetched = self.fetch(source, from, MAX_SCAN_BYTES).await?;
        let mut run =
            FilterRun::new(filter, source.topic.def.name(), Instant::now() + MAX_FILTER_TIME);
        self.copy_records(&fetched, |record, head| run.picks(record, head.stamp.append_time))
    }

    /// Whether a read at `offset` would still begin there. It would not after a trim or an expiry.
    pub(super) async fn still_has(&self, source: &Source, offset: Offset, epoch: u64) -> bool {
        let from =
            ReadFrom { position: Position::Offset(offset), epoch, isolation: Isolation::Committed };
        self.fetch(source, from, 0).await.is_ok_and(|it| (it.from, it.epoch) == (offset, epoch))
    }

    async fn fetch(&self, source: &Source, from: ReadFrom, max_bytes: u64) -> Result<Fetched> {
        let Source { topic, partition } = source;
        // Waiting for an election would hold up the queue's other partitions.
        self.partitions
            .cluster
            .as_ref()
            .map(|it| it.leader_of(topic.log(*partition)))
            .transpose()?;
        let fetch = |from| self.partitions.ask(topic, *partition, Fetch { from, max_bytes });
        match fetch(from).await {
            Err(error) if matches!(error.kind(), ErrorKind::OffsetOutOfRange { requested, start, .. } if requested < start) => {
                fetch(ReadFrom { position: Position::Start, ..from }).await
            }
            outcome => outcome,
        }
    }

    /// `picks` says whether a record is wanted, or gives `None` to end the scan before it.
    fn copy_records(
        &self,
        fetched: &Fetched,
        mut picks: impl FnMut(&Record, &Head) -> Option<bool>,
    ) -> Result<Scan> {
        let Fetched { from, mut next, epoch, .. } = *fetched;
        let (mut records, mut copied) = (Vec::new(), 0);
        for entry in fetched.visible() {
            let append_time = entry.head.stamp.append_time;
            let left_over = self.partitions.find_record(entry, |_, record| {
                if record.offset < from {
                    return None;
                }
                let bytes = record.encoded().len() as u64 + RECORD_OVERHEAD;
                match picks(&record, &entry.head) {
                    Some(false) => {}
                    Some(true) if copied == 0 || copied + bytes <= MAX_SCAN_BYTES => {
                        copied += bytes;
                        records.push(QueuedRecord::copy_of(&record, append_time));
                    }
                    _ => return Some(record.offset),
                }
                None
            })?;
            if let Some(offset) = left_over {
                next = offset;
                break;
            }
        }
        Ok(Scan { from, next, epoch, records, cost: copied.max(fetched.bytes_before(next)) })
    }

    /// Reads open records again. One that is not among the results is gone for good: it has expired, or
    /// been compacted away, or been lost by an `async` topic.
    pub(super) async fn reread(
        &self,
        source: &Source,
        mut wanted: BTreeMap<Offset, Open>,
    ) -> Result<BTreeMap<Offset, QueuedRecord>> {
        let mut found = BTreeMap::new();
        while let Some((&offset, &Open { epoch, .. })) = wanted.first_key_value() {
            // With the epoch, a leader that has been replaced refuses, and cannot make a record seem gone.
            let at = |offset| ReadFrom {
                position: Position::Offset(offset),
                epoch,
                isolation: Isolation::Uncommitted,
            };
            let scan = match self.fetch(source, at(offset), REREAD_BYTES).await {
                Err(error) if matches!(error.kind(), ErrorKind::OffsetOutOfRange { .. }) => None,
                fetched => Some(self.copy_records(&fetched?, |record, head| {
                    let is_wanted =
                        wanted.get(&record.offset).is_some_and(|it| head.stamp.epoch <= it.epoch);
                    wanted.range(record.offset..).next().map(|_| is_wanted)
                })?),
            };
            let scan = scan.filter(|it| it.from >= offset);
            if scan.as_ref().is_some_and(|it| it.next == offset) {
                // Either the record has been lost, or a new leader does not show it yet.
                let end = self
                    .partitions
                    .locate(&source.topic, &[source.partition], at(offset + 1))
                    .await?;
                if end[0].offset > offset {
                    return Err(
                        Missing::Leadership.because("a partition's new leader is not ready")
                    );
                }
            }
            wanted = wanted.split_off(&scan.as_ref().map_or(offset, |it| it.next).max(offset + 1));
            found.extend(scan.into_iter().flat_map(|it| it.records).map(|it| (it.offset, it)));
        }
        Ok(found)
    }
}
