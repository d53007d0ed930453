//! Finding records for a worker, and leasing them to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::queue::{
    Cursor, DEAD_LETTERS, Found, Lease, Open, QueueDef, Read, RecordId, Room,
};
use tidelog_protocol::{Error, Isolation, Offset, Result, Retry};
use tokio::sync::OwnedSemaphorePermit;

use super::Queues;
use super::scan::{MAX_SCAN_BYTES, QueuedRecord, Scan, Source};
use crate::commit::PendingCommit;
use crate::filter::Filter;

/// One dispatch reads about this much at most, however little of it can be delivered.
const MAX_COST: u64 = 8 * MAX_SCAN_BYTES;
/// For how long one partition's turn goes on with records that were read ahead.
const READ_AHEAD_LIFETIME: Duration = Duration::from_millis(250);

/// How much a worker asks for. It gets one record however large that is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub records: usize,
    pub bytes: u64,
}

/// One delivery of a record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub receipt: String,
    pub attempt: u32,
    /// Whether the record lies in the queue's dead letters, and not in its topic.
    pub is_redriven: bool,
    pub partition: u32,
    pub record: QueuedRecord,
}

#[derive(Default)]
pub struct Dispatched {
    pub jobs: Vec<Job>,
    /// Why a partition could not be read, if one could not.
    pub failure: Option<Error>,
    /// Whether the search has stopped before it had looked everywhere.
    pub has_more: bool,
}

/// A queue dispatches for one worker at a time, so that no two read the same records.
#[derive(Default)]
pub struct Dispatcher {
    /// The partition to look at once `read_ahead` is used up or too old, so that a busy one does not starve the others.
    next_partition: u32,
    /// Whether the last dispatch was filled by records that had waited. Retries must not starve new records.
    are_new_records_owed: bool,
    /// The queue's filter, and the text that it was made from.
    filter: (String, Filter),
    read_ahead: Option<ReadAhead>,
}

/// What a scan has found past the queue's cursor. A worker that takes one record at a time would
/// otherwise cost a read of a whole batch for each.
struct ReadAhead {
    partition: u32,
    /// The cursor at which these records begin.
    cursor: Cursor,
    read_at: Duration,
    scan: Scan,
    found: Vec<Found>,
    /// How many of them the cursor has passed.
    passed: usize,
    permit: Option<OwnedSemaphorePermit>,
}

impl Dispatcher {
    pub fn drop_read_ahead(&mut self) {
        self.read_ahead = None;
    }
}

/// One dispatch that is under way.
struct Dispatch<'a> {
    queues: &'a Queues,
    dispatcher: &'a mut Dispatcher,
    number: u64,
    def: &'a QueueDef,
    room: Room,
    cost: u64,
    outcome: Dispatched,
    /// The steps that have leased the jobs.
    commits: Vec<PendingCommit<()>>,
    has_changed: bool,
}

impl Queues {
    /// Leases the records that can be delivered now, and returns them once that is committed.
    pub async fn dispatch(
        &self,
        number: u64,
        def: &QueueDef,
        wanted: Wanted,
    ) -> Result<Dispatched> {
        let (topic, runtime) = (self.topic_of(def)?, self.runtime(number));
        let mut dispatcher = runtime.dispatcher.lock().await;
        if dispatcher.filter.0 != def.filter {
            dispatcher.filter = (def.filter.clone(), Filter::parse(&def.filter)?);
            dispatcher.drop_read_ahead();
        }
        let mut dispatch = Dispatch {
            queues: self,
            dispatcher: &mut dispatcher,
            number,
            def,
            room: Room::new(wanted.records, wanted.bytes),
            cost: 0,
            outcome: Dispatched::default(),
            commits: Vec::new(),
            has_changed: false,
        };
        let searched = dispatch.run(topic.def.partitions()).await;
        let Dispatch { outcome, commits, has_changed, .. } = dispatch;
        drop(dispatcher);
        if has_changed {
            self.note_change(number);
        }
        searched?;
        for commit in commits {
            commit.committed().await?;
        }
        Ok(outcome)
    }
}

