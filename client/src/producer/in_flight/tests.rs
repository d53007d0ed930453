//! The in-flight batches, with the test in the place of the buffer and the broker.

use tidelog_protocol::batch::{Builder, Header};

use super::*;
use crate::ErrorKind::*;
use crate::backoff::MAX_DELAY;
use crate::{Compression, Timestamp};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than any pause before a retry.
const PAUSE: Duration = Duration::from_secs(2);
const ID: i64 = 7;
const FIRST: Target = Target { stream: StreamId(0), is_open: true };
const SECOND: Target = Target { stream: StreamId(1), is_open: true };

struct Rig {
    in_flight: InFlight,
    now: Instant,
    /// Where every partition belongs.
    target: Target,
}

/// A request's epoch, sequence and `resume`.
type Sent = (i16, i32, bool);

fn packed(records: u32, resume: bool, topic_id: &str) -> PackedBatch {
    let mut builder = Builder::default();
    (0..records).for_each(|_| builder.push(Timestamp(0), None, None, std::iter::empty()));
    let request = v1::ProduceRequest { resume, topic_id: topic_id.into(), ..Default::default() };
    PackedBatch { request, batch: builder.pack(Compression::None) }
}

fn producer_of(request: &v1::ProduceRequest) -> Producer {
    let header = Header::parse(&request.batch).unwrap();
    header.verify(&request.batch).unwrap();
    header.producer
}

impl Rig {
    fn new(idempotent: bool) -> Rig {
        let mut in_flight = InFlight::new(
            &Options { idempotent, delivery_timeout: TIMEOUT, ..Options::default() },
            MAX_DELAY,
        );
        if in_flight.wants_id() {
            in_flight.identify(ID);
        }
        Rig { in_flight, now: Instant::now(), target: FIRST }
    }

    /// An idempotent one that has sent this many batches of ten records to partition 0.
    fn with_sent(batches: usize) -> Rig {
        let mut rig = Rig::new(true);
        (0..batches).for_each(|_| rig.push(0, false));
        assert_eq!(rig.send().len(), batches);
        rig
    }

    fn push(&mut self, partition: u32, resume: bool) {
        self.in_flight.push(QueueId::example(partition), packed(10, resume, "id"), self.now);
    }

    fn requests(&mut self) -> Vec<v1::ProduceRequest> {
        std::iter::from_fn(|| self.in_flight.next_request(|_| self.target)).map(|it| it.1).collect()
    }

    fn send(&mut self) -> Vec<Sent> {
        let sent = |request| {
            let Producer { epoch, sequence, .. } = producer_of(&request);
            (epoch, sequence, request.resume)
        };
        self.requests().into_iter().map(sent).collect()
    }

    fn store(&mut self, base_offset: u64) {
        self.store_on(self.target, base_offset);
    }

    fn store_on(&mut self, target: Target, base_offset: u64) {
        let appended = v1::Appended { base_offset, ..Default::default() };
        self.in_flight.answer(target.stream, Ok(appended), self.now);
    }

    fn refuse<const N: usize>(&mut self, kinds: [ErrorKind; N]) {
        kinds.iter().for_each(|kind| {
            self.in_flight.answer(self.target.stream, Err(kind.because("no")), self.now)
        });
    }

    fn disconnect(&mut self) {
        self.in_flight.disconnect(FIRST.stream, &OutcomeUnknown.because("it broke"), self.now);
    }

    /// Tells whether the stream has stalled.
    fn wait(&mut self, time: Duration) -> bool {
        self.now += time;
        !self.in_flight.tick(self.now, || Unavailable.because("too late")).is_empty()
    }

    fn completed(&mut self) -> Vec<Result<u64, ErrorKind>> {
        let results = self.in_flight.completed.drain(..).map(|(_, result)| result);
        results.map(|it| it.map(|at| at.base_offset).map_err(|error| error.kind())).collect()
    }
}

#[test]
fn nothing_is_sent_without_an_id_and_each_partition_counts_its_own_records() {
    let mut rig = Rig {
        in_flight: InFlight::new(
            &Options { idempotent: true, delivery_timeout: TIMEOUT, ..Options::default() },
            MAX_DELAY,
        ),
        now: Instant::now(),
        target: FIRST,
    };
    [0, 0, 1].into_iter().for_each(|partition| rig.push(partition, false));
    assert_eq!(rig.send(), []);
    rig.in_flight.identify(ID);
    assert_eq!(rig.send(), [(0, 0, false), (0, 10, false), (0, 0, false)]);
}

