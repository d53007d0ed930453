//! Leasing records to a worker: those past a cursor, and those that have waited and are due.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use tidelog_protocol::{Offset, Timestamp};

use super::key::Part;
use super::{Cursor, Dead, Open, Queue, Queues, Receipt, RecordId, Step};

/// The most records that one queue has leased at a time.
const MAX_LEASED: usize = 100_000;
/// A queue may track this many records whatever the others do, so that no queue can stop another.
const OWN_SHARE: usize = 1000;

/// What a queue has to know of a record in a topic.
#[derive(Clone, Debug)]
pub struct Found {
    pub offset: Offset,
    pub bytes: u32,
    /// From [`key_hash`] if the queue is ordered, and otherwise 0.
    pub key: u64,
    /// What its headers ask for, or what is wrong with them.
    pub schedule: Result<Schedule, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub due_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// Stands for a key in a queue's state. A record without a key gives 0.
pub fn key_hash(key: Option<&[u8]>) -> u64 {
    let hash = |key| digest(&SHA256, key).as_ref().first_chunk().copied().map(u64::from_be_bytes);
    key.and_then(hash).map_or(0, |hash| hash.max(1))
}

impl Found {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.schedule.as_ref().is_ok_and(|it| it.expires_at.is_some_and(|time| time <= now))
    }
}

/// What a read from a queue's cursor has returned.
pub struct Read<'a> {
    pub partition: u32,
    /// Where it began. That is past the cursor if records have expired there, and before the cursor if
    /// the partition has lost its end.
    pub from: Offset,
    pub next: Offset,
    pub epoch: u64,
    /// Those that the queue's filter picks, from committed transactions or from none.
    pub records: &'a [Found],
}

/// How much more a worker takes.
#[derive(Clone, Copy)]
pub struct Room {
    records: usize,
    bytes: u64,
    is_unused: bool,
}

impl Room {
    pub fn new(records: usize, bytes: u64) -> Room {
        Room { records, bytes, is_unused: true }
    }

    pub fn is_full(&self) -> bool {
        self.records == 0 || self.bytes == 0
    }

    /// Returns true if a record of this size fits. The first one does, however large it is.
    pub fn take(&mut self, bytes: u32) -> bool {
        let fits = self.records > 0 && (self.is_unused || u64::from(bytes) <= self.bytes);
        if fits {
            let bytes = self.bytes.saturating_sub(bytes.into());
            *self = Room { records: self.records - 1, bytes, is_unused: false };
        }
        fits
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub receipt: Receipt,
    /// Which delivery of its record this is, counted from 1.
    pub attempt: u32,
}

#[derive(Clone, Default)]
pub struct Admitted {
    /// Where the cursor is now.
    pub cursor: Cursor,
    /// How many of the read's records the cursor has passed.
    pub passed: usize,
    pub leases: Vec<Lease>,
}

impl Queues {
    /// How many more records `queue` may begin to track.
    pub fn spare_records(&self, queue: &Queue, max_tracked: usize) -> usize {
        max_tracked.saturating_sub(self.tracked).max(OWN_SHARE.saturating_sub(queue.tracked()))
    }

    /// Moves the queue's cursor over `read`. Each record that can be delivered is leased, and the cursor
    /// stops at the first that there is no room for. The others are passed, and kept track of.
    pub fn admit(&self, queue: &Queue, read: &Read, room: &mut Room, step: &mut Step) -> Admitted {
        let &Read { partition, from, epoch, .. } = read;
        let cursor = queue.cursor(partition);
        let lost = queue.forget_from(RecordId { partition, offset: from }, step);
        let mut expired = lost + from.since(Offset(cursor.next));
        let mut spare = self.spare_records(queue, step.max_tracked);
        let (mut admitted, mut new_keys) = (Admitted::default(), BTreeSet::new());

        for found in read.records.iter().take_while(|_| lost == 0) {
            if found.has_expired(step.now) {
                (expired, admitted.passed) = (expired + 1, admitted.passed + 1);
                continue;
            }
            if spare == 0 {
                break;
            }
            let Found { offset, bytes, key, .. } = *found;
            let (id, place) = (RecordId { partition, offset }, step.next_number());
            let open = Open { due_at: step.now.0, epoch, bytes, key, place, ..Open::default() };
            match &found.schedule {
                Err(why) => queue.put(Part::Dead(place), &Dead::new(id, open, why.clone()), step),
                Ok(Schedule { due_at, .. }) => {
                    let open = Open { due_at: due_at.0, ..open };
                    let is_behind =
                        key != 0 && (!new_keys.insert(key) || queue.first_in_line(key).is_some());
                    if is_behind || *due_at > step.now {
                        queue.put(Part::Open(id), &open, step);
                    } else if admitted.leases.len() < queue.spare_leases() && room.take(bytes) {
                        admitted.leases.push(queue.lease(id, open, step));
                    } else {
                        break;
                    }
                }
            }
            (spare, admitted.passed) = (spare - 1, admitted.passed + 1);
        }

        let next = read.records.get(admitted.passed).map_or(read.next, |left| left.offset);
        admitted.cursor = Cursor { next: next.0, epoch, ..cursor.clone() };
        if admitted.cursor != cursor {
            queue.put(Part::Cursor(partition), &admitted.cursor, step);
        }
        queue.count_expired(expired, step);
        admitted
    }
}

impl Queue {
    pub fn spare_leases(&self) -> usize {
        MAX_LEASED.saturating_sub(self.leased.len())
    }

    /// As many of the records that are due as fit in `room`, from the partitions that can be read.
    pub fn due(
        &self,
        now: Timestamp,
        mut room: Room,
        is_readable: impl Fn(u32) -> bool,
    ) -> Vec<(RecordId, Open)> {
        let due = self.scheduled.iter().take_while(|(due_at, _)| *due_at <= now);
        let readable = due.filter(|(_, id)| is_readable(id.partition));
        let records = readable.map(|(_, id)| (*id, self.open[id])).take(self.spare_leases());
        records.take_while(|(_, open)| room.take(open.bytes)).collect()
    }

    /// Leases records that were [due](Queue::due), each with what its topic now has of it. One that has
    /// expired, or that the topic no longer has, is counted and forgotten.
    pub fn lease_due(
        &self,
        records: &[(RecordId, Option<&Found>)],
        room: &mut Room,
        step: &mut Step,
    ) -> Vec<Lease> {
        let (mut leases, mut expired) = (Vec::new(), 0);
        for &(id, found) in records {
            // The worker whose lease had run out may have settled it meanwhile.
            let Some(&open) = self.open.get(&id) else { continue };
            if found.is_none_or(|found| found.has_expired(step.now)) {
                self.remove(Part::Open(id), step);
                expired += 1;
            } else if room.take(open.bytes) {
                leases.push(self.lease(id, open, step));
            }
        }
        self.count_expired(expired, step);
        leases
    }

    fn lease(&self, id: RecordId, open: Open, step: &mut Step) -> Lease {
        let (lease, attempts) = (step.next_number(), open.attempts + 1);
        self.put(Part::Open(id), &Open { attempts, is_leased: true, lease, ..open }, step);
        Lease { receipt: Receipt { queue: self.number, record: id, lease }, attempt: attempts }
    }

    /// Forgets a partition's open records from `first` on, whose offsets now name other records. Returns
    /// how many there were.
    pub(super) fn forget_from(&self, first: RecordId, step: &mut Step) -> u64 {
        let lost = self.open.range(first..).take_while(|(id, _)| id.partition == first.partition);
        lost.map(|(id, _)| self.remove(Part::Open(*id), step)).count() as u64
    }
}
