//! Getting each dead record into the dead letters exactly once, and handing them back.
//!
//! The queue first commits which records form the next batch, and that batch's producer and sequence
//! number. The batch is then appended, as often as it takes, and its partition stores it once. Only then
//! does the queue forget the records.

use bytes::Bytes;
use tidelog_protocol::Offset;
use tidelog_protocol::batch::Producer;
use uuid::Uuid;

use super::key::Part;
use super::{Cursor, DEAD_LETTERS, Dead, Queue, RecordId, Room, Step};

const MAX_BATCH_RECORDS: usize = 1000;
const MAX_BATCH_BYTES: u64 = 1 << 20;

pub struct DeadLetterBatch {
    pub producer: Producer,
    /// By the numbers under which they are stored.
    pub records: Vec<(u64, Dead)>,
}

impl Queue {
    /// The batch that has been decided on, and may or may not have been appended.
    pub fn decided_dead_letters(&self) -> Option<DeadLetterBatch> {
        let first = self.dead.values().next()?;
        let producer = Producer { id: first.producer_id?, epoch: 0, sequence: first.sequence };
        let decided = self.dead.iter().take_while(|(_, dead)| dead.producer_id.is_some());
        let records = decided.map(|(number, dead)| (*number, dead.clone())).collect();
        Some(DeadLetterBatch { producer, records })
    }

    /// Makes a batch of the oldest dead records, unless there is one already.
    pub fn decide_dead_letters(&self, producer: Producer, step: &mut Step) {
        if self.decided_dead_letters().is_some() {
            return;
        }
        let mut room = Room::new(MAX_BATCH_RECORDS, MAX_BATCH_BYTES);
        for (number, dead) in self.dead.iter().take_while(|(_, it)| room.take(it.record.bytes)) {
            let mut dead = dead.clone();
            (dead.producer_id, dead.sequence) = (Some(producer.id), producer.sequence);
            self.put(Part::Dead(*number), &dead, step);
        }
    }

    /// Forgets the records of the batch if it `is_stored`. Otherwise they go in another.
    pub fn finish_dead_letters(&self, batch: &DeadLetterBatch, is_stored: bool, step: &mut Step) {
        for (number, dead) in batch.records.iter().filter(|(it, _)| self.dead.contains_key(it)) {
            if is_stored {
                self.remove(Part::Dead(*number), step);
            } else {
                self.put(
                    Part::Dead(*number),
                    &Dead::new(dead.id(), dead.record, dead.error.clone()),
                    step,
                );
            }
        }
    }

    /// How far the dead letters in the topic with this id have been handed back, and read again.
    pub fn redrive_cursor(&self, topic_id: Uuid) -> Cursor {
        let topic_id = Bytes::copy_from_slice(topic_id.as_bytes());
        let stored = Some(self.cursor(DEAD_LETTERS)).filter(|it| it.topic_id == topic_id);
        stored.unwrap_or(Cursor { topic_id, ..Cursor::default() })
    }

    /// Has the queue deliver those of the dead letters in `offsets` that it has not been handed before.
    /// Returns how many that is.
    pub fn redrive(
        &self,
        topic_id: Uuid,
        offsets: std::ops::Range<Offset>,
        step: &mut Step,
    ) -> u64 {
        let mut cursor = self.redrive_cursor(topic_id);
        if cursor.topic_id != self.cursor(DEAD_LETTERS).topic_id {
            let first = RecordId { partition: DEAD_LETTERS, offset: Offset(0) };
            self.count_expired(self.forget_from(first, step), step);
        }
        let first = offsets.start.max(Offset(cursor.until));
        if cursor.next >= cursor.until {
            (cursor.next, cursor.epoch) = (first.0, 0);
        }
        cursor.until = cursor.until.max(offsets.end.0);
        self.put(Part::Cursor(DEAD_LETTERS), &cursor, step);
        offsets.end.since(first)
    }
}
