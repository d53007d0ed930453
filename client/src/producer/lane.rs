//! One partition's batches in flight, with their sequence numbers, and what each answer means.
//!
//! | The oldest batch's answer       | What becomes of it and of those behind it                |
//! |---------------------------------|----------------------------------------------------------|
//! | Stored                          | It is settled, and the rest go on                        |
//! | Refused for now                 | They are sent again as they are                          |
//! | Unknown                         | The same if they are numbered, and else they fail        |
//! | Out of sequence, or unknown id  | They are numbered afresh, or in a transaction fail       |
//! | Any other, or its time is over  | They fail                                                |

use std::collections::VecDeque;
use std::time::Instant;

use tidelog_proto::v1;
use tidelog_protocol::batch::{Packed, Producer};

use super::buffer::held_back;
use crate::call::in_doubt;
use crate::{Error, ErrorKind, Result, Retry};

/// A batch as it comes from the buffer.
#[derive(Debug)]
pub(super) struct Parcel {
    /// All but the batch. `resume` says that it is the first after a failure.
    pub request: v1::ProduceRequest,
    pub batch: Packed,
}

#[derive(Debug)]
struct Flight {
    request: v1::ProduceRequest,
    /// `None` while `request` holds the finished batch.
    unnumbered: Option<Packed>,
    deadline: Instant,
    /// From the present attempt.
    answer: Option<Result<v1::Appended>>,
    /// Whether an earlier attempt may have stored it.
    in_doubt: bool,
}

/// The topic and the transaction that sequence numbers count in, and the next of them.
#[derive(Debug)]
struct Numbering {
    topic_id: String,
    transaction: Option<u64>,
    next: Producer,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    flights: VecDeque<Flight>,
    /// How many have been sent in the present attempt, and how many of those are answered.
    sent: usize,
    answered: usize,
    numbering: Option<Numbering>,
    /// Why the last attempt failed, until one succeeds.
    trouble: Option<Error>,
    is_resting: bool,
    /// Why batches were given up, until the buffer has made its fresh start.
    broken: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    GoOn,
    Retry,
    /// Why, and the producer id that was used.
    Renumber(ErrorKind, i64),
    GaveUp,
}

impl Lane {
    pub fn push(&mut self, Parcel { request, batch }: Parcel, deadline: Instant) -> Result<()> {
        match &self.broken {
            Some(cause) if !request.resume => return Err(held_back(cause)),
            _ => self.broken = None,
        }
        let unnumbered = Some(batch);
        self.flights.push_back(Flight {
            request,
            unnumbered,
            deadline,
            answer: None,
            in_doubt: false,
        });
        Ok(())
    }

    /// The next batch to send. Numbering, if it has to begin, begins with `first` unless the batch
    /// is in a transaction.
    pub fn next_request(&mut self, first: Producer) -> Option<v1::ProduceRequest> {
        if self.is_resting || self.answered > 0 {
            return None;
        }
        let Flight { request, unnumbered, .. } = self.flights.get_mut(self.sent)?;
        if let Some(batch) = unnumbered.take() {
            // A topic that was made again knows nothing of what its namesake was sent.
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
        let resume = request.resume || (self.sent == 0 && self.trouble.is_some());
        self.sent += 1;
        Some(v1::ProduceRequest { resume, ..request.clone() })
    }

    pub fn next_to_be_answered(&self) -> &v1::ProduceRequest {
        &self.flights[self.answered].request
    }

    /// Takes the answer to the oldest batch that has none, and hands final results to `settle`.
    pub fn answer(
        &mut self,
        answer: Result<v1::Appended>,
        idempotent: bool,
        now: Instant,
        mut settle: impl FnMut(Result<v1::Appended>),
    ) -> Verdict {
        if self.answered == 0 && answer.is_ok() {
            self.flights.pop_front();
            (self.sent, self.trouble) = (self.sent - 1, None);
            settle(answer);
            return Verdict::GoOn;
        }
        self.flights[self.answered].answer = Some(answer);
        self.answered += 1;
        if self.answered < self.sent {
            return Verdict::GoOn;
        }

        let Some(Err(cause)) = self.flights[0].answer.clone() else { unreachable!("it failed") };
        let id = self.numbering.as_ref().map_or(Producer::NONE.id, |it| it.next.id);
        let may_renumber = self.flights[0].request.transaction.is_none();
        let verdict = match (cause.kind(), cause.retry()) {
            _ if self.is_due(now) => Verdict::GaveUp,
            (why @ (ErrorKind::OutOfSequence | ErrorKind::UnknownProducer), _) if may_renumber => {
                Verdict::Renumber(why, id)
            }
            (_, Retry::Safe) => Verdict::Retry,
            (ErrorKind::OutcomeUnknown, _) if idempotent => Verdict::Retry,
            _ => Verdict::GaveUp,
        };
        match verdict {
            Verdict::GaveUp => self.give_up(cause, settle),
            _ => self.rewind(cause, verdict != Verdict::Retry),
        }
        verdict
    }

    fn rewind(&mut self, cause: Error, renumber: bool) {
        for flight in &mut self.flights {
            flight.in_doubt |= match flight.answer.take() {
                Some(Err(error)) => error.retry() == Retry::MayDuplicate,
                answer => answer.is_some(),
            };
            // The broker lacks what came before these batches, so it cannot have any of them.
            if renumber && flight.unnumbered.is_none() {
                let bytes = std::mem::take(&mut flight.request.batch);
                flight.unnumbered = Some(Packed::reopen(bytes).expect("it was encoded here"));
                flight.in_doubt = false;
            }
        }
        self.numbering.take_if(|_| renumber);
        (self.sent, self.answered, self.is_resting) = (0, 0, true);
        self.trouble = Some(cause);
    }

    /// Fails the batches with why the last attempt did, or with `otherwise` if it did not.
    pub fn time_out(&mut self, otherwise: Error, settle: impl FnMut(Result<v1::Appended>)) {
        let cause = self.trouble.take().filter(|it| it.kind() != ErrorKind::OutcomeUnknown);
        self.give_up(cause.unwrap_or(otherwise), settle);
    }

    pub fn give_up(&mut self, cause: Error, mut settle: impl FnMut(Result<v1::Appended>)) {
        for (index, flight) in self.flights.drain(..).enumerate() {
            let unsent = || Err(if index == 0 { cause.clone() } else { held_back(&cause) });
            let result = flight.answer.unwrap_or_else(unsent);
            settle(if flight.in_doubt { result.map_err(in_doubt) } else { result });
        }
        *self = Lane { broken: Some(cause), ..Lane::default() };
    }

    pub fn wake(&mut self) {
        self.is_resting = false;
    }

    pub fn is_retrying(&self) -> bool {
        self.trouble.is_some()
    }

    pub fn has_unanswered(&self) -> bool {
        self.answered < self.sent
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flights.front().map(|oldest| oldest.deadline)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }
}
