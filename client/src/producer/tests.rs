//! The buffer, with the test in the place of the sender task and the broker.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidelog_protocol::batch::HEADER_LEN;
use tidelog_protocol::partition_for_key;

use super::buffer::{Buffer, Push, QueueId};
use super::options::Options;
use super::queue::{MAX_IN_FLIGHT, ReadyBatch};
use crate::{Delivered, Delivery, ErrorKind, NewRecord, Offset, Result, Tally, Timestamp, Topic};

const LIMIT_BYTES: usize = 1000;

fn buffer(partitions: u32, options: Options) -> Buffer {
    let mut buffer = Buffer::new(options);
    buffer.update_topic(Topic::example(partitions), LIMIT_BYTES, true);
    buffer
}

fn small() -> NewRecord<'static> {
    NewRecord::new("t").value("x")
}

/// A record that shares a batch with no other of its size.
fn large() -> NewRecord<'static> {
    NewRecord::new("t").value(&[0; 600])
}

fn offer(buffer: &mut Buffer, record: NewRecord) -> Push {
    match buffer.push(&record, Timestamp(0), Instant::now) {
        Push::BatchFull { .. } => offer(buffer, record),
        push => push,
    }
}

fn send(buffer: &mut Buffer, record: NewRecord) -> Delivery {
    match offer(buffer, record) {
        Push::Accepted { delivery, .. } => delivery,
        other => panic!("not accepted: {other:?}"),
    }
}

fn refusal(buffer: &mut Buffer, record: NewRecord) -> ErrorKind {
    match offer(buffer, record) {
        Push::Unsuitable(error) | Push::Stopped(error) => error.kind(),
        other => panic!("not refused: {other:?}"),
    }
}

fn take_ready(buffer: &mut Buffer) -> Vec<(QueueId, ReadyBatch)> {
    buffer.expire_linger(Instant::now());
    std::iter::from_fn(|| buffer.take()).collect()
}

fn depart_one(buffer: &mut Buffer) -> (QueueId, ReadyBatch) {
    let [only] = take_ready(buffer).try_into().expect("exactly one batch leaves");
    only
}

fn stored(offset: u64) -> Result<Delivered> {
    Ok(Delivered { partition: 0, offset: Offset(offset), append_time: Timestamp(7) })
}

fn failed(kind: ErrorKind) -> Result<Delivered> {
    Err(kind.because("the cause"))
}

fn outcome(delivery: Delivery) -> Result<u64, ErrorKind> {
    let result = delivery.now_or_never().expect("it is completed");
    result.map(|delivered| delivered.offset.0).map_err(|error| error.kind())
}

fn flush(buffer: &mut Buffer) -> Option<Result<(), ErrorKind>> {
    let flush = buffer.begin_flush();
    buffer.finish_flush(&flush).map(|result| result.map_err(|error| error.kind()))
}

#[test]
fn a_batch_leaves_at_once_when_idle_and_grows_while_another_is_in_flight() {
    let buffer = &mut buffer(1, Options::default());
    let first = send(buffer, small());
    let (queue, _) = depart_one(buffer);
    let later = [(); 3].map(|()| send(buffer, small()));
    assert!(take_ready(buffer).is_empty());

    buffer.complete(queue, stored(10));
    assert_eq!(depart_one(buffer).1.builder.count(), 3);
    buffer.complete(queue, stored(20));
    assert_eq!(outcome(first), Ok(10));
    assert_eq!(later.map(outcome), [Ok(20), Ok(21), Ok(22)]);
}

#[test]
fn at_most_five_batches_of_a_partition_are_in_flight() {
    let buffer = &mut buffer(1, Options::default());
    (0..10).for_each(|_| drop(send(buffer, large())));
    let departed = take_ready(buffer);
    assert_eq!(departed.len(), MAX_IN_FLIGHT);
    buffer.complete(departed[0].0, stored(0));
    assert_eq!(take_ready(buffer).len(), 1);
}

#[test]
fn a_lingering_batch_leaves_at_its_deadline_or_for_a_flush() {
    let buffer =
        &mut buffer(2, Options { linger: Duration::from_secs(3600), ..Options::default() });
    send(buffer, small().partition(0));
    assert!(take_ready(buffer).is_empty());
    let deadline = buffer.expire_linger(Instant::now()).unwrap();
    assert_eq!(buffer.expire_linger(deadline), None);
    assert_eq!(depart_one(buffer).0.partition, 0);

    send(buffer, small().partition(1));
    assert!(take_ready(buffer).is_empty());
    assert_eq!(flush(buffer), None);
    assert_eq!(depart_one(buffer).0.partition, 1);
}

