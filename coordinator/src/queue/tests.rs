use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_protocol::Offset;
use tidelog_protocol::batch::Producer;
use uuid::Uuid;

use super::*;
use crate::state::apply_batch;

const SECOND: Duration = Duration::from_secs(1);

/// One queue on one partition. Each step also checks that a compacted log would give the same state.
#[derive(Default)]
struct Rig {
    queues: Queues,
    topic: Vec<Found>,
    /// Each key's latest value, with its offset.
    compacted: BTreeMap<Vec<u8>, (u64, Vec<u8>)>,
    end: Offset,
    elapsed: Duration,
    deadlines: Deadlines,
    max_tracked: usize,
}

impl Rig {
    fn new(change: QueueChange) -> Rig {
        let mut rig = Rig { max_tracked: usize::MAX, ..Rig::default() };
        let def = QueueDef::new("q", "t", Uuid::max(), true).unwrap().changed(&change).unwrap();
        rig.step(|queues, step| queues.create(&def, &[], step)).unwrap();
        rig
    }

    fn now(&self) -> Timestamp {
        Timestamp(0).plus(self.elapsed)
    }

    fn queue(&self) -> &Queue {
        self.queues.get("q").unwrap()
    }

    fn step<T>(&mut self, decide: impl FnOnce(&Queues, &mut Step) -> T) -> T {
        let (now, max_tracked, mut changes) = (self.now(), self.max_tracked, Changes::at(self.end));
        let outcome = decide(&self.queues, &mut Step { now, max_tracked, changes: &mut changes });
        let Some(batch) = changes.into_batch() else { return outcome };
        apply_batch(&mut self.queues, &batch).unwrap();
        for record in batch.unpack(usize::MAX).unwrap().iter().map(Result::unwrap) {
            let latest = record.value.map(|value| (self.end.0, value.to_vec()));
            crate::state::set(&mut self.compacted, record.key.unwrap().to_vec(), latest);
            self.end.0 += 1;
        }

        let (mut replayed, mut log) = (Queues::default(), Vec::from_iter(&self.compacted));
        log.sort_by_key(|(_, (offset, _))| *offset);
        log.iter().for_each(|(key, (_, value))| replayed.apply(key, Some(value)).unwrap());
        let view = |all: &Queues| {
            let each = |it: &Queue| (it.open.clone(), it.scheduled.clone(), it.leased.clone());
            (all.tracked, Vec::from_iter(all.iter().map(each)))
        };
        assert_eq!(view(&replayed), view(&self.queues));
        outcome
    }

    fn produce(&mut self, key: Option<&str>, delay: Duration) {
        let (offset, append_time) = (Offset(self.topic.len() as u64), self.now());
        let schedule = Ok(Schedule { due_at: append_time.plus(delay), expires_at: None });
        let key = key_hash(key.map(str::as_bytes));
        self.topic.push(Found { offset, bytes: 10, key, schedule });
    }

    fn receive(&mut self, most: usize) -> Vec<Lease> {
        let (mut room, topic) = (Room::new(most, 1 << 20), self.topic.clone());
        let due = self.queue().due(self.now(), room, |_| true);
        let due = Vec::from_iter(due.iter().map(|(id, _)| (*id, topic.get(id.offset.0 as usize))));
        let mut leases =
            self.step(|it, step| it.get("q").unwrap().lease_due(&due, &mut room, step));
        let from = Offset(self.queue().cursor(0).next).min(Offset(topic.len() as u64));
        let (records, next) = (&topic[from.0 as usize..], Offset(topic.len() as u64));
        let read = Read { partition: 0, from, next, epoch: 1, records };
        leases.extend(
            self.step(|it, step| it.admit(it.get("q").unwrap(), &read, &mut room, step)).leases,
        );
        leases
    }

    fn offsets(&mut self, most: usize) -> Vec<u64> {
        self.receive(most).iter().map(|it| it.receipt.record.offset.0).collect()
    }

