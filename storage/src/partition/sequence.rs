//! Whether an idempotent producer's batch is its next, a repeat, or out of sequence.
//!
//! | The partition knows the producer | Epoch  | Sequence              | Verdict   |
//! |----------------------------------|--------|-----------------------|-----------|
//! | No                               | Any    | 0                     | Next      |
//! | No, but may have forgotten it    | Any    | Any                   | Next      |
//! | No, and it predates the topic    | Any    | Any                   | Next      |
//! | Yes                              | Lower  | Any                   | Fenced    |
//! | Yes                              | Higher | 0                     | Next      |
//! | Yes                              | Same   | Follows the last      | Next      |
//! | Yes                              | Same   | One of the last five  | A repeat  |
//!
//! Anything else is out of sequence, except that a batch which the broker encoded has no number.
//!
//! A producer that predates the topic may have written to an earlier topic of the same name, and
//! Kafka's clients go on counting from there. In a transaction they start again when they are refused.

use tidelog_protocol::batch::{Header, Producer};
use tidelog_protocol::{ErrorKind, Result};

use crate::log::{MAX_IN_FLIGHT, ProducerState, Producers, StoredBatch};

/// Checks the batch's sequence number. If the batch is a repeat, returns where it was first stored.
pub fn check(
    producers: &Producers,
    batch: &Header,
    first_producer_id: i64,
    max_producers: usize,
) -> Result<Option<StoredBatch>> {
    let Producer { id: id @ 0.., epoch, sequence } = batch.producer else { return Ok(None) };
    let expected = match producers.get(id) {
        None if producers.in_all_logs() >= max_producers => {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot remember another producer: limits.producers is {max_producers}; raise it, \
                 shorten producers.ttl, or let producers live longer"
            )));
        }
        None if producers.may_have_forgotten(id) => sequence,
        None if id < first_producer_id && !batch.is_transactional() => sequence,
        None => 0,
        Some(state) if epoch < state.epoch => {
            return Err(ErrorKind::ProducerFenced.because(format!(
                "producer {id} sent epoch {epoch}, but has since written with epoch {}",
                state.epoch
            )));
        }
        Some(state) if epoch > state.epoch => 0,
        Some(ProducerState { batches, .. }) => {
            let is_same = |old: &&StoredBatch| old.sequence == sequence && old.count == batch.span;
            if let Some(original) = batches.iter().rev().take(MAX_IN_FLIGHT).find(is_same) {
                return Ok(Some(*original));
            }
            let next = |last: &StoredBatch| {
                Producer { id, epoch, sequence: last.sequence }.after(last.count)
            };
            batches.last().map_or(0, |last| next(last).sequence)
        }
    };
    if sequence >= 0 && sequence != expected {
        return Err(ErrorKind::OutOfSequence.because(format!(
            "producer {id} sent sequence {sequence}, but the partition expects {expected}"
        )));
    }
    Ok(None)
}
