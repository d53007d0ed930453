//! One partition's in-flight batches, with their sequence numbers. The answer to the oldest batch
//! decides what happens to all of them:
//!
//! | The oldest batch's answer       | What becomes of it and of those behind it                |
//! |---------------------------------|----------------------------------------------------------|
//! | Stored                          | It is completed, and the rest go on                      |
//! | Refused for now                 | They are sent again as they are                          |
//! | Unknown                         | The same if they are numbered, and else they fail        |
//! | Out of sequence, or unknown id  | They are numbered afresh, or in a transaction fail       |
//! | Any other, or its time is over  | They fail                                                |

use std::collections::VecDeque;
use std::time::Instant;

use tidelog_proto::v1;
use tidelog_protocol::batch::{Packed, Producer};

use super::buffer::earlier_batch_failed;
use crate::call::in_doubt;
use crate::{Error, ErrorKind, Result, Retry};

/// A compressed batch that has no sequence number yet.
#[derive(Debug)]
pub(super) struct PackedBatch {
    /// The request without its batch. `resume` is set if this is the first batch after a failure.
    pub request: v1::ProduceRequest,
    pub batch: Packed,
}

#[derive(Debug)]
struct InFlightBatch {
    request: v1::ProduceRequest,
    /// The batch until it gets its sequence number. After that, `request` holds it.
    unnumbered: Option<Packed>,
    deadline: Instant,
    /// The answer in the current attempt.
    answer: Option<Result<v1::Appended>>,
    /// Whether an earlier attempt may have stored the batch.
    in_doubt: bool,
}

/// The next sequence number. The numbers restart for each topic id and each transaction.
#[derive(Debug)]
struct Numbering {
    topic_id: String,
    transaction: Option<u64>,
    next: Producer,
}

#[derive(Debug, Default)]
pub(super) struct Pipeline {
    batches: VecDeque<InFlightBatch>,
    /// How many batches have been sent in the current attempt, and how many of those are answered.
    sent: usize,
    answered: usize,
    numbering: Option<Numbering>,
    /// Why the last attempt failed, until one succeeds.
    last_error: Option<Error>,
    is_backing_off: bool,
    /// Whether the next request goes to another stream than the last.
    has_moved: bool,
    /// Why batches failed for good. Later batches fail too, until one comes with `resume`.
    broken: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Continue,
    Retry,
    /// The batches need new sequence numbers. This has the broker's reason and the producer id that
    /// was used.
    Renumber(ErrorKind, i64),
    GaveUp,
}

impl Pipeline {
    pub fn push(&mut self, packed: PackedBatch, deadline: Instant) -> Result<()> {
        let PackedBatch { request, batch } = packed;
        match &self.broken {
            Some(cause) if !request.resume => return Err(earlier_batch_failed(cause)),
            _ => self.broken = None,
        }
        let unnumbered = Some(batch);
        self.batches.push_back(InFlightBatch {
            request,
            unnumbered,
            deadline,
            answer: None,
            in_doubt: false,
        });
        Ok(())
    }

    /// The request that [`Pipeline::next_request`] would return, without its batch.
    pub fn peek(&self) -> Option<&v1::ProduceRequest> {
        let may_send = !self.is_backing_off && self.answered == 0;
        self.batches.get(self.sent).filter(|_| may_send).map(|it| &it.request)
    }

    /// Records a move to another stream, which may remember a refusal from an earlier stay there.
    pub fn moved(&mut self) {
        assert_eq!(self.sent, 0, "a partition moves only while none of its batches is in flight");
        self.has_moved = true;
    }

    /// Returns the next request to send. If the sequence has to restart, it does so at `first`, or
    /// for a transactional batch at the transaction's producer id and epoch.
    pub fn next_request(&mut self, first: Producer) -> Option<v1::ProduceRequest> {
        self.peek()?;
        let InFlightBatch { request, unnumbered, .. } = &mut self.batches[self.sent];
        if let Some(batch) = unnumbered.take() {
            // A topic that was deleted and created again knows none of the earlier sequence
            // numbers.
            let transaction = request.transaction.as_ref().map(|it| it.number);
            self.numbering
                .take_if(|it| it.topic_id != request.topic_id || it.transaction != transaction);
            let (batch, first) = match &request.transaction {
                Some(it) => (
                    batch.in_transaction(),
                    Producer { id: it.producer_id, epoch: it.producer_epoch as i16, sequence: 0 },
                ),
                None => (batch, first),
            };
            let Numbering { next, .. } = self.numbering.get_or_insert_with(|| Numbering {
                topic_id: request.topic_id.clone(),
                transaction,
                next: first,
            });
            let own = *next;
            if own != Producer::NONE {
                *next = own.after(batch.count());
            }
            request.batch = batch.finish(own);
        }
        let has_moved = std::mem::take(&mut self.has_moved);
        let resume = request.resume || has_moved || (self.sent == 0 && self.last_error.is_some());
        self.sent += 1;
        Some(v1::ProduceRequest { resume, ..request.clone() })
    }

