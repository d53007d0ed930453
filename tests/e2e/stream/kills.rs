//! Two copies of a windowed job write what an undisturbed run writes, while they and the broker are killed.
//!
//! `STREAM_KILLS` sets how many times, `STREAM_SEED` picks the victims and the records, and `E2E_BINARY` names
//! another build of `tidelog`. With `--nocapture` it prints its figures.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use super::{broker_with, lines};
use crate::cli::Shell;
use crate::harness::{Broker, Running, eventually, setting};

const PARTITIONS: usize = 4;
/// No partition falls idle, which is the one thing that depends on when the job runs.
const JOB: &str = "window in --sliding 200ms --every 100ms --lateness 50ms --by user --sum amount \
                   --p50 amount --distinct amount --idle 1h";

struct Trial {
    copies: [Running; 2],
    broker: Broker,
    random: Rng,
    time: i64,
}

fn start(broker: &Broker, index: usize) -> Running {
    // One takes its own place back after a kill, and the other's partitions move.
    let id = ["--static-id one", "--shards 4"][index];
    let flags = format!("-g g --to out --late-to late --session-timeout 1s {id}");
    let mut copy = broker.sh(&format!("{JOB} {flags}")).spawn();
    // A copy that has never reached the broker does not wait for it.
    let name = format!("pid {}", copy.pid());
    eventually("the copy has joined", || {
        assert!(!copy.has_exited(), "{}", copy.stderr());
        String::from_utf8_lossy(&broker.try_sh("group describe g --json").stdout)
            .contains(&format!("{name:?}"))
    });
    copy
}

impl Trial {
    fn feed(&mut self, records: usize) {
        let record = |_| {
            self.time += 1;
            let value =
                json!({"user": self.random.u32(..20), "amount": self.random.f64()}).to_string();
            let (partition, time) =
                (self.random.usize(..PARTITIONS), self.time - self.random.i64(0..300));
            json!({"partition": partition, "event_time": time, "value": value})
        };
        self.broker.put("in", Vec::from_iter((0..records).map(record)));
    }

    /// Feeds it until it commits a further window.
    fn assert_flows(&mut self) {
        let before = lines(&self.broker, "out").len();
        eventually("a window is committed", || {
            self.copies.iter_mut().for_each(|it| assert!(!it.has_exited(), "{}", it.stderr()));
            self.feed(20);
            lines(&self.broker, "out").len() > before
        });
    }

    fn strike(&mut self, kind: u64) {
        let index = self.random.usize(..2);
        self.feed(300);
        // The pause waits for nothing. It picks the point in a commit at which the blow falls.
        std::thread::sleep(Duration::from_millis(self.random.u64(..250)));
        match kind {
            0 => self.broker.restart(),
            1 => {
                self.copies[index].signal(Signal::STOP);
                self.thaw_after_takeover(index);
            }
            _ => {
                self.copies[index].stop_with(if kind == 2 { Signal::TERM } else { Signal::KILL });
                self.copies[index] = start(&self.broker, index);
            }
        }
        self.assert_flows();
    }

    /// Lets a frozen copy run again once the other has taken over, so that it is a zombie.
    fn thaw_after_takeover(&mut self, frozen: usize) {
        let members = || self.broker.json("group describe g")["members"].as_array().unwrap().len();
        eventually("the frozen copy is evicted", || members() == 1);
        self.assert_flows();
        self.copies[frozen].signal(Signal::CONT);
    }
}

#[test]
fn the_output_is_that_of_an_undisturbed_run() {
    let kills = setting("STREAM_KILLS").unwrap_or(6);
    let seed = setting("STREAM_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("STREAM_SEED={seed}");
    let broker = broker_with("in out late calm-out calm-late", PARTITIONS as u32);
    let copies = [0, 1].map(|index| start(&broker, index));
    let mut trial = Trial { copies, broker, random: Rng::with_seed(seed), time: 0 };
    for kill in 0..kills {
        let kind = if kill < 4 { kill } else { [0, 0, 1, 2, 3, 3, 3][trial.random.usize(..7)] };
        trial.strike(kind);
    }
    let Trial { copies, broker, time, .. } = &mut trial;
    copies.iter_mut().for_each(|copy| drop(copy.interrupt()));
    broker.ok(&format!("{JOB} -e -g g --to out --late-to late"));
    broker.ok(&format!("{JOB} -e -g calm --to calm-out --late-to calm-late"));

    let (windows, late) = (lines(broker, "out"), lines(broker, "late"));
    assert!(!windows.is_empty() && !late.is_empty());
    assert!(windows == lines(broker, "calm-out"), "the windows differ");
    assert!(late == lines(broker, "calm-late"), "the late records differ");
    let aborted = lines(broker, "out --uncommitted").len() - windows.len();
    println!(
        "{time} records, {} windows and {} late, through {kills} blows; {aborted} windows were aborted",
        windows.len(),
        late.len()
    );
}