#[test]
fn a_full_buffer_ends_lingering_and_takes_records_again_after_an_answer() {
    let linger = Duration::from_secs(3600);
    let buffer = &mut buffer(1, Options { buffer_bytes: 500, linger, ..Options::default() });
    send(buffer, large());
    assert!(matches!(offer(buffer, small()), Push::BufferFull));
    let (queue, _) = depart_one(buffer);
    assert!(matches!(offer(buffer, small()), Push::BufferFull));
    buffer.complete(queue, stored(0));
    send(buffer, small());
}

#[test]
fn a_record_is_refused_only_if_its_batch_would_be() {
    let buffer = &mut buffer(2, Options::default());
    // A value of this size takes nine bytes of framing.
    let value = [0; LIMIT_BYTES - HEADER_LEN - 9 + 1];
    let too_large = ErrorKind::TooLarge { size: 1001, limit: 1000 };
    assert_eq!(refusal(buffer, small().value(&value)), too_large);
    assert_eq!(refusal(buffer, small().partition(2)), ErrorKind::PartitionNotFound);
    assert!(matches!(offer(buffer, NewRecord::new("other")), Push::UnknownTopic));
    send(buffer, small().value(&value[1..]));
    assert_eq!(depart_one(buffer).1.builder.size(), LIMIT_BYTES);

    buffer.update_topic(Topic { compacted: true, ..Topic::example(2) }, LIMIT_BYTES, false);
    assert_eq!(refusal(buffer, small().partition(0)), ErrorKind::InvalidRecord);
    assert_eq!(buffer.tally(), Tally { pending: 1, ..Tally::default() });
}

#[test]
fn a_failure_takes_the_batches_behind_it_and_the_next_one_resumes() {
    let buffer = &mut buffer(1, Options::default());
    let deliveries = [(); 7].map(|()| send(buffer, large()));
    let departed = take_ready(buffer);
    assert!(departed.iter().all(|(_, batch)| !batch.resume));
    let queue = departed[0].0;

    buffer.complete(queue, failed(ErrorKind::DiskFull));
    let fresh = [(); 3].map(|()| send(buffer, large()));
    for _ in 1..MAX_IN_FLIGHT {
        assert!(take_ready(buffer).is_empty(), "the broker is still refusing earlier batches");
        buffer.complete(queue, failed(ErrorKind::EarlierBatchRefused));
    }
    let resumes: Vec<_> = take_ready(buffer).iter().map(|(_, batch)| batch.resume).collect();
    assert_eq!(resumes, [true, false]);

    let [first, rest @ ..] = deliveries.map(outcome);
    assert_eq!((first, rest), (Err(ErrorKind::DiskFull), [Err(ErrorKind::EarlierBatchRefused); 6]));
    assert_eq!(
        buffer.tally(),
        Tally { pending: fresh.len() as u64, failed: 7, ..Tally::default() }
    );
}

#[test]
fn a_failure_leaves_other_partitions_alone_unless_it_is_to_be_final() {
    for stop_on_failure in [false, true] {
        let buffer = &mut buffer(2, Options { stop_on_failure, ..Options::default() });
        send(buffer, small().partition(0));
        let (queue, _) = depart_one(buffer);
        send(buffer, small().partition(1));
        buffer.complete(queue, failed(ErrorKind::OutcomeUnknown));
        if stop_on_failure {
            assert_eq!(buffer.tally(), Tally { failed: 1, unknown: 1, ..Tally::default() });
            assert_eq!(refusal(buffer, small()), ErrorKind::OutcomeUnknown);
            assert_eq!([flush(buffer), flush(buffer)], [Some(Err(ErrorKind::OutcomeUnknown)); 2]);
        } else {
            assert_eq!(depart_one(buffer).0.partition, 1);
        }
    }
}

#[test]
fn every_overlapping_flush_reports_a_failure_and_a_later_one_does_not() {
    let buffer = &mut buffer(1, Options::default());
    send(buffer, small());
    let (queue, _) = depart_one(buffer);
    let flushes = [buffer.begin_flush(), buffer.begin_flush()];
    buffer.complete(queue, failed(ErrorKind::DiskFull));
    for flush in flushes {
        assert_eq!(buffer.finish_flush(&flush).unwrap().unwrap_err().kind(), ErrorKind::DiskFull);
    }
    assert_eq!(flush(buffer), Some(Ok(())));
}