#[test]
fn a_retry_waits_for_every_answer_and_a_pause_and_then_keeps_the_order() {
    let mut rig = Rig::with_sent(3);
    rig.store(0);
    rig.refuse([DiskFull]);
    rig.push(0, false);
    rig.wait(PAUSE);
    assert_eq!(rig.send(), []);
    rig.refuse([EarlierBatchRefused]);
    rig.push(1, false);
    assert_eq!(rig.send(), [(0, 0, false)], "only the other partition goes on");
    rig.store(500);

    assert!(rig.in_flight.next_tick().unwrap() < rig.now + PAUSE);
    rig.wait(PAUSE);
    assert_eq!(rig.send(), [(0, 10, true), (0, 20, false), (0, 30, false)]);
    [10, 20, 30].into_iter().for_each(|offset| rig.store(offset));
    assert_eq!(rig.completed(), [0, 500, 10, 20, 30].map(Ok));
    rig.push(0, false);
    assert_eq!(rig.send(), [(0, 40, false)]);
}

#[test]
fn after_a_disconnection_the_same_bytes_are_sent_again_at_once() {
    let mut rig = Rig::new(true);
    [0, 0].into_iter().for_each(|partition| rig.push(partition, false));
    let batches = |rig: &mut Rig| Vec::from_iter(rig.requests().into_iter().map(|it| it.batch));
    let first = batches(&mut rig);
    rig.disconnect();
    assert_eq!((batches(&mut rig), rig.completed()), (first, vec![]));
}

#[test]
fn a_refusal_for_good_fails_those_behind_and_the_fresh_start_has_a_new_epoch() {
    let mut rig = Rig::with_sent(2);
    rig.push(1, false);
    rig.send();
    rig.refuse([Corrupt, EarlierBatchRefused]);
    rig.push(0, false);
    assert_eq!(rig.completed(), [Corrupt, EarlierBatchRefused, EarlierBatchRefused].map(Err));
    rig.push(0, true);
    rig.push(1, false);
    assert_eq!(rig.send(), [(1, 0, true), (0, 10, false)]);
}

#[test]
fn a_refusal_is_not_definite_after_an_attempt_in_doubt() {
    let mut rig = Rig::with_sent(1);
    rig.disconnect();
    rig.push(0, false);
    rig.send();
    rig.refuse([TopicNotFound, EarlierBatchRefused]);
    assert_eq!(rig.completed(), [OutcomeUnknown, EarlierBatchRefused].map(Err));
}

#[test]
fn batches_out_of_sequence_are_numbered_afresh_and_are_no_longer_in_doubt() {
    let mut rig = Rig::with_sent(3);
    rig.store(0);
    rig.disconnect();
    rig.send();
    rig.refuse([OutOfSequence, EarlierBatchRefused]);
    rig.wait(PAUSE);
    assert_eq!(rig.send(), [(1, 0, true), (1, 10, false)]);
    rig.refuse([Corrupt, EarlierBatchRefused]);
    assert_eq!(rig.completed(), [Ok(0), Err(Corrupt), Err(EarlierBatchRefused)]);
}

#[test]
fn a_forgotten_producer_takes_one_new_id_for_all_its_partitions() {
    let mut rig = Rig::with_sent(1);
    rig.push(1, false);
    rig.send();
    rig.refuse([UnknownProducer]);
    assert!(rig.in_flight.wants_id());
    rig.in_flight.identify(ID + 1);
    rig.refuse([UnknownProducer]);
    rig.wait(PAUSE);
    let producers = Vec::from_iter(rig.requests().iter().map(producer_of));
    assert_eq!(producers, [Producer { id: ID + 1, epoch: 0, sequence: 0 }; 2]);
}

#[test]
fn when_epochs_run_out_a_new_id_is_wanted() {
    let mut rig = Rig::new(true);
    for epoch in 0..=i16::MAX {
        rig.push(0, true);
        assert_eq!(rig.send(), [(epoch, 0, true)]);
        rig.refuse([Corrupt]);
    }
    assert!(rig.in_flight.wants_id());
}

