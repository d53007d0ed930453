//! One partition's batches, from their first record to their answer. No I/O happens here.
//!
//! ```text
//! open ──▶ full ──▶ in flight (at most five) ──▶ answered
//!   └─────────────────▲  once it is ripe, if nothing else is in flight
//! ```
//!
//! Batches leave and are answered in order. When one fails, those behind it fail too, and nothing
//! more leaves until the last of them is answered. The next batch then tells the broker to resume.

use std::collections::VecDeque;
use std::sync::Arc;

use tidelog_protocol::batch::Builder;

use super::delivery::Outcome;
use crate::Topic;

pub(super) const MAX_IN_FLIGHT: usize = 5;

/// Numbers a producer's batches in the order in which they were opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId(pub u64);

/// What it takes to settle a batch, wherever its bytes are.
#[derive(Debug)]
pub(super) struct Ticket {
    pub id: BatchId,
    pub outcome: Arc<Outcome>,
    pub records: u32,
    /// How much of the producer's buffer it holds.
    pub charged_bytes: usize,
}

/// A batch that has not left yet.
#[derive(Debug)]
pub(super) struct Batch {
    pub ticket: Ticket,
    /// The topic as it was known when the batch was opened.
    pub topic: Arc<Topic>,
    pub builder: Builder,
}

/// A batch that is leaving.
#[derive(Debug)]
pub(super) struct Departure {
    pub topic: Arc<Topic>,
    pub builder: Builder,
    /// Whether it is the first after a failure.
    pub resume: bool,
    /// Partitions that its transaction is likely to write to.
    pub likely: Vec<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    open: Option<Batch>,
    full: VecDeque<Batch>,
    in_flight: VecDeque<Ticket>,
    /// A batch has failed, and none has left since.
    interrupted: bool,
    last_batch_bytes: usize,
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

    /// The size of the last batch, which is the best guess at that of the next.
    pub fn last_batch_bytes(&self) -> usize {
        self.last_batch_bytes
    }

    pub fn open(&mut self, batch: Batch) {
        assert!(self.open.is_none(), "a partition has one open batch");
        self.open = Some(batch);
    }

    /// Lets the open batch take no more records.
    pub fn close(&mut self) {
        if let Some(batch) = self.open.take() {
            self.last_batch_bytes = batch.builder.size();
            self.full.push_back(batch);
        }
    }

    /// The next batch, if it may leave. Batches before `ripe_before` have lingered long enough.
    pub fn depart(&mut self, ripe_before: BatchId) -> Option<Departure> {
        let limit = if self.interrupted { 1 } else { MAX_IN_FLIGHT };
        if self.in_flight.len() >= limit {
            return None;
        }
        let is_ripe = self.open.as_ref().is_some_and(|batch| batch.ticket.id < ripe_before);
        if is_ripe && self.full.is_empty() && self.in_flight.is_empty() {
            self.close();
        }
        let Batch { ticket, topic, builder } = self.full.pop_front()?;
        self.in_flight.push_back(ticket);
        Some(Departure {
            topic,
            builder,
            resume: std::mem::take(&mut self.interrupted),
            likely: Vec::new(),
        })
    }

    /// Removes the oldest batch in flight, which has been answered.
    pub fn answered(&mut self) -> Option<Ticket> {
        self.in_flight.pop_front()
    }

    /// Notes that the batch just answered has failed, and removes those that would leave a hole
    /// if they went on. Batches opened after the first of a run of failures are a fresh start.
    pub fn interrupt(&mut self) -> Vec<Ticket> {
        if std::mem::replace(&mut self.interrupted, true) { Vec::new() } else { self.withdraw() }
    }

    /// Removes the batches that have not left.
    pub fn withdraw(&mut self) -> Vec<Ticket> {
        self.full.drain(..).chain(self.open.take()).map(|batch| batch.ticket).collect()
    }
}
