//! One queue's stored records, and the indexes that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use tidelog_protocol::{Offset, Timestamp};

use super::key::{Key, Part};
use super::{QueueDef, Step};
use crate::state::{Unreadable, decode, set};

/// A queue reads the dead letters that are handed back to it as a further partition, with this number.
pub const DEAD_LETTERS: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub partition: u32,
    pub offset: Offset,
}

/// How far a queue has looked at a partition.
#[derive(Clone, PartialEq, Message)]
pub struct Cursor {
    #[prost(uint64, tag = "1")]
    pub next: u64,
    /// The leader epoch in which `next` was learnt.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    /// For [`DEAD_LETTERS`], the offset up to which they have been handed back.
    #[prost(uint64, tag = "3")]
    pub until: u64,
    /// For [`DEAD_LETTERS`], the id of their topic, which may be deleted and made again.
    #[prost(bytes = "bytes", tag = "4")]
    pub topic_id: Bytes,
}

/// A record that is waiting or leased.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Open {
    /// How often it has been delivered.
    #[prost(uint32, tag = "1")]
    pub attempts: u32,
    #[prost(bool, tag = "2")]
    pub is_leased: bool,
    /// The number of its latest lease, or 0 if it has had none.
    #[prost(uint64, tag = "3")]
    pub lease: u64,
    #[prost(int64, tag = "4")]
    pub due_at: i64,
    /// The leader epoch in which it was read. Any record that has since taken its offset has a later one.
    #[prost(uint64, tag = "5")]
    pub epoch: u64,
    #[prost(uint32, tag = "6")]
    pub bytes: u32,
    /// The hash of its key, or 0 if it waits for no other record.
    #[prost(fixed64, tag = "7")]
    pub key: u64,
    /// Its place in line among the records of its key.
    #[prost(uint64, tag = "8")]
    pub place: u64,
}

/// A record that is not known to be in the dead letters yet.
#[derive(Clone, PartialEq, Message)]
pub struct Dead {
    #[prost(uint32, tag = "1")]
    partition: u32,
    #[prost(uint64, tag = "2")]
    offset: u64,
    #[prost(message, required, tag = "3")]
    pub record: Open,
    #[prost(string, tag = "4")]
    pub error: String,
    /// The producer and the sequence number of the batch that it goes in, once that has been decided.
    #[prost(int64, optional, tag = "5")]
    pub(super) producer_id: Option<i64>,
    #[prost(int32, tag = "6")]
    pub(super) sequence: i32,
}

impl Dead {
    pub(super) fn new(
        RecordId { partition, offset }: RecordId,
        record: Open,
        error: String,
    ) -> Dead {
        Dead { partition, offset: offset.0, record, error, producer_id: None, sequence: 0 }
    }

    pub fn id(&self) -> RecordId {
        RecordId { partition: self.partition, offset: Offset(self.offset) }
    }
}

#[derive(Default)]
pub struct Queue {
    pub number: u64,
    /// This has no name if the queue has been deleted.
    pub def: QueueDef,
    /// How many records have expired, or have been removed from the topic, before they were handled.
    pub expired: u64,
    cursors: BTreeMap<u32, Cursor>,
    pub(super) open: BTreeMap<RecordId, Open>,
    pub(super) dead: BTreeMap<u64, Dead>,
    pub(super) leased: BTreeSet<RecordId>,
    /// The records that wait for nothing but their time, by that time.
    pub(super) scheduled: BTreeSet<(Timestamp, RecordId)>,
    /// The open records that have a key, by that key and their place in line.
    lines: BTreeMap<(u64, u64), RecordId>,
}

impl Queue {
    pub(super) fn new(number: u64) -> Queue {
        Queue { number, ..Queue::default() }
    }

    pub(super) fn exists(&self) -> bool {
        !self.def.name.is_empty()
    }

    /// A partition that was added after the queue is read from offset 0.
    pub fn cursor(&self, partition: u32) -> Cursor {
        self.cursors.get(&partition).cloned().unwrap_or_default()
    }

    pub(super) fn tracked(&self) -> usize {
        self.open.len() + self.dead.len()
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn leased_count(&self) -> usize {
        self.leased.len()
    }

    pub fn dead_count(&self) -> usize {
        self.dead.len()
    }

    /// How many records wait for their time, or for the pause after a failed attempt to end.
    pub fn delayed_count(&self, now: Timestamp) -> usize {
        self.scheduled.range((Timestamp(now.0 + 1), RecordId::default())..).count()
    }

    /// The earliest time at which a waiting record was or will be due.
    pub fn first_due(&self) -> Option<Timestamp> {
        self.scheduled.first().map(|(due_at, _)| *due_at)
    }

    /// The open record of `key` that all its others wait for.
    pub(super) fn first_in_line(&self, key: u64) -> Option<RecordId> {
        self.lines.range((key, 0)..=(key, u64::MAX)).next().map(|(_, id)| *id)
    }

    /// Every stored part but the definition.
    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        (self.cursors.keys().copied().map(Part::Cursor))
            .chain(self.open.keys().copied().map(Part::Open))
            .chain(self.dead.keys().copied().map(Part::Dead))
            .chain((self.expired > 0).then_some(Part::Expired))
    }

    pub(super) fn put(&self, part: Part, value: &impl Message, step: &mut Step) {
        step.changes.put(&Key { queue: self.number, part }.encode(), value);
    }

    pub(super) fn remove(&self, part: Part, step: &mut Step) {
        step.changes.delete(&Key { queue: self.number, part }.encode());
    }

    /// A step may call this only once.
    pub(super) fn count_expired(&self, count: u64, step: &mut Step) {
        if count > 0 {
            self.put(Part::Expired, &(self.expired + count), step);
        }
    }

    pub(super) fn apply(&mut self, part: Part, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match part {
            Part::Definition => self.def = decode(value)?.unwrap_or_default(),
            Part::Cursor(partition) => _ = set(&mut self.cursors, partition, decode(value)?),
            Part::Open(id) => self.set_open(id, decode(value)?),
            Part::Dead(number) => _ = set(&mut self.dead, number, decode(value)?),
            Part::Expired => self.expired = decode(value)?.unwrap_or_default(),
        }
        Ok(())
    }

    /// After a compaction, a replay may meet the records of one key in any order.
    fn set_open(&mut self, id: RecordId, new: Option<Open>) {
        if let Some(old) = self.open.remove(&id) {
            self.leased.remove(&id);
            self.scheduled.remove(&(Timestamp(old.due_at), id));
            if self.lines.remove(&(old.key, old.place)).is_some() {
                self.first_in_line(old.key).into_iter().for_each(|next| self.schedule(next));
            }
        }
        let Some(new) = new else { return };
        self.open.insert(id, new);
        self.leased.extend(new.is_leased.then_some(id));
        if new.key == 0 {
            return self.schedule(id);
        }
        let overtaken = self.first_in_line(new.key);
        self.lines.insert((new.key, new.place), id);
        if self.first_in_line(new.key) == Some(id) {
            overtaken
                .inspect(|it| _ = self.scheduled.remove(&(Timestamp(self.open[it].due_at), *it)));
            self.schedule(id);
        }
    }

    fn schedule(&mut self, id: RecordId) {
        let Open { is_leased, due_at, .. } = self.open[&id];
        self.scheduled.extend((!is_leased).then_some((Timestamp(due_at), id)));
    }
}