    fn settle_all(&mut self, all: &[(Receipt, Outcome)]) -> Result<Vec<bool>> {
        let settlement =
            |&(receipt, outcome)| Settlement { receipt, outcome, error: String::new() };
        let (all, mut deadlines) =
            (Vec::from_iter(all.iter().map(settlement)), std::mem::take(&mut self.deadlines));
        let outcome = self.step(|it, step| it.get("q")?.settle(&all, &mut deadlines, step));
        self.deadlines = deadlines;
        outcome
    }

    fn settle(&mut self, lease: Lease, outcome: Outcome) -> bool {
        self.settle_all(&[(lease.receipt, outcome)]).unwrap()[0]
    }

    fn wait(&mut self, time: Duration) {
        let mut deadlines = std::mem::take(&mut self.deadlines);
        for passed in [Duration::ZERO, time] {
            self.elapsed += passed;
            let now = self.elapsed;
            self.step(|it, step| it.end_leases(&mut deadlines, now, step));
        }
        self.deadlines = deadlines;
    }
}

fn rig_with(records: usize) -> Rig {
    let mut rig = Rig::new(QueueChange::default());
    (0..records).for_each(|_| rig.produce(None, Duration::ZERO));
    rig
}

#[test]
fn pause_doubles_with_each_attempt_and_the_last_one_kills_the_record() {
    let mut rig = rig_with(1);
    for (attempt, pause) in (1..).zip([1, 2, 4, 8, 0]) {
        let lease = rig.receive(1)[0];
        assert!(lease.attempt == attempt && rig.settle(lease, Outcome::Release));
        if pause > 0 {
            assert_eq!(rig.queue().first_due(), Some(rig.now().plus(pause * SECOND)));
            assert_eq!((rig.offsets(1), rig.queue().delayed_count(rig.now())), (vec![], 1));
            rig.wait(pause * SECOND);
        }
    }
    assert_eq!((rig.queue().open_count(), rig.queue().dead_count()), (0, 1));
    assert_eq!(rig.queue().def.backoff_after(900), 900 * SECOND);
}

#[test]
fn lease_that_has_run_out_can_be_accepted_until_its_record_is_leased_again() {
    let mut rig = rig_with(3);
    let [renewed, late, too_late] = rig.receive(3)[..] else { panic!("there are three") };
    rig.wait(20 * SECOND);
    assert!(rig.settle(renewed, Outcome::Renew));
    rig.wait(20 * SECOND);
    assert!(!rig.settle(late, Outcome::Renew) && rig.settle(late, Outcome::Accept));
    rig.wait(SECOND);
    assert_eq!(rig.offsets(3), [2]);
    assert!(!rig.settle(too_late, Outcome::Accept) && rig.settle(renewed, Outcome::Accept));
}

#[test]
fn record_that_one_call_accepts_and_releases_stays_accepted() {
    let mut rig = rig_with(1);
    let receipt = rig.receive(1)[0].receipt;
    let both = [(receipt, Outcome::Accept), (receipt, Outcome::Release)];
    assert_eq!(rig.settle_all(&both).unwrap(), [true, false]);
    assert_eq!(rig.queue().open_count(), 0);
}