#[test]
fn a_flush_does_not_wait_for_later_records() {
    let buffer = &mut buffer(1, Options::default());
    send(buffer, small());
    let (queue, _) = depart_one(buffer);
    let flush = buffer.begin_flush();
    send(buffer, small());
    assert_eq!(buffer.finish_flush(&flush), None);
    buffer.complete(queue, stored(0));
    assert_eq!(buffer.finish_flush(&flush), Some(Ok(())));
}

#[test]
fn keyless_records_fill_a_batch_before_moving_on() {
    let buffer = &mut buffer(50, Options::default());
    (0..300).for_each(|_| drop(send(buffer, small())));
    let departed = take_ready(buffer);
    let partitions: HashSet<_> = departed.iter().map(|(queue, _)| queue.partition).collect();
    assert_eq!((departed.len(), partitions.len()), (3, 3));
}

#[test]
fn a_quiet_producer_of_keyless_records_uses_every_partition() {
    let buffer = &mut buffer(4, Options::default());
    let round = |_| {
        send(buffer, small());
        let (queue, _) = depart_one(buffer);
        buffer.complete(queue, stored(0));
        queue.partition
    };
    assert_eq!((0..4).map(round).collect::<HashSet<_>>().len(), 4);
}

#[test]
fn keys_follow_the_newest_partition_count() {
    let buffer = &mut buffer(1, Options::default());
    buffer.update_topic(Topic::example(1000), LIMIT_BYTES, false);
    buffer.update_topic(Topic::example(2), LIMIT_BYTES, false);
    send(buffer, small().key("21"));
    assert_eq!(depart_one(buffer).0.partition, partition_for_key(b"21", 1000));
}

#[test]
fn records_for_a_topic_and_its_namesake_share_no_batch() {
    let buffer = &mut buffer(1, Options::default());
    send(buffer, small());
    buffer.update_topic(Topic { id: "new".into(), ..Topic::example(1) }, LIMIT_BYTES, false);
    send(buffer, small());
    for id in ["id", "new"] {
        let (queue, batch) = depart_one(buffer);
        assert_eq!((batch.topic.id.as_str(), batch.builder.count()), (id, 1));
        buffer.complete(queue, stored(0));
    }
}

#[test]
fn a_topic_that_is_not_used_is_no_longer_refreshed() {
    let buffer = &mut buffer(1, Options::default());
    assert!((0..1000).any(|_| buffer.topics_to_refresh().is_empty()));
    assert!(matches!(offer(buffer, small()), Push::UnknownTopic));
}

#[test]
fn nobody_waits_for_ever_on_an_abandoned_buffer() {
    let buffer = &mut buffer(1, Options::default());
    let sent = send(buffer, small());
    depart_one(buffer);
    let unsent = send(buffer, small());
    buffer.abandon();
    assert_eq!(outcome(sent), Err(ErrorKind::OutcomeUnknown));
    assert_eq!(outcome(unsent), Err(ErrorKind::Unavailable));
    assert_eq!(refusal(buffer, small()), ErrorKind::Unavailable);
}

/// Random sends, answers and failures, after which every record must be accounted for.
#[test]
fn the_tally_agrees_with_the_deliveries_whatever_happens() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let options =
            Options { buffer_bytes: 6000, stop_on_failure: seed % 4 == 0, ..Options::default() };
        let (buffer, mut deliveries, mut in_flight) = (&mut buffer(3, options), vec![], vec![]);
        for step in 0..2000 {
            match random.u8(..100) {
                0..60 if step < 500 => {
                    let record = small().value(&[0; 900][..random.usize(..900)]);
                    if let Push::Accepted { delivery, .. } = offer(buffer, record) {
                        deliveries.push(delivery);
                    }
                }
                0..75 => in_flight.extend(take_ready(buffer)),
                roll if !in_flight.is_empty() => {
                    let (queue, batch) = in_flight.remove(0);
                    assert!(batch.builder.size() <= LIMIT_BYTES, "seed {seed}");
                    buffer.complete(
                        queue,
                        if roll < 98 { stored(0) } else { failed(ErrorKind::DiskFull) },
                    );
                }
                _ => {}
            }
        }
        let total = deliveries.len() as u64;
        let stored = deliveries.into_iter().flat_map(outcome).count() as u64;
        assert_eq!(
            buffer.tally(),
            Tally { stored, failed: total - stored, ..Tally::default() },
            "seed {seed}"
        );
    }
}