    pub fn next_to_be_answered(&self) -> &v1::ProduceRequest {
        &self.batches[self.answered].request
    }

    /// Applies the answer to the oldest unanswered batch, and passes any final results to `complete`.
    pub fn answer(
        &mut self,
        answer: Result<v1::Appended>,
        idempotent: bool,
        now: Instant,
        mut complete: impl FnMut(Result<v1::Appended>),
    ) -> Decision {
        if self.answered == 0 && answer.is_ok() {
            self.batches.pop_front();
            (self.sent, self.last_error) = (self.sent - 1, None);
            complete(answer);
            return Decision::Continue;
        }
        self.batches[self.answered].answer = Some(answer);
        self.answered += 1;
        if self.answered < self.sent {
            return Decision::Continue;
        }

        let Some(Err(cause)) = self.batches[0].answer.clone() else {
            unreachable!("the oldest batch has failed")
        };
        let id = self.numbering.as_ref().map_or(Producer::NONE.id, |it| it.next.id);
        let may_renumber = self.batches[0].request.transaction.is_none();
        let decision = match (cause.kind(), cause.retry()) {
            _ if self.is_due(now) => Decision::GaveUp,
            (why @ (ErrorKind::OutOfSequence | ErrorKind::UnknownProducer), _) if may_renumber => {
                Decision::Renumber(why, id)
            }
            (_, Retry::Safe) => Decision::Retry,
            (ErrorKind::OutcomeUnknown, _) if idempotent => Decision::Retry,
            _ => Decision::GaveUp,
        };
        match decision {
            Decision::GaveUp => self.give_up(cause, complete),
            _ => self.rewind(cause, decision != Decision::Retry),
        }
        decision
    }

    /// Prepares to send every batch again after a backoff.
    fn rewind(&mut self, cause: Error, renumber: bool) {
        for in_flight in &mut self.batches {
            in_flight.in_doubt |= match in_flight.answer.take() {
                Some(Err(error)) => error.retry() == Retry::MayDuplicate,
                answer => answer.is_some(),
            };
            // The broker lacks what came before these batches, so it cannot have any of them.
            if renumber && in_flight.unnumbered.is_none() {
                let bytes = std::mem::take(&mut in_flight.request.batch);
                in_flight.unnumbered = Some(Packed::reopen(bytes).expect("it was encoded here"));
                in_flight.in_doubt = false;
            }
        }
        self.numbering.take_if(|_| renumber);
        (self.sent, self.answered, self.is_backing_off) = (0, 0, true);
        self.last_error = Some(cause);
    }

    /// Fails the batches with the last attempt's error, or with `otherwise` if there is no definite
    /// one.
    pub fn time_out(&mut self, otherwise: Error, complete: impl FnMut(Result<v1::Appended>)) {
        let cause = self.last_error.take().filter(|it| it.kind() != ErrorKind::OutcomeUnknown);
        self.give_up(cause.unwrap_or(otherwise), complete);
    }

    pub fn give_up(&mut self, cause: Error, mut complete: impl FnMut(Result<v1::Appended>)) {
        for (index, in_flight) in self.batches.drain(..).enumerate() {
            let unsent =
                || Err(if index == 0 { cause.clone() } else { earlier_batch_failed(&cause) });
            let result = in_flight.answer.unwrap_or_else(unsent);
            complete(if in_flight.in_doubt { result.map_err(in_doubt) } else { result });
        }
        *self = Pipeline { broken: Some(cause), ..Pipeline::default() };
    }

    pub fn wake(&mut self) {
        self.is_backing_off = false;
    }

    pub fn is_retrying(&self) -> bool {
        self.last_error.is_some()
    }

    pub fn has_unanswered(&self) -> bool {
        self.answered < self.sent
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.batches.front().map(|oldest| oldest.deadline)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }
}
