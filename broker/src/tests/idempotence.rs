//! A batch that is sent again is stored once, whatever happened in between.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::FutureExt;
use tidelog_protocol::Compression;
use tidelog_protocol::batch::{Batch, Producer};

use super::*;
use tidelog_storage::disk::sim::Fault;

const OUT_OF_SEQUENCE: Result<u64, ErrorKind> = Err(ErrorKind::OutOfSequence);

impl Rig {
    /// Writes two records with one key to topic `t`. Their values name the batch.
    fn write_as(&self, partition: u32, producer: Producer) -> Result<Accepted<Appended>> {
        let (topic, mut builder) = (self.get("t"), Builder::default());
        for _ in 0..2 {
            let value = producer.sequence.to_string();
            builder.push(self.now(), Some(b"key"), Some(value.as_bytes()), std::iter::empty());
        }
        let batch = Batch::parse(builder.finish(Compression::None, producer))?;
        self.append(&topic, partition, batch, None, Acknowledgement::default())
    }

    /// The offset that a batch for partition 0 is acknowledged with.
    fn send(&self, id: i64, epoch: i16, sequence: i32) -> Result<u64, ErrorKind> {
        let appended = self.write_as(0, Producer { id, epoch, sequence }).and_then(Accepted::sync);
        appended.map(|appended| appended.base_offset.0).map_err(|error| error.kind())
    }

    fn end(&self) -> u64 {
        self.get("t").replicas[0].watermarks().written.0
    }

    fn kill_and_start(&mut self) {
        self.kill();
        self.start().unwrap();
    }
}

/// A broker with the topic `t`, and a producer's id.
fn rig_with(seed: u64, settings: Pairs, topic: Pairs) -> (Rig, i64) {
    let rig = Rig::with(seed, settings);
    rig.create("t", 2, topic);
    let id = rig.new_producer_id().unwrap();
    (rig, id)
}

/// Stores seven batches, lets `meanwhile` happen, and sends them again before and after a restart.
fn assert_repeats_are_known(topic: Pairs, meanwhile: impl Fn(&mut Rig)) {
    for seed in 0..8 {
        let (mut rig, id) = rig_with(seed, &[], topic);
        for batch in 0..7 {
            assert_eq!(rig.send(id, 0, 2 * batch), Ok(2 * batch as u64));
            // The checkpoint knows of none, some or all of them.
            if batch as u64 == seed {
                rig.run_tasks();
            }
        }
        meanwhile(&mut rig);
        let end = rig.end();
        for _ in 0..2 {
            let offsets = [0, 2, 4, 6, 8, 10, 12].map(|sequence| rig.send(id, 0, sequence).ok());
            assert_eq!(offsets[..2], [None, None], "seed {seed}");
            assert_eq!(offsets[2..], [4, 6, 8, 10, 12].map(Some), "seed {seed}");
            assert_eq!(rig.end(), end, "seed {seed}");
            rig.run_tasks();
            rig.cut_power();
        }
        assert_eq!(rig.send(id, 0, 14), Ok(end), "seed {seed}");
    }
}

#[test]
fn each_of_the_last_five_batches_gets_its_first_offset() {
    assert_repeats_are_known(&[], |_| {});
}

#[test]
fn a_repeat_is_known_after_a_stop_a_kill_or_a_power_cut() {
    assert_repeats_are_known(&[], |rig| {
        rig.stop();
        rig.start().unwrap();
    });
    assert_repeats_are_known(&[], Rig::kill_and_start);
    assert_repeats_are_known(ASYNC, Rig::kill_and_start);
    assert_repeats_are_known(&[], Rig::cut_power);
}

#[test]
fn a_repeat_is_known_after_compaction() {
    assert_repeats_are_known(&[("cleanup.policy", "compact")], |rig| {
        rig.send(Producer::NONE.id, -1, -1).unwrap();
        rig.compact(&rig.get("t")).unwrap();
        assert_eq!(rig.values("t", 0), ["-1"]);
    });
}

#[test]
fn a_repeat_is_known_after_expiry() {
    assert_repeats_are_known(&[("retention.ms", "1m")], |rig| {
        rig.sim.advance(2 * MINUTE);
        rig.run_tasks();
        assert_eq!(rig.segments(rig.get("t").def.id), [] as [PathBuf; 0]);
    });
}

