//! The whole broker on a simulated machine, under a seeded workload and seeded faults.
//!
//! One thread takes one step at a time: a client's request, a sync, a background task, a fault or a
//! crash. The [`model`] checks each answer, and everything is read back after a crash. The seed
//! decides every choice, including the [mix](plan) of steps, so a run replays exactly.
//!
//! | Invariant | |
//! |----|---|
//! | 1  | What was acknowledged as durable, or read from a `sync` topic, survives |
//! | 2  | An offset names one record. Only an unsynced tail can be lost, and that begins an epoch |
//! | 3  | Start ≤ stable ≤ committed ≤ written, and the start never falls |
//! | 4  | A definite error wrote nothing |
//! | 5  | A repeated batch is stored once, and answered with its first offsets |
//! | 6  | A transaction and its bookmarks are all or nothing |
//! | 7  | A reader never skips or reorders. Evicted members and fenced producers cannot write |
//! | 8  | Compaction keeps each key's latest value, and a deleted key never returns |
//! | 9  | Damage is reported and never served, and nothing else is reported as damage |
//! | 10 | Indexes change no result, and a recovery can be cut short |
//! | 11 | Once faults stop, everything makes progress with no restart |
//!
//! `SIMULATION_SEEDS` chooses the seeds, as `FROM..TO`, or as one whose history is then printed.

mod admin;
mod clients;
mod coordinator_requests;
mod events;
mod final_checks;
mod groups;
mod machine;
mod model;
mod plan;
mod producers;
mod readers;
mod runner;
mod transactional;
mod world;

use runner::{replay, run_all};

/// These seeds are few enough for a debug build, and enough for every kind of event to happen.
const USUAL_SEEDS: std::ops::Range<u64> = 0..100;

#[test]
fn invariants_hold_through_crashes_and_faults() {
    let chosen = std::env::var("SIMULATION_SEEDS").ok();
    let parse = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is SEED or FROM..TO");
    let seeds = match chosen.as_deref().map(|text| text.split_once("..").ok_or(text)) {
        None => USUAL_SEEDS,
        Some(Ok((from, to))) => parse(from)..parse(to),
        Some(Err(seed)) => return println!("digest {:08x}", replay(parse(seed), true)),
    };
    let is_enough = seeds.end - seeds.start >= USUAL_SEEDS.end;
    let events = run_all(seeds);
    println!("{events}");
    assert!(!is_enough || events.missing().is_empty(), "never happened: {:?}", events.missing());
}

#[test]
fn seed_replays_exactly() {
    let digests = [1, 2, 3].map(|seed| replay(seed, false));
    assert_eq!([1, 2, 3].map(|seed| replay(seed, false)), digests);
    assert_ne!(digests[0], digests[1]);
}