impl Dispatch<'_> {
    async fn run(&mut self, partitions: u32) -> Result<()> {
        if std::mem::take(&mut self.dispatcher.are_new_records_owed) {
            self.deliver_all_new(partitions).await?;
            return self.deliver_due().await;
        }
        self.deliver_due().await?;
        self.dispatcher.are_new_records_owed = self.room.is_full();
        self.deliver_all_new(partitions).await
    }

    /// Gives each partition a turn, until the worker has no more room.
    async fn deliver_all_new(&mut self, partitions: u32) -> Result<()> {
        let now = self.queues.partitions.env().clock.elapsed();
        self.dispatcher.read_ahead.take_if(|it| now >= it.read_at + READ_AHEAD_LIFETIME);
        let unfinished = self.dispatcher.read_ahead.as_ref().map(|it| it.partition);
        // The dead letters take their turn after the last partition.
        let first = unfinished.unwrap_or(self.dispatcher.next_partition).min(partitions);
        for turn in (first..=partitions).chain(0..first) {
            if self.room.is_full() || self.cost >= MAX_COST {
                self.outcome.has_more = true;
                break;
            }
            self.dispatcher.next_partition = (turn + 1) % (partitions + 1);
            self.deliver_new(if turn == partitions { DEAD_LETTERS } else { turn }).await?;
            if self.dispatcher.read_ahead.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// One that will not pass by itself is the one to report.
    fn note_failure(&mut self, error: Error) {
        self.outcome.failure.take_if(|earlier| earlier.retry() != Retry::Never);
        self.outcome.failure.get_or_insert(error);
    }

    fn add_job(&mut self, Lease { receipt, attempt }: Lease, record: QueuedRecord) {
        let is_redriven = receipt.record.partition == DEAD_LETTERS;
        let partition = if is_redriven { 0 } else { receipt.record.partition };
        self.outcome.jobs.push(Job {
            receipt: receipt.to_string(),
            attempt,
            is_redriven,
            partition,
            record,
        });
    }

    /// Delivers the records that have waited, and whose time has come.
    async fn deliver_due(&mut self) -> Result<()> {
        let (queues, number, mut unreadable) = (self.queues, self.number, BTreeSet::new());
        let (due, records) = loop {
            let (now, is_readable) = (queues.now(), |it| !unreadable.contains(&it));
            let due = queues.peek(number, |_, queue| queue.due(now, self.room, is_readable))?;
            if due.is_empty() {
                return Ok(());
            }
            match queues.read_open(number, &due).await? {
                Ok(records) => break (due, records),
                Err((partition, error)) => {
                    unreadable.insert(partition);
                    self.note_failure(error);
                }
            }
        };
        let found_of = |id: &RecordId| {
            Some(records.get(id)?.found(queues.now(), false, id.partition == DEAD_LETTERS))
        };
        let found = Vec::from_iter(due.iter().map(|(id, _)| found_of(id)));
        let due =
            Vec::from_iter(due.iter().zip(&found).map(|((id, _), found)| (*id, found.as_ref())));
        let leased = queues
            .step(|state, step| Ok(state.numbered(number)?.lease_due(&due, &mut self.room, step)));
        let leases = leased.peek().clone()?;
        self.commits.push(leased.map(drop));
        self.has_changed = true;
        // Those that have expired may have kept others from being chosen.
        self.outcome.has_more |= leases.len() < due.len();
        leases.into_iter().for_each(|it| self.add_job(it, records[&it.receipt.record].clone()));
        Ok(())
    }

    /// Moves a partition's cursor on by one scan, or as far as the worker has room.
    async fn deliver_new(&mut self, partition: u32) -> Result<()> {
        let (queues, number) = (self.queues, self.number);
        let look = queues.peek(number, |state, queue| {
            let has_room = queues.can_take_more(state, queue);
            (queue.cursor(partition), queues.source(queue, partition).filter(|_| has_room))
        });
        let (cursor, source) = look?;
        let is_usable = |it: &ReadAhead| (it.partition, &it.cursor) == (partition, &cursor);
        let ahead = self.dispatcher.read_ahead.take().filter(is_usable);
        let Some(source) = source else { return Ok(()) };
        let mut ahead = match ahead {
            Some(it) if queues.still_has(&source, it.scan.from, it.scan.epoch).await => it,
            _ => match self.read(partition, &source, cursor).await {
                Ok(Some(ahead)) => ahead,
                Ok(None) => return Ok(()),
                Err(error) => {
                    self.note_failure(error);
                    return Ok(());
                }
            },
        };

        let Scan { from, next, epoch, .. } = ahead.scan;
        let read = Read { partition, from, next, epoch, records: &ahead.found[ahead.passed..] };
        let step = queues.step(|state, step| {
            let queue = state.numbered(number)?;
            // The log may have been replayed during the read, or the dead letters handed back.
            let is_current = queue.cursor(partition) == ahead.cursor;
            Ok(is_current.then(|| state.admit(queue, &read, &mut self.room, step)))
        });
        let Some(admitted) = step.peek().clone()? else {
            self.outcome.has_more = true;
            return Ok(());
        };
        self.commits.extend((!admitted.leases.is_empty()).then(|| step.map(drop)));
        let has_moved = admitted.cursor != ahead.cursor;
        (self.has_changed, self.outcome.has_more) =
            (self.has_changed || has_moved, self.outcome.has_more || has_moved);
        let records = &ahead.scan.records;
        for lease in admitted.leases {
            let index = records.partition_point(|it| it.offset < lease.receipt.record.offset);
            self.add_job(lease, records[index].clone());
        }

        ahead.passed += admitted.passed;
        if ahead.passed < ahead.found.len() && ahead.scan.cost <= 2 * MAX_SCAN_BYTES {
            ahead.permit =
                ahead.permit.or_else(|| queues.read_aheads.clone().try_acquire_owned().ok());
            (ahead.scan.from, ahead.cursor) = (Offset(admitted.cursor.next), admitted.cursor);
            self.dispatcher.read_ahead = ahead.permit.is_some().then_some(ahead);
        }
        Ok(())
    }

    /// Returns `None` if the partition is known to have nothing new.
    async fn read(
        &mut self,
        partition: u32,
        source: &Source,
        cursor: Cursor,
    ) -> Result<Option<ReadAhead>> {
        let (offset, is_redriven) = (Offset(cursor.next), partition == DEAD_LETTERS);
        if source.topic.ends_at(source.partition, offset, cursor.epoch, Isolation::Committed)
            || (is_redriven && cursor.next >= cursor.until)
        {
            return Ok(None);
        }
        let filter = if is_redriven { &Filter::default() } else { &self.dispatcher.filter.1 };
        let mut scan = self.queues.scan(source, offset, cursor.epoch, filter).await?;
        if is_redriven {
            let until = Offset(cursor.until);
            (scan.from, scan.next) = (scan.from.min(until), scan.next.min(until));
            scan.records.retain(|record| record.offset < until);
        }
        self.cost += scan.cost;
        let now = self.queues.now();
        let found =
            scan.records.iter().map(|it| it.found(now, self.def.is_ordered, is_redriven)).collect();
        let read_at = self.queues.partitions.env().clock.elapsed();
        Ok(Some(ReadAhead { partition, cursor, read_at, scan, found, passed: 0, permit: None }))
    }
}

/// The records that were read, or the first partition that could not be, with the reason.
type Reread = Result<BTreeMap<RecordId, QueuedRecord>, (u32, Error)>;

impl Queues {
    /// Reads records that a queue keeps track of. Those that are gone for good are left out.
    pub(super) async fn read_open(
        &self,
        number: u64,
        wanted: &[(RecordId, Open)],
    ) -> Result<Reread> {
        let mut by_partition = BTreeMap::<u32, BTreeMap<Offset, Open>>::new();
        for &(RecordId { partition, offset }, open) in wanted {
            by_partition.entry(partition).or_default().insert(offset, open);
        }
        let mut records = BTreeMap::new();
        for (partition, wanted) in by_partition {
            let Some(source) = self.peek(number, |_, it| self.source(it, partition))? else {
                continue;
            };
            match self.reread(&source, wanted).await {
                Ok(found) => records.extend(
                    found.into_iter().map(|(offset, it)| (RecordId { partition, offset }, it)),
                ),
                Err(error) => return Ok(Err((partition, error))),
            }
        }
        Ok(Ok(records))
    }
}