#[test]
fn a_repeat_is_known_after_a_trim() {
    assert_repeats_are_known(&[], |rig| {
        rig.trim(&rig.get("t"), &[0], at(14, 0), false).unwrap();
        assert_eq!(rig.values("t", 0), NOTHING);
    });
}

#[test]
fn a_repeat_is_acknowledged_only_once_the_original_is_durable() {
    let (rig, id) = rig_with(0, &[], &[]);
    let write = |sequence| rig.write_as(0, Producer { id, epoch: 0, sequence }).unwrap();
    let originals = [0, 2, 4, 6, 8].map(|sequence| *write(sequence).peek());
    rig.sim.advance(SECOND);
    let mut repeats = [0, 2, 4, 6, 8].map(|sequence| Box::pin(write(sequence).committed()));
    assert!(repeats.iter_mut().all(|repeat| repeat.now_or_never().is_none()));
    rig.run_syncs();
    assert_eq!(repeats.map(|repeat| repeat.now_or_never().unwrap().unwrap()), originals);
}

#[test]
fn a_repeat_acknowledged_from_the_tail_that_a_kill_left_survives_a_power_cut() {
    for seed in 0..20 {
        let (mut rig, id) = rig_with(seed, &[], &[]);
        let producer = Producer { id, epoch: 0, sequence: 0 };
        drop(rig.write_as(0, producer).unwrap());
        rig.kill_and_start();
        assert_eq!(rig.end(), 2);
        let acknowledged = pin!(rig.write_as(0, producer).unwrap().committed()).now_or_never();
        assert_eq!(acknowledged.unwrap().unwrap().base_offset, Offset(0));
        rig.cut_power();
        assert_eq!(rig.values("t", 0), ["0", "0"], "seed {seed}");
    }
}

#[test]
fn retries_through_a_fault_at_any_disk_call_store_each_batch_once() {
    for fault in [Fault::Halt, Fault::Fail(std::io::ErrorKind::Other)] {
        for call in 0.. {
            let (mut rig, id) = rig_with(call, &[], &[]);
            rig.sim.inject(call, fault);
            for sequence in [0, 2, 4, 6] {
                let first = rig.send(id, 0, sequence);
                // The first round of maintenance may meet the fault itself, and the second recovers.
                (0..2).for_each(|_| drop(rig.storage.maintain()));
                if rig.sim.is_halted() {
                    rig.cut_power();
                }
                assert!(first.is_err() || first == Ok(sequence as u64));
                assert_eq!(rig.send(id, 0, sequence), Ok(sequence as u64), "call {call}");
            }
            let was_reached = !rig.sim.withdraw_fault();
            rig.cut_power();
            assert_eq!([0, 2, 4, 6].map(|it| rig.send(id, 0, it)), [0, 2, 4, 6].map(Ok));
            assert_eq!(rig.values("t", 0).concat(), "00224466", "call {call}");
            if !was_reached {
                assert!(call > 8);
                break;
            }
        }
    }
}

#[test]
fn a_producer_starts_at_zero_in_each_partition_and_leaves_no_gap() {
    let (rig, id) = rig_with(0, &[], &[]);
    assert_eq!(
        [2, 0, 4, 1, 2].map(|it| rig.send(id, 0, it).ok()),
        [None, Some(0), None, None, Some(2)]
    );
    assert_eq!(
        kind(rig.write_as(1, Producer { id, epoch: 0, sequence: 4 })),
        ErrorKind::OutOfSequence
    );
    assert_eq!(rig.send(rig.new_producer_id().unwrap(), 0, 0), Ok(4));
}

#[test]
fn a_forgotten_producer_goes_on_at_any_sequence_and_a_later_one_may_not() {
    let (mut rig, id) = rig_with(0, &[("producers.ttl", "10m")], &[]);
    rig.send(id, 0, 0).unwrap();
    rig.sim.advance(9 * MINUTE);
    rig.run_tasks();
    assert_eq!(rig.send(id, 0, 40), OUT_OF_SEQUENCE);
    rig.sim.advance(MINUTE);
    (0..2).for_each(|_| rig.run_tasks());
    rig.cut_power();
    assert_eq!([40, 40, 50].map(|it| rig.send(id, 0, it)), [Ok(2), Ok(2), OUT_OF_SEQUENCE]);
    assert_eq!(rig.send(rig.new_producer_id().unwrap(), 0, 40), OUT_OF_SEQUENCE);
}