#[test]
fn receipt_that_was_never_given_settles_nothing() {
    let mut rig = rig_with(1);
    rig.produce(None, SECOND);
    let given = rig.receive(1)[0].receipt;
    assert_eq!(given.to_string().parse(), Ok(given));
    for foreign in [Receipt { queue: 77, ..given }, Receipt { lease: 1000, ..given }] {
        assert_eq!(
            rig.settle_all(&[(foreign, Outcome::Accept)]).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    let delayed =
        Receipt { record: RecordId { partition: 0, offset: Offset(1) }, lease: 0, ..given };
    assert_eq!(rig.settle_all(&[(delayed, Outcome::Accept)]).unwrap(), [false]);
}

#[test]
fn limit_stops_the_cursor_and_loses_nothing() {
    let mut rig = rig_with(0);
    rig.max_tracked = 1200;
    (0..1300).for_each(|_| rig.produce(None, SECOND));
    assert!(rig.receive(10).is_empty());
    assert_eq!(
        (rig.queue().open_count(), Offset(rig.queue().cursor(0).next)),
        (1200, Offset(1200))
    );
    rig.wait(SECOND);
    let leases = rig.receive(2000);
    rig.settle_all(&Vec::from_iter(leases.iter().map(|it| (it.receipt, Outcome::Accept)))).unwrap();
    assert_eq!((leases.len(), rig.offsets(2000)), (1200, Vec::from_iter(1200..1300)));
}

#[test]
fn records_that_the_partition_has_lost_are_counted_and_their_offsets_delivered_again() {
    let mut rig = rig_with(3);
    let old = rig.receive(3);
    rig.topic.truncate(1);
    assert!(rig.receive(3).is_empty());
    rig.produce(None, Duration::ZERO);
    assert_eq!((rig.offsets(3), rig.queue().expired), (vec![1], 2));
    assert!(rig.settle(old[0], Outcome::Accept) && !rig.settle(old[1], Outcome::Accept));
}

#[test]
fn batch_of_dead_letters_stays_the_same_until_it_is_finished() {
    let mut rig = rig_with(2);
    let leases = rig.receive(2);
    for (id, lease) in (7..).zip(leases) {
        rig.settle(lease, Outcome::Reject);
        let producer = Producer { id, epoch: 0, sequence: 0 };
        rig.step(|it, step| it.get("q").unwrap().decide_dead_letters(producer, step));
    }
    let batch = rig.queue().decided_dead_letters().unwrap();
    assert_eq!((batch.producer.id, batch.records.len()), (7, 1));
    rig.step(|it, step| it.get("q").unwrap().finish_dead_letters(&batch, true, step));
    assert!(rig.queue().decided_dead_letters().is_none() && rig.queue().dead_count() == 1);
}

#[test]
fn deleted_queue_leaves_nothing_and_its_name_is_free_at_once() {
    let mut rig = rig_with(3);
    let (old, def) = (rig.receive(2), rig.queue().def.clone());
    rig.step(|it, step| it.get("q").unwrap().delete(step));
    rig.step(|it, step| it.create(&def, &[], step)).unwrap();
    while rig.step(|it, step| it.sweep(step)) {}
    assert_eq!((rig.compacted.len(), rig.queues.all.len(), rig.queues.tracked), (1, 1, 0));
    assert!(rig.settle_all(&[(old[0].receipt, Outcome::Accept)]).is_err());
}

#[test]
fn each_record_ends_once_and_those_of_a_key_in_order_whatever_the_workers_do() {
    for seed in 0..200 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), rig_with(0));
        let (mut held, mut accepted) = (Vec::<Lease>::new(), Vec::new());
        for round in 0.. {
            if round < 40 {
                let key = rng.choice([None, Some("a"), Some("b"), Some("")]).unwrap();
                rig.produce(key, rng.choice([0, 0, 0, 5]).unwrap() * SECOND);
            }
            for lease in rig.receive(rng.usize(1..4)) {
                let found = &rig.topic[lease.receipt.record.offset.0 as usize];
                assert!(!accepted.contains(&found.offset), "seed {seed}");
                assert!(found.schedule.as_ref().unwrap().due_at <= rig.now(), "seed {seed}");
                let is_ahead =
                    |(id, it): (&RecordId, &Open)| it.key == found.key && id.offset < found.offset;
                assert!(found.key == 0 || !rig.queue().open.iter().any(is_ahead), "seed {seed}");
                held.push(lease);
            }
            rng.shuffle(&mut held);
            for lease in held.split_off(rng.usize(..=held.len())) {
                use Outcome::*;
                let outcome =
                    rng.choice([Accept, Accept, Release, Release, Reject, Renew]).unwrap();
                let is_accepted = rig.settle(lease, outcome) && outcome == Accept;
                accepted.extend(is_accepted.then_some(lease.receipt.record.offset));
            }
            rig.wait(rng.choice([0, 1, 40]).unwrap() * SECOND);
            if rig.queue().open_count() == 0 && Offset(rig.queue().cursor(0).next) == Offset(40) {
                break;
            }
            assert!(round < 2000, "seed {seed} makes no progress");
        }
        accepted.extend(rig.queue().dead.values().map(|dead| dead.id().offset));
        accepted.sort();
        assert_eq!(accepted, Vec::from_iter((0..40).map(Offset)), "seed {seed}");
    }
}
