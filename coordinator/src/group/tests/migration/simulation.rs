//! Clients of both protocols that start, close, crash and lose answers in a random order, while the
//! coordinator restarts. `SIMULATION_SEEDS=FROM..TO` runs other seeds.

use fastrand::Rng;

use super::*;

const STEP_MS: u64 = 10;
const MAX_CLIENTS: usize = 5;

struct World {
    seed: u64,
    rng: Rng,
    group: Mixed,
    started: usize,
    /// The changes of protocol that happened, each with the classic phase before it.
    seen: BTreeSet<(&'static str, i32)>,
}

impl World {
    fn step(&mut self, is_faulty: bool) {
        let was = self.group.coordinator.group().clone();
        if is_faulty && self.rng.u32(..25) == 0 {
            self.disturb();
        }
        let mut ids = self.group.ids();
        self.rng.shuffle(&mut ids);
        for id in ids {
            // A client that has lost its place drops its partitions, and comes back with a new id.
            if self.rng.bool()
                && let Err(error) = self.group.act(&id)
            {
                assert!(matches!(error.kind(), MemberEvicted | StaleGeneration), "{error}");
                self.group.close(&id);
                self.start();
            }
        }
        self.group.coordinator.now += Duration::from_millis(STEP_MS);
        if self.rng.u32(..5) == 0 {
            self.group.coordinator.tick_after(0);
        }
        let is = self.group.coordinator.group();
        if was.size() > 0 && is.size() > 0 && was.is_broker_assigned() != is.is_broker_assigned() {
            let change = if is.is_broker_assigned() { "upgrade" } else { "downgrade" };
            self.seen.insert((change, was.classic.metadata.phase));
        }
    }

    fn disturb(&mut self) {
        match (self.rng.u32(..12), self.rng.choice(self.group.ids())) {
            (0, _) => self.group.coordinator.restart(),
            // A classic leader would notice new partitions by itself, which the model's does not.
            (1, _) if self.group.coordinator.group().is_broker_assigned() => {
                self.group.coordinator.grow("t", 1);
            }
            (2, Some(id)) => drop(self.group.clients.remove(&id)),
            (3 | 4, Some(id)) => {
                if let Some(Client::Classic(consumer)) = self.group.clients.get_mut(&id) {
                    consumer.lose_answer();
                }
            }
            (5..8, Some(id)) => self.group.close(&id),
            _ if self.group.clients.len() < MAX_CLIENTS => self.start(),
            _ => {}
        }
    }

    fn start(&mut self) {
        self.started += 1;
        let id = format!("{}{}", self.rng.lowercase(), self.started);
        match self.rng.u32(..3) {
            0 => self.group.start_consumer(&id),
            _ => self.group.start_classic(&id, self.seed.is_multiple_of(2)),
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, at {:?}", self.seed, self.group.coordinator.now);
        }
    }
}

#[test]
fn no_partition_has_two_readers_while_a_group_changes_protocol() {
    let chosen = std::env::var("SIMULATION_SEEDS").ok();
    let (from, to) = chosen.as_deref().unwrap_or("0..60").split_once("..").expect("FROM..TO");
    let mut seen = BTreeSet::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let (rng, group) = (Rng::with_seed(seed), Mixed::new(7));
        let mut world = World { seed, rng, group, started: 0, seen: BTreeSet::new() };
        (0..1500).for_each(|_| world.step(true));
        (0..500).for_each(|_| world.step(false));
        world.group.assert_settled();
        seen.append(&mut world.seen);
    }
    let upgrades = [Phase::Joining, Phase::Syncing, Phase::Stable].map(|it| ("upgrade", it as i32));
    let all = BTreeSet::from_iter(upgrades.into_iter().chain([("downgrade", Phase::Empty as i32)]));
    assert!(chosen.is_some() || seen == all, "the runs met only {seen:?}");
}