#[test]
fn a_sequence_wraps_to_zero() {
    for (last, next) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
        // Only a forgotten producer can begin this high.
        let (mut rig, id) = rig_with(0, &[("producers.ttl", "10m")], &[]);
        rig.send(id, 0, 0).unwrap();
        rig.sim.advance(10 * MINUTE);
        (0..2).for_each(|_| rig.run_tasks());
        assert_eq!(rig.send(id, 0, last), Ok(2));
        rig.cut_power();
        assert_eq!(rig.send(id, 0, 1 - next), OUT_OF_SEQUENCE);
        assert_eq!([next, last, next].map(|it| rig.send(id, 0, it)), [4, 2, 4].map(Ok));
    }
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let (mut rig, id) = rig_with(0, &[], &[]);
    rig.send(id, 0, 0).unwrap();
    assert_eq!([2, 0].map(|it| rig.send(id, i16::MAX, it)), [OUT_OF_SEQUENCE, Ok(2)]);
    for _ in 0..3 {
        assert_eq!([0, 2].map(|it| rig.send(id, 0, it)), [Err(ErrorKind::ProducerFenced); 2]);
        assert_eq!(rig.send(id, i16::MAX, 0), Ok(2));
        rig.cut_power();
        rig.run_tasks();
    }
}

#[test]
fn an_id_that_was_not_given_out_or_a_negative_number_is_refused() {
    let (rig, id) = rig_with(0, &[], &[]);
    for unknown in [id - 1, i64::MAX, -2] {
        assert_eq!(rig.send(unknown, 0, 0), Err(ErrorKind::UnknownProducer));
    }
    assert_eq!([rig.send(id, -1, 0), rig.send(id, 0, -1)], [Err(ErrorKind::InvalidBatch); 2]);
    assert_eq!(rig.end(), 0);
}

#[test]
fn no_id_is_given_out_twice_whenever_the_power_is_cut() {
    let (mut rig, first) = rig_with(0, &[], &[]);
    let mut given = BTreeSet::from([first]);
    for call in (0..16).cycle().take(32) {
        rig.sim.inject(call, Fault::Halt);
        for id in (0..1500).map_while(|_| rig.new_producer_id().ok()) {
            assert!(given.insert(id), "{id} again");
        }
        rig.sim.withdraw_fault();
        rig.cut_power();
    }
    assert!(given.len() > 10_000);
    assert_eq!([first, *given.last().unwrap()].map(|id| rig.send(id, 0, 0)), [Ok(0), Ok(2)]);
}

#[test]
fn limits_producers_refuses_a_new_one_until_another_is_forgotten() {
    let (mut rig, old) = rig_with(0, &[("limits.producers", "1"), ("producers.ttl", "10m")], &[]);
    let new = rig.new_producer_id().unwrap();
    for sequence in [0, 2] {
        rig.send(old, 0, sequence).unwrap();
        assert_eq!(rig.send(new, 0, 0), Err(ErrorKind::LimitReached));
        rig.cut_power();
    }
    rig.send(Producer::NONE.id, -1, -1).unwrap();
    rig.sim.advance(10 * MINUTE);
    rig.run_tasks();
    assert_eq!(rig.send(new, 0, 0), Ok(6));

    rig.delete_topic("t").unwrap();
    rig.create("t", 1, &[]);
    assert_eq!(rig.send(old, 0, 0), Ok(0));
}

#[test]
fn a_producer_whose_async_batch_was_lost_is_out_of_sequence() {
    let after_a_loss = |seed| {
        let (mut rig, id) = rig_with(seed, &[], ASYNC);
        rig.send(id, 0, 0).unwrap();
        rig.flush();
        rig.send(id, 0, 2).unwrap();
        rig.run_tasks();
        rig.cut_power();
        (rig.end() == 2).then_some((rig, id))
    };
    let (rig, id) = (0..100).find_map(after_a_loss).expect("some cut loses the tail");
    assert_eq!(rig.send(id, 0, 4), OUT_OF_SEQUENCE);
    assert_eq!([0, 2].map(|it| rig.send(id, 0, it)), [Ok(0), Ok(2)]);
    assert_eq!(rig.values("t", 0).concat(), "0022");
}
