//! Whole clusters of the brokers that ship, on simulated machines, under a seeded workload and seeded faults.
//!
//! One thread polls the tasks of all the nodes, and time jumps to the next timer when none is ready. The
//! [`network`] misbehaves, [`consensus`] stands in for Raft, and [`faults`] strike the processes and their
//! disks. The [`model`] checks each answer, and every copy is read back once the faults have stopped. The
//! seed decides every choice, so a run replays exactly.
//!
//! A failure begins with the number of the invariant that is broken:
//!
//! | Invariant | |
//! |----|---|
//! | 1  | What was acknowledged or read on a `sync` topic survives, on every copy that may lead |
//! | 2  | An offset names one record, on every copy |
//! | 3  | The latest offset never falls, and no trim is undone |
//! | 4  | A definite error wrote nothing |
//! | 5  | A repeated batch is stored once, and answered with its first offsets |
//! | 6  | A transaction and its bookmarks are all or nothing, and no failover fences its producer |
//! | 7  | A reader never skips, and a producer's batches stay in order |
//! | 8  | Compaction keeps each key's latest value, and a deleted key returns on no copy |
//! | 9  | Damage is never served, is mended, and nothing else is reported as damage |
//! | 10 | A node starts again, whatever it was doing |
//! | 11 | Once faults stop, everything makes progress, and every in-sync set becomes whole |
//! | 12 | A node that is cut off acknowledges nothing |
//! | 13 | A backup has all that was acknowledged before it, and each transaction whole or not at all |
//! | 14 | Each record of a queue is accepted or becomes a dead letter, once, and none returns after that |
//!
//! `SIMULATION_SEEDS` chooses the seeds, as `SEED` or `FROM..TO`. If `SIMULATION_HISTORIES` names a folder,
//! the history of each seed that fails is saved there.

mod admin;
mod backups;
mod bookmarks;
mod cases;
mod clients;
mod consensus;
mod executor;
mod faults;
mod final_checks;
mod history;
mod machines;
mod model;
mod network;
mod nodes;
mod plan;
mod port;
mod producers;
mod queues;
mod readers;
mod runner;
mod time;
mod transactional;
mod world;

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidelog_protocol::Isolation;

use plan::Plan;
use runner::Script;
use world::World;

/// These seeds are few enough for a debug build.
const USUAL_SEEDS: std::ops::Range<u64> = 0..24;

const RANDOM: Script =
    Script { plan: Plan::new, run: |world| random_workload(world).boxed_local() };

async fn random_workload(world: Rc<World>) {
    let lasting = world.create_any_topic().await;
    world.create_any_topic().await;
    let mut clients = vec![
        world.clone().produce().boxed_local(),
        world.clone().produce_idempotently().boxed_local(),
        world.clone().read(Isolation::Committed).boxed_local(),
        world.clone().read(Isolation::Uncommitted).boxed_local(),
        world.clone().transact("first", lasting).boxed_local(),
        world.clone().transact("second", lasting).boxed_local(),
        world.clone().commit_bookmarks(lasting).boxed_local(),
        world.clone().use_a_queue().boxed_local(),
        world.clone().administer(lasting).boxed_local(),
        world.clone().take_backups().boxed_local(),
    ];
    clients.retain(|_| world.chance(0.7));
    let clients =
        Vec::from_iter(clients.into_iter().map(|it| world.spawn_in(executor::OUTSIDE, it)));
    world.spawn(World::cause_faults);
    world.executor.time.sleep(world.plan.length).await;
    world.heal();
    join_all(clients).await;
}

#[test]
fn clusters_keep_their_promises_through_faults() {
    let parse = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is SEED or FROM..TO");
    RANDOM.run_all(std::env::var("SIMULATION_SEEDS").map_or(USUAL_SEEDS, |text| {
        match text.split_once("..") {
            Some((from, to)) => parse(from)..parse(to),
            None => parse(&text)..parse(&text) + 1,
        }
    }));
}

#[test]
fn seed_of_a_cluster_replays_exactly() {
    // Which of the brokers' own lines are logged depends on the other tests of the process.
    let is_logged =
        |line: &&str| ["INFO", "WARN", "ERROR", "DEBUG"].iter().any(|level| line.contains(level));
    let replay =
        |seed| String::from_iter(RANDOM.replay(seed).0.lines().filter(|line| !is_logged(line)));
    let first = replay(1);
    assert!(first == replay(1) && first != replay(2));
}