#[test]
fn sequences_wrap_to_zero() {
    let (mut pipeline, now) = (Pipeline::default(), Instant::now());
    let first = Producer { id: ID, epoch: 0, sequence: i32::MAX - 3 };
    let sequences = [(); 2].map(|()| {
        pipeline.push(packed(10, false, "id"), now).unwrap();
        producer_of(&pipeline.next_request(first).unwrap()).sequence
    });
    assert_eq!(sequences, [i32::MAX - 3, 6]);
}

#[test]
fn numbering_begins_again_in_a_topic_that_was_made_again() {
    let mut rig = Rig::with_sent(1);
    rig.in_flight.push(QueueId::example(0), packed(10, false, "new"), rig.now);
    assert_eq!(rig.send(), [(0, 0, false)]);
}

#[test]
fn a_timeout_is_definite_for_batches_that_were_never_sent_or_always_refused() {
    let mut rig = Rig::with_sent(1);
    rig.refuse([DiskFull]);
    rig.wait(PAUSE);
    [1, 1].into_iter().for_each(|partition| rig.push(partition, false));
    assert!(!rig.wait(TIMEOUT - PAUSE));
    assert_eq!(rig.completed(), [Err(DiskFull)]);
    assert_eq!(rig.in_flight.next_tick(), Some(rig.now + PAUSE));
    assert!(!rig.wait(PAUSE));
    assert_eq!(rig.completed(), [Unavailable, EarlierBatchRefused].map(Err));
    assert_eq!((rig.send(), rig.in_flight.next_tick()), (vec![], None));
}

#[test]
fn a_timeout_leaves_in_doubt_only_the_batches_whose_answers_were_lost() {
    let mut rig = Rig::with_sent(2);
    rig.disconnect();
    rig.push(0, false);
    assert!(!rig.wait(TIMEOUT));
    assert_eq!(rig.completed(), [OutcomeUnknown, OutcomeUnknown, EarlierBatchRefused].map(Err));
    rig.push(0, true);
    assert_eq!(rig.send(), [(1, 0, true)], "a late copy must not pass for this batch");
}

#[test]
fn a_batch_that_is_unanswered_at_its_deadline_ends_the_stream_and_others_are_sent_again() {
    let mut rig = Rig::with_sent(1);
    rig.wait(PAUSE);
    rig.push(1, false);
    rig.send();
    assert!(rig.wait(TIMEOUT - PAUSE));
    rig.disconnect();
    assert_eq!((rig.completed(), rig.send()), (vec![Err(OutcomeUnknown)], vec![(0, 0, true)]));
}

#[test]
fn without_idempotence_only_a_batch_that_was_certainly_not_stored_is_sent_again() {
    let mut rig = Rig::new(false);
    rig.push(0, false);
    assert_eq!(producer_of(&rig.requests()[0]), Producer::NONE);
    rig.refuse([DiskFull]);
    rig.wait(PAUSE);
    assert_eq!(rig.send().len(), 1);
    rig.push(0, false);
    rig.disconnect();
    assert_eq!(rig.completed(), [OutcomeUnknown, EarlierBatchRefused].map(Err));
    assert_eq!(rig.send(), []);
}

#[test]
fn a_partition_moves_to_another_stream_only_once_the_old_one_has_answered_everything() {
    let mut rig = Rig::with_sent(2);
    rig.target = SECOND;
    rig.push(0, false);
    rig.store_on(FIRST, 0);
    assert_eq!(rig.send(), []);
    rig.store_on(FIRST, 10);
    assert_eq!(rig.send(), [(0, 20, true)]);
    assert!(rig.in_flight.is_waiting_on(SECOND.stream));
}

#[test]
fn a_broken_stream_sends_only_its_own_batches_again_and_under_the_same_numbers() {
    let mut rig = Rig::with_sent(2);
    rig.target = SECOND;
    rig.push(1, false);
    assert_eq!(rig.send(), [(0, 0, false)]);
    rig.disconnect();
    assert_eq!(rig.send(), [(0, 0, true), (0, 10, false)]);
    [500, 0, 10].into_iter().for_each(|offset| rig.store(offset));
    assert_eq!(rig.completed(), [500, 0, 10].map(Ok));
}

#[test]
fn a_partition_that_waits_for_a_stream_to_open_can_take_another() {
    let mut rig = Rig::new(true);
    rig.target = Target { is_open: false, ..FIRST };
    rig.push(0, false);
    assert_eq!(rig.send(), []);
    rig.target = SECOND;
    rig.in_flight.unblock();
    assert_eq!(rig.send(), [(0, 0, false)]);
}
