//! A seeded simulation of one partition with three replicas, each on its own simulated machine.
//!
//! The simulation plays the controller and the network. It elects leaders from the in-sync set, and
//! delays, reorders, repeats and drops messages. Meanwhile the disks fail, and the machines crash and
//! lose power. A model knows what each leader wrote, and these rules are checked against it:
//!
//! - Each replica's log is a prefix of the log of the leader that wrote its last entry.
//! - No entry below any replica's high watermark is ever lost or replaced.
//! - A replica keeps what it has acknowledged, and what it has truncated never comes back.
//! - Producer states, the last stable offset and aborted ranges are those of the entries it has.
//! - Nothing is reported as damage. Once the faults stop, all logs become equal.
//!
//! `SIMULATION_SEEDS` chooses the seeds, as `FROM..TO`, or as one whose history is then printed.

mod cases;
mod cluster;
mod model;
mod node;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use cluster::Cluster;

/// Few enough for a debug build, and enough for every kind of event to happen.
const USUAL_SEEDS: Range<u64> = 0..60;

/// What has to happen in any run of the usual number of seeds, or the checks would prove little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Election,
    Truncation,
    InterruptedTruncation,
    GapFilled,
    PowerCut,
    JournalWrite,
}

const EVENTS: usize = Event::JournalWrite as usize + 1;

#[test]
fn replicas_converge_through_elections_and_faults() {
    let chosen = std::env::var("SIMULATION_SEEDS").ok();
    let parse = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is SEED or FROM..TO");
    let seeds = match chosen.as_deref().map(|text| text.split_once("..").ok_or(text)) {
        None => USUAL_SEEDS,
        Some(Ok((from, to))) => parse(from)..parse(to),
        Some(Err(seed)) => parse(seed)..parse(seed) + 1,
    };
    let (count, mut tally) = (seeds.end - seeds.start, BTreeMap::<Event, u64>::new());
    for seed in seeds {
        let Ok(events) = catch_unwind(|| Cluster::new(seed, count == 1).run()) else {
            panic!(
                "seed {seed} failed. Replay it with:\n\
                 SIMULATION_SEEDS={seed} cargo test --workspace --lib simulation::replicas -- --nocapture"
            );
        };
        events.into_iter().for_each(|event| *tally.entry(event).or_default() += 1);
    }
    println!("{tally:?}");
    assert!(count < USUAL_SEEDS.end || tally.len() == EVENTS, "some events never happened");
}
