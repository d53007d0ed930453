//! One partition's batches, from their first record to their answer. No I/O happens here.
//!
//! ```text
//! open ──▶ full ──▶ in flight (at most five) ──▶ answered
//!   └─────────────────▲  after its linger, if nothing else is in flight
//! ```
//!
//! Batches are sent and answered in order. When one fails, those behind it fail too, and nothing
//! more is sent until the last of them is answered. The next batch then tells the broker to resume.

use std::collections::VecDeque;
use std::sync::Arc;

use tidelog_protocol::batch::Builder;

use super::delivery::Outcome;
use crate::Topic;

pub(super) const MAX_IN_FLIGHT: usize = 5;

/// Numbers a producer's batches in the order in which they were opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId(pub u64);

/// What the buffer keeps of a batch in order to complete it, even after its bytes have been sent.
#[derive(Debug)]
pub(super) struct Completion {
    pub id: BatchId,
    pub outcome: Arc<Outcome>,
    pub records: u32,
    /// How much of the producer's buffer the batch takes up.
    pub charged_bytes: usize,
}

/// A batch that has not been sent yet.
#[derive(Debug)]
pub(super) struct Batch {
    pub completion: Completion,
    /// The topic as it was known when the batch was opened.
    pub topic: Arc<Topic>,
    pub builder: Builder,
}

/// A batch that is ready to be compressed and sent.
#[derive(Debug)]
pub(super) struct ReadyBatch {
    pub topic: Arc<Topic>,
    pub builder: Builder,
    /// Whether this is the first batch after a failure.
    pub resume: bool,
    /// Partitions that its transaction is likely to write to.
    pub likely: Vec<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    open: Option<Batch>,
    full: VecDeque<Batch>,
    in_flight: VecDeque<Completion>,
    /// Whether a batch has failed and none has been sent since.
    interrupted: bool,
    /// The size of the last batch, which is the best guess at that of the next.
    pub last_batch_bytes: usize,
}

impl Queue {
    /// The batch that takes new records.
    #[inline]
    pub fn open_batch(&mut self) -> Option<&mut Batch> {
        self.open.as_mut()
    }

    /// Whether it holds no batch at all.
    pub fn is_idle(&self) -> bool {
        self.open.is_none() && self.full.is_empty() && self.in_flight.is_empty()
    }

    pub fn has_full_batch(&self) -> bool {
        !self.full.is_empty()
    }

    pub fn open(&mut self, batch: Batch) {
        assert!(self.open.is_none(), "a partition has one open batch");
        self.open = Some(batch);
    }

    /// Closes the open batch to further records.
    pub fn close(&mut self) {
        if let Some(batch) = self.open.take() {
            self.last_batch_bytes = batch.builder.size();
            self.full.push_back(batch);
        }
    }

    /// Takes the next batch if it may be sent. The batches before `lingered_before` have lingered long
    /// enough.
    pub fn take_ready(&mut self, lingered_before: BatchId) -> Option<ReadyBatch> {
        let limit = if self.interrupted { 1 } else { MAX_IN_FLIGHT };
        if self.in_flight.len() >= limit {
            return None;
        }
        let has_lingered =
            self.open.as_ref().is_some_and(|batch| batch.completion.id < lingered_before);
        if has_lingered && self.full.is_empty() && self.in_flight.is_empty() {
            self.close();
        }
        let Batch { completion, topic, builder } = self.full.pop_front()?;
        self.in_flight.push_back(completion);
        let resume = std::mem::take(&mut self.interrupted);
        Some(ReadyBatch { topic, builder, resume, likely: Vec::new() })
    }

    /// Removes the oldest batch in flight, which has been answered.
    pub fn answered(&mut self) -> Option<Completion> {
        self.in_flight.pop_front()
    }

    /// Records that the batch just answered has failed, and removes the unsent batches, which would
    /// leave a hole. Only the first failure of a run does so: batches that were opened after it are
    /// kept.
    pub fn interrupt(&mut self) -> Vec<Completion> {
        if std::mem::replace(&mut self.interrupted, true) { Vec::new() } else { self.withdraw() }
    }

    /// Removes the batches that have not been sent.
    pub fn withdraw(&mut self) -> Vec<Completion> {
        self.full.drain(..).chain(self.open.take()).map(|batch| batch.completion).collect()
    }
}
