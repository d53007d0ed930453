//! Queues across a power cut, and across jumps of the clock.

use tidelog_coordinator::queue::{Outcome, QueueChange, Settlement};

use super::*;
use crate::{Job, NewQueue, Wanted};

fn rig_with_queue(seed: u64) -> Rig {
    let rig = Rig::new(seed);
    rig.create("t", 1, &[]);
    let (name, topic, settings) = ("q".into(), "t".into(), QueueChange::default());
    let new = NewQueue { name, topic, from: Position::Start, is_ordered: false, settings };
    rig.wait(rig.create_queue(new)).unwrap();
    rig
}

impl Rig {
    fn take_jobs(&self) -> Vec<Job> {
        self.wait(self.lease("q", Wanted { records: 10, bytes: 1 << 20 })).unwrap().2.jobs
    }

    fn end_job(&self, job: &Job, outcome: Outcome) {
        let settlement =
            Settlement { receipt: job.receipt.parse().unwrap(), outcome, error: String::new() };
        assert_eq!(self.wait(self.settle("q", &[settlement])).unwrap(), [true]);
    }
}

#[test]
fn acceptance_and_attempts_survive_a_power_cut() {
    for seed in 0..20 {
        let mut rig = rig_with_queue(seed);
        (0..2).for_each(|_| _ = rig.produce("t", 0, "job"));
        let jobs = rig.take_jobs();
        rig.end_job(&jobs[1], Outcome::Release);
        rig.end_job(&jobs[0], Outcome::Accept);
        rig.cut_power();
        rig.sim.advance(MINUTE);
        let again =
            Vec::from_iter(rig.take_jobs().iter().map(|it| (it.record.offset.0, it.attempt)));
        assert_eq!(again, [(1, 2)]);
        assert_eq!(rig.wait(rig.describe_queue("q")).unwrap().depth.in_flight, 1);
    }
}

#[test]
fn record_that_is_stored_and_released_while_the_clock_is_ahead_comes_again_once_it_is_back() {
    let (rig, jump) = (rig_with_queue(0), 600 * MINUTE);
    rig.sim.leap(jump);
    rig.produce("t", 0, "job");
    rig.end_job(&rig.take_jobs()[0], Outcome::Release);
    rig.sim.rewind(jump);
    rig.sim.advance(2 * SECOND);
    rig.run_task("retention").unwrap();
    assert_eq!(Vec::from_iter(rig.take_jobs().iter().map(|job| job.attempt)), [2]);
}
