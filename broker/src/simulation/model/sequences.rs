//! Checks what a partition did with a batch: stored it, recognised it as a duplicate, or refused
//! it.

use std::sync::Arc;

use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::Producer;
use tidelog_storage::partition::Appended;

use super::partition_model::StoredBatch;
use super::{PartitionModel, SentBatch};

const REMEMBERED_BATCHES: usize = 5;

impl PartitionModel {
    /// The producer's batches that the partition has to remember, latest first.
    fn batches_of(&self, id: i64) -> impl Iterator<Item = &StoredBatch> {
        let from = self.forgotten.get(&id).copied().unwrap_or(0);
        let since = self.batches.iter().rev().take_while(move |it| it.base >= from);
        since.filter(move |it| it.sent.producer.id == id && id >= 0)
    }

    /// Whether some producer has been silent here since `cutoff`, or was before.
    pub fn may_have_forgotten(&self, cutoff: Timestamp) -> bool {
        self.batches.iter().any(|it| it.sent.producer.id >= 0 && it.written_at <= cutoff)
    }

    /// Checks that the partition was allowed to forget this producer, which must have been silent
    /// since `cutoff`.
    pub fn check_forgotten(&mut self, id: i64, cutoff: Timestamp) {
        let Some(last) = self.batches_of(id).next() else { return };
        assert!(last.written_at <= cutoff, "5: {} has forgotten producer {id} early", self.log);
        self.forgotten.insert(id, self.end);
    }

    /// The sequence that the producer has to send next, if it has written in its epoch.
    fn next_sequence(&self, producer: Producer) -> Option<i32> {
        let last = &self.batches_of(producer.id).next()?.sent;
        let next = (i64::from(last.producer.sequence) + i64::from(last.count())) % (1 << 31);
        (last.producer.epoch == producer.epoch).then_some(next as i32)
    }

    /// The partition has written `sent` at its end.
    pub fn stored(
        &mut self,
        sent: &Arc<SentBatch>,
        appended: Option<Appended>,
        now: Timestamp,
        cutoff: Timestamp,
    ) {
        let (log, serial, producer) = (self.log, sent.serial, sent.producer);
        if let Some(Appended { base_offset, count, append_time, epoch }) = appended {
            let (actual, expected) = ((base_offset.0, count), (self.end, sent.count()));
            assert!(
                (actual, epoch) == (expected, self.epoch),
                "2: {appended:?} is not {log}'s end"
            );
            let before = self.batches.last().map_or(now, StoredBatch::earliest_append_time);
            assert!(append_time >= before.max(now), "2: {log}'s append times went back");
        }
        if producer.id >= 0 {
            let is_twice = self.batches_of(producer.id).any(|it| it.sent.serial == serial);
            assert!(!is_twice, "5: {log} has stored batch {serial} twice");
            let last_epoch = self.batches_of(producer.id).next().map(|it| it.sent.producer.epoch);
            assert!(last_epoch <= Some(producer.epoch), "7: {log} let a fenced producer write");
            let is_in_turn = producer.sequence == self.next_sequence(producer).unwrap_or(0);
            let is_older = producer.id < self.first_producer_id && sent.txn.is_none();
            let is_unknown = last_epoch.is_none() && (is_older || self.may_have_forgotten(cutoff));
            assert!(is_in_turn || is_unknown, "5: {log} has stored batch {serial} out of turn");
        }
        self.push(sent, now, appended.map(|appended| appended.append_time));
    }

    /// The partition has written nothing, and says that `sent` is stored already.
    pub fn repeated(&self, sent: &SentBatch, appended: Appended) {
        let is_it = |it: &StoredBatch| {
            (it.sent.serial, it.base, sent.count())
                == (sent.serial, appended.base_offset.0, appended.count)
                && it.append_time.is_none_or(|time| time == appended.append_time)
        };
        let (log, serial) = (self.log, sent.serial);
        assert!(self.batches.iter().any(is_it), "5: {log} has no batch {serial} at {appended:?}");
    }

    /// The partition says that `sent` is out of sequence.
    pub fn out_of_sequence(&self, sent: &SentBatch) {
        let (log, serial, producer) = (self.log, sent.serial, sent.producer);
        let mut recent = self.batches_of(producer.id).take(REMEMBERED_BATCHES);
        assert!(!recent.any(|it| it.sent.serial == serial), "5: {log} refused a repeat: {serial}");
        // A recovery can bring a forgotten producer back.
        let first = (!self.forgotten.contains_key(&producer.id)).then_some(0);
        let expected = self.next_sequence(producer).or(first);
        assert!(expected != Some(producer.sequence), "5: {log} refused batch {serial} in its turn");
    }
}
